//! Executes the steps of a trace, and tracks unknown values through them.

use super::branch_guess::BranchGuesser;
use super::code_cache::{CodeCache, CodeView, NO_INSTRUCTION};
use super::control_flow::ControlFlowGraph;
use super::dataflow::{LocationSet, VECTOR_SUMMARY_BIT};
use super::host::RegisterFile;
use super::instruction::InstructionClass;
use super::memory::{MemoryView, StepContext};
use super::recovery::recover_vector;
use super::{TraceEnd, TraceStep};

pub struct TraceState {
    pub registers: RegisterFile,
    previous_index: u32,
    /// The vector registers that the snapshot lacked, and that have been neither written nor submitted to recovery.
    recoverable: LocationSet,
    /// The code around the last recovery.
    graph: ControlFlowGraph,
    guesser: BranchGuesser,
}

impl TraceState {
    pub fn new(registers: RegisterFile) -> Self {
        Self {
            recoverable: registers.unknown & LocationSet::ALL_VECTORS,
            registers,
            previous_index: NO_INSTRUCTION,
            graph: ControlFlowGraph::default(),
            guesser: BranchGuesser::default(),
        }
    }

    /// Appends at least one step to `steps` and at most `max_count`, stopping early before an instruction that has to
    /// be looked up or needs a recovery.
    ///
    /// # Safety
    /// `code.decoder` must have decoded every instruction in `code.cache`.
    pub unsafe fn execute_steps(
        &mut self,
        max_count: usize,
        code: &mut CodeView,
        memory: &mut MemoryView,
        steps: &mut Vec<TraceStep>,
    ) -> Result<(), TraceEnd> {
        let mut index = code.find_successor(self.previous_index, self.registers.ip, memory)?;
        if code.cache.operations[index as usize].operand_summary & VECTOR_SUMMARY_BIT != 0
            && self.needs_recovery(code.cache, index)
        {
            // SAFETY: the caller's guarantee.
            unsafe { self.recover_inputs(index, code, memory) };
        }
        let cache = &*code.cache;
        let mut cached = &cache.operations[index as usize];
        for iteration in 0..max_count {
            let mut step = TraceStep { instruction_index: index, ..TraceStep::default() };
            if self.registers.unknown.may_intersect(cached.operand_summary) {
                if iteration > 0 && self.needs_recovery(cache, index) {
                    break;
                }
                // SAFETY: `code.decoder` made the operation, and is borrowed.
                step = unsafe { self.execute_tracked_step(cache, index, memory) }?;
            } else {
                let mut context = StepContext { memory, is_address_unknown: false, is_value_unknown: false };
                // SAFETY: as above.
                step.address = unsafe { self.registers.execute_operation(&cached.operation, &mut context) }?;
                if context.is_value_unknown {
                    self.apply_unknowns(cache, &context, &mut step);
                }
            }
            steps.push(step);
            self.previous_index = index;
            let Some(successor) = cache.get_successor(cached, self.registers.ip) else { break };
            (index, cached) = successor;
        }
        Ok(())
    }

    #[inline(always)]
    fn needs_recovery(&self, cache: &CodeCache, index: u32) -> bool {
        self.recoverable.intersects(cache.get_details(index).1.operands)
    }

    /// Executes instruction `index`, which has a vector operand or an unknown one.
    ///
    /// # Safety
    /// The decoder of `cache` must still exist.
    #[inline(never)]
    unsafe fn execute_tracked_step(
        &mut self,
        cache: &CodeCache,
        index: u32,
        memory: &mut MemoryView,
    ) -> Result<TraceStep, TraceEnd> {
        let ((instruction, dataflow), unknown) = (cache.get_details(index), self.registers.unknown);
        let mut step = TraceStep { instruction_index: index, ..TraceStep::default() };
        let mut context = StepContext {
            memory,
            is_address_unknown: unknown.intersects(dataflow.address_inputs),
            is_value_unknown: unknown.intersects(dataflow.inputs),
        };
        if let Some(operands) = &instruction.float_operands {
            step.has_denormal = operands.has_subnormal_source(&self.registers);
        }
        // SAFETY: the caller's guarantee.
        step.address =
            unsafe { self.registers.execute_operation(&cache.operations[index as usize].operation, &mut context) }?;
        if let Some(operands) = &instruction.float_operands {
            step.has_denormal |= operands.has_subnormal_result_or_load(&self.registers, instruction.access.size);
        }
        if unknown.intersects(dataflow.operands) || context.is_value_unknown {
            self.apply_unknowns(cache, &context, &mut step);
        }
        Ok(step)
    }

    /// Propagates unknown values through `step`, which has just executed, and guesses an unknown branch.
    #[inline(always)]
    fn apply_unknowns(&mut self, cache: &CodeCache, context: &StepContext, step: &mut TraceStep) {
        let (instruction, dataflow) = cache.get_details(step.instruction_index);
        let ip = instruction.ip;
        dataflow.propagate_unknowns(&mut self.registers.unknown, context.is_value_unknown);
        step.has_denormal &= !context.is_value_unknown;
        if context.is_address_unknown {
            (step.address, step.is_unknown) = (0, true);
        }
        match instruction.class {
            InstructionClass::ConditionalBranch { target, condition } if context.is_value_unknown => {
                step.is_unknown = true;
                if let Some(is_taken) = self.guesser.guess_is_taken(ip, target, condition) {
                    self.registers.ip =
                        if is_taken { target } else { ip.wrapping_add(instruction.bytes().len() as u64) };
                }
            }
            InstructionClass::StackGuardLoad if context.is_address_unknown => self.guesser.guard_load_ip = Some(ip),
            InstructionClass::TimerRead => self.guesser.has_timer_estimate = true,
            _ => {}
        }
    }

    /// Tries to recover the vector registers that instruction `index` is the first to read.
    ///
    /// # Safety
    /// As for `execute_steps`.
    #[cold]
    unsafe fn recover_inputs(&mut self, index: u32, code: &mut CodeView, memory: &mut MemoryView) {
        let dataflow = *code.cache.get_details(index).1;
        let required = dataflow.address_inputs | dataflow.inputs;
        // A transfer of upper lanes alone is the merge of a scalar instruction, whose result does not need them.
        let is_merge = dataflow.lane_transfer.is_some_and(|transfer| transfer.lanes & 1 == 0);
        let reads = if is_merge { required } else { dataflow.collect_reads() };
        for register in (reads & self.recoverable).iter_vectors() {
            self.graph.cover_address(self.registers.ip, memory);
            // SAFETY: the caller's guarantee.
            unsafe { recover_vector(register, &mut self.registers, &self.graph, code, memory) };
        }
        let used = (reads | dataflow.collect_writes()).iter_vectors();
        self.recoverable = self.recoverable - used.map(LocationSet::from_vector).collect();
    }
}
