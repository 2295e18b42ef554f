//! An out-of-order core, simulated in all lanes at once.

use std::hint::select_unpredictable;

use super::events::{Miss, Stall, StepEvents};
use super::lanes::{BRANCH_LANE, LATENCY_LANE, LaneTimes, MEMORY_LANE, SLOW_LANE};
use super::operation::{
    COMMON_DESTINATION_COUNT, COMMON_SOURCE_COUNT, ExecutionUnit, Operation, OperationTiming, Transfer,
};
use super::throughput::ThroughputModel;
use crate::cpu::CoreParameters;

/// How far ahead of the loads a prefetcher runs.
const PREFETCH_LEAD_CYCLES: f32 = 300.0;
/// How far the front end runs ahead of a saturated store unit.
const STORE_QUEUE_CYCLES: f32 = 8.0;
const FILL_TABLE_SIZE: usize = 32;
/// Any `u8` is a valid index.
const REGISTER_COUNT: usize = 256;

/// The time at which a value is ready, and the step that produces it.
#[derive(Clone, Copy, Default)]
struct Value {
    ready: LaneTimes,
    /// One more than the step's index; 0 for none.
    producer_number: u32,
}

impl Value {
    /// The later of two values. The producer is that of the later value in `LATENCY_LANE`.
    #[inline(always)]
    fn join(self, other: Value) -> Value {
        let is_other_later = other.ready.0[LATENCY_LANE] > self.ready.0[LATENCY_LANE];
        let producer_number = select_unpredictable(is_other_later, other.producer_number, self.producer_number);
        Value { ready: self.ready.max(other.ready), producer_number }
    }

    #[inline(always)]
    fn add_latency(self, cycles: f32) -> Value {
        Value { ready: self.ready + cycles, ..self }
    }
}

/// The simulated times of one step.
#[derive(Clone, Copy, Default)]
pub struct StepTiming {
    pub completed: LaneTimes,
    pub retired: LaneTimes,
    /// One more than the index of the step whose result it waited for, in `LATENCY_LANE`; 0 for none.
    pub producer_number: u32,
    /// Its retirement time in the `ThroughputModel`.
    pub throughput_time: f32,
    /// The issue slots that it and the earlier steps took.
    pub slot_count: u32,
}

/// The state that steps index. It is separate so that the rest of `Pipeline` can stay in the host's registers.
pub struct PipelineTables {
    registers: [Value; REGISTER_COUNT],
    /// The time at which each unit is free.
    units: [LaneTimes; ExecutionUnit::COUNT],
    throughput_units: [f32; ExecutionUnit::COUNT],
    /// Recently missed lines, and the time at which each is filled.
    line_fills: [(u32, LaneTimes); FILL_TABLE_SIZE],
    divider: LaneTimes,
    memory_bus_time: f32,
    /// The completion time of the last atomic or fence, which later loads and atomics wait for.
    barrier_time: LaneTimes,
}

impl Default for PipelineTables {
    fn default() -> Self {
        let zero = LaneTimes::default();
        PipelineTables {
            registers: [Value::default(); _],
            units: [zero; _],
            throughput_units: [0.0; _],
            line_fills: [(0, zero); _],
            divider: zero,
            memory_bus_time: 0.0,
            barrier_time: zero,
        }
    }
}

pub struct Pipeline<'p> {
    parameters: &'p CoreParameters,
    front_end: LaneTimes,
    last_jump: LaneTimes,
    last_retired: LaneTimes,
    integer_unit: LaneTimes,
    load_unit: LaneTimes,
    store_unit: LaneTimes,
    throughput: ThroughputModel,
    slot_count: u32,
    tables: &'p mut PipelineTables,
    timings: &'p mut [StepTiming],
}

impl<'p> Pipeline<'p> {
    /// An empty pipeline that overwrites `timings`.
    #[inline(always)]
    pub fn new(parameters: &'p CoreParameters, tables: &'p mut PipelineTables, timings: &'p mut [StepTiming]) -> Self {
        let zero = LaneTimes::default();
        let [front_end, last_jump, last_retired, integer_unit, load_unit, store_unit] = [zero; _];
        Pipeline {
            parameters,
            front_end,
            last_jump,
            last_retired,
            integer_unit,
            load_unit,
            store_unit,
            throughput: ThroughputModel::default(),
            slot_count: 0,
            tables,
            timings,
        }
    }

