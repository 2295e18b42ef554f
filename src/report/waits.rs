//! Off-CPU time by reason, thread pool and stack.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::stacks::{FrameTable, FunctionId, StackFrame};
use super::threads::{ThreadCost, compute_thread_times};
use super::{Report, compute_ratio, sum_saturating};
use crate::recording::{CodeOrigin, is_standard_name};
use crate::recording::{ExecutionMode, Recording, SampleKey, ThreadId, WaitReason};

/// The number of innermost frames whose names say what kind of futex a thread waits on.
const FUTEX_FRAME_COUNT: usize = 8;
/// A thread with a smaller share of its lifetime on a CPU is unused.
const MAX_UNUSED_SHARE: f64 = 0.01;
/// This many unused threads are a pool or a runtime's service threads.
const MIN_UNUSED_THREADS: usize = 3;

pub struct Wait<'p> {
    pub reason: WaitReason,
    /// The thread's name, or the pool's if there are several threads.
    pub thread_name: &'p str,
    /// The time of each thread.
    pub threads: FxHashMap<ThreadId, u64>,
    pub total_ns: u64,
    /// Function names, outermost first. Empty if the wait was not sampled.
    pub stack: Vec<&'p str>,
    /// The index in `stack` of the user's nearest frame.
    pub user_index: usize,
    /// The source file and line of that frame.
    pub location: Option<(&'p str, u32)>,
    /// Whether the threads wait for work.
    pub is_idle: bool,
}

impl WaitReason {
    /// The name in reports, which do not distinguish a condition from a lock.
    pub fn name(self) -> &'static str {
        ExecutionMode::OffCpu(if self == WaitReason::Condition { WaitReason::Lock } else { self }).name()
    }
}

/// The waits with a frame that `--fn` matches, longest first.
pub fn summarize_waits<'p>(report: &Report<'p>) -> Vec<Wait<'p>> {
    let mut waits = collect_waits(report.profile.recording, report.run.off_cpu, |_| true);
    if let Some(pattern) = &report.pattern {
        waits.retain(|wait| {
            wait.stack.iter().any(|name| pattern.matches_in_any_library(report.profile.recording, name))
        });
    }
    waits
}

/// The waits whose recorded reason satisfies `predicate`, longest first. `off_cpu_share` is the share of the wall time
/// with no thread running.
pub(super) fn collect_waits<'p>(
    recording: &'p Recording,
    off_cpu_share: Option<f64>,
    predicate: fn(WaitReason) -> bool,
) -> Vec<Wait<'p>> {
    let (table, mut frame_table) = (&recording.sample_table, FrameTable::new());
    let (mut waits, mut indexes) = (Vec::<Wait>::new(), FxHashMap::default());
    for rows in table.rows.chunk_by(|(a, _), (b, _)| (a.address, a.mode, a.stack) == (b.address, b.mode, b.stack)) {
        let ExecutionMode::OffCpu(reason) = rows[0].0.mode else { continue };
        if !predicate(reason) {
            continue;
        }
        let frames = list_frames(recording, &mut frame_table, &rows[0].0);
        let stack: Vec<&str> = frames.iter().map(|frame| frame_table.get_function(frame.function).name).collect();
        let reason = refine_reason(reason, &stack, &frames);
        let rank_frame = |&index: &usize| (frames[index].rank(), is_standard_name(stack[index]));
        let user_index = (0..frames.len()).rev().min_by_key(rank_frame).unwrap_or(0);
        // Preemption can strike at any line.
        let location = frames.get(user_index).and_then(|frame| frame.location).filter(|_| reason != WaitReason::Cpu);
        for &(key, count) in rows {
            let thread_name = key.thread.map_or("", |thread| table.threads[thread.0 as usize].pool_name());
            let index = *indexes.entry((reason, thread_name, stack.clone(), location)).or_insert(waits.len());
            if index == waits.len() {
                let (stack, threads) = (stack.clone(), FxHashMap::default());
                waits.push(Wait {
                    reason,
                    thread_name,
                    threads,
                    total_ns: 0,
                    stack,
                    user_index,
                    location,
                    is_idle: false,
                });
            }
            let wait = &mut waits[index];
            for sum in
                key.thread.map(|thread| wait.threads.entry(thread).or_default()).into_iter().chain([&mut wait.total_ns])
            {
                *sum = sum.saturating_add(count);
            }
        }
    }
    mark_idle_waits(recording, &mut waits, off_cpu_share.is_some_and(|share| share < 0.5));
    for wait in waits.iter_mut().filter(|wait| wait.threads.len() == 1) {
        wait.thread_name =
            wait.threads.keys().map(|thread| &*table.threads[thread.0 as usize].name).next().unwrap_or_default();
    }
    waits.sort_by_key(|wait| Reverse(wait.total_ns));
    waits
}

