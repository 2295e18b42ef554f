//! Measures the cost per iteration of long loops. Between two successive samples of a thread, a loop's counter or pointer
//! advances by the number of iterations times its step. Register values never leave this module.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::isa::{ControlFlow, DecodedInstruction, Instruction, Isa, OperationClass, RegisterId, RegisterSet};
use crate::recording::{CodeAddress, InstructionStatistics, Library, compute_gcd};
use crate::stream::{Registers, Sample};

const MAX_INTERVALS: usize = 4096;
const MAX_THREADS: usize = 4096;
/// Limits the size of a measured loop, and the loops that are examined in one function.
const MAX_LOOP_BYTES: u64 = 4096;
const MAX_LOOP_COUNT: usize = 64;
/// The intervals that a measurement needs, and the iterations that each of them needs.
const MIN_INTERVALS: usize = 24;
const MIN_ITERATIONS: u64 = 16;
/// A loop that restarts between samples can appear to advance slowly, by aliasing. Its counter then wraps often or
/// advances unevenly, so few intervals may go backwards, and most must be within `MAX_DEVIATION` of the median.
const MAX_WRAPPED_FRACTION: f64 = 0.02;
const MIN_CONSISTENT_FRACTION: f64 = 0.85;
const MAX_DEVIATION: f64 = 0.25;

/// Two successive samples of one thread.
struct Interval {
    address_indexes: [u32; 2],
    period: u64,
    differences: Registers,
}

#[derive(Default)]
pub struct LoopRates {
    /// By thread: the address index, the instruction pointer and the registers of its last sample.
    last_samples: FxHashMap<u32, (u32, u64, Registers)>,
    intervals: Vec<Interval>,
    /// One in `2^thinning` of the `interval_count` intervals is kept.
    interval_count: u64,
    thinning: u32,
}

impl LoopRates {
    /// `sample` is one of the main event.
    pub fn add_sample(&mut self, address_index: u32, sample: &Sample) {
        let Some(registers) = &sample.registers else { return };
        if self.last_samples.len() >= MAX_THREADS {
            self.last_samples.clear();
        }
        let previous = self.last_samples.insert(sample.tid, (address_index, sample.ip, registers.general));
        let Some((previous_index, _, previous_registers)) =
            previous.filter(|(_, ip, _)| ip.abs_diff(sample.ip) < MAX_LOOP_BYTES)
        else {
            return;
        };
        self.interval_count += 1;
        if self.interval_count.trailing_zeros() < self.thinning {
            return;
        }
        self.intervals.push(Interval {
            address_indexes: [previous_index, address_index],
            period: sample.period,
            differences: std::array::from_fn(|index| registers.general[index].wrapping_sub(previous_registers[index])),
        });
        if self.intervals.len() == MAX_INTERVALS {
            self.intervals = std::mem::take(&mut self.intervals).into_iter().step_by(2).collect();
            self.thinning += 1;
        }
    }

    /// Adds each measured loop to the statistics of its backward branch. `addresses` is indexed by address index.
    pub fn add_statistics(
        &self,
        libraries: &[Library],
        addresses: &[CodeAddress],
        statistics: &mut BTreeMap<CodeAddress, InstructionStatistics>,
    ) {
        let mut by_function = BTreeMap::<_, Vec<_>>::new();
        for interval in &self.intervals {
            let [start, end] = interval.address_indexes.map(|index| addresses[index as usize]);
            let function = libraries[end.library as usize].find_function_index(end.address);
            if let Some(function) = function.filter(|_| start.library == end.library) {
                by_function.entry((end.library, function)).or_default().push(([start.address, end.address], interval));
            }
        }
        for ((library, function), intervals) in by_function {
            let Library { isa: Some(isa), functions, .. } = &libraries[library as usize] else { continue };
            for (address, (measured_cost, measured_iterations)) in
                measure_loops(*isa, &functions[function].instructions, &intervals)
            {
                let measured = InstructionStatistics { measured_cost, measured_iterations, ..Default::default() };
                statistics.entry(CodeAddress { library, address }).or_default().add(&measured);
            }
        }
    }
}

