//! One process's code that is in no ELF file, with its perf map.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::binary::{
    CodeQuery, ExternalSymbol, GeneratedCode, MemoryHandle, MemorySnapshot, PerfMap, Process, Version,
};

/// The memory limit for copies of generated code, over all processes.
const MAX_COPIED_BYTES: usize = 96 << 20;
/// The maximum number of file descriptors kept open for perf maps.
const MAX_OPEN_PERF_MAPS: usize = 4;
/// A missing perf map is looked for at each of the first new addresses, and then at this interval of them.
const PERF_MAP_RETRY_INTERVAL: usize = 64;

pub struct GeneratedSource {
    pub pid: u32,
    pub code: GeneratedCode,
    /// The index of the source of each version.
    pub version_sources: Vec<u32>,
    jitdump_path: Option<PathBuf>,
    /// Present once the live process has run this code.
    perf_map: Option<PerfMap>,
}

/// The resources that all generated sources have used.
#[derive(Default)]
pub struct GeneratedCodeUsage {
    copied_bytes: usize,
    open_perf_map_count: usize,
    pub memory: MemoryHandle,
}

impl GeneratedSource {
    pub fn new(pid: u32, first_source: u32) -> GeneratedSource {
        GeneratedSource {
            pid,
            code: GeneratedCode::default(),
            version_sources: vec![first_source],
            jitdump_path: None,
            perf_map: None,
        }
    }

    /// The path of the file that names this code.
    pub fn format_map_path(&self) -> Vec<u8> {
        match &self.jitdump_path {
            Some(path) => path.as_os_str().as_encoded_bytes().into(),
            None => PerfMap::format_path(self.pid).into(),
        }
    }

    pub fn set_jitdump_path(&mut self, path: &Path) {
        self.jitdump_path = Some(path.into());
        if let Some(perf_map) = &mut self.perf_map {
            perf_map.add_jitdump(path, Some(&Process(self.pid).proc_path("root")));
        }
    }

    /// The version that `query` ran in the live process, or `None` if that is uncertain.
    pub fn locate_version(&mut self, query: &CodeQuery, usage: &mut GeneratedCodeUsage) -> Option<Version> {
        let previous_size = self.code.memory_size();
        let version = self.code.locate_version(query, &mut usage.memory, usage.copied_bytes < MAX_COPIED_BYTES);
        usage.copied_bytes += self.code.memory_size() - previous_size;
        let address_count = self.code.map_sizes.len();
        let should_open = usage.open_perf_map_count < MAX_OPEN_PERF_MAPS
            && (address_count < PERF_MAP_RETRY_INTERVAL || address_count.is_multiple_of(PERF_MAP_RETRY_INTERVAL));
        self.code.map_sizes.entry((query.address, version?)).or_insert_with(|| {
            let perf_map = self.perf_map.get_or_insert_with(|| {
                let mut perf_map = PerfMap::from_live_process(Process(self.pid));
                let root = Process(self.pid).proc_path("root");
                self.jitdump_path.iter().for_each(|path| perf_map.add_jitdump(path, Some(&root)));
                perf_map
            });
            usage.open_perf_map_count += usize::from(should_open && perf_map.try_open());
            perf_map.read_size()
        });
        version
    }

    /// The source index, symbols and code of each version. The arguments locate the perf map of a stored recording.
    pub fn into_versions(
        self,
        symfs: Option<&Path>,
        write_time: Option<SystemTime>,
    ) -> Vec<(u32, Vec<ExternalSymbol>, MemorySnapshot)> {
        let symbols = match self.perf_map {
            Some(perf_map) => perf_map.read_version_symbols(&self.code),
            None => {
                let mut perf_map = PerfMap::from_stored_recording(self.pid, symfs, write_time);
                self.jitdump_path.iter().for_each(|path| perf_map.add_jitdump(path, symfs));
                vec![perf_map.read_symbols()]
            }
        };
        let snapshots = self.code.versions.into_iter().chain(std::iter::repeat_with(MemorySnapshot::default));
        let versions = self.version_sources.into_iter().zip(symbols).zip(snapshots);
        versions.map(|((source, symbols), snapshot)| (source, symbols, snapshot)).collect()
    }
}
