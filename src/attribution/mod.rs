//! Attributes each sample to the instruction that stalled, and classifies the cause. A pure function of a recording.

mod aggregates;
mod allocation;
mod classification;
mod context;
mod cost_model;
mod counter_attribution;
mod diagnosis;
mod flow_estimation;
mod graph;
mod indirect_targets;
mod kernel_rows;
mod loops;
mod memory_metrics;
mod model_attribution;
mod model_fit;
mod node_values;
mod priors;
mod profile;
mod row_coalescing;
mod rows;
mod skid;
mod transitions;
mod work_evidence;

use rayon::prelude::*;

use allocation::{SampleAllocation, sum_causes};
use context::{AttributionContext, FunctionSamples, slice_samples, sum_main_counts};
use cost_model::CostModel;
use counter_attribution::{COUNTER_ROLES, EventAttribution};
pub use diagnosis::{
    AccessMetrics, AccessOrder, ChainLink, Confidence, Diagnosis, MemorySource, Metrics, RelatedInstruction,
};
use graph::{Access, Graph};
pub use profile::{Basis, CauseCounts, FunctionProfile, Profile, Row};
use rows::RowBuilder;

use crate::isa::OperationClass;
pub use crate::recording::{Cause, StallKind};
use crate::recording::{CodeAddress, EventRole, Function, Recording, Unit};

type SampledCauses = Vec<(CodeAddress, [u8; Cause::COUNT])>;

/// Attributes the samples of `recording`. `max_skid` is `--k`: the maximum number of instructions that a sample may
/// move back.
pub fn attribute_samples(recording: &Recording, max_skid: Option<usize>) -> Profile<'_> {
    let context = AttributionContext::new(recording);
    let results: (Vec<_>, Vec<_>) = match &context::split_batches(recording)[..] {
        // A single batch does not justify starting the thread pool.
        [batch] => [attribute_batch(&context, batch, max_skid)].into_iter().unzip(),
        batches => batches.par_iter().map(|batch| attribute_batch(&context, batch, max_skid)).unzip(),
    };
    let mut functions: Vec<FunctionProfile> =
        results.0.into_iter().flatten().chain(collect_unsymbolized_samples(recording)).collect();
    aggregates::assign_aggregates(recording, &mut functions);
    let kernel_total = kernel_rows::add_kernel_rows(recording, &mut functions);
    functions.retain(|function| function.total > 0 || !function.rows.is_empty());
    functions.iter_mut().for_each(FunctionProfile::assign_data_names);
    let start_address = |function: &FunctionProfile| function.function.map(|function| function.start);
    functions.sort_by(|a, b| {
        b.total
            .cmp(&a.total)
            .then_with(|| (&a.library.name, start_address(a)).cmp(&(&b.library.name, start_address(b))))
    });
    let mut sampled_causes: SampledCauses = results.1.into_iter().flatten().collect();
    sampled_causes.sort_unstable_by_key(|(address, _)| *address);
    let has_counters = COUNTER_ROLES.iter().any(|(role, _)| context.totals[*role] > 0);
    let basis = if has_counters { Basis::Counters } else { Basis::Inferred };
    Profile {
        recording,
        basis,
        total: context.totals[EventRole::Main].saturating_add(kernel_total),
        functions,
        sampled_causes,
    }
}

fn attribute_batch<'r>(
    context: &AttributionContext,
    batch: &[FunctionSamples<'r>],
    max_skid: Option<usize>,
) -> (Vec<FunctionProfile<'r>>, SampledCauses) {
    // With `max_skid` 0, samples do not move but still get a cause: that of the stall from which they skidded.
    let (corrects_skid, max_skid) =
        (max_skid != Some(0), max_skid.filter(|&max_skid| max_skid > 0).unwrap_or(usize::MAX));
    let graph = flow_estimation::build_graph(context, batch);
    let cost_model = CostModel { graph: &graph, loop_statistics: loops::simulate_hot_loops(&graph) };
    let events = COUNTER_ROLES.map(|(role, _)| EventAttribution::from_graph(&graph, role, max_skid));

    let mut allocation = SampleAllocation::new(graph.nodes.iter().map(|node| node.sample_count).collect());
    let unskidded = take_unskidded_samples(&graph, &mut allocation);
    let mut counted_causes = Vec::new();
    for ((_, cause), events) in COUNTER_ROLES.into_iter().zip(&events) {
        if let Some(events) = events.as_ref().filter(|_| context.recording.metadata.unit != Unit::Events) {
            events.claim_samples(&graph, cause, max_skid, &mut allocation);
            counted_causes.push(cause);
        }
    }
    let fit = model_attribution::allocate_remaining(&cost_model, &counted_causes, max_skid, &mut allocation);
    for (node, samples) in unskidded {
        allocation.attribute_to_source(
            node,
            node,
            classify_unskidded_samples(&cost_model, &events, node, samples),
            samples,
        );
    }
    row_coalescing::coalesce_rows(&graph, &mut allocation);
    if !counted_causes.contains(&Cause::Mem) || !counted_causes.contains(&Cause::Branch) {
        work_evidence::relabel_unsupported_work(&cost_model, &fit, &mut allocation);
    }

    let row_builder = RowBuilder::new(&cost_model, &fit, &allocation, &events, corrects_skid);
    let functions = batch
        .iter()
        .zip(&graph.functions)
        .map(|(entry, nodes)| row_builder.build_function_profile(entry, nodes.clone()));
    (functions.collect(), list_sampled_causes(&graph, &allocation))
}

