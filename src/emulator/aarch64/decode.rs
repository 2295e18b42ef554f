//! Decodes AArch64 instructions into operations.

use std::io;

use super::access::{Access, Addressing, Offset};
use super::dataflow::analyze_integer_dataflow;
use super::registers::{EXTERNAL_STATE, FLAGS, LR, SP, THREAD_POINTER, get_data_locations};
use super::stub::{StubCompiler, Substitution};
use super::stub_call::CompiledStub;
use super::vector_dataflow::{analyze_vector_dataflow, find_float_operands};
use super::{MAX_INSTRUCTION_LENGTH, extract_bits, extract_register, extract_signed, is_bit_set};
use crate::emulator::branch_guess::BranchCondition;
use crate::emulator::control_flow::ControlFlow;
use crate::emulator::dataflow::{Dataflow, LocationSet};
use crate::emulator::instruction::{DataAccess, DecodedInstruction, InstructionClass, STACK_GUARD_OFFSET};
use crate::emulator::stub_arena::StubArena;

/// How an instruction is executed. A `register` is a general register number.
#[derive(Clone, Copy)]
pub enum Operation {
    Compute(CompiledStub),
    Transfer {
        stub: CompiledStub,
        addressing: Addressing,
        size: u8,
        is_load: bool,
        is_store: bool,
        status_register: u8,
    },
    /// `ldp` or `stp` of 64-bit general registers.
    TransferPair {
        addressing: Addressing,
        registers: [usize; 2],
        is_store: bool,
    },
    Nop,
    SetConstant {
        register: usize,
        value: u64,
    },
    ReadThreadPointer {
        register: usize,
    },
    ReadFpcr {
        register: usize,
    },
    WriteFpcr {
        register: usize,
    },
    Jump {
        target: u64,
        is_call: bool,
    },
    IndirectJump {
        register: usize,
        is_call: bool,
    },
    Branch {
        target: u64,
        condition: u32,
    },
    /// Taken if `register & mask != 0` equals `is_taken_if_set`.
    TestAndBranch {
        target: u64,
        register: usize,
        mask: u64,
        is_taken_if_set: bool,
    },
    Unsupported,
}

pub struct Decoder {
    compiler: StubCompiler,
}

impl Decoder {
    pub fn new() -> io::Result<Self> {
        Ok(Decoder { compiler: StubCompiler::new()? })
    }

    pub fn arena(&self) -> &StubArena {
        &self.compiler.arena
    }

    pub fn decode_instruction(&mut self, bytes: &[u8], ip: u64) -> DecodedInstruction {
        let decoded = bytes.first_chunk().and_then(|&word| self.decode_word(u32::from_le_bytes(word), ip));
        let mut decoded = decoded.unwrap_or_else(|| describe_operation(Operation::Unsupported));
        decoded.dataflow = decoded.dataflow.with_operands();
        decoded
    }

    fn decode_word(&mut self, word: u32, ip: u64) -> Option<DecodedInstruction> {
        let matches_pattern = |mask: u32, pattern: u32| word & mask == pattern;
        if let Some(operation) = decode_branch(word, ip).or_else(|| decode_interpreted(word, ip)) {
            Some(describe_operation(operation))
        } else if matches_pattern(0xfff0_0000, 0xd530_0000) {
            self.decode_system_register_read(word)
        } else if matches_pattern(0x0a00_0000, 0x0800_0000) {
            self.decode_access(Access::decode_word(word, ip)?)
        } else if matches_pattern(0x0e00_0000, 0x0e00_0000) {
            let dataflow = analyze_vector_dataflow(word)?;
            let operation = Operation::Compute(self.compiler.compile_stub(word, Substitution::default())?);
            let float_operands = find_float_operands(word, &dataflow);
            Some(DecodedInstruction { dataflow, float_operands, ..describe_operation(operation) })
        } else {
            let (dataflow, substitution) = analyze_integer_dataflow(word)?;
            let operation = Operation::Compute(self.compiler.compile_stub(word, substitution)?);
            Some(DecodedInstruction { dataflow, ..describe_operation(operation) })
        }
    }

