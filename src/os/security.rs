//! Restrictions on this process.

use std::io;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether a seccomp filter rejects system call `number`. The kernel itself would reject these arguments as invalid
/// before it checked permissions.
pub fn is_blocked_by_seccomp(number: libc::c_long) -> bool {
    // SAFETY: PR_GET_SECCOMP takes no pointer.
    let has_filter = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } > 0;
    has_filter
        // SAFETY: the call fails on its arguments and has no effect.
        && unsafe { libc::syscall(number, -1i64, -1i64, -1i64, -1i64, -1i64, -1i64) } < 0
        && matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS))
}
