//! Assembles the recording after the last record.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::code_caveats::build_code_caveats;
use super::listing::{self, LibraryAddresses};
use super::resolve::ResolvedLibrary;
use super::sample_log::{LogKey, SampleLog};
use super::stacks::mark_named_roots;
use super::{Collector, RunTimeline, sample_table, timeline};
use crate::recording::{
    Caveat, CodeAddress, EventRole, ExecutionMode, InstructionStatistics, Library, Recording, RunTotals, SampleCounts,
    TraceStatistics, sort_and_merge_samples,
};

impl Collector {
    /// Fills in the libraries, samples, trace statistics, timeline, periods, one run's totals, and the collection
    /// caveats. `findings` is keyed by phase, with addresses from `locate_instruction`.
    pub fn finish(
        mut self,
        findings: BTreeMap<String, TraceStatistics>,
        run_timeline: Option<RunTimeline>,
    ) -> Recording {
        self.sample_log.flush();
        self.finish_threads(run_timeline.as_ref().map(|timeline| timeline.end));
        let Collector { sources, sample_log, snapshots, preparer, unit, lost_count, throttle_count, .. } = self;
        drop(preparer);
        let stack_caveat = self.unwinder.build_limit_caveat(sample_log.is_key_limit_reached);
        let mut stacks = self.unwinder.into_stack_table();
        let is_live = sources.is_live();
        let (resolved, library_indexes) = sources.resolve_libraries();
        let translate = |site: CodeAddress| {
            let library = (*library_indexes.get(site.library as usize)?)?;
            Some(CodeAddress { library, address: resolved[library as usize].code.offset_to_address(site.address) })
        };
        let translate_sampled = |address| translate(address).expect("every sampled source has a library");
        let mut sites: Vec<_> = sample_log.keys.iter().map(|key| translate_sampled(key.context.address)).collect();
        stacks.nodes.iter_mut().for_each(|node| node.address = translate_sampled(node.address));
        let mut snapshot_addresses = vec![CodeAddress::default(); self.address_indexes.len()];
        for (address, index) in self.address_indexes {
            snapshot_addresses[index as usize] = translate_sampled(address);
        }
        let traced =
            findings.values().flat_map(|statistics| statistics.instructions.keys()).filter_map(|&site| translate(site));
        let waits = sites.iter().zip(&sample_log.keys).filter(|(_, key)| !key.mode.is_on_cpu()).map(|(&site, _)| site);
        let addresses = group_addresses_by_library(
            resolved.len(),
            &sum_by_address(&sample_log, &sites, |key| key.mode.is_on_cpu()),
            traced,
            stacks.nodes.iter().map(|node| node.address).chain(waits),
        );
        let mut libraries = listing::build_libraries(&resolved, &addresses);
        let compute_sampled = || snapshots.compute_statistics(&libraries, &snapshot_addresses);
        let (data_names, trace_statistics) = rayon::join(
            || super::data::resolve_data_names(&libraries, &resolved, &addresses),
            || merge_statistics(findings, compute_sampled, &libraries, translate),
        );
        libraries.iter_mut().zip(data_names).for_each(|(library, names)| library.data = names);
        mark_named_roots(&mut stacks, &libraries);
        let all_addresses = sites.iter_mut().chain(stacks.nodes.iter_mut().map(|node| &mut node.address));
        redact_unresolved_addresses(all_addresses, &resolved, &libraries);

        let (start, end) = sample_log.time_range.unwrap_or_default();
        let run_timeline = run_timeline.unwrap_or(RunTimeline { start, end, ..RunTimeline::default() });
        let samples = sample_log.sample_counts[EventRole::Main as usize];
        let losses = build_loss_caveats(sample_log.sample_counts.iter().sum(), lost_count, throttle_count);
        let mut recording = Recording {
            heap: self.heap.map(|heap| heap.into_profile(stacks.clone(), translate)),
            sample_table: sample_table::build_sample_table(
                &sample_log,
                &sites,
                &run_timeline,
                stacks,
                self.tracker.threads.entries,
            ),
            samples: sum_by_address(&sample_log, &sites, |key| key.mode == ExecutionMode::User),
            precise_samples: sum_by_address(&sample_log, &sites, |key| key.is_precise),
            trace_statistics,
            caveats: losses
                .chain(stack_caveat)
                .chain(build_code_caveats(&resolved, &addresses, samples, is_live))
                .collect(),
            runs: vec![RunTotals {
                total: sample_log.total[EventRole::Main],
                sample_count: samples,
                lost_count,
                ..RunTotals::default()
            }],
            timeline: timeline::build_timeline(&sample_log, &sites, &run_timeline, unit),
            libraries,
            ..Recording::default()
        };
        // Freeing parsed debug information takes milliseconds, and nothing has to wait for it.
        rayon::spawn(move || drop(resolved));
        recording.metadata.unit = unit;
        recording.counters.periods =
            EventRole::ALL.map(|role| sample_log.total[role].checked_div(sample_log.sample_counts[role as usize]));
        self.kernel_samples.finish_recording(&mut recording, is_live);
        make_names_unique(&mut recording.libraries);
        recording.update_source_digests();
        recording
    }
}

