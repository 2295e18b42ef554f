//! Detects processes that outlive the program, whose remaining work the recording lacks.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::os::process_tree::ProcessTree;
use crate::os::procfs;
use crate::recording::Caveat;
use crate::stream::Record;

/// A helper that exits together with its parent gets this fraction of the run's duration to do so.
const GRACE_SHARE: f64 = 0.05;
const MAX_GRACE_PERIOD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct BackgroundDetector {
    /// The processes that the program started and that have not exited.
    pids: FxHashSet<u32>,
}

impl BackgroundDetector {
    pub fn observe_record(&mut self, record: &Record) {
        match *record {
            Record::Fork { pid, tid, .. } if pid == tid => _ = self.pids.insert(pid),
            Record::Exit { pid, tid, .. } if pid == tid => _ = self.pids.remove(&pid),
            _ => {}
        }
    }

    /// Adds the orphans that corewait has adopted, for a sampler that reports no forks.
    pub fn add_adopted_orphans(&mut self) {
        let mut tree = ProcessTree::new(std::process::id());
        tree.update_members();
        self.pids.extend(tree.members.into_iter().filter(|&pid| pid != std::process::id()));
    }

    /// Returns a caveat if a process is still running. Call it as soon as the program has exited.
    pub fn finish(mut self, run_duration: Duration) -> Option<Caveat> {
        let deadline = Instant::now() + run_duration.mul_f64(GRACE_SHARE).min(MAX_GRACE_PERIOD);
        loop {
            self.pids.retain(|&pid| procfs::is_alive(pid));
            if self.pids.is_empty() {
                return None;
            }
            if Instant::now() >= deadline {
                let message = "the program left a process running, whose remaining work was not recorded; end the \
                               command with `wait`, or start that process separately";
                return Some(Caveat::new(Caveat::BACKGROUND, message));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
