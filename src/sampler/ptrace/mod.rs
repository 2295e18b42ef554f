//! Samples without perf events, by stopping each running thread for as long as it takes to read its registers.

mod continuation;
mod mappings;
mod polling;
mod resume;
mod stops;
mod thread_account;

use anyhow::{Result, ensure};

use self::polling::ThreadPoller;
use self::stops::StopController;
use super::caveats::describe_unsampled_time;
use super::interface::{RecordSink, Sampler, SamplerOptions};
use super::tracer::Tracer;
use crate::emulator::RegisterSnapshot;
use crate::isa::Isa;
use crate::os::process_memory::ProcessMemory;
use crate::os::ptrace::StoppedThread;
use crate::os::{child, clock, host};
use crate::recording::{Caveat, EventRole, Recording, Unit};
use crate::stream::{Record, Sample};

/// A running thread stops within this time. Waking from a sleep would keep it stopped for longer.
const STOP_SPIN_NS: u64 = 150_000;
/// The collector reads the rest of a deeper stack as soon as the thread has resumed.
const STACK_DUMP_BYTES: usize = 16 << 10;

/// What ptrace does not allow corewait to hide.
const SIDE_EFFECTS: &str = if cfg!(target_arch = "x86_64") {
    "threads were stopped by ptrace, and a debugger cannot attach during a stop"
} else {
    "threads were stopped by ptrace: a debugger cannot attach during a stop, and in a process with signal handlers a \
     stop can interrupt a system call as a signal does"
};

pub struct PtraceSampler {
    options: SamplerOptions,
    cpu_count: usize,
    /// `None` until the program has started.
    poller: Option<ThreadPoller>,
    stops: StopController,
    child_pid: Option<u32>,
    requested_tracer: Option<Box<Tracer>>,
    finished_tracer: Option<Box<Tracer>>,
}

impl PtraceSampler {
    pub fn new(options: SamplerOptions) -> PtraceSampler {
        child::adopt_orphans();
        PtraceSampler {
            options,
            cpu_count: host::count_usable_cpus(),
            poller: None,
            stops: StopController::default(),
            child_pid: None,
            requested_tracer: None,
            finished_tracer: None,
        }
    }

    /// The thread of `sample` must still be stopped.
    fn add_stack_dump(&self, sample: Sample) -> Sample {
        let read_stack = || {
            let registers = sample.registers.as_ref().filter(|_| self.options.records_stacks)?;
            let stack_pointer = registers.general[usize::from(Isa::HOST?.stack_pointer().0)];
            Some(ProcessMemory::open(sample.tid).ok()?.read_resident_prefix(stack_pointer, STACK_DUMP_BYTES))
        };
        Sample { stack: read_stack().unwrap_or_default(), ..sample }
    }

    fn trace_if_requested(&mut self, thread: &StoppedThread) {
        if let Some(mut tracer) = self.requested_tracer.take_if(|_| thread.is_64_bit() && !thread.is_in_kernel()) {
            let snapshot = RegisterSnapshot {
                thread_pointer: thread.read_thread_pointer(),
                vector_state: thread.read_vector_state(),
                ..RegisterSnapshot::from_sampled(&thread.get_user_registers())
            };
            tracer.capture_trace(thread.pid, thread.tid, snapshot);
            self.finished_tracer = Some(tracer);
        }
    }
}

impl Sampler for PtraceSampler {
    fn name(&self) -> &'static str {
        "ptrace"
    }

    fn unit(&self) -> Unit {
        Unit::Ns
    }

    fn start_sampling(&mut self, child_pid: Option<u32>) {
        let SamplerOptions { attached_pid, rate, .. } = self.options;
        self.child_pid = child_pid;
        self.poller =
            attached_pid.or(child_pid).map(|pid| ThreadPoller::new(pid, attached_pid.is_some(), self.cpu_count, rate));
    }

    fn poll_records(&mut self, now_ns: u64, sink: &mut RecordSink) -> u64 {
        let Some(mut poller) = self.poller.take() else { return u64::MAX };
        let mut spin_deadline_ns = 0;
        if now_ns >= poller.next_tick_ns {
            poller.request_stops(now_ns, &mut self.stops).into_iter().for_each(|record| sink(record, None));
            // Spinning, not yielding: on a loaded machine a yield would keep the thread stopped for a whole time slice.
            spin_deadline_ns =
                if self.stops.count_pending() < self.cpu_count { clock::now_ns() + STOP_SPIN_NS } else { 0 };
        }
        // Every thread is resumed before any slow work.
        let mut samples = Vec::new();
        loop {
            if let Some(thread) = self.stops.take_stopped_thread(self.child_pid) {
                self.trace_if_requested(&thread);
                samples.extend(poller.build_sample(&thread, clock::now_ns()).map(|sample| self.add_stack_dump(sample)));
                self.stops.resume_thread(thread);
            } else if self.stops.count_pending() == 0 || clock::now_ns() >= spin_deadline_ns {
                break;
            }
        }
        for sample in samples {
            if poller.has_code_changed(sample.pid, sample.time) {
                sink(Record::MappingsChanged { pid: sample.pid }, None);
            }
            sink(Record::Sample(sample), Some(EventRole::Main));
        }
        poller.sample_waits(sink);
        self.poller.insert(poller).next_tick_ns
    }

    fn stop_sampling(&mut self, _sink: &mut RecordSink) {
        std::mem::take(&mut self.stops).detach_all();
    }

    fn read_cpu_time_ns(&mut self) -> u64 {
        // Threads that start and exit between two polls are never read, but the stops of others stand for them.
        self.poller.as_ref().map_or(0, |poller| poller.cpu_ns.max(poller.covered_ns))
    }

    fn request_trace(&mut self, mut tracer: Box<Tracer>) {
        tracer.reset();
        self.requested_tracer = Some(tracer);
    }

    fn take_trace(&mut self) -> Option<Box<Tracer>> {
        self.finished_tracer.take()
    }

    fn finish_recording(self: Box<Self>, recording: &mut Recording) -> Result<()> {
        recording.caveats.push(Caveat::new("ptrace", SIDE_EFFECTS));
        let Some(ThreadPoller { denied_count, covered_ns, .. }) = self.poller else { return Ok(()) };
        if denied_count == 0 {
            let cpu_ns = recording.runs[0].cpu_us.unwrap_or(0) * clock::MICROSECOND;
            recording.caveats.extend(describe_unsampled_time(cpu_ns.saturating_sub(covered_ns), cpu_ns));
            return Ok(());
        }
        let cause = "it is traced already or setuid, or is not corewait's child and kernel.yama.ptrace_scope is over 0";
        ensure!(recording.runs[0].sample_count > 0, "ptrace was refused for the program: {cause}; see corewait doctor");
        recording.runs[0].lost_count += denied_count;
        let message = format!("{denied_count} samples were lost, as ptrace was refused for a thread: {cause}");
        recording.caveats.push(Caveat::new("lost", message));
        Ok(())
    }
}
