//! The unwind rules of one ELF file or PE image, in the file's own addresses, so that all processes share them.

use std::ops::Range;

use framehop::{ExplicitModuleSectionInfo, Module, ModuleSectionInfo};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::call_frames::{FdeLocation, FrameDescription, FrameSection, Section};
use super::{Bytes, Elf, pe};

const MAX_CACHED_FRAMES: usize = 1 << 18;
/// An entry point without CFI, such as the dynamic loader's, makes its calls within this many bytes.
const ENTRY_POINT_BYTES: u64 = 64;

pub struct UnwindTable {
    pub elf: Elf,
    entry_point: u64,
    sections: Vec<IndexedSection>,
    /// The sorted function ranges and the rules of a PE image, which has no `sections`.
    exception_table: Option<(Vec<Range<u64>>, Module<Bytes>)>,
    /// By file offset.
    frames: FxHashMap<u64, Option<FrameInfo>>,
}

struct IndexedSection {
    section: FrameSection,
    fdes: Vec<FdeLocation>,
    module: Module<Bytes>,
}

#[derive(Clone, Copy)]
pub struct FrameInfo {
    /// The address in the ELF file.
    pub address: u64,
    pub is_outermost: bool,
    /// The index for `UnwindTable::get_module`, and the rule. `None` without usable CFI.
    pub rule: Option<(u8, FrameDescription)>,
}

impl UnwindTable {
    pub fn new(elf: Elf) -> UnwindTable {
        let sections = [FrameSection::find_eh_frame(&elf), FrameSection::find_debug_frame(&elf)];
        let base_address = elf.code_segments().map(|segment| segment.start).min().unwrap_or(0);
        let index_section = |section: FrameSection| IndexedSection {
            fdes: if section.header.is_some() { Vec::new() } else { section.list_fdes() },
            module: build_module(&section, base_address),
            section,
        };
        UnwindTable {
            entry_point: elf.parse_object().map_or(0, |file| file.entry()),
            sections: sections.into_iter().flatten().map(index_section).collect(),
            exception_table: pe::list_unwind_ranges(&elf)
                // An image with only leaf functions has no table, without which framehop would follow the frame pointer.
                .filter(|ranges| !ranges.is_empty())
                .map(|ranges| (ranges, Module::new(String::new(), 0..u64::MAX, 0, PeSections(&elf)))),
            frames: FxHashMap::default(),
            elf,
        }
    }

    /// `None` if `offset` is in no segment.
    pub fn find_frame(&mut self, offset: u64) -> Option<FrameInfo> {
        if let Some(&frame) = self.frames.get(&offset) {
            return frame;
        }
        if self.frames.len() == MAX_CACHED_FRAMES {
            self.frames.clear();
        }
        let frame = self.elf.offset_to_address(offset).map(|address| self.describe_address(address));
        *self.frames.entry(offset).or_insert(frame)
    }

    fn describe_address(&self, address: u64) -> FrameInfo {
        if let Some((ranges, _)) = &self.exception_table {
            // A leaf function has no entry, and an implied rule.
            let function = ranges.get(ranges.partition_point(|range| range.end <= address));
            let function_start = function.map_or(address, |range| range.start.min(address));
            let description =
                FrameDescription { function_start, is_outermost: false, needs_frame_pointer: false, has_branch: false };
            return FrameInfo { address, is_outermost: false, rule: Some((0, description)) };
        }
        let rule = (0..).zip(&self.sections).find_map(|(index, IndexedSection { section, fdes, .. })| {
            Some((index, section.describe_frame(fdes, address)?))
        });
        let is_entry_point = self.entry_point != 0 && address.wrapping_sub(self.entry_point) < ENTRY_POINT_BYTES;
        FrameInfo {
            address,
            is_outermost: rule.map_or(is_entry_point, |(_, description)| description.is_outermost),
            rule: rule.filter(|(_, description)| !description.has_branch),
        }
    }

    pub fn get_module(&self, index: u8) -> &Module<Bytes> {
        self.exception_table.as_ref().map_or_else(|| &self.sections[usize::from(index)].module, |(_, module)| module)
    }
}

struct PeSections<'a>(&'a Elf);

impl ModuleSectionInfo<Bytes> for PeSections<'_> {
    fn base_svma(&self) -> u64 {
        0
    }

    fn section_svma_range(&mut self, name: &[u8]) -> Option<Range<u64>> {
        let file = self.0.parse_object()?;
        let section = file.section_by_name_bytes(name)?;
        let start = section.address().checked_sub(file.relative_address_base())?;
        Some(start..start + section.file_range()?.1)
    }

    fn section_data(&mut self, name: &[u8]) -> Option<Bytes> {
        self.0.read_section(str::from_utf8(name).ok()?)
    }
}

fn build_module(frames: &FrameSection, base_address: u64) -> Module<Bytes> {
    let to_range = |section: &Section| section.address..section.address.saturating_add(section.bytes.len() as u64);
    let bytes = Some(frames.section.bytes.clone());
    let (eh_frame, debug_frame) = if frames.is_debug_frame { (None, bytes) } else { (bytes, None) };
    let sections = ExplicitModuleSectionInfo {
        base_svma: base_address,
        eh_frame_svma: Some(to_range(&frames.section)),
        eh_frame,
        eh_frame_hdr_svma: frames.header.as_ref().map(to_range),
        eh_frame_hdr: frames.header.as_ref().map(|header| header.bytes.clone()),
        debug_frame,
        ..ExplicitModuleSectionInfo::default()
    };
    Module::new(String::new(), base_address..u64::MAX, base_address, sections)
}
