//! Removes the sampling bias against short threads and processes.
//!
//! Each new thread starts a full period away from its first sample, so the main event misses the start of every thread
//! and hits the same few points in all threads of one kind. While short threads take a notable share of the CPU time, a
//! second copy of the main event is enabled, with a short period that differs from thread to thread. It then stands in
//! for the main event in young threads. At any time, exactly one of the two events counts for a thread.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::os::clock::MILLISECOND;
use crate::stream::{Record, Sample};

/// A thread is young until it has run for this many main periods.
const YOUNG_PERIODS: u64 = 8;
/// The fast period is between 1 and 2 times the main period divided by this.
const FAST_DIVISOR: u64 = 12;
/// Fast sampling starts when threads that exit young have this share of the CPU time of an interval.
const MIN_SHORT_SHARE: f64 = 0.05;
const MIN_SHORT_EXITS: u32 = 2;
const MAX_INTERVAL_NS: u64 = 200 * MILLISECOND;
/// After this much fast sampling, it runs in one of `SPARSE_FACTOR` windows, which bounds the program's slowdown.
const DENSE_DURATION_NS: u64 = 2_000 * MILLISECOND;
const SPARSE_FACTOR: u64 = 4;
const WINDOW_NS: u64 = 20 * MILLISECOND;

#[derive(Default)]
struct ThreadClock {
    /// CPU time up to the last context switch.
    cpu_ns: u64,
    running_since_ns: Option<u64>,
    /// The events that have sampled the thread.
    event_ids: SmallVec<[u64; 2]>,
}

/// How the fast event is run, and so how samples of young threads are weighted.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct FastMode {
    pub is_enabled: bool,
    /// The reciprocal of the share of time for which it is enabled. 0 while the main event counts for young threads.
    weight_factor: u64,
}

#[derive(Default)]
pub struct ShortThreadCorrector {
    main_period: u64,
    /// The time that `main_period` takes; an estimate if it is in cycles.
    main_period_ns: u64,
    /// The threads that were created during the run and are still young.
    young_threads: FxHashMap<u32, ThreadClock>,
    previous_mode: FastMode,
    mode: FastMode,
    mode_start_ns: u64,
    /// Whether the fast event has ever delivered a sample. It does not if the PMU has no counter left for it.
    has_fast_samples: bool,
    is_active: bool,
    active_duration_ns: u64,
    last_update_ns: u64,
    interval: Interval,
    period_index: u64,
    /// The CPU time of threads that exited before one fast period had passed.
    pub unsampled_ns: u64,
}

#[derive(Default)]
struct Interval {
    start_ns: u64,
    short_exit_count: u32,
    short_cpu_ns: u64,
    main_sample_count: u64,
}

impl ThreadClock {
    fn get_cpu_ns(&self, time_ns: u64) -> u64 {
        self.cpu_ns + self.running_since_ns.map_or(0, |start_ns| time_ns.saturating_sub(start_ns))
    }
}

impl ShortThreadCorrector {
    pub fn new(main_period: u64, main_period_ns: u64) -> ShortThreadCorrector {
        ShortThreadCorrector { main_period, main_period_ns, ..ShortThreadCorrector::default() }
    }

    /// Updates the thread clocks from a record that is not a sample.
    pub fn observe_record(&mut self, time_ns: u64, record: &Record) {
        match *record {
            Record::Fork { tid, .. } => _ = self.young_threads.insert(tid, ThreadClock::default()),
            Record::Switch { tid, is_out, .. } => {
                if let Some(clock) = self.young_threads.get_mut(&tid) {
                    (clock.cpu_ns, clock.running_since_ns) = (clock.get_cpu_ns(time_ns), (!is_out).then_some(time_ns));
                }
            }
            Record::Exit { tid, .. } => match self.young_threads.remove(&tid).map(|clock| clock.get_cpu_ns(time_ns)) {
                Some(cpu_ns) if cpu_ns < self.main_period_ns / FAST_DIVISOR => self.unsampled_ns += cpu_ns,
                Some(cpu_ns) if cpu_ns < YOUNG_PERIODS * self.main_period_ns => {
                    self.interval.short_exit_count += 1;
                    self.interval.short_cpu_ns += cpu_ns;
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// The count that a sample of the main event or of its fast copy stands for. 0 if the other event counts instead.
    pub fn weigh_sample(&mut self, sample: &Sample, is_fast: bool) -> u64 {
        self.has_fast_samples |= is_fast;
        self.interval.main_sample_count += u64::from(!is_fast);
        let mode = if sample.time >= self.mode_start_ns { self.mode } else { self.previous_mode };
        let age_ns = self.young_threads.get(&sample.tid).map(|clock| clock.get_cpu_ns(sample.time));
        let Some(age_ns) = age_ns.filter(|&age_ns| age_ns < YOUNG_PERIODS * self.main_period_ns) else {
            self.young_threads.remove(&sample.tid);
            return if is_fast { 0 } else { sample.period };
        };
        let factor = match (is_fast, mode.weight_factor) {
            (true, factor) => factor,
            (false, factor) => u64::from(factor == 0 || !self.has_fast_samples),
        };
        // A sample stands for half a period on each side, and the first one for all the time before it. The kernel can
        // pass a partly elapsed period to a new thread, and a first sample that comes later follows time in the kernel.
        let event_ids = &mut self.young_threads.entry(sample.tid).or_default().event_ids;
        let is_first = !event_ids.contains(&sample.event_id);
        event_ids.extend(is_first.then_some(sample.event_id));
        let age = (u128::from(age_ns) * u128::from(self.main_period) / u128::from(self.main_period_ns)) as u64;
        let is_at_start = is_first && age < sample.period * 3 / 2;
        factor * if is_at_start { age.min(sample.period) + sample.period / 2 } else { sample.period }
    }

    /// Chooses the mode from `now_ns` on.
    pub fn update_mode(&mut self, now_ns: u64) -> FastMode {
        let elapsed_ns = now_ns - std::mem::replace(&mut self.last_update_ns, now_ns);
        self.active_duration_ns += if self.is_active { elapsed_ns } else { 0 };
        let Interval { start_ns, short_exit_count, short_cpu_ns, main_sample_count } = self.interval;
        let has_short_threads = short_exit_count >= MIN_SHORT_EXITS
            && short_cpu_ns as f64 >= MIN_SHORT_SHARE * (main_sample_count * self.main_period_ns) as f64;
        if has_short_threads || now_ns - start_ns > MAX_INTERVAL_NS {
            self.is_active = has_short_threads;
            self.interval = Interval { start_ns: now_ns, ..Interval::default() };
        }
        let window_index = self.active_duration_ns / WINDOW_NS;
        let mode = match self.active_duration_ns {
            _ if !self.is_active => FastMode::default(),
            ..DENSE_DURATION_NS => FastMode { is_enabled: true, weight_factor: 1 },
            _ => FastMode { is_enabled: window_index.is_multiple_of(SPARSE_FACTOR), weight_factor: SPARSE_FACTOR },
        };
        if mode != self.mode {
            (self.previous_mode, self.mode, self.mode_start_ns) = (self.mode, mode, now_ns);
        }
        mode
    }

    /// The next fast period. Multiples of the golden ratio cover the range evenly after any number of calls.
    pub fn generate_fast_period(&mut self) -> u64 {
        self.period_index += 1;
        let exponent = (self.period_index as f64 * std::f64::consts::GOLDEN_RATIO).fract();
        ((self.main_period / FAST_DIVISOR) as f64 * exponent.exp2()) as u64
    }
}
