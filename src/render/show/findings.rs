//! The findings, as text, JSON and CSV.

use std::io::{self, Write};

use serde::Serialize;

use super::format;
use crate::attribution::Confidence;
use crate::render::data::{self, CsvField, HexAddress};
use crate::render::number::{format_rounded_percent, get_quantity_name};
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Left, Optional, Text};
use crate::render::table::{Cell, Table, truncate_text};
use crate::report::{Finding, Report, SourceCache, fold_name};

const MAX_CALLEE_WIDTH: usize = 48;
/// A smaller saving would print as 0%.
const MIN_VISIBLE_SAVING: f64 = 0.005;

/// Writes each finding, followed by an empty line.
pub fn write_text<'p>(out: &mut Output, report: &Report<'p>, sources: &mut SourceCache<'p>) -> io::Result<()> {
    if report.findings.is_empty() {
        let has_causes = report.selection.total == 0 || report.causes.0.iter().any(|&count| count > 0);
        let reason = if has_causes { "no single fix would save 1%" } else { "no sample has a known instruction" };
        return out.write_labeled(style::BOLD, "findings", &format!("none, as {reason}"));
    }
    for (finding, number) in report.findings.iter().zip(1..) {
        write_heading(out, finding, number)?;
        if let Some(text) = finding.location.and_then(|(file, line)| sources.read_text(file, line)) {
            let mut table = Table::new([Left(""), Text("", 20)]);
            table.push_row([Cell::styled(style::DIM, "     code:"), Cell::styled(style::SOURCE, text)]);
            table.write(out)?;
        }
        out.write_labeled(style::DIM, "      why", &format!(" {}", format_evidence(report, finding)))?;
        out.write_labeled(style::DIM, "   advice", &format!(" {}", finding.advice))?;
        writeln!(out)?;
    }
    Ok(())
}

fn write_heading(out: &mut Output, finding: &Finding, number: usize) -> io::Result<()> {
    let location = finding.location.map(|(file, line)| format::format_source_position(file, line));
    let library = finding.row.filter(|_| location.is_none() && finding.callee.is_none());
    let mut table = Table::new([Left(""), Left(""), Text("", 16), Text("", 16), Left(""), Optional("", 12)]);
    table.push_row([
        Cell::styled(style::BOLD, format!("{number}. {}", format_impact(finding))),
        Cell::styled(finding.cause.map_or(style::WARNING, style::get_cause_style), finding.kind),
        Cell::from_location(style::BOLD, location.unwrap_or_default()),
        Cell::from_name(style::BOLD, finding.function),
        Cell::styled(style::DIM, format!("{} confidence", format::get_confidence_name(finding.confidence))),
        Cell::styled(style::DIM, library.map_or("", |(function, _)| function.library.file_name())),
    ]);
    table.write(out)
}

/// `saves 31%`, or `takes 12%` for a finding without a visible saving.
pub fn format_impact(finding: &Finding) -> String {
    match finding.saving < MIN_VISIBLE_SAVING {
        true => format!("takes {}", format_rounded_percent(finding.share)),
        false => format!("saves {}", format_rounded_percent(finding.saving)),
    }
}

/// The finding's `why`, with its share and the library function that holds it.
pub fn format_evidence(report: &Report, finding: &Finding) -> String {
    if finding.row.is_none() {
        return finding.why.clone();
    }
    let format_callee = |name| format!(", in {}", truncate_text(&fold_name(name, MAX_CALLEE_WIDTH), MAX_CALLEE_WIDTH));
    let (share, quantity) = (format_rounded_percent(finding.share), get_quantity_name(report.unit()));
    format!(
        "{} (costs {share} of the {quantity}{})",
        finding.why,
        finding.callee.map(format_callee).unwrap_or_default()
    )
}

#[derive(Serialize)]
pub struct FindingJson<'d> {
    kind: &'d str,
    function: &'d str,
    file: Option<&'d str>,
    line: Option<u32>,
    share: f64,
    saving: f64,
    confidence: Confidence,
    why: &'d str,
    advice: &'d str,
    /// The function and address of the largest row.
    symbol: Option<&'d str>,
    addr: Option<HexAddress>,
}

pub fn build_json<'d>(finding: &'d Finding) -> FindingJson<'d> {
    let (file, line) = finding.location.unzip();
    let (symbol, addr) =
        finding.row.map(|(function, row)| (function.name(), HexAddress(row.instruction.address))).unzip();
    let &Finding { kind, function, share, saving, confidence, ref why, ref advice, .. } = finding;
    FindingJson { kind, function, file, line, share, saving, confidence, why, advice, symbol, addr }
}

pub fn write_csv(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let headers = ["kind", "function", "file", "line", "share", "saving", "confidence", "why", "advice"];
    let build_fields = |finding: &Finding| {
        [
            CsvField::from_text(finding.kind),
            CsvField::from_text(finding.function),
            finding.location.map(|(file, _)| CsvField::from_text(file)).unwrap_or_default(),
            finding.location.map(|(_, line)| CsvField::from_number(line)).unwrap_or_default(),
            CsvField::from_decimal(finding.share),
            CsvField::from_decimal(finding.saving),
            CsvField::from_text(format::get_confidence_name(finding.confidence)),
            CsvField::from_text(&finding.why),
            CsvField::from_text(&finding.advice),
        ]
    };
    data::write_csv(out, &report.caveats, headers, report.findings.iter().map(build_fields))
}
