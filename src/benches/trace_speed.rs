//! Measures the instructions that are emulated and modelled per second of CPU time, in traces of a stopped thread.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use corewait::cpu::CoreParameters;
use corewait::emulator::{Emulator, InstructionIdentity, RegisterSnapshot, TraceLimits};
use corewait::isa::Isa;
use corewait::os::process_memory::ProcessMemory;
use corewait::os::ptrace::{self, PtraceRequest, StoppedThread, WaitEvent};
use corewait::os::{clock, procfs};
use corewait::recording::{CodeAddress, TraceStatistics};
use corewait::simulator::{Simulator, TraceContext};

const HOST_ISA: Isa = Isa::HOST.unwrap();
const LIMITS: TraceLimits = TraceLimits { max_steps: 12_000, deadline: None };
const TRACE_INTERVAL: Duration = Duration::from_millis(20);
const MAX_DURATION: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct TraceTotals {
    pub step_count: usize,
    pub emulation_ns: u64,
    /// Includes decoding for the model, and producing the statistics.
    pub simulation_ns: u64,
}

/// Traces `command` until it exits, or for `MAX_DURATION`.
pub fn trace_command(command: &mut Command) -> Result<TraceTotals> {
    let (mut emulator, mut simulator) = (Emulator::new()?, Simulator::new(HOST_ISA, &CoreParameters::TYPICAL));
    let (mut totals, mut steps) = (TraceTotals::default(), Vec::new());
    let (mut child, start) = (command.stdout(Stdio::null()).spawn()?, Instant::now());
    let pid = child.id();
    let mut opened_memory = None;
    while start.elapsed() < MAX_DURATION && procfs::is_alive(pid) {
        std::thread::sleep(TRACE_INTERVAL);
        let Some(thread) = stop_running_thread(pid) else { continue };
        let (tid, start_ns) = (thread.tid, clock::read_thread_cpu_ns());
        let snapshot = RegisterSnapshot {
            thread_pointer: thread.read_thread_pointer(),
            vector_state: thread.read_vector_state(),
            ..RegisterSnapshot::from_sampled(&thread.get_user_registers())
        };
        let memory = match &mut opened_memory {
            Some(memory) => memory,
            slot => slot.insert(ProcessMemory::open(tid)?),
        };
        memory.reset(tid);
        emulator.run_trace(pid, &snapshot, memory, LIMITS, &mut steps);
        totals.emulation_ns += clock::read_thread_cpu_ns() - start_ns;
        thread.detach();
        let start_ns = clock::read_thread_cpu_ns();
        emulator.translate_steps(pid, &mut steps, |instruction| {
            let decode = || HOST_ISA.decode_bytes(instruction.bytes(), instruction.ip).unwrap_or_default();
            let model_index = simulator.intern_instruction(CodeAddress { library: 0, address: instruction.ip }, decode);
            Some(InstructionIdentity { model_index, is_constant: true })
        });
        simulator.simulate_trace(&steps, &TraceContext { pid, tid, ..TraceContext::default() });
        totals.simulation_ns += clock::read_thread_cpu_ns() - start_ns;
        totals.step_count += steps.len();
    }
    child.kill()?;
    child.wait()?;
    let start_ns = clock::read_thread_cpu_ns();
    simulator.move_statistics(&mut TraceStatistics::default(), |_| true);
    totals.simulation_ns += clock::read_thread_cpu_ns() - start_ns;
    ensure!(totals.step_count > 0, "no thread of {command:?} could be traced");
    Ok(totals)
}

fn stop_running_thread(pid: u32) -> Option<StoppedThread> {
    let is_running = |&tid: &u32| procfs::read_thread_stat(pid, tid).is_some_and(|stat| stat.state == 'R');
    let tid = procfs::list_threads(pid).into_iter().find(is_running)?;
    ptrace::send_request(tid, PtraceRequest::Seize).ok()?;
    _ = ptrace::send_request(tid, PtraceRequest::Interrupt);
    match ptrace::wait_for_own_tracee().ok()? {
        // A status over 0xff is the requested stop, and any other is a signal.
        WaitEvent::Stopped { tid, status } => {
            StoppedThread::read(pid, tid, if status > 0xff { 0 } else { status }).ok()
        }
        WaitEvent::Exited { tid } => (tid != pid && ptrace::reap_thread(tid)).then_some(None)?,
    }
}
