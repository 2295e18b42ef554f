//! Measures this machine's `CoreParameters` with microbenchmarks, once per CPU model.

mod branches;
mod cache;
mod kernel;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod kernels;
mod memory;
mod operations;
mod timer;

use self::branches::BranchBenchmarks;
use self::cache::ParameterCache;
use self::memory::MemoryBenchmarks;
use self::timer::Timer;
use super::machine::Machine;
use super::parameters::CoreParameters;
use crate::os::clock::{self, MILLISECOND};
use crate::os::{directories, host};

const TIME_LIMIT_NS: u64 = 150 * MILLISECOND;
/// Calibration ends after `MIN_ROUNDS` once its minima are stable.
const MIN_ROUNDS: usize = 6;
const SIGNATURE_ROUNDS: usize = 3;
/// Cached parameters belong to another core design if a latency differs by more than this factor.
const MAX_SIGNATURE_RATIO: f32 = 1.2;
/// More implausible measurements than this indicate an emulator, where none is meaningful.
const MAX_IMPLAUSIBLE_COUNT: usize = 5;
/// How far the L1 latency may be from a whole number of cycles, as a fraction, when no sibling thread is running.
const MAX_LATENCY_ERROR: f32 = 0.015;

impl Machine {
    /// Replaces `parameters` with those that an earlier calibration cached, if any. It runs no benchmark.
    pub fn load_calibration(&mut self) {
        self.parameters = self.open_cache().and_then(|cache| cache.load_parameters()).unwrap_or(self.parameters);
    }

    /// Replaces `parameters` with cached or measured ones, in under 0.2 s. The defaults stay if the machine is too
    /// noisy. `self` must describe the local machine.
    pub fn calibrate_parameters(&mut self) {
        let calibrate = || {
            // This fails if a cpuset excludes the CPU; the program then cannot run there either.
            self.big_core.inspect(|&cpu| host::pin_current_thread(cpu));
            let cache = self.open_cache();
            cache.as_ref().and_then(ParameterCache::load_parameters).filter(matches_this_core).or_else(|| {
                let (parameters, is_reusable) =
                    validate_measurements(self.parameters, run_benchmarks(self.parameters)?);
                // Without a writable cache, each run calibrates.
                cache.filter(|_| is_reusable).inspect(|cache| _ = cache.store_parameters(parameters));
                Some(parameters)
            })
        };
        // A separate thread, so that the program does not inherit the CPU affinity.
        let parameters =
            std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, calibrate).ok()?.join().ok()?);
        self.parameters = parameters.unwrap_or(self.parameters);
    }

    fn open_cache(&self) -> Option<ParameterCache> {
        Some(ParameterCache::new(&directories::get_cache_directory().ok()?, &self.model, self.parameters))
    }
}

/// Whether this core has the latencies of `cached`. A hypervisor may report one model on different hosts.
fn matches_this_core(cached: &CoreParameters) -> bool {
    let mut timer = Timer::new(u64::MAX);
    let is_close = |(a, b): (f32, f32)| a.max(b) <= MAX_SIGNATURE_RATIO * a.min(b);
    let mut matches_once = || {
        timer.measure_frequency()?;
        Some(
            operations::measure_signature(&mut timer)?.into_iter().zip(operations::get_signature(cached)).all(is_close),
        )
    };
    !cached.is_calibrated || (0..SIGNATURE_ROUNDS).any(|_| matches_once() == Some(true))
}

