//! Compares traces with single steps of a real process.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::hint::black_box;
use std::time::Duration;

use super::single_stepper::SingleStepper;
use super::{Emulator, ProcessMemory, RegisterSnapshot, make_limits};
use crate::emulator::dataflow::{LocationSet, VECTOR_COUNT};
use crate::emulator::host::{self, RegisterFile};
use crate::emulator::instruction::InstructionClass;

const STEPS_PER_TRACE: usize = 1000;
/// The AArch64 test machine is emulated, and single steps are slow there.
const TRACE_COUNT: usize = if cfg!(target_arch = "x86_64") { 40 } else { 20 };

/// Branches on the results of integer, floating-point and vector work, in Rust and in the C library.
fn run_workload(seed: &mut u64) {
    let mut generate_number = || {
        *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        *seed >> 40
    };
    let mut values: Vec<f64> =
        (0..100).map(|_| (generate_number() as f64).sqrt() / (generate_number() % 97 + 1) as f64).collect();
    let mut strings: Vec<String> = values.iter().map(|value| format!("{value:.3}")).collect();
    strings.sort_unstable();
    values.sort_unstable_by(|left, right| left.partial_cmp(right).unwrap());
    black_box(values.iter().map(|value| value.sin() + value.ln() * f64::from((*value as f32).powf(0.3))).sum::<f64>());
    black_box(strings.iter().map(|text| (text.parse::<f32>().unwrap() as i64 % -61, text)).collect::<BTreeMap<_, _>>());
    let (number, text) = (CString::new(&*strings[50]).unwrap(), CString::new(strings.concat()).unwrap());
    for _ in 0..100 {
        // SAFETY: both strings end in a NUL.
        unsafe {
            black_box(libc::strtod(number.as_ptr(), std::ptr::null_mut()));
            black_box(libc::strcmp(text.as_ptr(), black_box(text.as_ptr())));
            black_box(libc::strchr(black_box(text.as_ptr()), 'x' as i32));
        }
    }
}

/// Asserts that everything that is known in `traced` equals `actual`.
fn assert_registers_match(traced: &RegisterFile, actual: &RegisterSnapshot, description: &str) {
    let expected = RegisterFile::from_snapshot(actual).unwrap();
    assert_eq!(traced.ip, expected.ip, "ip after {description}");
    for number in (0..host::GENERAL_COUNT).filter(|&it| !traced.unknown.intersects(host::get_general_locations(it))) {
        // The emulator does not sign AArch64 return addresses.
        let ignored_bits = if number == 30 { 16 } else { 0 };
        let (value, expected) = (traced.general[number] << ignored_bits, expected.general[number] << ignored_bits);
        assert_eq!(value, expected, "general register {number} after {description}");
    }
    for number in 0..VECTOR_COUNT {
        let lanes = [0..4, 4..8, 8..16, 16..expected.vectors[number].len()].into_iter().enumerate();
        for (_, bytes) in lanes.filter(|(lane, _)| traced.unknown.get_lanes(number) >> lane & 1 == 0) {
            let (value, expected) = (&traced.vectors[number][bytes.clone()], &expected.vectors[number][bytes.clone()]);
            assert_eq!(value, expected, "bytes {bytes:?} of vector register {number} after {description}");
        }
    }
    let flag_bits = if cfg!(target_arch = "x86_64") { 0x3f } else { 1 };
    if !traced.unknown.intersects(LocationSet::from_scalar_bits(flag_bits << 32)) {
        assert_eq!(traced.flags, expected.flags, "flags after {description}");
    }
}

/// Asserts that `address` is one that the instruction `bytes` accesses in `before`, by an independent decoder.
#[cfg(target_arch = "x86_64")]
fn assert_address_matches(address: u64, bytes: &[u8], before: &RegisterSnapshot) {
    use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpAccess};
    let instruction = Decoder::with_ip(64, bytes, before.ip, DecoderOptions::NONE).decode();
    if instruction.is_vsib() {
        // The loaded values check the addresses of a gather.
        return;
    }
    let registers = RegisterFile::from_snapshot(before).unwrap();
    let expected: Vec<u64> = (InstructionInfoFactory::new().info(&instruction).used_memory().iter())
        .filter(|used| used.access() != OpAccess::NoMemAccess)
        .filter_map(|used| used.virtual_address(0, |register, _, _| Some(registers.read_register(register))))
        .collect();
    // Steps leave out the accesses to return addresses.
    let has_no_access =
        expected.is_empty() || matches!(format!("{:?}", instruction.mnemonic()).as_str(), "Call" | "Ret");
    assert!(
        expected.contains(&address) || address == 0 && has_no_access,
        "{address:#x} for {bytes:02x?}: {expected:x?}"
    );
}

