//! Executable memory for stubs.
//!
//! A stub runs one register-only instruction on a saved register file, so the CPU itself defines the instruction and
//! corewait needs no interpreter for thousands of forms. The memory is mapped twice, writable and executable, so that
//! no page is both.

use std::io;
use std::ops::Range;

use memmap2::{Mmap, MmapMut, MmapOptions};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::io::Errno;

use super::host;

const ARENA_SIZE: u64 = 16 << 20;
const STUB_ALIGNMENT: usize = 16;

/// The address of a stub's code, valid while its `StubArena` exists.
#[derive(Clone, Copy)]
pub struct StubAddress(pub usize);

pub struct StubArena {
    writable: MmapMut,
    executable: Mmap,
    used_size: usize,
    is_full: bool,
}

impl StubArena {
    pub fn new() -> io::Result<Self> {
        const NAME: &str = "corewait-stubs";
        // Linux 6.3 introduced `MFD_EXEC`. Older kernels reject it, and a policy may forbid it; mapping needs neither.
        let file = match memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::EXEC) {
            Err(Errno::INVAL | Errno::ACCESS) => memfd_create(NAME, MemfdFlags::CLOEXEC),
            result => result,
        }?;
        ftruncate(&file, ARENA_SIZE.min(read_file_size_limit()?))?;
        // SAFETY: the file has no name and is closed below, so only `writable` changes it. No reference into
        // `executable` is held across a write.
        let (writable, executable) =
            unsafe { (MmapOptions::new().map_mut(&file)?, MmapOptions::new().map_exec(&file)?) };
        Ok(Self { writable, executable, used_size: 0, is_full: false })
    }

    /// Copies `code` into the arena; `None` if it does not fit.
    pub fn add_stub(&mut self, code: &[u8]) -> Option<StubAddress> {
        let (start, end) = (self.used_size, self.used_size + code.len());
        self.is_full |= end > self.writable.len();
        self.writable.get_mut(start..end)?.copy_from_slice(code);
        self.used_size = end.next_multiple_of(STUB_ALIGNMENT);
        host::synchronize_instruction_cache(&self.executable[start..end]);
        Some(StubAddress(self.executable_range().start + start))
    }

    /// Whether a stub has been refused.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn executable_range(&self) -> Range<usize> {
        let range = self.executable.as_ptr_range();
        range.start as usize..range.end as usize
    }
}

/// The soft `RLIMIT_FSIZE`. Growing a memfd beyond it raises SIGXFSZ.
fn read_file_size_limit() -> io::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    let status = unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if status == 0 { Ok(limit.rlim_cur) } else { Err(io::Error::last_os_error()) }
}
