//! A hash table with linear probing, in memory that does not come from `malloc`.

use crate::layout::compute_home_index;
use crate::system;

const INITIAL_BITS: u32 = 8;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry<V> {
    /// 0 in a vacant entry.
    key: u64,
    value: V,
}

/// Zeroes are an empty table, and must be a valid `V`.
pub struct Table<V> {
    pub entries: *mut Entry<V>,
    pub bits: u32,
    count: usize,
}

impl<V: Copy> Table<V> {
    #[inline]
    pub fn get(&mut self, key: u64) -> Option<V> {
        let index = self.find_index(key)?;
        let entry = self.entries_mut()[index];
        (entry.key != 0).then_some(entry.value)
    }

    /// Returns the previous value of the nonzero `key`, or an error if there is no memory.
    #[inline]
    pub fn insert(&mut self, key: u64, value: V) -> Result<Option<V>, ()> {
        if self.count * 2 >= self.entries_mut().len() {
            self.grow()?;
        }
        let index = self.find_index(key).ok_or(())?;
        let previous = core::mem::replace(&mut self.entries_mut()[index], Entry { key, value });
        self.count += usize::from(previous.key == 0);
        Ok((previous.key != 0).then_some(previous.value))
    }

    #[inline]
    pub fn remove(&mut self, key: u64) -> Option<V> {
        let (mut vacant_index, bits) = (self.find_index(key)?, self.bits);
        let entries = self.entries_mut();
        let removed = Some(entries[vacant_index]).filter(|entry| entry.key != 0)?;
        let mask = entries.len() - 1;
        let mut index = (vacant_index + 1) & mask;
        while entries[index].key != 0 {
            let probe_length = index.wrapping_sub(compute_home_index(entries[index].key, bits)) & mask;
            if probe_length >= index.wrapping_sub(vacant_index) & mask {
                entries[vacant_index] = entries[index];
                vacant_index = index;
            }
            index = (index + 1) & mask;
        }
        entries[vacant_index].key = 0;
        self.count -= 1;
        Some(removed.value)
    }

    pub fn clear(&mut self) {
        self.entries_mut().iter_mut().for_each(|entry| entry.key = 0);
        self.count = 0;
    }

    fn entries_mut(&mut self) -> &mut [Entry<V>] {
        if self.entries.is_null() {
            return &mut [];
        }
        // SAFETY: `self` owns this mapping.
        unsafe { core::slice::from_raw_parts_mut(self.entries, 1 << self.bits) }
    }

    /// The index of `key`, or of the vacant entry where it belongs. `None` before the first insertion.
    #[inline]
    fn find_index(&mut self, key: u64) -> Option<usize> {
        let bits = self.bits;
        let entries = self.entries_mut();
        let mask = entries.len().checked_sub(1)?;
        let mut index = compute_home_index(key, bits);
        while entries[index].key != key && entries[index].key != 0 {
            index = (index + 1) & mask;
        }
        Some(index)
    }

    #[cold]
    fn grow(&mut self) -> Result<(), ()> {
        let bits = (self.bits + 1).max(INITIAL_BITS);
        let mut grown = Table { entries: system::map_private(1 << bits).ok_or(())?.as_ptr(), bits, count: self.count };
        for &entry in self.entries_mut().iter().filter(|entry| entry.key != 0) {
            let index = grown.find_index(entry.key).ok_or(())?;
            grown.entries_mut()[index] = entry;
        }
        let old = core::mem::replace(self, grown);
        if !old.entries.is_null() {
            // SAFETY: `old` is the only owner of this mapping.
            unsafe { system::unmap(old.entries, 1 << old.bits) };
        }
        Ok(())
    }
}
