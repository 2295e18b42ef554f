//! x86-64, in Intel syntax as llvm-objdump, GNU objdump and `format_instruction` print it.

mod decode;
mod format;
mod operand;
mod pointer_effects;
mod semantics;
mod span;
mod table;

use std::fmt::Write;

pub use decode::decode_bytes;
pub use format::format_instruction;
pub use operand::format_register;
use operand::{Operand, Operands, RBP, RSP};
pub use pointer_effects::decode_pointer_effects;
use semantics::Opcode;
pub use span::create_span_decoder;

use super::syntax::{self, starts_with_any};
use super::{Address, DecodedInstruction};

/// Splits `text` into its opcode and its operands.
fn split_instruction(mut text: &str) -> (Opcode<'_>, &str) {
    let mut opcode = Opcode { has_lock_prefix: false, has_rep_prefix: false, mnemonic: "" };
    loop {
        (opcode.mnemonic, text) = syntax::split_first_token(text);
        match opcode.mnemonic {
            "lock" => opcode.has_lock_prefix = true,
            "rep" | "repe" | "repz" | "repne" | "repnz" => opcode.has_rep_prefix = true,
            "notrack" | "bnd" | "data16" | "addr32" | "xacquire" | "xrelease" => {}
            "cs" | "ds" | "es" | "ss" | "fs" | "gs" => {}
            prefix if starts_with_any(prefix, &["rex", "{"]) => {}
            _ => return (opcode, text),
        }
    }
}

pub fn parse_text(text: &str) -> DecodedInstruction {
    let (opcode, operand_text) = split_instruction(text);
    semantics::describe_instruction(opcode, &Operands::parse(operand_text), syntax::parse_target(operand_text), |_| ())
}

pub fn write_normalized(text: &str, output: &mut String) {
    let (Opcode { has_lock_prefix, has_rep_prefix, mnemonic }, operand_text) = split_instruction(text);
    output.extend([if has_lock_prefix { "lock " } else { "" }, if has_rep_prefix { "rep " } else { "" }, mnemonic]);
    let operands = Operands::parse(operand_text);
    if mnemonic == "nop"
        || semantics::describe_control(mnemonic, syntax::parse_target(operand_text), &operands)
            .is_some_and(|decoded| decoded.control_flow.target().is_some())
    {
        return;
    }
    for operand in operands.as_slice() {
        output.push(' ');
        match *operand {
            Operand::Register(register, size) => {
                _ = write!(output, "{}{size}", if register.is_general() { 'r' } else { 'v' })
            }
            Operand::Immediate(value) => syntax::write_normalized_integer(value, output),
            Operand::Memory(Address { base, index, scale, offset }) => {
                output.push_str(if base.is_some() { "[r" } else { "[" });
                if index.is_some() {
                    _ = write!(output, "*{scale}");
                }
                // Global addresses and stack offsets differ between builds; field offsets do not.
                if base.is_some_and(|base| base != RSP && (base != RBP || offset >= 0)) {
                    output.push('+');
                    syntax::write_normalized_integer(offset, output);
                }
                output.push(']');
            }
            Operand::Other => output.push('?'),
        }
    }
}

/// Whether `text` contains x86-64-specific syntax.
pub fn matches_syntax(text: &str) -> bool {
    let (Opcode { mnemonic, .. }, operand_text) = split_instruction(text);
    let operand_text = syntax::split_at_any(operand_text, *b"#</").0;
    let is_distinctive = |token: &str| {
        token == "rip" || token.eq_ignore_ascii_case("ptr") || token != "sp" && operand::parse_register(token).is_some()
    };
    starts_with_any(mnemonic, &["j", "call", "push", "endbr"]) || syntax::split_tokens(operand_text).any(is_distinctive)
}
