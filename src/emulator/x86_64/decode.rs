//! Decodes x86-64 instructions into operations.

use std::io;
use std::sync::LazyLock;

use iced_x86::{
    Code, ConditionCode, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register,
};

use super::action::{Action, GatherForm, Operation, Source, StringForm, has_memory_operand};
use super::address::AddressForm;
use super::arithmetic::IntegerArithmetic;
use super::dataflow::analyze_dataflow;
use super::registers::{ConditionTable, XSAVE_OFFSETS, is_high_byte};
use super::stub::StubCompiler;
use crate::emulator::branch_guess::BranchCondition;
use crate::emulator::control_flow::ControlFlow;
use crate::emulator::instruction::{DataAccess, DecodedInstruction, InstructionClass, STACK_GUARD_OFFSET};
use crate::emulator::stub_arena::StubArena;

pub struct Decoder {
    compiler: StubCompiler,
    info_factory: InstructionInfoFactory,
}

impl Decoder {
    pub fn new() -> io::Result<Self> {
        let mut decoder = Decoder { compiler: StubCompiler::new()?, info_factory: InstructionInfoFactory::new() };
        // The first use builds tables for a millisecond or two, which must not count against a trace's deadline.
        const VADDPS: [u8; 4] = [0xc5, 0xfc, 0x58, 0x00];
        decoder.decode_instruction(&VADDPS, 0);
        LazyLock::force(&XSAVE_OFFSETS);
        Ok(decoder)
    }

    pub fn arena(&self) -> &StubArena {
        &self.compiler.arena
    }

    pub fn decode_instruction(&mut self, bytes: &[u8], ip: u64) -> DecodedInstruction {
        let instruction = iced_x86::Decoder::with_ip(64, bytes, ip, DecoderOptions::NONE).decode();
        let action = select_integer_move(&instruction)
            .or_else(|| select_integer_arithmetic(&instruction))
            .unwrap_or_else(|| self.select_action(&instruction));
        let (dataflow, float_operands) = analyze_dataflow(&instruction, action, &mut self.info_factory);
        DecodedInstruction {
            operation: Operation {
                action,
                address: AddressForm::new(&instruction),
                constant: decode_constant(&instruction, action),
                length: instruction.len() as u8,
            },
            dataflow,
            class: classify_instruction(&instruction, action),
            access: describe_access(&instruction, action),
            float_operands,
            // Any of the bytes can be what makes an instruction invalid.
            length: if instruction.is_invalid() { bytes.len() } else { instruction.len() } as u8,
        }
    }

    fn select_action(&mut self, instruction: &Instruction) -> Action {
        use Mnemonic::*;
        let stack_increment = instruction.stack_pointer_increment();
        let destination = instruction.op0_register();
        match instruction.mnemonic() {
            Nop | Endbr64 | Pause | Rdsspq | Lfence | Sfence | Mfence | Serialize | Cld => Action::Nop,
            Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchnta | Prefetchw | Prefetch => Action::Nop,
            Clflush | Clflushopt | Clwb => Action::Nop,
            Vzeroupper => Action::ZeroUpperLanes,
            Lea if destination.size() >= 4 => {
                Action::LoadAddress { destination: destination.number() as u8, mask: get_value_mask(destination) }
            }
            Jrcxz => Action::BranchIfRcxZero,
            Jmp if instruction.is_jmp_short_or_near() || instruction.is_jmp_near_indirect() => {
                Action::Jump(Source::new(instruction))
            }
            Call if stack_increment == -8 && (instruction.is_call_near() || instruction.is_call_near_indirect()) => {
                Action::Call(Source::new(instruction))
            }
            Ret if matches!(instruction.code(), Code::Retnq | Code::Retnq_imm16) => {
                Action::Return { stack_increment: stack_increment as u32 }
            }
            Fnstcw => Action::StoreX87Control,
            Fnstsw if has_memory_operand(instruction) => Action::StoreX87Status,
            Stmxcsr | Vstmxcsr => Action::StoreMxcsr,
            Ldmxcsr | Vldmxcsr => Action::LoadMxcsr,
            Cpuid | Rdpid | Xgetbv => Action::ReadCpuState,
            Rdrand | Rdseed => Action::ReadRandom,
            Push if stack_increment == -8 && !destination.is_segment_register() => {
                Action::Push(Source::new(instruction))
            }
            Pop if destination.is_gpr64() => Action::Pop { destination: destination.number() as u8 },
            Leave if instruction.code() == Code::Leaveq => Action::Leave,
            Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq
                if instruction.op0_kind() == OpKind::MemoryESRDI && !instruction.has_segment_prefix() =>
            {
                Action::String(StringForm {
                    element_size: instruction.memory_size().size() as u8,
                    is_copy: instruction.op1_kind() != OpKind::Register,
                    is_repeated: instruction.has_rep_prefix(),
                })
            }
            Div | Idiv => self.compiler.compile_stub(instruction).map_or(Action::Unsupported, |stub| Action::Divide {
                stub,
                divisor: destination,
                is_signed: instruction.mnemonic() == Idiv,
            }),
            _ if instruction.is_jcc_short_or_near() => {
                Action::Branch(ConditionTable::new(instruction.condition_code()))
            }
            _ if instruction.is_vsib() && instruction.op_count() > 1 => {
                Action::GatherOrScatter(GatherForm::new(instruction))
            }
            _ => self.compiler.compile_stub(instruction).map_or(Action::Unsupported, Action::Compute),
        }
    }
}

fn get_value_mask(register: Register) -> u64 {
    u64::MAX >> (64 - 8 * register.size())
}

