//! Differential tests on real code. `CW_TEST_CODE` is a colon-separated list of additional ELF files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::binary::{Bytes, Elf, Process, bytes_to_path};
use crate::isa::syntax::starts_with_any;
use crate::isa::{DecodedInstruction, Instruction, InstructionSpan, Isa};

/// Returns the paths of the C library and of the files in `CW_TEST_CODE`.
fn list_test_libraries() -> Vec<PathBuf> {
    let mapped = Process(std::process::id())
        .read_code_mappings()
        .unwrap()
        .map(|mapping| bytes_to_path(&mapping.path).to_owned());
    let extra_paths = std::env::var_os("CW_TEST_CODE");
    mapped
        .filter(|path| path.to_string_lossy().contains("/libc."))
        .chain(extra_paths.iter().flat_map(std::env::split_paths))
        .collect()
}

/// Disassembles the first `limit` instructions of `path`, deduplicated by text.
fn disassemble_file(path: &Path, limit: usize) -> (Isa, Vec<(InstructionSpan, Instruction)>) {
    let elf = Elf::parse(Bytes::map_file(path).unwrap()).unwrap();
    let (isa, text) = (elf.isa.unwrap(), elf.code_sections().into_iter().find(|(name, _)| name == b".text").unwrap().1);
    let disassemble = |span: InstructionSpan| {
        (span, isa.disassemble_instruction(elf.read_range(span.address..span.end()).unwrap(), span.address))
    };
    let spans = isa.scan_instructions(elf.read_range(text.clone()).unwrap(), text.start, &[]).into_iter().take(limit);
    let mut unique_texts = rustc_hash::FxHashSet::default();
    (isa, spans.map(disassemble).filter(|(_, instruction)| unique_texts.insert(instruction.text.clone())).collect())
}

/// The first mismatch for each mnemonic.
#[derive(Default)]
struct Mismatches(BTreeMap<String, String>);

impl Mismatches {
    fn compare<T: PartialEq + std::fmt::Debug>(&mut self, text: &str, actual: T, expected: T) {
        if actual != expected {
            let mnemonic = text.split_whitespace().next().unwrap_or_default();
            self.0
                .entry(mnemonic.into())
                .or_insert_with(|| format!("{text}\n  actual {actual:x?}\nexpected {expected:x?}\n"));
        }
    }

    fn assert_empty(self) {
        assert!(self.0.is_empty(), "{}", self.0.into_values().collect::<String>());
    }
}

/// On x86-64 this compares the mnemonic table with iced-x86's instruction info.
#[test]
fn bytes_and_text_decode_identically() {
    let (mut mismatches, mut checked_count) = (Mismatches::default(), 0);
    let files = list_test_libraries()
        .into_iter()
        .map(|path| (path, usize::MAX))
        .chain([(std::env::current_exe().unwrap(), 100_000)]);
    for (isa, code) in files.map(|(path, limit)| disassemble_file(&path, limit)) {
        for (span, instruction) in code {
            let (decoded, text) = (isa.decode(&instruction), &instruction.text);
            // The text has no size for the x87 environment, and the table sets the flags even in a shift by 0.
            if text.contains("env ") || text.starts_with(['s', 'r']) && text.ends_with(", 0x0") {
                continue;
            }
            mismatches.compare(text, decoded, DecodedInstruction { length: span.len, ..isa.parse_text(text) });
            mismatches.compare(text, decoded.control_flow, span.control_flow);
            checked_count += 1;
        }
    }
    mismatches.assert_empty();
    assert!(checked_count > 10_000, "{checked_count}");
}

#[test]
fn objdump_text_decodes_identically() {
    let mut mismatches = Mismatches::default();
    for path in list_test_libraries() {
        let (isa, code) = disassemble_file(&path, usize::MAX);
        let code: BTreeMap<u64, _> =
            code.into_iter().map(|(span, instruction)| (span.address, instruction.text)).collect();
        let (gnu, syntax) =
            if isa == Isa::X86_64 { ("objdump", "-Mintel") } else { ("aarch64-linux-gnu-objdump", "-w") };
        for tool in [gnu, "llvm-objdump"] {
            let output = Command::new(tool).args(["-d", "--no-show-raw-insn", syntax]).arg(&path).output();
            let output = output.unwrap_or_else(|error| panic!("cannot run {tool}: {error}"));
            let listing = String::from_utf8_lossy(&output.stdout);
            let lines = listing.lines().filter_map(|line| line.trim().split_once(':'));
            let pairs = lines.filter_map(|(address, expected)| {
                Some((code.get(&u64::from_str_radix(address, 16).ok()?)?, expected.trim()))
            });
            let comparable = pairs.filter(|(actual, expected)| is_comparable(actual) && is_comparable(expected));
            let checked_count = comparable
                .map(|(actual, expected)| {
                    mismatches.compare(expected, isa.parse_text(actual), isa.parse_text(expected))
                })
                .count();
            assert!(checked_count > code.len() / 2, "{tool}: {}", String::from_utf8_lossy(&output.stderr));
        }
    }
    mismatches.assert_empty();
}

/// False for an undecoded instruction, for a prefix that llvm-objdump prints on its own line, and for a comment that
/// lists shuffle lanes instead of a global's address.
fn is_comparable(text: &str) -> bool {
    let is_unknown = starts_with_any(text, &[".", "<unknown>", "hint", "sys\t"]);
    !(is_unknown || text == "lock" || text.contains("rip") && text.contains(" = "))
}
