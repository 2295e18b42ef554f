//! The change in each function's cost with its callees, and the callers through which it comes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::noise::{NoiseModel, compute_delta};
use super::pairing::{is_unnamed, strip_decorations};
use crate::report::{CodeOrigin, NamePattern, PathTree, StackProfile, strip_template_arguments};

/// A callee with this fraction of a function's change explains that change.
const EXPLAINED_SHARE: f64 = 0.8;
/// The number of library frames through which a change is followed to a caller in the user's code.
const MAX_LIBRARY_DEPTH: usize = 64;

/// A function, possibly inlined. Each array is `[A, B]`, and each cost is the mean per run.
pub struct InclusiveDiff<'p> {
    /// B's name, or A's if B has none.
    pub name: &'p str,
    pub costs: [f64; 2],
    /// Whether the costs differ by more than noise.
    pub is_significant: bool,
    /// The part of `costs` under each direct caller, largest change first.
    pub callers: Vec<(&'p str, [f64; 2])>,
    /// The nearest caller in the user's code through which most of the change comes.
    pub main_caller: Option<&'p str>,
    /// Whether a callee explains the change, and is at least as close to the user's code.
    pub is_explained: bool,
}

/// The counts of the functions that share a key.
struct Entry<'p> {
    name: &'p str,
    origin: CodeOrigin,
    counts: [u64; 2],
    /// Keyed by the caller's index.
    caller_counts: BTreeMap<usize, [u64; 2]>,
}

/// Returns every function, largest change first. With `roots`, stacks start at the functions that it matches.
pub fn compare_inclusive_costs<'p>(
    stacks: &[StackProfile<'p>; 2],
    roots: Option<&NamePattern>,
    noise: NoiseModel,
) -> Vec<InclusiveDiff<'p>> {
    let entries = collect_entries(stacks, roots);
    let compute_count_delta = |counts| compute_delta(noise.compute_costs(counts));
    let mut is_explained = vec![false; entries.len()];
    for entry in &entries {
        for (&caller, &counts) in &entry.caller_counts {
            let share = compute_count_delta(counts) / compute_count_delta(entries[caller].counts);
            let caller_origin = entries[caller].origin;
            is_explained[caller] |=
                share >= EXPLAINED_SHARE && (entry.origin <= caller_origin || caller_origin != CodeOrigin::User);
        }
    }
    let build_diff = |(entry, is_explained): (&Entry<'p>, bool)| {
        let (costs, is_significant) = noise.compare_counts(entry.counts);
        let mut callers: Vec<_> = entry
            .caller_counts
            .iter()
            .map(|(&caller, &counts)| (entries[caller].name, noise.compute_costs(counts)))
            .collect();
        callers.sort_by(|(_, x), (_, y)| compute_delta(*y).abs().total_cmp(&compute_delta(*x).abs()));
        let find_caller = |callee: &&Entry| {
            let compute_part = |counts: &[u64; 2]| compute_count_delta(*counts) * compute_delta(costs).signum();
            let largest = callee.caller_counts.iter().max_by(|x, y| compute_part(x.1).total_cmp(&compute_part(y.1)));
            largest.map(|(&caller, _)| &entries[caller])
        };
        let chain = std::iter::successors(find_caller(&entry), find_caller).take(MAX_LIBRARY_DEPTH);
        let main_caller = is_significant.then(|| chain.min_by_key(|caller| caller.origin)).flatten();
        let main_caller = main_caller.filter(|caller| caller.origin <= entry.origin).map(|caller| caller.name);
        InclusiveDiff { name: entry.name, costs, is_significant, callers, main_caller, is_explained }
    };
    let is_sampled = |(entry, _): &(&Entry, bool)| entry.counts != [0; 2];
    // The name of code without a symbol is its address, which identifies it only within one build.
    let is_comparable = |(entry, _): &(&Entry, bool)| !is_unnamed(entry.name) || !entry.counts.contains(&0);
    let mut diffs: Vec<_> =
        entries.iter().zip(is_explained).filter(is_sampled).filter(is_comparable).map(build_diff).collect();
    diffs.sort_by(|x, y| compute_delta(y.costs).abs().total_cmp(&compute_delta(x.costs).abs()));
    diffs
}

fn collect_entries<'p>(stacks: &[StackProfile<'p>; 2], roots: Option<&NamePattern>) -> Vec<Entry<'p>> {
    let (mut entries, mut entry_indexes) = (Vec::new(), FxHashMap::default());
    for (side, (stacks, keys)) in stacks.iter().zip(compute_keys(stacks)).enumerate() {
        let mut indexes = Vec::new();
        for (function, key) in stacks.frames.functions.iter().zip(keys) {
            let (name, origin) = (function.name, function.origin);
            let index = *entry_indexes.entry(key).or_insert(entries.len());
            if index == entries.len() {
                entries.push(Entry { name, origin, counts: [0; 2], caller_counts: BTreeMap::new() });
            }
            (entries[index].name, entries[index].origin) = (name, origin.min(entries[index].origin));
            indexes.push(index);
        }
        let matches = roots.map(|pattern| stacks.match_functions(|name| pattern.matches_name(name)));
        let costs = PathTree::new(stacks, matches.as_deref()).summarize_functions(stacks);
        for (cost, &index) in costs.into_iter().zip(&indexes) {
            let mut external_count = cost.total;
            for (caller, count) in cost.callers {
                match indexes[caller.0 as usize] {
                    // The caller's count, which is in the same entry, already includes this call.
                    caller if caller == index => external_count = external_count.saturating_sub(count),
                    caller => entries[index].caller_counts.entry(caller).or_default()[side] += count,
                }
            }
            entries[index].counts[side] += external_count;
        }
    }
    entries
}

/// The key of each function of each side: its undecorated name, or its template's if the other side lacks that name.
pub(super) fn compute_keys<'p>(stacks: &[StackProfile<'p>; 2]) -> [Vec<Cow<'p, str>>; 2] {
    let undecorate = |name: &'p str| if is_unnamed(name) { Cow::Borrowed(name) } else { strip_decorations(name) };
    let names: [Vec<Cow<str>>; 2] = stacks
        .each_ref()
        .map(|stacks| stacks.frames.functions.iter().map(|function| undecorate(function.name)).collect());
    [0, 1].map(|side| {
        let other_names: FxHashSet<&str> = names[1 - side].iter().map(|name| &**name).collect();
        let to_key = |name: &Cow<'p, str>| match other_names.contains(&**name) {
            true => name.clone(),
            false => Cow::Owned(strip_template_arguments(name)),
        };
        names[side].iter().map(to_key).collect()
    })
}
