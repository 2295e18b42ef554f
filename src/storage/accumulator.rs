//! Sums sample rows by code address, in little more memory than the result needs. A `HashMap` and the list built from
//! it would need three times as much.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::recording::{CodeAddress, EventRole, SampleCounts};

/// Rows are looked up in batches, so that their cache misses overlap instead of each stalling the parser.
const BATCH_SIZE: usize = 512;

#[derive(Default)]
pub struct SampleAccumulator {
    entries: Vec<(CodeAddress, SampleCounts)>,
    /// The length of the prefix of `entries` that arrived in address order. A file lists each event's addresses in
    /// order, so most rows are found there without a hash table.
    sorted_count: usize,
    /// The index in that prefix at which the next row is expected.
    cursor: usize,
    /// The indexes of the other `entries`, hashed by code address.
    entry_indexes: HashTable<u32>,
    pending_rows: Vec<(CodeAddress, EventRole, u64)>,
}

impl SampleAccumulator {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.pending_rows.is_empty()
    }

    /// The caller must ensure that no sum overflows.
    #[inline]
    pub fn add(&mut self, code_address: CodeAddress, role: EventRole, count: u64) {
        if self.pending_rows.is_empty()
            && self.sorted_count == self.entries.len()
            && self.entries.last().is_none_or(|&(last, _)| last < code_address)
        {
            self.entries.push((code_address, SampleCounts::default()));
            (self.cursor, self.sorted_count) = (self.sorted_count, self.entries.len());
        }
        let sorted = &mut self.entries[..self.sorted_count];
        let index = match sorted.get(self.cursor) {
            Some(&(expected, _)) if expected == code_address => Ok(self.cursor),
            _ => sorted.binary_search_by_key(&code_address, |&(code_address, _)| code_address),
        };
        if let Ok(index) = index {
            sorted[index].1[role] += count;
            self.cursor = index + 1;
            return;
        }
        self.pending_rows.push((code_address, role, count));
        if self.pending_rows.len() == BATCH_SIZE {
            self.flush_rows();
        }
    }

    /// Returns the sums, sorted by code address.
    pub fn finish(mut self) -> Vec<(CodeAddress, SampleCounts)> {
        self.flush_rows();
        self.entries.sort_unstable_by_key(|&(code_address, _)| code_address);
        self.entries
    }

    fn flush_rows(&mut self) {
        let entries = &mut self.entries;
        for (code_address, role, count) in self.pending_rows.drain(..) {
            let hash = FxBuildHasher.hash_one(code_address);
            if let Some(&index) = self.entry_indexes.find(hash, |&index| entries[index as usize].0 == code_address) {
                entries[index as usize].1[role] += count;
            } else {
                let rehash = |&index: &u32| FxBuildHasher.hash_one(entries[index as usize].0);
                self.entry_indexes.insert_unique(hash, entries.len() as u32, rehash);
                let mut counts = SampleCounts::default();
                counts[role] = count;
                entries.push((code_address, counts));
            }
        }
    }
}
