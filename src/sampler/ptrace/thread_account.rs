//! The CPU time of one polled thread, and the weight of its samples.

use crate::os::procfs::{self, Stat};

/// The scheduler ticks over which a thread's time is divided between user mode and the kernel.
const SPLIT_TICK_COUNT: u64 = 4;
const MAX_SAMPLED_INTERVAL_NS: u64 = 5_000_000;

#[derive(Default)]
pub struct ThreadAccount {
    pub pid: u32,
    /// When it was last seen to run, and when to poll it next.
    pub last_active_ns: u64,
    pub next_poll_ns: u64,
    /// For a thread that started since the previous poll, the time between those polls.
    pub discovery_interval_ns: Option<u64>,
    /// Its CPU time when last read, and at its last sample.
    cpu_ns: u64,
    sampled_cpu_ns: u64,
    /// The user and kernel time that no sample has received yet.
    unassigned_ns: [u64; 2],
    /// Its name and state at the last poll.
    pub name: String,
    is_blocked: bool,
    last_poll_ns: Option<u64>,
    /// Its user and kernel ticks at the start of the current split, and the kernel's share in the previous one.
    split_start_ticks: (u64, u64),
    kernel_share: Option<f64>,
}

impl ThreadAccount {
    pub fn new(pid: u32, discovery_interval_ns: Option<u64>) -> ThreadAccount {
        ThreadAccount { pid, discovery_interval_ns, ..ThreadAccount::default() }
    }

    /// Reads the CPU time of thread `tid`, and returns its increase. `None` if the thread has exited, or if the kernel
    /// keeps no scheduler statistics.
    pub fn update_cpu_time(&mut self, tid: u32) -> Option<u64> {
        let cpu_ns = procfs::read_thread_cpu_ns(self.pid, tid)?.max(self.cpu_ns);
        (cpu_ns > 0).then(|| cpu_ns - std::mem::replace(&mut self.cpu_ns, cpu_ns))
    }

    /// Returns the CPU time since the last call.
    pub fn take_unsampled_ns(&mut self) -> u64 {
        self.cpu_ns - std::mem::replace(&mut self.sampled_cpu_ns, self.cpu_ns)
    }

    pub fn get_unsampled_ns(&self) -> u64 {
        self.cpu_ns - self.sampled_cpu_ns
    }

    pub fn update_kernel_share(&mut self, stat: &Stat) {
        let user_ticks = stat.utime.saturating_sub(self.split_start_ticks.0);
        let kernel_ticks = stat.stime.saturating_sub(self.split_start_ticks.1);
        if user_ticks + kernel_ticks >= if self.kernel_share.is_some() { SPLIT_TICK_COUNT } else { 1 } {
            self.kernel_share = Some(kernel_ticks as f64 / (user_ticks + kernel_ticks) as f64);
            self.split_start_ticks = (stat.utime, stat.stime);
        }
    }

    /// The user or kernel time that a stop stands for, given the `cpu_ns` since the previous one.
    pub fn weigh_stop(&mut self, cpu_ns: u64, is_in_kernel: bool) -> Option<u64> {
        // A thread notices the request at its next system call, if that comes before the interrupt does. So it stops in
        // the kernel far more often than it is there, and the kernel's own accounting is the better estimate.
        let max_share = if is_in_kernel { 1.0 } else { 0.5 };
        let known_share = self.kernel_share.or_else(|| is_in_kernel.then(|| self.read_process_kernel_share())?);
        let kernel_share = known_share.map_or(u8::from(is_in_kernel).into(), |share| share.min(max_share));
        let kernel_ns = (cpu_ns as f64 * kernel_share) as u64;
        self.unassigned_ns[0] += cpu_ns - kernel_ns;
        self.unassigned_ns[1] += kernel_ns;
        Some(std::mem::take(&mut self.unassigned_ns[usize::from(is_in_kernel)])).filter(|&time_ns| time_ns > 0)
    }

    /// The estimate for a thread that has no ticks of its own yet.
    fn read_process_kernel_share(&self) -> Option<f64> {
        let Stat { utime, stime, .. } = procfs::read_process_stat(self.pid)?;
        (utime + stime >= SPLIT_TICK_COUNT).then(|| stime as f64 / (utime + stime) as f64)
    }

    /// Notes a poll at `now_ns`, with `added_ns` of CPU time since the last one. Returns the time for which the previous
    /// wait continued, and the time of a new wait if there is one.
    pub fn update_waits(&mut self, now_ns: u64, added_ns: u64, is_blocked: bool) -> (u64, Option<u64>) {
        let interval_ns = self.last_poll_ns.replace(now_ns).map_or(0, |last_ns| now_ns - last_ns);
        let was_blocked = std::mem::replace(&mut self.is_blocked, is_blocked);
        match was_blocked {
            true if is_blocked && added_ns == 0 => (interval_ns, None),
            // The polls of a sleeping thread are too far apart for its state at one to stand for the whole interval.
            true if interval_ns > MAX_SAMPLED_INTERVAL_NS => {
                (interval_ns.saturating_sub(added_ns), is_blocked.then_some(0))
            }
            _ => (0, is_blocked.then_some(interval_ns)),
        }
    }
}
