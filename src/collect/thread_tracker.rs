//! Follows every thread's name and scheduling, and derives its kernel time and waits.

use rustc_hash::FxHashMap;

use super::charge::Charge;
use super::kernel_time::KernelTotals;
use super::sample_log::SampleContext;
use super::sources::{KERNEL_SOURCE, UNKNOWN_SOURCE};
use super::thread_timer::{RunState, ThreadTimer};
use super::threads::Threads;
use super::waits::{WaitPools, WaitSample};
use crate::recording::{CodeAddress, ThreadId, Unit, WaitReason};
use crate::stream::{Record, Sample};
use crate::text::escape_unprintable;

#[derive(Default)]
pub struct ThreadTracker {
    pub threads: Threads,
    /// The time that the caller has yet to count.
    pub charges: Vec<Charge>,
    /// Whether the records include context switches. Without them, threads get no times.
    pub has_switches: bool,
    /// Present if samples cover only user mode, so that kernel time is estimated.
    pub kernel_totals: Option<KernelTotals>,
    /// The live threads, by TID.
    timers: FxHashMap<u32, Box<ThreadTimer>>,
    wait_pools: WaitPools,
    /// The last wait of each thread that is polled, by TID.
    polled_waits: FxHashMap<u32, WaitSample>,
    loss_count: u64,
}

impl ThreadTracker {
    pub fn observe_record(&mut self, record: &Record) {
        match *record {
            Record::Switch { pid, tid, time, is_out, is_preempted } => {
                self.has_switches = true;
                let state = match (is_out, is_preempted) {
                    (false, _) => RunState::Running,
                    (true, true) => RunState::Runnable,
                    (true, false) => RunState::Blocked,
                };
                match self.timers.get_mut(&tid) {
                    Some(timer) => timer.handle_switch(state, time, &mut self.charges),
                    None => self.start_timer(pid, tid, state, time),
                }
            }
            Record::Fork { pid, tid, parent, parent_tid, time } => {
                let name = self.threads.find_thread(parent, parent_tid).map(|thread| thread.name.clone());
                self.threads.thread_mut(pid, tid).name = name.unwrap_or_default();
                self.stop_timer(tid, time);
                self.start_timer(pid, tid, RunState::Runnable, time);
            }
            Record::Exec { pid, ref name, time } => {
                self.set_name(pid, pid, name);
                match self.timers.get_mut(&pid) {
                    Some(timer) => timer.handle_activity(time, &mut self.charges),
                    None => self.start_timer(pid, pid, RunState::Running, time),
                }
            }
            Record::ThreadName { pid, tid, ref name } => self.set_name(pid, tid, name),
            Record::Exit { tid, time, .. } => self.stop_timer(tid, time),
            Record::Lost { .. } | Record::Throttle => self.loss_count += 1,
            _ => {}
        }
    }

    fn set_name(&mut self, pid: u32, tid: u32, name: &[u8]) {
        self.threads.thread_mut(pid, tid).name = escape_unprintable(name).into_owned();
    }

    fn start_timer(&mut self, pid: u32, tid: u32, state: RunState, time: u64) {
        // An exiting thread is scheduled once more after it has lost its IDs.
        if tid != u32::MAX {
            let mut timer = ThreadTimer::new(self.threads.intern_thread(pid, tid), state, time);
            timer.loss_count = self.loss_count;
            self.timers.insert(tid, Box::new(timer));
        }
    }

    /// The timer of the thread that `sample` found on a CPU, advanced to the time of `sample`.
    fn advance_timer(&mut self, sample: &Sample) -> Option<(&mut ThreadTimer, &mut Vec<Charge>)> {
        let timer = self.timers.get_mut(&sample.tid).filter(|_| self.has_switches)?;
        timer.handle_activity(sample.time, &mut self.charges);
        if std::mem::replace(&mut timer.loss_count, self.loss_count) != self.loss_count {
            timer.kernel.discard_gap(timer.cpu_ns);
        }
        Some((timer, &mut self.charges))
    }

    /// Adds a sample of the main event.
    pub fn add_sample(&mut self, sample: &Sample, context: SampleContext) {
        let counts_cycles = self.kernel_totals.as_ref().is_some_and(|totals| totals.unit != Unit::Ns);
        if let Some((timer, charges)) = self.advance_timer(sample) {
            timer.handle_sample(context, sample.time, charges);
            timer.kernel.add_user_cycles(if counts_cycles { sample.period } else { 0 });
        }
    }

