//! The address of an x86-64 memory operand.

use iced_x86::{Instruction, Register};

use super::registers::{GENERAL_COUNT, RegisterFile};

/// The address, less its displacement. The factor of an absent register is 0.
#[derive(Clone, Copy)]
pub struct AddressForm {
    base: u8,
    base_factor: u8,
    index: u8,
    index_factor: u8,
    is_32_bit: bool,
    is_thread_local: bool,
}

impl AddressForm {
    /// A vector index counts as absent.
    pub fn new(instruction: &Instruction) -> AddressForm {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        AddressForm {
            base: base.number() as u8,
            base_factor: base.is_gpr().into(),
            index: index.number() as u8,
            index_factor: if index.is_gpr() { instruction.memory_index_scale() as u8 } else { 0 },
            is_32_bit: base.is_gpr32() || index.is_gpr32() || base == Register::EIP,
            is_thread_local: instruction.segment_prefix() == Register::FS,
        }
    }

    /// The address without a segment base.
    #[inline(always)]
    pub fn compute_offset(&self, displacement: u64, registers: &RegisterFile) -> u64 {
        let read_term =
            |number: u8, factor: u8| registers.general[usize::from(number) % GENERAL_COUNT].wrapping_mul(factor.into());
        let sum = read_term(self.base, self.base_factor).wrapping_add(read_term(self.index, self.index_factor));
        let offset = sum.wrapping_add(displacement);
        if self.is_32_bit { (offset as u32).into() } else { offset }
    }

    #[inline(always)]
    pub fn compute_address(&self, displacement: u64, registers: &RegisterFile) -> u64 {
        let offset = self.compute_offset(displacement, registers);
        if self.is_thread_local { offset.wrapping_add(registers.read_register(Register::FS)) } else { offset }
    }
}
