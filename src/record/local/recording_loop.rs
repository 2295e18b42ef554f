//! The loop that runs beside the program: it collects records, schedules traces and tracks time.

use std::path::Path;

use super::background::BackgroundDetector;
use super::heap::HeapRecorder;
use super::phases::PhaseMarks;
use super::progress::ProgressLine;
use super::termination::Termination;
use super::tracing::TraceScheduler;
use crate::collect::{Collector, RunTimeline};
use crate::cpu::Machine;
use crate::os::child::{ChildProcess, ExitInfo};
use crate::os::clock::{self, MILLISECOND};
use crate::os::cpu_load::LoadMonitor;
use crate::os::energy::EnergyMeter;
use crate::os::wakeup::ChildWakeup;
use crate::os::{host, procfs, supervisor};
use crate::record::request::Request;
use crate::recording::{EventRole, Instrumentation};
use crate::sampler::Sampler;
use crate::stream::Record;

const UPDATE_INTERVAL_NS: u64 = 5 * MILLISECOND;
const PROGRESS_INTERVAL_NS: u64 = 250 * MILLISECOND;
/// An update this late means that corewait is short of CPU time, and must spend it on the rings before they fill.
const MAX_UPDATE_DELAY_NS: u64 = 400 * MILLISECOND;
const MAX_CPU_READING_INTERVAL_NS: u64 = 20 * MILLISECOND;
/// A CPU is free if the program leaves this share of it. A thread that runs in short bursts, such as a JIT compiler's,
/// would wait for corewait's optional work, and delay the threads that depend on it.
const MIN_FREE_CPU_SHARE: f64 = 0.95;
/// At this count, every second reading of the CPU time is dropped.
const MAX_CPU_READINGS: usize = 1 << 18;

pub struct RecordingLoop {
    pub sampler: Box<dyn Sampler>,
    pub collector: Collector,
    /// `None` with `--no-traces` or `--coverage`.
    pub trace_scheduler: Option<TraceScheduler>,
    /// `None` without `--heap`.
    pub heap: Option<HeapRecorder>,
    pub background: BackgroundDetector,
    pub phases: PhaseMarks,
    pub timeline: RunTimeline,
    pub energy_meter: EnergyMeter,
    pub termination: Termination,
    attached_pid: Option<u32>,
    cpu_count: usize,
    load_monitor: LoadMonitor,
    /// The sample count at the last update, and whether it had grown since the update before.
    last_sample_count: u64,
    was_running: bool,
}

impl RecordingLoop {
    pub fn new(
        request: &Request,
        machine: &Machine,
        sampler: Box<dyn Sampler>,
        mut collector: Collector,
        phases: PhaseMarks,
        start_ns: u64,
    ) -> RecordingLoop {
        collector.set_unit(sampler.unit());
        sampler.samples_kernel().into_iter().for_each(|samples_kernel| collector.enable_scheduling(samples_kernel));
        let takes_traces = !request.no_traces && request.instrumentation != Some(Instrumentation::Coverage);
        let cpu_readings = vec![(start_ns, 0)];
        RecordingLoop {
            sampler,
            collector,
            trace_scheduler: takes_traces.then(|| TraceScheduler::new(&machine.parameters, start_ns)),
            heap: None,
            background: BackgroundDetector::default(),
            phases,
            timeline: RunTimeline { start: start_ns, end: start_ns, phase_marks: Vec::new(), cpu_readings },
            energy_meter: EnergyMeter::new(Path::new("/sys/class/powercap")),
            termination: Termination::new(
                request.timeout.map(|timeout| start_ns.saturating_add(clock::to_ns(timeout))),
            ),
            attached_pid: request.pid,
            cpu_count: host::count_usable_cpus(),
            load_monitor: LoadMonitor::default(),
            last_sample_count: 0,
            was_running: false,
        }
    }

