//! The allocations of one recording or of a diff, as text, JSON and CSV.

use std::io::{self, Write};

use serde::Serialize;

use super::data::{self, CsvField};
use super::number::{format_count, format_percent};
use super::output::Output;
use super::source_position::format_source_position;
use super::style;
use super::table::Column::{Optional, Right, Text};
use super::table::{Cell, Column, Table};
use crate::diff::{HeapDiff, HeapValues};
use crate::recording::{Caveat, HeapCounts, HeapMeasure};
use crate::report::{HeapReport, compute_ratio, fold_name};
use crate::text::format_size;

/// JSON and CSV hold at least this many sites.
const MIN_EXPORTED_COUNT: usize = 1000;
const MAX_CALLER_COUNT: usize = 3;
const MAX_CALLER_WIDTH: usize = 32;
const STACK_COLUMNS: [Column; 4] =
    [Text("function", 16), Text("line", 12), Optional("called from", 16), Optional("through", 12)];
const STACK_HEADERS: [&str; 4] = ["function", "file", "line", "stack"];

pub fn format_value(measure: HeapMeasure, value: u64) -> String {
    if measure == HeapMeasure::Allocations { format_count(value) } else { format_size(value) }
}

/// `None` if `a` equals `b`.
pub fn format_change(measure: HeapMeasure, [a, b]: [u64; 2]) -> Option<String> {
    (a != b).then(|| format!("{}{}", if b < a { '-' } else { '+' }, format_value(measure, a.abs_diff(b))))
}

/// `1.20M allocations, 72 MiB allocated, 11 MiB at the peak, 91 KiB never freed`.
pub fn format_totals(report: &HeapReport) -> String {
    let [allocations, bytes, peak, leaked] =
        HeapMeasure::ALL.map(|measure| format_value(measure, report.total.get(measure)));
    let run_count = report.recording.runs.len();
    let suffix = if run_count > 1 { format!(" (over {run_count} runs)") } else { String::new() };
    format!("{allocations} allocations, {bytes} allocated, {peak} at the peak, {leaked} never freed{suffix}")
}

/// `allocations 1.00M → 20, bytes 61 MiB → 2 KiB, …`.
pub fn format_total_changes(diff: &HeapDiff) -> String {
    let format_measure = |(measure, [a, b]): (HeapMeasure, [u64; 2])| {
        let [old, new] = [a, b].map(|value| format_value(measure, value));
        match format_change(measure, [a, b]) {
            Some(change) => format!("{} {old} → {new} ({change})", measure.name()),
            None => format!("{} {old} in both", measure.name()),
        }
    };
    HeapMeasure::ALL.into_iter().zip(diff.totals).map(format_measure).collect::<Vec<_>>().join(", ")
}

/// The cells of `STACK_COLUMNS`.
fn build_stack_cells<'p>(stack: &[&'p str], user_index: usize, location: Option<(&str, u32)>) -> [Cell<'p>; 4] {
    // The C library's frames above `main` are the same in every stack.
    let start = stack[..=user_index].iter().position(|&name| name == "main").unwrap_or(0);
    let callers = stack[start..user_index].iter().rev().take(MAX_CALLER_COUNT);
    let callers: Vec<_> = callers.map(|name| fold_name(name, MAX_CALLER_WIDTH)).collect();
    [
        Cell::from_name(style::BOLD, stack[user_index]),
        Cell::from_location(
            style::PLAIN,
            location.map(|(file, line)| format_source_position(file, line)).unwrap_or_default(),
        ),
        Cell::styled(style::DIM, callers.join(" < ")),
        Cell::from_name(style::DIM, stack.get(user_index + 1).copied().unwrap_or_default()),
    ]
}

fn write_table(out: &mut Output, table: &Table, omitted_count: usize) -> io::Result<()> {
    writeln!(out)?;
    table.write(out)?;
    let note = format!("{omitted_count} more sites; raise --top");
    if omitted_count == 0 { Ok(()) } else { writeln!(out, "{}", out.apply_style(style::DIM, note)) }
}

/// Writes the table of sites, ranked by `measure`.
pub fn write_sites(out: &mut Output, report: &HeapReport, measure: Option<HeapMeasure>, top: usize) -> io::Result<()> {
    let (sites, omitted_count) = report.rank_sites(report.list_merged_sites(MAX_CALLER_COUNT), measure, top);
    if sites.is_empty() {
        return Ok(());
    }
    let ranked_measure = measure.unwrap_or_default();
    let share_title = format!("% {}", ranked_measure.name());
    let value_columns = HeapMeasure::ALL.map(|measure| Right(measure.name()));
    let mut table = Table::new([&[Right(&share_title)][..], &value_columns, &STACK_COLUMNS].concat());
    for site in &sites {
        let (stack, user_index) = report.describe_stack(site);
        let share = compute_ratio(site.counts.get(ranked_measure), report.total.get(ranked_measure));
        let value_cells = HeapMeasure::ALL.map(|measure| match site.counts.get(measure) {
            0 => Cell::styled(style::DIM, "0"),
            value => Cell::plain(format_value(measure, value)),
        });
        let stack_cells = build_stack_cells(&stack, user_index, site.user_frame.and_then(|frame| frame.location));
        table.push_row([&[Cell::styled(style::BOLD, format_percent(share))][..], &value_cells, &stack_cells].concat());
    }
    write_table(out, &table, omitted_count)?;
    if report.lacks_debug_info(&sites) {
        writeln!(out)?;
        out.write_labeled(style::WARNING, "source", "no site has a source line; rebuild with -g (Rust: debug = true)")?;
    }
    Ok(())
}

