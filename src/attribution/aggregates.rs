//! Assigns the counts that are known only by source line or function. They get no row and no cause.

use std::ptr;

use rustc_hash::FxHashMap;

use super::context::slice_samples;
use super::profile::FunctionProfile;
use crate::recording::{AGGREGATE_ADDRESSES, CodeAddress, EventRole, Recording};

/// Moves each aggregate of `recording` from the profile of its library's unsymbolized samples to that of its function.
pub fn assign_aggregates<'r>(recording: &'r Recording, functions: &mut [FunctionProfile<'r>]) {
    for (library, library_index) in recording.libraries.iter().zip(0..) {
        let [start, end] = [AGGREGATE_ADDRESSES.start, AGGREGATE_ADDRESSES.end]
            .map(|address| CodeAddress { library: library_index, address });
        let samples = slice_samples(&recording.samples, start, end);
        if samples.is_empty() {
            continue;
        }
        let own_profiles = functions.iter().enumerate().filter(|(_, profile)| ptr::eq(profile.library, library));
        let indexes: FxHashMap<Option<u64>, usize> =
            own_profiles.map(|(index, profile)| (profile.function.map(|function| function.start), index)).collect();
        for (site, counts) in samples.iter().filter(|(site, _)| library.find_function_index(site.address).is_none()) {
            let Some((function, line)) = library.find_aggregate(site.address) else { continue };
            let (Some(&source), Some(&target)) = (indexes.get(&None), indexes.get(&Some(function.start))) else {
                continue;
            };
            let count = counts[EventRole::Main].min(functions[source].total);
            functions[source].total -= count;
            functions[target].total = functions[target].total.saturating_add(count);
            functions[target].line_counts.extend(line.filter(|_| count > 0).map(|line| (line, count)));
        }
    }
}
