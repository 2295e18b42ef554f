//! Source lines and inlined frames, from DWARF.

use std::sync::Arc;

use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use object::{CompressionFormat, Object, ObjectSection};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::split_dwarf::SplitDwarf;
use super::{Bytes, Elf, names};
use crate::isa::Instruction;
use crate::recording::{CallSite, Frame, Library};
use crate::text::escape_unprintable;

pub type Reader = EndianSlice<'static, LittleEndian>;

/// The sections required for lines and frames. Others, such as location lists, are never decompressed.
const REQUIRED_SECTIONS: [SectionId; 10] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub struct LineTable {
    table: FrameTable,
    dwarf: Arc<Dwarf<Reader>>,
    context: addr2line::Context<Reader>,
    /// The memory that `dwarf` and `context` borrow. Fields drop in declaration order, so this outlives them.
    _sections: Vec<Bytes>,
    split: SplitDwarf,
}

/// Returns whether `.debug_info` is compressed, or `None` if `elf` has no DWARF.
pub fn detect_dwarf_compression(elf: &Elf) -> Option<bool> {
    let range = elf.parse_object()?.section_by_name(".debug_info")?.compressed_file_range().ok()?;
    (range.uncompressed_size > 0).then_some(range.format != CompressionFormat::None)
}

impl LineTable {
    /// `supplementary` is the dwz file that holds DWARF shared between several binaries.
    pub fn new(elf: &Elf, supplementary: Option<&Elf>, split: SplitDwarf) -> Option<LineTable> {
        let mut sections = Vec::new();
        let mut load = |elf: &Elf, id: SectionId| {
            let section = REQUIRED_SECTIONS.contains(&id).then(|| elf.read_section(id.name())).flatten();
            let Some(bytes) = section else { return Ok::<_, ()>(Reader::new(&[], LittleEndian)) };
            // SAFETY: the bytes never move, `sections` keeps them for as long as the context lives, and nothing
            // that borrows from the context leaves `binary`.
            let slice = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
            sections.push(bytes);
            Ok(Reader::new(slice, LittleEndian))
        };
        let mut dwarf = Dwarf::load(|id| load(elf, id)).ok()?;
        if let Some(supplementary) = supplementary {
            dwarf.load_sup(|id| load(supplementary, id)).ok()?;
        }
        let dwarf = Arc::new(dwarf);
        let context = addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?;
        Some(LineTable { table: FrameTable::default(), dwarf, context, _sections: sections, split })
    }

    pub fn is_intact(&self) -> bool {
        self.split.is_intact()
    }

    /// Strings that the result returns must not outlive `self`, despite their lifetime.
    pub(super) fn get_context(&self) -> &addr2line::Context<Reader> {
        &self.context
    }

    /// The same restriction applies as to `get_context`.
    pub(super) fn get_dwarf(&self) -> &Dwarf<Reader> {
        &self.dwarf
    }

    /// Parses the compilation unit that contains `address`, so that later lookups in it are fast.
    pub fn preload_unit(&self, address: u64) {
        _ = self.split.complete_lookup(self.context.find_frames(address));
    }

    /// Sets the frame of each instruction of the function `name` that has none yet.
    pub fn assign_frames(&mut self, name: &str, instructions: &mut [Instruction]) {
        let name = self.table.intern_string(name);
        for instruction in instructions.iter_mut().filter(|instruction| instruction.frame.is_none()) {
            instruction.frame = self.find_frame(&name, instruction.address);
        }
    }

    pub fn assign_call_site_frame(&mut self, site: &mut CallSite) {
        let name = self.table.intern_string(&site.function);
        site.frame = self.find_frame(&name, site.address);
    }

    /// The innermost frame at `address` in the function `name`.
    fn find_frame(&mut self, name: &Arc<str>, address: u64) -> Option<u32> {
        let mut frames = self.split.complete_lookup(self.context.find_frames(address)).ok()?;
        let chain: SmallVec<[_; 8]> = std::iter::from_fn(|| frames.next().ok()?).collect();
        chain.iter().rev().fold(None, |caller, frame| self.table.intern_frame(frame, caller, name))
    }

    /// Returns only the frames that `library` references, and remaps its frame indexes.
    pub fn collect_used_frames(&self, library: &mut Library) -> Vec<Frame> {
        let all_frames = &self.table.frames;
        let (mut used_frames, mut indexes, mut chain) = (Vec::new(), vec![None; all_frames.len()], Vec::new());
        for innermost in library.frame_indexes_mut() {
            let ancestors = std::iter::successors(*innermost, |&frame| all_frames[frame as usize].caller);
            chain.extend(ancestors.map(|frame| frame as usize).take_while(|&frame| indexes[frame].is_none()));
            while let Some(frame) = chain.pop() {
                indexes[frame] = Some(used_frames.len() as u32);
                let caller = all_frames[frame].caller.and_then(|caller| indexes[caller as usize]);
                used_frames.push(Frame { caller, ..all_frames[frame].clone() });
            }
            *innermost = innermost.and_then(|frame| indexes[frame as usize]);
        }
        used_frames
    }
}

/// Interned frames. Strings are keyed by address, since DWARF already deduplicates them.
#[derive(Default)]
struct FrameTable {
    frames: Vec<Frame>,
    indexes: FxHashMap<(usize, usize, u32, Option<u32>), u32>,
    strings_by_address: FxHashMap<usize, Arc<str>>,
    /// Deduplicates by content, since each compilation unit has its own copy of a path.
    interned_strings: rustc_hash::FxHashSet<Arc<str>>,
}

impl FrameTable {
    fn intern_frame(
        &mut self,
        frame: &addr2line::Frame<Reader>,
        caller: Option<u32>,
        outermost: &Arc<str>,
    ) -> Option<u32> {
        let location = frame.location.as_ref();
        let Some(file) = location.and_then(|location| location.file) else { return caller };
        let line = location.and_then(|location| location.line).unwrap_or(0);
        let file = self.intern_dwarf_string(file.as_bytes(), |path| escape_unprintable(path).into_owned());
        let function = match &frame.function {
            Some(function) if caller.is_some() => self.intern_dwarf_string(function.name.slice(), names::format_symbol),
            _ => outermost.clone(),
        };
        let key = (function.as_ptr() as usize, file.as_ptr() as usize, line, caller);
        Some(*self.indexes.entry(key).or_insert_with(|| {
            self.frames.push(Frame { function, file, line, caller });
            self.frames.len() as u32 - 1
        }))
    }

    fn intern_dwarf_string(&mut self, raw: &[u8], convert: fn(&[u8]) -> String) -> Arc<str> {
        let address = raw.as_ptr() as usize;
        self.strings_by_address.get(&address).cloned().unwrap_or_else(|| {
            let text = self.intern_string(&convert(raw));
            self.strings_by_address.insert(address, text.clone());
            text
        })
    }

    fn intern_string(&mut self, text: &str) -> Arc<str> {
        self.interned_strings.get(text).cloned().unwrap_or_else(|| {
            let text: Arc<str> = text.into();
            self.interned_strings.insert(text.clone());
            text
        })
    }
}
