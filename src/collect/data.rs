//! Selects the functions whose data accesses are named.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::listing::LibraryAddresses;
use super::resolve::{LibraryCode, ResolvedLibrary};
use crate::binary::slice_by_key_range;
use crate::recording::{DataNames, Function, Library};

/// A function needs this share of the samples.
const MIN_FUNCTION_SHARE: f64 = 0.002;
/// No further function is analysed after this many instructions.
const MAX_INSTRUCTIONS: usize = 30_000;

/// The data names of each of `libraries`, for the hottest functions.
pub fn resolve_data_names(
    libraries: &[Library],
    resolved: &[ResolvedLibrary],
    addresses: &[LibraryAddresses],
) -> Vec<DataNames> {
    let sum_counts = |samples: &[(u64, u64)]| samples.iter().map(|&(_, count)| u128::from(count)).sum::<u128>();
    let total: u128 = addresses.iter().map(|library| sum_counts(&library.samples)).sum();
    let mut candidates = Vec::new();
    for (library_index, library) in libraries.iter().enumerate() {
        for (index, function) in library.functions.iter().enumerate() {
            let range = function.start..function.end;
            let count = sum_counts(slice_by_key_range(&addresses[library_index].samples, &range, |sample| sample.0));
            if count as f64 >= MIN_FUNCTION_SHARE * total as f64 && is_complete(function) {
                candidates.push((Reverse(count), library_index, index, function.instructions.len()));
            }
        }
    }
    candidates.sort_unstable();
    let (mut selected_indexes, mut instruction_count) = (vec![Vec::new(); libraries.len()], 0);
    for (_, library_index, index, length) in candidates {
        selected_indexes[library_index].extend((instruction_count < MAX_INSTRUCTIONS).then_some(index));
        instruction_count += length;
    }
    let resolve_library = |((library, resolved), indexes): ((&Library, &ResolvedLibrary), Vec<usize>)| {
        let LibraryCode::File(binary) = &resolved.code else { return DataNames::default() };
        binary.resolve_data_names(&indexes.into_iter().map(|index| &library.functions[index]).collect::<Vec<_>>())
    };
    libraries.par_iter().zip(resolved).zip(selected_indexes).map(resolve_library).collect()
}

fn is_complete(function: &Function) -> bool {
    let byte_count: usize = function.instructions.iter().map(|instruction| instruction.bytes.len()).sum();
    byte_count as u64 == function.end - function.start
}
