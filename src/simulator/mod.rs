//! A CPU core simulator. It converts traces into per-instruction statistics: mispredicts, memory events, the critical
//! dependency chain, and the approximate cycles of each. It is pure: its inputs are the steps and the core's parameters.

mod accumulation;
mod address_history;
mod address_index;
mod cache;
mod costs;
mod events;
mod forwarding;
mod hierarchy;
mod lanes;
mod memory;
mod operation;
mod pipeline;
mod predictor;
mod return_stack;
mod sharing;
mod sums;
#[cfg(test)]
mod tests;
mod throughput;
mod tlb;

use accumulation::SegmentTotals;
pub use address_index::AddressIndex;
use cache::{Cache, Lookup};
use costs::TraceCosts;
use events::{StallList, StepEvents};
pub use events::{TraceContext, TraceStep};
use lanes::{BRANCH_LANE, SLOW_LANE};
use memory::{AccessState, DataAccess, MemoryModel};
use operation::{Operation, OperationTiming, Transfer};
use pipeline::{Pipeline, PipelineTables, StepTiming};
use predictor::{Prediction, Predictor};
use return_stack::ReturnStack;
use sums::WeightedSums;

use crate::cpu::CoreParameters;
use crate::isa::{DecodedInstruction, Isa};
use crate::recording::CodeAddress;

/// Limits the simulator and its statistics to about 100 MB, regardless of the run's length.
const MAX_INSTRUCTIONS: usize = 300_000;
const FETCH_LINE_SIZE: u64 = 64;
const MIN_MISPREDICT_SLOWDOWN: f32 = 1.08;

/// What each step needs of its instruction.
struct InstructionState {
    ip: u64,
    next_ip: u64,
    operation: Operation,
    base_prediction: Prediction,
    /// An index into `MemoryModel::states`, if it accesses data.
    state_index: u32,
    /// The number of trace segments that executed it, and the latest of them.
    segment_count: u8,
    last_segment: u32,
    /// Its index in `Simulator::totals` during that segment.
    totals_index: u32,
}

pub struct Simulator {
    isa: Isa,
    parameters: CoreParameters,
    instructions: Vec<InstructionState>,
    /// By instruction index.
    code_addresses: Vec<CodeAddress>,
    indexes_by_address: AddressIndex,
    operation_timings: Vec<OperationTiming>,
    predictor: Predictor,
    memory: MemoryModel,
    instruction_cache: Cache,
    sums: WeightedSums,
    /// The number of calls of `sum_segment`.
    segment_count: u32,
    /// One bit for each of the last traces: whether mispredicts slowed it by `MIN_MISPREDICT_SLOWDOWN`.
    mispredict_history: u16,
    // The rest describes the last trace.
    events: Vec<StepEvents>,
    stalls: StallList,
    /// The indexes of the returns, indirect jumps and indirect calls.
    indirect_steps: Vec<u32>,
    /// At least as long as `events`.
    timings: Vec<StepTiming>,
    costs: TraceCosts,
    totals: Vec<SegmentTotals>,
}

impl Simulator {
    pub fn new(isa: Isa, parameters: &CoreParameters) -> Simulator {
        Simulator {
            isa,
            parameters: *parameters,
            instructions: Vec::new(),
            code_addresses: Vec::new(),
            indexes_by_address: AddressIndex::default(),
            operation_timings: Vec::new(),
            predictor: Predictor::new(parameters.predictor_capacity),
            memory: MemoryModel::new(isa, parameters),
            instruction_cache: Cache::new(parameters.memory.instruction_cache_size / FETCH_LINE_SIZE, 8),
            sums: WeightedSums::default(),
            segment_count: 0,
            mispredict_history: 0,
            events: Vec::new(),
            stalls: StallList::default(),
            indirect_steps: Vec::new(),
            timings: Vec::new(),
            costs: TraceCosts::default(),
            totals: Vec::new(),
        }
    }

    /// Whether `code_address` is interned already, or can be without exceeding `MAX_INSTRUCTIONS`.
    pub fn has_capacity(&self, code_address: CodeAddress) -> bool {
        self.instructions.len() < MAX_INSTRUCTIONS || self.indexes_by_address.get(code_address).is_some()
    }

    /// Returns the index by which steps refer to the instruction at `code_address`.
    pub fn intern_instruction(
        &mut self,
        code_address: CodeAddress,
        decode: impl FnOnce() -> DecodedInstruction,
    ) -> u32 {
        self.indexes_by_address.get(code_address).unwrap_or_else(|| {
            self.indexes_by_address.insert(code_address, self.instructions.len() as u32);
            // Libraries are offset from each other by a large odd number of cache lines.
            let ip = code_address.address.wrapping_add(u64::from(code_address.library) * 0x1_0000_2a40);
            let decoded = decode();
            let operation =
                Operation::new(&decoded, self.isa.stack_pointer(), &self.parameters, &mut self.operation_timings);
            let state_index = if operation.accesses_data() { self.memory.states.len() as u32 } else { u32::MAX };
            self.memory.states.extend(operation.accesses_data().then(AccessState::default));
            self.code_addresses.push(code_address);
            self.instructions.push(InstructionState {
                ip,
                next_ip: ip.wrapping_add(decoded.length.into()),
                operation,
                base_prediction: Prediction::default(),
                state_index,
                segment_count: 0,
                last_segment: 0,
                totals_index: 0,
            });
            self.instructions.len() as u32 - 1
        })
    }

    pub fn instruction_count(&self) -> usize {
        self.instructions.len()
    }

