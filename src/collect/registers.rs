//! Estimates the data footprint of a load or store from the registers of nearby samples. Register values never leave
//! this module: it returns only a rounded size and a count.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::loop_rate::LoopRates;
use super::sample_log::hash_to_range;
use crate::binary::slice_by_key_range;
use crate::isa::{Address, ControlFlow, DecodedInstruction, Instruction, Isa, RegisterSet};
use crate::recording::{CodeAddress, InstructionStatistics, Library};
use crate::stream::{Registers, Sample, UserRegisters};

const MAX_SNAPSHOTS_PER_KEY: usize = 64;
const MAX_TOTAL_SNAPSHOTS: usize = 1 << 16;
/// The number of instructions before a sample that are searched for accesses.
const MAX_LOOKBACK: usize = 8;
/// The minimum number of addresses for a footprint estimate.
const MIN_ADDRESSES: usize = 4;
const CACHE_LINE_BYTES: u64 = 64;

#[derive(Default)]
pub struct RegisterSnapshots {
    reservoirs: FxHashMap<u32, Reservoir>,
    snapshot_count: usize,
    pub loop_rates: LoopRates,
    /// The largest resident size of a sampled process, which bounds every footprint. `None` if unknown.
    pub max_resident_bytes: Option<u64>,
}

#[derive(Default)]
struct Reservoir {
    sample_count: u64,
    snapshots: Vec<Snapshot>,
}

struct Snapshot {
    pid: u32,
    tid: u32,
    registers: Box<UserRegisters>,
}

/// `(pid, tid, data address)`.
type Access = (u32, u32, u64);

impl RegisterSnapshots {
    /// Keeps a uniform random subset of the samples of each key (reservoir sampling).
    pub fn add_sample(&mut self, key_index: u32, sample: Sample) {
        // A precise sample's registers are those after its instruction, which may have overwritten an address register.
        let Some(registers) = sample.registers.filter(|_| !sample.is_precise) else { return };
        let snapshot = Snapshot { pid: sample.pid, tid: sample.tid, registers };
        let reservoir = self.reservoirs.entry(key_index).or_default();
        reservoir.sample_count += 1;
        if reservoir.snapshots.len() < MAX_SNAPSHOTS_PER_KEY {
            reservoir.snapshots.push(snapshot);
            self.snapshot_count += 1;
        } else if let Some(old) =
            reservoir.snapshots.get_mut(hash_to_range(reservoir.sample_count, reservoir.sample_count) as usize)
        {
            *old = snapshot;
        }
        if self.snapshot_count > MAX_TOTAL_SNAPSHOTS {
            self.evict_coldest();
        }
    }

    fn evict_coldest(&mut self) {
        let mut reservoirs: Vec<_> = self.reservoirs.drain().collect();
        reservoirs.sort_unstable_by_key(|(key_index, reservoir)| (!reservoir.sample_count, *key_index));
        self.snapshot_count = 0;
        self.reservoirs.extend(reservoirs.into_iter().take_while(|(_, reservoir)| {
            self.snapshot_count += reservoir.snapshots.len();
            self.snapshot_count < MAX_TOTAL_SNAPSHOTS / 2
        }));
    }

    /// `sites` holds the code address of each sample key.
    pub fn compute_statistics(
        &self,
        libraries: &[Library],
        sites: &[CodeAddress],
    ) -> BTreeMap<CodeAddress, InstructionStatistics> {
        let mut by_function = BTreeMap::<(u32, usize), Vec<(u64, &[Snapshot])>>::new();
        for (&key_index, reservoir) in &self.reservoirs {
            let CodeAddress { library, address: addr } = sites[key_index as usize];
            if let Some(function) = libraries[library as usize].find_function_index(addr) {
                by_function.entry((library, function)).or_default().push((addr, &reservoir.snapshots));
            }
        }
        let summaries = by_function.into_par_iter().flat_map_iter(|((library, function), sampled)| {
            let library_data = &libraries[library as usize];
            let results = library_data
                .isa
                .map(|isa| collect_accesses(isa, &library_data.functions[function].instructions, &sampled));
            results.into_iter().flatten().filter_map(move |(addr, mut observed)| {
                Some((
                    CodeAddress { library, address: addr },
                    summarize_accesses(&mut observed, self.max_resident_bytes)?,
                ))
            })
        });
        let mut statistics = summaries.collect();
        self.loop_rates.add_statistics(libraries, sites, &mut statistics);
        statistics
    }
}

