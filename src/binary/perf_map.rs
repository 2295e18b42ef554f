//! The symbols of JIT-compiled code.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::jitdump::{self, MapEntry};
use super::paths::join_under_root;
use super::{ExternalSymbol, GeneratedCode, Process};
use crate::os::file::{get_unix_attributes, open_regular_file};
use crate::os::host;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// A JIT runtime's symbol file, with lines of `START LENGTH NAME`, or its jitdump file.
pub struct PerfMap {
    paths: Vec<PathBuf>,
    /// PIDs are reused, so a file modified outside this range belongs to another process.
    valid_mtime_range: Range<SystemTime>,
    owner_uid: Option<u32>,
    file: Option<File>,
}

impl PerfMap {
    pub fn format_path(pid: u32) -> String {
        format!("/tmp/perf-{pid}.map")
    }

    /// In a container, the process has a namespace-local PID and its own /tmp.
    pub fn from_live_process(process: Process) -> PerfMap {
        // procfs's `status` parser rejects a process name that is not UTF-8.
        let status = fs::read(process.proc_path("status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let namespace_pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        let pid = namespace_pids
            .and_then(|namespace_pids| namespace_pids.split_whitespace().last()?.parse().ok())
            .unwrap_or(process.0);
        let container_path = join_under_root(&process.proc_path("root"), PerfMap::format_path(pid).as_ref());
        let now = SystemTime::now();
        PerfMap {
            paths: vec![container_path, PerfMap::format_path(process.0).into()],
            valid_mtime_range: read_start_time(process).unwrap_or(now - DAY)..now + 365 * DAY,
            owner_uid: fs::metadata(process.proc_path("")).ok().and_then(|metadata| get_owner_uid(&metadata)),
            file: None,
        }
    }

    pub fn from_stored_recording(pid: u32, symfs: Option<&Path>, recording_time: Option<SystemTime>) -> PerfMap {
        let path = PathBuf::from(PerfMap::format_path(pid));
        let file = symfs.and_then(|symfs| open_regular_file(&join_under_root(symfs, &path))).map(|(file, _)| file);
        let valid_mtime_range =
            recording_time.map_or(UNIX_EPOCH..UNIX_EPOCH, |recording_time| recording_time - DAY..recording_time + DAY);
        PerfMap { paths: vec![path], valid_mtime_range, owner_uid: None, file }
    }

    /// Prefers the jitdump file at `path` to a map that is not open yet. `root` is the process's root, or `--symfs`.
    pub fn add_jitdump(&mut self, path: &Path, root: Option<&Path>) {
        let rooted = root
            .into_iter()
            .flat_map(|root| [join_under_root(root, path), root.join(path.file_name().unwrap_or_default())]);
        self.paths.splice(..0, rooted.chain([path.to_owned()]));
    }

    /// Opens the file if it exists, so that it stays readable after its deletion or the container's exit. Returns true
    /// only if this call opened it.
    pub fn try_open(&mut self) -> bool {
        let belongs_to_process = |metadata: &Metadata| {
            self.owner_uid.is_none_or(|owner_uid| [Some(0), Some(owner_uid)].contains(&get_owner_uid(metadata)))
                && metadata.modified().is_ok_and(|time| self.valid_mtime_range.contains(&time))
        };
        if self.file.is_some() {
            return false;
        }
        self.file = self
            .paths
            .iter()
            .filter_map(|path| open_regular_file(path))
            .find(|(_, metadata)| belongs_to_process(metadata))
            .map(|(file, _)| file);
        self.file.is_some()
    }

    /// The current size of the file, or 0 if it is not open.
    pub fn read_size(&self) -> u64 {
        self.file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |metadata| metadata.len())
    }

    fn read_text(mut self) -> Vec<u8> {
        self.try_open();
        let mut text = Vec::new();
        _ = self.file.map(|mut file| file.read_to_end(&mut text));
        text
    }

    /// Returns the symbols for a stored recording. The map has no times, so an entry replaces those that it overlaps,
    /// and its name says so.
    pub fn read_symbols(self) -> Vec<ExternalSymbol> {
        let text = self.read_text();
        let mut entries = BTreeMap::<u64, (MapEntry, bool)>::new();
        for entry in parse_file(&text) {
            let mut is_ambiguous = false;
            while let Some((&start, (other, was_ambiguous))) = entries
                .range(..entry.range.end)
                .next_back()
                .filter(|(_, (other, _))| other.range.end > entry.range.start)
            {
                is_ambiguous |= *was_ambiguous || other.name != entry.name;
                entries.remove(&start);
            }
            entries.insert(entry.range.start, (entry, is_ambiguous));
        }
        let to_symbol = |(MapEntry { range, name, .. }, is_ambiguous)| {
            let suffix: &[u8] = if is_ambiguous { b" (or earlier code at its address)" } else { b"" };
            (range.start, range.end - range.start, [name, suffix].concat())
        };
        entries.into_values().map(to_symbol).collect()
    }

    /// Returns the symbols of each version of `code`, for the addresses that were located in it.
    pub fn read_version_symbols(self, code: &GeneratedCode) -> Vec<Vec<ExternalSymbol>> {
        let text = self.read_text();
        let entries = parse_file(&text);
        let mut candidates = BTreeMap::<_, Vec<&MapEntry>>::new();
        for entry in &entries {
            for (&key, _) in code.map_sizes.range((entry.range.start, 0)..(entry.range.end, 0)) {
                candidates.entry(key).or_default().push(entry);
            }
        }
        let mut selected = vec![Vec::new(); code.versions.len().max(1)];
        for ((address, version), candidates) in candidates {
            let entry = select_entry(code, address, version, &candidates);
            selected[usize::from(version)].extend(entry.map(|entry| (address, entry)));
        }
        selected.iter().map(|selected| build_disjoint_symbols(selected)).collect()
    }
}

/// Selects the entry that names `version` at `address`, among the `candidates` that cover `address`, in file order.
fn select_entry<'e>(
    code: &GeneratedCode,
    address: u64,
    version: u8,
    candidates: &[&'e MapEntry],
) -> Option<&'e MapEntry<'e>> {
    let has_code = |&other: &usize| code.versions[other].get_pinned_byte(address).is_some();
    let versions: Vec<usize> = (0..code.versions.len()).filter(has_code).collect();
    // A runtime may buffer its entries, so their order is a better guide than the time at which they appeared.
    if versions.len() == candidates.len()
        && let Ok(index) = versions.binary_search(&version.into())
    {
        return Some(candidates[index]);
    }
    let map_size = code.map_sizes[&(address, version)];
    let is_last_version =
        versions.len() <= 1 && candidates.len() == 1 || code.get_current_version(address) == Some(version);
    candidates.iter().rfind(|entry| entry.offset < map_size).or(candidates.last().filter(|_| is_last_version)).copied()
}

/// `selected` holds sorted addresses with their entries. Where two entries overlap, each keeps its own addresses.
fn build_disjoint_symbols(selected: &[(u64, &MapEntry)]) -> Vec<ExternalSymbol> {
    let mut groups = selected.chunk_by(|(_, a), (_, b)| (&a.range, a.name) == (&b.range, b.name)).peekable();
    let (mut symbols, mut previous_end) = (Vec::new(), 0);
    while let Some(group) = groups.next() {
        let (last_address, entry) = group[group.len() - 1];
        let limit = groups.peek().map_or(u64::MAX, |next| {
            let (first_address, next_entry) = next[0];
            if next_entry.range.start > last_address { next_entry.range.start } else { first_address }
        });
        let start = entry.range.start.max(previous_end);
        previous_end = entry.range.end.min(limit);
        symbols.push((start, previous_end - start, entry.name.into()));
    }
    symbols
}

fn parse_file(content: &[u8]) -> Vec<MapEntry<'_>> {
    jitdump::parse_entries(content).unwrap_or_else(|| parse_lines(content).collect())
}

fn parse_lines(text: &[u8]) -> impl Iterator<Item = MapEntry<'_>> {
    let mut next_offset = 0;
    text.split(|&byte| byte == b'\n').filter_map(move |line| {
        let offset = next_offset;
        next_offset += line.len() as u64 + 1;
        let mut name = line.trim_ascii();
        let mut parse_next_hex = || {
            let (token, after) = name.split_at(name.iter().position(u8::is_ascii_whitespace)?);
            name = after.trim_ascii_start();
            u64::from_str_radix(str::from_utf8(token).ok()?.trim_start_matches("0x"), 16).ok()
        };
        let (start, length) = (parse_next_hex()?, parse_next_hex().filter(|&length| length > 0)?);
        Some(MapEntry { range: start..start.checked_add(length)?, name, offset })
    })
}

/// Returns the start time of `process`, minus a one-second margin.
fn read_start_time(process: Process) -> Option<SystemTime> {
    host::read_process_start_time(process.0)?.checked_sub(Duration::from_secs(1))
}

fn get_owner_uid(metadata: &fs::Metadata) -> Option<u32> {
    Some(get_unix_attributes(metadata)?.owner_uid)
}
