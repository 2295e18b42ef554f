//! The L1 and L2 data caches, and the record of the lines that traces have accessed.
//!
//! The caches persist between traces. Once warm, they miss as often on a sample of the accesses as on all of them.

use super::address_history::AddressHistory;
use super::cache::{Cache, Lookup, mix_bits};
use super::events::MemoryLevel;
use crate::cpu::MemoryHierarchy;

const LINE_TABLE_SIZE: usize = 1 << 17;
/// The low bits of a line's capture state count the traces that accessed it, and the others identify the latest.
const CAPTURE_COUNT_BITS: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum LineSource {
    L1,
    L2,
    /// The level that serves a line which was evicted from a crowded set of the level before it.
    Conflict(MemoryLevel),
    /// It was in the simulated L2 cache, and was evicted.
    Evicted,
    /// No trace has accessed it, so the hardware may hold it at any level.
    Unseen,
}

pub struct CacheHierarchy {
    caches: [Cache; 2],
    /// The logarithm of the lines in a page.
    page_shift: u32,
    /// The most recently used line of each L1 set in this trace. Another access to it changes nothing.
    recent_lines: Vec<u64>,
    /// A direct-mapped table of each line's tag, its capture state, and its latest fill time in each cache.
    lines: Vec<[u32; 4]>,
}

impl CacheHierarchy {
    pub fn new(memory: &MemoryHierarchy, line_size: u64) -> CacheHierarchy {
        let caches = [0, 1].map(|level| Cache::new(memory.caches[level].size / line_size, memory.caches[level].ways));
        CacheHierarchy {
            recent_lines: vec![u64::MAX; caches[0].set_count as usize],
            caches,
            page_shift: (memory.page_size / line_size).max(1).ilog2(),
            lines: vec![[0; 4]; LINE_TABLE_SIZE],
        }
    }

    pub fn finish_trace(&mut self) {
        self.recent_lines.fill(u64::MAX);
    }

    /// Loads `line` of process `pid`, and updates the capture counts of `history`.
    #[inline(always)]
    pub fn access_line(&mut self, line: u64, pid: u32, trace_id: u32, history: &mut AddressHistory) -> LineSource {
        let set = line as usize & (self.recent_lines.len() - 1);
        if std::mem::replace(&mut self.recent_lines[set], line) == line {
            return LineSource::L1;
        }
        self.search_caches(line, pid, trace_id, history)
    }

    fn search_caches(&mut self, line: u64, pid: u32, trace_id: u32, history: &mut AddressHistory) -> LineSource {
        let virtual_line = line ^ u64::from(pid) << 42;
        let hash = mix_bits(virtual_line);
        let [tag, capture_state, l1_fill_time, l2_fill_time] = &mut self.lines[hash as usize % LINE_TABLE_SIZE];
        let is_seen = std::mem::replace(tag, (hash >> 32) as u32 | 1) == *tag;
        let capture_count = if is_seen { *capture_state % (1 << CAPTURE_COUNT_BITS) } else { 0 };
        if let Some(count) = history.capture_counts.get_mut(capture_count as usize)
            && (!is_seen || *capture_state >> CAPTURE_COUNT_BITS != trace_id)
        {
            *count = count.saturating_add(1);
            *capture_state = trace_id << CAPTURE_COUNT_BITS | (capture_count + 1);
        }
        let [l1, l2] = &mut self.caches;
        let Some(is_l1_conflict) = fill_line(l1, virtual_line, l1_fill_time) else { return LineSource::L1 };
        // L2 is indexed by the physical address, whose page number is unknown and as good as random.
        let physical_page = mix_bits(virtual_line >> self.page_shift) >> 16;
        match fill_line(l2, physical_page << self.page_shift | line & ((1 << self.page_shift) - 1), l2_fill_time) {
            None if is_l1_conflict && is_seen => LineSource::Conflict(MemoryLevel::L2),
            None => LineSource::L2,
            Some(_) if !is_seen => LineSource::Unseen,
            Some(true) => LineSource::Conflict(MemoryLevel::LastLevel),
            Some(false) => LineSource::Evicted,
        }
    }
}

/// Loads `line` into `cache`. On a miss, updates `fill_time` and returns whether it is a conflict miss.
fn fill_line(cache: &mut Cache, line: u64, fill_time: &mut u32) -> Option<bool> {
    let Lookup::Miss { is_crowded } = cache.access_block(line) else { return None };
    let previous_fill_time = std::mem::replace(fill_time, cache.fill_count);
    Some(is_crowded && cache.would_retain(previous_fill_time))
}