/// The address of the backward branch, the cost and the iteration count of each measurable loop of `code`. Each of
/// `intervals` has the addresses of its two samples.
fn measure_loops(isa: Isa, code: &[Instruction], intervals: &[([u64; 2], &Interval)]) -> Vec<(u64, (u64, u64))> {
    if intervals.len() < MIN_INTERVALS {
        return Vec::new();
    }
    let decoded: Vec<DecodedInstruction> = code.iter().map(|instruction| isa.decode(instruction)).collect();
    let find_sampled_loop = |tail: usize| {
        let (ControlFlow::Branch(start) | ControlFlow::Jump(start)) = decoded[tail].control_flow else { return None };
        let addresses = start..=code[tail].address;
        code[tail].address.checked_sub(start).filter(|&size| size < MAX_LOOP_BYTES)?;
        let inside = intervals.iter().filter(|(ends, _)| ends.iter().all(|address| addresses.contains(address)));
        let inside: Vec<&Interval> = inside.map(|&(_, interval)| interval).collect();
        let head = code.binary_search_by_key(&start, |instruction| instruction.address).ok()?;
        (inside.len() >= MIN_INTERVALS).then_some((head..tail + 1, inside))
    };
    let measure_loop = |(body, mut intervals): (Range<usize>, Vec<&Interval>)| {
        let (code, decoded) = (&code[body.clone()], &decoded[body]);
        // A register that the loop never writes changes only if the loop ended and started again.
        let written = decoded
            .iter()
            .fold(RegisterSet::default(), |all, step| all | step.written_registers | step.writeback_registers);
        intervals.retain(|interval| {
            interval
                .differences
                .iter()
                .zip(0..)
                .all(|(&difference, register)| difference == 0 || written.contains(RegisterId(register)))
        });
        let registers = find_induction_registers(code, decoded).into_iter();
        let measured = registers
            .filter(|_| intervals.len() >= MIN_INTERVALS)
            .find_map(|register| sum_iterations(&intervals, register))?;
        Some((code.last()?.address, measured))
    };
    (0..code.len()).filter_map(find_sampled_loop).take(MAX_LOOP_COUNT).filter_map(measure_loop).collect()
}

/// The registers that the loop `body` updates from their own value and invariant ones, exactly once per iteration.
fn find_induction_registers(body: &[Instruction], decoded: &[DecodedInstruction]) -> Vec<RegisterId> {
    // The model has no cost for a callee, and a gap in the listing could hold anything.
    let is_call = |decoded: &DecodedInstruction| {
        matches!(decoded.control_flow, ControlFlow::Call(_) | ControlFlow::IndirectCall | ControlFlow::IndirectJump)
    };
    let mut successors = body.iter().zip(decoded).zip(&body[1..]);
    if decoded.iter().any(is_call)
        || successors.any(|((this, decoded), next)| next.address - this.address != u64::from(decoded.length))
    {
        return Vec::new();
    }
    let list_writers = |register: RegisterId| {
        let is_written = move |&index: &usize| {
            (decoded[index].written_registers | decoded[index].writeback_registers).contains(register)
        };
        (0..body.len()).filter(is_written)
    };
    let tail = body.len() - 1;
    let runs_once = |writer: usize| {
        (0..tail).all(|index| match decoded[index].control_flow.target() {
            Some(target) if index < writer => target <= body[writer].address || target > body[tail].address,
            Some(target) => target > body[writer].address,
            None => true,
        })
    };
    let is_induction = |&register: &RegisterId| {
        let [writer] = list_writers(register).take(2).collect::<Vec<_>>()[..] else { return false };
        let update = &decoded[writer];
        let is_increment = update.class == OperationClass::Alu
            && !update.loads
            && update.read_registers.contains(register)
            && update.read_registers.iter().all(|source| source == register || list_writers(source).next().is_none());
        (is_increment || update.writeback_registers.contains(register)) && runs_once(writer)
    };
    (0..RegisterId::VECTOR).map(RegisterId).filter(is_induction).collect()
}

