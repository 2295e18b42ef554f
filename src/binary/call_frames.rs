//! The call frame information (CFI) in `.eh_frame` and `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Operation, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};

use super::{Bytes, Elf};
use crate::isa::Isa;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The contents of a section, and its address.
#[derive(Clone)]
pub struct Section {
    pub address: u64,
    pub bytes: Bytes,
}

pub struct FrameSection {
    pub section: Section,
    /// `.eh_frame_hdr`, which holds a search table.
    pub header: Option<Section>,
    pub is_debug_frame: bool,
    address_size: u8,
    vendor: Vendor,
}

/// The range of one frame description entry (FDE), and its offset in its section.
pub struct FdeLocation {
    pub range: Range<u64>,
    offset: usize,
}

/// What the CFI says about one address.
#[derive(Clone, Copy)]
pub struct FrameDescription {
    pub function_start: u64,
    /// Whether the return address is undefined, which marks the first frame of a thread.
    pub is_outermost: bool,
    /// Whether the canonical frame address (CFA) is computed from the frame pointer.
    pub needs_frame_pointer: bool,
    /// Whether an expression branches, and so might never terminate.
    pub has_branch: bool,
}

/// Evaluates `$body` with `$frames` bound to the gimli reader of `$section`, whose type depends on the section.
macro_rules! with_reader {
    ($section:expr, |$frames:ident| $body:expr) => {
        if $section.is_debug_frame {
            with_reader!($section, DebugFrame, $frames, $body)
        } else {
            with_reader!($section, EhFrame, $frames, $body)
        }
    };
    ($section:expr, $reader:ident, $frames:ident, $body:expr) => {{
        let mut $frames = $reader::new(&$section.section.bytes, LittleEndian);
        $frames.set_address_size($section.address_size);
        $frames.set_vendor($section.vendor);
        $body
    }};
}

impl FrameSection {
    /// Works without section headers too, through the `PT_GNU_EH_FRAME` segment.
    pub fn find_eh_frame(elf: &Elf) -> Option<FrameSection> {
        let file = elf.parse_object()?;
        let header = find_eh_frame_header(elf, &file);
        let named = file.section_by_name(".eh_frame");
        let read_address = || {
            let Section { address, bytes } = header.as_ref()?;
            let bases = BaseAddresses::default().set_eh_frame_hdr(*address);
            EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()
        };
        let address = named.as_ref().map(ObjectSection::address).or_else(read_address)?;
        let rest = elf.slice_from_address(address)?;
        let bytes = named.and_then(|section| rest.slice_range(0, section.size())).unwrap_or(rest);
        Some(FrameSection { header, ..FrameSection::new(elf, &file, Section { address, bytes }, false) })
    }

    pub fn find_debug_frame(elf: &Elf) -> Option<FrameSection> {
        let section = Section { address: 0, bytes: elf.read_section(".debug_frame")? };
        Some(FrameSection::new(elf, &elf.parse_object()?, section, true))
    }

    fn new(elf: &Elf, file: &object::File, section: Section, is_debug_frame: bool) -> FrameSection {
        let vendor = if elf.isa == Some(Isa::Aarch64) { Vendor::AArch64 } else { Vendor::Default };
        FrameSection { section, header: None, is_debug_frame, address_size: if file.is_64() { 8 } else { 4 }, vendor }
    }

    fn build_bases(&self) -> BaseAddresses {
        let header_address = self.header.as_ref().map_or(0, |header| header.address);
        BaseAddresses::default().set_eh_frame(self.section.address).set_eh_frame_hdr(header_address)
    }

    /// Returns the sorted, disjoint FDEs. Compilers emit one per function.
    pub fn list_fdes(&self) -> Vec<FdeLocation> {
        let mut fdes = with_reader!(self, |frames| list_fdes(&frames, &self.build_bases()));
        fdes.sort_unstable_by_key(|fde| fde.range.start);
        fdes.dedup_by(|later, earlier| later.range.start < earlier.range.end);
        fdes
    }

    /// `None` if no valid FDE covers `address`. `fdes` is the result of `list_fdes`, and is unused if there is a `header`.
    pub fn describe_frame(&self, fdes: &[FdeLocation], address: u64) -> Option<FrameDescription> {
        let bases = self.build_bases();
        let offset = match &self.header {
            Some(header) => {
                let header = EhFrameHdr::new(&header.bytes, LittleEndian).parse(&bases, self.address_size).ok()?;
                let pointer = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
                pointer.checked_sub(self.section.address)? as usize
            }
            None => fdes[fdes.partition_point(|fde| fde.range.start <= address).checked_sub(1)?].offset,
        };
        let frame_pointer = if self.vendor == Vendor::AArch64 { gimli::AArch64::X29 } else { gimli::X86_64::RBP };
        with_reader!(self, |frames| {
            let fde = frames.fde_from_offset(&bases, offset.into(), UnwindSection::cie_from_offset).ok()?;
            describe_frame(&frames, &bases, &fde, address, frame_pointer)
        })
    }
}

fn find_eh_frame_header(elf: &Elf, file: &object::File) -> Option<Section> {
    let object::File::Elf64(file) = file else { return None };
    let is_eh_frame_header =
        |header: &&_| ProgramHeader::p_type(*header, file.endian()) == object::elf::PT_GNU_EH_FRAME;
    let address = file.elf_program_headers().iter().find(is_eh_frame_header)?.p_vaddr(file.endian());
    Some(Section { address, bytes: elf.slice_from_address(address)? })
}

fn list_fdes<'a>(frames: &impl UnwindSection<Reader<'a>>, bases: &BaseAddresses) -> Vec<FdeLocation> {
    let (mut entries, mut fdes) = (frames.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(UnwindSection::cie_from_offset)
            && fde.initial_address() < fde.end_address()
        {
            fdes.push(FdeLocation { range: fde.initial_address()..fde.end_address(), offset: fde.offset() });
        }
    }
    fdes
}

fn describe_frame<'a>(
    frames: &impl UnwindSection<Reader<'a>>,
    bases: &BaseAddresses,
    fde: &FrameDescriptionEntry<Reader<'a>>,
    address: u64,
    frame_pointer: Register,
) -> Option<FrameDescription> {
    let mut context = UnwindContext::new();
    let row = fde.unwind_info_for_address(frames, bases, &mut context, address).ok()?;
    let has_branch = |expression: &UnwindExpression<usize>| {
        let Ok(expression) = expression.get(frames) else { return false };
        let mut operations = expression.operations(fde.cie().encoding());
        std::iter::from_fn(|| operations.next().ok()?)
            .any(|operation| matches!(operation, Operation::Skip { .. } | Operation::Bra { .. }))
    };
    let register_expressions = row.registers().filter_map(|(_, rule)| match rule {
        RegisterRule::Expression(expression) | RegisterRule::ValExpression(expression) => Some(expression),
        _ => None,
    });
    let cfa_expression = if let CfaRule::Expression(expression) = row.cfa() { Some(expression) } else { None };
    Some(FrameDescription {
        function_start: fde.initial_address(),
        is_outermost: row.register(fde.cie().return_address_register()) == Some(RegisterRule::Undefined),
        needs_frame_pointer: matches!(row.cfa(), CfaRule::RegisterAndOffset { register, .. } if *register == frame_pointer),
        has_branch: register_expressions.chain(cfa_expression).any(has_branch),
    })
}