/// The action of a `mov` or `movzx` that is common enough to be worth interpreting.
fn select_integer_move(instruction: &Instruction) -> Option<Action> {
    if !matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx) {
        return None;
    }
    let (left, right) = (instruction.op0_register(), instruction.op1_register());
    let [destination, source] = [left, right].map(|register| register.full_register().number() as u8);
    let is_full_write = left.is_gpr32() || left.is_gpr64();
    Some(match (instruction.op0_kind(), instruction.op1_kind(), instruction.memory_size().size()) {
        (OpKind::Memory, OpKind::Register, 4) if right.is_gpr() => Action::Store32 { source },
        (OpKind::Memory, OpKind::Register, 8) if right.is_gpr() => Action::Store64 { source },
        (OpKind::Memory, _, size) => {
            Action::StoreImmediate { size: size as u8, value: instruction.try_immediate(1).ok()? }
        }
        _ if !is_full_write => return None,
        (_, OpKind::Memory, 1) => Action::Load8 { destination },
        (_, OpKind::Memory, 4) => Action::Load32 { destination },
        (_, OpKind::Memory, 8) => Action::Load64 { destination },
        (_, OpKind::Register, _) if right.is_gpr() && !is_high_byte(right) => {
            Action::Move { destination, source, mask: get_value_mask(right) }
        }
        _ => instruction.try_immediate(1).ok().map(|_| Action::Move { destination, source: 0, mask: 0 })?,
    })
}

fn select_integer_arithmetic(instruction: &Instruction) -> Option<Action> {
    let arithmetic = IntegerArithmetic::from_instruction(instruction)?;
    Some(match (instruction.op0_kind(), instruction.op1_kind()) {
        (OpKind::Memory, _) => Action::CompareMemory(arithmetic),
        (_, OpKind::Memory) => Action::ArithmeticFromMemory(arithmetic),
        _ => Action::Arithmetic(arithmetic),
    })
}

fn decode_constant(instruction: &Instruction, action: Action) -> u64 {
    match action {
        Action::Move { .. } => instruction.try_immediate(1).unwrap_or(0) & get_value_mask(instruction.op0_register()),
        Action::Push(Source::Constant) => instruction.try_immediate(0).unwrap_or(0),
        _ if instruction.op0_kind() == OpKind::NearBranch64 => instruction.near_branch64(),
        _ => instruction.memory_displacement64(),
    }
}

fn classify_instruction(instruction: &Instruction, action: Action) -> InstructionClass {
    let condition = match instruction.condition_code() {
        ConditionCode::e => BranchCondition::Equal,
        ConditionCode::ne => BranchCondition::NotEqual,
        ConditionCode::p | ConditionCode::o => BranchCondition::Exceptional,
        ConditionCode::np | ConditionCode::no => BranchCondition::NotExceptional,
        _ => BranchCondition::Other,
    };
    match action {
        Action::Unsupported => InstructionClass::Unsupported,
        Action::Call(_) => InstructionClass::Call,
        Action::Branch(_) | Action::BranchIfRcxZero => {
            InstructionClass::ConditionalBranch { target: instruction.near_branch64(), condition }
        }
        _ if matches!(instruction.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp) => InstructionClass::TimerRead,
        _ if instruction.segment_prefix() == Register::FS
            && instruction.memory_displacement64() == STACK_GUARD_OFFSET =>
        {
            InstructionClass::StackGuardLoad
        }
        _ => InstructionClass::Other,
    }
}

fn describe_access(instruction: &Instruction, action: Action) -> DataAccess {
    use Action::*;
    let operand_size = instruction.memory_size().size() as u8;
    let (size, is_store) = match action {
        Compute(stub) | Divide { stub, .. } => (stub.operand_size, stub.is_store),
        Load8 { .. } | Load32 { .. } | Load64 { .. } | ArithmeticFromMemory(_) | CompareMemory(_) | LoadMxcsr => {
            (operand_size, false)
        }
        Store32 { .. } | Store64 { .. } | StoreImmediate { .. } | String(_) => (operand_size, true),
        StoreX87Control | StoreX87Status | StoreMxcsr => (operand_size, true),
        GatherOrScatter(form) => (operand_size, form.is_scatter),
        Jump(Source::Memory) | Call(Source::Memory) => (8, false),
        Push(_) => (8, true),
        Pop { .. } | Leave => (8, false),
        _ => (0, false),
    };
    let is_stack_slot = instruction.memory_base() == Register::RSP && instruction.memory_index() == Register::None;
    DataAccess { size, is_store, stack_offset: is_stack_slot.then(|| instruction.memory_displacement64() as i32) }
}

/// Returns the address and control flow of each instruction in `bytes`, which start at address `start`.
pub fn scan_control_flow(bytes: &[u8], start: u64) -> Vec<(u64, ControlFlow)> {
    let describe_flow = |instruction: Instruction| {
        let target = instruction.near_branch_target();
        let flow = match (instruction.flow_control(), instruction.mnemonic()) {
            (_, Mnemonic::Nop) => ControlFlow::Padding,
            (_, Mnemonic::Endbr64) => ControlFlow::LandingPad,
            (FlowControl::ConditionalBranch, _) => ControlFlow::Branch(target),
            (FlowControl::UnconditionalBranch, _) => ControlFlow::Jump(target),
            (FlowControl::Call, _) => ControlFlow::Call(target),
            (FlowControl::Return | FlowControl::IndirectBranch, _) | (_, Mnemonic::Int3 | Mnemonic::Ud2) => {
                ControlFlow::Stop
            }
            _ => ControlFlow::Next,
        };
        (instruction.ip(), flow)
    };
    iced_x86::Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter().map(describe_flow).collect()
}
