//! The views of one report: the whole run, or one phase.

use std::array;

use serde::Serialize;

use super::data_names::build_data_tables;
use super::listing::{Line, ReportEntry, Summary};
use super::tables::{TableContext, build_inlined, build_instructions, build_lines};
use super::threads::{build_threads, build_waits};
use crate::attribution::{Cause, Confidence};
use crate::render::page::coverage::build_coverage_tables;
use crate::render::page::functions::{FunctionTable, build_function_table};
use crate::render::page::heap::build_heap_table;
use crate::render::page::links::{CodeLink, LinkTable};
use crate::render::page::sources::{SharedSources, SourceText};
use crate::render::page::table::Table;
use crate::render::page::tree::{Frame, Tree, TreeNode};
use crate::render::page::values::{
    CauseShares, Name, Share, compute_cause_shares, compute_share, measure_json, truncate_label,
};
use crate::render::show::{findings, format};
use crate::report::{CallNode, Finding, FunctionId, Report};

/// The table views, in the order of their tabs. A further view needs only an entry here.
const TABLE_BUILDERS: &[fn(&TableContext) -> Table] =
    &[build_instructions, build_lines, build_inlined, build_threads, build_waits];
/// The parts of a scope's size limit for the call tree and for each table. The functions get the remainder.
const TREE_BYTES_DIVISOR: usize = 3;
const TABLE_BYTES_DIVISOR: usize = 50;
const HEAP_BYTES_DIVISOR: usize = 8;
const COVERAGE_BYTES_DIVISOR: usize = 16;

#[derive(Serialize)]
pub struct Scope {
    facts: Vec<(&'static str, String)>,
    caveats: Vec<String>,
    basis: &'static str,
    causes: CauseShares,
    kinds: Vec<Share>,
    findings: Vec<FindingData>,
    tree: Option<Tree>,
    tables: Vec<Table>,
    functions: FunctionTable<Summary, Line>,
}

#[derive(Serialize)]
struct FindingData {
    kind: &'static str,
    confidence: Confidence,
    impact: String,
    function: Name,
    link: Option<CodeLink>,
    source: Option<SourceText>,
    explanation: String,
    advice: String,
}

impl Scope {
    pub fn new<'p>(report: &'p Report<'p>, max_bytes: usize) -> Scope {
        let total = report.selection.total;
        let sources = &SharedSources::new(report.profile.recording, &report.selection);
        let functions = report.selection.functions.iter().filter(|function| function.total > 0);
        let links = &LinkTable::new(functions.clone().enumerate(), &report.stacks);
        let mut facts = format::format_summary_lines(report);
        facts.extend(format::format_scope(report).map(|scope| ("only", truncate_label(&scope))));
        facts.extend(sources.describe_missing_text().map(|note| ("source", truncate_label(&note))));
        let build_finding = |finding: &Finding<'p>| FindingData {
            kind: finding.kind,
            confidence: finding.confidence,
            impact: findings::format_impact(finding),
            function: Name::new(finding.function),
            link: finding.row.and_then(|(_, row)| links.find_row_link(row)),
            source: finding.location.map(|(file, line)| sources.read_text(file, line)),
            explanation: findings::format_evidence(report, finding),
            advice: finding.advice.clone(),
        };
        let context = TableContext { report, links, sources, max_bytes: max_bytes / TABLE_BYTES_DIVISOR };
        let mut scope = Scope {
            facts,
            caveats: report.caveats.iter().map(|caveat| caveat.message.clone()).collect(),
            basis: format::get_basis_name(report.profile.basis),
            causes: compute_cause_shares(&report.causes, total),
            kinds: report.sum_kinds().map(|count| compute_share(count, total)).into(),
            findings: report.findings.iter().map(build_finding).collect(),
            tree: report.stacks.has_stacks.then(|| build_tree(report, links, max_bytes / TREE_BYTES_DIVISOR)),
            tables: TABLE_BUILDERS
                .iter()
                .map(|build_table| build_table(&context))
                .chain(build_data_tables(&context))
                .collect(),
            functions: FunctionTable::default(),
        };
        scope
            .tables
            .extend(report.heap.as_ref().map(|heap| build_heap_table(heap, sources, max_bytes / HEAP_BYTES_DIVISOR)));
        scope.tables.extend(
            report
                .coverage
                .iter()
                .flat_map(|coverage| build_coverage_tables(coverage, max_bytes / COVERAGE_BYTES_DIVISOR)),
        );
        let entries: Vec<ReportEntry> = functions.map(|function| ReportEntry { function, total, sources }).collect();
        scope.functions = build_function_table(&entries, max_bytes.saturating_sub(measure_json(&scope)));
        scope
    }
}

/// A node's components are the causes, and then the cost without a cause.
fn build_tree(report: &Report, links: &LinkTable, max_bytes: usize) -> Tree {
    let call_tree = report.build_call_tree();
    let inclusive_costs = report.get_inclusive_costs();
    let convert_node = |node: &CallNode| {
        let remainder = node.causes.0.iter().fold(node.total, |remainder, &count| remainder.saturating_sub(count));
        TreeNode::<{ Cause::COUNT + 1 }> {
            parent: node.parent as usize,
            function: node.function.0 as usize,
            components: array::from_fn(|index| *node.causes.0.get(index).unwrap_or(&remainder) as f64),
            is_significant: false,
        }
    };
    let build_frame = |index: usize| {
        let share = compute_share(inclusive_costs[index].total, report.selection.total);
        Frame::new(&report.stacks.frames.functions[index], links.find_function_link(FunctionId(index as u32)), share)
    };
    Tree::new(&call_tree.nodes.iter().map(convert_node).collect::<Vec<_>>(), build_frame, max_bytes)
}
