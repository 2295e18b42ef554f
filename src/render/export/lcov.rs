//! lcov's tracefile format. An execution count is 1 or 0.

use std::io::{self, Write};

use crate::report::CoverageReport;

pub fn write_lcov(out: &mut dyn Write, report: &CoverageReport) -> io::Result<()> {
    for file in &report.files {
        writeln!(out, "TN:\nSF:{}", file.path)?;
        // A comma ends a function's name.
        let functions = || file.functions.iter().map(|function| (function, function.name.replace(',', ";")));
        for (function, name) in functions() {
            writeln!(out, "FN:{},{name}", function.lines.get_first_line())?;
        }
        for (function, name) in functions() {
            writeln!(out, "FNDA:{},{name}", u8::from(function.is_covered()))?;
        }
        let function_counts = file.count_functions();
        writeln!(out, "FNF:{}\nFNH:{}", function_counts.total, function_counts.covered)?;
        for (line, is_covered) in file.lines.iter() {
            writeln!(out, "DA:{line},{}", u8::from(is_covered))?;
        }
        writeln!(out, "LF:{}\nLH:{}\nend_of_record", file.line_counts.total, file.line_counts.covered)?;
    }
    Ok(())
}
