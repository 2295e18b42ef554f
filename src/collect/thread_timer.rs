//! Divides one thread's lifetime into CPU, blocked and runnable time, from its context switches.

use super::charge::Charge;
use super::kernel_time::KernelEstimator;
use super::sample_log::SampleContext;
use super::waits::{WaitEstimator, WaitSample};
use crate::recording::{ThreadId, WaitReason};

/// Runnable time is charged to a sample once it reaches this, so that brief preemptions add few rows.
const MIN_RUNNABLE_NS: u64 = 4_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunState {
    Running,
    Runnable,
    /// Lasts until the thread runs again, because no record marks its wakeup.
    Blocked,
}

pub struct ThreadTimer {
    pub id: ThreadId,
    state: RunState,
    state_start: u64,
    /// The times up to `state_start`.
    pub cpu_ns: u64,
    pub blocked_ns: u64,
    pub runnable_ns: u64,
    uncharged_runnable_ns: u64,
    pub last_context: Option<SampleContext>,
    pub kernel: KernelEstimator,
    pub waits: WaitEstimator,
    /// The number of losses of records that `kernel` has been told of.
    pub loss_count: u64,
}

impl ThreadTimer {
    pub fn new(id: ThreadId, state: RunState, time: u64) -> ThreadTimer {
        ThreadTimer {
            id,
            state,
            state_start: time,
            cpu_ns: 0,
            blocked_ns: 0,
            runnable_ns: 0,
            uncharged_runnable_ns: 0,
            last_context: None,
            kernel: KernelEstimator::default(),
            waits: WaitEstimator::default(),
            loss_count: 0,
        }
    }

    pub fn handle_switch(&mut self, next_state: RunState, time: u64, charges: &mut Vec<Charge>) {
        self.kernel.handle_switch();
        if (self.state == RunState::Running) == (next_state == RunState::Running) {
            // A switch was lost, so the time since the last one is unknown.
            self.state_start = self.state_start.max(time);
        }
        self.advance_time(time, charges);
        self.state = next_state;
    }

    /// Notes that the thread is on a CPU at `time`.
    pub fn handle_activity(&mut self, time: u64, charges: &mut Vec<Charge>) {
        self.advance_time(time, charges);
        self.state = RunState::Running;
    }

    /// Adds the time in the current state up to `time`.
    pub fn advance_time(&mut self, time: u64, charges: &mut Vec<Charge>) {
        let duration_ns = time.saturating_sub(self.state_start);
        match self.state {
            RunState::Running => self.cpu_ns += duration_ns,
            RunState::Runnable => self.add_runnable_time(duration_ns),
            RunState::Blocked => {
                self.blocked_ns += duration_ns;
                self.waits.end_wait(self.state_start, time, charges);
            }
        }
        self.state_start += duration_ns;
    }

    pub fn add_runnable_time(&mut self, duration_ns: u64) {
        self.runnable_ns += duration_ns;
        self.uncharged_runnable_ns += duration_ns;
    }

    /// Preemption strikes where samples do, so the runnable time since an earlier sample is charged to `context`.
    pub fn handle_sample(&mut self, context: SampleContext, time: u64, charges: &mut Vec<Charge>) {
        self.last_context = Some(context);
        if self.uncharged_runnable_ns >= MIN_RUNNABLE_NS {
            self.charge_runnable_time(context, time, charges);
        }
    }

    pub fn charge_runnable_time(&mut self, context: SampleContext, time: u64, charges: &mut Vec<Charge>) {
        let duration_ns = std::mem::take(&mut self.uncharged_runnable_ns);
        charges.push(WaitSample { context, reason: WaitReason::Cpu }.to_charge(time, duration_ns));
    }
}
