//! The control-flow graph of a batch: one node per instruction, and edges with their probabilities.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::context::{AttributionContext, FunctionSamples, slice_samples};
use super::transitions::{Jump, Transitions};
use crate::cpu::{CoreParameters, OperationCost};
use crate::isa::{ControlFlow, DecodedInstruction, Instruction, Isa, OperationClass};
use crate::recording::{CodeAddress, EventRole, InstructionStatistics, SampleCounts};

/// The number of instructions that `mean_sample_count` averages.
const SAMPLE_WINDOW: usize = 4;
/// The sample count assumed for an unsampled instruction.
pub const BASE_SAMPLE_COUNT: f32 = 0.05;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Access {
    #[default]
    None,
    /// The stack or a global, which are almost always cached.
    StackOrGlobal,
    Load,
    Store,
}

#[derive(Clone, Copy)]
pub struct Node<'r> {
    pub instruction: &'r Instruction,
    pub library: u32,
    pub flow: ControlFlow,
    /// The index of the target of `flow`.
    target: Option<u32>,
    /// An index into `Graph::decoded`.
    decoded_index: u32,
    pub op: OperationClass,
    pub access: Access,
    /// Whether the next node is the next instruction in memory.
    pub is_contiguous: bool,
    pub statistics: Option<&'r InstructionStatistics>,
    /// The main event's samples at this address.
    pub sample_count: f32,
    /// The execution count, relative to other nodes.
    pub execution_count: f32,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    /// The fraction of the executions of `from` that take this edge.
    pub probability: f32,
    /// The fraction of the mispredicts of `from` that take this edge.
    pub mispredict_probability: f32,
}

pub struct Graph<'r> {
    pub context: &'r AttributionContext<'r>,
    batch: &'r [FunctionSamples<'r>],
    /// Sorted by address.
    pub nodes: Vec<Node<'r>>,
    /// Sorted by `from`.
    pub edges: Vec<Edge>,
    /// The index of the first edge of each node, and then the number of edges.
    edge_offsets: Vec<u32>,
    /// `edges`, weighted by executions and by mispredicts.
    pub transitions: Transitions,
    pub mispredict_transitions: Transitions,
    /// The recording's samples, by node.
    pub sampled_counts: Vec<SampleCounts>,
    /// The effects of the distinct instructions.
    decoded: Vec<DecodedInstruction>,
    /// The node range of each function in `batch`.
    pub functions: Vec<Range<usize>>,
}

impl<'r> Node<'r> {
    /// Appends the effects of `instruction` to `decoded`.
    fn new(
        instruction: &'r Instruction,
        library: u32,
        isa: Option<Isa>,
        decoded: &mut Vec<DecodedInstruction>,
    ) -> Node<'r> {
        let effects @ DecodedInstruction { control_flow: flow, class: op, loads, address, .. } =
            isa.map(|isa| isa.decode(instruction)).unwrap_or_default();
        decoded.push(effects);
        let stack_pointer = isa.map(Isa::stack_pointer);
        let access = match address {
            None => Access::None,
            Some(address) if address.index.is_none() && (address.base.is_none() || address.base == stack_pointer) => {
                Access::StackOrGlobal
            }
            Some(_) if loads => Access::Load,
            Some(_) => Access::Store,
        };
        Node {
            instruction,
            library,
            flow,
            target: None,
            decoded_index: decoded.len() as u32 - 1,
            op,
            access,
            is_contiguous: false,
            statistics: None,
            sample_count: 0.0,
            execution_count: 0.0,
        }
    }

    pub fn code_address(&self) -> CodeAddress {
        CodeAddress { library: self.library, address: self.instruction.address }
    }

    /// The statistics, if the instruction was traced.
    pub fn trace_statistics(&self) -> Option<&'r InstructionStatistics> {
        self.statistics.filter(|statistics| statistics.executions > 0)
    }

    /// Whether it was traced by a version that distinguishes the kinds of stall.
    pub fn has_kind_statistics(&self) -> bool {
        self.statistics.is_some_and(|statistics| statistics.trace_count > 0)
    }

    pub fn is_atomic(&self) -> bool {
        matches!(self.op, OperationClass::Atomic | OperationClass::Fence)
    }

    /// Whether it is a division or a serializing instruction.
    pub fn is_slow_operation(&self) -> bool {
        use OperationClass::{Div, FloatDiv, Serializing, Spin, SystemCall};
        matches!(self.op, Div | FloatDiv | Serializing | Spin | SystemCall)
    }

    /// Whether it accesses one variable.
    pub fn has_fixed_address(&self) -> bool {
        self.access == Access::StackOrGlobal || self.statistics.is_some_and(|statistics| statistics.footprint <= 8)
    }

    pub fn traced_count(&self) -> u64 {
        self.trace_statistics().map_or(0, |statistics| statistics.traced_count)
    }
}

