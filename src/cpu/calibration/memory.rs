//! Measures the caches, the TLBs and DRAM.
//!
//! The latency benchmarks load uniformly random lines of a working set. A cache then holds a share of them that is its
//! size divided by the working set's, whatever its replacement policy.

use std::hint::black_box;

use memmap2::MmapMut;

use super::kernel::Kernel;
use super::kernels;
use super::timer::Timer;
use crate::cpu::parameters::CoreParameters;
use crate::os::host;

const KIB: usize = 1024;
const LINE_SIZE: usize = 64;
const BUFFER_SIZE: usize = 32 << 20;
const L1_SIZES: [usize; 4] = [32 * KIB, 48 * KIB, 64 * KIB, 128 * KIB];
const L2_SIZES: [usize; 6] = [256 * KIB, 512 * KIB, 1024 * KIB, 2048 * KIB, 4096 * KIB, 8192 * KIB];
const CHASE_LOAD_COUNT: usize = 2048;

pub struct MemoryBenchmarks {
    /// Resident, and all zeroes between benchmarks.
    buffer: MmapMut,
    page_size: usize,
    seed: usize,
}

/// `count` lines that are `stride` bytes apart, from the start of the buffer.
#[derive(Clone, Copy)]
struct WorkingSet {
    count: usize,
    stride: usize,
}

impl WorkingSet {
    fn from_size(size: usize) -> WorkingSet {
        WorkingSet { count: size / LINE_SIZE, stride: LINE_SIZE }
    }
}

impl MemoryBenchmarks {
    /// `None` if there is no memory, or if it could not be made resident before the deadline.
    pub fn new(timer: &Timer, page_size: usize) -> Option<MemoryBenchmarks> {
        let mut buffer = map_small_pages(BUFFER_SIZE)?;
        for chunk in buffer.chunks_mut(256 * KIB) {
            if timer.is_expired() {
                return None;
            }
            touch_pages(chunk, page_size);
        }
        Some(MemoryBenchmarks { buffer, page_size, seed: 0 })
    }

    /// Needs the L1 latency in `parameters`.
    pub fn measure_memory(&mut self, timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
        self.measure_tlbs(timer, parameters)?;
        self.measure_l1_size(timer, parameters)?;
        self.measure_outer_caches(timer, parameters)?;
        self.measure_dram(timer, parameters)?;
        self.measure_splits(timer, parameters)?;
        const FAULT_COUNT: usize = 32;
        let mut pages = map_small_pages((FAULT_COUNT + 1) * self.page_size)?;
        // The first fault may also allocate a page table.
        let (first_page, other_pages) = pages.split_at_mut(self.page_size);
        touch_pages(first_page, self.page_size);
        parameters.penalties.page_fault =
            timer.measure_cycles(("page fault", 0), FAULT_COUNT, || touch_pages(other_pages, self.page_size))?;
        Some(())
    }

    /// Compares one line on each of many pages with as many adjacent lines.
    fn measure_tlbs(&mut self, timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
        let stride = self.page_size + LINE_SIZE;
        let mut measure_excess = |count| {
            let sparse = self.measure_latency(timer, "sparse lines", WorkingSet { count, stride })?;
            Some(sparse - self.measure_latency(timer, "dense lines", WorkingSet { count, stride: LINE_SIZE })?)
        };
        let [l1_entries, l2_entries] = parameters.memory.tlb_entries.map(|entries| entries as usize);
        let (few_pages, many_pages) = (384, BUFFER_SIZE / stride);
        parameters.penalties.tlb_miss = measure_excess(few_pages)? / compute_miss_share(l1_entries, few_pages);
        if 2 * many_pages >= 3 * l2_entries {
            let tlb_miss = parameters.penalties.tlb_miss;
            parameters.penalties.page_walk =
                tlb_miss + (measure_excess(many_pages)? - tlb_miss) / compute_miss_share(l2_entries, many_pages);
        }
        Some(())
    }

    /// The size is the largest candidate of which 7/8 is under one cycle slower than a small working set.
    fn measure_l1_size(&mut self, timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
        let hit_latency = self.measure_latency(timer, "l1", WorkingSet::from_size(8 * KIB))?;
        let mut size = L1_SIZES[0];
        for &candidate in &L1_SIZES[1..] {
            if self.measure_latency(timer, "l1", WorkingSet::from_size(candidate / 8 * 7))? > hit_latency + 1.0 {
                break;
            }
            size = candidate;
        }
        let l1 = &mut parameters.memory.caches[0];
        if l1.size != size as u64 {
            // A virtually indexed cache has ways of at most one 4 KiB page.
            (l1.size, l1.ways) = (size as u64, (size / (4 * KIB)) as u64);
        }
        Some(())
    }

