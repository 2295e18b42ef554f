//! runs.tsv and caveats.tsv.

use std::path::Path;

use anyhow::Result;

use super::table::{self, TableWriter};
use crate::recording::{Caveat, EventRole, Recording, RunTotals};

pub const FILE_NAME: &str = "runs.tsv";
pub const CAVEATS_FILE_NAME: &str = "caveats.tsv";
const COLUMNS: [&str; 6] = ["total", "samples", "lost", "wall_us", "cpu_us", "includes_kernel"];
const CAVEAT_COLUMNS: [&str; 2] = ["kind", "message"];

/// Adds the runs and caveats to `recording`, whose samples and counters must already be loaded.
pub fn read_runs_and_caveats(directory: &Path, recording: &mut Recording) -> Result<()> {
    table::read_columns(
        &directory.join(FILE_NAME),
        COLUMNS,
        |[total, samples, lost, wall_us, cpu_us, includes_kernel]| {
            recording.runs.push(RunTotals {
                total: total.parse_count()?,
                includes_kernel: includes_kernel.parse_count_or_zero()? > 0,
                sample_count: samples.parse_count()?,
                lost_count: lost.parse_count_or_zero()?,
                wall_us: wall_us.parse_optional_count()?,
                cpu_us: cpu_us.parse_optional_count()?,
            });
            Ok(())
        },
    )?;
    if recording.runs.is_empty() {
        recording.runs.push(infer_single_run(recording));
    }
    rescale_runs(recording.total_cost(), &mut recording.runs);
    table::read_columns(&directory.join(CAVEATS_FILE_NAME), CAVEAT_COLUMNS, |[kind, message]| {
        recording.caveats.push(Caveat::new(&kind.to_text(), message.to_text()));
        Ok(())
    })
}

/// Scales the run totals to sum to `total`, so that a verdict agrees with its rows after samples.tsv was edited.
fn rescale_runs(total: u64, runs: &mut [RunTotals]) {
    let saved_total: u128 = runs.iter().map(|run| u128::from(run.total)).sum();
    let mut remainder = total;
    for run in runs.iter_mut() {
        run.total = (u128::from(run.total) * u128::from(total) / saved_total.max(1)) as u64;
        remainder -= run.total;
    }
    runs[0].total += remainder;
}

/// The maximum sampling period of the Mojo corewait. A larger common divisor of the counts is not a period.
const MAX_PERIOD: u64 = 1_000_000;

/// Infers the totals of a recording that has no runs.tsv.
fn infer_single_run(recording: &Recording) -> RunTotals {
    let (total, stat) = (recording.total_counts()[EventRole::Main], &recording.counters);
    // Without a saved period, the greatest common divisor of the counts implies the fewest samples.
    let divisor = || recording.samples.iter().map(|(_, counts)| counts[EventRole::Main]).fold(0, compute_gcd);
    let infer_period = || divisor().min(MAX_PERIOD);
    let period = stat.periods[EventRole::Main as usize].unwrap_or_else(infer_period);
    let [wall_us, cpu_us] = ["wall_us", "time_us"].map(|name| stat.counts.get(name).copied());
    RunTotals { total, sample_count: total.div_ceil(period.max(1)), wall_us, cpu_us, ..RunTotals::default() }
}

fn compute_gcd(a: u64, b: u64) -> u64 {
    if a == 0 { b } else { compute_gcd(b % a, a) }
}

pub fn serialize_runs(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&COLUMNS);
    for run in &recording.runs {
        table.write_count(run.total).write_count(run.sample_count).write_count(run.lost_count);
        table
            .write_optional(run.wall_us, TableWriter::write_count)
            .write_optional(run.cpu_us, TableWriter::write_count)
            .write_count(run.includes_kernel.into())
            .end_row();
    }
    table.finish()
}

pub fn serialize_caveats(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&CAVEAT_COLUMNS);
    recording.caveats.iter().for_each(|caveat| table.write_text(&caveat.kind).write_text(&caveat.message).end_row());
    table.finish()
}
