//! Line coverage, summed by file and by function.

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use super::name_pattern::NamePattern;
use crate::recording::{LineCoverage, Recording};

#[derive(Clone, Copy, Default)]
pub struct CoverageCounts {
    pub covered: u64,
    pub total: u64,
}

impl CoverageCounts {
    pub fn from_lines(lines: &LineCoverage) -> CoverageCounts {
        lines.iter().map(|(_, is_covered)| is_covered).collect()
    }

    pub fn count_missed(self) -> u64 {
        self.total - self.covered
    }

    pub fn compute_share(self) -> f64 {
        self.covered as f64 / self.total.max(1) as f64
    }
}

/// Counts items, each of which is true if it is covered.
impl FromIterator<bool> for CoverageCounts {
    fn from_iter<I: IntoIterator<Item = bool>>(items: I) -> CoverageCounts {
        items.into_iter().fold(CoverageCounts::default(), |counts, is_covered| CoverageCounts {
            covered: counts.covered + u64::from(is_covered),
            total: counts.total + 1,
        })
    }
}

pub struct FunctionCoverage<'p> {
    pub file: &'p str,
    pub name: &'p str,
    pub lines: &'p LineCoverage,
    pub line_counts: CoverageCounts,
}

impl FunctionCoverage<'_> {
    pub fn is_covered(&self) -> bool {
        self.line_counts.covered > 0
    }
}

pub struct FileCoverage<'p> {
    pub path: &'p str,
    /// A line is covered if it ran in any function.
    pub lines: LineCoverage,
    pub line_counts: CoverageCounts,
    /// In source order.
    pub functions: Vec<FunctionCoverage<'p>>,
}

impl FileCoverage<'_> {
    pub fn count_functions(&self) -> CoverageCounts {
        self.functions.iter().map(FunctionCoverage::is_covered).collect()
    }
}

pub struct CoverageReport<'p> {
    /// Sorted by path.
    pub files: Vec<FileCoverage<'p>>,
}

impl<'p> CoverageReport<'p> {
    /// Covers the functions that `pattern` names, or else those whose name contains it. Fails if there is none.
    pub fn new(recording: &'p Recording, pattern: Option<&str>) -> Result<CoverageReport<'p>> {
        let coverage = recording.require_coverage()?;
        let has_match =
            |pattern: &NamePattern| coverage.iter_functions().any(|(_, name, _)| pattern.matches_name(name));
        let resolve_pattern = |text| {
            Some(NamePattern::from_whole_name(text))
                .filter(has_match)
                .unwrap_or_else(|| NamePattern::from_substring(text))
        };
        let pattern = pattern.map(resolve_pattern);
        if let Some(pattern) = &pattern {
            ensure!(has_match(pattern), "no function with source lines matches '{}'", pattern.text());
        }
        let mut files = Vec::new();
        for (path, all_functions) in &coverage.files {
            let (mut file_lines, mut functions) = (LineCoverage::default(), Vec::new());
            let is_selected = |name: &str| pattern.as_ref().is_none_or(|pattern| pattern.matches_name(name));
            for (name, lines) in all_functions.iter().filter(|(name, _)| is_selected(name)) {
                file_lines.add_lines(lines);
                let line_counts = CoverageCounts::from_lines(lines);
                functions.extend((!name.is_empty()).then_some(FunctionCoverage {
                    file: path,
                    name,
                    lines,
                    line_counts,
                }));
            }
            functions.sort_by_key(|function| function.lines.get_first_line());
            let line_counts = CoverageCounts::from_lines(&file_lines);
            files.extend((line_counts.total > 0).then_some(FileCoverage {
                path,
                lines: file_lines,
                line_counts,
                functions,
            }));
        }
        Ok(CoverageReport { files })
    }

    pub fn count_lines(&self) -> CoverageCounts {
        self.files.iter().flat_map(|file| file.lines.iter()).map(|(_, is_covered)| is_covered).collect()
    }

    pub fn count_functions(&self) -> CoverageCounts {
        self.files.iter().flat_map(|file| &file.functions).map(FunctionCoverage::is_covered).collect()
    }

    /// Most missed lines first.
    pub fn rank_files(&self) -> Vec<&FileCoverage<'p>> {
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by_key(|file| Reverse(file.line_counts.count_missed()));
        files
    }

    /// Most missed lines first.
    pub fn rank_functions(&self) -> Vec<&FunctionCoverage<'p>> {
        let mut functions: Vec<_> = self.files.iter().flat_map(|file| &file.functions).collect();
        functions.sort_by_key(|function| Reverse(function.line_counts.count_missed()));
        functions
    }
}
