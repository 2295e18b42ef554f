//! The architecture-independent description of a decoded instruction.

use super::branch_guess::BranchCondition;
use super::dataflow::Dataflow;
use super::denormal::FloatOperands;
use super::host;

pub struct DecodedInstruction {
    pub operation: host::Operation,
    pub dataflow: Dataflow,
    pub class: InstructionClass,
    pub access: DataAccess,
    /// Set for floating-point arithmetic.
    pub float_operands: Option<FloatOperands>,
    pub length: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InstructionClass {
    Other,
    ConditionalBranch {
        target: u64,
        condition: BranchCondition,
    },
    Call,
    /// Its result is unknown, but the emulator's own timer gives a close estimate.
    TimerRead,
    /// A load from the stack protector's offset in the thread control block.
    StackGuardLoad,
    /// Its dataflow is not known.
    Unsupported,
}

/// The offset of the stack protector's guard value from the thread pointer.
pub const STACK_GUARD_OFFSET: u64 = 0x28;

/// An instruction's access to data memory.
#[derive(Clone, Copy, Default)]
pub struct DataAccess {
    /// In bytes; the element size for string, gather and scatter instructions, and 0 without an access.
    pub size: u8,
    pub is_store: bool,
    /// The offset, if the address is the stack pointer plus a constant.
    pub stack_offset: Option<i32>,
}
