//! What attribution concludes about a row, and the evidence for it. `report` turns these into text.

use std::num::NonZeroU64;
use std::sync::Arc;

use compact_str::CompactString;
use serde::Serialize;

use crate::isa::OperationClass;
use crate::recording::StallKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub kind: StallKind,
    /// The confidence in the cause of `kind`.
    pub confidence: Confidence,
    /// The count of the hardware event that identified the cause, if one did.
    pub event_count: Option<NonZeroU64>,
    /// Whether the metrics are `Metrics::Counted`, which is too common to box.
    is_counted: bool,
    /// Boxed, because most rows of a large profile have none.
    details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Details {
    metrics: Metrics,
    data_name: Option<Arc<str>>,
}

impl Diagnosis {
    /// A diagnosis without metrics, which is explained by its kind alone.
    pub fn new(kind: StallKind, confidence: Confidence) -> Diagnosis {
        Diagnosis { kind, confidence, event_count: None, is_counted: false, details: None }
    }

    pub fn with_metrics(mut self, metrics: Metrics) -> Diagnosis {
        self.is_counted = metrics == Metrics::Counted;
        if metrics != *self.metrics() {
            self.details.get_or_insert_default().metrics = metrics;
        }
        self
    }

    pub fn metrics(&self) -> &Metrics {
        match &self.details {
            _ if self.is_counted => &Metrics::Counted,
            Some(details) => &details.metrics,
            None => &Metrics::None,
        }
    }

    /// The name of the data that a `mem` row waits for.
    pub fn data_name(&self) -> Option<&str> {
        self.details.as_ref()?.data_name.as_deref()
    }

    pub(super) fn set_data_name(&mut self, name: Arc<str>) {
        self.details.get_or_insert_default().data_name = Some(name);
    }
}

/// The facts behind a diagnosis. Sizes are in bytes, and rates are fractions of the executions.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Metrics {
    #[default]
    None,
    /// The samples were not corrected for skid, so the stall is that of an earlier instruction.
    Uncorrected,
    Access(AccessMetrics),
    /// A block copy or fill. `footprint` is 0 if the data is cached.
    Block {
        footprint: u64,
    },
    /// `stride` reaches `set_count` sets of cache `level`. Without it, several streams compete for a set.
    Conflict {
        stride: Option<u64>,
        set_count: u64,
        total_set_count: u64,
        level: u8,
        line_size: u64,
    },
    Tlb {
        page_count: u64,
        page_size: u64,
        entry_count: u64,
    },
    Split {
        size: u8,
        crosses_page: bool,
        rate: f32,
    },
    Forward {
        size: u8,
        store: Option<Box<RelatedInstruction>>,
    },
    /// The offsets in the cache line of this access and of the other thread's `store`.
    Sharing {
        offset: u64,
        peer_offset: u64,
        line_size: u64,
        store: Option<Box<RelatedInstruction>>,
    },
    Mispredict {
        rate: f32,
        return_stack_depth: u64,
    },
    /// `cycles` per iteration, or 0 if unknown. `location` is the register that carries the chain.
    Chain {
        cycles: u32,
        location: Option<CompactString>,
        link: ChainLink,
    },
    /// An instruction that is slow by itself.
    Operation {
        class: OperationClass,
        cycles: f32,
    },
    Denormal {
        rate: f32,
        cycles: f32,
    },
    Fetch {
        code_size: u64,
    },
    /// `slowdown` is the measured time of the loop divided by its modelled time.
    Throughput {
        traced_count: u64,
        slowdown: Option<f32>,
        is_packed: bool,
    },
    /// Hardware counters show no miss and no mispredict.
    Counted,
    /// The measured time of the loop is `factor` times its modelled time.
    Slowdown {
        factor: f32,
    },
    /// The instruction has `factor` times the samples that the model allows.
    Peak {
        factor: f32,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct AccessMetrics {
    pub is_store: bool,
    pub footprint: u64,
    pub order: AccessOrder,
    /// The level whose accesses cost the most, and their rate.
    pub source: Option<MemorySource>,
    pub miss_rate: f32,
    /// Whether a miss stalls for most of its latency, rather than overlapping other misses.
    pub is_serial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessOrder {
    Unknown,
    Sequential,
    /// A fixed stride of more than a cache line.
    Strided(u64),
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemorySource {
    L2,
    LastLevel,
    Dram,
}

/// How an instruction passes on the value of a dependency chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChainLink {
    Integer,
    Float,
    /// A load whose address comes from the chain.
    Load,
    /// A store and a reload of the same variable.
    Memory,
}

/// A store that delays another instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct RelatedInstruction {
    pub address: u64,
    pub text: String,
    pub access_size: u8,
    pub is_atomic: bool,
    pub source_line: Option<(Arc<str>, u32)>,
}
