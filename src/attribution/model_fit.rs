//! Checks the cost model against two measurements: the time per iteration of a loop, and the addresses of the samples.
//! Samples that the model cannot explain are claimed before it divides the rest.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::allocation::SampleAllocation;
use super::cost_model::{CostModel, CostTerm};
use super::graph::{Access, Graph};
use super::loops::MIN_TRACED_COUNT;
use super::node_values::{NodeValues, add_values};
use super::skid::SkidDistribution;
use crate::isa::ControlFlow;
use crate::recording::{Cause, Unit};

/// The slowdown up to which a loop agrees with the model.
pub const MAX_AGREEING_SLOWDOWN: f32 = 1.5;
/// The slowdown from which a loop has an unmodelled stall. A busy sibling hyperthread alone can cause a factor of 2.
const MIN_UNEXPLAINED_SLOWDOWN: f32 = 2.5;
/// A modelled stall with this fraction of a loop's cycles is taken to be underestimated if the loop is slower.
const MIN_STALL_FRACTION: f32 = 0.1;
/// The minimum samples of a peak, and their ratio to the most that the model allows: after an instruction that can
/// stall, and after any other.
const PLAUSIBLE_PEAK: (f32, f32) = (3.0, 1.3);
const UNEXPLAINED_PEAK: (f32, f32) = (8.0, 4.0);
/// The instructions on each side of a peak from which the samples per cycle are estimated.
const PEAK_WINDOW: usize = 48;

#[derive(Default)]
pub struct ModelFit {
    /// For the nodes of loops with a measured rate: the measured time divided by the modelled time.
    pub loop_slowdowns: FxHashMap<usize, f32>,
    /// For the nodes that precede an unpredicted peak: its samples divided by the most that the model allows.
    pub peak_ratios: FxHashMap<usize, f32>,
}

/// `samples` at `node` beyond the model's, and the instruction that they follow.
pub struct Peak {
    pub cause: Cause,
    pub node: usize,
    pub source: usize,
    pub samples: f32,
}

impl ModelFit {
    /// Compares each measured loop with `terms`. If it is slower, scales up its modelled stalls, and if it has none,
    /// claims the excess as unknown.
    pub fn check_loop_rates(
        &mut self,
        cost_model: &CostModel,
        terms: &mut [CostTerm],
        allocation: &mut SampleAllocation,
    ) {
        let graph = cost_model.graph;
        let mut loops: Vec<_> =
            (0..graph.nodes.len()).filter_map(|node| find_measured_loop(cost_model, node)).collect();
        loops.sort_by_key(|(nodes, _)| Reverse(nodes.end() - nodes.start()));
        let mut unexplained = vec![0.0; if loops.is_empty() { 0 } else { graph.nodes.len() }];
        for (nodes, measured_cycles) in loops {
            let is_stall = |term: &CostTerm| term.cause != Cause::Busy && !term.is_chain_wait;
            let sum_cycles = |term: &CostTerm| term.cycles[nodes.clone()].iter().sum::<f32>();
            let modelled_cycles: f32 = terms.iter().map(sum_cycles).sum();
            let stall_cycles: f32 = terms.iter().filter(|term| is_stall(term)).map(sum_cycles).sum();
            let slowdown = measured_cycles / modelled_cycles;
            if !slowdown.is_finite() {
                continue;
            }
            self.loop_slowdowns.extend(nodes.clone().map(|node| (node, slowdown)));
            if slowdown > MAX_AGREEING_SLOWDOWN && stall_cycles >= MIN_STALL_FRACTION * modelled_cycles {
                let factor = 1.0 + (measured_cycles - modelled_cycles) / stall_cycles;
                for term in terms.iter_mut().filter(|term| is_stall(term)) {
                    term.cycles[nodes.clone()].iter_mut().for_each(|cycles| *cycles *= factor);
                }
            } else if slowdown >= MIN_UNEXPLAINED_SLOWDOWN {
                nodes.for_each(|node| unexplained[node] = allocation.unclaimed[node] * (1.0 - slowdown.recip()));
            }
        }
        if !unexplained.is_empty() {
            let executions = cost_model.scale_by_executions(|_, _| 1.0);
            let attributed = SkidDistribution::for_execution().correct_skid(graph, &executions, &unexplained);
            allocation.record_claim(Cause::Unknown, &unexplained, &attributed);
        }
    }

