//! Derivation of the counts in stat.tsv from the rows of stat.raw.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::events::CounterStatistics;
use super::stat_output::{self, CounterRow, RawRun};
use super::topdown::{self, EventCounts};
use crate::text::escape_unprintable;

type Totals = BTreeMap<&'static str, f64>;

/// The stat.tsv keys that derive from core PMU events.
const CORE_COUNT_KEYS: [&str; 8] = ["cycles", "instructions", "slots", "fe", "be", "be_mem", "ret", "bad"];

/// Software and package events, as (event name, stat.tsv key, scale to the key's unit).
const NON_CORE_EVENTS: [(&str, &str, f64); 5] = [
    ("task-clock", "time_us", 1e-3),
    ("cpu-clock", "time_us", 1e-3),
    (stat_output::WALL_TIME_EVENT, "wall_us", 1e-3),
    ("sys", "kernel_us", 1e-3),
    ("energy-pkg", "energy_uj", 1.0),
];

/// A core type with a smaller fraction of the cycles may never have scheduled some multiplexed events, and is excluded
/// from the top-down breakdown.
const MIN_CYCLE_FRACTION: f64 = 0.02;

/// Sets the counts and notes of `stat` from the counter output `stat_text`.
pub fn derive_stat(stat_text: &str, stat: &mut CounterStatistics) -> Result<()> {
    let runs = stat_output::parse_runs(stat_text)?;
    let totals = sum_common_keys(runs.iter().map(compute_totals));
    // Categories from a different slot total would be wrong, so they are removed. They are kept if there is no new
    // total: another program's file may derive them from events that corewait does not know.
    if totals.contains_key("slots") || runs.iter().any(|run| !run.pipelines.is_empty()) {
        stat.counts.retain(|name, _| !CORE_COUNT_KEYS.contains(&name.as_str()));
    }
    for (name, total) in totals {
        stat.counts.insert(name.into(), total.round() as u64);
    }
    for note in collect_notes(&runs) {
        let note = escape_unprintable(note.as_bytes()).into_owned();
        if !stat.notes.contains(&note) {
            stat.notes.push(note);
        }
    }
    Ok(())
}

/// Whether any core PMU event in `stat_text` has a nonzero count.
pub fn has_nonzero_core_count(stat_text: &str) -> bool {
    stat_output::parse_runs(stat_text)
        .is_ok_and(|runs| runs.iter().flat_map(|run| &run.rows).any(|row| is_core_event(row) && row.value > 0.0))
}

fn is_core_event(row: &CounterRow) -> bool {
    row.name != "user" && NON_CORE_EVENTS.iter().all(|entry| entry.0 != row.name)
}

/// Sums the keys that are present in all `addends`; a partial sum would be wrong.
fn sum_common_keys(addends: impl Iterator<Item = Totals>) -> Totals {
    let add =
        |sum: Totals, addend: Totals| sum.into_iter().filter_map(|(k, v)| Some((k, v + addend.get(k)?))).collect();
    addends.reduce(add).unwrap_or_default()
}

fn compute_totals(run: &RawRun) -> Totals {
    let cores = group_by_core_type(run);
    let sum = |name: &str| cores.values().filter_map(|counts| counts.get(name)).sum::<f64>();
    let active_cores = cores
        .iter()
        .filter(|(_, counts)| counts.get("cycles").unwrap_or(&0.0) >= &(MIN_CYCLE_FRACTION * sum("cycles")));
    let mut totals = sum_common_keys(
        active_cores.map(|(&pmu, counts)| topdown::compute_slots(counts, run.pipelines.get(pmu).copied())),
    );
    totals.extend(["cycles", "instructions"].map(|name| (name, sum(name))).into_iter().filter(|total| total.1 > 0.0));
    for (event, name, scale) in NON_CORE_EVENTS {
        totals.extend(
            run.rows.iter().find(|row| row.name == event && row.value > 0.0).map(|row| (name, row.value * scale)),
        );
    }
    totals
}

/// Returns the counts of each core type. Each value is scaled to the whole run, as if the program had run only on that
/// type, so it is weighted by the type's fraction of the run: the maximum running fraction of its events.
fn group_by_core_type(run: &RawRun) -> BTreeMap<&str, EventCounts<'_>> {
    let rows = || run.rows.iter().filter(|row| is_core_event(row) && row.value > 0.0);
    let fractions = find_max_running_fractions(rows());
    let fraction_sum: f64 = fractions.values().sum();
    let mut cores = BTreeMap::<&str, EventCounts>::new();
    for row in rows() {
        let weight =
            if fractions.len() > 1 && fraction_sum > 0.0 { fractions[row.pmu.as_str()] / fraction_sum } else { 1.0 };
        cores.entry(row.pmu.as_str()).or_default().entry(&row.name).or_insert(row.value * weight);
    }
    cores
}

fn find_max_running_fractions<'a>(rows: impl Iterator<Item = &'a CounterRow>) -> BTreeMap<&'a str, f64> {
    let mut fractions = BTreeMap::new();
    for row in rows {
        let fraction = fractions.entry(row.pmu.as_str()).or_insert(0.0);
        *fraction = row.running_fraction.max(*fraction);
    }
    fractions
}

fn collect_notes(runs: &[RawRun]) -> Vec<String> {
    let rows = || runs.iter().flat_map(|run| &run.rows).filter(|row| is_core_event(row));
    let mut notes: Vec<String> = runs.iter().flat_map(|run| run.notes.clone()).collect();
    // An unsupported event may open and count zero. Only the coarse top-down metrics can legitimately be zero.
    let nonzero_events: BTreeSet<&str> = rows().filter(|row| row.value > 0.0).map(|row| row.name.as_str()).collect();
    let is_metric = |name: &str| name.starts_with("topdown-") && nonzero_events.contains("slots");
    let zero_events: BTreeSet<&str> =
        rows().map(|row| row.name.as_str()).filter(|name| !nonzero_events.contains(name) && !is_metric(name)).collect();
    if !zero_events.is_empty() {
        notes.push(format!("not counted: {}", Vec::from_iter(zero_events).join(", ")));
    }
    let nonzero_rows = || rows().filter(|row| row.value > 0.0);
    let fractions = find_max_running_fractions(nonzero_rows());
    let compute_core_fraction = |row: &CounterRow| {
        if fractions.len() > 1 { row.running_fraction / fractions[row.pmu.as_str()] } else { row.running_fraction }
    };
    let min_fraction = nonzero_rows().map(compute_core_fraction).fold(1.0, f64::min);
    if min_fraction < 0.9 {
        notes.push(format!(
            "events took turns on the counters; some counts are scaled up from {:.0}% of the run",
            100.0 * min_fraction
        ));
    }
    notes
}
