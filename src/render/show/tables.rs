//! The tables of rows, causes, source lines and phases.

use std::io::{self, Write};

use super::fields::{build_causes_cell, write_section};
use super::format;
use crate::attribution::{Cause, Confidence, Row};
use crate::recording::{EventRole, Unit};
use crate::render::number::{self, format_percent};
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Left, Optional, Reason, Right, Text};
use crate::render::table::{Cell, Table};
use crate::report::{self, Phase, Report, SourceCache};

pub const EVENT_COLUMNS: [(EventRole, &str); 3] =
    [(EventRole::Memory, "mem"), (EventRole::Frontend, "fe"), (EventRole::Branch, "br")];

/// If the reason column is omitted, up to this many stalls have their reason printed on the next line.
const MAX_FALLBACK_REASONS: usize = 3;

pub fn get_share_title(unit: Unit) -> &'static str {
    match unit {
        Unit::Cycles => "cyc%",
        Unit::Ns => "time%",
        Unit::Events => "ev%",
    }
}

/// A terminal may omit the confidence column, so there a low-confidence cause has the suffix `?`.
pub fn build_cause_cell(out: &Output, row: &Row) -> Cell<'static> {
    let suffix = if out.width.is_some() && row.diagnosis.confidence == Confidence::Low { "?" } else { "" };
    Cell::styled(style::get_cause_style(row.cause()), format!("{}{suffix}", row.cause().name()))
}

/// Returns the reason of `row`, with its confidence unless that is `High`.
pub fn format_reason(row: &Row) -> String {
    match row.diagnosis.confidence {
        Confidence::High => report::explain_diagnosis(&row.diagnosis),
        confidence => format!(
            "{} ({} confidence)",
            report::explain_diagnosis(&row.diagnosis),
            format::get_confidence_name(confidence)
        ),
    }
}

pub fn build_fallback_reason(row: &Row) -> Cell<'static> {
    Cell::styled(style::get_cause_style(row.cause()), format!("↳ {}", format_reason(row)))
}

pub fn write_rows(out: &mut Output, report: &Report, top: usize) -> io::Result<()> {
    const COST_COLUMN_COUNT: usize = 3;
    const REASON_COLUMN: usize = 10;
    let hottest = report.selection.find_top_rows(top, |_| true);
    if hottest.is_empty() {
        return Ok(());
    }
    let (unit, samples) = (report.unit(), &report.profile.recording.samples);
    let has_samples = EVENT_COLUMNS.map(|(role, _)| samples.iter().any(|(_, counts)| counts[role] > 0));
    let has_multiple_functions = report.selection.functions.len() > 1;
    let mut columns = vec![Right("addr"), Right(get_share_title(unit)), Right(number::get_quantity_name(unit))];
    columns.extend(EVENT_COLUMNS.map(|(_, title)| Right(title)));
    columns.extend([Left("cause"), Text("instruction", 26), Optional("function", 12), Optional("conf", 6)]);
    columns.extend([Reason("why", 24), Optional("source", 14)]);

    let mut table = Table::new(columns);
    let mut reason_count = 0;
    let locations = report::locate_rows(&report.stacks, &hottest.iter().map(|&(_, row)| row).collect::<Vec<_>>());
    for ((function, row), location) in hottest.iter().zip(locations) {
        let mut cells = vec![
            Cell::styled(style::DIM, format!("{:x}", row.instruction.address)),
            Cell::styled(style::BOLD, format_percent(report.compute_share(row.count))),
            Cell::plain(number::format_amount(unit, row.count)),
        ];
        let event = |((role, _), has_samples): ((EventRole, _), bool)| {
            if has_samples { number::format_count(row.counts[role]) } else { String::new() }
        };
        cells.extend(EVENT_COLUMNS.into_iter().zip(has_samples).map(event).map(Cell::plain));
        cells.extend([
            build_cause_cell(out, row),
            Cell::plain(&*row.instruction.text),
            Cell::from_name(style::DIM, if has_multiple_functions { function.name() } else { "" }),
            Cell::styled(style::DIM, format::get_confidence_name(row.diagnosis.confidence)),
            Cell::plain(report::explain_diagnosis(&row.diagnosis)),
            Cell::from_location(
                style::DIM,
                location.map(|(file, line)| format::format_source_position(file, line)).unwrap_or_default(),
            ),
        ]);
        table.push_row(cells);
        if reason_count < MAX_FALLBACK_REASONS && row.cause() != Cause::Busy && report.compute_share(row.count) >= 0.01
        {
            table.push_fallback(REASON_COLUMN, vec![Cell::default(); COST_COLUMN_COUNT], build_fallback_reason(row));
            reason_count += 1;
        }
    }
    write_section(out, &table)
}

