//! Compiles AArch64 stubs.
//!
//! A stub runs a word of the profiled program inside corewait, so a word gets one only if its encoding group accesses
//! nothing but the registers in its fields, the vector registers, the flags and `RegisterFile::memory_operand`.
//! A word that this CPU does not implement raises SIGILL, which ends the trace.

use std::io;
use std::mem::offset_of;

use rustc_hash::FxHashMap;

use super::registers::{RegisterFile, SP};
use super::stub_call::CompiledStub;
use super::{extract_bits, is_bit_set};
use crate::emulator::stub_arena::StubArena;

/// The lowest bits of the fields that can name a general register: Rd, Rn, Ra and Rm.
const REGISTER_FIELDS: [u32; 4] = [0, 5, 10, 16];

/// The register fields that a stub must replace, because it cannot change its own stack pointer.
#[derive(Clone, Copy, Default)]
pub struct Substitution {
    /// Whether 31 in Rd is the stack pointer.
    pub is_destination_sp: bool,
    /// Whether 31 in Rn is the stack pointer.
    pub is_source_sp: bool,
    /// Whether Rn is the base of a memory operand.
    pub is_source_base: bool,
}

pub struct StubCompiler {
    pub arena: StubArena,
    stubs: FxHashMap<u32, Option<CompiledStub>>,
}

impl StubCompiler {
    pub fn new() -> io::Result<Self> {
        Ok(Self { arena: StubArena::new()?, stubs: FxHashMap::default() })
    }

    /// Compiles a load or store whose address is a base register without an offset.
    pub fn compile_access(&mut self, word: u32) -> Option<CompiledStub> {
        self.compile_stub(word | 0x1f << 5, Substitution { is_source_base: true, ..Substitution::default() })
    }

    /// `word` must be of a group that the module's documentation allows. `None` if the arena is full.
    pub fn compile_stub(&mut self, word: u32, substitution: Substitution) -> Option<CompiledStub> {
        *self.stubs.entry(word).or_insert_with(|| {
            let code: Vec<u8> = assemble_stub(word, substitution)?.into_iter().flat_map(u32::to_le_bytes).collect();
            self.arena.add_stub(&code).map(CompiledStub)
        })
    }
}

/// Assembles a stub that loads flags and registers, runs `word`, and stores them back. It receives the `RegisterFile`
/// in x0. Every field is treated as a register, because saving an unused one is harmless.
fn assemble_stub(mut word: u32, substitution: Substitution) -> Option<Vec<u32>> {
    const LOAD_BIT: u32 = 1 << 22;
    const MSR_NZCV: u32 = 0xd51b_4200;
    const MRS_NZCV: u32 = 0xd53b_4200;
    const RET: u32 = 0xd65f_0000;
    let named = REGISTER_FIELDS.map(|low| extract_bits(word, low, 5));
    let mut unused = (9..18).filter(|register| !named.contains(register));
    let [context, return_address, scratch, sp_substitute] =
        [unused.next()?, unused.next()?, unused.next()?, unused.next()?];

    // Each slot is a register of the stub and an index into `RegisterFile::general`.
    let mut slots: Vec<(u32, u32)> =
        named.into_iter().filter(|&register| register != SP as u32).map(|register| (register, register)).collect();
    let mut replace_field = |low: u32, register: u32| word = word & !(0x1f << low) | register << low;
    if substitution.is_source_base {
        replace_field(5, context);
    }
    for (field, may_be_sp) in [substitution.is_destination_sp, substitution.is_source_sp].into_iter().enumerate() {
        if may_be_sp && named[field] == SP as u32 {
            slots.push((sp_substitute, SP as u32));
            replace_field(REGISTER_FIELDS[field], sp_substitute);
        }
    }

    let encode_move = |destination: u32, source: u32| 0xaa00_03e0 | source << 16 | destination;
    let encode_store = |register: u32, offset: usize| 0xf900_0000 | (offset as u32 / 8) << 10 | context << 5 | register;
    let encode_vector_pair_store = |first: u32| {
        let offset = offset_of!(RegisterFile, vectors) as u32 / 16 + first;
        0xad00_0000 | offset << 15 | (first + 1) << 10 | context << 5 | first
    };
    let mut stores: Vec<u32> = (slots.iter())
        .map(|&(register, index)| encode_store(register, offset_of!(RegisterFile, general) + 8 * index as usize))
        .collect();
    if is_bit_set(word, 26) && is_bit_set(word, 27) {
        stores.extend((0..32).step_by(2).map(encode_vector_pair_store));
    }
    let store_flags = encode_store(scratch, offset_of!(RegisterFile, flags));
    let mut code = vec![encode_move(context, 0), encode_move(return_address, 30)];
    code.extend([store_flags | LOAD_BIT, MSR_NZCV | scratch]);
    code.extend(stores.iter().map(|store| store | LOAD_BIT).chain([word]).chain(stores.iter().copied()));
    code.extend([MRS_NZCV | scratch, store_flags, RET | return_address << 5]);
    Some(code)
}
