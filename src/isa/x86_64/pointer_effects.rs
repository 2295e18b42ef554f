//! The address arithmetic of x86-64 instructions.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, Register};

use super::decode::convert_operands;
use super::operand::Operand::{self, Immediate, Memory};
use crate::isa::RegisterId;
use crate::isa::expression::{Expression, PointerEffects};

pub fn decode_pointer_effects(bytes: &[u8], address: u64) -> PointerEffects {
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    let (mnemonic, operands) = (instruction.mnemonic(), convert_operands(&instruction));
    let transferred_register = match (mnemonic, operands.as_slice()) {
        (
            Mnemonic::Mov,
            &[Operand::Register(register, 8), Memory(_)] | &[Memory(_), Operand::Register(register, 8)],
        )
        | (Mnemonic::Push | Mnemonic::Pop, &[Operand::Register(register, 8)]) => Some(register),
        _ => None,
    };
    let assignment = match *operands.as_slice() {
        [Operand::Register(destination, 8), Memory(source)]
            if mnemonic == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() =>
        {
            Some((destination, Expression::StaticAddress(source.offset as u64)))
        }
        [Operand::Register(destination, size @ (4 | 8)), ref sources @ ..] if destination.is_general() => {
            build_expression(mnemonic, destination, sources, size < 8).map(|expression| (destination, expression))
        }
        _ => None,
    };
    PointerEffects {
        assignment,
        transferred_registers: [transferred_register, None],
        writeback_offset: match mnemonic {
            Mnemonic::Call => Some(0),
            _ => Some(instruction.stack_pointer_increment().into()).filter(|&offset| offset != 0),
        },
        is_thread_local: matches!(instruction.segment_prefix(), Register::FS | Register::GS),
    }
}

fn build_expression(
    mnemonic: Mnemonic,
    destination: RegisterId,
    sources: &[Operand],
    is_narrow: bool,
) -> Option<Expression> {
    use Mnemonic::*;
    let scale = |register, factor| Expression::from_term(Some((register, factor)), 0, is_narrow);
    let add_constant = |constant| Expression::from_term(Some((destination, 1)), constant, is_narrow);
    let add_term = |term| Expression::Sum { terms: [Some((destination, 1)), Some(term)], constant: 0, is_narrow };
    let is_conditional_move = matches!(
        mnemonic,
        Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovne | Cmovg | Cmovge | Cmovl | Cmovle | Cmovs | Cmovns
    );
    Some(match (mnemonic, sources) {
        (Mov, &[Operand::Register(source, _)]) => scale(source, 1),
        (Movsxd, &[Operand::Register(source, _)]) => Expression::from_term(Some((source, 1)), 0, true),
        (Mov, &[Immediate(constant)]) => Expression::from_term(None, constant, is_narrow),
        (Xor, &[Operand::Register(source, _)]) if source == destination => Expression::from_term(None, 0, is_narrow),
        (Lea, &[Memory(address)]) => Expression::Sum {
            terms: [address.base.map(|base| (base, 1)), address.index.map(|index| (index, address.scale.into()))],
            constant: if is_narrow { (address.offset as i32).into() } else { address.offset },
            is_narrow,
        },
        (Add, &[Immediate(constant)]) => add_constant(constant),
        (Sub, &[Immediate(constant)]) => add_constant(constant.wrapping_neg()),
        (Inc, []) => add_constant(1),
        (Dec, []) => add_constant(-1),
        (Add, &[Operand::Register(source, _)]) => add_term((source, 1)),
        (Sub, &[Operand::Register(source, _)]) => add_term((source, -1)),
        (Add, [Memory(_)]) if !is_narrow => Expression::AddLoaded(destination),
        (Neg, []) => scale(destination, -1),
        (Shl | Sal, &[Immediate(count @ 0..32)]) => scale(destination, 1 << count),
        (Imul, &[Operand::Register(source, _), Immediate(factor)]) => scale(source, factor),
        (Imul, &[Operand::Register(source, _)]) => Expression::Product { factors: [destination, source], addend: None },
        (And, &[Immediate(mask)]) => Expression::Mask(destination, mask),
        (_, &[Operand::Register(source, _)]) if is_conditional_move => Expression::Select([destination, source]),
        _ => return None,
    })
}
