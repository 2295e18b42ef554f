//! The data of the `diff` page.

mod listing;
mod stacks;

use serde::Serialize;

use self::listing::{Costs, DiffEntry, Line, Summary, format_costs};
use self::stacks::StackViews;
use super::document::{DIFF_MODULES, MAX_CONTENT_BYTES, render_document};
use super::functions::{FunctionTable, build_function_table};
use super::heap::build_heap_diff_table;
use super::sources::SharedSources;
use super::values::{CauseShares, measure_json, to_share, truncate_label};
use crate::attribution::{Basis, Cause};
use crate::diff::{Diff, FunctionDiff, SIDE_LABELS};
use crate::render::diff::{format_headline, format_notes, format_verdict};
use crate::render::heap::format_total_changes;
use crate::render::show::format;

const MAX_HEAP_BYTES: usize = MAX_CONTENT_BYTES / 8;

#[derive(Serialize)]
struct Content {
    verdict: &'static str,
    facts: Vec<(&'static str, String)>,
    caveats: Vec<String>,
    basis: &'static str,
    /// Each side's causes, as shares of the larger side.
    bars: [CauseShares; 2],
    causes: [Costs; Cause::COUNT],
    #[serde(flatten)]
    stack_views: StackViews,
    functions: FunctionTable<Summary, Line>,
}

pub fn render_diff(diff: &Diff) -> String {
    let sources = &diff.sides.map(|side| SharedSources::new(side.recording, side.selection));
    let mut functions: Vec<&FunctionDiff> =
        diff.functions.iter().filter(|function| function.costs != [0.0; 2]).collect();
    functions.sort_by_key(|function| !function.is_significant);

    let mut facts = vec![("verdict", format_verdict(diff)), ("diff", format_headline(diff))];
    facts.extend(format_notes(diff));
    facts.extend(diff.heap.as_ref().map(|heap| ("heap", format_total_changes(heap))));
    for (side, label) in sources.iter().zip(SIDE_LABELS) {
        facts.extend(side.describe_missing_text().map(|note| ("source", truncate_label(&format!("{label}: {note}")))));
    }
    let max_cost = diff.comparison.totals.sampled.costs.into_iter().fold(0.0, f64::max);
    let [basis_a, basis_b] = diff.sides.map(|side| side.selection.basis);
    let mut content = Content {
        verdict: diff.comparison.verdict.name(),
        facts,
        caveats: diff.caveats.iter().map(|caveat| caveat.message.clone()).collect(),
        basis: format::get_basis_name(if basis_a == basis_b { basis_a } else { Basis::Inferred }),
        bars: [0, 1].map(|side| diff.causes.map(|cause| to_share(cause.costs[side] / max_cost))),
        causes: diff.causes.map(|cause| format_costs(diff.unit, cause.costs, cause.is_significant)),
        stack_views: StackViews::new(diff, &functions),
        functions: FunctionTable::default(),
    };
    content.stack_views.tables.extend(diff.heap.as_ref().map(|heap| build_heap_diff_table(heap, MAX_HEAP_BYTES)));
    let entries: Vec<DiffEntry> =
        functions.into_iter().map(|function| DiffEntry { diff: function, unit: diff.unit, sources }).collect();
    content.functions = build_function_table(&entries, MAX_CONTENT_BYTES.saturating_sub(measure_json(&content)));

    let [a, b] = diff.sides.map(|side| truncate_label(format::get_title(side.recording)));
    render_document(if a == b { a } else { format!("{a}  →  {b}") }, Vec::new(), content, DIFF_MODULES)
}
