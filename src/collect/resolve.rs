//! Resolves sampled sources to libraries: finds the code of each source, and merges sources of the same build.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::sources::{Origin, Source, Sources};
use crate::binary::{Binary, MemorySnapshot, Symbols, apk, bytes_to_path, encode_hex};
use crate::text::escape_unprintable;

const KERNEL_SYMBOLS_PATH: &[u8] = b"[kernel.kallsyms]";

pub enum LibraryCode {
    File(Arc<Binary>),
    /// No code, and possibly no symbols. An address is an offset plus `shift`. If `shift` is `None`, offsets are
    /// runtime addresses.
    SymbolsOnly {
        symbols: Symbols,
        shift: Option<u64>,
    },
    Generated {
        symbols: Symbols,
        snapshot: MemorySnapshot,
    },
}

pub struct ResolvedLibrary {
    pub name: String,
    pub build: Option<String>,
    pub code: LibraryCode,
    pub sample_count: u64,
}

impl LibraryCode {
    pub fn offset_to_address(&self, offset: u64) -> u64 {
        match self {
            LibraryCode::File(binary) => binary.elf.offset_to_address(offset).unwrap_or(offset),
            LibraryCode::SymbolsOnly { shift, .. } => offset.wrapping_add(shift.unwrap_or(0)),
            LibraryCode::Generated { .. } => offset,
        }
    }

    /// Whether the addresses are runtime addresses of a process or the kernel, which are meaningless without code.
    pub fn is_absolute(&self) -> bool {
        matches!(self, LibraryCode::SymbolsOnly { shift: None, .. } | LibraryCode::Generated { .. })
    }
}

/// Returns the ranges of the symbols that contain the sorted `addrs`. A label extends to the next label.
pub fn find_symbol_ranges(symbols: &Symbols, addrs: &[u64]) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = addrs
        .iter()
        .filter_map(|&addr| {
            symbols.find_symbol_range(addr).or_else(|gap| symbols.find_label_range(addr, gap).ok_or(())).ok()
        })
        .collect();
    ranges.dedup();
    ranges
}

impl Sources {
    /// Returns the indexes of the sampled sources, by descending sample count.
    fn rank_sampled_sources(&self) -> Vec<usize> {
        let mut sampled: Vec<usize> =
            (0..self.entries.len()).filter(|&source| self.entries[source].is_sampled).collect();
        sampled.sort_by_key(|&source| !self.entries[source].sample_count);
        sampled
    }

    pub fn list_sampled_files(&self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let file = |Source { path, origin, .. }: &Source| match (origin, apk::split_path(path)) {
            (Origin::Generated { index }, _) => Some((self.generated_sources[*index].format_map_path(), None)),
            (Origin::Stored { .. }, Some((archive, _))) => Some((archive.into(), None)),
            (Origin::Stored { build_id, .. }, None) if path.starts_with(b"/") => {
                Some((path.clone(), build_id.as_ref().or(self.build_ids.get(path)).cloned()))
            }
            _ => None,
        };
        let mut unique_paths = rustc_hash::FxHashSet::default();
        self.rank_sampled_sources()
            .into_iter()
            .filter_map(|source| file(&self.entries[source]))
            .filter(|file| unique_paths.insert(file.0.clone()))
            .collect()
    }

    /// Returns the libraries, and the library index of each sampled source.
    pub fn resolve_libraries(mut self) -> (Vec<ResolvedLibrary>, Vec<Option<u32>>) {
        let order = self.rank_sampled_sources();
        self.assign_build_ids(&order);
        self.resolve_generated_sources();
        let mut library_indexes = vec![None; self.entries.len()];
        let mut unresolved: Vec<_> = std::mem::take(&mut self.entries).into_iter().map(Some).collect();
        let sources: Vec<_> = order.iter().filter_map(|&index| Some((index, unresolved[index].take()?))).collect();
        let resolved: Vec<ResolvedLibrary> =
            sources.into_par_iter().map(|(index, source)| self.resolve_source(index, source)).collect();
        let (mut libraries, mut index_by_key) = (Vec::<ResolvedLibrary>::new(), FxHashMap::default());
        for (source, library) in order.into_iter().zip(resolved) {
            // Offsets in a file that was not found cannot share a library with addresses.
            let key = (library.name.clone(), library.build.clone(), matches!(library.code, LibraryCode::File(_)));
            let library_index = *index_by_key.entry(key).or_insert(libraries.len());
            match libraries.get_mut(library_index) {
                Some(existing) => existing.sample_count += library.sample_count,
                None => libraries.push(library),
            }
            library_indexes[source] = Some(library_index as u32);
        }
        (libraries, library_indexes)
    }

