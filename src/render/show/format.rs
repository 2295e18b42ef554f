//! Text formatting shared by the terminal output and the HTML page.

use crate::attribution::{Basis, CauseCounts, Confidence};
use crate::recording::{Frame, Recording, Unit};
use crate::render::number::{self, format_rounded_percent};
pub use crate::render::source_position::{extract_file_name, format_source_position};
use crate::report::{CallTree, Energy, Report, SelectedFunction, Throughput, compute_ratio, rank_causes};
use crate::text::escape_unprintable;

/// The `run:`, `sol:` and `energy:` lines that apply, each with its label.
pub fn format_summary_lines(report: &Report) -> Vec<(&'static str, String)> {
    let sol = report.throughput.as_ref().map(|throughput| ("sol", format_throughput(throughput)));
    let energy = report.energy.as_ref().map(|values| ("energy", format_energy(values)));
    let heap = report.heap.as_ref().map(|heap| ("heap", crate::render::heap::format_totals(heap)));
    let coverage = report.coverage.as_ref().map(|report| ("coverage", crate::render::coverage::format_totals(report)));
    [("run", format_run(report))].into_iter().chain(sol).chain(energy).chain(heap).chain(coverage).collect()
}

pub fn format_run(report: &Report) -> String {
    let (run, unit) = (&report.run, report.unit());
    let sampled = number::format_amount(unit, run.total);
    let cost = match (unit, run.cycles) {
        (Unit::Cycles, Some(cycles)) => format!("cycles {}", number::format_count(cycles)),
        _ => format!("{} {sampled}", number::get_quantity_name(unit)),
    };
    let cost = cost
        + &run
            .samples
            .map(|samples| format!(" ({samples} samples{})", format_sampler_suffix(report)))
            .unwrap_or_default();
    let runs = (run.runs > 1).then(|| format!("{} runs", run.runs));
    let ipc = run.ipc.map(|ipc| format!("IPC {ipc:.2}"));
    let slots: Vec<String> =
        run.topdown.iter().map(|(name, fraction)| format!("{name} {}", format_rounded_percent(*fraction))).collect();
    let slots = (!slots.is_empty()).then(|| slots.join(" "));
    let format_time =
        |name, seconds: Option<f64>| Some(format!("{name} {}", number::format_duration((seconds? * 1e9) as u64)));
    let cpu = format_time("CPU", run.cpu_s).filter(|_| unit != Unit::Ns);
    let kernel = run.kernel.map(|fraction| format!("kernel {}", format_rounded_percent(fraction)));
    let off_cpu = run.off_cpu.map(|fraction| format!("off-CPU {}", format_rounded_percent(fraction)));
    let parts = [Some(cost), runs, ipc, slots, cpu, format_time("wall", run.wall_s), kernel, off_cpu];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn format_sampler_suffix(report: &Report) -> String {
    report.profile.recording.metadata.sampler.as_ref().map(|sampler| format!(", {sampler}")).unwrap_or_default()
}

fn format_throughput(throughput: &Throughput) -> String {
    match (throughput.gbps, throughput.share.zip(throughput.bw)) {
        (Some(gbps), Some((fraction, bandwidth))) => {
            format!("{gbps:.2} GB/s, {} of {bandwidth} GB/s", number::format_percent(fraction))
        }
        (Some(gbps), None) => format!("{gbps:.2} GB/s; for its share of the bandwidth, give --bw or run corewait bw"),
        (None, _) => "unknown, as the recording has no CPU time".into(),
    }
}

fn format_energy(energy: &Energy) -> String {
    format!("{:.2} J{}", energy.joules, energy.watts.map(|watts| format!(", {watts:.2} W")).unwrap_or_default())
}

/// Describes the active filters, or returns `None` if there are none.
pub fn format_scope(report: &Report) -> Option<String> {
    let picked = report
        .profile
        .recording
        .metadata
        .selected_library
        .as_ref()
        .map(|library| format!("library {}", extract_file_name(library)));
    let matched = report.options.pattern.map(|pattern| {
        let fraction = number::format_percent(compute_ratio(report.selection.total, report.profile.total));
        let amount = number::format_amount(report.unit(), report.selection.total);
        let callees = match report.focus.as_ref().map(|focus| (focus, focus.tree.get_node(CallTree::ROOT).total)) {
            Some((focus, _)) if focus.includes_callees => ", with what it calls".into(),
            Some((_, total)) if total > report.selection.total => {
                format!(
                    ", and {} with what it calls",
                    number::format_percent(compute_ratio(total, report.profile.total))
                )
            }
            _ => String::new(),
        };
        format!(
            "--fn {}, {amount} or {fraction} of the {}{callees}",
            escape_unprintable(pattern.as_bytes()),
            number::get_quantity_name(report.unit())
        )
    });
    let phase = report.options.phase.map(|phase| format!("phase {}", escape_unprintable(phase.as_bytes())));
    let threads =
        report.profile.recording.metadata.selected_threads.as_ref().map(|pattern| format!("thread {pattern}"));
    phase.into_iter().chain(threads).chain(picked).chain(matched).reduce(|first, second| format!("{first}; {second}"))
}

/// The unit of exact counts.
pub fn get_unit_name(unit: Unit) -> &'static str {
    if unit == Unit::Ns { "ns" } else { number::get_quantity_name(unit) }
}

pub fn get_basis_name(basis: Basis) -> &'static str {
    match basis {
        Basis::Counters => "counters",
        Basis::Inferred => "inferred",
    }
}

pub fn get_confidence_name(confidence: Confidence) -> &'static str {
    match confidence {
        Confidence::Low => "low",
        Confidence::Medium => "medium",
        Confidence::High => "high",
    }
}

/// The advice of the first finding, after its cause and that cause's share.
pub fn format_advice(report: &Report) -> Option<String> {
    let finding = report.findings.first()?;
    let (name, share) = match finding.cause {
        Some(cause) => (cause.name(), report.compute_share(report.causes[cause])),
        None => (finding.kind, finding.share),
    };
    Some(format!("{name} {}: {}", format_rounded_percent(share), finding.advice))
}

/// Formats `causes` as `mem 82%, busy 18%`, in descending order, omitting shares that round to zero.
pub fn format_cause_shares(causes: &CauseCounts, total: u64) -> String {
    let parts = rank_causes(causes).into_iter().map(|cause| (cause.name(), compute_ratio(causes[cause], total)));
    let parts = parts
        .filter(|&(_, fraction)| fraction > 0.005)
        .map(|(name, fraction)| format!("{name} {}", format_rounded_percent(fraction)));
    parts.collect::<Vec<_>>().join(", ")
}

/// Returns the function's name, or the library's file name if the entry represents a whole library.
pub fn get_display_name<'p>(function: &SelectedFunction<'p>) -> &'p str {
    if function.profile.function.is_some() { function.name() } else { extract_file_name(function.name()) }
}

pub fn format_location(frame: &Frame) -> String {
    format_source_position(&frame.file, frame.line)
}

/// Returns the label for the count of a whole source line.
pub fn format_line_count(line: u32) -> String {
    format!("(in line {line}, at unknown instructions)")
}

/// Returns the placeholder line for folded instructions.
pub fn format_fold(instructions: usize) -> String {
    match instructions {
        0 => "⋯ not recorded".into(),
        1 => "⋯ 1 instruction".into(),
        _ => format!("⋯ {instructions} instructions"),
    }
}

/// Returns the recorded command, or `recording` if there is none.
pub fn get_title(recording: &Recording) -> &str {
    recording.metadata.command.as_deref().unwrap_or("recording")
}
