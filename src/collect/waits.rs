//! Attributes blocked time, which context switches give exactly, to the waits whose stack was sampled.
//!
//! The chance that a wait is sampled depends on its thread and its duration. So waits are stratified by both, and the
//! sampled waits of a stratum get equal parts of its unsampled time.

use rustc_hash::FxHashMap;

use super::charge::Charge;
use super::sample_log::SampleContext;
use crate::recording::{ExecutionMode, WaitReason};

/// Shorter waits form one duration class, as do longer ones.
const MIN_DURATION_NS: u64 = 1 << 17;
const MAX_DURATION_NS: u64 = 1 << 31;
/// The unsampled time of a stratum is divided after this many samples.
const BATCH_SIZE: usize = 64;

#[derive(Clone, Copy)]
pub struct WaitSample {
    pub context: SampleContext,
    pub reason: WaitReason,
}

impl WaitSample {
    pub fn to_charge(self, time: u64, duration_ns: u64) -> Charge {
        Charge { context: self.context, mode: ExecutionMode::OffCpu(self.reason), time, count: duration_ns }
    }
}

struct Stratum {
    duration_class: u32,
    batch: Vec<Charge>,
    unsampled_ns: u64,
    /// The middle of the last wait.
    time: u64,
}

/// One thread's waits.
#[derive(Default)]
pub struct WaitEstimator {
    /// The sample of the current wait, and the time at which it was complete.
    current: Option<(WaitSample, u64)>,
    strata: Vec<Stratum>,
}

/// Lends samples to the threads that exit with an unsampled stratum, from other threads of the same name.
#[derive(Default)]
pub struct WaitPools {
    /// By pool and duration class: the last sample, and the time that has none yet.
    strata: FxHashMap<(PoolKey, u32), (Option<Charge>, Vec<Charge>)>,
}

/// A pool name, and whether the thread is the main thread of its process.
pub type PoolKey = (String, bool);

/// Two classes per octave.
fn compute_duration_class(duration_ns: u64) -> u32 {
    duration_ns.clamp(MIN_DURATION_NS - 1, MAX_DURATION_NS).pow(2).ilog2()
}

impl Stratum {
    fn flush_batch(&mut self, charges: &mut Vec<Charge>) {
        let Some(part_ns) = self.unsampled_ns.checked_div(self.batch.len() as u64) else { return };
        charges.extend(self.batch.drain(..).map(|charge| Charge { count: charge.count + part_ns, ..charge }));
        self.unsampled_ns = 0;
    }
}

impl WaitEstimator {
    pub fn add_sample(&mut self, sample: WaitSample, time: u64) {
        self.current = Some((sample, time));
    }

    pub fn end_wait(&mut self, start: u64, end: u64, charges: &mut Vec<Charge>) {
        let duration_ns = end.saturating_sub(start);
        let time = start + duration_ns / 2;
        let sample = self.current.take();
        let is_sampled = sample.is_some_and(|(_, sample_time)| sample_time <= end);
        if !is_sampled {
            let stratum = self.find_stratum(duration_ns);
            (stratum.unsampled_ns, stratum.time) = (stratum.unsampled_ns + duration_ns, time);
        }
        let Some((sample, _)) = sample else { return };
        // If the thread ran while it was sampled, the sample is probably of a later, short wait.
        let sampled_ns = if is_sampled { duration_ns } else { 0 };
        let stratum = self.find_stratum(sampled_ns);
        if stratum.batch.len() == BATCH_SIZE {
            stratum.flush_batch(charges);
        }
        stratum.batch.push(sample.to_charge(time, sampled_ns));
    }

    fn find_stratum(&mut self, duration_ns: u64) -> &mut Stratum {
        let duration_class = compute_duration_class(duration_ns);
        let index = self.strata.iter().position(|stratum| stratum.duration_class == duration_class);
        let index = index.unwrap_or_else(|| {
            self.strata.push(Stratum { duration_class, batch: Vec::new(), unsampled_ns: 0, time: 0 });
            self.strata.len() - 1
        });
        &mut self.strata[index]
    }

    /// Charges the remaining time. `unknown` is the thread's context for time that gets no sample.
    pub fn finish(mut self, pool: PoolKey, unknown: SampleContext, pools: &mut WaitPools, charges: &mut Vec<Charge>) {
        let samples: Vec<(u32, Charge)> =
            self.strata.iter().filter_map(|stratum| Some((stratum.duration_class, *stratum.batch.last()?))).collect();
        for stratum in &mut self.strata {
            stratum.flush_batch(charges);
            let (pool_sample, pending) = pools.strata.entry((pool.clone(), stratum.duration_class)).or_default();
            let unknown = WaitSample { context: unknown, reason: WaitReason::Other };
            pending.push(unknown.to_charge(stratum.time, stratum.unsampled_ns));
            // An adjacent class is usually the same wait, with a duration near the boundary.
            let distances = samples.iter().map(|&(class, sample)| (class.abs_diff(stratum.duration_class), sample));
            if let Some((0 | 1, sample)) = distances.min_by_key(|&(distance, _)| distance) {
                *pool_sample = Some(sample);
                charges.extend(pending.drain(..).map(|charge| apply_sample(charge, sample)));
            }
        }
    }
}

impl WaitPools {
    pub fn finish(self, charges: &mut Vec<Charge>) {
        for (sample, pending) in self.strata.into_values() {
            charges
                .extend(pending.into_iter().map(|charge| sample.map_or(charge, |sample| apply_sample(charge, sample))));
        }
    }
}

/// Gives `charge` the stack and reason of `sample`, which can be from another thread.
fn apply_sample(charge: Charge, sample: Charge) -> Charge {
    Charge { context: SampleContext { thread: charge.context.thread, ..sample.context }, mode: sample.mode, ..charge }
}