    /// Decodes an `mrs` that a stub can execute.
    fn decode_system_register_read(&mut self, word: u32) -> Option<DecodedInstruction> {
        const CNTFRQ: u32 = 0xd53b_e000;
        const CNTVCT: u32 = 0xd53b_e040;
        const CNTVCTSS: u32 = 0xd53b_e0c0;
        const DCZID: u32 = 0xd53b_00e0;
        const NZCV: u32 = 0xd53b_4200;
        let (inputs, class) = match word & !0x1f {
            CNTVCT | CNTVCTSS => (EXTERNAL_STATE, InstructionClass::TimerRead),
            CNTFRQ | DCZID => (LocationSet::EMPTY, InstructionClass::Other),
            NZCV => (FLAGS, InstructionClass::Other),
            _ => return None,
        };
        let operation = Operation::Compute(self.compiler.compile_stub(word, Substitution::default())?);
        let dataflow =
            Dataflow { inputs, outputs: get_data_locations(extract_register(word, 0)), ..Dataflow::default() };
        Some(DecodedInstruction { dataflow, class, ..describe_operation(operation) })
    }

    fn decode_access(&mut self, access: Access) -> Option<DecodedInstruction> {
        let Access { addressing, is_load, is_store, .. } = access;
        let operation = match access.general_pair {
            Some(registers) => Operation::TransferPair { addressing, registers, is_store },
            None => Operation::Transfer {
                stub: self.compiler.compile_access(access.plain_word)?,
                addressing,
                size: access.size as u8,
                is_load,
                is_store,
                status_register: access.status_register.unwrap_or(SP) as u8,
            },
        };
        let is_guard_load =
            is_load && matches!(addressing.offset, Offset::Constant(it) if it as u64 == STACK_GUARD_OFFSET);
        Some(DecodedInstruction {
            dataflow: access.to_dataflow(),
            access: access.to_data_access(),
            class: if is_guard_load { InstructionClass::StackGuardLoad } else { InstructionClass::Other },
            ..describe_operation(operation)
        })
    }
}

fn decode_branch(word: u32, ip: u64) -> Option<Operation> {
    let matches_pattern = |mask: u32, pattern: u32| word & mask == pattern;
    let decode_target = |low, width| ip.wrapping_add_signed(4 * extract_signed(word, low, width));
    let (register, is_taken_if_set) = (extract_register(word, 0), is_bit_set(word, 24));
    Some(if matches_pattern(0x7c00_0000, 0x1400_0000) {
        Operation::Jump { target: decode_target(0, 26), is_call: is_bit_set(word, 31) }
    } else if matches_pattern(0xff00_0000, 0x5400_0000) {
        Operation::Branch { target: decode_target(5, 19), condition: extract_bits(word, 0, 4) }
    } else if matches_pattern(0x7e00_0000, 0x3400_0000) {
        let mask = if is_bit_set(word, 31) { u64::MAX } else { u32::MAX.into() };
        Operation::TestAndBranch { target: decode_target(5, 19), register, mask, is_taken_if_set }
    } else if matches_pattern(0x7e00_0000, 0x3600_0000) {
        let mask = 1 << (32 * extract_bits(word, 31, 1) + extract_bits(word, 19, 5));
        Operation::TestAndBranch { target: decode_target(5, 14), register, mask, is_taken_if_set }
    } else if matches_pattern(0xfe9f_f000, 0xd61f_0000) {
        // `retaa` and `retab` name no register.
        let register = Some(extract_register(word, 5)).filter(|&register| register != SP).unwrap_or(LR);
        Operation::IndirectJump { register, is_call: extract_bits(word, 21, 2) == 1 }
    } else {
        return None;
    })
}

