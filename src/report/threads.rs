//! The cost and times of each thread, and their sums over pools and processes.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Report, SelectedFunction, compute_ratio, sum_saturating};
use crate::attribution::{Cause, CauseCounts};
use crate::recording::{CodeAddress, ExecutionMode, Recording, SampleKey, ThreadInfo, Unit, WaitReason};

/// A time that was not measured is `None`.
#[derive(Clone, Copy, Default)]
pub struct ThreadCost {
    /// The part of the selection.
    pub count: u64,
    pub causes: CauseCounts,
    pub cpu_ns: Option<u64>,
    pub blocked_ns: Option<u64>,
    pub runnable_ns: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct ThreadSummary<'p> {
    pub thread: &'p ThreadInfo,
    /// The name of the main thread of its process.
    pub process_name: &'p str,
    pub cost: ThreadCost,
}

/// The threads that share a process name or a pool name.
pub struct ThreadGroup<'p> {
    pub name: &'p str,
    /// Hottest first.
    pub members: Vec<ThreadSummary<'p>>,
    pub cost: ThreadCost,
}

impl ThreadCost {
    fn add_cost(self, other: ThreadCost) -> ThreadCost {
        let add_times = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        ThreadCost {
            count: self.count.saturating_add(other.count),
            causes: CauseCounts(Cause::ALL.map(|cause| self.causes[cause].saturating_add(other.causes[cause]))),
            cpu_ns: add_times(self.cpu_ns, other.cpu_ns),
            blocked_ns: add_times(self.blocked_ns, other.blocked_ns),
            runnable_ns: add_times(self.runnable_ns, other.runnable_ns),
        }
    }

    pub(super) fn sum_lifetime_ns(&self) -> u64 {
        sum_saturating([self.cpu_ns, self.blocked_ns, self.runnable_ns].into_iter().flatten())
    }
}

/// The times of each thread, indexed by `ThreadId`. Where a thread has none, as in a phase, they come from its rows.
pub(super) fn compute_thread_times(recording: &Recording) -> Vec<ThreadCost> {
    let table = &recording.sample_table;
    let mut sums = vec![[0u64; 3]; table.threads.len()];
    let mut is_measured = [recording.metadata.unit == Unit::Ns, false, false];
    for &(key, count) in table.rows.iter().filter(|(key, _)| key.is_cost() || !key.mode.is_on_cpu()) {
        let index = match key.mode {
            ExecutionMode::OffCpu(WaitReason::Cpu) => 2,
            ExecutionMode::OffCpu(_) => 1,
            _ => 0,
        };
        is_measured[index] |= index > 0;
        let Some(thread) = key.thread else { continue };
        let sum = &mut sums[thread.0 as usize][index];
        *sum = sum.saturating_add(count);
    }
    let build_times = |(thread, sums): (&ThreadInfo, [u64; 3])| {
        let [cpu_ns, blocked_ns, runnable_ns] = [0, 1, 2].map(|index| is_measured[index].then_some(sums[index]));
        ThreadCost {
            cpu_ns: thread.cpu_ns.or(cpu_ns),
            blocked_ns: thread.blocked_ns.or(blocked_ns),
            runnable_ns: thread.runnable_ns.or(runnable_ns),
            ..ThreadCost::default()
        }
    };
    table.threads.iter().zip(sums).map(build_times).collect()
}

