//! Evaluates a limit on the share of a cause or a kind.

use super::rules::Stall;
use crate::attribution::{Cause, Confidence, FunctionProfile, Row};
use crate::diff::{GateResult, Side, compute_unattributed_cost};
use crate::recording::{EventRole, Recording};
use crate::report::compute_ratio;

/// Every real function has rows with few samples. Up to this share, low confidence does not prevent a pass.
const MAX_LOW_CONFIDENCE_SHARE: f64 = 0.05;

/// A rule passes only if it would also pass with all unexplained cost assigned to `stall`. `restate_rule` formats the
/// rule with another measure.
pub fn evaluate_share(side: Side, stall: Stall, limit: f64, restate_rule: impl Fn(&str) -> String) -> GateResult {
    if let Some(reason) = side.find_defect().or_else(|| side.find_sample_shortage()) {
        return GateResult::Unknown(reason);
    }
    // A limit of 29% is not exactly 0.29, and a share of exactly that must pass.
    let mut headroom = limit + 1e-12 - measure_share(side, stall);
    if headroom < 0.0 {
        return GateResult::Over;
    }
    let (recording, cause) = (side.recording, stall.cause());
    if cause == Cause::Kernel && !recording.runs.iter().all(|run| run.includes_kernel) {
        return GateResult::Unknown("the recording has no kernel time; record it again".into());
    }
    let is_candidate = |row: &Row| !stall.matches_row(row) && row.cause() != Cause::Kernel;
    // A miss counter does not count the other memory stalls, so it excludes only what the model has explained.
    let is_counted = has_counter(recording, cause);
    let can_be_unknown = cause != Cause::Kernel && (!is_counted || cause == Cause::Mem);
    let unknown = compute_share(side, |row| can_be_unknown && is_candidate(row) && row.cause() == Cause::Unknown);
    let doubtful = compute_share(side, |row| {
        let is_doubtful = row.diagnosis.confidence == Confidence::Low && row.cause() != Cause::Unknown;
        is_candidate(row) && is_doubtful && (row.cause() == cause || (!is_counted && cause != Cause::Kernel))
    });
    let is_traced = has_traces(recording);
    let indistinct = compute_share(side, |row| {
        row.cause() == cause && !stall.matches_row(row) && cause != Cause::Kernel && !is_traced
    });
    let functions = side.selection.functions.iter().filter(|function| !function.profile.library.is_kernel());
    let without_code = compute_ratio(functions.map(compute_unattributed_cost).sum(), side.selection.total);
    let unplaced_count = sum_unplaced_kernel_cost(side.profile.functions.iter());
    let selected_unplaced_count =
        sum_unplaced_kernel_cost(side.selection.functions.iter().map(|function| function.profile));
    let unplaced = match stall {
        Stall::Cause(Cause::Kernel) => compute_ratio(unplaced_count - selected_unplaced_count, side.selection.total),
        _ if cause == Cause::Kernel => compute_ratio(unplaced_count, side.selection.total),
        _ => 0.0,
    };
    let doubts = [
        (unplaced, "may be added by kernel time that has no instruction; record a longer run".into()),
        (without_code, "has no code, so its cause is unknown; record it with its binary available".to_string()),
        (indistinct, format!("is {} of an undetermined kind; write `{}`", cause.name(), restate_rule(cause.name()))),
        (
            unknown + if doubtful > MAX_LOW_CONFIDENCE_SHARE { doubtful } else { 0.0 },
            "has a cause that could not be determined; record a longer run, or see corewait doctor".into(),
        ),
    ];
    headroom -= doubts.iter().map(|(share, _)| share).sum::<f64>();
    match doubts.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        // No share can exceed 100%.
        Some((share, reason)) if headroom < 0.0 && limit < 1.0 => {
            GateResult::Unknown(format!("{:.1}% of its cost {reason}", 100.0 * share))
        }
        _ => GateResult::Under,
    }
}

/// The fraction of the selection that is attributed to `stall`.
pub fn measure_share(side: Side, stall: Stall) -> f64 {
    match stall {
        Stall::Cause(cause) => compute_ratio(side.selection.causes()[cause], side.selection.total),
        Stall::Kind(_) => compute_share(side, |row| stall.matches_row(row)),
    }
}

fn sum_unplaced_kernel_cost<'p>(functions: impl Iterator<Item = &'p FunctionProfile<'p>>) -> u64 {
    functions.filter(|function| function.library.is_kernel()).map(|function| function.total).sum()
}

/// The fraction of the selection in the rows that satisfy `predicate`.
fn compute_share(side: Side, predicate: impl Fn(&Row) -> bool) -> f64 {
    let rows = side.selection.rows().filter(|(_, row)| predicate(row));
    compute_ratio(rows.fold(0, |sum: u64, (_, row)| sum.saturating_add(row.count)), side.selection.total)
}

/// Whether the hardware event of `cause` was sampled, which excludes that cause for rows with few such events.
fn has_counter(recording: &Recording, cause: Cause) -> bool {
    let role = match cause {
        Cause::Mem => EventRole::Memory,
        Cause::Branch => EventRole::Branch,
        Cause::Fe => EventRole::Frontend,
        _ => return false,
    };
    recording.counters.periods[role as usize].is_some() || recording.total_counts()[role] > 0
}

/// Only traces distinguish the kinds of one cause.
fn has_traces(recording: &Recording) -> bool {
    let mut instructions = recording.trace_statistics.values().flat_map(|statistics| statistics.instructions.values());
    instructions.any(|statistics| statistics.traced_count > 0)
}
