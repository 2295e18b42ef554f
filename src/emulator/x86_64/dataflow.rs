//! The dataflow of x86-64 instructions.

use iced_x86::{EncodingKind, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::action::{Action, GatherForm, has_memory_operand};
use super::registers::{
    EXTERNAL_STATE, FS_BASE, RAX, RBP, RCX, RDI, RSI, RSP, get_flag_locations, get_general_locations,
    get_low_byte_location, get_mask_location, is_high_byte,
};
use super::vector_dataflow::{UPPER_LANE, get_low_lanes, refine_vector_dataflow};
use crate::emulator::dataflow::{Dataflow, LocationSet};
use crate::emulator::denormal::FloatOperands;

pub fn is_write(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Read | OpAccess::CondRead)
}

fn get_locations(register: Register) -> LocationSet {
    let number = register.full_register().number();
    match register {
        Register::FS => FS_BASE,
        Register::GS => EXTERNAL_STATE,
        _ if register.is_gpr8() && !is_high_byte(register) => get_low_byte_location(number),
        _ if register.is_gpr() => get_general_locations(number),
        _ if register.is_k() => get_mask_location(number),
        _ if register.is_vector_register() => LocationSet::from_lanes(number, get_low_lanes(register.size())),
        _ => LocationSet::EMPTY,
    }
}

pub fn analyze_dataflow(
    instruction: &Instruction,
    action: Action,
    info_factory: &mut InstructionInfoFactory,
) -> (Dataflow, Option<FloatOperands>) {
    let [rax, rcx, rsp, rbp, rsi, rdi] = [RAX, RCX, RSP, RBP, RSI, RDI].map(get_general_locations);
    let first_operand = get_locations(instruction.op0_register());
    let mut flow = Dataflow::default();
    let mut float_operands = None;
    if has_memory_operand(instruction) {
        let registers = [instruction.memory_base(), instruction.memory_index(), instruction.segment_prefix()];
        flow.address_inputs = registers.map(get_locations).into_iter().collect();
    }
    match action {
        Action::Nop | Action::Unsupported => flow = Dataflow::default(),
        Action::LoadAddress { .. } => {
            flow = Dataflow { inputs: flow.address_inputs, outputs: first_operand, ..Dataflow::default() };
        }
        Action::Call(_) | Action::Push(_) => {
            (flow.address_inputs, flow.inputs, flow.updated) = (flow.address_inputs | rsp, first_operand, rsp);
        }
        Action::Return { .. } | Action::Pop { .. } => {
            (flow.address_inputs, flow.outputs, flow.updated) = (rsp, first_operand, rsp)
        }
        Action::Leave => (flow.address_inputs, flow.outputs, flow.constant_outputs) = (rbp, rbp, rsp),
        Action::String(_) => {
            let is_fill = instruction.op1_kind() == OpKind::Register;
            flow.updated = rdi;
            flow.updated.assign(rsi, !is_fill);
            flow.updated.assign(rcx, instruction.has_rep_prefix());
            flow.address_inputs = flow.updated;
            flow.inputs.assign(rax & get_locations(instruction.op1_register()), is_fill);
        }
        Action::ZeroUpperLanes => {
            flow.constant_outputs = (0..16).map(|number| LocationSet::from_lanes(number, UPPER_LANE)).collect();
        }
        _ => {
            add_register_operands(instruction, info_factory, &mut flow);
            match action {
                Action::Compute(_) => float_operands = refine_vector_dataflow(instruction, &mut flow),
                Action::GatherOrScatter(GatherForm { mask, .. }) => {
                    // The mask selects the addresses, and is zero afterwards.
                    flow.address_inputs |= get_locations(mask);
                    flow.constant_outputs |= get_locations(mask);
                }
                Action::ReadRandom => flow.constant_outputs = get_flag_locations(u32::MAX),
                _ => {}
            }
        }
    }
    if matches!(action, Action::ReadCpuState | Action::ReadRandom)
        || matches!(instruction.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp)
    {
        flow.inputs |= EXTERNAL_STATE;
    }
    (flow.with_operands(), float_operands)
}

/// Adds the explicit and implicit register operands and the flags, apart from the registers of the address.
fn add_register_operands(instruction: &Instruction, info_factory: &mut InstructionInfoFactory, flow: &mut Dataflow) {
    let mut form = *instruction;
    form.set_memory_base(Register::None);
    form.set_segment_prefix(Register::None);
    if !form.is_vsib() {
        form.set_memory_index(Register::None);
    }
    // iced-x86 reports no read for zeroing idioms such as `xor eax, eax` and `pxor xmm0, xmm0`.
    for used in info_factory.info(&form).used_registers() {
        let (register, locations) = (used.register(), get_locations(used.register()));
        let is_partial_write = register.is_gpr16() || is_high_byte(register);
        if used.access() != OpAccess::Write || is_partial_write {
            flow.inputs |= locations;
        }
        if is_write(used.access()) {
            flow.outputs |= locations;
        }
    }
    let destination = form.op0_register();
    if destination.is_xmm()
        && form.encoding() != EncodingKind::Legacy
        && flow.outputs.intersects(get_locations(destination))
    {
        flow.constant_outputs |= LocationSet::from_lanes(destination.number(), UPPER_LANE);
    }
    flow.inputs |= get_flag_locations(form.rflags_read());
    flow.outputs |= get_flag_locations(form.rflags_modified());
    if form.mnemonic() == Mnemonic::Sbb && destination.size() >= 4 && destination == form.op1_register() {
        // The result depends only on the carry flag.
        flow.inputs = flow.inputs - get_locations(destination);
    }
}
