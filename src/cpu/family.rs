//! The types of a core family's event table. The tables are in `intel`, `amd`, `arm` and `generic`.

use super::Pipeline;
use super::events::{EventDescriptor, EventRole};

/// An entry of an event table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventSpec {
    /// perf's name for the event. A name has the same meaning on all cores; the top-down formulas look it up.
    pub name: &'static str,
    pub config: u64,
    pub config1: u64,
    /// Whether the event supports `precise_ip`.
    pub precise: bool,
    pub penalty: u32,
}

/// Defines an event with a penalty of 1: one that counts cycles, or that is never sampled.
pub const fn define_event(name: &'static str, config: u64) -> EventSpec {
    EventSpec { name, config, config1: 0, precise: false, penalty: 1 }
}

impl EventSpec {
    /// Marks the event as counting occurrences that cost up to `penalty` cycles each.
    pub const fn with_penalty(self, penalty: u32) -> EventSpec {
        EventSpec { penalty, ..self }
    }

    pub const fn with_precise_ip(self) -> EventSpec {
        EventSpec { precise: true, ..self }
    }

    pub fn to_descriptor(self) -> EventDescriptor {
        EventDescriptor { name: self.name.into(), penalty: Some(self.penalty) }
    }
}

/// The events for which a PMU has fixed-function counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FixedCounters {
    /// Cycles and instructions use general-purpose counters.
    #[default]
    None,
    Cycles,
    CyclesAndInstructions,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CoreFamily {
    pub name: String,
    /// The number of general-purpose counters per hardware thread.
    pub counter_count: usize,
    pub fixed_counters: FixedCounters,
    /// Cycles and instructions, where the family's own encodings are known.
    pub base_events: Option<[EventSpec; 2]>,
    // The events to sample, in order of preference. Stall cycles precede misses: they measure the cost, and misses only
    // bound it.
    pub mem: Vec<EventSpec>,
    pub fe: Vec<EventSpec>,
    pub br: Vec<EventSpec>,
    /// Top-down events that must be counted as one group, and that take no general counter.
    pub metrics: Vec<EventSpec>,
    /// Top-down events that take a general counter each.
    pub topdown: Vec<EventSpec>,
    pub pipeline: Pipeline,
    /// The names of the events that an erratum makes unusable.
    pub faulty_events: &'static [&'static str],
    /// A caveat on the accuracy of the top-down breakdown.
    pub note: Option<&'static str>,
}

impl CoreFamily {
    pub fn get_sampled_events(&self, role: EventRole) -> &[EventSpec] {
        match role {
            EventRole::Main => self.base_events.as_ref().map_or(&[], |base_events| &base_events[..1]),
            EventRole::Memory => &self.mem,
            EventRole::Frontend => &self.fe,
            EventRole::Branch => &self.br,
        }
    }
}

/// A PMU's sysfs attributes, which select among a family's variants.
#[derive(Clone, Debug, Default)]
pub struct Pmu {
    pub name: String,
    /// The `perf_event_attr.type` of its raw events.
    pub kind: u32,
    pub cpus: Vec<usize>,
    /// The names in its `events` directory.
    pub events: Vec<String>,
    pub max_precise: u8,
    pub slots: Option<u32>,
    /// Whether two threads share each core.
    pub has_smt: bool,
    /// Whether the machine also has a PMU for another core type.
    pub is_hybrid: bool,
}

impl Pmu {
    pub fn has_event(&self, event: &str) -> bool {
        self.events.iter().any(|name| name == event)
    }
}
