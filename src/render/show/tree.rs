//! `--tree` and `--callers`, as text, JSON and CSV.

use std::io::{self, Write};

use serde::Serialize;

use super::fields::{CauseShares, append_cause_headers, build_causes_cell, build_unit_field, write_section};
use super::format;
use crate::render::data::{self, CsvField};
use crate::render::number::format_percent;
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Optional, Reason, Right, Text};
use crate::render::table::{Cell, Table};
use crate::report::{
    CallTree, CodeOrigin, Report, TreeRow, compute_ratio, list_condensed_rows, list_tree_rows, merge_library_frames,
};

/// The widest indentation. Deeper rows start again from the left, after their depth.
const MAX_INDENT_WIDTH: usize = 24;
/// A smaller share would print as 0.0%.
const MIN_TRUNCATED_SHARE: f64 = 0.0005;

/// Writes `tree`, with shares of its root.
pub fn write_callees(out: &mut Output, report: &Report, tree: &CallTree, top: usize) -> io::Result<()> {
    let tree = merge_library_frames(tree, &report.stacks.frames);
    write_tree(out, report, &tree, "function, then what it calls", tree.get_node(CallTree::ROOT).total, top)
}

/// Writes the inverted `tree`, with shares of the selection.
pub fn write_callers(out: &mut Output, report: &Report, tree: &CallTree, top: usize) -> io::Result<()> {
    write_tree(out, report, tree, "function, then its callers", report.selection.total, top)
}

fn write_tree(
    out: &mut Output,
    report: &Report,
    tree: &CallTree,
    title: &str,
    total: u64,
    top: usize,
) -> io::Result<()> {
    let mut table =
        Table::new([Right("total"), Right("self"), Text(title, 44), Reason("causes", 12), Optional("library", 10)]);
    let rows = list_condensed_rows(tree, &report.stacks.frames, top);
    let indent_step = if rows.iter().all(|row| 2 * row.depth < MAX_INDENT_WIDTH) { 2 } else { 1 };
    for TreeRow { node, depth, folded_count } in rows {
        let indent = match depth * indent_step {
            width @ ..MAX_INDENT_WIDTH => " ".repeat(width),
            width => format!("{:1$}", format!("[{depth}] "), 6 + width % MAX_INDENT_WIDTH),
        };
        if folded_count > 0 {
            table.push_spanning(2, Cell::styled(style::DIM, format!("{indent}⋯ {folded_count} frames")));
            continue;
        }
        let function = report.stacks.frames.get_function(node.function);
        let format_share = |count| format_percent(compute_ratio(count, total));
        let name_style = if function.origin == CodeOrigin::User { style::BOLD } else { style::PLAIN };
        table.push_row([
            Cell::styled(style::BOLD, format_share(node.total)),
            Cell::plain(if node.self_count > 0 { format_share(node.self_count) } else { "-".into() }),
            Cell::from_prefixed_name(name_style, &indent, function.name),
            build_causes_cell(&node.causes, node.total),
            Cell::styled(
                style::DIM,
                if function.is_inlined { "inlined" } else { format::extract_file_name(function.library) },
            ),
        ]);
    }
    write_section(out, &table)?;
    let truncated_share = report.profile.recording.sample_table.compute_truncated_share();
    let Some(share) = truncated_share.filter(|&share| share >= MIN_TRUNCATED_SHARE) else { return Ok(()) };
    writeln!(out)?;
    let note = format!("{} do not reach their thread's root, and start at [truncated]", format_percent(share));
    out.write_labeled(style::BOLD, "stacks", &note)
}

#[derive(Serialize)]
pub struct NodeJson<'d> {
    depth: usize,
    name: &'d str,
    dso: &'d str,
    inlined: bool,
    inclusive_count: u64,
    inclusive_share: f64,
    self_count: u64,
    self_share: f64,
    causes: CauseShares,
}

/// The nodes of `tree`, in preorder.
pub fn build_json<'d>(report: &Report<'d>, tree: &CallTree, top: usize) -> Vec<NodeJson<'d>> {
    let build_node = |TreeRow { node, depth, .. }| {
        let function = report.stacks.frames.get_function(node.function);
        NodeJson {
            depth,
            name: function.name,
            dso: function.library,
            inlined: function.is_inlined,
            inclusive_count: node.total,
            inclusive_share: report.compute_share(node.total),
            self_count: node.self_count,
            self_share: report.compute_share(node.self_count),
            causes: CauseShares(node.causes, report.selection.total),
        }
    };
    list_tree_rows(tree, top).into_iter().map(build_node).collect()
}

pub fn write_csv(out: &mut impl Write, report: &Report, tree: &CallTree, top: usize) -> io::Result<()> {
    let headers = [
        "depth",
        "function",
        "dso",
        "inlined",
        "inclusive_count",
        "self_count",
        "unit",
        "inclusive_share",
        "self_share",
    ];
    let build_fields = |node: NodeJson| {
        let fields = [
            CsvField::from_number(node.depth),
            CsvField::from_text(node.name),
            CsvField::from_text(node.dso),
            CsvField::from_number(node.inlined),
            CsvField::from_number(node.inclusive_count),
            CsvField::from_number(node.self_count),
            build_unit_field(report),
            CsvField::from_decimal(node.inclusive_share),
            CsvField::from_decimal(node.self_share),
        ];
        fields.into_iter().chain(node.causes.to_csv_fields())
    };
    let rows = build_json(report, tree, top).into_iter().map(build_fields);
    data::write_csv(out, &report.caveats, append_cause_headers(headers), rows)
}
