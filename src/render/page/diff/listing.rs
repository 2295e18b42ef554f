//! The summary and the aligned listings of a function in a diff.

use serde::Serialize;

use crate::diff::{FunctionDiff, RowDiff, compute_delta};
use crate::recording::Unit;
use crate::render::data::HexAddress;
use crate::render::diff::{format_cost, format_signed_cost};
use crate::render::page::functions::EntryBuilder;
use crate::render::page::sources::{SharedSources, SourceText};
use crate::render::page::values::{
    CauseShares, DiagnosisData, Share, compute_cause_shares, encode_diagnosis, to_share, truncate_label,
};
use crate::render::show::format::format_fold;
use crate::report::{ListingDetail, SelectedFunction, find_user_frame, select_visible_instructions};

/// A's cost, B's cost, and the change if it is significant.
pub type Costs = (String, String, Option<String>);
pub type Summary = (Costs, [Option<CauseShares>; 2]);

/// Address and text, and then cost, share of the function's larger side, and diagnosis.
type LineSide = (HexAddress, String, Option<(String, Share, DiagnosisData)>);

/// Each variant starts with a tag.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Line {
    Code(char, Box<[Option<LineSide>; 2]>, Option<String>),
    Source(char, [Option<SourceText>; 2]),
    Fold(char, String),
}

pub fn format_costs(unit: Unit, costs: [f64; 2], is_significant: bool) -> Costs {
    let change = is_significant.then(|| format_signed_cost(unit, compute_delta(costs)));
    (format_cost(unit, costs[0]), format_cost(unit, costs[1]), change)
}

pub struct DiffEntry<'a, 'p> {
    pub diff: &'a FunctionDiff<'p>,
    pub unit: Unit,
    pub sources: &'a [SharedSources<'p>; 2],
}

impl<'p> DiffEntry<'_, 'p> {
    fn build_code_line(&self, row: &RowDiff<'p>) -> Line {
        let max_cost = self.diff.costs[0].max(self.diff.costs[1]);
        let build_side = |side: usize| {
            let (instruction, cost) = (row.instructions[side]?, row.costs[side]);
            let attribution = row.rows[side]
                .filter(|row| row.count > 0)
                .map(|row| (format_cost(self.unit, cost), to_share(cost / max_cost), encode_diagnosis(&row.diagnosis)));
            Some((HexAddress(instruction.address), truncate_label(&instruction.text), attribution))
        };
        let change = row.is_significant.then(|| format_signed_cost(self.unit, compute_delta(row.costs)));
        Line::Code('c', Box::new([0, 1].map(build_side)), change)
    }

    /// Returns the source lines that start at `row`. `positions` holds each side's previous source position.
    fn build_source_line(&self, row: &RowDiff<'p>, positions: &mut [Option<(&'p str, u32)>; 2]) -> Option<Line> {
        let starts = [0, 1].map(|side| {
            let frame = find_user_frame(self.diff.sides[side]?.profile.library, row.instructions[side]?)?;
            (positions[side].replace((&frame.file, frame.line)) != positions[side])
                .then(|| self.sources[side].read_text(&frame.file, frame.line))
        });
        starts.iter().any(Option::is_some).then_some(Line::Source('s', starts))
    }
}

impl<'p> EntryBuilder<'p> for DiffEntry<'_, 'p> {
    type Summary = Summary;
    type Line = Line;

    fn function(&self) -> &'p SelectedFunction<'p> {
        self.diff.latest()
    }

    fn build_summary(&self) -> Summary {
        let FunctionDiff { sides, costs, is_significant, .. } = *self.diff;
        let causes = sides.map(|side| side.map(|function| compute_cause_shares(&function.causes(), function.total)));
        (format_costs(self.unit, costs, is_significant), causes)
    }

    fn build_listing(&self, detail: ListingDetail) -> Vec<Line> {
        let rows: Vec<RowDiff> = self.diff.rows().filter(|row| row.instructions.iter().any(Option::is_some)).collect();
        let weights: Vec<u64> = rows.iter().map(|row| row.costs[0].max(row.costs[1]).ceil() as u64).collect();
        let visibility = select_visible_instructions(&weights, detail, |_| None);
        let rows: Vec<(RowDiff, bool)> =
            rows.into_iter().zip(visibility).map(|(row, is_visible)| (row, is_visible || row.is_significant)).collect();
        let mut lines = Vec::new();
        for range in rows.chunk_by(|(_, a), (_, b)| a == b) {
            if !range[0].1 {
                lines.push(Line::Fold('f', format_fold(range.len())));
                continue;
            }
            let mut positions = [None; 2];
            for (row, _) in range {
                lines.extend(self.build_source_line(row, &mut positions));
                lines.push(self.build_code_line(row));
            }
        }
        lines
    }

    fn is_cold_fold(line: &Line) -> bool {
        matches!(line, Line::Fold(..))
    }
}
