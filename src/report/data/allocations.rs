//! The allocation sites of the blocks that an instruction accesses, under `--heap`.

use std::collections::BTreeMap;

use super::Access;
use crate::recording::{StackId, file_name};
use crate::report::heap::{HeapReport, HeapSite};
use crate::report::{compute_ratio, sum_saturating};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocation<'p> {
    /// Outermost first.
    pub stack: Vec<&'p str>,
    /// The index in `stack` of the user's nearest frame, and its source line.
    pub user_index: usize,
    pub location: Option<(&'p str, u32)>,
}

impl Allocation<'_> {
    /// The source line, or else the function.
    pub fn format_site(&self) -> String {
        match self.location {
            Some((file, line)) => format!("{}:{line}", file_name(file)),
            None => self.stack.get(self.user_index).copied().unwrap_or_default().into(),
        }
    }
}

pub struct AllocationIndex<'a, 'p> {
    heap: Option<&'a HeapReport<'p>>,
    /// Indexed by `StackId::0`.
    sites: Vec<HeapSite<'p>>,
}

impl<'a, 'p> AllocationIndex<'a, 'p> {
    pub fn new(heap: Option<&'a HeapReport<'p>>) -> Self {
        AllocationIndex { heap, sites: heap.map(HeapReport::list_stack_sites).unwrap_or_default() }
    }

    /// Divides the count of `access` in proportion to its traced accesses. `None` stands for memory outside the heap.
    pub fn split_count(&self, access: &Access) -> Vec<(Option<Allocation<'p>>, u64)> {
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        if let Some((report, profile)) = self.heap.zip(access.recording.heap.as_ref())
            && let Some(address) = access.find_code_address()
        {
            for (&(_, stack), &count) in profile.accesses.range((address, StackId::ROOT)..=(address, StackId(u32::MAX)))
            {
                let site = &self.sites[stack.0 as usize];
                let allocation = site.user_frame.map(|frame| {
                    let (stack, user_index) = report.describe_stack(site);
                    Allocation { stack, user_index, location: frame.location }
                });
                let sum = counts.entry(allocation).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        let total = sum_saturating(counts.values().copied());
        if total == 0 {
            return vec![(None, access.row.count)];
        }
        let scale = |count| (access.row.count as f64 * compute_ratio(count, total)) as u64;
        counts.into_iter().map(|(allocation, count)| (allocation, scale(count))).collect()
    }
}
