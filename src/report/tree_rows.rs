//! The rows of `--tree` and `--callers`.

use rustc_hash::FxHashMap;

use super::call_tree::{CallNode, CallTree};
use super::stacks::{FrameTable, FunctionId};
use crate::recording::CodeOrigin;

/// A tree lists the nodes with at least this share divided by `--top`: 1% by default.
const MIN_SHARE_TIMES_TOP: f64 = 0.2;
/// A condensed tree has at most this many rows for each of `--top`, unless they all reach `MAX_CUTOFF_SHARE`.
const MAX_ROWS_PER_TOP: usize = 3;
const MAX_CUTOFF_SHARE: f64 = 0.25;
/// The number of frames kept at each end of a chain of calls that does not branch.
const CHAIN_END_LENGTH: usize = 5;

pub struct TreeRow {
    pub node: CallNode,
    /// The number of rows above this one on its path.
    pub depth: usize,
    /// If not 0, the row stands for this many consecutive frames, of which `node` is the first.
    pub folded_count: usize,
}

/// The smallest count that a tree of `total` lists.
pub fn compute_min_count(total: u64, top: usize) -> u64 {
    ((total as f64 * MIN_SHARE_TIMES_TOP / top as f64) as u64).max(1)
}

/// Every node that reaches the cutoff for `top`, in preorder.
pub fn list_tree_rows(tree: &CallTree, top: usize) -> Vec<TreeRow> {
    let min_count = compute_min_count(tree.get_node(CallTree::ROOT).total, top);
    list_chains(tree, min_count, |chain| vec![true; chain.len()])
}

/// Like `list_tree_rows`, but folds the middle of chains, and raises the cutoff until the rows fit `top`.
pub fn list_condensed_rows(tree: &CallTree, frames: &FrameTable, top: usize) -> Vec<TreeRow> {
    let total = tree.get_node(CallTree::ROOT).total;
    let mut min_count = compute_min_count(total, top);
    loop {
        let rows = list_chains(tree, min_count, |chain| select_visible_frames(chain, frames));
        if rows.len() <= top.saturating_mul(MAX_ROWS_PER_TOP) || min_count as f64 >= MAX_CUTOFF_SHARE * total as f64 {
            return rows;
        }
        min_count = min_count.saturating_add(min_count.div_ceil(4));
    }
}

/// Whether `function` is a system function that is inlined into another, `caller`. These are most of the frames of C++
/// and Rust, and the user calls none of them.
pub fn is_library_internal(frames: &FrameTable, function: FunctionId, caller: FunctionId) -> bool {
    let [function, caller] = [function, caller].map(|function| frames.get_function(function));
    function.is_inlined && [function.origin, caller.origin] == [CodeOrigin::System; 2]
}

/// Merges each node that `is_library_internal` into its parent.
pub fn merge_library_frames(tree: &CallTree, frames: &FrameTable) -> CallTree {
    let (mut nodes, mut new_indexes) = (vec![*tree.get_node(CallTree::ROOT)], vec![CallTree::ROOT]);
    let mut node_indexes = FxHashMap::default();
    for node in &tree.nodes[1..] {
        let parent = new_indexes[node.parent as usize];
        let is_internal = is_library_internal(frames, node.function, tree.get_node(node.parent).function);
        let is_merged = parent != CallTree::ROOT && (is_internal || nodes[parent as usize].function == node.function);
        let mut index = parent;
        if !is_merged {
            index = *node_indexes.entry((parent, node.function)).or_insert_with(|| {
                nodes.push(CallNode::new(parent, node.function));
                nodes.len() as u32 - 1
            });
            nodes[index as usize].add_cost(node);
        }
        nodes[index as usize].self_count = nodes[index as usize].self_count.saturating_add(node.self_count);
        new_indexes.push(index);
    }
    CallTree::from_nodes(nodes)
}

/// A chain is a path on which each node passes all but `min_count` of its total to the next.
fn list_chains(tree: &CallTree, min_count: u64, select_visible: impl Fn(&[CallNode]) -> Vec<bool>) -> Vec<TreeRow> {
    let list_children = |index: u32| {
        let children = tree.get_children(index);
        &children[..children.partition_point(|&child| tree.get_node(child).total >= min_count)]
    };
    let mut pending: Vec<(u32, usize)> = list_children(CallTree::ROOT).iter().rev().map(|&child| (child, 0)).collect();
    let mut rows = Vec::new();
    while let Some((mut index, mut depth)) = pending.pop() {
        let mut chain = vec![*tree.get_node(index)];
        while let &[child] = list_children(index)
            && tree.get_node(index).total - tree.get_node(child).total < min_count
        {
            chain.push(*tree.get_node(child));
            index = child;
        }
        let mut nodes = &chain[..];
        for run in select_visible(&chain).chunk_by(|a, b| !a && !b) {
            rows.push(TreeRow { node: nodes[0], depth, folded_count: if run.len() > 1 { run.len() } else { 0 } });
            (nodes, depth) = (&nodes[run.len()..], depth + 1);
        }
        pending.extend(list_children(index).iter().rev().map(|&child| (child, depth)));
    }
    rows
}

/// Keeps the ends of `chain`, the user's functions and the functions that follow them.
fn select_visible_frames(chain: &[CallNode], frames: &FrameTable) -> Vec<bool> {
    let is_user = |index: usize| frames.get_function(chain[index].function).origin == CodeOrigin::User;
    let is_kept = |index: usize| index == 0 || index + 1 == chain.len() || is_user(index) || is_user(index - 1);
    let mut visible: Vec<bool> = (0..chain.len()).map(is_kept).collect();
    let kept: Vec<usize> = (0..chain.len()).filter(|&index| visible[index]).collect();
    let middle = kept.get(CHAIN_END_LENGTH..kept.len().saturating_sub(CHAIN_END_LENGTH));
    middle.unwrap_or_default().iter().for_each(|&index| visible[index] = false);
    visible
}
