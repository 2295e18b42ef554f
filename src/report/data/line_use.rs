//! How much of a structure, and of the cache lines fetched for it, the loop around an access uses.

use std::ops::Range;

use super::Access;
use crate::attribution::{AccessOrder, Metrics, StallKind};
use crate::isa::ControlFlow;
use crate::recording::{CodeAddress, DataReference};
use crate::report::findings::list_loops;

const DEFAULT_LINE_SIZE: u64 = 64;
/// An instruction outside the loop counts if it runs at least once for this many executions of the access.
const MAX_EXECUTION_RATIO: u64 = 20;
/// A split is advised if the loop uses at most a third of a structure of this size, in this many or more instances.
const MIN_SPLIT_SIZE: u64 = 24;
const MIN_INSTANCE_COUNT: u64 = 64;

/// In bytes per instance of the structure, which is assumed to start a line.
pub struct LineUse {
    pub used_bytes: u64,
    pub fetched_bytes: u64,
    pub type_size: u64,
    /// Sorted and disjoint.
    pub used_ranges: Vec<Range<u64>>,
}

impl LineUse {
    /// `None` unless `access` is to a structure.
    pub fn from_access(access: &Access) -> Option<LineUse> {
        let reference = access.find_reference()?;
        let type_size = reference.extent.as_ref().filter(|(_, range)| !range.is_empty())?.0;
        let mut used_ranges = list_related_ranges(access, reference);
        used_ranges.sort_unstable_by_key(|range| range.start);
        merge_ranges(&mut used_ranges);
        let parameters = access.recording.metadata.core_parameters;
        let line_size = parameters.map_or(DEFAULT_LINE_SIZE, |parameters| parameters.memory.line_size).max(1);
        let mut lines: Vec<_> =
            used_ranges.iter().map(|range| range.start / line_size..range.end.div_ceil(line_size)).collect();
        merge_ranges(&mut lines);
        let sum_lengths = |ranges: &[Range<u64>]| ranges.iter().map(|range| range.end - range.start).sum::<u64>();
        let line_bytes = sum_lengths(&lines).saturating_mul(line_size);
        // In a stream, neighbouring instances use the rest of a line.
        let is_random =
            matches!(access.row.diagnosis.metrics(), Metrics::Access(metrics) if metrics.order == AccessOrder::Random);
        let fetched_bytes = if is_random { line_bytes } else { line_bytes.min(type_size) };
        Some(LineUse { used_bytes: sum_lengths(&used_ranges), fetched_bytes, type_size, used_ranges })
    }

    pub fn compute_share(&self) -> f64 {
        crate::report::compute_ratio(self.used_bytes, self.fetched_bytes)
    }

    /// The advice to split the structure, if that would shrink the data that `access` waits for.
    pub fn suggest_split(&self, access: &Access) -> Option<String> {
        let diagnosis = &access.row.diagnosis;
        let (footprint, verb) = match *diagnosis.metrics() {
            Metrics::Access(ref metrics) => (metrics.footprint, if metrics.is_store { "used" } else { "read" }),
            Metrics::Tlb { page_count, page_size, .. } => (page_count.saturating_mul(page_size), "used"),
            _ => return None,
        };
        let LineUse { used_bytes, type_size, .. } = *self;
        let is_worthwhile = matches!(diagnosis.kind, StallKind::Miss | StallKind::Bandwidth | StallKind::Tlb)
            && type_size >= MIN_SPLIT_SIZE
            && used_bytes <= type_size / 3
            && footprint / type_size >= MIN_INSTANCE_COUNT;
        let type_name = access.find_reference()?.type_name.as_ref()?;
        is_worthwhile.then(|| {
            format!("{used_bytes} of {type_size} bytes are {verb}: split the structure {type_name}, with its hot fields in an array of their own")
        })
    }
}

/// The bytes of the structure of `reference` that are accessed along with it: those of a loop without calls, or else
/// those of all the instructions that run about as often.
fn list_related_ranges(access: &Access, reference: &DataReference) -> Vec<Range<u64>> {
    let (library, address) = (access.function.library, access.row.instruction.address);
    let has_call = |range: &std::ops::RangeInclusive<u64>| {
        let code = access.function.function.iter().flat_map(|function| &function.instructions);
        code.filter(|instruction| range.contains(&instruction.address)).any(|instruction| {
            let flow = library.isa.map(|isa| isa.decode(instruction).control_flow);
            matches!(flow, Some(ControlFlow::Call(_) | ControlFlow::IndirectCall))
        })
    };
    let loops = list_loops(access.function);
    let closed_loop = loops.iter().find(|range| range.contains(&address)).filter(|range| !has_call(range));
    let code_address = access.find_code_address().unwrap_or_default();
    let count_executions = |address| {
        let phases = access.recording.trace_statistics.values();
        let statistics = phases.filter_map(|phase| phase.instructions.get(&CodeAddress { address, ..code_address }));
        crate::report::sum_saturating(statistics.map(|statistics| statistics.executions))
    };
    let min_executions = count_executions(address).div_ceil(MAX_EXECUTION_RATIO);
    let candidates = library.data.references.range(closed_loop.cloned().unwrap_or(0..=u64::MAX));
    let related = candidates.filter(|&(&address, other)| {
        other.has_same_structure(reference) && (closed_loop.is_some() || count_executions(address) >= min_executions)
    });
    related.filter_map(|(_, other)| Some(other.extent.as_ref()?.1.clone())).collect()
}

/// Merges the overlapping ones of the sorted `ranges`.
fn merge_ranges(ranges: &mut Vec<Range<u64>>) {
    ranges.dedup_by(|current, previous| {
        let overlaps = current.start <= previous.end;
        if overlaps {
            previous.end = previous.end.max(current.end);
        }
        overlaps
    });
}
