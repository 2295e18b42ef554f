//! The advice for a diagnosis: the fix that suits its kind and its evidence.

use super::explanation::format_location;
use crate::attribution::{AccessMetrics, AccessOrder, ChainLink, Diagnosis, MemorySource, Metrics, StallKind};
use crate::isa::OperationClass;

/// Below this mispredict rate a branch mostly goes one way, and branchless code would execute both sides for little gain.
const MIN_BRANCHLESS_RATE: f32 = 0.1;

/// The fix for `diagnosis`, as a lowercase imperative phrase.
pub fn suggest_fix(diagnosis: &Diagnosis) -> String {
    match (diagnosis.kind, diagnosis.metrics()) {
        (_, Metrics::Access(access)) => suggest_access_fix(access),
        (_, Metrics::Block { .. }) => "copy or clear fewer bytes: pass a reference, or reuse the buffer".into(),
        (_, &Metrics::Conflict { stride: Some(stride), line_size, .. }) => {
            format!("pad the row from {stride} to {} bytes", stride.saturating_add(line_size))
        }
        (_, Metrics::Split { size, .. }) => format!("align the data to {size} bytes"),
        (StallKind::Forward, Metrics::Forward { size, store: Some(store) }) => format!(
            "build the value in a register, or make the store at {} write all {size} bytes at once",
            format_location(store)
        ),
        (StallKind::FalseSharing, Metrics::Sharing { line_size, .. }) => {
            format!("give each thread's data its own cache line: align it to {line_size} bytes")
        }
        (StallKind::Direction, &Metrics::Mispredict { rate, .. }) if rate < MIN_BRANCHLESS_RATE => {
            "group similar inputs, or give the loop a fixed trip count; branchless code can be slower at this rate"
                .into()
        }
        (_, Metrics::Chain { link, .. }) => suggest_chain_fix(*link).into(),
        (_, Metrics::Operation { class, .. }) => suggest_operation_fix(*class).into(),
        (_, Metrics::Throughput { is_packed: true, .. }) => "do less work; it already uses vector instructions".into(),
        (_, Metrics::Peak { .. }) => "remove it as an experiment, to see whether the time goes or only moves".into(),
        (_, Metrics::Slowdown { .. }) => {
            "look for a microcoded instruction or 4 KiB aliasing here, or record with hardware counters".into()
        }
        (kind, _) => suggest_kind_fix(kind).into(),
    }
}

fn suggest_access_fix(access: &AccessMetrics) -> String {
    match access.order {
        AccessOrder::Strided(stride) => {
            return format!("each access skips {stride} bytes: swap or tile the loops, or store this field in its own array");
        }
        AccessOrder::Sequential => "move fewer bytes: use smaller elements, or merge passes over cache-sized blocks",
        _ if access.source == Some(MemorySource::L2) => "shrink the hot data to fit L1, or process it in blocks",
        AccessOrder::Random if access.is_serial => {
            "each miss waits alone: prefetch or interleave several lookups, or store the nodes contiguously in visiting order"
        }
        AccessOrder::Random => "the misses already overlap: shrink the data, or sort or partition the accesses by address",
        AccessOrder::Unknown => suggest_kind_fix(StallKind::Miss),
    }
    .into()
}

fn suggest_chain_fix(link: ChainLink) -> &'static str {
    match link {
        ChainLink::Float => "split the chain with several accumulators; the compiler may not reorder floating point",
        ChainLink::Load => "each load needs the one before: interleave independent walks, or index an array",
        ChainLink::Memory => "the value passes through memory: keep it in a local variable, or use several copies",
        ChainLink::Integer => "shorten the chain: take more input per step, or interleave independent chains",
    }
}

fn suggest_operation_fix(class: OperationClass) -> &'static str {
    match class {
        OperationClass::Div => "make the divisor a constant or a power of two, or multiply by a precomputed reciprocal",
        OperationClass::FloatDiv => "multiply by a precomputed reciprocal, compare squares, or vectorize the loop",
        OperationClass::Atomic | OperationClass::Fence => suggest_kind_fix(StallKind::Atomic),
        OperationClass::Spin => "block on a condition variable or a futex instead of spinning",
        OperationClass::SystemCall => suggest_kind_fix(StallKind::Syscall),
        _ => suggest_kind_fix(StallKind::Serialize),
    }
}

fn suggest_kind_fix(kind: StallKind) -> &'static str {
    match kind {
        StallKind::Miss => "shrink the data, visit it in order, or overlap the loads",
        StallKind::Bandwidth => "move fewer bytes, or merge passes over the data",
        StallKind::Conflict => "offset the arrays from each other by one cache line each",
        StallKind::Tlb => "back the data with huge pages (madvise MADV_HUGEPAGE), or pack it into fewer pages",
        StallKind::Split => "align the data to the size of the access",
        StallKind::Forward => "build the value in a register, or load it with the width that stored it",
        StallKind::Sharing => "keep a copy per thread and combine them at the end, or update it in batches",
        StallKind::FalseSharing => "give each thread's data its own cache line",
        StallKind::Atomic => {
            "take it out of the loop: use thread-local state, batch the updates, or weaken the ordering"
        }
        StallKind::Direction => "make the choice branchless, or sort or group the data",
        StallKind::Target => "group the items by type or opcode, so that successive targets repeat",
        StallKind::Return => "replace the deep recursion with a loop and an explicit stack",
        StallKind::Chain => "split the chain, as with several accumulators",
        StallKind::Divide => "multiply by a precomputed reciprocal",
        StallKind::Denormal => "flush denormals to zero (FTZ and DAZ), or clamp tiny values to 0",
        StallKind::Serialize => "execute it less often: read the clock once per batch, or cache the result",
        StallKind::Fetch => "shrink the hot code: inline and unroll less, or use PGO",
        StallKind::Fault => "reuse the buffer instead of allocating fresh pages, or use huge pages",
        StallKind::Syscall => "batch small system calls; large ones cost by the byte, so pass less data or use mmap",
        StallKind::Throughput => "do less work, or do it with vector instructions",
        StallKind::Unknown => "record a longer run; corewait doctor shows whether traces work",
    }
}
