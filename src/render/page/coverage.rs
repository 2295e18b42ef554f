//! The coverage views of a report.

use super::table::{Cell, Table, TableHeader};
use super::values::Name;
use crate::render::coverage::{format_counts, format_missed_lines, format_share};
use crate::render::source_position::format_source_position;
use crate::report::CoverageReport;

/// `max_bytes` is the size limit of each table.
pub fn build_coverage_tables(report: &CoverageReport, max_bytes: usize) -> [Table; 2] {
    let file_header = TableHeader {
        id: "coverage",
        title: "Coverage",
        description: "The lines that ran in each source file, most missed lines first.",
        empty_description: "No source file has executable lines.",
        columns: ["covered", "lines", "functions", "file", "missed lines"],
    };
    let file_rows = report.rank_files().into_iter().map(|file| {
        [
            Cell::Number(format_share(file.line_counts)),
            Cell::Number(format_counts(file.line_counts)),
            Cell::Number(format_counts(file.count_functions())),
            Cell::from_text(file.path),
            Cell::from_text(&format_missed_lines(&file.lines)),
        ]
    });
    let function_header = TableHeader {
        id: "function-coverage",
        title: "Function coverage",
        description: "The lines that ran in each function, most missed lines first.",
        empty_description: "No executable line is in a known function.",
        columns: ["covered", "lines", "function", "source", "missed lines"],
    };
    let function_rows = report.rank_functions().into_iter().map(|function| {
        [
            Cell::Number(format_share(function.line_counts)),
            Cell::Number(format_counts(function.line_counts)),
            Cell::Function(Name::new(function.name), None),
            Cell::from_text(&format_source_position(function.file, function.lines.get_first_line())),
            Cell::from_text(&format_missed_lines(function.lines)),
        ]
    });
    [Table::new(file_header, file_rows, max_bytes), Table::new(function_header, function_rows, max_bytes)]
}
