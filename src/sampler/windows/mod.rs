//! The timer sampler of Windows. At each tick it suspends the program's threads one by one, and reads their registers
//! and stacks.

mod modules;
mod thread_account;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxBuildHasher;

use self::modules::ModuleMap;
use self::thread_account::ThreadAccount;
use super::capabilities::{AccessError, Capabilities};
use super::caveats::describe_unsampled_time;
use crate::cpu::Machine;
use crate::os::clock::{self, MILLISECOND};
use crate::os::windows::{Job, Process};
use crate::recording::Caveat;
use crate::stream::Record;

const PERIOD_NS: f64 = 1.3e6;
const SCAN_INTERVAL_NS: u64 = 10 * MILLISECOND;

pub fn probe_capabilities(_machine: &Machine) -> Result<Capabilities> {
    let refuse = |reason: &str| Err(AccessError { kind: "windows", reason: reason.into(), fix: None });
    Ok(Capabilities {
        samplers: [
            ("counters", refuse("corewait reads none on Windows; use `corewait import` on a file from wperf")),
            ("timer", Ok(())),
            ("ptrace", refuse("Windows has no ptrace")),
        ],
        event_names: Vec::new(),
        paranoid_level: None,
        can_trace: false,
    })
}

struct SampledProcess {
    process: Process,
    modules: ModuleMap,
    threads: BTreeMap<u32, ThreadAccount>,
}

#[derive(Default)]
pub struct SuspendSampler {
    processes: BTreeMap<u32, SampledProcess>,
    period_ns: u64,
    records_stacks: bool,
    next_scan_ns: u64,
    /// The CPU time of the threads that were found, and the part of it that samples stand for.
    pub cpu_ns: u64,
    covered_ns: u64,
    /// Why each process that could not be sampled was skipped, by PID.
    skip_reasons: BTreeMap<u32, String>,
}

impl SuspendSampler {
    /// `rate` is a factor on the default sampling rate.
    pub fn new(rate: f64, records_stacks: bool) -> SuspendSampler {
        SuspendSampler { period_ns: (PERIOD_NS / rate) as u64, records_stacks, ..SuspendSampler::default() }
    }

    /// Samples the running process `pid`, whose earlier CPU time does not count.
    pub fn attach_process(&mut self, pid: u32) -> Result<()> {
        let mut sampled =
            SampledProcess::open(pid)?.with_context(|| format!("there is no process {pid}; check --pid"))?;
        sampled.scan_threads(pid);
        sampled.threads.values_mut().for_each(ThreadAccount::skip_elapsed_time);
        self.processes.insert(pid, sampled);
        Ok(())
    }

    pub fn has_processes(&self) -> bool {
        !self.processes.is_empty()
    }

    /// Samples the attached process and those in `job`. Returns the time of the next call.
    pub fn poll_records(&mut self, now_ns: u64, job: Option<&Job>, sink: &mut dyn FnMut(Record)) -> u64 {
        if now_ns >= self.next_scan_ns {
            self.next_scan_ns = now_ns + SCAN_INTERVAL_NS;
            self.scan_processes(now_ns, job, sink);
        }
        for SampledProcess { process, modules, threads } in self.processes.values_mut() {
            for account in threads.values_mut().filter(|account| account.next_poll_ns <= now_ns) {
                account.capture_sample(process, modules, self.records_stacks, sink);
                self.cpu_ns += account.update_cpu_times();
                self.covered_ns += account.flush_samples(modules, sink);
            }
        }
        // The interval is jittered to avoid aliasing with the program's own periods.
        let interval_ns = self.period_ns * 3 / 4 + FxBuildHasher.hash_one(now_ns) % (self.period_ns / 2 + 1);
        // At most half of the time goes to polling.
        now_ns + interval_ns.max(2 * (clock::now_ns() - now_ns))
    }

    fn scan_processes(&mut self, now_ns: u64, job: Option<&Job>, sink: &mut dyn FnMut(Record)) {
        self.finish_threads(ThreadAccount::has_exited, sink);
        for (pid, _) in
            self.processes.extract_if(.., |_, sampled| sampled.threads.is_empty() && sampled.process.has_exited())
        {
            sink(Record::Exit { pid, tid: pid, time: now_ns });
        }
        for pid in job.iter().flat_map(|job| job.list_pids()) {
            if !self.processes.contains_key(&pid) {
                self.skip_reasons.remove(&pid);
                match SampledProcess::open(pid) {
                    Ok(sampled) => self.processes.extend(sampled.map(|sampled| (pid, sampled))),
                    Err(error) => _ = self.skip_reasons.insert(pid, format!("{error:#}")),
                }
            }
        }
        self.processes.iter_mut().for_each(|(&pid, sampled)| sampled.scan_threads(pid));
    }

    /// Passes on the last samples of the threads that satisfy `predicate`, and stops sampling them.
    fn finish_threads(&mut self, predicate: fn(&ThreadAccount) -> bool, sink: &mut dyn FnMut(Record)) {
        for SampledProcess { modules, threads, .. } in self.processes.values_mut() {
            for (_, mut account) in threads.extract_if(.., |_, account| predicate(account)) {
                self.cpu_ns += account.update_cpu_times();
                self.covered_ns += account.flush_samples(modules, sink);
            }
        }
    }

    pub fn stop_sampling(&mut self, sink: &mut dyn FnMut(Record)) {
        self.finish_threads(|_| true, sink);
    }

    /// The caveats of a run that took `cpu_ns`.
    pub fn list_caveats(&self, cpu_ns: u64) -> impl Iterator<Item = Caveat> {
        let skipped = self.skip_reasons.values().next().map(|reason| Caveat::new("denied", reason.clone()));
        skipped.or_else(|| describe_unsampled_time(cpu_ns.saturating_sub(self.covered_ns), cpu_ns)).into_iter()
    }
}

impl SampledProcess {
    /// `None` if there is no such process.
    fn open(pid: u32) -> Result<Option<SampledProcess>> {
        let process = match Process::open(pid) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Ok(None),
            result => result.with_context(|| format!("cannot open process {pid}"))?,
        };
        ensure!(!process.is_32_bit(), "process {pid} is a 32-bit program, which corewait cannot sample");
        Ok(Some(SampledProcess { process, modules: ModuleMap::new(pid), threads: BTreeMap::new() }))
    }

    fn scan_threads(&mut self, pid: u32) {
        for thread in self.process.list_threads().into_iter().filter(|thread| !thread.has_exited()) {
            self.threads.entry(thread.tid).or_insert_with(|| ThreadAccount::new(pid, thread));
        }
    }
}
