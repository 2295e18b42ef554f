//! Chooses the samples from which to trace without pausing the program.
//!
//! In a large program, a pause ends after a few hundred instructions, because neither their code nor their data is in a
//! cache, and the rest of the trace reads later memory anyway. A sample's registers and stack are then as good a start,
//! and cost the program nothing.

use std::collections::VecDeque;

use crate::os::clock::MILLISECOND;
use crate::stream::Sample;

/// The share of a free CPU that these traces may take until they have taken `MAX_INITIAL_NS`, and after that.
const UNPAUSED_CPU_SHARE: f64 = 0.2;
const LATE_CPU_SHARE: f64 = 0.02;
const MAX_INITIAL_NS: u64 = 2000 * MILLISECOND;
const SATURATION_DELAY_NS: u64 = 50 * MILLISECOND;
/// The older a sample, the sooner its trace reads memory that has changed.
const MAX_RECENT_SAMPLES: usize = 3;

#[derive(Default)]
pub struct UnpausedSchedule {
    /// Oldest first.
    recent_samples: VecDeque<Sample>,
    next_trace_ns: u64,
    total_ns: u64,
}

impl UnpausedSchedule {
    pub fn add_sample(&mut self, sample: &Sample) {
        let has_state = sample.registers.is_some() && !sample.stack.is_empty();
        if has_state && !sample.is_kernel && !sample.is_precise && sample.time >= self.next_trace_ns {
            self.recent_samples.drain(..(self.recent_samples.len() + 1).saturating_sub(MAX_RECENT_SAMPLES));
            self.recent_samples.push_back(sample.clone());
        }
    }

    /// Drops the recent samples, and returns the latest of them that satisfies `predicate`.
    pub fn take_sample(&mut self, predicate: impl FnMut(&Sample) -> bool) -> Option<Sample> {
        self.recent_samples.drain(..).rfind(predicate)
    }

    /// Charges a trace its wall time, so that traces become rarer when other programs compete for the CPU.
    pub fn delay_next_trace(&mut self, start_ns: u64, end_ns: u64) {
        self.total_ns += end_ns - start_ns;
        let share = if self.total_ns < MAX_INITIAL_NS { UNPAUSED_CPU_SHARE } else { LATE_CPU_SHARE };
        self.next_trace_ns = start_ns + ((end_ns - start_ns) as f64 / share) as u64;
    }

    /// Call this while no CPU is free.
    pub fn postpone_traces(&mut self, now_ns: u64) {
        self.recent_samples.clear();
        self.next_trace_ns = self.next_trace_ns.max(now_ns + SATURATION_DELAY_NS);
    }
}
