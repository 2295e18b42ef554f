//! `show --json`. Shares are fractions of the selection.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::fields::CauseShares;
use super::tables::EVENT_COLUMNS;
use super::{Views, data_names, findings, functions, inlined, threads, tree, waits};
use crate::attribution::{Basis, Cause, Confidence, Row, StallKind};
use crate::recording::{Caveat, Frame, HeapCounts, Unit};
use crate::render::data::{self, HexAddress};
use crate::render::{coverage, heap};
use crate::report::{
    self, Energy, Listing, ListingDetail, ListingItem, Phase, Report, RunMetrics, SelectedFunction, SourceCache,
    Throughput,
};

#[derive(Serialize)]
struct Document<'d, R> {
    unit: Unit,
    basis: Basis,
    total: u64,
    caveats: &'d [Caveat],
    causes: CauseShares,
    kinds: KindShares,
    findings: Vec<findings::FindingJson<'d>>,
    advice: Option<String>,
    run: &'d RunMetrics,
    sol: &'d Option<Throughput>,
    energy: &'d Option<Energy>,
    truncated_share: Option<f64>,
    functions: Vec<functions::FunctionJson<'d>>,
    rows: R,
    phases: Vec<PhaseJson<'d>>,
    threads: Vec<threads::ThreadJson<'d>>,
    #[serde(flatten)]
    waits: waits::WaitsJson<'d>,
    #[serde(flatten)]
    data: data_names::DataJson<'d>,
    heap: Option<heap::HeapJson<'d, HeapCounts>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    coverage: Option<coverage::CoverageJson<'d>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lines: Option<Vec<LineJson<'d>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    listing: Option<Vec<InstructionJson<'d>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Vec<tree::NodeJson<'d>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Vec<tree::NodeJson<'d>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inline: Option<Vec<inlined::InlinedJson<'d>>>,
}

/// Each kind's count as a fraction of the selection.
struct KindShares([f64; StallKind::COUNT]);

impl Serialize for KindShares {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(StallKind::ALL.into_iter().zip(self.0))
    }
}

/// A sequence that is serialized directly from an iterator.
struct LazySequence<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for LazySequence<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

#[derive(Serialize)]
struct RowJson<'d> {
    dso: &'d str,
    function: &'d str,
    addr: HexAddress,
    count: u64,
    share: f64,
    raw: u64,
    mem: u64,
    fe: u64,
    br: u64,
    cause: Cause,
    confidence: Confidence,
    kind: StallKind,
    data: Option<&'d str>,
    why: String,
    text: &'d str,
    file: Option<&'d str>,
    line: Option<u32>,
    frames: Vec<FrameJson<'d>>,
}

#[derive(Serialize)]
struct FrameJson<'d> {
    function: &'d str,
    file: &'d str,
    line: u32,
}

#[derive(Serialize)]
struct PhaseJson<'d> {
    name: &'d str,
    wall_s: f64,
    cpu_s: f64,
    avg_busy: f64,
    peak_busy: f64,
    off_cpu_s: f64,
    count: u64,
    causes: CauseShares,
}

#[derive(Serialize)]
struct LineJson<'d> {
    #[serde(flatten)]
    frame: FrameJson<'d>,
    count: u64,
    share: f64,
    cause: Option<Cause>,
    causes: CauseShares,
    text: Option<String>,
}

#[derive(Serialize)]
struct InstructionJson<'d> {
    function: &'d str,
    addr: HexAddress,
    text: &'d str,
    count: u64,
    cause: Option<Cause>,
}

