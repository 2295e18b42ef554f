//! Detects busy-waiting threads, which a profile would otherwise show as hot code.

use super::{compute_ratio, sum_saturating};
use crate::attribution::{FunctionProfile, Profile};
use crate::isa::OperationClass;
use crate::recording::{Caveat, CodeAddress, Recording};

pub const CAVEAT_KIND: &str = "spin";
/// The minimum share of all samples for spinning to be reported.
const MIN_SPIN_SHARE: f64 = 0.05;
/// Functions below this share are not searched.
const MIN_FUNCTION_SHARE: f64 = 0.002;
/// The maximum distance in instructions from a spin hint to its loop's test and jump.
const MAX_HINT_DISTANCE: usize = 4;

/// Substrings of the names of spin-wait functions in libgomp, libomp, OpenBLAS, BLIS, TBB and libc.
const SPIN_FUNCTION_PATTERNS: [&str; 14] = [
    "gomp_barrier_wait",
    "gomp_team_barrier_wait",
    "__kmp_wait",
    "kmp_flag_",
    "__kmp_hyper_barrier",
    "__kmp_fork_barrier",
    "__kmp_x86_pause",
    "__kmp_yield",
    "blas_thread_server",
    "exec_blas_async_wait",
    "bli_thrcomm_barrier",
    "receive_or_steal_task",
    "pthread_spin_lock",
    "sched_yield",
];

pub fn detect_spinning(profile: &Profile) -> Option<Caveat> {
    let candidates = profile
        .functions
        .iter()
        .take_while(|function_profile| compute_ratio(function_profile.total, profile.total) >= MIN_FUNCTION_SHARE);
    let spin_counts: Vec<(u64, &FunctionProfile)> = candidates
        .map(|function_profile| (count_spin_samples(profile.recording, function_profile), function_profile))
        .collect();
    let fraction = compute_ratio(sum_saturating(spin_counts.iter().map(|&(count, _)| count)), profile.total);
    let (_, top_function) = spin_counts.iter().max_by_key(|(count, _)| count).filter(|_| fraction >= MIN_SPIN_SHARE)?;
    let (percent, name, library) = (100.0 * fraction, top_function.name(), &top_function.library.name);
    let suggestion = if library.contains("blas") || name.contains("blas") {
        "OPENBLAS_NUM_THREADS=1"
    } else if library.contains("omp.") || library.contains("omp5.") || library.contains("libgomp") {
        "OMP_WAIT_POLICY=passive, or a lower OMP_NUM_THREADS"
    } else {
        "fewer threads, or a wait that sleeps"
    };
    let message =
        format!("{percent:.0}% of the samples are threads that only spin, most in {name:.80}; try {suggestion}");
    Some(Caveat::new(CAVEAT_KIND, message))
}

fn count_spin_samples(recording: &Recording, function_profile: &FunctionProfile) -> u64 {
    let (Some(function), isa) = (function_profile.function, function_profile.library.isa) else { return 0 };
    if SPIN_FUNCTION_PATTERNS.iter().any(|pattern| function.name.contains(pattern)) {
        return function_profile.total;
    }
    let code = &function.instructions;
    let is_hint = |index: usize| isa.is_some_and(|isa| isa.decode(&code[index]).class == OperationClass::Spin);
    let find_index = |address: u64| code.partition_point(|instruction| instruction.address < address);
    let library = recording.libraries.iter().position(|library| library.name == function_profile.library.name);
    let Some(library) = library.map(|index| index as u32) else { return 0 };
    let [start, end] = [function.start, function.end]
        .map(|address| recording.samples.partition_point(|(sampled, _)| *sampled < CodeAddress { library, address }));
    let sampled = recording.samples[start..end.max(start)]
        .iter()
        .filter_map(|(sampled, _)| code.binary_search_by_key(&sampled.address, |instruction| instruction.address).ok());
    // An executed hint is slow, so it or its successor has samples. A hint on an untaken path has none.
    let mut hints: Vec<usize> = sampled.flat_map(|index| index.saturating_sub(1)..=index).collect();
    hints.dedup();
    hints.retain(|&index| is_hint(index));
    if hints.is_empty() {
        return 0;
    }
    let is_near_hint = |index: usize| {
        hints
            .get(hints.partition_point(|hint| hint + MAX_HINT_DISTANCE < index))
            .is_some_and(|&hint| hint <= index + MAX_HINT_DISTANCE)
    };
    let spin_rows = function_profile.rows.iter().filter(|row| is_near_hint(find_index(row.instruction.address)));
    sum_saturating(spin_rows.map(|row| row.count))
}
