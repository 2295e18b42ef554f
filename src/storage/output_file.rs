//! Atomic writing of single files: pages, exports and caches.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;

use super::directory;
use crate::os::file::create_temporary_file;

/// The number of bytes by which the kind of an existing file is recognized. One folded stack can be this long.
const PREFIX_SIZE: u64 = 1 << 20;

/// The format of an output file. An existing file is replaced only if it is empty or has the same format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    Page,
    Folded,
    Pprof,
    Lcov,
}

impl OutputKind {
    fn description(self) -> &'static str {
        match self {
            OutputKind::Page => "a corewait page",
            OutputKind::Folded => "a file of folded stacks",
            OutputKind::Pprof => "a pprof profile",
            OutputKind::Lcov => "an lcov tracefile",
        }
    }

    /// Whether the file at `path`, which starts with `prefix`, has this format.
    fn matches_file(self, path: &Path, prefix: &[u8]) -> bool {
        match self {
            OutputKind::Page => {
                let text = String::from_utf8_lossy(prefix);
                let head = text.split("<style").next().unwrap_or_default();
                head.starts_with("<!doctype html>") && head.contains("<title>corewait")
            }
            OutputKind::Folded => {
                let has_count = |line: &str| line.rsplit_once(' ').is_some_and(|(_, last)| last.parse::<u64>().is_ok());
                let text = String::from_utf8_lossy(prefix);
                let whole_lines = text.rsplit_once('\n').map_or(&*text, |(lines, _)| lines);
                // The lines of a budget file end in a number too.
                let has_stacks = text.contains(';') || path.extension().is_some_and(|extension| extension == "folded");
                has_stacks && whole_lines.lines().all(has_count)
            }
            OutputKind::Lcov => prefix.starts_with(b"TN:") || prefix.starts_with(b"SF:"),
            OutputKind::Pprof => {
                // The protobuf tags of `Profile.sample_type` and of `ValueType.type`, around a length.
                let mut start = [0; 3];
                GzDecoder::new(prefix).read_exact(&mut start).is_ok() && matches!(start, [0x0a, _, 0x08])
            }
        }
    }

    /// Fails if `write_file` would refuse `path`.
    pub fn validate_path(self, path: &Path) -> Result<()> {
        self.resolve_target(path).map(drop).with_context(|| format_write_error(path))
    }

    /// Writes `content` to `path` atomically. A device or a pipe is written directly.
    pub fn write_file(self, path: &Path, content: &[u8]) -> Result<()> {
        self.stream_file(path, |out| out.write_all(content))
    }

    /// Like `write_file`, for the content that `write_content` produces.
    pub fn stream_file(self, path: &Path, write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let write = || match self.resolve_target(path)? {
            Some(target) => anyhow::Ok(stream_atomically(&target, write_content)?),
            None => Ok(write_buffered(&File::options().append(true).open(path)?, write_content)?),
        };
        write().with_context(|| format_write_error(path))
    }

    /// Returns the canonical path of the file to replace, or `None` if `path` is a stream.
    fn resolve_target(self, path: &Path) -> Result<Option<PathBuf>> {
        let metadata = path.metadata().ok();
        let is_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir();
        ensure!(!is_directory, "it is a directory; name a file");
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|prefix| path.starts_with(prefix));
        if is_descriptor || metadata.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Ok(None);
        }
        let target = directory::resolve_path(path)?;
        ensure!(target.parent().is_some_and(Path::is_dir), "its directory does not exist");
        ensure!(!directory::is_recording_file(&target), "that name is part of a recording; name another file");
        if metadata.is_some() {
            // Opening it for writing makes a read-only file an error, although a rename could replace it.
            let mut prefix = Vec::new();
            File::options().read(true).write(true).open(&target)?.take(PREFIX_SIZE).read_to_end(&mut prefix)?;
            ensure!(
                prefix.is_empty() || self.matches_file(&target, &prefix),
                "the file exists and is not {}; name another file, or delete it first",
                self.description()
            );
        }
        Ok(Some(target))
    }
}

fn format_write_error(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Replaces the file at `path`, or its target if it is a symbolic link, and keeps its permissions. After an error or a
/// crash, the file has either its old content or `content`.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    stream_atomically(path, |out| out.write_all(content))
}

fn write_buffered(file: &File, write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    write_content(&mut writer)?;
    writer.flush()
}

fn stream_atomically(path: &Path, write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let target = directory::resolve_path(path)?;
    let parent = target.parent().unwrap_or(&target);
    let temporary = create_temporary_file(".corewait-", parent)?;
    write_buffered(temporary.as_file(), write_content)?;
    directory::sync_file(temporary.as_file(), fs::metadata(&target).ok().map(|old| old.permissions()))?;
    temporary.persist(&target)?;
    Ok(())
}
