//! The generated code of a live process. Code that is rewritten at one address becomes a new version.
//!
//! Memory is read a few milliseconds after a sample. A sample between two reads that differ belongs to no version.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::memory_snapshot::{BLOCK_SIZE, BlockBytes, MemorySnapshot, split_address};
use super::{ChangeGuard, Process};
use crate::isa::{Isa, MAX_CALL_LENGTH};
use crate::os::clock;
use crate::os::file::read_exact_at;

/// The number of blocks copied on each side of a sampled address.
const CONTEXT_BLOCK_COUNT: u64 = 2;
/// The limit on versions of one address. Later ones are not recorded.
const MAX_VERSIONS: usize = 255;

pub type Version = u8;

#[derive(Clone, Debug)]
pub struct CodeQuery {
    pub tid: u32,
    pub address: u64,
    /// The mapping that contains `address`.
    pub region: Range<u64>,
    /// When the code ran.
    pub time_ns: u64,
    /// How long before `time_ns` the memory may have been read.
    pub max_age_ns: u64,
    /// False if `address` may instead be the last byte of a call.
    pub is_instruction_start: bool,
}

/// The memory of the thread that was read last. Opening it costs more than reading it.
#[derive(Default)]
pub struct MemoryHandle(Option<(u32, File)>);

impl MemoryHandle {
    fn open_thread(&mut self, tid: u32) -> Option<&File> {
        let current = self.0.take().filter(|&(open_tid, _)| open_tid == tid);
        self.0 = current.or_else(|| Some((tid, Process(tid).open_memory()?)));
        self.0.as_ref().map(|(_, file)| file)
    }
}

#[derive(Default)]
pub struct GeneratedCode {
    /// Indexed by `Version`.
    pub versions: Vec<MemorySnapshot>,
    /// The size of the perf map when each version of an address was first located.
    pub map_sizes: BTreeMap<(u64, Version), u64>,
    /// The number of times that known code was found changed.
    pub change_count: u64,
    blocks: FxHashMap<u64, Box<BlockState>>,
}

/// The current contents of one block of the process's memory.
struct BlockState {
    /// The version whose pinned byte is at each offset.
    byte_versions: [Option<Version>; BLOCK_SIZE],
    last_version: Version,
    verified_ns: u64,
    guard: ChangeGuard,
}

impl GeneratedCode {
    pub fn memory_size(&self) -> usize {
        self.versions.iter().map(MemorySnapshot::memory_size).sum::<usize>()
            + self.blocks.len() * size_of::<BlockState>()
    }

    /// The version that was at `address` when the memory was last read.
    pub fn get_current_version(&self, address: u64) -> Option<Version> {
        let (index, offset) = split_address(address);
        self.blocks.get(&index)?.byte_versions[offset]
    }

    /// The version that ran at `query.address`, or `None` if that is uncertain. Unknown code is copied if `can_copy`.
    pub fn locate_version(&mut self, query: &CodeQuery, memory: &mut MemoryHandle, can_copy: bool) -> Option<Version> {
        let (index, _) = split_address(query.address);
        let is_stale = |block: &BlockState| block.verified_ns.saturating_add(query.max_age_ns) < query.time_ns;
        if self.blocks.get(&index).is_some_and(|block| is_stale(block)) {
            self.read_blocks(query, memory, 0);
        }
        let version = match self.get_current_version(query.address) {
            Some(version) => version,
            None if can_copy => self.capture_code(query, memory)?,
            None => self.get_unchanged_version(index)?,
        };
        self.blocks.get(&index).is_none_or(|block| !block.guard.is_uncertain(query.time_ns)).then_some(version)
    }

    /// The version for code that cannot be copied: the first, unless its block is known to have been rewritten.
    fn get_unchanged_version(&self, index: u64) -> Option<Version> {
        self.blocks.get(&index).is_none_or(|block| !block.guard.has_changed()).then_some(0)
    }

    /// Reads the blocks within `distance` of `query.address`, and forgets the known code in and near those that changed.
    fn read_blocks(&mut self, query: &CodeQuery, memory: &mut MemoryHandle, distance: u64) -> Vec<(u64, BlockBytes)> {
        let (now_ns, (center, _)) = (clock::now_ns(), split_address(query.address));
        let Some(memory) = memory.open_thread(query.tid) else { return Vec::new() };
        let read_block = |index: u64| {
            let (start, mut bytes) = (index * BLOCK_SIZE as u64, [0; BLOCK_SIZE]);
            (query.region.contains(&start) && read_exact_at(memory, &mut bytes, start).is_ok())
                .then_some((index, bytes))
        };
        let blocks: Vec<_> = list_blocks_around(center, distance).filter_map(read_block).collect();
        let changed: Vec<u64> =
            blocks.iter().filter(|(index, bytes)| self.has_changed(*index, bytes)).map(|&(index, _)| index).collect();
        for &(index, _) in &blocks {
            self.blocks.entry(index).and_modify(|block| {
                block.verified_ns = now_ns;
                block.guard.record_read(now_ns, changed.contains(&index));
            });
        }
        self.change_count += changed.len() as u64;
        for neighbor in changed.into_iter().flat_map(|index| list_blocks_around(index, CONTEXT_BLOCK_COUNT)) {
            self.blocks.entry(neighbor).and_modify(|block| block.byte_versions.fill(None));
        }
        blocks
    }

