//! AArch64, as llvm-objdump, GNU objdump and capstone print it.

mod capstone;
mod operand;
mod pointer_effects;
mod span;
mod table;

pub use operand::format_register;
use operand::{LR, Operands};
pub use pointer_effects::parse_pointer_effects;
pub use span::decode_span;

use compact_str::{CompactString, format_compact};

use super::form::OperandAccess;
use super::syntax::{self, starts_with_any};
use super::{Address, ControlFlow, DecodedInstruction, OperationClass, RegisterId, RegisterSet};

/// The bytes that `dc zva` clears on every core that Linux runs on, other than the A64FX.
const ZEROED_BLOCK_SIZE: u8 = 64;

/// Splits `text` into its mnemonic and operands, dropping any symbol or comment.
fn split_instruction(text: &str) -> (&str, &str) {
    let (mnemonic, operand_text) = syntax::split_first_token(text);
    let operand_text = syntax::split_at_any(operand_text, *b"<;").0;
    let operand_text = operand_text.split_once("//").map_or(operand_text, |(operands, _)| operands);
    (mnemonic, operand_text)
}

/// Splits a trailing code address off `operand_text`. Unprefixed hexadecimal can otherwise parse as a register.
fn split_target<'t>(mnemonic: &str, operand_text: &'t str) -> (&'t str, Option<u64>) {
    let has_target = matches!(mnemonic, "b" | "bl" | "cbz" | "cbnz" | "tbz" | "tbnz" | "adr" | "adrp")
        || starts_with_any(mnemonic, &["b.", "bc."])
        || mnemonic.starts_with("ldr") && !operand_text.contains('[');
    if !has_target {
        return (operand_text, None);
    }
    let (operands, last) = operand_text.rsplit_once(',').unwrap_or(("", operand_text));
    (operands, syntax::parse_target(last.trim_ascii()))
}

/// The length and text of the instruction at the start of `bytes`.
pub fn format_instruction(bytes: &[u8], address: u64) -> Option<(usize, CompactString)> {
    let text = capstone::decode_word(bytes, address, |mnemonic, operands| match split_target(mnemonic, operands) {
        ("", Some(target)) => format_compact!("{mnemonic} {target:#x}"),
        (before, Some(target)) => format_compact!("{mnemonic} {before}, {target:#x}"),
        ("", None) => mnemonic.into(),
        _ => format_compact!("{mnemonic} {operands}"),
    })?;
    Some((4, text))
}

pub fn decode_bytes(bytes: &[u8], address: u64) -> Option<DecodedInstruction> {
    Some(DecodedInstruction { length: 4, ..capstone::decode_word(bytes, address, describe_instruction)? })
}

pub fn parse_text(text: &str) -> DecodedInstruction {
    let (mnemonic, operand_text) = split_instruction(text);
    describe_instruction(mnemonic, operand_text)
}

fn describe_instruction(mnemonic: &str, operand_text: &str) -> DecodedInstruction {
    let (operand_text, target) = split_target(mnemonic, operand_text);
    let operands = Operands::parse(operand_text);
    describe_control(mnemonic, target, &operands)
        .or_else(|| describe_block(mnemonic, operand_text))
        .or_else(|| describe_memory(mnemonic, target, &operands))
        .or_else(|| describe_data(mnemonic, operand_text, &operands))
        .unwrap_or_default()
}

fn describe_control(mnemonic: &str, target: Option<u64>, operands: &Operands) -> Option<DecodedInstruction> {
    let mut reads = operands.collect_registers(0..);
    let flow = match mnemonic {
        "b" | "b.al" | "b.nv" => ControlFlow::Jump(target?),
        "bl" => ControlFlow::Call(target?),
        "cbz" | "cbnz" | "tbz" | "tbnz" => ControlFlow::Branch(target?),
        "br" | "braa" | "brab" | "braaz" | "brabz" => ControlFlow::IndirectJump,
        "blr" | "blraa" | "blrab" | "blraaz" | "blrabz" => ControlFlow::IndirectCall,
        "ret" | "retaa" | "retab" => {
            reads.extend(operands.as_slice().is_empty().then_some(LR));
            ControlFlow::Return
        }
        "brk" | "udf" | "hlt" => {
            return Some(DecodedInstruction { control_flow: ControlFlow::Trap, ..DecodedInstruction::default() });
        }
        _ if starts_with_any(mnemonic, &["b.", "bc."]) => {
            reads.insert(RegisterId::FLAGS);
            ControlFlow::Branch(target?)
        }
        _ => return None,
    };
    let writes = matches!(flow, ControlFlow::Call(_) | ControlFlow::IndirectCall).then_some(LR).into_iter().collect();
    Some(DecodedInstruction {
        control_flow: flow,
        class: OperationClass::Alu,
        read_registers: reads,
        written_registers: writes,
        ..DecodedInstruction::default()
    })
}

