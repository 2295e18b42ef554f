//! The threads and waits views of a report.

use super::tables::TableContext;
use crate::render::number::format_duration;
use crate::render::page::table::{Cell, Table, TableHeader};
use crate::render::page::values::{compute_cause_shares, truncate_label};
use crate::render::show::threads::{ThreadRow, list_rows};
use crate::report::{summarize_threads, summarize_waits};

const MAX_POOL_MEMBERS: usize = 64;

fn build_time_cell(time_ns: Option<u64>) -> Cell {
    Cell::Number(time_ns.map(format_duration).unwrap_or_default())
}

pub fn build_threads(context: &TableContext) -> Table {
    let header = TableHeader {
        id: "threads",
        title: "Threads",
        description: "Processes, their thread pools and their threads. A runnable thread waits for a CPU.",
        empty_description: "The recording has no threads here.",
        columns: ["thread", "id", "share", "CPU", "blocked", "runnable", "causes"],
    };
    let build_row = |ThreadRow { depth, label, id, cost }| {
        [
            Cell::Indented(depth, truncate_label(&label)),
            Cell::Number(id.map(|id| id.to_string()).unwrap_or_default()),
            context.build_share_cell(cost.count),
            build_time_cell(cost.cpu_ns),
            build_time_cell(cost.blocked_ns),
            build_time_cell(cost.runnable_ns),
            Cell::Causes(compute_cause_shares(&cost.causes, cost.count)),
        ]
    };
    let rows = list_rows(&summarize_threads(context.report), MAX_POOL_MEMBERS);
    Table::new(header, rows.into_iter().map(build_row), context.max_bytes)
}

pub fn build_waits(context: &TableContext) -> Table {
    let header = TableHeader {
        id: "waits",
        title: "Waits",
        description: "Time off the CPU, by reason and stack. Idle threads, which wait for work, come last.",
        empty_description: "The recording has no waits here.",
        columns: ["time", "reason", "thread", "line", "stack"],
    };
    let mut waits = summarize_waits(context.report);
    waits.sort_by_key(|wait| wait.is_idle);
    let rows = waits.into_iter().map(|wait| {
        let thread = match wait.threads.len() {
            0 | 1 => wait.thread_name.into(),
            count => format!("{} ×{count}", wait.thread_name),
        };
        [
            build_time_cell(Some(wait.total_ns)),
            Cell::Kind(if wait.is_idle { "idle" } else { wait.reason.name() }),
            Cell::from_text(&thread),
            wait.location
                .map_or(Cell::from_text(""), |(file, line)| Cell::Source(context.sources.read_text(file, line))),
            Cell::from_stack(&wait.stack, wait.user_index),
        ]
    });
    Table::new(header, rows, context.max_bytes)
}
