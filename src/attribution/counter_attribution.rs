//! Attribution from hardware counters. The samples of an event are moved back to the instructions that can cause it.
//! Each of those then claims the time within its skid distribution, up to the maximum cost of its events.

use super::allocation::SampleAllocation;
use super::graph::{Access, Graph, Node, compute_fraction};
use super::loops;
use super::node_values::{NodeValues, add_values, divide_values, multiply_values, subtract_values, zip_values};
use super::skid::SkidDistribution;
use crate::isa::ControlFlow;
use crate::recording::Cause;
use crate::recording::{EventRole, Recording, Unit};

/// Real cores lose 20 to 30 cycles per mispredict, including the refetch and the pipeline refill.
const MISPREDICT_CYCLES: f32 = 30.0;
/// The minimum fraction of the samples after a mispredict that is useful work, and would remain without it.
const MIN_WORK_FRACTION: f32 = 0.15;
/// The maximum cost of one miss: at an unknown cache level, with a prefetchable stride, and with a footprint that fits
/// in L2.
const MAX_MISS_CYCLES: f32 = 400.0;
const STRIDED_MISS_CYCLES: f32 = 30.0;
const L2_HIT_CYCLES: f32 = 10.0;
const MAX_FETCH_CYCLES: f32 = 20.0;
/// Claiming stops when less than this fraction of the samples remains to be moved.
const CONVERGENCE_THRESHOLD: f32 = 0.005;
/// The assumed clock frequency, for converting cycles to time.
const CYCLES_PER_NS: f64 = 3.0;
/// The number of accesses whose loops are checked for a stride; the rest have too few events to matter.
const MAX_STRIDE_CHECKS: usize = 32;

/// The causes that counters can identify, in claim order: the cost of a mispredict is the best known, and includes the
/// fetch stalls that follow it.
pub const COUNTER_ROLES: [(EventRole, Cause); 3] =
    [(EventRole::Branch, Cause::Branch), (EventRole::Memory, Cause::Mem), (EventRole::Frontend, Cause::Fe)];

/// One role's events, as multiples of the main event's period.
pub struct EventAttribution {
    role: EventRole,
    /// The maximum cost of one event, in the main event's unit.
    penalty: f32,
    /// Whether they count stalled cycles rather than occurrences.
    counts_cycles: bool,
    /// The imprecise events, by sampled node.
    sampled: NodeValues,
    /// All events, by the node that caused them.
    pub attributed_events: NodeValues,
    /// `attributed_events` without those that stayed on a node that cannot cause them.
    candidate_events: NodeValues,
}

impl EventAttribution {
    /// `None` when the recording has no samples of the role.
    pub fn from_graph(graph: &Graph, role: EventRole, max_skid: usize) -> Option<EventAttribution> {
        let (recording, totals) = (graph.context.recording, graph.context.totals);
        let (events, main) =
            (Some(totals[role] as f64).filter(|&events| events > 0.0)?, totals[EventRole::Main] as f64);
        let exact = graph.collect_precise_samples(role);
        let sampled = zip_values(&graph.collect_role_samples(role), &exact, |all, exact| (all - exact).max(0.0));
        let skid = select_event_skid(role).limit_distance(max_skid);
        let prior = estimate_event_prior(graph, role);
        // The second pass shifts ambiguous samples towards instructions that have many samples of their own.
        let first_pass = skid.correct_skid(graph, &prior, &sampled);
        let mut attributed_events = skid.correct_skid(graph, &mask_by_prior(&first_pass, &prior), &sampled);
        add_values(&mut attributed_events, &exact);
        let cycles = estimate_penalty(recording, role, events / main);
        let penalty = if recording.metadata.unit == Unit::Ns { cycles / CYCLES_PER_NS as f32 } else { cycles };
        Some(EventAttribution {
            role,
            penalty,
            counts_cycles: cycles <= 1.0,
            sampled,
            candidate_events: mask_by_prior(&attributed_events, &prior),
            attributed_events,
        })
    }

