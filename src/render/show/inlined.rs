//! `--inline`, as text, JSON and CSV.

use std::io::{self, Write};

use serde::Serialize;

use super::fields::{CauseShares, append_cause_headers, build_causes_cell, build_unit_field, write_section};
use crate::render::data::{self, CsvField};
use crate::render::number::format_percent;
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Optional, Right, Text};
use crate::render::table::{Cell, Table};
use crate::report::{InlinedFunction, Report};

pub fn write_text(out: &mut Output, report: &Report, top: usize) -> io::Result<()> {
    let mut table = Table::new([
        Right("self"),
        Right("total"),
        Text("function", 30),
        Text("causes", 19),
        Optional("inlined into", 12),
    ]);
    for entry in report.rank_inlined_functions().iter().take(top) {
        table.push_row([
            Cell::styled(style::BOLD, format_percent(report.compute_share(entry.self_count))),
            Cell::plain(format_percent(report.compute_share(entry.total))),
            Cell::from_name(style::BOLD, entry.function.name),
            build_causes_cell(&entry.causes, entry.self_count),
            Cell::from_name(style::DIM, entry.container.unwrap_or_default()),
        ]);
    }
    write_section(out, &table)
}

#[derive(Serialize)]
pub struct InlinedJson<'d> {
    name: &'d str,
    dso: &'d str,
    inlined_into: Option<&'d str>,
    count: u64,
    share: f64,
    inclusive_share: f64,
    causes: CauseShares,
}

pub fn build_json<'d>(report: &Report<'d>, top: usize) -> Vec<InlinedJson<'d>> {
    let build_entry = |entry: InlinedFunction<'d>| InlinedJson {
        name: entry.function.name,
        dso: entry.function.library,
        inlined_into: entry.container,
        count: entry.self_count,
        share: report.compute_share(entry.self_count),
        inclusive_share: report.compute_share(entry.total),
        causes: CauseShares(entry.causes, report.selection.total),
    };
    report.rank_inlined_functions().into_iter().take(top).map(build_entry).collect()
}

pub fn write_csv(out: &mut impl Write, report: &Report, top: usize) -> io::Result<()> {
    let headers = ["function", "dso", "inlined_into", "count", "unit", "share", "inclusive_share"];
    let build_fields = |entry: InlinedJson| {
        let fields = [
            CsvField::from_text(entry.name),
            CsvField::from_text(entry.dso),
            CsvField::from_text(entry.inlined_into.unwrap_or_default()),
            CsvField::from_number(entry.count),
            build_unit_field(report),
            CsvField::from_decimal(entry.share),
            CsvField::from_decimal(entry.inclusive_share),
        ];
        fields.into_iter().chain(entry.causes.to_csv_fields())
    };
    data::write_csv(
        out,
        &report.caveats,
        append_cause_headers(headers),
        build_json(report, top).into_iter().map(build_fields),
    )
}
