//! Tracks a process and its descendants.

use rustc_hash::FxHashSet;

use super::procfs;

/// The exit signal that /proc shows for a thread other than the main one.
const THREAD_EXIT_SIGNAL: i32 = -1;

/// An orphaned descendant remains a member.
pub struct ProcessTree {
    pub members: FxHashSet<u32>,
    non_members: FxHashSet<u32>,
    /// Whether corewait's own children are members. They are the orphans that it adopts as a subreaper.
    pub includes_adopted: bool,
}

impl ProcessTree {
    pub fn new(root_pid: u32) -> ProcessTree {
        let members = FxHashSet::from_iter([root_pid]);
        ProcessTree { members, non_members: FxHashSet::default(), includes_adopted: false }
    }

    /// The id of every thread of `root_pid` and of its descendants.
    pub fn list_threads(root_pid: u32) -> Vec<u32> {
        let mut tree = ProcessTree::new(root_pid);
        tree.update_members();
        tree.members.into_iter().flat_map(procfs::list_threads).collect()
    }

    /// Adds the descendants created since the last call, and removes the members that have exited.
    pub fn update_members(&mut self) {
        let live_pids: FxHashSet<u32> = procfs::list_processes().into_iter().collect();
        self.add_descendants(live_pids.iter().copied());
        self.members.retain(|pid| live_pids.contains(pid));
        self.non_members.retain(|pid| live_pids.contains(pid));
    }

    /// Adds those of `ids` that are descendant processes. An id may also be unused, or a thread's.
    pub fn add_descendants(&mut self, ids: impl Iterator<Item = u32>) {
        // corewait itself can be a child of the process that it samples.
        let own_pid = std::process::id();
        let is_new = |pid: &u32| *pid != own_pid && !self.members.contains(pid) && !self.non_members.contains(pid);
        let read_parent = |pid: u32| {
            let stat = procfs::read_process_stat(pid).filter(|stat| stat.exit_signal != Some(THREAD_EXIT_SIGNAL))?;
            Some((pid, stat.ppid as u32))
        };
        let mut candidates: Vec<(u32, u32)> = ids.filter(is_new).filter_map(read_parent).collect();
        while let Some(index) = candidates
            .iter()
            .position(|&(_, parent)| self.members.contains(&parent) || self.includes_adopted && parent == own_pid)
        {
            self.members.insert(candidates.swap_remove(index).0);
        }
        self.non_members.extend(candidates.into_iter().map(|(pid, _)| pid));
    }
}
