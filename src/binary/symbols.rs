//! Symbol lookup by address. Names are read on demand because a large library has megabytes of them.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

use object::elf::{self, Sym64};
use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Architecture, Endianness, Object};
use rustc_hash::FxBuildHasher;

use super::{Bytes, Elf, names};

#[derive(Default)]
pub struct Symbols {
    /// String tables of NUL-terminated names.
    strings: Vec<Bytes>,
    /// Symbols with a size, sorted by address. Overlapping entries are aliases with the same range.
    sized: Vec<Symbol>,
    /// Zero-size symbols, sorted by address. Assembly code often has no others.
    labels: Vec<Symbol>,
    /// The resolvers of indirect functions, such as `memmove`.
    indirect: Vec<Symbol>,
    /// One C++ symbol for each distinct stem, with the hash of its leading identifiers, sorted by `build_sort_key`.
    cpp_symbols: OnceLock<Vec<(u64, Symbol)>>,
}

#[derive(Clone, Copy)]
struct Symbol {
    start: u64,
    end: u64,
    name: u32,
    table: u8,
    is_local: bool,
}

/// A symbol from outside any ELF file: its address, its length and its name.
pub type ExternalSymbol = (u64, u64, Vec<u8>);

impl Symbols {
    pub fn new<'e>(files: impl IntoIterator<Item = &'e Elf>, extra_symbols: &[ExternalSymbol]) -> Symbols {
        let mut symbols = Symbols::default();
        for elf in files {
            match elf.parse_object() {
                Some(object::File::Elf32(file)) => symbols.add_section_symbols(elf, &file),
                Some(object::File::Elf64(file)) if file.elf_section_table().is_empty() => {
                    symbols.add_dynamic_symbols(elf, &file);
                }
                Some(object::File::Elf64(file)) => symbols.add_section_symbols(elf, &file),
                _ => {}
            }
        }
        symbols.add_extra_symbols(extra_symbols);
        symbols.labels.sort_unstable_by_key(|label| label.start);
        symbols.sized.sort_unstable_by_key(|symbol| (symbol.start, !symbol.end));
        let mut outer = 0..0;
        symbols.sized.retain_mut(|symbol| {
            if symbol.start >= outer.end {
                outer = symbol.start..symbol.end;
            }
            symbol.end = outer.end;
            symbol.start == outer.start
        });
        symbols
    }

    fn add_section_symbols<H: FileHeader>(&mut self, elf: &Elf, file: &ElfFile<H>) {
        let (endian, sections) = (file.endian(), file.elf_section_table());
        let is_code = |symbol: &H::Sym| {
            let section = symbol.st_shndx(endian).index().map(|index| object::SectionIndex(index.into()));
            let section = section.and_then(|index| sections.section(index).ok());
            section.is_some_and(|section| section.sh_flags(endian).contains(elf::SHF_EXECINSTR))
        };
        // Bit 0 of a 32-bit Arm function's address marks Thumb code.
        let mask = !u64::from(file.architecture() == Architecture::Arm);
        for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
            let strings = sections.section(table.string_section()).ok().and_then(|strings| strings.file_range(endian));
            if let Some(strings) = strings.and_then(|(offset, len)| elf.bytes.slice_range(offset, len)) {
                self.add_symbol_table(strings, table.iter().filter(|symbol| is_code(symbol)), endian, mask);
            }
        }
    }

    /// Reads the exported symbols through the dynamic segment, for a file without section headers.
    fn add_dynamic_symbols(&mut self, elf: &Elf, file: &ElfFile<elf::FileHeader64<Endianness>>) -> Option<()> {
        let endian = file.endian();
        let dynamic =
            file.elf_program_headers().iter().find_map(|header| header.dynamic(endian, file.data()).ok()?)?;
        let value = |tag| Some(dynamic.iter().find(|entry| entry.d_tag(endian) == tag)?.d_val(endian));
        let start = value(elf::DT_SYMTAB)?;
        // No tag gives the table's length; it ends where the next table starts.
        let next = [elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_GNU_HASH, elf::DT_HASH].into_iter().filter_map(value);
        let table = elf.read_range(start..next.filter(|&next| next > start).min()?)?;
        let count = table.len() / size_of::<Sym64<Endianness>>();
        let (table, _) = object::slice_from_bytes::<Sym64<Endianness>>(table, count).ok()?;
        let functions =
            table.iter().filter(|symbol| symbol.st_type() != elf::STT_NOTYPE && !symbol.is_undefined(endian));
        self.add_symbol_table(elf.slice_from_address(value(elf::DT_STRTAB)?)?, functions, endian, !0);
        Some(())
    }

    fn add_symbol_table<'s, S: Sym + 's>(
        &mut self,
        strings: Bytes,
        table: impl Iterator<Item = &'s S>,
        endian: S::Endian,
        mask: u64,
    ) {
        for symbol in
            table.filter(|symbol| matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE))
        {
            let (start, len) = (symbol.st_value(endian).into() & mask, symbol.st_size(endian).into());
            let added = self.push_symbol(start, len, symbol.st_name(endian), symbol.st_bind() == elf::STB_LOCAL);
            self.indirect.extend((symbol.st_type() == elf::STT_GNU_IFUNC).then_some(added));
        }
        self.strings.push(strings);
    }

    fn add_extra_symbols(&mut self, extra_symbols: &[ExternalSymbol]) {
        let mut strings = Vec::new();
        for (start, len, name) in extra_symbols {
            self.push_symbol(*start, *len, strings.len() as u32, true);
            strings.extend(name.iter().chain(&[0]));
        }
        self.strings.push(strings.into());
    }

    fn push_symbol(&mut self, start: u64, len: u64, name: u32, is_local: bool) -> Symbol {
        let symbol = Symbol { start, end: start.saturating_add(len), name, table: self.strings.len() as u8, is_local };
        (if symbol.end == start { &mut self.labels } else { &mut self.sized }).push(symbol);
        symbol
    }

    pub fn is_empty(&self) -> bool {
        self.sized.is_empty() && self.labels.is_empty()
    }

    /// Returns the range of the sized symbol that contains `address`, or as `Err` the gap between the adjacent symbols.
    pub fn find_symbol_range(&self, address: u64) -> Result<Range<u64>, Range<u64>> {
        let after = self.sized.partition_point(|symbol| symbol.start <= address);
        match self.sized[..after].last() {
            Some(symbol) if address < symbol.end => Ok(symbol.start..symbol.end),
            before => {
                Err(before.map_or(0, |symbol| symbol.end)
                    ..self.sized.get(after).map_or(u64::MAX, |symbol| symbol.start))
            }
        }
    }

    /// The addresses in `range` that have a label.
    pub fn label_addresses(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = u64> {
        slice_by_key_range(&self.labels, &range, |label| label.start)
            .iter()
            .filter(|label| self.read_name(label).is_some())
            .map(|label| label.start)
    }

    /// Returns the range from the label at or before `address` to the next label, within a `gap` between sized symbols.
    pub fn find_label_range(&self, address: u64, gap: Range<u64>) -> Option<Range<u64>> {
        let next = address.checked_add(1)?;
        Some(
            self.label_addresses(gap.start..next).next_back()?
                ..self.label_addresses(next..gap.end).next().unwrap_or(gap.end),
        )
    }

    /// Returns the preferred alias at `address`: fewest leading underscores, then global, then shortest.
    pub fn find_name(&self, address: u64) -> Option<&[u8]> {
        [&self.sized, &self.labels].into_iter().find_map(|symbols| {
            let aliases =
                slice_by_key_range(symbols, &(address..address.saturating_add(1)), |symbol| symbol.start).iter();
            let rank = |(name, is_local): &(&[u8], bool)| {
                (name.iter().take_while(|&&byte| byte == b'_').count(), *is_local, name.len())
            };
            let named = aliases.filter_map(|symbol| Some((self.read_name(symbol)?, symbol.is_local)));
            Some(named.min_by(|left, right| rank(left).cmp(&rank(right)).then(left.cmp(right)))?.0)
        })
    }

    /// The names of the sized symbols that start at `address`. A name can repeat.
    pub fn iter_names(&self, address: u64) -> impl Iterator<Item = &[u8]> {
        let symbols = slice_by_key_range(&self.sized, &(address..address.saturating_add(1)), |symbol| symbol.start);
        symbols.iter().filter_map(|symbol| self.read_name(symbol))
    }

    /// The start addresses of the sized symbols whose name satisfies `predicate`.
    pub fn find_addresses(&self, predicate: impl Fn(&[u8]) -> bool) -> Vec<u64> {
        let matches = self.sized.iter().filter(|symbol| self.read_name(symbol).is_some_and(&predicate));
        matches.map(|symbol| symbol.start).collect()
    }

    pub fn iter_indirect_names(&self) -> impl Iterator<Item = &[u8]> {
        self.indirect.iter().filter_map(|symbol| self.read_name(symbol))
    }

    /// The stems of the C++ symbols that sort next to `stem` and may be its overloads.
    pub fn iter_adjacent_cpp_stems<'s>(&'s self, stem: &'s [u8]) -> impl Iterator<Item = &'s [u8]> {
        let read_stem = move |symbol: &Symbol| names::extract_cpp_stem(self.read_name(symbol)?);
        let sorted = self.cpp_symbols.get_or_init(|| {
            let mut keys: Vec<_> =
                self.sized.iter().filter_map(|symbol| Some((build_sort_key(read_stem(symbol)?), symbol))).collect();
            keys.sort_unstable_by_key(|&(key, _)| key);
            keys.dedup_by_key(|&mut (key, _)| key);
            keys.into_iter().map(|((hash, ..), &symbol)| (hash, symbol)).collect()
        });
        let key = build_sort_key(stem);
        let group = slice_by_key_range(sorted, &(key.0..key.0.saturating_add(1)), |&(hash, _)| hash);
        let index = group.partition_point(|(_, symbol)| read_stem(symbol).map(build_sort_key) < Some(key));
        let neighbors = &group[index.saturating_sub(1)..group.len().min(index + 2)];
        neighbors.iter().filter_map(move |(_, symbol)| read_stem(symbol)).filter(move |&other| other != stem)
    }

    fn read_name(&self, symbol: &Symbol) -> Option<&[u8]> {
        let rest = self.strings[usize::from(symbol.table)].get(symbol.name as usize..)?;
        let name = &rest[..memchr::memchr(0, rest)?];
        // Assemblers mark code and data with `$x` and `$d`, and leave `.L` labels.
        let is_assembler_symbol = symbol.start == symbol.end && (name.starts_with(b"$") || name.starts_with(b".L"));
        (!name.is_empty() && !is_assembler_symbol).then_some(name)
    }
}

/// A key by which the overloads of the C++ `stem` are adjacent. It starts with the hash of the leading identifiers.
fn build_sort_key(stem: &[u8]) -> (u64, &[u8], &[u8]) {
    let (identifiers, rest) = names::split_cpp_stem(stem);
    (FxBuildHasher.hash_one(identifiers), rest, stem)
}

/// The part of `sorted` whose keys are in `range`.
pub fn slice_by_key_range<'t, T>(sorted: &'t [T], range: &Range<u64>, key: impl Fn(&T) -> u64) -> &'t [T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < range.start)..];
    &rest[..rest.partition_point(|item| key(item) < range.end)]
}
