//! A log of sample addresses and times, whose size is independent of the sample count.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::recording::{CodeAddress, EventRole, ExecutionMode, SampleCounts, StackId, ThreadId};

/// The log starts with ticks of about 0.13 ms.
const INITIAL_TICK_BITS: u32 = 17;
const INITIAL_CAPACITY: usize = 1 << 19;
/// The minimum number of ticks per run for hot keys. Fewer would blur the timeline's slices.
const MIN_HOT_TICKS: u64 = 256;
const BATCH_SIZE: usize = 1 << 14;

/// New keys beyond this number lose their stack.
pub const MAX_KEYS_WITH_STACKS: usize = 500_000;
/// New keys beyond this number also lose their thread.
const MAX_KEYS_WITH_THREADS: usize = 700_000;

/// Where a sample was taken. `address` holds a source index and an offset, which `Collector::finish` translates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SampleContext {
    pub address: CodeAddress,
    pub stack: Option<StackId>,
    pub thread: Option<ThreadId>,
}

/// Samples with equal keys are counted together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LogKey {
    pub context: SampleContext,
    pub role: EventRole,
    pub mode: ExecutionMode,
    pub is_precise: bool,
}

/// The samples of one key in one tick.
#[derive(Clone, Copy)]
pub struct LogEntry {
    /// The time of one of the samples, selected with probability proportional to its count so that no slice is biased.
    pub time: u64,
    pub count: u64,
    pub key_index: u32,
    pub role: EventRole,
}

pub struct SampleLog {
    pub keys: Vec<LogKey>,
    /// Whether a key has lost its stack or thread to the limits.
    pub is_key_limit_reached: bool,
    /// The user-mode sample count of each role.
    pub sample_counts: [u64; 4],
    /// The earliest and latest times.
    pub time_range: Option<(u64, u64)>,
    /// The sum of the user-mode counts.
    pub total: SampleCounts,
    /// Indexes into `keys`.
    key_indexes: HashTable<u32>,
    /// The latest entry of each key. Most samples only update it, and so touch little memory.
    open_entries: Vec<LogEntry>,
    closed_entries: Vec<LogEntry>,
    /// The `(key, time, count)` of samples that are not yet inserted.
    pending: Vec<(LogKey, u64, u64)>,
    capacity: usize,
    tick_bits: u32,
    /// An entry whose count reaches the threshold of its role spans only one tick of `hot_tick_bits`.
    hot_threshold: SampleCounts,
    hot_tick_bits: u32,
}

impl LogEntry {
    pub fn to_counts(self) -> SampleCounts {
        let mut counts = SampleCounts::default();
        counts[self.role] = self.count;
        counts
    }
}

impl SampleLog {
    pub fn new() -> SampleLog {
        SampleLog {
            keys: Vec::new(),
            sample_counts: [0; 4],
            time_range: None,
            total: SampleCounts::default(),
            key_indexes: HashTable::new(),
            is_key_limit_reached: false,
            open_entries: Vec::new(),
            closed_entries: Vec::new(),
            pending: Vec::new(),
            capacity: INITIAL_CAPACITY,
            tick_bits: INITIAL_TICK_BITS,
            hot_threshold: SampleCounts::default(),
            hot_tick_bits: INITIAL_TICK_BITS,
        }
    }

    pub fn add_sample(&mut self, key: LogKey, time: u64, count: u64) {
        self.update_totals(key, time, count);
        self.insert_sample(key, time, count);
    }

