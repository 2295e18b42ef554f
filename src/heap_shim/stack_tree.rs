//! Interns call stacks as the nodes of the output file.
//!
//! Recursion can give each allocation its own stack, so a call that is already in the stack is omitted: always within
//! direct recursion, and otherwise once the stack is deep or the tree is large. Every call site still occurs in the
//! stack, so each function's total with its callees stays exact.

use crate::call_sites::CallSite;
use crate::layout::{MAX_NODES, MAX_REGIONS, Node, TRUNCATED_NODE};
use crate::output::Output;
use crate::table::Table;

const MAX_UNFOLDED_DEPTH: usize = 256;
const MAX_UNFOLDED_NODES: usize = MAX_NODES / 8;
/// The remaining nodes are for stacks that consist of one call under `TRUNCATED_NODE`.
const MAX_COMPLETE_NODES: usize = MAX_NODES - MAX_NODES / 16;

/// Zeroes are an empty tree.
pub struct StackTree {
    /// The node for each pair of a parent and a call site.
    children: Table<u32>,
}

impl StackTree {
    /// The node of the stack `parent` followed by `site`.
    #[inline]
    pub fn intern_call(&mut self, parent: u32, site: &CallSite, output: &mut Output) -> u32 {
        let key = (u64::from(parent) * MAX_REGIONS as u64 + u64::from(site.region)) << 32 | u64::from(site.offset);
        self.children.get(key).unwrap_or_else(|| self.add_child(key, parent, site, output))
    }

    #[cold]
    fn add_child(&mut self, key: u64, parent: u32, site: &CallSite, output: &mut Output) -> u32 {
        let return_address = output.regions_mut()[site.region as usize].start + u64::from(site.offset);
        let CallSite { region, function_start, .. } = *site;
        let node = Node { parent, region, return_address, function_start, ..Node::default() };
        let index = if should_fold(&node, output.nodes_mut()) {
            parent
        } else if parent != TRUNCATED_NODE && output.nodes_mut().len() >= MAX_COMPLETE_NODES {
            return self.intern_call(TRUNCATED_NODE, site, output);
        } else {
            output.push_node(node).unwrap_or(TRUNCATED_NODE)
        };
        _ = self.children.insert(key, index);
        index
    }
}

fn should_fold(node: &Node, nodes: &[Node]) -> bool {
    let get_call = |index: u32| (index > TRUNCATED_NODE).then(|| &nodes[index as usize]);
    let callers = core::iter::successors(get_call(node.parent), |caller| get_call(caller.parent));
    let is_same_function = |caller: &&Node| node.function_start != 0 && caller.function_start == node.function_start;
    let is_same_call = |caller: &Node| (caller.region, caller.return_address) == (node.region, node.return_address);
    if nodes.len() > MAX_UNFOLDED_NODES || callers.clone().nth(MAX_UNFOLDED_DEPTH).is_some() {
        callers.into_iter().any(is_same_call)
    } else {
        callers.take_while(is_same_function).any(is_same_call)
    }
}
