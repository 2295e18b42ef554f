//! The text of source lines, where the file is available and unchanged since the recording.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::recording::{CodeOrigin, Frame, Recording};
use crate::storage::{compute_source_digest, read_source};
use crate::text::escape_unprintable;

/// The maximum total size of the source files that one report reads.
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// Generated code can have a whole file on one line.
const MAX_LINE_BYTES: usize = 240;
/// The maximum number of trailing path components that are resolved against a local directory.
const MAX_SUFFIX_COMPONENTS: usize = 8;

#[derive(Clone, Copy)]
pub enum SourceVisibility {
    /// Only the current user. A file without a digest is shown unless it is newer than the recording, whose save time
    /// this is.
    Private(Option<SystemTime>),
    /// Anyone. A file is shown only if it matches its digest, which proves that the recording's author had it, or if
    /// it has none and is in `Recording::source_directory`.
    Shared,
}

enum SourceFile {
    /// The content, and the offset of each line.
    Text(Vec<u8>, Vec<u32>),
    Changed,
    Missing,
}

pub struct SourceCache<'r> {
    recording: &'r Recording,
    audience: SourceVisibility,
    files: BTreeMap<&'r str, SourceFile>,
    bytes_read: usize,
}

impl<'r> SourceCache<'r> {
    pub fn new(recording: &'r Recording, audience: SourceVisibility) -> SourceCache<'r> {
        SourceCache { recording, audience, files: BTreeMap::new(), bytes_read: 0 }
    }

    /// The source line of `frame`, escaped and without indentation.
    pub fn read_line(&mut self, frame: &'r Frame) -> Option<String> {
        self.read_text(&frame.file, frame.line)
    }

    /// Like `read_line`, for the 1-based `line` of `file`.
    pub fn read_text(&mut self, file: &'r str, line: u32) -> Option<String> {
        if !self.files.contains_key(file) {
            let source = self.load_file(file);
            self.files.insert(file, source);
        }
        let SourceFile::Text(bytes, line_offsets) = &self.files[file] else { return None };
        let rest = &bytes[*line_offsets.get(line.checked_sub(1)? as usize)? as usize..];
        let line = rest.iter().take_while(|&&byte| byte != b'\n').skip_while(|byte| byte.is_ascii_whitespace());
        let line: Vec<u8> = line.take(MAX_LINE_BYTES).map(|&byte| if byte == b'\t' { b' ' } else { byte }).collect();
        Some(escape_unprintable(line.trim_ascii()).trim_start_matches('\u{feff}').into())
    }

    /// Explains why requested text is missing: a file has changed, or no file is available.
    pub fn describe_missing_text(&self) -> Option<String> {
        let has_text = self.files.values().any(|source| matches!(source, SourceFile::Text(..)));
        let changed: Vec<_> = self.files.iter().filter(|(_, source)| matches!(source, SourceFile::Changed)).collect();
        let (first, count, reason) = match changed.first() {
            Some((first, _)) => (*first, changed.len(), "changed after the recording"),
            None => {
                (self.files.keys().next().filter(|_| !has_text)?, self.files.len(), "not found; pass --source-dir DIR")
            }
        };
        let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        Some(format!("no text for {first}{others}: {reason}"))
    }

    fn load_file(&mut self, file: &str) -> SourceFile {
        // Opening a UNC path would connect to a server that the recording names.
        let is_unc_path = cfg!(windows) && file.chars().take(2).all(std::path::is_separator);
        let (path, source_directory) =
            (Path::new(if is_unc_path { "" } else { file }), self.recording.source_directory.as_deref());
        let (content, existed) = match (self.recording.source_digests.get(file), self.audience) {
            (Some(digest), _) => {
                // The source of a committed or copied recording can be under a different root directory.
                let directories = source_directory.into_iter().chain([Path::new("")]);
                let moved = directories.flat_map(|directory| iter_suffixes(file).map(|suffix| directory.join(suffix)));
                let read_if_matching =
                    |path: PathBuf| self.read_file(&path).filter(|content| compute_source_digest(content) == *digest);
                (std::iter::once(path.to_owned()).chain(moved).find_map(read_if_matching), path.is_file())
            }
            (None, audience) => match (source_directory.and_then(|root| self.find_remapped(file, root)), audience) {
                (Some(path), _) => (self.read_file(&path), false),
                (None, SourceVisibility::Private(Some(saved_time))) => {
                    let remapped = (!path.exists()).then(|| self.find_remapped(file, Path::new(""))).flatten();
                    let path = remapped.as_deref().unwrap_or(path);
                    let modified_time = fs::metadata(path).and_then(|file| file.modified());
                    let content = self.read_file(path);
                    let existed = content.is_some();
                    (content.filter(|_| modified_time.is_ok_and(|time| time <= saved_time)), existed)
                }
                (None, _) => (None, false),
            },
        };
        match content {
            Some(bytes) => {
                let line_offsets =
                    std::iter::once(0).chain(memchr::memchr_iter(b'\n', &bytes).map(|end| end as u32 + 1));
                let line_offsets = line_offsets.collect();
                SourceFile::Text(bytes, line_offsets)
            }
            None if existed && self.bytes_read < MAX_TOTAL_BYTES => SourceFile::Changed,
            None => SourceFile::Missing,
        }
    }

    /// The file in `directory` at the longest suffix of `file`. No digest can confirm it, so `file` must be the user's
    /// own code, and the shortest recorded path with that suffix.
    fn find_remapped(&self, file: &str, directory: &Path) -> Option<PathBuf> {
        let suffix = iter_suffixes(file).filter(|suffix| directory.join(suffix).is_file()).last()?;
        let libraries = self.recording.libraries.iter();
        let frames = libraries
            .filter(|library| CodeOrigin::from_library(library) == CodeOrigin::User)
            .flat_map(|library| &library.frames);
        let paths = frames.map(|frame| &*frame.file).filter(|path| Path::new(path).ends_with(suffix));
        let is_best = paths.min_by_key(|path| (path.len(), *path != file)) == Some(file);
        (is_best && CodeOrigin::from_source_path(file) == CodeOrigin::User).then(|| directory.join(suffix))
    }

    fn read_file(&mut self, path: &Path) -> Option<Vec<u8>> {
        let content = (self.bytes_read < MAX_TOTAL_BYTES).then(|| read_source(path))??;
        self.bytes_read += content.len();
        Some(content)
    }
}

/// The relative paths that `file` ends with, shortest first. None contains `..`.
fn iter_suffixes(file: &str) -> impl Iterator<Item = &str> {
    let starts = file.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]);
    let suffixes = starts.take(MAX_SUFFIX_COMPONENTS).map(|start| &file[start..]);
    suffixes.take_while(|suffix| !suffix.starts_with('/') && !suffix.starts_with("../"))
}
