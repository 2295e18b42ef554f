//! Compares the allocations of two recordings. The counts are exact, so every difference is a change.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::verdict::SIDE_LABELS;
use crate::recording::{HeapCounts, HeapMeasure, Recording};
use crate::report::{HeapReport, NamePattern, compute_ratio};

/// The values of `HeapMeasure::ALL` in A and in B, as means of one run.
pub type HeapValues = [[u64; 2]; HeapMeasure::ALL.len()];

pub struct HeapDiff<'p> {
    pub totals: HeapValues,
    /// The sites that changed, by their largest change relative to a total.
    pub sites: Vec<HeapSiteDiff<'p>>,
}

/// Sites are matched by their function names, since lines move between builds.
pub struct HeapSiteDiff<'p> {
    pub stack: Vec<&'p str>,
    /// The index of the user's nearest function in `stack`.
    pub user_index: usize,
    /// That of its largest line in B, or else in A.
    pub location: Option<(&'p str, u32)>,
    pub values: HeapValues,
}

/// Fails if either recording has no allocation counts.
pub fn build_heap_reports(recordings: [&Recording; 2]) -> Result<[HeapReport<'_>; 2]> {
    let [a, b] =
        [0, 1].map(|side| HeapReport::new(recordings[side]).with_context(|| format!("in {}", SIDE_LABELS[side])));
    Ok([a?, b?])
}

impl<'p> HeapDiff<'p> {
    pub fn new(mut reports: [HeapReport<'p>; 2], pattern: Option<&NamePattern>) -> HeapDiff<'p> {
        let mut sites_by_stack = FxHashMap::default();
        for (side, report) in reports.iter_mut().enumerate().rev() {
            pattern.map(|pattern| report.select_functions(pattern));
            for site in report.list_sites() {
                let (stack, user_index) = report.describe_stack(&site);
                let location = site.user_frame.and_then(|frame| frame.location);
                let (.., counts) =
                    sites_by_stack.entry(stack).or_insert((user_index, location, [HeapCounts::default(); 2]));
                counts[side] += site.counts;
            }
        }
        let compute_values = |counts: [HeapCounts; 2]| {
            HeapMeasure::ALL.map(|measure| {
                [0, 1].map(|side| counts[side].compute_run_mean(measure, reports[side].recording.runs.len()))
            })
        };
        let totals = compute_values([0, 1].map(|side| reports[side].total));
        let mut sites: Vec<_> = sites_by_stack
            .into_iter()
            .map(|(stack, (user_index, location, counts))| HeapSiteDiff {
                stack,
                user_index,
                location,
                values: compute_values(counts),
            })
            .filter(|site| site.values.iter().any(|[a, b]| a != b))
            .collect();
        sites.sort_unstable_by(|x, y| x.stack.cmp(&y.stack));
        sites.sort_by_cached_key(|site| {
            let changes =
                site.values.iter().zip(totals).map(|(&[a, b], [x, y])| compute_ratio(a.abs_diff(b), x.max(y)));
            Reverse(changes.fold(0.0, f64::max).to_bits())
        });
        HeapDiff { totals, sites }
    }
}