pub fn write_report<'p>(
    out: &mut impl Write,
    report: &'p Report<'p>,
    views: Views,
    phases: &[Phase],
    sources: &mut SourceCache<'p>,
) -> io::Result<()> {
    let hottest = report.selection.find_top_rows(views.top, |_| true);
    let document = Document {
        unit: report.unit(),
        basis: report.profile.basis,
        total: report.selection.total,
        caveats: &report.caveats,
        causes: CauseShares(report.causes, report.selection.total),
        advice: super::format::format_advice(report),
        run: &report.run,
        sol: &report.throughput,
        energy: &report.energy,
        kinds: KindShares(report.sum_kinds().map(|count| report.compute_share(count))),
        findings: report.findings.iter().map(findings::build_json).collect(),
        truncated_share: report.profile.recording.sample_table.compute_truncated_share(),
        functions: functions::build_json(report),
        tree: views.tree.map(|tree| tree::build_json(report, tree, views.top)),
        callers: views.callers.map(|tree| tree::build_json(report, tree, views.top)),
        inline: views.inline.then(|| inlined::build_json(report, views.top)),
        rows: LazySequence(hottest.iter().map(|&(selected, hot_row)| build_row_json(report, selected, hot_row))),
        threads: threads::build_json(report),
        waits: waits::build_json(report, views.top),
        data: data_names::build_json(report, views.top),
        heap: report.heap.as_ref().map(|report| heap::build_json(report, views.heap.flatten(), views.top)),
        coverage: report.coverage.as_ref().map(coverage::build_json),
        phases: phases.iter().map(build_phase_json).collect(),
        lines: views.lines.then(|| build_lines_json(report, views.top, sources)),
        listing: views
            .listing
            .then(|| report.select_listed_functions(views.top).flat_map(build_listing_json).collect()),
    };
    data::write_json(out, &document)
}

fn build_row_json<'d>(report: &Report, function: &SelectedFunction<'d>, row: &'d Row) -> RowJson<'d> {
    let frames: Vec<FrameJson> = function.profile.library.iter_frames(row.instruction).map(build_frame_json).collect();
    let located_frame = frames.iter().find(|frame| frame.line > 0);
    let [mem, fe, br] = EVENT_COLUMNS.map(|(role, _)| row.counts[role]);
    RowJson {
        dso: &function.profile.library.name,
        function: function.name(),
        addr: HexAddress(row.instruction.address),
        count: row.count,
        share: report.compute_share(row.count),
        raw: row.raw_count,
        mem,
        fe,
        br,
        cause: row.cause(),
        confidence: row.diagnosis.confidence,
        kind: row.diagnosis.kind,
        data: row.diagnosis.data_name(),
        why: crate::report::explain_diagnosis(&row.diagnosis),
        text: &row.instruction.text,
        file: located_frame.map(|frame| frame.file),
        line: located_frame.map(|frame| frame.line),
        frames,
    }
}

fn build_frame_json(frame: &Frame) -> FrameJson<'_> {
    FrameJson { function: &frame.function, file: &frame.file, line: frame.line }
}

fn build_phase_json<'d>(phase: &Phase<'d>) -> PhaseJson<'d> {
    let [wall_s, cpu_s, off_cpu_s] = phase.seconds();
    PhaseJson {
        name: phase.name,
        wall_s,
        cpu_s,
        avg_busy: phase.avg_busy(),
        peak_busy: phase.peak_busy,
        off_cpu_s,
        count: phase.total,
        causes: CauseShares(phase.causes, phase.total),
    }
}

fn build_lines_json<'p>(report: &'p Report<'p>, top: usize, sources: &mut SourceCache<'p>) -> Vec<LineJson<'p>> {
    let json = |line: report::SourceLine<'p>| LineJson {
        frame: FrameJson { function: line.function, file: line.file, line: line.line },
        count: line.total,
        share: report.compute_share(line.total),
        cause: line.top_row().map(|row| row.cause()),
        causes: CauseShares(line.causes, report.selection.total),
        text: sources.read_text(line.file, line.line),
    };
    report::aggregate_lines(&report.stacks).into_iter().take(top).map(json).collect()
}

fn build_listing_json<'p>(function: &'p SelectedFunction<'p>) -> impl Iterator<Item = InstructionJson<'p>> {
    Listing::from_function(function, ListingDetail::Full).items.into_iter().filter_map(|item| {
        let ListingItem::Code(instruction, row) = item else { return None };
        let (count, cause) = (row.map_or(0, |row| row.count), row.map(|row| row.cause()));
        Some(InstructionJson {
            function: function.name(),
            addr: HexAddress(instruction.address),
            text: &instruction.text,
            count,
            cause,
        })
    })
}
