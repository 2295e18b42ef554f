//! Reads a text file of any size in chunks of complete lines, and adds line numbers to errors.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use memchr::{memchr, memchr_iter, memrchr};

use crate::os::file;
use crate::text::{format_size, trim_text_line, validate_text_encoding};

/// Small enough to stay in a core's cache between the read and the parse.
const CHUNK_SIZE: usize = 128 << 10;
const MAX_LINE_LENGTH: usize = 64 << 20;
const MAX_FILE_SIZE: u64 = 64 << 30;

pub struct ChunkedReader {
    path: PathBuf,
    file: File,
    pub size: u64,
}

impl ChunkedReader {
    /// Returns `None` if `path` does not exist.
    pub fn open(path: &Path) -> Result<Option<ChunkedReader>> {
        let open = || {
            let metadata = match path.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                other => other?,
            };
            ensure!(metadata.is_file(), "the path is not a regular file");
            ensure!(metadata.len() <= MAX_FILE_SIZE, "the file exceeds the limit of {}", format_size(MAX_FILE_SIZE));
            Ok(Some(ChunkedReader { path: path.into(), file: File::open(path)?, size: metadata.len() }))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Calls `visit` with the offset and bytes of successive chunks of `range`, which must begin at the start of a
    /// line.
    pub fn visit_chunks(&self, range: Range<u64>, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (mut buffer, mut offset, mut buffered) = (Vec::new(), range.start, 0);
        while offset < range.end {
            let remaining = range.end - offset - buffered as u64;
            let filled = buffered + remaining.min(CHUNK_SIZE as u64) as usize;
            buffer.resize(buffer.len().max(filled), 0);
            let read = file::read_exact_at(&self.file, &mut buffer[buffered..filled], offset + buffered as u64);
            read.with_context(|| self.format_read_error())?;
            let complete_length = match memrchr(b'\n', &buffer[buffered..filled]) {
                _ if remaining <= CHUNK_SIZE as u64 => filled,
                Some(last) => buffered + last + 1,
                None if filled <= MAX_LINE_LENGTH => {
                    buffered = filled;
                    continue;
                }
                None => {
                    let error =
                        anyhow::anyhow!("the line exceeds the limit of {}", format_size(MAX_LINE_LENGTH as u64));
                    return Err(self.add_line_context(offset, error));
                }
            };
            if offset == 0 {
                validate_text_encoding(&buffer[..complete_length]).with_context(|| self.format_read_error())?;
            }
            visit(offset, &buffer[..complete_length])?;
            buffer.copy_within(complete_length..filled, 0);
            (offset, buffered) = (offset + complete_length as u64, filled - complete_length);
        }
        Ok(())
    }

    /// Calls `visit` with every non-empty line, trimmed.
    pub fn visit_lines(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.visit_chunks(0..self.size, |offset, chunk| self.visit_lines_in(offset, chunk, &mut visit))
    }

    /// Calls `visit` with every non-empty line of `text`, trimmed. `offset` is the file offset of `text`.
    pub fn visit_lines_in<'t>(
        &self,
        offset: u64,
        text: &'t [u8],
        mut visit: impl FnMut(&'t [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        for end in memchr_iter(b'\n', text).chain([text.len()]) {
            if let Some(line) = trim_line(&text[start..end]) {
                visit(line).map_err(|error| self.add_line_context(offset + start as u64, error))?;
            }
            start = end + 1;
        }
        Ok(())
    }

    /// Up to `CHUNK_SIZE` bytes at `offset`; empty on a read error.
    pub fn read_chunk_at(&self, offset: u64) -> Vec<u8> {
        let mut bytes = vec![0; CHUNK_SIZE];
        let read = file::read_at(&self.file, &mut bytes, offset).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    pub fn ends_in_newline(&self) -> bool {
        self.read_chunk_at(self.size.saturating_sub(1)) == b"\n"
    }

    /// Adds the path and the number of the line at `offset` to `error`. Lines are counted only here, to keep that work
    /// off the read path.
    pub fn add_line_context(&self, offset: u64, error: Error) -> Error {
        let mut line = 1;
        let result = self.visit_chunks(0..offset, |_, chunk| {
            line += memchr_iter(b'\n', chunk).count();
            Ok(())
        });
        result.err().unwrap_or_else(|| error.context(format!("{} line {line}", self.path.display())))
    }

    fn format_read_error(&self) -> String {
        format!("cannot read {}", self.path.display())
    }
}

/// The length of the first line of `text`, with its newline.
pub fn first_line_length(text: &[u8]) -> usize {
    memchr(b'\n', text).map_or(text.len(), |end| end + 1)
}

/// `text::trim_text_line` for bytes that need not be UTF-8.
#[inline]
pub fn trim_line(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii();
    if line.first()?.is_ascii_alphanumeric() && line.last()?.is_ascii() {
        return Some(line);
    }
    str::from_utf8(line).map_or(Some(line), |text| trim_text_line(text).map(str::as_bytes))
}