/// Every thread that ran or waited, hottest first.
pub fn summarize_threads<'p>(report: &Report<'p>) -> Vec<ThreadSummary<'p>> {
    let recording = report.profile.recording;
    let (table, mut costs) = (&recording.sample_table, compute_thread_times(recording));
    let (mut is_selected, user_causes) = (build_row_filter(report), collect_user_causes(report));
    for &(key, count) in table.rows.iter().filter(|(key, _)| key.is_cost() && is_selected(key)) {
        let Some(cost) = key.thread.map(|thread| &mut costs[thread.0 as usize]) else { continue };
        cost.count = cost.count.saturating_add(count);
        let library = &recording.libraries[key.address.library as usize];
        let start = library.find_function_index(key.address.address).map(|index| library.functions[index].start);
        let weights = match key.mode == ExecutionMode::User && !library.is_kernel() {
            true => user_causes.get(&(&*library.name, start)).copied().unwrap_or_default().0,
            false => Cause::ALL.map(|cause| u64::from(cause == Cause::Kernel)),
        };
        for (sum, weight) in cost.causes.0.iter_mut().zip(weights) {
            *sum = sum.saturating_add((count as f64 * compute_ratio(weight, sum_saturating(weights))) as u64);
        }
    }
    let main_threads = table.threads.iter().filter(|thread| thread.pid == thread.tid);
    let process_names: FxHashMap<u32, &str> = main_threads.map(|thread| (thread.pid, &*thread.name)).collect();
    let build_summary = |(thread, cost): (&'p ThreadInfo, _)| {
        let process_name = process_names.get(&thread.pid).copied().unwrap_or(thread.pool_name());
        ThreadSummary { thread, process_name, cost }
    };
    let mut summaries: Vec<_> = table.threads.iter().zip(costs).map(build_summary).collect();
    summaries.retain(|summary| summary.cost.count > 0 || summary.cost.sum_lifetime_ns() > 0);
    summaries.sort_by_key(|summary| Reverse((summary.cost.count, summary.cost.cpu_ns)));
    summaries
}

/// The causes of each selected function's user-mode rows, by library name and start address. Rows do not record threads,
/// so every thread gets these proportions.
fn collect_user_causes<'p>(report: &Report<'p>) -> FxHashMap<(&'p str, Option<u64>), CauseCounts> {
    let build_entry = |function: &SelectedFunction<'p>| {
        let key = (&*function.profile.library.name, function.profile.function.map(|code| code.start));
        (key, function.rows.iter().filter(|row| row.cause() != Cause::Kernel).collect())
    };
    report.selection.functions.iter().map(build_entry).collect()
}

/// Whether a row is in a function that `--fn` matches, or is called by one if the selection includes callees.
fn build_row_filter(report: &Report) -> impl FnMut(&SampleKey) -> bool {
    let (recording, mut cache) = (report.profile.recording, FxHashMap::default());
    let mut is_match = move |address: CodeAddress| {
        report.pattern.as_ref().is_none_or(|pattern| {
            let has_match =
                || recording.resolve_address(address).iter().any(|frame| pattern.matches_frame(recording, frame));
            *cache.entry(address).or_insert_with(has_match)
        })
    };
    let callers = report.focus.as_ref().filter(|focus| focus.includes_callees).map(|_| {
        recording.sample_table.stacks.fold_stacks(false, false, |&has_match, address| has_match || is_match(address))
    });
    move |key| {
        is_match(key.address)
            || key.stack.zip(callers.as_ref()).is_some_and(|(stack, callers)| callers[stack.0 as usize])
    }
}

/// Groups `threads` by the name that `get_name` returns, hottest group first.
pub fn group_threads<'p>(
    threads: &[ThreadSummary<'p>],
    get_name: impl Fn(&ThreadSummary<'p>) -> &'p str,
) -> Vec<ThreadGroup<'p>> {
    let (mut groups, mut indexes) = (Vec::<ThreadGroup>::new(), FxHashMap::default());
    for summary in threads {
        let index = *indexes.entry(get_name(summary)).or_insert_with_key(|&name| {
            groups.push(ThreadGroup { name, members: Vec::new(), cost: ThreadCost::default() });
            groups.len() - 1
        });
        let group = &mut groups[index];
        group.cost = group.cost.add_cost(summary.cost);
        group.members.push(*summary);
    }
    groups.sort_by_key(|group| Reverse((group.cost.count, group.cost.cpu_ns)));
    groups
}
