//! A diff as text.

pub mod data;
mod format;

use std::io::{self, Write};

use self::format::format_relative_change;
pub use self::format::{
    build_single_run_caveat, format_cost, format_estimate, format_headline, format_notes, format_signed_cost,
    format_signed_percent, format_verdict,
};
use super::output::Output;
use super::style;
use super::table::{Cell, Column, Table};
use crate::diff::{Diff, FunctionDiff, InclusiveDiff, RowDiff, Verdict, compute_delta};
use crate::recording::Unit;

const MAX_FUNCTIONS: usize = 8;

/// With `is_inclusive`, up to `top` inclusive costs replace the rows.
pub fn write_text(out: &mut Output, diff: &Diff, top: usize, is_inclusive: bool) -> io::Result<()> {
    let style = match diff.comparison.verdict {
        Verdict::Faster => style::SUCCESS,
        Verdict::Slower => style::FAILURE,
        Verdict::Same | Verdict::Inconclusive => style::BOLD,
    };
    out.write_labeled(style, "verdict", &format_verdict(diff))?;
    out.write_caveats(&diff.caveats)?;
    out.write_labeled(style::BOLD, "diff", &format_headline(diff))?;
    format_notes(diff).iter().try_for_each(|(label, note)| out.write_labeled(style::DIM, label, note))?;
    if let Some(heap) = &diff.heap {
        super::heap::write_diff(out, heap, MAX_FUNCTIONS)?;
    }
    write_summary(out, diff)?;
    let changed = diff.inclusive.iter().filter(|function| function.is_significant);
    if is_inclusive {
        return write_inclusive_costs(out, diff.unit, changed.take(top));
    }
    write_inclusive_costs(out, diff.unit, changed.filter(|function| !function.is_explained).take(MAX_FUNCTIONS))?;
    write_rows(out, diff, top)
}

/// Returns cells for A's cost, B's cost and the delta, which is `~` if it is not significant.
fn build_cost_cells(unit: Unit, costs: [f64; 2], changed: bool) -> [Cell<'static>; 3] {
    let style = if compute_delta(costs) < 0.0 { style::SUCCESS } else { style::FAILURE };
    let change = if changed {
        Cell::styled(style, format_signed_cost(unit, compute_delta(costs)))
    } else {
        Cell::styled(style::DIM, "~")
    };
    [Cell::plain(format_cost(unit, costs[0])), Cell::plain(format_cost(unit, costs[1])), change]
}

/// Writes the table of causes and significantly changed functions.
fn write_summary(out: &mut Output, diff: &Diff) -> io::Result<()> {
    use Column::{Left, Right, Text};
    let changed: Vec<&FunctionDiff> = diff.functions.iter().filter(|function| function.is_significant).collect();
    if changed.is_empty() && diff.changed_row_count == 0 && !diff.causes.iter().any(|cause| cause.is_significant) {
        return Ok(());
    }
    let mut table = Table::new([Left(""), Right("A"), Right("B"), Right("change"), Left(""), Text("", 20)]);
    for entry in diff.causes.iter().filter(|cause| cause.costs != [0.0; 2]) {
        let [a, b, change] = build_cost_cells(diff.unit, entry.costs, entry.is_significant);
        let name = Cell::styled(style::get_cause_style(entry.cause), entry.cause.name());
        table.push_row([Cell::plain("cause"), a, b, change, Cell::default(), name]);
    }
    for function in changed.iter().take(MAX_FUNCTIONS) {
        let [a, b, change] = build_cost_cells(diff.unit, function.costs, true);
        let relative_change = match function.sides {
            [_, None] => "only in A".into(),
            [None, _] => "only in B".into(),
            _ => format_relative_change(function.costs),
        };
        table.push_row([
            Cell::plain("fn"),
            a,
            b,
            change,
            Cell::plain(relative_change),
            Cell::from_name(style::PLAIN, function.name()),
        ]);
    }
    if changed.len() > MAX_FUNCTIONS {
        table.push_spanning(
            0,
            Cell::styled(style::DIM, format!("and {} more functions", changed.len() - MAX_FUNCTIONS)),
        );
    }
    writeln!(out)?;
    table.write(out)
}

fn write_inclusive_costs<'d>(
    out: &mut Output,
    unit: Unit,
    functions: impl Iterator<Item = &'d InclusiveDiff<'d>>,
) -> io::Result<()> {
    use Column::{Left, Optional, Right, Text};
    let mut functions = functions.peekable();
    if functions.peek().is_none() {
        return Ok(());
    }
    let mut table = Table::new([
        Left(""),
        Right("A"),
        Right("B"),
        Right("change"),
        Left(""),
        Text("with callees", 20),
        Optional("through", 12),
    ]);
    for function in functions {
        let [a, b, change] = build_cost_cells(unit, function.costs, true);
        table.push_row([
            Cell::plain("total"),
            a,
            b,
            change,
            Cell::plain(format_relative_change(function.costs)),
            Cell::from_name(style::PLAIN, function.name),
            Cell::from_name(style::DIM, function.main_caller.unwrap_or_default()),
        ]);
    }
    writeln!(out)?;
    table.write(out)
}

fn write_rows(out: &mut Output, diff: &Diff, top: usize) -> io::Result<()> {
    use Column::{Left, Optional, Right, Text};
    let shown = diff.rank_rows(top.min(diff.changed_row_count));
    if shown.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([
        Right("addr A"),
        Right("addr B"),
        Right("A"),
        Right("B"),
        Right("change"),
        Left("cause"),
        Text("instruction", 24),
        Optional("function", 12),
    ]);
    for (function, row) in &shown {
        let [address_a, address_b] = row.instructions.map(|instruction| {
            Cell::plain(instruction.map_or("-".into(), |instruction| format!("{:x}", instruction.address)))
        });
        let [a, b, change] = build_cost_cells(diff.unit, row.costs, true);
        table.push_row([
            address_a,
            address_b,
            a,
            b,
            change,
            build_cause_cell(row),
            Cell::plain(row.text()),
            Cell::from_name(style::DIM, function.name()),
        ]);
    }
    let remaining_delta =
        shown.iter().fold(compute_delta(diff.comparison.totals.sampled.costs), |remaining_delta, (_, row)| {
            remaining_delta - compute_delta(row.costs)
        });
    let hidden_count = diff.changed_row_count - shown.len();
    if hidden_count > 0 || remaining_delta.abs() >= 0.5 {
        let more = if hidden_count > 0 {
            format!("{hidden_count} more changed rows (see --top), and ")
        } else {
            String::new()
        };
        let line = format!("{more}rows within noise: {} in all", format_signed_cost(diff.unit, remaining_delta));
        table.push_spanning(0, Cell::styled(style::DIM, line));
    }
    writeln!(out)?;
    table.write(out)
}

fn build_cause_cell(row: &RowDiff) -> Cell<'static> {
    match row.causes() {
        [Some(a), Some(b)] if a != b => Cell::styled(style::get_cause_style(b), format!("{}->{}", a.name(), b.name())),
        [_, Some(cause)] | [Some(cause), None] => Cell::styled(style::get_cause_style(cause), cause.name()),
        [None, None] => Cell::default(),
    }
}
