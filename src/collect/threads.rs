//! Assigns an ID to each thread.

use rustc_hash::FxHashMap;

use crate::recording::{ThreadId, ThreadInfo};

#[derive(Default)]
pub struct Threads {
    pub entries: Vec<ThreadInfo>,
    ids: FxHashMap<(u32, u32), ThreadId>,
}

impl Threads {
    pub fn find_thread(&self, pid: u32, tid: u32) -> Option<&ThreadInfo> {
        Some(&self.entries[self.ids.get(&(pid, tid))?.0 as usize])
    }

    /// The name and times of a thread, which is added if it is new.
    pub fn thread_mut(&mut self, pid: u32, tid: u32) -> &mut ThreadInfo {
        let id = self.intern_thread(pid, tid);
        &mut self.entries[id.0 as usize]
    }

    pub fn intern_thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        *self.ids.entry((pid, tid)).or_insert_with(|| {
            self.entries.push(ThreadInfo { pid, tid, ..ThreadInfo::default() });
            ThreadId(self.entries.len() as u32 - 1)
        })
    }
}
