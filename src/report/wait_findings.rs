//! The locks and sleeps that limit the wall time. Their share and saving are fractions of the wall time.

use rustc_hash::FxHashMap;

use super::findings::Finding;
use super::threads::compute_thread_times;
use super::waits::{Wait, collect_waits};
use super::{RunMetrics, sum_saturating};
use crate::attribution::Confidence;
use crate::recording::{ExecutionMode, Recording, ThreadId, WaitReason};
use crate::text::format_duration;

const MIN_SAVING: f64 = 0.05;
const MIN_STALL_WALL_SHARE: f64 = 0.02;

/// Adds the waits to the stall `findings`. If there are any, a stall that is negligible in wall time is removed.
pub fn add_wait_findings<'p>(findings: &mut Vec<Finding<'p>>, recording: &'p Recording, run: &RunMetrics) {
    let wait_findings = collect_wait_findings(recording, run);
    if !wait_findings.is_empty() {
        findings.retain(|stall| stall.share * (1.0 - run.off_cpu.unwrap_or(0.0)) >= MIN_STALL_WALL_SHARE);
    }
    findings.extend(wait_findings);
}

fn collect_wait_findings<'p>(recording: &'p Recording, run: &RunMetrics) -> Vec<Finding<'p>> {
    let Some((wall_s, cpu_s)) = run.wall_s.zip(run.cpu_s).filter(|&(wall_s, _)| wall_s > 0.0) else {
        return Vec::new();
    };
    let is_candidate = |reason| matches!(reason, WaitReason::Lock | WaitReason::Condition | WaitReason::Sleep);
    let waits = merge_by_line(collect_waits(recording, run.off_cpu, is_candidate));
    let (times, dependent_ns) = (compute_thread_times(recording), sum_dependent_time(recording));
    let threads = &recording.sample_table.threads;
    let to_share = |time_ns: u64| time_ns as f64 / 1e9 / wall_s;
    let build_finding = |wait: Wait<'p>| {
        // The threads overlap, so together they are delayed by as much as the average live one, or the longest one.
        let lifetime_ns = sum_saturating(wait.threads.keys().map(|id| times[id.0 as usize].sum_lifetime_ns()));
        let (&longest_id, &longest_ns) = wait.threads.iter().max_by_key(|&(&id, &time_ns)| (time_ns, id))?;
        let longest_share = to_share(longest_ns.saturating_mul(run.runs as u64).min(wait.total_ns));
        let share = (to_share(wait.total_ns) / to_share(lifetime_ns).max(1.0)).max(longest_share).min(1.0);
        let (duration, percent, thread_count) = (format_duration(wait.total_ns), 100.0 * share, wait.threads.len());
        let subject = if thread_count == 1 { "1 thread".into() } else { format!("{thread_count} threads") };
        let (limit, why, advice) = if wait.reason == WaitReason::Lock {
            let usable_cpu_count = recording.metadata.get_cpu_count().unwrap_or(usize::MAX).min(thread_count + 1);
            let busy = cpu_s / wall_s;
            (
                1.0 - busy / usable_cpu_count as f64,
                format!(
                    "{subject} waited {duration} for this lock ({percent:.0}% of the wall time), with {busy:.1} CPUs busy"
                ),
                "do less work while holding the lock, or give each thread its own data and merge it at the end",
            )
        } else {
            let thread = &threads[longest_id.0 as usize];
            let dependent_share = to_share(dependent_ns.get(&thread.pid).copied().unwrap_or(0));
            (
                run.off_cpu?.min(if thread.pid == thread.tid { 1.0 } else { dependent_share }),
                format!("{subject} slept {duration} here ({percent:.0}% of the wall time)"),
                "wait for the event itself, as with a condition variable or poll, or shorten the sleep",
            )
        };
        let finding = Finding {
            kind: wait.reason.name(),
            cause: None,
            function: wait.stack.get(wait.user_index)?,
            location: wait.location,
            row: None,
            callee: None,
            share,
            saving: share.min(limit),
            confidence: Confidence::Medium,
            why,
            advice: advice.into(),
        };
        (finding.saving >= MIN_SAVING).then_some(finding)
    };
    waits.into_iter().filter_map(build_finding).collect()
}

/// Keeps the locks and sleeps of `waits`, and merges those at one line of the user's code.
fn merge_by_line(waits: Vec<Wait>) -> Vec<Wait> {
    let (mut merged, mut indexes) = (Vec::<Wait>::new(), FxHashMap::default());
    for wait in
        waits.into_iter().filter(|wait| !wait.is_idle && matches!(wait.reason, WaitReason::Lock | WaitReason::Sleep))
    {
        let key = (wait.reason, wait.stack.get(wait.user_index).copied(), wait.location);
        let index = *indexes.entry(key).or_insert(merged.len());
        let Some(target) = merged.get_mut(index) else {
            merged.push(wait);
            continue;
        };
        target.total_ns = target.total_ns.saturating_add(wait.total_ns);
        for (thread, time_ns) in wait.threads {
            let sum = target.threads.entry(thread).or_default();
            *sum = sum.saturating_add(time_ns);
        }
    }
    merged
}

/// The time for which the main thread of each process waited for its other threads, by PID.
fn sum_dependent_time(recording: &Recording) -> FxHashMap<u32, u64> {
    let (table, mut sums) = (&recording.sample_table, FxHashMap::<u32, u64>::default());
    for (key, count) in &table.rows {
        if let ExecutionMode::OffCpu(WaitReason::Child | WaitReason::Condition | WaitReason::Lock) = key.mode
            && let Some(thread) = key.thread.map(|ThreadId(index)| &table.threads[index as usize])
            && thread.pid == thread.tid
        {
            let sum = sums.entry(thread.pid).or_default();
            *sum = sum.saturating_add(*count);
        }
    }
    sums
}
