//! The instructions or allocation sites that are responsible for a breached rule.

use super::rules::Stall;
use crate::attribution::Row;
use crate::diff::{Diff, compute_delta};
use crate::recording::HeapMeasure;
use crate::report::{HeapReport, HeapSite, SelectedFunction, Selection, compute_ratio, explain_diagnosis};
use crate::text::{format_count, format_size};

const MAX_CONTRIBUTORS: usize = 5;

pub struct TopContributor {
    pub function: String,
    /// `None` for samples without disassembly, and for allocations.
    pub address: Option<u64>,
    pub text: String,
    /// Its cost as a fraction of the rule's function; for growth, its growth as a fraction of the baseline's cost.
    pub share: f64,
    pub explanation: String,
    pub source: Option<(String, u32)>,
}

impl TopContributor {
    fn new(function: &SelectedFunction, row: Option<&Row>, share: f64) -> TopContributor {
        let frame = row.and_then(|row| function.profile.library.iter_frames(row.instruction).next());
        TopContributor {
            function: function.name().into(),
            address: row.map(|row| row.instruction.address),
            text: row.map_or("(no code)", |row| &row.instruction.text).into(),
            share,
            explanation: row.map(|row| explain_diagnosis(&row.diagnosis)).unwrap_or_default(),
            source: frame.filter(|frame| frame.line > 0).map(|frame| (frame.file.to_string(), frame.line)),
        }
    }
}

pub fn find_stalled_rows(selection: &Selection, stall: Stall) -> Vec<TopContributor> {
    let rows = selection.find_top_rows(MAX_CONTRIBUTORS, |row| stall.matches_row(row) && row.count > 0);
    let build = |(function, row): (_, &Row)| {
        TopContributor::new(function, Some(row), compute_ratio(row.count, selection.total))
    };
    rows.into_iter().map(build).collect()
}

pub fn find_regressed_rows(diff: &Diff) -> Vec<TopContributor> {
    let baseline_cost = diff.comparison.totals.sampled.costs[0];
    let rows = diff.rank_rows(diff.changed_row_count).into_iter().filter(|(_, row)| compute_delta(row.costs) > 0.0);
    rows.take(MAX_CONTRIBUTORS)
        .map(|(function, row)| {
            TopContributor::new(function.latest(), row.rows[1], compute_delta(row.costs) / baseline_cost)
        })
        .collect()
}

pub fn find_allocation_sites(report: &HeapReport) -> Vec<TopContributor> {
    let build_contributor = |site: &HeapSite| {
        let (stack, user_index) = report.describe_stack(site);
        let [bytes, allocations] = [HeapMeasure::Bytes, HeapMeasure::Allocations]
            .map(|measure| site.counts.compute_run_mean(measure, report.recording.runs.len()));
        TopContributor {
            function: stack[user_index].into(),
            address: None,
            text: format_size(bytes),
            share: compute_ratio(site.counts.bytes, report.total.bytes),
            explanation: format!("allocations: {}", format_count(allocations)),
            source: site.user_frame.and_then(|frame| frame.location).map(|(file, line)| (file.into(), line)),
        }
    };
    report
        .rank_sites(report.list_merged_sites(0), Some(HeapMeasure::Bytes), MAX_CONTRIBUTORS)
        .0
        .iter()
        .map(build_contributor)
        .collect()
}
