//! The metrics by which two recordings are compared, and the choice of the primary one.
//!
//! A whole program is compared by CPU time, which has no sampling noise. Wall time also reflects sleeping, blocking and
//! parallelism, but depends on system load, so it is primary only if its ratio to CPU time changed significantly. A
//! subset of the program is compared by its samples.

use serde::Serialize;

use super::interval::{CONFIDENCE, Estimate, Series};
use super::side::Side;
use crate::recording::{Recording, Unit};

/// The key in meta.txt that has the same value in two recordings whose runs were interleaved.
pub const PAIRING_KEY: &str = "compared";
/// Cycles are independent of clock frequency, so they are primary up to this kernel fraction of CPU time.
const MAX_KERNEL_SHARE: f64 = 0.05;
/// The largest ratio between the bounds of an interval that is reported.
const MAX_INTERVAL_FACTOR: f64 = 10.0;
const DECISIVE_THRESHOLD: RatioThreshold = RatioThreshold { confidence: 0.999, factor: 1.05, single_run_factor: 3.0 };
const CONFLICT_THRESHOLD: RatioThreshold =
    RatioThreshold { confidence: CONFIDENCE, factor: 1.05, single_run_factor: 1.5 };

/// A threshold for the change in the ratio of wall time to CPU time. Between single runs, system load alone can cause a
/// large change.
struct RatioThreshold {
    confidence: f64,
    factor: f64,
    single_run_factor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// The selection's samples, in the recordings' unit.
    Sampled,
    /// The samples of the selection and of all that it calls.
    Inclusive,
    /// The whole program's user and kernel time.
    Cpu,
    Wall,
}

/// One metric of both sides, as means per run.
#[derive(Clone, Copy)]
pub struct MetricChange {
    pub metric: Metric,
    pub costs: [f64; 2],
    /// `None` if a side's cost is zero.
    pub estimate: Option<Estimate>,
}

impl MetricChange {
    /// Whether the interval includes `SINGLE_RUN_MARGIN`.
    pub fn is_single_run(&self) -> bool {
        self.estimate.is_some_and(|estimate| estimate.is_single_run)
    }

    /// The interval, unless it is too wide to be informative.
    pub fn compute_printable_interval(&self) -> Option<[f64; 2]> {
        self.compute_interval().filter(|[low, high]| 1.0 + high <= MAX_INTERVAL_FACTOR * (1.0 + low))
    }

    pub fn compute_interval(&self) -> Option<[f64; 2]> {
        self.estimate.map(|estimate| estimate.compute_interval(CONFIDENCE))
    }
}

pub struct Totals {
    /// The metric that determines the verdict.
    pub primary: MetricChange,
    pub sampled: MetricChange,
    /// The whole program's CPU and wall time, where they were measured.
    pub clocks: Vec<MetricChange>,
    /// Wall time, if its ratio to CPU time exceeds `CONFLICT_THRESHOLD` but not `DECISIVE_THRESHOLD`.
    pub conflicting_wall_time: Option<MetricChange>,
    /// Whether the runs were interleaved.
    pub is_paired: bool,
    pub is_whole_program: bool,
}

impl Totals {
    pub fn new(sides: &[Side; 2], is_filtered: bool) -> Totals {
        let [a, b] = sides.map(|side| side.recording);
        let paired = a.runs.len() == b.runs.len()
            && a.metadata
                .extra_entries
                .get(PAIRING_KEY)
                .is_some_and(|session_id| Some(session_id) == b.metadata.extra_entries.get(PAIRING_KEY));
        let is_identical =
            a.runs == b.runs && a.samples == b.samples && sides[0].gated_count() == sides[1].gated_count();
        let change = |total, series: [Series; 2]| MetricChange {
            metric: total,
            costs: series.each_ref().map(|side| side.mean),
            estimate: Estimate::new(&series, paired)
                .map(|estimate| if is_identical { Estimate::exact() } else { estimate }),
        };
        let sampled = change(Metric::Sampled, sides.map(|side| side.build_sampled_series(side.selection.total)));
        let has_callees = sides.iter().any(|side| side.gated_count() != side.selection.total);
        let inclusive = has_callees
            .then(|| change(Metric::Inclusive, sides.map(|side| side.build_sampled_series(side.gated_count()))));
        let cpu = map_sides(sides, |side| side.build_clock_series(|run| run.cpu_us))
            .map(|series| change(Metric::Cpu, series));
        let wall = map_sides(sides, |side| side.build_clock_series(|run| run.wall_us))
            .map(|series| change(Metric::Wall, series));
        let is_whole_program = !is_filtered && [a, b].into_iter().all(has_whole_program_samples);
        let wall_cpu_ratio = estimate_wall_cpu_ratio(sides, paired).filter(|_| is_whole_program);
        let wall_if_exceeds = |threshold: RatioThreshold| {
            wall.filter(|_| wall_cpu_ratio.is_some_and(|wall_cpu_ratio| threshold.is_exceeded_by(wall_cpu_ratio)))
        };
        let use_cpu_time = is_whole_program && ![a, b].into_iter().all(can_compare_cycles);
        let decisive =
            wall_if_exceeds(DECISIVE_THRESHOLD).or(cpu.filter(|_| use_cpu_time)).or(inclusive).unwrap_or(sampled);
        let dissent = wall_if_exceeds(CONFLICT_THRESHOLD).filter(|_| decisive.metric != Metric::Wall);
        Totals {
            primary: decisive,
            sampled,
            clocks: cpu.into_iter().chain(wall).collect(),
            conflicting_wall_time: dissent,
            is_paired: paired,
            is_whole_program,
        }
    }
}

impl RatioThreshold {
    fn is_exceeded_by(&self, wall_cpu_ratio: Estimate) -> bool {
        let (confidence, factor) = if wall_cpu_ratio.is_single_run {
            (CONFIDENCE, self.single_run_factor)
        } else {
            (self.confidence, self.factor)
        };
        let [low, high] = wall_cpu_ratio.compute_interval(confidence);
        1.0 + low > factor || 1.0 + high < factor.recip()
    }
}

fn estimate_wall_cpu_ratio(sides: &[Side; 2], paired: bool) -> Option<Estimate> {
    let ratio =
        |side: &Side| side.build_clock_series(|run| Some(run.wall_us?.saturating_mul(1_000_000) / run.cpu_us?.max(1)));
    Estimate::new(&map_sides(sides, ratio)?, paired)
}

fn map_sides<T>(sides: &[Side; 2], get_value: impl Fn(&Side) -> Option<T>) -> Option<[T; 2]> {
    Some([get_value(&sides[0])?, get_value(&sides[1])?])
}

/// The Mojo corewait, which saves no sampler name, keeps one library's samples and measures times in a separate run.
fn has_whole_program_samples(recording: &Recording) -> bool {
    let metadata = &recording.metadata;
    metadata.selected_library.is_none() && metadata.selected_threads.is_none() && metadata.sampler.is_some()
}

fn can_compare_cycles(recording: &Recording) -> bool {
    let count = |name| recording.counters.counts.get(name).map(|&count| count as f64);
    let is_mostly_user =
        count("kernel_us").zip(count("time_us")).is_some_and(|(kernel, total)| kernel <= MAX_KERNEL_SHARE * total);
    recording.metadata.unit == Unit::Cycles && is_mostly_user
}
