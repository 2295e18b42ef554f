//! Heap allocations by site.

use std::cmp::Reverse;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::compute_ratio;
use super::name_pattern::NamePattern;
use super::path_tree::PathTree;
use super::stacks::{StackFrame, StackProfile};
use crate::recording::CodeOrigin;
use crate::recording::{HeapCounts, HeapMeasure, Instrumentation, Recording, StackId};

pub struct HeapReport<'p> {
    pub recording: &'p Recording,
    /// The heap's stacks, without costs.
    pub stacks: StackProfile<'p>,
    /// The selected stacks.
    pub entries: Vec<HeapEntry>,
    pub total: HeapCounts,
    paths: PathTree,
    /// The node in `paths` of each stack.
    stack_paths: Vec<u32>,
}

pub struct HeapEntry {
    pub stack: StackId,
    /// The node of the stack's functions in the report's `PathTree`.
    pub path: u32,
    pub counts: HeapCounts,
}

/// The allocations of one source line under one list of calling functions.
pub struct HeapSite<'p> {
    /// It ends at the library function that the program called, such as `operator new`, and not in its internals.
    pub path: u32,
    /// The nearest frame in the user's code. `None` if the stack is unknown.
    pub user_frame: Option<StackFrame<'p>>,
    pub counts: HeapCounts,
}

impl<'p> HeapReport<'p> {
    /// Fails, with the reason, if `recording` has no allocation counts.
    pub fn new(recording: &'p Recording) -> Result<HeapReport<'p>> {
        let heap = recording.heap.as_ref().context(match recording.metadata.instrumentation {
            Some(Instrumentation::Heap) => "allocations are counted only for whole runs; omit --phase and --thread",
            _ => "the recording has no allocations; record it with --heap",
        })?;
        let stacks = StackProfile::from_stack_table(recording, &heap.stacks);
        let (paths, stack_paths) = PathTree::from_stack_table(&stacks);
        let build_entry =
            |(&stack, &counts): (&StackId, _)| HeapEntry { stack, path: stack_paths[stack.0 as usize], counts };
        let entries = heap.counts.iter().map(build_entry).collect();
        Ok(HeapReport { recording, stacks, entries, total: heap.sum_counts(), paths, stack_paths })
    }

    /// Whether a function in any stack matches `pattern`.
    pub fn has_function(&self, pattern: &NamePattern) -> bool {
        self.stacks.match_functions(|name| pattern.matches_name(name)).contains(&true)
    }

    /// Keeps the allocations of the functions that `pattern` matches and of their callees. Returns the others.
    pub fn select_functions(&mut self, pattern: &NamePattern) -> Vec<HeapEntry> {
        let matches = self.stacks.match_functions(|name| pattern.matches_name(name));
        let is_match =
            |site| self.stacks.frames.get_frames(site).iter().any(|frame| matches[frame.function.0 as usize]);
        let has_match = self.stacks.fold_stacks(|_| false, |&has_match, site| has_match || is_match(site));
        let others = self.entries.extract_if(.., |entry| !has_match[entry.stack.0 as usize]).collect();
        self.total = self.entries.iter().map(|entry| entry.counts).sum();
        others
    }

    /// The function names of `path`, outermost first.
    pub fn list_names(&self, path: u32) -> Vec<&'p str> {
        let get_name = |index| self.stacks.frames.get_function(self.paths.get_node(index).function).name;
        let mut names: Vec<&str> = self.paths.iter_path(path).map(get_name).collect();
        names.reverse();
        names
    }

    /// The names of the stack of `site`, and the index of its `user_frame` in them.
    pub fn describe_stack(&self, site: &HeapSite) -> (Vec<&'p str>, usize) {
        let names = self.list_names(site.path);
        let user_name = site.user_frame.map(|frame| self.stacks.frames.get_function(frame.function).name);
        let user_index = names.iter().rposition(|&name| Some(name) == user_name).unwrap_or(0);
        (names, user_index)
    }

