//! The annotated listing in a terminal.

use std::io::{self, Write};

use super::format;
use super::tables::{build_cause_cell, build_fallback_reason, format_reason, get_share_title};
use crate::attribution::{Cause, Row};
use crate::render::number::format_percent;
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Left, Optional, Reason, Right, Text};
use crate::render::table::{Cell, Table};
use crate::report::{
    Listing, ListingDetail, ListingItem, Report, SelectedFunction, SourceCache, compute_ratio, draw_arrows,
};

const BAR_CELLS: usize = 6;
/// The minimum share of its function's cost at which a stall's reason is printed.
const MIN_EXPLAINED_SHARE: f64 = 0.02;
const REASON_COLUMN: usize = 6;

pub fn write_listings<'p>(
    out: &mut Output,
    report: &'p Report<'p>,
    top: usize,
    sources: &mut SourceCache<'p>,
) -> io::Result<()> {
    for function in report.select_listed_functions(top) {
        writeln!(out)?;
        let (function_share, breakdown) = (
            format_percent(report.compute_share(function.total)),
            format::format_cause_shares(&function.causes(), function.total),
        );
        let mut heading = Table::new([Text("", 30), Right(""), Text("", 20), Optional("", 12)]);
        let library = Cell::styled(style::DIM, format::extract_file_name(&function.profile.library.name));
        heading.push_row([
            Cell::from_name(style::BOLD, function.name()),
            Cell::plain(function_share),
            Cell::plain(breakdown),
            library,
        ]);
        heading.write(out)?;
        write_instructions(out, report, function, sources)?;
    }
    Ok(())
}

fn write_instructions<'p>(
    out: &mut Output,
    report: &Report,
    function: &'p SelectedFunction<'p>,
    sources: &mut SourceCache<'p>,
) -> io::Result<()> {
    let listing = Listing::from_function(function, ListingDetail::Context);
    let line_counts = function.get_line_counts().iter().map(|&(_, count)| count);
    let max_count = function.rows.iter().map(|row| row.count).chain(line_counts).max().unwrap_or(0);
    let needs_reason =
        |row: &&Row| row.cause() != Cause::Busy && compute_ratio(row.count, function.total) >= MIN_EXPLAINED_SHARE;
    let decimals = if report.compute_share(max_count) < 0.01 { 2 } else { 1 };
    let format_share = |count: u64| {
        if count > 0 { format!("{:.decimals$}%", 100.0 * report.compute_share(count)) } else { String::new() }
    };
    let title = get_share_title(report.unit());
    let mut table = Table::new([
        Right(title),
        Left(""),
        Left("cause"),
        Right("addr"),
        Left(""),
        Text("instruction", 36),
        Reason("why", 40),
    ]);
    let indent = if listing.items.iter().any(|item| matches!(item, ListingItem::Source(_))) { "  " } else { "" };
    let arrows = draw_arrows(&listing);
    let build_leading_cells = |first: Cell<'p>, arrow: String| {
        [first, Cell::default(), Cell::default(), Cell::default(), Cell::styled(style::DIM, arrow)]
    };
    for (item, arrow) in listing.items.iter().zip(&arrows) {
        match *item {
            ListingItem::Source(frame) => {
                let text =
                    format!("{}  {}", format::format_location(frame), sources.read_line(frame).unwrap_or_default());
                table.push_with_tail(
                    build_leading_cells(Cell::default(), arrow.clone()),
                    Cell::styled(style::SOURCE, text.trim_end().to_owned()),
                );
            }
            ListingItem::LineCount(frame, count) => {
                table.push_with_tail(
                    build_leading_cells(Cell::plain(format_share(count)), arrow.clone()),
                    Cell::styled(style::DIM, format!("{indent}{}", format::format_line_count(frame.line))),
                );
            }
            ListingItem::Fold { instructions, count } => {
                table.push_with_tail(
                    build_leading_cells(Cell::styled(style::DIM, format_share(count)), arrow.clone()),
                    Cell::styled(style::DIM, format::format_fold(instructions)),
                );
            }
            ListingItem::Code(instruction, row) => {
                let row = row.filter(|row| row.count > 0);
                let stall = row.filter(needs_reason);
                table.push_row([
                    row.map(|row| Cell::plain(format_share(row.count))).unwrap_or_default(),
                    row.map(|row| {
                        Cell::styled(
                            style::get_cause_style(row.cause()),
                            format_bar(compute_ratio(row.count, max_count)),
                        )
                    })
                    .unwrap_or_default(),
                    row.map(|row| build_cause_cell(out, row)).unwrap_or_default(),
                    Cell::styled(style::DIM, format!("{:x}", instruction.address)),
                    Cell::styled(style::DIM, arrow),
                    Cell::styled(
                        if stall.is_some() { style::BOLD } else { style::PLAIN },
                        format!("{indent}{}", instruction.text),
                    ),
                    stall
                        .map(|row| Cell::styled(style::get_cause_style(row.cause()), format_reason(row)))
                        .unwrap_or_default(),
                ]);
                if let Some(row) = stall {
                    table.push_fallback(
                        REASON_COLUMN,
                        build_leading_cells(Cell::default(), continue_arrows(arrow)),
                        build_fallback_reason(row),
                    );
                }
            }
        }
    }
    table.write(out)
}

/// Returns the vertical segments of `arrows` that continue on the next line.
fn continue_arrows(arrows: &str) -> String {
    arrows.chars().map(|glyph| if "│┌├┬┼".contains(glyph) { '│' } else { ' ' }).collect()
}

/// Formats `fraction` as a bar with a resolution of one eighth of a cell.
fn format_bar(fraction: f64) -> String {
    let eighths = (fraction * (8 * BAR_CELLS) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
