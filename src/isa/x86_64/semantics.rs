//! Derives a `DecodedInstruction` from a mnemonic and operands, whether they come from bytes or from text.

use super::operand::{Operand, Operands, RAX, RBP, RCX, RDI, RSI, RSP, ST};
use super::table;
use crate::isa::form::{Form, OperandAccess};
use crate::isa::syntax::starts_with_any;
use crate::isa::{Address, ControlFlow, DecodedInstruction, OperationClass, RegisterId, RegisterSet};

const STACK_SLOT_SIZE: u8 = 8;

#[derive(Clone, Copy)]
pub struct Opcode<'t> {
    pub has_lock_prefix: bool,
    pub has_rep_prefix: bool,
    pub mnemonic: &'t str,
}

/// `target` is the address that a direct branch names. `refine_accesses` may correct the table's registers and memory
/// accesses for an instruction that is not a branch, stack or string instruction.
pub fn describe_instruction(
    opcode: Opcode,
    operands: &Operands,
    target: Option<u64>,
    refine_accesses: impl FnOnce(&mut DecodedInstruction),
) -> DecodedInstruction {
    let mut decoded = describe_control(opcode.mnemonic, target, operands)
        .or_else(|| describe_stack(opcode.mnemonic, operands))
        .or_else(|| describe_string(opcode.mnemonic, opcode.has_rep_prefix, operands))
        .or_else(|| describe_data(opcode.mnemonic, operands, refine_accesses))
        .unwrap_or_default();
    if opcode.has_lock_prefix {
        decoded.class = OperationClass::Atomic;
    }
    decoded
}

/// Derives the accesses of `operands` from the access pattern in `form`.
fn apply_form(form: Form, operands: &Operands) -> DecodedInstruction {
    let mut decoded = DecodedInstruction {
        class: form.op,
        read_registers: form.reads,
        written_registers: form.writes,
        ..DecodedInstruction::default()
    };
    for (index, operand) in operands.as_slice().iter().enumerate() {
        let access = if index == 0 { form.first_access } else { OperandAccess::Read };
        match *operand {
            Operand::Register(register, size) => {
                // Writing one or two bytes keeps the rest of the register.
                if access != OperandAccess::Written || size < 4 {
                    decoded.read_registers.insert(register);
                }
                if access != OperandAccess::Read {
                    decoded.written_registers.insert(register);
                }
            }
            Operand::Memory(address) => {
                (decoded.address, decoded.access_size) = (Some(address), operands.memory_size);
                decoded.loads |= access != OperandAccess::Written;
                decoded.stores |= access != OperandAccess::Read;
            }
            Operand::Immediate(_) | Operand::Other => {}
        }
    }
    decoded.read_registers.extend(operands.mask);
    decoded
}

fn describe_data(
    mnemonic: &str,
    operands: &Operands,
    refine_accesses: impl FnOnce(&mut DecodedInstruction),
) -> Option<DecodedInstruction> {
    let form = table::lookup_form(mnemonic, operands)?;
    let mut decoded = apply_form(form, operands);
    refine_accesses(&mut decoded);
    match (mnemonic, operands.as_slice()) {
        ("xchg", [first @ Operand::Register(RAX, 2), second]) if first == second => return None,
        ("xchg", [_, Operand::Memory(_)]) => decoded.stores = true,
        ("xchg" | "xadd", [_, Operand::Register(second, _)]) => decoded.written_registers.insert(*second),
        ("mulx", [_, Operand::Register(low, _), source]) => {
            decoded.written_registers.insert(*low);
            decoded.read_registers = form.reads;
            if let Operand::Register(source, _) = source {
                decoded.read_registers.insert(*source);
            }
        }
        // With one-byte registers, `ah` and `al` would look the same.
        (_, [.., left @ Operand::Register(_, 4..), right]) if left == right && operands.mask.is_none() => {
            apply_same_source_idiom(mnemonic, &mut decoded);
        }
        // Gathers and scatters clear their mask register.
        (_, all) if decoded.address.is_some_and(|address| address.index.is_some_and(RegisterId::is_vector)) => {
            let vector_mask = if let [_, _, Operand::Register(mask, _)] = all { Some(*mask) } else { None };
            decoded.written_registers.extend(operands.mask.or(vector_mask));
        }
        _ => {}
    }
    set_element_layout(mnemonic, operands, &mut decoded);
    Some(decoded)
}