    fn resolve_generated_sources(&mut self) {
        let mut generated = std::mem::take(&mut self.generated_sources);
        let is_sampled = |&source: &u32| self.entries[source as usize].is_sampled;
        generated.retain(|generated| generated.version_sources.iter().any(is_sampled));
        let (symfs, write_time) = (self.symfs(), self.write_time);
        let versions: Vec<_> =
            generated.into_par_iter().map(|source| (source.pid, source.into_versions(symfs, write_time))).collect();
        for (pid, versions) in versions {
            for (source, symbols, snapshot) in versions {
                self.entries[source as usize].origin = Origin::Snapshot { pid, symbols, snapshot };
            }
        }
    }

    /// perf's table has one build ID per path, so it is ignored for a path that had several inodes.
    fn assign_build_ids(&mut self, sampled: &[usize]) {
        let mut inode_counts = FxHashMap::<Vec<u8>, usize>::default();
        for Source { path, origin, .. } in sampled.iter().map(|&source| &self.entries[source]) {
            if let Origin::Stored { build_id: None, inode: Some(_), .. } = origin {
                *inode_counts.entry(path.clone()).or_default() += 1;
            }
        }
        for Source { path, origin, .. } in &mut self.entries {
            if let Origin::Stored { build_id: build_id @ None, .. } = origin
                && inode_counts.get(path).is_none_or(|&count| count == 1)
            {
                *build_id = self.build_ids.get(path).cloned();
            }
        }
    }

    fn resolve_source(
        &self,
        index: usize,
        Source { path, origin, sample_count: samples, .. }: Source,
    ) -> ResolvedLibrary {
        let symbols_only = |entries, shift| LibraryCode::SymbolsOnly { symbols: Symbols::new([], entries), shift };
        let file = |binary: Arc<Binary>| (Some(encode_hex(binary.build_id_or_digest())), LibraryCode::File(binary));
        let embedded =
            self.embedded_symbols.get(if matches!(origin, Origin::Kernel) { KERNEL_SYMBOLS_PATH } else { &path });
        let entries = embedded.map_or(&[][..], |embedded| &embedded.symbols);
        let (build, code) = match origin {
            Origin::Kernel | Origin::Unknown | Origin::Generated { .. } => (None, symbols_only(entries, None)),
            Origin::Binary(binary) if binary.is_intact() => file(binary),
            Origin::Binary(binary) => (binary.elf.build_id.as_deref().map(encode_hex), symbols_only(&[], Some(0))),
            Origin::Opened(elf) => (elf.build_id.as_deref().map(encode_hex), symbols_only(&[], Some(0))),
            Origin::Stored { build_id, inode, offset } => {
                match self.build_query(&path, build_id.as_deref(), inode).find_elf() {
                    Some(elf) => {
                        file(Arc::new(Binary::new(elf, bytes_to_path(&path), self.list_debug_roots(), entries.into())))
                    }
                    None => {
                        let shift = embedded
                            .filter(|embedded| embedded.text_addr != 0)
                            .map(|embedded| embedded.text_addr.wrapping_sub(embedded.text_offset.unwrap_or(offset)));
                        (build_id.as_deref().map(encode_hex), symbols_only(entries, Some(shift.unwrap_or(0))))
                    }
                }
            }
            Origin::Snapshot { pid, symbols: entries, snapshot } => {
                // Addresses differ between processes, so each version with code or symbols gets its own build ID.
                let build = (!entries.is_empty() || !snapshot.is_empty())
                    .then(|| format!("{:016x}", FxBuildHasher.hash_one((pid, index, &entries, snapshot.start()))));
                (build, LibraryCode::Generated { symbols: Symbols::new([], &entries), snapshot })
            }
        };
        ResolvedLibrary { name: escape_unprintable(&path).into_owned(), build, code, sample_count: samples }
    }
}
