//! The kind and the metrics of a memory stall.

use super::diagnosis::{AccessMetrics, AccessOrder, MemorySource, Metrics, RelatedInstruction};
use super::graph::{Access, Graph, Node, compute_fraction};
use super::loops;
use crate::isa::OperationClass;
use crate::recording::{CodeAddress, InstructionStatistics, StallKind};

/// The kind and metrics of the access at `index`, and the fraction of its memory stall that is of that kind. The loop
/// of an untraced access is analysed only if it `is_hot`.
pub fn classify_access(graph: &Graph, index: usize, is_hot: bool) -> (StallKind, Metrics, f32) {
    let (node, memory) = (&graph.nodes[index], &graph.parameters().memory);
    let statistics = node.statistics.copied().unwrap_or_default();
    // If the model has next to no stall here, the samples come from a miss that the traces did not show.
    let is_modelled = statistics.memory_stall_cycles >= statistics.execution_cycles;
    let (kind, fraction) = match statistics.find_memory_kind() {
        (kind, _)
            if !is_modelled
                && !matches!(kind, StallKind::Miss | StallKind::Bandwidth)
                && !node.is_atomic()
                && statistics.footprint > memory.caches[1].size =>
        {
            (StallKind::Miss, 1.0)
        }
        (StallKind::Tlb, _) if statistics.page_count <= memory.tlb_entries[0] => (StallKind::Miss, 1.0),
        (StallKind::Miss, _) if node.is_atomic() && statistics.misses == 0 => (StallKind::Atomic, 1.0),
        (StallKind::Miss, _) if node.op == OperationClass::Block => (StallKind::Bandwidth, 1.0),
        (StallKind::Miss, _) if is_hot && node.traced_count() == 0 && loops::is_strided(graph, index) => {
            (StallKind::Bandwidth, 1.0)
        }
        found => found,
    };
    let metrics = match kind {
        StallKind::Atomic => Metrics::Operation { class: node.op, cycles: graph.get_operation_cost(index).latency },
        StallKind::Conflict => {
            let level = usize::from(statistics.misses > statistics.l1_misses / 2);
            let (cache, line_size) = (memory.caches[level], memory.line_size.max(1));
            let total_set_count = (cache.size / line_size / cache.ways.max(1)).max(1);
            // Beyond the page size, physical addresses spread the lines over the sets.
            let period = 1u64 << statistics.stride.trailing_zeros().min(memory.page_size.trailing_zeros()).min(63);
            let stride = (statistics.stride > 0 && period >= 4 * line_size).then_some(statistics.stride);
            let set_count = (total_set_count / (period / line_size).max(1)).max(1);
            Metrics::Conflict { stride, set_count, total_set_count, level: level as u8 + 1, line_size }
        }
        StallKind::Tlb => Metrics::Tlb {
            page_count: statistics.page_count,
            page_size: memory.page_size,
            entry_count: memory.tlb_entries[usize::from(statistics.page_count > memory.tlb_entries[1])],
        },
        StallKind::Split => Metrics::Split {
            size: graph.effects(index).access_size,
            crosses_page: statistics.page_splits > statistics.splits / 4,
            rate: compute_fraction(statistics.splits, statistics.executions),
        },
        StallKind::Forward => {
            Metrics::Forward { size: graph.effects(index).access_size, store: find_interfering_store(graph, node) }
        }
        StallKind::Sharing | StallKind::FalseSharing if node.has_kind_statistics() => Metrics::Sharing {
            offset: statistics.line_offset,
            peer_offset: statistics.peer_line_offset,
            line_size: memory.line_size,
            store: find_interfering_store(graph, node),
        },
        StallKind::Sharing => Metrics::None,
        _ if statistics.l1_misses.max(statistics.misses) == 0 && statistics.footprint <= memory.caches[0].size => {
            Metrics::None
        }
        _ if node.op == OperationClass::Block => Metrics::Block { footprint: statistics.footprint },
        _ => Metrics::Access(describe_misses(graph, node, &statistics, kind)),
    };
    match metrics {
        // The load waits for the atomic to complete, so the atomic is what to remove.
        Metrics::Forward { store: Some(ref store), .. } if store.is_atomic => (StallKind::Atomic, metrics, fraction),
        _ => (kind, metrics, fraction),
    }
}

fn describe_misses(graph: &Graph, node: &Node, statistics: &InstructionStatistics, kind: StallKind) -> AccessMetrics {
    let memory = &graph.parameters().memory;
    let miss_count = statistics.l1_misses.max(statistics.misses);
    let levels = [
        (MemorySource::L2, miss_count - statistics.misses, memory.caches[1].latency),
        (MemorySource::LastLevel, statistics.misses.saturating_sub(statistics.dram_accesses), memory.caches[2].latency),
        (MemorySource::Dram, statistics.dram_accesses, memory.dram_latency),
    ];
    let [l2, last_level, dram] = levels.map(|(source, count, latency)| (source, count, count as f32 * latency));
    let (source, source_count, _) = [last_level, dram]
        .into_iter()
        .fold(l2, |costliest, level| if level.2 > costliest.2 { level } else { costliest });
    let order = match statistics.stride {
        stride if statistics.is_strided() && stride > memory.line_size => AccessOrder::Strided(stride),
        _ if kind == StallKind::Bandwidth || statistics.is_strided() => AccessOrder::Sequential,
        _ if miss_count == 0 => AccessOrder::Unknown,
        _ => AccessOrder::Random,
    };
    AccessMetrics {
        is_store: node.access == Access::Store,
        footprint: statistics.footprint,
        order,
        source: (node.has_kind_statistics() && miss_count > 0).then_some(source),
        miss_rate: compute_fraction(source_count, statistics.executions),
        is_serial: statistics.memory_stall_cycles as f32 > (l2.2 + last_level.2 + dram.2) / 2.0,
    }
}

/// The store that most often kept `node` waiting: one that could not forward, or another thread's.
fn find_interfering_store(graph: &Graph, node: &Node) -> Option<Box<RelatedInstruction>> {
    let (address, context) = (node.code_address(), graph.context);
    let entries = context.trace_statistics.interferences.range((address, CodeAddress::default())..);
    let (&(_, store), _) = entries.take_while(|((from, _), _)| *from == address).max_by_key(|&(_, count)| count)?;
    let library = context.recording.libraries.get(store.library as usize)?;
    let instruction = library.find_instruction(store.address)?;
    let decoded = library.isa?.decode(instruction);
    // The outermost frame is in the function's own source file, rather than in an inlined library.
    let frame = library.iter_frames(instruction).last().filter(|frame| frame.line > 0);
    Some(Box::new(RelatedInstruction {
        address: store.address,
        text: instruction.text.to_string(),
        access_size: decoded.access_size,
        is_atomic: decoded.class == OperationClass::Atomic,
        source_line: frame.map(|frame| (frame.file.clone(), frame.line)),
    }))
}