/// Returns the accesses computed from the snapshots in `sampled`, keyed by instruction address.
fn collect_accesses(isa: Isa, code: &[Instruction], sampled: &[(u64, &[Snapshot])]) -> FxHashMap<u64, Vec<Access>> {
    let branch_targets = LazyCell::new(|| {
        let steps = code.iter().filter_map(|instruction| isa.decode_span(&instruction.bytes, instruction.address));
        steps.filter_map(|step| step.control_flow.target()).collect::<FxHashSet<u64>>()
    });
    let find_index = |addr| Some(code.binary_search_by_key(&addr, |instruction| instruction.address).ok()? as u64);
    let mut sampled: Vec<_> =
        sampled.iter().filter_map(|&(addr, snapshots)| Some((find_index(addr)?, snapshots))).collect();
    sampled.sort_by_key(|&(index, _)| index);
    let mut accesses = FxHashMap::<u64, Vec<Access>>::default();
    for &(index, snapshots) in &sampled {
        // Most samples of a large program have too few neighbors to reach `MIN_ADDRESSES` for any access.
        let neighbors = slice_by_key_range(
            &sampled,
            &(index.saturating_sub(MAX_LOOKBACK as u64)..index + MAX_LOOKBACK as u64 + 1),
            |&(index, _)| index,
        );
        if neighbors.iter().map(|(_, snapshots)| snapshots.len()).sum::<usize>() < MIN_ADDRESSES {
            continue;
        }
        for (addr, address) in find_computable_addresses(isa, code, index as usize, &branch_targets) {
            let observed = snapshots
                .iter()
                .map(|snapshot| (snapshot.pid, snapshot.tid, evaluate_address(address, &snapshot.registers.general)));
            accesses.entry(addr).or_default().extend(observed);
        }
    }
    accesses
}

/// Returns the accesses at and just before `code[index]` whose addresses are computable from the registers there.
fn find_computable_addresses(
    isa: Isa,
    code: &[Instruction],
    index: usize,
    branch_targets: &FxHashSet<u64>,
) -> Vec<(u64, Address)> {
    let find_usable_address = |decoded: &DecodedInstruction, changed: RegisterSet| {
        decoded.address.filter(|address| {
            address.registers().iter().all(|register| register.is_general() && !changed.contains(register))
        })
    };
    let mut addresses: Vec<_> = find_usable_address(&isa.decode(&code[index]), RegisterSet::default())
        .map(|address| (code[index].address, address))
        .into_iter()
        .collect();
    let mut changed = RegisterSet::default();
    for pair in code[..=index].windows(2).rev().take(MAX_LOOKBACK) {
        let decoded = isa.decode(&pair[0]);
        let is_sole_predecessor = is_adjacent(&pair[0], &pair[1]) && !branch_targets.contains(&pair[1].address);
        if !is_sole_predecessor || !matches!(decoded.control_flow, ControlFlow::FallThrough | ControlFlow::Branch(_)) {
            break;
        }
        // A register that is only incremented still ranges over the same data.
        changed = changed | decoded.written_registers;
        let address = find_usable_address(&decoded, changed)
            .or_else(|| find_usable_address(&decoded, find_writes_until(isa, code, index, pair[0].address)?));
        addresses.extend(address.map(|address| (pair[0].address, address)));
    }
    addresses
}

/// Returns the registers written between `code[index]` and the next execution of `target_addr`, if a short loop leads
/// there. This recovers the address of `mov rax, [rax]`: the register holds the next iteration's address.
fn find_writes_until(isa: Isa, code: &[Instruction], mut index: usize, target_addr: u64) -> Option<RegisterSet> {
    let mut changed = RegisterSet::default();
    for _ in 0..2 * MAX_LOOKBACK {
        if code[index].address == target_addr {
            return Some(changed);
        }
        let decoded = isa.decode(&code[index]);
        changed = changed | decoded.written_registers;
        index = match decoded.control_flow {
            ControlFlow::Branch(target) | ControlFlow::Jump(target) if target <= target_addr => {
                code.binary_search_by_key(&target, |instruction| instruction.address).ok()?
            }
            ControlFlow::FallThrough | ControlFlow::Branch(_) => {
                code.get(index + 1).filter(|next| is_adjacent(&code[index], next)).map(|_| index + 1)?
            }
            _ => return None,
        };
    }
    None
}

fn is_adjacent(first: &Instruction, second: &Instruction) -> bool {
    first.address + first.bytes.len() as u64 == second.address
}

