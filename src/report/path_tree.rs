//! Stacks merged by function name, and the inclusive cost of each function. With inlined functions there can be
//! millions of paths, so a node is small and has no causes.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::stacks::{FunctionId, SiteId, StackProfile};
use crate::recording::StackId;

/// A function, possibly inlined, under one list of callers.
#[derive(Clone, Copy)]
pub struct PathNode {
    /// Less than the node's own index, except for the root.
    pub parent: u32,
    /// Meaningless for the root.
    pub function: FunctionId,
    /// Includes the callees.
    pub total: u64,
}

pub struct PathTree {
    pub nodes: Vec<PathNode>,
    /// The node of each of `StackProfile::costs`.
    pub cost_nodes: Vec<u32>,
}

/// The cost of a function over all its stacks. A sample counts once, however deep the recursion.
#[derive(Clone, Default)]
pub struct InclusiveCost {
    pub total: u64,
    /// Excludes the functions inlined into it.
    pub self_count: u64,
    /// The part of `total` in which each other function calls it, largest first.
    pub callers: Vec<(FunctionId, u64)>,
}

struct PathBuilder<'s, 'p> {
    stacks: &'s StackProfile<'p>,
    /// Whether a function is omitted below a caller, which is `None` at the root.
    is_omitted: &'s dyn Fn(Option<FunctionId>, FunctionId) -> bool,
    nodes: Vec<PathNode>,
    node_indexes: HashTable<u32>,
}

impl<'s, 'p> PathBuilder<'s, 'p> {
    fn new(stacks: &'s StackProfile<'p>, is_omitted: &'s dyn Fn(Option<FunctionId>, FunctionId) -> bool) -> Self {
        let root = PathNode { parent: PathTree::ROOT, function: FunctionId::TRUNCATED, total: 0 };
        PathBuilder { stacks, is_omitted, nodes: vec![root], node_indexes: HashTable::new() }
    }

    fn enter_function(&mut self, parent: u32, function: FunctionId) -> u32 {
        if (self.is_omitted)((parent != PathTree::ROOT).then(|| self.nodes[parent as usize].function), function) {
            return parent;
        }
        let get_key = |&index: &u32| (self.nodes[index as usize].parent, self.nodes[index as usize].function);
        let (key, next_index) = ((parent, function), self.nodes.len() as u32);
        let compute_hash = |index: &u32| FxBuildHasher.hash_one(get_key(index));
        let entry = self.node_indexes.entry(FxBuildHasher.hash_one(key), |index| get_key(index) == key, compute_hash);
        let index = *entry.or_insert(next_index).get();
        self.nodes.extend((index == next_index).then_some(PathNode { parent, function, total: 0 }));
        index
    }

    fn enter_site(&mut self, parent: u32, site: SiteId) -> u32 {
        let frames = self.stacks.frames.get_frames(site);
        frames.iter().fold(parent, |parent, frame| self.enter_function(parent, frame.function))
    }
}

impl PathTree {
    /// The index of the node whose children are the outermost functions.
    pub const ROOT: u32 = 0;

    /// Direct recursion is one node. With `roots`, which is indexed by `FunctionId`, each stack starts at its outermost
    /// such function.
    pub fn new(stacks: &StackProfile, roots: Option<&[bool]>) -> PathTree {
        PathTree::from_filter(stacks, &|caller, function| match caller {
            Some(caller) => caller == function,
            None => roots.is_some_and(|roots| !roots[function.0 as usize]),
        })
    }

    /// Keeps every frame.
    pub fn from_exact_stacks(stacks: &StackProfile) -> PathTree {
        PathTree::from_filter(stacks, &|_, _| false)
    }

    /// A tree of all stacks, without costs, and the node of each, indexed by `StackId::0`. Direct recursion is one node,
    /// and an empty stack is a truncated one.
    pub fn from_stack_table(stacks: &StackProfile) -> (PathTree, Vec<u32>) {
        let mut builder = PathBuilder::new(stacks, &|caller, function| caller == Some(function));
        let truncated = builder.enter_function(PathTree::ROOT, FunctionId::TRUNCATED);
        let get_empty = |stack| if stack == StackId::ROOT { PathTree::ROOT } else { truncated };
        let mut stack_nodes = stacks.fold_stacks(get_empty, |&parent, site| builder.enter_site(parent, site));
        stack_nodes[StackId::ROOT.0 as usize] = truncated;
        (PathTree { nodes: builder.nodes, cost_nodes: Vec::new() }, stack_nodes)
    }

