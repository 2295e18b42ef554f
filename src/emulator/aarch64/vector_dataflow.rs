//! The dataflow of AArch64 floating-point and Advanced SIMD instructions.
//!
//! A scalar result clears the rest of its register, so whole registers are tracked.

use super::registers::{FLAGS, get_data_locations};
use super::{extract_bits, extract_register, is_bit_set};
use crate::emulator::dataflow::{Dataflow, LocationSet, VECTOR_COUNT};
use crate::emulator::denormal::FloatOperands;

/// The register fields of a word, as vector registers and as general registers.
struct Fields {
    vd: LocationSet,
    vn: LocationSet,
    va: LocationSet,
    vm: LocationSet,
    rd: LocationSet,
    rn: LocationSet,
}

fn is_scalar_float(word: u32) -> bool {
    word & 0x5000_0000 == 0x1000_0000
}

/// `word` must be of the floating-point and Advanced SIMD data-processing group. `None` if its operands are not known.
pub fn analyze_vector_dataflow(word: u32) -> Option<Dataflow> {
    let [vd, vn, va, vm] = [0, 5, 10, 16].map(|low| LocationSet::from_vector(extract_register(word, low)));
    let [rd, rn] = [0, 5].map(|low| get_data_locations(extract_register(word, low)));
    let fields = Fields { vd, vn, va, vm, rd, rn };
    let (inputs, outputs) = if is_scalar_float(word) {
        analyze_scalar_float(word, &fields)
    } else if extract_bits(word, 24, 8) == 0xce {
        // SHA-3, SHA-512, SM3 and SM4. `eor3` and `bcax` have four registers, and most others accumulate.
        (vn | vm | if extract_bits(word, 22, 2) == 0 { va } else { vd }, vd)
    } else if is_bit_set(word, 24) {
        (analyze_immediate_or_element(word, &fields), vd)
    } else if is_bit_set(word, 21) {
        (analyze_regular_vector(word, &fields), vd)
    } else {
        analyze_copy_or_permutation(word, &fields)?
    };
    Some(Dataflow { inputs, outputs, ..Dataflow::default() })
}

/// Returns the inputs and outputs.
fn analyze_scalar_float(word: u32, &Fields { vd, vn, va, vm, rd, rn }: &Fields) -> (LocationSet, LocationSet) {
    let opcode = extract_bits(word, 10, 6);
    if is_bit_set(word, 24) {
        return (vn | vm | va, vd);
    }
    if !is_bit_set(word, 21) || opcode == 0 {
        // Conversions and moves between register files, by rounding mode and opcode.
        return match (extract_bits(word, 19, 2), extract_bits(word, 16, 3)) {
            (1, 7) => (rn | vd, vd),
            (0, 2 | 3 | 7) => (rn, vd),
            (3, 6) => (vn, rd | FLAGS),
            _ => (vn, rd),
        };
    }
    // The lowest set bit of the opcode selects the group.
    match (opcode & 3, opcode.trailing_zeros()) {
        (1, _) => (vn | vm | FLAGS, FLAGS),
        (2, _) => (vn | vm, vd),
        (3, _) => (vn | vm | FLAGS, vd),
        (_, 2) => (LocationSet::EMPTY, vd),
        // Bit 3 selects a comparison with zero.
        (_, 3) => (if is_bit_set(word, 3) { vn } else { vn | vm }, FLAGS),
        _ => (vn, vd),
    }
}

/// Returns the inputs of the groups "three same", "three different", "two-register miscellaneous" and "across lanes".
fn analyze_regular_vector(word: u32, &Fields { vd, vn, vm, .. }: &Fields) -> LocationSet {
    let (is_unsigned, size) = (is_bit_set(word, 29), extract_bits(word, 22, 2));
    // A narrowing instruction that writes the upper half keeps the lower one.
    let is_upper_half = is_bit_set(word, 30) && !is_bit_set(word, 28);
    let (sources, reads_destination) = if is_bit_set(word, 10) {
        match extract_bits(word, 11, 5) {
            // `eor` of a register with itself.
            0b00011 if is_unsigned && size == 0 && vn == vm => (LocationSet::EMPTY, false),
            0b00011 => (vn | vm, is_unsigned && size != 0),
            0b11101 => (vn | vm, !is_unsigned),
            opcode => (vn | vm, matches!(opcode, 0b01111 | 0b10010 | 0b11001)),
        }
    } else if !is_bit_set(word, 11) {
        let opcode = extract_bits(word, 12, 4);
        (vn | vm, matches!(opcode, 0b0101 | 0b1000..=0b1011) || matches!(opcode, 0b0100 | 0b0110) && is_upper_half)
    } else {
        match (extract_bits(word, 17, 4), extract_bits(word, 12, 5)) {
            (0, 0b00011 | 0b00110) => (vn, true),
            (0, 0b10010..=0b10110) => (vn, is_upper_half),
            // AES and SHA, apart from `aesmc`, `aesimc` and `sha1h`.
            (0b0100, opcode) => (vn, !matches!(opcode, 0 | 6 | 7)),
            _ => (vn, false),
        }
    };
    if reads_destination { sources | vd } else { sources }
}