fn evaluate_address(address: Address, registers: &Registers) -> u64 {
    let [base, index] =
        [address.base, address.index].map(|register| register.map_or(0, |register| registers[usize::from(register.0)]));
    base.wrapping_add(index.wrapping_mul(address.scale.into())).wrapping_add_signed(address.offset)
}

/// Processes have separate address spaces and threads often have separate data, so the footprint is that of the thread
/// or process with the most accesses.
fn summarize_accesses(accesses: &mut [Access], max_bytes: Option<u64>) -> Option<InstructionStatistics> {
    accesses.sort_unstable();
    let thread = accesses.chunk_by(|a, b| a.1 == b.1).max_by_key(|group| group.len())?;
    let process = accesses.chunk_by(|a, b| a.0 == b.0).max_by_key(|group| group.len())?;
    let group = if thread.len() >= 2 * MIN_ADDRESSES { thread } else { process };
    let mut addresses: Vec<u64> = group.iter().map(|access| access.2).collect();
    (group.len() >= MIN_ADDRESSES).then(|| InstructionStatistics {
        footprint: InstructionStatistics::round_footprint(
            estimate_footprint(&mut addresses).min(max_bytes.unwrap_or(u64::MAX)),
        ),
        sampled_count: group.len() as u64,
        ..InstructionStatistics::default()
    })
}

/// Estimates the size of the data, excluding gaps between regions such as heap and stack. Gaps within one region seldom
/// exceed 16 times their median.
fn estimate_footprint(addresses: &mut [u64]) -> u64 {
    addresses.sort_unstable();
    let mut gaps: Vec<u64> = addresses.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    let median_gap = gaps[(gaps.len() - 1) / 2].clamp(CACHE_LINE_BYTES, 1 << 28);
    let inner_bytes: u64 = gaps.iter().map(|&gap| if gap > 16 * median_gap { median_gap } else { gap }).sum();
    // The data also extends about one gap beyond the lowest and the highest address.
    (inner_bytes + 2 * inner_bytes / gaps.len() as u64).max(CACHE_LINE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Function;

    /// The footprints in x86 `code`, sampled at `addr` with `value` in rax.
    fn measure_footprints(code: &[u8], addr: u64, value: impl Fn(u64) -> u64) -> Vec<(u64, u64)> {
        let isa = Isa::X86_64;
        let steps = isa.scan_instructions(code, 0, &[]).into_iter();
        let instructions = steps
            .map(|step| isa.disassemble_instruction(&code[step.address as usize..step.end() as usize], step.address))
            .collect();
        let functions = vec![Function { end: code.len() as u64, instructions, ..Function::default() }];
        let mut snapshots = RegisterSnapshots::default();
        for sample_index in 0..1000u64 {
            let mut registers = Box::new(UserRegisters::default());
            registers.general[0] = value(hash_to_range(!sample_index, 1 << 44));
            snapshots.add_sample(0, Sample { registers: Some(registers), ..Sample::default() });
        }
        let library = Library { isa: Some(isa), functions, ..Library::default() };
        let evidence = snapshots.compute_statistics(&[library], &[CodeAddress { library: 0, address: addr }]);
        evidence.into_iter().map(|(site, evidence)| (site.address, evidence.footprint)).collect()
    }

    /// `mov rbx, [rax]` and `nop`.
    const LOAD: &[u8] = &[0x48, 0x8b, 0x18, 0x90];

    #[test]
    fn footprint_excludes_gaps_between_regions() {
        for size in [8 << 10, 256 << 20] {
            let one_region = measure_footprints(LOAD, 3, |random| random % size);
            let two_regions = measure_footprints(LOAD, 3, |random| random % (size / 2) + ((random >> 40 & 1) << 44));
            for results in [one_region, two_regions] {
                assert!(matches!(results[..], [(0, bytes)] if bytes.abs_diff(size) < size / 5), "{size}: {results:?}");
            }
        }
        assert_eq!(measure_footprints(LOAD, 3, |_| 0x1000), [(0, CACHE_LINE_BYTES)]);
    }

    #[test]
    fn overwritten_base_register_is_used_only_in_loop() {
        assert_eq!(measure_footprints(&[0x48, 0x8b, 0x00, 0x90], 3, |random| random), []);
        // `mov rax, [rax]`, `dec ecx`, and `jne` back.
        assert_eq!(measure_footprints(&[0x48, 0x8b, 0x00, 0xff, 0xc9, 0x75, 0xf9], 3, |_| 8), [(0, CACHE_LINE_BYTES)]);
    }
}
