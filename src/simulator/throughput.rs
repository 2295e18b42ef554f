//! The time of a trace on a core that only its issue width and its execution units limit. The integer units are
//! left out: code that saturates them is far from latency-bound, which is what this time is used to decide.

use super::operation::{ExecutionUnit, OperationTiming};

/// How far the front end can run ahead of a saturated unit, and the steps between two checks of that.
const MAX_LEAD_CYCLES: f32 = 30.0;
const LEAD_CHECK_INTERVAL: usize = 64;

/// The time at which each resource is free, in cycles.
#[derive(Default)]
pub struct ThroughputModel {
    front_end: f32,
    last_jump: f32,
    load_unit: f32,
    store_unit: f32,
    retired: f32,
}

/// Not `f32::max`, whose NaN handling takes several instructions.
#[inline(always)]
fn select_later(first: f32, second: f32) -> f32 {
    if first > second { first } else { second }
}

impl ThroughputModel {
    /// Returns the time at which step `index` retires. `units` holds the time at which each other unit is free.
    #[inline(always)]
    pub fn execute_step(
        &mut self,
        index: usize,
        timing: &OperationTiming,
        is_taken: bool,
        units: &mut [f32; ExecutionUnit::COUNT],
    ) -> f32 {
        self.front_end += timing.issue_cycles;
        if index.is_multiple_of(LEAD_CHECK_INTERVAL) {
            self.front_end = select_later(self.front_end, self.retired - MAX_LEAD_CYCLES);
        }
        if is_taken {
            self.front_end = select_later(self.front_end, self.last_jump + timing.jump_cycles);
            self.last_jump = self.front_end;
        }
        if timing.unit != ExecutionUnit::Any {
            let unit = &mut units[timing.unit as usize];
            *unit = select_later(*unit, self.front_end) + timing.cost.occupancy;
            self.retired = select_later(self.retired, *unit);
        }
        self.load_unit = select_later(self.load_unit, self.front_end) + timing.load_occupancy;
        self.store_unit = select_later(self.store_unit, self.front_end) + timing.store_occupancy;
        self.retired = select_later(self.retired, select_later(self.load_unit, self.store_unit));
        self.retired
    }
}
