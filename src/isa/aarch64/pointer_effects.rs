//! The address arithmetic of AArch64 instructions.

use smallvec::SmallVec;

use super::operand::{Operands, parse_register};
use crate::isa::expression::{Expression, PointerEffects};
use crate::isa::syntax::{self, parse_integer};

pub fn parse_pointer_effects(text: &str) -> PointerEffects {
    let (mnemonic, operand_text) = super::split_instruction(text);
    let fields: SmallVec<[&str; 4]> = syntax::split_operands(operand_text).collect();
    let Some(address) = Operands::parse(operand_text).address else {
        let destination = fields.first().and_then(|field| parse_register(field)).filter(|id| id.is_general());
        let assignment = destination.and_then(|destination| Some((destination, build_expression(mnemonic, &fields)?)));
        return PointerEffects { assignment, ..PointerEffects::default() };
    };
    let is_copy = matches!(mnemonic, "ldr" | "ldur" | "ldp" | "ldar" | "ldapr" | "str" | "stur" | "stp" | "stlr");
    let parse_transferred = |index| {
        fields
            .get(index)
            .filter(|field: &&&str| is_copy && field.starts_with('x'))
            .and_then(|field| parse_register(field))
    };
    PointerEffects {
        transferred_registers: [0, 1].map(parse_transferred),
        writeback_offset: fields
            .last()
            .and_then(|field| if field.ends_with('!') { Some(address.offset) } else { parse_integer(field) }),
        ..PointerEffects::default()
    }
}

/// `fields` holds the operands, the destination first.
fn build_expression(mnemonic: &str, fields: &[&str]) -> Option<Expression> {
    let is_narrow = fields[0].starts_with('w');
    let get_register = |index: usize| parse_register(fields.get(index)?);
    let get_integer = |index: usize| parse_integer(fields.get(index)?);
    let compute_factor = |shift: i64| (0..48).contains(&shift).then(|| 1i64 << shift);
    Some(match mnemonic {
        "mov" => match get_register(1) {
            Some(source) => Expression::from_term(Some((source, 1)), 0, is_narrow),
            None => Expression::from_term(None, get_integer(1).or(fields.get(1)?.ends_with("zr").then_some(0))?, true),
        },
        "adr" | "adrp" => Expression::StaticAddress(syntax::parse_target(fields.get(1)?)?),
        "add" | "adds" | "sub" | "subs" => {
            let (first, sign) = (get_register(1)?, if mnemonic.starts_with("sub") { -1 } else { 1 });
            let (operator, shift) = syntax::split_first_token(fields.get(3).unwrap_or(&""));
            if matches!(operator, "lsr" | "asr") {
                return (!is_narrow).then_some(Expression::AddUnknown(first));
            }
            let factor = sign * compute_factor(parse_integer(shift).unwrap_or(0))?;
            match get_register(2) {
                Some(second) => {
                    Expression::Sum { terms: [Some((first, 1)), Some((second, factor))], constant: 0, is_narrow }
                }
                None => Expression::from_term(Some((first, 1)), get_integer(2)?.checked_mul(factor)?, is_narrow),
            }
        }
        "lsl" | "ubfiz" | "sbfiz" => {
            Expression::from_term(Some((get_register(1)?, compute_factor(get_integer(2)?)?)), 0, true)
        }
        "sxtw" => Expression::from_term(Some((get_register(1)?, 1)), 0, true),
        "mul" | "smull" | "umull" | "madd" | "smaddl" | "umaddl" => {
            Expression::Product { factors: [get_register(1)?, get_register(2)?], addend: get_register(3) }
        }
        "and" => Expression::Mask(get_register(1)?, get_integer(2)?),
        "csel" => Expression::Select([get_register(1)?, get_register(2)?]),
        _ => return None,
    })
}
