//! The data symbols of a binary, and the GOT slots that point to them.

use std::ops::Range;

use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind};
use rustc_hash::FxHashMap;

use crate::binary::Elf;

#[derive(Default)]
pub struct Globals<'e> {
    /// The address range and name of each symbol, sorted.
    symbols: Vec<(Range<u64>, &'e [u8])>,
    got_targets: FxHashMap<u64, u64>,
    /// Whether the code is not position-independent, so that an integer constant can be an address.
    pub has_absolute_addresses: bool,
}

impl<'e> Globals<'e> {
    /// `files` holds `elf` and its debug file.
    pub fn new(elf: &'e Elf, files: impl Iterator<Item = &'e Elf>) -> Globals<'e> {
        let mut symbols = Vec::new();
        for file in files.filter_map(Elf::parse_object) {
            let all_symbols = file.symbols().chain(file.dynamic_symbols());
            for symbol in all_symbols.filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0) {
                let name = symbol.name_bytes().ok().filter(|name| !name.is_empty() && !name.starts_with(b".L"));
                symbols
                    .extend(name.map(|name| (symbol.address()..symbol.address().saturating_add(symbol.size()), name)));
            }
        }
        symbols.sort_unstable_by_key(|(range, name)| (range.start, *name));
        let Some(file) = elf.parse_object() else { return Globals::default() };
        let has_absolute_addresses = file.kind() == ObjectKind::Executable;
        Globals { symbols, got_targets: read_got_targets(&file).unwrap_or_default(), has_absolute_addresses }
    }

    pub fn find_symbol(&self, address: u64) -> Option<&(Range<u64>, &'e [u8])> {
        let index = self.symbols.partition_point(|(range, _)| range.start <= address).checked_sub(1)?;
        self.symbols.get(index).filter(|(range, _)| range.contains(&address))
    }

    pub fn find_got_target(&self, slot: u64) -> Option<u64> {
        self.got_targets.get(&slot).copied()
    }
}

fn read_got_targets(file: &object::File) -> Option<FxHashMap<u64, u64>> {
    let (got, symbols) = (file.section_by_name(".got")?, file.dynamic_symbol_table()?);
    let slots = file.dynamic_relocations()?.filter(|(slot, _)| slot.wrapping_sub(got.address()) < got.size());
    let resolve_slot = |(slot, relocation): (u64, object::Relocation)| match relocation.target() {
        RelocationTarget::Symbol(index) => {
            let symbol = symbols.symbol_by_index(index).ok()?;
            (symbol.kind() == SymbolKind::Data && symbol.is_definition()).then(|| (slot, symbol.address()))
        }
        _ => Some((slot, relocation.addend() as u64)),
    };
    Some(slots.filter_map(resolve_slot).collect())
}
