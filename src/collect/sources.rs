//! The files and generated code behind mappings. A live process's files are opened immediately, because they may be
//! deleted or replaced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::Region;
use super::generated_source::{GeneratedCodeUsage, GeneratedSource};
use super::{EmbeddedSymbols, FileLocation};
use crate::binary::{
    Binary, BinaryQuery, Bytes, Elf, ExternalSymbol, MemorySnapshot, Process, UnwindTable, apk, bytes_to_path,
    is_jitdump_path, is_system_path, strip_deleted_suffix,
};
use crate::stream::Mapping;

pub const KERNEL_SOURCE: u32 = 0;
pub const UNKNOWN_SOURCE: u32 = 1;
const ANONYMOUS_PATH: &[u8] = b"//anon";

/// The size limit for copying a sampled non-system file. `cp` over the file would otherwise change the mapped bytes.
const MAX_COPIED_FILE_BYTES: usize = 16 << 20;
/// The memory limit for copies of files.
const MAX_COPIED_TOTAL_BYTES: usize = 48 << 20;

pub struct Source {
    pub path: Vec<u8>,
    pub origin: Origin,
    /// The number of main-event samples.
    pub sample_count: u64,
    /// Whether it is in any sample or stack.
    pub is_sampled: bool,
    /// Set on first use. The inner `None` means that the file is unavailable.
    pub unwind_table: Option<Option<Box<UnwindTable>>>,
}

pub enum Origin {
    Kernel,
    Unknown,
    /// A live process's file, before its first sample.
    Opened(Elf),
    Binary(Arc<Binary>),
    /// A file that `finish` searches for. `offset` is the file offset of its first mapping.
    Stored {
        build_id: Option<Vec<u8>>,
        inode: Option<u64>,
        offset: u64,
    },
    /// One version of `Sources::generated_sources[index]`. Its offsets are addresses.
    Generated {
        index: usize,
    },
    /// What `Generated` becomes after the last record.
    Snapshot {
        pid: u32,
        symbols: Vec<ExternalSymbol>,
        snapshot: MemorySnapshot,
    },
}

/// A path, an inode and a build id.
type FileIdentity = (Vec<u8>, Option<u64>, Option<Vec<u8>>);

/// One process's sources of generated code, and the inodes known to contain such code.
#[derive(Default)]
struct GeneratedMappings {
    sources: Vec<u32>,
    inodes: FxHashSet<u64>,
    jitdump_path: Option<PathBuf>,
}

pub struct Sources {
    pub file_location: FileLocation,
    pub entries: Vec<Source>,
    pub write_time: Option<SystemTime>,
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    pub embedded_symbols: FxHashMap<Vec<u8>, EmbeddedSymbols>,
    index_by_identity: FxHashMap<FileIdentity, u32>,
    generated: FxHashMap<u32, GeneratedMappings>,
    copied_file_bytes: usize,
    pub generated_sources: Vec<GeneratedSource>,
    pub generated_code_usage: GeneratedCodeUsage,
    /// The processes whose known generated code has changed.
    pub rewritten_pids: FxHashSet<u32>,
}

impl Sources {
    pub fn new(files: FileLocation) -> Sources {
        let mut sources = Sources {
            file_location: files,
            entries: Vec::new(),
            write_time: None,
            build_ids: FxHashMap::default(),
            embedded_symbols: FxHashMap::default(),
            index_by_identity: FxHashMap::default(),
            generated: FxHashMap::default(),
            copied_file_bytes: 0,
            generated_sources: Vec::new(),
            generated_code_usage: GeneratedCodeUsage::default(),
            rewritten_pids: FxHashSet::default(),
        };
        sources.add_source(b"[kernel]", Origin::Kernel);
        sources.add_source(b"[unknown]", Origin::Unknown);
        sources
    }

    pub fn is_live(&self) -> bool {
        matches!(self.file_location, FileLocation::Live)
    }

    pub fn symfs(&self) -> Option<&Path> {
        match &self.file_location {
            FileLocation::Live => None,
            FileLocation::Stored { symfs } => symfs.as_deref(),
        }
    }

    pub fn add_source(&mut self, path: &[u8], origin: Origin) -> u32 {
        self.entries.push(Source { path: path.into(), origin, sample_count: 0, is_sampled: false, unwind_table: None });
        self.entries.len() as u32 - 1
    }

