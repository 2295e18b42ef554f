//! The call tree, with the causes of each node.

use std::cmp::Reverse;

use super::path_tree::PathTree;
use super::stacks::{FunctionId, StackCost, StackProfile};
use crate::attribution::CauseCounts;

/// A tree keeps only this many of its largest nodes. The cost of the others stays in the totals of their callers.
const MAX_NODES: usize = 200_000;

/// A function, possibly inlined, under one list of callers. Direct recursion is one node.
#[derive(Clone, Copy)]
pub struct CallNode {
    /// Less than the node's own index, except for the root.
    pub parent: u32,
    /// Meaningless for the root.
    pub function: FunctionId,
    /// Includes the callees, as `causes` does.
    pub total: u64,
    pub self_count: u64,
    pub causes: CauseCounts,
}

impl CallNode {
    pub(super) fn new(parent: u32, function: FunctionId) -> CallNode {
        CallNode { parent, function, total: 0, self_count: 0, causes: CauseCounts::default() }
    }

    /// Adds the inclusive cost of `other`.
    pub(super) fn add_cost(&mut self, other: &CallNode) {
        self.total = self.total.saturating_add(other.total);
        self.causes.add_counts(&other.causes);
    }

    /// Adds `cost`, which is the node's own if `is_own` is set, and otherwise a callee's.
    pub(super) fn add_leaf(&mut self, stacks: &StackProfile, cost: &StackCost, is_own: bool) {
        self.total = self.total.saturating_add(cost.count);
        self.self_count = self.self_count.saturating_add(if is_own { cost.count } else { 0 });
        self.causes.add_count(stacks.get_leaf(cost).cause(), cost.count);
    }
}

pub struct CallTree {
    pub nodes: Vec<CallNode>,
    /// Every node but the root, sorted by parent and then by descending total.
    children: Vec<u32>,
}

impl CallTree {
    /// The index of the node whose children are the outermost functions.
    pub const ROOT: u32 = PathTree::ROOT;

    /// With `roots`, which is indexed by `FunctionId`, each stack starts at its outermost such function.
    pub fn from_roots(stacks: &StackProfile, roots: Option<&[bool]>) -> CallTree {
        CallTree::from_paths(stacks, &PathTree::new(stacks, roots))
    }

    pub(super) fn from_paths(stacks: &StackProfile, paths: &PathTree) -> CallTree {
        let cutoff = find_cutoff(paths);
        // The index of each path's node, or else of its nearest caller's.
        let mut indexes = vec![CallTree::ROOT];
        let mut nodes = vec![CallNode::new(CallTree::ROOT, FunctionId::TRUNCATED)];
        for path in &paths.nodes[1..] {
            let parent = indexes[path.parent as usize];
            indexes.push(if path.total > cutoff { nodes.len() as u32 } else { parent });
            nodes.extend((path.total > cutoff).then(|| CallNode::new(parent, path.function)));
        }
        for (cost, &path) in stacks.costs.iter().zip(&paths.cost_nodes) {
            nodes[indexes[path as usize] as usize].add_leaf(stacks, cost, paths.get_node(path).total > cutoff);
        }
        for index in (1..nodes.len()).rev() {
            let node = nodes[index];
            nodes[node.parent as usize].add_cost(&node);
        }
        CallTree::from_nodes(nodes)
    }

    pub(super) fn from_nodes(nodes: Vec<CallNode>) -> CallTree {
        let mut children: Vec<u32> = (1..nodes.len() as u32).collect();
        children.sort_by_key(|&index| (nodes[index as usize].parent, Reverse(nodes[index as usize].total)));
        CallTree { nodes, children }
    }

    pub fn get_node(&self, index: u32) -> &CallNode {
        &self.nodes[index as usize]
    }

    /// The callees of the node at `index`, largest first.
    pub fn get_children(&self, index: u32) -> &[u32] {
        let tail = &self.children[self.children.partition_point(|&child| self.get_node(child).parent < index)..];
        &tail[..tail.partition_point(|&child| self.get_node(child).parent == index)]
    }
}

/// The total that a node of `paths` must exceed to be among the `MAX_NODES` largest.
fn find_cutoff(paths: &PathTree) -> u64 {
    if paths.nodes.len() <= MAX_NODES {
        return 0;
    }
    let mut totals: Vec<u64> = paths.nodes.iter().map(|node| node.total).collect();
    *totals.select_nth_unstable_by_key(MAX_NODES, |&total| Reverse(total)).1
}
