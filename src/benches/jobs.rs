//! Measures the time from a job to its call tree and hot instructions, beside perf with DWARF stacks at the same rate.

use std::process::Command;

use anyhow::{Context, Result};
use corewait::recording::Recording;

use crate::measure::{Bench, PERCENT, SECONDS, SHARE, compute_median, print_row};
use crate::workloads::{self, read_elapsed_seconds};

/// corewait's default timer period.
pub const PERF_PERIOD_NS: &str = "1277011";

/// The goals for the added time, the slowdown and the share of complete stacks.
type Targets = [&'static str; 3];

pub fn benchmark_c(bench: &Bench) -> Result<()> {
    compare_profilers(bench, workloads::prepare_c(bench)?, 21, ["0.1x", "3%, and 1x", "98%"])
}

pub fn benchmark_python(bench: &Bench) -> Result<()> {
    compare_profilers(bench, workloads::prepare_python(bench)?, 11, ["0.1x", "3%, and 1x", "98%"])
}

pub fn benchmark_rustc(bench: &Bench) -> Result<()> {
    compare_profilers(bench, workloads::prepare_rustc(bench)?, 5, ["0.1x", "3%, and 1x", "95%"])
}

pub fn benchmark_node(bench: &Bench) -> Result<()> {
    compare_profilers(bench, workloads::prepare_node(bench)?, 11, ["", "5%", ""])
}

pub fn benchmark_short_threads(bench: &Bench) -> Result<()> {
    compare_profilers(bench, workloads::prepare_short_threads(bench)?, 11, ["", "1x", ""])
}

/// One profiler's times in one round, in seconds.
struct RoundTimes {
    /// The job without a profiler, and with it.
    baseline: f64,
    job: f64,
    /// The recorder, with the job in it.
    record: f64,
    report: f64,
}

/// Runs `workload` alone, under corewait and under perf, interleaved. Each value is the median of `round_count` rounds.
fn compare_profilers(bench: &Bench, workload: Vec<String>, round_count: usize, targets: Targets) -> Result<()> {
    let workload = workloads::add_timer(workload)?;
    let run_job = |mut recorder: Command| -> Result<_> {
        Ok((bench.measure_command(recorder.args(&workload))?.seconds, read_elapsed_seconds(bench)?))
    };
    let mut rounds = Vec::new();
    // The first round warms the caches, perf's own included.
    for _ in 0..=bench.limit_rounds(round_count) {
        let (record, job) = run_job(bench.create_corewait_command(&["record", "out", "--"]))?;
        let report = time_corewait_reports(bench)?;
        let (_, baseline) = run_job(bench.create_command("env", &[]))?;
        let corewait = RoundTimes { baseline, job, record, report };
        let perf_arguments = ["record", "-q", "-e", "cpu-clock:u", "-c", PERF_PERIOD_NS, "--call-graph", "dwarf", "--"];
        let (record, job) = run_job(bench.create_perf_command(&perf_arguments))?;
        rounds.push([corewait, RoundTimes { baseline, job, record, report: time_perf_reports(bench)? }]);
    }
    let get_median = |tool: usize, metric: fn(&RoundTimes) -> f64| {
        compute_median(rounds[1..].iter().map(|round| metric(&round[tool])))
    };
    let print_metric = |label, format, target, metric| {
        print_row(label, format, get_median(0, metric), Some(get_median(1, metric)), target)
    };
    let [added_target, slowdown_target, complete_target] = targets;
    print_row("the job alone", SECONDS, get_median(0, |times| times.baseline), None, "");
    print_metric("added until the reports, against perf", SECONDS, added_target, |times| {
        times.record + times.report - times.baseline
    });
    print_metric("  of that, starting and saving", SECONDS, "", |times| times.record - times.job);
    print_metric("  of that, the reports", SECONDS, "", |times| times.report);
    print_metric("slowdown of the job", PERCENT, slowdown_target, |times| times.job / times.baseline - 1.0);
    let recording = Recording::load(&bench.resolve_path("out"), Default::default())?;
    let truncated_share = recording.sample_table.compute_truncated_share().context("the recording has no stacks")?;
    print_row("samples that reach their root", SHARE, 1.0 - truncated_share, None, complete_target);
    Ok(())
}

fn time_corewait_reports(bench: &Bench) -> Result<f64> {
    let time_view = |arguments| Ok(bench.measure_command(&mut bench.create_corewait_command(arguments))?.seconds);
    [&["show", "out", "--tree"][..], &["show", "out"]].into_iter().map(time_view).sum()
}

/// Times perf's call tree and its listing of the hottest function. Inlined frames, which corewait shows, are left out:
/// they take perf minutes for rustc.
fn time_perf_reports(bench: &Bench) -> Result<f64> {
    let time_view = |arguments: &[&str]| bench.measure_command(&mut bench.create_perf_command(arguments));
    let tree = time_view(&["report", "--children", "--no-inline", "--stdio", "--sort", "symbol"])?;
    let stdout = bench.read_stdout()?;
    // A row is `CHILDREN% SELF% [.] SYMBOL`.
    let rows = stdout.lines().filter_map(|line| {
        let (shares, symbol) = line.split_once("[.] ")?;
        let self_percent: f64 = shares.split_whitespace().nth(1)?.trim_end_matches('%').parse().ok()?;
        Some((self_percent, symbol.split("  ").next()?.trim())).filter(|(_, name)| !name.starts_with("0x"))
    });
    // perf gets no sample of very short threads.
    let Some((_, hottest)) = rows.max_by(|a, b| a.0.total_cmp(&b.0)) else { return Ok(tree.seconds) };
    Ok(tree.seconds + time_view(&["annotate", "--stdio", "-s", hottest])?.seconds)
}
