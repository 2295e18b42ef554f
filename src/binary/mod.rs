//! Executables and libraries: locating them and reading their functions, symbols and source lines. Each table is built
//! lazily, so a library costs only what its samples require.

mod allocator;
pub mod apk;
mod bytes;
mod call_frames;
mod change_guard;
mod data;
mod disassembly;
mod elf;
mod function_bounds;
mod function_names;
mod generated_code;
mod go_table;
mod jitdump;
mod layout;
mod lines;
mod memory_snapshot;
mod moved_code;
pub mod names;
mod paths;
mod pdb;
mod pe;
mod perf_map;
mod plt;
mod process;
mod search;
mod split_dwarf;
mod statements;
mod symbols;
#[cfg(test)]
mod tests;
mod unwind_table;
mod windows_paths;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

pub use allocator::AllocatorLimitation;
pub use bytes::Bytes;
use call_frames::FrameSection;
pub use change_guard::ChangeGuard;
pub use disassembly::PartialFunction;
pub use elf::{Elf, encode_hex};
pub use generated_code::{CodeQuery, GeneratedCode, MemoryHandle, Version};
use go_table::GoTable;
pub use jitdump::is_jitdump_path;
pub use layout::FunctionLayout;
use lines::LineTable;
pub use memory_snapshot::MemorySnapshot;
pub use paths::{bytes_to_path, is_system_path, join_under_root};
use pdb::Pdb;
pub use perf_map::PerfMap;
use plt::{Callee, PltIndex};
pub use process::{Process, strip_deleted_suffix};
pub use search::BinaryQuery;
use split_dwarf::SplitDwarf;
pub use statements::{SourceLine, StatementTable};
pub use symbols::{ExternalSymbol, Symbols, slice_by_key_range};
pub use unwind_table::{FrameInfo, UnwindTable};
pub use windows_paths::{find_by_suffix, normalize_windows_path, to_local_path};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::{CallSite, DataNames, Library};

/// The size limit in bytes for decoding a range at once, which takes several times its size in memory.
const MAX_FUNCTION_SIZE: usize = 32 << 20;

/// An ELF file and its separate debug files, or a PE image and its PDB.
pub struct Binary {
    pub elf: Elf,
    sections: Vec<(Vec<u8>, Range<u64>)>,
    path: PathBuf,
    roots: Vec<PathBuf>,
    debug_candidates: Vec<Elf>,
    extra_symbols: Vec<ExternalSymbol>,
    build_id_or_digest: OnceLock<Vec<u8>>,
    debug: OnceLock<Option<Elf>>,
    symbols: OnceLock<Symbols>,
    pdb: OnceLock<Result<Mutex<Pdb>, String>>,
    /// The sorted ranges that have unwind information.
    fdes: OnceLock<Vec<Range<u64>>>,
    plt_index: OnceLock<PltIndex>,
    lines: OnceLock<Option<Mutex<LineTable>>>,
    /// Partially disassembled functions, keyed by address range.
    prepared_functions: Mutex<FxHashMap<Range<u64>, PartialFunction>>,
    name_cache: Mutex<FxHashMap<u64, Option<Arc<str>>>>,
    /// `.debug_loc` and `.debug_loclists`.
    location_sections: OnceLock<[Bytes; 2]>,
    /// The data names of each analysed function, by its start address.
    data_names: Mutex<FxHashMap<u64, DataNames>>,
}

impl Binary {
    /// `elf` was read from `path`. Debug files are searched under `roots`. `extra_symbols` supplements the symbol
    /// tables.
    pub fn new(elf: Elf, path: &Path, roots: Vec<PathBuf>, extra_symbols: Vec<ExternalSymbol>) -> Binary {
        Binary {
            debug_candidates: search::find_debug_candidates(&elf, path, &roots),
            sections: elf.code_sections().into_iter().map(|(name, range)| (name.into(), range)).collect(),
            elf,
            path: path.into(),
            roots,
            extra_symbols,
            build_id_or_digest: OnceLock::new(),
            debug: OnceLock::new(),
            symbols: OnceLock::new(),
            pdb: OnceLock::new(),
            fdes: OnceLock::new(),
            plt_index: OnceLock::new(),
            lines: OnceLock::new(),
            prepared_functions: Mutex::default(),
            name_cache: Mutex::default(),
            location_sections: OnceLock::new(),
            data_names: Mutex::default(),
        }
    }

    /// False once the ELF file or its debug file has been overwritten in place, after which it must not be read.
    pub fn is_intact(&self) -> bool {
        self.elf.bytes.is_intact() && self.debug.get().into_iter().flatten().all(|debug| debug.bytes.is_intact())
    }

    pub fn build_id_or_digest(&self) -> &[u8] {
        self.build_id_or_digest.get_or_init(|| self.elf.compute_build_id_or_digest())
    }

