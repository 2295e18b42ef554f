//! Times microbenchmarks over several rounds. Interference only adds time, so each result is a minimum.

use std::collections::HashMap;

use super::kernel::{UNROLL_COUNT, UnrolledKernel};
use super::kernels;
use crate::os::clock;

/// A minimum is confirmed if the second smallest time is within this factor of it.
const CONFIRMATION_FACTOR: f32 = 1.15;
/// The share of benchmarks whose minimum must be confirmed.
const MIN_CONFIRMED_SHARE: f32 = 0.85;
const UNROLLED_ITERATIONS: usize = 256;

/// A name, and a size that distinguishes its variants.
pub type BenchmarkId = (&'static str, usize);

pub struct Timer {
    deadline_ns: u64,
    /// The two smallest times of each benchmark, in nanoseconds.
    minima: HashMap<BenchmarkId, [f32; 2]>,
    clock_overhead_ns: f32,
    pub cycles_per_ns: f32,
}

impl Timer {
    pub fn new(deadline_ns: u64) -> Timer {
        Timer { deadline_ns, minima: HashMap::new(), clock_overhead_ns: 0.0, cycles_per_ns: 1.0 }
    }

    pub fn is_expired(&self) -> bool {
        clock::now_ns() >= self.deadline_ns
    }

    /// Updates `cycles_per_ns` from a chain of additions, which take one cycle each.
    pub fn measure_frequency(&mut self) -> Option<f32> {
        const ITERATIONS: usize = 1024;
        // SAFETY: the kernel accesses no memory.
        let run_chain = || unsafe { kernels::CHAIN_ADDS.0(std::ptr::null_mut(), ITERATIONS, 0, 0, 0) };
        // Every other result depends on these two, so they have more samples.
        for _ in 0..16 {
            self.clock_overhead_ns = self.measure_ns(("clock", 0), || ())?;
            let ns = self.measure_ns(("frequency", 0), run_chain)? - self.clock_overhead_ns;
            self.cycles_per_ns = (ITERATIONS * UNROLL_COUNT) as f32 / ns;
        }
        Some(self.cycles_per_ns)
    }

    /// Times `run` once more, and returns its minimum cycles per operation so far. `None` after the deadline.
    pub fn measure_cycles(&mut self, id: BenchmarkId, operation_count: usize, run: impl FnOnce()) -> Option<f32> {
        let ns = self.measure_ns(id, run)? - self.clock_overhead_ns;
        Some(ns * self.cycles_per_ns / operation_count as f32)
    }

    /// The cycles per operation of the unrolled `kernel` on `word`.
    pub fn measure_unrolled(&mut self, name: &'static str, kernel: UnrolledKernel, word: &mut [u8]) -> Option<f32> {
        let data = word[..8].as_mut_ptr();
        // SAFETY: an unrolled kernel accesses only the first 8 bytes of its data.
        let run = |iterations| unsafe { kernel.0(data, iterations, 0, 0, 0) };
        run(UNROLLED_ITERATIONS / 8);
        self.measure_cycles((name, 0), UNROLLED_ITERATIONS * UNROLL_COUNT, || run(UNROLLED_ITERATIONS))
    }

    fn measure_ns(&mut self, id: BenchmarkId, run: impl FnOnce()) -> Option<f32> {
        let start_ns = Some(clock::now_ns()).filter(|&now_ns| now_ns < self.deadline_ns)?;
        run();
        Some(self.record_time(id, (clock::now_ns() - start_ns) as f32))
    }

    fn record_time(&mut self, id: BenchmarkId, ns: f32) -> f32 {
        let [first, second] = self.minima.entry(id).or_insert([f32::INFINITY; 2]);
        (*first, *second) = (first.min(ns), second.min(first.max(ns)));
        *first
    }

    /// Whether nearly every minimum has occurred twice, and so is unlikely to include interference.
    pub fn is_stable(&self) -> bool {
        let confirmed = self.minima.values().filter(|[first, second]| *second <= first * CONFIRMATION_FACTOR);
        confirmed.count() as f32 >= MIN_CONFIRMED_SHARE * self.minima.len().max(1) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record_times(times: &[f32]) -> (f32, bool) {
        let mut timer = Timer::new(0);
        let minimum = times.iter().map(|&ns| timer.record_time(("test", 0), ns)).reduce(|_, latest| latest);
        (minimum.unwrap(), timer.is_stable())
    }

    #[test]
    fn minimum_needs_confirmation() {
        assert_eq!(record_times(&[900.0, 105.0, 400.0, 100.0]), (100.0, true));
        assert_eq!(record_times(&[900.0, 100.0, 400.0, 150.0]), (100.0, false));
        assert_eq!(record_times(&[100.0]), (100.0, false));
    }

    #[test]
    fn nothing_runs_after_deadline() {
        assert_eq!(Timer::new(0).measure_cycles(("test", 0), 1, || panic!("the benchmark ran")), None);
    }
}
