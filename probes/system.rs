//! The Linux system calls that the probes use, without a C library.

use core::fmt;

pub use super::isa::syscall;
use super::isa::{CLOCK_GETTIME, EXIT_GROUP, MMAP, MUNMAP};

#[derive(Clone, Copy, Debug)]
pub enum ProbeError {
    OutOfMemory(usize),
    ReaderFailed,
    ThreadFailed,
}

impl fmt::Display for ProbeError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ProbeError::OutOfMemory(bytes) => {
                write!(out, "cannot map {} MiB; free some memory", bytes.div_ceil(1 << 20))
            }
            ProbeError::ThreadFailed => write!(out, "cannot start a thread; check ulimit -u"),
            ProbeError::ReaderFailed => {
                write!(out, "a reader process could not start, or was killed; free some memory")
            }
        }
    }
}

impl core::error::Error for ProbeError {}

pub fn read_monotonic_ns() -> u64 {
    const MONOTONIC: usize = 1;
    read_clock(MONOTONIC)
}

/// The CPU time of this thread.
pub fn read_cpu_time_ns() -> u64 {
    const THREAD_CPU_TIME: usize = 3;
    read_clock(THREAD_CPU_TIME)
}

fn read_clock(clock: usize) -> u64 {
    let mut time = [0u64; 2];
    // SAFETY: `time` has the layout of a timespec.
    unsafe { syscall(CLOCK_GETTIME, [clock, time.as_mut_ptr() as usize, 0, 0, 0, 0]) };
    time[0] * 1_000_000_000 + time[1]
}

pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        unsafe { syscall(EXIT_GROUP, [status, 0, 0, 0, 0, 0]) };
    }
}

/// An anonymous, zero-initialised memory mapping.
pub struct Buffer {
    start: usize,
    bytes: usize,
}

impl Buffer {
    /// Writes to every page, because pages that are only read all map to the shared zero page.
    pub fn new_private(bytes: usize) -> Result<Buffer, ProbeError> {
        const PRIVATE: usize = 2;
        const MIN_PAGE_SIZE: usize = 4096;
        let mut buffer = Buffer::map_anonymous(bytes, PRIVATE)?;
        for (index, page) in buffer.as_words_mut().chunks_mut(MIN_PAGE_SIZE / 8).enumerate() {
            page[1] = index as u64;
        }
        Ok(buffer)
    }

    /// Shared with the processes forked after it.
    pub fn new_shared(bytes: usize) -> Result<Buffer, ProbeError> {
        const SHARED: usize = 1;
        Buffer::map_anonymous(bytes, SHARED)
    }

    fn map_anonymous(bytes: usize, flags: usize) -> Result<Buffer, ProbeError> {
        const READ_WRITE: usize = 3;
        const ANONYMOUS: usize = 0x20;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start = unsafe { syscall(MMAP, [0, bytes, READ_WRITE, flags | ANONYMOUS, usize::MAX, 0]) };
        usize::try_from(start).map(|start| Buffer { start, bytes }).map_err(|_| ProbeError::OutOfMemory(bytes))
    }

    /// The start and the size in bytes.
    pub fn as_raw_parts(&self) -> (*mut u8, usize) {
        (self.start as *mut u8, self.bytes)
    }

    pub fn as_words_mut(&mut self) -> &mut [u64] {
        // SAFETY: the mapping is aligned, initialised and lives as long as `self`.
        unsafe { core::slice::from_raw_parts_mut(self.start as *mut u64, self.bytes / 8) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { syscall(MUNMAP, [self.start, self.bytes, 0, 0, 0, 0]) };
    }
}