pub fn write_diff(out: &mut Output, diff: &HeapDiff, top: usize) -> io::Result<()> {
    out.write_labeled(style::BOLD, "heap", &format_total_changes(diff))?;
    if diff.sites.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([HeapMeasure::ALL.map(|measure| Right(measure.name())), STACK_COLUMNS].concat());
    for site in diff.sites.iter().take(top) {
        let change_cells = HeapMeasure::ALL.map(|measure| {
            let [a, b] = site.values[measure as usize];
            let style = if b < a { style::SUCCESS } else { style::FAILURE };
            format_change(measure, [a, b]).map_or(Cell::styled(style::DIM, "="), |change| Cell::styled(style, change))
        });
        table.push_row([change_cells, build_stack_cells(&site.stack, site.user_index, site.location)].concat());
    }
    write_table(out, &table, diff.sites.len().saturating_sub(top))
}

/// `V` is `HeapCounts` or `ValuesJson`.
#[derive(Serialize)]
pub struct HeapJson<'d, V> {
    #[serde(flatten)]
    totals: V,
    sites: Vec<SiteJson<'d, V>>,
    omitted_sites: usize,
}

#[derive(Serialize)]
struct SiteJson<'d, V> {
    #[serde(flatten)]
    values: V,
    /// The user's nearest frame.
    function: &'d str,
    file: Option<&'d str>,
    line: Option<u32>,
    stack: Vec<&'d str>,
}

impl<'d, V> SiteJson<'d, V> {
    fn new(values: V, stack: Vec<&'d str>, user_index: usize, location: Option<(&'d str, u32)>) -> Self {
        let (file, line) = location.unzip();
        SiteJson { values, function: stack[user_index], file, line, stack }
    }

    fn build_csv_row(&self, values: &[u64]) -> Vec<CsvField> {
        let stack_fields = [
            CsvField::from_text(self.function),
            CsvField::from_text(self.file.unwrap_or_default()),
            self.line.map(CsvField::from_number).unwrap_or_default(),
            CsvField::from_text(&self.stack.join(";")),
        ];
        values.iter().map(CsvField::from_number).chain(stack_fields).collect()
    }
}

/// Serialized with the keys of `list_diff_keys`.
pub struct ValuesJson(HeapValues);

impl Serialize for ValuesJson {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(list_diff_keys().into_iter().zip(self.0.as_flattened()))
    }
}

fn list_diff_keys() -> Vec<String> {
    HeapMeasure::ALL.iter().flat_map(|measure| ["a", "b"].map(|side| format!("{}_{side}", measure.key()))).collect()
}

pub fn build_json<'d>(report: &HeapReport<'d>, measure: Option<HeapMeasure>, top: usize) -> HeapJson<'d, HeapCounts> {
    let (sites, omitted_sites) = report.rank_sites(report.list_sites(), measure, top.max(MIN_EXPORTED_COUNT));
    let sites = sites.iter().map(|site| {
        let (stack, user_index) = report.describe_stack(site);
        SiteJson::new(site.counts, stack, user_index, site.user_frame.and_then(|frame| frame.location))
    });
    HeapJson { totals: report.total, sites: sites.collect(), omitted_sites }
}

pub fn build_diff_json<'d>(diff: &HeapDiff<'d>, top: usize) -> HeapJson<'d, ValuesJson> {
    let sites = diff.sites.iter().take(top.max(MIN_EXPORTED_COUNT));
    let sites: Vec<_> = sites
        .map(|site| SiteJson::new(ValuesJson(site.values), site.stack.clone(), site.user_index, site.location))
        .collect();
    HeapJson { totals: ValuesJson(diff.totals), omitted_sites: diff.sites.len() - sites.len(), sites }
}

/// Writes the JSON of `diff --heap`.
pub fn write_diff_json(out: &mut impl Write, heap: &HeapJson<ValuesJson>, caveats: &[Caveat]) -> io::Result<()> {
    data::write_json(out, &serde_json::json!({ "caveats": caveats, "heap": heap }))
}

pub fn write_csv(out: &mut impl Write, heap: &HeapJson<HeapCounts>, caveats: &[Caveat]) -> io::Result<()> {
    let rows =
        heap.sites.iter().map(|site| site.build_csv_row(&HeapMeasure::ALL.map(|measure| site.values.get(measure))));
    data::write_csv(out, caveats, [HeapMeasure::ALL.map(HeapMeasure::key), STACK_HEADERS].concat(), rows)
}

pub fn write_diff_csv(out: &mut impl Write, heap: &HeapJson<ValuesJson>, caveats: &[Caveat]) -> io::Result<()> {
    let keys = list_diff_keys();
    let rows = heap.sites.iter().map(|site| site.build_csv_row(site.values.0.as_flattened()));
    data::write_csv(out, caveats, keys.iter().map(String::as_str).chain(STACK_HEADERS), rows)
}
