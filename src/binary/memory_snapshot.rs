//! A copy of one version of a process's generated code.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::isa::{ControlFlow, Instruction, InstructionSpan, Isa};

pub const BLOCK_SIZE: usize = 1024;
const MAX_INSTRUCTION_BYTES: usize = 15;

pub type BlockBytes = [u8; BLOCK_SIZE];

#[derive(Clone)]
struct Block {
    bytes: BlockBytes,
    /// Whether each byte belongs to an instruction that is known to be in use. Such a byte is never replaced.
    is_pinned: [bool; BLOCK_SIZE],
}

/// Copies of the memory around sampled addresses. They may include data, so only reachable instructions are saved.
#[derive(Default)]
pub struct MemorySnapshot(FxHashMap<u64, Box<Block>>);

/// The index of the block that contains `address`, and the offset of `address` in it.
pub fn split_address(address: u64) -> (u64, usize) {
    (address / BLOCK_SIZE as u64, address as usize % BLOCK_SIZE)
}

impl MemorySnapshot {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The lowest captured address.
    pub fn start(&self) -> Option<u64> {
        self.0.keys().min().map(|block| block * BLOCK_SIZE as u64)
    }

    pub fn memory_size(&self) -> usize {
        self.0.len() * size_of::<Block>()
    }

    pub fn get_block(&self, index: u64) -> Option<&BlockBytes> {
        Some(&self.0.get(&index)?.bytes)
    }

    /// Stores `bytes` as block `index`, except where it is pinned.
    pub fn update_block(&mut self, index: u64, bytes: &BlockBytes) {
        let block = self.0.entry(index).or_insert_with(|| Box::new(Block { bytes: *bytes, is_pinned: [false; _] }));
        let stored_lines = block.bytes.as_chunks_mut::<32>().0.iter_mut().zip(block.is_pinned.as_chunks::<32>().0);
        for ((stored, is_pinned), line) in stored_lines.zip(bytes.as_chunks::<32>().0) {
            // Runtimes overwrite freed code with a fill byte. The old bytes may be the rest of a sampled function.
            if stored != line && *line != [line[0]; 32] {
                *stored = std::array::from_fn(|offset| if is_pinned[offset] { stored[offset] } else { line[offset] });
            }
        }
    }

    /// Sets the byte at `address` permanently. Its block must be present.
    pub fn pin_byte(&mut self, address: u64, byte: u8) {
        let (index, offset) = split_address(address);
        if let Some(block) = self.0.get_mut(&index) {
            (block.bytes[offset], block.is_pinned[offset]) = (byte, true);
        }
    }

    pub fn get_pinned_byte(&self, address: u64) -> Option<u8> {
        let (index, offset) = split_address(address);
        self.0.get(&index).filter(|block| block.is_pinned[offset]).map(|block| block.bytes[offset])
    }

    /// Up to `length` bytes at `address`.
    pub fn read_bytes(&self, address: u64, length: usize) -> SmallVec<[u8; 16]> {
        let (index, offset) = split_address(address);
        let Some(block) = self.get_block(index) else { return SmallVec::new() };
        let mut bytes = SmallVec::from_slice(&block[offset..BLOCK_SIZE.min(offset + length)]);
        if bytes.len() < length
            && let Some(next) = self.get_block(index + 1)
        {
            bytes.extend_from_slice(&next[..BLOCK_SIZE.min(length - bytes.len())]);
        }
        bytes
    }

    /// The sorted instructions in `range` that are reachable from the instruction addresses `known_starts`.
    pub fn find_reachable_spans(&self, isa: Isa, known_starts: &[u64], range: Range<u64>) -> Vec<InstructionSpan> {
        let mut spans = BTreeMap::<u64, InstructionSpan>::new();
        let mut queue: VecDeque<u64> = known_starts.iter().copied().collect();
        while let Some(address) = queue.pop_front() {
            if spans.contains_key(&address) {
                continue;
            }
            let bytes = self.read_bytes(address, MAX_INSTRUCTION_BYTES);
            let Some(span) =
                isa.decode_span(&bytes, address).filter(|_| range.contains(&address) && !bytes.starts_with(&[0, 0]))
            else {
                continue;
            };
            let previous = spans.range(..span.end()).next_back();
            if span.end() > range.end || previous.is_some_and(|(_, other)| other.end() > address) {
                continue;
            }
            spans.insert(address, span);
            match span.control_flow {
                ControlFlow::FallThrough | ControlFlow::IndirectCall | ControlFlow::Call(_) => {
                    queue.push_back(span.end())
                }
                ControlFlow::Branch(target) => queue.extend([span.end(), target]),
                ControlFlow::Jump(target) => queue.push_back(target),
                ControlFlow::IndirectJump | ControlFlow::Return | ControlFlow::Trap => {}
            }
        }
        spans.into_values().collect()
    }

    pub fn disassemble_reachable(&self, isa: Isa, known_starts: &[u64], range: Range<u64>) -> Vec<Instruction> {
        let disassemble = |span: InstructionSpan| {
            isa.disassemble_instruction(&self.read_bytes(span.address, span.len.into()), span.address)
        };
        self.find_reachable_spans(isa, known_starts, range).into_iter().map(disassemble).collect()
    }
}
