//! Scores stall kinds, findings and confidence. docs/accuracy.md defines the figures.

use anyhow::{Context, Result};
use corewait::attribution::StallKind;
use serde_json::Value;

use super::cases::{
    BASELINE_FLAGS, Case, Comparison, MAX_TWIN_SHARE, Score, find_largest_share, get_share, iterate_array, visit_cases,
};
use crate::measure::Bench;

/// The core has the stall if the twin saves at least this share, and lacks it if the twin saves under
/// `MAX_NOISE_SAVING`. Other cases are not scored.
const MIN_STALL_SAVING: f64 = 0.3;
const MAX_NOISE_SAVING: f64 = 0.1;
const MAX_SAVING_ERROR: f64 = 0.15;

#[derive(Default)]
struct Scores {
    named: Score,
    false_busy_count: usize,
    unknown: Score,
    max_unknown_share: f64,
    savings: Score,
    lines: Score,
    /// Weighted by time.
    high_confidence: Score,
}

pub fn score_tuning(bench: &Bench) -> Result<()> {
    score_files(bench, &["tuning/kinds.c", "tuning/kinds.cpp", "tuning/kinds.rs"])
}

pub fn score_held_out(bench: &Bench) -> Result<()> {
    score_files(bench, &["held_out/kinds.c", "held_out/kinds.cpp", "held_out/kinds.rs"])
}

fn score_files(bench: &Bench, files: &[&str]) -> Result<()> {
    let mut scores = Scores::default();
    println!("  case              kind          share  in twin  twin saves  finding  unknown  largest kind");
    visit_cases(bench, files, BASELINE_FLAGS, |case| score_case(case, &mut scores))?;
    let Scores { named, false_busy_count, savings, lines, .. } = scores;
    println!(
        "  named {named}, false busy {false_busy_count}, unknown {:.0}% (at most {:.0}%), savings {savings}, \
         lines {lines}, high {:.0}%",
        scores.unknown.percent(),
        100.0 * scores.max_unknown_share,
        scores.high_confidence.percent()
    );
    Ok(())
}

fn score_case(case: &Case, scores: &mut Scores) -> Result<()> {
    let kind = StallKind::ALL.into_iter().find(|kind| kind.name() == case.label);
    let kind = kind.with_context(|| format!("case {} has the unknown kind {}", case.name, case.label))?;
    let Comparison { report, twin_report, saving } = case.compare_with_twin()?;
    let [share, twin_share] = [&report, &twin_report].map(|report| get_share(&report["kinds"][kind.name()]));
    let has_stall = kind != StallKind::Throughput && saving >= MIN_STALL_SAVING;
    let mut failures = Vec::new();
    let mut add_result = |score: &mut Score, is_correct: bool, failure| {
        score.add(is_correct);
        failures.extend((!is_correct).then_some(failure));
    };

    if kind == StallKind::Throughput {
        add_result(&mut scores.named, share > 0.5, "KIND");
    } else if has_stall {
        add_result(&mut scores.named, share >= saving / 2.0 && twin_share < MAX_TWIN_SHARE, "KIND");
    } else if saving < MAX_NOISE_SAVING {
        add_result(&mut scores.named, share < MAX_TWIN_SHARE, "KIND");
    }
    let findings: Vec<&Value> =
        iterate_array(&report["findings"]).filter(|finding| finding["kind"] == kind.name()).collect();
    let predicted_saving = findings.iter().fold(0.0, |sum, finding| sum + get_share(&finding["saving"]));
    if has_stall {
        add_result(&mut scores.savings, (predicted_saving - saving).abs() <= MAX_SAVING_ERROR, "SAVING");
        add_result(&mut scores.lines, findings.first().is_some_and(|finding| case.is_marked(finding)), "LINE");
        add_high_confidence_rows(&report, kind.cause().name(), 1.0 - saving, &mut scores.high_confidence);
    }
    if has_stall && saving > 0.5 && get_share(&report["causes"]["busy"]) > 0.5 {
        scores.false_busy_count += 1;
        failures.push("FALSE BUSY");
    }
    let unknown_share = get_share(&report["causes"]["unknown"]);
    scores.unknown.add(unknown_share);
    scores.max_unknown_share = scores.max_unknown_share.max(unknown_share);

    let (largest_kind, largest_share) = find_largest_share(&report["kinds"]);
    let [share, twin_share, saving, predicted_saving, unknown_share, largest_share] =
        [share, twin_share, saving, predicted_saving, unknown_share, largest_share]
            .map(|share| format!("{:.0}%", 100.0 * share));
    println!(
        "  {:<18}{:<14}{share:>5}{twin_share:>9}{saving:>12}{predicted_saving:>9}{unknown_share:>9}  \
         {largest_kind} {largest_share}{}",
        case.name,
        case.label,
        failures.iter().map(|failure| format!("  {failure}")).collect::<String>()
    );
    Ok(())
}

/// A row is correct if it has `expected_cause`. Other causes are correct up to `remaining_share`, the time that the twin
/// still takes.
fn add_high_confidence_rows(report: &Value, expected_cause: &str, remaining_share: f64, score: &mut Score) {
    let sum_shares = |is_expected: bool| -> f64 {
        let rows = iterate_array(&report["rows"]).filter(|row| row["confidence"] == "high");
        rows.filter(|row| (row["cause"] == expected_cause) == is_expected).map(|row| get_share(&row["share"])).sum()
    };
    let (expected_share, other_share) = (sum_shares(true), sum_shares(false));
    score.achieved += expected_share + other_share.min(remaining_share);
    score.possible += expected_share + other_share;
}
