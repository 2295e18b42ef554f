//! Metadata and totals of a recording.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Instrumentation;
use crate::cpu::CoreParameters;
pub use crate::cpu::{CounterStatistics, EventDescriptor};

const CPU_COUNT_KEY: &str = "cpu_count";
const OS_KEY: &str = "os";

/// What the main event counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[default]
    Cycles,
    Ns,
    Events,
}

impl Unit {
    /// The name of the main event in a recording's files.
    pub fn event_name(self) -> &'static str {
        match self {
            Unit::Cycles => "cycles",
            Unit::Ns => "time",
            Unit::Events => "events",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CompletionState {
    #[default]
    Complete,
    /// Interrupted, or ended early by a recorder error.
    Partial,
    /// The program ended with this status; 128 and up is a signal.
    Failed(u8),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordingMetadata {
    pub unit: Unit,
    pub state: CompletionState,
    pub device: Option<String>,
    /// The library that reports cover, or `None` for all.
    pub selected_library: Option<String>,
    /// The pattern that `select_threads` applied. Not saved.
    pub selected_threads: Option<String>,
    /// The command line, redacted by `ArgumentPolicy`.
    pub command: Option<String>,
    pub date: Option<String>,
    /// The CPU's model name.
    pub cpu: Option<String>,
    /// `None` in a recording that predates them.
    pub core_parameters: Option<CoreParameters>,
    /// `counters`, `timer`, `ptrace`, `perf`, `simpleperf` or `wperf`.
    pub sampler: Option<String>,
    /// `None` if the program ran unaltered.
    pub instrumentation: Option<Instrumentation>,
    /// The main event's count on each core type of a hybrid CPU.
    pub core_type_counts: BTreeMap<String, u64>,
    /// Indexed by `EventRole`.
    pub events: [Option<EventDescriptor>; 4],
    /// The entries of meta.txt that have no field here.
    pub extra_entries: BTreeMap<String, String>,
}

impl RecordingMetadata {
    /// Whether corewait sampled the program itself, and not perf or simpleperf.
    pub fn is_local(&self) -> bool {
        matches!(self.sampler.as_deref(), Some("counters" | "timer" | "ptrace"))
    }

    pub fn is_from_windows(&self) -> bool {
        self.extra_entries.get(OS_KEY).is_some_and(|name| name == "windows")
    }

    pub fn set_os(&mut self, name: &str) {
        self.extra_entries.insert(OS_KEY.into(), name.into());
    }

    /// Whether the samples are from WindowsPerf, which cannot record stacks, threads or waits.
    pub fn is_windowsperf(&self) -> bool {
        self.sampler.as_deref() == Some("wperf")
    }

    /// The number of CPUs that the program could use.
    pub fn get_cpu_count(&self) -> Option<usize> {
        self.extra_entries.get(CPU_COUNT_KEY)?.parse().ok().filter(|&count| count > 0)
    }

    pub fn set_cpu_count(&mut self, count: usize) {
        self.extra_entries.insert(CPU_COUNT_KEY.into(), count.to_string());
    }

    pub fn core_parameters(&self) -> &CoreParameters {
        self.core_parameters.as_ref().unwrap_or(&CoreParameters::TYPICAL)
    }
}

/// The totals of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RunTotals {
    /// The main event's count.
    pub total: u64,
    /// Whether `total` includes kernel time. It does not in earlier versions, nor in an import without kernel samples.
    pub includes_kernel: bool,
    /// The main event's samples.
    pub sample_count: u64,
    /// The number of lost or throttled samples.
    pub lost_count: u64,
    pub wall_us: Option<u64>,
    /// User and kernel time of all threads, from the scheduler's clock and so free of sampling noise.
    pub cpu_us: Option<u64>,
}

/// A condition that reduces the accuracy of a recording.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Caveat {
    /// A machine-readable identifier, such as `lost` or `throttled`.
    pub kind: String,
    pub message: String,
}

impl Caveat {
    /// The kind for a program that left a process running. Gates reject such a recording.
    pub const BACKGROUND: &str = "background";
    /// The kind for samples that are known only by source line or function.
    pub const NO_ADDRESSES: &str = "no-addresses";

    pub fn new(kind: &str, message: impl Into<String>) -> Caveat {
        Caveat { kind: kind.into(), message: message.into() }
    }
}
