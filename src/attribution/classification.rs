//! Gives a row its kind, its metrics and its confidence.

use super::cost_model::CostModel;
use super::diagnosis::{ChainLink, Confidence, Diagnosis, Metrics};
use super::graph::{Node, compute_fraction};
use super::loops::MIN_TRACED_COUNT;
use super::memory_metrics;
use super::model_fit::{MAX_AGREEING_SLOWDOWN, ModelFit};
use crate::isa::{ControlFlow, OperationClass, RegisterId};
use crate::recording::{Cause, InstructionStatistics, StallKind};

/// The minimums for high confidence: samples, executions in paused traces, and the cause's fraction of the row.
const HIGH_CONFIDENCE_SAMPLES: f32 = 15.0;
const HIGH_CONFIDENCE_EXECUTIONS: u64 = 100;
const HIGH_CONFIDENCE_FRACTION: f32 = 0.7;

/// The dominant cause of a node, and the support for it.
pub struct RowEvidence {
    pub node: usize,
    pub cause: Cause,
    pub samples: f32,
    /// The fraction of `samples` that has `cause`.
    pub cause_fraction: f32,
    /// If a counter identified the cause: its event count at this node, and whether the events were precise.
    pub events: Option<(u64, bool)>,
    /// Whether counters ruled out the other causes.
    pub has_counters: bool,
}

/// The diagnosis of a row, and the fraction of its count that removing the stall would save.
pub fn classify_row(cost_model: &CostModel, fit: &ModelFit, row: &RowEvidence) -> (Diagnosis, f32) {
    let (graph, node) = (cost_model.graph, &cost_model.graph.nodes[row.node]);
    let traced = node.trace_statistics().filter(|statistics| statistics.traced_count >= MIN_TRACED_COUNT);
    let slowdown = fit.loop_slowdowns.get(&row.node).copied();
    let (kind, metrics, removable_fraction) = match row.cause {
        Cause::Mem => memory_metrics::classify_access(graph, row.node, row.samples >= HIGH_CONFIDENCE_SAMPLES),
        Cause::Branch => (select_branch_kind(node), describe_branch(cost_model, traced), 1.0),
        Cause::Dep => {
            let (kind, metrics) = classify_dependency(cost_model, row.node);
            (kind, metrics, 1.0)
        }
        Cause::Fe if row.events.is_some() => (StallKind::Fetch, Metrics::None, 1.0),
        Cause::Fe => (StallKind::Fetch, Metrics::Fetch { code_size: graph.context.code_bytes }, 1.0),
        Cause::Busy => (StallKind::Throughput, describe_work(cost_model, row, slowdown), 0.0),
        Cause::Kernel | Cause::Unknown => match (fit.peak_ratios.get(&row.node), slowdown) {
            // A peak may only mark where an earlier delay surfaces, so it promises no saving.
            (Some(&factor), _) => (StallKind::Unknown, Metrics::Peak { factor }, 0.0),
            (None, Some(factor)) => (StallKind::Unknown, Metrics::Slowdown { factor }, 1.0),
            (None, None) => (StallKind::Unknown, Metrics::None, 0.0),
        },
    };
    let confidence = rate_confidence(node, row, kind, metrics != Metrics::None, slowdown);
    let mut diagnosis = Diagnosis::new(kind, confidence).with_metrics(metrics);
    diagnosis.event_count = row.events.and_then(|(count, _)| count.try_into().ok());
    (diagnosis, row.cause_fraction * removable_fraction)
}

fn rate_confidence(
    node: &Node,
    row: &RowEvidence,
    kind: StallKind,
    is_observed: bool,
    slowdown: Option<f32>,
) -> Confidence {
    let is_significant = row.samples >= HIGH_CONFIDENCE_SAMPLES && row.cause_fraction >= HIGH_CONFIDENCE_FRACTION;
    // Samples alone can give a cause to an instruction whose traces show none.
    let is_confirmed = node.trace_statistics().is_some_and(|traced| match row.cause {
        Cause::Mem => traced.memory_stall_cycles > traced.execution_cycles,
        Cause::Branch => traced.mispredict_cycles > traced.execution_cycles,
        Cause::Busy => slowdown.is_some_and(|slowdown| slowdown <= MAX_AGREEING_SLOWDOWN),
        _ => true,
    });
    let paused_count =
        node.trace_statistics().map_or(0, |traced| traced.traced_count.saturating_sub(traced.unpaused_count));
    let is_known_from_code = matches!(kind, StallKind::Atomic | StallKind::Divide | StallKind::Serialize);
    match row.events {
        _ if kind == StallKind::Unknown && is_observed => Confidence::Medium,
        _ if kind == StallKind::Unknown => Confidence::Low,
        Some((_, is_precise)) if is_significant && (is_precise || is_observed) => Confidence::High,
        Some(_) => Confidence::Medium,
        None if is_observed && is_significant && is_confirmed && paused_count >= HIGH_CONFIDENCE_EXECUTIONS => {
            Confidence::High
        }
        None if is_observed && (node.traced_count() >= MIN_TRACED_COUNT || row.cause == Cause::Fe) => {
            Confidence::Medium
        }
        None if is_significant && (is_known_from_code || is_observed && row.cause == Cause::Mem) => Confidence::Medium,
        None if row.has_counters || slowdown.is_some() && row.cause == Cause::Busy => Confidence::Medium,
        None => Confidence::Low,
    }
}

