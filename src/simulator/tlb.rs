//! The two levels of data TLB.

use rustc_hash::FxHashMap;

use super::cache::{Cache, Lookup, mix_bits};
use super::events::{Delay, TraceContext};
use crate::cpu::CoreParameters;

/// The page walks that a core performs at once.
const CONCURRENT_WALKS: f32 = 4.0;
/// The traces after which page sizes are queried again, since the kernel merges and splits pages.
const PAGE_SIZE_LIFETIME: u32 = 32;
/// Beyond this many queries in that time, other regions are assumed to be like the last one.
const MAX_PAGE_SIZE_QUERIES: usize = 2048;

pub struct Tlb {
    levels: [Cache; 2],
    entry_counts: [u64; 2],
    delays: [Delay; 2],
    /// The logarithm of the page size.
    pub page_shift: u32,
    /// By process and index of the huge-page-sized region: whether it is a huge page.
    huge_regions: FxHashMap<(u32, u64), bool>,
    is_last_region_huge: bool,
}

impl Tlb {
    pub fn new(parameters: &CoreParameters) -> Tlb {
        let (entry_counts, penalties) = (parameters.memory.tlb_entries, &parameters.penalties);
        Tlb {
            levels: [Cache::new(entry_counts[0], 16), Cache::new(entry_counts[1], 8)],
            entry_counts,
            delays: [
                Delay { latency: penalties.tlb_miss, occupancy: 1.0 },
                Delay { latency: penalties.page_walk, occupancy: penalties.page_walk / CONCURRENT_WALKS },
            ],
            page_shift: parameters.memory.page_size.clamp(1 << 12, 1 << 16).ilog2(),
            huge_regions: FxHashMap::default(),
            is_last_region_huge: false,
        }
    }

    pub fn start_trace(&mut self, trace_id: u32) {
        if trace_id.is_multiple_of(PAGE_SIZE_LIFETIME) {
            self.huge_regions.clear();
        }
    }

    /// The delay of translating `address` for an instruction that accesses `page_count` pages. A page that is absent
    /// from a simulated level counts as a miss only if those pages exceed it, because traces leave the simulation cold.
    #[inline(always)]
    pub fn translate_address(&mut self, address: u64, page_count: u64, context: &TraceContext) -> Option<Delay> {
        if page_count <= self.entry_counts[0] { None } else { self.search_levels(address, page_count, context) }
    }

    fn search_levels(&mut self, address: u64, page_count: u64, context: &TraceContext) -> Option<Delay> {
        let page = mix_bits((address >> self.page_shift) ^ u64::from(context.pid) << 40);
        if self.is_huge_page(address, context) || self.levels[0].access_block(page) == Lookup::Hit {
            return None;
        }
        let needs_walk = self.levels[1].access_block(page) != Lookup::Hit && page_count > self.entry_counts[1];
        Some(self.delays[usize::from(needs_walk)])
    }

    fn is_huge_page(&mut self, address: u64, context: &TraceContext) -> bool {
        // A huge page replaces one page of 8-byte page table entries.
        let key = (context.pid, address >> (2 * self.page_shift - 3));
        if let Some(&is_huge) = self.huge_regions.get(&key) {
            return is_huge;
        }
        if self.huge_regions.len() < MAX_PAGE_SIZE_QUERIES {
            self.is_last_region_huge = (context.is_huge_page)(address);
            self.huge_regions.insert(key, self.is_last_region_huge);
        }
        self.is_last_region_huge
    }
}