    /// Removes from `allocation` the peaks of samples that `predicted`, the sum of the propagated `terms`, cannot explain. A peak after a
    /// load of more data than L1 holds is a miss, one after a slow operation is its own, and any other is unknown.
    pub fn take_sample_peaks(
        &mut self,
        graph: &Graph,
        terms: &[CostTerm],
        predicted: &[f32],
        allocation: &mut SampleAllocation,
    ) -> Vec<Peak> {
        let mut peaks = Vec::new();
        let is_candidate =
            |&node: &usize| allocation.unclaimed[node] >= PLAUSIBLE_PEAK.0 && graph.nodes[node].traced_count() > 0;
        let candidates: Vec<usize> = (0..graph.nodes.len()).filter(is_candidate).collect();
        if candidates.is_empty() {
            return peaks;
        }
        // Instructions retire in groups, so one address can collect the samples of a whole group.
        let mut group_cycles: NodeValues = vec![0.0; graph.nodes.len()];
        for is_branch in [false, true] {
            let mut cycles = vec![0.0; graph.nodes.len()];
            terms
                .iter()
                .filter(|term| (term.cause == Cause::Branch) == is_branch)
                .for_each(|term| add_values(&mut cycles, &term.cycles));
            add_values(
                &mut group_cycles,
                &SkidDistribution::for_retirement_group(is_branch).propagate_forward(graph, &cycles),
            );
        }
        for node in candidates {
            let Some((source, cause)) = find_peak_source(graph, node) else { continue };
            let max_cycles = group_cycles[node].max(predicted[node]);
            let window = (node.saturating_sub(PEAK_WINDOW)..graph.nodes.len().min(node + PEAK_WINDOW))
                .filter(|&other| other != node && graph.nodes[other].traced_count() > 0);
            let (other_samples, other_cycles) = window.fold((1.0, predicted[node] - max_cycles), |sums, other| {
                (sums.0 + graph.nodes[other].sample_count, sums.1 + predicted[other])
            });
            let (samples, samples_per_cycle) = (allocation.unclaimed[node], other_samples / other_cycles);
            let max_samples = samples_per_cycle * max_cycles;
            let (min_samples, min_ratio) = if cause == Cause::Unknown { UNEXPLAINED_PEAK } else { PLAUSIBLE_PEAK };
            let is_supported = cause != Cause::Unknown || graph.nodes[node].traced_count() >= MIN_TRACED_COUNT;
            if is_supported
                && other_cycles >= max_cycles / 2.0
                && samples >= min_samples.max(min_ratio * max_samples + 3.0 * max_samples.sqrt())
            {
                let excess = (samples - samples_per_cycle * predicted[node]).max(0.0);
                allocation.unclaimed[node] -= excess;
                peaks.push(Peak { cause, node, source, samples: excess });
                self.peak_ratios.insert(source, samples / max_samples.max(1.0));
            }
        }
        peaks
    }
}

/// If `node` is the backward branch of a measured loop: the loop's nodes, and its cycles weighted by its executions.
fn find_measured_loop(cost_model: &CostModel, node: usize) -> Option<(RangeInclusive<usize>, f32)> {
    let graph = cost_model.graph;
    let statistics = graph.nodes[node].statistics.filter(|statistics| statistics.measured_iterations > 0)?;
    let head = graph.target(node).filter(|&head| head <= node)?;
    // Without a trace, only a single basic block has known execution counts.
    let is_modelled = graph.nodes[node].traced_count() >= MIN_TRACED_COUNT
        || cost_model.loop_statistics.contains_key(&node)
            && graph.nodes[head..node].iter().all(|body| body.flow == ControlFlow::FallThrough);
    let cycles_per_unit = match graph.context.recording.metadata.unit {
        Unit::Ns => graph.parameters().cycles_per_ns,
        Unit::Cycles => 1.0,
        _ => return None,
    };
    let cycles = cycles_per_unit * statistics.measured_cost as f32 / statistics.measured_iterations as f32;
    is_modelled.then(|| (head..=node, cycles * graph.nodes[node].execution_count))
}

/// The node that blocked retirement before the samples at `node`, and its probable cause. `None` after a control
/// transfer, where the samples may be those of a mispredict or a fetch.
fn find_peak_source(graph: &Graph, node: usize) -> Option<(usize, Cause)> {
    let previous = node.checked_sub(1).filter(|&previous| graph.nodes[previous].is_contiguous)?;
    let is_usual_predecessor = graph.nodes[previous].execution_count >= graph.nodes[node].execution_count / 2.0;
    if !is_usual_predecessor || graph.nodes[previous].flow != ControlFlow::FallThrough {
        return None;
    }
    let l1_size = graph.parameters().memory.caches[0].size;
    let (source, line_size) = (&graph.nodes[previous], graph.parameters().memory.line_size);
    let can_miss = source.access == Access::Load
        && source.statistics.is_some_and(|statistics| {
            statistics.footprint > l1_size && !(statistics.is_strided() && statistics.stride < line_size / 4)
        });
    Some((
        previous,
        match source {
            _ if can_miss || source.is_atomic() => Cause::Mem,
            _ if source.is_slow_operation() => Cause::Dep,
            _ => Cause::Unknown,
        },
    ))
}
