//! The allocations of a `--heap` recording, by call stack.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::Serialize;

use super::{CodeAddress, StackId, StackTable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HeapCounts {
    pub allocations: u64,
    pub bytes: u64,
    /// The bytes that were live at the highest peak of any one process.
    pub peak_bytes: u64,
    /// The bytes that were live when their process exited or called `exec`.
    pub leaked_bytes: u64,
}

/// One field of `HeapCounts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeapMeasure {
    Allocations,
    #[default]
    Bytes,
    Peak,
    Leaked,
}

impl HeapMeasure {
    pub const ALL: [HeapMeasure; 4] =
        [HeapMeasure::Allocations, HeapMeasure::Bytes, HeapMeasure::Peak, HeapMeasure::Leaked];

    /// Its name in flags and tables.
    pub fn name(self) -> &'static str {
        ["allocations", "bytes", "peak", "leaked"][self as usize]
    }

    /// Its name in JSON, CSV and files.
    pub fn key(self) -> &'static str {
        ["allocations", "bytes", "peak_bytes", "leaked_bytes"][self as usize]
    }
}

impl HeapCounts {
    pub fn get(&self, measure: HeapMeasure) -> u64 {
        [self.allocations, self.bytes, self.peak_bytes, self.leaked_bytes][measure as usize]
    }

    /// The mean of one of `run_count` runs. The peak is already that of one run.
    pub fn compute_run_mean(&self, measure: HeapMeasure, run_count: usize) -> u64 {
        self.get(measure).div_ceil(if measure == HeapMeasure::Peak { 1 } else { run_count.max(1) as u64 })
    }
}

impl AddAssign for HeapCounts {
    fn add_assign(&mut self, other: HeapCounts) {
        self.allocations = self.allocations.saturating_add(other.allocations);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.peak_bytes = self.peak_bytes.saturating_add(other.peak_bytes);
        self.leaked_bytes = self.leaked_bytes.saturating_add(other.leaked_bytes);
    }
}

impl std::iter::Sum for HeapCounts {
    fn sum<I: Iterator<Item = HeapCounts>>(items: I) -> HeapCounts {
        let mut total = HeapCounts::default();
        items.for_each(|counts| total += counts);
        total
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeapProfile {
    /// The innermost call of a stack is that of the allocator.
    pub stacks: StackTable,
    pub counts: BTreeMap<StackId, HeapCounts>,
    /// The traced accesses of each instruction to the blocks of each stack. `StackId::ROOT` is outside any block.
    pub accesses: BTreeMap<(CodeAddress, StackId), u64>,
}

impl HeapProfile {
    /// The kind of a caveat which says that some allocations were not counted.
    pub const PARTIAL_CAVEAT: &str = "heap-partial";
    /// The name of the preloaded library in a recording. Its path differs in each run.
    pub const SHIM_LIBRARY_NAME: &str = "[heap-shim]";

    pub fn sum_counts(&self) -> HeapCounts {
        self.counts.values().copied().sum()
    }

    /// Keeps one copy of each stack that has counts, in a canonical order.
    pub fn normalize(&mut self) {
        self.merge_profile(HeapProfile::default());
    }

    /// Replaces the keys of `accesses`. Those that `remap` maps to `None` are removed.
    pub fn remap_accesses(&mut self, remap: impl Fn(CodeAddress, StackId) -> Option<(CodeAddress, StackId)>) {
        for ((address, stack), count) in std::mem::take(&mut self.accesses) {
            remap(address, stack).into_iter().for_each(|key| self.add_accesses(key, count));
        }
    }

    pub fn add_accesses(&mut self, key: (CodeAddress, StackId), count: u64) {
        let sum = self.accesses.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }

    /// Adds `other`, whose addresses must refer to the same libraries. Only the higher peak is kept.
    pub(super) fn merge_profile(&mut self, other: HeapProfile) {
        let shift_stack = self.stacks.append_table(other.stacks);
        let other_counts = other.counts.into_iter().map(|(stack, counts)| (shift_stack(stack), counts)).collect();
        let mut sides = [std::mem::take(&mut self.counts), other_counts];
        for ((address, stack), count) in other.accesses {
            self.add_accesses((address, shift_stack(stack)), count);
        }
        let accessed_stacks = self.accesses.keys().map(|&(_, stack)| stack);
        let new_ids = self.stacks.normalize(sides.iter().flat_map(|side| side.keys().copied()).chain(accessed_stacks));
        self.remap_accesses(|address, stack| Some((address, new_ids[stack.0 as usize])));
        for side in &mut sides {
            for (stack, counts) in std::mem::take(side) {
                *side.entry(new_ids[stack.0 as usize]).or_default() += counts;
            }
        }
        // The second element decides between equal peaks, so that the order of merging does not.
        sides.sort_by_cached_key(|side| {
            let peaks = side.iter().map(|(&stack, counts)| (stack, counts.peak_bytes)).filter(|&(_, bytes)| bytes > 0);
            (side.values().copied().sum::<HeapCounts>().peak_bytes, peaks.collect::<Vec<_>>())
        });
        let [lower, higher] = sides;
        self.counts = higher;
        for (stack, counts) in lower {
            *self.counts.entry(stack).or_default() += HeapCounts { peak_bytes: 0, ..counts };
        }
    }
}
