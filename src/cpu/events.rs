//! Sampled events and whole-run counts, independent of the core family.

use std::collections::BTreeMap;

/// The purpose of a sampled event. `Main` measures cost, in the recording's unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum EventRole {
    Main,
    Memory,
    Frontend,
    Branch,
}

impl EventRole {
    pub const ALL: [EventRole; 4] = [EventRole::Main, EventRole::Memory, EventRole::Frontend, EventRole::Branch];

    /// What the role's event measures, for messages.
    pub fn describe(self) -> &'static str {
        match self {
            EventRole::Main => "cycles",
            EventRole::Memory => "memory stalls",
            EventRole::Frontend => "front-end stalls",
            EventRole::Branch => "mispredicts",
        }
    }
}

/// The event that is sampled for an `EventRole`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventDescriptor {
    pub name: String,
    /// The maximum cycles per count: 1 for an event that counts stall cycles. `None` if unknown.
    pub penalty: Option<u32>,
}

/// Whole-run counts, summed over runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterStatistics {
    /// `cycles instructions slots fe be be_mem ret bad energy_uj`, `time_us` (CPU time), `kernel_us` (the part of it
    /// in the kernel) and `wall_us`. A count that was not measured is absent.
    pub counts: BTreeMap<String, u64>,
    /// The mean count of one sample, indexed by `EventRole`.
    pub periods: [Option<u64>; 4],
    pub notes: Vec<String>,
}
