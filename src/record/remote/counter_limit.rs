//! Fits simpleperf's events to a phone's free counters. Android's kernel can hold several counters, and simpleperf does
//! not scale the samples of multiplexed events.

use anyhow::Result;

use super::recorder::Recorder;
use crate::cpu::EventPlan;
use crate::device::{RemoteShell, quote_arguments};
use crate::recording::{Caveat, EventRole};

/// What a Pixel's kernel leaves free, including the cycle counter.
const DEFAULT_COUNTER_COUNT: usize = 3;
const ROLE_REMOVAL_ORDER: [EventRole; 3] = [EventRole::Frontend, EventRole::Branch, EventRole::Memory];
/// Cycles and instructions.
const MIN_COUNTED_EVENTS: usize = 2;

/// Removes the counted events of `plan` that do not fit, and then its sampled ones. The caveat names what is missing.
pub fn fit_plan_to_counters(
    shell: &mut RemoteShell,
    recorder: &Recorder,
    plan: &mut EventPlan,
    counts_events: bool,
) -> Result<Option<Caveat>> {
    let output = recorder.build_counter_query().map(|query| shell.run_script(quote_arguments(query))).transpose()?;
    let reported_count = output.and_then(|output| parse_counter_count(&output.text, &plan.cpus));
    let counter_count = reported_count.unwrap_or(DEFAULT_COUNTER_COUNT);
    let mut omitted = Vec::new();
    for role in ROLE_REMOVAL_ORDER {
        let index = plan.sampled_events.iter().position(|(sampled_role, _)| *sampled_role == role);
        if let Some(index) = index.filter(|_| plan.sampled_events.len() > counter_count) {
            omitted.push(plan.sampled_events.remove(index).0.describe());
        }
    }
    plan.spare_counter_count = counter_count.saturating_sub(plan.sampled_events.len());
    omitted.extend((counts_events && plan.spare_counter_count < MIN_COUNTED_EVENTS).then_some("whole-run counts"));
    let verb = if reported_count.is_some() { "has" } else { "is assumed to have" };
    let message =
        format!("{} {verb} {counter_count} free counters, too few for {}", shell.transport, omitted.join(", "));
    Ok((!omitted.is_empty()).then(|| Caveat::new("evidence", message)))
}

/// Returns the smallest count that `output` reports for `cpus`, or for any CPU if `cpus` is empty.
fn parse_counter_count(output: &str, cpus: &[usize]) -> Option<usize> {
    let parse_line = |line: &str| {
        let (count, cpu) =
            line.strip_prefix("There are ")?.split_once(" CPU PMU hardware counters available on cpu ")?;
        let cpu = cpu.trim_end().trim_end_matches('.').parse().ok()?;
        count.parse().ok().filter(|_| cpus.is_empty() || cpus.contains(&cpu))
    };
    output.lines().filter_map(parse_line).min()
}