/// Decodes the instructions other than branches that need no stub.
fn decode_interpreted(word: u32, ip: u64) -> Option<Operation> {
    let matches_pattern = |mask: u32, pattern: u32| word & mask == pattern;
    let register = extract_register(word, 0);
    Some(match word & !0x1f {
        0xd53b_d040 => Operation::ReadThreadPointer { register },
        0xd53b_4400 => Operation::ReadFpcr { register },
        0xd51b_4400 => Operation::WriteFpcr { register },
        // FPSR is not emulated, and reports no exception.
        0xd53b_4420 => Operation::SetConstant { register, value: 0 },
        0xd51b_4420 => Operation::Nop,
        // Hints and barriers. Pointers stay unsigned in the copy, which `ADDRESS_MASK` allows for.
        _ if matches_pattern(0xffff_e01f, 0xd503_201f) => Operation::Nop,
        // Prefetches, but not the atomic operations in their encoding space.
        _ if matches_pattern(0xfec0_0000, 0xf880_0000) && !matches_pattern(0x0120_0c00, 0x0020_0000) => Operation::Nop,
        // `adr` and `adrp`.
        _ if matches_pattern(0x1f00_0000, 0x1000_0000) => {
            let offset = extract_signed(word, 5, 19) << 2 | i64::from(extract_bits(word, 29, 2));
            let (base, shift) = if is_bit_set(word, 31) { (ip & !0xfff, 12) } else { (ip, 0) };
            Operation::SetConstant { register, value: base.wrapping_add_signed(offset << shift) }
        }
        _ => return None,
    })
}

/// Describes `operation` as far as it determines the description: stubs and accesses get an empty dataflow.
fn describe_operation(operation: Operation) -> DecodedInstruction {
    let (mut flow, mut class) = (Dataflow::default(), InstructionClass::Other);
    match operation {
        Operation::SetConstant { register, .. } | Operation::ReadFpcr { register } => {
            flow.outputs = get_data_locations(register);
        }
        Operation::ReadThreadPointer { register } => {
            (flow.inputs, flow.outputs) = (THREAD_POINTER, get_data_locations(register));
        }
        Operation::WriteFpcr { register } | Operation::IndirectJump { register, .. } => {
            flow.inputs = get_data_locations(register);
        }
        Operation::Branch { target, condition } => {
            let condition = match condition {
                0 => BranchCondition::Equal,
                1 => BranchCondition::NotEqual,
                6 => BranchCondition::Exceptional,
                7 | 14 | 15 => BranchCondition::NotExceptional,
                _ => BranchCondition::Other,
            };
            (flow.inputs, class) = (FLAGS, InstructionClass::ConditionalBranch { target, condition });
        }
        Operation::TestAndBranch { target, register, .. } => {
            flow.inputs = get_data_locations(register);
            class = InstructionClass::ConditionalBranch { target, condition: BranchCondition::Other };
        }
        Operation::Unsupported => class = InstructionClass::Unsupported,
        _ => {}
    }
    if let Operation::Jump { is_call: true, .. } | Operation::IndirectJump { is_call: true, .. } = operation {
        (flow.constant_outputs, class) = (get_data_locations(LR), InstructionClass::Call);
    }
    let (access, length) = (DataAccess::default(), MAX_INSTRUCTION_LENGTH as u8);
    DecodedInstruction { operation, dataflow: flow, class, access, float_operands: None, length }
}

/// Returns the address and control flow of each instruction in `bytes`, which start at address `start`.
pub fn scan_control_flow(bytes: &[u8], start: u64) -> Vec<(u64, ControlFlow)> {
    const NOP: u32 = 0xd503_201f;
    const PACIASP: u32 = 0xd503_233f;
    let describe_flow = |(index, &word): (usize, &[u8; 4])| {
        let (ip, word) = (start + 4 * index as u64, u32::from_le_bytes(word));
        let flow = match decode_branch(word, ip) {
            Some(Operation::Jump { target, is_call: true }) => ControlFlow::Call(target),
            Some(Operation::Jump { target, .. }) => ControlFlow::Jump(target),
            Some(Operation::Branch { target, .. } | Operation::TestAndBranch { target, .. }) => {
                ControlFlow::Branch(target)
            }
            Some(Operation::IndirectJump { is_call: false, .. }) => ControlFlow::Stop,
            _ if word == NOP => ControlFlow::Padding,
            // `bti` in any of its forms.
            _ if word & 0xffff_ff3f == 0xd503_241f || word == PACIASP => ControlFlow::LandingPad,
            // `udf` and `brk`.
            _ if word >> 16 == 0 || word & 0xffe0_001f == 0xd420_0000 => ControlFlow::Stop,
            _ => ControlFlow::Next,
        };
        (ip, flow)
    };
    bytes.as_chunks().0.iter().enumerate().map(describe_flow).collect()
}
