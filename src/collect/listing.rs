//! Selects the instructions that a recording stores. The hottest functions are stored in full. The others keep only the
//! windows that attribution can reach, so that a large program's recording stays small.

use std::ops::Range;

use rayon::prelude::*;

use super::resolve::{LibraryCode, ResolvedLibrary, find_symbol_ranges};
use crate::binary::{Binary, FunctionLayout, MemorySnapshot, PartialFunction, Symbols, names, slice_by_key_range};
use crate::isa::Isa;
use crate::recording::{CallSite, Function, Library};

/// The total bytes of code of functions stored in full: about 60,000 instructions.
const FULL_LISTING_BUDGET: u64 = 240_000;
/// A function with 1% of the samples is stored in full regardless of the budget, up to this size.
const MAX_FULL_FUNCTION_BYTES: u64 = 1 << 20;
/// The number of samples in other functions that get `WIDE_WINDOW`. Colder ones get `NARROW_WINDOW`.
const MAX_WIDE_WINDOWS: usize = 10_000;
/// A function with this many sampled addresses is likely to be among the hottest.
const MIN_HOT_ADDRESSES: usize = 16;
/// The maximum number of instructions disassembled in advance: about 30 MB.
const MAX_PREPARED_INSTRUCTIONS: usize = 400_000;

/// The instructions kept before and after a sample, and before a branch that leads to those.
#[derive(Clone, Copy)]
struct Window {
    before: usize,
    after: usize,
    before_branch: usize,
}

const WIDE_WINDOW: Window = Window { before: 12, after: 2, before_branch: 3 };
const NARROW_WINDOW: Window = Window { before: 2, after: 0, before_branch: 0 };

/// The sampled and traced addresses of one library.
#[derive(Default)]
pub struct LibraryAddresses {
    /// Sorted addresses, each with its main count.
    pub samples: Vec<(u64, u64)>,
    /// The sorted addresses where an instruction is known to start: the sampled ones, and those that were traced.
    pub instruction_starts: Vec<u64>,
    /// The sorted addresses that need only a function name and a source line.
    pub call_sites: Vec<u64>,
}

struct ListingPlan<'s> {
    range: Range<u64>,
    samples: &'s [(u64, u64)],
    /// `None` for the full function.
    window: Option<Window>,
}

pub fn build_libraries(resolved: &[ResolvedLibrary], addresses: &[LibraryAddresses]) -> Vec<Library> {
    let mut plans: Vec<Vec<ListingPlan>> = resolved
        .par_iter()
        .zip(addresses)
        .map(|(library, addresses)| plan_listings(&library.code, addresses))
        .collect();
    allocate_budget(&mut plans);
    let samples = resolved.iter().map(|library| library.sample_count).sum();
    let library = |((library, addresses), plans): ((&ResolvedLibrary, &LibraryAddresses), Vec<ListingPlan>)| {
        let base_library =
            Library { name: library.name.clone(), build_id: library.build.clone(), ..Library::default() };
        match &library.code {
            LibraryCode::File(binary) => {
                let functions =
                    plans.par_iter().map(|plan| build_function(binary, plan, &addresses.instruction_starts)).collect();
                let with_lines = binary.has_cheap_lines() || super::is_notable(library.sample_count, samples);
                let call_sites = binary.resolve_call_sites(&addresses.call_sites, &addresses.instruction_starts);
                let mut library = Library { isa: binary.elf.isa, functions, call_sites, ..base_library };
                binary.annotate_frames(&mut library, with_lines);
                binary.annotate_aliases(&mut library);
                library
            }
            LibraryCode::SymbolsOnly { symbols, .. } => {
                let call_sites = build_symbol_call_sites(symbols, &addresses.call_sites);
                Library { functions: build_symbol_functions(symbols, addresses), call_sites, ..base_library }
            }
            LibraryCode::Generated { symbols, snapshot } => {
                let isa = Isa::HOST.filter(|_| !snapshot.is_empty());
                let functions = isa.map_or_else(
                    || build_symbol_functions(symbols, addresses),
                    |isa| build_generated_functions(isa, symbols, snapshot, addresses),
                );
                Library {
                    isa,
                    functions,
                    call_sites: build_symbol_call_sites(symbols, &addresses.call_sites),
                    ..base_library
                }
            }
        }
    };
    resolved.par_iter().zip(addresses).zip(plans).map(library).collect()
}

impl LibraryAddresses {
    fn list_sampled_addresses(&self) -> Vec<u64> {
        self.samples.iter().map(|&(addr, _)| addr).collect()
    }
}

fn plan_listings<'s>(code: &LibraryCode, addresses: &'s LibraryAddresses) -> Vec<ListingPlan<'s>> {
    let LibraryCode::File(binary) = code else { return Vec::new() };
    let plan = |range| ListingPlan {
        samples: slice_by_key_range(&addresses.samples, &range, |sample| sample.0),
        range,
        window: None,
    };
    binary.find_function_ranges(&addresses.list_sampled_addresses()).into_iter().map(plan).collect()
}

fn allocate_budget(plans: &mut [Vec<ListingPlan>]) {
    let count = |plan: &ListingPlan| plan.samples.iter().map(|&(_, count)| u128::from(count)).sum::<u128>();
    let mut plans: Vec<(u128, &mut ListingPlan)> = plans.iter_mut().flatten().map(|plan| (count(plan), plan)).collect();
    plans.sort_by_key(|&(count, _)| !count);
    let total: u128 = plans.iter().map(|(count, _)| count).sum();
    let (mut bytes, mut window_count) = (0, 0);
    for (count, plan) in plans {
        let len = plan.range.end - plan.range.start;
        if len <= FULL_LISTING_BUDGET.saturating_sub(bytes)
            || count * 100 >= total.max(1) && len <= MAX_FULL_FUNCTION_BYTES
        {
            bytes += len;
        } else {
            plan.window = Some(if window_count < MAX_WIDE_WINDOWS { WIDE_WINDOW } else { NARROW_WINDOW });
            window_count += plan.samples.len();
        }
    }
}

