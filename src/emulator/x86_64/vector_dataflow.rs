//! The lanes that x86-64 vector instructions use.
//!
//! iced-x86 reports whole registers. Scalar code leaves the upper lanes of a register unknown indefinitely, so the
//! instructions that it uses need more precision. They are recognized by the regular structure of their mnemonics.

use iced_x86::{EncodingKind, Instruction, Register};

use super::action::has_memory_operand;
use crate::emulator::dataflow::{ALL_LANES, Dataflow, LaneMask, LaneTransfer, LocationSet};
use crate::emulator::denormal::FloatOperands;

/// The bytes beyond an xmm register.
pub const UPPER_LANE: LaneMask = 0b1000;
const XMM_LANES: LaneMask = 0b0111;

/// Scalar operations whose result depends only on their last source.
const UNARY_PREFIXES: [&str; 8] = ["mov", "cvt", "sqrt", "round", "rndscale", "rcp", "rsqrt", "getexp"];
const FUSED_PREFIXES: [&str; 4] = ["fmadd", "fmsub", "fnmadd", "fnmsub"];
const ARITHMETIC_PREFIXES: [&str; 7] = ["add", "sub", "mul", "div", "sqrt", "hadd", "hsub"];
/// Operations in which each lane of the result depends only on the same lane of the sources.
const LANE_WISE_PREFIXES: [&str; 12] =
    ["movap", "movup", "movdqa", "movdqu", "andp", "andnp", "orp", "xorp", "pand", "por", "pxor", "blendvp"];
/// Operations whose result is constant if both sources are one register.
const CONSTANT_IDIOM_PREFIXES: [&str; 10] =
    ["pcmpeq", "pcmpgt", "psub", "pxor", "xorp", "pandn", "andnp", "kxor", "kxnor", "kandn"];
/// Operations on xmm registers that read only the low 8 bytes of each.
const LOW_HALF_PREFIXES: [&str; 8] =
    ["unpckl", "punpckl", "movlhps", "movddup", "cvtps2pd", "cvtdq2pd", "pmovzx", "pmovsx"];

/// The lanes that hold the low `size` bytes of a register.
pub fn get_low_lanes(size: usize) -> LaneMask {
    match size {
        ..=4 => 0b0001,
        5..=8 => 0b0011,
        9..=16 => XMM_LANES,
        _ => ALL_LANES,
    }
}

