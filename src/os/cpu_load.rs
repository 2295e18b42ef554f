//! Whether other programs leave corewait a CPU.

use procfs::{CurrentSI, KernelStats};
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::ClockId;

use super::clock::MILLISECOND;
use super::host::read_clock;

/// The kernel reports idle time in units of 10 ms.
const MIN_INTERVAL_NS: u64 = 100 * MILLISECOND;
const MIN_AVAILABLE_CPUS: f64 = 0.6;

#[derive(Default)]
pub struct LoadMonitor {
    /// The time of the last reading, and the available CPU time up to it.
    last_reading: Option<(u64, u64)>,
    is_saturated: Option<bool>,
}

impl LoadMonitor {
    /// Whether other programs recently used nearly all of corewait's CPUs. `None` until that has been measured.
    pub fn poll_saturation(&mut self, now_ns: u64) -> Option<bool> {
        if self.last_reading.is_none_or(|(time_ns, _)| now_ns >= time_ns + MIN_INTERVAL_NS) {
            let available_ns = read_available_ns().unwrap_or(now_ns);
            self.is_saturated = self.last_reading.replace((now_ns, available_ns)).map(|(time_ns, previous_ns)| {
                (available_ns.saturating_sub(previous_ns) as f64) < MIN_AVAILABLE_CPUS * (now_ns - time_ns) as f64
            });
        }
        self.is_saturated
    }
}

/// The idle time of corewait's CPUs, plus the time that corewait itself has used.
fn read_available_ns() -> Option<u64> {
    let (allowed_cpus, statistics) = (sched_getaffinity(None).ok()?, KernelStats::current().ok()?);
    let allowed =
        statistics.cpu_time.iter().take(CpuSet::MAX_CPU).enumerate().filter(|&(cpu, _)| allowed_cpus.is_set(cpu));
    let idle_ms: u64 = allowed.map(|(_, times)| times.idle_ms() + times.iowait_ms().unwrap_or(0)).sum();
    Some(idle_ms * MILLISECOND + read_clock(ClockId::ProcessCPUTime))
}
