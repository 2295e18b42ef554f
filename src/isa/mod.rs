//! Instruction decoding and semantics. Instructions are decoded from their bytes. The text of a listing without bytes
//! is parsed instead, and both paths share one mnemonic table per instruction set.

mod aarch64;
mod decoded;
mod expression;
mod form;
mod frames;
mod instruction_boundaries;
mod syntax;
#[cfg(test)]
mod tests;
mod x86_64;

use compact_str::CompactString;
use smallvec::SmallVec;

pub use decoded::{Address, ControlFlow, DecodedInstruction, OperationClass, RegisterId, RegisterSet};
pub use expression::{Expression, PointerEffects};
pub use frames::{FrameLayout, MAX_CALL_LENGTH};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    X86_64,
    Aarch64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instruction {
    /// The ELF virtual address, as objdump prints it.
    pub address: u64,
    /// Empty if the instruction comes from a listing without bytes.
    pub bytes: SmallVec<[u8; 16]>,
    /// `mnemonic operands`, printable, in llvm-objdump's format (Intel syntax on x86).
    pub text: CompactString,
    /// The innermost source frame, as an index into the library's `frames`.
    pub frame: Option<u32>,
}

/// The extent and control flow of one instruction, or of up to 16 undecodable bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InstructionSpan {
    pub address: u64,
    pub len: u8,
    pub control_flow: ControlFlow,
    /// Whether it is a nop or trap, which linkers insert between functions.
    pub is_padding: bool,
}

impl Instruction {
    /// Whether code is missing between `self` and `next`. False if the length of `self` is unknown.
    pub fn has_gap_before(&self, next: &Instruction, isa: Option<Isa>) -> bool {
        let length = self.bytes.len().max(if isa == Some(Isa::Aarch64) { 4 } else { 0 }) as u64;
        length > 0 && next.address.wrapping_sub(self.address) != length
    }
}

impl InstructionSpan {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.len.into())
    }
}

impl Isa {
    /// The host's instruction set, or `None` if it is unsupported.
    pub const HOST: Option<Isa> = if cfg!(target_arch = "x86_64") {
        Some(Isa::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Isa::Aarch64)
    } else {
        None
    };

    /// Detects the instruction set of `text`. Returns `None` for ambiguous text such as `ret`, and for AT&T syntax.
    pub fn detect_from_text(text: &str) -> Option<Isa> {
        let is_att = syntax::split_at_any(text, *b"<").0.contains('%');
        match (x86_64::matches_syntax(text), aarch64::matches_syntax(text)) {
            (true, false) if !is_att => Some(Isa::X86_64),
            (false, true) => Some(Isa::Aarch64),
            _ => None,
        }
    }

    /// Decodes the bytes of `instruction`, or else parses its text.
    pub fn decode(self, instruction: &Instruction) -> DecodedInstruction {
        self.decode_bytes(&instruction.bytes, instruction.address).unwrap_or_else(|| DecodedInstruction {
            length: instruction.bytes.len() as u8,
            ..self.parse_text(&instruction.text)
        })
    }

    /// Decodes the first instruction of `bytes`, located at `address`. Returns `None` if the decoder rejects it.
    pub fn decode_bytes(self, bytes: &[u8], address: u64) -> Option<DecodedInstruction> {
        match self {
            _ if bytes.is_empty() => None,
            Isa::X86_64 => x86_64::decode_bytes(bytes, address),
            Isa::Aarch64 => aarch64::decode_bytes(bytes, address),
        }
    }

    /// Parses `text`, as llvm-objdump or GNU objdump prints it.
    pub fn parse_text(self, text: &str) -> DecodedInstruction {
        match self {
            Isa::X86_64 => x86_64::parse_text(text),
            Isa::Aarch64 => aarch64::parse_text(text),
        }
    }

    /// Appends the build-independent form of `text` to `output`, omitting register numbers, addresses and stack
    /// offsets.
    pub fn write_normalized(self, text: &str, output: &mut String) {
        match self {
            Isa::X86_64 => x86_64::write_normalized(text, output),
            Isa::Aarch64 => aarch64::write_normalized(text, output),
        }
    }

    /// Formats the first instruction of `bytes`, located at `address`. Returns `None` if the decoder rejects it.
    pub fn format_instruction(self, bytes: &[u8], address: u64) -> Option<Instruction> {
        let (length, text) = match self {
            Isa::X86_64 => x86_64::format_instruction(bytes, address),
            Isa::Aarch64 => aarch64::format_instruction(bytes, address),
        }?;
        Some(Instruction { address, bytes: SmallVec::from_slice(&bytes[..length]), text, frame: None })
    }

    /// The register's widest common name: `rax`, `xmm0`, `x3`, `v0`, `flags`.
    pub fn format_register(self, register: RegisterId) -> String {
        match self {
            _ if register == RegisterId::FLAGS => "flags".into(),
            Isa::X86_64 => x86_64::format_register(register),
            Isa::Aarch64 => aarch64::format_register(register),
        }
    }

    pub fn stack_pointer(self) -> RegisterId {
        match self {
            Isa::X86_64 => RegisterId(4),
            Isa::Aarch64 => RegisterId(31),
        }
    }

    /// The encoding of `syscall` or of `svc #0`.
    pub fn system_call_bytes(self) -> &'static [u8] {
        match self {
            Isa::X86_64 => &[0x0f, 0x05],
            Isa::Aarch64 => &[0x01, 0x00, 0x00, 0xd4],
        }
    }
}
