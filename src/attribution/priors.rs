//! Prior stall costs for instructions with few or no traced executions, estimated from similar traced instructions.
//!
//! A large program has far more rarely executed code than traces can cover, and the covered part is a representative
//! sample. The mean stall of an instruction class is therefore computed per function and shrunk towards the mean of the
//! whole recording, which is shrunk towards a constant.

use super::context::MAX_COLD_TRACED_COUNT;
use super::graph::{Access, Graph, Node};
use super::node_values::NodeValues;
use crate::isa::ControlFlow;
use crate::recording::Cause;
use crate::recording::InstructionStatistics;

/// The weight of the parent mean, in traced instructions.
const PARENT_MEAN_WEIGHT: f32 = 20.0;
/// Cycles per execution for an access whose footprint exceeds L2.
const L2_MISS_CYCLES: f32 = 8.0;
/// The address samples required to conclude that an access has a small footprint.
const MIN_ADDRESS_SAMPLES: u64 = 8;

/// The simulated cycles that are sampled as `cause`, which is mem, branch or fe.
pub fn select_stall_cycles(cause: Cause, statistics: &InstructionStatistics) -> u64 {
    match cause {
        Cause::Mem => statistics.memory_stall_cycles.saturating_add(statistics.overlapped_cycles),
        Cause::Branch => statistics.mispredict_cycles,
        _ => statistics.frontend_stall_cycles,
    }
}

/// The expected stall cycles per execution of each node for `cause`, which is mem, branch or fe.
pub fn estimate_stall_priors(graph: &Graph, cause: Cause) -> NodeValues {
    let can_stall = |index: usize| {
        let node = &graph.nodes[index];
        match cause {
            Cause::Mem => node.access == Access::Load,
            Cause::Branch => {
                matches!(node.flow, ControlFlow::Branch(_) | ControlFlow::IndirectJump | ControlFlow::IndirectCall)
            }
            _ => index == 0 || can_start_cache_line(&graph.nodes[index - 1], node),
        }
    };
    let mean = |nodes: std::ops::Range<usize>, parent_mean: f32| {
        let traced = nodes.filter(|&node| can_stall(node)).filter_map(|node| graph.nodes[node].trace_statistics());
        let costs = traced
            .filter(|statistics| statistics.traced_count <= MAX_COLD_TRACED_COUNT)
            .map(|statistics| select_stall_cycles(cause, statistics) as f32 / statistics.executions as f32);
        let (sum, count) = costs.fold((parent_mean * PARENT_MEAN_WEIGHT, PARENT_MEAN_WEIGHT), |(sum, count), cost| {
            (sum + cost, count + 1.0)
        });
        sum / count
    };
    let default_cycles = match cause {
        Cause::Mem if graph.context.has_traces => 0.5,
        Cause::Mem => 1.0,
        // Without traces, the branch prior would be the only evidence.
        Cause::Branch if graph.context.has_traces => 1.0,
        Cause::Fe => 1.5,
        _ => 0.0,
    };
    // The simulator cannot detect a miss or a mispredict on an instruction's first execution, so it underestimates.
    let batch_mean = mean(0..graph.nodes.len(), default_cycles).max(default_cycles);
    let mut stalls = vec![0.0; graph.nodes.len()];
    for nodes in graph.functions.iter() {
        let function_mean = mean(nodes.clone(), batch_mean);
        for node in nodes.clone() {
            let footprint_estimate =
                estimate_miss_from_footprint(graph, &graph.nodes[node]).filter(|_| cause == Cause::Mem);
            stalls[node] = footprint_estimate.unwrap_or(if can_stall(node) {
                function_mean * graph.context.cold_fraction
            } else {
                0.0
            });
        }
    }
    stalls
}

/// Whether `node` can be the first instruction executed in its cache line.
fn can_start_cache_line(previous: &Node, node: &Node) -> bool {
    let falls_through =
        previous.is_contiguous && matches!(previous.flow, ControlFlow::FallThrough | ControlFlow::Branch(_));
    !falls_through || previous.instruction.address / 64 != node.instruction.address / 64
}

/// The stall cycles implied by the footprint of the access alone.
fn estimate_miss_from_footprint(graph: &Graph, node: &Node) -> Option<f32> {
    let statistics = node.statistics.filter(|_| matches!(node.access, Access::Load | Access::Store))?;
    let exceeds_l2 = statistics.footprint > 2 * graph.parameters().memory.caches[1].size;
    (exceeds_l2 || statistics.sampled_count >= MIN_ADDRESS_SAMPLES).then_some(if exceeds_l2 {
        L2_MISS_CYCLES
    } else {
        0.0
    })
}