    /// Runs until `child` exits or corewait is killed. Without a child, runs until there is a termination reason.
    pub fn run_until_exit(
        &mut self,
        mut child: Option<ChildProcess>,
        mut wakeup: ChildWakeup,
        mut progress: ProgressLine,
    ) -> Option<ExitInfo> {
        self.sampler.start_sampling(child.as_ref().map(|child| child.pid));
        let (mut next_update_ns, mut next_progress_ns) = (0, self.timeline.start + PROGRESS_INTERVAL_NS);
        while !child.as_ref().is_some_and(ChildProcess::has_exited) {
            let now_ns = clock::now_ns();
            let next_poll_ns = self.sampler.poll_records(now_ns, &mut |record, role| {
                self.background.observe_record(&record);
                self.heap.iter_mut().for_each(|heap| heap.observe_record(&record));
                collect_record(record, role, &mut self.collector, &mut self.trace_scheduler);
            });
            if now_ns >= next_update_ns {
                if supervisor::is_orphaned() {
                    // The program keeps running, so there is nothing to reap.
                    child = None;
                    break;
                }
                // Each wakeup delays a saturated server, so updates then wait for the sampler's polls.
                let is_server_saturated = self.poll_server_saturation(now_ns);
                next_update_ns = (now_ns + UPDATE_INTERVAL_NS).max(if is_server_saturated { next_poll_ns } else { 0 });
                self.update_state(now_ns, is_server_saturated);
                self.termination.update_state(now_ns, self.has_target_exited(), child.as_mut());
                if child.is_none() && self.termination.reason.is_some() {
                    break;
                }
            }
            if now_ns >= next_progress_ns {
                next_progress_ns = now_ns + PROGRESS_INTERVAL_NS;
                self.energy_meter.read_total_uj();
                progress.show_progress((now_ns - self.timeline.start) as f64 / 1e9, self.collector.sample_count());
            }
            wakeup.sleep(next_update_ns.min(next_poll_ns).saturating_sub(clock::now_ns()));
        }
        self.timeline.end = clock::now_ns();
        // Ctrl-C, or the exit of the attached process, can end the child before an update has noticed it.
        self.termination.update_state(self.timeline.end, self.has_target_exited(), None);
        let exit_info = child.map(ChildProcess::reap);
        self.sampler.stop_sampling(&mut |record, role| {
            self.background.observe_record(&record);
            self.heap.iter_mut().for_each(|heap| heap.observe_record(&record));
            collect_record(record, role, &mut self.collector, &mut self.trace_scheduler);
        });
        self.timeline.cpu_readings.push((self.timeline.end, self.sampler.read_cpu_time_ns()));
        exit_info
    }

    /// A running process can be a server whose clients or neighbours use the other CPUs, and whose latency matters.
    fn poll_server_saturation(&mut self, now_ns: u64) -> bool {
        self.attached_pid.is_some() && self.load_monitor.poll_saturation(now_ns) != Some(false)
    }

    fn update_state(&mut self, now_ns: u64, is_server_saturated: bool) {
        let is_new_phase = self.phases.poll_marks();
        let last_reading_ns = self.timeline.cpu_readings.last().map_or(now_ns, |&(time_ns, _)| time_ns);
        let reading_age_ns = now_ns.saturating_sub(last_reading_ns);
        let sample_count = self.collector.sample_count();
        let is_running = std::mem::replace(&mut self.last_sample_count, sample_count) != sample_count;
        let was_running = std::mem::replace(&mut self.was_running, is_running);
        // A reading interrupts each running thread as a sample does, so readings are rare while the program computes.
        if is_new_phase || !was_running || !is_running || reading_age_ns >= MAX_CPU_READING_INTERVAL_NS {
            self.read_cpu_time();
        }
        self.heap.iter_mut().for_each(|heap| heap.poll_files(now_ns, &mut self.collector));
        self.sampler.set_low_overhead(is_server_saturated);
        let is_cpu_saturated = is_server_saturated || self.is_cpu_saturated();
        if let Some(trace_scheduler) = &mut self.trace_scheduler {
            trace_scheduler.uses_min_overhead = is_server_saturated;
            trace_scheduler.set_phase(self.phases.current());
            if let Some(tracer) = self.sampler.take_trace() {
                trace_scheduler.simulate_trace(tracer, &mut self.collector, is_cpu_saturated);
            }
            if is_running && reading_age_ns <= MAX_UPDATE_DELAY_NS {
                trace_scheduler.request_trace_if_due(&mut *self.sampler, &mut self.collector, is_cpu_saturated);
            }
        }
        if !is_cpu_saturated {
            self.collector
                .prepare_libraries(|tid| usize::try_from(procfs::read_thread_stat(tid, tid)?.processor?).ok());
        }
    }

    fn read_cpu_time(&mut self) {
        let readings = &mut self.timeline.cpu_readings;
        if readings.len() == MAX_CPU_READINGS {
            *readings = readings.iter().copied().step_by(2).collect();
        }
        let cpu_ns = self.sampler.read_cpu_time_ns();
        readings.push((clock::now_ns(), cpu_ns));
    }

    fn has_target_exited(&self) -> bool {
        self.attached_pid.is_some_and(|pid| !procfs::is_alive(pid))
    }

    /// Whether the program has recently left no CPU free for corewait.
    fn is_cpu_saturated(&self) -> bool {
        let readings = &self.timeline.cpu_readings;
        let (end_ns, end_cpu_ns) = readings[readings.len() - 1];
        let is_old_enough = |(time_ns, _): &&(u64, u64)| time_ns + MAX_CPU_READING_INTERVAL_NS <= end_ns;
        let (start_ns, start_cpu_ns) = *readings.iter().rfind(is_old_enough).unwrap_or(&readings[0]);
        end_cpu_ns.saturating_sub(start_cpu_ns) as f64
            > (end_ns - start_ns) as f64 * (self.cpu_count as f64 - MIN_FREE_CPU_SHARE)
    }
}

fn collect_record(
    record: Record,
    role: Option<EventRole>,
    collector: &mut Collector,
    trace_scheduler: &mut Option<TraceScheduler>,
) {
    if let Some(trace_scheduler) = trace_scheduler {
        trace_scheduler.observe_record(&record);
    }
    collector.add_record(record, |_| role);
}
