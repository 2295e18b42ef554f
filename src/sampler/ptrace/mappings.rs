//! Detects changes to a process's executable mappings, which only perf events would report.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::os::{clock, procfs};

/// Reading the mappings takes at most the reciprocal of this as its share of the wall time.
const READ_BACKOFF: u64 = 8;

#[derive(Default)]
pub struct MappingMonitor {
    /// Changes with every exec.
    stack_start: u64,
    mappings_hash: u64,
    next_read_ns: u64,
}

impl MappingMonitor {
    /// Whether the executable mappings of process `pid` differ from those at the previous call.
    pub fn has_changed(&mut self, pid: u32, now_ns: u64) -> bool {
        let Some(stack_start) = procfs::read_process_stat(pid).map(|stat| stat.startstack) else { return false };
        if std::mem::replace(&mut self.stack_start, stack_start) == stack_start && now_ns < self.next_read_ns {
            return false;
        }
        let start_cpu_ns = clock::read_thread_cpu_ns();
        let mappings = procfs::read_executable_maps(pid);
        self.next_read_ns = now_ns + READ_BACKOFF * (clock::read_thread_cpu_ns() - start_cpu_ns);
        let hash = FxBuildHasher.hash_one(&mappings);
        !mappings.is_empty() && std::mem::replace(&mut self.mappings_hash, hash) != hash
    }
}
