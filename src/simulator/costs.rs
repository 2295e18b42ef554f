//! Distributes the pipeline's cycles among the steps of a trace.

use std::ops::Range;

use super::events::{MemoryLevel, Stall};
use super::lanes::{BRANCH_LANE, LANE_COUNT, LATENCY_LANE, MEMORY_LANE};
use super::pipeline::StepTiming;
use crate::cpu::CoreParameters;

/// The steps analysed together: enough for a dependency chain to dominate a loop's start-up, and few enough to separate
/// loops.
const WINDOW_STEPS: usize = 512;
/// The IPC below which code is latency-bound, and above which it is throughput-bound. Nearly any code would gain a
/// little from shorter chains, but at an IPC of 3 no rewrite gains much on a core with an issue width of 4 to 6.
const LATENCY_BOUND_IPC: Range<f32> = 2.5..3.1;
/// The equivalent range for the utilization of the busiest execution unit.
const LATENCY_BOUND_UTILIZATION: Range<f32> = 0.48..0.66;
/// The fraction of a chain's cost that is assigned to the steps that delayed simulated retirement. The rest is spread
/// evenly, since the hardware may stall on other instructions of the chain.
const RETIREMENT_WEIGHT: f32 = 0.35;
/// The same fraction of the execution cycles.
const EXECUTION_RETIREMENT_WEIGHT: f32 = 0.25;
/// The fraction of the cost of a miss beyond L2 that is assumed to be exposed even if the simulation overlaps all of it.
const MIN_EXPOSED_FRACTION: f32 = 0.1;

/// The cycles of one `Stall`. See `InstructionStatistics` for the meaning of each field.
#[derive(Clone, Copy, Default)]
pub struct StallCost {
    pub slow_operation: f32,
    pub mispredict: f32,
    pub memory: f32,
    pub overlap: f32,
    pub frontend: f32,
}

/// A step's cycles, as a constant plus a multiple of the time for which it delayed retirement.
#[derive(Clone, Copy)]
pub struct LinearCost {
    pub constant: f32,
    pub factor: f32,
}

/// The cycles that every step of a window has.
pub struct WindowCost {
    pub steps: Range<usize>,
    /// By the delay in `StepTiming::throughput_time`.
    pub execution: LinearCost,
    /// By the delay in `LATENCY_LANE`.
    pub dependency: LinearCost,
}

#[derive(Default)]
pub struct TraceCosts {
    pub windows: Vec<WindowCost>,
    /// One for each `Stall`.
    pub stalls: Vec<StallCost>,
    /// The index and the latency of each step on a critical dependency chain.
    pub chain_links: Vec<(u32, f32)>,
    memory_weights: Vec<f32>,
}

/// Consecutive steps of a simulated trace.
struct Window<'t> {
    /// Those of the whole trace.
    timings: &'t [StepTiming],
    stalls: &'t [Stall],
    steps: Range<usize>,
}

impl TraceCosts {
    pub fn distribute_cycles(&mut self, timings: &[StepTiming], stalls: &[Stall], parameters: &CoreParameters) {
        self.windows.clear();
        self.chain_links.clear();
        self.stalls.clear();
        self.stalls.resize(stalls.len(), StallCost::default());
        let window_count = (timings.len() / WINDOW_STEPS).max(1).min(timings.len());
        // The lanes drift relative to each other within a window, so a negative stall is carried into the next window.
        let (mut slow_carry, mut branch_carry, mut memory_carry, mut stall_range) = (0.0, 0.0, 0.0, 0..0);
        for index in 0..window_count {
            let steps = index * timings.len() / window_count..(index + 1) * timings.len() / window_count;
            stall_range = stall_range.end..stalls.partition_point(|stall| (stall.step_index as usize) < steps.end);
            let (stalls, costs) = (&stalls[stall_range.clone()], &mut self.stalls[stall_range.clone()]);
            let (start, end) = (get_previous_timing(timings, steps.start), timings[steps.end - 1]);
            let [latency, slow, branch, memory]: [f32; LANE_COUNT] =
                std::array::from_fn(|lane| end.retired.0[lane] - start.retired.0[lane]);
            let window = Window { timings, stalls, steps };
            let (throughput, slot_count) =
                (end.throughput_time - start.throughput_time, end.slot_count - start.slot_count);
            self.windows.push(window.distribute_work(throughput, latency, slot_count, &mut self.chain_links));
            slow_carry = distribute_by_weight(
                slow_carry + slow - latency,
                stalls.iter().map(|stall| stall.slow_cycles),
                |index, cycles| costs[index].slow_operation = cycles,
            );
            branch_carry = distribute_by_weight(
                branch_carry + branch - slow,
                stalls.iter().map(|stall| f32::from(stall.is_mispredicted)),
                |index, cycles| costs[index].mispredict = cycles,
            );
            let fetch_weight = |stall: &Stall| f32::from(stall.has_fetch_miss) * parameters.penalties.fetch_miss;
            let weights = &mut self.memory_weights;
            weights.clear();
            weights.extend(stalls.iter().map(|stall| fetch_weight(stall) + window.get_memory_weight(stall)));
            memory_carry =
                distribute_by_weight(memory_carry + memory - branch, weights.iter().copied(), |index, cycles| {
                    let fetch_fraction = fetch_weight(&stalls[index]) / weights[index];
                    (costs[index].frontend, costs[index].memory) =
                        (cycles * fetch_fraction, cycles * (1.0 - fetch_fraction));
                });
            window.distribute_overlapped_cycles(slow, costs);
        }
    }
}

