//! Orders recordings without loading them.

use std::path::Path;

use anyhow::Result;

use super::chunked_reader::ChunkedReader;
use super::{directory, metadata, samples, stat};
use crate::recording::Recording;
use crate::text::compute_digest;

impl Recording {
    /// The date of the recording in `directory`, then digests of its samples and counters.
    pub fn read_sort_key(directory: &Path) -> Result<(Option<String>, Vec<u64>)> {
        let (_lock, data_directory) = directory::open_for_reading(directory)?;
        metadata::validate_format(&data_directory)?;
        let mut digests = Vec::new();
        for file_name in [samples::FILE_NAME, stat::FILE_NAME] {
            let Some(reader) = ChunkedReader::open(&data_directory.join(file_name))? else { continue };
            reader.visit_chunks(0..reader.size, |_, chunk| {
                digests.push(compute_digest(chunk));
                Ok(())
            })?;
        }
        Ok((metadata::read_metadata(&data_directory)?.date, digests))
    }
}
