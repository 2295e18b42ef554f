//! Attribution by the cost model. Each sample is divided among the costs whose skid distributions cover its address. A
//! predicted stall therefore gets no time unless samples follow it, and an underestimated stall still gets all the
//! samples that do.

use super::allocation::SampleAllocation;
use super::cost_model::CostModel;
use super::graph::{Node, compute_fraction};
use super::model_fit::ModelFit;
use super::node_values::{NodeValues, add_values, divide_values, is_zero, multiply_values, zip_values};
use super::skid::SkidDistribution;
use crate::recording::Cause;

/// Divides the unclaimed samples of `allocation` among the causes, other than the parts of `counted_causes` that their
/// hardware events measure.
pub fn allocate_remaining(
    cost_model: &CostModel,
    counted_causes: &[Cause],
    max_skid: usize,
    allocation: &mut SampleAllocation,
) -> ModelFit {
    let graph = cost_model.graph;
    let mut terms = cost_model.list_terms(counted_causes);
    terms.iter_mut().for_each(|term| term.skid.truncate(max_skid));
    let mut fit = ModelFit::default();
    fit.check_loop_rates(cost_model, &mut terms, allocation);
    let predictions: Vec<NodeValues> =
        terms.iter().map(|term| term.skid.propagate_forward(graph, &term.cycles)).collect();
    let mut total = vec![0.0; graph.nodes.len()];
    predictions.iter().for_each(|predicted| add_values(&mut total, predicted));
    // What counters have claimed distorts the distribution of the remaining samples.
    let peaks =
        if counted_causes.is_empty() { fit.take_sample_peaks(graph, &terms, &total, allocation) } else { Vec::new() };

    let scale = divide_values(&allocation.unclaimed, &total);
    for (term, predicted) in terms.iter().zip(predictions) {
        let sampled = multiply_values(&predicted, &scale);
        let mut attributed = term.skid.attribute_predicted(graph, &term.cycles, &predicted, &sampled);
        if term.is_chain_wait {
            let chain_cycles = cost_model.estimate_timing_cycles(|statistics| statistics.chain_latency_cycles, 0.0);
            attributed = build_chain_skid(max_skid).correct_skid(graph, &chain_cycles, &attributed);
        }
        allocation.record_claim(term.cause, &sampled, &attributed);
    }
    reassign_overlapped_work(cost_model, max_skid, allocation);
    for peak in peaks {
        allocation.attribute_to_source(peak.node, peak.source, peak.cause, peak.samples);
    }
    fit
}

fn build_chain_skid(max_skid: usize) -> SkidDistribution {
    SkidDistribution::for_dependency_chain().limit_distance(max_skid.saturating_sub(1))
}

/// Work that overlaps a miss blocking retirement is sampled as part of the miss, but would remain without it. Reassigns
/// it to the instructions around the access.
fn reassign_overlapped_work(cost_model: &CostModel, max_skid: usize, allocation: &mut SampleAllocation) {
    let graph = cost_model.graph;
    let compute_fractions = |node: &Node| {
        let divide = |part: u64, rest: u64| compute_fraction(part, part.saturating_add(rest));
        node.trace_statistics().map_or((0.0, 0.0), |traced| {
            (
                divide(traced.overlapped_cycles, traced.memory_stall_cycles),
                divide(traced.dependency_stall_cycles, traced.execution_cycles),
            )
        })
    };
    let (overlap_fractions, chain_fractions): (NodeValues, NodeValues) =
        graph.nodes.iter().map(compute_fractions).unzip();
    let work = multiply_values(&allocation.attributed[Cause::Mem as usize], &overlap_fractions);
    if is_zero(&work) {
        return;
    }
    let chain_work = multiply_values(&work, &chain_fractions);
    let weights = cost_model.scale_by_executions(|index, _| if overlap_fractions[index] > 0.0 { 0.0 } else { 1.0 });
    let skid = SkidDistribution::for_load_miss();
    for (cause, work) in
        [(Cause::Busy, zip_values(&work, &chain_work, |all, chain| all - chain)), (Cause::Dep, chain_work)]
    {
        let attributed = build_chain_skid(max_skid).correct_skid(graph, &weights, &work);
        let sampled_fractions = divide_values(
            &skid.propagate_forward(graph, &work),
            &skid.propagate_forward(graph, &allocation.attributed[Cause::Mem as usize]),
        );
        allocation.transfer_samples(Cause::Mem, cause, &sampled_fractions, &work, &attributed);
    }
}
