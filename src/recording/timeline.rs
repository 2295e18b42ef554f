//! A recording divided into time slices. The slices of multiple runs are concatenated.

use super::{CodeAddress, SampleCounts};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// In order, with no gaps. No slice spans two phases.
    pub slices: Vec<TimeSlice>,
    /// The index of the first slice of each run after the first.
    pub run_boundaries: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeSlice {
    pub wall_ns: u64,
    /// User and kernel time of all threads.
    pub cpu_ns: u64,
    /// Wall time with no thread running.
    pub off_cpu_ns: u64,
    /// "" outside any phase.
    pub phase: String,
    /// Sorted by address, without duplicates.
    pub samples: Vec<(CodeAddress, SampleCounts)>,
}

impl Timeline {
    /// The index of the run that the slice at `index` is part of.
    pub fn find_run_index(&self, index: usize) -> usize {
        self.run_boundaries.partition_point(|&start| start <= index)
    }
}