    /// Claims from `allocation` the samples that these events explain.
    pub fn claim_samples(&self, graph: &Graph, cause: Cause, max_skid: usize, allocation: &mut SampleAllocation) {
        let work: NodeValues = allocation
            .unclaimed
            .iter()
            .map(|unclaimed| if self.role == EventRole::Branch { unclaimed * MIN_WORK_FRACTION } else { 0.0 })
            .collect();
        subtract_values(&mut allocation.unclaimed, &work);
        self.claim_iteratively(graph, cause, max_skid, allocation);
        add_values(&mut allocation.unclaimed, &work);
    }

    fn claim_iteratively(&self, graph: &Graph, cause: Cause, max_skid: usize, allocation: &mut SampleAllocation) {
        let mut remaining_cost = multiply_values(&self.candidate_events, &self.compute_node_penalties(graph));
        let initial_total: f32 = allocation.unclaimed.iter().sum();
        if self.role == EventRole::Frontend {
            // Fetch stalls in time that a mispredict has claimed are part of that mispredict.
            remaining_cost = multiply_values(
                &remaining_cost,
                &select_event_skid(EventRole::Frontend)
                    .propagate_backward(graph, &allocation.compute_unclaimed_fractions()),
            );
        }
        if self.counts_cycles || self.role == EventRole::Branch {
            // These events have the same skid as the main event, so their own sample addresses locate the time best.
            let skid = select_event_skid(self.role).limit_distance(max_skid);
            let predicted = skid.propagate_forward(graph, &remaining_cost);
            let demand = zip_values(
                &multiply_values(
                    &self.sampled,
                    &divide_values(&predicted, &skid.propagate_forward(graph, &self.candidate_events)),
                ),
                &allocation.unclaimed,
                f32::min,
            );
            let attributed = skid.attribute_predicted(graph, &remaining_cost, &predicted, &demand);
            apply_claim(&mut remaining_cost, cause, &demand, attributed, allocation);
        }
        let (skid, iteration_count) = match self.role {
            EventRole::Branch => (SkidDistribution::for_mispredict(), 6),
            EventRole::Memory => (SkidDistribution::for_load_miss(), 2),
            _ => (SkidDistribution::for_fetch_stall(), 2),
        };
        let skid = skid.limit_distance(max_skid);
        for _ in 0..iteration_count {
            if remaining_cost.iter().sum::<f32>().min(allocation.unclaimed.iter().sum())
                < CONVERGENCE_THRESHOLD * initial_total
            {
                break;
            }
            // Each node requests a uniform fraction of the unclaimed samples within its skid distribution.
            let fraction = divide_values(&remaining_cost, &skid.propagate_backward(graph, &allocation.unclaimed));
            let fraction: NodeValues =
                fraction.iter().map(|fraction| fraction.min(1.0 / skid.max_probability())).collect();
            let predicted = skid.propagate_forward(graph, &fraction);
            let demand =
                zip_values(&predicted, &allocation.unclaimed, |fraction, unclaimed| fraction.min(1.0) * unclaimed);
            apply_claim(
                &mut remaining_cost,
                cause,
                &demand,
                skid.attribute_predicted(graph, &fraction, &predicted, &demand),
                allocation,
            );
        }
    }

    /// The maximum number of samples that the events of `node` can explain.
    pub fn max_explained_samples(&self, node: usize) -> f32 {
        self.attributed_events[node] * self.penalty
    }

    /// The maximum cost of one event, by node.
    fn compute_node_penalties(&self, graph: &Graph) -> NodeValues {
        let mut penalties = vec![self.penalty; graph.nodes.len()];
        if self.role == EventRole::Memory && !self.counts_cycles {
            let mut candidates: Vec<usize> =
                (0..penalties.len()).filter(|&node| self.attributed_events[node] > 0.0).collect();
            candidates.sort_by(|&a, &b| self.attributed_events[b].total_cmp(&self.attributed_events[a]));
            for (rank, node) in candidates.into_iter().enumerate() {
                let statistics = graph.nodes[node].statistics.filter(|statistics| {
                    statistics.traced_count.max(statistics.sampled_count) >= loops::MIN_TRACED_COUNT
                });
                penalties[node] = self.penalty.min(match statistics {
                    Some(statistics) if statistics.footprint <= graph.parameters().memory.caches[1].size / 2 => {
                        L2_HIT_CYCLES
                    }
                    Some(statistics)
                        if statistics.misses > 0 && statistics.prefetchable_misses < statistics.misses / 2 =>
                    {
                        self.penalty
                    }
                    _ if rank < MAX_STRIDE_CHECKS && loops::is_strided(graph, node) => STRIDED_MISS_CYCLES,
                    _ => self.penalty,
                });
            }
        }
        penalties
    }
}