    /// Discards the generated code of `pid`, after an exec or PID reuse.
    pub fn invalidate_process(&mut self, pid: u32) {
        self.generated.remove(&pid);
        self.generated_code_usage.memory = Default::default();
    }

    pub fn create_region(&mut self, mapping: &Mapping) -> Region {
        if is_jitdump_path(&mapping.path) {
            self.set_jitdump_path(mapping.pid, bytes_to_path(&mapping.path));
        }
        let process_code = self.generated.get(&mapping.pid);
        let is_generated = self.is_live()
            && process_code
                .zip(mapping.inode)
                .is_some_and(|(process_code, inode)| process_code.inodes.contains(&inode));
        let file = match mapping {
            _ if is_generated || mapping.is_anonymous() => None,
            _ if self.is_live() => self.open_live_source(mapping),
            Mapping { build_id: None, path, .. } if path.starts_with(b"/memfd:") => None,
            _ => Some(self.intern_stored_source(mapping)),
        };
        let (source, offset) = file.unwrap_or_else(|| (self.intern_generated_source(mapping), mapping.start));
        let (start, end) = (mapping.start, mapping.start.saturating_add(mapping.len));
        Region { start, end, source, bias: start.wrapping_sub(offset), inode: mapping.inode }
    }

    fn set_jitdump_path(&mut self, pid: u32, path: &Path) {
        let process_code = self.generated.entry(pid).or_default();
        process_code.jitdump_path = Some(path.into());
        for &source in &process_code.sources {
            if let Origin::Generated { index } = self.entries[source as usize].origin {
                self.generated_sources[index].set_jitdump_path(path);
            }
        }
    }

    fn intern_generated_source(&mut self, mapping: &Mapping) -> u32 {
        let path = if mapping.is_anonymous() { ANONYMOUS_PATH } else { strip_deleted_suffix(&mapping.path) };
        let process_code = self.generated.entry(mapping.pid).or_default();
        process_code.inodes.extend(mapping.inode.filter(|&inode| inode != 0));
        let existing = process_code.sources.iter().copied().find(|&source| self.entries[source as usize].path == path);
        existing.unwrap_or_else(|| {
            let origin = Origin::Generated { index: self.generated_sources.len() };
            let source = self.add_source(path, origin);
            let mut generated = GeneratedSource::new(mapping.pid, source);
            let process_code = self.generated.entry(mapping.pid).or_default();
            process_code.jitdump_path.iter().for_each(|path| generated.set_jitdump_path(path));
            process_code.sources.push(source);
            self.generated_sources.push(generated);
            source
        })
    }

    /// Returns the source index of a live `mapping` and its offset in that source. `None` if no ELF file is available.
    fn open_live_source(&mut self, mapping: &Mapping) -> Option<(u32, u64)> {
        let (path, process) = (strip_deleted_suffix(&mapping.path), Process(mapping.pid));
        // A 32-bit process has a different vDSO from corewait's.
        if path == b"[vdso]" && mapping.start <= u32::MAX.into() {
            return None;
        }
        let identity = (path.into(), mapping.inode, mapping.build_id.clone());
        if let Some(source) = self.find_unmodified_source(&identity) {
            return Some((source, mapping.offset));
        }
        if cfg!(windows) {
            let image = Bytes::map_file(bytes_to_path(path)).and_then(Elf::parse_pe)?;
            return Some((self.add_opened_source(identity, image), mapping.offset));
        }
        let bytes = path.starts_with(b"/").then(|| process.open_mapped_file(mapping)).flatten();
        if let Some(archive) = bytes.as_ref().filter(|bytes| bytes.starts_with(b"PK")) {
            return self.open_archive_entry(archive, path, mapping);
        }
        let elf = match bytes {
            // The loader needs no section headers, so a file can run with broken ones.
            Some(bytes) => Elf::parse(bytes).or_else(|| process.reconstruct_elf(mapping)),
            None if path == b"[vdso]" => Process::read_vdso(),
            None => process.reconstruct_elf(mapping),
        };
        match elf {
            Some(elf) => Some((self.add_opened_source(identity, elf), mapping.offset)),
            None => mapping.build_id.is_some().then(|| self.intern_stored_source(mapping)),
        }
    }

