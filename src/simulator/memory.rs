//! Derives the memory events of a trace: misses by level, conflicts, translations, splits, forwarding and contention.
//!
//! Traces cover a small fraction of the run, so a line that none has accessed may well be in a hardware cache. Its level
//! follows from its reuse distance, which is estimated from the working sets of the instructions that run with it.

use super::address_history::AddressHistory;
use super::cache::mix_bits;
use super::events::{Delay, MemoryLevel, Miss, StallList, StepEvents, TraceContext, TraceStep};
use super::forwarding::StoreTracker;
use super::hierarchy::{CacheHierarchy, LineSource};
use super::operation::Operation;
use super::sharing::{Contention, LineAccess, SharingDetector};
use super::tlb::Tlb;
use crate::cpu::CoreParameters;
use crate::isa::Isa;
use crate::recording::StallKind;

/// The misses to the last-level cache and to DRAM that a core overlaps.
const CONCURRENT_CACHE_MISSES: f32 = 8.0;
const CONCURRENT_DRAM_MISSES: f32 = 12.0;
/// A store this many steps before a load has left the store buffer.
const MAX_FORWARDING_DISTANCE: u32 = 128;

/// What the memory model knows of one instruction.
#[derive(Clone, Default)]
pub struct AccessState {
    pub history: AddressHistory,
    pub contention: Option<Contention>,
    /// The estimated bytes and pages of its data.
    pub footprint: u64,
    pub page_count: u64,
    /// Its accesses in the current trace to lines outside the simulated caches.
    uncached_count: u32,
}

/// An access that missed the simulated caches, and whose level is not yet known.
struct UncachedAccess {
    state_index: u32,
    stall_index: u32,
    line: u64,
    is_prefetchable: bool,
    is_evicted: bool,
}

/// A step that accesses data.
pub struct DataAccess<'a> {
    pub step_index: u32,
    pub step: &'a TraceStep,
    pub operation: &'a Operation,
    pub state_index: u32,
    pub is_atomic: bool,
}

pub struct MemoryModel {
    parameters: CoreParameters,
    /// The logarithm of the line size.
    line_shift: u32,
    hierarchy: CacheHierarchy,
    tlb: Tlb,
    stores: StoreTracker,
    sharing: SharingDetector,
    /// One for each instruction that accesses data.
    pub states: Vec<AccessState>,
    trace_id: u32,
    /// The indexes of the states that accessed data in this trace.
    active_states: Vec<u32>,
    uncached_accesses: Vec<UncachedAccess>,
}

impl MemoryModel {
    pub fn new(isa: Isa, parameters: &CoreParameters) -> MemoryModel {
        let line_shift = parameters.memory.line_size.clamp(32, 128).ilog2();
        MemoryModel {
            parameters: *parameters,
            line_shift,
            hierarchy: CacheHierarchy::new(&parameters.memory, 1 << line_shift),
            tlb: Tlb::new(parameters),
            stores: StoreTracker::new(isa != Isa::X86_64),
            sharing: SharingDetector::default(),
            states: Vec::new(),
            trace_id: 0,
            active_states: Vec::new(),
            uncached_accesses: Vec::new(),
        }
    }

    pub fn start_trace(&mut self, context: &TraceContext, step_count: usize) {
        self.trace_id += 1;
        self.tlb.start_trace(self.trace_id);
        self.stores.start_trace();
        self.sharing.start_trace(context.pid, context.tid, self.trace_id, step_count as u32);
    }

    /// Loads the line of `address` into the caches, as part of the next trace.
    #[inline(always)]
    pub fn warm_line(&mut self, state_index: u32, address: u64, context: &TraceContext) {
        let state = &mut self.states[state_index as usize];
        state.history.extend_regions(address);
        self.hierarchy.access_line(address >> self.line_shift, context.pid, self.trace_id + 1, &mut state.history);
        self.tlb.translate_address(address, state.page_count, context);
    }

