//! Instruction traces from a register snapshot.
//!
//! A thread's next few thousand instructions run on a copy of its registers and memory. That yields every branch
//! outcome and data address at tens of nanoseconds each, where a breakpoint or a single step costs the program several
//! microseconds. The thread itself executes nothing and is not changed.
//!
//! A snapshot may lack the vector registers and the thread pointer. `dataflow` tracks which values are unknown,
//! `recovery` recomputes vector registers from the preceding code, and `branch_guess` decides unknown branches.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod branch_guess;
mod code_cache;
mod control_flow;
mod dataflow;
mod denormal;
mod fault_handler;
mod instruction;
mod memory;
mod recovery;
mod stub_arena;
#[cfg(test)]
mod tests;
mod trace_state;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::io;
use std::ops::Range;
use std::time::Instant;

use rustc_hash::FxHashMap;

#[cfg(target_arch = "aarch64")]
use aarch64 as host;
use code_cache::{CodeCache, CodeView};
pub use code_cache::{InstructionIdentity, TracedInstruction};
use fault_handler::FaultScope;
use instruction::InstructionClass;
use memory::{MemoryView, PageCache};
use trace_state::TraceState;
#[cfg(target_arch = "x86_64")]
use x86_64 as host;

use crate::simulator::TraceStep;
use crate::stream::UserRegisters;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("corewait runs on x86-64 and AArch64");

/// The unit in which target memory is read, whatever the kernel's page size.
pub const PAGE_SIZE: usize = 4096;

/// More instructions than a trace decodes while its thread is paused.
const RESERVED_INSTRUCTIONS: usize = 2_000;
/// The instructions cached over all processes.
const MAX_CACHED_INSTRUCTIONS: usize = 300_000;
/// The most steps between two checks of the limits. Each of them can read a page.
const MAX_BATCH_SIZE: usize = 64;
/// The most steps from a sequence lock's check, through its retry, to the timer read.
const MAX_RETRY_STEPS: usize = 64;
/// The most steps in one iteration of a polling loop.
const MAX_SPIN_STEPS: usize = 16;

/// The address space of the traced thread.
pub trait TargetMemory {
    /// Fills `page` from `address`, a multiple of `PAGE_SIZE`. A trace and its extensions request each page only once.
    fn read_page(&mut self, address: u64, page: &mut [u8; PAGE_SIZE]) -> io::Result<()>;
}

/// The registers of a thread in 64-bit user mode.
#[derive(Clone)]
pub struct RegisterSnapshot {
    pub ip: u64,
    /// In encoding order. On AArch64, index 31 is the stack pointer.
    pub general: crate::stream::Registers,
    /// RFLAGS or PSTATE. perf does not sample the latter.
    pub flags: Option<u64>,
    /// The FS base or TPIDR_EL0.
    pub thread_pointer: Option<u64>,
    /// The register set `NT_X86_XSTATE`, or `NT_PRFPREG` on AArch64.
    pub vector_state: Option<Vec<u8>>,
}

