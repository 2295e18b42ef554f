//! Scores the causes and lines of common algorithms. docs/accuracy.md defines the figures.

use anyhow::Result;

use super::cases::{
    BASELINE_FLAGS, Case, Comparison, MAX_TWIN_SHARE, Score, find_largest_share, get_share, visit_cases,
};
use crate::measure::Bench;

const UNROLLED_FLAGS: &[&str] = &["-O3", "-funroll-loops", "-march=native"];

#[derive(Default)]
struct Scores {
    causes: Score,
    twins: Score,
    blame: Score,
}

pub fn score_baseline(bench: &Bench) -> Result<()> {
    score_files(bench, BASELINE_FLAGS, &["everyday.c", "mixed.c", "further.c", "library.rs"])
}

pub fn score_unrolled(bench: &Bench) -> Result<()> {
    score_files(bench, UNROLLED_FLAGS, &["everyday.c", "mixed.c", "further.c"])
}

fn score_files(bench: &Bench, flags: &[&str], files: &[&str]) -> Result<()> {
    let mut scores = Scores::default();
    visit_cases(bench, files, flags, |case| score_case(case, &mut scores))?;
    println!("  causes {}, twins {}, blame {:.0}%", scores.causes, scores.twins, scores.blame.percent());
    Ok(())
}

fn score_case(case: &Case, scores: &mut Scores) -> Result<()> {
    let cause = case.label;
    let Comparison { report, twin_report, saving } = match cause {
        // There is no stall, and so no twin.
        "busy" => Comparison { report: case.record_run(&[case.name])?.0, twin_report: ().into(), saving: 1.0 },
        _ => case.compare_with_twin()?,
    };
    let (share, saving) = (get_share(&report["causes"][cause]), saving.max(0.05));
    print!("  {:<16}{cause:<8}{:>4.0}%", case.name, 100.0 * share);
    if cause != "busy" {
        let twin_share = get_share(&twin_report["causes"][cause]);
        scores.twins.add(twin_share < MAX_TWIN_SHARE);
        print!("   in the twin {:>3.0}%   which saves {:>3.0}%", 100.0 * twin_share, 100.0 * saving);
        let marked_rows = case.list_marked_rows(&report);
        if !marked_rows.is_empty() {
            let marked_share: f64 =
                marked_rows.iter().filter(|row| row["cause"] == cause).map(|row| get_share(&row["share"])).sum();
            // The twin of a dependency chain is different code, so its saving is only a lower bound.
            scores.blame.add(marked_share.min(saving) / if cause == "dep" { saving } else { marked_share.max(saving) });
            print!("   on the marked lines {:>3.0}%", 100.0 * marked_share);
        }
    }
    // A stall that takes the smaller part of the time need not be the top cause.
    let top_cause = find_largest_share(&report["causes"]).0;
    let is_correct = top_cause == cause || saving < 0.6 && share >= 0.15;
    scores.causes.add(is_correct);
    println!("{}", if is_correct { String::new() } else { format!("   WRONG: {top_cause}") });
    Ok(())
}
