//! Sums a simulated trace by instruction, and adds the weighted sums to those of earlier traces.

use std::ops::Range;

use super::Simulator;
use super::costs::get_previous_timing;
use super::events::{Stall, TraceStep};
use super::lanes::{LATENCY_LANE, MEMORY_LANE};
use super::sums::scale_cycles;

/// The simulated cycles to which every trace is scaled. Large, so that integer rounding is negligible.
const TRACE_WEIGHT: f32 = (1u64 << 32) as f32;
/// A trace with fewer cycles gets proportionally less weight.
const MIN_TRACE_CYCLES: f32 = 1000.0;
/// The trace segments through an instruction after which the predictor and the caches count as warmed up for it.
const WARMUP_SEGMENTS: u8 = 20;
/// The weight of a trace's first quarter, up to `MAX_START_STEPS`, which starts from a cold state that the hardware never had.
const START_WEIGHT: f32 = 0.03;
const MAX_START_STEPS: usize = 3000;
/// Contention shows only after traces of both threads, so a trace that shows much of it outweighs the earlier ones.
const MIN_CONTENDED_FRACTION: f32 = 0.3;
const CONTENDED_WEIGHT: f32 = 8.0;

/// The unweighted totals of one instruction in one trace segment, apart from its stalls.
#[derive(Clone, Copy, Default)]
pub struct SegmentTotals {
    instruction_index: u32,
    is_first_in_trace: bool,
    executions: u32,
    taken: u32,
    strided_accesses: u32,
    unknown_outcomes: u32,
    execution_cycles: f32,
    dependency_cycles: f32,
    chain_cycles: f32,
    /// Its first and last retirement times, in `LATENCY_LANE`.
    first_retired: f32,
    last_retired: f32,
}

impl Simulator {
    /// Adds the trace that was just simulated to `self.sums`.
    pub(super) fn accumulate_trace(&mut self, steps: &[TraceStep], is_unpaused: bool) {
        let len = self.events.len();
        let Some(end) = self.timings[..len].last() else { return };
        let total_cycles = end.retired.0[MEMORY_LANE];
        let contention_cycles: f32 = (self.stalls.0.iter().zip(&self.costs.stalls))
            .filter(|(stall, _)| stall.miss.is_some_and(|miss| miss.is_contended()))
            .map(|(_, cost)| cost.memory)
            .sum();
        let is_contended = contention_cycles > MIN_CONTENDED_FRACTION * total_cycles;
        let weight =
            TRACE_WEIGHT / total_cycles.max(MIN_TRACE_CYCLES) * if is_contended { CONTENDED_WEIGHT } else { 1.0 };
        let (first_segment, start_len) = (self.segment_count + 1, (len / 4).min(MAX_START_STEPS));
        for (segment, weight) in [(0..start_len, weight * START_WEIGHT), (start_len..len, weight)] {
            self.sum_segment(steps, &segment, first_segment);
            // A weight of 0 would drop the executions.
            let weight = ((weight * self.compute_warmup_fraction().powi(2)) as u64).max(1);
            self.add_totals(weight, is_unpaused);
            self.add_stalls(steps, &segment, weight);
            for &index in self.indirect_steps.iter().filter(|&&index| segment.contains(&(index as usize))) {
                let [from, to] = [index, index + 1].map(|index| steps[index as usize].instruction_index);
                *self.sums.edges.entry((from, to)).or_default() += weight;
            }
        }
    }

