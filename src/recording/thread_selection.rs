//! Selection of some of a recording's threads.

use std::collections::BTreeSet;
use std::mem::take;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::selection::{format_name_list, scale_by_ratio};
use super::{CodeAddress, EventRole, ExecutionMode, Recording, SampleCounts, SampleTable, ThreadId, ThreadInfo};

impl Recording {
    /// Keeps only the threads whose TID, name or pool name is `pattern`. The time slices and run totals do not record
    /// threads, so they are scaled. Hardware counter totals are removed.
    pub fn select_threads(&mut self, pattern: &str) -> Result<()> {
        let threads = &self.sample_table.threads;
        ensure!(!threads.is_empty(), "the recording has no threads; record it again with this version");
        let is_match = |thread: &ThreadInfo| {
            pattern.parse() == Ok(thread.tid) || thread.name == pattern || thread.pool_name() == pattern
        };
        let names: BTreeSet<&str> = threads.iter().map(ThreadInfo::pool_name).filter(|name| !name.is_empty()).collect();
        ensure!(
            threads.iter().any(is_match),
            "no thread has the name or TID `{pattern}`; use a TID from `show --threads`, or one of: {}",
            format_name_list(names.into_iter())
        );
        let (old_counts, old_total) = (sum_by_phase_and_address(&self.sample_table), self.total_cost());
        self.sample_table.retain_threads(is_match);
        self.metadata.selected_threads = Some(pattern.into());
        let samples = self.sample_table.sum_by_address(|key| key.mode == ExecutionMode::User);
        self.precise_samples = self.estimate_precise_samples(&samples);
        self.samples = samples;
        self.heap = None;
        self.coverage = Default::default();
        self.scale_timeline(&old_counts);
        self.scale_totals(old_total);
        Ok(())
    }

    fn scale_timeline(&mut self, old_counts: &CountsByPhaseAndAddress) {
        let new_counts = sum_by_phase_and_address(&self.sample_table);
        for slice in &mut self.timeline.slices {
            let phase = self.sample_table.phases.binary_search(&slice.phase).ok().map(|index| index as u32);
            let sum_main = |samples: &[_]| super::sum_counts(samples)[EventRole::Main];
            let old_total = sum_main(&slice.samples);
            slice.samples.retain_mut(|(address, counts)| {
                let key = (phase, *address);
                let Some((new, old)) = new_counts.get(&key).zip(old_counts.get(&key)) else { return false };
                *counts = SampleCounts(EventRole::ALL.map(|role| scale_by_ratio(counts[role], new[role], old[role])));
                true
            });
            slice.cpu_ns = scale_by_ratio(slice.cpu_ns, sum_main(&slice.samples), old_total);
        }
    }

    fn scale_totals(&mut self, old_total: u64) {
        let total = self.total_cost();
        let scale = |value: u64| scale_by_ratio(value, total, old_total);
        let measured_cpu_ns =
            self.sample_table.threads.iter().try_fold(0u64, |sum, thread| sum.checked_add(thread.cpu_ns?));
        let old_cpu_us = self.counters.counts.get("time_us").copied();
        let cpu_us = measured_cpu_ns.map(|cpu_ns| cpu_ns / 1000).or(old_cpu_us.map(scale));
        for run in &mut self.runs {
            (run.total, run.sample_count, run.lost_count) =
                (scale(run.total), scale(run.sample_count), scale(run.lost_count));
            run.cpu_us = run.cpu_us.and_then(|run_us| Some(scale_by_ratio(run_us, cpu_us?, old_cpu_us?)));
        }
        self.counters.counts.retain(|name, _| name == "wall_us");
        self.counters.counts.extend(cpu_us.map(|cpu_us| ("time_us".into(), cpu_us)));
        self.counters.notes.clear();
        self.raw_counter_output.clear();
    }
}

type CountsByPhaseAndAddress = FxHashMap<(Option<u32>, CodeAddress), SampleCounts>;

fn sum_by_phase_and_address(table: &SampleTable) -> CountsByPhaseAndAddress {
    let mut sums = CountsByPhaseAndAddress::default();
    for &(key, count) in table.rows.iter().filter(|(key, _)| key.mode == ExecutionMode::User) {
        let sum = &mut sums.entry((key.phase.map(|phase| phase.0), key.address)).or_default()[key.role];
        *sum = sum.saturating_add(count);
    }
    sums
}

impl SampleTable {
    fn retain_threads(&mut self, predicate: impl Fn(&ThreadInfo) -> bool) {
        let mut new_ids = Vec::new();
        for thread in take(&mut self.threads) {
            new_ids.push(predicate(&thread).then(|| {
                self.threads.push(thread);
                ThreadId(self.threads.len() as u32 - 1)
            }));
        }
        self.rows.retain_mut(|(key, _)| {
            key.thread = key.thread.and_then(|thread| new_ids[thread.0 as usize]);
            key.thread.is_some()
        });
    }
}
