//! Counts the signals that ask corewait to stop, so that a recorder can save its samples first.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};

pub use signal_hook::consts::signal::*;

/// A signal can be sent to corewait, to its helper process, or to both as a group, which must count once.
#[derive(Default)]
struct SignalCounters {
    counts: [AtomicUsize; 2],
    last_signal: AtomicI32,
}

/// In a mapping that a forked process shares.
static COUNTERS: OnceLock<&SignalCounters> = OnceLock::new();
/// This process's index in `SignalCounters::counts`.
static COUNTER_INDEX: AtomicUsize = AtomicUsize::new(0);

/// Makes SIGINT, SIGQUIT, SIGTERM and SIGHUP increment a counter instead of terminating the process. A signal that was
/// inherited as ignored (`nohup`, a background job) stays ignored.
pub fn install_handlers() -> io::Result<()> {
    if COUNTERS.get().is_some() {
        return Ok(());
    }
    let allocated = allocate_counters()?;
    let counters = *COUNTERS.get_or_init(|| allocated);
    for signal in list_stop_signals() {
        let count_signal = move || {
            counters.last_signal.store(signal, Ordering::SeqCst);
            counters.counts[COUNTER_INDEX.load(Ordering::SeqCst)].fetch_add(1, Ordering::SeqCst);
        };
        // SAFETY: the handler accesses only atomics.
        unsafe { signal_hook::low_level::register(signal, count_signal) }?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn allocate_counters() -> io::Result<&'static SignalCounters> {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    let (size, protection) = (size_of::<SignalCounters>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, page-aligned and never unmapped, and zeroes are a valid `SignalCounters`.
    Ok(unsafe { &*mmap_anonymous(std::ptr::null_mut(), size, protection, MapFlags::SHARED)?.cast() })
}

#[cfg(not(target_os = "linux"))]
fn allocate_counters() -> io::Result<&'static SignalCounters> {
    Ok(Box::leak(Box::default()))
}

#[cfg(target_os = "linux")]
fn list_stop_signals() -> impl Iterator<Item = i32> {
    [SIGINT, SIGQUIT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !super::inherited_state::was_ignored(signal))
}

#[cfg(not(target_os = "linux"))]
fn list_stop_signals() -> impl Iterator<Item = i32> {
    [SIGINT, SIGTERM].into_iter()
}

/// Makes a write past RLIMIT_FSIZE return an error instead of killing the process.
pub fn catch_file_size_signal() {
    #[cfg(unix)]
    signal_hook::flag::register(SIGXFSZ, std::sync::Arc::default()).ok();
}

/// Gives the forked helper process its own counter.
#[cfg(target_os = "linux")]
pub(super) fn use_helper_counter() {
    COUNTER_INDEX.store(1, Ordering::SeqCst);
}

/// The number of signals received since `install_handlers`.
pub fn get_count() -> usize {
    let counts = COUNTERS.get().into_iter().flat_map(|counters| &counters.counts);
    counts.map(|count| count.load(Ordering::SeqCst)).max().unwrap_or(0)
}

pub fn get_last_signal() -> Option<i32> {
    Some(COUNTERS.get()?.last_signal.load(Ordering::SeqCst)).filter(|&signal| signal != 0)
}
