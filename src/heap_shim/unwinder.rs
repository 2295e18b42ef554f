//! Finds the stack of every allocation. A thread's consecutive stacks share their outer frames, so those are only
//! compared with the previous stack, which is many times faster than unwinding them.

use core::ops::Range;
use core::ptr::NonNull;

use crate::call_frames::{FrameBase, Location, Rule};
use crate::call_sites::{CallSite, CallSiteCache};
use crate::layout::{ROOT_NODE, TRUNCATED_NODE};
use crate::output::Output;
use crate::stack_tree::StackTree;
use crate::system::{self, PAGE_BYTES};
use crate::table::Table;

const MAX_DEPTH: usize = 4096;
const MAX_FRAME_BYTES: u64 = 256 << 20;
/// Further threads share the caches, which is only slower.
const MAX_THREAD_CACHES: usize = 256;
/// On AArch64 the upper bits of a return address can hold a pointer authentication code.
const ADDRESS_MASK: u64 = if cfg!(target_arch = "aarch64") { u64::MAX >> 16 } else { u64::MAX };

/// The state of a function at a call.
#[derive(Clone, Copy)]
pub struct Registers {
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub return_address: u64,
}

#[derive(Clone, Copy)]
struct Frame {
    stack_pointer: u64,
    return_address: u64,
    /// Where the callee saved `return_address`. 0 in the innermost frame.
    return_address_slot: u64,
    node: u32,
}

struct ThreadCache {
    /// The part of the stack that is known to be mapped. A wrong rule or frame pointer must not crash the program.
    readable_range: Range<u64>,
    depth: usize,
    /// The previous stack, outermost first.
    frames: [Frame; MAX_DEPTH],
}

/// Zeroes are its initial state.
pub struct Unwinder {
    tree: StackTree,
    cache_indexes: Table<usize>,
    thread_count: usize,
    caches: [Option<NonNull<ThreadCache>>; MAX_THREAD_CACHES],
    /// The frames that are not in the previous stack, innermost first.
    new_frames: [(Frame, CallSite); MAX_DEPTH],
    sites: CallSiteCache,
}

impl Unwinder {
    /// The node of the calling thread's stack, which starts at `registers`. `thread` is its nonzero identifier.
    #[inline]
    pub fn intern_stack(&mut self, thread: u64, mut registers: Registers, output: &mut Output) -> u32 {
        let Some(mut cache) = self.find_thread_cache(thread) else { return TRUNCATED_NODE };
        // SAFETY: `self` owns the cache, and zeroes are a valid one.
        let cache = unsafe { cache.as_mut() };
        let mut kept_count = cache.count_reusable_frames(registers.stack_pointer);
        let (mut new_count, mut slot) = (0, 0);
        let (mut node, kept_count) = loop {
            let (stack_pointer, return_address) = (registers.stack_pointer, registers.return_address & ADDRESS_MASK);
            while kept_count > 0 && cache.frames[kept_count - 1].stack_pointer < stack_pointer {
                kept_count -= 1;
            }
            if let Some(frame) = cache.frames[..kept_count].last_mut()
                && (frame.stack_pointer, frame.return_address) == (stack_pointer, return_address)
                && kept_count + new_count <= MAX_DEPTH
            {
                frame.return_address_slot = slot;
                break (frame.node, kept_count);
            }
            let Some(site) = self.sites.find_site(return_address, output).filter(|_| new_count < MAX_DEPTH) else {
                break (TRUNCATED_NODE, 0);
            };
            self.new_frames[new_count] =
                (Frame { stack_pointer, return_address, return_address_slot: slot, node: 0 }, site);
            new_count += 1;
            if site.rule.return_address == Location::Undefined {
                break (ROOT_NODE, 0);
            }
            let Some(caller) = cache.unwind_frame(registers, site.rule) else { break (TRUNCATED_NODE, 0) };
            (registers, slot) = caller;
        };
        for (cached, (frame, site)) in
            cache.frames[kept_count..].iter_mut().zip(self.new_frames[..new_count].iter().rev())
        {
            node = self.tree.intern_call(node, site, output);
            *cached = Frame { node, ..*frame };
        }
        cache.depth = kept_count + new_count;
        node
    }