/// The instructions of `memcpy` and `memset`: `cpyp [x0]!, [x1]!, x2!`, `setp [x0]!, x1!, x2` and `dc zva, x0`.
fn describe_block(mnemonic: &str, operand_text: &str) -> Option<DecodedInstruction> {
    let mut registers = syntax::split_tokens(operand_text).filter_map(operand::parse_register);
    let store = |op, base| DecodedInstruction {
        class: op,
        stores: true,
        address: Some(Address::from_base_offset(base, 0)),
        ..DecodedInstruction::default()
    };
    if mnemonic == "dc" && operand_text.contains("zva") {
        return Some(DecodedInstruction {
            access_size: ZEROED_BLOCK_SIZE,
            ..store(OperationClass::Move, registers.next()?)
        });
    }
    if !starts_with_any(mnemonic, &["cpy", "set"]) || !operand_text.starts_with('[') {
        return None;
    }
    let (destination, second, third) = (registers.next()?, registers.next()?, registers.next());
    let loads = mnemonic.starts_with("cpy");
    Some(DecodedInstruction {
        loads,
        read_registers: third.into_iter().chain([if loads { destination } else { second }]).collect(),
        written_registers: third
            .filter(|_| loads)
            .into_iter()
            .chain([destination, second, RegisterId::FLAGS])
            .collect(),
        ..store(OperationClass::Block, if loads { second } else { destination })
    })
}

fn describe_memory(mnemonic: &str, literal: Option<u64>, operands: &Operands) -> Option<DecodedInstruction> {
    const ATOMIC_OPERATIONS: &[&str] = &["add", "clr", "eor", "set", "smax", "smin", "umax", "umin"];
    let (prefix, suffix) = mnemonic.split_at_checked(2)?;
    if !matches!(prefix, "ld" | "st" | "sw" | "ca") {
        return None;
    }
    let address =
        operands.address.or(literal.map(|target| Address { offset: target as i64, scale: 1, ..Address::default() }))?;
    let is_read_modify_write = matches!(prefix, "sw" | "ca") || starts_with_any(suffix, ATOMIC_OPERATIONS);
    let is_exclusive = starts_with_any(suffix, &["x", "ax", "lx"]);
    let is_pair = starts_with_any(suffix, &["p", "np", "xp", "axp", "sp", "iapp"]) && prefix != "sw";
    let destination_indexes = 0..if is_pair { 2 } else { 1 };
    let (reads, writes) = match prefix {
        "ca" => (operands.collect_registers(0..), operands.collect_registers(destination_indexes)),
        "ld" | "sw" if is_read_modify_write => (operands.collect_registers([0]), operands.collect_registers([1])),
        "ld" if operands.as_slice().first()?.is_lane => {
            (operands.collect_registers(0..), operands.collect_registers(destination_indexes))
        }
        "ld" => {
            (operands.collect_registers(destination_indexes.end..), operands.collect_registers(destination_indexes))
        }
        _ if is_exclusive => (operands.collect_registers(1..), operands.collect_registers([0])),
        _ => (operands.collect_registers(0..), RegisterSet::default()),
    };
    let access_size = compute_access_size(mnemonic, is_pair, operands, usize::from(prefix == "st" && is_exclusive));
    Some(DecodedInstruction {
        access_size,
        is_packed: access_size >= 16 && operands.has_first_register(RegisterId::is_vector),
        class: if is_read_modify_write || is_exclusive { OperationClass::Atomic } else { OperationClass::Move },
        loads: is_read_modify_write || prefix == "ld",
        stores: is_read_modify_write || prefix == "st",
        address: Some(address),
        read_registers: reads,
        written_registers: writes,
        writeback_registers: address.base.filter(|_| operands.has_writeback).into_iter().collect(),
        ..DecodedInstruction::default()
    })
}