    /// Adds a tick of the user-mode timer. `landing` is its context if it is on the return from a system call.
    pub fn add_tick(&mut self, sample: &Sample, landing: Option<SampleContext>) {
        let Some((timer, _)) = self.advance_timer(sample) else { return };
        let stolen_ns = timer.kernel.add_tick(timer.cpu_ns, sample.time, sample.period, landing);
        timer.cpu_ns -= stolen_ns;
        timer.add_runnable_time(stolen_ns);
        self.finish_complete_interval(sample);
    }

    /// Adds a sample that stands for `sample.period` page faults.
    pub fn add_faults(&mut self, sample: &Sample, context: SampleContext) {
        if let Some((timer, _)) = self.advance_timer(sample) {
            timer.kernel.add_faults(timer.cpu_ns, sample.time, sample.period, context);
        }
    }

    /// Adds a sample of the current wait of thread `tid`, which was complete at `time`.
    pub fn add_wait(&mut self, tid: u32, sample: WaitSample, time: u64) {
        self.timers.get_mut(&tid).into_iter().for_each(|timer| timer.waits.add_sample(sample, time));
    }

    /// Charges `sample.period` nanoseconds to `wait`, or else to the previous wait of the thread.
    pub fn add_polled_wait(&mut self, sample: &Sample, wait: Option<WaitSample>) {
        self.polled_waits.extend(wait.map(|wait| (sample.tid, wait)));
        let wait = self.polled_waits.get(&sample.tid).copied().unwrap_or_else(|| {
            let context = build_unplaced_context(UNKNOWN_SOURCE, self.threads.intern_thread(sample.pid, sample.tid));
            WaitSample { context, reason: WaitReason::Other }
        });
        self.charges.push(wait.to_charge(sample.time, sample.period));
    }

    fn finish_complete_interval(&mut self, sample: &Sample) {
        if let Some(timer) = self.timers.get_mut(&sample.tid).filter(|timer| timer.kernel.is_interval_complete())
            && let Some(totals) = &mut self.kernel_totals
        {
            let unplaced = build_unplaced_context(KERNEL_SOURCE, timer.id);
            timer.kernel.finish_interval(timer.cpu_ns, sample.time, unplaced, totals, &mut self.charges);
        }
    }

    fn stop_timer(&mut self, tid: u32, time: u64) {
        let Some(mut timer) = self.timers.remove(&tid).filter(|_| self.has_switches) else { return };
        timer.advance_time(time, &mut self.charges);
        let [unplaced, unknown] =
            [KERNEL_SOURCE, UNKNOWN_SOURCE].map(|source| build_unplaced_context(source, timer.id));
        if let Some(totals) = &mut self.kernel_totals {
            if timer.loss_count != self.loss_count {
                timer.kernel.discard_gap(timer.cpu_ns);
            }
            timer.kernel.finish_interval(timer.cpu_ns, time, unplaced, totals, &mut self.charges);
        }
        timer.charge_runnable_time(timer.last_context.unwrap_or(unknown), time, &mut self.charges);
        let thread = &mut self.threads.entries[timer.id.0 as usize];
        for (sum, time_ns) in [
            (&mut thread.cpu_ns, timer.cpu_ns),
            (&mut thread.blocked_ns, timer.blocked_ns),
            (&mut thread.runnable_ns, timer.runnable_ns),
        ] {
            *sum = Some(sum.unwrap_or(0).saturating_add(time_ns));
        }
        let pool = (thread.pool_name().into(), thread.pid == thread.tid);
        timer.waits.finish(pool, unknown, &mut self.wait_pools, &mut self.charges);
    }

    /// Ends the threads that are still alive at `time`.
    pub fn finish(&mut self, time: u64) {
        let mut tids: Vec<u32> = self.timers.keys().copied().collect();
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.stop_timer(tid, time));
        std::mem::take(&mut self.wait_pools).finish(&mut self.charges);
    }
}

/// A context in the pseudo-library `source`, without an address or a stack.
fn build_unplaced_context(source: u32, thread: ThreadId) -> SampleContext {
    let address = CodeAddress { library: source, address: 0 };
    SampleContext { address, stack: None, thread: Some(thread) }
}
