//! The samples of one thread, and their weights. Windows updates a thread's CPU time far less often than it is sampled,
//! so each increase of its user time is divided among the user-mode samples since the previous one.

use std::collections::VecDeque;

use super::modules::ModuleMap;
use crate::isa::Isa;
use crate::os::clock::{self, MILLISECOND};
use crate::os::windows::{CpuTimes, Process, Thread};
use crate::stream::{Record, Sample, UserRegisters};

const MAX_STACK_BYTES: usize = 128 << 10;
/// The limit on the samples of a thread that has not been charged CPU time for them. The oldest are dropped.
const MAX_PENDING_SAMPLES: usize = 256;
/// An idle thread is polled ever less often, up to this interval, so that hundreds of them do not delay the others.
const MAX_POLL_INTERVAL_NS: u64 = 20 * MILLISECOND;

pub struct ThreadAccount {
    pid: u32,
    thread: Thread,
    pub next_poll_ns: u64,
    last_active_ns: u64,
    last_registers: UserRegisters,
    pending_samples: VecDeque<Sample>,
    /// The CPU time at the last reading, and the part of it that samples have received.
    times: CpuTimes,
    assigned_times: CpuTimes,
    name: String,
}

impl ThreadAccount {
    pub fn new(pid: u32, thread: Thread) -> ThreadAccount {
        ThreadAccount {
            pid,
            thread,
            next_poll_ns: 0,
            last_active_ns: clock::now_ns(),
            last_registers: UserRegisters::default(),
            pending_samples: VecDeque::new(),
            times: CpuTimes::default(),
            assigned_times: CpuTimes::default(),
            name: String::new(),
        }
    }

    pub fn has_exited(&self) -> bool {
        self.thread.has_exited()
    }

    pub fn skip_elapsed_time(&mut self) {
        self.update_cpu_times();
        self.assigned_times = self.times;
    }

    /// Reads the thread's CPU time, and returns its increase.
    pub fn update_cpu_times(&mut self) -> u64 {
        let (previous, current) = (self.times, self.thread.read_cpu_times().unwrap_or_default());
        self.times = CpuTimes {
            user_ns: current.user_ns.max(previous.user_ns),
            kernel_ns: current.kernel_ns.max(previous.kernel_ns),
        };
        (self.times.user_ns - previous.user_ns) + (self.times.kernel_ns - previous.kernel_ns)
    }

    /// Adds a pending sample if the thread is in user mode and has run. New mappings go to `sink`.
    pub fn capture_sample(
        &mut self,
        process: &Process,
        modules: &mut ModuleMap,
        records_stacks: bool,
        sink: &mut dyn FnMut(Record),
    ) {
        let time = clock::now_ns();
        // A spin loop can run without changing a register, which only its CPU time reveals.
        let has_unassigned_time = self.times.user_ns > self.assigned_times.user_ns;
        let Ok((registers, stack)) = self.thread.inspect_suspended(|registers| {
            let has_run = has_unassigned_time || registers != self.last_registers;
            let stack_pointer = registers.general[usize::from(Isa::X86_64.stack_pointer().0)];
            let read_stack = || records_stacks.then(|| process.read_region_suffix(stack_pointer, MAX_STACK_BYTES).ok());
            let stack = (has_run && !modules.is_in_system_call(registers.ip)).then(|| read_stack().flatten());
            (registers, stack.map(Option::unwrap_or_default))
        }) else {
            return;
        };
        if stack.is_some() || registers != self.last_registers {
            self.last_active_ns = time;
            modules.refresh_modules(process, registers.ip, time, sink);
        }
        self.next_poll_ns = time + ((time - self.last_active_ns) / 4).min(MAX_POLL_INTERVAL_NS);
        self.last_registers = registers.clone();
        let Some(stack) = stack.filter(|_| modules.has_been_read()) else { return };
        if self.pending_samples.len() == MAX_PENDING_SAMPLES {
            self.pending_samples.pop_front();
        }
        let (ip, registers) = (registers.ip, Some(Box::new(registers)));
        self.pending_samples.push_back(Sample { ip, registers, stack, ..self.build_sample(time) });
    }

    /// Passes on the samples that have CPU time, and returns that time.
    pub fn flush_samples(&mut self, modules: &ModuleMap, sink: &mut dyn FnMut(Record)) -> u64 {
        let mut samples = Vec::new();
        let user_ns = self.times.user_ns - self.assigned_times.user_ns;
        if user_ns > 0 {
            // The module of a system call may have been unknown when the sample was captured.
            self.pending_samples.retain(|sample| !modules.is_in_system_call(sample.ip));
        }
        if let Some(period @ 1..) = user_ns.checked_div(self.pending_samples.len() as u64) {
            samples.extend(self.pending_samples.drain(..).map(|sample| Sample { period, ..sample }));
            self.assigned_times.user_ns = self.times.user_ns;
        }
        // A thread that waits in a system call looks like one that runs there, so kernel time gets no address.
        let kernel_ns =
            self.times.kernel_ns - std::mem::replace(&mut self.assigned_times.kernel_ns, self.times.kernel_ns);
        if kernel_ns > 0 {
            samples.push(Sample { period: kernel_ns, is_kernel: true, ..self.build_sample(clock::now_ns()) });
        }
        if !samples.is_empty() {
            self.update_name(&modules.program_name, sink);
        }
        let covered_ns = samples.iter().map(|sample| sample.period).sum();
        samples.into_iter().map(Record::Sample).for_each(sink);
        covered_ns
    }

    /// An unnamed thread is called `program_name`.
    fn update_name(&mut self, program_name: &str, sink: &mut dyn FnMut(Record)) {
        let name = self.thread.read_name().or_else(|| self.name.is_empty().then(|| program_name.into()));
        if let Some(name) = name.filter(|name| *name != self.name) {
            sink(Record::ThreadName { pid: self.pid, tid: self.thread.tid, name: name.as_bytes().into() });
            self.name = name;
        }
    }

    fn build_sample(&self, time: u64) -> Sample {
        Sample { pid: self.pid, tid: self.thread.tid, time, ..Sample::default() }
    }
}
