//! The expected cycles of each instruction by cause, from trace statistics, static simulation and priors.

use rustc_hash::FxHashMap;

use super::graph::{Access, Graph, Node, compute_fraction};
use super::node_values::NodeValues;
use super::priors;
use super::skid::SkidDistribution;
use crate::isa::OperationClass;
use crate::recording::{Cause, InstructionStatistics};

/// The execution cycles assumed for an instruction without statistics.
const DEFAULT_WORK_CYCLES: f32 = 0.3;
/// The code size from which instruction cache misses are plausible. Traces and samples cover only part of the executed
/// code, so the real size is larger.
const MIN_FETCH_BOUND_BYTES: u64 = 24 << 10;
/// In more code than this, the correct path after a mispredict is seldom in the micro-op cache, so a mispredict costs
/// more than in the small loop of the calibration.
const MIN_LARGE_CODE_BYTES: u64 = 8 << 10;
const LARGE_CODE_MISPREDICT_FACTOR: f32 = 2.0;
/// The weight of the stall prior, in traced executions.
const PRIOR_WEIGHT: f32 = 6.0;
/// The mispredict rate assumed for a branch with unknown outcomes, relative to the frequency of its rarer direction.
const UNKNOWN_MISPREDICT_RATIO: f32 = 0.6;

/// The statistics of each node: from traces, or else from a static simulation of its loop.
pub struct CostModel<'g> {
    pub graph: &'g Graph<'g>,
    pub loop_statistics: FxHashMap<usize, InstructionStatistics>,
}

/// The cycles of one cause by node, weighted by executions, and where they are sampled.
pub struct CostTerm {
    pub cause: Cause,
    pub cycles: NodeValues,
    pub skid: SkidDistribution,
    /// Whether these are the cycles of instructions that wait for a chain, and so belong to the chain's instructions.
    pub is_chain_wait: bool,
}

