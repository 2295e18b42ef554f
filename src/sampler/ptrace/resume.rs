//! Resumes a stopped thread so that its system call returns what it would have returned without the stop.
//!
//! The kernel restarts most interrupted calls by itself. Those that fail with EINTR (`epoll_wait`, sockets with a
//! timeout) are restarted here, and a partial transfer is completed under ptrace.

use super::continuation::Continuation;
use crate::os::exec_retry::retry_privileged_exec;
use crate::os::procfs;
use crate::os::ptrace::{self, PtraceRequest, StoppedThread};

/// ERESTARTSYS to ERESTART_RESTARTBLOCK, which a tracer sees at a system call's exit.
const RESTART_RESULTS: std::ops::RangeInclusive<i64> = -516..=-512;
const INTERRUPTED_RESULT: i64 = -(libc::EINTR as i64);
const SYSTEM_CALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// A transfer that its thread is completing under ptrace.
pub struct PendingTransfer {
    /// The state to return to. Its result counts the items so far.
    thread: StoppedThread,
    continuation: Continuation,
    has_entered_call: bool,
}

/// Detaches from `thread`, or returns the transfer that it must complete first.
pub fn resume_thread(mut thread: StoppedThread) -> Option<PendingTransfer> {
    match thread.get_result() {
        INTERRUPTED_RESULT => thread.restart_system_call(),
        0 => _ = retry_privileged_exec(&mut thread),
        done_count @ 1.. if thread.is_in_kernel() && is_invisible_signal(thread.tid, thread.signal) => {
            let call = thread.read_system_call();
            if let Some(continuation) = call.and_then(|call| Continuation::plan(thread.tid, call, done_count as u64)) {
                return PendingTransfer { thread, continuation, has_entered_call: false }.issue_next_call();
            }
        }
        _ => {}
    }
    thread.detach();
    None
}

impl PendingTransfer {
    /// Handles the thread's next stop. Returns `None` once the thread is detached.
    pub fn handle_stop(mut self, status: i32) -> Option<PendingTransfer> {
        let tid = self.thread.tid;
        if status != SYSTEM_CALL_STOP {
            return match status >> 8 {
                0 if is_invisible_signal(tid, status) => self.issue_next_call(),
                0 => self.finish_transfer(status),
                _ => self.finish_transfer(0),
            };
        }
        if !std::mem::replace(&mut self.has_entered_call, true) {
            return ptrace::send_request(tid, PtraceRequest::ResumeToSystemCall).is_ok().then_some(self);
        }
        match StoppedThread::read(self.thread.pid, tid, 0).ok()?.get_result() {
            done_count @ 1.. => {
                self.thread.set_result(self.thread.get_result() + done_count);
                self.continuation.advance(done_count as u64);
                self.issue_next_call()
            }
            // The next stop reports the signal that interrupted it.
            result if RESTART_RESULTS.contains(&result) || result == INTERRUPTED_RESULT => self.issue_next_call(),
            _ => self.finish_transfer(0),
        }
    }

    /// Makes the transfer return at its next stop, because corewait is about to exit.
    pub fn cancel(&mut self) {
        self.continuation.cancel();
        _ = ptrace::send_request(self.thread.tid, PtraceRequest::Interrupt);
    }

    /// Moves the thread back to its system call instruction, with the arguments of the next segment.
    fn issue_next_call(mut self) -> Option<PendingTransfer> {
        let Some(call) = self.continuation.get_next_call() else { return self.finish_transfer(0) };
        let mut caller = self.thread.clone();
        let call_address = caller.get_user_registers().ip - StoppedThread::SYSTEM_CALL_INSTRUCTION.len() as u64;
        caller.load_system_call(call, call_address);
        caller.write_registers().ok()?;
        self.has_entered_call = false;
        ptrace::send_request(caller.tid, PtraceRequest::ResumeToSystemCall).is_ok().then_some(self)
    }

    fn finish_transfer(mut self, signal: i32) -> Option<PendingTransfer> {
        self.thread.signal = signal;
        _ = self.thread.write_registers();
        self.thread.detach();
        None
    }
}

/// Whether an untraced thread would not have noticed `signal`, which may be 0.
fn is_invisible_signal(tid: u32, signal: i32) -> bool {
    signal == 0 || procfs::is_signal_ignored(tid, signal)
}
