//! Converts the heap shim's per-process files to counts by interned stack.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::Collector;
use super::address_space::Region;
use super::sources::{Origin, UNKNOWN_SOURCE};
use crate::binary::{AllocatorLimitation, CodeQuery};
use crate::os::clock;
use crate::os::heap_shim::layout::{Header, Node, ROOT_NODE, TRUNCATED_NODE};
use crate::os::heap_shim::{BlockTable, ProcessFile};
use crate::recording::{CodeAddress, HeapCounts, HeapProfile, StackId, StackNode, StackTable, file_name};
use crate::stream::Mapping;
use crate::text::escape_unprintable;

const _: () = assert!(ROOT_NODE == StackId::ROOT.0 && TRUNCATED_NODE == StackId::TRUNCATED.0);

/// The limits on the block lookups of one trace, each of which reads the process's memory.
const MAX_TRACE_LOOKUPS: usize = 96;
const MAX_INSTRUCTION_LOOKUPS: usize = 2;

#[derive(Default)]
pub struct HeapCollector {
    /// The process images whose counts are not final, by the path of their file.
    processes: FxHashMap<PathBuf, ProcessImage>,
    /// Without `peak_bytes`.
    counts: BTreeMap<StackId, HeapCounts>,
    /// The highest peak of a process, and the bytes of each stack at that peak.
    peak: (u64, Vec<(StackId, u64)>),
    /// Like `HeapProfile::accesses`, with untranslated addresses.
    accesses: BTreeMap<(CodeAddress, StackId), u64>,
}

struct ProcessImage {
    pid: u32,
    /// Indexed like the file's regions and nodes.
    regions: Vec<Region>,
    stacks: Vec<StackId>,
}

/// The live heap blocks of one process at one instant.
pub struct AllocationLookup<'a> {
    table: BlockTable,
    stacks: &'a [StackId],
}

impl AllocationLookup<'_> {
    /// The block that contains `address`, and the stack that allocated it, in the same table as samples' stacks.
    pub fn find_allocation(&mut self, address: u64) -> Option<(Range<u64>, StackId)> {
        let block = self.table.find_block(address)?;
        Some((block.range, *self.stacks.get(block.node as usize)?))
    }
}

impl HeapCollector {
    /// `stacks` is the table of all interned stacks.
    pub fn into_profile(
        mut self,
        stacks: StackTable,
        translate: impl Fn(CodeAddress) -> Option<CodeAddress>,
    ) -> HeapProfile {
        for (stack, peak_bytes) in self.peak.1 {
            *self.counts.entry(stack).or_default() += HeapCounts { peak_bytes, ..HeapCounts::default() };
        }
        let mut profile = HeapProfile { stacks, counts: self.counts, accesses: self.accesses };
        profile.remap_accesses(|address, stack| Some((translate(address)?, stack)));
        profile.normalize();
        profile
    }

    fn add_counts(&mut self, header: &Header, nodes: &[Node], stacks: &[StackId]) {
        let (mut peak_total, mut peaks) = (0u64, Vec::new());
        for (node, &stack) in nodes.iter().zip(stacks).filter(|(node, _)| node.allocation_count > 0) {
            *self.counts.entry(stack).or_default() += HeapCounts {
                allocations: node.allocation_count,
                bytes: node.allocated_bytes,
                peak_bytes: 0,
                leaked_bytes: node.live_bytes,
            };
            let peak_bytes = node.get_peak_bytes(header.peak_epoch);
            peak_total = peak_total.saturating_add(peak_bytes);
            peaks.push((stack, peak_bytes));
        }
        if peak_total > self.peak.0 {
            self.peak = (peak_total, peaks);
        }
    }
}

impl Collector {
    /// Gives the recording a heap profile, even if no file is added.
    pub fn enable_heap(&mut self) {
        self.heap.get_or_insert_default();
    }

    /// Interns the stacks that are new in `file`, while its libraries can still be opened. With `is_final`, also adds
    /// its counts. `None` if the file is corrupt.
    pub fn add_heap_file(&mut self, path: &Path, file: &ProcessFile, is_final: bool) -> Option<()> {
        let mut image = self.heap.as_mut()?.processes.remove(path).unwrap_or_else(|| ProcessImage {
            pid: file.header.pid,
            regions: Vec::new(),
            stacks: vec![StackId::ROOT, StackId::TRUNCATED],
        });
        for mapping in file.read_mappings(image.regions.len())? {
            image.regions.push(self.find_or_create_region(&mapping));
        }
        for node in file.read_nodes(image.stacks.len())? {
            // The header's two counts are not read atomically.
            let Some(&region) = image.regions.get(node.region as usize) else { break };
            let parent = *image.stacks.get(node.parent as usize)?;
            let address = self.locate_call(region, image.pid, node.return_address.wrapping_sub(1));
            image
                .stacks
                .push(self.unwinder.interner.intern_node(StackNode { parent, address }).unwrap_or(StackId::TRUNCATED));
        }
        let heap = self.heap.as_mut()?;
        if is_final {
            let nodes = file.read_nodes(0).filter(|nodes| nodes.len() == image.stacks.len())?;
            heap.add_counts(&file.header, &nodes, &image.stacks);
        } else {
            heap.processes.insert(path.into(), image);
        }
        Some(())
    }