fn list_sampled_causes(graph: &Graph, allocation: &SampleAllocation) -> SampledCauses {
    let recording = graph.context.recording;
    if recording.sample_table.rows.is_empty() && recording.timeline.slices.is_empty() {
        return Vec::new();
    }
    let sums = sum_causes(&allocation.sampled);
    let compute_fractions =
        |node: usize| allocation.sampled.each_ref().map(|sampled| (255.0 * sampled[node] / sums[node]).round() as u8);
    let sampled = graph.nodes.iter().enumerate().filter(|(_, node)| node.sample_count > 0.0);
    sampled.map(|(index, node)| (node.code_address(), compute_fractions(index))).collect()
}

/// One profile per library, for its samples outside every function.
fn collect_unsymbolized_samples(recording: &Recording) -> impl Iterator<Item = FunctionProfile<'_>> {
    let libraries = recording.samples.chunk_by(|a, b| a.0.library == b.0.library);
    libraries.map(|samples| {
        let (address, _) = samples[0];
        let library = &recording.libraries[address.library as usize];
        let function_total = |function: &Function| {
            sum_main_counts(slice_samples(
                samples,
                CodeAddress { address: function.start, ..address },
                CodeAddress { address: function.end, ..address },
            ))
        };
        let total = library.functions.iter().map(function_total).fold(sum_main_counts(samples), u64::saturating_sub);
        FunctionProfile { library, function: None, total, rows: Vec::new(), line_counts: Vec::new() }
    })
}

/// Removes from `allocation` the samples without skid: precise samples, and those that interrupted a block move.
fn take_unskidded_samples(graph: &Graph, allocation: &mut SampleAllocation) -> Vec<(usize, f32)> {
    let exact = graph.collect_precise_samples(EventRole::Main);
    let taken = graph.nodes.iter().zip(exact).zip(&mut allocation.unclaimed).map(|((node, exact), unclaimed)| {
        let unskidded = if node.op == OperationClass::Block { *unclaimed } else { exact.min(*unclaimed) };
        *unclaimed -= unskidded;
        unskidded
    });
    taken.enumerate().filter(|(_, unskidded)| *unskidded > 0.0).collect()
}

/// The cause of `samples` that are known to belong to the node at `index`.
fn classify_unskidded_samples(
    cost_model: &CostModel,
    events: &[Option<EventAttribution>; 3],
    index: usize,
    samples: f32,
) -> Cause {
    let node = &cost_model.graph.nodes[index];
    let exceeds_l2 = node.access != Access::None
        && node
            .statistics
            .is_some_and(|statistics| statistics.footprint > cost_model.graph.parameters().memory.caches[1].size);
    let has_memory_stall = node
        .trace_statistics()
        .is_some_and(|traced| traced.memory_stall_cycles > traced.execution_cycles.max(traced.chain_latency_cycles));
    let can_explain = |events: &Option<EventAttribution>| {
        events.as_ref().is_some_and(|events| events.max_explained_samples(index) >= samples / 2.0)
    };
    match COUNTER_ROLES.iter().zip(events).find(|(_, events)| can_explain(events)) {
        Some(((_, cause), _)) => *cause,
        None if exceeds_l2 || node.is_atomic() || has_memory_stall => Cause::Mem,
        None if node.is_slow_operation() => Cause::Dep,
        None if cost_model
            .timing_statistics(index)
            .is_some_and(|statistics| statistics.chain_latency_cycles > statistics.execution_cycles)
            && node.op != OperationClass::Block =>
        {
            Cause::Dep
        }
        None => Cause::Busy,
    }
}
