//! The sentences and numbers that the text, data and page of a diff share.

use crate::diff::{Comparison, Diff, EQUIVALENCE_MARGIN, Metric, MetricChange, SINGLE_RUN_MARGIN, Totals, Verdict};
use crate::recording::{Caveat, Unit};
use crate::render::number::{format_amount, format_rounded_percent, get_quantity_name};

/// Returns the text of the `diff:` line.
pub fn format_headline(diff: &Diff) -> String {
    format!("{}, rows changed {}", format_change(diff.unit, &diff.comparison.totals.sampled), diff.changed_row_count)
}

/// Returns the text of the `verdict:` line.
pub fn format_verdict(diff: &Diff) -> String {
    let Comparison { verdict, totals, .. } = &diff.comparison;
    let reason = match diff.comparison.explain_inconclusive() {
        Some(reason) => format!("; {reason}"),
        None if *verdict == Verdict::Same => {
            format!("; no change of {} or more", format_rounded_percent(EQUIVALENCE_MARGIN))
        }
        None => String::new(),
    };
    format!("{}, {}{reason}", verdict.name(), format_estimate(diff.unit, &totals.primary))
}

/// Returns the labeled lines after the verdict: the basis of the interval, and the whole program's CPU and wall time.
pub fn format_notes(diff: &Diff) -> Vec<(&'static str, String)> {
    let Totals { primary: decisive, clocks, is_paired: paired, .. } = &diff.comparison.totals;
    let [a, b] = diff.sides.map(|side| side.recording.runs.len());
    let noise = decisive.estimate.and_then(|estimate| match (estimate.is_single_run, paired) {
        (true, _) => Some(build_single_run_caveat().message),
        _ if a.max(b) == 1 => None,
        (_, true) => Some(format!("{a} runs of each, in turn; costs are the mean of one run")),
        (_, false) => Some(format!("{a} runs of A and {b} of B; costs are the mean of one run")),
    });
    let clocks: Vec<String> = clocks.iter().map(|clock| format_change(diff.unit, clock)).collect();
    let clocks = (!clocks.is_empty()).then(|| ("program", clocks.join(", ")));
    noise.map(|noise| ("noise", noise)).into_iter().chain(clocks).collect()
}

pub fn build_single_run_caveat() -> Caveat {
    let message = format!(
        "a single run cannot show run-to-run variation, so the interval is sampling noise plus a {} allowance; \
         compare and record --repeat measure it",
        format_rounded_percent(SINGLE_RUN_MARGIN)
    );
    Caveat::new("single-run", message)
}

/// `CPU time +9.8% (95% interval +8.1% to +11.6%)`.
pub fn format_estimate(unit: Unit, change: &MetricChange) -> String {
    let name = get_metric_label(unit, change.metric).0;
    let Some([low, high]) = change.compute_interval() else {
        return format!("no {name} was sampled in {}", if change.costs[0] > 0.0 { "B" } else { "A" });
    };
    let [low_text, high_text] = [low, high].map(format_signed_percent);
    let interval = match change.compute_printable_interval() {
        Some(_) => format!("95% interval {low_text} to {high_text}"),
        None if low > 0.0 => format!("95% interval from {low_text}"),
        None if high < 0.0 => format!("95% interval up to {high_text}"),
        None => "too noisy for an interval".into(),
    };
    format!("{name} {} ({interval})", format_relative_change(change.costs))
}

/// `time 1.20s -> 800ms (-33.3%)`.
pub fn format_change(unit: Unit, change: &MetricChange) -> String {
    let (name, unit) = get_metric_label(unit, change.metric);
    let [a, b] = change.costs.map(|mean| format_cost(unit, mean));
    format!("{name} {a} -> {b} ({})", format_relative_change(change.costs))
}

fn get_metric_label(unit: Unit, total: Metric) -> (&'static str, Unit) {
    match total {
        Metric::Sampled => (get_quantity_name(unit), unit),
        Metric::Inclusive => ("cost with callees", unit),
        Metric::Cpu => ("CPU time", Unit::Ns),
        Metric::Wall => ("wall time", Unit::Ns),
    }
}

/// Formats `fraction` as `+4.2%`.
pub fn format_signed_percent(fraction: f64) -> String {
    format!("{:+.1}%", 100.0 * fraction)
}

pub fn format_relative_change([a, b]: [f64; 2]) -> String {
    if a == 0.0 && b > 0.0 { "new".into() } else { format_signed_percent(if a == b { 0.0 } else { b / a - 1.0 }) }
}

pub fn format_cost(unit: Unit, mean: f64) -> String {
    if mean == 0.0 { "0".into() } else { format_amount(unit, mean.round() as u64) }
}

/// `+12.3ms`.
pub fn format_signed_cost(unit: Unit, delta: f64) -> String {
    format!("{}{}", if delta < 0.0 { '-' } else { '+' }, format_cost(unit, delta.abs()))
}
