//! The functions of a page with their listings, at the highest detail that fits a size limit.

use rayon::prelude::*;
use serde::Serialize;

use super::values::{Name, measure_json, truncate_label};
use crate::render::show::format;
use crate::report::{ListingDetail, SelectedFunction};

/// Bounds the browser's rendering time.
const MAX_LISTING_LINES: usize = 4000;
/// The number of functions that are encoded in parallel before the size is checked.
const BATCH_SIZE: usize = 64;

/// Builds the parts of a function that differ between a report and a diff.
pub trait EntryBuilder<'p>: Sync {
    type Summary: Serialize + Send;
    type Line: Serialize + Send;

    fn function(&self) -> &'p SelectedFunction<'p>;
    fn build_summary(&self) -> Self::Summary;
    fn build_listing(&self, detail: ListingDetail) -> Vec<Self::Line>;
    /// Whether `line` stands for instructions that the full listing has.
    fn is_cold_fold(line: &Self::Line) -> bool;
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum ColdCode<Line> {
    /// Omitted for the page's size limit.
    Size,
    /// Omitted for `MAX_LISTING_LINES`.
    Length,
    /// The full listing.
    #[serde(untagged)]
    Included(Vec<Line>),
}

/// Name, library, summary, folded listing, and cold code if the function has any.
type Entry<Summary, Line> = (Name, String, Summary, Vec<Line>, Option<ColdCode<Line>>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionTable<Summary, Line> {
    entries: Vec<Entry<Summary, Line>>,
    omitted_count: usize,
}

impl<Summary, Line> Default for FunctionTable<Summary, Line> {
    fn default() -> Self {
        FunctionTable { entries: Vec::new(), omitted_count: 0 }
    }
}

/// Encodes `builders` at the lowest detail, then re-encodes the first ones at higher detail, up to `max_bytes`.
pub fn build_function_table<'p, B: EntryBuilder<'p>>(
    builders: &[B],
    max_bytes: usize,
) -> FunctionTable<B::Summary, B::Line> {
    let (mut entries, mut used_bytes) = (Vec::new(), 0);
    // Each pass's limit reserves space for the next pass.
    for (detail, limit) in [
        (ListingDetail::Hot, max_bytes / 10 * 8),
        (ListingDetail::Context, max_bytes / 100 * 95),
        (ListingDetail::Full, max_bytes),
    ] {
        let candidates = if detail == ListingDetail::Hot { builders } else { &builders[..entries.len()] };
        let build_measured = |builder| {
            let entry = build_entry(builder, detail);
            (measure_json(&entry), entry)
        };
        let build_batch = |batch| <[B]>::par_iter(batch).map(build_measured).collect::<Vec<_>>();
        for (index, (size, entry)) in candidates.chunks(BATCH_SIZE).flat_map(build_batch).enumerate() {
            let new_size = used_bytes + size - entries.get(index).map_or(0, |&(old_size, _)| old_size);
            match entries.get_mut(index) {
                _ if new_size > limit => break,
                Some(previous) => *previous = (size, entry),
                None => entries.push((size, entry)),
            }
            used_bytes = new_size;
        }
    }
    let omitted_count = builders.len() - entries.len();
    FunctionTable { entries: entries.into_iter().map(|(_, entry)| entry).collect(), omitted_count }
}

fn build_entry<'p, B: EntryBuilder<'p>>(builder: &B, detail: ListingDetail) -> Entry<B::Summary, B::Line> {
    let mut folded = builder.build_listing(detail.min(ListingDetail::Context));
    let cold_code = if folded.len() > MAX_LISTING_LINES {
        folded = builder.build_listing(ListingDetail::Hot);
        Some(ColdCode::Length)
    } else if !folded.iter().any(B::is_cold_fold) {
        None
    } else if detail == ListingDetail::Full {
        let full = builder.build_listing(detail);
        Some(if full.len() > MAX_LISTING_LINES { ColdCode::Length } else { ColdCode::Included(full) })
    } else {
        Some(ColdCode::Size)
    };
    let function = builder.function();
    let library = truncate_label(format::extract_file_name(&function.profile.library.name));
    (Name::new(format::get_display_name(function)), library, builder.build_summary(), folded, cold_code)
}
