//! Waits for tracees and children.

use std::io;

use super::check_status;

/// A change of state of a tracee or child.
pub enum WaitEvent {
    /// `status` is the signal, with the ptrace event in its second byte.
    Stopped {
        tid: u32,
        status: i32,
    },
    Exited {
        tid: u32,
    },
}

/// The next event, without blocking. It stays pending, so a signal is delivered even if corewait dies before it resumes
/// the thread.
pub fn peek_wait_event() -> Option<WaitEvent> {
    wait_for_event(libc::P_ALL, 0, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT).ok()
}

/// Blocks until a tracee of the calling thread has an event, which stays pending. Fails with ECHILD if it has none.
pub fn wait_for_own_tracee() -> io::Result<WaitEvent> {
    wait_for_event(libc::P_ALL, 0, libc::WEXITED | libc::__WNOTHREAD | libc::WNOWAIT)
}

/// Consumes the pending stop event of thread `tid`. If an exec changed its id, ptrace requests fail until then.
pub fn acknowledge_stop(tid: u32) {
    _ = wait_for_event(libc::P_PID, tid, libc::WSTOPPED | libc::WNOHANG);
}

/// Reaps an exited tracee, which passes it on to its real parent.
pub fn reap_thread(tid: u32) -> bool {
    wait_for_event(libc::P_PID, tid, libc::WEXITED | libc::WNOHANG).is_ok()
}

/// The id of the new thread at a fork or clone event of thread `tid`, or its own former id at an exec event.
pub fn read_event_tid(tid: u32) -> io::Result<u32> {
    let mut message: libc::c_ulong = 0;
    // SAFETY: the kernel writes one `unsigned long`.
    check_status(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, tid, 0usize, &raw mut message) })?;
    Ok(message as u32)
}

fn wait_for_event(kind: libc::idtype_t, id: u32, flags: i32) -> io::Result<WaitEvent> {
    // SAFETY: zeroes are a valid `siginfo_t`, and the kernel sets these fields or leaves them zero.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        check_status(libc::waitid(kind, id, &mut info, libc::__WALL | flags).into())?;
        (info.si_pid() as u32, info.si_code, info.si_status())
    };
    match (tid, code) {
        (0, _) => Err(io::ErrorKind::WouldBlock.into()),
        (_, libc::CLD_TRAPPED) => Ok(WaitEvent::Stopped { tid, status }),
        _ => Ok(WaitEvent::Exited { tid }),
    }
}
