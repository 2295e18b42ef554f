//! Matches the functions of one build with those of the other.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::shape::ShapeInterner;
use crate::report::{SelectedFunction, strip_template_arguments};

/// Among functions with the same name and changed code, only this many of the hottest are compared.
const MAX_CANDIDATES: usize = 100;
/// The minimum similarity for pairing functions that have no symbol.
const MIN_SIMILARITY: f64 = 0.5;
/// The name prefix of a function without a symbol. The suffix is its address, which differs between builds.
const UNNAMED_PREFIX: &str = "sub_";

/// Name decorations that vary between builds: GCC and LLVM clone suffixes (mangled or demangled), Rust symbol hashes
/// and crate disambiguators, and symbol versions.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
    let clone = r"\.(?:isra|constprop|part|lto_priv|llvm|localalias|specialized|__uniq|clone)\b|\.[0-9]+\b";
    Regex::new(&format!(r"{clone}|(?:::|17)h[0-9a-f]{{16}}|\[[0-9a-f]{{8,16}}\]|@@?[A-Z][A-Z0-9_.]*$")).unwrap()
});
/// The demangler's delimiters that remain after a clone suffix is removed.
static EMPTY_CLONE_SUFFIX: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" \[clone \]| \(\)$").unwrap());

/// The part of two functions' names that must be equal.
#[derive(Clone, Copy, PartialEq)]
enum NameMatch {
    Exact,
    Undecorated,
    Template,
}

pub type Pair<'p> = [Option<&'p SelectedFunction<'p>>; 2];

/// Returns every function of both sides exactly once. The strictest matching criteria are applied first.
pub fn pair_functions<'p>(sides: [&'p [SelectedFunction<'p>]; 2]) -> Vec<Pair<'p>> {
    let mut unmatched: [Vec<&SelectedFunction>; 2] = sides.map(|side| side.iter().collect());
    let mut pairs = Vec::new();
    use NameMatch::{Exact, Template, Undecorated};
    let passes = [(true, Exact), (true, Undecorated), (false, Exact), (false, Undecorated), (false, Template)];
    for (same_library, name_match) in passes {
        if unmatched.iter().any(Vec::is_empty) {
            break;
        }
        let key = |function: &SelectedFunction<'p>| {
            let library = function.profile.library.file_name();
            let name = function.profile.function.map_or(library, |function| &function.name);
            let build = function.profile.library.build_id.as_ref().filter(|_| name_match == Exact && is_unnamed(name));
            let name = match name_match {
                Exact => Cow::Borrowed(name),
                Undecorated => strip_decorations(name),
                Template => Cow::Owned(strip_template_arguments(&strip_decorations(name))),
            };
            (same_library.then_some(library), build, name)
        };
        for mut group in group_by_key(std::mem::take(&mut unmatched), key) {
            pairs.extend(take_pairs(&mut group));
            unmatched.iter_mut().zip(group).for_each(|(unmatched, remaining)| unmatched.extend(remaining));
        }
    }
    let [only_a, only_b] = unmatched;
    pairs.extend(only_a.into_iter().map(|a| [Some(a), None]));
    pairs.extend(only_b.into_iter().map(|b| [None, Some(b)]));
    pairs
}