    fn find_unmodified_source(&self, identity: &FileIdentity) -> Option<u32> {
        let source = *self.index_by_identity.get(identity)?;
        let bytes = match &self.entries[source as usize].origin {
            Origin::Opened(elf) => &elf.bytes,
            Origin::Binary(binary) => &binary.elf.bytes,
            _ => return None,
        };
        (bytes.is_intact() && (identity.2.is_some() || bytes.is_current())).then_some(source)
    }

    fn add_opened_source(&mut self, identity: FileIdentity, elf: Elf) -> u32 {
        let source = self.add_source(&identity.0, Origin::Opened(elf));
        self.index_by_identity.insert(identity, source);
        source
    }

    fn open_archive_entry(&mut self, archive: &Bytes, path: &[u8], mapping: &Mapping) -> Option<(u32, u64)> {
        let entry = apk::find_entry_at_offset(archive, path, mapping.offset)?;
        let offset = mapping.offset.checked_sub(entry.offset)?;
        let identity = (entry.path, mapping.inode, None);
        Some((
            self.find_unmodified_source(&identity)
                .or_else(|| Some(self.add_opened_source(identity, Elf::parse(entry.bytes)?)))?,
            offset,
        ))
    }

    fn intern_stored_source(&mut self, mapping: &Mapping) -> (u32, u64) {
        let Mapping { path, build_id, .. } = mapping;
        let path = if self.is_live() { strip_deleted_suffix(path) } else { path };
        let inode = mapping.inode.filter(|&inode| inode != 0);
        if path.ends_with(b".apk")
            && let Some(archive) = self.build_query(path, None, inode).find_without_build_id()
            && let Some(entry) = self.open_archive_entry(&archive, path, mapping)
        {
            return entry;
        }
        // simpleperf lists the methods that Android compiles by their addresses in the process.
        let is_jit_cache = [&b"_jit_app_cache"[..], b"_jit_zygote_cache"]
            .iter()
            .any(|marker| memchr::memmem::find(path, marker).is_some());
        let offset = if is_jit_cache { mapping.start } else { mapping.offset };
        let identity = (path.into(), inode, build_id.clone());
        let source = self.index_by_identity.get(&identity).copied().unwrap_or_else(|| {
            let source = self.add_source(path, Origin::Stored { build_id: build_id.clone(), inode, offset });
            self.index_by_identity.insert(identity, source);
            source
        });
        (source, offset)
    }

    pub fn build_query<'w>(
        &'w self,
        path: &'w [u8],
        build_id: Option<&'w [u8]>,
        inode: Option<u64>,
    ) -> BinaryQuery<'w> {
        BinaryQuery { path, build_id, inode, symfs: self.symfs(), recording_time: self.write_time }
    }

    /// Returns the root directories of the search for debug files.
    pub fn list_debug_roots(&self) -> Vec<PathBuf> {
        self.symfs().into_iter().chain([Path::new("/")]).map(PathBuf::from).collect()
    }

    /// Captures what `finish` needs for the file `source`, while process `pid` is still alive.
    pub fn capture_file(&mut self, source: u32, pid: u32) {
        let index = source as usize;
        if let Origin::Opened(elf) = &self.entries[index].origin
            && elf.bytes.is_intact()
        {
            let elf = elf.clone();
            self.entries[index].origin = Origin::Binary(Arc::new(self.create_binary(elf, index, Process(pid))));
        }
    }

    fn create_binary(&mut self, mut elf: Elf, source: usize, process: Process) -> Binary {
        let path = bytes_to_path(&self.entries[source].path);
        let (mut roots, size) = (self.list_debug_roots(), elf.bytes.len());
        if self.is_live() {
            roots.extend(process.find_distinct_root());
            // Package managers replace files by renaming, which leaves existing mappings intact.
            if !is_system_path(path)
                && size <= MAX_COPIED_FILE_BYTES
                && self.copied_file_bytes + size <= MAX_COPIED_TOTAL_BYTES
            {
                self.copied_file_bytes += size;
                elf.bytes = elf.bytes.copy_to_heap();
            }
        }
        Binary::new(elf, path, roots, Vec::new())
    }
}
