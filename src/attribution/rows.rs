//! Converts the fractional allocation into rows of integer counts that sum to the recording's totals.

use std::ops::Range;

use super::allocation::{SampleAllocation, find_dominant_cause, round_counts, sum_causes};
use super::classification::{RowEvidence, classify_row};
use super::context::{FunctionSamples, sum_main_counts};
use super::cost_model::CostModel;
use super::counter_attribution::{COUNTER_ROLES, EventAttribution};
use super::diagnosis::{Confidence, Diagnosis, Metrics};
use super::model_fit::ModelFit;
use super::profile::{FunctionProfile, Row};
use crate::isa::Instruction;
use crate::recording::Cause;
use crate::recording::{EventRole, SampleCounts};

pub struct RowBuilder<'a> {
    cost_model: &'a CostModel<'a>,
    fit: &'a ModelFit,
    /// The samples by cause and node, which determine each row's cause.
    causes: &'a [Vec<f32>; Cause::COUNT],
    /// By node: the sampled counts and the attributed counts.
    raw: &'a [SampleCounts],
    attributed: Vec<SampleCounts>,
    precise_events: [Vec<f32>; 3],
    corrects_skid: bool,
    noise_floor: SampleCounts,
    /// Which of `COUNTER_ROLES` have samples.
    has_events: [bool; 3],
}

impl<'a> RowBuilder<'a> {
    /// If `corrects_skid` is false, the counts stay at their sampled addresses.
    pub fn new(
        cost_model: &'a CostModel,
        fit: &'a ModelFit,
        allocation: &'a SampleAllocation,
        events: &[Option<EventAttribution>; 3],
        corrects_skid: bool,
    ) -> Self {
        let graph = cost_model.graph;
        let raw = &graph.sampled_counts;
        let mut attributed = raw.clone();
        let mut noise_floor = SampleCounts::default();
        let main = sum_causes(&allocation.attributed);
        let roles = COUNTER_ROLES
            .iter()
            .zip(events)
            .filter_map(|((role, _), events)| Some((*role, &events.as_ref()?.attributed_events)));
        for (role, weights) in roles.chain([(EventRole::Main, &main)]).filter(|_| corrects_skid) {
            let sampled: Vec<u64> = raw.iter().map(|counts| counts[role]).collect();
            let counts = round_counts(&sampled, weights, &graph.functions, graph.context.period);
            noise_floor[role] = if role == EventRole::Main { 0 } else { graph.context.totals[role] / 8 };
            attributed.iter_mut().zip(counts).for_each(|(counts, count)| counts[role] = count);
        }
        let has_events = events.each_ref().map(Option::is_some);
        let precise_events = COUNTER_ROLES.map(|(role, _)| graph.collect_precise_samples(role));
        let causes = if corrects_skid { &allocation.attributed } else { &allocation.sampled };
        RowBuilder { cost_model, fit, causes, raw, attributed, precise_events, corrects_skid, noise_floor, has_events }
    }

    /// The profile of the function `entry`, whose node range is `nodes`.
    pub fn build_function_profile<'r>(&self, entry: &FunctionSamples<'r>, nodes: Range<usize>) -> FunctionProfile<'r> {
        let without_code = nodes.clone().fold(sum_main_counts(entry.samples), |remaining, node| {
            remaining.saturating_sub(self.raw[node][EventRole::Main])
        });
        let mut rows = Vec::with_capacity(nodes.clone().filter(|&node| self.has_row(node)).count());
        let row_nodes = nodes.zip(&entry.function.instructions).filter(|&(node, _)| self.has_row(node));
        rows.extend(row_nodes.map(|(node, instruction)| self.build_row(node, instruction)));
        let total = rows.iter().fold(without_code, |sum, row| sum.saturating_add(row.count));
        FunctionProfile { library: entry.library, function: Some(entry.function), total, rows, line_counts: Vec::new() }
    }

    /// A node with no time and with event counts within `noise_floor` gets no row.
    fn has_row(&self, node: usize) -> bool {
        EventRole::ALL.into_iter().any(|role| self.attributed[node][role] > self.noise_floor[role])
    }

    fn build_row<'r>(&self, node: usize, instruction: &'r Instruction) -> Row<'r> {
        let counts = self.attributed[node];
        let (cause, samples) = find_dominant_cause(self.causes, node);
        let role =
            COUNTER_ROLES.iter().position(|(_, role_cause)| *role_cause == cause).filter(|&role| self.has_events[role]);
        let evidence = RowEvidence {
            node,
            cause,
            samples,
            cause_fraction: self.causes[cause as usize][node] / samples,
            events: role
                .map(|role| (counts[COUNTER_ROLES[role].0], self.precise_events[role][node] > 0.0))
                .filter(|(events, _)| *events > 0),
            has_counters: self.has_events[0] && self.has_events[1],
        };
        let (mut diagnosis, saving_fraction) = classify_row(self.cost_model, self.fit, &evidence);
        if !self.corrects_skid {
            diagnosis = Diagnosis::new(diagnosis.kind, Confidence::Low).with_metrics(Metrics::Uncorrected);
        }
        let raw = self.raw[node][EventRole::Main];
        let count = counts[EventRole::Main];
        let saving = ((count as f64 * f64::from(saving_fraction)) as u64).min(count);
        Row { instruction, count, counts, raw_count: raw, saving, diagnosis }
    }
}
