//! Executes x86-64 operations on a register file.

use iced_x86::Register;

use super::action::{Action, GatherForm, Operation, Source, StringForm};
use super::registers::{
    CARRY_FLAG, GENERAL_COUNT, RAX, RBP, RCX, RDI, RDX, RSI, RSP, RegisterFile, get_general_locations,
};
use crate::emulator::TraceEnd;
use crate::emulator::memory::StepContext;

/// The most bytes that a `rep` instruction may write without ending the trace.
const MAX_STRING_SIZE: u64 = 16 << 10;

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
        let mut next_ip = self.ip.wrapping_add(operation.length.into());
        let mut address = 0;
        match operation.action {
            Action::Compute(stub) | Action::Divide { stub, .. } => {
                let size = usize::from(stub.operand_size);
                if size > 0 {
                    address = self.compute_address(operation);
                }
                if stub.is_load {
                    context.load_operand(address, &mut self.memory_operand[..size])?;
                }
                // Unknown operands may hold any value, so their overflow is not the program's.
                if !(context.is_value_unknown && self.is_division_overflow(&operation.action)) {
                    // SAFETY: the caller's guarantee.
                    unsafe { stub.call(self) }?;
                }
                if stub.is_store {
                    context.store_operand(address, &self.memory_operand[..size])?;
                }
            }
            Action::Arithmetic(ref arithmetic) => arithmetic.update_destination(self, arithmetic.read_source(self)),
            Action::ArithmeticFromMemory(ref arithmetic) => {
                address = self.compute_address(operation);
                arithmetic.update_destination(self, load_operand(address, arithmetic.size, context)?);
            }
            Action::CompareMemory(ref arithmetic) => {
                address = self.compute_address(operation);
                self.flags = arithmetic
                    .compute(&mut load_operand(address, arithmetic.size, context)?, arithmetic.read_source(self));
            }
            Action::Nop | Action::ReadCpuState => {}
            Action::Move { destination, source, mask } => {
                *self.get_general(destination) = *self.get_general(source) & mask | operation.constant;
            }
            Action::Load8 { destination } => {
                address = self.compute_address(operation);
                *self.get_general(destination) = context.load_integer::<1>(address)?;
            }
            Action::Load32 { destination } => {
                address = self.compute_address(operation);
                *self.get_general(destination) = context.load_integer::<4>(address)?;
            }
            Action::Load64 { destination } => {
                address = self.compute_address(operation);
                *self.get_general(destination) = context.load_integer::<8>(address)?;
            }
            Action::Store32 { source } => {
                address = self.compute_address(operation);
                context.store_bytes(address, &(*self.get_general(source) as u32).to_le_bytes())?;
            }
            Action::Store64 { source } => {
                address = self.compute_address(operation);
                context.store_bytes(address, &self.get_general(source).to_le_bytes())?;
            }
            Action::StoreImmediate { size, value } => {
                address = self.compute_address(operation);
                context.store_operand(address, &value.to_le_bytes()[..size.into()])?;
            }
            Action::LoadAddress { destination, mask } => {
                *self.get_general(destination) = operation.address.compute_offset(operation.constant, self) & mask;
            }
            Action::Branch(condition) if condition.evaluate(self.flags) => next_ip = operation.constant,
            Action::BranchIfRcxZero if self.general[RCX] == 0 => next_ip = operation.constant,
            Action::Branch(_) | Action::BranchIfRcxZero => {}
            Action::Jump(source) | Action::Call(source) => {
                let return_ip = next_ip;
                (next_ip, address) = self.read_source(source, operation, context)?;
                context.require_known_inputs()?;
                if matches!(operation.action, Action::Call(_)) {
                    self.push_value(return_ip, context)?;
                }
            }
            Action::Return { stack_increment } => {
                next_ip = context.load_integer::<8>(self.general[RSP])?;
                context.require_known_inputs()?;
                self.general[RSP] = self.general[RSP].wrapping_add(stack_increment.into());
            }
            Action::Push(source) => {
                let (value, _) = self.read_source(source, operation, context)?;
                self.push_value(value, context)?;
                address = self.general[RSP];
            }
            Action::Pop { destination } => {
                address = self.general[RSP];
                *self.get_general(destination) = self.pop_value(context)?;
            }
            Action::Leave => {
                context.require_known_inputs()?;
                address = self.general[RBP];
                self.general[RSP] = address;
                self.general[RBP] = self.pop_value(context)?;
            }
            Action::String(form) => address = self.execute_string(form, context)?,
            Action::GatherOrScatter(form) => address = self.execute_gather_or_scatter(form, operation, context)?,
            Action::ZeroUpperLanes => self.vectors[..16].iter_mut().for_each(|vector| vector[16..].fill(0)),
            Action::StoreX87Control | Action::StoreX87Status | Action::StoreMxcsr => {
                address = self.compute_address(operation);
                match operation.action {
                    Action::StoreX87Control => context.store_bytes(address, &self.x87_control.to_le_bytes()),
                    Action::StoreX87Status => context.store_bytes(address, &self.x87_status.to_le_bytes()),
                    _ => context.store_bytes(address, &self.mxcsr.to_le_bytes()),
                }?;
            }
            Action::LoadMxcsr => {
                address = self.compute_address(operation);
                self.mxcsr = context.load_integer::<4>(address)? as u32;
                context.require_known_inputs()?;
            }
            Action::ReadRandom => self.flags = CARRY_FLAG,
            Action::Unsupported => return Err(TraceEnd::UnsupportedInstruction),
        }
        self.ip = next_ip;
        Ok(address)
    }

    #[inline(always)]
    fn get_general(&mut self, number: u8) -> &mut u64 {
        &mut self.general[usize::from(number) % GENERAL_COUNT]
    }

    #[inline(always)]
    fn compute_address(&self, operation: &Operation) -> u64 {
        operation.address.compute_address(operation.constant, self)
    }

    /// Returns the value of `source`, and its address or 0.
    #[inline(always)]
    fn read_source(
        &mut self,
        source: Source,
        operation: &Operation,
        context: &mut StepContext,
    ) -> Result<(u64, u64), TraceEnd> {
        Ok(match source {
            Source::Constant => (operation.constant, 0),
            Source::Register(number) => (*self.get_general(number), 0),
            Source::Memory => {
                let address = self.compute_address(operation);
                (context.load_integer::<8>(address)?, address)
            }
        })
    }

    /// The store does not depend on `context.is_address_unknown`, which also covers a memory source.
    #[inline(always)]
    fn push_value(&mut self, value: u64, context: &mut StepContext) -> Result<(), TraceEnd> {
        if self.unknown.intersects(get_general_locations(RSP)) {
            return Err(TraceEnd::UnknownValue);
        }
        self.general[RSP] = self.general[RSP].wrapping_sub(8);
        context.memory.write_bytes(self.general[RSP], &value.to_le_bytes(), context.is_value_unknown)
    }

    #[inline(always)]
    fn pop_value(&mut self, context: &mut StepContext) -> Result<u64, TraceEnd> {
        let value = context.load_integer::<8>(self.general[RSP])?;
        self.general[RSP] = self.general[RSP].wrapping_add(8);
        Ok(value)
    }

    /// Whether `action` is a division by zero or with too large a quotient. A divisor in memory must be in `memory_operand`.
    fn is_division_overflow(&self, action: &Action) -> bool {
        let &Action::Divide { stub, divisor, is_signed } = action else { return false };
        let (divisor, size) = match divisor {
            Register::None => (decode_little_endian(&self.memory_operand[..8]), stub.operand_size.into()),
            register => (self.read_register(register), register.size()),
        };
        let width = 8 * size as u32;
        let truncate = |value: u64| u128::from(value & u64::MAX >> (64 - width));
        let high_half = truncate(if size == 1 { self.general[RAX] >> 8 } else { self.general[RDX] });
        if !is_signed {
            return high_half >= truncate(divisor);
        }
        let sign_extend = |value: u128, width: u32| (value << (128 - width)) as i128 >> (128 - width);
        let dividend = sign_extend(high_half << width | truncate(self.general[RAX]), 2 * width);
        let quotient = dividend.checked_div(sign_extend(truncate(divisor), width));
        quotient.is_none_or(|quotient| quotient != sign_extend(quotient as u128, width))
    }

    /// Executes `movs` or `stos`, with or without `rep`, and returns the destination address.
    fn execute_string(&mut self, form: StringForm, context: &mut StepContext) -> Result<u64, TraceEnd> {
        let StringForm { is_copy, is_repeated, .. } = form;
        if context.is_address_unknown {
            for (number, is_updated) in [(RDI, true), (RSI, is_copy), (RCX, is_repeated)] {
                if is_updated {
                    self.unknown |= get_general_locations(number);
                }
            }
            return Ok(0);
        }
        let (source, destination) = (self.general[RSI], self.general[RDI]);
        let element_size = usize::from(form.element_size);
        let count = if is_repeated { std::mem::take(&mut self.general[RCX]) } else { 1 };
        let size = count.saturating_mul(element_size as u64);
        // A copy into its own source repeats a pattern, which one load and one store do not reproduce.
        if size > MAX_STRING_SIZE || is_copy && count > 1 && (1..size).contains(&destination.wrapping_sub(source)) {
            return Err(TraceEnd::UnsupportedInstruction);
        }
        if count > 0 {
            let mut bytes = self.general[RAX].to_le_bytes()[..element_size].repeat(count as usize);
            if is_copy {
                context.load_bytes(source, &mut bytes)?;
                self.general[RSI] = source.wrapping_add(size);
            }
            context.store_bytes(destination, &bytes)?;
            self.general[RDI] = destination.wrapping_add(size);
        }
        Ok(destination)
    }

    /// Returns the address of the first element.
    fn execute_gather_or_scatter(
        &mut self,
        form: GatherForm,
        operation: &Operation,
        context: &mut StepContext,
    ) -> Result<u64, TraceEnd> {
        let GatherForm { is_scatter, data, mask, .. } = form;
        let (size, index_size) = (usize::from(form.element_size), usize::from(form.index_size));
        let count = (data.size() / size).min(form.index.size() / index_size);
        let indexes = self.vectors[form.index.number()];
        let compute_address = |registers: &Self, element: usize| {
            let unused_bits = 64 - 8 * index_size;
            let index = (decode_little_endian(&indexes[element * index_size..][..index_size]) << unused_bits) as i64
                >> unused_bits;
            let displacement = operation.constant.wrapping_add_signed(index.wrapping_mul(form.scale.into()));
            operation.address.compute_address(displacement, registers)
        };
        let active_elements = if mask.is_k() {
            std::mem::take(&mut self.masks[mask.number()])
        } else {
            let mask = std::mem::replace(&mut self.vectors[mask.number()], [0; 64]);
            (0..count).map(|element| u64::from(mask[element * size + size - 1] >> 7) << element).sum()
        };
        context.is_value_unknown |= context.is_address_unknown;
        for element in (0..count).filter(|element| active_elements >> element & 1 == 1) {
            let address = compute_address(self, element);
            let bytes = &mut self.vectors[data.number()][element * size..][..size];
            if is_scatter { context.store_bytes(address, bytes) } else { context.load_bytes(address, bytes) }?;
        }
        if !is_scatter {
            self.vectors[data.number()][count * size..].fill(0);
        }
        Ok(compute_address(self, 0))
    }
}

/// Loads an unsigned integer of `size` bytes, which is 1, 4 or 8.
#[inline(always)]
fn load_operand(address: u64, size: u8, context: &mut StepContext) -> Result<u64, TraceEnd> {
    match size {
        1 => context.load_integer::<1>(address),
        4 => context.load_integer::<4>(address),
        _ => context.load_integer::<8>(address),
    }
}

fn decode_little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
