//! The summary and listing of a function in a report.

use serde::Serialize;

use crate::render::data::HexAddress;
use crate::render::page::functions::EntryBuilder;
use crate::render::page::sources::{SharedSources, SourceText};
use crate::render::page::values::{
    CauseShares, DiagnosisData, Share, compute_cause_shares, compute_share, encode_diagnosis, truncate_label,
};
use crate::render::show::format::{format_fold, format_line_count};
use crate::report::{Listing, ListingDetail, ListingItem, SelectedFunction, draw_arrows};

pub type Summary = (Share, CauseShares);

/// Each variant starts with a tag and the jump arrows.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Line {
    Unsampled(char, String, HexAddress, String),
    Sampled(char, String, HexAddress, String, Share, DiagnosisData),
    Source(char, String, SourceText),
    Fold(char, String, String, Share),
    /// Code that the recording lacks, or the count of a whole line.
    Gap(char, String, String, Share),
}

pub struct ReportEntry<'a, 'p> {
    pub function: &'p SelectedFunction<'p>,
    /// The selection's count.
    pub total: u64,
    pub sources: &'a SharedSources<'p>,
}

impl<'p> EntryBuilder<'p> for ReportEntry<'_, 'p> {
    type Summary = Summary;
    type Line = Line;

    fn function(&self) -> &'p SelectedFunction<'p> {
        self.function
    }

    fn build_summary(&self) -> Summary {
        let function = self.function;
        (compute_share(function.total, self.total), compute_cause_shares(&function.causes(), function.total))
    }

    fn build_listing(&self, detail: ListingDetail) -> Vec<Line> {
        let listing = Listing::from_function(self.function, detail);
        let lines = listing.items.iter().zip(draw_arrows(&listing)).map(|(item, arrows)| match *item {
            ListingItem::Code(instruction, row) => {
                let (address, text) = (HexAddress(instruction.address), truncate_label(&instruction.text));
                match row.filter(|row| row.count > 0) {
                    Some(row) => {
                        let share = compute_share(row.count, self.total);
                        Line::Sampled('c', arrows, address, text, share, encode_diagnosis(&row.diagnosis))
                    }
                    None => Line::Unsampled('c', arrows, address, text),
                }
            }
            ListingItem::Source(frame) => Line::Source('s', arrows, self.sources.read_text(&frame.file, frame.line)),
            ListingItem::LineCount(frame, count) => {
                Line::Gap('g', arrows, format_line_count(frame.line), compute_share(count, self.total))
            }
            ListingItem::Fold { instructions: 0, .. } => Line::Gap('g', arrows, format_fold(0), 0),
            ListingItem::Fold { instructions, count } => {
                Line::Fold('f', arrows, format_fold(instructions), compute_share(count, self.total))
            }
        });
        lines.collect()
    }

    fn is_cold_fold(line: &Line) -> bool {
        matches!(line, Line::Fold(..))
    }
}
