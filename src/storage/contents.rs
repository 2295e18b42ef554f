//! contents.tsv: the size of each file when it was written, used to detect truncation.
//!
//! A checksum would also reject files whose line endings git or an editor has converted, which must remain readable.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::chunked_reader::{ChunkedReader, trim_line};
use super::table::{self, TableWriter};
use super::{SERIALIZERS, STAT_RAW_FILE_NAME, metadata, samples, stat};

pub const FILE_NAME: &str = "contents.tsv";
const COLUMNS: [&str; 3] = ["file", "bytes", "rows"];
/// The files that a recording of the Mojo corewait may lack, and that are therefore optional in any recording.
const OPTIONAL_FILES: [&str; 4] = [metadata::FILE_NAME, stat::FILE_NAME, samples::DSOS_FILE_NAME, STAT_RAW_FILE_NAME];

pub struct Entry {
    file: &'static str,
    byte_count: u64,
    row_count: u64,
}

impl Entry {
    pub fn new(file: &'static str, text: &[u8]) -> Entry {
        let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
        let lines = ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]));
        Entry { file, byte_count: text.len() as u64, row_count: lines.filter_map(trim_line).count() as u64 }
    }

    fn validate_size(&self, directory: &Path) -> Result<()> {
        let path = directory.join(self.file);
        let reader = match ChunkedReader::open(&path)? {
            Some(reader) if reader.size != self.byte_count => reader,
            None if !OPTIONAL_FILES.contains(&self.file) => {
                bail!("{} is missing; copy the whole recording", path.display())
            }
            _ => return Ok(()),
        };
        let mut rows = 0;
        reader.visit_lines(|_| {
            rows += 1;
            Ok(())
        })?;
        let ends_mid_line = reader.size + 1 < self.byte_count && !reader.ends_in_newline();
        ensure!(
            rows >= self.row_count && !ends_mid_line,
            "{} is truncated at row {rows} of {}; copy it again, or delete {FILE_NAME} if you shortened it intentionally",
            path.display(),
            self.row_count
        );
        Ok(())
    }
}

fn read_entries(directory: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    table::read_columns(&directory.join(FILE_NAME), COLUMNS, |[file, bytes, rows]| {
        if let Some(&(file, _)) = SERIALIZERS.iter().find(|(name, _)| *name == file.to_text()) {
            entries.retain(|entry: &Entry| entry.file != file);
            entries.push(Entry { file, byte_count: bytes.parse_count()?, row_count: rows.parse_count()? });
        }
        Ok(())
    })?;
    Ok(entries)
}

pub fn serialize_entries(mut entries: Vec<Entry>) -> Vec<u8> {
    entries.sort_by_key(|entry| entry.file);
    let mut table = TableWriter::new(&COLUMNS);
    entries.iter().for_each(|entry| {
        table.write_text(entry.file).write_count(entry.byte_count).write_count(entry.row_count).end_row()
    });
    table.finish()
}

pub fn validate_file_sizes(directory: &Path) -> Result<()> {
    read_entries(directory)?.iter().try_for_each(|entry| entry.validate_size(directory))
}

/// The contents.tsv of `directory` with the entry of `file` computed from `new_content`, or omitted if that is `None`.
pub fn serialize_updated_contents(directory: &Path, file: &'static str, new_content: Option<&[u8]>) -> Result<Vec<u8>> {
    let others = read_entries(directory)?.into_iter().filter(|entry| entry.file != file);
    Ok(serialize_entries(others.chain(new_content.map(|content| Entry::new(file, content))).collect()))
}
