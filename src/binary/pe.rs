//! Windows executables and DLLs. Their addresses are relative to the image base (RVAs).

use std::ops::Range;

use object::read::pe::PeFile64;
use object::{LittleEndian, Object, pe};

use super::{Bytes, Elf, ExternalSymbol};
use crate::isa::Isa;

impl Elf {
    /// Parses a 64-bit PE image. Its `build_id` identifies its PDB.
    pub fn parse_pe(bytes: Bytes) -> Option<Elf> {
        let build_id = read_pdb_reference(&PeFile64::parse(&*bytes).ok()?).map(|(id, _)| id);
        let mut image = Elf::parse_any_format(bytes)?;
        image.build_id = build_id;
        Some(image)
    }

    pub(super) fn parse_pe_file(&self) -> Option<PeFile64<'_>> {
        PeFile64::parse(&*self.bytes).ok()
    }

    /// The virtual address of a PE image's entry point, at its preferred image base.
    pub fn read_pe_entry_point(&self) -> Option<u64> {
        Some(self.parse_pe_file()?.entry())
    }

    /// The address and virtual size of each section of a PE image.
    pub fn list_pe_sections(&self) -> Vec<(u64, u64)> {
        let sections = self.parse_pe_file().into_iter().flat_map(|file| file.section_table().iter());
        let read_field = |field: object::U32<LittleEndian>| u64::from(field.get(LittleEndian));
        sections.map(|section| (read_field(section.virtual_address), read_field(section.virtual_size))).collect()
    }
}

/// The identifier and the recorded path of the PDB of `file`.
pub fn read_pdb_reference(file: &PeFile64) -> Option<(Vec<u8>, String)> {
    let reference = file.pdb_info().ok()??;
    let mut guid = reference.guid();
    // The first three fields of a GUID are stored little-endian.
    [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
    Some((encode_pdb_id(&guid, reference.age()), String::from_utf8_lossy(reference.path()).into()))
}

pub fn encode_pdb_id(guid: &[u8; 16], age: u32) -> Vec<u8> {
    [&guid[..], &age.to_be_bytes()].concat()
}

/// The named exports of `file`, as symbols without a size.
pub fn list_exports(file: &PeFile64) -> Vec<ExternalSymbol> {
    let Ok(Some(table)) = file.export_table() else { return Vec::new() };
    let read_export = |(name_pointer, index)| {
        let (address, name) = (table.address_by_index(index).ok()?, table.name_from_pointer(name_pointer).ok()?);
        Some((address.into(), 0, demangle_msvc_symbol(&String::from_utf8_lossy(name)).into()))
    };
    table.name_iter().filter_map(read_export).collect()
}

/// Demangles a symbol that starts with `?`, without its parameters. Any other is unchanged.
pub fn demangle_msvc_symbol(symbol: &str) -> String {
    // The demangler's recursion has no limit of its own.
    const MAX_MANGLED_LENGTH: usize = 1024;
    let is_mangled = symbol.starts_with('?') && symbol.len() <= MAX_MANGLED_LENGTH;
    let demangle = || msvc_demangler::demangle(symbol, msvc_demangler::DemangleFlags::NAME_ONLY).ok();
    is_mangled.then(demangle).flatten().unwrap_or_else(|| symbol.into())
}

/// The sorted function ranges in the exception table, which omits leaf functions. `None` unless `elf` is a PE image.
pub fn list_unwind_ranges(elf: &Elf) -> Option<Vec<Range<u64>>> {
    let file = elf.parse_pe_file()?;
    let directory = file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION);
    let table = directory.and_then(|directory| directory.data(file.data(), &file.section_table()).ok());
    let read_word = |bytes: &[u8]| Some(u64::from(u32::from_le_bytes(*bytes.first_chunk()?)));
    let read_range = |entry: &[u8]| {
        let (start, second_word) = (read_word(entry)?, read_word(&entry[4..])?);
        // AArch64 gives an instruction count, either packed into the entry or in the record that it points to.
        let end = match elf.isa? {
            Isa::X86_64 => second_word,
            Isa::Aarch64 if second_word & 3 != 0 => start + 4 * (second_word >> 2 & 0x7ff),
            Isa::Aarch64 => start + 4 * (read_word(elf.read_range(second_word..second_word + 4)?)? & 0x3_ffff),
        };
        (start < end).then_some(start..end)
    };
    let entry_size = if elf.isa == Some(Isa::X86_64) { 12 } else { 8 };
    let mut ranges: Vec<_> = table.unwrap_or_default().chunks_exact(entry_size).filter_map(read_range).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    Some(ranges)
}
