//! The data model of a recording: enough to analyse a run on any machine, without the profiled binaries. Every string
//! in it is already escaped (see `text::escape_unprintable`).

mod aggregates;
mod aliases;
mod build_identity;
mod call_sites;
mod coverage;
mod data;
mod heap;
mod instrumentation;
mod kernel_time;
mod merge;
mod metadata;
mod origin;
mod sample_table;
mod selection;
mod stack_table;
mod stall_kind;
mod thread_selection;
mod timeline;
mod trace_statistics;

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};

pub use aggregates::AGGREGATE_ADDRESSES;
pub use call_sites::{CallSite, ResolvedFrame};
pub use coverage::{Coverage, LineCoverage};
pub use data::{DataNames, DataReference, FieldLayout};
pub use heap::{HeapCounts, HeapMeasure, HeapProfile};
pub use instrumentation::Instrumentation;
pub use kernel_time::align_kernel_time;
pub use merge::RecordingMerger;
pub use metadata::{Caveat, CompletionState, CounterStatistics, EventDescriptor, RecordingMetadata, RunTotals, Unit};
pub use origin::{CodeOrigin, is_standard_name};
pub use sample_table::{ExecutionMode, KernelEntry, PhaseId, SampleKey, SampleTable, ThreadId, ThreadInfo, WaitReason};
pub use stack_table::{StackId, StackNode, StackTable};
pub use stall_kind::{Cause, StallKind};
pub use timeline::{TimeSlice, Timeline};
pub use trace_statistics::{InstructionStatistics, TraceStatistics, compute_gcd};

pub use crate::cpu::EventRole;
use crate::isa::{Instruction, Isa};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub metadata: RecordingMetadata,
    pub counters: CounterStatistics,
    /// The raw counter output, from which `counters` is derived.
    pub raw_counter_output: String,
    pub libraries: Vec<Library>,
    /// The digest of each source file at recording time, keyed by `Frame::file`.
    pub source_digests: BTreeMap<String, String>,
    /// The directory of `--source-dir`, in which reports look for source files. It is never stored.
    pub source_directory: Option<std::path::PathBuf>,
    /// Has no rows if only `samples` is known; `iter_rows` covers both cases.
    pub sample_table: SampleTable,
    /// The user-mode rows of `sample_table`, summed by address over all runs. Sorted, without duplicates.
    pub samples: Vec<(CodeAddress, SampleCounts)>,
    /// The subset of `samples` that the hardware marked as precise, in the same order.
    pub precise_samples: Vec<(CodeAddress, SampleCounts)>,
    /// Keyed by phase name; "" is outside any phase.
    pub trace_statistics: BTreeMap<String, TraceStatistics>,
    /// `None` without `--heap`, and for a phase or a selection of threads.
    pub heap: Option<HeapProfile>,
    /// Empty without `--coverage`, and for a phase or a selection of threads.
    pub coverage: Coverage,
    pub caveats: Vec<Caveat>,
    /// One entry for each run in `samples`. Never empty. The totals cover all libraries, whichever is selected.
    pub runs: Vec<RunTotals>,
    /// Empty if unknown or not loaded.
    pub timeline: Timeline,
}

/// A binary file, or a pseudo-library for code without one: `[kernel]`, `[vdso]`, `//anon`, `[unknown]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Library {
    /// Its path. Unique in a recording.
    pub name: String,
    /// The build id in hex, or else a hash of the file.
    pub build_id: Option<String>,
    pub isa: Option<Isa>,
    /// The sampled functions, sorted by address and not overlapping.
    pub functions: Vec<Function>,
    /// Sorted by address, without duplicates.
    pub call_sites: Vec<CallSite>,
    pub frames: Vec<Frame>,
    /// The other names of each function that has some, keyed by its name.
    pub aliases: BTreeMap<String, Vec<String>>,
    pub data: DataNames,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// Demangled. Names can repeat.
    pub name: String,
    pub start: u64,
    pub end: u64,
    /// Sorted by address. Empty if the code was unavailable; a cold function of a large recording has only the address
    /// ranges around its samples.
    pub instructions: Vec<Instruction>,
}

/// A source position, and the position that it was inlined into.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: std::sync::Arc<str>,
    pub file: std::sync::Arc<str>,
    pub line: u32,
    /// An earlier frame of the same library.
    pub caller: Option<u32>,
}

/// An address in one of a recording's libraries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CodeAddress {
    pub library: u32,
    pub address: u64,
}

/// Samples times period, for each role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleCounts(pub [u64; 4]);

impl Index<EventRole> for SampleCounts {
    type Output = u64;
    fn index(&self, role: EventRole) -> &u64 {
        &self.0[role as usize]
    }
}

impl IndexMut<EventRole> for SampleCounts {
    fn index_mut(&mut self, role: EventRole) -> &mut u64 {
        &mut self.0[role as usize]
    }
}

impl AddAssign for SampleCounts {
    fn add_assign(&mut self, other: SampleCounts) {
        for (count, addend) in self.0.iter_mut().zip(other.0) {
            *count = count.saturating_add(addend);
        }
    }
}

