//! The ways in which an x86-64 instruction is executed.

use iced_x86::{Instruction, OpKind, Register};

use super::address::AddressForm;
use super::arithmetic::IntegerArithmetic;
use super::registers::ConditionTable;
use super::stub_call::CompiledStub;

#[derive(Clone, Copy)]
pub struct Operation {
    pub(super) action: Action,
    pub(super) address: AddressForm,
    /// The displacement of the memory operand, or else the branch target or the immediate.
    pub(super) constant: u64,
    pub(super) length: u8,
}

/// How an instruction is executed. `u8` register fields are general register numbers, and sizes are in bytes.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Action {
    Compute(CompiledStub),
    /// `divisor` is `Register::None` for a memory operand.
    Divide {
        stub: CompiledStub,
        divisor: Register,
        is_signed: bool,
    },
    Arithmetic(IntegerArithmetic),
    /// Its right operand is in memory.
    ArithmeticFromMemory(IntegerArithmetic),
    /// `cmp` or `test` whose left operand is in memory.
    CompareMemory(IntegerArithmetic),
    Nop,
    /// Sets `destination` to `(source & mask) | Operation::constant`.
    Move {
        destination: u8,
        source: u8,
        mask: u64,
    },
    /// Extends the value with zeros.
    Load8 {
        destination: u8,
    },
    Load32 {
        destination: u8,
    },
    Load64 {
        destination: u8,
    },
    Store32 {
        source: u8,
    },
    Store64 {
        source: u8,
    },
    StoreImmediate {
        size: u8,
        value: u64,
    },
    LoadAddress {
        destination: u8,
        mask: u64,
    },
    Branch(ConditionTable),
    BranchIfRcxZero,
    Jump(Source),
    Call(Source),
    Return {
        stack_increment: u32,
    },
    Push(Source),
    Pop {
        destination: u8,
    },
    Leave,
    /// `movs` or `stos`.
    String(StringForm),
    GatherOrScatter(GatherForm),
    ZeroUpperLanes,
    /// C libraries read the control and status registers for the rounding mode and for exceptions.
    StoreX87Control,
    StoreX87Status,
    StoreMxcsr,
    LoadMxcsr,
    /// Not executed, because it is slow or specific to a core. Its results are unknown.
    ReadCpuState,
    /// Like `ReadCpuState`, but it reports success.
    ReadRandom,
    Unsupported,
}

/// The only operand of an instruction.
#[derive(Clone, Copy)]
pub enum Source {
    Constant,
    Register(u8),
    Memory,
}

impl Source {
    pub fn new(instruction: &Instruction) -> Source {
        match instruction.op0_kind() {
            OpKind::Register => Source::Register(instruction.op0_register().number() as u8),
            OpKind::Memory => Source::Memory,
            _ => Source::Constant,
        }
    }
}

#[derive(Clone, Copy)]
pub struct StringForm {
    pub element_size: u8,
    pub is_copy: bool,
    pub is_repeated: bool,
}

#[derive(Clone, Copy)]
pub struct GatherForm {
    pub is_scatter: bool,
    pub data: Register,
    pub index: Register,
    /// A vector register or a mask register.
    pub mask: Register,
    pub element_size: u8,
    pub index_size: u8,
    pub scale: u8,
}

impl GatherForm {
    pub fn new(instruction: &Instruction) -> GatherForm {
        let is_scatter = instruction.op0_kind() == OpKind::Memory;
        GatherForm {
            is_scatter,
            data: instruction.op_register(is_scatter.into()),
            index: instruction.memory_index(),
            mask: match instruction.op_mask() {
                Register::None => instruction.op2_register(),
                mask => mask,
            },
            element_size: instruction.memory_size().size() as u8,
            index_size: if instruction.is_vsib64() { 8 } else { 4 },
            scale: instruction.memory_index_scale() as u8,
        }
    }
}

pub fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}
