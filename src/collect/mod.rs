//! Builds a `Recording` from a stream of records, live or from a file.

mod address_space;
mod charge;
mod code_caveats;
mod code_map;
mod data;
mod finish;
mod generated_source;
mod heap;
mod kernel_samples;
mod kernel_time;
mod listing;
mod locate;
mod loop_rate;
mod moved_code;
mod prepare;
mod redaction;
mod registers;
mod resolve;
mod sample_log;
mod sample_table;
mod sources;
mod stacks;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod thread_tests;
mod thread_timer;
mod thread_tracker;
mod threads;
mod timeline;
mod unwind;
mod waits;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use address_space::{AddressSpaces, Region};
pub use heap::AllocationLookup;
use heap::HeapCollector;
use kernel_samples::KernelSamples;
use prepare::{Job, Preparer};
pub use redaction::{ArgumentPolicy, is_in_path};
use registers::RegisterSnapshots;
use rustc_hash::{FxHashMap, FxHashSet};
pub use sample_log::SampleContext;
use sample_log::{LogKey, SampleLog};
use sources::{Origin, Sources};
use thread_tracker::ThreadTracker;
use unwind::Unwinder;

use crate::binary::{self, Process};
use crate::isa::Isa;
use crate::recording::{CodeAddress, EventRole, ExecutionMode, Unit};
use crate::stream::{Mapping, Record, Sample};

/// The samples between two readings of a sampled process's resident size.
const RESIDENT_SIZE_INTERVAL: u64 = 32;

/// Where to find the mapped files.
#[derive(Clone, Debug)]
pub enum FileLocation {
    /// The processes are running on this machine.
    Live,
    /// The processes ran earlier or on another machine. Files are found by build ID, under `symfs` or locally.
    Stored { symfs: Option<PathBuf> },
}

/// The bounds, phases and CPU time of a run, in the clock of the sample timestamps.
#[derive(Clone, Debug, Default)]
pub struct RunTimeline {
    pub start: u64,
    pub end: u64,
    /// The start time and name of each phase, sorted by time. An empty name ends the current phase.
    pub phase_marks: Vec<(u64, String)>,
    /// `(time, cumulative CPU nanoseconds)` readings, sorted by time. Empty if unavailable.
    pub cpu_readings: Vec<(u64, u64)>,
}

/// The symbols that a data file holds for one of its libraries.
#[derive(Clone, Debug, Default)]
pub struct EmbeddedSymbols {
    /// The address, length and name of each symbol.
    pub symbols: Vec<binary::ExternalSymbol>,
    /// The address of the library's code, and its offset in the library's file.
    pub text_addr: u64,
    pub text_offset: Option<u64>,
}

pub struct Collector {
    sources: Sources,
    address_spaces: AddressSpaces,
    /// The process and start of each anonymous mapping that may yet receive the code of a file.
    unverified_regions: FxHashSet<(u32, u64)>,
    sample_log: SampleLog,
    tracker: ThreadTracker,
    kernel_samples: KernelSamples,
    unwinder: Unwinder,
    /// `None` without `--heap`.
    heap: Option<HeapCollector>,
    /// The instruction set of the sampled registers. `None` if stacks are not to be unwound.
    stack_isa: Option<Isa>,
    /// The index of each address at which a live sample or one with registers was taken.
    address_indexes: FxHashMap<CodeAddress, u32>,
    snapshots: RegisterSnapshots,
    preparer: Preparer,
    /// The sampled addresses that have not been passed to `preparer`.
    unprepared_addresses: Vec<CodeAddress>,
    /// The number of stack nodes that have been passed to `preparer`.
    prepared_node_count: usize,
    unit: Unit,
    lost_count: u64,
    throttle_count: u64,
}

