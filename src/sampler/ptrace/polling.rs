//! Finds the program's running threads at each tick, and turns their stops into samples.

use std::hash::BuildHasher;
use std::io::ErrorKind;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::mappings::MappingMonitor;
use super::stops::StopController;
use super::thread_account::ThreadAccount;
use crate::os::clock::{self, MILLISECOND};
use crate::os::process_tree::ProcessTree;
use crate::os::procfs;
use crate::os::ptrace::StoppedThread;
use crate::sampler::blocked_thread::sample_blocked_thread;
use crate::sampler::interface::RecordSink;
use crate::stream::{AuxiliaryEvent, Record, Sample};

/// A stop costs its thread about 50 µs in a virtual machine.
const PERIOD_NS: f64 = 1.3e6;
/// A sleeping thread is polled ever less often, up to this interval, so that hundreds of them do not delay the others.
const MAX_POLL_INTERVAL_NS: u64 = 50 * MILLISECOND;
/// Up to this many newly allocated ids are probed one by one. Past that, and at this interval, all of /proc is listed.
const MAX_PROBED_IDS: u32 = 32;
const MAX_SCAN_INTERVAL_NS: u64 = 100 * MILLISECOND;
/// Polling takes at most the reciprocal of this as its share of the wall time.
const POLL_BACKOFF: u64 = 5;

pub struct ThreadPoller {
    tree: ProcessTree,
    threads: FxHashMap<u32, ThreadAccount>,
    mapping_monitors: FxHashMap<u32, MappingMonitor>,
    /// Processes that are about to attach to their own threads, as LeakSanitizer does.
    self_tracing_pids: Vec<u32>,
    cpu_count: usize,
    runnable_count: usize,
    period_ns: u64,
    last_tick_ns: Option<u64>,
    pub next_tick_ns: u64,
    next_scan_ns: u64,
    last_pid: Option<u32>,
    pub cpu_ns: u64,
    /// Thread names and continued waits, and the new waits, which have yet to be sampled.
    records: Vec<Record>,
    new_waits: Vec<Sample>,
    /// The CPU time that the stops stand for.
    pub covered_ns: u64,
    /// The stops that the kernel denied.
    pub denied_count: u64,
}

impl ThreadPoller {
    /// If `is_attached`, process `pid` was already running, and its earlier CPU time does not count.
    pub fn new(pid: u32, is_attached: bool, cpu_count: usize, rate: f64) -> ThreadPoller {
        let mut poller = ThreadPoller {
            tree: ProcessTree::new(pid),
            threads: FxHashMap::default(),
            mapping_monitors: FxHashMap::default(),
            self_tracing_pids: Vec::new(),
            cpu_count,
            runnable_count: 0,
            period_ns: (PERIOD_NS / rate) as u64,
            last_tick_ns: None,
            next_tick_ns: 0,
            next_scan_ns: 0,
            last_pid: None,
            cpu_ns: 0,
            records: Vec::new(),
            new_waits: Vec::new(),
            covered_ns: 0,
            denied_count: 0,
        };
        poller.tree.includes_adopted = !is_attached;
        if is_attached {
            poller.scan_threads(0, None);
            for (&tid, account) in &mut poller.threads {
                account.update_cpu_time(tid);
                account.take_unsampled_ns();
            }
        }
        poller
    }

