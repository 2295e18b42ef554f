//! A sleep that SIGCHLD ends early.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::SigId;

pub struct ChildWakeup {
    receiver: UnixStream,
    handler: SigId,
}

impl ChildWakeup {
    pub fn new() -> io::Result<ChildWakeup> {
        let (receiver, sender) = UnixStream::pair()?;
        receiver.set_nonblocking(true)?;
        Ok(ChildWakeup { receiver, handler: signal_hook::low_level::pipe::register(libc::SIGCHLD, sender)? })
    }

    /// Sleeps for `timeout_ns`, or until a child or a tracee changes state.
    pub fn sleep(&mut self, timeout_ns: u64) {
        let timeout = Timespec::try_from(Duration::from_nanos(timeout_ns)).ok();
        if poll(&mut [PollFd::new(&self.receiver, PollFlags::IN)], timeout.as_ref()) != Ok(0) {
            _ = self.receiver.read(&mut [0; 256]);
        }
    }
}

impl Drop for ChildWakeup {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.handler);
    }
}