/// Applies dependency-breaking idioms: with identical source registers, these results do not depend on the source.
fn apply_same_source_idiom(mnemonic: &str, decoded: &mut DecodedInstruction) {
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    if name == "sub" || starts_with_any(name, &["xor", "pxor", "kxor", "psub", "pcmpgt", "pandn", "andnp"]) {
        (decoded.class, decoded.read_registers) = (OperationClass::Nop, RegisterSet::default());
    } else if starts_with_any(name, &["pcmpeq", "kxnor"]) {
        decoded.read_registers = RegisterSet::default();
    } else if name == "sbb" {
        decoded.read_registers = RegisterSet::from_iter([RegisterId::FLAGS]);
    }
}

pub fn describe_control(mnemonic: &str, target: Option<u64>, operands: &Operands) -> Option<DecodedInstruction> {
    let build_transfer = |flow| DecodedInstruction {
        control_flow: flow,
        ..apply_form(Form::new(OperationClass::Alu, OperandAccess::Read), operands)
    };
    let build_branch = |reads: &[RegisterId]| {
        Some(DecodedInstruction {
            read_registers: reads.iter().copied().collect(),
            ..build_transfer(ControlFlow::Branch(target?))
        })
    };
    match mnemonic {
        "jmp" => Some(build_transfer(target.map_or(ControlFlow::IndirectJump, ControlFlow::Jump))),
        "call" => Some(add_stack_push(build_transfer(target.map_or(ControlFlow::IndirectCall, ControlFlow::Call)))),
        "ret" | "retf" | "iretq" => Some(add_stack_pop(build_transfer(ControlFlow::Return), RSP)),
        "ud0" | "ud1" | "ud2" | "int3" | "hlt" => {
            Some(DecodedInstruction { control_flow: ControlFlow::Trap, ..DecodedInstruction::default() })
        }
        "jrcxz" | "jecxz" => build_branch(&[RCX]),
        "loop" | "loope" | "loopne" => {
            let reads: &[RegisterId] = if mnemonic == "loop" { &[RCX] } else { &[RCX, RegisterId::FLAGS] };
            Some(DecodedInstruction { written_registers: RegisterSet::from_iter([RCX]), ..build_branch(reads)? })
        }
        _ if mnemonic.starts_with('j') => build_branch(&[RegisterId::FLAGS]),
        _ => None,
    }
}

/// Instructions that use the stack, and `lea`, whose memory operand is only arithmetic.
fn describe_stack(mnemonic: &str, operands: &Operands) -> Option<DecodedInstruction> {
    let build_move = |first| Form::new(OperationClass::Move, first);
    Some(match mnemonic {
        "push" => add_stack_push(apply_form(build_move(OperandAccess::Read), operands)),
        "pushf" | "pushfq" => add_stack_push(apply_form(build_move(OperandAccess::Read).with_flags_read(), operands)),
        "pop" => add_stack_pop(apply_form(build_move(OperandAccess::Written), operands), RSP),
        "popf" | "popfq" => {
            add_stack_pop(apply_form(build_move(OperandAccess::Read).with_flags_written(), operands), RSP)
        }
        "leave" => add_stack_pop(apply_form(build_move(OperandAccess::Read).with_writes([RBP]), operands), RBP),
        "lea" => {
            let decoded = apply_form(Form::new(OperationClass::Alu, OperandAccess::Written), operands);
            DecodedInstruction {
                loads: false,
                address: None,
                access_size: 0,
                read_registers: decoded.read_registers | decoded.address?.registers(),
                ..decoded
            }
        }
        _ => return None,
    })
}

