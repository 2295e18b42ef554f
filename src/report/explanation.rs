//! The `why` sentence of a diagnosis.

use crate::attribution::{
    AccessMetrics, AccessOrder, Cause, Diagnosis, MemorySource, Metrics, RelatedInstruction, StallKind,
};
use crate::isa::OperationClass;
use crate::recording::file_name;
use crate::text::{format_count, format_size};

/// The facts behind `diagnosis`, as one short lowercase phrase.
pub fn explain_diagnosis(diagnosis: &Diagnosis) -> String {
    let evidence = describe_evidence(diagnosis);
    diagnosis.data_name().map(|name| format!("{name}: {evidence}")).unwrap_or(evidence)
}

fn describe_evidence(diagnosis: &Diagnosis) -> String {
    let Some(count) = diagnosis.event_count.map(u64::from) else { return describe_metrics(diagnosis) };
    let label = match diagnosis.kind.cause() {
        Cause::Branch => "mispredicts",
        Cause::Mem => "memory events",
        _ => "fetch events",
    };
    match *diagnosis.metrics() {
        Metrics::None => format!("{} {label}", format_count(count)),
        _ => format!("{} {label}; {}", format_count(count), describe_metrics(diagnosis)),
    }
}

fn describe_metrics(diagnosis: &Diagnosis) -> String {
    let kind = diagnosis.kind;
    match *diagnosis.metrics() {
        Metrics::None => describe_kind(kind).into(),
        Metrics::Uncorrected => {
            let sources =
                ["a miss", "a mispredict", "a chain", "a slow fetch", "work", "the kernel", "an unknown cost"];
            format!("landed behind {}", sources[kind.cause() as usize])
        }
        Metrics::Access(ref access) => describe_access(access),
        Metrics::Block { footprint: 0 } => "copies or fills a block".into(),
        Metrics::Block { footprint } => format!("copies or fills blocks over {}", format_size(footprint)),
        Metrics::Conflict { stride: Some(stride), set_count, total_set_count, level, .. } => {
            format!("a {stride}-byte stride uses {set_count} of the {total_set_count} L{level} sets")
        }
        Metrics::Conflict { level, .. } => format!("evicted from L{level} by other data that maps to the same set"),
        Metrics::Tlb { page_count, page_size, entry_count } => format!(
            "touches {} pages of {}; the TLB holds {}",
            format_count(page_count),
            format_size(page_size),
            format_count(entry_count)
        ),
        Metrics::Split { size, crosses_page, rate } => {
            let boundary = if crosses_page { "page" } else { "cache line" };
            format!("{} of these {size}-byte accesses cross a {boundary}", format_rate(rate))
        }
        Metrics::Forward { size, store: Some(ref store) } => {
            format!("{size}-byte load waits for the {}-byte store at {}", store.access_size, format_location(store))
        }
        Metrics::Forward { size, store: None } => format!("{size}-byte load overlaps part of a recent store"),
        Metrics::Sharing { offset, peer_offset, ref store, .. } => {
            let source = store.as_ref().map(|store| format!(", by `{}` at {}", store.text, format_location(store)));
            let source = source.unwrap_or_default();
            match kind {
                StallKind::Sharing => format!("another thread writes these bytes{source}"),
                _ => format!("uses byte {offset} of a line; another thread writes byte {peer_offset}{source}"),
            }
        }
        Metrics::Mispredict { rate, return_stack_depth } => match kind {
            StallKind::Return => {
                format!("{} mispredict; calls nest deeper than {return_stack_depth}", format_rate(rate))
            }
            StallKind::Target => format!("target unpredictable {} of the time", format_rate(rate)),
            _ => format!("outcome unpredictable {} of the time", format_rate(rate)),
        },
        Metrics::Chain { cycles, ref location, .. } => {
            let length = if cycles > 0 { format!("{cycles}-cycle ") } else { String::new() };
            format!("{length}chain through {}", location.as_deref().unwrap_or("memory"))
        }
        Metrics::Operation { class, cycles } => format!("{} of about {cycles:.0} cycles", describe_operation(class)),
        Metrics::Denormal { rate, cycles } => {
            format!("denormal {} of the time, at about {cycles:.0} cycles each", format_rate(rate))
        }
        Metrics::Fetch { code_size } => format!("fetch misses; over {} of code runs", format_size(code_size)),
        Metrics::Throughput { slowdown: Some(slowdown), .. } => {
            format!("no stall; the loop takes {slowdown:.1} times the modelled time")
        }
        Metrics::Throughput { traced_count, .. } => format!("no stall in {} traced runs", format_count(traced_count)),
        Metrics::Counted => "no stall counted".into(),
        Metrics::Slowdown { factor } => format!("{factor:.0} times slower than modelled"),
        Metrics::Peak { factor } => format!("{factor:.0} times more samples than modelled"),
    }
}

fn describe_access(access: &AccessMetrics) -> String {
    let (verb, size) = (if access.is_store { "writes" } else { "reads" }, format_size(access.footprint));
    let pattern = match access.order {
        AccessOrder::Unknown => format!("{verb} over {size}"),
        AccessOrder::Sequential => format!("sequential {verb} over {size}"),
        AccessOrder::Strided(stride) => format!("{verb} {stride} bytes apart over {size}"),
        AccessOrder::Random => format!("random {verb} over {size}"),
    };
    let outcome = match access.source {
        _ if access.miss_rate == 0.0 => return pattern,
        None => "miss",
        Some(MemorySource::L2) => "from L2",
        Some(MemorySource::LastLevel) => "from L3",
        Some(MemorySource::Dram) => "from DRAM",
    };
    format!("{pattern}, {} {outcome}", format_rate(access.miss_rate))
}

fn describe_operation(class: OperationClass) -> &'static str {
    match class {
        OperationClass::Div => "an integer division",
        OperationClass::FloatDiv => "a division or square root",
        OperationClass::Atomic => "an uncontended atomic",
        OperationClass::Fence => "a memory fence",
        OperationClass::Spin => "a spin-wait hint",
        OperationClass::SystemCall => "a kernel entry",
        _ => "a serializing instruction",
    }
}

/// The explanation of a diagnosis without metrics.
fn describe_kind(kind: StallKind) -> &'static str {
    match kind {
        StallKind::Sharing | StallKind::FalseSharing => "a cache line that another thread writes",
        StallKind::Bandwidth => "slow access in a strided loop; addresses not seen",
        StallKind::Direction | StallKind::Target | StallKind::Return => "slow branch; few outcomes seen",
        StallKind::Fetch => "slow instruction fetch",
        StallKind::Fault => "page faults on the first access to each page",
        StallKind::Syscall => "the kernel's work in this system call",
        StallKind::Throughput => "no stall in this code or the traced code near it",
        StallKind::Unknown => "no evidence of a cause",
        _ if kind.cause() == Cause::Dep => "waits for an earlier result",
        _ => "slow access; no miss seen",
    }
}

/// The source line of `instruction`, or else its address.
pub(super) fn format_location(instruction: &RelatedInstruction) -> String {
    match &instruction.source_line {
        Some((file, line)) => format!("{}:{line}", file_name(file)),
        None => format!("{:x}", instruction.address),
    }
}

fn format_rate(rate: f32) -> String {
    format!("{:.*}%", usize::from(rate < 0.02), 100.0 * rate)
}