/// The total cost and iteration count of the `intervals` in which `register` advanced evenly, if nearly all did.
fn sum_iterations(intervals: &[&Interval], register: RegisterId) -> Option<(u64, u64)> {
    let get_difference = |interval: &Interval| interval.differences[usize::from(register.0)] as i64;
    let compute_rate = |interval: &Interval| get_difference(interval) as f64 / interval.period.max(1) as f64;
    let mut rates: Vec<f64> = intervals.iter().map(|interval| compute_rate(interval)).collect();
    let median = *rates.select_nth_unstable_by(intervals.len() / 2, f64::total_cmp).1;
    let consistent = intervals.iter().filter(|interval| (compute_rate(interval) / median - 1.0).abs() <= MAX_DEVIATION);
    let distances = consistent.clone().map(|interval| get_difference(interval).unsigned_abs());
    // The iteration counts vary, so their only common divisor is 1.
    let step = distances.clone().fold(0, compute_gcd).max(1);
    let (count, iterations) =
        (distances.clone().count(), distances.map(|distance| distance / step).fold(0, u64::saturating_add));
    let wrapped_count = rates.iter().filter(|&&rate| rate * median < 0.0).count();
    let is_measured = wrapped_count as f64 <= MAX_WRAPPED_FRACTION * intervals.len() as f64
        && count as f64 >= MIN_CONSISTENT_FRACTION * intervals.len() as f64
        && iterations >= MIN_ITERATIONS * count as u64;
    is_measured.then(|| (consistent.map(|interval| interval.period).fold(0, u64::saturating_add), iterations))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sample_log::hash_to_range;

    const PERIOD: u64 = 1_000_000;
    /// `add rax, 8`, `cmp rax, rdx`, and `jne` back.
    const COUNTED_LOOP: [&[u8]; 3] = [&[0x48, 0x83, 0xc0, 0x08], &[0x48, 0x39, 0xd0], &[0x75, 0xf7]];

    /// The cost per iteration that is measured for a loop of `trip_count` iterations that cost about 10 each.
    /// Each run of the loop starts `row_size` bytes after the previous one.
    fn measure_cost(trip_count: u64, row_size: u64) -> Option<u64> {
        let (mut address, mut rates, mut iteration) = (0, LoopRates::default(), 0);
        let code = COUNTED_LOOP.map(|bytes| {
            address += bytes.len() as u64;
            Isa::X86_64.format_instruction(bytes, address - bytes.len() as u64).unwrap()
        });
        for sample_index in 0..200 {
            iteration += PERIOD / 10 - 2000 + hash_to_range(sample_index, 4000);
            let mut sample = Sample { period: PERIOD, registers: Some(Box::default()), ..Sample::default() };
            let (general, row_start) =
                (&mut sample.registers.as_mut().unwrap().general, iteration / trip_count * row_size);
            (general[0], general[2]) =
                (row_start + 8 * (iteration % trip_count), row_start.wrapping_add(trip_count.wrapping_mul(8)));
            rates.add_sample(0, &sample);
        }
        let intervals: Vec<_> = rates.intervals.iter().map(|interval| ([4, 4], interval)).collect();
        let measured = measure_loops(Isa::X86_64, &code, &intervals);
        measured.first().map(|&(_, (cost, iterations))| (cost + iterations / 2) / iterations)
    }

    #[test]
    fn long_loop_is_measured() {
        assert_eq!([measure_cost(u64::MAX, 0), measure_cost(8_000_000, 0), measure_cost(300_000, 64)], [Some(10); 3]);
    }

    #[test]
    fn restarting_loop_is_not_measured() {
        for trip_count in (1000..400_000).step_by(1777) {
            assert_eq!(measure_cost(trip_count, 0), None, "{trip_count}");
        }
        assert_eq!(measure_cost(256, 64), None);
    }
}
