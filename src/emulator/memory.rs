//! A private copy of the target's memory, read page by page on demand. The target's own memory is never written.
//!
//! A page is requested once per trace and never evicted, so a trace cannot see another thread or the kernel change it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{PAGE_SIZE, TargetMemory, TraceEnd};

/// Limits one trace's copy to 4 MiB.
const MAX_PAGES: usize = 1024;
const LOOKUP_CACHE_SIZE: usize = 256;
const EMPTY_LOOKUP_ENTRY: (u64, usize) = (u64::MAX, 0);

struct Page {
    bytes: Box<[u8; PAGE_SIZE]>,
    /// Whether each byte is unknown; empty until an unknown value is stored in the page.
    unknown_bytes: Vec<bool>,
}

impl Page {
    /// Returns whether any byte is unknown.
    #[inline(always)]
    fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> bool {
        let range = offset..offset + bytes.len();
        bytes.copy_from_slice(&self.bytes[range.clone()]);
        self.unknown_bytes.get(range).is_some_and(|flags| flags.iter().fold(false, |any, &flag| any | flag))
    }

    #[inline(always)]
    fn write_bytes(&mut self, offset: usize, bytes: &[u8], is_unknown: bool) {
        let range = offset..offset + bytes.len();
        self.bytes[range.clone()].copy_from_slice(bytes);
        if is_unknown {
            self.unknown_bytes.resize(PAGE_SIZE, false);
        }
        if let Some(flags) = self.unknown_bytes.get_mut(range) {
            flags.fill(is_unknown);
        }
    }
}

pub struct PageCache {
    pages: Vec<Page>,
    /// Indexes into `pages` by page number; `None` for an unreadable page.
    indexes: FxHashMap<u64, Option<usize>>,
    /// A direct-mapped cache of `indexes`.
    lookup_cache: [(u64, usize); LOOKUP_CACHE_SIZE],
}

impl PageCache {
    pub fn new() -> Self {
        Self { pages: Vec::new(), indexes: FxHashMap::default(), lookup_cache: [EMPTY_LOOKUP_ENTRY; _] }
    }

    /// Drops the copy, but keeps its buffers.
    pub fn clear(&mut self) {
        self.indexes.clear();
        self.lookup_cache.fill(EMPTY_LOOKUP_ENTRY);
    }

    /// The pages requested since `clear`.
    pub fn page_count(&self) -> usize {
        self.indexes.len()
    }
}

/// The copy, and the source of the pages that it lacks.
pub struct MemoryView<'a> {
    pub pages: &'a mut PageCache,
    pub target: &'a mut dyn TargetMemory,
}

