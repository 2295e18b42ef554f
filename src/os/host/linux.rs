//! A Linux host.

use std::io;
use std::ops::Range;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use memmap2::{Advice, Mmap, MmapMut, UncheckedAdvice};
use procfs::{Current, LoadAverage, Uptime};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

pub use crate::os::process_memory::ProcessMemory;
pub use crate::os::procfs::read_resident_bytes;
use crate::os::{procfs::read_process_stat, scheduler};

/// `CLOCK_MONOTONIC`, which perf events use for their timestamps.
pub(in crate::os) fn read_monotonic_ns() -> u64 {
    read_clock(ClockId::Monotonic)
}

pub(in crate::os) fn read_thread_cpu_ns() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

pub(in crate::os) fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn get_page_size() -> usize {
    rustix::param::page_size()
}

/// Enters the kernel, and does next to nothing there.
pub fn make_null_system_call() {
    std::hint::black_box(rustix::process::getppid());
}

/// Whether the other runnable threads leave a CPU free for the caller, which is one of them.
pub fn has_free_cpu() -> Option<bool> {
    let runnable_count = libc::c_long::from(LoadAverage::current().ok()?.cur);
    // SAFETY: `sysconf` takes no pointer.
    Some(runnable_count <= unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) })
}

pub fn pin_current_thread(cpu: usize) {
    _ = scheduler::pin_thread(scheduler::get_thread_id(), cpu);
}

/// Starts a thread that never preempts another, and that avoids `busy_cpus`.
pub fn spawn_batch_thread(
    name: &str,
    busy_cpus: impl Iterator<Item = usize>,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // The kernel would otherwise start the thread on a busy CPU. A thread inherits its creator's affinity.
    let allowed_cpus = sched_getaffinity(None)?;
    let mut free_cpus = allowed_cpus;
    busy_cpus.for_each(|cpu| free_cpus.unset(cpu));
    _ = sched_setaffinity(None, &free_cpus);
    let handle = thread::Builder::new().name(name.into()).spawn(|| {
        scheduler::use_batch_policy();
        work();
    });
    _ = sched_setaffinity(None, &allowed_cpus);
    handle
}

pub fn read_process_start_time(pid: u32) -> Option<SystemTime> {
    let start_seconds = read_process_stat(pid)?.starttime as f64 / procfs::ticks_per_second() as f64;
    SystemTime::now().checked_sub(Duration::try_from_secs_f64(Uptime::current().ok()?.uptime - start_seconds).ok()?)
}

/// Whether the file behind `map` has become shorter, so that reading its last page would raise SIGBUS.
pub fn is_mapped_file_truncated(map: &Mmap) -> bool {
    let result = map.len().checked_sub(1).map(|last_offset| map.advise_range(Advice::PopulateRead, last_offset, 1));
    result.and_then(|result| result.err()?.raw_os_error()) == Some(libc::EFAULT)
}

/// Removes the pages of `range` from corewait's resident set.
pub fn release_mapped_pages(map: &Mmap, range: Range<usize>) {
    // SAFETY: the mapping is shared and read-only, so released pages reload with the same contents.
    _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
}

pub fn disable_huge_pages(map: &MmapMut) {
    // This fails only if the kernel has no huge pages.
    _ = map.advise(Advice::NoHugePage);
}
