//! Decides where `busy` is a finding. Elsewhere, the samples that no stall claimed are `unknown`.

use super::allocation::SampleAllocation;
use super::cost_model::CostModel;
use super::graph::Access;
use super::model_fit::ModelFit;
use crate::isa::{ControlFlow, OperationClass};
use crate::recording::Cause;

/// An untraced instruction with this many samples is too hot to be represented by the traced code of its function.
const MAX_REPRESENTED_SAMPLES: f32 = 16.0;
/// Traces are a random sample of the time, so they represent the many functions that have fewer samples than this.
const MAX_RARE_FUNCTION_SAMPLES: f32 = 2.5;

/// Relabels the work of the nodes for which nothing rules out a stall.
pub fn relabel_unsupported_work(cost_model: &CostModel, fit: &ModelFit, allocation: &mut SampleAllocation) {
    let graph = cost_model.graph;
    for nodes in &graph.functions {
        let function = &graph.nodes[nodes.clone()];
        let is_rare = function.iter().map(|node| node.sample_count).sum::<f32>() < MAX_RARE_FUNCTION_SAMPLES;
        let has_traced_peers =
            function.iter().any(|node| node.traced_count() > 0) || is_rare && graph.context.has_traces;
        let mut start = nodes.start;
        for block in function.chunk_by(|node, _| node.flow == ControlFlow::FallThrough) {
            let block_nodes = start..start + block.len();
            start = block_nodes.end;
            let is_represented =
                has_traced_peers && block.iter().all(|node| node.sample_count < MAX_REPRESENTED_SAMPLES);
            if is_represented {
                continue;
            }
            let stall_free_head = find_stall_free_loop(cost_model, block_nodes.end - 1, block_nodes.start);
            for index in block_nodes {
                let node = &graph.nodes[index];
                let has_evidence = node.traced_count() > 0
                    || node.op == OperationClass::Block
                    || fit.loop_slowdowns.contains_key(&index)
                    || stall_free_head.is_some_and(|head| index >= head);
                if !has_evidence {
                    allocation.relabel_node(index, Cause::Busy, Cause::Unknown);
                }
            }
        }
    }
}

/// The head of the loop that `tail` closes, if it lies in the basic block from `block_start`, was simulated, and
/// accesses only data that is known to fit L1. Such a loop has no unpredictable branch and no miss.
fn find_stall_free_loop(cost_model: &CostModel, tail: usize, block_start: usize) -> Option<usize> {
    let graph = cost_model.graph;
    let head = graph.target(tail).filter(|head| (block_start..=tail).contains(head))?;
    let l1_size = graph.parameters().memory.caches[0].size;
    let is_cached = graph.nodes[head..tail].iter().all(|node| {
        matches!(node.access, Access::None | Access::StackOrGlobal)
            || node.statistics.is_some_and(|statistics| (1..=l1_size).contains(&statistics.footprint))
    });
    (is_cached && cost_model.loop_statistics.contains_key(&tail)).then_some(head)
}