    fn has_changed(&self, index: u64, bytes: &BlockBytes) -> bool {
        let Some(block) = self.blocks.get(&index) else { return false };
        let mut start = 0;
        block.byte_versions.chunk_by(PartialEq::eq).any(|run| {
            let range = start..start + run.len();
            start = range.end;
            let known = run[0].and_then(|version| self.versions[usize::from(version)].get_block(index));
            known.is_some_and(|known| known[range.clone()] != bytes[range])
        })
    }

    /// Copies the code around `query.address` into a version that it does not contradict.
    fn capture_code(&mut self, query: &CodeQuery, memory: &mut MemoryHandle) -> Option<Version> {
        let (now_ns, (center, _)) = (clock::now_ns(), split_address(query.address));
        let blocks = self.read_blocks(query, memory, CONTEXT_BLOCK_COUNT);
        let mut live = MemorySnapshot::default();
        blocks.iter().for_each(|(index, bytes)| live.update_block(*index, bytes));
        if live.get_block(center).is_none() {
            return self.get_unchanged_version(center);
        }
        let code = list_code_bytes(&live, query);
        let version = self.select_version(&code, self.blocks.get(&center).map_or(0, |block| block.last_version))?;
        let snapshot = &mut self.versions[usize::from(version)];
        blocks.iter().for_each(|(index, bytes)| snapshot.update_block(*index, bytes));
        for (address, byte) in code {
            snapshot.pin_byte(address, byte);
            let (index, offset) = split_address(address);
            let block = self.blocks.entry(index).or_insert_with(|| {
                let guard = ChangeGuard::default();
                Box::new(BlockState { byte_versions: [None; _], last_version: version, verified_ns: now_ns, guard })
            });
            (block.byte_versions[offset], block.last_version) = (Some(version), version);
        }
        Some(version)
    }

    /// The compatible version that shares the most bytes with `code`, or else a new one. `preferred` wins a tie.
    fn select_version(&mut self, code: &[(u64, u8)], preferred: Version) -> Option<Version> {
        let rank_version = |(version, snapshot): (Version, &MemorySnapshot)| {
            let mut pinned =
                code.iter().filter_map(|&(address, byte)| Some(snapshot.get_pinned_byte(address)? == byte));
            let shared_count = pinned.try_fold(0, |count, is_equal| is_equal.then_some(count + 1))?;
            Some((shared_count, version == preferred, std::cmp::Reverse(version)))
        };
        let best = (0..=Version::MAX).zip(&self.versions).filter_map(rank_version).max().map(|(.., version)| version.0);
        best.or_else(|| {
            (self.versions.len() < MAX_VERSIONS).then(|| {
                self.versions.push(MemorySnapshot::default());
                (self.versions.len() - 1) as Version
            })
        })
    }
}

fn list_blocks_around(center: u64, distance: u64) -> impl Iterator<Item = u64> {
    center.saturating_sub(distance)..=center + distance
}

/// The address and value of the byte at `query.address`, and of each byte of the instructions reachable from there.
fn list_code_bytes(live: &MemorySnapshot, query: &CodeQuery) -> Vec<(u64, u8)> {
    let is_call_end = |isa: Isa| {
        let start = (query.address + 1).saturating_sub(MAX_CALL_LENGTH as u64).max(query.region.start);
        !query.is_instruction_start && isa.ends_in_call(&live.read_bytes(start, (query.address + 1 - start) as usize))
    };
    let find_spans = |isa: Isa| {
        let start = if is_call_end(isa) {
            Some(query.address + 1)
        } else {
            query.is_instruction_start.then_some(query.address)
        };
        live.find_reachable_spans(isa, start.as_slice(), query.region.clone())
    };
    let spans = Isa::HOST.map(find_spans).unwrap_or_default();
    let ranges = spans.iter().map(|span| (span.address, usize::from(span.len))).chain([(query.address, 1)]);
    ranges.flat_map(|(start, length)| (start..).zip(live.read_bytes(start, length))).collect()
}