/// The frames of `key`, outermost first.
fn list_frames<'p>(recording: &'p Recording, frame_table: &mut FrameTable<'p>, key: &SampleKey) -> Vec<StackFrame<'p>> {
    if key.address.address == 0 && recording.libraries[key.address.library as usize].is_pseudo() && key.stack.is_none()
    {
        return Vec::new();
    }
    let (stacks, mut frames) = (&recording.sample_table.stacks, Vec::new());
    for address in [key.address].into_iter().chain(key.stack.into_iter().flat_map(|stack| stacks.iter_addresses(stack)))
    {
        let site = frame_table.intern_address(recording, address);
        frames.extend(frame_table.get_frames(site).iter().rev());
    }
    let marker = StackFrame { function: FunctionId::TRUNCATED, location: None, origin: CodeOrigin::System };
    frames.extend(key.stack.filter(|&stack| stacks.is_truncated(stack)).map(|_| marker));
    frames.reverse();
    frames
}

/// Tells a mutex and a join from other futexes, by the innermost frame that names one.
fn refine_reason(reason: WaitReason, stack: &[&str], frames: &[StackFrame]) -> WaitReason {
    let mut innermost = stack.iter().zip(frames).rev().take(FUTEX_FRAME_COUNT);
    let classify_frame = |(name, frame): (&&str, &StackFrame)| match name.to_ascii_lowercase() {
        name if name.contains("cond") => Some(WaitReason::Condition),
        name if name.contains("mutex") || name.contains("rwlock") => Some(WaitReason::Lock),
        name if frame.origin == CodeOrigin::System && (name.contains("join") || name.contains("thread::scope")) => {
            Some(WaitReason::Child)
        }
        _ => None,
    };
    match reason {
        WaitReason::Condition if is_interpreter_lock(stack) => WaitReason::Lock,
        WaitReason::Condition => innermost.find_map(classify_frame).unwrap_or(reason),
        _ => reason,
    }
}

/// CPython builds its global lock from a condition variable, in a function that a stripped build does not name.
fn is_interpreter_lock(stack: &[&str]) -> bool {
    let callers = &stack[..stack.iter().position(|name| name.contains("pthread_cond")).unwrap_or(0)];
    callers.iter().rev().take(2).any(|name| *name == "take_gil" || name.contains("PyEval_"))
}

/// No main thread is idle. Other threads are if they share a condition, or if they are among several unused threads.
/// Unused threads that sleep or do I/O can be the program's real work, unless it `is_busy` elsewhere.
fn mark_idle_waits(recording: &Recording, waits: &mut [Wait], is_busy: bool) {
    let threads = &recording.sample_table.threads;
    let is_main = |id: &ThreadId| threads[id.0 as usize].pid == threads[id.0 as usize].tid;
    let is_unused =
        |times: &ThreadCost| compute_ratio(times.cpu_ns.unwrap_or(0), times.sum_lifetime_ns()) < MAX_UNUSED_SHARE;
    let times = compute_thread_times(recording);
    let unused: FxHashSet<ThreadId> = (0..)
        .map(ThreadId)
        .zip(&times)
        .filter(|(id, times)| !is_main(id) && is_unused(times))
        .map(|(id, _)| id)
        .collect();
    let parked_waits = waits.iter().filter(|wait| wait.reason == WaitReason::Condition);
    let parked: FxHashSet<_> =
        parked_waits.flat_map(|wait| wait.threads.keys()).filter(|id| unused.contains(id)).collect();
    let has_service_threads = parked.len() >= MIN_UNUSED_THREADS;
    for wait in waits.iter_mut().filter(|wait| !wait.threads.is_empty() && !wait.threads.keys().any(is_main)) {
        let unused_ns =
            sum_saturating(wait.threads.iter().filter(|(id, _)| unused.contains(id)).map(|(_, &time)| time));
        let is_mostly_unused = compute_ratio(unused_ns, wait.total_ns) > 0.9;
        wait.is_idle = match wait.reason {
            WaitReason::Condition => wait.threads.len() > 1 || is_mostly_unused && has_service_threads,
            WaitReason::Io | WaitReason::Sleep | WaitReason::Other => {
                is_mostly_unused && is_busy && wait.threads.len() >= MIN_UNUSED_THREADS
            }
            WaitReason::Lock | WaitReason::Child | WaitReason::Cpu => false,
        };
    }
}
