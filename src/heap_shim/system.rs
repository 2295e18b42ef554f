//! Direct system calls. libc's wrappers set `errno`, are cancellation points, and can be interposed.

use core::arch::asm;
use core::ptr::NonNull;

pub const PAGE_BYTES: u64 = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const EFAULT: isize = 14;
pub const EEXIST: isize = 17;
const EINVAL: isize = 22;
const AT_FDCWD: usize = -100isize as usize;
const O_CLOEXEC: usize = 0o2_000_000;
const O_RDWR_CREAT_EXCL: usize = 0o302;
const PROT_READ_WRITE: usize = 3;
const MAP_SHARED: usize = 1;
const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
const MADV_HUGEPAGE: usize = 14;
const MADV_WIPEONFORK: usize = 18;
const MADV_POPULATE_WRITE: usize = 23;
const LOCK_EX: usize = 2;
const RLIMIT_FSIZE: usize = 1;

/// The numbers on x86-64 and on AArch64.
type CallNumbers = [usize; 2];
const READ: CallNumbers = [0, 63];
const CLOSE: CallNumbers = [3, 57];
const MMAP: CallNumbers = [9, 222];
const MUNMAP: CallNumbers = [11, 215];
const RT_SIGPROCMASK: CallNumbers = [14, 135];
const MADVISE: CallNumbers = [28, 233];
const NANOSLEEP: CallNumbers = [35, 101];
const GETPID: CallNumbers = [39, 172];
const FLOCK: CallNumbers = [73, 32];
const FTRUNCATE: CallNumbers = [77, 46];
const GETRLIMIT: CallNumbers = [97, 163];
const OPENAT: CallNumbers = [257, 56];

/// Returns the result or the error number.
///
/// # Safety
/// `arguments` must be valid for the system call.
unsafe fn invoke<const N: usize>(numbers: CallNumbers, arguments: [usize; N]) -> Result<usize, isize> {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller guarantees the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") numbers[0] => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") numbers[1], inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") f, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(-result) } else { Ok(result as usize) }
}

pub fn get_pid() -> u32 {
    // SAFETY: it has no arguments.
    unsafe { invoke(GETPID, []) }.unwrap_or(0) as u32
}

pub fn sleep_ns(duration_ns: usize) {
    let timespec = [0, duration_ns];
    // SAFETY: the kernel only reads `timespec`.
    _ = unsafe { invoke(NANOSLEEP, [timespec.as_ptr() as usize]) };
}

pub fn is_readable(address: u64) -> bool {
    // SAFETY: the kernel reads the signal set at `address`, and then rejects the invalid first argument.
    address != 0 && unsafe { invoke(RT_SIGPROCMASK, [usize::MAX, address as usize, 0, 8]) } != Err(EFAULT)
}

/// Maps `count` zeroed values, which are also zero in a forked child.
pub fn map_private<T>(count: usize) -> Option<NonNull<T>> {
    let length = count * size_of::<T>();
    // SAFETY: the calls affect only the new mapping.
    unsafe {
        let address = invoke(MMAP, [0, length, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, usize::MAX]).ok()?;
        if length >= 2 * HUGE_PAGE_BYTES {
            _ = invoke(MADVISE, [address, length, MADV_HUGEPAGE]);
        }
        if invoke(MADVISE, [address, length, MADV_WIPEONFORK]).is_err() {
            _ = invoke(MUNMAP, [address, length]);
            return None;
        }
        NonNull::new(address as *mut T)
    }
}

/// # Safety
/// `start` must be a mapping of `count` values that is not used again.
pub unsafe fn unmap<T>(start: *mut T, count: usize) {
    // SAFETY: the caller guarantees it.
    _ = unsafe { invoke(MUNMAP, [start as usize, count * size_of::<T>()]) };
}

/// Allocates the file blocks behind `count` mapped values. Returns false where a write would raise SIGBUS, as on a full
/// file system. Kernels before 5.14 cannot tell.
pub fn reserve_storage<T>(start: *const T, count: usize) -> bool {
    let end = start as usize + count * size_of::<T>();
    // The address must be page-aligned, and AArch64 has several page sizes.
    let results = [4 << 10, 16 << 10, 64 << 10].into_iter().map(|page_bytes: usize| {
        let address = start as usize / page_bytes * page_bytes;
        // SAFETY: populating pages does not change their contents.
        unsafe { invoke(MADVISE, [address, end - address, MADV_POPULATE_WRITE]) }
    });
    results.into_iter().find(|result| *result != Err(EINVAL)).is_none_or(|result| result.is_ok())
}

pub struct File(usize);

impl File {
    pub fn open(path: &core::ffi::CStr) -> Option<File> {
        // SAFETY: `path` is NUL-terminated.
        unsafe { invoke(OPENAT, [AT_FDCWD, path.as_ptr() as usize, O_CLOEXEC]) }.ok().map(File)
    }

    pub fn create_new(path: &core::ffi::CStr) -> Result<File, isize> {
        // SAFETY: `path` is NUL-terminated.
        unsafe { invoke(OPENAT, [AT_FDCWD, path.as_ptr() as usize, O_CLOEXEC | O_RDWR_CREAT_EXCL, 0o600]) }.map(File)
    }

    /// Returns 0 at the end and on an error.
    pub fn read_bytes(&self, buffer: &mut [u8]) -> usize {
        // SAFETY: `buffer` is writable.
        unsafe { invoke(READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }.unwrap_or(0)
    }

    /// Extends the file to `length` bytes and maps it. The mapping holds an exclusive `flock`.
    pub fn map_locked(self, length: usize) -> Option<NonNull<u8>> {
        let mut size_limits = [0usize; 2];
        // SAFETY: `size_limits` has the layout of `rlimit`, and the other calls affect only this file.
        unsafe {
            invoke(GETRLIMIT, [RLIMIT_FSIZE, size_limits.as_mut_ptr() as usize]).ok()?;
            // Exceeding the limit would raise SIGXFSZ.
            if size_limits[0] < length {
                return None;
            }
            invoke(FLOCK, [self.0, LOCK_EX]).and_then(|_| invoke(FTRUNCATE, [self.0, length])).ok()?;
            NonNull::new(invoke(MMAP, [0, length, PROT_READ_WRITE, MAP_SHARED, self.0]).ok()? as *mut u8)
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: `self` owns the descriptor.
        _ = unsafe { invoke(CLOSE, [self.0]) };
    }
}
