//! Estimates a graph's edge probabilities and execution counts from traces and samples.

use super::context::{AttributionContext, FunctionSamples};
use super::graph::{BASE_SAMPLE_COUNT, Edge, Graph, compute_fraction};
use super::indirect_targets::IndirectTargets;
use super::skid::SkidDistribution;
use crate::isa::ControlFlow;
use crate::recording::CodeAddress;

/// Scales execution counts estimated from samples far below traced ones, so that an estimate never outweighs a trace.
const UNTRACED_SCALE: f32 = 1e-6;

pub fn build_graph<'r>(context: &'r AttributionContext<'r>, batch: &'r [FunctionSamples<'r>]) -> Graph<'r> {
    let mut graph = Graph::new(context, batch);
    graph.set_edges(estimate_edges(&graph));
    estimate_execution_counts(&mut graph);
    graph
}

/// The execution count of untraced code is proportional to the samples of its basic block or of its successors: skid
/// puts the samples after the stalling instruction, whose own block may have none.
fn estimate_execution_counts(graph: &mut Graph) {
    let sample_counts: Vec<f32> = graph.nodes.iter().map(|node| node.sample_count).collect();
    let successor_samples = SkidDistribution::for_miss_event().propagate_backward(graph, &sample_counts);
    graph.nodes.iter_mut().zip(successor_samples).for_each(|(node, samples)| node.execution_count = samples);
    for block in graph.nodes.chunk_by_mut(|node, _| node.is_contiguous && node.flow == ControlFlow::FallThrough) {
        let block_mean = block.iter().map(|node| node.sample_count).sum::<f32>() / block.len() as f32;
        let samples = block_mean.max(block[block.len() - 1].execution_count) + BASE_SAMPLE_COUNT;
        for node in block {
            node.execution_count =
                node.trace_statistics().map_or(samples * UNTRACED_SCALE, |traced| traced.executions as f32);
        }
    }
}

fn estimate_edges(graph: &Graph) -> Vec<Edge> {
    let mut edges = Vec::with_capacity(graph.nodes.len() * 5 / 4);
    let mut add_edge = |from: usize, to: Option<usize>, probability: f32, mispredict_probability: f32| {
        edges.extend(to.filter(|_| probability > 0.0).map(|to| Edge {
            from: from as u32,
            to: to as u32,
            probability,
            mispredict_probability,
        }));
    };
    let indirect_targets = IndirectTargets::new(graph);
    for (index, node) in graph.nodes.iter().enumerate() {
        let (target, next) = (graph.target(index), graph.next(index));
        match (node.flow, node.trace_statistics()) {
            (ControlFlow::FallThrough, _) => add_edge(index, next, 1.0, 1.0),
            (ControlFlow::Jump(_), _) => add_edge(index, target, 1.0, 1.0),
            // A callee without a sample is too short to matter.
            (ControlFlow::Call(_), _) => add_edge(index, target.or(next), 1.0, 1.0),
            (ControlFlow::Branch(_), statistics) => {
                let statistics = statistics.filter(|traced| traced.unknown_outcomes <= traced.executions / 2);
                let estimate_taken = || {
                    let target_samples = graph.mean_sample_count(target);
                    target_samples / (target_samples + graph.mean_sample_count(next))
                };
                let taken =
                    statistics.map_or_else(estimate_taken, |traced| compute_fraction(traced.taken, traced.executions));
                // Without statistics, assume that the predictor is wrong about equally often in both directions.
                let mispredicted_taken = statistics
                    .filter(|traced| traced.mispredicts > 0)
                    .map_or(1.0 - taken, |traced| compute_fraction(traced.mispredicts_taken, traced.mispredicts));
                add_edge(index, target, taken, mispredicted_taken);
                add_edge(index, next, 1.0 - taken, 1.0 - mispredicted_taken);
            }
            (ControlFlow::Trap, _) => {}
            (flow, Some(statistics)) => {
                let address = node.code_address();
                let mut unresolved = 1.0;
                let traced_edges = graph.context.trace_statistics.edges.range((address, CodeAddress::default())..);
                for (&(_, to), &count) in traced_edges.take_while(|((from, _), _)| *from == address) {
                    let Some(to) = graph.find_node(to) else { continue };
                    let probability = compute_fraction(count, statistics.executions);
                    add_edge(index, Some(to), probability, probability);
                    unresolved -= probability;
                }
                let return_site = next.filter(|_| flow == ControlFlow::IndirectCall && unresolved > 0.01);
                add_edge(index, return_site, unresolved, unresolved);
            }
            (_, None) => {
                for (to, probability) in indirect_targets.estimate_successors(graph, index) {
                    add_edge(index, Some(to), probability, probability);
                }
            }
        }
    }
    edges
}
