//! GOT slots and the PLT stubs that jump through them.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolIndex};
use rustc_hash::FxHashMap;

use super::Elf;
use crate::isa::{ControlFlow, Isa};

#[derive(Default)]
pub struct PltIndex {
    slots: FxHashMap<u64, Slot>,
    /// Each stub's start address and GOT slot address, sorted.
    stubs: Vec<(u64, u64)>,
}

#[derive(Clone, Copy)]
enum Slot {
    Import(SymbolIndex),
    Local(u64),
}

/// The target of a GOT slot.
pub enum Callee<'e> {
    Named(&'e [u8]),
    Address(u64),
}

pub fn is_plt_section(section: &[u8]) -> bool {
    section.starts_with(b".plt") || section == b".iplt"
}

impl PltIndex {
    pub fn new(elf: &Elf) -> PltIndex {
        let Some((file, isa)) = elf.parse_object().zip(elf.isa) else { return PltIndex::default() };
        let got_ranges =
            file.sections().filter(|section| section.name_bytes().is_ok_and(|name| name.starts_with(b".got")));
        let got_ranges: Vec<_> =
            got_ranges.map(|table| table.address()..table.address().saturating_add(table.size())).collect();
        let relocations = file.dynamic_relocations().into_iter().flatten();
        let slots = relocations.filter(|(slot, _)| got_ranges.iter().any(|table| table.contains(slot)));
        let slots = slots.map(|(slot, relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => (slot, Slot::Import(index)),
            _ => (slot, Slot::Local(relocation.addend() as u64)),
        });
        let sections = elf.code_sections().into_iter().filter(|(name, _)| is_plt_section(name));
        let mut stubs: Vec<_> = sections
            .flat_map(|(_, range)| decode_stubs(isa, elf.read_range(range.clone()).unwrap_or_default(), range.start))
            .collect();
        stubs.sort_unstable();
        PltIndex { slots: slots.collect(), stubs }
    }

    pub fn resolve_slot<'e>(&self, elf: &'e Elf, slot: u64) -> Option<Callee<'e>> {
        Some(match *self.slots.get(&slot)? {
            Slot::Local(address) => Callee::Address(address),
            Slot::Import(index) => Callee::Named(
                elf.parse_object()?.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok()?,
            ),
        })
    }

    /// The stubs that start in `range`.
    pub fn stub_starts(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.stubs.iter().map(|&(start, _)| start).filter(move |start| range.contains(start))
    }

    /// The slot of the stub that starts at `address`.
    pub fn find_stub_slot(&self, address: u64) -> Option<u64> {
        Some(self.stubs[self.stubs.binary_search_by_key(&address, |&(start, _)| start).ok()?].1)
    }
}

/// Stub size and layout vary by linker, so stubs are located by decoding `code`.
fn decode_stubs(isa: Isa, code: &[u8], start: u64) -> Vec<(u64, u64)> {
    let mut stubs = Vec::new();
    let (mut current_start, mut page, mut slot) = (None, 0u64, None);
    for span in isa.scan_instructions(code, start, &[]).into_iter().filter(|span| !span.is_padding) {
        let bytes = &code[(span.address - start) as usize..][..span.len.into()];
        let instruction = isa.disassemble_instruction(bytes, span.address);
        let stub_start = *current_start.get_or_insert(span.address);
        if let Some((_, hex)) = instruction.text.strip_prefix("adrp").and_then(|operands| operands.split_once("0x")) {
            page = u64::from_str_radix(hex, 16).unwrap_or(0);
        }
        let decoded = isa.decode(&instruction);
        if decoded.loads {
            slot = decoded.address.map(|address| page.wrapping_add_signed(address.offset));
        }
        if span.control_flow != ControlFlow::FallThrough {
            stubs.extend(slot.take().map(|slot| (stub_start, slot)));
            current_start = None;
        }
    }
    stubs
}
