//! Statically estimates the targets of untraced returns, indirect jumps and indirect calls.

use super::graph::Graph;
use crate::isa::{ControlFlow, OperationClass};

pub struct IndirectTargets {
    /// Pairs of a function's first node and the node after a call to it, sorted.
    return_sites: Vec<(usize, usize)>,
    /// Sampled nodes without an incoming direct edge, which must be indirect targets.
    unreached_nodes: Vec<usize>,
    /// The first node of each function, in order.
    entries: Vec<usize>,
}

impl IndirectTargets {
    /// Bounds the edges of one instruction, and the work of finding them.
    const MAX_TARGETS: usize = 16;

    pub fn new(graph: &Graph) -> IndirectTargets {
        let entries: Vec<usize> =
            graph.functions.iter().filter(|nodes| !nodes.is_empty()).map(|nodes| nodes.start).collect();
        let (mut return_sites, mut reached) = (Vec::new(), vec![false; graph.nodes.len() + 1]);
        for (index, node) in graph.nodes.iter().enumerate() {
            let falls_through = matches!(
                node.flow,
                ControlFlow::FallThrough | ControlFlow::Branch(_) | ControlFlow::Call(_) | ControlFlow::IndirectCall
            );
            // Padding falls through to the next label, but never executes.
            reached[index + 1] |= falls_through
                && (reached[index] || node.op != OperationClass::Nop || node.sample_count > 0.0)
                && node.is_contiguous;
            if let Some(target) = graph.target(index) {
                reached[target] = true;
                return_sites.extend(
                    graph.next(index).filter(|_| matches!(node.flow, ControlFlow::Call(_))).map(|next| (target, next)),
                );
            }
        }
        return_sites.sort_by(|a, b| {
            a.0.cmp(&b.0).then(graph.mean_sample_count(Some(b.1)).total_cmp(&graph.mean_sample_count(Some(a.1))))
        });
        let is_unreached = |&node: &usize| {
            !reached[node] && graph.nodes[node].op != OperationClass::Nop && graph.mean_sample_count(Some(node)) > 1.0
        };
        IndirectTargets {
            return_sites,
            unreached_nodes: (0..graph.nodes.len()).filter(is_unreached).collect(),
            entries,
        }
    }

    pub fn estimate_successors(&self, graph: &Graph, node: usize) -> Vec<(usize, f32)> {
        let function = self.entries.partition_point(|&entry| entry <= node) - 1;
        let (entry, end) =
            (self.entries[function], self.entries.get(function + 1).copied().unwrap_or(graph.nodes.len()));
        let targets: Vec<usize> = match graph.nodes[node].flow {
            ControlFlow::Return => {
                let callers =
                    self.return_sites[self.return_sites.partition_point(|&(callee, _)| callee < entry)..].iter();
                callers
                    .take_while(|(callee, _)| *callee == entry)
                    .map(|&(_, return_site)| return_site)
                    .take(IndirectTargets::MAX_TARGETS)
                    .collect()
            }
            ControlFlow::IndirectJump => {
                let labels =
                    self.unreached_nodes[self.unreached_nodes.partition_point(|&target| target <= entry)..].iter();
                labels.copied().take_while(|&label| label < end).take(IndirectTargets::MAX_TARGETS).collect()
            }
            // In a small program, the functions without a direct caller. In a large one the targets are unknown.
            _ => {
                let callees = self
                    .unreached_nodes
                    .iter()
                    .copied()
                    .filter(|_| self.unreached_nodes.len() <= IndirectTargets::MAX_TARGETS);
                callees
                    .filter(|&target| target != entry && self.entries.binary_search(&target).is_ok())
                    .chain(graph.next(node))
                    .collect()
            }
        };
        let total: f32 = targets.iter().map(|&to| graph.mean_sample_count(Some(to))).sum();
        targets.into_iter().map(|to| (to, graph.mean_sample_count(Some(to)) / total)).collect()
    }
}