/// `data_index` is the index of the first operand that is transferred.
fn compute_access_size(mnemonic: &str, is_pair: bool, operands: &Operands, data_index: usize) -> u8 {
    let data = operands.as_slice().get(data_index).copied().unwrap_or_default();
    let vector_count = data.registers.iter().filter(|register| register.is_vector()).count() as u8;
    let size = match mnemonic.as_bytes() {
        _ if vector_count > 0 && (data.is_lane || mnemonic.ends_with('r') && mnemonic.contains(char::is_numeric)) => {
            data.element_size.saturating_mul(vector_count)
        }
        _ if vector_count > 0 => data.size.saturating_mul(vector_count),
        b"ldrab" => 8,
        [.., b'b'] => 1,
        [.., b'h'] => 2,
        [.., b's', b'w'] => 4,
        _ => data.size,
    };
    size.saturating_mul(if is_pair { 2 } else { 1 })
}

fn describe_data(mnemonic: &str, operand_text: &str, operands: &Operands) -> Option<DecodedInstruction> {
    if starts_with_any(mnemonic, &["prf", "."]) {
        return None;
    }
    let mut form = table::lookup_form(mnemonic, operands)?;
    // Unlike other system registers, the thread pointer is as quick to read as a general register.
    if mnemonic == "mrs" && ["tpidr", "TPIDR"].iter().any(|name| operand_text.contains(name)) {
        form.op = OperationClass::Alu;
    }
    let sources = operands.collect_registers(usize::from(form.first_access == OperandAccess::Written)..);
    let result = operands.collect_registers((form.first_access != OperandAccess::Read).then_some(0));
    let first = operands.as_slice().first().copied().unwrap_or_default();
    let has_element_size =
        matches!(mnemonic, "sdiv" | "udiv") || form.op.is_float_arithmetic() && mnemonic.starts_with('f');
    Some(DecodedInstruction {
        class: form.op,
        element_size: if has_element_size { first.element_size } else { 0 },
        is_packed: form.op != OperationClass::Move && first.size > first.element_size && !first.is_lane,
        read_registers: form.reads | sources,
        written_registers: form.writes | result,
        ..DecodedInstruction::default()
    })
}

pub fn write_normalized(text: &str, output: &mut String) {
    let (mnemonic, operand_text) = split_instruction(text);
    output.push_str(mnemonic);
    let operand_text = split_target(mnemonic, operand_text).0;
    // Stack offsets differ between builds.
    let is_stack_access = operand_text.contains("[sp") || operand_text.contains("[x29");
    for token in
        operand_text.split([' ', '\t', ',', '[', ']', '{', '}', '.', '/', '!']).filter(|token| !token.is_empty())
    {
        output.push(' ');
        match (operand::parse_register(token), syntax::parse_integer(token)) {
            (Some(_), _) => output.push_str(&token[..1]),
            (_, Some(_)) if is_stack_access => output.push('N'),
            (_, Some(value)) => syntax::write_normalized_integer(value, output),
            _ => output.push_str(token),
        }
    }
}

/// Whether `text` contains AArch64-specific syntax.
pub fn matches_syntax(text: &str) -> bool {
    let (mnemonic, operand_text) = split_instruction(text);
    // x86 also has `sp`, and its unprefixed hexadecimal addresses can equal `b0` or `d8`.
    let is_distinctive =
        |token: &str| token != "sp" && !token.starts_with(['b', 'd']) && operand::parse_register(token).is_some();
    matches!(mnemonic, "b" | "bl" | "bti" | "paciasp")
        || mnemonic.starts_with("b.")
        || operand_text.contains(", #")
        || syntax::split_tokens(syntax::split_at_any(operand_text, *b"#").0).any(is_distinctive)
}
