//! Divides each function's count into that of instructions, the rest of each line's, and the rest of its own. The
//! document's three levels overlap, and only the function's is complete.

use rustc_hash::FxHashMap;

use super::modules::{Module, SampledFunction, SourceLine};
use crate::recording::{EventRole, Function, Library, SampleCounts};

/// Which function of the document each function of a library is.
pub struct FunctionOwners<'m>(Vec<Option<&'m str>>);

impl<'m> FunctionOwners<'m> {
    /// Matches by listed address, or else by name.
    pub fn new(module: &'m Module, library: &Library) -> FunctionOwners<'m> {
        let names = module.functions.keys().flat_map(|name| [(extract_short_name(name), &**name), (name, name)]);
        let names: FxHashMap<&str, &str> = names.collect();
        let mut owners: Vec<_> = library.functions.iter().map(|function| names.get(&*function.name).copied()).collect();
        for (name, function) in &module.functions {
            let indexes = function.instructions.keys().filter_map(|&address| library.find_function_index(address));
            indexes.for_each(|index| owners[index] = Some(name));
        }
        FunctionOwners(owners)
    }

    pub fn find_owner(&self, library: &Library, address: u64) -> Option<&'m str> {
        self.0[library.find_function_index(address)?]
    }
}

/// The name that a PDB has for `symbol`, which is a whole declaration under `--sample-display-long`.
pub fn extract_short_name(symbol: &str) -> &str {
    let declarator = symbol.split_once("__cdecl ").and_then(|(_, rest)| rest.rsplit_once('('));
    declarator.map_or(symbol, |(name, _)| name)
}

/// The line that WindowsPerf counts the instruction at `address` for: that of its outermost frame.
pub fn find_source_line(library: &Library, address: u64) -> Option<SourceLine> {
    let frame = library.iter_frames(library.find_instruction(address)?).last()?;
    Some((frame.file.clone(), frame.line))
}

/// Subtracts as much of `requested` from `available` as it has, and returns that amount.
fn take_counts(available: &mut SampleCounts, requested: SampleCounts) -> SampleCounts {
    let mut taken = SampleCounts::default();
    for role in EventRole::ALL {
        taken[role] = requested[role].min(available[role]);
        available[role] -= taken[role];
    }
    taken
}

/// Returns the counts of `module` by address in `library`, to which it adds aggregates and the functions that it lacks.
/// The count of an address in none of the document's functions is taken from `unknown_counts`.
pub fn distribute_counts(
    module: &Module,
    library: &mut Library,
    unknown_counts: &mut SampleCounts,
) -> Vec<(u64, SampleCounts)> {
    let owners = FunctionOwners::new(module, library);
    let remainders =
        module.functions.iter().map(|(name, function)| (&**name, (function.counts, function.line_counts.clone())));
    let mut remainders: FxHashMap<&str, _> = remainders.collect();
    let mut samples = Vec::new();
    for (&address, &counts) in &module.address_counts {
        let has_code = library.find_instruction(address).is_some();
        match owners.find_owner(library, address).and_then(|name| remainders.get_mut(name)) {
            Some((function_counts, line_counts)) if has_code => {
                let line = find_source_line(library, address);
                line.and_then(|line| line_counts.get_mut(&line)).map(|line_counts| take_counts(line_counts, counts));
                samples.push((address, take_counts(function_counts, counts)));
            }
            None if has_code || module.functions.is_empty() => {
                samples.push((address, take_counts(unknown_counts, counts)));
            }
            // The address is in an unknown line, whose count already includes it.
            _ => {}
        }
    }

    let starts = select_function_starts(module, library, &owners);
    let mut unlocated: Vec<_> =
        starts.iter().filter(|(_, start)| start.is_none()).map(|(name, _)| Function::from_name(name)).collect();
    unlocated.sort_unstable_by_key(|function| function.start);
    library.functions.append(&mut unlocated);
    for (name, start) in starts {
        let start = start.unwrap_or_else(|| Function::from_name(name).start);
        let Some((index, (mut rest, line_counts))) = library.find_function_index(start).zip(remainders.remove(name))
        else {
            continue;
        };
        let mut aggregates: Vec<_> = line_counts
            .iter()
            .map(|((file, line), &counts)| (Some((&**file, *line)), take_counts(&mut rest, counts)))
            .collect();
        aggregates.push((None, rest));
        aggregates.retain(|(_, counts)| *counts != SampleCounts::default());
        samples.extend(aggregates.into_iter().map(|(line, counts)| (library.add_aggregate(index, line), counts)));
    }
    library.call_sites.sort_by_key(|site| site.address);
    library.call_sites.dedup_by_key(|site| site.address);
    samples.retain(|(_, counts)| *counts != SampleCounts::default());
    samples
}

/// For each function of `module`, the start of the function of `library` that gets its aggregates. Static functions and
/// overloads share a name, so that is the only one with the name, or else the only one with a known address.
fn select_function_starts<'m>(
    module: &'m Module,
    library: &Library,
    owners: &FunctionOwners,
) -> Vec<(&'m str, Option<u64>)> {
    let mut candidates: FxHashMap<&str, Vec<&Function>> = FxHashMap::default();
    for (function, owner) in library.functions.iter().zip(&owners.0) {
        owner.inspect(|owner| candidates.entry(owner).or_default().push(function));
    }
    let select_start = |(name, sampled): (&'m String, &SampledFunction)| {
        let mut functions = candidates.remove(&**name).unwrap_or_default();
        if functions.len() > 1 {
            functions.retain(|function| {
                let range = function.start..function.end;
                module.address_counts.range(range.clone()).next().is_some()
                    || sampled.instructions.range(range).next().is_some()
            });
        }
        (&**name, (functions.len() == 1).then(|| functions[0].start))
    };
    module.functions.iter().map(select_start).collect()
}
