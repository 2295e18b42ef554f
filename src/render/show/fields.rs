//! The cells and fields that several views share.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::format;
use crate::attribution::{Cause, CauseCounts};
use crate::render::data::CsvField;
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::{Cell, Table};
use crate::report::{Report, compute_ratio, rank_causes};

/// Each cause's count as a fraction of a total.
pub struct CauseShares(pub CauseCounts, pub u64);

impl Serialize for CauseShares {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Cause::ALL.map(|cause| (cause, compute_ratio(self.0[cause], self.1))))
    }
}

impl CauseShares {
    /// The shares in the order of `Cause::ALL`.
    pub fn to_csv_fields(&self) -> [CsvField; Cause::COUNT] {
        Cause::ALL.map(|cause| CsvField::from_decimal(compute_ratio(self.0[cause], self.1)))
    }
}

/// `headers`, followed by the name of each cause.
pub fn append_cause_headers<'h>(headers: impl IntoIterator<Item = &'h str>) -> impl Iterator<Item = &'h str> {
    headers.into_iter().chain(Cause::ALL.map(Cause::name))
}

pub fn build_unit_field(report: &Report) -> CsvField {
    CsvField::from_text(format::get_unit_name(report.unit()))
}

/// `causes` as shares of `total`, in the color of the largest.
pub fn build_causes_cell(causes: &CauseCounts, total: u64) -> Cell<'static> {
    let style = rank_causes(causes).first().map_or(style::PLAIN, |&cause| style::get_cause_style(cause));
    Cell::from_list(style, format::format_cause_shares(causes, total))
}

/// Writes an empty line, then `table`.
pub fn write_section(out: &mut Output, table: &Table) -> io::Result<()> {
    writeln!(out)?;
    table.write(out)
}
