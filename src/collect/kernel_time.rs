//! Estimates kernel time where perf events may sample only user mode.
//!
//! The timer drops each tick that finds the thread in the kernel. So a thread's kernel time is its time on a CPU, from
//! context switches, less the time of its ticks. That is divided among the page faults that were sampled while ticks
//! were missing, and the system calls on whose return a tick landed.

use super::charge::Charge;
use super::sample_log::SampleContext;
use crate::recording::{ExecutionMode, KernelEntry, Unit};

/// A thread's kernel time is divided after this much CPU time. Longer intervals hold more evidence of rare calls.
const INTERVAL_NS: u64 = 2_000_000_000;
/// The time after a run's last tick is user time that no tick covers.
const INITIAL_EXCESS_NS: u64 = 2_000_000;
/// A tick this far from its expected phase was delayed, because the hypervisor had taken the CPU.
const MAX_TICK_JITTER_NS: u64 = 150_000;
/// Page faults are sampled about once per millisecond, so one sample explains at most this much time.
const MAX_FAULT_SAMPLE_NS: u64 = 2_500_000;
/// Upper bounds on the cost of a fault on a base page, and on a huge page.
const BASE_FAULT_NS: u64 = 5_000;
const HUGE_FAULT_NS: u64 = 500_000;
/// A tick lands on the return from a system call if it expires while the kernel has interrupts off, for a fraction of a
/// microsecond. These are the ratios of a call's duration to that window: for a trivial call, a typical call, and the
/// longest that repeated landings explain.
const TRIVIAL_CALL_RATIO: u64 = 2;
const TYPICAL_CALL_RATIO: u64 = 20;
const MAX_CALL_RATIO: u64 = 500;
/// With fewer ticks, a thread's user time comes from its cycles and the clock frequency of the whole run.
const MIN_TICK_COUNT: u64 = 8;
const NOMINAL_CYCLES_PER_NS: f64 = 3.0;

/// The state that all threads share.
pub struct KernelTotals {
    pub unit: Unit,
    /// By how much ticks have overstated user time. A timer's elapsed period passes from thread to thread and short
    /// threads are sampled in windows, so only the sum over threads is exact. Later kernel time is reduced by this.
    excess_ns: u64,
    /// The sums over the intervals with enough ticks.
    user_cycles: u64,
    user_ns: u64,
}

impl KernelTotals {
    pub fn new(unit: Unit) -> KernelTotals {
        KernelTotals { unit, excess_ns: INITIAL_EXCESS_NS, user_cycles: 0, user_ns: 0 }
    }

    fn compute_count_per_ns(&self) -> f64 {
        match (self.unit, self.user_ns) {
            (Unit::Ns, _) => 1.0,
            (_, 0) => NOMINAL_CYCLES_PER_NS,
            _ => self.user_cycles as f64 / self.user_ns as f64,
        }
    }
}

/// A sample of a kernel entry. `weight` is its part in the kernel time of its kind.
struct Evidence {
    context: SampleContext,
    time: u64,
    weight: u64,
}

/// One thread's evidence. Every `cpu_ns` parameter is the thread's CPU time so far.
#[derive(Default)]
pub struct KernelEstimator {
    interval: Interval,
    /// The gap is the time since the last tick.
    gap_start_ns: u64,
    /// The index in `Interval::faults` of the gap's first sample. From there on, weights are still fault counts.
    gap_fault_index: usize,
    /// The part of the gap in which page faults occurred.
    gap_fault_ns: u64,
    last_fault_ns: u64,
    /// Whether the gap started with a tick, and has had no context switch.
    is_gap_continuous: bool,
}

#[derive(Default)]
struct Interval {
    cpu_ns: u64,
    tick_ns: u64,
    tick_count: u64,
    user_cycles: u64,
    fault_count: u64,
    faults: Vec<Evidence>,
    /// The ticks that landed on the return from a system call.
    landings: Vec<Evidence>,
    /// The length of the gaps that end in a landing.
    landing_gap_ns: u64,
    /// The end and the missing time of each gap that faults do not explain.
    gaps: Vec<(u64, u64)>,
}

impl KernelEstimator {
    /// Adds a tick that stands for `period_ns`. `landing` is its context if it is on the return from a system call.
    /// Returns the time that the hypervisor took since the previous tick, which the caller subtracts from `cpu_ns`.
    pub fn add_tick(&mut self, cpu_ns: u64, time: u64, period_ns: u64, landing: Option<SampleContext>) -> u64 {
        let gap_ns = cpu_ns.saturating_sub(self.gap_start_ns);
        let phase_ns = gap_ns.checked_rem(period_ns).unwrap_or(0);
        let is_late = self.is_gap_continuous && phase_ns.min(period_ns - phase_ns) > MAX_TICK_JITTER_NS;
        let stolen_ns = if is_late { (gap_ns - phase_ns).saturating_sub(period_ns + self.gap_fault_ns) } else { 0 };
        self.close_gap(cpu_ns - stolen_ns, time, period_ns);
        self.is_gap_continuous = true;
        match landing {
            Some(context) => self.interval.landings.push(Evidence { context, time, weight: period_ns }),
            None => self.interval.tick_ns += period_ns,
        }
        self.interval.landing_gap_ns += landing.map_or(0, |_| gap_ns - stolen_ns);
        self.interval.tick_count += 1;
        stolen_ns
    }

    pub fn add_user_cycles(&mut self, cycles: u64) {
        self.interval.user_cycles += cycles;
    }