    /// Sets the memory events of `access`, other than a miss beyond the simulated caches, which `finish_trace` sets.
    #[inline(always)]
    pub fn simulate_access(
        &mut self,
        access: &DataAccess,
        context: &TraceContext,
        events: &mut StepEvents,
        stalls: &mut StallList,
    ) {
        let &DataAccess { step_index, step: &TraceStep { address, .. }, operation, state_index, .. } = access;
        let Some(end) = address.checked_add(operation.access_size.into()) else { return };
        // The cost of an atomic includes draining the store buffer.
        if operation.loads
            && !access.is_atomic
            && let Some(store) = self.stores.find_overlapping_store(address..end)
        {
            events.store_number = store.step_index + 1;
            if !store.can_forward && step_index - store.step_index <= MAX_FORWARDING_DISTANCE {
                stalls.get_or_insert(step_index, events).forwarding_failure_cycles =
                    self.parameters.penalties.forwarding_failure;
            }
        }
        if operation.stores {
            self.stores.record_store(step_index, address..end);
        }

        let state = &mut self.states[state_index as usize];
        if state.history.access_count == 0 {
            self.active_states.push(state_index);
        }
        let pattern = state.history.record_address(address);
        events.is_strided = pattern.is_strided;
        let (mut line, mut source) = (address >> self.line_shift, LineSource::L1);
        let first_line = line;
        if (end - 1) >> self.line_shift != first_line {
            let stall = stalls.get_or_insert(step_index, events);
            stall.crosses_page = (address ^ (end - 1)) >> self.tlb.page_shift != 0;
            stall.split_cycles = match (stall.crosses_page, &self.parameters.penalties) {
                (true, penalties) if operation.stores => penalties.page_split_store,
                (true, penalties) => penalties.page_split_load,
                (false, penalties) => penalties.line_split,
            };
            source = self.hierarchy.access_line(first_line + 1, context.pid, self.trace_id, &mut state.history);
            line += u64::from(source != LineSource::L1);
        }
        match self.hierarchy.access_line(first_line, context.pid, self.trace_id, &mut state.history) {
            LineSource::L1 => {}
            first_source => (line, source) = (first_line, first_source),
        }
        events.line = line as u32;
        if !pattern.is_prefetchable
            && let Some(delay) = self.tlb.translate_address(address, state.page_count, context)
        {
            stalls.get_or_insert(step_index, events).translation = delay;
        }

        let contended_miss = (self.sharing.has_peer && !operation.is_on_stack).then(|| self.detect_contention(access));
        let miss = match (contended_miss.flatten(), source) {
            (None, LineSource::L1) => return,
            (None, LineSource::L2) => Some(self.build_miss(MemoryLevel::L2, pattern.is_prefetchable)),
            (None, LineSource::Conflict(level)) => Some(self.build_conflict_miss(level)),
            (None, LineSource::Evicted | LineSource::Unseen) => {
                self.states[state_index as usize].uncached_count += 1;
                self.uncached_accesses.push(UncachedAccess {
                    state_index,
                    stall_index: stalls.0.len() as u32 - u32::from(events.has_stall),
                    line,
                    is_prefetchable: pattern.is_prefetchable,
                    is_evicted: source == LineSource::Evicted,
                });
                None
            }
            (miss, _) => miss,
        };
        stalls.get_or_insert(step_index, events).miss = miss;
    }

    /// The miss of `access`, if another thread has taken its line.
    fn detect_contention(&mut self, access: &DataAccess) -> Option<Miss> {
        let (address, line_size) = (access.step.address, 1u8 << self.line_shift);
        let offset = address as u8 & (line_size - 1);
        let contention = self.sharing.record_access(&LineAccess {
            line: address >> self.line_shift,
            offsets: offset..offset.saturating_add(access.operation.access_size).min(line_size),
            instruction_index: access.step.instruction_index,
            step_index: access.step_index,
            stores: access.operation.stores,
            is_atomic: access.is_atomic,
        })?;
        self.states[access.state_index as usize].contention = Some(contention);
        let kind = if contention.is_overlapping { StallKind::Sharing } else { StallKind::FalseSharing };
        let cycles = self.parameters.penalties.line_transfer;
        Some(Miss { kind, level: MemoryLevel::LastLevel, delay: Delay { latency: cycles, occupancy: cycles / 2.0 } })
    }

