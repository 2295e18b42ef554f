//! The inverted call tree of `--callers`.

use rustc_hash::FxHashMap;

use super::call_tree::{CallNode, CallTree};
use super::path_tree::PathTree;
use super::stacks::{FunctionId, StackProfile};
use super::tree_rows::{compute_min_count, is_library_internal};

/// A tree whose roots are the functions in `matches`, which is indexed by `FunctionId`, and in which the children of a
/// node are its callers. Each node holds the root's cost along its path. Nodes under the cutoff for `top` are omitted,
/// and with `is_condensed`, so are library internals.
pub fn build_inverted_tree(
    stacks: &StackProfile,
    paths: &PathTree,
    matches: &[bool],
    top: usize,
    is_condensed: bool,
) -> CallTree {
    let costs = collect_innermost_costs(stacks, paths, matches);
    let mut nodes = vec![CallNode::new(CallTree::ROOT, FunctionId::TRUNCATED)];
    costs.iter().for_each(|(_, cost)| nodes[0].add_cost(cost));
    let min_count = compute_min_count(nodes[0].total, top);
    let get_function = |index: u32| paths.get_node(index).function;
    let is_hidden = |index: u32| {
        is_condensed
            && is_library_internal(&stacks.frames, get_function(index), get_function(paths.get_node(index).parent))
    };
    // A cursor is the node of `paths` that the walk has reached, and an index into `costs`.
    let cursors: Vec<(u32, usize)> = costs.iter().map(|&(index, _)| index).zip(0..).collect();
    let mut pending = vec![(CallTree::ROOT, cursors)];
    while let Some((parent, mut cursors)) = pending.pop() {
        cursors.sort_by_key(|&(index, _)| get_function(index));
        for group in cursors.chunk_by(|a, b| get_function(a.0) == get_function(b.0)) {
            let mut node = CallNode::new(parent, get_function(group[0].0));
            for &(_, cost_index) in group {
                let (_, cost) = &costs[cost_index];
                node.add_cost(cost);
                node.self_count = node.self_count.saturating_add(cost.self_count);
            }
            if node.total >= min_count {
                let find_caller = |&(index, cost_index): &(u32, usize)| {
                    let is_caller = |&caller: &u32| !is_hidden(caller) && get_function(caller) != node.function;
                    Some((paths.iter_path(index).find(is_caller)?, cost_index))
                };
                pending.push((nodes.len() as u32, group.iter().filter_map(find_caller).collect()));
                nodes.push(node);
            }
        }
    }
    CallTree::from_nodes(nodes)
}

/// Charges each cost to the innermost node of a matching function on its path, and returns those nodes in order.
fn collect_innermost_costs(stacks: &StackProfile, paths: &PathTree, matches: &[bool]) -> Vec<(u32, CallNode)> {
    let mut innermost_matches = vec![PathTree::ROOT];
    for (node, index) in paths.nodes.iter().zip(0..).skip(1) {
        innermost_matches.push(if matches[node.function.0 as usize] {
            index
        } else {
            innermost_matches[node.parent as usize]
        });
    }
    let mut nodes: FxHashMap<u32, CallNode> = FxHashMap::default();
    let mut remaining_costs = &stacks.costs[..];
    for run in paths.cost_nodes.chunk_by(|a, b| a == b) {
        let (index, costs) = (run[0], remaining_costs.split_off(..run.len()).unwrap_or_default());
        let owner = innermost_matches[index as usize];
        if owner != PathTree::ROOT {
            let node = nodes.entry(owner).or_insert(CallNode::new(CallTree::ROOT, paths.get_node(owner).function));
            costs.iter().for_each(|cost| node.add_leaf(stacks, cost, owner == index));
        }
    }
    let mut nodes: Vec<_> = nodes.into_iter().collect();
    nodes.sort_unstable_by_key(|&(index, _)| index);
    nodes
}
