//! Compiles, times and records the cases of probes/cases.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use crate::measure::Bench;

pub const BASELINE_FLAGS: &[&str] = &["-O2", "-fno-tree-vectorize"];
/// The maximum share of the expected cause or kind in a twin.
pub const MAX_TWIN_SHARE: f64 = 0.25;
const EXECUTABLE: &str = "./cases";

pub struct Case<'c> {
    bench: &'c Bench,
    file: &'c str,
    marked_lines: &'c [u64],
    pub name: &'c str,
    /// The expected cause or kind.
    pub label: &'c str,
}

/// The `show --json` reports of a case and its twin.
pub struct Comparison {
    pub report: Value,
    pub twin_report: Value,
    /// The share of the case's time that the twin saves.
    pub saving: f64,
}

/// Calls `visit` for each selected case of `files`. `flags` apply to C and C++.
pub fn visit_cases(
    bench: &Bench,
    files: &[&str],
    flags: &[&str],
    mut visit: impl FnMut(&Case) -> Result<()>,
) -> Result<()> {
    let filters: Vec<String> = std::env::args().filter_map(|arg| Some(arg.strip_prefix("--case=")?.into())).collect();
    let is_selected = |texts: &[&str; 2]| {
        filters.is_empty() || filters.iter().any(|filter| texts.iter().any(|text| text.contains(filter)))
    };
    let (case_pattern, mut case_count) = (Regex::new(r"CASE!?\((\w+), (\w+)\);")?, 0);
    for file in files {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("probes/cases").join(file);
        let source = std::fs::read_to_string(&path)?;
        let marked_lines: Vec<u64> =
            source.lines().zip(1..).filter(|(line, _)| line.ends_with("// BLAME")).map(|(_, number)| number).collect();
        let cases = case_pattern.captures_iter(&source).map(|captures| captures.extract().1).filter(is_selected);
        for (index, [name, label]) in cases.enumerate() {
            if index == 0 {
                compile_cases(bench, &path, flags)?;
            }
            visit(&Case { bench, file, marked_lines: &marked_lines, name, label })?;
            case_count += 1;
        }
    }
    ensure!(case_count > 0, "no case of {} matches --case", files.join(", "));
    Ok(())
}

fn compile_cases(bench: &Bench, path: &Path, flags: &[&str]) -> Result<()> {
    const LIBRARIES: &[&str] = &["-lm", "-pthread"];
    let (compiler, flags, libraries) = match path.extension().and_then(|extension| extension.to_str()) {
        Some("c") => ("cc", flags, LIBRARIES),
        Some("cpp") => ("c++", flags, LIBRARIES),
        _ => ("rustc", &["-O", "--edition=2024"][..], &[][..]),
    };
    let mut command = bench.create_command(compiler, flags);
    bench.measure_command(command.args(["-g", "-o", EXECUTABLE]).arg(path).args(libraries)).map(drop)
}

impl Case<'_> {
    /// Each side's time is the minimum of its recorded run and, without `--quick`, of one more run.
    pub fn compare_with_twin(&self) -> Result<Comparison> {
        let sides: [&[&str]; 2] = [&[self.name], &[self.name, "twin"]];
        let ((report, case_ns), (twin_report, twin_ns)) = (self.record_run(sides[0])?, self.record_run(sides[1])?);
        let mut step_ns = [case_ns, twin_ns];
        for _ in 1..self.bench.limit_rounds(2) {
            for (arguments, step_ns) in sides.iter().zip(&mut step_ns) {
                let output = self.bench.capture_stdout(&mut self.bench.create_command(EXECUTABLE, arguments))?;
                *step_ns = step_ns.min(parse_step_time(&output)?);
            }
        }
        Ok(Comparison { report, twin_report, saving: 1.0 - step_ns[1] / step_ns[0] })
    }

    /// Returns the report of the measured phase, and the nanoseconds per step.
    pub fn record_run(&self, arguments: &[&str]) -> Result<(Value, f64)> {
        let mut record = self.bench.create_corewait_command(&["record", "out", "--", EXECUTABLE]);
        let step_ns = parse_step_time(&self.bench.capture_stdout(record.args(arguments))?)?;
        let show = ["show", "out", "--phase", "measure", "--json", "--top", "100000"];
        let report = self.bench.capture_stdout(&mut self.bench.create_corewait_command(&show))?;
        Ok((serde_json::from_str(&report)?, step_ns))
    }

    /// Whether the `file` and `line` of `position` have a BLAME mark.
    pub fn is_marked(&self, position: &Value) -> bool {
        position["file"].as_str().is_some_and(|name| name.ends_with(self.file))
            && self.marked_lines.iter().any(|line| position["line"] == *line)
    }

    pub fn list_marked_rows<'r>(&self, report: &'r Value) -> Vec<&'r Value> {
        let has_marked_frame = |row: &&Value| iterate_array(&row["frames"]).any(|frame| self.is_marked(frame));
        iterate_array(&report["rows"]).filter(has_marked_frame).collect()
    }
}

fn parse_step_time(output: &str) -> Result<f64> {
    let line = output.lines().next().unwrap_or_default();
    line.parse().with_context(|| format!("the case printed `{line}`, not its nanoseconds per step"))
}

/// A missing array is empty.
pub fn iterate_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A missing share is 0.
pub fn get_share(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// The key of the largest value in the object `shares`, and that value.
pub fn find_largest_share(shares: &Value) -> (&str, f64) {
    let entries = shares.as_object().into_iter().flatten().map(|(name, share)| (name.as_str(), get_share(share)));
    entries.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(("-", 0.0))
}

/// The sum of several scores, and the highest possible sum.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub achieved: f64,
    pub possible: f64,
}

impl Score {
    pub fn add(&mut self, achieved: impl Into<f64>) {
        self.achieved += achieved.into();
        self.possible += 1.0;
    }

    pub fn percent(self) -> f64 {
        100.0 * self.achieved / self.possible.max(f64::MIN_POSITIVE)
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:.0}% ({}/{})", self.percent(), self.achieved, self.possible)
    }
}
