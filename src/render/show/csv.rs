//! `show --csv`: one table, which the flags choose.

use std::io::{self, Write};

use super::fields::{CauseShares, append_cause_headers, build_unit_field};
use super::tables::EVENT_COLUMNS;
use super::{Views, data_names, findings, format, inlined, threads, tree, waits};
use crate::attribution::{Cause, Row};
use crate::render::data::{CsvField, write_csv};
use crate::render::{coverage, heap};
use crate::report::{self, Phase, Report, SelectedFunction, SourceCache};

pub fn write_report<'p>(
    out: &mut impl Write,
    report: &'p Report<'p>,
    views: Views,
    phases: &[Phase],
    sources: &mut SourceCache<'p>,
) -> io::Result<()> {
    if views.causes {
        write_causes(out, report)
    } else if views.findings {
        findings::write_csv(out, report)
    } else if let Some(tree) = views.tree.or(views.callers) {
        tree::write_csv(out, report, tree, views.top)
    } else if views.inline {
        inlined::write_csv(out, report, views.top)
    } else if let Some((heap_report, measure)) = report.heap.as_ref().zip(views.heap) {
        heap::write_csv(out, &heap::build_json(heap_report, measure, views.top), &report.caveats)
    } else if let Some(coverage_report) = report.coverage.as_ref().filter(|_| views.coverage) {
        coverage::write_csv(out, coverage_report, &report.caveats)
    } else if views.threads {
        threads::write_csv(out, report)
    } else if views.waits {
        waits::write_csv(out, report, views.top)
    } else if views.data {
        data_names::write_csv(out, report, views.top)
    } else if views.phases {
        write_phases(out, report, phases)
    } else if views.lines {
        write_lines(out, report, views.top, sources)
    } else if views.listing {
        write_rows(
            out,
            report,
            report
                .select_listed_functions(views.top)
                .flat_map(|function| function.rows.iter().map(move |row| (function, row))),
        )
    } else {
        write_rows(out, report, report.selection.find_top_rows(views.top, |_| true))
    }
}

fn write_rows<'p>(
    out: &mut impl Write,
    report: &Report,
    rows: impl IntoIterator<Item = (&'p SelectedFunction<'p>, &'p Row<'p>)>,
) -> io::Result<()> {
    let headers = [
        "dso",
        "function",
        "addr",
        "count",
        "unit",
        "share",
        "mem",
        "fe",
        "br",
        "cause",
        "basis",
        "confidence",
        "why",
        "text",
        "file",
        "line",
        "kind",
        "data",
    ];
    let fields = |(function, row): (&SelectedFunction, &Row)| {
        let frame = function.profile.library.iter_frames(row.instruction).find(|frame| frame.line > 0);
        let [mem, fe, br] = EVENT_COLUMNS.map(|(role, _)| CsvField::from_number(row.counts[role]));
        [
            CsvField::from_text(&function.profile.library.name),
            CsvField::from_text(function.name()),
            CsvField::from_address(row.instruction.address),
            CsvField::from_number(row.count),
            build_unit_field(report),
            CsvField::from_decimal(report.compute_share(row.count)),
            mem,
            fe,
            br,
            CsvField::from_text(row.cause().name()),
            CsvField::from_text(format::get_basis_name(report.profile.basis)),
            CsvField::from_text(format::get_confidence_name(row.diagnosis.confidence)),
            CsvField::from_text(&report::explain_diagnosis(&row.diagnosis)),
            CsvField::from_text(&row.instruction.text),
            frame.map(|frame| CsvField::from_text(&frame.file)).unwrap_or_default(),
            frame.map(|frame| CsvField::from_number(frame.line)).unwrap_or_default(),
            CsvField::from_text(row.diagnosis.kind.name()),
            CsvField::from_text(row.diagnosis.data_name().unwrap_or_default()),
        ]
    };
    write_csv(out, &report.caveats, headers, rows.into_iter().map(fields))
}

fn write_causes(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let fields = |cause: Cause| {
        let count = report.causes[cause];
        [
            CsvField::from_text(cause.name()),
            CsvField::from_number(count),
            build_unit_field(report),
            CsvField::from_decimal(report.compute_share(count)),
        ]
    };
    write_csv(out, &report.caveats, ["cause", "count", "unit", "share"], Cause::ALL.map(fields))
}

fn write_lines<'p>(
    out: &mut impl Write,
    report: &'p Report<'p>,
    top: usize,
    sources: &mut SourceCache<'p>,
) -> io::Result<()> {
    // The causes that were added after `text` follow it, so that no column changes its position.
    const TEXT_COLUMN: usize = 11;
    let mut headers: Vec<_> = append_cause_headers(["file", "line", "function", "count", "unit", "share"]).collect();
    headers.insert(TEXT_COLUMN, "text");
    let build_fields = |line: report::SourceLine<'p>| {
        let mut fields = vec![
            CsvField::from_text(line.file),
            CsvField::from_number(line.line),
            CsvField::from_text(line.function),
            CsvField::from_number(line.total),
            build_unit_field(report),
            CsvField::from_decimal(report.compute_share(line.total)),
        ];
        fields.extend(CauseShares(line.causes, report.selection.total).to_csv_fields());
        fields.insert(TEXT_COLUMN, CsvField::from_text(&sources.read_text(line.file, line.line).unwrap_or_default()));
        fields
    };
    let lines = report::aggregate_lines(&report.stacks);
    write_csv(out, &report.caveats, headers, lines.into_iter().take(top).map(build_fields))
}

fn write_phases(out: &mut impl Write, report: &Report, phases: &[Phase]) -> io::Result<()> {
    let headers = append_cause_headers(["name", "wall_s", "cpu_s", "avg_busy", "peak_busy", "off_cpu_s"]);
    let build_fields = |phase: &Phase| {
        let [wall, cpu, off_cpu] = phase.seconds();
        let numbers = [wall, cpu, phase.avg_busy(), phase.peak_busy, off_cpu].map(CsvField::from_decimal);
        let causes = CauseShares(phase.causes, phase.total).to_csv_fields();
        [CsvField::from_text(phase.name)].into_iter().chain(numbers).chain(causes)
    };
    write_csv(out, &report.caveats, headers, phases.iter().map(build_fields))
}
