//! The simulator's input, and the events that the predictor and the memory system derive from it.

use crate::recording::StallKind;

/// One executed instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceStep {
    pub instruction_index: u32,
    /// The address of the data that it accessed; 0 for none or unknown.
    pub address: u64,
    /// Whether the branch outcome or the address depends on an unknown value, and so is no evidence.
    pub is_unknown: bool,
    /// Whether this is floating-point arithmetic with a known subnormal input or result.
    pub has_denormal: bool,
}

/// The thread that a trace belongs to, and the state of its process.
#[derive(Clone, Copy)]
pub struct TraceContext<'a> {
    pub pid: u32,
    pub tid: u32,
    /// Whether the thread kept running from the first step on.
    pub is_unpaused: bool,
    /// The upper bound of every footprint.
    pub resident_bytes: u64,
    /// Whether a huge page backs an address.
    pub is_huge_page: &'a dyn Fn(u64) -> bool,
}

impl Default for TraceContext<'_> {
    fn default() -> Self {
        TraceContext { pid: 1, tid: 1, is_unpaused: false, resident_bytes: u64::MAX, is_huge_page: &|_| false }
    }
}

/// The cycles of a memory event.
#[derive(Clone, Copy, Default)]
pub struct Delay {
    /// Zero if the line was prefetched in time.
    pub latency: f32,
    /// The cycles for which it keeps other events from being served.
    pub occupancy: f32,
}

impl Delay {
    pub fn max_cycles(self) -> f32 {
        self.latency.max(self.occupancy)
    }
}

/// The source of a line that is absent from the L1 data cache.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum MemoryLevel {
    L2,
    LastLevel,
    Dram,
}

#[derive(Clone, Copy)]
pub struct Miss {
    pub kind: StallKind,
    pub level: MemoryLevel,
    pub delay: Delay,
}

impl Miss {
    pub fn is_contended(&self) -> bool {
        matches!(self.kind, StallKind::Sharing | StallKind::FalseSharing)
    }
}

/// The events that any step can have.
#[derive(Clone, Copy, Default)]
pub struct StepEvents {
    /// The low bits of the line that it missed, or else of that of its address; 0 for none.
    pub line: u32,
    /// One more than the index of the most recent step that stored to the bytes that it loads; 0 for none.
    pub store_number: u32,
    pub is_taken: bool,
    /// Whether the address advanced by the instruction's usual stride.
    pub is_strided: bool,
    /// Whether it has a `Stall`.
    pub has_stall: bool,
}

/// The events that delay a step. Most steps have none, so they are in a separate list.
#[derive(Clone, Copy, Default)]
pub struct Stall {
    pub step_index: u32,
    pub is_mispredicted: bool,
    pub has_fetch_miss: bool,
    /// The cycles of a division, a serializing instruction or a denormal assist.
    pub slow_cycles: f32,
    pub needs_assist: bool,
    pub miss: Option<Miss>,
    pub translation: Delay,
    pub split_cycles: f32,
    pub crosses_page: bool,
    pub forwarding_failure_cycles: f32,
    pub atomic_cycles: f32,
}

/// The stalls of a trace, in the order of their steps.
#[derive(Default)]
pub struct StallList(pub Vec<Stall>);

impl StallList {
    /// The stall of the latest step, whose index is `step_index`. Adds it if `events` has none.
    #[inline]
    pub fn get_or_insert(&mut self, step_index: u32, events: &mut StepEvents) -> &mut Stall {
        if !std::mem::replace(&mut events.has_stall, true) {
            self.0.push(Stall { step_index, ..Stall::default() });
        }
        self.0.last_mut().expect("a step with has_stall has an entry")
    }
}

impl Stall {
    /// The cycles of each memory event of the step, if none overlapped other work.
    pub fn list_memory_cycles(&self) -> [(StallKind, f32); 5] {
        [
            self.miss.map_or((StallKind::Miss, 0.0), |miss| (miss.kind, miss.delay.max_cycles())),
            (StallKind::Tlb, self.translation.max_cycles()),
            (StallKind::Split, self.split_cycles),
            (StallKind::Forward, self.forwarding_failure_cycles),
            (StallKind::Atomic, self.atomic_cycles),
        ]
    }

    pub fn sum_memory_cycles(&self) -> f32 {
        self.list_memory_cycles().iter().map(|(_, cycles)| cycles).sum()
    }

    /// The combined delay of the miss, the translation and the split.
    pub fn sum_delays(&self) -> Delay {
        let miss = self.miss.map(|miss| miss.delay).unwrap_or_default();
        Delay {
            latency: miss.latency + self.translation.latency,
            occupancy: miss.occupancy.max(self.translation.occupancy) + self.split_cycles,
        }
    }
}