    /// Updates the footprints, and sets the misses of the accesses beyond the simulated caches.
    pub fn finish_trace(&mut self, context: &TraceContext, stalls: &mut StallList) {
        self.hierarchy.finish_trace();
        let mut working_set = 0u64;
        for &index in &self.active_states {
            let state = &mut self.states[index as usize];
            state.history.finish_trace();
            state.footprint = state.history.estimate_footprint(1 << self.line_shift).min(context.resident_bytes);
            let range_pages = (state.history.sum_ranges().min(context.resident_bytes) >> self.tlb.page_shift) + 1;
            state.page_count = range_pages.min(state.history.estimate_line_count());
            working_set = working_set.saturating_add(if state.uncached_count > 0 { state.footprint } else { 0 });
        }
        let working_set = working_set.min(context.resident_bytes);
        for access in &self.uncached_accesses {
            let state = &self.states[access.state_index as usize];
            // While the instruction passes over its data once, the others load lines in proportion to their rates.
            let reuse_distance = (state.footprint.saturating_mul(self.uncached_accesses.len() as u64)
                / u64::from(state.uncached_count))
            .min(working_set);
            let level = self.select_level(reuse_distance, access);
            stalls.0[access.stall_index as usize].miss =
                level.map(|level| self.build_miss(level, access.is_prefetchable));
        }
        for access in self.uncached_accesses.drain(..) {
            self.states[access.state_index as usize].uncached_count = 0;
        }
        self.active_states.clear();
    }

    /// The level that holds a line after `reuse_distance` bytes of other lines were loaded. `None` is L1.
    fn select_level(&self, reuse_distance: u64, access: &UncachedAccess) -> Option<MemoryLevel> {
        let [l1, l2, last_level] = self.parameters.memory.caches.map(|cache| cache.size);
        // One core gets only part of a shared cache.
        let last_level = (last_level / 2).max(l2);
        // A stream evicts every line before its reuse. Of randomly accessed data, the part that fits stays cached.
        let distance = match access.is_prefetchable {
            true => reuse_distance,
            false => (reuse_distance / 256).saturating_mul(mix_bits(access.line) % 256 + 1),
        };
        match distance {
            _ if distance > last_level => Some(MemoryLevel::Dram),
            _ if distance > l2 || access.is_evicted => Some(MemoryLevel::LastLevel),
            _ => (reuse_distance > l1).then_some(MemoryLevel::L2),
        }
    }

    fn build_miss(&self, level: MemoryLevel, is_prefetchable: bool) -> Miss {
        let memory = &self.parameters.memory;
        let [_, l2, last_level] = memory.caches;
        let (latency, cycles_per_line, concurrency) = match level {
            MemoryLevel::L2 => (l2.latency, l2.cycles_per_line, CONCURRENT_CACHE_MISSES),
            MemoryLevel::LastLevel => (last_level.latency, last_level.cycles_per_line, CONCURRENT_CACHE_MISSES),
            MemoryLevel::Dram => (memory.dram_latency, memory.dram_cycles_per_line, CONCURRENT_DRAM_MISSES),
        };
        let (kind, delay) = match is_prefetchable {
            true => (StallKind::Bandwidth, Delay { latency: 0.0, occupancy: cycles_per_line }),
            false => (StallKind::Miss, Delay { latency, occupancy: cycles_per_line.max(latency / concurrency) }),
        };
        Miss { kind, level, delay }
    }

    /// Misses in one set wait for each other's evictions, so they overlap little, and prefetches only add to them.
    fn build_conflict_miss(&self, level: MemoryLevel) -> Miss {
        let latency = self.build_miss(level, false).delay.latency;
        let concurrency = if level == MemoryLevel::L2 { 1.5 } else { 3.0 };
        Miss { kind: StallKind::Conflict, level, delay: Delay { latency, occupancy: latency / concurrency } }
    }
}
