//! The instructions, lines and inline views of a report.

use crate::attribution::Row;
use crate::render::page::links::LinkTable;
use crate::render::page::sources::SharedSources;
use crate::render::page::table::{Cell, Table, TableHeader};
use crate::render::page::values::{Name, compute_cause_shares, compute_share, truncate_label};
use crate::render::show::format;
use crate::report::{self, Report, StackFunction};

const MAX_INSTRUCTIONS: usize = 200;

pub struct TableContext<'a, 'p> {
    pub report: &'p Report<'p>,
    pub links: &'a LinkTable,
    pub sources: &'a SharedSources<'p>,
    /// The size limit of each table.
    pub max_bytes: usize,
}

impl<'p> TableContext<'_, 'p> {
    pub fn build_share_cell(&self, count: u64) -> Cell {
        Cell::Share(compute_share(count, self.report.selection.total))
    }

    fn build_function_cell(&self, function: &StackFunction<'p>) -> Cell {
        let id = self.report.stacks.frames.find_function(function.library, function.name);
        Cell::Function(Name::new(function.name), id.and_then(|id| self.links.find_function_link(id)))
    }
}

fn build_explanation_cell(row: &Row) -> Cell {
    let confidence = format::get_confidence_name(row.diagnosis.confidence);
    Cell::Text(format!("{} · {confidence} confidence", report::explain_diagnosis(&row.diagnosis)))
}

pub fn build_instructions(context: &TableContext) -> Table {
    let header = TableHeader {
        id: "instructions",
        title: "Instructions",
        description: "The costliest instructions of all functions.",
        empty_description: "The recording has no code for these samples.",
        columns: ["share", "kind", "instruction", "function", "line", "why"],
    };
    let top_rows = context.report.selection.find_top_rows(MAX_INSTRUCTIONS, |row| row.count > 0);
    let locations =
        report::locate_rows(&context.report.stacks, &top_rows.iter().map(|&(_, row)| row).collect::<Vec<_>>());
    let rows = top_rows.iter().zip(locations).map(|(&(function, row), location)| {
        let position = location.map(|(file, line)| format::format_source_position(file, line));
        [
            context.build_share_cell(row.count),
            Cell::Kind(row.diagnosis.kind.name()),
            Cell::Code(truncate_label(&row.instruction.text)),
            Cell::Function(Name::new(function.name()), context.links.find_row_link(row)),
            Cell::from_text(&position.unwrap_or_default()),
            build_explanation_cell(row),
        ]
    });
    Table::new(header, rows, context.max_bytes)
}

pub fn build_lines(context: &TableContext) -> Table {
    let header = TableHeader {
        id: "lines",
        title: "Lines",
        description: "The costliest source lines. Library code counts for the line that calls it.",
        empty_description: "The recording has no line information for these samples. Build with -g.",
        columns: ["share", "line", "function", "causes", "why"],
    };
    let rows = report::aggregate_lines(&context.report.stacks).into_iter().map(|line| {
        [
            context.build_share_cell(line.total),
            Cell::Source(context.sources.read_text(line.file, line.line)),
            Cell::Function(Name::new(line.function), line.top_row().and_then(|row| context.links.find_row_link(row))),
            Cell::Causes(compute_cause_shares(&line.causes, line.total)),
            line.top_row().map_or(Cell::from_text(""), build_explanation_cell),
        ]
    });
    Table::new(header, rows, context.max_bytes)
}

pub fn build_inlined(context: &TableContext) -> Table {
    let header = TableHeader {
        id: "inline",
        title: "Inline",
        description: "Each inlined function on its own. Self includes the library code that was inlined into it.",
        empty_description: "No function has samples here.",
        columns: ["self", "total", "function", "inlined into", "causes"],
    };
    let rows = context.report.rank_inlined_functions().into_iter().map(|entry| {
        [
            context.build_share_cell(entry.self_count),
            context.build_share_cell(entry.total),
            context.build_function_cell(&entry.function),
            Cell::Function(Name::new(entry.container.unwrap_or_default()), None),
            Cell::Causes(compute_cause_shares(&entry.causes, entry.self_count)),
        ]
    });
    Table::new(header, rows, context.max_bytes)
}
