//! The locations of a function's variables, and of those of the functions inlined into it.

use std::ops::Range;

use gimli::{Encoding, EndianSlice, Expression, LittleEndian, Operation};

use super::debug_info::{DebugInfo, Die};
use crate::isa::{Isa, RegisterId};

#[derive(Clone, Copy)]
pub enum Location {
    /// The variable's value is that of the register, plus the offset.
    Register(RegisterId, i64),
    /// The variable is at this offset from the register, or else from the canonical frame address (CFA).
    Memory(Option<RegisterId>, i64),
}

/// The location of a variable, or of one piece of it, in one range of code.
#[derive(Clone)]
pub struct Variable {
    /// `None` for a variable of the standard library, or one that a compiler or a language names.
    pub name: Option<&'static [u8]>,
    /// The DIE of its type.
    pub type_offset: usize,
    pub code_range: Range<u64>,
    /// The bytes of the variable that are at `location`. `None` for all.
    pub piece: Option<Range<u64>>,
    pub location: Location,
}

#[derive(Default)]
pub struct FunctionVariables {
    /// Outer scopes first.
    pub variables: Vec<Variable>,
    /// Whether the code is a cold part, which starts with its function's frame already set up.
    pub is_fragment: bool,
}

struct Scope {
    depth: isize,
    ranges: Vec<Range<u64>>,
    is_library: bool,
}

/// Reads the variables of the function whose code, or cold part, is at `bounds`.
pub fn read_variables(debug_info: &mut DebugInfo, isa: Isa, bounds: Range<u64>) -> FunctionVariables {
    let Some((function, entry_address)) = debug_info.find_function(bounds.start) else {
        return FunctionVariables::default();
    };
    let encoding = function.get_encoding();
    let frame_base = function.entry.attr(gimli::DW_AT_frame_base).and_then(|attribute| attribute.exprloc_value());
    let frame_base = frame_base.and_then(|expression| match expression.operations(encoding).next().ok()?? {
        Operation::CallFrameCFA => Some(None),
        Operation::Register { register } => isa.convert_dwarf_register(register.0).map(Some),
        _ => None,
    });
    let mut scopes =
        vec![Scope { depth: 0, ranges: function.read_ranges(), is_library: debug_info.is_library(&function) }];
    let mut variables = Vec::new();
    function.visit_descendants(|die| {
        let (depth, tag) = (die.entry.depth(), die.entry.tag());
        while scopes.pop_if(|scope| scope.depth >= depth).is_some() {}
        let Some(scope) = scopes.last() else { return };
        match tag {
            gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_subprogram => {
                scopes.push(Scope { depth, ranges: die.read_ranges(), is_library: debug_info.is_library(die) });
            }
            gimli::DW_TAG_lexical_block => scopes.push(Scope { depth, ranges: die.read_ranges(), ..*scope }),
            gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                let Some(locations) = debug_info.read_locations(die, &scope.ranges) else { return };
                let read_declaration = |die: &Die| Some((die.read_reference(gimli::DW_AT_type)?, die.read_name()));
                let Some((type_offset, name)) = debug_info.find_inherited(die, read_declaration) else { return };
                let name = name.filter(|name| !scope.is_library && is_descriptive(name));
                for (range, expression) in locations {
                    let code_range = range.start.max(bounds.start)..range.end.min(bounds.end);
                    for (piece, location) in parse_pieces(expression, encoding, isa, frame_base) {
                        let variable = Variable { name, type_offset, code_range: code_range.clone(), piece, location };
                        variables.extend((!code_range.is_empty()).then_some(variable));
                    }
                }
            }
            _ => {}
        }
    });
    FunctionVariables { variables, is_fragment: entry_address != bounds.start }
}

fn is_descriptive(name: &[u8]) -> bool {
    !name.starts_with(b"__") && !name.starts_with(b".") && !matches!(name, b"this" | b"self" | b"iter" | b"_")
}

/// The pieces of `expression` that are a register or an address at a constant offset from one.
fn parse_pieces(
    expression: Expression<EndianSlice<LittleEndian>>,
    encoding: Encoding,
    isa: Isa,
    frame_base: Option<Option<RegisterId>>,
) -> Vec<(Option<Range<u64>>, Location)> {
    let (mut pieces, mut piece_start, mut location, mut is_first) = (Vec::new(), 0u64, None, true);
    let mut operations = expression.operations(encoding);
    while let Ok(Some(operation)) = operations.next() {
        let convert_register = |register: gimli::Register| isa.convert_dwarf_register(register.0);
        let is_piece_end = matches!(operation, Operation::Piece { .. });
        location = match (operation, location) {
            (Operation::Piece { size_in_bits, .. }, _) => {
                let piece = piece_start..piece_start.saturating_add(size_in_bits / 8);
                piece_start = piece.end;
                pieces.extend(location.map(|location| (Some(piece), location)));
                None
            }
            (Operation::Register { register }, _) if is_first => {
                convert_register(register).map(|id| Location::Register(id, 0))
            }
            (Operation::RegisterOffset { register, offset, .. }, _) if is_first => {
                convert_register(register).map(|id| Location::Memory(Some(id), offset))
            }
            (Operation::FrameOffset { offset }, _) if is_first => frame_base.map(|base| Location::Memory(base, offset)),
            (Operation::PlusConstant { value }, Some(Location::Memory(base, offset))) => {
                Some(Location::Memory(base, offset.wrapping_add_unsigned(value)))
            }
            (Operation::StackValue, Some(Location::Memory(Some(id), offset))) => Some(Location::Register(id, offset)),
            _ => None,
        };
        is_first = is_piece_end;
    }
    pieces.extend(location.map(|location| (None, location)));
    pieces
}