    /// Discards what the unloading of a library can have invalidated.
    pub fn invalidate(&mut self, output: &mut Output) {
        self.sites.invalidate(output);
        // SAFETY: `self` owns the caches.
        self.caches.iter_mut().flatten().for_each(|cache| unsafe { cache.as_mut() }.depth = 0);
    }

    #[inline]
    fn find_thread_cache(&mut self, thread: u64) -> Option<NonNull<ThreadCache>> {
        let index = self.cache_indexes.get(thread).unwrap_or_else(|| {
            self.thread_count += 1;
            _ = self.cache_indexes.insert(thread, self.thread_count);
            self.thread_count
        });
        let cache = &mut self.caches[index % MAX_THREAD_CACHES];
        if cache.is_none() {
            *cache = system::map_private(1);
        }
        *cache
    }
}

impl ThreadCache {
    /// The number of frames of the previous stack whose callers' return addresses are all still in place.
    #[inline]
    fn count_reusable_frames(&mut self, stack_pointer: u64) -> usize {
        if !self.readable_range.contains(&stack_pointer) {
            let page = stack_pointer / PAGE_BYTES * PAGE_BYTES;
            (self.readable_range, self.depth) = (page..page + PAGE_BYTES, 0);
        }
        let Some((_, callers)) = self.frames[..self.depth].split_last() else { return 0 };
        let is_intact = |frame: &&Frame| {
            // SAFETY: the slot was read through `read_word`, and `readable_range` has not been reset since.
            let read_slot = || unsafe { (frame.return_address_slot as *const u64).read_volatile() };
            frame.return_address_slot >= stack_pointer && read_slot() & ADDRESS_MASK == frame.return_address
        };
        callers.iter().take_while(is_intact).count() + 1
    }

    /// The caller's registers, and the address from which its return address was read.
    #[inline]
    fn unwind_frame(&mut self, registers: Registers, rule: Rule) -> Option<(Registers, u64)> {
        let Registers { stack_pointer, frame_pointer, .. } = registers;
        let add_offset = |base: u64, offset: i32| base.wrapping_add_signed(offset.into());
        let cfa = match rule.base {
            FrameBase::StackPointer => add_offset(stack_pointer, rule.cfa_offset),
            FrameBase::FramePointer => add_offset(frame_pointer, rule.cfa_offset),
            FrameBase::Indirect => self.read_word(add_offset(frame_pointer, rule.cfa_offset))?,
            FrameBase::Unsupported => return None,
        };
        let Location::CfaOffset(return_address_offset) = rule.return_address else { return None };
        let slot = (cfa > stack_pointer).then_some(add_offset(cfa, return_address_offset))?;
        let frame_pointer = match rule.frame_pointer {
            Location::Unchanged => frame_pointer,
            Location::CfaOffset(offset) => self.read_word(add_offset(cfa, offset))?,
            Location::FramePointerOffset(offset) => self.read_word(add_offset(frame_pointer, offset))?,
            Location::Undefined | Location::Unsupported => 0,
        };
        Some((Registers { stack_pointer: cfa, frame_pointer, return_address: self.read_word(slot)? }, slot))
    }

    #[inline]
    fn read_word(&mut self, address: u64) -> Option<u64> {
        let is_readable =
            address.is_multiple_of(8) && (self.readable_range.contains(&address) || self.extend_range(address));
        // SAFETY: the word is aligned and mapped.
        is_readable.then(|| unsafe { (address as *const u64).read_volatile() })
    }

    /// Extends `readable_range` upwards, and returns whether it then contains `address`.
    #[cold]
    fn extend_range(&mut self, address: u64) -> bool {
        let range = &mut self.readable_range;
        while address.wrapping_sub(range.end) < MAX_FRAME_BYTES && system::is_readable(range.end) {
            range.end += PAGE_BYTES;
        }
        range.contains(&address)
    }
}