impl<'r> Graph<'r> {
    /// A graph without edges or execution counts, which `flow_estimation::build_graph` adds.
    pub fn new(context: &'r AttributionContext<'r>, batch: &'r [FunctionSamples<'r>]) -> Graph<'r> {
        let node_count = batch.iter().map(|entry| entry.function.instructions.len()).sum();
        let mut graph = Graph {
            context,
            batch,
            nodes: Vec::with_capacity(node_count),
            edges: Vec::new(),
            edge_offsets: vec![0; node_count + 1],
            transitions: Transitions::default(),
            mispredict_transitions: Transitions::default(),
            sampled_counts: Vec::new(),
            decoded: Vec::with_capacity(node_count),
            functions: Vec::new(),
        };
        let mut decoded_nodes = HashTable::with_capacity(node_count / 2);
        batch.iter().for_each(|entry| graph.add_nodes(entry, &mut decoded_nodes));
        (0..batch.len()).for_each(|index| graph.link_nodes(index));
        let mut sampled_counts = vec![SampleCounts::default(); node_count];
        graph.visit_samples(|entry| entry.samples, |node, counts| sampled_counts[node] = *counts);
        graph.sampled_counts = sampled_counts;
        let sample_count = graph.collect_role_samples(EventRole::Main);
        graph.nodes.iter_mut().zip(sample_count).for_each(|(node, sample_count)| node.sample_count = sample_count);
        graph
    }

    /// `edges` must be sorted by `from`.
    pub fn set_edges(&mut self, edges: Vec<Edge>) {
        edges.iter().for_each(|edge| self.edge_offsets[edge.from as usize + 1] += 1);
        (1..self.edge_offsets.len()).for_each(|node| self.edge_offsets[node] += self.edge_offsets[node - 1]);
        let build_transitions = |get_probability: fn(&Edge) -> f32| {
            let jumps =
                edges.iter().map(|edge| Jump { from: edge.from, to: edge.to, probability: get_probability(edge) });
            Transitions::new(self.nodes.len(), jumps)
        };
        (self.transitions, self.mispredict_transitions) =
            (build_transitions(|edge| edge.probability), build_transitions(|edge| edge.mispredict_probability));
        self.edges = edges;
    }

    /// The counts of `role` by node, as multiples of the main event's period.
    pub fn collect_role_samples(&self, role: EventRole) -> Vec<f32> {
        self.sampled_counts.iter().map(|counts| self.convert_to_samples(counts[role])).collect()
    }

    /// The part of `collect_role_samples` that the hardware marked as precise.
    pub fn collect_precise_samples(&self, role: EventRole) -> Vec<f32> {
        let mut values = vec![0.0; self.nodes.len()];
        self.visit_samples(
            |entry| slice_samples(&self.context.recording.precise_samples, entry.start, entry.end()),
            |node, counts| values[node] = self.convert_to_samples(counts[role]),
        );
        values
    }

    fn convert_to_samples(&self, count: u64) -> f32 {
        if count == 0 { 0.0 } else { (count as f64 / self.context.period) as f32 }
    }

    fn visit_samples(
        &self,
        get_samples: impl Fn(&FunctionSamples<'r>) -> &'r [(CodeAddress, SampleCounts)],
        mut visit: impl FnMut(usize, &SampleCounts),
    ) {
        for (entry, nodes) in self.batch.iter().zip(&self.functions) {
            let mut code = entry.function.instructions.iter().zip(nodes.clone()).peekable();
            for (address, counts) in get_samples(entry) {
                while code.next_if(|(instruction, _)| instruction.address < address.address).is_some() {}
                code.next_if(|(instruction, _)| instruction.address == address.address)
                    .into_iter()
                    .for_each(|(_, node)| visit(node, counts));
            }
        }
    }

    pub fn isa(&self, node: usize) -> Option<Isa> {
        self.context.recording.libraries[self.nodes[node].library as usize].isa
    }

    #[inline]
    pub fn effects(&self, node: usize) -> DecodedInstruction {
        self.decoded[self.nodes[node].decoded_index as usize]
    }

    pub fn parameters(&self) -> &'r CoreParameters {
        self.context.recording.metadata.core_parameters()
    }

    pub fn get_operation_cost(&self, node: usize) -> OperationCost {
        self.parameters().get_operation_cost(&self.effects(node))
    }

    pub fn edges_from(&self, node: usize) -> &[Edge] {
        &self.edges[self.edge_offsets[node] as usize..self.edge_offsets[node + 1] as usize]
    }

    /// Most instructions repeat, and are copied from `decoded_nodes`: the hashes and indexes of the distinct nodes that
    /// do not depend on their address.
    fn add_nodes(&mut self, entry: &FunctionSamples<'r>, decoded_nodes: &mut HashTable<(u64, usize)>) {
        let (code, library, first) = (&entry.function.instructions, entry.start.library, self.nodes.len());
        for (index, instruction) in code.iter().enumerate() {
            let Instruction { bytes, text, .. } = instruction;
            let hash = FxBuildHasher.hash_one(if bytes.is_empty() { text.as_bytes() } else { bytes });
            let is_equal = |node: &Node| {
                node.library == library && node.instruction.bytes == *bytes && node.instruction.text == *text
            };
            let node = match decoded_nodes.find(hash, |&(other, node)| other == hash && is_equal(&self.nodes[node])) {
                Some(&(_, node)) => self.nodes[node],
                None => {
                    let node = Node::new(instruction, library, entry.library.isa, &mut self.decoded);
                    if node.flow.target().is_none() {
                        decoded_nodes.insert_unique(hash, (hash, self.nodes.len()), |&(hash, _)| hash);
                    }
                    node
                }
            };
            let is_contiguous =
                code.get(index + 1).is_some_and(|next| !instruction.has_gap_before(next, entry.library.isa));
            self.nodes.push(Node { instruction, is_contiguous, ..node });
        }
        self.functions.push(first..self.nodes.len());
    }

    /// Sets the targets and statistics of the nodes of the function at `index`.
    fn link_nodes(&mut self, index: usize) {
        let entry = self.batch[index];
        for node in self.functions[index].clone() {
            let Some(address) = self.nodes[node].flow.target().map(|addr| CodeAddress { address: addr, ..entry.start })
            else {
                continue;
            };
            self.nodes[node].target = self
                .find_node_in_function(index, address)
                .or_else(|| self.find_node(address))
                .map(|target| target as u32);
        }
        for (&address, statistics) in
            self.context.trace_statistics.instructions.range(entry.start..entry.end().max(entry.start))
        {
            self.find_node_in_function(index, address)
                .into_iter()
                .for_each(|node| self.nodes[node].statistics = Some(statistics));
        }
    }

    pub fn find_node(&self, address: CodeAddress) -> Option<usize> {
        let index = self.batch.partition_point(|entry| entry.start <= address).checked_sub(1)?;
        self.find_node_in_function(index, address)
    }

    fn find_node_in_function(&self, index: usize, address: CodeAddress) -> Option<usize> {
        let entry = Some(&self.batch[index]).filter(|entry| (entry.start..entry.end()).contains(&address))?;
        let offset = entry
            .function
            .instructions
            .binary_search_by_key(&address.address, |instruction| instruction.address)
            .ok()?;
        Some(self.functions[index].start + offset)
    }

    pub fn next(&self, node: usize) -> Option<usize> {
        self.nodes[node].is_contiguous.then_some(node + 1)
    }

    pub fn target(&self, node: usize) -> Option<usize> {
        self.nodes[node].target.map(|target| target as usize)
    }

    /// The mean sample count of the first `SAMPLE_WINDOW` instructions from `start`.
    pub fn mean_sample_count(&self, start: Option<usize>) -> f32 {
        let step = |&node: &usize| match self.nodes[node].flow {
            ControlFlow::FallThrough | ControlFlow::Call(_) | ControlFlow::IndirectCall => self.next(node),
            ControlFlow::Jump(_) => self.target(node),
            _ => None,
        };
        let window = std::iter::successors(start, step).take(SAMPLE_WINDOW);
        let (sum, len) = window.fold((0.0, 0), |(sum, len), node| (sum + self.nodes[node].sample_count, len + 1));
        sum / len.max(1) as f32 + BASE_SAMPLE_COUNT
    }
}

pub fn compute_fraction(numerator: u64, denominator: u64) -> f32 {
    (numerator as f32 / denominator.max(1) as f32).min(1.0)
}