/// Asserts `address` for the loads and stores with an unsigned offset. Loaded values check the other forms.
#[cfg(target_arch = "aarch64")]
fn assert_address_matches(address: u64, bytes: &[u8], before: &RegisterSnapshot) {
    let word = u32::from_le_bytes(bytes.try_into().unwrap());
    let is_prefetch = word >> 22 == 0x3e6;
    if word & 0x3f00_0000 == 0x3900_0000 && !is_prefetch {
        let expected = before.general[(word >> 5 & 31) as usize] + (u64::from(word >> 10 & 0xfff) << (word >> 30));
        assert_eq!(address, expected, "address of {word:#x}");
    } else if word & 0x0a00_0000 != 0x0800_0000 {
        assert_eq!(address, 0, "address of {word:#x}");
    }
}

/// Traces from snapshots that `filter_snapshot` has reduced, and compares each trace up to its first unknown branch.
/// Returns the mean number of compared steps.
fn compare_traces(filter_snapshot: fn(RegisterSnapshot) -> RegisterSnapshot) -> usize {
    let (child, mut emulator) = (SingleStepper::spawn(run_workload), Emulator::new().unwrap());
    let mut compared_count = 0;
    for _ in 0..TRACE_COUNT {
        child.run_for(Duration::from_millis(5));
        // A step completes any system call that the stop interrupted.
        let mut actual = child.step_from(0);
        let (mut memory, mut steps, mut states) = (ProcessMemory::new(child.pid), Vec::new(), Vec::new());
        emulator.run_trace(child.pid, &filter_snapshot(actual.clone()), &mut memory, make_limits(1), &mut steps);
        while let Some((_, state)) = emulator.suspended.as_ref().filter(|_| states.len() < STEPS_PER_TRACE) {
            states.push(state.registers.clone());
            emulator.extend_trace(&mut memory, make_limits(steps.len() + 1), &mut steps);
        }
        let instructions = emulator.instructions(child.pid).unwrap();
        for (step, traced) in steps.iter().zip(&states) {
            let instruction = &instructions[step.instruction_index as usize];
            assert_eq!(instruction.ip, actual.ip);
            // A store to an unknown address is dropped, so later loads can be stale.
            let is_branch = matches!(instruction.class, InstructionClass::ConditionalBranch { .. });
            if step.is_unknown && (is_branch || instruction.access.is_store) || is_unsteppable(instruction.bytes()) {
                break;
            }
            if !step.is_unknown {
                assert_address_matches(step.address, instruction.bytes(), &actual);
            }
            actual = child.step_from(instruction.ip);
            assert_registers_match(traced, &actual, &format!("{:02x?} at {:#x}", instruction.bytes(), instruction.ip));
            compared_count += 1;
        }
    }
    compared_count / TRACE_COUNT
}

/// Whether `bytes` is an instruction whose result is documented to differ: a read of the floating-point status flags,
/// which are not emulated, or an exclusive load, whose monitor a single step clears.
fn is_unsteppable(bytes: &[u8]) -> bool {
    if cfg!(target_arch = "x86_64") {
        matches!(bytes, [0x0f | 0xc5, .., _] if bytes.windows(2).any(|it| it[0] == 0xae && it[1] >> 3 & 7 == 3))
    } else {
        let word = u32::from_le_bytes(bytes.try_into().unwrap());
        word & !0x1f == 0xd53b_4420 || word & 0x3fe0_0000 == 0x0840_0000
    }
}

#[test]
fn full_snapshot_matches_single_steps() {
    let mean_length = compare_traces(|snapshot| snapshot);
    assert!(mean_length > STEPS_PER_TRACE / 2, "traces end after {mean_length} steps on average");
}

#[test]
fn partial_snapshot_matches_single_steps() {
    let mean_length =
        compare_traces(|snapshot| RegisterSnapshot { thread_pointer: None, vector_state: None, ..snapshot });
    assert!(mean_length > STEPS_PER_TRACE / 5, "traces are known for {mean_length} steps on average");
}