    /// Whether a recent trace lost time to mispredicts. A trace after `warm_up` may lose none just because of it, so the
    /// last trace alone does not tell.
    pub fn is_mispredicting(&self) -> bool {
        self.mispredict_history != 0
    }

    /// Warms the predictor and the caches with the `steps` that follow the next trace. A pattern or a line that recurs
    /// after the trace most likely also preceded it, so the hardware has it.
    pub fn warm_up(&mut self, steps: &[TraceStep], context: &TraceContext) {
        for [step, next] in steps.array_windows() {
            let instruction = &mut self.instructions[step.instruction_index as usize];
            if instruction.operation.transfer.is_predicted() && !step.is_unknown {
                let prediction = &mut instruction.base_prediction;
                self.predictor.predict_and_update(step.instruction_index, prediction, next.instruction_index);
            }
            if step.address != 0 && instruction.operation.accesses_data() {
                self.memory.warm_line(instruction.state_index, step.address, context);
            }
        }
    }

    /// Simulates `steps`, and adds the results to those that `move_statistics` delivers.
    pub fn simulate_trace(&mut self, steps: &[TraceStep], context: &TraceContext) {
        self.derive_events(steps, context);
        self.run_pipeline(steps);
        let timings = &self.timings[..self.events.len()];
        let end = timings.last().map(|end| end.retired.0).unwrap_or_default();
        let is_mispredicting = end[BRANCH_LANE] > MIN_MISPREDICT_SLOWDOWN * end[SLOW_LANE];
        self.mispredict_history = self.mispredict_history << 1 | u16::from(is_mispredicting);
        self.costs.distribute_cycles(timings, &self.stalls.0, &self.parameters);
        self.accumulate_trace(steps, context.is_unpaused);
    }

    /// Fills `self.events` and `self.stalls` for all of `steps` but the last, whose successor is unknown.
    #[inline(never)]
    fn derive_events(&mut self, steps: &[TraceStep], context: &TraceContext) {
        self.events.resize(steps.len().saturating_sub(1), StepEvents::default());
        self.stalls.0.clear();
        self.indirect_steps.clear();
        self.memory.start_trace(context, steps.len());
        let (mut fetch_line, mut return_stack) = (0, ReturnStack::new(&self.parameters));
        let (instructions, stalls) = (&mut self.instructions[..], &mut self.stalls);
        for (([step, next], events), step_index) in steps.array_windows().zip(&mut self.events).zip(0..) {
            let next_ip = instructions[next.instruction_index as usize].ip;
            let instruction = &mut instructions[step.instruction_index as usize];
            let operation = &instruction.operation;
            *events = StepEvents { is_taken: next_ip != instruction.next_ip, ..StepEvents::default() };
            if operation.transfer != Transfer::Other {
                let mut is_mispredicted = operation.transfer.is_predicted()
                    && !step.is_unknown
                    && self.predictor.predict_and_update(
                        step.instruction_index,
                        &mut instruction.base_prediction,
                        next.instruction_index,
                    );
                match operation.transfer {
                    Transfer::Call | Transfer::IndirectCall => return_stack.push_call(instruction.next_ip),
                    Transfer::Return => is_mispredicted = return_stack.pop_return(next_ip),
                    _ => {}
                }
                if matches!(operation.transfer, Transfer::IndirectJump | Transfer::IndirectCall | Transfer::Return) {
                    self.indirect_steps.push(step_index);
                }
                if is_mispredicted {
                    stalls.get_or_insert(step_index, events).is_mispredicted = true;
                }
            }
            if std::mem::replace(&mut fetch_line, instruction.ip / FETCH_LINE_SIZE) != fetch_line
                && self.instruction_cache.access_block(fetch_line) != Lookup::Hit
            {
                stalls.get_or_insert(step_index, events).has_fetch_miss = true;
            }
            let (needs_assist, mut is_atomic) = (step.has_denormal & operation.can_need_assist, false);
            if operation.is_slow | needs_assist {
                let timing = &self.operation_timings[usize::from(operation.timing_index)];
                let stall = stalls.get_or_insert(step_index, events);
                stall.slow_cycles = match needs_assist {
                    true => self.parameters.penalties.denormal,
                    false => timing.serializing_cycles + timing.divider_cost.occupancy,
                };
                (stall.needs_assist, stall.atomic_cycles) = (needs_assist, timing.atomic_cycles);
                is_atomic = timing.atomic_cycles > 0.0;
            }
            if step.address != 0 && operation.accesses_data() {
                let access =
                    DataAccess { step_index, step, operation, state_index: instruction.state_index, is_atomic };
                self.memory.simulate_access(&access, context, events, stalls);
            }
        }
        self.predictor.end_trace();
        self.memory.finish_trace(context, &mut self.stalls);
    }

    /// Fills `self.timings`.
    #[inline(never)]
    fn run_pipeline(&mut self, steps: &[TraceStep]) {
        self.timings.resize(self.timings.len().max(self.events.len()), StepTiming::default());
        let (mut tables, mut stalls) = (PipelineTables::default(), self.stalls.0.iter());
        let mut pipeline = Pipeline::new(&self.parameters, &mut tables, &mut self.timings);
        let (instructions, operation_timings) = (&self.instructions[..], &self.operation_timings[..]);
        for (index, (step, events)) in steps.iter().zip(&self.events).enumerate() {
            let operation = &instructions[step.instruction_index as usize].operation;
            let operation = (operation, &operation_timings[usize::from(operation.timing_index)]);
            match events.has_stall {
                true => pipeline.execute_step(index, operation, events, stalls.next()),
                false => pipeline.execute_step(index, operation, events, None),
            }
        }
    }
}