/// Returns the inputs of the groups "modified immediate", "shift by immediate" and "by element".
fn analyze_immediate_or_element(word: u32, &Fields { vd, vn, vm, .. }: &Fields) -> LocationSet {
    let (is_unsigned, opcode) = (is_bit_set(word, 29), extract_bits(word, 12, 4));
    let (sources, reads_destination) = if !is_bit_set(word, 10) {
        // With 16-bit elements, the top bit of Rm belongs to the element index. Some opcodes have both forms.
        let low_vm = LocationSet::from_vector(extract_register(word, 16) % 16);
        let element = match (is_bit_set(word, 23), opcode) {
            (_, 0b1111) | (true, 0b0000 | 0b0100) => vm | low_vm,
            (true, 0b1000 | 0b1100) if is_unsigned => vm | low_vm,
            (true, _) => vm,
            (false, _) => low_vm,
        };
        let is_multiply =
            matches!(opcode, 0b1001..=0b1011) || matches!(opcode, 0b1000 | 0b1100 | 0b1101) && !is_unsigned;
        (vn | element, !is_multiply)
    } else if extract_bits(word, 19, 4) == 0 {
        // `orr` and `bic` modify their destination.
        (LocationSet::EMPTY, opcode & 1 == 1 && opcode < 12)
    } else {
        match extract_bits(word, 11, 5) {
            0b00010 | 0b00110 | 0b01000 => (vn, true),
            0b01010 => (vn, is_unsigned),
            0b10000..=0b10011 => (vn, is_bit_set(word, 30) && !is_bit_set(word, 28)),
            _ => (vn, false),
        }
    };
    if reads_destination { sources | vd } else { sources }
}

/// Returns the inputs and outputs of copies, permutations, table lookups and the three-register extensions.
fn analyze_copy_or_permutation(word: u32, fields: &Fields) -> Option<(LocationSet, LocationSet)> {
    let &Fields { vd, vn, vm, rd, rn, .. } = fields;
    let has_size = extract_bits(word, 22, 2) != 0;
    Some(if is_bit_set(word, 10) && !is_bit_set(word, 15) && !has_size {
        match (is_bit_set(word, 29), extract_bits(word, 11, 4)) {
            (true, _) => (vn | vd, vd),
            (_, 0b0000) => (vn, vd),
            (_, 0b0001) => (rn, vd),
            (_, 0b0011) => (rn | vd, vd),
            (_, 0b0101 | 0b0111) => (vn, rd),
            _ => return None,
        }
    } else if is_bit_set(word, 10) || is_bit_set(word, 28) {
        // Dot products, complex and half-precision arithmetic and SHA, most of which accumulate.
        (vn | vm | vd, vd)
    } else if is_bit_set(word, 29) || is_bit_set(word, 11) {
        (vn | vm, vd)
    } else if has_size {
        return None;
    } else {
        let first = extract_register(word, 5);
        let numbers = first..=first + extract_bits(word, 13, 2) as usize;
        let table: LocationSet = numbers.map(|number| LocationSet::from_vector(number % VECTOR_COUNT)).collect();
        (table | vm | if is_bit_set(word, 12) { vd } else { LocationSet::EMPTY }, vd)
    })
}

/// The operands of `word`, if it is single-precision or double-precision arithmetic. `flow` is its dataflow.
pub fn find_float_operands(word: u32, flow: &Dataflow) -> Option<FloatOperands> {
    let matches_pattern = |mask: u32, pattern: u32| word & mask == pattern;
    let element_size = 4 << extract_bits(word, 22, 1);
    let mut sources = flow.inputs;
    let is_arithmetic = if is_scalar_float(word) {
        // Fused multiply-add; `fmul`, `fdiv`, `fadd` and `fsub`; `fnmul`; `fsqrt`.
        matches_pattern(0xff80_0000, 0x1f00_0000)
            || matches_pattern(0xffa0_cc00, 0x1e20_0800)
            || matches_pattern(0xffa0_fc00, 0x1e20_8800)
            || matches_pattern(0xffbf_fc00, 0x1e21_c000)
    } else if matches_pattern(0xaf80_0400, 0x0f80_0000) {
        // `fmla`, `fmls` and `fmul` by element, which ignore most of Vm.
        sources = LocationSet::from_vector(extract_register(word, 5));
        matches!(extract_bits(word, 12, 4), 0b0001 | 0b0101 | 0b1001)
    } else {
        // `fmla` and `fmls`; `fadd` and `fsub`; `fmul`; `fdiv`; `fsqrt`.
        matches_pattern(0xbf20_fc00, 0x0e20_cc00)
            || matches_pattern(0xbf20_fc00, 0x0e20_d400)
            || matches_pattern(0xbfa0_fc00, 0x2e20_dc00)
            || matches_pattern(0xbfa0_fc00, 0x2e20_fc00)
            || matches_pattern(0xbfbf_fc00, 0x2ea1_f800)
    };
    let vector_size = if is_bit_set(word, 28) { element_size } else { 8 << extract_bits(word, 30, 1) };
    is_arithmetic.then(|| FloatOperands::new(sources, extract_register(word, 0), element_size, vector_size))
}
