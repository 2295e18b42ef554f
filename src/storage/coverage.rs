//! coverage.tsv, with the covered and the missed lines of each function.

use std::path::Path;

use anyhow::{Context, Result};

use super::table::{self, Field, TableWriter};
use crate::recording::{Coverage, Recording};

pub const FILE_NAME: &str = "coverage.tsv";
const COLUMNS: [&str; 4] = ["file", "function", "covered", "missed"];

pub fn read_coverage(directory: &Path) -> Result<Coverage> {
    let mut coverage = Coverage::default();
    table::read_columns(&directory.join(FILE_NAME), COLUMNS, |[file, function, covered, missed]| {
        let function = function.to_option().map(Field::to_text).unwrap_or_default();
        let lines = coverage.get_lines_mut(&file.to_text(), &function);
        for (field, is_covered) in [(covered, true), (missed, false)] {
            for number in field.to_option().map(Field::to_text).unwrap_or_default().split_whitespace() {
                let describe_error = || format!("`{}` is not a line number", Field::new(number.as_bytes()).excerpt());
                lines.add_line(number.parse().ok().with_context(describe_error)?, is_covered);
            }
        }
        Ok(())
    })?;
    Ok(coverage)
}

pub fn serialize_coverage(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&COLUMNS);
    for (file, function, lines) in recording.coverage.iter_functions() {
        let [covered, missed] = [true, false].map(|is_covered| {
            lines.filter_lines(is_covered).map(|line| line.to_string()).collect::<Vec<_>>().join(" ")
        });
        table.write_text(file);
        for text in [function, &covered, &missed] {
            table.write_optional(Some(text).filter(|text| !text.is_empty()), TableWriter::write_text);
        }
        table.end_row();
    }
    table.finish()
}