    pub fn add_faults(&mut self, cpu_ns: u64, time: u64, fault_count: u64, context: SampleContext) {
        let spacing_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.last_fault_ns, cpu_ns));
        self.gap_fault_ns += spacing_ns.min(MAX_FAULT_SAMPLE_NS).min(fault_count.saturating_mul(HUGE_FAULT_NS));
        self.interval.fault_count += fault_count;
        self.interval.faults.push(Evidence { context, time, weight: fault_count });
    }

    pub fn handle_switch(&mut self) {
        self.is_gap_continuous = false;
    }

    /// Excludes the time since the last tick, because ticks in it may have been lost.
    pub fn discard_gap(&mut self, cpu_ns: u64) {
        self.interval.faults.truncate(self.gap_fault_index);
        (self.gap_start_ns, self.gap_fault_ns, self.is_gap_continuous) = (cpu_ns, 0, false);
    }

    pub fn is_interval_complete(&self) -> bool {
        self.interval.cpu_ns >= INTERVAL_NS
    }

    fn close_gap(&mut self, cpu_ns: u64, time: u64, period_ns: u64) {
        let gap_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.gap_start_ns, cpu_ns));
        let missing_ns = gap_ns.saturating_sub(period_ns);
        let fault_ns = missing_ns.min(std::mem::take(&mut self.gap_fault_ns));
        let faults = &mut self.interval.faults[self.gap_fault_index..];
        let fault_count = sum_weights(faults);
        faults.iter_mut().for_each(|fault| fault.weight = scale_count(fault_ns, fault.weight, fault_count));
        self.gap_fault_index = self.interval.faults.len();
        self.interval.cpu_ns += gap_ns;
        if missing_ns - fault_ns > period_ns / 2 {
            self.interval.gaps.push((time, missing_ns - fault_ns));
        }
    }

    /// Appends the kernel time up to `cpu_ns` to `charges`. What no evidence explains is charged to `unplaced`.
    pub fn finish_interval(
        &mut self,
        cpu_ns: u64,
        time: u64,
        unplaced: SampleContext,
        totals: &mut KernelTotals,
        charges: &mut Vec<Charge>,
    ) {
        self.close_gap(cpu_ns, time, 0);
        self.gap_fault_index = 0;
        let interval = std::mem::take(&mut self.interval);
        let user_ns = interval.estimate_user_ns(totals) + totals.excess_ns;
        totals.excess_ns = user_ns.saturating_sub(interval.cpu_ns);
        let [fault_ns, landing_ns, unplaced_ns] = interval.divide_time(interval.cpu_ns.saturating_sub(user_ns));
        let gaps = interval.gaps.iter().copied().chain([(time, 1)]);
        let gaps: Vec<_> = gaps.map(|(time, weight)| Evidence { context: unplaced, time, weight }).collect();
        for (evidence, entry, time_ns) in [
            (&interval.faults, KernelEntry::PageFault, fault_ns),
            (&interval.landings, KernelEntry::SystemCall, landing_ns),
            (&gaps, KernelEntry::Unknown, unplaced_ns),
        ] {
            let (total, weight_sum) = ((time_ns as f64 * totals.compute_count_per_ns()) as u64, sum_weights(evidence));
            let build_charge = |&Evidence { context, time, weight }| Charge {
                context,
                mode: ExecutionMode::Kernel(entry),
                time,
                count: scale_count(total, weight, weight_sum),
            };
            charges.extend(evidence.iter().map(build_charge).filter(|charge| charge.count > 0));
        }
    }
}

impl Interval {
    fn estimate_user_ns(&self, totals: &mut KernelTotals) -> u64 {
        if totals.unit != Unit::Ns && self.tick_count < MIN_TICK_COUNT {
            return (self.user_cycles as f64 / totals.compute_count_per_ns()) as u64;
        }
        totals.user_cycles += self.user_cycles;
        totals.user_ns += self.tick_ns;
        self.tick_ns
    }

    /// Divides `kernel_ns` among the faults, landings and no evidence. The most certain claims are met first.
    fn divide_time(&self, kernel_ns: u64) -> [u64; 3] {
        const FAULTS: usize = 0;
        const LANDINGS: usize = 1;
        const UNPLACED: usize = 2;
        let (fault_ns, landing_ns) = (sum_weights(&self.faults), sum_weights(&self.landings));
        let limits = [
            (LANDINGS, landing_ns * TRIVIAL_CALL_RATIO),
            (FAULTS, fault_ns.min(self.fault_count.saturating_mul(BASE_FAULT_NS))),
            (LANDINGS, landing_ns * TYPICAL_CALL_RATIO),
            (FAULTS, fault_ns),
            (LANDINGS, self.landing_gap_ns),
            (LANDINGS, if self.landings.len() > 1 { landing_ns * MAX_CALL_RATIO } else { 0 }),
            (UNPLACED, kernel_ns),
        ];
        let mut parts = [0; 3];
        for (index, limit_ns) in limits {
            parts[index] += limit_ns.saturating_sub(parts[index]).min(kernel_ns - parts.iter().sum::<u64>());
        }
        parts
    }
}

fn sum_weights(evidence: &[Evidence]) -> u64 {
    evidence.iter().map(|evidence| evidence.weight).sum()
}

fn scale_count(count: u64, weight: u64, weight_sum: u64) -> u64 {
    (u128::from(count) * u128::from(weight) / u128::from(weight_sum.max(1))) as u64
}
