//! A thread that repeats a short task, and is scheduled promptly on a loaded machine.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::os::scheduler;

/// Dropping it ends the thread.
pub struct PeriodicThread(Option<(Sender<()>, JoinHandle<()>)>);

impl PeriodicThread {
    /// `run_task` returns the nanoseconds until its next call.
    pub fn spawn(name: &str, mut run_task: impl FnMut() -> u64 + Send + 'static) -> io::Result<PeriodicThread> {
        let (sender, receiver) = mpsc::channel();
        let handle = std::thread::Builder::new().name(name.into()).spawn(move || {
            scheduler::request_wakeup_preemption();
            while receiver.recv_timeout(Duration::from_nanos(run_task())) == Err(RecvTimeoutError::Timeout) {}
        })?;
        Ok(PeriodicThread(Some((sender, handle))))
    }
}

impl Drop for PeriodicThread {
    fn drop(&mut self) {
        if let Some((sender, handle)) = self.0.take() {
            drop(sender);
            _ = handle.join();
        }
    }
}
