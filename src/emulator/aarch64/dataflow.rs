//! The dataflow of AArch64 integer data-processing instructions.

use super::registers::{FLAGS, get_data_locations, get_general_locations};
use super::stub::Substitution;
use super::{extract_bits, extract_register, is_bit_set};
use crate::emulator::dataflow::{Dataflow, LocationSet};

/// `None` unless `word` only computes on general registers and flags. In particular, tag and pointer authentication
/// instructions are excluded, because they can use the stack pointer or memory.
pub fn analyze_integer_dataflow(word: u32) -> Option<(Dataflow, Substitution)> {
    const NONE: LocationSet = LocationSet::EMPTY;
    let matches_pattern = |mask: u32, pattern: u32| word & mask == pattern;
    let is_add = matches_pattern(0x1f80_0000, 0x1100_0000) || matches_pattern(0x1fe0_0000, 0x0b20_0000);
    let is_logical_immediate = matches_pattern(0x1f80_0000, 0x1200_0000);
    let opc = extract_bits(word, 29, 2);
    let substitution = Substitution {
        is_destination_sp: is_add && opc & 1 == 0 || is_logical_immediate && opc != 3,
        is_source_sp: is_add,
        is_source_base: false,
    };
    let decode_field = |low: u32, may_be_sp: bool| {
        let number = extract_register(word, low);
        if may_be_sp { get_general_locations(number) } else { get_data_locations(number) }
    };
    let (rd, rn) = (decode_field(0, substitution.is_destination_sp), decode_field(5, substitution.is_source_sp));
    let (ra, rm) = (decode_field(10, false), decode_field(16, false));
    let select_if = |condition: bool, locations: LocationSet| if condition { locations } else { NONE };
    let (add_outputs, logical_outputs) = (rd | select_if(opc & 1 == 1, FLAGS), rd | select_if(opc == 3, FLAGS));

    let (inputs, outputs) = match extract_bits(word, 21, 8) {
        // Add or subtract an immediate.
        0b1000_1000..=0b1000_1011 => (rn, add_outputs),
        0b1001_0000..=0b1001_0011 => (rn, logical_outputs),
        // `movz`, `movn` and `movk`.
        0b1001_0100..=0b1001_0111 => (select_if(opc == 3, rd), rd),
        // Bit fields. `bfm` merges into its destination.
        0b1001_1000..=0b1001_1011 => (rn | select_if(opc == 1, rd), rd),
        // `extr`.
        0b1001_1100..=0b1001_1111 if opc == 0 => (rn | rm, rd),
        0b0101_0000..=0b0101_0111 => (rn | rm, logical_outputs),
        0b0101_1000..=0b0101_1111 => (rn | rm, add_outputs),
        // Add or subtract with carry.
        0b1101_0000 if extract_bits(word, 10, 6) == 0 => (rn | rm | FLAGS, add_outputs),
        // Conditional compare.
        0b1101_0010 => (rn | select_if(!is_bit_set(word, 11), rm) | FLAGS, FLAGS),
        // Conditional select.
        0b1101_0100 => (rn | rm | FLAGS, rd),
        // One source.
        0b1101_0110 if opc == 2 && extract_bits(word, 16, 5) == 0 => (rn, rd),
        // Division, shifts, CRC, minimum and maximum.
        0b1101_0110 if opc == 0 && matches!(extract_bits(word, 10, 6), 2 | 3 | 8..=11 | 16..=27) => (rn | rm, rd),
        // Multiplication.
        0b1101_1000..=0b1101_1111 => (rn | rm | ra, rd),
        _ => return None,
    };
    Some((Dataflow { inputs, outputs, ..Dataflow::default() }, substitution))
}
