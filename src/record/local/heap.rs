//! `record --heap`: preloads the shim, collects its files, and reports the allocations that it cannot have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::binary::{AllocatorLimitation, Bytes, Elf, Process};
use crate::collect::Collector;
use crate::os::clock::{self, MILLISECOND};
use crate::os::heap_shim::{self, ProcessFile, ShimDirectory};
use crate::record::request::Request;
use crate::recording::{Caveat, HeapProfile, Recording, file_name};
use crate::stream::Record;
use crate::text::escape_unprintable;

const MIN_POLL_INTERVAL_NS: u64 = 10 * MILLISECOND;
/// Polling takes at most the reciprocal of this as its share of the wall time.
const POLL_BACKOFF: u64 = 4;
const MAX_LISTED_NAMES: usize = 5;

pub struct HeapRecorder {
    directory: ShimDirectory,
    next_poll_ns: u64,
    /// The name of each program that a process executed, in order. Only perf events report them.
    executed_names: BTreeMap<u32, Vec<String>>,
    /// The number of each process's programs that loaded the shim.
    preloaded_counts: BTreeMap<u32, usize>,
    /// The programs that were seen running without the shim.
    unpreloaded_names: BTreeSet<String>,
    has_lost_counts: bool,
    uses_python_allocator: bool,
}

impl HeapRecorder {
    /// Fails if the shim cannot run in the program of `command`.
    pub fn new(request: &Request, command: Option<&mut Command>, collector: &mut Collector) -> Result<HeapRecorder> {
        let command = command.filter(|_| request.pid.is_none()).context("--heap needs a COMMAND, and not --pid")?;
        if let Some(program) = find_program(request) {
            validate_program(&program).with_context(|| format!("--heap cannot count {}", program.display()))?;
        }
        let directory = ShimDirectory::create()?;
        command.env("LD_PRELOAD", directory.build_preload_list(get_variable(request, "LD_PRELOAD").as_deref()));
        collector.enable_heap();
        let python_allocator = get_variable(request, "PYTHONMALLOC").unwrap_or_default();
        Ok(HeapRecorder {
            directory,
            next_poll_ns: 0,
            executed_names: BTreeMap::new(),
            preloaded_counts: BTreeMap::new(),
            unpreloaded_names: BTreeSet::new(),
            has_lost_counts: false,
            uses_python_allocator: !python_allocator.as_encoded_bytes().starts_with(b"malloc"),
        })
    }

    pub fn observe_record(&mut self, record: &Record) {
        match record {
            Record::Exec { pid, name, .. } => {
                self.executed_names.entry(*pid).or_default().push(escape_unprintable(name).into())
            }
            &Record::MappingsChanged { pid } => self.unpreloaded_names.extend(self.find_unpreloaded_name(pid)),
            _ => {}
        }
    }

    /// The program of process `pid`, if it has mapped libc but not the shim, which the loader maps first.
    fn find_unpreloaded_name(&self, pid: u32) -> Option<String> {
        let paths: Vec<Vec<u8>> = Process(pid).read_code_mappings().ok()?.map(|mapping| mapping.path).collect();
        let has_shim = paths.iter().any(|path| path == self.directory.library_path.as_os_str().as_encoded_bytes());
        let has_libc = paths.iter().any(|path| path.ends_with(b"/libc.so.6"));
        (has_libc && !has_shim).then(|| file_name(&escape_unprintable(&paths[0])).into())
    }

    pub fn poll_files(&mut self, now_ns: u64, collector: &mut Collector) {
        if now_ns >= self.next_poll_ns {
            self.collect_files(collector, false);
            self.next_poll_ns = now_ns + MIN_POLL_INTERVAL_NS.max(POLL_BACKOFF * (clock::now_ns() - now_ns));
        }
    }

    /// With `is_last`, also takes the counts of the processes that are still running.
    fn collect_files(&mut self, collector: &mut Collector, is_last: bool) {
        let Ok(paths) = self.directory.list_files() else { return self.has_lost_counts = true };
        for path in paths {
            let Some(file) = ProcessFile::open(&path) else {
                self.has_lost_counts |= is_last;
                continue;
            };
            let is_corrupt = collector.add_heap_file(&path, &file, file.is_final || is_last).is_none();
            if file.is_final || is_last || is_corrupt {
                self.has_lost_counts |= is_corrupt || file.header.is_incomplete != 0;
                *self.preloaded_counts.entry(file.header.pid).or_default() += usize::from(file.header.is_exec != 0);
                _ = std::fs::remove_file(path);
            }
        }
    }

