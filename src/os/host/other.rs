//! A macOS or Windows host. It has no live processes to inspect, and runs no calibration.

use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime};

use memmap2::{Mmap, MmapMut};

pub(in crate::os) fn read_monotonic_ns() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_nanos() as u64
}

/// Wall time, which is an upper bound.
pub(in crate::os) fn read_thread_cpu_ns() -> u64 {
    read_monotonic_ns()
}

pub fn get_page_size() -> usize {
    if cfg!(target_os = "macos") { 16 << 10 } else { 4 << 10 }
}

pub fn make_null_system_call() {
    thread::yield_now();
}

pub fn has_free_cpu() -> Option<bool> {
    None
}

pub fn pin_current_thread(_cpu: usize) {}

pub fn spawn_batch_thread(
    name: &str,
    _busy_cpus: impl Iterator<Item = usize>,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

pub fn read_process_start_time(_pid: u32) -> Option<SystemTime> {
    None
}

pub fn read_resident_bytes(_pid: u32) -> Option<u64> {
    None
}

/// Has no values, because `open` always fails.
pub enum ProcessMemory {}

impl ProcessMemory {
    pub fn open(_tid: u32) -> io::Result<ProcessMemory> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn read_resident(&mut self, _address: u64, _buffer: &mut [u8]) -> io::Result<()> {
        match *self {}
    }

    pub fn read_resident_prefix(&mut self, _address: u64, _length: usize) -> Vec<u8> {
        match *self {}
    }
}

/// Callers also compare the file's size, and Windows does not let a mapped file shrink.
pub fn is_mapped_file_truncated(_map: &Mmap) -> bool {
    false
}

pub fn release_mapped_pages(_map: &Mmap, _range: Range<usize>) {}

pub fn disable_huge_pages(_map: &MmapMut) {}
