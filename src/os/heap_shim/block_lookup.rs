//! Finds the live block that contains an address, in the shim's table in a running process.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::layout::{Block, Header, compute_cell_key, compute_home_index};
use crate::os::host::ProcessMemory;

/// One page of the smallest size.
const ENTRIES_PER_CHUNK: usize = 256;
const MIN_BLOCK_ALIGNMENT: u64 = 8;
/// The logarithm of the largest block that is found: 1 TiB.
const MAX_LEVEL: u32 = 40;
/// The table is at most half full, so a longer probe sequence means that it was being modified.
const MAX_PROBE_LENGTH: usize = 4096;

type Entry = [u64; 2];

#[derive(Clone, Debug, PartialEq)]
pub struct LiveBlock {
    pub range: Range<u64>,
    /// The index of its stack's node in the process's file.
    pub node: u32,
}

/// It caches what it reads, so it serves the lookups of one instant.
pub struct BlockTable {
    memory: ProcessMemory,
    address: u64,
    bits: u32,
    chunks: FxHashMap<usize, Box<[Entry; ENTRIES_PER_CHUNK]>>,
}

impl BlockTable {
    /// `None` if the process has not allocated, or its memory is inaccessible.
    pub fn open(header: &Header) -> Option<BlockTable> {
        let bits = Some(header.block_table_bits).filter(|bits| (1..MAX_LEVEL).contains(bits))?;
        let memory = ProcessMemory::open(header.pid).ok()?;
        Some(BlockTable { memory, address: header.block_table_address, bits, chunks: FxHashMap::default() })
    }

    pub fn find_block(&mut self, address: u64) -> Option<LiveBlock> {
        let last_start = address / MIN_BLOCK_ALIGNMENT * MIN_BLOCK_ALIGNMENT;
        let mut nearby_starts = (0..=1 << Block::MIN_CELL_LEVEL)
            .step_by(MIN_BLOCK_ALIGNMENT as usize)
            .filter_map(|distance| last_start.checked_sub(distance));
        if let Some(nearest) = nearby_starts.find_map(|start| self.read_block(start)) {
            return nearest.range.contains(&address).then_some(nearest);
        }
        let mut cells = (Block::MIN_CELL_LEVEL..=MAX_LEVEL).flat_map(|level| {
            (0..3).filter_map(move |distance| Some(compute_cell_key(address.checked_sub(distance << level)?, level)))
        });
        cells.find_map(|key| {
            let start = self.read_value(key)?;
            self.read_block(start).filter(|block| block.range.contains(&address))
        })
    }

    fn read_block(&mut self, start: u64) -> Option<LiveBlock> {
        let block = Block(self.read_value(start)?);
        Some(LiveBlock { range: start..start.checked_add(block.size())?, node: block.node() })
    }

    fn read_value(&mut self, key: u64) -> Option<u64> {
        let (home_index, entry_count) = (compute_home_index(key, self.bits), 1 << self.bits);
        let entries = (home_index..home_index + MAX_PROBE_LENGTH).map(|index| self.read_entry(index % entry_count));
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == key).map(|[_, value]| value)
    }

    /// An entry in a page that is not resident is vacant.
    fn read_entry(&mut self, index: usize) -> Entry {
        let chunk_index = index / ENTRIES_PER_CHUNK;
        let chunk = self.chunks.entry(chunk_index).or_insert_with(|| {
            let mut chunk = Box::new([[0; 2]; ENTRIES_PER_CHUNK]);
            let address = self.address.wrapping_add((chunk_index * size_of_val(&*chunk)) as u64);
            _ = self.memory.read_resident(address, bytemuck::cast_slice_mut(&mut chunk[..]));
            chunk
        });
        chunk[index % ENTRIES_PER_CHUNK]
    }
}
