//! CPU affinity and scheduling policy of corewait's own threads.

use std::io;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The shortest time slice that the kernel accepts.
const MIN_SLICE_NS: u64 = 100_000;

pub fn get_thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

/// The CPUs on which process `pid` may run, in the kernel's numbering. Empty if they are unknown.
pub fn list_allowed_cpus(pid: u32) -> Vec<usize> {
    let cpu_set = i32::try_from(pid).ok().and_then(|pid| sched_getaffinity(Pid::from_raw(pid)).ok());
    (0..CpuSet::MAX_CPU).filter(|&cpu| cpu_set.as_ref().is_some_and(|cpu_set| cpu_set.is_set(cpu))).collect()
}

/// Restricts corewait's thread `tid` to `cpu`. A sleeping thread moves when it next wakes.
pub fn pin_thread(tid: u32, cpu: usize) -> io::Result<()> {
    let mut cpu_set = CpuSet::new();
    cpu_set.set(Some(cpu).filter(|&cpu| cpu < CpuSet::MAX_CPU).ok_or(io::ErrorKind::InvalidInput)?);
    Ok(sched_setaffinity(Pid::from_raw(tid as i32), &cpu_set)?)
}

/// Makes the calling thread preempt the running task when it wakes, as far as its privileges allow: by the lowest
/// real-time priority, or else by a short slice, which since Linux 6.12 gives it the earliest deadline.
pub fn request_wakeup_preemption() {
    if !set_policy(libc::SCHED_FIFO, 1, 0) {
        set_policy(libc::SCHED_OTHER, 0, MIN_SLICE_NS);
    }
}

/// Makes the calling thread never preempt another when it wakes.
pub fn use_batch_policy() {
    set_policy(libc::SCHED_BATCH, 0, 0);
}

fn set_policy(policy: i32, priority: u32, slice_ns: u64) -> bool {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: policy as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: priority,
        sched_runtime: slice_ns,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`. Thread id 0 is the calling thread.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) == 0 }
}