/// Sums the counts of the keys that satisfy `predicate` by code address. `sites` holds the code address of each sample key.
fn sum_by_address(
    sample_log: &SampleLog,
    sites: &[CodeAddress],
    predicate: fn(&LogKey) -> bool,
) -> Vec<(CodeAddress, SampleCounts)> {
    let mut counts = vec![SampleCounts::default(); sites.len()];
    sample_log.entries().for_each(|entry| counts[entry.key_index as usize] += entry.to_counts());
    let entries = sites.iter().copied().zip(counts).zip(&sample_log.keys);
    let mut sums = entries.filter(|(_, key)| predicate(key)).map(|(sum, _)| sum).collect();
    sort_and_merge_samples(&mut sums);
    sums
}

/// Zeroes runtime addresses that have neither code nor a symbol: they would only reveal the memory layout.
fn redact_unresolved_addresses<'a>(
    sites: impl Iterator<Item = &'a mut CodeAddress>,
    resolved: &[ResolvedLibrary],
    libraries: &[Library],
) {
    for site in sites {
        let library = site.library as usize;
        if resolved[library].code.is_absolute() && libraries[library].find_function_and_frame(site.address).is_none() {
            site.address = 0;
        }
    }
}

/// Returns the `traced` statistics of the stored instructions, with the `sampled` statistics added to the unnamed
/// phase.
fn merge_statistics(
    traced: BTreeMap<String, TraceStatistics>,
    sampled: impl FnOnce() -> BTreeMap<CodeAddress, InstructionStatistics> + Send,
    libraries: &[Library],
    translate: impl Fn(CodeAddress) -> Option<CodeAddress> + Sync,
) -> BTreeMap<String, TraceStatistics> {
    let store = |statistics: TraceStatistics| {
        let mut stored = TraceStatistics::default();
        stored.add(&statistics, |site| translate(site).filter(|&site| is_stored(libraries, site)));
        stored
    };
    let (mut stored, mut instructions): (BTreeMap<_, TraceStatistics>, _) =
        rayon::join(|| traced.into_iter().map(|(phase, statistics)| (phase, store(statistics))).collect(), sampled);
    for (address, sampled) in &mut instructions {
        if stored
            .values()
            .any(|phase| phase.instructions.get(address).is_some_and(InstructionStatistics::has_traced_footprint))
        {
            (sampled.sampled_count, sampled.footprint) = (0, 0);
        }
    }
    stored.entry(String::new()).or_default().add(&TraceStatistics { instructions, ..TraceStatistics::default() }, Some);
    stored.retain(|_, statistics| *statistics != TraceStatistics::default());
    stored
}

fn group_addresses_by_library(
    library_count: usize,
    samples: &[(CodeAddress, SampleCounts)],
    traced: impl Iterator<Item = CodeAddress>,
    call_sites: impl Iterator<Item = CodeAddress>,
) -> Vec<LibraryAddresses> {
    let mut addresses: Vec<LibraryAddresses> =
        std::iter::repeat_with(LibraryAddresses::default).take(library_count).collect();
    for &(site, counts) in samples {
        addresses[site.library as usize].samples.push((site.address, counts[EventRole::Main]));
    }
    for site in samples.iter().map(|&(site, _)| site).chain(traced) {
        addresses[site.library as usize].instruction_starts.push(site.address);
    }
    call_sites.for_each(|site| addresses[site.library as usize].call_sites.push(site.address));
    for list in addresses.iter_mut().flat_map(|library| [&mut library.instruction_starts, &mut library.call_sites]) {
        list.sort_unstable();
        list.dedup();
    }
    addresses
}

/// Adds a suffix to duplicate library names. The build with the most samples keeps the plain path.
fn make_names_unique(libraries: &mut [Library]) {
    let mut build_counts = FxHashMap::<String, u32>::default();
    for library in libraries {
        while let Some(count) = build_counts.get_mut(&library.name) {
            *count += 1;
            library.name = format!("{} (build {count})", library.name);
        }
        build_counts.insert(library.name.clone(), 1);
    }
}

fn is_stored(libraries: &[Library], site: CodeAddress) -> bool {
    let library = &libraries[site.library as usize];
    let code = library.find_function_index(site.address).map(|function| &library.functions[function].instructions);
    code.is_some_and(|code| code.binary_search_by_key(&site.address, |instruction| instruction.address).is_ok())
}

fn build_loss_caveats(kept_count: u64, lost_count: u64, throttle_count: u64) -> impl Iterator<Item = Caveat> {
    let percent = 100.0 * lost_count as f64 / (kept_count as f64 + lost_count as f64);
    let loss_caveat = (lost_count > 0).then(|| {
        Caveat::new(
            "lost",
            format!("{lost_count} samples ({percent:.1}%) were lost because the buffer was full; sample less often"),
        )
    });
    let throttle_caveat = (throttle_count > 0).then(|| {
        Caveat::new(
            "throttled",
            format!("the kernel throttled sampling {throttle_count} times, so totals are too low; sample less often"),
        )
    });
    loss_caveat.into_iter().chain(throttle_caveat)
}
