//! Recording-wide inputs of attribution, and the partition of functions into independent batches.

use std::borrow::Cow;

use crate::recording::{CodeAddress, EventRole, Function, Library, Recording, SampleCounts, TraceStatistics};

/// The hottest functions share a batch of this many instructions, so that attribution can cross the calls between them.
const HOT_BATCH_SIZE: usize = 20_000;
/// The rest have a sample or two each. Small batches of them stay in the cache, and run in parallel.
const COLD_BATCH_SIZE: usize = 4_000;
/// Instructions with more traced executions are hot, and not representative of untraced code.
pub const MAX_COLD_TRACED_COUNT: u64 = 64;
/// The weight of the assumption that untraced code is cold, in steps.
const PRIOR_COLD_STEPS: f32 = 1000.0;
/// A large program also has short loops, so its rarely traced steps are only partly cold.
const MIN_TYPICAL_COLD_FRACTION: f32 = 0.5;

pub struct AttributionContext<'r> {
    pub recording: &'r Recording,
    /// Merged over all phases.
    pub trace_statistics: Cow<'r, TraceStatistics>,
    pub totals: SampleCounts,
    /// The main event's count in one sample.
    pub period: f64,
    /// The total size of the instruction cache lines that were sampled or traced.
    pub code_bytes: u64,
    pub has_traces: bool,
    /// The fraction of the untraced time that is in code which executes rarely, rather than in short-lived hot loops.
    pub cold_fraction: f32,
}

/// A function and its samples.
#[derive(Clone, Copy)]
pub struct FunctionSamples<'r> {
    pub start: CodeAddress,
    pub library: &'r Library,
    pub function: &'r Function,
    pub samples: &'r [(CodeAddress, SampleCounts)],
}

impl<'r> AttributionContext<'r> {
    pub fn new(recording: &'r Recording) -> AttributionContext<'r> {
        let findings = match recording.trace_statistics.values().collect::<Vec<_>>()[..] {
            [statistics] => Cow::Borrowed(statistics),
            ref phases => Cow::Owned(phases.iter().fold(TraceStatistics::default(), |mut merged, phase| {
                merged.add(phase, Some);
                merged
            })),
        };
        let mut totals = SampleCounts::default();
        recording.samples.iter().for_each(|(_, counts)| totals += *counts);
        // If the recording has no period, its smallest count is a reasonable estimate.
        let min_count =
            || recording.samples.iter().map(|(_, counts)| counts[EventRole::Main]).filter(|&count| count > 0).min();
        let period = recording.counters.periods[EventRole::Main as usize].or_else(min_count).unwrap_or(1).max(1) as f64;
        let line = |address: &CodeAddress| (address.library, address.address / 64);
        let mut lines: Vec<_> = recording
            .samples
            .chunk_by(|a, b| line(&a.0) == line(&b.0))
            .map(|line_samples| line(&line_samples[0].0))
            .collect();
        lines.extend(findings.instructions.keys().map(line));
        lines.sort();
        lines.dedup();
        let has_traces = findings.instructions.values().any(|statistics| statistics.executions > 0);
        let cold_fraction = estimate_cold_fraction(&findings);
        AttributionContext {
            cold_fraction,
            recording,
            trace_statistics: findings,
            totals,
            period,
            code_bytes: 64 * lines.len() as u64,
            has_traces,
        }
    }
}

/// Code that no trace reached resembles the code that only one or two did. If those traces stayed in loops, it does too.
fn estimate_cold_fraction(statistics: &TraceStatistics) -> f32 {
    let rarely_traced = statistics.instructions.values().filter(|traced| (1..=2).contains(&traced.trace_count));
    let (cold_steps, all_steps) =
        rarely_traced.fold((PRIOR_COLD_STEPS, PRIOR_COLD_STEPS), |(cold_steps, all_steps), traced| {
            let steps = traced.traced_count as f32;
            (cold_steps + if traced.traced_count <= MAX_COLD_TRACED_COUNT { steps } else { 0.0 }, all_steps + steps)
        });
    (cold_steps / all_steps / MIN_TYPICAL_COLD_FRACTION).min(1.0)
}

impl FunctionSamples<'_> {
    pub fn end(&self) -> CodeAddress {
        CodeAddress { address: self.function.end, ..self.start }
    }
}

/// Every function, in address order.
fn list_functions(recording: &Recording) -> impl Iterator<Item = FunctionSamples<'_>> {
    recording.libraries.iter().zip(0..).flat_map(move |(library, index)| {
        library.functions.iter().map(move |function| {
            let [start, end] = [function.start, function.end].map(|addr| CodeAddress { library: index, address: addr });
            FunctionSamples { start, library, function, samples: slice_samples(&recording.samples, start, end) }
        })
    })
}

/// Partitions the functions into batches, each sorted by address.
pub fn split_batches(recording: &Recording) -> Vec<Vec<FunctionSamples<'_>>> {
    let mut functions: Vec<FunctionSamples> = list_functions(recording).collect();
    let density = |entry: &FunctionSamples| {
        sum_main_counts(entry.samples) / (entry.function.instructions.len() as u64).isqrt().max(1)
    };
    functions.sort_by_cached_key(|entry| std::cmp::Reverse(density(entry)));
    let (mut batches, mut remaining_capacity) = (vec![Vec::new()], HOT_BATCH_SIZE);
    for entry in functions {
        if remaining_capacity == 0 {
            batches.push(Vec::new());
            remaining_capacity = COLD_BATCH_SIZE;
        }
        remaining_capacity = remaining_capacity.saturating_sub(entry.function.instructions.len());
        batches.last_mut().into_iter().for_each(|batch| batch.push(entry));
    }
    batches.iter_mut().for_each(|batch| batch.sort_by_key(|entry| entry.start));
    batches
}

pub fn slice_samples(
    samples: &[(CodeAddress, SampleCounts)],
    start: CodeAddress,
    end: CodeAddress,
) -> &[(CodeAddress, SampleCounts)] {
    let tail = &samples[samples.partition_point(|(address, _)| *address < start)..];
    &tail[..tail.partition_point(|(address, _)| *address < end)]
}

pub fn sum_main_counts(samples: &[(CodeAddress, SampleCounts)]) -> u64 {
    samples.iter().fold(0, |sum, (_, counts)| sum.saturating_add(counts[EventRole::Main]))
}