    /// Counts the allocation stacks of a few of a trace's `accesses`: pairs of an instruction's and its data's address.
    pub fn add_traced_accesses(&mut self, pid: u32, accesses: impl Iterator<Item = (u64, u64)>) -> Option<()> {
        let mut lookup = self.open_allocations(pid)?;
        let mut data_addresses: FxHashMap<u64, Vec<u64>> = FxHashMap::default();
        accesses.for_each(|(ip, address)| data_addresses.entry(ip).or_default().push(address));
        let mut instructions: Vec<_> = data_addresses.into_iter().collect();
        // An instruction that stays on one line is unlikely to miss.
        let count_lines = |addresses: &[u64]| addresses.chunk_by(|a, b| a / 64 == b / 64).count();
        instructions.sort_by_cached_key(|(_, addresses)| std::cmp::Reverse(count_lines(addresses)));
        let samples = instructions.iter().flat_map(|(ip, addresses)| {
            addresses.iter().step_by(addresses.len().div_ceil(MAX_INSTRUCTION_LOOKUPS)).map(|&address| (*ip, address))
        });
        let find_stack =
            |(ip, address)| (ip, lookup.find_allocation(address).map_or(StackId::ROOT, |(_, stack)| stack));
        for (ip, stack) in samples.take(MAX_TRACE_LOOKUPS).map(find_stack).collect::<Vec<_>>() {
            if let Some(address) = self.locate_address(pid, ip) {
                *self.heap.as_mut()?.accesses.entry((address, stack)).or_default() += 1;
            }
        }
        Some(())
    }

    /// Opens the live blocks of process `pid`. `None` without `--heap`. A forked child lacks the blocks that it
    /// inherited.
    pub fn open_allocations(&mut self, pid: u32) -> Option<AllocationLookup<'_>> {
        let paths = self.heap.as_ref()?.processes.iter().filter(|(_, image)| image.pid == pid).map(|(path, _)| path);
        let mut files = paths.filter_map(|path| Some((path.clone(), ProcessFile::open(path)?)));
        let (path, file) = files.find(|(_, file)| !file.is_final)?;
        self.add_heap_file(&path, &file, false)?;
        let stacks = &self.heap.as_ref()?.processes.get(&path)?.stacks;
        Some(AllocationLookup { table: BlockTable::open(&file.header)?, stacks })
    }

    /// The name and limitation of each mapped file whose allocations the shim cannot see.
    pub fn list_allocator_limitations(&self) -> Vec<(String, AllocatorLimitation)> {
        let mut limitations = Vec::new();
        for source in self.sources.entries.iter().filter(|source| source.path.starts_with(b"/")) {
            let elf = match &source.origin {
                Origin::Opened(elf) => elf,
                Origin::Binary(binary) => &binary.elf,
                _ => continue,
            };
            let name = file_name(&escape_unprintable(&source.path)).to_owned();
            limitations.extend(AllocatorLimitation::from_elf(elf, &name).map(|limitation| (name, limitation)));
        }
        limitations
    }

    /// Prefers the sampler's region, which can have identified the same file differently.
    fn find_or_create_region(&mut self, mapping: &Mapping) -> Region {
        let sampled = self.address_spaces.find_region(mapping.pid, mapping.start).filter(|region| {
            region.bias == mapping.start.wrapping_sub(mapping.offset)
                && region.inode.is_none_or(|inode| Some(inode) == mapping.inode)
                && self.sources.entries[region.source as usize].path == mapping.path
        });
        let end = mapping.start + mapping.len;
        sampled.map_or_else(|| self.sources.create_region(mapping), |region| Region { end, ..region })
    }

    fn locate_call(&mut self, region: Region, pid: u32, ip: u64) -> CodeAddress {
        let address = if (region.start..region.end).contains(&ip) {
            let query = CodeQuery { is_instruction_start: false, ..region.build_query(pid, ip, clock::now_ns()) };
            self.sources.locate_code(region, pid, query)
        } else {
            CodeAddress { library: UNKNOWN_SOURCE, address: 0 }
        };
        self.sources.entries[address.library as usize].is_sampled = true;
        address
    }
}
