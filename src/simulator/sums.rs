//! The weighted sums of the simulated traces, by instruction index. They are denser than `TraceStatistics`, because a
//! trace of a large program updates thousands of them.

use rustc_hash::FxHashMap;

use super::Simulator;
use super::costs::StallCost;
use super::events::{MemoryLevel, Stall};
use crate::recording::{CodeAddress, InstructionStatistics, StallKind, TraceStatistics};

const MIN_FREQUENT_EXECUTIONS: u64 = 64;

/// The fields of `InstructionStatistics` that most instructions of a large program need.
#[derive(Default)]
pub struct InstructionSums {
    pub traced_count: u64,
    pub unpaused_count: u64,
    pub trace_count: u64,
    pub executions: u64,
    pub taken: u64,
    pub strided_accesses: u64,
    pub execution_cycles: u64,
    pub dependency_cycles: u64,
    pub chain_cycles: u64,
    pub iteration_cycles: u64,
    frontend_cycles: u64,
    rare_statistics: Option<Box<InstructionStatistics>>,
}

#[derive(Default)]
pub struct WeightedSums {
    instructions: Vec<InstructionSums>,
    /// The indexes of the instructions whose sums are not zero.
    traced_indexes: Vec<u32>,
    pub edges: FxHashMap<(u32, u32), u64>,
    pub interferences: FxHashMap<(u32, u32), u64>,
}

pub fn scale_cycles(cycles: f32, weight: u64) -> u64 {
    // The signed conversions take one instruction each.
    ((cycles * weight as i64 as f32 + 0.5) as i64).max(0) as u64
}

impl WeightedSums {
    /// The first caller for an instruction must add to its `traced_count`.
    #[inline]
    pub fn get_or_insert(&mut self, index: u32) -> &mut InstructionSums {
        if self.instructions.len() <= index as usize {
            self.instructions.resize_with(index as usize + 1, InstructionSums::default);
        }
        let sums = &mut self.instructions[index as usize];
        if sums.traced_count == 0 {
            self.traced_indexes.push(index);
        }
        sums
    }
}

impl InstructionSums {
    pub fn get_rare_statistics(&mut self) -> &mut InstructionStatistics {
        self.rare_statistics.get_or_insert_default()
    }

    pub fn add_stall(&mut self, stall: &Stall, is_taken: bool, cost: &StallCost, weight: u64) {
        let count = |is_counted: bool| u64::from(is_counted) * weight;
        if stall.has_fetch_miss {
            self.frontend_cycles += scale_cycles(cost.frontend, weight);
        }
        if stall.is_mispredicted {
            let sums = self.get_rare_statistics();
            sums.mispredicts += weight;
            sums.mispredicts_taken += count(is_taken);
            sums.mispredict_cycles += scale_cycles(cost.mispredict, weight);
        }
        if stall.slow_cycles > 0.0 {
            let sums = self.get_rare_statistics();
            sums.assists += count(stall.needs_assist);
            sums.slow_operation_cycles += scale_cycles(cost.slow_operation, weight);
        }
        if stall.split_cycles > 0.0 || stall.crosses_page {
            let sums = self.get_rare_statistics();
            sums.splits += count(stall.split_cycles > 0.0);
            sums.page_splits += count(stall.crosses_page);
        }
        if let Some(miss) = stall.miss {
            let (sums, is_l2_miss) = (self.get_rare_statistics(), miss.level > MemoryLevel::L2);
            sums.l1_misses += weight;
            sums.misses += count(is_l2_miss);
            sums.dram_accesses += count(miss.level == MemoryLevel::Dram);
            sums.prefetchable_misses += count(is_l2_miss && miss.kind == StallKind::Bandwidth);
            sums.sharing_misses += count(miss.is_contended());
        }
        if cost.memory > 0.0 {
            let sums = self.get_rare_statistics();
            sums.memory_stall_cycles += scale_cycles(cost.memory, weight);
            sums.overlapped_cycles += scale_cycles(cost.overlap, weight);
            let scale = cost.memory / stall.sum_memory_cycles().max(f32::EPSILON);
            for (kind, cycles) in stall.list_memory_cycles() {
                // `StallKind::Miss` has no field of its own.
                if cycles > 0.0
                    && kind != StallKind::Miss
                    && let Some((_, sum)) = sums.list_memory_cycles_mut().into_iter().find(|entry| entry.0 == kind)
                {
                    *sum += scale_cycles(scale * cycles, weight);
                }
            }
        }
    }

    fn into_statistics(self) -> InstructionStatistics {
        InstructionStatistics {
            traced_count: self.traced_count,
            unpaused_count: self.unpaused_count,
            trace_count: self.trace_count,
            executions: self.executions,
            taken: self.taken,
            strided_accesses: self.strided_accesses,
            execution_cycles: self.execution_cycles,
            dependency_stall_cycles: self.dependency_cycles,
            chain_latency_cycles: self.chain_cycles,
            weighted_iteration_cycles: self.iteration_cycles,
            frontend_stall_cycles: self.frontend_cycles,
            ..self.rare_statistics.map_or_else(InstructionStatistics::default, |statistics| *statistics)
        }
    }
}

impl Simulator {
    /// The executions of the instruction at `code_address` in the traces since the last `move_statistics`.
    pub fn get_traced_count(&self, code_address: CodeAddress) -> u64 {
        let sums =
            self.indexes_by_address.get(code_address).and_then(|index| self.sums.instructions.get(index as usize));
        sums.map_or(0, |sums| sums.traced_count)
    }

    pub fn has_statistics(&self) -> bool {
        !self.sums.traced_indexes.is_empty()
    }

    /// Adds the results of the traces since the last call to `statistics`. An instruction with few executions is dropped
    /// unless its address `is_relevant`.
    pub fn move_statistics(&mut self, statistics: &mut TraceStatistics, is_relevant: impl Fn(CodeAddress) -> bool) {
        for index in self.sums.traced_indexes.drain(..).map(|index| index as usize) {
            let (address, sums) = (self.code_addresses[index], std::mem::take(&mut self.sums.instructions[index]));
            if sums.traced_count < MIN_FREQUENT_EXECUTIONS && !is_relevant(address) {
                continue;
            }
            let added = sums.into_statistics();
            let sum = statistics.instructions.entry(address).and_modify(|sum| sum.add(&added)).or_insert(added);
            let Some(state) = self.memory.states.get(self.instructions[index].state_index as usize) else { continue };
            // These estimates improve with each trace, so the latest replaces the earlier ones.
            sum.footprint = InstructionStatistics::round_footprint(state.footprint);
            sum.page_count = InstructionStatistics::round_footprint(state.page_count);
            sum.stride = state.history.get_stride(sum.is_strided());
            if let Some(contention) = state.contention {
                (sum.line_offset, sum.peer_line_offset) = (contention.offset.into(), contention.peer_offset.into());
            }
        }
        let WeightedSums { edges, interferences, .. } = &mut self.sums;
        for (counts, sums) in [(edges, &mut statistics.edges), (interferences, &mut statistics.interferences)] {
            for ((from, to), count) in counts.drain() {
                let [from, to] = [from, to].map(|index| self.code_addresses[index as usize]);
                let sum = sums.entry((from, to)).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
}