    fn from_filter(stacks: &StackProfile, is_omitted: &dyn Fn(Option<FunctionId>, FunctionId) -> bool) -> PathTree {
        let mut builder = PathBuilder::new(stacks, is_omitted);
        let mut stack_nodes =
            stacks.fold_stacks(|stack| (stack == StackId::ROOT).then_some(PathTree::ROOT), |_, _| None);
        let (mut pending_calls, mut cost_nodes) = (Vec::new(), Vec::with_capacity(stacks.costs.len()));
        // The leaf and the caller's node of the previous cost, and its own node.
        let mut previous = None;
        for cost in &stacks.costs {
            let mut stack = cost.callers;
            while let Some((parent, site)) = stacks.get_call(stack).filter(|_| stack_nodes[stack.0 as usize].is_none())
            {
                pending_calls.push((stack, site));
                stack = parent;
            }
            let mut index = stack_nodes[stack.0 as usize]
                .unwrap_or_else(|| builder.enter_function(PathTree::ROOT, FunctionId::TRUNCATED));
            while let Some((stack, site)) = pending_calls.pop() {
                index = builder.enter_site(index, site);
                stack_nodes[stack.0 as usize] = Some(index);
            }
            let key = (cost.leaf, index);
            index = match previous {
                Some((previous_key, node)) if previous_key == key => node,
                _ => builder.enter_site(index, stacks.get_leaf(cost).site),
            };
            previous = Some((key, index));
            builder.nodes[index as usize].total = builder.nodes[index as usize].total.saturating_add(cost.count);
            cost_nodes.push(index);
        }
        let mut nodes = builder.nodes;
        for index in (1..nodes.len()).rev() {
            let PathNode { parent, total, .. } = nodes[index];
            nodes[parent as usize].total = nodes[parent as usize].total.saturating_add(total);
        }
        PathTree { nodes, cost_nodes }
    }

    pub fn get_node(&self, index: u32) -> &PathNode {
        &self.nodes[index as usize]
    }

    /// The node at `index` and its callers, innermost first, without the root.
    pub fn iter_path(&self, index: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(index), |&index| Some(self.get_node(index).parent))
            .take_while(|&index| index != PathTree::ROOT)
    }

    /// The cost of each function of `stacks`, indexed by `FunctionId`.
    pub fn summarize_functions(&self, stacks: &StackProfile) -> Vec<InclusiveCost> {
        let mut costs = vec![InclusiveCost::default(); stacks.frames.functions.len()];
        for (cost, &index) in stacks.costs.iter().zip(&self.cost_nodes).filter(|(_, index)| **index != PathTree::ROOT) {
            let self_count = &mut costs[self.get_node(index).function.0 as usize].self_count;
            *self_count = self_count.saturating_add(cost.count);
        }
        // A node adds to a function or an edge only if none of its ancestors is that function or edge.
        let mut function_depths = vec![0u32; costs.len()];
        let mut edges: FxHashMap<(FunctionId, FunctionId), (u32, u64)> = FxHashMap::default();
        self.visit_nodes(|node, is_entering| {
            let update = |depth: &mut u32, total: &mut u64| {
                *total = total.saturating_add(if *depth == 0 { node.total } else { 0 });
                *depth = if is_entering { *depth + 1 } else { *depth - 1 };
            };
            update(&mut function_depths[node.function.0 as usize], &mut costs[node.function.0 as usize].total);
            if node.parent != PathTree::ROOT {
                let (depth, total) = edges.entry((node.function, self.get_node(node.parent).function)).or_default();
                update(depth, total);
            }
        });
        for ((callee, caller), (_, total)) in edges {
            costs[callee.0 as usize].callers.push((caller, total));
        }
        for cost in &mut costs {
            cost.callers.sort_unstable_by_key(|&(caller, total)| (Reverse(total), caller));
        }
        costs
    }

    /// Calls `visit` for each node but the root: with `true` before its descendants, and with `false` after them.
    fn visit_nodes(&self, mut visit: impl FnMut(&PathNode, bool)) {
        // Each node's first unvisited child and next sibling. `ROOT` ends a list.
        let mut links = vec![(PathTree::ROOT, PathTree::ROOT); self.nodes.len()];
        for (node, index) in self.nodes.iter().zip(0..).skip(1) {
            links[index as usize].1 = std::mem::replace(&mut links[node.parent as usize].0, index);
        }
        let mut index = PathTree::ROOT;
        loop {
            match links[index as usize].0 {
                PathTree::ROOT if index == PathTree::ROOT => return,
                PathTree::ROOT => {
                    visit(self.get_node(index), false);
                    index = self.get_node(index).parent;
                }
                child => {
                    links[index as usize].0 = links[child as usize].1;
                    visit(self.get_node(child), true);
                    index = child;
                }
            }
        }
    }
}
