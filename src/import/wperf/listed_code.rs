//! A module's code from the text of `--disassemble`, which covers only sampled lines and has no bytes.

use super::modules::Module;
use crate::isa::{Instruction, Isa};
use crate::recording::{Frame, Function, Library};
use crate::text::escape_unprintable;

/// Reduces a virtual address to a relative one. The linker's default image bases are multiples of 1 GiB.
const RELATIVE_ADDRESS_MASK: u64 = (1 << 30) - 1;

pub fn build_library(module: &Module) -> Library {
    let mut listed = Vec::new();
    for (name, function) in &module.functions {
        for (&address, (line, text)) in &function.instructions {
            // `%` marks AT&T syntax, whose operand order would turn loads into stores.
            let text = text.as_deref().map(normalize_text).filter(|text| !text.is_empty() && !text.contains('%'));
            listed.extend(text.map(|text| (address, name, line, text)));
        }
    }
    listed.sort_unstable();
    listed.dedup_by_key(|&mut (address, ..)| address);
    let isa = listed.iter().find_map(|(.., text)| Isa::detect_from_text(text)).unwrap_or(Isa::Aarch64);
    let mut library = Library { isa: (!listed.is_empty()).then_some(isa), ..Library::default() };
    for function_entries in listed.chunk_by(|a, b| a.1 == b.1) {
        let (start, name, ..) = function_entries[0];
        let mut instructions = Vec::new();
        for line_entries in function_entries.chunk_by(|a, b| a.2 == b.2) {
            let ((file, line), frame) = (line_entries[0].2.clone(), Some(library.frames.len() as u32));
            library.frames.push(Frame { function: name.as_str().into(), file, line, caller: None });
            instructions.extend(line_entries.iter().map(|(address, .., text)| Instruction {
                address: *address,
                text: text.into(),
                frame,
                ..Instruction::default()
            }));
        }
        let end = instructions.last().map_or(start, |last| last.address) + 1;
        library.functions.push(Function { name: name.clone(), start, end, instructions });
    }
    library
}

/// Removes llvm-objdump's comment and its `<symbol+offset>`, which names the nearest export, and makes a branch target
/// relative.
fn normalize_text(text: &str) -> String {
    let is_annotation = |token: &str| token.starts_with('<') || token.starts_with("//") || token == "#";
    let tokens: Vec<&str> = text.split_whitespace().take_while(|token| !is_annotation(token)).collect();
    let parse_target = |token: &str| u64::from_str_radix(token.strip_prefix("0x")?, 16).ok();
    let text = match tokens.split_last().and_then(|(last, rest)| Some((parse_target(last)?, rest))) {
        Some((target, rest)) if target > u32::MAX.into() => {
            format!("{} {:#x}", rest.join(" "), target & RELATIVE_ADDRESS_MASK)
        }
        _ => tokens.join(" "),
    };
    escape_unprintable(text.as_bytes()).into_owned()
}