pub fn is_unnamed(name: &str) -> bool {
    name.strip_prefix(UNNAMED_PREFIX)
        .is_some_and(|address| address.len() > 2 && address.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

pub fn strip_decorations(name: &str) -> Cow<'_, str> {
    if is_unnamed(name) {
        return Cow::Borrowed(UNNAMED_PREFIX);
    }
    match DECORATION.replace_all(name, "") {
        Cow::Owned(stripped) => Cow::Owned(EMPTY_CLONE_SUFFIX.replace_all(&stripped, "").into_owned()),
        unchanged => unchanged,
    }
}

/// Returns the groups in order of first appearance, so that the result is independent of hash order.
fn group_by_key<T: Copy, K: Eq + std::hash::Hash>(sides: [Vec<T>; 2], key: impl Fn(T) -> K) -> Vec<[Vec<T>; 2]> {
    let mut index = FxHashMap::default();
    let mut groups: Vec<[Vec<T>; 2]> = Vec::new();
    for (side, items) in sides.into_iter().enumerate() {
        for item in items {
            let group_index = *index.entry(key(item)).or_insert(groups.len());
            if group_index == groups.len() {
                groups.push(Default::default());
            }
            groups[group_index][side].push(item);
        }
    }
    groups
}

/// Pairs as many functions of `group` as possible, and leaves the unmatched ones in it.
fn take_pairs<'p>(group: &mut [Vec<&'p SelectedFunction<'p>>; 2]) -> Vec<Pair<'p>> {
    let mut unmatched = group.each_ref().map(|side| side.iter().copied().map(Some).collect::<Vec<_>>());
    let mut pairs = Vec::new();
    for [a, b] in rank_candidates(group) {
        if unmatched[0][a].is_some() && unmatched[1][b].is_some() {
            pairs.push([unmatched[0][a].take(), unmatched[1][b].take()]);
        }
    }
    *group = unmatched.map(|side| side.into_iter().flatten().collect());
    pairs
}

/// Returns index pairs: identical code first, then by descending similarity. Address order breaks ties.
fn rank_candidates(group: &[Vec<&SelectedFunction>; 2]) -> Vec<[usize; 2]> {
    let min_similarity = match [&group[0][..], &group[1][..]] {
        [[], _] | [_, []] => return Vec::new(),
        [[a], [b]] if a.name() == b.name() || !is_unnamed(a.name()) => return vec![[0; 2]],
        [[a, ..], _] if is_unnamed(a.name()) => MIN_SIMILARITY,
        _ => 0.0,
    };
    let mut shapes = ShapeInterner::default();
    let fingerprints = group.each_ref().map(|side| Fingerprint::from_group(side, &mut shapes));
    let mut pairs = Vec::new();
    let mut remaining: [Vec<&Fingerprint>; 2] = Default::default();
    for identical in
        group_by_key(fingerprints.each_ref().map(|side| side.iter().collect()), |fingerprint: &Fingerprint| {
            &fingerprint.code
        })
    {
        if identical[0].len() == identical[1].len() || identical.iter().all(|side| side.len() > MAX_CANDIDATES) {
            pairs.extend(identical[0].iter().zip(&identical[1]).map(|(a, b)| [a.index, b.index]));
        } else {
            remaining.iter_mut().zip(identical).for_each(|(remaining, group)| remaining.extend(group));
        }
    }
    for side in &mut remaining {
        side.sort_by_key(|fingerprint| fingerprint.index);
        side.truncate(MAX_CANDIDATES);
    }
    let score = |a: &Fingerprint, b: &Fingerprint| {
        (a.compute_similarity(b), a.address_rank.abs_diff(b.address_rank), [a.index, b.index])
    };
    let mut scored: Vec<_> = remaining[0].iter().flat_map(|a| remaining[1].iter().map(|b| score(a, b))).collect();
    scored.sort_by(|x, y| y.0.total_cmp(&x.0).then((x.1, x.2[0] + x.2[1]).cmp(&(y.1, y.2[0] + y.2[1]))));
    pairs
        .extend(scored.into_iter().take_while(|(similarity, ..)| *similarity >= min_similarity).map(|(.., pair)| pair));
    pairs
}

struct Fingerprint {
    /// The index in the group, which is sorted by descending cost.
    index: usize,
    /// The number of functions in the group with a lower address.
    address_rank: usize,
    code: Vec<u32>,
    shapes: FxHashSet<u32>,
}

impl Fingerprint {
    /// Returns the fingerprints of `group` in address order.
    fn from_group(group: &[&SelectedFunction], shapes: &mut ShapeInterner) -> Vec<Fingerprint> {
        let mut order: Vec<usize> = (0..group.len()).collect();
        order.sort_by_key(|&index| group[index].profile.function.map(|function| function.start));
        let fingerprint = |(address_rank, index): (usize, usize)| {
            let code = shapes.intern_function(group[index]);
            Fingerprint { index, address_rank, shapes: code.iter().copied().collect(), code }
        };
        order.into_iter().enumerate().map(fingerprint).collect()
    }

    fn compute_similarity(&self, other: &Fingerprint) -> f64 {
        let ratio = |x: usize, y: usize| (x.min(y) + 1) as f64 / (x.max(y) + 1) as f64;
        let shared = self.shapes.intersection(&other.shapes).count();
        ratio(shared, self.shapes.len() + other.shapes.len() - shared) * ratio(self.code.len(), other.code.len()).sqrt()
    }
}
