//! Samples a blocked thread without stopping it: why it waits, and where.

use std::io;

use crate::os::system_call::{BlockedState, read_blocked_state};
use crate::os::{clock, procfs};
use crate::recording::{Caveat, WaitReason};
use crate::stream::{Sample, UserRegisters};

/// The stack pointer's index in `Registers`.
const STACK_POINTER_INDEX: usize = if cfg!(target_arch = "x86_64") { 4 } else { 31 };

/// Returns `None` if thread `tid` is runnable. The sample has no period, and no register but the stack pointer.
pub fn sample_blocked_thread(pid: u32, tid: u32) -> io::Result<Option<(WaitReason, Sample)>> {
    let Some(state) = read_blocked_state(pid, tid)? else { return Ok(None) };
    let mut registers = Box::new(UserRegisters { ip: state.ip, ..UserRegisters::default() });
    registers.general[STACK_POINTER_INDEX] = state.stack_pointer;
    let sample =
        Sample { pid, tid, time: clock::now_ns(), ip: state.ip, registers: Some(registers), ..Sample::default() };
    Ok(Some((classify_wait(&state), sample)))
}

pub fn build_denied_caveat() -> Caveat {
    let message = "some waits have no reason or stack, as /proc denied access to their thread; start the program through \
                   corewait, or set kernel.yama.ptrace_scope to 0";
    Caveat::new("waits", message)
}

fn classify_wait(state: &BlockedState) -> WaitReason {
    use libc::*;
    // `libc` lacks these numbers for some targets.
    const SYS_FUTEX_WAITV: c_long = 449;
    const SYS_FUTEX_WAIT: c_long = 455;
    const SYS_SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
    // Outside a system call, a thread blocks on a page fault that reads from storage.
    let Some((number, arguments)) = state.call else { return WaitReason::Io };
    let sleep_if_zero =
        |descriptor_count: u64| if descriptor_count as u32 == 0 { WaitReason::Sleep } else { WaitReason::Io };
    #[allow(non_upper_case_globals)]
    match number {
        SYS_futex => classify_futex_wait(arguments),
        SYS_FUTEX_WAITV | SYS_FUTEX_WAIT | SYS_semop | SYS_semtimedop => WaitReason::Condition,
        SYS_flock | SYS_fcntl => WaitReason::Lock,
        SYS_nanosleep | SYS_clock_nanosleep => WaitReason::Sleep,
        SYS_wait4 | SYS_waitid | SYS_clone | SYS_clone3 => WaitReason::Child,
        SYS_pselect6 => sleep_if_zero(arguments[0]),
        SYS_ppoll => sleep_if_zero(arguments[1]),
        #[cfg(target_arch = "x86_64")]
        SYS_select => sleep_if_zero(arguments[0]),
        #[cfg(target_arch = "x86_64")]
        SYS_poll => sleep_if_zero(arguments[1]),
        #[cfg(target_arch = "x86_64")]
        SYS_vfork => WaitReason::Child,
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait | SYS_open | SYS_creat | SYS_stat | SYS_lstat | SYS_access | SYS_unlink | SYS_rename
        | SYS_mkdir | SYS_rmdir | SYS_sync_file_range => WaitReason::Io,
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write | SYS_writev | SYS_pwrite64
        | SYS_pwritev | SYS_pwritev2 | SYS_SENDFILE | SYS_splice | SYS_tee | SYS_vmsplice | SYS_copy_file_range
        | SYS_ioctl | SYS_openat | SYS_openat2 | SYS_close | SYS_getdents64 | SYS_newfstatat | SYS_statx
        | SYS_unlinkat | SYS_renameat2 | SYS_mkdirat | SYS_ftruncate | SYS_fallocate | SYS_fsync | SYS_fdatasync
        | SYS_sync | SYS_syncfs | SYS_msync | SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg
        | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_epoll_pwait | SYS_epoll_pwait2
        | SYS_io_getevents | SYS_io_uring_enter | SYS_msgrcv | SYS_msgsnd | SYS_mq_timedreceive | SYS_mq_timedsend => {
            WaitReason::Io
        }
        _ => WaitReason::Other,
    }
}

/// glibc's mutex waits without a bitset for the value 2. Its `pthread_join` waits, not privately, for a thread ID.
/// Reports tell other mutexes from condition variables by the names in the stack.
fn classify_futex_wait([_, operation, value, ..]: [u64; 6]) -> WaitReason {
    const FUTEX_LOCK_PI2: i32 = 13;
    let (operation, value) = (operation as i32, value as u32);
    match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => WaitReason::Lock,
        libc::FUTEX_WAIT if value == 2 => WaitReason::Lock,
        _ if operation & libc::FUTEX_PRIVATE_FLAG == 0 && value > 2 && procfs::is_alive(value) => WaitReason::Child,
        _ => WaitReason::Condition,
    }
}
