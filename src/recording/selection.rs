//! Selection of one library or one phase of a recording.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::{
    CodeAddress, CounterStatistics, EventRole, InstructionStatistics, Library, Recording, RunTotals, SampleCounts,
    SampleTable, ThreadInfo, TimeSlice, Timeline, TraceStatistics, find_counts, sort_and_merge_samples, sum_counts,
};

impl Recording {
    /// Selects the library that reports cover. `pattern` is a substring of its name, `auto` for the hottest, or `all`.
    /// Removes no samples; `load` applies the selection.
    pub fn select_library(&mut self, pattern: &str) -> Result<()> {
        self.metadata.selected_library = match pattern {
            "all" => None,
            "auto" => Some(self.find_hottest_library()?.name.clone()),
            _ => Some(self.find_library_by_name(pattern)?.name.clone()),
        };
        Ok(())
    }

    /// Removes the samples outside the selected library.
    pub fn apply_library_selection(&mut self) -> Result<()> {
        let Some(name) = &self.metadata.selected_library else { return Ok(()) };
        let position = self.libraries.iter().position(|library| library.name == *name);
        let selected_index = position
            .with_context(|| format!("the picked library {name} is not in the recording; run `corewait pick`"))?;
        self.sample_lists_mut()
            .for_each(|list| list.retain(|(code_address, _)| code_address.library as usize == selected_index));
        self.sample_table
            .rows
            .retain(|(key, _)| key.address.library as usize == selected_index || !key.mode.is_on_cpu());
        Ok(())
    }

    fn sampled_libraries(&self) -> Vec<&Library> {
        self.library_totals().iter().map(|&(index, _)| &self.libraries[index]).collect()
    }

    /// The hottest library with code, or else the hottest.
    fn find_hottest_library(&self) -> Result<&Library> {
        let has_code = |library: &Library| library.functions.iter().any(|function| !function.instructions.is_empty());
        let hottest = self.sampled_libraries().into_iter().min_by_key(|library| !has_code(library));
        hottest.context("the recording has no samples, so there is no library to pick")
    }

    fn find_library_by_name(&self, pattern: &str) -> Result<&Library> {
        let libraries = self.sampled_libraries();
        // The most specific predicate wins, so that `libc` selects libc.so.6 even if libcrypto.so.3 is present.
        let predicates: [&dyn Fn(&Library) -> bool; 5] = [
            &|library| library.name == pattern,
            &|library| library.file_name() == pattern,
            &|library| library.file_name().strip_prefix(pattern).is_some_and(|suffix| suffix.starts_with(['.', '-'])),
            &|library| library.file_name().contains(pattern),
            &|library| library.name.contains(pattern),
        ];
        for matches in predicates {
            match libraries.iter().filter(|library| matches(library)).collect::<Vec<_>>()[..] {
                [] => {}
                [library] => return Ok(library),
                ref candidates => {
                    let names = format_name_list(candidates.iter().map(|library| &*library.name));
                    bail!("`{pattern}` matches several libraries; name one of: {names}")
                }
            }
        }
        let names = format_name_list(libraries.iter().map(|library| library.file_name()));
        bail!("no sampled library matches `{pattern}`; use auto, all or one of: {names}")
    }

    /// A recording restricted to the samples, trace statistics, slices and run totals of `phase`. Requires
    /// `LoadOptions::include_timeline`.
    pub fn extract_phase(&self, phase: &str) -> Result<Recording> {
        let phases = self.timeline.slices.iter().map(|slice| &*slice.phase);
        let phase_names: BTreeSet<&str> = phases.filter(|name| !name.is_empty()).collect();
        ensure!(
            !phase_names.is_empty(),
            "the recording has no phases; mark them through $CW_PHASES or record --phase-on"
        );
        ensure!(
            phase_names.contains(phase),
            "no phase is named `{phase}`; use one of: {}",
            format_name_list(phase_names.into_iter())
        );

        let mut slices_by_run = vec![Vec::new(); self.runs.len()];
        for (index, slice) in self.timeline.slices.iter().enumerate().filter(|(_, slice)| slice.phase == phase) {
            slices_by_run[self.timeline.find_run_index(index).min(self.runs.len() - 1)].push(slice.clone());
        }
        // Slices have no kernel rows, so the runs share those of the phase by their CPU time.
        let kernel_cost = self.sum_kernel_cost(|key| self.sample_table.get_phase_name(key.phase) == phase);
        let sum_cpu_ns =
            |slices: &[TimeSlice]| slices.iter().map(|slice| slice.cpu_ns.max(1)).fold(0, u64::saturating_add);
        let cpu_ns = slices_by_run.iter().map(|slices| sum_cpu_ns(slices)).fold(0, u64::saturating_add);
        let compute_totals = |(run, slices): (_, &Vec<_>)| {
            compute_phase_totals(run, slices, scale_by_ratio(kernel_cost, sum_cpu_ns(slices), cpu_ns))
        };
        let runs: Vec<RunTotals> = self.runs.iter().zip(&slices_by_run).map(compute_totals).collect();
        let mut timeline = Timeline::default();
        for slices in slices_by_run {
            timeline.slices.extend(slices);
            timeline.run_boundaries.push(timeline.slices.len());
        }
        timeline.run_boundaries.pop();
        let mut samples = timeline.slices.iter().flat_map(|slice| &slice.samples).copied().collect();
        sort_and_merge_samples(&mut samples);
        Ok(Recording {
            metadata: self.metadata.clone(),
            counters: CounterStatistics {
                counts: sum_slice_times(&timeline.slices),
                periods: self.counters.periods,
                notes: Vec::new(),
            },
            raw_counter_output: String::new(),
            libraries: self.libraries.clone(),
            source_digests: self.source_digests.clone(),
            source_directory: self.source_directory.clone(),
            precise_samples: self.estimate_precise_samples(&samples),
            samples,
            sample_table: self.sample_table.extract_phase(phase),
            trace_statistics: [(phase.into(), self.collect_phase_statistics(phase))].into(),
            heap: None,
            coverage: Default::default(),
            caveats: self.caveats.clone(),
            runs,
            timeline,
        })
    }

