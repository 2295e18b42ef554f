//! The heap view of a report and of a diff.

use super::sources::SharedSources;
use super::table::{Cell, Table, TableHeader};
use crate::diff::HeapDiff;
use crate::recording::HeapMeasure;
use crate::render::heap::{format_change, format_value};
use crate::render::show::format::format_source_position;
use crate::report::HeapReport;

/// A table omits its last rows to fit its size limit, so it gets only the sites that matter in some measure.
const MAX_SITES: usize = 200;
const COLUMNS: [&str; 6] = ["allocations", "bytes", "at the peak", "never freed", "line", "stack"];

pub fn build_heap_table<'p>(report: &HeapReport<'p>, sources: &SharedSources<'p>, max_bytes: usize) -> Table {
    let header = TableHeader {
        id: "heap",
        title: "Heap",
        description: "Allocations by source line and callers.",
        empty_description: "No allocation was counted here.",
        columns: COLUMNS,
    };
    let (sites, omitted_count) = report.rank_sites(report.list_sites(), None, MAX_SITES);
    let rows = sites.iter().map(|site| {
        let [allocations, bytes, peak, leaked] =
            HeapMeasure::ALL.map(|measure| Cell::Number(format_value(measure, site.counts.get(measure))));
        let location = site.user_frame.and_then(|frame| frame.location);
        let line = location.map_or(Cell::from_text(""), |(file, line)| Cell::Source(sources.read_text(file, line)));
        let (stack, user_index) = report.describe_stack(site);
        [allocations, bytes, peak, leaked, line, Cell::from_stack(&stack, user_index)]
    });
    Table::new(header, rows, max_bytes).add_omitted_rows(omitted_count)
}

pub fn build_heap_diff_table(diff: &HeapDiff, max_bytes: usize) -> Table {
    let header = TableHeader {
        id: "heap",
        title: "Heap",
        description: "The change in one run's allocations from A to B, by stack.",
        empty_description: "The allocations are the same in A and B.",
        columns: COLUMNS,
    };
    let rows = diff.sites.iter().map(|site| {
        let [allocations, bytes, peak, leaked] =
            HeapMeasure::ALL.map(|measure| Cell::Change(format_change(measure, site.values[measure as usize])));
        let line = site.location.map(|(file, line)| format_source_position(file, line)).unwrap_or_default();
        [allocations, bytes, peak, leaked, Cell::from_text(&line), Cell::from_stack(&site.stack, site.user_index)]
    });
    Table::new(header, rows, max_bytes)
}
