//! Resolves runtime addresses and samples. The results hold source indexes and offsets, which `finish` translates.

use rustc_hash::FxHashSet;

use super::Collector;
use super::address_space::Region;
use super::code_map::CodeMap;
use super::sample_log::SampleContext;
use super::sources::{KERNEL_SOURCE, Origin, UNKNOWN_SOURCE};
use crate::binary::CodeQuery;
use crate::os::clock;
use crate::recording::{CodeAddress, StackId};
use crate::stream::Sample;

/// The instructions of one trace share one read of the code around them.
const TRACE_VERIFICATION_INTERVAL_NS: u64 = 5 * clock::MILLISECOND;
/// In bytes.
const NEIGHBORHOOD_SIZE: u64 = 128;

impl Collector {
    /// Resolves the address, thread and stack of `sample` while its process is alive, without counting it. A live
    /// sample without stack bytes must be of a thread that is still blocked.
    pub fn locate_sample(&mut self, sample: &Sample) -> SampleContext {
        let context = self.locate_without_stack(sample);
        SampleContext { stack: self.unwind_sample(sample), ..context }
    }

    pub(super) fn locate_without_stack(&mut self, sample: &Sample) -> SampleContext {
        // A sample of user code can skid into the kernel.
        let in_kernel = sample.is_kernel || self.sources.is_live() && sample.ip >> 63 == 1;
        let region = if in_kernel { None } else { self.find_region(sample.pid, sample.ip) };
        let address = match region {
            Some(region) => {
                self.sources.locate_code(region, sample.pid, region.build_query(sample.tid, sample.ip, sample.time))
            }
            None if in_kernel => CodeAddress { library: KERNEL_SOURCE, address: sample.ip },
            None => CodeAddress { library: UNKNOWN_SOURCE, address: 0 },
        };
        self.sources.entries[address.library as usize].is_sampled = true;
        if region.is_some() && (self.sources.is_live() || sample.registers.is_some()) {
            let next_index = self.address_indexes.len() as u32;
            if *self.address_indexes.entry(address).or_insert(next_index) == next_index {
                self.unprepared_addresses.push(address);
            }
        }
        SampleContext { address, stack: None, thread: Some(self.tracker.threads.intern_thread(sample.pid, sample.tid)) }
    }

    /// `None` if `sample` has neither a call chain nor what unwinding needs.
    fn unwind_sample(&mut self, sample: &Sample) -> Option<StackId> {
        let has_stack = !sample.stack.is_empty() || self.sources.is_live();
        let code_map = CodeMap::new(&mut self.sources, &self.address_spaces, sample.pid, sample.tid, sample.time);
        match self.stack_isa.zip(sample.registers.as_deref()) {
            Some((isa, registers)) if has_stack => Some(self.unwinder.unwind_stack(code_map, isa, sample, registers)),
            _ if sample.call_chain.is_empty() => None,
            _ => Some(self.unwinder.intern_call_chain(code_map, &sample.call_chain, sample.is_kernel)),
        }
    }

    /// Finds the region that contains `ip`. Mapping records can be lost and `mremap` emits none, so a miss reloads the
    /// mappings of a live process, with exponential backoff.
    fn find_region(&mut self, pid: u32, ip: u64) -> Option<Region> {
        self.address_spaces.find_region(pid, ip).or_else(|| {
            let should_reload = self.sources.is_live() && self.address_spaces.count_miss(pid).is_power_of_two();
            should_reload.then(|| self.reload_mappings(pid))?.ok()?;
            self.address_spaces.find_region(pid, ip)
        })
    }

    /// The code address of `ip`, ignoring versions of generated code. `None` if no known mapping contains it.
    pub fn locate_address(&self, pid: u32, ip: u64) -> Option<CodeAddress> {
        Some(self.address_spaces.find_region(pid, ip)?.to_code_address(ip))
    }

    /// The code address of the instruction `bytes` that a trace found at `ip`. `None` if no known mapping contains it,
    /// or if it is generated code that has since been replaced.
    pub fn locate_instruction(&mut self, pid: u32, ip: u64, bytes: &[u8]) -> Option<CodeAddress> {
        let region = self.address_spaces.find_region(pid, ip)?;
        if !matches!(self.sources.entries[region.source as usize].origin, Origin::Generated { .. }) {
            return Some(region.to_code_address(ip));
        }
        let query =
            CodeQuery { max_age_ns: TRACE_VERIFICATION_INTERVAL_NS, ..region.build_query(pid, ip, clock::now_ns()) };
        let address = self.sources.locate_code(region, pid, query);
        let known_bytes = CodeMap::new(&mut self.sources, &self.address_spaces, pid, pid, 0).read_code(ip, bytes.len());
        (address.address == ip && *known_bytes == *bytes).then_some(address)
    }

    /// Whether `address`, a result of `locate_instruction`, is in code that no file holds.
    pub fn is_generated_code(&self, address: CodeAddress) -> bool {
        matches!(self.sources.entries[address.library as usize].origin, Origin::Generated { .. })
    }

    /// Returns a test of whether an address is within `NEIGHBORHOOD_SIZE` or so of a sample so far.
    pub fn create_neighborhood_test(&self) -> impl Fn(CodeAddress) -> bool + use<> {
        let to_block = |address: CodeAddress| (address.library, address.address / NEIGHBORHOOD_SIZE);
        let list_neighbors =
            |(library, block): (u32, u64)| [block.wrapping_sub(1), block, block + 1].map(|block| (library, block));
        let blocks: FxHashSet<_> =
            self.address_indexes.keys().copied().map(to_block).flat_map(list_neighbors).collect();
        move |address| blocks.contains(&to_block(address))
    }

    /// The processes whose generated code was rewritten since the last call. Results of `locate_instruction` for them
    /// may name an earlier version.
    pub fn take_rewritten_pids(&mut self) -> impl Iterator<Item = u32> {
        self.sources.rewritten_pids.drain()
    }
}
