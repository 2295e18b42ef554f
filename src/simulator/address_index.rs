//! A map from code addresses to instruction indexes. Consecutive instructions share a block, so that a path through new
//! code takes one cache miss for each block, where a hash table would take one for each instruction.

use rustc_hash::FxHashMap;

use crate::recording::CodeAddress;

const BLOCK_SIZE: u64 = 64;
const NO_INDEX: u32 = u32::MAX;

#[derive(Default)]
pub struct AddressIndex {
    /// Indexes into `blocks`, by start address.
    block_indexes: FxHashMap<CodeAddress, u32>,
    blocks: Vec<[u32; BLOCK_SIZE as usize]>,
}

/// The start of the block of `address`, and the offset in it.
fn split_address(address: CodeAddress) -> (CodeAddress, usize) {
    let offset = address.address % BLOCK_SIZE;
    (CodeAddress { address: address.address - offset, ..address }, offset as usize)
}

impl AddressIndex {
    #[inline]
    pub fn get(&self, address: CodeAddress) -> Option<u32> {
        let (start, offset) = split_address(address);
        Some(self.blocks[*self.block_indexes.get(&start)? as usize][offset]).filter(|&index| index != NO_INDEX)
    }

    #[inline]
    pub fn insert(&mut self, address: CodeAddress, index: u32) {
        let (start, offset) = split_address(address);
        let block_index = *self.block_indexes.entry(start).or_insert_with(|| {
            self.blocks.push([NO_INDEX; _]);
            self.blocks.len() as u32 - 1
        });
        self.blocks[block_index as usize][offset] = index;
    }

    pub fn reserve_blocks(&mut self, count: usize) {
        self.block_indexes.reserve(count);
        self.blocks.reserve(count);
    }
}
