//! Times in four simultaneous simulations, or lanes, which fit one vector register. Each lane adds one kind of stall to
//! the previous lane, so the difference between two lanes is the time that removing that stall would save. The first
//! lane adds to the time that `throughput` computes.

use std::ops::Add;

/// Adds instruction latencies.
pub const LATENCY_LANE: usize = 0;
/// Adds divisions, serializing instructions and denormal assists.
pub const SLOW_LANE: usize = 1;
/// Adds branch mispredicts.
pub const BRANCH_LANE: usize = 2;
/// Adds memory events and instruction cache misses.
pub const MEMORY_LANE: usize = 3;
pub const LANE_COUNT: usize = 4;

/// A delay that makes any time earlier than all others.
const NO_WAIT: f32 = f32::NEG_INFINITY;

/// A time in cycles, in each lane.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub struct LaneTimes(pub [f32; LANE_COUNT]);

/// Applies an operation to each lane. The compiler does not reliably vectorize that by itself.
macro_rules! combine_lanes {
    ($left:expr, $right:expr, $x86_64:ident, $aarch64:ident) => {{
        #[cfg(target_arch = "aarch64")]
        use std::arch::aarch64::{float32x4_t as Vector, $aarch64 as combine};
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::{__m128 as Vector, $x86_64 as combine};
        use std::mem::transmute;
        // SAFETY: both types are four floats, and every CPU of the architecture has the instruction.
        unsafe {
            transmute::<Vector, LaneTimes>(combine(
                transmute::<LaneTimes, Vector>($left),
                transmute::<LaneTimes, Vector>($right),
            ))
        }
    }};
}

impl LaneTimes {
    /// `cycles` in `lane` and those after it, and 0 in the others.
    #[inline(always)]
    pub fn from_lane(lane: usize, cycles: f32) -> LaneTimes {
        LaneTimes(std::array::from_fn(|index| if index >= lane { cycles } else { 0.0 }))
    }

    #[inline(always)]
    pub fn max(self, other: LaneTimes) -> LaneTimes {
        combine_lanes!(self, other, _mm_max_ps, vmaxq_f32)
    }

    /// This time plus `cycles` in `lane` and later lanes, and `NO_WAIT` in the others.
    #[inline(always)]
    pub fn delay_from_lane(self, lane: usize, cycles: f32) -> LaneTimes {
        self + LaneTimes(std::array::from_fn(|index| if index >= lane { cycles } else { NO_WAIT }))
    }
}

impl Add for LaneTimes {
    type Output = LaneTimes;
    #[inline(always)]
    fn add(self, other: LaneTimes) -> LaneTimes {
        combine_lanes!(self, other, _mm_add_ps, vaddq_f32)
    }
}

impl Add<f32> for LaneTimes {
    type Output = LaneTimes;
    #[inline(always)]
    fn add(self, cycles: f32) -> LaneTimes {
        self + LaneTimes([cycles; LANE_COUNT])
    }
}
