//! `--waits`, as text, JSON and CSV.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::fields::write_section;
use super::format;
use crate::recording::WaitReason;
use crate::render::data::{self, CsvField};
use crate::render::number::format_duration;
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Left, Optional, Right, Text};
use crate::render::table::{Cell, Table};
use crate::report::{Report, Wait, compute_ratio, fold_name, summarize_waits};

/// JSON and CSV hold at least this many waits, and as many idle ones.
const MIN_EXPORTED_COUNT: usize = 200;
const MAX_CALLER_COUNT: usize = 3;
const MAX_CALLER_WIDTH: usize = 32;
/// A wait with a smaller share of all the listed time gets no row in the text.
const MIN_VISIBLE_SHARE: f64 = 0.001;
/// The same for runnable time, which spreads over every sampled stack.
const MIN_VISIBLE_CPU_SHARE: f64 = 0.02;

fn sum_time<'w>(waits: impl IntoIterator<Item = &'w Wait<'w>>) -> u64 {
    waits.into_iter().fold(0, |sum, wait| sum.saturating_add(wait.total_ns))
}

/// The time of each name that `get_name` returns, longest first: `lock 2.00s, io 10.0ms`.
fn format_totals<'w>(waits: &'w [Wait], get_name: impl Fn(&'w Wait) -> &'w str, max_count: usize) -> String {
    let mut groups: BTreeMap<&str, Vec<&Wait>> = BTreeMap::new();
    waits.iter().for_each(|wait| groups.entry(get_name(wait)).or_default().push(wait));
    let mut totals: Vec<_> = groups.into_iter().map(|(name, waits)| (Reverse(sum_time(waits)), name)).collect();
    totals.sort_unstable();
    let parts = totals.iter().take(max_count).map(|(time, name)| format!("{name} {}", format_duration(time.0)));
    parts.chain((totals.len() > max_count).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}

pub fn write_text(out: &mut Output, report: &Report, top: usize) -> io::Result<()> {
    let (idle_waits, waits): (Vec<_>, Vec<_>) = summarize_waits(report).into_iter().partition(|wait| wait.is_idle);
    writeln!(out)?;
    let totals = format_totals(&waits, |wait| wait.reason.name(), usize::MAX);
    out.write_labeled(style::BOLD, "waits", if waits.is_empty() { "none" } else { &totals })?;
    if !idle_waits.is_empty() {
        let totals = format_totals(&idle_waits, |wait| wait.thread_name, top.div_ceil(5));
        out.write_labeled(style::DIM, "idle", &format!("{totals} (threads that wait for work; not listed)"))?;
    }
    let mut table = Table::new([
        Right("time"),
        Left("reason"),
        Text("thread", 10),
        Text("function", 16),
        Text("line", 12),
        Optional("waits in", 12),
        Optional("called from", 16),
    ]);
    let total_ns = sum_time(&waits);
    let is_visible = |wait: &&Wait| {
        let min_share = if wait.reason == WaitReason::Cpu { MIN_VISIBLE_CPU_SHARE } else { MIN_VISIBLE_SHARE };
        compute_ratio(wait.total_ns, total_ns) >= min_share
    };
    for wait in waits.iter().filter(is_visible).take(top) {
        let callers = wait.stack[..wait.user_index].iter().rev().take(MAX_CALLER_COUNT);
        let callers: Vec<_> = callers.map(|name| fold_name(name, MAX_CALLER_WIDTH)).collect();
        let thread = match wait.threads.len() {
            0 | 1 => wait.thread_name.into(),
            count => format!("{} ×{count}", wait.thread_name),
        };
        let location = wait.location.map(|(file, line)| format::format_source_position(file, line));
        table.push_row([
            Cell::styled(style::BOLD, format_duration(wait.total_ns)),
            Cell::styled(style::WARNING, wait.reason.name()),
            Cell::plain(thread),
            Cell::from_name(style::BOLD, wait.stack.get(wait.user_index).copied().unwrap_or("(not sampled)")),
            Cell::from_location(style::PLAIN, location.unwrap_or_default()),
            Cell::from_name(style::DIM, wait.stack.get(wait.user_index + 1).copied().unwrap_or_default()),
            Cell::styled(style::DIM, callers.join(" < ")),
        ]);
    }
    if waits.is_empty() { Ok(()) } else { write_section(out, &table) }
}

#[derive(Serialize)]
pub struct WaitJson<'d> {
    reason: &'static str,
    seconds: f64,
    thread: &'d str,
    thread_count: usize,
    /// The user's nearest frame.
    function: Option<&'d str>,
    file: Option<&'d str>,
    line: Option<u32>,
    stack: Vec<&'d str>,
}

#[derive(Default, Serialize)]
pub struct WaitsJson<'d> {
    waits: Vec<WaitJson<'d>>,
    idle_waits: Vec<WaitJson<'d>>,
}

pub fn build_json<'d>(report: &Report<'d>, top: usize) -> WaitsJson<'d> {
    let mut json = WaitsJson::default();
    for wait in summarize_waits(report) {
        let list = if wait.is_idle { &mut json.idle_waits } else { &mut json.waits };
        let (file, line) = wait.location.unzip();
        list.extend((list.len() < top.max(MIN_EXPORTED_COUNT)).then(|| WaitJson {
            reason: wait.reason.name(),
            seconds: wait.total_ns as f64 / 1e9,
            thread: wait.thread_name,
            thread_count: wait.threads.len(),
            function: wait.stack.get(wait.user_index).copied(),
            file,
            line,
            stack: wait.stack,
        }));
    }
    json
}

pub fn write_csv(out: &mut impl Write, report: &Report, top: usize) -> io::Result<()> {
    let headers = ["reason", "seconds", "thread", "thread_count", "idle", "function", "file", "line", "stack"];
    let build_fields = |(wait, is_idle): (&WaitJson, bool)| {
        [
            CsvField::from_text(wait.reason),
            CsvField::from_decimal(wait.seconds),
            CsvField::from_text(wait.thread),
            CsvField::from_number(wait.thread_count),
            CsvField::from_number(is_idle),
            CsvField::from_text(wait.function.unwrap_or_default()),
            CsvField::from_text(wait.file.unwrap_or_default()),
            wait.line.map(CsvField::from_number).unwrap_or_default(),
            CsvField::from_text(&wait.stack.join(";")),
        ]
    };
    let WaitsJson { waits, idle_waits } = build_json(report, top);
    let rows = waits.iter().map(|wait| (wait, false)).chain(idle_waits.iter().map(|wait| (wait, true)));
    data::write_csv(out, &report.caveats, headers, rows.map(build_fields))
}
