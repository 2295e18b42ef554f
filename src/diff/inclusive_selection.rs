//! The cost of some functions together with all that they call.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::attribution::{Profile, Row};
use crate::recording::{CodeAddress, ExecutionMode, Recording, StackId, WaitReason};
use crate::report::{NamePattern, SelectedFunction, Selection, StackCost, StackProfile};

pub struct InclusiveSelection<'p> {
    pub pattern: NamePattern,
    /// The part of each function and row whose stack contains a match.
    pub selection: Selection<'p>,
    /// The names that matched.
    pub names: Vec<&'p str>,
    /// The cost of truncated stacks without a match and of unplaced kernel time, which may belong to `selection`.
    pub truncated_count: u64,
    /// The time for which threads were blocked in a stack with a match.
    pub blocked_ns: u64,
}

impl<'p> InclusiveSelection<'p> {
    /// `stacks` must be those of `profile`.
    pub fn new(profile: &Profile, stacks: &StackProfile<'p>, pattern: &NamePattern) -> InclusiveSelection<'p> {
        let matches = stacks.match_functions(|name| pattern.matches_name(name));
        let costs: Vec<&StackCost> = stacks.iter_inclusive_costs(&matches).collect();
        let is_truncated = stacks.fold_stacks(|stack| stack == StackId::TRUNCATED, |&is_truncated, _| is_truncated);
        let get_truncated_count = |cost: &StackCost| {
            let has_unknown_callers =
                is_truncated[cost.callers.0 as usize] || stacks.get_leaf(cost).function.library.is_kernel();
            if has_unknown_callers { cost.count } else { 0 }
        };
        let matching_functions = stacks.frames.functions.iter().zip(&matches).filter(|(_, is_match)| **is_match);
        InclusiveSelection {
            pattern: pattern.clone(),
            selection: Selection::from_functions(profile, collect_functions(stacks, &costs)),
            names: matching_functions.map(|(function, _)| function.name).collect(),
            truncated_count: stacks.costs.iter().map(get_truncated_count).sum::<u64>()
                - costs.iter().copied().map(get_truncated_count).sum::<u64>(),
            blocked_ns: sum_blocked_ns(profile.recording, pattern),
        }
    }
}

/// Sums `costs`, which are sorted by leaf, by function and row.
fn collect_functions<'p>(stacks: &StackProfile<'p>, costs: &[&StackCost]) -> Vec<SelectedFunction<'p>> {
    let sum_counts = |costs: &[&StackCost]| costs.iter().map(|cost| cost.count).sum();
    let build_row =
        |costs: &[&StackCost]| Some(Row { count: sum_counts(costs), ..stacks.get_leaf(costs[0]).row?.clone() });
    let build_function = |costs: &[&StackCost]| SelectedFunction {
        profile: stacks.get_leaf(costs[0]).function,
        total: sum_counts(costs),
        rows: Cow::Owned(costs.chunk_by(|a, b| a.leaf == b.leaf).filter_map(build_row).collect()),
    };
    costs
        .chunk_by(|a, b| std::ptr::eq(stacks.get_leaf(a).function, stacks.get_leaf(b).function))
        .map(build_function)
        .collect()
}

fn sum_blocked_ns(recording: &Recording, pattern: &NamePattern) -> u64 {
    let (table, mut address_matches) = (&recording.sample_table, FxHashMap::default());
    let mut is_match = |address: CodeAddress| {
        let has_match =
            || recording.resolve_address(address).iter().any(|frame| pattern.matches_frame(recording, frame));
        *address_matches.entry(address).or_insert_with(has_match)
    };
    let is_blocked = |mode| matches!(mode, ExecutionMode::OffCpu(reason) if reason != WaitReason::Cpu);
    let rows = table.rows.iter().filter(|(key, _)| {
        let callers = key.stack.into_iter().flat_map(|stack| table.stacks.iter_addresses(stack));
        is_blocked(key.mode) && callers.chain([key.address]).any(&mut is_match)
    });
    rows.fold(0, |sum, &(_, count)| sum.saturating_add(count))
}
