//! The clock that samples, phases and deadlines share.

use std::time::{Duration, SystemTime};

use super::host;

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;

/// Nanoseconds on the monotonic clock that samples are stamped with.
pub fn now_ns() -> u64 {
    host::read_monotonic_ns()
}

/// The calling thread's CPU time, which is independent of the machine's load.
pub fn read_thread_cpu_ns() -> u64 {
    host::read_thread_cpu_ns()
}

pub fn to_ns(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Unix time minus `now_ns`, in nanoseconds.
pub fn read_unix_offset() -> i128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i128 - i128::from(now_ns())
}
