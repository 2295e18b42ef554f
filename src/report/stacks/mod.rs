//! Cost by call stack and row. The counts of a row's stacks sum to its own count, so every stack view agrees with the
//! flat profile.

mod frames;
mod matching;
mod transfer;

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

pub use frames::{FrameTable, FunctionId, SiteId, StackFrame, StackFunction};
use matching::MatchTarget;

use super::sum_saturating;
use crate::attribution::{Cause, FunctionProfile, Profile, Row};
use crate::recording::{CodeAddress, CodeOrigin, Frame, Recording, ResolvedFrame, StackId, StackNode, StackTable};

/// A row, or the part of a function or library that has no code.
pub struct StackLeaf<'p> {
    pub function: &'p FunctionProfile<'p>,
    pub row: Option<&'p Row<'p>>,
    pub site: SiteId,
}

impl StackLeaf<'_> {
    pub fn cause(&self) -> Option<Cause> {
        self.row.map(Row::cause).or(self.function.library.is_kernel().then_some(Cause::Kernel))
    }
}

#[derive(Clone, Copy)]
pub struct StackCost {
    /// An index into `StackProfile::leaves`.
    pub leaf: u32,
    pub callers: StackId,
    pub count: u64,
}

pub struct StackProfile<'p> {
    /// If false, the `callers` of every cost are `StackId::TRUNCATED`.
    pub has_stacks: bool,
    pub frames: FrameTable<'p>,
    /// In the order of `Profile::functions` and of their rows.
    pub leaves: Vec<StackLeaf<'p>>,
    /// Sorted by leaf.
    pub costs: Vec<StackCost>,
    /// The parent and the call site of each stack, indexed by `StackId::node_index`. Extends the recording's table.
    calls: Vec<(StackId, SiteId)>,
    /// The call site of each stack whose frame is nearest in the user's code, indexed by `StackId::0`.
    user_sites: OnceLock<Vec<Option<SiteId>>>,
}

/// Consecutive costs of one leaf that have the same nearest frame in the user's code.
#[derive(Clone, Copy)]
pub struct UserCosts<'s, 'p> {
    /// Never empty.
    pub costs: &'s [StackCost],
    pub leaf: &'s StackLeaf<'p>,
    pub frame: &'s StackFrame<'p>,
    /// Whether `frame` is a caller's.
    pub is_caller: bool,
}

impl UserCosts<'_, '_> {
    pub fn sum_counts(&self) -> u64 {
        sum_saturating(self.costs.iter().map(|cost| cost.count))
    }
}

impl<'p> StackProfile<'p> {
    pub fn new(profile: &'p Profile<'p>) -> StackProfile<'p> {
        let recording = profile.recording;
        let has_stacks = recording.sample_table.has_stacks();
        let list_samples = || {
            let (mut samples, new_nodes) =
                if has_stacks { transfer::collect_samples(profile) } else { Default::default() };
            samples.retain(|sample| sample.count > 0.0);
            samples.sort_by_key(|sample| (sample.function, sample.address, sample.cause_weights, sample.stack));
            (samples, new_nodes)
        };
        let intern_calls = || StackProfile::from_stack_table(recording, &recording.sample_table.stacks);
        let ((samples, new_nodes), mut stacks) =
            if has_stacks { rayon::join(list_samples, intern_calls) } else { (list_samples(), intern_calls()) };
        stacks.append_calls(recording, &new_nodes);

