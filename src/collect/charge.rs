//! Kernel and off-CPU time that is attributed to a context some time after that context was sampled.

use super::sample_log::SampleContext;
use crate::recording::ExecutionMode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charge {
    pub context: SampleContext,
    pub mode: ExecutionMode,
    /// Determines the phase and the time slice.
    pub time: u64,
    /// In the recording's unit for kernel time, and in nanoseconds for off-CPU time.
    pub count: u64,
}
