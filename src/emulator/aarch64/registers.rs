//! The registers of an AArch64 thread, and their bits in a `LocationSet`.

use crate::emulator::RegisterSnapshot;
use crate::emulator::dataflow::{LocationSet, VECTOR_COUNT};

pub const GENERAL_COUNT: usize = 32;
/// Register 31 where it is the stack pointer. Elsewhere it is the zero register.
pub const SP: usize = 31;
pub const LR: usize = 30;
/// Removes the tag or signature in a pointer's top bits.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
/// AHP, DN, FZ, RMode and FZ16: all modes, but no trap enable.
pub const FPCR_MODE_BITS: u64 = 0x07c8_0000;
const FLUSH_TO_ZERO: u64 = 1 << 24;

pub const FLAGS: LocationSet = LocationSet::from_scalar_bits(1 << 32);
pub const THREAD_POINTER: LocationSet = LocationSet::from_scalar_bits(1 << 33);
/// A location that is always unknown, for inputs that no snapshot holds: timers and CPU identity.
pub const EXTERNAL_STATE: LocationSet = LocationSet::from_scalar_bits(1 << 34);

/// Register 31 is the stack pointer.
pub const fn get_general_locations(number: usize) -> LocationSet {
    LocationSet::from_scalar_bits(1 << number)
}

/// Register 31 is the zero register, which has no location.
pub const fn get_data_locations(number: usize) -> LocationSet {
    if number == SP { LocationSet::EMPTY } else { get_general_locations(number) }
}

/// The registers that a callee may modify. It preserves only the low halves of v8 to v15, so a caller uses no more.
pub fn get_call_clobbers() -> LocationSet {
    let general: LocationSet = (0..19).chain([LR]).map(get_general_locations).collect();
    general | FLAGS | (0..8).chain(16..VECTOR_COUNT).map(LocationSet::from_vector).collect()
}

#[derive(Clone)]
#[repr(C, align(64))]
pub struct RegisterFile {
    /// A stub's memory operand. It is the first field, so that it is aligned for any access.
    pub memory_operand: [u8; 64],
    pub vectors: [[u8; 16]; VECTOR_COUNT],
    pub general: [u64; GENERAL_COUNT],
    /// NZCV.
    pub flags: u64,
    pub ip: u64,
    pub unknown: LocationSet,
    pub fpcr: u64,
    pub thread_pointer: u64,
}

impl RegisterFile {
    /// `None` for a thread in AArch32 state. Without `vector_state`, the floating-point mode is the default.
    pub fn from_snapshot(snapshot: &RegisterSnapshot) -> Option<Self> {
        const AARCH32_STATE: u64 = 1 << 4;
        const FPCR_OFFSET: usize = 516;
        let flags = snapshot.flags.unwrap_or(0);
        let mut registers = RegisterFile {
            memory_operand: [0; _],
            vectors: [[0; _]; _],
            general: snapshot.general,
            flags: flags & 0xf000_0000,
            ip: snapshot.ip,
            unknown: LocationSet::ALL_VECTORS | EXTERNAL_STATE,
            fpcr: 0,
            thread_pointer: snapshot.thread_pointer.unwrap_or(0),
        };
        registers.unknown.assign(FLAGS, snapshot.flags.is_none());
        registers.unknown.assign(THREAD_POINTER, snapshot.thread_pointer.is_none());
        let state = snapshot.vector_state.as_deref().unwrap_or_default();
        if let Some(vectors) = state.as_chunks().0.first_chunk() {
            registers.vectors = *vectors;
            registers.unknown = registers.unknown - LocationSet::ALL_VECTORS;
        }
        if let Some(&fpcr) = state.as_chunks().0.get(FPCR_OFFSET / 4) {
            registers.fpcr = u32::from_le_bytes(fpcr).into();
        }
        (flags & AARCH32_STATE == 0).then_some(registers)
    }

    pub fn flushes_subnormal_inputs(&self) -> bool {
        self.fpcr & FLUSH_TO_ZERO != 0
    }

    /// Register 31 is the zero register.
    pub fn read_register(&self, number: usize) -> u64 {
        if number == SP { 0 } else { self.general[number] }
    }

    /// Register 31 is the zero register.
    pub fn write_register(&mut self, number: usize, value: u64) {
        if number != SP {
            self.general[number] = value;
        }
    }

    pub fn evaluate_condition(&self, condition: u32) -> bool {
        let [overflow, carry, zero, negative] = [28, 29, 30, 31].map(|bit| self.flags >> bit & 1 == 1);
        let is_not_less = negative == overflow;
        let results = [zero, carry, negative, overflow, carry && !zero, is_not_less, is_not_less && !zero];
        results.get(condition as usize / 2).is_none_or(|&result| result != (condition & 1 == 1))
    }
}