pub fn get_previous_timing(timings: &[StepTiming], step: usize) -> StepTiming {
    step.checked_sub(1).map_or_else(StepTiming::default, |previous| timings[previous])
}

/// Distributes `cycles` among the indexes of `weights`, and returns the undistributed remainder.
fn distribute_by_weight(
    cycles: f32,
    weights: impl Iterator<Item = f32> + Clone,
    mut assign: impl FnMut(usize, f32),
) -> f32 {
    let total: f32 = if cycles > 0.0 { weights.clone().sum() } else { 0.0 };
    if total <= 0.0 {
        return cycles;
    }
    let weights = weights.enumerate().filter(|&(_, weight)| weight > 0.0);
    weights.for_each(|(index, weight)| assign(index, cycles / total * weight));
    0.0
}

impl Window<'_> {
    /// The cycles for which the step of `stall` delayed retirement in `lane`.
    fn get_retirement_delay(&self, stall: &Stall, lane: usize) -> f32 {
        let step = stall.step_index as usize;
        self.timings[step].retired.0[lane] - get_previous_timing(self.timings, step).retired.0[lane]
    }

    /// The relative part of `stall` in the memory stalls.
    fn get_memory_weight(&self, stall: &Stall) -> f32 {
        let cycles = stall.sum_memory_cycles();
        if cycles == 0.0 {
            return 0.0;
        }
        let added_delay = self.get_retirement_delay(stall, MEMORY_LANE) - self.get_retirement_delay(stall, BRANCH_LANE);
        (stall.sum_delays().occupancy + stall.atomic_cycles) / 4.0 + added_delay.clamp(0.0, cycles)
    }

    /// Finds the part of `work_cycles` that executed while memory events blocked retirement.
    fn distribute_overlapped_cycles(&self, work_cycles: f32, costs: &mut [StallCost]) {
        let (mut exposed, mut blocked, mut is_streaming) = (0.0, 0.0, true);
        for (stall, cost) in self.stalls.iter().zip(&*costs).filter(|(_, cost)| cost.memory > 0.0) {
            exposed += cost.memory;
            blocked += self.get_retirement_delay(stall, MEMORY_LANE).min(stall.sum_memory_cycles());
            is_streaming &= stall.miss.is_some_and(|miss| miss.delay.latency == 0.0);
        }
        // In a streaming loop nearly all work overlaps the misses. The simulated bandwidth is an estimate, so the
        // overlap is limited to half of the sampled time.
        let overlap = work_cycles.min(if is_streaming { exposed } else { blocked - exposed }).max(0.0);
        for (stall, cost) in self.stalls.iter().zip(costs) {
            // Little overlaps an atomic, which orders the accesses around it.
            let can_overlap = exposed > 0.0 && stall.atomic_cycles == 0.0;
            cost.overlap = if can_overlap { overlap / exposed * cost.memory } else { 0.0 };
            if let Some(miss) = stall.miss.filter(|miss| miss.level > MemoryLevel::L2) {
                cost.memory = cost.memory.max(miss.delay.occupancy * MIN_EXPOSED_FRACTION);
            }
        }
    }

    /// Divides the time without stalls into execution and dependency cycles, and appends the critical chain to `links`.
    fn distribute_work(
        &self,
        throughput_cycles: f32,
        latency_cycles: f32,
        slot_count: u32,
        links: &mut Vec<(u32, f32)>,
    ) -> WindowCost {
        let (steps, count) = (&self.steps, self.steps.len() as f32);
        let throughput_cycles = throughput_cycles.max(f32::EPSILON);
        let latency_cycles = latency_cycles.max(throughput_cycles);
        let ramp_down =
            |value: f32, bound: Range<f32>| ((bound.end - value) / (bound.end - bound.start)).clamp(0.0, 1.0);
        let dependency = (latency_cycles - throughput_cycles)
            * ramp_down(slot_count as f32 / latency_cycles, LATENCY_BOUND_IPC)
                .min(ramp_down(throughput_cycles / latency_cycles, LATENCY_BOUND_UTILIZATION));
        if dependency > 0.0 {
            // The critical path follows the producers back from the last result to complete.
            let completion_time = |step: usize| self.timings[step].completed.0[LATENCY_LANE];
            let end_time = self.timings[steps.end - 1].retired.0[LATENCY_LANE];
            let mut chain_step = steps.clone().rfind(|&step| completion_time(step) == end_time);
            while let Some(step) = chain_step.filter(|&step| step >= steps.start) {
                chain_step = (self.timings[step].producer_number as usize).checked_sub(1);
                links.extend(chain_step.map(|producer| {
                    (step as u32, (completion_time(step) - completion_time(producer)) * (dependency / latency_cycles))
                }));
            }
        }
        let divide_cycles = |cycles: f32, retirement_weight: f32, total_delay: f32| LinearCost {
            constant: cycles * (1.0 - retirement_weight) / count,
            factor: cycles * retirement_weight / total_delay,
        };
        WindowCost {
            steps: steps.clone(),
            execution: divide_cycles(latency_cycles - dependency, EXECUTION_RETIREMENT_WEIGHT, throughput_cycles),
            dependency: divide_cycles(dependency, RETIREMENT_WEIGHT, latency_cycles),
        }
    }
}