/// Returns `defaults` with the measured values, or `None` if they did not stabilise within `TIME_LIMIT_NS`.
fn run_benchmarks(defaults: CoreParameters) -> Option<CoreParameters> {
    let (mut timer, page_size) = (Timer::new(clock::now_ns() + TIME_LIMIT_NS), host::get_page_size());
    let (mut memory, branches) = (MemoryBenchmarks::new(&timer, page_size)?, BranchBenchmarks::new());
    let rounds = std::iter::from_fn(|| {
        let mut measured = CoreParameters { cycles_per_ns: timer.measure_frequency()?, ..defaults };
        measured.memory.page_size = page_size as u64;
        operations::measure_operations(&mut timer, &mut measured)?;
        branches.measure_branches(&mut timer, &mut measured)?;
        memory.measure_memory(&mut timer, &mut measured)?;
        Some(timer.is_stable().then_some(measured))
    });
    let mut latest = None;
    for measured in rounds.skip(MIN_ROUNDS - 1).flatten() {
        latest = Some(measured);
        if !is_core_shared(&measured) {
            break;
        }
    }
    latest
}

/// Whether another hardware thread used the core throughout the measurements, which a virtual machine cannot see. Its
/// instructions delay some loads of a chain, whose latency is otherwise a whole number of cycles.
fn is_core_shared(measured: &CoreParameters) -> bool {
    let latency = measured.memory.caches[0].latency;
    (latency - latency.round()).abs() > MAX_LATENCY_ERROR * latency
}

/// Returns `defaults` with the plausible values of `measured`, and whether the result holds for later runs.
fn validate_measurements(defaults: CoreParameters, measured: CoreParameters) -> (CoreParameters, bool) {
    let is_shared = is_core_shared(&measured);
    // The benchmark's instructions reach only about the core's width, so a default that is near the measurement stays.
    let keeps_default_width = is_shared || (0.8..1.15).contains(&(measured.issue_width / defaults.issue_width));
    let issue_width = if keeps_default_width { defaults.issue_width } else { measured.issue_width.round() };
    let mut parameters = defaults;
    let implausible_names = parameters.copy_plausible(CoreParameters { is_calibrated: true, issue_width, ..measured });
    if implausible_names.len() > MAX_IMPLAUSIBLE_COUNT { (defaults, true) } else { (parameters, !is_shared) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULTS: CoreParameters = {
        let mut defaults = CoreParameters::TYPICAL;
        defaults.memory.caches[0].latency = 4.0;
        defaults
    };

    #[test]
    fn implausible_value_keeps_its_default() {
        let mut measured = CoreParameters { cycles_per_ns: 2.5, ..DEFAULTS };
        (measured.penalties.mispredict, measured.memory.dram_latency) = (900.0, f32::NAN);
        let expected = CoreParameters { is_calibrated: true, cycles_per_ns: 2.5, ..DEFAULTS };
        assert_eq!(validate_measurements(DEFAULTS, measured), (expected, true));
    }

    #[test]
    fn emulator_measurements_are_discarded() {
        let mut measured = CoreParameters { cycles_per_ns: 1.0, ..DEFAULTS };
        measured.operation_costs.float_divide.iter_mut().for_each(|cost| cost.latency = 200.0);
        measured.memory.caches.iter_mut().for_each(|level| level.latency = 300.0);
        measured.penalties.mispredict = 0.0;
        assert_eq!(validate_measurements(DEFAULTS, measured).0, DEFAULTS);
    }

    #[test]
    fn issue_width_is_corrected_unless_core_is_shared() {
        let cases =
            [(5.6, 4.01, (6.0, true)), (3.9, 5.0, (4.0, true)), (7.8, 4.0, (8.0, true)), (3.9, 4.15, (6.0, false))];
        for (issue_width, load_latency, expected) in cases {
            let mut measured = CoreParameters { issue_width, ..DEFAULTS };
            measured.memory.caches[0].latency = load_latency;
            let (parameters, is_reusable) = validate_measurements(DEFAULTS, measured);
            assert_eq!((parameters.issue_width, is_reusable), expected);
        }
    }

    #[test]
    fn cache_of_another_core_is_rejected() {
        let mut cached = CoreParameters { is_calibrated: true, ..DEFAULTS };
        cached.operation_costs.float_add.latency = 0.01;
        assert!(!matches_this_core(&cached));
    }
}
