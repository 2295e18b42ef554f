//! Stops threads briefly.
//!
//! A thread is traced only from the request until it is resumed, and no breakpoint is ever set in it. So signals and job
//! control work as they do untraced, and if corewait is killed the kernel resumes the thread.

use std::io;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::resume::{self, PendingTransfer};
use crate::os::procfs;
use crate::os::ptrace::{self, PtraceRequest, StoppedThread, WaitEvent};

const DETACH_POLL_INTERVAL: Duration = Duration::from_micros(200);
/// The polls for which `detach_all` lets transfers run, and again for which it waits for their stops.
const DETACH_POLL_COUNT: usize = 1000;

#[derive(Default)]
pub struct StopController {
    /// The process id of each thread that has yet to stop.
    requested_pids: FxHashMap<u32, u32>,
    transfers: FxHashMap<u32, PendingTransfer>,
}

impl StopController {
    /// Asks thread `tid` to stop. `take_stopped_thread` returns it once it has.
    pub fn request_stop(&mut self, pid: u32, tid: u32) -> io::Result<()> {
        if !self.requested_pids.contains_key(&tid) && !self.transfers.contains_key(&tid) {
            ptrace::send_request(tid, PtraceRequest::Seize)?;
            self.requested_pids.insert(tid, pid);
            ptrace::send_request(tid, PtraceRequest::Interrupt)?;
        }
        Ok(())
    }

    pub fn count_pending(&self) -> usize {
        self.requested_pids.len()
    }

    /// The next thread that has stopped, without blocking. It stays stopped until `resume_thread`. The exit of
    /// `child_pid` is left for its owner to reap.
    pub fn take_stopped_thread(&mut self, child_pid: Option<u32>) -> Option<StoppedThread> {
        loop {
            match ptrace::peek_wait_event()? {
                WaitEvent::Exited { tid } => {
                    self.requested_pids.remove(&tid);
                    self.transfers.remove(&tid);
                    if child_pid == Some(tid) || !ptrace::reap_thread(tid) {
                        return None;
                    }
                }
                WaitEvent::Stopped { tid, status } => match self.transfers.remove(&tid) {
                    Some(transfer) => {
                        self.transfers.extend(transfer.handle_stop(status).map(|transfer| (tid, transfer)))
                    }
                    None => {
                        // A thread that calls exec takes the id of its process.
                        let pid = self.requested_pids.remove(&tid).unwrap_or(tid);
                        return StoppedThread::read(pid, tid, if status >> 8 == 0 { status } else { 0 }).ok();
                    }
                },
            }
        }
    }

    pub fn resume_thread(&mut self, thread: StoppedThread) {
        let tid = thread.tid;
        self.transfers.extend(resume::resume_thread(thread).map(|transfer| (tid, transfer)));
    }

    /// Detaches from every thread that stops soon. A transfer that does not complete in time returns its partial count.
    /// Reaps corewait's child, unless its owner already has.
    pub fn detach_all(mut self) {
        for poll_index in 0..2 * DETACH_POLL_COUNT {
            if poll_index >= DETACH_POLL_COUNT {
                self.transfers.values_mut().for_each(PendingTransfer::cancel);
            }
            self.requested_pids.retain(|&tid, &mut pid| procfs::read_thread_stat(pid, tid).is_some());
            match self.take_stopped_thread(None) {
                Some(thread) => self.resume_thread(thread),
                None if self.requested_pids.is_empty() && self.transfers.is_empty() => return,
                None => std::thread::sleep(DETACH_POLL_INTERVAL),
            }
        }
    }
}
