//! Groups rows into findings, each at the user's nearest source line, and ranks them by saving.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::ptr;

use rustc_hash::FxHashMap;

use super::listing::find_jump_target;
use super::stacks::{FunctionId, StackFrame, StackLeaf, StackProfile, UserCosts};
use super::{compute_ratio, explain_diagnosis, suggest_fix};
use crate::attribution::{Cause, Confidence, FunctionProfile, Row, StallKind};
use crate::recording::HeapProfile;

const MAX_FINDINGS: usize = 5;
/// A finding needs either this saving or `MIN_SHARE`.
const MIN_SAVING: f64 = 0.01;
const MIN_SHARE: f64 = 0.1;
/// The kinds that belong to a whole loop, not to one instruction of it.
const LOOP_KINDS: [StallKind; 4] = [StallKind::Chain, StallKind::Bandwidth, StallKind::Throughput, StallKind::Unknown];

pub struct Finding<'p> {
    /// The name of a `StallKind` or of a wait reason.
    pub kind: &'static str,
    /// `None` for a wait.
    pub cause: Option<Cause>,
    /// The user's nearest function, which can be inlined.
    pub function: &'p str,
    /// The source file and line in `function`.
    pub location: Option<(&'p str, u32)>,
    /// The largest row, and the function whose code contains it.
    pub row: Option<(&'p FunctionProfile<'p>, &'p Row<'p>)>,
    /// The library function that holds the cost, if `function` only calls it.
    pub callee: Option<&'p str>,
    pub share: f64,
    pub saving: f64,
    pub confidence: Confidence,
    pub why: String,
    pub advice: String,
}

/// The code whose rows of one kind form one finding.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region<'p> {
    Line(&'p str, u32),
    /// The start of a loop in a function, or `None` for the rest of that function.
    Loop(FunctionId, Option<u64>),
    Program,
}

#[derive(Default)]
struct Group<'s, 'p> {
    count: u64,
    saving: f64,
    /// The count of each leaf under each of the user's frames, and whether that frame is a caller's. Only a significant
    /// group has them.
    parts: Vec<(&'s StackFrame<'p>, u32, bool, u64)>,
}

impl<'s, 'p> Group<'s, 'p> {
    fn add_part(&mut self, user_costs @ UserCosts { costs, frame, is_caller, .. }: UserCosts<'s, 'p>) {
        let (leaf, count) = (costs[0].leaf, user_costs.sum_counts());
        match self.parts.last_mut() {
            Some((last_frame, last_leaf, _, sum)) if (*last_leaf, *last_frame) == (leaf, frame) => {
                *sum = sum.saturating_add(count)
            }
            _ => self.parts.push((frame, leaf, is_caller, count)),
        }
    }
}

/// The findings of `stacks`, in no order, with shares of `total`.
pub fn collect_stall_findings<'p>(stacks: &StackProfile<'p>, total: u64) -> Vec<Finding<'p>> {
    let mut loops = FxHashMap::default();
    let (mut groups, mut indexes) = (Vec::<Group>::new(), FxHashMap::default());
    let iter_stalls = || {
        // The program cannot fix the stalls of its instrumentation.
        let is_fixable = |costs: &UserCosts| costs.leaf.function.library.name != HeapProfile::SHIM_LIBRARY_NAME;
        stacks.group_by_user_frame().filter(is_fixable).filter_map(|costs| Some((costs, costs.leaf.row?)))
    };
    let mut group_indexes = Vec::with_capacity(stacks.leaves.len());
    for (user_costs @ UserCosts { costs, leaf: leaf @ &StackLeaf { function, .. }, frame, is_caller }, row) in
        iter_stalls()
    {
        let kind = row.diagnosis.kind;
        let region = match frame.location {
            // The size of all the code that runs causes fetch stalls, so one fix covers them all.
            _ if kind == StallKind::Fetch => Region::Program,
            Some((file, line)) if is_caller || !LOOP_KINDS.contains(&kind) => Region::Line(file, line),
            _ if is_caller || compute_ratio(function.total, total) < MIN_SAVING => Region::Loop(frame.function, None),
            _ => {
                let loops = loops.entry(ptr::from_ref(function)).or_insert_with(|| list_loops(function));
                let innermost = loops.iter().find(|range| range.contains(&row.instruction.address));
                Region::Loop(stacks.frames.get_frames(leaf.site)[0].function, innermost.map(|range| *range.start()))
            }
        };
        let index = *indexes.entry((kind, region)).or_insert_with(|| {
            groups.push(Group::default());
            groups.len() - 1
        });
        group_indexes.push(index as u32);
        let group = &mut groups[index];
        group.count = group.count.saturating_add(user_costs.sum_counts());
        costs.iter().for_each(|cost| group.saving += row.saving as f64 * compute_ratio(cost.count, row.count));
    }
    let is_significant =
        |group: &Group| group.saving >= MIN_SAVING * total as f64 || compute_ratio(group.count, total) >= MIN_SHARE;
    for ((user_costs, _), index) in iter_stalls().zip(group_indexes) {
        if is_significant(&groups[index as usize]) {
            groups[index as usize].add_part(user_costs);
        }
    }
    groups.into_iter().filter_map(|group| build_finding(stacks, group, total)).collect()
}

/// Keeps the `MAX_FINDINGS` of `findings` with the largest savings, in that order.
pub fn rank_findings(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by(|a, b| {
        let by_size = b.saving.total_cmp(&a.saving).then(b.share.total_cmp(&a.share));
        by_size.then_with(|| (a.kind, a.location, a.function, &a.why).cmp(&(b.kind, b.location, b.function, &b.why)))
    });
    findings.truncate(MAX_FINDINGS);
    findings
}

/// Locates the finding at the largest line of `group`, and explains it by the largest row of that line.
fn build_finding<'p>(stacks: &StackProfile<'p>, mut group: Group<'_, 'p>, total: u64) -> Option<Finding<'p>> {
    let sum_counts = |parts: &[(_, u32, bool, u64)]| Reverse(super::sum_saturating(parts.iter().map(|part| part.3)));
    group.parts.sort_unstable();
    let line_parts = group.parts.chunk_by(|a, b| a.0 == b.0).min_by_key(|parts| sum_counts(parts))?;
    let (frame, leaf, is_caller, _) = line_parts.chunk_by(|a, b| a.1 == b.1).min_by_key(|parts| sum_counts(parts))?[0];
    let leaf = &stacks.leaves[leaf as usize];
    let row = leaf.row?;
    Some(Finding {
        kind: row.diagnosis.kind.name(),
        cause: Some(row.cause()),
        function: stacks.frames.get_function(frame.function).name,
        location: frame.location,
        row: Some((leaf.function, row)),
        callee: is_caller.then(|| leaf.function.name()),
        share: compute_ratio(group.count, total),
        saving: group.saving / total as f64,
        confidence: row.diagnosis.confidence,
        why: explain_diagnosis(&row.diagnosis),
        advice: suggest_fix(&row.diagnosis),
    })
}

/// The address range of each backward jump in `function`, shortest first.
pub fn list_loops(function: &FunctionProfile) -> Vec<RangeInclusive<u64>> {
    let code = function.function.map_or(&[][..], |function| &function.instructions);
    let find_loop = |index: usize| {
        let start = find_jump_target(function.library, code, index).filter(|&start| start <= index)?;
        Some(code[start].address..=code[index].address)
    };
    let mut loops: Vec<_> = (0..code.len()).filter_map(find_loop).collect();
    loops.sort_by_key(|range| range.end() - range.start());
    loops
}