fn has_any_prefix(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn select_lanes(register: Register, lanes: LaneMask) -> LocationSet {
    if register.is_vector_register() { LocationSet::from_lanes(register.number(), lanes) } else { LocationSet::EMPTY }
}

/// Removes the vector lanes beyond the low `size` bytes from the inputs.
fn narrow_inputs(flow: &mut Dataflow, size: usize) {
    let upper_lanes = ALL_LANES & !get_low_lanes(size);
    let unread = flow.inputs.iter_vectors().map(|number| LocationSet::from_lanes(number, upper_lanes)).collect();
    flow.inputs = flow.inputs - unread;
}

/// Narrows the whole registers in `flow` to lanes. Returns the operands if `instruction` is floating-point arithmetic.
pub fn refine_vector_dataflow(instruction: &Instruction, flow: &mut Dataflow) -> Option<FloatOperands> {
    if !(flow.inputs | flow.outputs).intersects(LocationSet::ALL_VECTORS) && !instruction.op0_register().is_k() {
        return None;
    }
    let mnemonic = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
    let name = mnemonic.strip_prefix('v').unwrap_or(&mnemonic);
    let destination = instruction.op0_register();
    let is_legacy = instruction.encoding() == EncodingKind::Legacy;
    let is_masked = instruction.op_mask() != Register::None;
    let sources = [0, 1].map(|index| instruction.op_register(index + u32::from(!is_legacy)));
    let scalar_size = parse_scalar_size(name);

    let is_constant =
        sources[0] != Register::None && sources[0] == sources[1] && has_any_prefix(name, &CONSTANT_IDIOM_PREFIXES)
            || name.starts_with("pternlog") && matches!(instruction.immediate8(), 0 | 0xff);
    if is_masked && scalar_size.is_none() {
        // Whole registers are precise enough.
    } else if is_constant {
        flow.inputs = LocationSet::EMPTY;
    } else if let Some(result_size) = scalar_size {
        refine_scalar_operation(instruction, name, result_size, flow);
    } else if destination.is_vector_register() && has_any_prefix(name, &LANE_WISE_PREFIXES) {
        let mut numbers = flow.inputs.iter_vectors().map(|number| number as u8);
        if let Some(first) = numbers.next() {
            let sources = [first, numbers.next().unwrap_or(first), numbers.next().unwrap_or(first)];
            let lanes = get_low_lanes(destination.size());
            flow.lane_transfer = Some(LaneTransfer { destination: destination.number() as u8, sources, lanes });
            flow.inputs = flow.inputs - LocationSet::ALL_VECTORS;
        }
    } else if let Some(size) = find_narrow_source_size(instruction, name) {
        narrow_inputs(flow, size);
    }

    let element_size = match name.get(name.len().saturating_sub(2)..)? {
        "ss" | "ps" => 4,
        "sd" | "pd" => 8,
        _ => return None,
    };
    // A masked operation ignores some elements, and those may be subnormal.
    let is_arithmetic = has_any_prefix(name, &ARITHMETIC_PREFIXES) || has_any_prefix(name, &FUSED_PREFIXES);
    let vector_size = scalar_size.unwrap_or(destination.size()) as u8;
    (is_arithmetic && !is_masked)
        .then(|| FloatOperands::new(flow.inputs, destination.number(), element_size, vector_size))
}

/// The element size of a scalar floating-point operation; for a conversion between two sizes, that of the result.
fn parse_scalar_size(name: &str) -> Option<usize> {
    match name {
        _ if has_any_prefix(name, &["p", "broadcast"]) => None,
        _ if name.ends_with("ss") || name.ends_with("ss2si") || name.ends_with("ss2usi") => Some(4),
        _ if name.ends_with("sd") || name.ends_with("sd2si") || name.ends_with("sd2usi") => Some(8),
        _ => None,
    }
}

fn refine_scalar_operation(instruction: &Instruction, name: &str, result_size: usize, flow: &mut Dataflow) {
    let source_size = match name {
        "cvtss2sd" => 4,
        "cvtsd2ss" => 8,
        _ => result_size,
    };
    narrow_inputs(flow, source_size);
    let destination = instruction.op0_register();
    // Comparisons, stores and conversions to integers write no vector register, and loads write all of it.
    if !flow.outputs.intersects(LocationSet::ALL_VECTORS) || name.starts_with("mov") && has_memory_operand(instruction)
    {
        return;
    }
    let result_lanes = get_low_lanes(result_size);
    let is_legacy = instruction.encoding() == EncodingKind::Legacy;
    flow.outputs = (flow.outputs - LocationSet::ALL_VECTORS) | select_lanes(destination, result_lanes);
    if has_any_prefix(name, &UNARY_PREFIXES) {
        let source = instruction.op_register(if is_legacy { 1 } else { 2 });
        flow.inputs = (flow.inputs - LocationSet::ALL_VECTORS) | select_lanes(source, get_low_lanes(source_size));
    }
    if instruction.op_mask() != Register::None && instruction.merging_masking() {
        flow.inputs |= select_lanes(destination, result_lanes);
    }
    if !is_legacy && !has_any_prefix(name, &FUSED_PREFIXES) {
        // The first source supplies the rest of the xmm register.
        flow.lane_transfer = Some(LaneTransfer {
            destination: destination.number() as u8,
            sources: [instruction.op1_register().number() as u8; 3],
            lanes: XMM_LANES & !result_lanes,
        });
    }
}

/// The bytes that a move, broadcast or shuffle reads from each source register, if that is less than all of it.
fn find_narrow_source_size(instruction: &Instruction, name: &str) -> Option<usize> {
    let destination = instruction.op0_register();
    match name {
        "movd" | "broadcastss" | "pbroadcastb" | "pbroadcastw" | "pbroadcastd" => Some(4),
        "movq" | "broadcastsd" | "pbroadcastq" => Some(8),
        "movhps" | "movhpd" if destination.is_xmm() => Some(8),
        "shufps" | "pshufd" if destination.is_xmm() && instruction.immediate8() == 0 => Some(4),
        _ => (destination.is_xmm() && has_any_prefix(name, &LOW_HALF_PREFIXES)).then_some(8),
    }
}
