//! The predecessors of each instruction in a window of code, from a linear sweep without function boundaries.

use std::ops::Range;

use super::memory::MemoryView;
use super::{PAGE_SIZE, host};

/// The bytes of code on each side of the address of interest.
const WINDOW_RADIUS: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum ControlFlow {
    Next,
    /// A no-op, which is unreachable alignment padding if it has no predecessor.
    Padding,
    /// The marker of an indirect branch target or a function entry.
    LandingPad,
    Branch(u64),
    Jump(u64),
    Call(u64),
    /// A return, an indirect jump or a trap.
    Stop,
}

#[derive(Default)]
pub struct ControlFlowGraph {
    /// The addresses for which the window is wide enough.
    center: Range<u64>,
    /// In address order. A node is an index into this.
    instructions: Vec<(u64, ControlFlow)>,
    /// The target address and source node of each direct branch, jump and call, sorted.
    edges: Vec<(u64, usize)>,
}

impl ControlFlowGraph {
    /// Rebuilds the graph around `ip`, unless it already covers that.
    pub fn cover_address(&mut self, ip: u64, memory: &mut MemoryView) {
        if self.center.contains(&ip) {
            return;
        }
        self.center = ip.saturating_sub(WINDOW_RADIUS / 4)..ip.saturating_add(WINDOW_RADIUS / 4);
        let mut start = ip.saturating_sub(WINDOW_RADIUS);
        if memory.read_prefix(start, &mut [0]).is_empty() {
            start = ip - ip % PAGE_SIZE as u64;
        }
        let mut buffer = [0; 2 * WINDOW_RADIUS as usize];
        // An x86-64 sweep that starts inside an instruction resynchronizes within a few instructions.
        self.instructions = host::scan_control_flow(memory.read_prefix(start, &mut buffer), start);
        self.edges.clear();
        for (node, &(_, flow)) in self.instructions.iter().enumerate() {
            if let ControlFlow::Branch(target) | ControlFlow::Jump(target) | ControlFlow::Call(target) = flow {
                self.edges.push((target, node));
            }
        }
        self.edges.sort_unstable();
    }

    pub fn node_count(&self) -> usize {
        self.instructions.len()
    }

    pub fn find_node(&self, ip: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&ip, |&(address, _)| address).ok()
    }

    pub fn get_address(&self, node: usize) -> u64 {
        self.instructions[node].0
    }

    /// Appends the predecessors of `node` to `nodes`. `None` if control evidently also arrives from elsewhere.
    pub fn append_predecessors(&self, node: usize, nodes: &mut Vec<usize>) -> Option<()> {
        let (address, flow) = self.instructions[node];
        let initial_length = nodes.len();
        let first_edge = self.edges.partition_point(|&(target, _)| target < address);
        for &(_, source) in self.edges[first_edge..].iter().take_while(|&&(target, _)| target == address) {
            if matches!(self.instructions[source].1, ControlFlow::Call(_)) {
                return None;
            }
            nodes.push(source);
        }
        if self.is_reached_by_fall_through(node)? {
            nodes.push(node - 1);
        }
        (nodes.len() > initial_length && flow != ControlFlow::LandingPad).then_some(())
    }

    /// `None` if the answer lies before the window.
    fn is_reached_by_fall_through(&self, node: usize) -> Option<bool> {
        for &(address, flow) in self.instructions[..node].iter().rev() {
            match flow {
                ControlFlow::Padding if self.edges.binary_search_by_key(&address, |edge| edge.0).is_err() => {}
                ControlFlow::Jump(_) | ControlFlow::Stop => return Some(false),
                _ => return Some(true),
            }
        }
        None
    }
}