    /// Fills `self.totals`. `first_segment` is the number of the trace's first segment.
    #[inline(never)]
    fn sum_segment(&mut self, steps: &[TraceStep], segment: &Range<usize>, first_segment: u32) {
        self.segment_count += 1;
        self.totals.clear();
        let (instructions, segment_number) = (&mut self.instructions[..], self.segment_count);
        for window in &self.costs.windows {
            let range = window.steps.start.max(segment.start)..window.steps.end.min(segment.end);
            if range.is_empty() {
                continue;
            }
            let (execution, dependency) = (window.execution, window.dependency);
            let previous = get_previous_timing(&self.timings, range.start);
            let (mut throughput_time, mut retired) = (previous.throughput_time, previous.retired.0[LATENCY_LANE]);
            let entries = steps[range.clone()].iter().zip(&self.events[range.clone()]).zip(&self.timings[range]);
            for ((step, events), timing) in entries {
                let throughput_delay = timing.throughput_time - throughput_time;
                let latency_delay = timing.retired.0[LATENCY_LANE] - retired;
                (throughput_time, retired) = (timing.throughput_time, timing.retired.0[LATENCY_LANE]);
                let instruction = &mut instructions[step.instruction_index as usize];
                if instruction.last_segment != segment_number {
                    self.totals.push(SegmentTotals {
                        instruction_index: step.instruction_index,
                        is_first_in_trace: instruction.last_segment < first_segment,
                        first_retired: retired,
                        ..SegmentTotals::default()
                    });
                    (instruction.last_segment, instruction.totals_index) =
                        (segment_number, self.totals.len() as u32 - 1);
                    instruction.segment_count = instruction.segment_count.saturating_add(1);
                }
                let totals = &mut self.totals[instruction.totals_index as usize];
                totals.executions += 1;
                totals.taken += u32::from(events.is_taken);
                totals.strided_accesses += u32::from(events.is_strided);
                totals.unknown_outcomes += u32::from(step.is_unknown);
                totals.execution_cycles += execution.constant + execution.factor * throughput_delay;
                totals.dependency_cycles += dependency.constant + dependency.factor * latency_delay;
                totals.last_retired = retired;
            }
        }
        for &(index, cycles) in self.costs.chain_links.iter().filter(|(index, _)| segment.contains(&(*index as usize)))
        {
            let instruction = &instructions[steps[index as usize].instruction_index as usize];
            self.totals[instruction.totals_index as usize].chain_cycles += cycles;
        }
    }

    /// From near 0 for code that is new to the simulator, and so has spurious mispredicts and misses, to 1.
    fn compute_warmup_fraction(&self) -> f32 {
        let (warm_count, total_count) = self.totals.iter().fold((0, 1), |(warm_count, total_count), totals| {
            let segment_count = self.instructions[totals.instruction_index as usize].segment_count.min(WARMUP_SEGMENTS);
            let executions = u64::from(totals.executions);
            (warm_count + executions * u64::from(segment_count), total_count + executions)
        });
        warm_count as f32 / (total_count * u64::from(WARMUP_SEGMENTS)) as f32
    }

    fn add_totals(&mut self, weight: u64, is_unpaused: bool) {
        for totals in &self.totals {
            let sums = self.sums.get_or_insert(totals.instruction_index);
            sums.traced_count += u64::from(totals.executions);
            sums.unpaused_count += if is_unpaused { totals.executions.into() } else { 0 };
            sums.trace_count += u64::from(totals.is_first_in_trace);
            sums.executions += u64::from(totals.executions) * weight;
            sums.taken += u64::from(totals.taken) * weight;
            sums.strided_accesses += u64::from(totals.strided_accesses) * weight;
            sums.execution_cycles += scale_cycles(totals.execution_cycles, weight);
            sums.dependency_cycles += scale_cycles(totals.dependency_cycles, weight);
            if totals.chain_cycles > 0.0 {
                let iteration_cycles =
                    (totals.last_retired - totals.first_retired) / (totals.executions - 1).max(1) as f32;
                sums.chain_cycles += scale_cycles(totals.chain_cycles, weight);
                sums.iteration_cycles += scale_cycles(totals.chain_cycles * iteration_cycles, weight);
            }
            if totals.unknown_outcomes > 0 {
                sums.get_rare_statistics().unknown_outcomes += u64::from(totals.unknown_outcomes) * weight;
            }
        }
    }

    fn add_stalls(&mut self, steps: &[TraceStep], segment: &Range<usize>, weight: u64) {
        let stalls = self.stalls.0.iter().zip(&self.costs.stalls);
        for (stall, cost) in stalls.filter(|(stall, _)| segment.contains(&(stall.step_index as usize))) {
            let index = steps[stall.step_index as usize].instruction_index;
            let events = &self.events[stall.step_index as usize];
            self.sums.get_or_insert(index).add_stall(stall, events.is_taken, cost, weight);
            if let Some(store_index) = self.find_interfering_store(steps, stall) {
                *self.sums.interferences.entry((index, store_index)).or_default() += weight;
            }
        }
    }

    /// The instruction index of the store that `stall` waited for: another thread's, or one that could not forward.
    fn find_interfering_store(&self, steps: &[TraceStep], stall: &Stall) -> Option<u32> {
        if stall.miss.is_some_and(|miss| miss.is_contended()) {
            let instruction = &self.instructions[steps[stall.step_index as usize].instruction_index as usize];
            return Some(self.memory.states[instruction.state_index as usize].contention?.peer_instruction_index);
        }
        let store_number = self.events[stall.step_index as usize].store_number as usize;
        (stall.forwarding_failure_cycles > 0.0).then(|| steps[store_number - 1].instruction_index)
    }
}
