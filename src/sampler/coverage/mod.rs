//! Line coverage by one-shot breakpoints: each statement starts with a trap until its line has run in any process.

mod address_space;
mod modules;
mod session;

use std::process::Command;

use anyhow::{Context, Result};

use self::session::Session;
use crate::os::tracer_thread::TracerThread;
use crate::recording::{Caveat, Coverage};

/// Dropping it restores and detaches every process.
pub struct CoverageTracer(TracerThread<(Coverage, Vec<Caveat>)>);

impl CoverageTracer {
    /// Traces the process that `command` will start, and its descendants.
    pub fn new(command: &mut Command) -> Result<CoverageTracer> {
        let thread = TracerThread::spawn(command, |pid, must_stop| Session::new(pid).trace_processes(must_stop));
        Ok(CoverageTracer(thread.context("cannot start the thread of --coverage")?))
    }

    /// Restores and detaches the processes that are still running. Call it after the program has been reaped, or has
    /// failed to start.
    pub fn finish(mut self) -> Result<(Coverage, Vec<Caveat>)> {
        let result = self.0.stop_and_join().context("--coverage cannot ptrace the program; is it traced already?")?;
        Ok(result.unwrap_or_default())
    }
}