    /// Adds the remaining counts to `collector`, and returns the reasons why they may be incomplete.
    pub fn finish_collection(&mut self, collector: &mut Collector) -> Vec<Caveat> {
        self.collect_files(collector, true);
        let (mut messages, mut unpreloaded_names) = (BTreeSet::new(), self.list_unpreloaded_names());
        for (name, limitation) in collector.list_allocator_limitations() {
            messages.extend(match limitation {
                AllocatorLimitation::PYTHON if !self.uses_python_allocator => None,
                AllocatorLimitation::OtherAllocator(allocator) => {
                    Some(format!("{name} has another allocator, whose allocations may be missing: {allocator}"))
                }
                AllocatorLimitation::Unsupported(reason) => {
                    // The kernel truncates the name of a process.
                    unpreloaded_names.retain(|process_name| !name.starts_with(process_name));
                    Some(format!("the allocations of {name} may be missing: it {reason}"))
                }
            });
        }
        let names: Vec<String> = unpreloaded_names.into_iter().take(MAX_LISTED_NAMES).collect();
        if !names.is_empty() || (self.preloaded_counts.is_empty() && messages.is_empty()) {
            messages.insert(format!(
                "the allocations of {} were not counted: LD_PRELOAD was removed or ignored, or the shim could not \
                 create its file",
                if names.is_empty() { "the program".into() } else { names.join(", ") }
            ));
        }
        if self.has_lost_counts {
            let cause = "a process lacked memory, or could not write the shim's file under TMPDIR";
            messages.insert(format!("some allocations were not counted: {cause}"));
        }
        messages.into_iter().map(|message| Caveat::new(HeapProfile::PARTIAL_CAVEAT, message)).collect()
    }

    fn list_unpreloaded_names(&self) -> BTreeSet<String> {
        let mut names = self.unpreloaded_names.clone();
        // The totals decide, since the shim sees other PIDs in a PID namespace.
        if self.executed_names.values().map(Vec::len).sum::<usize>() > self.preloaded_counts.values().sum() {
            for (pid, executed) in &self.executed_names {
                names.extend(executed.iter().skip(self.preloaded_counts.get(pid).copied().unwrap_or(0)).cloned());
            }
        }
        names
    }

    /// `caveats` is the result of `finish_collection`.
    pub fn finish_recording(self, recording: &mut Recording, mut caveats: Vec<Caveat>) {
        let shim_path = escape_unprintable(self.directory.library_path.as_os_str().as_encoded_bytes());
        if let Some(library) = recording.libraries.iter_mut().find(|library| library.name == shim_path) {
            library.name = HeapProfile::SHIM_LIBRARY_NAME.into();
        }
        if caveats.is_empty() && recording.heap.as_ref().is_some_and(|heap| heap.counts.is_empty()) {
            let message = "the program never called malloc or its relatives; memory from mmap or brk is not counted";
            caveats.push(Caveat::new("heap-empty", message));
        }
        recording.caveats.extend(caveats);
    }
}

/// The value that the program would have for the environment variable `name`.
fn get_variable(request: &Request, name: &str) -> Option<OsString> {
    let assignment = request.env.iter().rfind(|(assigned_name, _)| assigned_name == name);
    assignment.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
}

fn find_program(request: &Request) -> Option<PathBuf> {
    let name = request.command.first()?;
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into());
    }
    std::env::split_paths(&get_variable(request, "PATH")?)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

fn validate_program(program: &Path) -> Result<()> {
    heap_shim::ensure_unprivileged(program)?;
    let elf = Bytes::map_file(program).and_then(Elf::parse);
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    match elf.and_then(|elf| AllocatorLimitation::from_elf(&elf, &name)) {
        Some(AllocatorLimitation::Unsupported(reason)) => bail!("it {reason}"),
        _ => Ok(()),
    }
}
