//! The verdict of a comparison, and the evaluation of a regression limit.

use super::hidden_growth::{HiddenGrowth, compute_wall_growth, list_hidden_growth};
use super::side::Side;
use super::totals::{Metric, MetricChange, Totals};
use crate::recording::Recording;

pub const SIDE_LABELS: [&str; 2] = ["A", "B"];
/// A change is significant if its whole interval exceeds this. Code layout and placement alone cause such changes.
const MIN_SIGNIFICANT_CHANGE: f64 = 0.01;
/// `Verdict::Same` requires the whole interval to be within this margin of zero.
pub const EQUIVALENCE_MARGIN: f64 = 0.05;
/// Wall time that moves by more than this against the primary metric prevents a verdict.
const MAX_OPPOSED_WALL_CHANGE: f64 = 0.1;
const WALL_TIME_CONFLICT_MESSAGE: &str =
    "wall time says otherwise, through waiting or the machine's load; record more runs with --repeat";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Inconclusive,
}

impl Verdict {
    pub fn from_interval([low, high]: [f64; 2]) -> Verdict {
        if low > MIN_SIGNIFICANT_CHANGE {
            Verdict::Slower
        } else if high < invert_change(MIN_SIGNIFICANT_CHANGE) {
            Verdict::Faster
        } else if low >= invert_change(EQUIVALENCE_MARGIN) && high <= EQUIVALENCE_MARGIN {
            Verdict::Same
        } else {
            Verdict::Inconclusive
        }
    }