/// Predicts, during the run, what `allocate_budget` will select.
#[derive(Default)]
pub struct ListingPredictor {
    full_listing_bytes: u64,
    instruction_count: usize,
}

impl ListingPredictor {
    pub fn prepare_address(&mut self, binary: &Binary, addr: u64, with_lines: bool) {
        let select = |PartialFunction { layout, prepare_count: visits, .. }: &PartialFunction| {
            if self.instruction_count > MAX_PREPARED_INSTRUCTIONS {
                return Vec::new();
            }
            let len = layout.bounds.end - layout.bounds.start;
            let fits = len <= FULL_LISTING_BUDGET.saturating_sub(self.full_listing_bytes);
            self.full_listing_bytes += if fits { len } else { 0 };
            let is_full = fits || *visits >= MIN_HOT_ADDRESSES && len <= FULL_LISTING_BUDGET;
            select_instructions(layout, &[(addr, 1)], (!is_full).then_some(WIDE_WINDOW))
        };
        self.instruction_count += binary.prepare_address(addr, with_lines, select);
    }
}

fn build_function(binary: &Binary, plan: &ListingPlan, starts: &[u64]) -> Function {
    let starts = slice_by_key_range(starts, &plan.range, |&addr| addr);
    binary.disassemble_function(plan.range.clone(), starts, |layout| {
        select_instructions(layout, plan.samples, plan.window)
    })
}

/// Returns the sorted indexes of the stored instructions: all of them, or a `window` around each sample.
fn select_instructions(layout: &FunctionLayout, samples: &[(u64, u64)], window: Option<Window>) -> Vec<usize> {
    let Some(window) = window else { return (0..layout.instruction_count()).collect() };
    let mut ranges = Vec::new();
    for index in samples.iter().filter_map(|&(addr, _)| layout.find_index(addr)) {
        let first = index.saturating_sub(window.before).max(layout.find_fallthrough_start_across_calls(index));
        ranges.push(first..layout.instruction_count().min(index + window.after + 1));
        let branches = layout.find_branches_to(layout.find_fallthrough_start(index).max(first)..index + 1);
        ranges.extend(branches.map(|branch| branch.saturating_sub(window.before_branch)..branch + 1));
    }
    ranges.sort_unstable_by_key(|range| range.start);
    let mut covered_end = 0;
    let trim_overlap = |range: Range<usize>| {
        let start = range.start.max(covered_end);
        covered_end = covered_end.max(range.end);
        start..range.end
    };
    ranges.into_iter().flat_map(trim_overlap).collect()
}

fn format_symbol_name(symbols: &Symbols, start: u64) -> String {
    symbols.find_name(start).map_or_else(|| names::format_unnamed_function(start), names::format_symbol)
}

fn build_symbol_call_sites(symbols: &Symbols, addresses: &[u64]) -> Vec<CallSite> {
    let list_sites = |range: Range<u64>| {
        let addresses = slice_by_key_range(addresses, &range, |&address| address);
        CallSite::list_in_function(&format_symbol_name(symbols, range.start), range.start, addresses)
    };
    find_symbol_ranges(symbols, addresses).into_iter().flat_map(list_sites).collect()
}

fn build_symbol_functions(symbols: &Symbols, addresses: &LibraryAddresses) -> Vec<Function> {
    let function = |Range { start, end }| Function {
        name: format_symbol_name(symbols, start),
        start,
        end,
        instructions: Vec::new(),
    };
    find_symbol_ranges(symbols, &addresses.list_sampled_addresses()).into_iter().map(function).collect()
}

/// Generated code can contain inline data, so only reachable instructions are stored.
fn build_generated_functions(
    isa: Isa,
    symbols: &Symbols,
    snapshot: &MemorySnapshot,
    addresses: &LibraryAddresses,
) -> Vec<Function> {
    let mut functions = build_symbol_functions(symbols, addresses);
    functions.par_iter_mut().for_each(|function| {
        let range = function.start..function.end;
        let entry_points =
            [slice_by_key_range(&addresses.instruction_starts, &range, |&addr| addr), &[range.start]].concat();
        function.instructions = snapshot.disassemble_reachable(isa, &entry_points, range);
    });
    let mut gaps: Vec<_> =
        addresses.samples.iter().filter_map(|&(addr, _)| symbols.find_symbol_range(addr).err()).collect();
    gaps.dedup();
    for gap in gaps {
        let code = snapshot.disassemble_reachable(
            isa,
            slice_by_key_range(&addresses.instruction_starts, &gap, |&addr| addr),
            gap,
        );
        // Code without symbols is split into functions at gaps of more than 64 bytes.
        for run in code.chunk_by(|before, after| after.address - before.address <= 64) {
            let (start, last) = (run[0].address, &run[run.len() - 1]);
            let end = last.address + last.bytes.len() as u64;
            if !slice_by_key_range(&addresses.samples, &(start..end), |sample| sample.0).is_empty() {
                functions.push(Function {
                    name: names::format_unnamed_function(start),
                    start,
                    end,
                    instructions: run.into(),
                });
            }
        }
    }
    functions.sort_by_key(|function| function.start);
    functions
}
