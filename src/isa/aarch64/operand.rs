//! AArch64 registers and operands.

use crate::isa::syntax::{self, parse_integer, parse_register_index};
use crate::isa::{Address, RegisterId, RegisterSet};

pub const LR: RegisterId = RegisterId(30);
pub const SP: RegisterId = RegisterId(31);

#[derive(Clone, Copy, Debug, Default)]
pub struct Operand {
    /// One register, or a list. Empty for a number, a zero register or a keyword.
    pub registers: RegisterSet,
    /// Whether it selects one vector element, as in `v0.s[1]`.
    pub is_lane: bool,
    /// The bytes of one register, and of one of its elements. They are equal for a scalar.
    pub size: u8,
    pub element_size: u8,
}

/// The operands of one instruction.
#[derive(Default)]
pub struct Operands {
    list: [Operand; 6],
    count: usize,
    pub address: Option<Address>,
    /// Whether the base register is updated (pre-index or post-index).
    pub has_writeback: bool,
    /// SVE's `p0/m`.
    pub is_merging: bool,
}

impl Operands {
    pub fn parse(text: &str) -> Operands {
        let mut operands = Operands::default();
        for field in syntax::split_operands(text).take(operands.list.len()) {
            if field.starts_with('[') {
                operands.address = Some(parse_address(field));
                operands.has_writeback = field.ends_with('!');
            } else {
                operands.has_writeback |= operands.address.is_some();
                operands.is_merging |= field.ends_with("/m");
                let (size, element_size) = parse_sizes(field).unwrap_or_default();
                operands.list[operands.count] =
                    Operand { registers: parse_registers(field), is_lane: field.ends_with(']'), size, element_size };
                operands.count += 1;
            }
        }
        operands
    }

    /// All operands except the memory operand.
    pub fn as_slice(&self) -> &[Operand] {
        &self.list[..self.count]
    }

    /// Returns the registers of the operands at `indexes`.
    pub fn collect_registers(&self, indexes: impl IntoIterator<Item = usize>) -> RegisterSet {
        indexes
            .into_iter()
            .map_while(|index| self.as_slice().get(index))
            .fold(RegisterSet::default(), |set, operand| set | operand.registers)
    }

    pub fn has_register(&self, predicate: fn(RegisterId) -> bool) -> bool {
        self.collect_registers(0..).iter().any(predicate)
    }

    pub fn has_first_register(&self, predicate: fn(RegisterId) -> bool) -> bool {
        self.collect_registers([0]).iter().any(predicate)
    }
}

/// The register size and element size of an operand such as `w0`, `q1`, `{v2.4s, v3.4s}` or `z4.d`. An SVE register is
/// assumed to have the 16-byte minimum.
fn parse_sizes(text: &str) -> Option<(u8, u8)> {
    let parse_size = |letter| match letter {
        b'b' => Some(1),
        b'h' => Some(2),
        b's' | b'w' => Some(4),
        b'd' | b'x' => Some(8),
        b'q' | b'z' => Some(16),
        _ => None,
    };
    let mut tokens = syntax::split_tokens(text);
    let name = tokens.next()?.as_bytes();
    if !text.contains('.') {
        return parse_size(if matches!(name, b"sp" | b"fp" | b"lr") { b'x' } else { name[0] }).map(|size| (size, size));
    }
    let (&element, count) = tokens.next()?.as_bytes().split_last()?;
    let element_size: u8 = parse_size(element)?;
    Some((parse_register_index(count, 17).map_or(16, |count| count.saturating_mul(element_size)), element_size))
}

fn parse_registers(text: &str) -> RegisterSet {
    if text.starts_with('#') {
        return RegisterSet::default();
    }
    let mut registers = syntax::split_tokens(text).filter_map(parse_register);
    if text.starts_with('{')
        && text.contains('-')
        && let (Some(first), Some(last)) = (registers.next(), registers.next())
    {
        // A range can wrap, as in `{v31.4s-v1.4s}`.
        let count = last.0.wrapping_sub(first.0) % 32;
        let vectors = (0..=count).map(|offset| RegisterId(RegisterId::VECTOR + (first.0 + offset) % 32));
        return if first.is_vector() { vectors.collect() } else { RegisterSet::from_iter([first, last]) };
    }
    registers.collect()
}

fn parse_address(text: &str) -> Address {
    let mut address = Address { scale: 1, ..Address::default() };
    for term in text.trim_matches(['[', ']', '!']).split(',').map(str::trim_ascii) {
        if let Some(register) = syntax::split_tokens(term).next().and_then(parse_register) {
            *(if address.base.is_none() { &mut address.base } else { &mut address.index }) = Some(register);
        } else if let Some(offset) = parse_integer(term) {
            address.offset = offset;
        } else if let Some(shift @ 0..8) = parse_integer(syntax::split_first_token(term).1) {
            address.scale = 1 << shift;
        } else if term == "mul vl" {
            // The text does not give the vector length. Assume the 16-byte minimum, which most cores use.
            address.offset = address.offset.wrapping_mul(16);
        }
    }
    address
}

pub fn parse_register(name: &str) -> Option<RegisterId> {
    Some(match name.as_bytes() {
        b"sp" | b"wsp" => SP,
        b"fp" => RegisterId(29),
        b"lr" => LR,
        [b'x' | b'w', digits @ ..] => RegisterId(parse_register_index(digits, 31)?),
        [b'v' | b'q' | b'd' | b's' | b'h' | b'b' | b'z', digits @ ..] => {
            RegisterId(RegisterId::VECTOR + parse_register_index(digits, 32)?)
        }
        [b'p', b'n', digits @ ..] | [b'p', digits @ ..] => {
            RegisterId(RegisterId::MASK + parse_register_index(digits, 16)?)
        }
        _ => return None,
    })
}

pub fn format_register(register: RegisterId) -> String {
    match register.0 {
        31 => "sp".into(),
        number @ 0..31 => format!("x{number}"),
        number @ RegisterId::VECTOR..RegisterId::MASK => format!("v{}", number - RegisterId::VECTOR),
        number => format!("p{}", number - RegisterId::MASK),
    }
}