    pub fn name(self) -> &'static str {
        ["faster", "slower", "same", "inconclusive"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum GateResult {
    Under,
    Over,
    /// Holds the reason and the suggested action.
    Unknown(String),
}

pub struct Comparison {
    pub verdict: Verdict,
    pub totals: Totals,
    /// A problem that forces `Verdict::Inconclusive`, regardless of the interval.
    defect: Option<EvidenceIssue>,
    sample_shortage: Option<EvidenceIssue>,
    has_wall_time_conflict: bool,
    hidden_growth: Vec<HiddenGrowth>,
}

/// A problem with one side's data.
struct EvidenceIssue {
    side: usize,
    reason: String,
}

impl EvidenceIssue {
    fn describe(&self, labels: [&str; 2]) -> String {
        format!("in {}, {}", labels[self.side], self.reason)
    }
}

impl Comparison {
    /// `is_filtered` is true if the selections cover only part of the recordings.
    pub fn new(sides: &[Side; 2], is_filtered: bool) -> Comparison {
        let [a, b] = sides.map(|side| side.recording);
        let totals = Totals::new(sides, is_filtered);
        let defect = find_issue(sides, Side::find_defect)
            .or_else(|| find_coverage_mismatch(a, b).filter(|_| !is_filtered))
            .or_else(|| find_merge_mismatch(a, b))
            .or_else(|| find_debug_info_mismatch(sides).filter(|_| is_filtered));
        // Clock times with a measured run-to-run variance need no minimum sample count.
        let is_clock = matches!(totals.primary.metric, Metric::Cpu | Metric::Wall);
        let has_repeated_clocks = is_clock && !totals.primary.is_single_run() && a.runs != b.runs;
        let sample_shortage = find_issue(sides, Side::find_sample_shortage).filter(|_| !has_repeated_clocks);
        let has_wall_time_conflict = has_wall_time_conflict(sides, &totals);
        let verdict = if defect.is_some() || has_wall_time_conflict {
            Verdict::Inconclusive
        } else {
            classify_change(totals.primary)
        };
        let hidden_growth = list_hidden_growth(sides, &totals);
        Comparison { verdict, totals, defect, sample_shortage, has_wall_time_conflict, hidden_growth }
    }

    /// Returns the reason if the verdict was forced to `Inconclusive` regardless of the interval.
    pub fn explain_inconclusive(&self) -> Option<String> {
        let defect = self.defect.as_ref().map(|defect| defect.describe(SIDE_LABELS));
        defect.or_else(|| self.has_wall_time_conflict.then(|| WALL_TIME_CONFLICT_MESSAGE.into()))
    }

    /// Whether a side has too few samples for a gate.
    pub fn has_too_few_samples(&self) -> bool {
        self.sample_shortage.is_some()
    }

    /// A possible regression above `limit` that the primary metric would not show.
    pub fn find_hidden_growth(&self, limit: f64) -> Option<&HiddenGrowth> {
        self.hidden_growth.iter().find(|hidden| hidden.growth > limit)
    }

    /// Whether B's growth over A is within `limit`, a fraction. `labels` name the sides in a reason.
    pub fn evaluate_gate(&self, limit: f64, labels: [&str; 2]) -> GateResult {
        if let Some(issue) = self.defect.as_ref().or(self.sample_shortage.as_ref()) {
            return GateResult::Unknown(issue.describe(labels));
        }
        match self.totals.primary.compute_interval() {
            Some([_, high]) if high <= limit => self
                .find_hidden_growth(limit)
                .map_or(GateResult::Under, |hidden| GateResult::Unknown(hidden.reason.clone())),
            Some([low, _]) if low > limit => GateResult::Over,
            Some(_) => GateResult::Unknown("the interval straddles the limit; record more runs with --repeat".into()),
            None => GateResult::Unknown("one side has no cost to compare; record a longer run".into()),
        }
    }
}

pub fn classify_change(change: MetricChange) -> Verdict {
    change.compute_interval().map_or(Verdict::Inconclusive, Verdict::from_interval)
}

/// The relative change from B to A, given that from A to B.
fn invert_change(change: f64) -> f64 {
    (1.0 + change).recip() - 1.0
}

fn has_wall_time_conflict(sides: &[Side; 2], totals: &Totals) -> bool {
    let (verdict, wall) = (classify_change(totals.primary), totals.conflicting_wall_time.map(classify_change));
    let is_opposed = compute_wall_growth(sides, totals).is_some_and(|growth| match verdict {
        Verdict::Faster => growth > MAX_OPPOSED_WALL_CHANGE,
        Verdict::Slower => invert_change(growth) > MAX_OPPOSED_WALL_CHANGE,
        Verdict::Same | Verdict::Inconclusive => false,
    });
    is_opposed || (matches!(wall, Some(Verdict::Faster | Verdict::Slower)) && wall != Some(verdict))
}

/// Without debug information, the inlined copies of a function are not part of its cost.
fn find_debug_info_mismatch(sides: &[Side; 2]) -> Option<EvidenceIssue> {
    let has_inlined_part = |side: &Side| {
        let mut functions = side.selection.functions.iter();
        functions.any(|function| function.total < function.profile.total && !function.profile.library.frames.is_empty())
    };
    let lacks_debug_info = |side: &Side| {
        let functions = &side.selection.functions;
        !functions.is_empty() && functions.iter().all(|function| function.profile.library.frames.is_empty())
    };
    let side = (0..2).find(|&side| lacks_debug_info(&sides[side]) && has_inlined_part(&sides[1 - side]))?;
    Some(EvidenceIssue {
        side,
        reason: "there is no debug information to find its inlined copies; build with -g".into(),
    })
}

fn find_issue<'p>(sides: &[Side<'p>; 2], check: impl Fn(&Side<'p>) -> Option<String>) -> Option<EvidenceIssue> {
    (0..2).find_map(|side| Some(EvidenceIssue { side, reason: check(&sides[side])? }))
}

fn find_coverage_mismatch(a: &Recording, b: &Recording) -> Option<EvidenceIssue> {
    let have_samplers = a.metadata.sampler.is_some() && b.metadata.sampler.is_some();
    (have_samplers && a.metadata.selected_library.is_some() != b.metadata.selected_library.is_some()).then(|| {
        EvidenceIssue {
            side: usize::from(b.metadata.selected_library.is_some()),
            reason: "one library is picked, and the other side covers all; run corewait pick on either".into(),
        }
    })
}

/// The Mojo corewait's `merge` saves no per-run data, so its sum is indistinguishable from one slow run.
fn find_merge_mismatch(a: &Recording, b: &Recording) -> Option<EvidenceIssue> {
    let [a, b] = [a, b].map(|recording| recording.metadata.extra_entries.contains_key("merged"));
    (a != b).then(|| EvidenceIssue {
        side: usize::from(b),
        reason: "the Mojo corewait added up an unknown number of runs; add its inputs with corewait merge".into(),
    })
}
