//! Merges recordings. The merged samples, code and trace statistics are independent of the merge order.

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::{
    Caveat, CodeAddress, CompletionState, CounterStatistics, EventRole, Frame, Library, Recording, SampleCounts,
    TraceStatistics,
};
use super::{sort_and_merge_functions, sort_and_merge_samples};

/// Merges many recordings of one build, in time proportional to their total size.
pub struct RecordingMerger {
    merged: Recording,
    /// The size of its sample table when that was last normalized.
    normalized_entry_count: usize,
}

impl RecordingMerger {
    pub fn new(first: Recording) -> RecordingMerger {
        RecordingMerger { normalized_entry_count: first.sample_table.entry_count(), merged: first }
    }

    pub fn add_recording(&mut self, recording: Recording) -> Result<()> {
        self.merged.ensure_same_build(&recording)?;
        self.merged.append_recording(recording)?;
        // Normalization visits the whole table, so it waits until that has grown by a quarter.
        let table = &mut self.merged.sample_table;
        if table.entry_count() > self.normalized_entry_count + self.normalized_entry_count / 4 {
            table.normalize();
            self.normalized_entry_count = table.entry_count();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Recording {
        self.merged.sample_table.normalize();
        self.merged
    }
}

impl Recording {
    /// Adds `other`, which must have the same unit and instrumentation. Different builds of a library remain separate. On an error `self`
    /// is unchanged.
    pub fn merge_recording(&mut self, other: Recording) -> Result<()> {
        self.append_recording(other)?;
        self.sample_table.normalize();
        Ok(())
    }

    /// Like `merge_recording`, but does not normalize the sample table.
    fn append_recording(&mut self, mut other: Recording) -> Result<()> {
        if self.runs.is_empty() && self.samples.is_empty() {
            *self = other;
            return Ok(());
        }
        self.ensure_same_measurement(&other)?;
        self.counters =
            sum_counter_statistics([(&self.counters, self.total_counts()), (&other.counters, other.total_counts())])
                .context("the sum of the recordings' counts overflows 64 bits")?;
        self.merge_libraries(&mut other);
        self.merge_timeline(&mut other);
        self.merge_metadata(&mut other);
        self.append_sample_table(&mut other);
        self.coverage.merge_coverage(&other.coverage);
        self.heap = self.heap.take().zip(other.heap).map(|(mut heap, other_heap)| {
            heap.merge_profile(other_heap);
            heap
        });
        for (target, source) in [(&mut self.samples, other.samples), (&mut self.precise_samples, other.precise_samples)]
        {
            target.extend(source);
            sort_and_merge_samples(target);
        }
        for (phase, statistics) in other.trace_statistics {
            self.trace_statistics.entry(phase).or_default().add(&statistics, Some);
        }
        Ok(())
    }

    fn append_sample_table(&mut self, other: &mut Recording) {
        if !self.sample_table.rows.is_empty() || !other.sample_table.rows.is_empty() {
            for recording in [&mut *self, other].into_iter().filter(|recording| recording.sample_table.rows.is_empty())
            {
                recording.sample_table.rows = recording.iter_rows().collect();
            }
        }
        self.sample_table.append_table(take(&mut other.sample_table));
    }

    /// Moves the libraries of `other` into `self`, and updates the library indexes in both recordings.
    fn merge_libraries(&mut self, other: &mut Recording) {
        let library_matches = self.match_libraries(other);
        let find_selected_index = |recording: &Recording| {
            recording
                .libraries
                .iter()
                .position(|library| Some(&library.name) == recording.metadata.selected_library.as_ref())
        };
        let selected_indexes = find_selected_index(self).zip(find_selected_index(other));
        let mut merged_indexes = Vec::new();
        for (source, matched_index) in take(&mut other.libraries).into_iter().zip(library_matches) {
            merged_indexes.push(matched_index.unwrap_or(self.libraries.len()));
            match matched_index {
                Some(index) => self.libraries[index].merge_library(source),
                None => self.libraries.push(source),
            }
        }
        let new_indexes = sort_libraries(&mut self.libraries);
        let common_selection = selected_indexes.filter(|&(target, source)| target == merged_indexes[source]);
        self.metadata.selected_library =
            common_selection.map(|(target, _)| self.libraries[new_indexes[target] as usize].name.clone());
        self.remap_library_indexes(&new_indexes);
        other.remap_library_indexes(&merged_indexes.iter().map(|&index| new_indexes[index]).collect::<Vec<_>>());
    }

    fn remap_library_indexes(&mut self, new_indexes: &[u32]) {
        if new_indexes.iter().copied().eq(0..new_indexes.len() as u32) {
            return;
        }
        let remap_address = |code_address: CodeAddress| CodeAddress {
            library: new_indexes[code_address.library as usize],
            ..code_address
        };
        for list in self.sample_lists_mut() {
            list.iter_mut().for_each(|(code_address, _)| *code_address = remap_address(*code_address));
            sort_and_merge_samples(list);
        }
        self.sample_table.addresses_mut().for_each(|address| *address = remap_address(*address));
        if let Some(heap) = &mut self.heap {
            heap.stacks.nodes.iter_mut().for_each(|node| node.address = remap_address(node.address));
            heap.remap_accesses(|address, stack| Some((remap_address(address), stack)));
        }
        for statistics in self.trace_statistics.values_mut() {
            let old: TraceStatistics = take(statistics);
            statistics.add(&old, |code_address| Some(remap_address(code_address)));
        }
    }

    fn merge_timeline(&mut self, other: &mut Recording) {
        // Discard a timeline that covers only some of the samples: it would appear complete.
        if [&*self, other].iter().any(|recording| recording.timeline.slices.is_empty() && !recording.samples.is_empty())
        {
            self.timeline = Default::default();
        } else {
            let (target, source, offset) =
                (&mut self.timeline.run_boundaries, &other.timeline, self.timeline.slices.len());
            target.resize(self.runs.len(), offset);
            target.extend(source.run_boundaries.iter().map(|first| first + offset));
            self.timeline.slices.append(&mut other.timeline.slices);
        }
        self.runs.append(&mut other.runs);
    }

    fn merge_metadata(&mut self, other: &mut Recording) {
        let (target, source) = (&mut self.metadata, take(&mut other.metadata));
        for (property, a, b) in [("CPUs", &target.cpu, &source.cpu), ("samplers", &target.sampler, &source.sampler)] {
            if let Some((a, b)) = a.as_ref().zip(b.as_ref()).filter(|(a, b)| a != b) {
                let message = format!("it adds up runs with different {property}: {} and {}", a.min(b), a.max(b));
                other.caveats.push(Caveat::new("mixed", message));
            }
        }
        target.state = std::cmp::max_by_key(target.state, source.state, |state| match *state {
            CompletionState::Complete => (0, 0),
            CompletionState::Partial => (1, 0),
            CompletionState::Failed(status) => (2, status),
        });
        for (core, count) in source.core_type_counts {
            let sum = target.core_type_counts.entry(core).or_default();
            *sum = sum.saturating_add(count);
        }
        for (target, source) in target.events.iter_mut().zip(source.events) {
            *target = target.take().or(source);
        }
        target.core_parameters = target.core_parameters.or(source.core_parameters);
        target.extra_entries = source.extra_entries.into_iter().chain(take(&mut target.extra_entries)).collect();
        self.source_digests =
            take(&mut other.source_digests).into_iter().chain(take(&mut self.source_digests)).collect();
        extend_unique(&mut self.caveats, &other.caveats);
        self.raw_counter_output += &other.raw_counter_output;
    }
}

fn extend_unique<T: Clone + PartialEq>(target: &mut Vec<T>, source: &[T]) {
    for item in source {
        if !target.contains(item) {
            target.push(item.clone());
        }
    }
}

/// Sums the counters of two recordings, each paired with its sample totals. `None` on overflow.
fn sum_counter_statistics(
    [(target, target_total), (source, source_total)]: [(&CounterStatistics, SampleCounts); 2],
) -> Option<CounterStatistics> {
    let mut sum = CounterStatistics { notes: target.notes.clone(), ..CounterStatistics::default() };
    extend_unique(&mut sum.notes, &source.notes);
    // Omit a count that only one recording has: it would be compared with the totals of both.
    let shared = target.counts.iter().filter_map(|(name, &count)| Some((name, count, *source.counts.get(name)?)));
    sum.counts =
        shared.map(|(name, a, b)| Some((name.clone(), a.checked_add(b)?))).collect::<Option<BTreeMap<_, _>>>()?;
    for role in EventRole::ALL {
        let (a, b) = (target_total[role], source_total[role]);
        let total = a.checked_add(b)?;
        sum.periods[role as usize] = match (target.periods[role as usize], source.periods[role as usize]) {
            (Some(target_period), Some(source_period)) if target_period == source_period || total == 0 => {
                Some(target_period.max(source_period))
            }
            (Some(target_period), Some(source_period)) => {
                let sample_count = a as f64 / target_period as f64 + b as f64 / source_period as f64;
                Some((total as f64 / sample_count).round() as u64)
            }
            (period, None) if b == 0 => period,
            (None, period) if a == 0 => period,
            _ => None,
        };
    }
    Some(sum)
}

/// Sorts by name, adds a ` (build N)` suffix to builds that share a path, and returns each library's new index.
fn sort_libraries(libraries: &mut Vec<Library>) -> Vec<u32> {
    let mut sorted: Vec<_> = take(libraries).into_iter().enumerate().collect();
    let function_starts =
        |library: &Library| library.functions.iter().map(|function| function.start).collect::<Vec<_>>();
    sorted.sort_by(|(_, a), (_, b)| {
        (a.path(), &a.build_id).cmp(&(b.path(), &b.build_id)).then_with(|| function_starts(a).cmp(&function_starts(b)))
    });
    for builds in sorted.chunk_by_mut(|(_, a), (_, b)| a.path() == b.path()).filter(|builds| builds.len() > 1) {
        for (build_number, (_, library)) in (1..).zip(builds) {
            library.name = if build_number == 1 {
                library.path().into()
            } else {
                format!("{} (build {build_number})", library.path())
            };
        }
    }
    let mut new_indexes = vec![0; sorted.len()];
    for (new_index, (old_index, mut library)) in (0..).zip(sorted) {
        new_indexes[old_index] = new_index;
        library.compact_frames();
        libraries.push(library);
    }
    new_indexes
}

impl Library {
    fn merge_library(&mut self, mut other: Library) {
        self.add_aliases(other.iter_aliases().map(|(name, alias)| (name.into(), alias.into())));
        let offset = self.frames.len() as u32;
        other.frame_indexes_mut().flatten().for_each(|index| *index += offset);
        other.frames.iter_mut().flat_map(|frame| &mut frame.caller).for_each(|index| *index += offset);
        self.call_sites.append(&mut other.call_sites);
        self.call_sites.sort_by(|a, b| {
            (a.address, a.frame.is_none(), &a.function).cmp(&(b.address, b.frame.is_none(), &b.function))
        });
        self.call_sites.dedup_by_key(|site| site.address);
        self.frames.append(&mut other.frames);
        self.data.merge_names(other.data);
        self.functions.append(&mut other.functions);
        sort_and_merge_functions(&mut self.functions);
        self.name = take(&mut self.name).min(other.name);
        self.build_id = self.build_id.take().or(other.build_id);
        self.isa = self.isa.or(other.isa);
    }

    /// Removes unused and duplicate frames, and orders the rest by first use.
    fn compact_frames(&mut self) {
        let old = take(&mut self.frames);
        let mut new_index: Vec<Option<u32>> = vec![None; old.len()];
        let mut frame_indexes: FxHashMap<Frame, u32> = FxHashMap::default();
        let mut frames = Vec::new();
        for innermost in self.frame_indexes_mut() {
            let chain = std::iter::successors(*innermost, |&index| old[index as usize].caller);
            let unmapped: Vec<u32> = chain.take_while(|&index| new_index[index as usize].is_none()).collect();
            for index in unmapped.into_iter().rev() {
                let frame = &old[index as usize];
                let frame =
                    Frame { caller: frame.caller.and_then(|caller| new_index[caller as usize]), ..frame.clone() };
                new_index[index as usize] = Some(*frame_indexes.entry(frame).or_insert_with_key(|frame| {
                    frames.push(frame.clone());
                    frames.len() as u32 - 1
                }));
            }
            *innermost = innermost.and_then(|index| new_index[index as usize]);
        }
        self.frames = frames;
    }
}
