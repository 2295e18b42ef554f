//! The samplers, and which of them a machine permits.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SamplerKind {
    /// The best one that works here
    #[default]
    Auto,
    /// The CPU's counters
    Counters,
    /// The kernel's CPU clock
    Timer,
    /// Brief stops, where perf events are refused
    Ptrace,
}

pub struct Capabilities {
    /// Each sampler's name and availability, the best first.
    pub samplers: [(&'static str, Result<(), AccessError>); 3],
    /// The events that the counters sampler would use.
    pub event_names: Vec<String>,
    /// `kernel.perf_event_paranoid`.
    pub paranoid_level: Option<i64>,
    pub can_trace: bool,
}

/// Why a facility is unavailable, and the one command that would change that.
#[derive(Clone, Debug, serde::Serialize)]
pub struct AccessError {
    /// A one-word identifier for scripts.
    pub kind: &'static str,
    pub reason: String,
    pub fix: Option<String>,
}

impl std::fmt::Display for AccessError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}", self.reason)?;
        self.fix.iter().try_for_each(|fix| write!(formatter, "; to change that: {fix}"))
    }
}

impl std::error::Error for AccessError {}
