//! The live blocks and the counts of one process.

use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use crate::layout::{Block, compute_cell_key};
use crate::output::Output;
use crate::system;
use crate::table::Table;
use crate::unwinder::{Registers, Unwinder};

const MAX_SPIN_ROUNDS: u32 = 6;
const LOCK_SLEEP_NS: usize = 20_000;

/// Zeroes are its initial state, to which the kernel resets it in a forked child. So a child starts with a free lock and
/// without its parent's blocks, however it was created.
struct ProcessState {
    /// The thread that holds the lock, or 0.
    lock_owner: AtomicU64,
    is_initialized: bool,
    output: Option<Output>,
    counters: Counters,
    unwinder: Unwinder,
}

struct Counters {
    live_bytes: u64,
    peak_bytes: u64,
    blocks: Table<u64>,
}

static STATE: AtomicPtr<ProcessState> = AtomicPtr::new(core::ptr::null_mut());

unsafe extern "C" {
    safe fn pthread_self() -> u64;
}

/// Exclusive access to the process's state.
pub struct Tracker<'a> {
    thread: u64,
    output: &'a mut Output,
    counters: &'a mut Counters,
    unwinder: &'a mut Unwinder,
}

/// Calls `action` under the process's lock. `None` without an output file, or if this thread already holds the lock,
/// as in a signal handler.
#[inline]
pub fn with_tracker<T>(action: impl FnOnce(Tracker) -> T) -> Option<T> {
    let mut state = STATE.load(Ordering::Relaxed);
    if state.is_null() {
        // Creating a thread allocates, so the first call has no concurrent one.
        state = system::map_private(1)?.as_ptr();
        STATE.store(state, Ordering::Relaxed);
    }
    let thread = pthread_self();
    // SAFETY: the mapping is never removed, and only the lock's owner accesses the other fields.
    unsafe {
        let lock_owner = &(*state).lock_owner;
        if lock_owner.compare_exchange(0, thread, Ordering::Acquire, Ordering::Relaxed).is_err() {
            wait_for_lock(lock_owner, thread)?;
        }
        if !(*state).is_initialized {
            ((*state).output, (*state).is_initialized) = (Output::create(), true);
        }
        let (counters, unwinder) = (&mut (*state).counters, &mut (*state).unwinder);
        let result = (*state).output.as_mut().map(|output| action(Tracker { thread, output, counters, unwinder }));
        lock_owner.store(0, Ordering::Release);
        result
    }
}

/// Sleeping instead of queueing lets one thread make many calls while the state is in its cache.
#[cold]
fn wait_for_lock(lock_owner: &AtomicU64, thread: u64) -> Option<()> {
    let mut round = 0;
    while lock_owner.load(Ordering::Relaxed) != thread {
        if round < MAX_SPIN_ROUNDS {
            (0..8 << round).for_each(|_| core::hint::spin_loop());
            round += 1;
        } else {
            system::sleep_ns(LOCK_SLEEP_NS);
        }
        if lock_owner.compare_exchange(0, thread, Ordering::Acquire, Ordering::Relaxed).is_ok() {
            return Some(());
        }
    }
    None
}

impl Tracker<'_> {
    /// Counts an allocation by the function whose state is `caller`.
    #[inline]
    pub fn record_allocation(&mut self, address: u64, size: u64, caller: Registers) {
        let index = self.unwinder.intern_stack(self.thread, caller, self.output);
        let node = &mut self.output.nodes_mut()[index as usize];
        node.allocation_count += 1;
        node.allocated_bytes += size;
        self.insert_block(address, Block(size << Block::NODE_BITS | u64::from(index)));
    }

    #[inline]
    pub fn insert_block(&mut self, address: u64, block: Block) {
        match self.counters.blocks.insert(address, block.0) {
            // It was freed by a function that the shim does not intercept.
            Ok(Some(stale)) => self.release_block(address, Block(stale)),
            Ok(None) => {}
            Err(()) => return self.output.header_mut().is_incomplete = 1,
        }
        if let Some(key) = find_cell_key(address, block) {
            _ = self.counters.blocks.insert(key, address);
        }
        self.add_live_bytes(block.node(), block.size());
        let (header, counters) = (self.output.header_mut(), &mut *self.counters);
        (header.block_table_address, header.block_table_bits) = (counters.blocks.entries as u64, counters.blocks.bits);
        if counters.live_bytes > counters.peak_bytes {
            counters.peak_bytes = counters.live_bytes;
            header.peak_epoch += 1;
        }
    }

    /// `None` for an unknown block, such as one that the parent process allocated.
    #[inline]
    pub fn remove_block(&mut self, address: u64) -> Option<Block> {
        let block = Block(self.counters.blocks.remove(address)?);
        self.release_block(address, block);
        Some(block)
    }

    pub fn invalidate_code(&mut self) {
        self.unwinder.invalidate(self.output);
    }

    #[inline]
    fn release_block(&mut self, address: u64, block: Block) {
        find_cell_key(address, block).and_then(|key| self.counters.blocks.remove(key));
        self.add_live_bytes(block.node(), block.size().wrapping_neg());
    }

    /// `delta` is in two's complement.
    #[inline]
    fn add_live_bytes(&mut self, node_index: u32, delta: u64) {
        let peak_epoch = self.output.header_mut().peak_epoch;
        let node = &mut self.output.nodes_mut()[node_index as usize];
        (node.peak_bytes, node.peak_epoch) = (node.get_peak_bytes(peak_epoch), peak_epoch);
        node.live_bytes = node.live_bytes.wrapping_add(delta);
        self.counters.live_bytes = self.counters.live_bytes.wrapping_add(delta);
    }
}

fn find_cell_key(address: u64, block: Block) -> Option<u64> {
    let level = block.size().checked_ilog2().filter(|&level| level >= Block::MIN_CELL_LEVEL)?;
    Some(compute_cell_key(address, level))
}