fn select_branch_kind(node: &Node) -> StallKind {
    match node.flow {
        ControlFlow::Return => StallKind::Return,
        ControlFlow::IndirectCall | ControlFlow::IndirectJump => StallKind::Target,
        _ => StallKind::Direction,
    }
}

fn describe_branch(cost_model: &CostModel, traced: Option<&InstructionStatistics>) -> Metrics {
    traced.filter(|traced| traced.mispredicts > 0).map_or(Metrics::None, |traced| Metrics::Mispredict {
        rate: compute_fraction(traced.mispredicts, traced.executions),
        return_stack_depth: cost_model.graph.parameters().return_stack_depth,
    })
}

fn classify_dependency(cost_model: &CostModel, index: usize) -> (StallKind, Metrics) {
    let (graph, node) = (cost_model.graph, &cost_model.graph.nodes[index]);
    let describe_operation = || Metrics::Operation { class: node.op, cycles: graph.get_operation_cost(index).latency };
    let with_assists = node
        .trace_statistics()
        .filter(|traced| traced.assists > 0 && traced.slow_operation_cycles >= traced.chain_latency_cycles);
    match (node.op, with_assists) {
        (_, Some(traced)) => {
            let rate = compute_fraction(traced.assists, traced.executions);
            (StallKind::Denormal, Metrics::Denormal { rate, cycles: graph.parameters().penalties.denormal })
        }
        (OperationClass::Div | OperationClass::FloatDiv, _) => (StallKind::Divide, describe_operation()),
        (OperationClass::Serializing | OperationClass::Spin | OperationClass::SystemCall, _) => {
            (StallKind::Serialize, describe_operation())
        }
        _ => (StallKind::Chain, describe_chain(cost_model, index)),
    }
}

fn describe_chain(cost_model: &CostModel, node: usize) -> Metrics {
    let Some(statistics) = cost_model.timing_statistics(node).filter(|statistics| statistics.chain_latency_cycles > 0)
    else {
        return Metrics::None;
    };
    let (graph, decoded) = (cost_model.graph, cost_model.graph.effects(node));
    let register = decoded.written_registers.iter().find(|&register| register != RegisterId::FLAGS || !decoded.stores);
    let location = register.zip(graph.isa(node)).map(|(register, isa)| isa.format_register(register).into());
    let link = match decoded.class {
        _ if decoded.stores => ChainLink::Memory,
        OperationClass::FloatAdd | OperationClass::FloatMulAdd | OperationClass::FloatMul => ChainLink::Float,
        OperationClass::Move if decoded.loads && graph.nodes[node].has_fixed_address() => ChainLink::Memory,
        OperationClass::Move if decoded.loads => ChainLink::Load,
        _ => ChainLink::Integer,
    };
    let cycles = (statistics.weighted_iteration_cycles as f32 / statistics.chain_latency_cycles as f32).round() as u32;
    Metrics::Chain { cycles, location, link }
}

fn describe_work(cost_model: &CostModel, row: &RowEvidence, slowdown: Option<f32>) -> Metrics {
    let node = &cost_model.graph.nodes[row.node];
    match node.traced_count() {
        _ if node.op == OperationClass::Block => Metrics::Block { footprint: 0 },
        traced_count if traced_count >= MIN_TRACED_COUNT || slowdown.is_some() => {
            Metrics::Throughput { traced_count, slowdown, is_packed: cost_model.graph.effects(row.node).is_packed }
        }
        _ if row.has_counters => Metrics::Counted,
        _ => Metrics::None,
    }
}
