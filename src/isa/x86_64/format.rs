//! Disassembly with iced-x86, in llvm-objdump's format.

use std::cell::RefCell;
use std::fmt::Write;

use compact_str::CompactString;
use iced_x86::{
    Code, Decoder, DecoderOptions, Formatter, FormatterOutput, FormatterTextKind, IntelFormatter, MemorySizeOptions,
    Mnemonic, OpKind,
};

thread_local! {
    static FORMATTER: RefCell<IntelFormatter> = RefCell::new(create_formatter());
}

fn create_formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_space_between_memory_add_operators(true);
    options.set_scale_before_index(true);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_memory_size_options(MemorySizeOptions::Always);
    options.set_rip_relative_addresses(true);
    formatter
}

struct TextOutput(CompactString);

impl FormatterOutput for TextOutput {
    fn write(&mut self, text: &str, _: FormatterTextKind) {
        self.0.push_str(text);
    }
}

/// The length and text of the instruction at the start of `bytes`.
pub fn format_instruction(bytes: &[u8], address: u64) -> Option<(usize, CompactString)> {
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    if instruction.is_invalid() {
        return None;
    }
    let mut text = TextOutput(CompactString::default());
    FORMATTER.with_borrow_mut(|formatter| {
        let is_unsigned = instruction.op_kinds().any(|kind| kind == OpKind::Immediate32)
            || instruction.op_kinds().any(|kind| kind == OpKind::Immediate8) && instruction.op_count() > 2;
        formatter.options_mut().set_signed_immediate_operands(!is_unsigned);
        formatter.format(&instruction, &mut text);
    });
    let mut text = text.0;
    if instruction.code() == Code::Mov_r64_imm64
        && let Some(mnemonic) = text.find("mov")
    {
        text.insert_str(mnemonic + 3, "abs");
    } else if instruction.mnemonic() == Mnemonic::Nop {
        text = if text.starts_with("xchg") { "nop" } else { text.split(',').next().unwrap_or_default() }.into();
    } else if let Some((_, branch)) = text.split_once("-taken ") {
        text = branch.into();
    } else if text.starts_with('f') && text.contains('[') {
        text = text.replace(" st, ", " ").replace(", st", "").into();
    } else if instruction.has_op_mask() {
        // iced-x86 formats the mask of a gather or scatter as a separate operand.
        let mask = instruction.op_mask().number();
        if instruction.is_vsib() {
            text = text.replace(&format!(", k{mask},"), &format!("{{k{mask}}},")).into();
        }
        text = text.replace("{k", " {k").replace("{z}", " {z}").into();
    }
    if instruction.is_ip_rel_memory_operand() {
        _ = write!(text, " # {:#x}", instruction.ip_rel_memory_address());
    }
    Some((instruction.len(), text))
}