impl MemoryView<'_> {
    /// Fills `bytes` from `address`, and returns whether any of them is unknown.
    #[inline(always)]
    pub fn read_bytes(&mut self, address: u64, bytes: &mut [u8]) -> Result<bool, TraceEnd> {
        let offset = address as usize % PAGE_SIZE;
        if offset + bytes.len() <= PAGE_SIZE {
            return Ok(self.get_page(address)?.read_bytes(offset, bytes));
        }
        let mut is_unknown = false;
        self.visit_pages(address, bytes.len(), |page, offset, part| {
            is_unknown |= page.read_bytes(offset, &mut bytes[part]);
        })?;
        Ok(is_unknown)
    }

    #[inline(always)]
    pub fn write_bytes(&mut self, address: u64, bytes: &[u8], is_unknown: bool) -> Result<(), TraceEnd> {
        let offset = address as usize % PAGE_SIZE;
        if offset + bytes.len() <= PAGE_SIZE {
            self.get_page(address)?.write_bytes(offset, bytes, is_unknown);
            return Ok(());
        }
        self.visit_pages(address, bytes.len(), |page, offset, part| page.write_bytes(offset, &bytes[part], is_unknown))
    }

    /// Fills `buffer` from `address` up to the first unreadable page, and returns the filled part.
    pub fn read_prefix<'b>(&mut self, address: u64, buffer: &'b mut [u8]) -> &'b [u8] {
        let mut length = 0;
        _ = self.visit_pages(address, buffer.len(), |page, offset, part| {
            length = part.end;
            page.read_bytes(offset, &mut buffer[part]);
        });
        &buffer[..length]
    }

    /// Calls `visit` for each page of a range, with the offset in the page and the part of `0..length` that lies there.
    #[inline(never)]
    fn visit_pages(
        &mut self,
        address: u64,
        length: usize,
        mut visit: impl FnMut(&mut Page, usize, Range<usize>),
    ) -> Result<(), TraceEnd> {
        let mut start = 0;
        while start < length {
            let part_address = address.checked_add(start as u64).ok_or(TraceEnd::UnreadableMemory)?;
            let offset = part_address as usize % PAGE_SIZE;
            let end = length.min(start + PAGE_SIZE - offset);
            visit(self.get_page(part_address)?, offset, start..end);
            start = end;
        }
        Ok(())
    }

    #[inline(always)]
    fn get_page(&mut self, address: u64) -> Result<&mut Page, TraceEnd> {
        let number = address / PAGE_SIZE as u64;
        let slot = number as usize % LOOKUP_CACHE_SIZE;
        if self.pages.lookup_cache[slot].0 != number {
            self.pages.lookup_cache[slot] =
                (number, self.find_or_fetch_page(number).ok_or(TraceEnd::UnreadableMemory)?);
        }
        Ok(&mut self.pages.pages[self.pages.lookup_cache[slot].1])
    }

    #[inline(never)]
    fn find_or_fetch_page(&mut self, number: u64) -> Option<usize> {
        let PageCache { pages, indexes, .. } = &mut *self.pages;
        if let Some(&index) = indexes.get(&number) {
            return index;
        }
        let index = Some(indexes.len()).filter(|&index| index < MAX_PAGES)?;
        if index == pages.len() {
            pages.push(Page { bytes: Box::new([0; PAGE_SIZE]), unknown_bytes: Vec::new() });
        }
        pages[index].unknown_bytes.clear();
        let is_read = self.target.read_page(number * PAGE_SIZE as u64, &mut pages[index].bytes).is_ok();
        *indexes.entry(number).or_insert(is_read.then_some(index))
    }
}

/// The data accesses of one step, and which of its inputs are unknown.
pub struct StepContext<'a, 'b> {
    pub memory: &'a mut MemoryView<'b>,
    pub is_address_unknown: bool,
    /// Whether an input register or the data loaded so far is unknown.
    pub is_value_unknown: bool,
}

impl StepContext<'_, '_> {
    /// If the address is unknown, so is the value, and `bytes` is left as it is.
    #[inline(always)]
    pub fn load_bytes(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), TraceEnd> {
        self.is_value_unknown |= self.is_address_unknown || self.memory.read_bytes(address, bytes)?;
        Ok(())
    }

    /// Like `load_bytes`, but avoids a call of `memcpy` for the commonest sizes.
    #[inline(always)]
    pub fn load_operand(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), TraceEnd> {
        match bytes.len() {
            1 => self.load_bytes(address, &mut bytes[..1]),
            4 => self.load_bytes(address, &mut bytes[..4]),
            8 => self.load_bytes(address, &mut bytes[..8]),
            16 => self.load_bytes(address, &mut bytes[..16]),
            _ => self.load_bytes(address, bytes),
        }
    }

    /// A store to an unknown address is dropped.
    #[inline(always)]
    pub fn store_bytes(&mut self, address: u64, bytes: &[u8]) -> Result<(), TraceEnd> {
        if self.is_address_unknown { Ok(()) } else { self.memory.write_bytes(address, bytes, self.is_value_unknown) }
    }

    /// Like `store_bytes`, but avoids a call of `memcpy` for the commonest sizes.
    #[inline(always)]
    pub fn store_operand(&mut self, address: u64, bytes: &[u8]) -> Result<(), TraceEnd> {
        match bytes.len() {
            1 => self.store_bytes(address, &bytes[..1]),
            4 => self.store_bytes(address, &bytes[..4]),
            8 => self.store_bytes(address, &bytes[..8]),
            _ => self.store_bytes(address, bytes),
        }
    }

    /// Loads an unsigned integer of `SIZE` bytes.
    #[inline(always)]
    pub fn load_integer<const SIZE: usize>(&mut self, address: u64) -> Result<u64, TraceEnd> {
        let mut bytes = [0; 8];
        self.load_bytes(address, &mut bytes[..SIZE])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Fails if an input is unknown, for an instruction that cannot continue without it.
    #[inline]
    pub fn require_known_inputs(&self) -> Result<(), TraceEnd> {
        if self.is_address_unknown || self.is_value_unknown { Err(TraceEnd::UnknownValue) } else { Ok(()) }
    }
}
