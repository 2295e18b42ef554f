//! Executes AArch64 operations on a register file.

use super::access::{Addressing, Offset};
use super::decode::Operation;
use super::registers::{ADDRESS_MASK, LR, RegisterFile, get_data_locations, get_general_locations};
use crate::emulator::TraceEnd;
use crate::emulator::memory::StepContext;

impl RegisterFile {
    /// Executes `operation`, and returns its data address, or 0.
    ///
    /// # Safety
    /// The `Decoder` that made `operation` must still exist.
    #[inline(always)]
    pub unsafe fn execute_operation(
        &mut self,
        operation: &Operation,
        context: &mut StepContext,
    ) -> Result<u64, TraceEnd> {
        let (mut next_ip, mut address) = (self.ip.wrapping_add(4), 0);
        match *operation {
            // SAFETY: the caller's guarantee.
            Operation::Compute(stub) => unsafe { stub.call(self) }?,
            Operation::Transfer { stub, addressing, size, is_load, is_store, status_register } => {
                let (size, new_base) = (usize::from(size), self.compute_indexed_base(addressing));
                address = self.select_address(addressing, new_base);
                if is_load {
                    context.load_operand(address, &mut self.memory_operand[..size])?;
                }
                // SAFETY: the caller's guarantee.
                unsafe { stub.call(self) }?;
                if is_store {
                    context.store_bytes(address, &self.memory_operand[..size])?;
                }
                self.write_back_base(addressing, new_base, context);
                self.write_register(status_register.into(), 0);
            }
            Operation::TransferPair { addressing, registers, is_store } => {
                let new_base = self.compute_indexed_base(addressing);
                address = self.select_address(addressing, new_base);
                // Prologues pair unrelated registers, so an unknown one must not affect the other.
                for (register, element_address) in registers.into_iter().zip([address, address + 8]) {
                    let locations = get_data_locations(register);
                    context.is_value_unknown = is_store && self.unknown.intersects(locations);
                    if is_store {
                        context.store_bytes(element_address, &self.read_register(register).to_le_bytes())?;
                    } else {
                        self.write_register(register, context.load_integer::<8>(element_address)?);
                        self.unknown.assign(locations, context.is_value_unknown);
                    }
                }
                self.write_back_base(addressing, new_base, context);
            }
            Operation::Nop => {}
            Operation::SetConstant { register, value } => self.write_register(register, value),
            Operation::ReadThreadPointer { register } => self.write_register(register, self.thread_pointer),
            Operation::ReadFpcr { register } => self.write_register(register, self.fpcr),
            Operation::WriteFpcr { register } => {
                context.require_known_inputs()?;
                self.fpcr = self.read_register(register);
            }
            Operation::Jump { target, is_call } => next_ip = self.link_and_jump(target, is_call),
            Operation::IndirectJump { register, is_call } => {
                context.require_known_inputs()?;
                next_ip = self.link_and_jump(self.general[register] & ADDRESS_MASK, is_call);
            }
            Operation::Branch { target, condition } if self.evaluate_condition(condition) => next_ip = target,
            Operation::TestAndBranch { target, register, mask, is_taken_if_set }
                if (self.read_register(register) & mask != 0) == is_taken_if_set =>
            {
                next_ip = target;
            }
            Operation::Branch { .. } | Operation::TestAndBranch { .. } => {}
            Operation::Unsupported => return Err(TraceEnd::UnsupportedInstruction),
        }
        self.ip = next_ip;
        Ok(address)
    }

    /// Sets the link register if `is_call`, and returns `target`.
    fn link_and_jump(&mut self, target: u64, is_call: bool) -> u64 {
        if is_call {
            self.general[LR] = self.ip.wrapping_add(4);
        }
        target
    }

    /// Returns the base plus the offset.
    fn compute_indexed_base(&self, addressing: Addressing) -> u64 {
        addressing.base.map_or(0, |base| self.general[base]).wrapping_add(match addressing.offset {
            Offset::Constant(offset) => offset as u64,
            Offset::Register { number, extend, shift } => match (self.read_register(number), extend) {
                (index, 0b010) => u64::from(index as u32) << shift,
                (index, 0b110) => (i64::from(index as i32) as u64) << shift,
                (index, _) => index << shift,
            },
        })
    }

    fn select_address(&self, addressing: Addressing, indexed_base: u64) -> u64 {
        let unindexed_base = addressing.base.filter(|_| addressing.is_post_indexed);
        unindexed_base.map_or(indexed_base, |base| self.general[base]) & ADDRESS_MASK
    }

    fn write_back_base(&mut self, addressing: Addressing, new_base: u64, context: &StepContext) {
        if let Some(base) = addressing.base.filter(|_| addressing.has_writeback) {
            self.general[base] = new_base;
            self.unknown.assign(get_general_locations(base), context.is_address_unknown);
        }
    }
}
