//! The data of the `show` page: one scope for the whole run and one for each phase, and the timeline.

mod data_names;
mod listing;
mod scope;
mod tables;
mod threads;

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde::Serialize;

use self::scope::Scope;
use super::document::{MAX_CONTENT_BYTES, REPORT_MODULES, render_document};
use super::values::{CauseShares, compute_cause_shares, measure_json, truncate_label};
use crate::attribution::attribute_samples;
use crate::render::number::format_duration;
use crate::render::show::format;
use crate::report::{Phase, Report, ReportOptions, TimelineInterval, compute_ratio, split_timeline};

const TIMELINE_INTERVAL_COUNT: usize = 240;
const MAX_PHASES: usize = 200;
/// The size limit of all phases' scopes together.
const MAX_PHASE_BYTES: usize = MAX_CONTENT_BYTES / 3;
/// A phase's analysis takes time in proportion to the recording's code. This many instructions are analysed in total,
/// except that at least `MIN_ANALYSED_PHASES` phases are.
const MAX_ANALYSED_INSTRUCTIONS: usize = 4_000_000;
const MIN_ANALYSED_PHASES: usize = 24;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    whole_run: Scope,
    phases: Vec<PhaseData>,
    omitted_phase_count: usize,
    /// Phase, seconds, busy CPUs and causes.
    timeline: Vec<(String, f32, f32, CauseShares)>,
}

#[derive(Serialize)]
struct PhaseData {
    /// Empty for the time outside every phase.
    name: String,
    /// Wall, CPU and off-CPU time, and average and peak busy CPUs.
    figures: Vec<String>,
    causes: CauseShares,
    scope: PhaseScope,
}

#[derive(Serialize)]
#[serde(untagged)]
enum PhaseScope {
    Analysed(Box<Scope>),
    /// The reason for having no analysis.
    Absent(String),
}

/// `phases` ends with the whole run.
pub fn render_report<'p>(report: &'p Report<'p>, phases: &[Phase<'p>]) -> String {
    let recording = report.profile.recording;
    let named_phases = phases.split_last().filter(|_| report.options.phase.is_none()).map_or(&[][..], |(_, rest)| rest);
    let phases = build_phases(report, named_phases);
    let encode_interval = |interval: TimelineInterval| {
        let causes = compute_cause_shares(&interval.causes, interval.total);
        (truncate_label(interval.phase), interval.wall_ns as f32 / 1e9, interval.busy as f32, causes)
    };
    let timeline = split_timeline(report, TIMELINE_INTERVAL_COUNT).into_iter().map(encode_interval).collect();
    let whole_run = Scope::new(report, MAX_CONTENT_BYTES.saturating_sub(measure_json(&(&phases, &timeline))));
    let content = Content { whole_run, omitted_phase_count: named_phases.len() - phases.len(), phases, timeline };
    let environment = [&recording.metadata.cpu, &recording.metadata.device, &recording.metadata.date];
    let environment = environment.into_iter().flatten().map(|text| truncate_label(text)).collect();
    render_document(truncate_label(format::get_title(recording)), environment, content, REPORT_MODULES)
}

/// Builds the `MAX_PHASES` costliest of `phases`, in their order.
fn build_phases(report: &Report, phases: &[Phase]) -> Vec<PhaseData> {
    let recording = report.profile.recording;
    let functions = recording.libraries.iter().flat_map(|library| &library.functions);
    let instruction_count: usize = functions.map(|function| function.instructions.len()).sum();
    let mut ranked: Vec<(usize, &Phase)> = phases.iter().enumerate().collect();
    ranked.sort_by_key(|(_, phase)| Reverse((phase.total, phase.wall_ns)));
    ranked.truncate(MAX_PHASES);
    let analysed_count =
        MIN_ANALYSED_PHASES.max(MAX_ANALYSED_INSTRUCTIONS / instruction_count.max(1)).min(ranked.len());
    let marked_names: FxHashSet<&str> = recording.timeline.slices.iter().map(|slice| &*slice.phase).collect();

    let build_phase = |(rank, &(index, phase)): (usize, &(usize, &Phase))| {
        // Half of the space is divided evenly, and half by cost.
        let fraction =
            (1.0 / analysed_count as f64 + compute_ratio(phase.total, report.selection.total).min(1.0)) / 2.0;
        let scope = match rank < analysed_count {
            true => analyse_phase(report, phase.name, (fraction * MAX_PHASE_BYTES as f64) as usize),
            false => Err(anyhow::anyhow!("it analyses only the {analysed_count} costliest; use show --phase")),
        };
        let durations = [phase.wall_ns, phase.cpu_ns, phase.off_cpu_ns].map(format_duration);
        let busy_cpus = [phase.avg_busy(), phase.peak_busy].map(|cpus| format!("{cpus:.2}"));
        let data = PhaseData {
            name: if marked_names.contains(phase.name) { truncate_label(phase.name) } else { String::new() },
            figures: durations.into_iter().chain(busy_cpus).collect(),
            causes: compute_cause_shares(&phase.causes, phase.total),
            scope: scope.unwrap_or_else(|error| PhaseScope::Absent(truncate_label(&error.to_string()))),
        };
        (index, data)
    };
    let mut phases: Vec<(usize, PhaseData)> = ranked.par_iter().enumerate().map(build_phase).collect();
    phases.sort_by_key(|&(index, _)| index);
    phases.into_iter().map(|(_, data)| data).collect()
}

/// Gives the same results as `show --phase`.
fn analyse_phase(report: &Report, name: &str, max_bytes: usize) -> anyhow::Result<PhaseScope> {
    let recording = report.profile.recording.extract_phase(name)?;
    let profile = attribute_samples(&recording, report.options.max_skid);
    // `--bytes` describes the whole run.
    let phase_report = Report::new(&profile, ReportOptions { phase: Some(name), traffic: None, ..report.options })?;
    Ok(PhaseScope::Analysed(Box::new(Scope::new(&phase_report, max_bytes))))
}