    /// Queues a sample, which the next `flush` inserts. Batching the insertions overlaps their cache misses.
    pub fn enqueue_sample(&mut self, key: LogKey, time: u64, count: u64) {
        self.update_totals(key, time, count);
        self.pending.push((key, time, count));
        if self.pending.len() == BATCH_SIZE {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.drain(..).for_each(|(key, time, count)| self.insert_sample(key, time, count));
        self.pending = pending;
    }

    fn update_totals(&mut self, LogKey { role, mode, .. }: LogKey, time: u64, count: u64) {
        if mode == ExecutionMode::User {
            self.sample_counts[role as usize] += 1;
            self.total[role] = self.total[role].saturating_add(count);
        }
        self.time_range = Some(self.time_range.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
    }

    fn insert_sample(&mut self, key: LogKey, time: u64, count: u64) {
        let hash = FxBuildHasher.hash_one(key);
        let Some(&key_index) = self.key_indexes.find(hash, |&index| self.keys[index as usize] == key) else {
            let limited_key = self.apply_key_limits(key);
            if limited_key != key {
                self.is_key_limit_reached = true;
                return self.insert_sample(limited_key, time, count);
            }
            let key_index = self.keys.len() as u32;
            self.keys.push(key);
            self.key_indexes.insert_unique(hash, key_index, |&index| FxBuildHasher.hash_one(self.keys[index as usize]));
            return self.open_entries.push(LogEntry { time, count, key_index, role: key.role });
        };
        if let Some(closed) = self.merge_entry(LogEntry { time, count, key_index, role: key.role }) {
            self.closed_entries.push(closed);
            if self.closed_entries.len() >= self.capacity {
                self.compact_entries();
            }
        }
    }

    fn apply_key_limits(&self, mut key: LogKey) -> LogKey {
        if self.keys.len() >= MAX_KEYS_WITH_STACKS {
            key.context.stack = key.context.stack.and(Some(StackId::TRUNCATED));
        }
        if self.keys.len() >= MAX_KEYS_WITH_THREADS {
            key.context.thread = None;
        }
        key
    }

    /// Iterates over all entries. Every key has at least one.
    pub fn entries(&self) -> impl Iterator<Item = &LogEntry> {
        self.closed_entries.iter().chain(&self.open_entries)
    }

    /// Merges `entry` into the open entry of its key if they share a tick. Otherwise replaces and returns the open
    /// entry.
    fn merge_entry(&mut self, entry: LogEntry) -> Option<LogEntry> {
        let open = &mut self.open_entries[entry.key_index as usize];
        let is_hot = open.count.max(entry.count) >= self.hot_threshold[entry.role];
        if open.count > 0 && (open.time ^ entry.time) >> if is_hot { self.hot_tick_bits } else { self.tick_bits } != 0 {
            return Some(std::mem::replace(open, entry));
        }
        open.count = open.count.saturating_add(entry.count);
        let is_selected = hash_to_range(entry.time ^ open.count, open.count) < entry.count;
        open.time = std::hint::select_unpredictable(is_selected, entry.time, open.time);
        None
    }

    /// Doubles the tick until half of the capacity is free. With many keys, the times of cold keys become approximate,
    /// but each slice's sum stays nearly correct.
    fn compact_entries(&mut self) {
        let duration = self.time_range.map_or(0, |(first, last)| last - first);
        self.hot_threshold = SampleCounts(self.total.0.map(|count| count / (self.capacity as u64 / 8)));
        while self.closed_entries.len() > self.capacity / 2 && duration >> self.tick_bits > 1 {
            self.tick_bits += 1;
            self.hot_tick_bits = (duration / MIN_HOT_TICKS).max(1).ilog2().clamp(self.hot_tick_bits, self.tick_bits);
            let mut entries = std::mem::take(&mut self.closed_entries);
            entries.reserve_exact(self.open_entries.len());
            entries.extend(
                self.open_entries.iter_mut().map(|open| std::mem::replace(open, LogEntry { count: 0, ..*open })),
            );
            entries.retain_mut(|entry| self.merge_entry(*entry).map(|closed| *entry = closed).is_some());
            self.closed_entries = entries;
        }
        self.capacity = self.capacity.max(self.closed_entries.len() / 2 * 3);
    }
}

/// Returns a pseudorandom number below `bound`, determined by `seed`.
pub fn hash_to_range(seed: u64, bound: u64) -> u64 {
    let mix = |value: u64| (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((u128::from(mix(mix(seed))) * u128::from(bound)) >> 64) as u64
}
