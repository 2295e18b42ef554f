//! The stopping rule of `compare` without `--repeat`. A round is one run of each command.
//!
//! Stopping at the first 95% interval that excludes zero would inflate the false positive rate with each test. So there
//! are few checkpoints, and a difference stops the runs early only at a much higher confidence (the Haybittle-Peto
//! boundary), which leaves the final test's false positive rate almost unchanged.

use std::time::Duration;

use super::verdict::{Comparison, EQUIVALENCE_MARGIN, Verdict};

/// The round counts at which the result is tested. The last is the maximum.
const CHECKPOINTS: [usize; 7] = [5, 8, 12, 18, 27, 40, 60];
const EARLY_STOP_CONFIDENCE: f64 = 0.999;
/// Before this many rounds, `Same` requires `EARLY_STOP_CONFIDENCE`, or changes of a few percent would often be missed.
const MIN_ROUNDS_FOR_SAME: usize = 18;
/// Slow commands stop after this duration, once `MIN_ROUNDS` rounds are complete.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const MIN_ROUNDS: usize = 4;

/// Whether to stop after `round_count` rounds. `is_converged` is called only at a checkpoint.
pub fn should_stop(round_count: usize, elapsed: Duration, is_converged: impl FnOnce() -> bool) -> bool {
    round_count >= CHECKPOINTS[CHECKPOINTS.len() - 1]
        || (round_count >= MIN_ROUNDS && elapsed >= TIME_LIMIT)
        || (CHECKPOINTS.contains(&round_count) && is_converged())
}

/// Whether more runs are unlikely to change the verdict or the result of `--fail-over limit`.
pub fn has_converged(comparison: &Comparison, round_count: usize, limit: Option<f64>) -> bool {
    let Some(estimate) = comparison.totals.primary.estimate.filter(|_| !comparison.has_too_few_samples()) else {
        return false;
    };
    let [low, high] = estimate.compute_interval(EARLY_STOP_CONFIDENCE);
    let is_conclusive = match comparison.verdict {
        Verdict::Same => round_count >= MIN_ROUNDS_FOR_SAME || (low > -EQUIVALENCE_MARGIN && high < EQUIVALENCE_MARGIN),
        Verdict::Inconclusive => false,
        verdict => Verdict::from_interval([low, high]) == verdict,
    };
    is_conclusive
        && limit.is_none_or(|limit| low > limit || (high <= limit && comparison.find_hidden_growth(limit).is_none()))
}