impl Collector {
    pub fn new(files: FileLocation) -> Collector {
        Collector {
            sources: Sources::new(files),
            address_spaces: AddressSpaces::default(),
            unverified_regions: FxHashSet::default(),
            sample_log: SampleLog::new(),
            snapshots: RegisterSnapshots::default(),
            preparer: Preparer::new(),
            unprepared_addresses: Vec::new(),
            tracker: ThreadTracker::default(),
            kernel_samples: KernelSamples::default(),
            unwinder: Unwinder::default(),
            heap: None,
            stack_isa: None,
            prepared_node_count: 0,
            address_indexes: FxHashMap::default(),
            unit: Unit::default(),
            lost_count: 0,
            throttle_count: 0,
        }
    }

    /// Sets the unit of the main event.
    pub fn set_unit(&mut self, unit: Unit) {
        self.unit = unit;
    }

    /// Unwinds the stacks of the samples that follow, whose registers are those of `isa`.
    pub fn enable_unwinding(&mut self, isa: Option<Isa>) {
        self.stack_isa = isa;
    }

    /// Sets the time when the stored records were written. A local file modified after `time` is not the sampled one.
    pub fn set_write_time(&mut self, time: SystemTime) {
        self.sources.write_time = Some(time);
    }

    /// Registers `id` as the build ID of the mapped file `path`. An all-zero `id` is ignored.
    pub fn add_build_id(&mut self, path: &[u8], id: &[u8]) {
        if id.iter().any(|&byte| byte != 0) {
            self.sources.build_ids.insert(path.into(), id.into());
        }
    }

    pub fn add_symbols(&mut self, path: &[u8], symbols: EmbeddedSymbols) {
        self.sources.embedded_symbols.insert(path.into(), symbols);
    }