    /// The site of each stack, without counts, indexed by `StackId::0`.
    pub fn list_stack_sites(&self) -> Vec<HeapSite<'p>> {
        let user_frames = self.stacks.fold_stacks(
            |_| None,
            |&outer, site| {
                self.stacks.frames.get_frames(site).iter().rev().chain(outer).min_by_key(|frame| frame.rank())
            },
        );
        let build_site = |(user_frame, &path): (Option<&StackFrame<'p>>, _)| HeapSite {
            path: self.trim_library_internals(path),
            user_frame: user_frame.copied(),
            counts: HeapCounts::default(),
        };
        user_frames.into_iter().zip(&self.stack_paths).map(build_site).collect()
    }

    /// Sorted by descending bytes.
    pub fn list_sites(&self) -> Vec<HeapSite<'p>> {
        let stack_sites = self.list_stack_sites();
        let mut counts_by_site: FxHashMap<_, HeapCounts> = FxHashMap::default();
        for entry in &self.entries {
            let HeapSite { path, user_frame, .. } = stack_sites[entry.stack.0 as usize];
            *counts_by_site.entry((path, user_frame)).or_default() += entry.counts;
        }
        let mut sites: Vec<_> = counts_by_site
            .into_iter()
            .map(|((path, user_frame), counts)| HeapSite { path, user_frame, counts })
            .collect();
        sites.sort_unstable_by_key(|site| (Reverse(site.counts.bytes), site.path, site.user_frame));
        sites
    }

    /// Like `list_sites`, but merges the sites that differ only beyond `caller_count` callers of their `user_frame`. Each
    /// has the path of its largest part.
    pub fn list_merged_sites(&self, caller_count: usize) -> Vec<HeapSite<'p>> {
        let mut indexes: FxHashMap<_, usize> = FxHashMap::default();
        let mut merged: Vec<HeapSite> = Vec::new();
        for site in self.list_sites() {
            let iter_functions = || self.paths.iter_path(site.path).map(|index| self.paths.get_node(index).function);
            let is_user_function = |function| site.user_frame.is_some_and(|frame| frame.function == function);
            let length = iter_functions().position(is_user_function).unwrap_or(0) + 1 + caller_count;
            let key = (site.user_frame, iter_functions().take(length).collect::<Vec<_>>());
            let index = *indexes.entry(key).or_insert(merged.len());
            match merged.get_mut(index) {
                Some(largest) => largest.counts += site.counts,
                None => merged.push(site),
            }
        }
        merged
    }

    fn trim_library_internals(&self, path: u32) -> u32 {
        let is_system =
            |index| self.stacks.frames.get_function(self.paths.get_node(index).function).origin == CodeOrigin::System;
        let outermost_call = self.paths.iter_path(path).take_while(|&index| is_system(index)).last();
        outermost_call.filter(|&index| self.paths.get_node(index).parent != PathTree::ROOT).unwrap_or(path)
    }

    /// The `top` of `sites` by `measure`, and the number of omitted ones. Without `measure`, they are those with the largest
    /// share of any measure, sorted by bytes.
    pub fn rank_sites(
        &self,
        mut sites: Vec<HeapSite<'p>>,
        measure: Option<HeapMeasure>,
        top: usize,
    ) -> (Vec<HeapSite<'p>>, usize) {
        let compute_share = |site: &HeapSite, measure| compute_ratio(site.counts.get(measure), self.total.get(measure));
        let compute_rank = |site: &HeapSite| match measure {
            Some(measure) => compute_share(site, measure),
            None => HeapMeasure::ALL.map(|measure| compute_share(site, measure)).into_iter().fold(0.0, f64::max),
        };
        sites.retain(|site| compute_rank(site) > 0.0);
        sites.sort_by_cached_key(|site| Reverse(compute_rank(site).to_bits()));
        let omitted_count = sites.len().saturating_sub(top);
        sites.truncate(top);
        sites.sort_by_key(|site| Reverse(site.counts.get(measure.unwrap_or_default())));
        (sites, omitted_count)
    }

    /// Whether the program's own code allocates, and none of its sites has a source line.
    pub fn lacks_debug_info(&self, sites: &[HeapSite]) -> bool {
        let frames = sites.iter().filter_map(|site| site.user_frame).filter(|frame| frame.origin == CodeOrigin::User);
        frames.map(|frame| frame.location.is_none()).reduce(|a, b| a && b).unwrap_or(false)
    }
}

/// The pattern for `--fn text` among the functions of `reports`: a whole name if one matches, or else a substring.
pub fn resolve_heap_pattern(text: &str, reports: &[HeapReport]) -> Result<NamePattern> {
    let has_match = |pattern: &NamePattern| reports.iter().any(|report| report.has_function(pattern));
    let whole_name = NamePattern::from_whole_name(text);
    let pattern = if has_match(&whole_name) { whole_name } else { NamePattern::from_substring(text) };
    ensure!(has_match(&pattern), "no function that allocates matches '{text}' (an inlined one needs -g)");
    Ok(pattern)
}
