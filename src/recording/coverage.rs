//! Which source lines ran.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::{Instrumentation, Recording};

/// The executable lines of the user's source files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// By path, then by function name. The empty name has the lines of no known function. A line can be in several
    /// functions, such as the instantiations of a template.
    pub files: BTreeMap<String, BTreeMap<String, LineCoverage>>,
}

/// For each executable line number, whether the line ran.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LineCoverage(BTreeMap<u32, bool>);

impl LineCoverage {
    pub fn add_line(&mut self, line: u32, is_covered: bool) {
        *self.0.entry(line).or_default() |= is_covered;
    }

    pub fn add_lines(&mut self, other: &LineCoverage) {
        other.iter().for_each(|(line, is_covered)| self.add_line(line, is_covered));
    }

    /// Each line in ascending order, and whether it ran.
    pub fn iter(&self) -> impl Iterator<Item = (u32, bool)> {
        self.0.iter().map(|(&line, &is_covered)| (line, is_covered))
    }

    /// The lines that ran if `is_covered`, and otherwise those that did not.
    pub fn filter_lines(&self, is_covered: bool) -> impl Iterator<Item = u32> {
        self.iter().filter(move |entry| entry.1 == is_covered).map(|(line, _)| line)
    }

    pub fn get_first_line(&self) -> u32 {
        self.0.keys().next().copied().unwrap_or(0)
    }
}

impl Coverage {
    pub const REBUILD_ADVICE: &str = "rebuild with -g (Rust: debug = true), and do not strip the binary";
    /// The kind of the caveat that says why a program has no lines.
    pub const NO_LINES_CAVEAT: &str = "coverage-debug-info";

    pub fn get_lines_mut(&mut self, file: &str, function: &str) -> &mut LineCoverage {
        self.files.entry(file.into()).or_default().entry(function.into()).or_default()
    }

    /// Each function with its file and its name.
    pub fn iter_functions(&self) -> impl Iterator<Item = (&str, &str, &LineCoverage)> {
        self.files.iter().flat_map(|(file, functions)| {
            functions.iter().map(|(function, lines)| (file.as_str(), function.as_str(), lines))
        })
    }

    pub fn merge_coverage(&mut self, other: &Coverage) {
        other.iter_functions().for_each(|(file, function, lines)| self.get_lines_mut(file, function).add_lines(lines));
    }
}

impl Recording {
    pub fn is_coverage_run(&self) -> bool {
        self.metadata.instrumentation == Some(Instrumentation::Coverage)
    }

    /// Fails unless the recording has at least one executable line.
    pub fn require_coverage(&self) -> Result<&Coverage> {
        ensure!(self.is_coverage_run(), "the recording has no coverage; record it with --coverage");
        let caveat = self.caveats.iter().find(|caveat| caveat.kind == Coverage::NO_LINES_CAVEAT);
        let reason = caveat.map_or(Coverage::REBUILD_ADVICE, |caveat| &caveat.message);
        ensure!(!self.coverage.files.is_empty(), "the recording covers no lines: {reason}");
        Ok(&self.coverage)
    }

    /// Fails if a source file has other line numbers in `other`. The programs may differ, as test programs do.
    pub(super) fn ensure_same_sources(&self, other: &Recording) -> Result<()> {
        for (file, functions) in &self.coverage.files {
            let Some(other_functions) = other.coverage.files.get(file) else { continue };
            let has_moved = |(name, lines): (&String, &LineCoverage)| {
                let other_lines = other_functions.get(name).filter(|_| !name.is_empty());
                other_lines.is_some_and(|other_lines| other_lines.get_first_line() != lines.get_first_line())
            };
            let has_changed = match self.source_digests.get(file).zip(other.source_digests.get(file)) {
                Some((digest, other_digest)) => digest != other_digest,
                None => functions.iter().any(has_moved),
            };
            if has_changed {
                bail!("the recordings are of different builds: {file} changed between them");
            }
        }
        Ok(())
    }
}
