//! Per-instruction statistics from traces and sampled registers. They contain no data address or data value.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::CodeAddress;
use super::stall_kind::StallKind;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceStatistics {
    pub instructions: BTreeMap<CodeAddress, InstructionStatistics>,
    /// The count of each control transfer by a return, indirect jump or indirect call. Weighted like
    /// `InstructionStatistics::executions`.
    pub edges: BTreeMap<(CodeAddress, CodeAddress), u64>,
    /// The count of the times that an access waited for a store: one that could not forward, or another thread's.
    pub interferences: BTreeMap<(CodeAddress, CodeAddress), u64>,
}

/// Each trace represents an equal share of the run's time and is weighted accordingly. Only ratios of weighted values
/// are meaningful, within an instruction or between instructions; all weighted values are additive. The serde names are
/// the column names of evidence.tsv and must not change: a missing column reads as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InstructionStatistics {
    /// Executions traced, unweighted.
    #[serde(rename = "seen")]
    pub traced_count: u64,
    /// Samples whose registers gave the instruction's data address, unweighted.
    #[serde(rename = "sampled")]
    pub sampled_count: u64,
    /// The size in bytes of the accessed address range, rounded by `round_footprint`.
    pub footprint: u64,
    #[serde(rename = "runs")]
    pub executions: u64,
    pub taken: u64,
    pub mispredicts: u64,
    /// The mispredicts in which the branch was taken.
    pub mispredicts_taken: u64,
    /// Accesses that missed the L1 and L2 caches.
    pub misses: u64,
    /// The misses that a prefetcher could predict.
    #[serde(rename = "streamed")]
    pub prefetchable_misses: u64,
    /// The misses on a cache line that another thread writes repeatedly.
    #[serde(rename = "shared")]
    pub sharing_misses: u64,
    /// Simulated cycles of the instruction's own execution.
    #[serde(rename = "busy")]
    pub execution_cycles: u64,
    /// Simulated cycles spent waiting for a dependency chain while next to retire.
    #[serde(rename = "waiting")]
    pub dependency_stall_cycles: u64,
    /// Simulated cycles of the instruction's latency, if it is part of such a chain.
    #[serde(rename = "link")]
    pub chain_latency_cycles: u64,
    /// The cycles between consecutive executions, multiplied by `chain_latency_cycles`.
    #[serde(rename = "lap")]
    pub weighted_iteration_cycles: u64,
    /// Simulated cycles lost to mispredicts.
    #[serde(rename = "branch")]
    pub mispredict_cycles: u64,
    /// Simulated cycles lost to memory events of all kinds.
    #[serde(rename = "mem")]
    pub memory_stall_cycles: u64,
    /// Simulated cycles of other work that executed while the instruction's misses blocked retirement.
    #[serde(rename = "covered")]
    pub overlapped_cycles: u64,
    /// Simulated cycles lost to instruction fetch.
    #[serde(rename = "fe")]
    pub frontend_stall_cycles: u64,
    /// The traces that executed it, unweighted. 0 in a recording that predates the following columns.
    #[serde(rename = "traces")]
    pub trace_count: u64,
    /// Executions whose branch outcome or address depended on a value that the trace did not know.
    pub unknown_outcomes: u64,
    pub l1_misses: u64,
    pub dram_accesses: u64,
    /// Accesses that advanced by `stride`.
    pub strided_accesses: u64,
    /// Accesses that crossed a cache line, and those of them that crossed a page.
    pub splits: u64,
    pub page_splits: u64,
    /// Executions that needed a denormal assist.
    pub assists: u64,
    /// Simulated cycles lost to its division, serialization or assists.
    pub slow_operation_cycles: u64,
    /// The parts of `memory_stall_cycles` by kind. The rest are misses.
    pub bandwidth_cycles: u64,
    pub conflict_cycles: u64,
    pub tlb_cycles: u64,
    pub split_cycles: u64,
    pub forwarding_cycles: u64,
    pub sharing_cycles: u64,
    pub false_sharing_cycles: u64,
    pub atomic_cycles: u64,
    /// The usual distance in bytes between its successive addresses, or their common spacing; 0 for none.
    pub stride: u64,
    /// The pages of its data, rounded by `round_footprint`.
    pub page_count: u64,
    /// The offsets in a contended cache line of its access and of the other thread's store.
    pub line_offset: u64,
    pub peer_line_offset: u64,
    /// For the backward branch of a loop: the main event's count between samples, and the iterations in that time.
    pub measured_cost: u64,
    pub measured_iterations: u64,
    /// The part of `traced_count` from traces that did not pause the thread, and so may have read later data.
    pub unpaused_count: u64,
}

impl InstructionStatistics {
    /// Rounds `bytes` down to five significant bits, so that a footprint reveals no exact distance between two addresses.
    pub fn round_footprint(bytes: u64) -> u64 {
        let dropped_bits = bytes.checked_ilog2().unwrap_or(0).saturating_sub(4);
        // A power of two stays one although its last element is seldom accessed.
        bytes.saturating_add(bytes >> 9) >> dropped_bits << dropped_bits
    }

    /// Whether traces saw enough accesses to give a better footprint than sampled registers, which show only its range.
    pub fn has_traced_footprint(&self) -> bool {
        self.traced_count >= 1000
    }

    pub fn is_strided(&self) -> bool {
        self.strided_accesses > self.executions / 2
    }

