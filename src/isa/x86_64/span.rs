//! Decodes x86-64 instruction length and control flow, including lengths of instructions that iced-x86 does not
//! support.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use crate::isa::{ControlFlow, InstructionSpan};

/// Returns a function that decodes the span at any address in `bytes`, located at `start`. It reuses one decoder, since
/// construction costs more than decoding.
pub fn create_span_decoder(bytes: &[u8], start: u64) -> impl FnMut(u64) -> Option<InstructionSpan> {
    let (mut decoder, mut instruction) = (Decoder::new(64, bytes, DecoderOptions::NONE), Instruction::default());
    move |address| {
        let offset = (address - start) as usize;
        decoder.set_position(offset).ok()?;
        decoder.set_ip(address);
        decoder.decode_out(&mut instruction);
        build_span(&instruction, &bytes[offset..], address)
    }
}

fn build_span(instruction: &Instruction, bytes: &[u8], address: u64) -> Option<InstructionSpan> {
    if instruction.is_invalid() {
        let len = compute_unknown_length(bytes).filter(|&len| len <= bytes.len().min(15))?;
        return Some(InstructionSpan { address, len: len as u8, ..InstructionSpan::default() });
    }
    let target = instruction.near_branch_target();
    let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
    let flow = match instruction.flow_control() {
        FlowControl::ConditionalBranch => ControlFlow::Branch(target),
        FlowControl::UnconditionalBranch if is_direct => ControlFlow::Jump(target),
        FlowControl::Call if is_direct => ControlFlow::Call(target),
        FlowControl::IndirectBranch => ControlFlow::IndirectJump,
        FlowControl::IndirectCall => ControlFlow::IndirectCall,
        FlowControl::Return => ControlFlow::Return,
        FlowControl::Exception => ControlFlow::Trap,
        _ if matches!(instruction.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt) => ControlFlow::Trap,
        _ => ControlFlow::FallThrough,
    };
    let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
    Some(InstructionSpan { address, len: instruction.len() as u8, control_flow: flow, is_padding })
}

/// Computes the length of an unsupported instruction from its VEX, EVEX or APX REX2 fields.
fn compute_unknown_length(bytes: &[u8]) -> Option<usize> {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = bytes.split_at(bytes.iter().take(15).take_while(is_prefix).count());
    let length = match *rest {
        [0xd5, payload, ref tail @ ..] => return compute_rex2_length(prefixes, payload, tail),
        [0xc4, map, _, opcode, ref tail @ ..] => {
            4 + compute_modrm_length(tail)? + compute_immediate_length(map & 31, opcode, tail[0], 4)?
        }
        [0x62, map, widths, _, opcode, ref tail @ ..] => {
            let operand_size = if widths & 0x83 == 1 { 2 } else { 4 };
            5 + compute_modrm_length(tail)? + compute_immediate_length(map & 7, opcode, tail[0], operand_size)?
        }
        _ => return None,
    };
    Some(prefixes.len() + length)
}

/// REX2 only extends the registers of a legacy instruction, so the length derives from the equivalent REX encoding.
fn compute_rex2_length(prefixes: &[u8], payload: u8, tail: &[u8]) -> Option<usize> {
    let escape: &[u8] = if payload & 0x80 == 0 { &[] } else { &[0x0f] };
    let legacy_encoding = [prefixes, &[0x40 | payload & 0x0f], escape, &tail[..tail.len().min(15)]].concat();
    let instruction = Decoder::new(64, &legacy_encoding, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then(|| instruction.len() + 1 - escape.len())
}

fn compute_modrm_length(bytes: &[u8]) -> Option<usize> {
    let (mode, base) = (bytes.first()? >> 6, bytes[0] & 7);
    let has_sib = mode != 3 && base == 4;
    let base = if has_sib { bytes.get(1)? & 7 } else { base };
    let displacement = match (mode, base) {
        (1, _) => 1,
        (2, _) | (0, 5) => 4,
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

/// Returns the immediate's length in bytes. `operand_size` is the length of a full-width immediate.
fn compute_immediate_length(map: u8, opcode: u8, modrm: u8, operand_size: usize) -> Option<usize> {
    let is_test = modrm & 0x30 == 0;
    Some(match (map, opcode) {
        (3, _) | (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => 1,
        (4, 0xf6) if is_test => 1,
        (4, 0xf7) if is_test => operand_size,
        (4, 0x69 | 0x81) => operand_size,
        (7, _) => 4,
        (1..=6, _) => 0,
        _ => return None,
    })
}
