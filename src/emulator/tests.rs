//! Checks traces against single steps of a real process, and against small functions in assembly language.

mod containment;
mod fixtures;
mod single_stepper;
mod single_steps;
mod unknown_values;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{Emulator, PAGE_SIZE, RegisterSnapshot, TargetMemory, TraceEnd, TraceLimits, TraceStep};

/// The memory of a process, and the addresses that have been requested from it.
struct ProcessMemory {
    file: File,
    requested_addresses: Vec<u64>,
}

impl ProcessMemory {
    fn new(pid: u32) -> Self {
        Self { file: File::open(format!("/proc/{pid}/mem")).unwrap(), requested_addresses: Vec::new() }
    }
}

impl TargetMemory for ProcessMemory {
    fn read_page(&mut self, address: u64, page: &mut [u8; PAGE_SIZE]) -> io::Result<()> {
        assert!(!self.requested_addresses.contains(&address), "page {address:#x} is requested twice in one trace");
        self.requested_addresses.push(address);
        self.file.read_exact_at(page, address)
    }
}

fn make_limits(max_steps: usize) -> TraceLimits {
    TraceLimits { max_steps, deadline: None }
}

/// A trace of a function in this process, from a snapshot without vector state or thread pointer.
struct FunctionTrace {
    end: TraceEnd,
    steps: Vec<TraceStep>,
    /// The address of each step's instruction.
    ips: Vec<u64>,
}

impl FunctionTrace {
    /// Starts at `ip`, with `arguments` in the argument registers. The function returns to address 0.
    fn record(emulator: &mut Emulator, ip: u64, arguments: &[u64], max_steps: usize) -> Self {
        let stack = vec![0u64; 1024];
        let mut general = [0; 32];
        general[fixtures::STACK_POINTER] = stack[512..].as_ptr() as u64;
        for (&number, &argument) in fixtures::ARGUMENT_REGISTERS.iter().zip(arguments) {
            general[number] = argument;
        }
        let snapshot = RegisterSnapshot { ip, general, flags: None, thread_pointer: None, vector_state: None };
        let (pid, mut steps) = (std::process::id(), Vec::new());
        let end = emulator.run_trace(pid, &snapshot, &mut ProcessMemory::new(pid), make_limits(max_steps), &mut steps);
        let instructions = emulator.instructions(pid).unwrap();
        let ips = steps.iter().map(|step| instructions[step.instruction_index as usize].ip).collect();
        Self { end, steps, ips }
    }

    fn count_visits(&self, ip: u64) -> usize {
        self.ips.iter().filter(|&&visited| visited == ip).count()
    }

    fn count_unknown_steps(&self) -> usize {
        self.steps.iter().filter(|step| step.is_unknown).count()
    }
}

fn trace_function(ip: u64, arguments: &[u64]) -> FunctionTrace {
    FunctionTrace::record(&mut Emulator::new().unwrap(), ip, arguments, 5000)
}
