//! Static analysis of hot loops that were not traced.

use rustc_hash::FxHashMap;

use super::graph::{Access, Graph};
use crate::isa::{ControlFlow, DecodedInstruction, OperationClass, RegisterSet};
use crate::recording::{EventRole, InstructionStatistics, TraceStatistics};
use crate::simulator::{Simulator, TraceContext, TraceStep};

/// With fewer traced executions of an instruction, the trace was too short to characterise its loop.
pub const MIN_TRACED_COUNT: u64 = 16;
/// Limits the steps of the search and the simulation, over all loops of a batch.
const MAX_TOTAL_STEPS: usize = 400_000;
/// The typical cost of searching for one loop.
const SEARCH_STEPS: usize = 100;
const MAX_LOOP_LENGTH: usize = 1000;
const MIN_SAMPLE_COUNT: f32 = 2.0;
const MIN_SAMPLE_FRACTION: f64 = 0.0005;
const SIMULATED_STEP_COUNT: usize = 500;

/// Statistics by node, from simulating the most probable path around each hot loop.
pub fn simulate_hot_loops(graph: &Graph) -> FxHashMap<usize, InstructionStatistics> {
    let min_samples = MIN_SAMPLE_COUNT
        .max((MIN_SAMPLE_FRACTION * graph.context.totals[EventRole::Main] as f64 / graph.context.period) as f32);
    let is_candidate = |&node: &usize| {
        graph.nodes[node].sample_count >= min_samples && graph.nodes[node].traced_count() < MIN_TRACED_COUNT
    };
    let mut hot: Vec<usize> = (0..graph.nodes.len()).filter(is_candidate).collect();
    hot.sort_by(|&a, &b| graph.nodes[b].sample_count.total_cmp(&graph.nodes[a].sample_count));
    let (mut loop_statistics, mut simulator) = (FxHashMap::default(), None);
    let mut step_count = 0;
    for start in hot {
        if step_count > MAX_TOTAL_STEPS {
            break;
        }
        if loop_statistics.contains_key(&start) {
            continue;
        }
        step_count += SEARCH_STEPS;
        let Some((isa, loop_path)) = graph.isa(start).zip(find_loop_path(graph, start)) else {
            continue;
        };
        let simulator = simulator.get_or_insert_with(|| Simulator::new(isa, graph.parameters()));
        let effects: Vec<_> = loop_path.iter().map(|&node| graph.effects(node)).collect();
        let written_registers = effects
            .iter()
            .fold(RegisterSet::default(), |all, effects| all | effects.written_registers | effects.writeback_registers);
        let steps = loop_path.iter().zip(&effects).map(|(&node, effects)| {
            let len = graph
                .nodes
                .get(node + 1)
                .map_or(0, |next| next.instruction.address.wrapping_sub(graph.nodes[node].instruction.address));
            // A loop-invariant address can carry a dependency through memory, so it gets a distinct synthetic value.
            let invariant_address = effects
                .address
                .filter(|address| address.registers().iter().all(|register| !written_registers.contains(register)));
            let address = invariant_address.map_or(0, |operand| {
                (operand.registers().0 as u64 + 1).wrapping_mul(0x1_0440).wrapping_add_signed(operand.offset)
            });
            let decode = || DecodedInstruction { length: len as u8, ..*effects };
            let instruction_index = simulator.intern_instruction(graph.nodes[node].code_address(), decode);
            TraceStep { instruction_index, address, ..TraceStep::default() }
        });
        let steps: Vec<TraceStep> = steps.collect::<Vec<_>>().repeat((SIMULATED_STEP_COUNT / loop_path.len()).max(8));
        step_count += steps.len();
        let mut statistics = TraceStatistics::default();
        simulator.simulate_trace(&steps, &TraceContext::default());
        simulator.move_statistics(&mut statistics, |_| true);
        for node in loop_path {
            loop_statistics.entry(node).or_insert(statistics.instructions[&graph.nodes[node].code_address()]);
        }
    }
    loop_statistics
}

/// The most probable path from `start`, if it returns to `start`.
fn find_loop_path(graph: &Graph, start: usize) -> Option<Vec<usize>> {
    let mut path = vec![start];
    while path.len() <= MAX_LOOP_LENGTH {
        let node = path[path.len() - 1];
        // The effects of an unresolved call are unknown.
        if matches!(graph.nodes[node].flow, ControlFlow::IndirectCall) {
            return None;
        }
        let next = graph.edges_from(node).iter().max_by(|a, b| a.probability.total_cmp(&b.probability))?.to as usize;
        if next == start {
            return Some(path);
        }
        let is_other_loop = next == path[path.len() / 2];
        if is_other_loop || matches!(graph.nodes[node].flow, ControlFlow::Call(_)) && next == node + 1 {
            return None;
        }
        path.push(next);
    }
    None
}

/// Whether `node` is in a loop that advances its address by a stride, which a prefetcher can follow.
pub fn is_strided(graph: &Graph, node: usize) -> bool {
    let (Some(loop_path), Some(address)) = (find_loop_path(graph, node), graph.effects(node).address) else {
        return false;
    };
    let mut live_registers = address.registers();
    for &earlier in loop_path.iter().rev().cycle().take(2 * loop_path.len()) {
        let effects = graph.effects(earlier);
        if effects.written_registers.0 & live_registers.0 != 0 {
            if graph.nodes[earlier].access == Access::Load
                || !matches!(effects.class, OperationClass::Alu | OperationClass::Move | OperationClass::Nop)
            {
                return false;
            }
            live_registers = RegisterSet(live_registers.0 & !effects.written_registers.0) | effects.read_registers;
        }
    }
    true
}