impl Library {
    pub fn file_name(&self) -> &str {
        file_name(&self.name)
    }

    /// Whether this is a pseudo-library, which has no file.
    pub fn is_pseudo(&self) -> bool {
        self.name.starts_with('[') || self.name.starts_with("//")
    }

    /// The index of the function that contains `address`.
    pub fn find_function_index(&self, address: u64) -> Option<usize> {
        let index = self.functions.partition_point(|function| function.start <= address).checked_sub(1)?;
        (address < self.functions[index].end).then_some(index)
    }

    /// The frame indexes of all instructions and call sites.
    pub fn frame_indexes_mut(&mut self) -> impl Iterator<Item = &mut Option<u32>> {
        let instructions = self.functions.iter_mut().flat_map(|function| &mut function.instructions);
        instructions
            .map(|instruction| &mut instruction.frame)
            .chain(self.call_sites.iter_mut().map(|site| &mut site.frame))
    }

    /// The instruction's source frames, innermost first.
    pub fn iter_frames(&self, instruction: &Instruction) -> impl Iterator<Item = &Frame> {
        let frame = |index: Option<u32>| self.frames.get(index? as usize);
        std::iter::successors(frame(instruction.frame), move |inner| frame(inner.caller))
    }
}

impl Recording {
    /// The rows of `sample_table`, or rows without threads and stacks if the recording has only `samples`.
    pub fn iter_rows(&self) -> impl Iterator<Item = (SampleKey, u64)> {
        let samples = if self.sample_table.rows.is_empty() { &self.samples[..] } else { &[] };
        self.sample_table.rows.iter().copied().chain(sample_table::convert_to_rows(samples))
    }

    /// The sum of all user-mode samples.
    pub fn total_counts(&self) -> SampleCounts {
        sum_counts(&self.samples)
    }

    /// The sampled libraries, by index, with the main event's count in each. Hottest first.
    pub fn library_totals(&self) -> Vec<(usize, u64)> {
        let by_library = self.samples.chunk_by(|a, b| a.0.library == b.0.library);
        let mut totals: Vec<_> =
            by_library.map(|group| (group[0].0.library as usize, sum_counts(group)[EventRole::Main])).collect();
        totals.sort_by_key(|&(_, total)| std::cmp::Reverse(total));
        totals
    }

    /// Every sample list: `samples`, `precise_samples` and that of each time slice.
    fn sample_lists_mut(&mut self) -> impl Iterator<Item = &mut Vec<(CodeAddress, SampleCounts)>> {
        let slices = self.timeline.slices.iter_mut().map(|slice| &mut slice.samples);
        [&mut self.samples, &mut self.precise_samples].into_iter().chain(slices)
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub fn sum_counts(samples: &[(CodeAddress, SampleCounts)]) -> SampleCounts {
    let mut total = SampleCounts::default();
    samples.iter().for_each(|&(_, counts)| total += counts);
    total
}

/// The counts at `address` in the sorted `samples`.
pub fn find_counts(samples: &[(CodeAddress, SampleCounts)], address: CodeAddress) -> Option<SampleCounts> {
    Some(samples[samples.binary_search_by_key(&address, |sample| sample.0).ok()?].1)
}

/// Sorts `samples` by address and sums the counts of equal addresses.
pub fn sort_and_merge_samples(samples: &mut Vec<(CodeAddress, SampleCounts)>) {
    samples.sort_unstable_by_key(|&(code_address, _)| code_address);
    samples.dedup_by(|current, previous| {
        let is_duplicate = current.0 == previous.0;
        if is_duplicate {
            previous.1 += current.1;
        }
        is_duplicate
    });
}

/// Sorts `functions` and merges those that overlap. The result is independent of the input order.
pub fn sort_and_merge_functions(functions: &mut Vec<Function>) {
    functions.sort_by(|a, b| (a.start, a.end, &a.name).cmp(&(b.start, b.end, &b.name)));
    let mut merged_starts = Vec::new();
    functions.dedup_by(|current, previous| {
        let overlaps = current.start < previous.end || current.start == previous.start;
        if overlaps && (previous.end, &previous.instructions) != (current.end, &current.instructions) {
            previous.end = previous.end.max(current.end);
            previous.instructions.append(&mut current.instructions);
            merged_starts.push(previous.start);
        }
        overlaps
    });
    for function in functions.iter_mut().filter(|function| merged_starts.binary_search(&function.start).is_ok()) {
        sort_and_dedup_instructions(&mut function.instructions);
    }
}

/// Sorts by address. Among duplicates, keeps the instruction that has a frame, then the one that has bytes.
pub fn sort_and_dedup_instructions(instructions: &mut Vec<Instruction>) {
    if !instructions.is_sorted_by(|a, b| a.address < b.address) {
        let sort_key = |instruction: &Instruction| {
            (instruction.address, instruction.frame.is_none(), instruction.bytes.is_empty())
        };
        instructions.sort_by(|a, b| (sort_key(a), &a.text).cmp(&(sort_key(b), &b.text)));
        instructions.dedup_by_key(|instruction| instruction.address);
    }
}
