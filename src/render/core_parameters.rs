//! The core parameters that `doctor` shows.

use std::io;

use serde::Serializer;

use super::output::Output;
use super::style;
use crate::cpu::CoreParameters;
use crate::text::format_size;

/// Writes an object of every parameter, by the names that meta.txt uses.
pub fn serialize_parameters<S: Serializer>(parameters: &Option<CoreParameters>, output: S) -> Result<S::Ok, S::Error> {
    let Some(parameters) = parameters else { return output.serialize_none() };
    let entries = parameters.to_entries().into_iter();
    output.collect_map(entries.map(|(name, value)| (name, value.parse::<serde_json::Number>().ok())))
}

pub fn write_text(out: &mut Output, parameters: &CoreParameters) -> io::Result<()> {
    let CoreParameters { cycles_per_ns, issue_width, predictor_capacity, memory, penalties, .. } = parameters;
    let source = if parameters.is_calibrated { "calibrated" } else { "defaults, as timings here are unreliable" };
    let core = format!("{cycles_per_ns:.1} GHz, {issue_width:.0} wide, learns {predictor_capacity} branch outcomes");
    out.write_labeled(style::BOLD, "core", &format!("{core} ({source})"))?;

    let levels = ["L1", "L2", "last level"].into_iter().zip(memory.caches);
    let caches: String =
        levels.map(|(name, level)| format!("{name} {} {:.0}, ", format_size(level.size), level.latency)).collect();
    out.write_labeled(style::BOLD, "caches", &format!("{caches}DRAM {:.0} (cycles per load)", memory.dram_latency))?;

    let stalls = [
        ("mispredict", penalties.mispredict),
        ("page walk", penalties.page_walk),
        ("page-split store", penalties.page_split_store),
        ("failed forwarding", penalties.forwarding_failure),
        ("atomic", penalties.atomic),
        ("divide", parameters.operation_costs.divide[1].latency),
        ("denormal", penalties.denormal),
        ("system call", penalties.system_call),
        ("page fault", penalties.page_fault),
    ];
    let stalls = stalls.map(|(name, cycles)| format!("{name} {cycles:.0}")).join(", ");
    out.write_labeled(style::BOLD, "stalls", &format!("{stalls} (cycles)"))
}
