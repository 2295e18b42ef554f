//! Interns stacks while samples arrive, and recognizes their roots by name at the end.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::recording::{CodeAddress, Library, StackId, StackNode, StackTable};

/// The limit on distinct stacks, counting each prefix. A new stack beyond it is recorded as truncated.
pub const MAX_STACK_NODES: usize = 1_000_000;
/// The functions in which C libraries and runtimes start a thread. Some have no unwind table that marks them as
/// outermost, and a chain of frame pointers ends in others.
const ROOT_FUNCTIONS: [&str; 15] = [
    "_start",
    "_start_c",
    "_start_main",
    "_dl_start_user",
    "__libc_start_main",
    "__libc_start_call_main",
    "__libc_init",
    "start_thread",
    "__start_thread",
    "__clone",
    "__dl__start",
    "RtlUserThreadStart",
    "runtime.clone.abi0",
    "runtime.goexit",
    "runtime.goexit.abi0",
];

#[derive(Default)]
pub struct StackInterner {
    pub table: StackTable,
    pub is_limit_reached: bool,
    /// Indexes into `table.nodes`.
    node_indexes: HashTable<u32>,
    /// The nodes of the previous stack, outermost first. Consecutive stacks share most of them.
    previous_path: Vec<(StackNode, StackId)>,
}

impl StackInterner {
    /// Appends `callers`, innermost first, to `root`.
    pub fn intern_stack(&mut self, root: StackId, callers: &[CodeAddress]) -> StackId {
        let mut parent = root;
        for (depth, &address) in callers.iter().rev().enumerate() {
            let node = StackNode { parent, address };
            if self.previous_path.get(depth).is_none_or(|&(previous, _)| previous != node) {
                let Some(stack) = self.intern_node(node) else { return StackId::TRUNCATED };
                self.previous_path.truncate(depth);
                self.previous_path.push((node, stack));
            }
            parent = self.previous_path[depth].1;
        }
        parent
    }

    /// `None` at `MAX_STACK_NODES`.
    pub fn intern_node(&mut self, node: StackNode) -> Option<StackId> {
        let (nodes, hash) = (&mut self.table.nodes, FxBuildHasher.hash_one(node));
        if let Some(&index) = self.node_indexes.find(hash, |&index| nodes[index as usize] == node) {
            return Some(StackId::from_node_index(index as usize));
        }
        if nodes.len() == MAX_STACK_NODES {
            self.is_limit_reached = true;
            return None;
        }
        nodes.push(node);
        let index = nodes.len() - 1;
        self.node_indexes.insert_unique(hash, index as u32, |&index| FxBuildHasher.hash_one(nodes[index as usize]));
        Some(StackId::from_node_index(index))
    }
}

/// Marks a truncated stack as complete if its outermost function is one of `ROOT_FUNCTIONS` or calls `main`.
pub fn mark_named_roots(stacks: &mut StackTable, libraries: &[Library]) {
    let find_name = |CodeAddress { library, address }| {
        libraries[library as usize].find_function_and_frame(address).map_or("", |(name, ..)| name)
    };
    for index in 0..stacks.nodes.len() {
        let StackNode { parent, address } = stacks.nodes[index];
        match parent.node_index() {
            None if ROOT_FUNCTIONS.contains(&find_name(address)) => stacks.nodes[index].parent = StackId::ROOT,
            Some(outer) if stacks.nodes[outer].parent == StackId::TRUNCATED && find_name(address) == "main" => {
                stacks.nodes[outer].parent = StackId::ROOT;
            }
            _ => {}
        }
    }
}
