//! The call trees of both sides, merged by function.

use rustc_hash::FxHashMap;

use super::inclusive::compute_keys;
use super::noise::NoiseModel;
use crate::report::{CallTree, FunctionId, NamePattern, StackProfile};

pub struct CallTreeDiff {
    /// The first node is the root.
    pub nodes: Vec<CallNodeDiff>,
    /// Each function's ID in A's and in B's `StackProfile`.
    pub functions: Vec<[Option<FunctionId>; 2]>,
}

pub struct CallNodeDiff {
    /// Less than the node's own index, except for the root.
    pub parent: usize,
    /// An index into `CallTreeDiff::functions`, which is meaningless for the root.
    pub function: usize,
    /// The mean cost per run in A and in B, with callees.
    pub costs: [f64; 2],
    /// Whether the costs differ by more than noise.
    pub is_significant: bool,
}

impl CallTreeDiff {
    /// With `roots`, stacks start at the functions that it matches.
    pub(super) fn new(stacks: &[StackProfile; 2], roots: Option<&NamePattern>, noise: NoiseModel) -> CallTreeDiff {
        let (mut functions, mut function_indexes) = (Vec::new(), FxHashMap::default());
        // The parent and function of each node, and its counts.
        let (mut nodes, mut node_indexes) = (vec![((0, 0), [0u64; 2])], FxHashMap::default());
        for (side, (stacks, keys)) in stacks.iter().zip(compute_keys(stacks)).enumerate() {
            let intern_function = |(key, id)| {
                let index = *function_indexes.entry(key).or_insert_with(|| {
                    functions.push([None; 2]);
                    functions.len() - 1
                });
                functions[index][side].get_or_insert(FunctionId(id));
                index
            };
            let merged_functions: Vec<usize> = keys.into_iter().zip(0..).map(intern_function).collect();
            let matches = roots.map(|pattern| stacks.match_functions(|name| pattern.matches_name(name)));
            let tree = CallTree::from_roots(stacks, matches.as_deref());
            nodes[0].1[side] = tree.get_node(CallTree::ROOT).total;
            let mut merged_nodes = vec![0];
            for node in &tree.nodes[1..] {
                let key = (merged_nodes[node.parent as usize], merged_functions[node.function.0 as usize]);
                let index = *node_indexes.entry(key).or_insert_with(|| {
                    nodes.push((key, [0; 2]));
                    nodes.len() - 1
                });
                nodes[index].1[side] = nodes[index].1[side].saturating_add(node.total);
                merged_nodes.push(index);
            }
        }
        let compare_node = |((parent, function), counts)| {
            let (costs, is_significant) = noise.compare_counts(counts);
            CallNodeDiff { parent, function, costs, is_significant }
        };
        CallTreeDiff { nodes: nodes.into_iter().map(compare_node).collect(), functions }
    }
}
