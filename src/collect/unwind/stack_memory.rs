//! Reads a sample's stack: from its dump, and beyond the dump from the live process.

use rustc_hash::FxHashMap;

use crate::os::clock;
use crate::os::host::ProcessMemory;

const PAGE_BYTES: u64 = 4096;
/// The live stack is read in aligned chunks of this size.
const CHUNK_BYTES: u64 = 64 << 10;
/// An address further above the dump belongs to another stack, which the dump cannot verify.
const MAX_STACK_BYTES: u64 = 256 << 20;
/// The number of saved words at the top of a dump that the live stack must still hold.
const VERIFIED_WORD_COUNT: usize = 4;

/// A copy of part of one thread's stack. It serves all samples of that thread that precede it.
#[derive(Default)]
pub struct LiveStack {
    tid: u32,
    pub read_ns: u64,
    /// The start address and resident bytes of each chunk, by chunk index.
    chunks: FxHashMap<u64, (u64, Vec<u8>)>,
}

impl LiveStack {
    fn select_thread(&mut self, tid: u32, min_read_ns: u64) {
        if self.tid != tid || self.read_ns < min_read_ns {
            (self.tid, self.read_ns) = (tid, clock::now_ns());
            self.chunks.clear();
        }
    }

    fn read_word(&mut self, address: u64) -> Option<u64> {
        let index = address / CHUNK_BYTES;
        if self.chunks.get(&index).is_none_or(|(start, bytes)| read_word(*start, bytes, address).is_none()) {
            let start = address / PAGE_BYTES * PAGE_BYTES;
            let length = CHUNK_BYTES - start % CHUNK_BYTES;
            let bytes = ProcessMemory::open(self.tid).ok()?.read_resident_prefix(start, length as usize);
            self.chunks.insert(index, (start, bytes));
        }
        let (start, bytes) = &self.chunks[&index];
        read_word(*start, bytes, address)
    }
}

pub struct StackMemory<'a> {
    start: u64,
    dump: &'a [u8],
    pub tid: u32,
    time_ns: u64,
    /// `None` for a stored recording.
    live: Option<&'a mut LiveStack>,
    /// The latest words that were read in the upper half of the dump. They are return addresses and saved registers,
    /// which do not change while their frames exist.
    saved_words: [Option<(u64, u64)>; VERIFIED_WORD_COUNT],
    /// When the live stack was read, if any word came from it.
    pub live_read_ns: Option<u64>,
    /// Whether a word above the dump was unavailable.
    pub is_exhausted: bool,
}

impl<'a> StackMemory<'a> {
    /// `dump` holds the bytes at `start` in thread `tid` at `time_ns`.
    pub fn new(start: u64, dump: &'a [u8], tid: u32, time_ns: u64, live: Option<&'a mut LiveStack>) -> StackMemory<'a> {
        // A blocked thread has no dump, and its `time_ns` can be that of the start of an earlier wait.
        let time_ns = if dump.is_empty() { u64::MAX } else { time_ns };
        let saved_words = Default::default();
        StackMemory { start, dump, tid, time_ns, live, saved_words, live_read_ns: None, is_exhausted: false }
    }

    /// The word at `address` if it is in the dump.
    pub fn peek_word(&self, address: u64) -> Option<u64> {
        read_word(self.start, self.dump, address)
    }

    pub fn read_word(&mut self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.start).filter(|&offset| offset < MAX_STACK_BYTES)?;
        let Some(word) = self.peek_word(address) else {
            let word = self.read_live_word(address);
            self.is_exhausted |= word.is_none();
            return word;
        };
        if offset as usize >= self.dump.len() / 2 {
            self.saved_words.rotate_left(1);
            self.saved_words[VERIFIED_WORD_COUNT - 1] = Some((address, word));
        }
        Some(word)
    }

    fn read_live_word(&mut self, address: u64) -> Option<u64> {
        let live = self.live.as_deref_mut()?;
        if self.live_read_ns.is_none() {
            live.select_thread(self.tid, self.time_ns);
            if !self.saved_words.iter().flatten().all(|&(address, word)| live.read_word(address) == Some(word)) {
                return None;
            }
            self.live_read_ns = Some(live.read_ns);
        }
        live.read_word(address)
    }
}

/// The word at `address` in `bytes`, which start at `start`.
fn read_word(start: u64, bytes: &[u8], address: u64) -> Option<u64> {
    let offset = usize::try_from(address.checked_sub(start)?).ok()?;
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