    /// Statistics from sampled registers have no phase, so they apply to the instructions that `phase` seldom traced.
    fn collect_phase_statistics(&self, phase: &str) -> TraceStatistics {
        let mut phase_statistics = self.trace_statistics.get(phase).cloned().unwrap_or_default();
        let unphased = self.trace_statistics.get("").into_iter().flat_map(|trace| &trace.instructions);
        for (&code_address, statistics) in unphased {
            let InstructionStatistics { sampled_count, footprint, measured_cost, measured_iterations, .. } =
                *statistics;
            if sampled_count > 0 {
                let entry = phase_statistics.instructions.entry(code_address).or_default();
                if !entry.has_traced_footprint() {
                    (entry.sampled_count, entry.footprint) = (sampled_count, entry.footprint.max(footprint));
                }
            }
            // A loop can run at another rate in another phase.
            let is_traced_in = |trace: &TraceStatistics| {
                trace.instructions.get(&code_address).is_some_and(|traced| traced.executions > 0)
            };
            if measured_iterations > 0
                && self.trace_statistics.iter().all(|(name, trace)| name == phase || !is_traced_in(trace))
            {
                let entry = phase_statistics.instructions.entry(code_address).or_default();
                (entry.measured_cost, entry.measured_iterations) = (measured_cost, measured_iterations);
            }
        }
        phase_statistics
    }

    /// Slices do not record which samples were precise, so each address keeps its overall precise fraction.
    pub(super) fn estimate_precise_samples(
        &self,
        subset: &[(CodeAddress, SampleCounts)],
    ) -> Vec<(CodeAddress, SampleCounts)> {
        let scale_sample = |&(code_address, precise): &(CodeAddress, SampleCounts)| {
            let (subset, overall) = (find_counts(subset, code_address)?, find_counts(&self.samples, code_address)?);
            Some((
                code_address,
                SampleCounts(EventRole::ALL.map(|role| scale_by_ratio(precise[role], subset[role], overall[role]))),
            ))
        };
        self.precise_samples.iter().filter_map(scale_sample).collect()
    }
}

impl SampleTable {
    /// The rows of the phase named `phase`. The times of a thread cover the whole run, so they are removed.
    fn extract_phase(&self, phase: &str) -> SampleTable {
        let remove_times =
            |thread: &ThreadInfo| ThreadInfo { cpu_ns: None, blocked_ns: None, runnable_ns: None, ..thread.clone() };
        SampleTable {
            rows: self.rows.iter().copied().filter(|(key, _)| self.get_phase_name(key.phase) == phase).collect(),
            stacks: self.stacks.clone(),
            threads: self.threads.iter().map(remove_times).collect(),
            phases: self.phases.clone(),
        }
    }
}

pub(super) fn scale_by_ratio(value: u64, subset: u64, overall: u64) -> u64 {
    (u128::from(value) * u128::from(subset.min(overall)) / u128::from(overall.max(1))) as u64
}

fn compute_phase_totals(run: &RunTotals, slices: &[TimeSlice], kernel_cost: u64) -> RunTotals {
    let total =
        slices.iter().map(|slice| sum_counts(&slice.samples)[EventRole::Main]).fold(kernel_cost, u64::saturating_add);
    let times = sum_slice_times(slices);
    RunTotals {
        total,
        includes_kernel: run.includes_kernel,
        sample_count: scale_by_ratio(run.sample_count, total, run.total),
        lost_count: scale_by_ratio(run.lost_count, total, run.total),
        wall_us: Some(times["wall_us"]),
        cpu_us: run.cpu_us.and(Some(times["time_us"])),
    }
}

/// The time totals of `slices`. Hardware counter totals cannot be divided among phases.
fn sum_slice_times(slices: &[TimeSlice]) -> BTreeMap<String, u64> {
    let sum_microseconds =
        |get_nanoseconds: fn(&TimeSlice) -> u64| slices.iter().map(get_nanoseconds).fold(0, u64::saturating_add) / 1000;
    BTreeMap::from([
        ("wall_us".into(), sum_microseconds(|slice| slice.wall_ns)),
        ("time_us".into(), sum_microseconds(|slice| slice.cpu_ns)),
        ("off_cpu_us".into(), sum_microseconds(|slice| slice.off_cpu_ns)),
    ])
}

/// Joins the first `MAX_NAMES` of `names`, to fit in a one-line message.
pub(super) fn format_name_list<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const MAX_NAMES: usize = 12;
    let omitted_count = names.len().saturating_sub(MAX_NAMES);
    let list = names.take(MAX_NAMES).collect::<Vec<_>>().join(", ");
    if omitted_count == 0 { list } else { format!("{list} and {omitted_count} more") }
}
