//! The AArch64 host. Control flow and addresses are interpreted; stubs do all arithmetic, and move data between
//! registers and `RegisterFile::memory_operand`.
//!
//! Masks, patterns and field names are those of the Arm architecture manual's encoding index.

mod access;
mod dataflow;
mod decode;
mod execute;
mod registers;
mod stub;
mod stub_call;
mod vector_dataflow;

pub use decode::{Decoder, Operation, scan_control_flow};
pub use registers::{GENERAL_COUNT, RegisterFile, get_call_clobbers, get_general_locations};
pub use stub_call::{abort_stub, get_interrupted_ip, synchronize_instruction_cache};

pub const MAX_INSTRUCTION_LENGTH: usize = 4;

/// Returns `width` bits of `word`, from bit `low` upwards.
fn extract_bits(word: u32, low: u32, width: u32) -> u32 {
    word >> low & ((1 << width) - 1)
}

fn extract_signed(word: u32, low: u32, width: u32) -> i64 {
    i64::from((word << (32 - low - width)) as i32 >> (32 - width))
}

fn extract_register(word: u32, low: u32) -> usize {
    extract_bits(word, low, 5) as usize
}

fn is_bit_set(word: u32, bit: u32) -> bool {
    word >> bit & 1 == 1
}