    /// The paths and build ids of the stored files that `finish` will look for, hottest first.
    pub fn list_sampled_files(&self) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        self.sources.list_sampled_files()
    }

    pub fn add_mapping(&mut self, mapping: Mapping) {
        let moved_region = self.find_moved_code(&mapping);
        self.insert_mapping(&mapping, moved_region);
    }

    fn insert_mapping(&mut self, mapping: &Mapping, moved_region: Option<Region>) {
        let region = moved_region.unwrap_or_else(|| self.sources.create_region(mapping));
        if region.start < region.end {
            self.address_spaces.insert_region(mapping.pid, region);
        }
    }

    /// Reloads the mappings of the live process `pid` from /proc.
    pub fn reload_mappings(&mut self, pid: u32) -> std::io::Result<()> {
        let moved_code = LazyCell::new(|| Process(pid).list_moved_code());
        for mapping in Process(pid).read_code_mappings()? {
            let is_same = |region: Region| {
                let is_file = mapping.inode != Some(0);
                (region.start, region.end - region.start, region.inode) == (mapping.start, mapping.len, mapping.inode)
                    && (!is_file || region.bias == mapping.start.wrapping_sub(mapping.offset))
            };
            if !self.address_spaces.find_region(pid, mapping.start).is_some_and(is_same) {
                let moved_region =
                    mapping.is_anonymous().then(|| self.match_moved_code(&mapping, &moved_code)).flatten();
                self.insert_mapping(&mapping, moved_region);
            }
        }
        Ok(())
    }

    /// Adds a record of any type. `find_role` maps an event ID to its role; samples of events without one are dropped.
    pub fn add_record(&mut self, record: Record, find_role: impl Fn(u64) -> Option<EventRole>) {
        self.tracker.observe_record(&record);
        match record {
            Record::Sample(sample) => {
                if let Some(role) = find_role(sample.event_id) {
                    self.add_sample(role, sample);
                }
            }
            Record::Auxiliary(event, sample) => self.add_auxiliary_sample(event, &sample),
            Record::Map(mapping) => self.add_mapping(mapping),
            Record::Fork { pid, parent, .. } => {
                if pid != parent {
                    self.sources.invalidate_process(pid);
                }
                self.address_spaces.handle_fork(pid, parent);
            }
            Record::Exec { pid, .. } => {
                self.sources.invalidate_process(pid);
                self.address_spaces.handle_exec(pid);
            }
            Record::Exit { pid, tid, .. } => self.address_spaces.handle_exit(pid, tid),
            Record::Switch { .. } | Record::ThreadName { .. } => {}
            Record::MappingsChanged { pid } => _ = self.reload_mappings(pid),
            Record::Lost { samples } => self.lost_count = self.lost_count.saturating_add(samples),
            Record::Throttle => self.throttle_count += 1,
        }
        self.count_charges();
    }

    pub fn add_sample(&mut self, role: EventRole, mut sample: Sample) {
        self.recheck_moved_code(sample.pid, sample.ip);
        if role == EventRole::Main && self.try_add_kernel_sample(&mut sample) {
            return;
        }
        let context = if role == EventRole::Main {
            let context = self.locate_sample(&sample);
            self.tracker.add_sample(&sample, context);
            context
        } else {
            self.locate_without_stack(&sample)
        };
        let key = LogKey { context, role, mode: ExecutionMode::User, is_precise: sample.is_precise };
        self.sources.entries[context.address.library as usize].sample_count += u64::from(role == EventRole::Main);
        if !self.sources.is_live() && sample.registers.is_none() {
            return self.sample_log.enqueue_sample(key, sample.time, sample.period);
        }
        self.preparer.add_running_thread(sample.tid);
        self.sample_log.add_sample(key, sample.time, sample.period);
        if let Some(&address_index) = self.address_indexes.get(&context.address) {
            if role == EventRole::Main {
                self.snapshots.loop_rates.add_sample(address_index, &sample);
            }
            if self.sources.is_live() && self.sample_count().is_multiple_of(RESIDENT_SIZE_INTERVAL) {
                self.snapshots.max_resident_bytes =
                    self.snapshots.max_resident_bytes.max(crate::os::host::read_resident_bytes(sample.pid));
            }
            self.snapshots.add_sample(address_index, sample);
        }
    }

    /// Adds `count` of the main event to `context` in a kernel or off-CPU `mode`. `time` determines the phase.
    pub fn add_weight(&mut self, context: SampleContext, mode: ExecutionMode, time: u64, count: u64) {
        self.sample_log.add_sample(LogKey { context, role: EventRole::Main, mode, is_precise: false }, time, count);
    }

    /// The number of main-event samples so far.
    pub fn sample_count(&self) -> u64 {
        self.sample_log.sample_counts[EventRole::Main as usize]
    }

    /// Starts the work of `finish` for the samples so far in the background, without blocking. `get_last_cpu` returns
    /// the CPU on which a thread last ran.
    pub fn prepare_libraries(&mut self, get_last_cpu: impl Fn(u32) -> Option<usize>) {
        let new_nodes = &self.unwinder.interner.table.nodes[self.prepared_node_count..];
        let has_work = !self.unprepared_addresses.is_empty() || !new_nodes.is_empty();
        let Some(running_tids) = self.preparer.poll_ready(has_work) else { return };
        self.prepared_node_count += new_nodes.len();
        let sampled = std::mem::take(&mut self.unprepared_addresses).into_iter().map(|address| (address, false));
        let mut jobs = BTreeMap::new();
        for (address, is_call_site) in sampled.chain(new_nodes.iter().map(|node| (node.address, true))) {
            let source = &self.sources.entries[address.library as usize];
            if let Origin::Binary(binary) = &source.origin {
                let is_notable = is_notable(source.sample_count, self.sample_count());
                let create_job =
                    || Job { binary: binary.clone(), offsets: Vec::new(), call_site_offsets: Vec::new(), is_notable };
                let job = jobs.entry((!source.sample_count, address.library)).or_insert_with(create_job);
                if is_call_site { &mut job.call_site_offsets } else { &mut job.offsets }.push(address.address);
            }
        }
        self.preparer.start_jobs(jobs.into_values().collect(), running_tids.into_iter().filter_map(get_last_cpu));
    }
}

/// Whether `samples` is a large enough part of `total_count` to justify a caveat or decompressing line tables.
fn is_notable(samples: u64, total_count: u64) -> bool {
    samples >= 8 && samples >= total_count / 50
}
