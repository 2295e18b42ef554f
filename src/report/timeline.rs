//! The intervals of the page's timeline.

use rustc_hash::FxHashMap;

use super::phases::{CauseFractions, PhaseCost, group_by_phase};
use super::{Report, compute_ratio, sum_saturating};
use crate::attribution::{Cause, CauseCounts};
use crate::recording::{TimeSlice, Unit};

/// An interval of the timeline.
pub struct TimelineInterval<'p> {
    /// The phase of its longest slice.
    pub phase: &'p str,
    pub wall_ns: u64,
    pub busy: f64,
    pub total: u64,
    pub causes: CauseCounts,
}

/// Divides the timeline into about `count` intervals, and at most twice as many.
pub fn split_timeline<'p>(report: &Report<'p>, count: usize) -> Vec<TimelineInterval<'p>> {
    let slices: Vec<&TimeSlice> = report.profile.recording.timeline.slices.iter().collect();
    let interval_ns = sum_saturating(slices.iter().map(|slice| slice.wall_ns)) / count as u64;
    let splits_at_phases = slices.chunk_by(|a, b| a.phase == b.phase).count() <= count;
    let mut elapsed_ns = 0;
    let is_same_interval = |last: &&TimeSlice, next: &&TimeSlice| {
        elapsed_ns = sum_saturating([elapsed_ns, last.wall_ns]);
        let is_same_interval = elapsed_ns < interval_ns && !(splits_at_phases && last.phase != next.phase);
        elapsed_ns = if is_same_interval { elapsed_ns } else { 0 };
        is_same_interval
    };
    let estimator = SliceEstimator::new(report, &slices);
    let build_interval = |slices: &[&'p TimeSlice]| {
        let wall_ns = sum_saturating(slices.iter().map(|slice| slice.wall_ns));
        let cpu_ns = sum_saturating(slices.iter().map(|slice| slice.cpu_ns));
        let (mut total, mut causes) = (0, CauseCounts::default());
        for cost in slices.iter().map(|slice| estimator.estimate_cost(slice)) {
            total = sum_saturating([total, cost.total]);
            causes.add_counts(&cost.causes);
        }
        // Timer samples measure time, so the remaining CPU time has no cause or is outside the selection.
        let total = total.max(sum_saturating(causes.0)).max(if report.unit() == Unit::Ns { cpu_ns } else { 0 });
        let phase = slices.iter().max_by_key(|slice| slice.wall_ns).map_or("", |slice| &slice.phase);
        TimelineInterval { phase, wall_ns, busy: compute_ratio(cpu_ns, wall_ns), total, causes }
    };
    slices.chunk_by(is_same_interval).map(build_interval).collect()
}

/// Divides each cause of a phase among its slices, so that the timeline agrees with the table of phases.
struct SliceEstimator<'p> {
    fractions: CauseFractions,
    /// By phase: its causes, the sum of its slices' estimates, and the sum of their unsampled weights.
    phases: FxHashMap<&'p str, (CauseCounts, CauseCounts, u64)>,
    unit: Unit,
}

impl<'p> SliceEstimator<'p> {
    fn new(report: &Report, slices: &[&'p TimeSlice]) -> SliceEstimator<'p> {
        let (fractions, unit) = (CauseFractions::from_report(report), report.unit());
        let sum_phase = |(name, slices): (&'p str, Vec<&TimeSlice>)| {
            let weights =
                slices.iter().map(|&slice| compute_unsampled_weight(slice, &fractions.sum_causes(&[slice]), unit));
            let causes = report.get_phase_costs().get(name)?.causes;
            Some((name, (causes, fractions.sum_causes(&slices).causes, sum_saturating(weights))))
        };
        let phases = group_by_phase(slices).into_iter().filter_map(sum_phase).collect();
        SliceEstimator { fractions, phases, unit }
    }

    fn estimate_cost(&self, slice: &TimeSlice) -> PhaseCost {
        let cost = self.fractions.sum_causes(&[slice]);
        let Some((phase_causes, estimates, weight_sum)) = self.phases.get(&*slice.phase) else { return cost };
        let scale_cause = |cause| {
            let fraction = match estimates[cause] {
                0 => compute_ratio(compute_unsampled_weight(slice, &cost, self.unit), *weight_sum),
                estimate => compute_ratio(cost.causes[cause], estimate),
            };
            (phase_causes[cause] as f64 * fraction) as u64
        };
        PhaseCost { causes: CauseCounts(Cause::ALL.map(scale_cause)), ..cost }
    }
}

/// The weight of `slice` for a cause that no user sample shows, such as `kernel`: its unsampled CPU time.
fn compute_unsampled_weight(slice: &TimeSlice, cost: &PhaseCost, unit: Unit) -> u64 {
    slice.cpu_ns.saturating_sub(if unit == Unit::Ns { cost.total } else { 0 }).max(1)
}