        let StackProfile { frames, leaves, costs, .. } = &mut stacks;
        leaves.reserve_exact(profile.functions.iter().map(|function| function.rows.len() + 1).sum());
        costs.reserve(leaves.capacity());
        let library_indexes: FxHashMap<&str, u32> =
            recording.libraries.iter().map(|library| &*library.name).zip(0..).collect();
        let mut remaining_samples = &samples[..];
        for (function, index) in profile.functions.iter().zip(0..) {
            let (first_leaf, library) = (leaves.len(), library_indexes.get(&*function.library.name).copied());
            let (mut targets, mut previous) = (Vec::new(), None);
            for (row, line, count) in list_leaves(function) {
                let site = match row.zip(library) {
                    Some((row, library)) => {
                        let address = row.instruction.address;
                        // A call site has its own record of its frames.
                        let is_call_site =
                            function.library.call_sites.binary_search_by_key(&address, |site| site.address).is_ok();
                        let site = match previous {
                            Some((frame, site)) if frame == row.instruction.frame && !is_call_site => {
                                // Only an export reads a site's address.
                                if has_stacks || recording.metadata.is_windowsperf() {
                                    frames.copy_site(site, address)
                                } else {
                                    site
                                }
                            }
                            _ => frames.intern_address(recording, CodeAddress { library, address }),
                        };
                        previous = (!is_call_site).then_some((row.instruction.frame, site));
                        site
                    }
                    None => push_function_site(frames, function, line),
                };
                leaves.push(StackLeaf { function, row, site });
                targets.push(MatchTarget { cause: row.map(Row::cause), count });
            }
            let own_samples;
            (own_samples, remaining_samples) =
                remaining_samples.split_at(remaining_samples.partition_point(|sample| sample.function == index));
            matching::match_samples(own_samples, &targets, |target, callers, count| {
                costs.push(StackCost { leaf: (first_leaf + target) as u32, callers, count })
            });
        }
        StackProfile { has_stacks, ..stacks }
    }

    /// A profile of the stacks in `table`, with no costs.
    pub fn from_stack_table(recording: &'p Recording, table: &StackTable) -> StackProfile<'p> {
        let mut stacks = StackProfile {
            has_stacks: true,
            frames: FrameTable::new(),
            leaves: Vec::new(),
            costs: Vec::new(),
            calls: Vec::new(),
            user_sites: OnceLock::new(),
        };
        stacks.append_calls(recording, &table.nodes);
        stacks
    }

    fn append_calls(&mut self, recording: &'p Recording, nodes: &[StackNode]) {
        self.calls.reserve_exact(nodes.len());
        self.calls.extend(nodes.iter().map(|node| (node.parent, self.frames.intern_address(recording, node.address))));
    }

    pub fn get_leaf(&self, cost: &StackCost) -> &StackLeaf<'p> {
        &self.leaves[cost.leaf as usize]
    }

    /// The parent and the call site of `stack`, or `None` for `ROOT` and `TRUNCATED`.
    pub fn get_call(&self, stack: StackId) -> Option<(StackId, SiteId)> {
        Some(self.calls[stack.node_index()?])
    }

    /// Computes one value for each stack from that of its parent and from its innermost call site. The result is
    /// indexed by `StackId::0`.
    pub fn fold_stacks<T>(&self, get_empty: impl Fn(StackId) -> T, mut extend: impl FnMut(&T, SiteId) -> T) -> Vec<T> {
        let mut values = vec![get_empty(StackId::ROOT), get_empty(StackId::TRUNCATED)];
        values.reserve_exact(self.calls.len());
        for &(parent, site) in &self.calls {
            values.push(extend(&values[parent.0 as usize], site));
        }
        values
    }

    /// Whether each function's name or one of its aliases satisfies `predicate`, indexed by `FunctionId`.
    pub fn match_functions(&self, predicate: impl Fn(&str) -> bool) -> Vec<bool> {
        let is_match = |function: &StackFunction| {
            predicate(function.name) || function.aliases.iter().any(|alias| predicate(alias))
        };
        self.frames.functions.iter().map(is_match).collect()
    }

    /// The costs with a frame in one of the `matches`, which `match_functions` returns.
    pub fn iter_inclusive_costs(&self, matches: &[bool]) -> impl Iterator<Item = &StackCost> {
        let is_match = move |site| self.frames.get_frames(site).iter().any(|frame| matches[frame.function.0 as usize]);
        let has_match = self.fold_stacks(|_| false, |&has_match, site| has_match || is_match(site));
        self.costs.iter().filter(move |cost| has_match[cost.callers.0 as usize] || is_match(self.get_leaf(cost).site))
    }

    /// The cost of the functions whose name satisfies `predicate` and of all that they call. A sample counts once.
    pub fn sum_inclusive(&self, predicate: impl Fn(&str) -> bool) -> u64 {
        sum_saturating(self.iter_inclusive_costs(&self.match_functions(predicate)).map(|cost| cost.count))
    }

    /// All costs in order, grouped by their leaf and by their frame that is nearest in the user's code.
    pub fn group_by_user_frame(&self) -> impl Iterator<Item = UserCosts<'_, 'p>> {
        self.costs.chunk_by(|a, b| a.leaf == b.leaf).flat_map(move |mut remaining| {
            let leaf = self.get_leaf(&remaining[0]);
            let own = self.frames.find_user_frame(leaf.site);
            let has_best_rank = own.rank() == (CodeOrigin::User, false);
            let user_sites = (!has_best_rank).then(|| self.user_sites.get_or_init(|| self.find_user_sites()));
            let get_site = move |cost: &StackCost| user_sites?[cost.callers.0 as usize];
            std::iter::from_fn(move || {
                let site = get_site(remaining.first()?);
                let costs =
                    remaining.split_off(..remaining.iter().take_while(|cost| get_site(cost) == site).count())?;
                let caller =
                    site.map(|site| self.frames.find_user_frame(site)).filter(|caller| caller.rank() < own.rank());
                Some(UserCosts { costs, leaf, frame: caller.unwrap_or(own), is_caller: caller.is_some() })
            })
        })
    }

    fn find_user_sites(&self) -> Vec<Option<SiteId>> {
        let site_count = self.calls.iter().map(|(_, site)| site.0 + 1).max().unwrap_or(0);
        let ranks: Vec<_> = (0..site_count).map(|site| self.frames.find_user_frame(SiteId(site)).rank()).collect();
        let get_rank = |site: SiteId| ranks[site.0 as usize];
        self.fold_stacks(
            |_| None,
            |&outer: &Option<SiteId>, site| outer.filter(|&outer| get_rank(outer) < get_rank(site)).or(Some(site)),
        )
    }
}

/// Each row of `function` with its count, then each line count, and then the count that has neither. Omits counts of 0.
fn list_leaves<'p>(
    function: &'p FunctionProfile<'p>,
) -> impl Iterator<Item = (Option<&'p Row<'p>>, Option<&'p Frame>, u64)> {
    let rows = function.rows.iter().map(|row| (Some(row), None, row.count));
    let located = rows.chain(function.line_counts.iter().map(|&(line, count)| (None, Some(line), count)));
    let remainder = function.total.saturating_sub(sum_saturating(located.clone().map(|(.., count)| count)));
    located.chain([(None, None, remainder)]).filter(|&(.., count)| count > 0)
}

fn push_function_site<'p>(
    frames: &mut FrameTable<'p>,
    function: &'p FunctionProfile<'p>,
    line: Option<&'p Frame>,
) -> SiteId {
    let (name, start) = function.function.map_or((function.library.file_name(), 0), |code| (&code.name, code.start));
    let location = line.map(|frame| (&*frame.file, frame.line));
    let frame = ResolvedFrame { function: name, function_start: CodeAddress::default(), location, is_inlined: false };
    frames.push_site(function.library, start, [frame])
}
