//! Regressions that the primary metric would not show. A gate passes only if none of them could break its limit.

use super::environment::find_machine_difference;
use super::side::Side;
use super::totals::{Metric, Totals};
use crate::recording::{ExecutionMode, Recording, Unit, WaitReason};
use crate::report::compute_ratio;
use crate::text::format_duration;

/// Up to this share of the program, truncated stacks that both sides have are assumed to be the same ones.
const MAX_COMMON_TRUNCATED_SHARE: f64 = 0.05;
/// Up to this ratio of running and runnable time to wall time, a program runs one thread at a time.
const MAX_SERIAL_RATIO: f64 = 1.1;

pub struct HiddenGrowth {
    /// The growth that the evidence does not exclude, as a fraction of A's cost.
    pub growth: f64,
    /// The finding and the suggested action.
    pub reason: String,
    /// Whether the growth would be in a callee, so that a limit on the function's own cost can still be checked.
    pub is_in_callees: bool,
}

pub fn list_hidden_growth(sides: &[Side; 2], totals: &Totals) -> Vec<HiddenGrowth> {
    let machine_difference = find_machine_difference(sides.map(|side| side.recording)).map(|caveat| HiddenGrowth {
        growth: f64::INFINITY,
        reason: format!("the recordings have a {}; record both on one machine", caveat.message),
        is_in_callees: false,
    });
    let wall_growth = compute_wall_growth(sides, totals).map(|growth| HiddenGrowth {
        growth,
        reason: format!(
            "wall time changed by {:+.1}%, through waiting or the machine's load; record more runs with --repeat",
            100.0 * growth
        ),
        is_in_callees: false,
    });
    let findings = [machine_difference, wall_growth, find_truncated_growth(sides, totals), find_blocked_growth(sides)];
    findings.into_iter().flatten().collect()
}

/// The growth of the whole program's wall time, if that is not the primary metric. Where it is known, the time that a
/// serial program waited for a CPU is excluded.
pub fn compute_wall_growth(sides: &[Side; 2], totals: &Totals) -> Option<f64> {
    let find_clock = |metric| Some(totals.clocks.iter().find(|clock| clock.metric == metric)?.costs);
    let mut wall_ns =
        find_clock(Metric::Wall).filter(|_| totals.is_whole_program && totals.primary.metric != Metric::Wall)?;
    let [runnable_a, runnable_b] = sides.map(|side| Some(side.compute_run_mean(sum_runnable_ns(side.recording)?)));
    if let Some(((a, b), cpu_ns)) = runnable_a.zip(runnable_b).zip(find_clock(Metric::Cpu)) {
        let runnable_ns = [a, b];
        if (0..2).all(|side| cpu_ns[side] + runnable_ns[side] <= MAX_SERIAL_RATIO * wall_ns[side]) {
            wall_ns = [0, 1].map(|side| (wall_ns[side] - runnable_ns[side]).max(cpu_ns[side].min(wall_ns[side])));
        }
    }
    (wall_ns[0] > 0.0).then(|| wall_ns[1] / wall_ns[0] - 1.0)
}

/// `None` for a recording without threads, which has no waits.
fn sum_runnable_ns(recording: &Recording) -> Option<u64> {
    let table = &recording.sample_table;
    let rows = table.rows.iter().filter(|(key, _)| key.mode == ExecutionMode::OffCpu(WaitReason::Cpu));
    (!table.threads.is_empty()).then(|| rows.fold(0, |sum: u64, &(_, count)| sum.saturating_add(count)))
}

fn find_truncated_growth(sides: &[Side; 2], totals: &Totals) -> Option<HiddenGrowth> {
    let ([a, b], [_, high]) = (sides, totals.primary.compute_interval()?);
    let (count_a, count_b) = (a.inclusive?.truncated_count, b.inclusive?.truncated_count);
    let common_count = count_a.min((MAX_COMMON_TRUNCATED_SHARE * a.profile.total as f64) as u64);
    let excess = b.compute_run_mean(count_b) - a.compute_run_mean(common_count);
    (excess > 0.0).then(|| HiddenGrowth {
        growth: high + excess / totals.primary.costs[0],
        reason: format!(
            "{:.1}% of the new cost has a truncated stack or none, and may be in its callees; record a longer run \
             of a build with unwind tables",
            100.0 * compute_ratio(count_b, b.profile.total)
        ),
        is_in_callees: true,
    })
}

fn find_blocked_growth(sides: &[Side; 2]) -> Option<HiddenGrowth> {
    let measure_times = |side: &Side| {
        let inclusive = side.inclusive?;
        let ns_per_count = match side.recording.metadata.unit {
            Unit::Ns => 1.0,
            _ => side.build_clock_series(|run| run.cpu_us)?.mean / side.compute_run_mean(side.profile.total),
        };
        let blocked_ns = side.compute_run_mean(inclusive.blocked_ns);
        Some((blocked_ns, blocked_ns + ns_per_count * side.compute_run_mean(inclusive.selection.total)))
    };
    let ((blocked_a, elapsed_a), (blocked_b, elapsed_b)) = (measure_times(&sides[0])?, measure_times(&sides[1])?);
    (blocked_b > blocked_a).then(|| HiddenGrowth {
        growth: elapsed_b / elapsed_a - 1.0,
        reason: format!(
            "it is also blocked for {} longer; see corewait show --waits",
            format_duration((blocked_b - blocked_a) as u64)
        ),
        is_in_callees: true,
    })
}
