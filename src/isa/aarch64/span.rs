//! Decodes AArch64 control flow directly from the encoding. Capstone is 50 times slower.

use crate::isa::{ControlFlow, InstructionSpan};

const NOP: u32 = 0xd503_201f;

pub fn decode_span(bytes: &[u8], address: u64) -> Option<InstructionSpan> {
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let decode_target = |low_bit: u32, bit_count: u32| {
        let word_offset = (word << (32 - low_bit - bit_count)) as i32 >> (32 - bit_count);
        address.wrapping_add_signed(i64::from(word_offset) * 4)
    };
    let flow = match word >> 24 {
        0x14..=0x17 => ControlFlow::Jump(decode_target(0, 26)),
        0x94..=0x97 => ControlFlow::Call(decode_target(0, 26)),
        0x54 if word & 0xe == 0xe => ControlFlow::Jump(decode_target(5, 19)),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => ControlFlow::Branch(decode_target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => ControlFlow::Branch(decode_target(5, 14)),
        0xd6 | 0xd7 => [ControlFlow::IndirectJump, ControlFlow::IndirectCall, ControlFlow::Return, ControlFlow::Trap]
            [word as usize >> 21 & 3],
        // `udf`, `brk` and `hlt`.
        _ if matches!(word >> 21, 0 | 0x6a1 | 0x6a2) => ControlFlow::Trap,
        _ => ControlFlow::FallThrough,
    };
    Some(InstructionSpan { address, len: 4, control_flow: flow, is_padding: word == NOP || word == 0 })
}
