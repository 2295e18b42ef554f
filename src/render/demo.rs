//! The `demo` table: each probe's dominant stall kind, and the instruction with the highest cost of that kind.

use std::io::{self, Write};

use super::number::format_rounded_percent;
use super::output::Output;
use super::show::format;
use super::style;
use super::table::Column::{Left, Optional, Right, Text};
use super::table::{Cell, Table};
use crate::device::probes::Probe;
use crate::recording::StallKind;
use crate::report::{Report, explain_diagnosis};

const INSTRUCTION_COLUMN: usize = 4;
const REASON_COLUMN: usize = 5;

pub fn write_text(out: &mut Output, probes: &[Probe], reports: &[Report]) -> io::Result<()> {
    let mut table = Table::new([
        Left("probe"),
        Left("cause"),
        Left("kind"),
        Right("share"),
        Text("instruction", 34),
        Optional("why", 36),
    ]);
    let mut caveats = Vec::new();
    let mut mismatches = Vec::new();
    for (probe, report) in probes.iter().zip(reports) {
        let (kind, count) = find_dominant_kind(report);
        if kind.name() != probe.kind {
            mismatches.push(describe_mismatch(probe, report));
        }
        let Some(&(_, row)) = report.selection.find_top_rows(1, |row| row.diagnosis.kind == kind).first() else {
            continue;
        };
        table.push_row([
            Cell::styled(style::BOLD, probe.name),
            Cell::styled(style::get_cause_style(row.cause()), row.cause().name()),
            Cell::plain(kind.name()),
            Cell::plain(format_rounded_percent(report.compute_share(count))),
            Cell::plain(&*row.instruction.text),
            Cell::styled(style::DIM, explain_diagnosis(&row.diagnosis)),
        ]);
        table.push_fallback(
            REASON_COLUMN,
            vec![Cell::default(); INSTRUCTION_COLUMN],
            Cell::styled(style::DIM, explain_diagnosis(&row.diagnosis)),
        );
        for caveat in &report.caveats {
            caveats.extend((!caveats.contains(caveat)).then(|| caveat.clone()));
        }
    }
    table.write(out)?;
    writeln!(out)?;
    if let Some(Report { profile, .. }) = reports.first() {
        let sampler = profile.recording.metadata.sampler.as_deref().unwrap_or_default();
        out.write_labeled(
            style::BOLD,
            "causes",
            &format!("{}; sampler: {sampler}", format::get_basis_name(profile.basis)),
        )?;
    }
    out.write_caveats(&caveats)?;
    mismatches.iter().try_for_each(|(label, text)| out.write_labeled(style::WARNING, label, text))?;
    out.write_labeled(style::BOLD, "next", "corewait record out -- YOUR COMMAND; corewait show out")
}

fn find_dominant_kind(report: &Report) -> (StallKind, u64) {
    let counts = StallKind::ALL.into_iter().zip(report.sum_kinds());
    counts.max_by_key(|&(_, count)| count).unwrap_or((StallKind::Unknown, 0))
}

/// A label and a sentence for a `probe` whose `report` has another kind.
fn describe_mismatch(probe: &Probe, report: &Report) -> (&'static str, String) {
    let has_assists = report.profile.recording.metadata.core_parameters().penalties.denormal > 0.0;
    if probe.kind == StallKind::Denormal.name() && !has_assists {
        ("no stall", format!("{} runs at full speed on this core", probe.name))
    } else {
        ("missed", format!("{} was built to show {}", probe.name, probe.kind))
    }
}