    /// Is inlined so that a call with no `stall` compiles to none of the code for stalls.
    #[inline(always)]
    pub fn execute_step(
        &mut self,
        index: usize,
        (operation, timing): (&Operation, &OperationTiming),
        events: &StepEvents,
        stall: Option<&Stall>,
    ) {
        if stall.is_some_and(|stall| stall.has_fetch_miss) {
            self.front_end = self.front_end + LaneTimes::from_lane(MEMORY_LANE, self.parameters.penalties.fetch_miss);
        }
        let issued = self.issue_step(index, timing, events);
        let start = Value { ready: issued, producer_number: 0 };
        let (sources, extra_sources) = operation.read_registers.split_at(COMMON_SOURCE_COUNT);
        let mut inputs = self.join_registers(start, sources);
        if operation.has_extra_registers {
            inputs = self.join_registers(inputs, extra_sources);
        }
        self.integer_unit = self.integer_unit.max(issued) + timing.integer_occupancy;
        let mut unit_free_time = self.integer_unit;
        if timing.unit != ExecutionUnit::Any {
            let unit = &mut self.tables.units[timing.unit as usize];
            *unit = unit.max(issued) + timing.cost.occupancy;
            unit_free_time = *unit;
        }
        let mut address = start;
        if operation.accesses_data() {
            address = self.join_registers(start, &operation.address_registers);
            if operation.loads {
                self.load_unit = self.load_unit.max(issued) + timing.load_occupancy;
                unit_free_time = unit_free_time.max(self.load_unit);
                inputs = inputs.join(self.load_value((operation, timing), events, stall, address));
            }
            if let Some(stall) = stall {
                self.fill_line(operation, events.line, stall, issued, address.ready);
            }
            // Other accesses to a missed line also wait for its fill.
            let (line, fill_time) = self.tables.line_fills[events.line as usize % FILL_TABLE_SIZE];
            if line == events.line {
                inputs.ready = inputs.ready.max(fill_time);
            }
            if operation.stores {
                self.store_unit = self.store_unit.max(issued) + timing.store_occupancy;
                self.front_end = self.front_end.max(self.store_unit + -STORE_QUEUE_CYCLES);
            }
        }
        let mut completed = (inputs.ready + timing.cost.latency).max(unit_free_time);
        if let Some(stall) = stall {
            completed = self.apply_stall(timing, stall, issued, completed);
        }

        let result = Value { ready: completed, producer_number: index as u32 + 1 };
        let (destinations, extra_destinations) = operation.written_registers.split_at(COMMON_DESTINATION_COUNT);
        self.write_registers(destinations, result);
        if operation.has_extra_registers {
            self.write_registers(extra_destinations, result);
            self.write_registers(&[operation.writeback_register], address.add_latency(1.0));
        }
        self.last_retired = self.last_retired.max(completed);
        self.slot_count += u32::from(operation.transfer != Transfer::Branch);
        self.timings[index] = StepTiming {
            completed,
            retired: self.last_retired,
            producer_number: inputs.producer_number,
            throughput_time: self.throughput.execute_step(
                index,
                timing,
                events.is_taken,
                &mut self.tables.throughput_units,
            ),
            slot_count: self.slot_count,
        };
    }

    #[inline(always)]
    fn join_registers(&self, start: Value, registers: &[u8]) -> Value {
        registers.iter().fold(start, |joined, &register| joined.join(self.tables.registers[usize::from(register)]))
    }

    #[inline(always)]
    fn write_registers(&mut self, registers: &[u8], value: Value) {
        registers.iter().for_each(|&register| self.tables.registers[usize::from(register)] = value);
    }

    /// Returns the time at which the instruction enters the reorder buffer.
    #[inline(always)]
    fn issue_step(&mut self, index: usize, timing: &OperationTiming, events: &StepEvents) -> LaneTimes {
        self.front_end = self.front_end + timing.issue_cycles;
        if let Some(oldest) = self.timings.get(index.wrapping_sub(self.parameters.reorder_buffer_size.max(1) as usize))
        {
            self.front_end = self.front_end.max(oldest.retired);
        }
        if events.is_taken {
            self.front_end = self.front_end.max(self.last_jump + timing.jump_cycles);
            self.last_jump = self.front_end;
        }
        self.front_end
    }