    /// The kind with the most memory stall cycles, and the fraction of those cycles that its fix would remove.
    pub fn find_memory_kind(&self) -> (StallKind, f32) {
        if self.trace_count == 0 {
            let kinds = [(StallKind::Sharing, self.sharing_misses), (StallKind::Bandwidth, self.prefetchable_misses)];
            return (
                kinds.iter().find(|(_, count)| *count > self.misses / 2).map_or(StallKind::Miss, |&(kind, _)| kind),
                1.0,
            );
        }
        let parts = { *self }.list_memory_cycles_mut().map(|(kind, cycles)| (kind, *cycles));
        let miss_cycles = parts.iter().fold(self.memory_stall_cycles, |rest, &(_, cycles)| rest.saturating_sub(cycles));
        // Data that comes from DRAM would be slow with any page size.
        let is_tlb_secondary = self.dram_accesses > self.l1_misses / 4;
        let is_contended = self.sharing_cycles.max(self.false_sharing_cycles) > self.atomic_cycles / 3;
        let candidates = parts.into_iter().filter(|&(kind, _)| match kind {
            StallKind::Tlb => !is_tlb_secondary,
            StallKind::Atomic => !is_contended,
            _ => true,
        });
        let largest = candidates.chain([(StallKind::Miss, miss_cycles)]).max_by_key(|&(_, cycles)| cycles);
        match largest.unwrap_or((StallKind::Miss, 0)) {
            // A smaller or denser working set also removes the other misses and the translations.
            (kind @ (StallKind::Miss | StallKind::Bandwidth | StallKind::Conflict), _) => (kind, 1.0),
            (kind, cycles) => (kind, (cycles as f32 / self.memory_stall_cycles.max(1) as f32).min(1.0)),
        }
    }

    pub fn list_memory_cycles_mut(&mut self) -> [(StallKind, &mut u64); 8] {
        [
            (StallKind::Bandwidth, &mut self.bandwidth_cycles),
            (StallKind::Conflict, &mut self.conflict_cycles),
            (StallKind::Tlb, &mut self.tlb_cycles),
            (StallKind::Split, &mut self.split_cycles),
            (StallKind::Forward, &mut self.forwarding_cycles),
            (StallKind::Sharing, &mut self.sharing_cycles),
            (StallKind::FalseSharing, &mut self.false_sharing_cycles),
            (StallKind::Atomic, &mut self.atomic_cycles),
        ]
    }

    pub fn list_weighted_values_mut(&mut self) -> [&mut u64; 31] {
        [
            &mut self.executions,
            &mut self.taken,
            &mut self.mispredicts,
            &mut self.mispredicts_taken,
            &mut self.misses,
            &mut self.prefetchable_misses,
            &mut self.sharing_misses,
            &mut self.execution_cycles,
            &mut self.dependency_stall_cycles,
            &mut self.chain_latency_cycles,
            &mut self.weighted_iteration_cycles,
            &mut self.mispredict_cycles,
            &mut self.memory_stall_cycles,
            &mut self.overlapped_cycles,
            &mut self.frontend_stall_cycles,
            &mut self.unknown_outcomes,
            &mut self.l1_misses,
            &mut self.dram_accesses,
            &mut self.strided_accesses,
            &mut self.splits,
            &mut self.page_splits,
            &mut self.assists,
            &mut self.slow_operation_cycles,
            &mut self.bandwidth_cycles,
            &mut self.conflict_cycles,
            &mut self.tlb_cycles,
            &mut self.split_cycles,
            &mut self.forwarding_cycles,
            &mut self.sharing_cycles,
            &mut self.false_sharing_cycles,
            &mut self.atomic_cycles,
        ]
    }

    pub fn add(&mut self, other: &InstructionStatistics) {
        for (sum, addend) in self.list_weighted_values_mut().into_iter().zip({ *other }.list_weighted_values_mut()) {
            *sum = sum.saturating_add(*addend);
        }
        for (sum, addend) in [
            (&mut self.traced_count, other.traced_count),
            (&mut self.unpaused_count, other.unpaused_count),
            (&mut self.sampled_count, other.sampled_count),
            (&mut self.trace_count, other.trace_count),
            (&mut self.measured_cost, other.measured_cost),
            (&mut self.measured_iterations, other.measured_iterations),
        ] {
            *sum = sum.saturating_add(addend);
        }
        self.footprint = self.footprint.max(other.footprint);
        self.page_count = self.page_count.max(other.page_count);
        self.stride = self.stride.max(other.stride);
        (self.line_offset, self.peer_line_offset) =
            (self.line_offset, self.peer_line_offset).max((other.line_offset, other.peer_line_offset));
    }
}

impl TraceStatistics {
    /// Adds `other`, mapping its addresses through `translate`. Entries that map to `None` are skipped.
    pub fn add<S: Fn(CodeAddress) -> Option<CodeAddress>>(&mut self, other: &TraceStatistics, translate: S) {
        for (&code_address, statistics) in &other.instructions {
            if let Some(code_address) = translate(code_address) {
                self.instructions.entry(code_address).or_default().add(statistics);
            }
        }
        for (sums, counts) in [(&mut self.edges, &other.edges), (&mut self.interferences, &other.interferences)] {
            for (&(from, to), &count) in counts {
                if let Some(edge) = translate(from).zip(translate(to)) {
                    let sum = sums.entry(edge).or_default();
                    *sum = sum.saturating_add(count);
                }
            }
        }
    }
}

/// The greatest common divisor, by which a stride is recovered from differences. 0 is the identity.
pub fn compute_gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { compute_gcd(b, a % b) }
}
