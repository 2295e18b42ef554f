//! The file that keeps a CPU model's calibrated parameters: a checksum line, then `name TAB value` lines.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cpu::parameters::CoreParameters;
use crate::text::read_text_file;

/// Increment this when a benchmark changes.
const BENCHMARK_VERSION: u32 = 2;
const MAX_FILE_SIZE: u64 = 64 << 10;

pub struct ParameterCache {
    directory: PathBuf,
    path: PathBuf,
}

impl ParameterCache {
    /// Machines that share `directory` have separate files, unless they report the same `model` and `defaults`.
    pub fn new(directory: &Path, model: &str, defaults: CoreParameters) -> ParameterCache {
        let key = compute_checksum(&format!("{BENCHMARK_VERSION}\n{model}\n{}", format_entries(defaults)));
        ParameterCache { directory: directory.into(), path: directory.join(format!("core-{key}.tsv")) }
    }

    /// `None` if the file is missing or damaged.
    pub fn load_parameters(&self) -> Option<CoreParameters> {
        let text = read_text_file(Some(&self.path).filter(|path| path.is_file())?, MAX_FILE_SIZE).ok()?;
        let (_, entries) =
            text.split_once('\n').filter(|(checksum, entries)| *checksum == compute_checksum(entries))?;
        let mut parameters = CoreParameters::TYPICAL;
        for line in entries.lines() {
            let (name, value) = line.split_once('\t')?;
            parameters.set_entry(name, value).ok()?;
        }
        Some(parameters)
    }

    pub fn store_parameters(&self, parameters: CoreParameters) -> Result<()> {
        std::fs::create_dir_all(&self.directory)?;
        let (mut file, entries) = (tempfile::NamedTempFile::new_in(&self.directory)?, format_entries(parameters));
        file.write_all(format!("{}\n{entries}", compute_checksum(&entries)).as_bytes())?;
        file.persist(&self.path)?;
        Ok(())
    }
}

fn format_entries(parameters: CoreParameters) -> String {
    parameters.to_entries().iter().map(|(name, value)| format!("{name}\t{value}\n")).collect()
}

fn compute_checksum(text: &str) -> String {
    format!("{:08x}", crc32fast::hash(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_intact_file_of_same_model_is_loaded() {
        let directory = tempfile::tempdir().unwrap();
        let open_cache = |model| ParameterCache::new(&directory.path().join("new"), model, CoreParameters::TYPICAL);
        let (cache, parameters) =
            (open_cache("A"), CoreParameters { is_calibrated: true, cycles_per_ns: 2.45, ..CoreParameters::TYPICAL });
        cache.store_parameters(parameters).unwrap();
        assert_eq!((cache.load_parameters(), open_cache("B").load_parameters()), (Some(parameters), None));

        let text = std::fs::read_to_string(&cache.path).unwrap();
        for damaged in [&text.replace("2.45", "2.55"), &text[..text.len() / 2], "", "\0\0\0"] {
            std::fs::write(&cache.path, damaged).unwrap();
            assert_eq!(cache.load_parameters(), None, "{damaged}");
        }
    }
}
