//! The subset of a profile that `--fn` or a budget rule selects.

use std::borrow::Cow;

use anyhow::{Error, Result, anyhow};
use rustc_hash::{FxHashMap, FxHashSet};

use super::name_pattern::NamePattern;
use super::sum_saturating;
use crate::attribution::{Basis, Cause, CauseCounts, FunctionProfile, Profile, Row};
use crate::recording::{Frame, Library};

/// Names are truncated to this length for comparison and messages, since one can be a megabyte long.
const MAX_NAME_CHARS: usize = 160;

pub struct Selection<'p> {
    pub basis: Basis,
    /// The sum of the functions' totals.
    pub total: u64,
    /// Hottest first.
    pub functions: Vec<SelectedFunction<'p>>,
}

/// A function, or the part of it that was inlined from a matching function.
pub struct SelectedFunction<'p> {
    pub profile: &'p FunctionProfile<'p>,
    /// The sum of its rows' counts and of its samples without disassembly.
    pub total: u64,
    /// In address order.
    pub rows: Cow<'p, [Row<'p>]>,
}

impl<'p> SelectedFunction<'p> {
    fn from_profile(profile: &'p FunctionProfile<'p>) -> SelectedFunction<'p> {
        SelectedFunction { profile, total: profile.total, rows: Cow::Borrowed(&profile.rows) }
    }

    pub fn name(&self) -> &'p str {
        self.profile.name()
    }

    /// The counts of whole source lines. They cannot be divided among inlined functions, so a part has none.
    pub fn get_line_counts(&self) -> &'p [(&'p Frame, u64)] {
        if self.total == self.profile.total { &self.profile.line_counts } else { &[] }
    }

    pub fn causes(&self) -> CauseCounts {
        let mut causes: CauseCounts = self.rows.iter().collect();
        if self.profile.library.is_kernel() {
            causes[Cause::Kernel] =
                causes[Cause::Kernel].saturating_add(self.total.saturating_sub(sum_saturating(causes.0)));
        }
        causes
    }
}

impl<'p> Selection<'p> {
    /// Selects what `--fn pattern` matches, including inlined functions. `None` selects all. The result can be empty.
    pub fn new(profile: &'p Profile<'p>, pattern: Option<&str>) -> Selection<'p> {
        match pattern {
            Some(pattern) => Selection::from_pattern(profile, &resolve_pattern(pattern, &[profile])),
            None => Selection::from_functions(
                profile,
                profile.functions.iter().map(SelectedFunction::from_profile).collect(),
            ),
        }
    }

    pub fn from_pattern(profile: &'p Profile<'p>, pattern: &NamePattern) -> Selection<'p> {
        Selection::from_functions(profile, find_matching_functions(profile, pattern))
    }

    pub fn from_functions(profile: &Profile, mut functions: Vec<SelectedFunction<'p>>) -> Selection<'p> {
        functions.sort_by_key(|function| std::cmp::Reverse(function.total));
        Selection {
            basis: profile.basis,
            total: sum_saturating(functions.iter().map(|function| function.total)),
            functions,
        }
    }

    /// Like `new`, but a pattern that matches nothing is an error.
    pub fn try_new(profile: &'p Profile<'p>, pattern: Option<&str>) -> Result<Selection<'p>> {
        let selection = Selection::new(profile, pattern);
        match pattern {
            Some(pattern) if selection.functions.is_empty() => Err(build_no_match_error(pattern, &[profile])),
            _ => Ok(selection),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = (&SelectedFunction<'p>, &Row<'p>)> {
        self.functions.iter().flat_map(|function| function.rows.iter().map(move |row| (function, row)))
    }

    pub fn causes(&self) -> CauseCounts {
        let mut causes = CauseCounts::default();
        self.functions.iter().for_each(|function| causes.add_counts(&function.causes()));
        causes
    }

    /// The `top` rows that satisfy `predicate`, by descending count. Ties keep the order of `rows`.
    pub fn find_top_rows(
        &self,
        top: usize,
        predicate: impl Fn(&Row) -> bool,
    ) -> Vec<(&SelectedFunction<'p>, &Row<'p>)> {
        let mut rows = Vec::new();
        let keep_top = |rows: &mut Vec<(&SelectedFunction, &Row)>| {
            rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.count));
            rows.truncate(top);
        };
        let mut cutoff = None;
        for entry @ (_, row) in self.rows() {
            rows.extend((Some(row.count) > cutoff && predicate(row)).then_some(entry));
            if rows.len() > top.saturating_mul(2).max(1024) {
                keep_top(&mut rows);
                cutoff = rows.last().map(|(_, row)| row.count);
            }
        }
        keep_top(&mut rows);
        rows
    }
}

