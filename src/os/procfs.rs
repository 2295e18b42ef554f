//! Process and thread state from /proc.

use std::fs;

pub use procfs::process::Stat;
use procfs::process::{Schedstat, StatM, Status};
use procfs::{Current, FromRead, LoadAverage};

pub fn read_process_stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// `None` once the process has released its memory.
pub fn read_resident_bytes(pid: u32) -> Option<u64> {
    let page_count = StatM::from_file(format!("/proc/{pid}/statm")).ok()?.resident;
    (page_count > 0).then(|| page_count * rustix::param::page_size() as u64)
}

pub fn read_thread_stat(pid: u32, tid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()
}

/// A thread's CPU time in nanoseconds: exact while it is off the CPU, and up to one scheduler tick old while it runs.
pub fn read_thread_cpu_ns(pid: u32, tid: u32) -> Option<u64> {
    Some(Schedstat::from_file(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?.sum_exec_runtime)
}

/// The process or thread id that the kernel allocated last.
pub fn read_last_pid() -> Option<u32> {
    Some(LoadAverage::current().ok()?.latest_pid)
}

/// The integer in /proc/sys/kernel/`name`.
pub fn read_kernel_setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

pub fn list_processes() -> Vec<u32> {
    list_ids("/proc")
}

pub fn list_threads(pid: u32) -> Vec<u32> {
    list_ids(&format!("/proc/{pid}/task"))
}

/// Whether any thread of process `pid` exists. The main thread can be a zombie while other threads run.
pub fn is_alive(pid: u32) -> bool {
    read_process_stat(pid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
}

/// Whether the kernel denies this user access to the address space of process `pid`.
pub fn is_access_denied(pid: u32) -> bool {
    fs::File::open(format!("/proc/{pid}/maps")).is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}

/// Whether thread `tid` discards `signal`, by SIG_IGN or by default.
pub fn is_signal_ignored(tid: u32, signal: i32) -> bool {
    let is_ignored_by_default = matches!(signal, libc::SIGCHLD | libc::SIGURG | libc::SIGWINCH);
    read_status(tid).is_some_and(|status| {
        contains_signal(status.sigign, signal) || is_ignored_by_default && !contains_signal(status.sigcgt, signal)
    })
}

/// Whether thread `tid` has a handler for a signal other than a CPU exception's and the C library's internal ones.
#[cfg(target_arch = "aarch64")]
pub fn handles_asynchronous_signals(tid: u32) -> bool {
    let excluded = [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, 32, 33];
    let excluded_set: u64 = excluded.iter().map(|signal| 1 << (signal - 1)).sum();
    read_status(tid).is_none_or(|status| status.sigcgt & !excluded_set != 0)
}

/// The conversion is needed because the `procfs` crate rejects a thread name that is not UTF-8.
pub fn read_status(tid: u32) -> Option<Status> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&status).as_bytes()).ok()
}

/// Whether thread `tid` has a handler for `signal`.
pub fn is_signal_caught(tid: u32, signal: i32) -> bool {
    read_status(tid).is_some_and(|status| contains_signal(status.sigcgt, signal))
}

/// Whether `signal` is pending for thread `tid` alone, and is not blocked.
pub fn is_signal_deliverable(tid: u32, signal: i32) -> bool {
    read_status(tid).is_some_and(|status| contains_signal(status.sigpnd & !status.sigblk, signal))
}

fn contains_signal(set: u64, signal: i32) -> bool {
    set >> (signal - 1) & 1 == 1
}

/// The lines of /proc/`pid`/maps that describe executable memory.
pub fn read_executable_maps(pid: u32) -> Vec<u8> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let is_executable =
        |line: &&[u8]| line.split(|&byte| byte == b' ').nth(1).is_some_and(|permissions| permissions.contains(&b'x'));
    maps.split_inclusive(|&byte| byte == b'\n').filter(is_executable).flatten().copied().collect()
}

fn list_ids(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Whether the real user id of process `pid` is this process's effective one.
pub fn is_owned_by_user(pid: u32) -> bool {
    read_status(pid).is_some_and(|status| status.ruid == rustix::process::geteuid().as_raw())
}
