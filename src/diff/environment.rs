//! Differences between the environments of two recordings.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::recording::{Caveat, EventRole, Recording, RecordingMetadata, Unit};
use crate::report::compute_ratio;

/// Core types differ up to twofold in speed, so a larger shift of work between them can be mistaken for a change.
const MAX_CORE_SHARE_SHIFT: f64 = 0.05;
/// A library with a smaller share of the samples on both sides cannot affect a verdict.
const MIN_LIBRARY_SHARE: f64 = 0.01;

/// Returns an error unless `a` and `b` have the same unit and instrumentation.
pub fn validate_comparable(a: &RecordingMetadata, b: &RecordingMetadata) -> Result<()> {
    a.ensure_same_instrumentation(b)?;
    let [a, b] = [a, b].map(|meta| match meta.unit {
        Unit::Cycles => "cycles",
        Unit::Ns => "time (ns)",
        Unit::Events => meta.events[EventRole::Main as usize].as_ref().map_or("events", |measure| &measure.name),
    });
    ensure!(a == b, "the units differ: one recording counts {a} and the other {b}; record both with one --sampler");
    Ok(())
}

pub fn list_differences(recordings: [&Recording; 2]) -> Vec<Caveat> {
    let [a, b] = recordings.map(|recording| &recording.metadata);
    let [isa_a, isa_b] = recordings.map(find_instruction_set);
    let compare_field = |kind, label: &str, a: &Option<String>, b: &Option<String>| {
        let (a, b) = a.as_ref().zip(b.as_ref()).filter(|(a, b)| a != b)?;
        Some(Caveat::new(kind, format!("different {label}: {a}, then {b}")))
    };
    let core_mix_changed = a
        .core_type_counts
        .keys()
        .chain(b.core_type_counts.keys())
        .any(|core| (compute_core_share(a, core) - compute_core_share(b, core)).abs() > MAX_CORE_SHARE_SHIFT);
    [
        compare_field("cpu", "CPU", &a.cpu, &b.cpu),
        compare_field("isa", "instruction set", &isa_a, &isa_b),
        compare_field("device", "device", &a.device, &b.device),
        compare_field("sampler", "sampler", &a.sampler, &b.sampler),
        compare_field("cores", "core mix", &format_core_mix(a), &format_core_mix(b)).filter(|_| core_mix_changed),
    ]
    .into_iter()
    .flatten()
    .chain(list_changed_libraries(recordings))
    .collect()
}

/// The difference, if any, that makes the costs of `recordings` incomparable.
pub fn find_machine_difference(recordings: [&Recording; 2]) -> Option<Caveat> {
    // Each recorder spells the CPU's name in its own way.
    let [a, b] =
        recordings.map(|recording| matches!(recording.metadata.sampler.as_deref(), Some("perf" | "simpleperf")));
    list_differences(recordings).into_iter().find(|caveat| caveat.kind == "isa" || (caveat.kind == "cpu" && a == b))
}

/// A caveat for each shared library with a notable cost that has another build in B.
fn list_changed_libraries(recordings: [&Recording; 2]) -> Vec<Caveat> {
    let [builds_a, builds_b] = recordings.map(|recording| {
        let total = recording.total_counts()[EventRole::Main];
        let describe_build = |(index, count): (usize, u64)| {
            let library = &recording.libraries[index];
            let (stem, _) = library.file_name().split_once(".so")?;
            Some((stem, (library.build_id.as_deref()?, library.file_name(), compute_ratio(count, total))))
        };
        // The hottest build of a library is inserted last.
        recording.library_totals().into_iter().rev().filter_map(describe_build).collect::<BTreeMap<_, _>>()
    });
    let compare_builds = |(stem, &(build_b, name, share_b)): (&&str, &(&str, &str, f64))| {
        let &(build_a, _, share_a) = builds_a.get(stem)?;
        let message = format!("different build of {name}: {build_a:.12}, then {build_b:.12}");
        (build_a != build_b && share_a.max(share_b) >= MIN_LIBRARY_SHARE).then(|| Caveat::new("library", message))
    };
    builds_b.iter().filter_map(compare_builds).collect()
}

fn find_instruction_set(recording: &Recording) -> Option<String> {
    recording.libraries.iter().find_map(|library| library.isa).map(|isa| format!("{isa:?}"))
}

fn compute_core_share(meta: &RecordingMetadata, core: &str) -> f64 {
    let total = meta.core_type_counts.values().fold(0, |sum: u64, &count| sum.saturating_add(count));
    compute_ratio(meta.core_type_counts.get(core).copied().unwrap_or(0), total)
}

fn format_core_mix(meta: &RecordingMetadata) -> Option<String> {
    let parts: Vec<_> = meta
        .core_type_counts
        .keys()
        .map(|core| format!("{:.0}% {core}", 100.0 * compute_core_share(meta, core)))
        .collect();
    (!parts.is_empty()).then(|| parts.join(" + "))
}
