//! Chooses the blocked threads whose wait is sampled, from the context-switch records.

use std::collections::VecDeque;
use std::io::ErrorKind;

use rustc_hash::FxHashMap;

use crate::os::clock::{self, MICROSECOND, MILLISECOND};
use crate::os::process_tree::ProcessTree;
use crate::os::procfs;
use crate::sampler::blocked_thread::sample_blocked_thread;
use crate::sampler::interface::RecordSink;
use crate::stream::{AuxiliaryEvent, Record};

/// Sampling takes at most the reciprocal of this as its share of one CPU, after a burst of `MAX_BURST_NS`.
const COST_FACTOR: u64 = 10;
const LOW_OVERHEAD_COST_FACTOR: u64 = 200;
const MAX_BURST_NS: u64 = 2 * MILLISECOND;
/// Polls at the normal interval miss some of the waits in this range, and a run can have too few of them to average out.
const SHORT_WAITS_NS: std::ops::Range<u64> = 700 * MICROSECOND..6 * MILLISECOND;
/// Each such wait starts dense polling for this multiple of its duration, up to `MAX_DENSE_DURATION_NS` ahead.
const DENSE_FACTOR: u64 = 10;
const MAX_DENSE_DURATION_NS: u64 = 50 * MILLISECOND;
const DENSE_INTERVAL_NS: u64 = 700 * MICROSECOND;
/// After this many dense polls, the normal interval gives enough samples.
const MAX_DENSE_POLLS: u32 = 5_000;

struct ThreadState {
    pid: u32,
    blocked_since_ns: Option<u64>,
    is_queued: bool,
}

#[derive(Default)]
pub struct WaitSampler {
    threads: FxHashMap<u32, ThreadState>,
    /// The threads that have blocked since their last sample.
    queue: VecDeque<u32>,
    pops_newest: bool,
    /// The time at which the cost of the samples so far is amortized.
    amortized_ns: u64,
    dense_until_ns: u64,
    dense_poll_count: u32,
    /// Whether to poll less, at the cost of fewer stacks for short waits.
    pub is_low_overhead: bool,
    /// Whether the kernel has refused access to a thread.
    pub is_denied: bool,
}

impl WaitSampler {
    pub fn observe_record(&mut self, record: &Record) {
        match *record {
            Record::Switch { pid, tid, time, is_out: true, is_preempted: false } => {
                let thread =
                    self.threads.entry(tid).or_insert(ThreadState { pid, blocked_since_ns: None, is_queued: false });
                thread.blocked_since_ns = Some(time);
                if !std::mem::replace(&mut thread.is_queued, true) {
                    self.queue.push_back(tid);
                }
            }
            Record::Switch { tid, time, is_out: false, .. } => {
                let start_ns = self.threads.get_mut(&tid).and_then(|thread| thread.blocked_since_ns.take());
                let duration_ns = start_ns.map_or(0, |start_ns| time.saturating_sub(start_ns));
                if SHORT_WAITS_NS.contains(&duration_ns) {
                    let until_ns = self.dense_until_ns.max(time) + DENSE_FACTOR * duration_ns;
                    self.dense_until_ns = until_ns.min(time + MAX_DENSE_DURATION_NS);
                }
            }
            Record::Exit { tid, .. } => _ = self.threads.remove(&tid),
            _ => {}
        }
    }

    /// Samples the waits that have no sample yet. `sink` must have had every record that `observe_record` has.
    pub fn sample_waits(&mut self, now_ns: u64, sink: &mut RecordSink) {
        self.amortized_ns = self.amortized_ns.max(now_ns);
        while self.amortized_ns < now_ns + self.get_cost_factor() * MAX_BURST_NS
            && let Some(tid) = self.pop_thread()
        {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            thread.is_queued = false;
            if thread.blocked_since_ns.is_none() {
                continue;
            }
            let start_cpu_ns = clock::read_thread_cpu_ns();
            match sample_blocked_thread(thread.pid, tid) {
                Ok(Some((reason, sample))) => sink(Record::Auxiliary(AuxiliaryEvent::Wait(reason), sample), None),
                Ok(None) => {}
                Err(error) => self.is_denied |= error.kind() == ErrorKind::PermissionDenied,
            }
            // The first sample in a library also loads its unwind tables.
            self.amortized_ns +=
                self.get_cost_factor() * (clock::read_thread_cpu_ns() - start_cpu_ns).min(MAX_BURST_NS / 8);
        }
    }

    /// Alternates between the ends of the queue, so that thousands of idle threads do not delay the active ones.
    fn pop_thread(&mut self) -> Option<u32> {
        self.pops_newest = !self.pops_newest;
        if self.pops_newest { self.queue.pop_back() } else { self.queue.pop_front() }
    }

    fn get_cost_factor(&self) -> u64 {
        if self.is_low_overhead { LOW_OVERHEAD_COST_FACTOR } else { COST_FACTOR }
    }

    /// The time until the next poll, if short waits need one sooner than usual.
    pub fn choose_dense_interval(&mut self, now_ns: u64) -> Option<u64> {
        let is_dense = now_ns < self.dense_until_ns && self.dense_poll_count < MAX_DENSE_POLLS && !self.is_denied;
        self.dense_poll_count += u32::from(is_dense);
        is_dense.then_some(DENSE_INTERVAL_NS)
    }
}

/// The name and state of each thread of the running process `pid` and of its descendants, as records.
pub fn list_initial_states(pid: u32) -> impl Iterator<Item = Record> {
    let mut tree = ProcessTree::new(pid);
    tree.update_members();
    let threads =
        tree.members.into_iter().flat_map(|pid| procfs::list_threads(pid).into_iter().map(move |tid| (pid, tid)));
    let time = clock::now_ns();
    threads.filter_map(|(pid, tid)| Some((pid, tid, procfs::read_thread_stat(pid, tid)?))).flat_map(
        move |(pid, tid, stat)| {
            let switch = Record::Switch { pid, tid, time, is_out: stat.state != 'R', is_preempted: false };
            [Record::ThreadName { pid, tid, name: stat.comm.into() }, switch]
        },
    )
}