    /// The value of a load that hits L1 or a recent store.
    #[inline(always)]
    fn load_value(
        &self,
        (operation, timing): (&Operation, &OperationTiming),
        events: &StepEvents,
        stall: Option<&Stall>,
        address: Value,
    ) -> Value {
        let hit_latency = self.parameters.memory.caches[0].latency;
        let mut value = match self.timings.get((events.store_number as usize).wrapping_sub(1)) {
            None => address.add_latency(hit_latency),
            Some(store) => {
                let mut value = Value { ready: store.completed, producer_number: events.store_number }
                    .add_latency(timing.forwarding_latency)
                    .join(address.add_latency(if operation.is_on_stack { 0.0 } else { hit_latency }));
                if let Some(stall) = stall.filter(|stall| stall.forwarding_failure_cycles > 0.0) {
                    // The load waits until the store has retired and reached the cache.
                    let written = store.retired.delay_from_lane(MEMORY_LANE, stall.forwarding_failure_cycles);
                    value.ready = value.ready.max(written);
                }
                value
            }
        };
        value.ready = value.ready.max(self.tables.barrier_time);
        value
    }

    /// Records the time at which `line` is available, if `stall` delays it.
    #[inline(always)]
    fn fill_line(&mut self, operation: &Operation, line: u32, stall: &Stall, issued: LaneTimes, address: LaneTimes) {
        let (delay, tables) = (stall.sum_delays(), &mut *self.tables);
        if delay.occupancy > 0.0 {
            let is_prefetched = stall.miss.is_some() && delay.latency == 0.0;
            let start_time = issued.0[MEMORY_LANE] - if is_prefetched { PREFETCH_LEAD_CYCLES } else { 0.0 };
            tables.memory_bus_time = tables.memory_bus_time.max(start_time) + delay.occupancy;
            // A store waits in the store buffer, and stalls the core only when the memory bus is saturated.
            let latency = match stall.miss {
                _ if !operation.loads => 0.0,
                Some(_) => delay.latency,
                None => delay.latency + self.parameters.memory.caches[0].latency,
            };
            let fill_time = tables.memory_bus_time.max(address.0[MEMORY_LANE] + latency);
            tables.line_fills[line as usize % FILL_TABLE_SIZE] = (line, LaneTimes::from_lane(MEMORY_LANE, fill_time));
        }
    }

    /// Returns the completion time of an operation that would complete at `completed` if it were an ordinary one.
    #[inline(always)]
    fn apply_stall(
        &mut self,
        timing: &OperationTiming,
        stall: &Stall,
        issued: LaneTimes,
        mut completed: LaneTimes,
    ) -> LaneTimes {
        let tables = &mut *self.tables;
        if stall.needs_assist || timing.serializing_cycles > 0.0 {
            // It waits for all earlier instructions, and later ones wait for it.
            let finished = completed.max(self.last_retired).delay_from_lane(SLOW_LANE, stall.slow_cycles);
            self.front_end = self.front_end.max(finished);
            completed = completed.max(finished);
        } else if stall.slow_cycles > 0.0 {
            tables.divider = tables.divider.max(issued).delay_from_lane(SLOW_LANE, timing.divider_cost.occupancy);
            completed = (completed + LaneTimes::from_lane(SLOW_LANE, timing.divider_cost.latency)).max(tables.divider);
        }
        if stall.atomic_cycles > 0.0 {
            // It starts when the earlier instructions have retired and their stores have been written.
            let start_time = completed.max(self.last_retired).0[MEMORY_LANE].max(tables.memory_bus_time);
            // A contended line cannot be fetched ahead, since the other core would take it back.
            let transfer_cycles = stall.miss.filter(Miss::is_contended).map_or(0.0, |miss| miss.delay.latency);
            tables.barrier_time = LaneTimes::from_lane(MEMORY_LANE, start_time + stall.atomic_cycles + transfer_cycles);
            completed = completed.max(tables.barrier_time);
        }
        if stall.is_mispredicted {
            let redirected = completed.delay_from_lane(BRANCH_LANE, self.parameters.penalties.mispredict);
            self.front_end = self.front_end.max(redirected);
        }
        completed
    }
}
