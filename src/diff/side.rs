//! One side of a comparison or gate, and the checks that its data is sufficient for a verdict.

use super::inclusive_selection::InclusiveSelection;
use super::interval::{Series, compute_mean};
use crate::attribution::Profile;
use crate::recording::{Caveat, CompletionState, Recording, RunTotals};
use crate::report::{Selection, compute_ratio};

/// With fewer samples, the error of a share exceeds ten percentage points.
pub const MIN_GATE_SAMPLES: f64 = 100.0;
/// Lost samples cluster in the busiest intervals, so above this fraction the remaining samples are biased.
const MAX_LOST_SHARE: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Side<'p> {
    pub profile: &'p Profile<'p>,
    pub recording: &'p Recording,
    pub selection: &'p Selection<'p>,
    /// If present, the verdict and the gates use this instead of `selection`.
    pub inclusive: Option<&'p InclusiveSelection<'p>>,
}

impl<'p> Side<'p> {
    pub fn new(profile: &'p Profile<'p>, selection: &'p Selection<'p>) -> Side<'p> {
        Side { profile, recording: profile.recording, selection, inclusive: None }
    }

    pub fn from_profiles(profiles: [&'p Profile<'p>; 2], selections: &'p [Selection<'p>; 2]) -> [Side<'p>; 2] {
        [0, 1].map(|side| Side::new(profiles[side], &selections[side]))
    }

    pub fn with_callees(self, inclusive: &'p InclusiveSelection<'p>) -> Side<'p> {
        Side { inclusive: Some(inclusive), ..self }
    }

    /// The count on which a verdict rests.
    pub(super) fn gated_count(&self) -> u64 {
        self.inclusive.map_or(self.selection, |inclusive| &inclusive.selection).total
    }

    pub fn run_count(&self) -> f64 {
        self.recording.runs.len().max(1) as f64
    }

    /// Returns `count` divided by the number of runs.
    pub fn compute_run_mean(&self, count: u64) -> f64 {
        count as f64 / self.run_count()
    }

    /// The mean event count per sample.
    pub fn mean_period(&self) -> f64 {
        (self.sum_runs(|run| run.total) / self.sum_runs(|run| run.sample_count).max(1.0)).max(1.0)
    }

    /// Returns the reason if the recording does not cover a whole, successful run, or lost too many samples.
    pub fn find_defect(&self) -> Option<String> {
        let lost = self.sum_runs(|run| run.lost_count);
        let lost_share = lost / (lost + self.sum_runs(|run| run.sample_count));
        // Version 0.1.0 counted unsampled time as lost samples, although its remedy is the opposite.
        let is_only_unsampled = self.find_caveat("unsampled").is_some() && self.find_caveat("lost").is_none();
        match self.recording.metadata.state {
            CompletionState::Partial => Some("the recording is partial; record a whole run".into()),
            CompletionState::Failed(status) => {
                Some(format!("the program failed with status {status}; record a run that works"))
            }
            CompletionState::Complete if lost_share > MAX_LOST_SHARE && !is_only_unsampled => {
                let fix = match self.recording.metadata.sampler.as_deref() {
                    Some("ptrace") => "see corewait doctor",
                    Some("wperf") => "record again with a longer interval",
                    _ => "record again with a lower CW_DIV",
                };
                Some(format!("{:.0}% of the samples were lost; {fix}", 100.0 * lost_share))
            }
            CompletionState::Complete => self.find_caveat(Caveat::BACKGROUND),
        }
    }

    /// Returns the reason if the samples are too few for a gate, or understate the cost by an unknown amount.
    pub fn find_sample_shortage(&self) -> Option<String> {
        let samples = (self.gated_count() as f64 / self.mean_period()).round();
        let shortage = (samples < MIN_GATE_SAMPLES).then(|| {
            format!(
                "too few samples: {samples}, and a gate needs {MIN_GATE_SAMPLES}; record a longer run, or use --repeat \
                 or a higher CW_DIV"
            )
        });
        // The counts of whole lines and functions cannot be divided among inlined functions.
        let is_inlined_part = self.selection.functions.iter().any(|function| function.total < function.profile.total);
        let kinds =
            ["throttled", "displaced", "unsampled"].into_iter().chain(is_inlined_part.then_some(Caveat::NO_ADDRESSES));
        kinds.filter_map(|kind| self.find_caveat(kind)).chain(shortage).next()
    }

    /// Returns the message of the recording's caveat of this `kind`.
    fn find_caveat(&self, kind: &str) -> Option<String> {
        self.recording.caveats.iter().find(|caveat| caveat.kind == kind).map(|caveat| caveat.message.clone())
    }

    /// The cost of a part of the program whose samples sum to `count`.
    pub(super) fn build_sampled_series(&self, count: u64) -> Series {
        let recording_total = self.recording.runs.iter().fold(0, |sum: u64, run| sum.saturating_add(run.total));
        Series {
            mean: self.compute_run_mean(count),
            runs: self.keep_if_runs_differ(self.recording.runs.iter().map(|run| run.total as f64).collect()),
            share: compute_ratio(count, recording_total.max(count)),
            sample_count: count as f64 / self.mean_period(),
        }
    }

    /// Returns a whole-program time in nanoseconds, or `None` if any run lacks it.
    pub(super) fn build_clock_series(&self, get_microseconds: impl Fn(&RunTotals) -> Option<u64>) -> Option<Series> {
        let runs = self.recording.runs.iter().map(|run| Some(get_microseconds(run)? as f64 * 1e3));
        let runs: Vec<f64> = runs.collect::<Option<_>>()?;
        // A clock has no sampling noise, but the sample count approximates the uncertainty of one short run.
        Some(Series {
            mean: compute_mean(&runs),
            runs: self.keep_if_runs_differ(runs),
            share: 1.0,
            sample_count: self.sum_runs(|run| run.sample_count).max(1.0),
        })
    }

    fn keep_if_runs_differ(&self, values: Vec<f64>) -> Vec<f64> {
        if self.recording.runs.windows(2).any(|pair| pair[0] != pair[1]) { values } else { Vec::new() }
    }

    fn sum_runs(&self, get_field: impl Fn(&RunTotals) -> u64) -> f64 {
        self.recording.runs.iter().map(|run| get_field(run) as f64).sum()
    }
}
