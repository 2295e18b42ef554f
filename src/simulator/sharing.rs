//! Detects cache lines that threads contend for. A trace covers one thread, so contention is visible only across
//! traces: a thread accesses a line that another thread, which runs at the same time, wrote in a recent trace.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::cache::mix_bits;

const TABLE_SIZE: usize = 4096;
const MAX_THREAD_COUNT: usize = 4096;
/// A write is current for this many further traces of its thread, and of all threads.
const MAX_THREAD_TRACE_AGE: u32 = 4;
const MAX_TRACE_AGE: u32 = 48;
/// A line that only one trace wrote, fewer times than this, may have been initialised and never written again.
const MIN_WRITE_COUNT: u32 = 8;
/// The steps for which a core keeps a contended line: until an atomic completes, or until its store buffer drains.
const ATOMIC_HOLD_STEPS: u32 = 16;
const PLAIN_HOLD_STEPS: u32 = 128;

/// One access to a line.
pub struct LineAccess {
    pub line: u64,
    /// The offsets of its bytes in the line, which has at most 128.
    pub offsets: Range<u8>,
    pub instruction_index: u32,
    pub step_index: u32,
    pub stores: bool,
    pub is_atomic: bool,
}

/// The write by another thread that took a line away.
#[derive(Clone, Copy)]
pub struct Contention {
    /// Whether that thread writes any of the accessed bytes.
    pub is_overlapping: bool,
    pub offset: u8,
    pub peer_offset: u8,
    pub peer_instruction_index: u32,
}

#[derive(Clone, Copy, Default)]
struct ThreadHistory {
    pid: u32,
    first_trace_id: u32,
    last_trace_id: u32,
    last_step_count: u32,
    trace_count: u32,
}

/// The writes of one thread to a line, in the last of its traces that wrote it.
#[derive(Clone, Copy, Default)]
struct Writer {
    tid: u32,
    /// `ThreadHistory::trace_count` in that trace.
    thread_trace_count: u32,
    is_repeated: bool,
    write_count: u32,
    byte_mask: u128,
    offset: u8,
    instruction_index: u32,
}

#[derive(Clone, Copy, Default)]
struct LineState {
    line: u64,
    pid: u32,
    /// The latest two distinct threads, latest first.
    writers: [Writer; 2],
    /// A saturating counter that keeps a frequently written line from being evicted by one that is written once.
    retention: u8,
    /// The trace and the step of the last transfer.
    last_transfer: (u32, u32),
}

#[derive(Default)]
pub struct SharingDetector {
    lines: Vec<LineState>,
    threads: FxHashMap<u32, ThreadHistory>,
    pid: u32,
    tid: u32,
    thread: ThreadHistory,
    /// Whether another thread of the process had a recent trace. Until then, accesses need not be recorded.
    pub has_peer: bool,
}

impl SharingDetector {
    pub fn start_trace(&mut self, pid: u32, tid: u32, trace_id: u32, step_count: u32) {
        self.has_peer = self.threads.iter().any(|(&peer_tid, peer)| {
            peer_tid != tid && peer.pid == pid && trace_id - peer.last_trace_id <= MAX_TRACE_AGE
        });
        if self.has_peer {
            self.lines.resize(TABLE_SIZE, LineState::default());
        }
        if self.threads.len() >= MAX_THREAD_COUNT {
            self.threads.retain(|_, thread| trace_id - thread.last_trace_id <= MAX_TRACE_AGE);
        }
        let thread =
            self.threads.entry(tid).or_insert(ThreadHistory { pid, first_trace_id: trace_id, ..Default::default() });
        (thread.last_trace_id, thread.last_step_count) = (trace_id, step_count);
        thread.trace_count += 1;
        (self.pid, self.tid, self.thread) = (pid, tid, *thread);
    }

    /// Records `access`, and returns the contention if the line must come from another core. Requires `has_peer`.
    #[inline]
    pub fn record_access(&mut self, access: &LineAccess) -> Option<Contention> {
        let index = mix_bits(access.line) as usize % TABLE_SIZE;
        let is_tracked = (self.lines[index].line, self.lines[index].pid) == (access.line, self.pid);
        let contention = if is_tracked { self.detect_transfer(index, access) } else { None };
        let entry = &mut self.lines[index];
        if access.stores && !is_tracked && entry.retention > 0 {
            entry.retention -= 1;
        } else if access.stores {
            if !is_tracked {
                *entry = LineState { line: access.line, pid: self.pid, ..LineState::default() };
            }
            entry.retention = entry.retention.saturating_add(is_tracked.into());
            entry.record_write(self.tid, self.thread.trace_count, access);
        }
        contention
    }

    fn detect_transfer(&mut self, index: usize, access: &LineAccess) -> Option<Contention> {
        let entry = &mut self.lines[index];
        let writer = entry.writers.iter().find(|writer| writer.write_count > 0 && writer.tid != self.tid)?;
        let peer = self.threads.get(&writer.tid)?;
        let (trace_id, age) = (self.thread.last_trace_id, peer.trace_count.wrapping_sub(writer.thread_trace_count));
        let is_concurrent =
            peer.last_trace_id > self.thread.first_trace_id && trace_id - peer.last_trace_id <= MAX_TRACE_AGE;
        if !is_concurrent || age > MAX_THREAD_TRACE_AGE || !writer.is_repeated && writer.write_count < MIN_WRITE_COUNT {
            return None;
        }
        let hold_steps = if access.is_atomic { ATOMIC_HOLD_STEPS } else { PLAIN_HOLD_STEPS };
        let interval = hold_steps.max(peer.last_step_count * (age + 1) / writer.write_count);
        if entry.last_transfer.0 == trace_id && access.step_index - entry.last_transfer.1 < interval {
            return None;
        }
        entry.last_transfer = (trace_id, access.step_index);
        Some(Contention {
            is_overlapping: writer.byte_mask & build_byte_mask(&access.offsets) != 0,
            offset: access.offsets.start,
            peer_offset: writer.offset,
            peer_instruction_index: writer.instruction_index,
        })
    }
}

impl LineState {
    fn record_write(&mut self, tid: u32, thread_trace_count: u32, access: &LineAccess) {
        if self.writers[0].tid != tid {
            self.writers.swap(0, 1);
        }
        let writer = &mut self.writers[0];
        if (writer.tid, writer.thread_trace_count) != (tid, thread_trace_count) {
            *writer = Writer { tid, thread_trace_count, is_repeated: writer.tid == tid, ..Writer::default() };
        }
        writer.write_count += 1;
        writer.byte_mask |= build_byte_mask(&access.offsets);
        (writer.offset, writer.instruction_index) = (access.offsets.start, access.instruction_index);
    }
}

fn build_byte_mask(offsets: &Range<u8>) -> u128 {
    u128::MAX >> (128 - offsets.len()) << offsets.start
}
