//! `--threads`, as text, JSON and CSV.

use std::io::{self, Write};

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::fields::{CauseShares, append_cause_headers, build_causes_cell, build_unit_field, write_section};
use crate::render::data::{self, CsvField};
use crate::render::number::{format_duration, format_percent};
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Reason, Right, Text};
use crate::render::table::{Cell, Table};
use crate::report::{Report, ThreadCost, ThreadSummary, group_threads, summarize_threads};

pub struct ThreadRow {
    pub depth: usize,
    pub label: String,
    pub id: Option<u32>,
    pub cost: ThreadCost,
}

/// Lists processes by name, their pools, and the hottest threads of each pool. A level with one entry is omitted.
pub fn list_rows(threads: &[ThreadSummary], max_pool_members: usize) -> Vec<ThreadRow> {
    let mut rows = Vec::new();
    let format_label =
        |name: &str, count: usize, noun: &str| format!("{name} ({count} {noun})").trim_start().to_owned();
    for processes in group_threads(threads, |summary| summary.process_name) {
        let pids: FxHashSet<u32> = processes.members.iter().map(|summary| summary.thread.pid).collect();
        let pools = group_threads(&processes.members, |summary| summary.thread.pool_name());
        if processes.members.len() > 1 {
            let (label, id) = match pids.len() {
                1 => (format_label(processes.name, processes.members.len(), "threads"), pids.into_iter().next()),
                count => (format_label(processes.name, count, "processes"), None),
            };
            rows.push(ThreadRow { depth: 0, label, id, cost: processes.cost });
        }
        for pool in &pools {
            let mut depth = usize::from(processes.members.len() > 1);
            if pools.len() > 1 && pool.members.len() > 1 {
                let label = format_label(pool.name, pool.members.len(), "threads");
                rows.push(ThreadRow { depth, label, id: None, cost: pool.cost });
                depth += 1;
            }
            let is_listed = |summary: &&ThreadSummary| pool.members.len() <= max_pool_members || summary.cost.count > 0;
            for &ThreadSummary { thread, cost, .. } in pool.members.iter().filter(is_listed).take(max_pool_members) {
                rows.push(ThreadRow { depth, label: thread.name.clone(), id: Some(thread.tid), cost });
            }
        }
    }
    rows
}

pub fn write_text(out: &mut Output, report: &Report, top: usize) -> io::Result<()> {
    let rows = list_rows(&summarize_threads(report), top.div_ceil(5));
    let mut table = Table::new([
        Right("share"),
        Right("cpu"),
        Right("blocked"),
        Right("runnable"),
        Right("tid"),
        Text("thread", 20),
        Reason("causes", 10),
    ]);
    let build_time_cell = |time_ns: Option<u64>| Cell::plain(time_ns.map(format_duration).unwrap_or_default());
    for ThreadRow { depth, label, id, cost } in rows.iter().take(top) {
        table.push_row([
            Cell::styled(style::BOLD, format_percent(report.compute_share(cost.count))),
            build_time_cell(cost.cpu_ns),
            build_time_cell(cost.blocked_ns),
            build_time_cell(cost.runnable_ns),
            Cell::styled(style::DIM, id.map(|id| id.to_string()).unwrap_or_default()),
            Cell::styled(if *depth == 0 { style::BOLD } else { style::PLAIN }, format!("{:1$}{label}", "", 2 * depth)),
            build_causes_cell(&cost.causes, cost.count),
        ]);
    }
    if rows.len() > top {
        table.push_spanning(0, Cell::styled(style::DIM, format!("and {} more rows; raise --top", rows.len() - top)));
    }
    write_section(out, &table)
}

#[derive(Serialize)]
pub struct ThreadJson<'d> {
    pid: u32,
    tid: u32,
    name: &'d str,
    pool: &'d str,
    count: u64,
    share: f64,
    causes: CauseShares,
    cpu_s: Option<f64>,
    blocked_s: Option<f64>,
    runnable_s: Option<f64>,
}

pub fn build_json<'d>(report: &Report<'d>) -> Vec<ThreadJson<'d>> {
    let to_seconds = |time_ns: Option<u64>| Some(time_ns? as f64 / 1e9);
    let build_entry = |ThreadSummary { thread, cost, .. }: ThreadSummary<'d>| ThreadJson {
        pid: thread.pid,
        tid: thread.tid,
        name: &thread.name,
        pool: thread.pool_name(),
        count: cost.count,
        share: report.compute_share(cost.count),
        causes: CauseShares(cost.causes, report.selection.total),
        cpu_s: to_seconds(cost.cpu_ns),
        blocked_s: to_seconds(cost.blocked_ns),
        runnable_s: to_seconds(cost.runnable_ns),
    };
    summarize_threads(report).into_iter().map(build_entry).collect()
}

pub fn write_csv(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let headers = ["pid", "tid", "name", "pool", "count", "unit", "share", "cpu_s", "blocked_s", "runnable_s"];
    let build_fields = |entry: ThreadJson| {
        let fields = [
            CsvField::from_number(entry.pid),
            CsvField::from_number(entry.tid),
            CsvField::from_text(entry.name),
            CsvField::from_text(entry.pool),
            CsvField::from_number(entry.count),
            build_unit_field(report),
            CsvField::from_decimal(entry.share),
        ];
        let times = [entry.cpu_s, entry.blocked_s, entry.runnable_s];
        let times = times.map(|seconds| seconds.map(CsvField::from_decimal).unwrap_or_default());
        fields.into_iter().chain(times).chain(entry.causes.to_csv_fields())
    };
    data::write_csv(
        out,
        &report.caveats,
        append_cause_headers(headers),
        build_json(report).into_iter().map(build_fields),
    )
}
