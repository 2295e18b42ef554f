//! An ELF file's headers, and the three kinds of address. A PE image has the same view, with its sections as segments.
//!
//! ```text
//! address in a process  --(- mapping's start + mapping's offset)-->  offset in the file
//! offset in the file    --(- segment's offset + segment's address)-->  address as objdump prints it
//! ```
//!
//! The second step requires the segment that contains the exact byte: lld packs several segments into one file page,
//! each with a different offset-to-address delta.

use std::ops::Range;

use object::{Architecture, CompressionFormat, Object, ObjectSection, ObjectSegment, SectionKind};

use super::Bytes;
use crate::isa::Isa;
use crate::text::compute_digest;

#[derive(Clone)]
pub struct Elf {
    pub bytes: Bytes,
    pub build_id: Option<Vec<u8>>,
    pub isa: Option<Isa>,
    segments: Vec<Segment>,
}

#[derive(Clone, Copy)]
struct Segment {
    address: u64,
    offset: u64,
    /// The size in the file (`p_filesz`).
    len: u64,
    executable: bool,
}

impl Elf {
    pub fn parse(bytes: Bytes) -> Option<Elf> {
        bytes.starts_with(b"\x7fELF").then(|| Elf::parse_any_format(bytes))?
    }

    pub(super) fn parse_any_format(bytes: Bytes) -> Option<Elf> {
        let file = object::File::parse(&*bytes).ok()?;
        let isa = match file.architecture() {
            Architecture::X86_64 => Some(Isa::X86_64),
            Architecture::Aarch64 => Some(Isa::Aarch64),
            _ => None,
        };
        let segments = file.segments().map(|segment| {
            let (offset, len) = segment.file_range();
            let address = segment.address().wrapping_sub(file.relative_address_base());
            Segment { address, offset, len, executable: segment.permissions().executable() }
        });
        let segments = segments.filter(|segment| segment.address.checked_add(segment.len).is_some()).collect();
        let build_id = file.build_id().ok().flatten().filter(|id| !id.is_empty()).map(Vec::from);
        Some(Elf { build_id, isa, segments, bytes })
    }

    pub fn parse_object(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    /// perf keeps the first 20 bytes of a build id, and pads a shorter one with zeros.
    pub fn matches_build_id(&self, id: &[u8]) -> bool {
        let padded = |id: &[u8]| std::array::from_fn::<u8, 20, _>(|index| id.get(index).copied().unwrap_or(0));
        self.build_id.as_deref().is_some_and(|build_id| padded(build_id) == padded(id))
    }

    /// Returns the build ID, or else a digest of the loadable segments and `.strtab`. Debug sections are excluded
    /// because they can be much larger.
    pub fn compute_build_id_or_digest(&self) -> Vec<u8> {
        self.build_id.clone().unwrap_or_else(|| {
            let loaded = self.segments.iter().filter_map(|segment| self.bytes.slice_range(segment.offset, segment.len));
            let string_table = self.parse_object().and_then(|file| file.section_by_name(".strtab")?.file_range());
            let string_table = string_table.and_then(|(offset, len)| self.bytes.slice_range(offset, len));
            let digests: Vec<u8> = loaded.chain(string_table).flat_map(|part| part.compute_chunk_digests()).collect();
            compute_digest(&digests).to_be_bytes().into()
        })
    }

    /// False for a debug-only file, which retains the headers of its code sections but not their contents.
    pub fn has_code(&self) -> bool {
        let text = self.parse_object().and_then(|file| Some(file.section_by_name(".text")?.file_range().is_some()));
        text.unwrap_or_else(|| self.code_segments().next().is_some())
    }

    pub fn offset_to_address(&self, offset: u64) -> Option<u64> {
        let contains_offset =
            |segment: &&Segment| offset.checked_sub(segment.offset).is_some_and(|delta| delta < segment.len);
        let segment = self.segments.iter().filter(contains_offset).max_by_key(|segment| segment.executable)?;
        Some(offset - segment.offset + segment.address)
    }

    pub fn address_to_offset(&self, address: u64) -> Option<u64> {
        Some(self.file_range(address)?.0)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn slice_from_address(&self, address: u64) -> Option<Bytes> {
        let (offset, len) = self.file_range(address)?;
        self.bytes.slice_range(offset, len)
    }

    pub fn read_range(&self, range: Range<u64>) -> Option<&[u8]> {
        let (offset, len) = self.file_range(range.start)?;
        self.bytes.get(offset as usize..)?.get(..len.min(range.end.checked_sub(range.start)?) as usize)
    }

    /// The contents of the section called `name`, decompressed if necessary.
    pub fn read_section(&self, name: &str) -> Option<Bytes> {
        let range = self.parse_object()?.section_by_name(name)?.compressed_file_range().ok()?;
        if range.format == CompressionFormat::None {
            return self.bytes.slice_range(range.offset, range.compressed_size);
        }
        // Deflate's maximum ratio is 1032:1, so a larger `uncompressed_size` indicates corruption.
        let data = range.data(&*self.bytes).ok().filter(|_| range.uncompressed_size / 1032 <= range.compressed_size)?;
        Some(data.decompress().ok()?.into_owned().into())
    }

    fn file_range(&self, address: u64) -> Option<(u64, u64)> {
        let segment =
            self.segments.iter().find(|segment| (segment.address..segment.address + segment.len).contains(&address))?;
        Some((segment.offset.checked_add(address - segment.address)?, segment.len - (address - segment.address)))
    }

    pub fn code_segments(&self) -> impl Iterator<Item = Range<u64>> {
        let code = self.segments.iter().filter(|segment| segment.executable && segment.len > 0);
        code.map(|segment| segment.address..segment.address + segment.len)
    }

    /// The names and addresses of the sections of code.
    pub fn code_sections(&self) -> Vec<(&[u8], Range<u64>)> {
        let Some(file) = self.parse_object() else { return Vec::new() };
        let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        code.filter_map(|section| {
            let start = section.address().wrapping_sub(file.relative_address_base());
            Some((section.name_bytes().ok()?, start..start.checked_add(section.size())?))
        })
        .collect()
    }
}

pub fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
