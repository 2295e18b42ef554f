//! Converts each sample's registers and stack bytes, or its call chain, to an interned stack.
//!
//! A dump holds only the innermost part of a deep stack. The rest is read from the live process a few milliseconds
//! later, and is used only if the outermost frames of the dump are still there and their callers have been stable.
//! If they are gone, the callers of earlier reads are used, provided that all those reads agree.

mod outer_stacks;
mod registers;
mod stack_memory;
mod walker;

use self::outer_stacks::{FrameKey, OuterStacks};
use self::registers::{FrameRegisters, RuleCaches};
use self::stack_memory::{LiveStack, StackMemory};
use self::walker::{MAX_DEPTH, StackWalker};
use super::code_map::CodeMap;
use super::sample_log::MAX_KEYS_WITH_STACKS;
use super::stacks::{MAX_STACK_NODES, StackInterner};
use crate::isa::{ControlFlow, Isa};
use crate::recording::{Caveat, CodeAddress, StackId, StackTable};
use crate::stream::{Sample, UserRegisters};

const MAX_INSTRUCTION_BYTES: usize = 15;

#[derive(Default)]
pub struct Unwinder {
    pub interner: StackInterner,
    /// The number of stacks that were truncated at `MAX_DEPTH`.
    too_deep_count: u64,
    caches: RuleCaches,
    live_stack: LiveStack,
    outer_stacks: OuterStacks,
    /// The call sites of the current sample, innermost first.
    callers: Vec<CodeAddress>,
    frames: Vec<FrameKey>,
}

impl Unwinder {
    /// `chain` is a `Sample::call_chain`. A kernel sample's stack includes the first address of its chain.
    pub fn intern_call_chain(&mut self, mut code_map: CodeMap, chain: &[u64], is_kernel: bool) -> StackId {
        let addresses = chain.iter().enumerate().map(|(index, &ip)| ip.wrapping_sub((index > 0).into()));
        let (mut is_complete, mut frame_count) = (false, 0);
        self.callers.clear();
        for address in addresses.take(MAX_DEPTH + 1) {
            let Some(address) = code_map.locate_frame(address) else { break };
            self.callers.extend((is_kernel || frame_count > 0).then_some(address));
            frame_count += 1;
            is_complete = code_map.find_frame_info(address).is_some_and(|frame| frame.is_outermost);
            if is_complete {
                break;
            }
        }
        self.intern_callers(is_complete.then_some(StackId::ROOT))
    }

    /// Unwinds the stack of `sample`, whose thread's user-mode state is `registers`.
    pub fn unwind_stack(
        &mut self,
        mut code_map: CodeMap,
        isa: Isa,
        sample: &Sample,
        registers: &UserRegisters,
    ) -> StackId {
        // A precise sample's registers are those after its instruction, which can have entered or left a function.
        let skid_flow = (sample.is_precise && !sample.is_kernel && sample.ip != registers.ip)
            .then(|| isa.decode_span(&code_map.read_code(sample.ip, MAX_INSTRUCTION_BYTES), sample.ip))
            .flatten()
            .map(|span| span.control_flow);
        self.callers.clear();
        if sample.is_kernel || skid_flow == Some(ControlFlow::Return) {
            self.callers.extend(code_map.locate_frame(registers.ip.wrapping_sub((!sample.is_kernel).into())));
        }
        self.frames.clear();
        let initial_depth = self.callers.len();
        let frame_registers = FrameRegisters::new(isa, registers);
        let live_stack = code_map.sources.is_live().then_some(&mut self.live_stack);
        let mut walker = StackWalker {
            isa,
            code_map,
            memory: StackMemory::new(
                frame_registers.stack_pointer(),
                &sample.stack,
                sample.tid,
                sample.time,
                live_stack,
            ),
            caches: &mut self.caches,
            registers: frame_registers,
            callers: &mut self.callers,
            frames: &mut self.frames,
            boundary_index: None,
        };
        let mut outer_stack = walker.walk_stack(registers.ip).then_some(StackId::ROOT);
        let live_read_ns = walker.memory.live_read_ns.filter(|_| outer_stack.is_some());
        if let Some(index) =
            walker.boundary_index.filter(|_| !sample.stack.is_empty() && self.callers.len() < MAX_DEPTH)
        {
            let depth = initial_depth + index;
            outer_stack = match live_read_ns {
                Some(read_ns) => {
                    let callers = self.interner.intern_stack(StackId::ROOT, &self.callers[initial_depth..]);
                    self.outer_stacks.record_stack(&self.frames, callers, &self.interner.table, read_ns);
                    outer_stack.filter(|_| !self.outer_stacks.is_uncertain(self.frames[index], sample.time))
                }
                None => self.outer_stacks.find_constant_callers(self.frames[index]),
            };
            if outer_stack != Some(StackId::ROOT) {
                self.callers.truncate(depth);
            }
        }
        if matches!(skid_flow, Some(ControlFlow::Call(_) | ControlFlow::IndirectCall)) && !self.callers.is_empty() {
            self.callers.remove(0);
        }
        self.intern_callers(outer_stack)
    }

    /// `is_key_limit_reached` is that of the sample log.
    pub fn build_limit_caveat(&self, is_key_limit_reached: bool) -> Option<Caveat> {
        let message = if self.interner.is_limit_reached || is_key_limit_reached {
            format!(
                "the limit of {MAX_STACK_NODES} distinct stacks, or of {MAX_KEYS_WITH_STACKS} combinations of stack, \
                 thread and address, was reached, so later samples lack callers; record for less time or lower CW_DIV"
            )
        } else if self.too_deep_count > 0 {
            format!("{} stacks were deeper than {MAX_DEPTH} calls, and lack their outer frames", self.too_deep_count)
        } else {
            return None;
        };
        Some(Caveat::new("stacks", message))
    }

    pub fn into_stack_table(self) -> StackTable {
        self.interner.table
    }

    /// Appends `self.callers` to `outer_stack`, or to `TRUNCATED` if that is unknown.
    fn intern_callers(&mut self, outer_stack: Option<StackId>) -> StackId {
        self.too_deep_count += u64::from(outer_stack.is_none() && self.callers.len() >= MAX_DEPTH);
        self.interner.intern_stack(outer_stack.unwrap_or(StackId::TRUNCATED), &self.callers)
    }
}
