//! The two sides of a contended cache line: their data and their threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Access;
use crate::attribution::StallKind;
use crate::recording::{CodeAddress, Recording, ThreadId, ThreadInfo};

/// The samples of an access land within this many bytes after it.
const SKID_BYTES: u64 = 32;

pub struct Sharing<'p> {
    pub name: Option<&'p str>,
    pub thread: Option<&'p ThreadInfo>,
    /// What the other thread writes.
    pub peer_name: Option<&'p str>,
    pub peer_thread: Option<&'p ThreadInfo>,
}

impl<'p> Sharing<'p> {
    /// `None` unless `access` waits for the store of another thread.
    pub fn from_access(access: &Access<'p>) -> Option<Sharing<'p>> {
        let is_sharing = matches!(access.row.diagnosis.kind, StallKind::Sharing | StallKind::FalseSharing);
        let (recording, address) = (access.recording, is_sharing.then(|| access.find_code_address())??);
        let phases = recording.trace_statistics.values();
        let stores = phases.flat_map(|phase| {
            phase.interferences.range((address, CodeAddress::default())..).take_while(|((from, _), _)| *from == address)
        });
        let (&(_, store), _) = stores.max_by_key(|&(_, count)| count)?;
        let find_name = |address: CodeAddress| {
            Some(&*recording.libraries.get(address.library as usize)?.data.references.get(&address.address)?.name)
        };
        let thread = find_busiest_thread(recording, address, None);
        let get_info = |thread: Option<ThreadId>| recording.sample_table.threads.get(thread?.0 as usize);
        Some(Sharing {
            name: find_name(address),
            thread: get_info(thread),
            peer_name: find_name(store),
            peer_thread: get_info(find_busiest_thread(recording, store, thread)),
        })
    }

    /// `thread reader (12) uses stats.hits while thread writer (13) writes stats.misses`.
    pub fn describe_threads(&self) -> String {
        let format_thread = |thread: Option<&ThreadInfo>, fallback: &str| match thread {
            Some(thread) if thread.name.is_empty() => format!("thread {}", thread.tid),
            Some(thread) => format!("thread {} ({})", thread.name, thread.tid),
            None => fallback.into(),
        };
        format!(
            "{} uses {} while {} writes {}",
            format_thread(self.thread, "one thread"),
            self.name.unwrap_or("the line"),
            format_thread(self.peer_thread, "another"),
            self.peer_name.unwrap_or("the line")
        )
    }
}

/// The thread other than `excluded` with the most samples at the instruction `address`, or else in its function.
fn find_busiest_thread(recording: &Recording, address: CodeAddress, excluded: Option<ThreadId>) -> Option<ThreadId> {
    let library = recording.libraries.get(address.library as usize)?;
    let function = &library.functions[library.find_function_index(address.address)?];
    let rows = &recording.sample_table.rows;
    let first_index = rows.partition_point(|(key, _)| key.address < CodeAddress { address: function.start, ..address });
    let function_rows = rows[first_index..]
        .iter()
        .take_while(|(key, _)| key.address < CodeAddress { address: function.end, ..address });
    let mut counts: BTreeMap<ThreadId, [u64; 2]> = BTreeMap::new();
    for (key, count) in function_rows.filter(|(key, _)| key.is_cost() && key.thread != excluded) {
        let [near_count, function_count] = counts.entry(key.thread?).or_default();
        let is_near = key.address.address.wrapping_sub(address.address) <= SKID_BYTES;
        *near_count = near_count.saturating_add(if is_near { *count } else { 0 });
        *function_count = function_count.saturating_add(*count);
    }
    counts.into_iter().min_by_key(|&(_, counts)| Reverse(counts)).map(|(thread, _)| thread)
}
