//! The executable memory of each process, through forks, execs and exits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::binary::CodeQuery;
use crate::recording::CodeAddress;

/// The number of exited processes retained, because samples can be read after their process exits.
const MAX_EXITED_PROCESSES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub source: u32,
    /// An address minus `bias` is its offset in the source.
    pub bias: u64,
    pub inode: Option<u64>,
}

impl Region {
    /// The query for an instruction at `ip` that thread `tid` ran at `time_ns`.
    pub fn build_query(self, tid: u32, ip: u64, time_ns: u64) -> CodeQuery {
        CodeQuery { tid, address: ip, region: self.start..self.end, time_ns, max_age_ns: 0, is_instruction_start: true }
    }

    pub fn to_code_address(self, addr: u64) -> CodeAddress {
        CodeAddress { library: self.source, address: addr.wrapping_sub(self.bias) }
    }
}

#[derive(Default)]
struct AddressSpace {
    /// Disjoint regions, keyed by start address. Shared copy-on-write between parent and child.
    regions: Arc<BTreeMap<u64, Region>>,
    /// The number of threads that started and have not exited, excluding the main thread.
    thread_count: u32,
    /// The value of `exit_count` when the main thread exited.
    exit_sequence: Option<u64>,
    miss_count: u64,
}

#[derive(Default)]
pub struct AddressSpaces {
    by_pid: FxHashMap<u32, AddressSpace>,
    exited: VecDeque<(u32, u64)>,
    exit_count: u64,
}

impl AddressSpaces {
    pub fn find_region(&self, pid: u32, addr: u64) -> Option<Region> {
        let (_, region) = self.by_pid.get(&pid)?.regions.range(..=addr).next_back()?;
        (addr < region.end).then_some(*region)
    }

    /// Counts a failed lookup, and returns the miss count of `pid`.
    pub fn count_miss(&mut self, pid: u32) -> u64 {
        let space = self.by_pid.entry(pid).or_default();
        space.miss_count += 1;
        space.miss_count
    }

    /// The kernel does not report unmapping, so `new` replaces the ranges that it overlaps.
    pub fn insert_region(&mut self, pid: u32, new: Region) {
        let regions = Arc::make_mut(&mut self.by_pid.entry(pid).or_default().regions);
        while let Some(old) =
            regions.range(..new.end).next_back().map(|(_, old)| *old).filter(|old| old.end > new.start)
        {
            regions.remove(&old.start);
            let remainders = [Region { end: new.start, ..old }, Region { start: new.end, ..old }];
            regions.extend(
                remainders
                    .into_iter()
                    .filter(|remainder| remainder.start < remainder.end)
                    .map(|remainder| (remainder.start, remainder)),
            );
        }
        regions.insert(new.start, new);
    }

    pub fn handle_fork(&mut self, pid: u32, parent: u32) {
        if pid == parent {
            self.by_pid.entry(pid).or_default().thread_count += 1;
        } else {
            let regions = self.by_pid.get(&parent).map(|parent| parent.regions.clone()).unwrap_or_default();
            self.by_pid.insert(pid, AddressSpace { regions, ..AddressSpace::default() });
        }
    }

    pub fn handle_exec(&mut self, pid: u32) {
        self.by_pid.insert(pid, AddressSpace::default());
    }

    pub fn handle_exit(&mut self, pid: u32, tid: u32) {
        let Some(space) = self.by_pid.get_mut(&pid) else { return };
        self.exit_count += 1;
        if tid == pid {
            space.exit_sequence = Some(self.exit_count);
        } else {
            space.thread_count = space.thread_count.saturating_sub(1);
        }
        self.exited.extend(space.exit_sequence.filter(|_| space.thread_count == 0).map(|sequence| (pid, sequence)));
        if self.exited.len() > MAX_EXITED_PROCESSES
            && let Some((pid, sequence)) = self.exited.pop_front()
            && self
                .by_pid
                .get(&pid)
                .is_some_and(|space| space.exit_sequence == Some(sequence) && space.thread_count == 0)
        {
            self.by_pid.remove(&pid);
        }
    }
}
