//! What `--fn` selects, as rows and as stacks.

use std::borrow::Cow;
use std::ptr;

use rustc_hash::FxHashSet;

use super::call_tree::CallTree;
use super::stacks::{StackLeaf, StackProfile};
use super::{NamePattern, SelectedFunction, Selection, sum_saturating};
use crate::attribution::{Profile, Row};

pub struct Scope<'p> {
    pub selection: Selection<'p>,
    /// The stacks of `selection`.
    pub stacks: StackProfile<'p>,
    /// `None` without `--fn`, or without stacks.
    pub focus: Option<Focus>,
}

/// The functions that `--fn` matches in a recording with stacks.
pub struct Focus {
    /// Indexed by `FunctionId`.
    pub matches: Vec<bool>,
    /// Whether the selection includes what they call.
    pub includes_callees: bool,
    /// Their callees, whether selected or not.
    pub tree: CallTree,
}

impl<'p> Scope<'p> {
    /// Selects the functions that `pattern` matches. Their callees are included if `include_callees` is set, or if they
    /// have no cost of their own. The result can be empty.
    pub fn new(profile: &'p Profile<'p>, pattern: Option<&NamePattern>, include_callees: bool) -> Scope<'p> {
        let mut stacks = StackProfile::new(profile);
        let Some(pattern) = pattern else {
            return Scope { selection: Selection::new(profile, None), stacks, focus: None };
        };
        let matches = stacks.match_functions(|name| pattern.matches_name(name));
        let mut selection = Selection::from_pattern(profile, pattern);
        let inclusive_costs: Vec<_> = stacks.iter_inclusive_costs(&matches).copied().collect();
        let mut focus = None;
        if stacks.has_stacks && !inclusive_costs.is_empty() {
            stacks.costs = inclusive_costs;
            let includes_callees = include_callees || selection.total == 0;
            focus = Some(Focus { tree: CallTree::from_roots(&stacks, Some(&matches)), matches, includes_callees });
        }
        if focus.as_ref().is_some_and(|focus| focus.includes_callees) {
            selection = Selection::from_functions(profile, collect_functions(&stacks));
        } else {
            retain_selected_costs(&mut stacks, &selection);
        }
        Scope { selection, stacks, focus }
    }
}

fn retain_selected_costs(stacks: &mut StackProfile, selection: &Selection) {
    let rows: FxHashSet<_> = selection.rows().map(|(_, row)| ptr::from_ref(row.instruction)).collect();
    let whole_functions = selection.functions.iter().filter(|function| function.total == function.profile.total);
    let whole_functions: FxHashSet<_> = whole_functions.map(|function| ptr::from_ref(function.profile)).collect();
    let is_selected = |leaf: &StackLeaf| match leaf.row {
        Some(row) => rows.contains(&ptr::from_ref(row.instruction)),
        None => whole_functions.contains(&ptr::from_ref(leaf.function)),
    };
    stacks.costs.retain(|cost| is_selected(&stacks.leaves[cost.leaf as usize]));
}

/// The functions of the costs in `stacks`, with each row scaled to those costs.
fn collect_functions<'p>(stacks: &StackProfile<'p>) -> Vec<SelectedFunction<'p>> {
    let mut functions: Vec<SelectedFunction> = Vec::new();
    for costs in stacks.costs.chunk_by(|a, b| a.leaf == b.leaf) {
        let (leaf, count) = (stacks.get_leaf(&costs[0]), sum_saturating(costs.iter().map(|cost| cost.count)));
        let mut function = functions
            .pop_if(|function| ptr::eq(function.profile, leaf.function))
            .unwrap_or(SelectedFunction { profile: leaf.function, total: 0, rows: Cow::default() });
        function.total = function.total.saturating_add(count);
        function.rows.to_mut().extend(leaf.row.map(|row| scale_row(row, count)));
        functions.push(function);
    }
    functions
}

fn scale_row<'p>(row: &Row<'p>, count: u64) -> Row<'p> {
    let scale = |value: u64| (u128::from(value) * u128::from(count) / u128::from(row.count)) as u64;
    let mut scaled = Row { count, raw_count: scale(row.raw_count), saving: scale(row.saving), ..row.clone() };
    scaled.counts.0 = row.counts.0.map(scale);
    scaled
}