fn mask_by_prior(events: &[f32], prior: &[f32]) -> NodeValues {
    zip_values(events, prior, |events, prior| if prior > 0.0 { events } else { 0.0 })
}

fn apply_claim(
    remaining_cost: &mut [f32],
    cause: Cause,
    sampled: &[f32],
    attributed: NodeValues,
    allocation: &mut SampleAllocation,
) {
    subtract_values(remaining_cost, &attributed);
    allocation.record_claim(cause, sampled, &attributed);
}

fn select_event_skid(role: EventRole) -> SkidDistribution {
    match role {
        EventRole::Branch => SkidDistribution::for_mispredict(),
        EventRole::Memory => SkidDistribution::for_miss_event(),
        _ => SkidDistribution::for_fetch_stall(),
    }
}

/// The maximum cycles that one event of `role` can cost. `density` is its count divided by the main event's.
fn estimate_penalty(recording: &Recording, role: EventRole, density: f64) -> f32 {
    let configured = recording.metadata.events[role as usize].as_ref().and_then(|measure| measure.penalty);
    // Without event names, a cycle-counting event is recognised by a period close to that of the main event.
    let counts_cycles =
        match (recording.counters.periods[role as usize], recording.counters.periods[EventRole::Main as usize]) {
            (Some(period), Some(main)) if period >= main / 2 => true,
            _ => density > 0.2,
        };
    match (role, configured) {
        (EventRole::Branch, _) => MISPREDICT_CYCLES,
        (_, Some(configured)) => configured as f32,
        _ if counts_cycles => 1.0,
        (EventRole::Memory, _) => MAX_MISS_CYCLES,
        _ => MAX_FETCH_CYCLES,
    }
}

/// The relative number of events of `role` that each node is expected to cause.
fn estimate_event_prior(graph: &Graph, role: EventRole) -> NodeValues {
    let mut max_edge_probabilities = vec![0.0f32; graph.nodes.len()];
    if role == EventRole::Branch {
        graph.edges.iter().for_each(|edge| {
            max_edge_probabilities[edge.from as usize] =
                max_edge_probabilities[edge.from as usize].max(edge.probability)
        });
    }
    let rate = |node: &Node, max_probability: f32| {
        let static_rate = match (role, node.flow, node.access) {
            // A branch with one cold side rarely mispredicts; a direct jump or call cannot.
            (EventRole::Branch, ControlFlow::Branch(_), _) => max_probability.min(1.0 - max_probability) + 0.001,
            (EventRole::Branch, ControlFlow::IndirectJump | ControlFlow::IndirectCall, _) => 0.3,
            (EventRole::Branch, ControlFlow::Return, _) => 0.001,
            (EventRole::Memory, _, Access::Load) => 0.2,
            (EventRole::Memory, _, Access::Store) => 0.05,
            (EventRole::Memory, _, Access::StackOrGlobal) => 0.002,
            (EventRole::Frontend, ..) => 1.0,
            _ => 0.0,
        };
        // The simulated predictor and caches differ from the hardware, so a trace never reduces the prior to zero.
        match node
            .trace_statistics()
            .filter(|statistics| statistics.traced_count >= loops::MIN_TRACED_COUNT && static_rate > 0.0)
            .filter(|statistics| statistics.unknown_outcomes <= statistics.executions / 2)
        {
            Some(statistics) if role == EventRole::Branch => {
                compute_fraction(statistics.mispredicts, statistics.executions) + static_rate / 30.0
            }
            Some(statistics) if role == EventRole::Memory => {
                compute_fraction(statistics.misses.max(statistics.l1_misses / 4), statistics.executions)
                    + static_rate / 30.0
            }
            _ => static_rate,
        }
    };
    graph
        .nodes
        .iter()
        .zip(max_edge_probabilities)
        .map(|(node, max_probability)| node.execution_count * rate(node, max_probability))
        .collect()
}