    /// The ELF file, followed by the first valid debug file, preferring one with DWARF.
    fn files(&self) -> impl Iterator<Item = &Elf> {
        let debug = self.debug.get_or_init(|| {
            let mut debug_candidates: Vec<_> =
                self.debug_candidates.iter().filter(|debug| debug.bytes.is_intact()).collect();
            debug_candidates.sort_by_key(|debug| lines::detect_dwarf_compression(debug).is_none());
            debug_candidates.into_iter().find(|debug| search::is_debug_file(&self.elf, debug)).cloned()
        });
        [&self.elf].into_iter().chain(debug)
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            if let Some(image) = self.elf.parse_pe_file() {
                let symbols = self.lock_pdb().map_or_else(|_| pe::list_exports(&image), |pdb| pdb.list_symbols());
                return Symbols::new([], &symbols);
            }
            let has_symbol_table = self.files().any(|file| file.read_section(".symtab").is_some());
            let go_table = (!has_symbol_table).then(|| GoTable::parse(&self.elf)).flatten();
            let go_symbols = go_table.map(|table| table.list_symbols());
            let extra_symbols = go_symbols.as_ref().unwrap_or(&self.extra_symbols);
            Symbols::new(self.files().chain(&search::read_mini_debug_info(&self.elf)), extra_symbols)
        })
    }

    fn plt_index(&self) -> &PltIndex {
        self.plt_index.get_or_init(|| PltIndex::new(&self.elf))
    }

    fn lock_line_table(&self) -> Option<std::sync::MutexGuard<'_, LineTable>> {
        let lines = self.lines.get_or_init(|| {
            let file = self.files().find(|file| lines::detect_dwarf_compression(file).is_some())?;
            let found_paths = self.files().filter_map(|file| Some(file.bytes.path()?.to_owned()));
            let rooted_paths = self.roots.iter().map(|root| join_under_root(root, &self.path));
            let split = SplitDwarf::new(found_paths.chain(rooted_paths).collect(), self.roots.clone());
            LineTable::new(file, search::find_supplementary_file(file, &self.roots).as_ref(), split).map(Mutex::new)
        });
        lines.as_ref()?.lock().ok().filter(|lines| lines.is_intact())
    }

    /// Whether source lines are worth reading for a library with few samples. Decompressing the DWARF of a system
    /// library takes longer than all other work.
    pub fn has_cheap_lines(&self) -> bool {
        !self.elf.bytes.path().is_some_and(is_system_path)
            || self.files().find_map(lines::detect_dwarf_compression) != Some(true)
    }

    /// Builds the tables that `resolve_call_sites` and `annotate_frames` need for `address`.
    pub fn prepare_call_site(&self, address: u64, with_lines: bool) {
        _ = self.find_declared_range(address);
        with_lines.then(|| self.lock_line_table()).flatten().inspect(|lines| lines.preload_unit(address));
    }

    /// Returns the sorted, disjoint ranges of the functions that contain the sorted `addresses`.
    pub fn find_function_ranges(&self, addresses: &[u64]) -> Vec<Range<u64>> {
        self.find_ranges_with_known_starts(addresses, addresses)
    }

    /// The start addresses of the functions whose symbol is one of `names`.
    pub fn find_functions_by_name(&self, names: &FxHashSet<&str>) -> Vec<u64> {
        self.symbols().find_addresses(|name| str::from_utf8(name).is_ok_and(|name| names.contains(name)))
    }

    /// Names the functions that contain the sorted `addresses`, which need not be instruction starts.
    pub fn resolve_call_sites(&self, addresses: &[u64], known_starts: &[u64]) -> Vec<CallSite> {
        let resolve_function = |range: Range<u64>| {
            let name = self.format_function_name(range.start);
            CallSite::list_in_function(&name, range.start, slice_by_key_range(addresses, &range, |&address| address))
        };
        self.find_ranges_with_known_starts(addresses, known_starts).into_iter().flat_map(resolve_function).collect()
    }

    fn find_ranges_with_known_starts(&self, addresses: &[u64], known_starts: &[u64]) -> Vec<Range<u64>> {
        let mut functions: Vec<Range<u64>> = Vec::new();
        let mut boundaries: Vec<u64> = Vec::new();
        for &address in addresses {
            let previous_end = functions.last().map_or(0, |last| last.end);
            if address < previous_end {
                continue;
            }
            if boundaries.last().is_none_or(|&end| address >= end) {
                boundaries = self.find_boundaries_around(address, known_starts);
            }
            let next = boundaries.partition_point(|&boundary| boundary <= address);
            if (1..boundaries.len()).contains(&next) {
                functions.push(boundaries[next - 1].max(previous_end)..boundaries[next]);
            }
        }
        functions
    }

    /// Returns the range of the symbol or FDE that contains `address`, or as `Err` the surrounding gap that has
    /// neither. The PLT's FDE is ignored because it covers all stubs.
    fn find_declared_range(&self, address: u64) -> Result<Range<u64>, Range<u64>> {
        self.symbols().find_symbol_range(address).or_else(|gap| {
            let mut ranges = self.sections.iter().map(|(_, range)| range.clone()).chain(self.elf.code_segments());
            let range = ranges.find(|range| range.contains(&address)).ok_or(0..0u64)?;
            let clip = |start: u64, end: u64| start.max(gap.start).max(range.start)..end.min(gap.end).min(range.end);
            if self.find_plt_section(address).is_some() {
                return Err(clip(0, u64::MAX));
            }
            let fdes = self.fdes.get_or_init(|| self.list_unwind_ranges());
            let (before, after) = fdes.split_at(fdes.partition_point(|fde| fde.start <= address));
            match (before.last(), after.first()) {
                (Some(fde), _) if address < fde.end => Ok(clip(fde.start, fde.end)),
                (before, after) => Err(clip(before.map_or(0, |fde| fde.end), after.map_or(u64::MAX, |fde| fde.start))),
            }
        })
    }

    fn list_unwind_ranges(&self) -> Vec<Range<u64>> {
        pe::list_unwind_ranges(&self.elf).unwrap_or_else(|| {
            let fdes = FrameSection::find_eh_frame(&self.elf).into_iter().flat_map(|frames| frames.list_fdes());
            fdes.map(|fde| fde.range).collect()
        })
    }

    /// Returns the PLT section that contains `address`.
    fn find_plt_section(&self, address: u64) -> Option<&(Vec<u8>, Range<u64>)> {
        self.sections.iter().find(|(name, range)| range.contains(&address) && plt::is_plt_section(name))
    }

    /// Returns sorted function boundaries, two of which enclose `address` if it is in executable code.
    fn find_boundaries_around(&self, address: u64, known_starts: &[u64]) -> Vec<u64> {
        let gap = match self.find_declared_range(address) {
            Ok(function) => return vec![function.start, function.end],
            Err(gap) => gap,
        };
        let mut boundaries = vec![gap.start, gap.end];
        if self.find_plt_section(address).is_some() {
            boundaries
                .extend(self.plt_index().stub_starts(gap).filter(|&start| self.resolve_stub_name(start).is_some()));
        } else {
            boundaries.extend(self.symbols().label_addresses(gap.clone()));
            let unlabelled = self.elf.read_range(gap.start..boundaries.get(2).copied().unwrap_or(gap.end));
            if let Some((isa, code)) = self.elf.isa.zip(unlabelled.filter(|code| code.len() <= MAX_FUNCTION_SIZE)) {
                boundaries.extend(function_bounds::infer_function_starts(&isa.scan_instructions(
                    code,
                    gap.start,
                    known_starts,
                )));
            }
        }
        boundaries.sort_unstable();
        boundaries
    }

    /// The name of the function that starts at `address`, if it has one.
    fn resolve_function_name(&self, address: u64) -> Option<String> {
        self.symbols().find_name(address).map(|symbol| self.format_distinct_name(symbol)).or_else(|| {
            let (section, range) = self.find_plt_section(address)?;
            self.resolve_stub_name(address).or_else(|| (range.start == address).then(|| names::format_symbol(section)))
        })
    }

    fn resolve_stub_name(&self, address: u64) -> Option<String> {
        Some(self.resolve_slot_name(self.plt_index().find_stub_slot(address)?)? + "@plt")
    }

    /// The name of the function that the GOT slot at `address` points to.
    fn resolve_slot_name(&self, address: u64) -> Option<String> {
        match self.plt_index().resolve_slot(&self.elf, address)? {
            Callee::Named(name) => Some(names::format_symbol(name)),
            Callee::Address(address) => self.symbols().find_name(address).map(names::format_symbol),
        }
    }

    /// Sets the source frames of the instructions and call sites of `library`, or clears them if `with_lines` is false.
    pub fn annotate_frames(&self, library: &mut Library, with_lines: bool) {
        if with_lines && let Ok(pdb) = self.lock_pdb() {
            return pdb.annotate_frames(library);
        }
        let Some(mut lines) = with_lines.then(|| self.lock_line_table()).flatten() else {
            return match GoTable::parse(&self.elf) {
                Some(table) => table.annotate_frames(library),
                None => library.frame_indexes_mut().for_each(|frame| *frame = None),
            };
        };
        library
            .functions
            .iter_mut()
            .for_each(|function| lines.assign_frames(&function.name, &mut function.instructions));
        library.call_sites.iter_mut().for_each(|site| lines.assign_call_site_frame(site));
        library.frames = lines.collect_used_frames(library);
    }
}