    fn measure_outer_caches(&mut self, timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
        let (tlb_entries, tlb_miss) = (parameters.memory.tlb_entries[0] as usize, parameters.penalties.tlb_miss);
        let mut measure_without_tlb = |size| {
            let latency = self.measure_latency(timer, "outer caches", WorkingSet::from_size(size))?;
            Some(latency - tlb_miss * compute_miss_share(tlb_entries, size / self.page_size))
        };
        let [l1, l2, llc] = &mut parameters.memory.caches;
        let l2_set_size = 3 * l1.size as usize;
        let l2_share = compute_miss_share(l1.size as usize, l2_set_size);
        l2.latency = l1.latency + (measure_without_tlb(l2_set_size)? - l1.latency) / l2_share;

        let latencies: Vec<f32> = L2_SIZES.into_iter().map(&mut measure_without_tlb).collect::<Option<_>>()?;
        l2.size = reconcile_l2_size(l2.size as usize, l2.latency, &latencies) as u64;
        let llc_index = L2_SIZES.partition_point(|&size| size < 4 * l2.size as usize).min(L2_SIZES.len() - 1);
        let llc_share = compute_miss_share(l2.size as usize, L2_SIZES[llc_index]);
        llc.latency = l2.latency + (latencies[llc_index] - l2.latency) / llc_share;
        llc.size = llc.size.max(l2.size);

        for (level, size) in [(l2, l2_set_size), (llc, L2_SIZES[llc_index])] {
            let lines = WorkingSet::from_size(size);
            self.run_kernel(kernels::read_lines, lines.count, lines);
            let read_lines = || self.run_kernel(kernels::read_lines, lines.count, lines);
            level.cycles_per_line = timer.measure_cycles(("stream", size), lines.count, read_lines)?;
        }
        Some(())
    }

    fn measure_dram(&mut self, timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
        const LOAD_COUNT: usize = 64;
        let sparse_lines = WorkingSet { count: 500, stride: self.page_size + LINE_SIZE };
        self.run_kernel(kernels::read_lines, sparse_lines.count, sparse_lines);
        self.run_kernel(kernels::flush_lines, sparse_lines.count, sparse_lines);
        let chase_lines = || self.run_kernel(kernels::chase_random_lines, LOAD_COUNT, sparse_lines);
        parameters.memory.dram_latency = timer.measure_cycles(("dram latency", 0), LOAD_COUNT, chase_lines)?;

        let lines = WorkingSet::from_size(512 * KIB);
        self.run_kernel(kernels::flush_lines, lines.count, lines);
        let read_lines = || self.run_kernel(kernels::read_lines, lines.count, lines);
        parameters.memory.dram_cycles_per_line = timer.measure_cycles(("dram stream", 0), lines.count, read_lines)?;
        Some(())
    }

    fn measure_splits(&mut self, timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
        let mut measure = |name, kernel, offset: usize| {
            let word = &mut self.buffer[offset..][..8];
            let cycles = timer.measure_unrolled(name, kernel, word);
            word.fill(0);
            cycles
        };
        let (load, store) =
            (measure("loads", kernels::REPEAT_LOADS, 0)?, measure("stores", kernels::REPEAT_STORES, 0)?);
        let (penalties, page_end) = (&mut parameters.penalties, self.page_size - 4);
        penalties.line_split = (measure("line split", kernels::REPEAT_STORES, LINE_SIZE - 4)? - store).max(0.0);
        penalties.page_split_load = (measure("page split load", kernels::REPEAT_LOADS, page_end)? - load).max(0.0);
        penalties.page_split_store = (measure("page split store", kernels::REPEAT_STORES, page_end)? - store).max(0.0);
        Some(())
    }

    /// The mean cycles of a dependent load from a random line of `lines`.
    fn measure_latency(&mut self, timer: &mut Timer, name: &'static str, lines: WorkingSet) -> Option<f32> {
        (0..2).for_each(|_| self.run_kernel(kernels::read_lines, lines.count, lines));
        let chase_lines = || self.run_kernel(kernels::chase_random_lines, CHASE_LOAD_COUNT, lines);
        timer.measure_cycles((name, lines.count), CHASE_LOAD_COUNT, chase_lines)
    }

    /// `kernel` is `chase_random_lines`, or else visits `iterations` lines in order.
    fn run_kernel(&mut self, kernel: Kernel, iterations: usize, lines: WorkingSet) {
        let data = self.buffer[..lines.count * lines.stride].as_mut_ptr();
        self.seed += 1;
        // SAFETY: the kernel reads only `lines`, which are within the buffer and hold zeroes.
        unsafe { kernel(data, iterations, lines.count, lines.stride, self.seed) };
    }
}

fn map_small_pages(size: usize) -> Option<MmapMut> {
    let pages = MmapMut::map_anon(size).ok()?;
    host::disable_huge_pages(&pages);
    Some(pages)
}

fn touch_pages(pages: &mut [u8], page_size: usize) {
    pages.chunks_mut(page_size).for_each(|page| black_box(page)[0] = 0);
}

/// The share of uniformly random accesses to `item_count` items that miss a cache of `capacity` items.
fn compute_miss_share(capacity: usize, item_count: usize) -> f32 {
    (1.0 - capacity as f32 / item_count as f32).max(0.0)
}

/// Returns `reported_size`, unless the `latencies` of `L2_SIZES` contradict it. They give the size only within a factor
/// of two, because physical addresses spread a working set unevenly over the sets.
fn reconcile_l2_size(reported_size: usize, hit_latency: f32, latencies: &[f32]) -> usize {
    let first_slow_index = latencies.iter().position(|&latency| latency > 1.9 * hit_latency);
    let estimate = first_slow_index.map(|index| L2_SIZES[index] / 2);
    estimate.filter(|estimate| !(estimate / 2..=estimate * 2).contains(&reported_size)).unwrap_or(reported_size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misreported_l2_size_is_replaced() {
        // Synthetic latencies of a 512 KiB cache.
        let latencies = [12.0, 17.0, 30.0, 39.0, 44.0, 47.0];
        for (reported, expected) in [(512, 512), (768, 768), (4096, 512), (128, 512)] {
            assert_eq!(reconcile_l2_size(reported * KIB, 12.0, &latencies), expected * KIB);
        }
        assert_eq!(reconcile_l2_size(16 << 20, 12.0, &[12.0; 6]), 16 << 20);
    }
}
