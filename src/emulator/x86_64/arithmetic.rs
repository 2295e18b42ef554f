//! Executes the commonest integer instructions directly, which is faster than calling a stub.

use std::arch::asm;

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::registers::{GENERAL_COUNT, RegisterFile, is_high_byte};

#[derive(Clone, Copy)]
enum Opcode {
    Add32,
    Add64,
    Sub32,
    Sub64,
    Cmp8,
    Cmp32,
    Cmp64,
    And32,
    And64,
    Or32,
    Or64,
    Xor32,
    Xor64,
    Test8,
    Test32,
    Test64,
}

/// An instruction that sets all arithmetic flags from two integers.
#[derive(Clone, Copy)]
pub struct IntegerArithmetic {
    opcode: Opcode,
    /// The bytes of each operand: 1, 4 or 8.
    pub size: u8,
    destination: u8,
    /// `None` if the second operand is `immediate` or is in memory.
    source: Option<u8>,
    immediate: i32,
}

impl IntegerArithmetic {
    pub fn from_instruction(instruction: &Instruction) -> Option<Self> {
        use Opcode::*;
        let (byte_opcode, opcodes) = match instruction.mnemonic() {
            Mnemonic::Add => (None, [Add32, Add64]),
            Mnemonic::Sub => (None, [Sub32, Sub64]),
            Mnemonic::Cmp => (Some(Cmp8), [Cmp32, Cmp64]),
            Mnemonic::And => (None, [And32, And64]),
            Mnemonic::Or => (None, [Or32, Or64]),
            Mnemonic::Xor => (None, [Xor32, Xor64]),
            Mnemonic::Test => (Some(Test8), [Test32, Test64]),
            _ => return None,
        };
        let (left, right) = (instruction.op0_register(), instruction.op1_register());
        let size = match instruction.op0_kind() {
            _ if is_high_byte(left) || is_high_byte(right) => return None,
            // A left operand in memory is only read. Only the comparisons have a byte opcode.
            OpKind::Memory => byte_opcode.map(|_| instruction.memory_size().size())?,
            _ => left.size(),
        };
        Some(IntegerArithmetic {
            opcode: match size {
                1 => byte_opcode?,
                4 | 8 => opcodes[size / 8],
                _ => return None,
            },
            size: size as u8,
            destination: left.full_register().number() as u8,
            source: right.is_gpr().then(|| right.full_register().number() as u8),
            immediate: instruction.try_immediate(1).unwrap_or(0) as i32,
        })
    }

    #[inline(always)]
    pub fn read_source(&self, registers: &RegisterFile) -> u64 {
        self.source.map_or(self.immediate as u64, |source| registers.general[usize::from(source) % GENERAL_COUNT])
    }

    #[inline(always)]
    pub fn update_destination(&self, registers: &mut RegisterFile, right: u64) {
        registers.flags = self.compute(&mut registers.general[usize::from(self.destination) % GENERAL_COUNT], right);
    }

    /// Returns the flags.
    #[inline(always)]
    pub fn compute(&self, left: &mut u64, right: u64) -> u16 {
        let flags: u64;
        macro_rules! run_instruction {
            ($text:literal) => {
                // SAFETY: the instructions use only their operands and the flags.
                unsafe {
                    asm!($text, "lahf", "seto al",
                        inout(reg) *left, in(reg) right, out("rax") flags, options(nomem, nostack))
                }
            };
        }
        match self.opcode {
            Opcode::Add32 => run_instruction!("add {0:e}, {1:e}"),
            Opcode::Add64 => run_instruction!("add {0}, {1}"),
            Opcode::Sub32 => run_instruction!("sub {0:e}, {1:e}"),
            Opcode::Sub64 => run_instruction!("sub {0}, {1}"),
            Opcode::Cmp8 => run_instruction!("cmp {0:l}, {1:l}"),
            Opcode::Cmp32 => run_instruction!("cmp {0:e}, {1:e}"),
            Opcode::Cmp64 => run_instruction!("cmp {0}, {1}"),
            Opcode::And32 => run_instruction!("and {0:e}, {1:e}"),
            Opcode::And64 => run_instruction!("and {0}, {1}"),
            Opcode::Or32 => run_instruction!("or {0:e}, {1:e}"),
            Opcode::Or64 => run_instruction!("or {0}, {1}"),
            Opcode::Xor32 => run_instruction!("xor {0:e}, {1:e}"),
            Opcode::Xor64 => run_instruction!("xor {0}, {1}"),
            Opcode::Test8 => run_instruction!("test {0:l}, {1:l}"),
            Opcode::Test32 => run_instruction!("test {0:e}, {1:e}"),
            Opcode::Test64 => run_instruction!("test {0}, {1}"),
        }
        flags as u16
    }
}