pub fn write_causes(out: &mut Output, report: &Report) -> io::Result<()> {
    let unit = format::get_unit_name(report.unit());
    let mut table = Table::new([Left("cause"), Right(unit), Right("share"), Text("the core", 20)]);
    for cause in Cause::ALL {
        let count = report.causes[cause];
        let share_cell = Cell::styled(style::BOLD, format_percent(report.compute_share(count)));
        table.push_row([
            Cell::styled(style::get_cause_style(cause), cause.name()),
            Cell::plain(count.to_string()),
            share_cell,
            Cell::styled(style::DIM, report::describe_cause(cause)),
        ]);
    }
    write_section(out, &table)
}

pub fn write_lines<'p>(
    out: &mut Output,
    report: &'p Report<'p>,
    top: usize,
    sources: &mut SourceCache<'p>,
) -> io::Result<()> {
    const COST_COLUMN_COUNT: usize = 2;
    const REASON_COLUMN: usize = 6;
    let (unit, lines) = (report.unit(), report::aggregate_lines(&report.stacks));
    if lines.is_empty() {
        writeln!(out)?;
        return out.write_labeled(
            style::WARNING,
            "lines",
            "none are known; build with -g, or debug = 1 in Cargo, and record again",
        );
    }
    let mut table = Table::new([
        Right(get_share_title(unit)),
        Right(number::get_quantity_name(unit)),
        Text("causes", 11),
        Text("line", 16),
        Text("source", 28),
        Optional("function", 12),
        Reason("why", 24),
    ]);
    for (index, line) in lines.iter().take(top).enumerate() {
        table.push_row([
            Cell::styled(style::BOLD, format_percent(report.compute_share(line.total))),
            Cell::plain(number::format_amount(unit, line.total)),
            build_causes_cell(&line.causes, line.total),
            Cell::from_location(style::PLAIN, format::format_source_position(line.file, line.line)),
            Cell::plain(sources.read_text(line.file, line.line).unwrap_or_default()),
            Cell::from_name(style::DIM, line.function),
            Cell::plain(line.top_row().map(|row| report::explain_diagnosis(&row.diagnosis)).unwrap_or_default()),
        ]);
        if let Some(row) = line.top_row().filter(|_| index < MAX_FALLBACK_REASONS) {
            table.push_fallback(REASON_COLUMN, vec![Cell::default(); COST_COLUMN_COUNT], build_fallback_reason(row));
        }
    }
    let unknown_share = 1.0 - lines.iter().map(|line| report.compute_share(line.total)).sum::<f64>();
    if unknown_share >= 0.005 {
        table.push_row(
            [format_percent(unknown_share), "".into(), "".into(), "no line known".into()]
                .map(|text| Cell::styled(style::DIM, text)),
        );
    }
    write_section(out, &table)
}

pub fn write_phases(out: &mut Output, phases: &[Phase]) -> io::Result<()> {
    if phases.is_empty() {
        writeln!(out)?;
        return out.write_labeled(style::WARNING, "phases", "none are known, as this recording has no timeline");
    }
    let numeric_columns = ["wall s", "CPU s", "avg busy", "peak", "off-CPU s"].map(Right);
    let mut table = Table::new([&[Text("phase", 16)], &numeric_columns[..], &[Text("causes", 20)]].concat());
    for phase in phases {
        let [wall, cpu, off_cpu] = phase.seconds().map(|seconds| Cell::plain(format!("{seconds:.3}")));
        let build_cpu_cell = |busy: f64| Cell::plain(format!("{busy:.2}"));
        table.push_row([
            Cell::styled(style::BOLD, phase.name),
            wall,
            cpu,
            build_cpu_cell(phase.avg_busy()),
            build_cpu_cell(phase.peak_busy),
            off_cpu,
            build_causes_cell(&phase.causes, phase.total),
        ]);
    }
    write_section(out, &table)
}
