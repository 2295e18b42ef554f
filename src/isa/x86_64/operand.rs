//! x86-64 registers and operands, in Intel syntax.

use crate::isa::syntax::{self, parse_integer, parse_register_index};
use crate::isa::{Address, RegisterId};

pub const RAX: RegisterId = RegisterId(0);
pub const RCX: RegisterId = RegisterId(1);
pub const RDX: RegisterId = RegisterId(2);
pub const RBX: RegisterId = RegisterId(3);
pub const RSP: RegisterId = RegisterId(4);
pub const RBP: RegisterId = RegisterId(5);
pub const RSI: RegisterId = RegisterId(6);
pub const RDI: RegisterId = RegisterId(7);
pub const XMM0: RegisterId = RegisterId(RegisterId::VECTOR);
/// The entire x87 stack, as one register numbered after the eight mask registers.
pub const ST: RegisterId = RegisterId(RegisterId::MASK + 8);

const GENERAL_REGISTER_NAMES: [&[u8; 2]; 8] = [b"ax", b"cx", b"dx", b"bx", b"sp", b"bp", b"si", b"di"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operand {
    /// A register and its access size in bytes.
    Register(RegisterId, u8),
    Memory(Address),
    Immediate(i64),
    #[default]
    Other,
}

/// The operands of one instruction.
#[derive(Default)]
pub struct Operands {
    list: [Operand; 5],
    count: usize,
    /// The size in bytes of the memory operand; 0 if unknown.
    pub memory_size: u8,
    /// AVX-512's `{k1}`.
    pub mask: Option<RegisterId>,
    /// AVX-512's `{z}`.
    pub is_zeroing: bool,
}

impl Operands {
    /// `text` is all that follows the mnemonic.
    pub fn parse(text: &str) -> Operands {
        let (text, comment) = syntax::split_at_any(text, *b"#<");
        let mut operands = Operands::default();
        for field in syntax::split_operands(text).take(operands.list.len()) {
            let (undecorated, decorations) = syntax::split_at_any(field, *b"{");
            for token in syntax::split_tokens(decorations) {
                operands.is_zeroing |= token == "z";
                operands.mask = parse_register(token).map(|(mask, _)| mask).or(operands.mask);
            }
            if !undecorated.is_empty() {
                operands.push(parse_operand(undecorated.trim_ascii_end(), comment));
                operands.memory_size = parse_memory_size(undecorated).unwrap_or(operands.memory_size);
            }
        }
        operands
    }

    /// Appends `operand`. An instruction has at most five.
    pub fn push(&mut self, operand: Operand) {
        self.list[self.count] = operand;
        self.count += 1;
    }

    /// The size in bytes of the first operand.
    pub fn first_size(&self) -> u8 {
        if let Operand::Register(_, size) = self.list[0] { size } else { self.memory_size }
    }

    pub fn as_slice(&self) -> &[Operand] {
        &self.list[..self.count]
    }

    pub fn find_address(&self) -> Option<Address> {
        self.as_slice()
            .iter()
            .find_map(|operand| if let Operand::Memory(address) = operand { Some(*address) } else { None })
    }

    pub fn has_register(&self, predicate: fn(RegisterId) -> bool) -> bool {
        self.as_slice().iter().any(|operand| matches!(operand, Operand::Register(register, _) if predicate(*register)))
    }
}

fn parse_operand(text: &str, comment: &str) -> Operand {
    if let Some((register, size)) = parse_register(text) {
        return Operand::Register(register, size);
    }
    // GNU objdump prints an absolute address as `ds:0x1000`, without brackets.
    match text.bytes().rposition(|byte| matches!(byte, b'[' | b':')) {
        Some(delimiter_index) => Operand::Memory(parse_address(&text[delimiter_index + 1..], comment)),
        None => parse_integer(text).map_or(Operand::Other, Operand::Immediate),
    }
}

fn parse_memory_size(text: &str) -> Option<u8> {
    const SIZES: [(&str, u8); 9] = [
        ("byte", 1),
        ("word", 2),
        ("dword", 4),
        ("qword", 8),
        ("tbyte", 10),
        ("oword", 16),
        ("xmmword", 16),
        ("ymmword", 32),
        ("zmmword", 64),
    ];
    let keyword = syntax::split_first_token(text).0;
    SIZES.iter().find(|(name, _)| name.eq_ignore_ascii_case(keyword)).map(|&(_, size)| size)
}

fn parse_address(text: &str, comment: &str) -> Address {
    let mut address = Address { scale: 1, ..Address::default() };
    let (mut is_negative, mut is_rip_relative) = (false, false);
    for field in text.split_inclusive(['+', '-', ']']) {
        let term = field.trim_end_matches(['+', '-', ']']).trim_ascii();
        if let Some((left, right)) = term.split_once('*') {
            address.index = parse_register(left).or(parse_register(right)).map(|(index, _)| index);
            address.scale = parse_integer(left).or(parse_integer(right)).unwrap_or(1) as u8;
        } else if let Some((register, _)) = parse_register(term) {
            let is_base = address.base.is_none() && register.is_general();
            *(if is_base { &mut address.base } else { &mut address.index }) = Some(register);
        } else if let Some(value) = parse_integer(term) {
            address.offset = if is_negative { value.wrapping_neg() } else { value };
        }
        is_rip_relative |= term == "rip";
        is_negative = field.ends_with('-');
    }
    // The comment gives the global's absolute address, which is the same for every instruction that accesses it.
    if is_rip_relative && let Some(global) = syntax::parse_target(comment) {
        address.offset = global as i64;
    }
    address
}

/// Parses `name` into a register and its size in bytes.
pub fn parse_register(name: &str) -> Option<(RegisterId, u8)> {
    let parse_general =
        |a, b, size| Some((RegisterId(GENERAL_REGISTER_NAMES.iter().position(|name| **name == [a, b])? as u8), size));
    let parse_numbered =
        |digits, first, count, size| Some((RegisterId(first + parse_register_index(digits, count)?), size));
    match *name.as_bytes() {
        [b'r', a @ b'a'..=b'z', b] => parse_general(a, b, 8),
        [b'e', a, b] => parse_general(a, b, 4),
        [b'r', ref digits @ .., b'd'] => parse_numbered(digits, 0, 32, 4),
        [b'r', ref digits @ .., b'w'] => parse_numbered(digits, 0, 32, 2),
        [b'r', ref digits @ .., b'b' | b'l'] => parse_numbered(digits, 0, 32, 1),
        [b'r', ref digits @ ..] => parse_numbered(digits, 0, 32, 8),
        [width @ b'x'..=b'z', b'm', b'm', ref digits @ ..] => {
            parse_numbered(digits, RegisterId::VECTOR, 32, 16 << (width - b'x'))
        }
        [b'm', b'm', ref digits @ ..] => parse_numbered(digits, RegisterId::VECTOR + 24, 8, 8),
        [b'k', ref digits @ ..] => parse_numbered(digits, RegisterId::MASK, 8, 8),
        [b's', b't'] | [b's', b't', b'(', _, b')'] => Some((ST, 10)),
        [a, b'l' | b'h'] => parse_general(a, b'x', 1),
        [a, b, b'l'] => parse_general(a, b, 1),
        [a, b] => parse_general(a, b, 2),
        _ => None,
    }
}

pub fn format_register(register: RegisterId) -> String {
    match register.0 {
        number @ 0..8 => format!("r{}", GENERAL_REGISTER_NAMES[number as usize].escape_ascii()),
        number @ 8..RegisterId::VECTOR => format!("r{number}"),
        number @ RegisterId::VECTOR..RegisterId::MASK => format!("xmm{}", number - RegisterId::VECTOR),
        _ if register == ST => "st".into(),
        number => format!("k{}", number - RegisterId::MASK),
    }
}