impl CostModel<'_> {
    /// The statistics that give the execution and dependency cycles of `node`.
    pub fn timing_statistics(&self, node: usize) -> Option<&InstructionStatistics> {
        self.loop_statistics.get(&node).or(self.graph.nodes[node].trace_statistics())
    }

    /// `cycles` per execution of each node, multiplied by its execution count.
    pub fn scale_by_executions(&self, cycles: impl Fn(usize, &Node) -> f32) -> NodeValues {
        self.graph.nodes.iter().enumerate().map(|(index, node)| node.execution_count * cycles(index, node)).collect()
    }

    pub fn estimate_timing_cycles(
        &self,
        cycles: impl Fn(&InstructionStatistics) -> u64,
        default_cycles: f32,
    ) -> NodeValues {
        let fallback =
            |node: &Node| if node.op == OperationClass::Nop { default_cycles / 20.0 } else { default_cycles };
        self.scale_by_executions(|index, node| {
            self.timing_statistics(index)
                .map_or(fallback(node), |statistics| cycles(statistics) as f32 / statistics.executions.max(1) as f32)
        })
    }

    /// The terms of all causes. Those of `counted_causes` omit what their hardware events measure.
    pub fn list_terms(&self, counted_causes: &[Cause]) -> Vec<CostTerm> {
        let build_term = |cause, cycles, skid| CostTerm { cause, cycles, skid, is_chain_wait: false };
        let work = self.estimate_timing_cycles(|statistics| statistics.execution_cycles.max(1), DEFAULT_WORK_CYCLES);
        let chain_wait = self.estimate_timing_cycles(|statistics| statistics.dependency_stall_cycles, 0.0);
        let mut memory = match counted_causes.contains(&Cause::Mem) {
            true => self.estimate_uncounted_memory_cycles(),
            false => self.estimate_stall_cycles(Cause::Mem),
        };
        self.add_atomic_cycles(&mut memory);
        // An atomic can retire before it completes, like a store.
        let is_store = |node: &Node| node.access == Access::Store || node.is_atomic();
        let node_cycles = memory.into_iter().zip(&self.graph.nodes);
        let (loads, stores) =
            node_cycles.map(|(cycles, node)| if is_store(node) { (0.0, cycles) } else { (cycles, 0.0) }).unzip();
        let mut terms = vec![
            build_term(Cause::Busy, work, SkidDistribution::for_execution()),
            CostTerm { is_chain_wait: true, ..build_term(Cause::Dep, chain_wait, SkidDistribution::for_execution()) },
            build_term(Cause::Dep, self.estimate_slow_operation_cycles(), SkidDistribution::for_load_miss()),
            build_term(Cause::Mem, loads, SkidDistribution::for_load_miss()),
            build_term(Cause::Mem, stores, SkidDistribution::for_store_miss()),
        ];
        let is_large_code = self.graph.context.code_bytes >= MIN_LARGE_CODE_BYTES;
        if !counted_causes.contains(&Cause::Branch) {
            let mut cycles = self.estimate_stall_cycles(Cause::Branch);
            self.add_unknown_branch_cycles(&mut cycles);
            if is_large_code {
                cycles.iter_mut().for_each(|cycles| *cycles *= LARGE_CODE_MISPREDICT_FACTOR);
            }
            terms.push(build_term(Cause::Branch, cycles, SkidDistribution::for_mispredict()));
        }
        // The simulated cache also has cold misses, which the hardware does not.
        if !counted_causes.contains(&Cause::Fe) && self.graph.context.code_bytes >= MIN_FETCH_BOUND_BYTES {
            let cycles = self.estimate_stall_cycles(Cause::Fe);
            terms.push(build_term(Cause::Fe, cycles, SkidDistribution::for_fetch_stall()));
        }
        terms
    }

    /// The traced stall cycles, shrunk towards the prior for nodes with few traced executions.
    fn estimate_stall_cycles(&self, cause: Cause) -> NodeValues {
        let priors = priors::estimate_stall_priors(self.graph, cause);
        self.scale_by_executions(|index, node| {
            let traced = node
                .trace_statistics()
                .map_or(0.0, |statistics| priors::select_stall_cycles(cause, statistics) as f32 / node.execution_count);
            let trace_weight = node.traced_count() as f32 / (node.traced_count() as f32 + PRIOR_WEIGHT);
            trace_weight * traced + (1.0 - trace_weight) * priors[index]
        })
    }

    /// The memory stalls that cause no cache miss.
    fn estimate_uncounted_memory_cycles(&self) -> NodeValues {
        let sum_cycles = |statistics: &InstructionStatistics| {
            [statistics.split_cycles, statistics.forwarding_cycles, statistics.atomic_cycles]
                .map(|cycles| cycles as f32)
        };
        self.graph
            .nodes
            .iter()
            .map(|node| node.trace_statistics().map_or(0.0, |traced| sum_cycles(traced).iter().sum()))
            .collect()
    }

    /// Adds the cost of the atomics and fences that no trace has timed.
    fn add_atomic_cycles(&self, cycles: &mut [f32]) {
        for (index, node) in self.graph.nodes.iter().enumerate() {
            if node.is_atomic() && !node.has_kind_statistics() {
                cycles[index] += node.execution_count * self.graph.get_operation_cost(index).occupancy;
            }
        }
    }

    fn estimate_slow_operation_cycles(&self) -> NodeValues {
        self.scale_by_executions(|index, node| match self.timing_statistics(index) {
            Some(statistics) if statistics.trace_count > 0 => {
                statistics.slow_operation_cycles as f32 / statistics.executions.max(1) as f32
            }
            _ if node.is_slow_operation() => self.graph.get_operation_cost(index).occupancy,
            _ => 0.0,
        })
    }

    /// Adds a cost for the executions whose outcome a trace could not compute, by how evenly samples follow both edges.
    fn add_unknown_branch_cycles(&self, cycles: &mut [f32]) {
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let Some(traced) = node.trace_statistics().filter(|traced| traced.unknown_outcomes > 0) else { continue };
            let [first, second] = self.graph.edges_from(index) else { continue };
            let rate = UNKNOWN_MISPREDICT_RATIO
                * first.probability.min(second.probability)
                * compute_fraction(traced.unknown_outcomes, traced.executions);
            cycles[index] += node.execution_count * rate * self.graph.parameters().penalties.mispredict;
        }
    }
}
