//! Decodes x86-64 bytes with iced-x86, without formatting them.

use std::cell::RefCell;
use std::sync::LazyLock;

use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use smallvec::SmallVec;

use super::operand::{Operand, Operands, ST};
use super::semantics::{self, Opcode};
use crate::isa::{Address, DecodedInstruction, OperationClass, RegisterId, RegisterSet};

/// The tables' name of each `Mnemonic`.
static MNEMONIC_NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| Mnemonic::values().map(|mnemonic| format!("{mnemonic:?}").to_ascii_lowercase()).collect());

thread_local! {
    static INFO_FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

pub fn decode_bytes(bytes: &[u8], address: u64) -> Option<DecodedInstruction> {
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    if instruction.is_invalid() {
        return None;
    }
    let opcode = Opcode {
        mnemonic: &MNEMONIC_NAMES[instruction.mnemonic() as usize],
        has_lock_prefix: instruction.has_lock_prefix(),
        has_rep_prefix: instruction.has_rep_prefix() || instruction.has_repne_prefix(),
    };
    let target = (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target());
    let operands = convert_operands(&instruction);
    let decoded = semantics::describe_instruction(opcode, &operands, target, |decoded| {
        replace_accesses(&instruction, &operands, decoded)
    });
    Some(DecodedInstruction { length: instruction.len() as u8, ..decoded })
}

pub fn convert_operands(instruction: &Instruction) -> Operands {
    let mut operands = Operands::default();
    for index in 0..instruction.op_count() {
        operands.push(match instruction.op_kind(index) {
            OpKind::Register => {
                let register = instruction.op_register(index);
                convert_register(register).map_or(Operand::Other, |id| Operand::Register(id, register.size() as u8))
            }
            OpKind::Memory => Operand::Memory(convert_address(instruction)),
            _ => instruction.try_immediate(index).map_or(Operand::Other, |value| Operand::Immediate(value as i64)),
        });
    }
    operands.memory_size = instruction.memory_size().size().try_into().unwrap_or(0);
    operands.mask = convert_register(instruction.op_mask());
    operands.is_zeroing = instruction.zeroing_masking();
    operands
}

fn convert_address(instruction: &Instruction) -> Address {
    Address {
        base: convert_register(instruction.memory_base()),
        index: convert_register(instruction.memory_index()),
        scale: instruction.memory_index_scale() as u8,
        // For a `rip` base this is the absolute address.
        offset: instruction.memory_displacement64() as i64,
    }
}

fn convert_register(register: Register) -> Option<RegisterId> {
    let number = register.full_register().number() as u8;
    match register {
        _ if register.is_gpr() => Some(RegisterId(number)),
        _ if register.is_vector_register() => Some(RegisterId(RegisterId::VECTOR + number)),
        _ if register.is_mm() => Some(RegisterId(RegisterId::VECTOR + 24 + number)),
        _ if register.is_k() => Some(RegisterId(RegisterId::MASK + number)),
        _ => register.is_st().then_some(ST),
    }
}

/// Replaces the registers and memory accesses of `decoded`, which the mnemonic table derived, with those of iced-x86.
/// The table's stay where iced-x86 has none or they are not dependencies: hints, system instructions and the x87 stack.
fn replace_accesses(instruction: &Instruction, operands: &Operands, decoded: &mut DecodedInstruction) {
    use OperationClass::{Fence, Nop, Serializing, Spin, SystemCall};
    let is_x87 = (decoded.read_registers | decoded.written_registers).contains(ST);
    if is_x87 || matches!(decoded.class, Nop | Fence | Spin | Serializing | SystemCall) {
        return;
    }
    let (mut reads, mut writes) = (SmallVec::<[RegisterId; 16]>::new(), RegisterSet::default());
    INFO_FACTORY.with_borrow_mut(|factory| {
        let info = factory.info(instruction);
        for used in info.used_registers() {
            let register = convert_register(used.register());
            // Writing one or two bytes keeps the rest of the register.
            reads.extend(register.filter(|_| used.access() != OpAccess::Write || used.register().size() < 4));
            writes.extend(register.filter(|_| is_write(used.access())));
        }
        let accesses = || info.used_memory().iter().map(|used| used.access());
        decoded.loads = accesses().any(|access| !matches!(access, OpAccess::Write | OpAccess::CondWrite));
        decoded.stores = accesses().any(is_write);
        decoded.address = info.used_memory().first().map(|used| {
            let base = convert_register(used.base());
            operands.find_address().unwrap_or(Address { base, scale: 1, ..Address::default() })
        });
    });
    // iced-x86 lists a register once for each use, and an address register is not a source.
    for register in decoded.address.iter().flat_map(|address| [address.base, address.index]).flatten() {
        if let Some(index) = reads.iter().position(|&read| read == register) {
            reads.swap_remove(index);
        }
    }
    reads.extend((instruction.rflags_read() != 0).then_some(RegisterId::FLAGS));
    writes.extend((instruction.rflags_modified() != 0).then_some(RegisterId::FLAGS));
    (decoded.read_registers, decoded.written_registers) = (reads.into_iter().collect(), writes);
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}