    /// Asks the running threads to stop, and returns the exit records of processes that are gone.
    pub fn request_stops(&mut self, now_ns: u64, stops: &mut StopController) -> Vec<Record> {
        let start_cpu_ns = clock::read_thread_cpu_ns();
        let tick_interval_ns = self.last_tick_ns.replace(now_ns).map(|last_tick_ns| now_ns - last_tick_ns);
        let mut runnable_tids = self.poll_threads(now_ns);
        // New threads are found last, because none can be sampled at an age below the delay from here to its stop.
        let new_tids = self.scan_threads(now_ns, tick_interval_ns);
        runnable_tids.splice(..0, new_tids.into_iter().filter(|&tid| is_runnable(tid)));
        self.runnable_count = runnable_tids.len();
        // A process that was created since the scan could be a tracer.
        let is_scan_current = runnable_tids.is_empty() || !self.has_new_tracer();
        for tid in runnable_tids.into_iter().filter(|_| is_scan_current) {
            let account = &self.threads[&tid];
            // With more runnable threads than CPUs, only those that have run since their last sample have moved.
            let has_run = self.runnable_count <= self.cpu_count || account.get_unsampled_ns() > self.period_ns / 2;
            if has_run && !self.self_tracing_pids.contains(&account.pid) {
                let is_denied = stops
                    .request_stop(account.pid, tid)
                    .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
                // The kernel also denies a thread that is exiting.
                self.denied_count += u64::from(is_denied && is_runnable(tid));
            }
        }
        // The interval is jittered to avoid aliasing with the program's own periods.
        let interval_ns = self.period_ns * 3 / 4 + FxBuildHasher.hash_one(now_ns) % (self.period_ns / 2 + 1);
        self.next_tick_ns = now_ns + interval_ns.max(POLL_BACKOFF * (clock::read_thread_cpu_ns() - start_cpu_ns));
        let exited = self.mapping_monitors.extract_if(|pid, _| !self.tree.members.contains(pid));
        exited.map(|(pid, _)| Record::Exit { pid, tid: pid, time: now_ns }).collect()
    }

    /// Adds the threads that have started since the last call, and returns their ids.
    fn scan_threads(&mut self, now_ns: u64, tick_interval_ns: Option<u64>) -> Vec<u32> {
        let (previous_pid, member_count) = (self.last_pid, self.tree.members.len());
        self.last_pid = procfs::read_last_pid();
        let new_ids =
            previous_pid.zip(self.last_pid).filter(|&(previous, last)| last.wrapping_sub(previous) < MAX_PROBED_IDS);
        match new_ids.filter(|_| now_ns < self.next_scan_ns) {
            Some((previous, last)) if previous == last && self.self_tracing_pids.is_empty() => return Vec::new(),
            // The previous last id is probed again, because its process may not have been visible yet.
            Some((previous, last)) => self.tree.add_descendants(previous..=last),
            None => {
                self.next_scan_ns = now_ns + MAX_SCAN_INTERVAL_NS;
                self.tree.update_members();
            }
        }
        let has_new_members = self.tree.members.len() != member_count || new_ids.is_none();
        let mut new_tids = Vec::new();
        self.tree.members.retain(|&pid| {
            let tids = procfs::list_threads(pid);
            for &tid in &tids {
                self.threads.entry(tid).or_insert_with(|| {
                    new_tids.push(tid);
                    ThreadAccount::new(pid, tick_interval_ns)
                });
            }
            !tids.is_empty()
        });
        if has_new_members || !self.self_tracing_pids.is_empty() {
            let tracers = self.tree.members.iter().filter_map(|&pid| Some([pid, find_traced_parent(pid)?]));
            self.self_tracing_pids = tracers.flatten().collect();
        }
        new_tids
    }

    fn has_new_tracer(&self) -> bool {
        procfs::read_last_pid().filter(|&pid| Some(pid) != self.last_pid).and_then(find_traced_parent).is_some()
    }

