//! Call stacks, stored as a prefix tree of call sites.

use super::CodeAddress;

/// A list of call sites: a node of a `StackTable`, or one of the two empty stacks in which every list ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(pub u32);

impl StackId {
    /// The empty stack at which a thread starts.
    pub const ROOT: StackId = StackId(0);
    /// The marker for outer frames that are unknown.
    pub const TRUNCATED: StackId = StackId(1);
    const FIRST_NODE: u32 = 2;

    /// The index into `StackTable::nodes`, or `None` for `ROOT` and `TRUNCATED`.
    pub fn node_index(self) -> Option<usize> {
        self.0.checked_sub(StackId::FIRST_NODE).map(|index| index as usize)
    }

    pub fn from_node_index(index: usize) -> StackId {
        StackId(index as u32 + StackId::FIRST_NODE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackNode {
    /// The stack of the function that contains `address`. Always less than this node's ID.
    pub parent: StackId,
    /// The last byte of the call instruction, or the first byte of the instruction that a signal interrupted.
    pub address: CodeAddress,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackTable {
    pub nodes: Vec<StackNode>,
}

impl StackTable {
    /// The innermost call of `stack`, or `None` for `ROOT` and `TRUNCATED`.
    pub fn get_node(&self, stack: StackId) -> Option<StackNode> {
        Some(self.nodes[stack.node_index()?])
    }

    /// The call sites of `stack`, innermost first.
    pub fn iter_addresses(&self, stack: StackId) -> impl Iterator<Item = CodeAddress> {
        self.iter_nodes(stack).map(|node| node.address)
    }

    pub fn is_truncated(&self, stack: StackId) -> bool {
        self.iter_nodes(stack).last().map_or(stack, |node| node.parent) == StackId::TRUNCATED
    }

    fn iter_nodes(&self, stack: StackId) -> impl Iterator<Item = StackNode> {
        std::iter::successors(self.get_node(stack), |node| self.get_node(node.parent))
    }

    /// Appends `addresses`, outermost first, to `parent`. `SampleTable::normalize` removes the duplicate nodes.
    pub fn push_calls(&mut self, parent: StackId, addresses: impl IntoIterator<Item = CodeAddress>) -> StackId {
        addresses.into_iter().fold(parent, |parent, address| {
            self.nodes.push(StackNode { parent, address });
            StackId::from_node_index(self.nodes.len() - 1)
        })
    }

    /// Appends the nodes of `other`, and returns the function from their old IDs to their new ones.
    pub(super) fn append_table(&mut self, other: StackTable) -> impl Fn(StackId) -> StackId + Copy + use<> {
        let node_count = self.nodes.len();
        let shift_stack = move |stack: StackId| {
            stack.node_index().map_or(stack, |index| StackId::from_node_index(index + node_count))
        };
        self.nodes.extend(other.nodes.into_iter().map(|node| StackNode { parent: shift_stack(node.parent), ..node }));
        shift_stack
    }

    /// Computes one value for each stack from that of its parent, and returns them indexed by `StackId::0`.
    pub fn fold_stacks<T>(&self, root: T, truncated: T, mut extend: impl FnMut(&T, CodeAddress) -> T) -> Vec<T> {
        let mut values = vec![root, truncated];
        values.reserve_exact(self.nodes.len());
        for node in &self.nodes {
            values.push(extend(&values[node.parent.0 as usize], node.address));
        }
        values
    }

    /// Keeps one copy of each of the `used` stacks, ordered by depth, parent and address, so that equal sets of stacks
    /// give equal tables. Returns the new ID of each used stack, indexed by its old `StackId::0`.
    pub(super) fn normalize(&mut self, used: impl Iterator<Item = StackId>) -> Vec<StackId> {
        let depths = self.fold_stacks(0u32, 0, |depth, _| depth + 1);
        let mut is_used = vec![false; depths.len()];
        let mut order = Vec::new();
        for mut stack in used {
            while let Some(node) = self.get_node(stack)
                && !std::mem::replace(&mut is_used[stack.0 as usize], true)
            {
                order.push((node, stack));
                stack = node.parent;
            }
        }
        let get_depth = |&(_, stack): &(StackNode, StackId)| depths[stack.0 as usize];
        order.sort_unstable_by_key(get_depth);
        let mut new_ids = vec![StackId::TRUNCATED; depths.len()];
        new_ids[StackId::ROOT.0 as usize] = StackId::ROOT;
        self.nodes.clear();
        for level in order.chunk_by_mut(|a, b| get_depth(a) == get_depth(b)) {
            level.iter_mut().for_each(|(node, _)| node.parent = new_ids[node.parent.0 as usize]);
            level.sort_unstable();
            for &(node, old_id) in &*level {
                if self.nodes.last() != Some(&node) {
                    self.nodes.push(node);
                }
                new_ids[old_id.0 as usize] = StackId::from_node_index(self.nodes.len() - 1);
            }
        }
        new_ids
    }
}
