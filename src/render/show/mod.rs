//! The output of `show`: terminal tables, JSON and CSV.

pub mod csv;
pub mod data_names;
pub mod fields;
pub mod findings;
pub mod format;
mod functions;
mod inlined;
pub mod json;
mod listing;
mod summary;
mod tables;
pub mod threads;
mod tree;
mod waits;

use std::io::{self, Write};

use super::output::Output;
use super::style;
use crate::recording::HeapMeasure;
use crate::report::{CallTree, Phase, Report, SourceCache};

/// The report sections that the flags request.
#[derive(Clone, Copy)]
pub struct Views<'v> {
    pub top: usize,
    pub findings: bool,
    pub tree: Option<&'v CallTree>,
    /// An inverted tree.
    pub callers: Option<&'v CallTree>,
    pub inline: bool,
    pub causes: bool,
    pub lines: bool,
    pub listing: bool,
    pub phases: bool,
    pub threads: bool,
    pub waits: bool,
    pub data: bool,
    /// The inner value is the measure that ranks the sites.
    pub heap: Option<Option<HeapMeasure>>,
    pub coverage: bool,
}

impl Views<'_> {
    /// Whether a flag replaces the default sections: the findings and the table of rows.
    fn replaces_default(&self) -> bool {
        let has_tree = self.tree.is_some() || self.callers.is_some();
        has_tree
            || self.findings
            || self.inline
            || self.lines
            || self.listing
            || self.phases
            || self.threads
            || self.waits
            || self.data
            || self.heap.is_some()
            || self.coverage
    }
}

pub fn write_text<'p>(
    out: &mut Output,
    report: &'p Report<'p>,
    views: Views,
    phases: &[Phase],
    sources: &mut SourceCache<'p>,
) -> io::Result<()> {
    if views.findings || !views.replaces_default() {
        findings::write_text(out, report, sources)?;
    }
    summary::write_header(out, report)?;
    match (report.heap.as_ref().zip(views.heap), report.coverage.as_ref().filter(|_| views.coverage)) {
        (Some((heap, measure)), _) => super::heap::write_sites(out, heap, measure, views.top)?,
        (_, Some(coverage)) => super::coverage::write_text(out, coverage, views.top)?,
        _ => summary::write_costs(out, report, views.top)?,
    }
    if views.causes {
        tables::write_causes(out, report)?;
    }
    if views.phases {
        tables::write_phases(out, phases)?;
    }
    if views.threads {
        threads::write_text(out, report, views.top)?;
    }
    if views.waits {
        waits::write_text(out, report, views.top)?;
    }
    if views.data {
        data_names::write_text(out, report, views.top)?;
    }
    if let Some(tree) = views.tree {
        tree::write_callees(out, report, tree, views.top)?;
    }
    if let Some(tree) = views.callers {
        tree::write_callers(out, report, tree, views.top)?;
    }
    if views.inline {
        inlined::write_text(out, report, views.top)?;
    }
    if views.lines || !views.replaces_default() && report.is_mostly_line_counts() {
        tables::write_lines(out, report, views.top, sources)?;
    }
    if views.listing {
        listing::write_listings(out, report, views.top, sources)?;
    }
    if !views.replaces_default() {
        write_focus(out, report, views.top)?;
        tables::write_rows(out, report, views.top)?;
    }
    let Some(note) = sources.describe_missing_text() else { return Ok(()) };
    writeln!(out)?;
    out.write_labeled(style::WARNING, "source", &note)
}

/// Writes the call tree of `--fn`, if most of its cost is in what it calls.
fn write_focus(out: &mut Output, report: &Report, top: usize) -> io::Result<()> {
    let Some(focus) = &report.focus else { return Ok(()) };
    let total = focus.tree.get_node(CallTree::ROOT).total;
    if focus.includes_callees || total / 2 > report.selection.total {
        tree::write_callees(out, report, &focus.tree, top.div_ceil(2))?;
    }
    Ok(())
}
