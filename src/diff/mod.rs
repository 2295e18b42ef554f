//! Compares two profiles: a verdict, and the change in absolute cost of each cause, function and instruction. In this
//! module, a two-element array is `[A, B]`, and a cost is the mean per run, in the recordings' unit.

pub mod align;
mod call_tree;
mod environment;
mod function;
mod heap;
mod hidden_growth;
mod inclusive;
mod inclusive_selection;
mod interval;
mod noise;
mod pairing;
pub mod schedule;
mod shape;
mod side;
mod totals;
mod verdict;

use anyhow::Result;
use rayon::prelude::*;

pub use call_tree::{CallNodeDiff, CallTreeDiff};
pub use environment::validate_comparable;
pub use function::{FunctionDiff, RowDiff, compute_unattributed_cost};
pub use heap::{HeapDiff, HeapValues, build_heap_reports};
pub use inclusive::InclusiveDiff;
pub use inclusive_selection::InclusiveSelection;
pub use interval::{Estimate, SINGLE_RUN_MARGIN};
pub use noise::compute_delta;
pub use side::Side;
pub use totals::{Metric, MetricChange, PAIRING_KEY, Totals};
pub use verdict::{Comparison, EQUIVALENCE_MARGIN, GateResult, SIDE_LABELS, Verdict};

use crate::attribution::Cause;
use crate::recording::{Caveat, Recording, Unit};
use crate::report::StackProfile;
use noise::NoiseModel;

/// The default of `CW_ALIGN_CELLS`.
pub const DEFAULT_ALIGN_CELLS: u64 = 40_000_000;

pub struct Diff<'p> {
    pub sides: [Side<'p>; 2],
    pub unit: Unit,
    pub comparison: Comparison,
    /// Environment differences, followed by each side's state and caveats.
    pub caveats: Vec<Caveat>,
    pub causes: [CauseDiff; Cause::COUNT],
    /// Largest change first.
    pub functions: Vec<FunctionDiff<'p>>,
    pub changed_row_count: usize,
    /// `None` unless both recordings have call stacks.
    pub stacks: Option<[StackProfile<'p>; 2]>,
    /// Each function's cost with its callees, largest change first. Empty without `stacks`.
    pub inclusive: Vec<InclusiveDiff<'p>>,
    /// `None` unless both recordings have allocations.
    pub heap: Option<HeapDiff<'p>>,
    noise: NoiseModel,
}

#[derive(Clone, Copy)]
pub struct CauseDiff {
    pub cause: Cause,
    pub costs: [f64; 2],
    /// Whether the costs differ by more than noise.
    pub is_significant: bool,
}

impl<'p> Diff<'p> {
    /// `is_filtered` is true if `--fn` filtered the selections. `max_cells` limits the size of the alignment table.
    pub fn new(sides: [Side<'p>; 2], is_filtered: bool, max_cells: u64) -> Result<Diff<'p>> {
        let [a, b] = sides.map(|side| &side.recording.metadata);
        validate_comparable(a, b)?;
        let comparison = Comparison::new(&sides, is_filtered);
        let sampled = comparison.totals.sampled;
        let has_total_changed = matches!(verdict::classify_change(sampled), Verdict::Faster | Verdict::Slower);
        let drift = sampled.estimate.map_or(0.0, |estimate| estimate.compute_drift());
        let noise = NoiseModel::new(&sides, drift, has_total_changed);
        let recordings = sides.map(|side| side.recording);
        let pairs = pairing::pair_functions(sides.map(|side| &side.selection.functions[..]));
        let mut functions: Vec<_> =
            pairs.into_par_iter().map(|pair| FunctionDiff::new(pair, recordings, noise, max_cells)).collect();
        functions.sort_by(|x, y| compute_delta(y.costs).abs().total_cmp(&compute_delta(x.costs).abs()));
        let changed_row_count = functions.iter().flat_map(FunctionDiff::rows).filter(|row| row.is_significant).count();
        let has_change =
            has_total_changed || changed_row_count > 0 || functions.iter().any(|function| function.is_significant);
        let counts = sides.map(|side| side.selection.causes());
        let causes = Cause::ALL.map(|cause| {
            let (costs, is_significant) = noise.compare_counts(counts.map(|counts| counts[cause]));
            // If no cost changed, only its attribution did.
            CauseDiff { cause, costs, is_significant: is_significant && has_change }
        });
        let has_stacks = sides.iter().all(|side| side.recording.sample_table.has_stacks());
        let stacks = has_stacks.then(|| {
            let [a, b] = sides.map(|side| side.profile);
            rayon::join(|| StackProfile::new(a), || StackProfile::new(b)).into()
        });
        let roots = sides[0].inclusive.map(|inclusive| &inclusive.pattern);
        let inclusive =
            stacks.as_ref().map(|stacks| inclusive::compare_inclusive_costs(stacks, roots, noise.for_same_code()));
        let heap_reports = build_heap_reports(sides.map(|side| side.recording)).ok();
        Ok(Diff {
            heap: heap_reports.filter(|_| is_filtered == roots.is_some()).map(|reports| HeapDiff::new(reports, roots)),
            sides,
            unit: a.unit,
            comparison,
            caveats: collect_caveats(recordings, SIDE_LABELS),
            causes,
            functions,
            changed_row_count,
            stacks,
            inclusive: inclusive.unwrap_or_default(),
            noise,
        })
    }

    /// `None` without `stacks`.
    pub fn compare_call_trees(&self) -> Option<CallTreeDiff> {
        let roots = self.sides[0].inclusive.map(|inclusive| &inclusive.pattern);
        Some(CallTreeDiff::new(self.stacks.as_ref()?, roots, self.noise.for_same_code()))
    }

    /// Returns the first `top` rows with a nonzero delta: significant rows first, each group by descending magnitude.
    pub fn rank_rows(&self, top: usize) -> Vec<(&FunctionDiff<'p>, RowDiff<'p>)> {
        let mut ranked: Vec<(&FunctionDiff, RowDiff)> = Vec::new();
        let sort_and_truncate = |rows: &mut Vec<(&FunctionDiff, RowDiff)>| {
            let magnitude = |row: &RowDiff| compute_delta(row.costs).abs();
            rows.sort_by(|(_, x), (_, y)| {
                y.is_significant.cmp(&x.is_significant).then(magnitude(y).total_cmp(&magnitude(x)))
            });
            rows.truncate(top);
        };
        for function in &self.functions {
            for row in function.rows().filter(|row| compute_delta(row.costs) != 0.0) {
                ranked.push((function, row));
                if ranked.len() > top.saturating_mul(2).max(1024) {
                    sort_and_truncate(&mut ranked);
                }
            }
        }
        sort_and_truncate(&mut ranked);
        ranked
    }
}

/// Returns the environment differences, then each side's state and caveats, prefixed with its entry in `labels`. A
/// caveat common to both sides appears once, with no prefix.
pub fn collect_caveats(recordings: [&Recording; 2], labels: [&str; 2]) -> Vec<Caveat> {
    let per_side = recordings.map(crate::report::collect_caveats);
    let mut all = environment::list_differences(recordings);
    all.extend(per_side[0].iter().filter(|caveat| per_side[1].contains(caveat)).cloned());
    for (side, label) in labels.into_iter().enumerate() {
        let exclusive = per_side[side].iter().filter(|caveat| !per_side[1 - side].contains(caveat));
        all.extend(exclusive.map(|caveat| Caveat::new(&caveat.kind, format!("{label}: {}", caveat.message))));
    }
    all
}
