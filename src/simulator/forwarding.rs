//! Finds the store from which a load takes its bytes.

use std::ops::Range;

/// The table is indexed by the low bits of a word's address.
const WORD_SIZE: u64 = 8;
const TABLE_SIZE: usize = 512;

#[derive(Clone, Copy, Default)]
struct Store {
    address: u64,
    size: u32,
    step_index: u32,
}

impl Store {
    fn get_bytes(&self) -> Range<u64> {
        self.address..self.address + u64::from(self.size)
    }
}

/// The most recent store that overlaps a load.
pub struct OverlappingStore {
    pub step_index: u32,
    pub can_forward: bool,
}

pub struct StoreTracker {
    /// For each word, the last two stores to different bytes of it, latest first.
    last_stores: Box<[[Store; 2]; TABLE_SIZE]>,
    /// Whether a load can combine two stores of half its size, as Arm cores do.
    can_combine_halves: bool,
}

/// The table indexes of the words that `bytes` overlap.
#[inline(always)]
fn list_slots(bytes: &Range<u64>) -> impl Iterator<Item = usize> {
    (bytes.start / WORD_SIZE..(bytes.end - 1) / WORD_SIZE + 1).map(|word| word as usize % TABLE_SIZE)
}

impl StoreTracker {
    pub fn new(can_combine_halves: bool) -> StoreTracker {
        StoreTracker { last_stores: Box::new([Default::default(); _]), can_combine_halves }
    }

    pub fn start_trace(&mut self) {
        self.last_stores.fill(Default::default());
    }

    #[inline(always)]
    pub fn record_store(&mut self, step_index: u32, bytes: Range<u64>) {
        let store = Store { address: bytes.start, size: (bytes.end - bytes.start) as u32, step_index };
        for slot in list_slots(&bytes) {
            let stores = &mut self.last_stores[slot];
            *stores = [store, stores[usize::from(stores[0].get_bytes() == bytes)]];
        }
    }

    /// The most recent store to any of `bytes`.
    #[inline(always)]
    pub fn find_overlapping_store(&self, bytes: Range<u64>) -> Option<OverlappingStore> {
        let is_overlapping = |store: &&Store| (store.address < bytes.end) & (bytes.start < store.get_bytes().end);
        let stores = list_slots(&bytes).filter_map(|slot| self.last_stores[slot].iter().find(is_overlapping));
        let store = stores.max_by_key(|store| store.step_index)?;
        let stored = store.get_bytes();
        let is_contained = stored.start <= bytes.start && bytes.end <= stored.end;
        let is_half = 2 * (stored.end - stored.start) == bytes.end - bytes.start
            && (stored.start == bytes.start || stored.end == bytes.end);
        Some(OverlappingStore {
            step_index: store.step_index,
            can_forward: is_contained || is_half && self.can_combine_halves,
        })
    }
}
