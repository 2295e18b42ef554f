//! The address arithmetic of an instruction, by which an analysis can follow pointers through registers.

use super::{Instruction, Isa, RegisterId, aarch64, x86_64};

/// A register and the factor that multiplies it.
pub type Term = (RegisterId, i64);

/// The value that an instruction writes to a general register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expression {
    /// The sum of `terms` and `constant`. A result that `is_narrow` has fewer than 64 bits, and so is no pointer.
    Sum { terms: [Option<Term>; 2], constant: i64, is_narrow: bool },
    /// The product of `factors`, plus `addend`.
    Product { factors: [RegisterId; 2], addend: Option<RegisterId> },
    /// The register plus an integer that is not modelled.
    AddUnknown(RegisterId),
    /// The register plus the 8 bytes that the instruction loads.
    AddLoaded(RegisterId),
    /// An address relative to the instruction.
    StaticAddress(u64),
    /// Either register, depending on the flags.
    Select([RegisterId; 2]),
    /// The bitwise AND of the register and a constant.
    Mask(RegisterId, i64),
}

impl Expression {
    pub(super) fn from_term(term: Option<Term>, constant: i64, is_narrow: bool) -> Expression {
        Expression::Sum { terms: [term, None], constant, is_narrow }
    }
}

/// Refines a `DecodedInstruction`. Its other written registers get unknown values.
#[derive(Clone, Copy, Debug, Default)]
pub struct PointerEffects {
    pub assignment: Option<(RegisterId, Expression)>,
    /// The general registers that are copied whole from or to the first and the second 8 bytes of the access.
    pub transferred_registers: [Option<RegisterId>; 2],
    /// The constant that is added to the writeback register.
    pub writeback_offset: Option<i64>,
    /// Whether the address is relative to a segment, which `Address` does not represent.
    pub is_thread_local: bool,
}

impl Isa {
    pub fn decode_pointer_effects(self, instruction: &Instruction) -> PointerEffects {
        match self {
            Isa::X86_64 => x86_64::decode_pointer_effects(&instruction.bytes, instruction.address),
            Isa::Aarch64 => aarch64::parse_pointer_effects(&instruction.text),
        }
    }

    /// The general register with the DWARF register `number`.
    pub fn convert_dwarf_register(self, number: u16) -> Option<RegisterId> {
        match (self, number) {
            (Isa::X86_64, 0..8) => Some(RegisterId([0, 2, 1, 3, 6, 7, 5, 4][usize::from(number)])),
            (Isa::X86_64, 8..16) | (Isa::Aarch64, 0..32) => Some(RegisterId(number as u8)),
            _ => None,
        }
    }

    /// The general registers of a function's result, and the register of its first argument.
    pub fn get_call_registers(self) -> ([RegisterId; 2], RegisterId) {
        match self {
            Isa::X86_64 => ([RegisterId(0), RegisterId(2)], RegisterId(7)),
            Isa::Aarch64 => ([RegisterId(0), RegisterId(1)], RegisterId(0)),
        }
    }
}
