//! Runs the emulator on a live thread's memory, and holds the resulting trace.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::emulator::{Emulator, PAGE_SIZE, RegisterSnapshot, TargetMemory, TraceLimits};
use crate::isa::Isa;
use crate::os::clock;
use crate::os::process_memory::ProcessMemory;
use crate::simulator::TraceStep;
use crate::stream::Sample;

/// The range to invalidate after an exec or an exit.
pub const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TraceOutcome {
    /// `Tracer::steps` holds what the thread was about to execute.
    Captured { pid: u32, tid: u32 },
    /// No sample came in time, or the thread ran while its memory was read.
    Missed,
    /// The kernel denied access to the thread's memory.
    AccessDenied,
}

pub struct Tracer {
    pub emulator: Emulator,
    pub steps: Vec<TraceStep>,
    pub max_steps: usize,
    pub max_duration: Duration,
    pub outcome: TraceOutcome,
    /// How long the last request kept a thread of the program from running.
    pub pause_ns: u64,
    /// That of the last trace. Opening it takes a large part of a pause, so it is kept for the next.
    target: Option<Target>,
}

struct Target {
    pid: u32,
    memory: ProcessMemory,
    /// The last traced thread whose thread pointer was found, and that pointer.
    thread_pointer: Option<(u32, u64)>,
}

impl Target {
    /// Prepares `slot` for a trace of thread `tid`, and completes `registers`.
    fn open<'s>(
        slot: &'s mut Option<Target>,
        (pid, tid): (u32, u32),
        registers: &mut RegisterSnapshot,
    ) -> io::Result<&'s mut ProcessMemory> {
        let target = match slot.take().filter(|target| target.pid == pid) {
            Some(target) => slot.insert(target),
            None => slot.insert(Target { pid, memory: ProcessMemory::open(tid)?, thread_pointer: None }),
        };
        target.memory.reset(tid);
        let known_pointer =
            target.thread_pointer.and_then(|(known_tid, pointer)| (known_tid == tid).then_some(pointer));
        registers.thread_pointer =
            registers.thread_pointer.or(known_pointer).or_else(|| target.memory.find_thread_pointer());
        target.thread_pointer = registers.thread_pointer.map(|pointer| (tid, pointer));
        Ok(&mut target.memory)
    }
}

impl TargetMemory for ProcessMemory {
    fn read_page(&mut self, address: u64, page: &mut [u8; PAGE_SIZE]) -> io::Result<()> {
        self.read_resident(address, page)
    }
}

/// The memory of a running thread, with its stack as it was at a sample.
struct SampledMemory<'a> {
    current: &'a mut ProcessMemory,
    stack_pointer: u64,
    stack: &'a [u8],
}

impl TargetMemory for SampledMemory<'_> {
    fn read_page(&mut self, address: u64, page: &mut [u8; PAGE_SIZE]) -> io::Result<()> {
        let page_offset = self.stack_pointer.saturating_sub(address).min(PAGE_SIZE as u64) as usize;
        let stack = self.stack.get(address.saturating_sub(self.stack_pointer) as usize..).unwrap_or_default();
        let length = stack.len().min(PAGE_SIZE - page_offset);
        if length < PAGE_SIZE {
            self.current.read_resident(address, page)?;
        }
        page[page_offset..][..length].copy_from_slice(&stack[..length]);
        Ok(())
    }
}

impl Tracer {
    pub fn new(max_steps: usize, max_duration: Duration) -> io::Result<Tracer> {
        let (emulator, steps) = (Emulator::new()?, Vec::with_capacity(max_steps));
        Ok(Tracer {
            emulator,
            steps,
            max_steps,
            max_duration,
            outcome: TraceOutcome::Missed,
            pause_ns: 0,
            target: None,
        })
    }

    pub(super) fn reset(&mut self) {
        (self.outcome, self.pause_ns) = (TraceOutcome::Missed, 0);
    }

    /// Drops what may be outdated because `addresses` of process `pid` were mapped or rewritten.
    pub fn invalidate_range(&mut self, pid: u32, addresses: &Range<u64>) {
        if *addresses == ALL_ADDRESSES {
            self.target.take_if(|target| target.pid == pid);
            self.emulator.invalidate_process(pid);
        } else {
            self.emulator.invalidate_range(pid, addresses);
        }
    }

    /// Traces thread `tid` from `registers`. The caller ensures that the thread does not run meanwhile.
    pub(super) fn capture_trace(&mut self, pid: u32, tid: u32, mut registers: RegisterSnapshot) {
        let start_ns = clock::now_ns();
        let limits = TraceLimits { max_steps: self.max_steps, deadline: Some(Instant::now() + self.max_duration) };
        self.outcome = match Target::open(&mut self.target, (pid, tid), &mut registers) {
            Ok(memory) => {
                self.emulator.run_trace(pid, &registers, memory, limits, &mut self.steps);
                // Yama and seccomp can deny the reads although they allow the open.
                match self.steps.is_empty().then(|| memory.read_resident(registers.ip, &mut [0])) {
                    Some(Err(error)) if is_denied(&error) => TraceOutcome::AccessDenied,
                    _ => TraceOutcome::Captured { pid, tid },
                }
            }
            Err(error) if is_denied(&error) => TraceOutcome::AccessDenied,
            Err(_) => TraceOutcome::Missed,
        };
        self.pause_ns = clock::now_ns() - start_ns;
    }

    /// Continues the trace up to `max_steps` while the thread runs again. The added steps can see newer memory.
    pub fn extend_trace(&mut self, max_steps: usize) {
        if let Some(Target { memory, .. }) = &mut self.target {
            self.emulator.extend_trace(memory, TraceLimits { max_steps, deadline: None }, &mut self.steps);
        }
    }

    /// Traces the thread of `sample` from its registers and stack, without pausing it. Its other memory can be newer.
    pub fn trace_sample(&mut self, sample: &Sample, max_steps: usize) -> Option<()> {
        let registers = sample.registers.as_deref()?;
        let mut snapshot = RegisterSnapshot::from_sampled(registers);
        let current = Target::open(&mut self.target, (sample.pid, sample.tid), &mut snapshot).ok()?;
        let stack_pointer = registers.general[usize::from(Isa::HOST.unwrap().stack_pointer().0)];
        let mut memory = SampledMemory { current, stack_pointer, stack: &sample.stack };
        self.emulator.run_trace(
            sample.pid,
            &snapshot,
            &mut memory,
            TraceLimits { max_steps, deadline: None },
            &mut self.steps,
        );
        Some(())
    }
}

fn is_denied(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampled_stack_replaces_current_memory() {
        let buffer = vec![1u8; 6 * PAGE_SIZE];
        let start = (buffer.as_ptr() as u64).next_multiple_of(PAGE_SIZE as u64);
        let (mut current, stack) = (ProcessMemory::open(std::process::id()).unwrap(), [2; 2 * PAGE_SIZE]);
        let stack_offset = PAGE_SIZE + 24;
        let mut memory =
            SampledMemory { current: &mut current, stack_pointer: start + stack_offset as u64, stack: &stack };
        let (mut pages, mut expected) = ([[0; PAGE_SIZE]; 5], [1; 5 * PAGE_SIZE]);
        for (page, address) in pages.iter_mut().zip((start..).step_by(PAGE_SIZE)) {
            memory.read_page(address, page).unwrap();
        }
        expected[stack_offset..][..stack.len()].fill(2);
        assert!(pages.as_flattened() == expected);
    }
}
