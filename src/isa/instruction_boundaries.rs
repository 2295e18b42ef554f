//! Instruction boundaries and control flow, which are much cheaper to decode than text.

use std::fmt::Write;

use compact_str::{CompactString, format_compact};
use smallvec::SmallVec;

use super::{Instruction, InstructionSpan, Isa, aarch64, x86_64};

impl Isa {
    /// Decodes the first span of `bytes`, located at `address`. Returns `None` if its length is unknown.
    pub fn decode_span(self, bytes: &[u8], address: u64) -> Option<InstructionSpan> {
        self.create_span_decoder(bytes, address)(address)
    }

    fn create_span_decoder(self, bytes: &[u8], start: u64) -> impl FnMut(u64) -> Option<InstructionSpan> {
        let mut x86_64 = (self == Isa::X86_64).then(|| x86_64::create_span_decoder(bytes, start));
        move |address| match &mut x86_64 {
            Some(decode_at) => decode_at(address),
            None => aarch64::decode_span(&bytes[(address - start) as usize..], address),
        }
    }

    /// Returns spans that cover all of `bytes`, located at `start`. `known_starts` holds sorted instruction addresses,
    /// which no span crosses. After bytes of unknown length, decoding resumes at the next known start or branch target.
    pub fn scan_instructions(self, bytes: &[u8], start: u64, known_starts: &[u64]) -> Vec<InstructionSpan> {
        let end = start.saturating_add(bytes.len() as u64);
        let mut spans: Vec<InstructionSpan> = Vec::with_capacity(bytes.len() / 4);
        let mut known_starts =
            known_starts[known_starts.partition_point(|&address| address <= start)..].iter().copied().peekable();
        let mut branch_targets = std::collections::BTreeSet::new();
        let (mut address, mut scanned_count) = (start, 0);
        let mut decode_at = self.create_span_decoder(bytes, start);
        while address < end {
            while known_starts.next_if(|&known| known <= address).is_some() {}
            let limit = known_starts.peek().map_or(end, |&known| known.min(end));
            match decode_at(address).filter(|span| span.end() <= limit) {
                Some(span) => spans.push(span),
                None => {
                    branch_targets.extend(spans[scanned_count..].iter().filter_map(|span| span.control_flow.target()));
                    scanned_count = spans.len();
                    let next = branch_targets.range(address + 1..).next().map_or(limit, |&target| target.min(limit));
                    let create_raw_span = |address: u64| InstructionSpan {
                        address,
                        len: (next - address).min(16) as u8,
                        ..InstructionSpan::default()
                    };
                    spans.extend((address..next).step_by(16).map(create_raw_span));
                }
            }
            address = spans.last().map_or(end, InstructionSpan::end);
        }
        spans
    }

    /// Disassembles `bytes` as exactly one instruction, or as a `.byte` or `.inst` directive if that fails.
    pub fn disassemble_instruction(self, bytes: &[u8], address: u64) -> Instruction {
        let decoded =
            self.format_instruction(bytes, address).filter(|instruction| instruction.bytes.len() == bytes.len());
        decoded.unwrap_or_else(|| Instruction {
            address,
            bytes: SmallVec::from_slice(bytes),
            text: self.format_raw_bytes(bytes),
            frame: None,
        })
    }

    fn format_raw_bytes(self, bytes: &[u8]) -> CompactString {
        if let (Isa::Aarch64, Ok(word)) = (self, bytes.try_into()) {
            return format_compact!(".inst {:#010x}", u32::from_le_bytes(word));
        }
        let mut text = CompactString::const_new(".byte");
        for (index, byte) in bytes.iter().enumerate() {
            _ = write!(text, "{} {byte:#04x}", if index == 0 { "" } else { "," });
        }
        text
    }
}