fn find_matching_functions<'p>(profile: &'p Profile<'p>, pattern: &NamePattern) -> Vec<SelectedFunction<'p>> {
    let mut frame_matches: FxHashMap<&str, Vec<bool>> = FxHashMap::default();
    let mut matches = Vec::new();
    for function_profile in profile.functions.iter().filter(|function_profile| function_profile.function.is_some()) {
        if pattern.matches_function(function_profile.library, function_profile.name()) {
            matches.push(SelectedFunction::from_profile(function_profile));
            continue;
        }
        let frame_matches = frame_matches
            .entry(&function_profile.library.name)
            .or_insert_with(|| match_frames(function_profile.library, pattern));
        let is_inlined =
            |row: &&Row| row.instruction.frame.is_some_and(|frame| frame_matches.get(frame as usize) == Some(&true));
        let rows: Vec<Row> = function_profile.rows.iter().filter(is_inlined).cloned().collect();
        if !rows.is_empty() {
            let total = sum_saturating(rows.iter().map(|row| row.count));
            matches.push(SelectedFunction { profile: function_profile, total, rows: Cow::Owned(rows) });
        }
    }
    // Samples outside every function are named by their library's path. They match only as a fallback, so that they do
    // not dilute a function with a similar name.
    if matches.is_empty() {
        matches.extend(
            profile
                .functions
                .iter()
                .filter(|function_profile| pattern.matches_name(function_profile.name()))
                .map(SelectedFunction::from_profile),
        );
    }
    matches
}

/// For each frame, whether it or a frame that it was inlined into matches.
fn match_frames(library: &Library, pattern: &NamePattern) -> Vec<bool> {
    let (mut frame_matches, mut name_matches) = (Vec::with_capacity(library.frames.len()), FxHashMap::default());
    for frame in &library.frames {
        let caller_matches = frame.caller.is_some_and(|caller| frame_matches.get(caller as usize) == Some(&true));
        let name = &*frame.function;
        frame_matches.push(caller_matches || *name_matches.entry(name).or_insert_with(|| pattern.matches_name(name)));
    }
    frame_matches
}

/// Interprets `text` as a whole name if a function of `profiles` has that name, and otherwise as a substring.
pub fn resolve_pattern(text: &str, profiles: &[&Profile]) -> NamePattern {
    let whole_name = NamePattern::from_whole_name(text);
    let has_match = list_names(profiles).any(|name| whole_name.matches_name(name));
    if has_match { whole_name } else { NamePattern::from_substring(text) }
}

/// The distinct names of the sampled functions, of their callers, of the functions inlined into either, and aliases.
fn list_names<'p>(profiles: &[&'p Profile<'p>]) -> impl Iterator<Item = &'p str> {
    let sampled = profiles.iter().flat_map(|profile| &profile.functions).flat_map(|function| {
        let frames = function.rows.iter().flat_map(|row| function.library.iter_frames(row.instruction));
        std::iter::once(function.name()).chain(frames.map(|frame| &*frame.function))
    });
    let callers = profiles.iter().flat_map(|profile| {
        let (recording, mut visited) = (profile.recording, FxHashSet::default());
        let addresses = recording.sample_table.stacks.nodes.iter().map(|node| node.address);
        addresses.filter(move |&address| visited.insert(address)).flat_map(|address| recording.resolve_address(address))
    });
    let libraries = profiles.iter().flat_map(|profile| &profile.recording.libraries);
    let aliases = libraries.flat_map(|library| library.iter_aliases()).map(|(_, alias)| alias);
    let mut visited = FxHashSet::default();
    sampled
        .chain(callers.map(|frame| frame.function))
        .chain(aliases)
        .filter(move |name| !name.is_empty() && visited.insert(*name))
}

/// The function name in `profiles` that is most similar to `text`.
pub fn find_nearest_name<'p>(text: &str, profiles: &[&'p Profile<'p>]) -> Option<&'p str> {
    let query = truncate_name(text).to_lowercase();
    let scores =
        list_names(profiles).map(|name| (compute_similarity(&query, &truncate_name(name).to_lowercase()), name));
    scores.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

/// The error for a `pattern` that matches nothing in `profiles`. It suggests the nearest name.
pub fn build_no_match_error(pattern: &str, profiles: &[&Profile]) -> Error {
    let hint = find_nearest_name(pattern, profiles).map(|name| format!("; the nearest is '{}'", truncate_name(name)));
    anyhow!("no sampled function matches '{}'{}", truncate_name(pattern), hint.unwrap_or_default())
}

/// Users often type one token of a long C++ or Rust name, so `query` is compared with each token and with the full
/// `name`.
fn compute_similarity(query: &str, name: &str) -> f64 {
    let tokens = name.split(|character: char| !character.is_alphanumeric() && character != '_');
    tokens.chain([name]).map(|token| strsim::normalized_levenshtein(query, token)).fold(0.0, f64::max)
}

fn truncate_name(name: &str) -> &str {
    name.char_indices().nth(MAX_NAME_CHARS).map_or(name, |(end, _)| &name[..end])
}