/// `DecodedInstruction` holds one address. An explicit memory operand takes priority because it is the likelier cache miss, so
/// `call [rax]` is only a load.
fn add_stack_push(decoded: DecodedInstruction) -> DecodedInstruction {
    let address = decoded.address.or(Some(Address::from_base_offset(RSP, -8)));
    DecodedInstruction {
        stores: decoded.address.is_none(),
        address,
        access_size: STACK_SLOT_SIZE,
        writeback_registers: RegisterSet::from_iter([RSP]),
        ..decoded
    }
}

fn add_stack_pop(decoded: DecodedInstruction, stack_top: RegisterId) -> DecodedInstruction {
    let address = decoded.address.or(Some(Address::from_base_offset(stack_top, 0)));
    DecodedInstruction {
        loads: decoded.address.is_none(),
        address,
        access_size: STACK_SLOT_SIZE,
        writeback_registers: RegisterSet::from_iter([RSP]),
        ..decoded
    }
}

fn describe_string(mnemonic: &str, has_rep_prefix: bool, operands: &Operands) -> Option<DecodedInstruction> {
    let (name, size) = mnemonic.split_at_checked(4)?;
    if !matches!(size, "" | "b" | "w" | "d" | "q") || operands.has_register(RegisterId::is_vector) {
        return None;
    }
    let (pointers, reads, writes): (&[RegisterId], &[RegisterId], &[RegisterId]) = match name {
        "movs" => (&[RSI, RDI], &[RDI], &[]),
        "cmps" => (&[RSI, RDI], &[RDI], &[RegisterId::FLAGS]),
        "stos" => (&[RDI], &[RAX], &[]),
        "scas" => (&[RDI], &[RAX], &[RegisterId::FLAGS]),
        "lods" => (&[RSI], &[], &[RAX]),
        _ => return None,
    };
    let with_count =
        |registers: &[RegisterId]| registers.iter().copied().chain(has_rep_prefix.then_some(RCX)).collect();
    Some(DecodedInstruction {
        class: if has_rep_prefix { OperationClass::Block } else { OperationClass::Move },
        loads: name != "stos",
        stores: matches!(name, "movs" | "stos"),
        address: Some(Address::from_base_offset(pointers[0], 0)),
        read_registers: with_count(reads),
        written_registers: with_count(writes),
        writeback_registers: pointers.iter().copied().collect(),
        access_size: operands.memory_size,
        ..DecodedInstruction::default()
    })
}

/// Sets `element_size` and `is_packed`. The mnemonic of floating-point arithmetic ends in `s` for scalar or `p` for
/// packed, then the precision.
fn set_element_layout(mnemonic: &str, operands: &Operands, decoded: &mut DecodedInstruction) {
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    let float_suffix = name.as_bytes().last_chunk().filter(|_| !starts_with_any(name, &["p", "sha", "aes"]));
    decoded.element_size = match (decoded.class, float_suffix) {
        (OperationClass::Div, _) => operands.first_size(),
        (class, _) if !class.is_float_arithmetic() => 0,
        _ if decoded.read_registers.contains(ST) => 10,
        (_, Some([b's' | b'p', b'h'])) => 2,
        (_, Some([b's' | b'p', b's'])) => 4,
        (_, Some([b's' | b'p', b'd'])) => 8,
        _ => 0,
    };
    let is_scalar = matches!(float_suffix, Some([b's', b's' | b'd' | b'h']));
    decoded.is_packed = operands.has_register(RegisterId::is_vector)
        && match decoded.class {
            OperationClass::Nop => false,
            OperationClass::Move => decoded.access_size >= 16,
            _ => !is_scalar && !operands.has_register(RegisterId::is_general),
        };
}
