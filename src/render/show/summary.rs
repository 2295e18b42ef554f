//! The summary above every table: run statistics, caveats, causes and the hottest functions.

use std::io::{self, Write};

use super::fields::build_causes_cell;
use super::format;
use crate::attribution::CauseCounts;
use crate::render::number::format_percent;
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::{Cell, Column, Table};
use crate::report::{Report, fold_name};

/// With the default of 20 rows, this many functions fit the report on one screen. A larger `--top` shows more.
const DEFAULT_FUNCTION_COUNT: usize = 6;
/// A smaller share would print as 0.0%.
const MIN_VISIBLE_SHARE: f64 = 0.0005;
const MAX_SHOWN_ALIASES: usize = 2;
const MAX_ALIAS_WIDTH: usize = 30;

pub fn write_header(out: &mut Output, report: &Report) -> io::Result<()> {
    for (label, text) in format::format_summary_lines(report) {
        out.write_labeled(style::BOLD, label, &text)?;
    }
    out.write_caveats(&report.caveats)?;
    if let Some(scope) = format::format_scope(report) {
        out.write_labeled(style::BOLD, "only", &scope)?;
    }
    Ok(())
}

pub fn write_costs(out: &mut Output, report: &Report, top: usize) -> io::Result<()> {
    let breakdown = format::format_cause_shares(&report.causes, report.selection.total);
    let basis = format::get_basis_name(report.profile.basis);
    let causes = if breakdown.is_empty() {
        "none, as no sample has code behind it".into()
    } else {
        format!("{breakdown} ({basis})")
    };
    out.write_labeled(style::BOLD, "causes", &causes)?;
    writeln!(out)?;
    build_function_table(report, DEFAULT_FUNCTION_COUNT.max(top / 3)).write(out)
}

fn build_function_table<'p>(report: &'p Report, max_count: usize) -> Table<'p> {
    let columns =
        [Column::Left(""), Column::Right(""), Column::Text("", 44), Column::Text("", 22), Column::Optional("", 12)];
    let mut table = Table::new(columns);
    let all = &report.selection.functions;
    let (shown, hidden) = all.split_at(
        all.partition_point(|function| report.compute_share(function.total) >= MIN_VISIBLE_SHARE)
            .clamp(all.len().min(1), max_count),
    );
    for function in shown {
        let causes = function.causes();
        let breakdown = match causes == CauseCounts::default() {
            true => Cell::styled(style::DIM, "no code"),
            false => build_causes_cell(&causes, function.total),
        };
        let library =
            function.profile.function.map_or("", |_| format::extract_file_name(&function.profile.library.name));
        let share = Cell::plain(format_percent(report.compute_share(function.total)));
        table.push_row([
            Cell::styled(style::DIM, "fn"),
            share,
            Cell::from_name(style::BOLD, format::get_display_name(function)),
            breakdown,
            Cell::styled(style::DIM, library),
        ]);
        if let Some(text) = format_aliases(function.name(), function.profile.library.get_aliases(function.name())) {
            table.push_row([String::new(), String::new(), text].map(|text| Cell::styled(style::DIM, text)));
        }
    }
    let hidden_count = hidden.partition_point(|function| function.total > 0);
    if hidden_count > 0 {
        let share: f64 = hidden.iter().map(|function| report.compute_share(function.total)).sum();
        table.push_row(
            ["".into(), format_percent(share), format!("in {hidden_count} more")]
                .map(|text| Cell::styled(style::DIM, text)),
        );
    }
    table
}

/// The shortest of `aliases`, or `None` if each only adds a prefix to `name`, as `__libc_malloc` does.
fn format_aliases(name: &str, aliases: &[String]) -> Option<String> {
    let is_prefixed = |alias: &str| alias.starts_with("__") && alias.ends_with(name);
    let aliases: Vec<&str> = aliases.iter().map(String::as_str).filter(|alias| !is_prefixed(alias)).collect();
    let (shown, hidden) = aliases.split_at(aliases.len().min(MAX_SHOWN_ALIASES));
    let shown: Vec<_> = shown.iter().map(|alias| fold_name(alias, MAX_ALIAS_WIDTH)).collect();
    let suffix = if hidden.is_empty() { String::new() } else { format!(" and {} more", hidden.len()) };
    (!shown.is_empty()).then(|| format!("also named {}{suffix}", shown.join(", ")))
}
