//! Cost by function for `--inline`, where an inlined function is a function of its own.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::path_tree::InclusiveCost;
use super::stacks::{StackFunction, StackProfile};
use super::sum_saturating;
use crate::attribution::CauseCounts;
use crate::recording::CodeOrigin;

pub struct InlinedFunction<'p> {
    pub function: StackFunction<'p>,
    /// Includes the library code that was inlined into it, as `causes` does.
    pub self_count: u64,
    /// Includes all that it calls.
    pub total: u64,
    pub causes: CauseCounts,
    /// The symbol that contains the largest part of it, unless that is its own.
    pub container: Option<&'p str>,
}

/// The functions of `stacks` with a cost of their own, largest first.
pub fn rank_inlined_functions<'p>(
    stacks: &StackProfile<'p>,
    inclusive_costs: &[InclusiveCost],
) -> Vec<InlinedFunction<'p>> {
    let build_entry = |(&function, cost): (&StackFunction<'p>, &InclusiveCost)| InlinedFunction {
        function,
        self_count: 0,
        total: cost.total,
        causes: CauseCounts::default(),
        container: None,
    };
    let mut entries: Vec<_> = stacks.frames.functions.iter().zip(inclusive_costs).map(build_entry).collect();
    let mut container_counts = FxHashMap::default();
    for costs in stacks.costs.chunk_by(|a, b| a.leaf == b.leaf) {
        let (leaf, leaf_count) = (stacks.get_leaf(&costs[0]), sum_saturating(costs.iter().map(|cost| cost.count)));
        let frames = stacks.frames.get_frames(leaf.site);
        // Every frame of a system library is system code, so there the innermost one counts.
        let frame = match CodeOrigin::from_library(leaf.function.library) {
            CodeOrigin::System => &frames[frames.len() - 1],
            _ => stacks.frames.find_user_frame(leaf.site),
        };
        let entry = &mut entries[frame.function.0 as usize];
        entry.self_count = entry.self_count.saturating_add(leaf_count);
        entry.causes.add_count(leaf.cause(), leaf_count);
        let count: &mut u64 = container_counts.entry((frame.function, frames[0].function)).or_default();
        *count = count.saturating_add(leaf_count);
    }
    let mut container_counts: Vec<_> = container_counts.into_iter().collect();
    container_counts.sort_unstable_by_key(|&(functions, count)| (count, functions));
    for ((function, container), _) in container_counts {
        entries[function.0 as usize].container =
            (container != function).then(|| stacks.frames.get_function(container).name);
    }
    entries.retain(|entry| entry.self_count > 0);
    entries.sort_by_key(|entry| Reverse(entry.self_count));
    entries
}
