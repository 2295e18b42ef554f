//! Converts the sample log to the rows of a `SampleTable`.

use rustc_hash::FxHashMap;

use super::RunTimeline;
use super::sample_log::SampleLog;
use crate::recording::{CodeAddress, PhaseId, SampleKey, SampleTable, StackTable, ThreadInfo};
use crate::text::escape_unprintable;

/// `addresses` holds the code address of each key in `sample_log`.
pub fn build_sample_table(
    sample_log: &SampleLog,
    addresses: &[CodeAddress],
    run_timeline: &RunTimeline,
    stacks: StackTable,
    threads: Vec<ThreadInfo>,
) -> SampleTable {
    let marks = &run_timeline.phase_marks;
    let mut phases = Vec::new();
    let mut phase_ids = FxHashMap::default();
    let mut intern_phase = |mark_index: usize| {
        let name = Some(&marks[mark_index].1).filter(|name| !name.is_empty())?;
        Some(*phase_ids.entry(name).or_insert_with(|| {
            phases.push(escape_unprintable(name.as_bytes()).into_owned());
            PhaseId(phases.len() as u32 - 1)
        }))
    };
    let mut unphased_counts = vec![None; addresses.len()];
    let mut phased_counts = FxHashMap::default();
    for entry in sample_log.entries().filter(|entry| entry.count > 0) {
        // As in the timeline, a sample outside the run belongs to the nearest slice.
        let time = entry.time.min(run_timeline.end.saturating_sub(1)).max(run_timeline.start);
        let mark_index = marks.partition_point(|&(start, _)| start <= time).checked_sub(1);
        let sum: &mut u64 = match mark_index.and_then(&mut intern_phase) {
            Some(phase) => phased_counts.entry((entry.key_index, phase)).or_default(),
            None => unphased_counts[entry.key_index as usize].get_or_insert_default(),
        };
        *sum = sum.saturating_add(entry.count);
    }
    let unphased = (0..).zip(unphased_counts).filter_map(|(key_index, count)| Some((key_index, None, count?)));
    let phased = phased_counts.into_iter().map(|((key_index, phase), count)| (key_index, Some(phase), count));
    let build_row = |(key_index, phase, count): (u32, Option<PhaseId>, u64)| {
        let (key, address) = (sample_log.keys[key_index as usize], addresses[key_index as usize]);
        let (stack, thread) = (key.context.stack, key.context.thread);
        (SampleKey { address, role: key.role, mode: key.mode, stack, thread, phase }, count)
    };
    let mut table = SampleTable { rows: unphased.chain(phased).map(build_row).collect(), stacks, threads, phases };
    table.normalize();
    table
}