impl RegisterSnapshot {
    pub fn from_sampled(registers: &UserRegisters) -> RegisterSnapshot {
        let &UserRegisters { ip, general, flags } = registers;
        RegisterSnapshot { ip, general, flags, thread_pointer: None, vector_state: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TraceLimits {
    pub max_steps: usize,
    pub deadline: Option<Instant>,
}

/// Why a trace ended. The instruction that ended it has no step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceEnd {
    StepLimit,
    Deadline,
    UnsupportedInstruction,
    /// `read_page` failed, or the trace reached its page limit.
    UnreadableMemory,
    /// A jump target or the stack pointer is unknown.
    UnknownValue,
    /// The instruction raised a CPU exception.
    Fault,
}

pub struct Emulator {
    /// By process id. The instructions point to stubs that `decoder` owns, so they must not outlive it.
    code_caches: FxHashMap<u32, CodeCache>,
    decoder: host::Decoder,
    pages: PageCache,
    /// The process id and state of the last trace, if it can be extended.
    suspended: Option<(u32, TraceState)>,
}

impl Emulator {
    /// The first call installs process-wide handlers for SIGILL, SIGSEGV, SIGBUS and SIGFPE, which pass every signal
    /// that no stub raised to the previous handler.
    pub fn new() -> io::Result<Self> {
        fault_handler::install_handlers()?;
        let decoder = host::Decoder::new()?;
        Ok(Emulator { code_caches: FxHashMap::default(), decoder, pages: PageCache::new(), suspended: None })
    }

    /// Drops the cached instructions of process `pid`, because all its mappings may have changed.
    pub fn invalidate_process(&mut self, pid: u32) {
        self.code_caches.remove(&pid);
        self.suspended.take_if(|(suspended_pid, _)| *suspended_pid == pid);
    }

    /// Drops what may be outdated because `addresses` of process `pid` were mapped or rewritten.
    pub fn invalidate_range(&mut self, pid: u32, addresses: &Range<u64>) {
        match self.code_caches.get_mut(&pid) {
            Some(cache) if cache.has_constant_code(addresses) => self.invalidate_process(pid),
            Some(cache) => cache.reset_variable_identities(),
            None => {}
        }
    }

    /// Replaces the contents of `steps` with the instructions that a thread of `pid` executes from `registers`, which
    /// index `instructions`. A trace that ends in a short loop can exceed `limits.max_steps` by one iteration.
    pub fn run_trace(
        &mut self,
        pid: u32,
        registers: &RegisterSnapshot,
        memory: &mut dyn TargetMemory,
        limits: TraceLimits,
        steps: &mut Vec<TraceStep>,
    ) -> TraceEnd {
        steps.clear();
        self.suspended = None;
        self.pages.clear();
        self.evict_full_caches();
        let Some(registers) = host::RegisterFile::from_snapshot(registers) else {
            return TraceEnd::UnsupportedInstruction;
        };
        self.code_caches.entry(pid).or_default().begin_trace();
        let end = self.run_steps(pid, TraceState::new(registers), memory, steps, limits);
        self.remove_stale_spin(pid, memory, steps);
        mark_possible_retry(&self.code_caches[&pid].instructions, steps);
        end
    }

    /// Continues the last trace, if that ended with `StepLimit` or `Deadline`, up to `limits.max_steps` in all.
    ///
    /// The thread may run meanwhile, so pages that are first read now can hold later data.
    pub fn extend_trace(
        &mut self,
        memory: &mut dyn TargetMemory,
        limits: TraceLimits,
        steps: &mut Vec<TraceStep>,
    ) -> Option<TraceEnd> {
        let (pid, state) = self.suspended.take()?;
        Some(self.run_steps(pid, state, memory, steps, limits))
    }

    /// The instructions that the last trace's steps index; `None` if `pid` has been invalidated since. The slice can
    /// also hold instructions that no trace executed, and earlier versions of rewritten code.
    pub fn instructions(&self, pid: u32) -> Option<&[TracedInstruction]> {
        Some(&self.code_caches.get(&pid)?.instructions)
    }

    /// Ends the last trace, and replaces the instruction indexes of its `steps` with model indexes. `identify` is called
    /// once for each new instruction, and the steps are truncated at the first for which it fails.
    pub fn translate_steps(
        &mut self,
        pid: u32,
        steps: &mut Vec<TraceStep>,
        identify: impl FnMut(&TracedInstruction) -> Option<InstructionIdentity>,
    ) {
        self.suspended = None;
        let Some(cache) = self.code_caches.get_mut(&pid) else { return steps.clear() };
        let step_count = cache.translate_steps(steps, identify);
        steps.truncate(step_count);
        cache.reserve_instructions(RESERVED_INSTRUCTIONS);
    }

    /// Removes the steps of a loop that the trace entered and can never leave, because it polls memory that only another
    /// thread changes. The copy of that memory may have caught a lock or a sequence counter in mid-update.
    fn remove_stale_spin(&mut self, pid: u32, memory: &mut dyn TargetMemory, steps: &mut Vec<TraceStep>) {
        let Some((last_step, earlier_steps)) = steps.split_last() else { return };
        let distance = earlier_steps.iter().rev().take(MAX_SPIN_STEPS).position(|step| step == last_step);
        let Some(iteration) = distance.map(|distance| steps[earlier_steps.len() - distance..].to_vec()) else { return };
        let is_polling = iteration.iter().any(|step| step.address != 0) && !iteration.contains(&steps[0]);
        let Some((_, state)) = self.suspended.take_if(|_| is_polling) else { return };
        let (registers, step_count) = (state.registers.general, steps.len());
        self.run_steps(
            pid,
            state,
            memory,
            steps,
            TraceLimits { max_steps: step_count + iteration.len(), deadline: None },
        );
        let is_unchanged = |(_, state): &mut (u32, TraceState)| state.registers.general == registers;
        if steps[step_count..] == iteration && self.suspended.take_if(is_unchanged).is_some() {
            steps.truncate(steps.iter().rposition(|step| !iteration.contains(step)).unwrap_or(0));
        }
    }

    fn evict_full_caches(&mut self) {
        let cached_count: usize = self.code_caches.values().map(|cache| cache.instructions.len()).sum();
        if self.decoder.arena().is_full() {
            self.code_caches.clear();
            // If no new arena can be mapped, instructions that need a new stub are unsupported.
            if let Ok(decoder) = host::Decoder::new() {
                self.decoder = decoder;
            }
        } else if cached_count > MAX_CACHED_INSTRUCTIONS {
            self.code_caches.clear();
        }
    }

    /// Appends steps until an instruction ends the trace, or `limits` suspend it.
    fn run_steps(
        &mut self,
        pid: u32,
        mut state: TraceState,
        target: &mut dyn TargetMemory,
        steps: &mut Vec<TraceStep>,
        limits: TraceLimits,
    ) -> TraceEnd {
        let _fault_scope = FaultScope::enter(self.decoder.arena().executable_range());
        let mut code = CodeView { cache: self.code_caches.entry(pid).or_default(), decoder: &mut self.decoder };
        let mut memory = MemoryView { pages: &mut self.pages, target };
        let mut next_clock_check = 0;
        loop {
            // Reading a page costs as much as 200 steps, and decoding an instruction as much as 30.
            let cost = steps.len() + 200 * memory.pages.page_count() + 30 * code.cache.instructions.len();
            let mut is_late = false;
            if cost >= next_clock_check && !steps.is_empty() {
                next_clock_check = cost + 1500;
                is_late = limits.deadline.is_some_and(|deadline| Instant::now() >= deadline);
            }
            let batch_size = limits.max_steps.saturating_sub(steps.len()).min(MAX_BATCH_SIZE);
            if batch_size == 0 || is_late {
                self.suspended = Some((pid, state));
                return if batch_size == 0 { TraceEnd::StepLimit } else { TraceEnd::Deadline };
            }
            // SAFETY: `self.decoder` decoded everything in `self.code_caches`, which is cleared when it is replaced.
            if let Err(end) = unsafe { state.execute_steps(batch_size, &mut code, &mut memory, steps) } {
                return end;
            }
        }
    }
}

/// Marks the conditional branches that precede an early timer read as unknown.
///
/// A clock is read under a sequence lock. If the snapshot falls inside one, a register holds the counter from before
/// the snapshot and memory holds it from after, so the trace may take a retry that only the delay caused.
fn mark_possible_retry(instructions: &[TracedInstruction], steps: &mut [TraceStep]) {
    let get_class = |step: &TraceStep| instructions[step.instruction_index as usize].class;
    let timer_index =
        steps.iter().take(MAX_RETRY_STEPS).position(|step| get_class(step) == InstructionClass::TimerRead);
    for step in &mut steps[..timer_index.unwrap_or(0)] {
        step.is_unknown |= matches!(get_class(step), InstructionClass::ConditionalBranch { .. });
    }
}
