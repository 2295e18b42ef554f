//! Line coverage, as text, JSON and CSV.

use std::io::{self, Write};

use serde::Serialize;

use super::data::{self, CsvField};
use super::number::format_percent;
use super::output::Output;
use super::source_position::format_source_position;
use super::style;
use super::table::Column::{Optional, Right, Text};
use super::table::{Cell, Table};
use crate::recording::{Caveat, LineCoverage};
use crate::report::{CoverageCounts, CoverageReport, FileCoverage, FunctionCoverage};

/// `45 of 60 lines (75.0%), 7 of 8 functions (87.5%)`.
pub fn format_totals(report: &CoverageReport) -> String {
    let format_total = |counts: CoverageCounts, noun: &str| {
        format!("{} of {} {noun} ({})", counts.covered, counts.total, format_share(counts))
    };
    format!("{}, {}", format_total(report.count_lines(), "lines"), format_total(report.count_functions(), "functions"))
}

/// Never rounds up to 100%.
pub fn format_share(counts: CoverageCounts) -> String {
    format_percent(if counts.count_missed() > 0 { counts.compute_share().min(0.999) } else { counts.compute_share() })
}

/// `45/60`.
pub fn format_counts(counts: CoverageCounts) -> String {
    format!("{}/{}", counts.covered, counts.total)
}

/// `7, 12-19`. A range includes lines without code.
pub fn format_missed_lines(lines: &LineCoverage) -> String {
    let lines: Vec<(u32, bool)> = lines.iter().collect();
    let format_range = |range: &[(u32, bool)]| match range {
        [(first, _), .., (last, _)] => format!("{first}-{last}"),
        _ => range[0].0.to_string(),
    };
    let ranges = lines.chunk_by(|a, b| a.1 == b.1).filter(|range| !range[0].1);
    ranges.map(format_range).collect::<Vec<_>>().join(", ")
}

fn build_share_cell(counts: CoverageCounts) -> Cell<'static> {
    let style = match (counts.covered, counts.count_missed()) {
        (0, _) => style::FAILURE,
        (_, 0) => style::SUCCESS,
        _ => style::BOLD,
    };
    Cell::styled(style, format_share(counts))
}

fn write_table(out: &mut Output, table: &Table, omitted_count: usize, noun: &str) -> io::Result<()> {
    writeln!(out)?;
    table.write(out)?;
    let note = format!("{omitted_count} more {noun}; raise --top");
    if omitted_count == 0 { Ok(()) } else { writeln!(out, "{}", out.apply_style(style::DIM, note)) }
}

/// Writes the `top` files and functions with the most missed lines.
pub fn write_text(out: &mut Output, report: &CoverageReport, top: usize) -> io::Result<()> {
    let mut table = Table::new([Right("covered"), Right("lines"), Right("functions"), Text("file", 24)]);
    for file in report.rank_files().into_iter().take(top) {
        table.push_row([
            build_share_cell(file.line_counts),
            Cell::plain(format_counts(file.line_counts)),
            Cell::plain(format_counts(file.count_functions())),
            Cell::from_location(style::BOLD, file.path),
        ]);
    }
    write_table(out, &table, report.files.len().saturating_sub(top), "files")?;

    let functions = report.rank_functions();
    let mut table = Table::new([
        Right("covered"),
        Right("lines"),
        Text("function", 20),
        Text("source", 14),
        Optional("missed", 12),
    ]);
    for function in functions.iter().take(top) {
        table.push_row([
            build_share_cell(function.line_counts),
            Cell::plain(format_counts(function.line_counts)),
            Cell::from_name(style::BOLD, function.name),
            Cell::from_location(style::DIM, format_source_position(function.file, function.lines.get_first_line())),
            Cell::from_list(style::PLAIN, format_missed_lines(function.lines)),
        ]);
    }
    write_table(out, &table, functions.len().saturating_sub(top), "functions")
}

#[derive(Serialize)]
struct CountsJson {
    lines: u64,
    covered_lines: u64,
    share: f64,
}

impl From<CoverageCounts> for CountsJson {
    fn from(counts: CoverageCounts) -> CountsJson {
        CountsJson { lines: counts.total, covered_lines: counts.covered, share: counts.compute_share() }
    }
}

#[derive(Serialize)]
pub struct CoverageJson<'d> {
    #[serde(flatten)]
    counts: CountsJson,
    files: Vec<FileJson<'d>>,
    functions: Vec<FunctionJson<'d>>,
}

#[derive(Serialize)]
struct FileJson<'d> {
    file: &'d str,
    #[serde(flatten)]
    counts: CountsJson,
    covered: Vec<u32>,
    missed: Vec<u32>,
}

#[derive(Serialize)]
struct FunctionJson<'d> {
    name: &'d str,
    file: &'d str,
    line: u32,
    #[serde(flatten)]
    counts: CountsJson,
    missed: Vec<u32>,
}

/// Has every file and function, in source order.
pub fn build_json<'d>(report: &CoverageReport<'d>) -> CoverageJson<'d> {
    let build_file = |file: &FileCoverage<'d>| FileJson {
        file: file.path,
        counts: file.line_counts.into(),
        covered: file.lines.filter_lines(true).collect(),
        missed: file.lines.filter_lines(false).collect(),
    };
    let build_function = |function: &FunctionCoverage<'d>| FunctionJson {
        name: function.name,
        file: function.file,
        line: function.lines.get_first_line(),
        counts: function.line_counts.into(),
        missed: function.lines.filter_lines(false).collect(),
    };
    CoverageJson {
        counts: report.count_lines().into(),
        files: report.files.iter().map(build_file).collect(),
        functions: report.files.iter().flat_map(|file| &file.functions).map(build_function).collect(),
    }
}

/// Writes a row for each file, followed by a row for each of its functions.
pub fn write_csv(out: &mut impl Write, report: &CoverageReport, caveats: &[Caveat]) -> io::Result<()> {
    let headers = ["level", "file", "function", "line", "lines", "covered_lines", "share", "missed"];
    let build_fields = |file: &str, function: Option<&str>, lines: &LineCoverage| {
        let counts = CoverageCounts::from_lines(lines);
        // A spreadsheet would parse a range such as `3-5` as a date.
        let missed_lines: Vec<String> = lines.filter_lines(false).map(|line| line.to_string()).collect();
        [
            CsvField::from_text(function.map_or("file", |_| "function")),
            CsvField::from_text(file),
            CsvField::from_text(function.unwrap_or_default()),
            function.map(|_| CsvField::from_number(lines.get_first_line())).unwrap_or_default(),
            CsvField::from_number(counts.total),
            CsvField::from_number(counts.covered),
            CsvField::from_decimal(counts.compute_share()),
            CsvField::from_text(&missed_lines.join(" ")),
        ]
    };
    let rows = report.files.iter().flat_map(|file| {
        let functions =
            file.functions.iter().map(|function| build_fields(file.path, Some(function.name), function.lines));
        std::iter::once(build_fields(file.path, None, &file.lines)).chain(functions)
    });
    data::write_csv(out, caveats, headers, rows)
}