    /// Updates the accounts that are due, and returns the ids of the runnable threads.
    fn poll_threads(&mut self, now_ns: u64) -> Vec<u32> {
        let mut runnable_tids = Vec::new();
        self.threads.retain(|&tid, account| {
            if now_ns < account.next_poll_ns {
                return true;
            }
            let added_ns = account.update_cpu_time(tid).unwrap_or(0);
            self.cpu_ns += added_ns;
            let Some(stat) = procfs::read_thread_stat(account.pid, tid) else { return false };
            account.update_kernel_share(&stat);
            let pid = account.pid;
            if account.name != stat.comm {
                account.name.clone_from(&stat.comm);
                self.records.push(Record::ThreadName { pid, tid, name: stat.comm.as_bytes().into() });
            }
            let (continued_ns, new_ns) = account.update_waits(now_ns, added_ns, matches!(stat.state, 'S' | 'D'));
            let build_wait = |period| Sample { pid, tid, time: now_ns, period, ..Sample::default() };
            if continued_ns > 0 {
                self.records.push(Record::Auxiliary(AuxiliaryEvent::ContinuedWait, build_wait(continued_ns)));
            }
            self.new_waits.extend(new_ns.map(build_wait));
            if stat.state == 'R' {
                runnable_tids.push(tid);
            } else {
                account.discovery_interval_ns = None;
            }
            if added_ns > 0 || account.last_active_ns == 0 || stat.state == 'R' {
                account.last_active_ns = now_ns;
            }
            account.next_poll_ns = now_ns + ((now_ns - account.last_active_ns) / 4).min(MAX_POLL_INTERVAL_NS);
            true
        });
        runnable_tids
    }

    /// The sample of a stopped thread, weighted by its user or kernel time since its last sample.
    pub fn build_sample(&mut self, thread: &StoppedThread, time_ns: u64) -> Option<Sample> {
        let account = self.threads.get_mut(&thread.tid)?;
        let added_ns = account.update_cpu_time(thread.tid);
        self.cpu_ns += added_ns.unwrap_or(self.period_ns);
        let cpu_ns = added_ns.map_or(self.period_ns, |_| account.take_unsampled_ns());
        // A thread's first sample comes at a random age. Weighting it by that age would underrate the start of every
        // thread and lose its end, so it stands for a whole interval between ticks.
        let interval_ns = account.discovery_interval_ns.take().filter(|_| self.runnable_count <= self.cpu_count);
        let covered_ns = interval_ns.unwrap_or(cpu_ns);
        self.covered_ns += covered_ns;
        let is_kernel = thread.is_in_kernel();
        let period = account.weigh_stop(covered_ns, is_kernel)?;
        let registers = Box::new(thread.get_user_registers());
        let (pid, tid, ip) = (thread.pid, thread.tid, registers.ip);
        Some(Sample { pid, tid, time: time_ns, ip, period, is_kernel, registers: Some(registers), ..Sample::default() })
    }

    /// Passes on the names and waits of the last poll. Call it while no thread is stopped, as it reads stacks.
    pub fn sample_waits(&mut self, sink: &mut RecordSink) {
        self.records.drain(..).for_each(|record| sink(record, None));
        for wait in std::mem::take(&mut self.new_waits) {
            if self.has_code_changed(wait.pid, wait.time) {
                sink(Record::MappingsChanged { pid: wait.pid }, None);
            }
            let (event, sample) = match sample_blocked_thread(wait.pid, wait.tid) {
                Ok(Some((reason, sample))) => {
                    (AuxiliaryEvent::BlockedTime(reason), Sample { period: wait.period, ..sample })
                }
                _ => (AuxiliaryEvent::ContinuedWait, wait),
            };
            sink(Record::Auxiliary(event, sample), None);
        }
    }

    pub fn has_code_changed(&mut self, pid: u32, now_ns: u64) -> bool {
        self.mapping_monitors.entry(pid).or_default().has_changed(pid, now_ns)
    }
}

fn is_runnable(tid: u32) -> bool {
    procfs::read_thread_stat(tid, tid).is_some_and(|stat| stat.state == 'R')
}

/// The parent of process `pid`, if `pid` was cloned without an exit signal. A thread cannot trace its own process, so
/// sanitizers and crash reporters create such a process to attach to their parent.
fn find_traced_parent(pid: u32) -> Option<u32> {
    procfs::read_process_stat(pid).filter(|stat| stat.exit_signal == Some(0)).map(|stat| stat.ppid as u32)
}
