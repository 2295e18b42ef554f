//! Operand forms of AArch64 mnemonics, except branches, loads and stores.

use super::operand::{LR, Operands, SP};
use crate::isa::OperationClass::*;
use crate::isa::form::{Form, OperandAccess, read_first, update_first, write_first};
use crate::isa::syntax::starts_with_any;
use crate::isa::{OperationClass, RegisterId, RegisterSet};

pub fn lookup_form(mnemonic: &str, operands: &Operands) -> Option<Form> {
    if operands.has_register(|register| !register.is_general()) {
        Some(lookup_vector_form(mnemonic, operands))
    } else {
        lookup_integer_form(mnemonic, operands).or_else(|| lookup_system_form(mnemonic))
    }
}

fn lookup_integer_form(mnemonic: &str, operands: &Operands) -> Option<Form> {
    let has_prefix = |prefixes: &[&str]| starts_with_any(mnemonic, prefixes);
    Some(match mnemonic {
        "mov" if operands.collect_registers([1]) != RegisterSet::default() => write_first(Move),
        "mov" | "movz" | "movn" | "add" | "sub" | "neg" | "and" | "orr" | "orn" | "eor" | "eon" | "bic" | "mvn"
        | "lsl" | "lsr" | "asr" | "ror" | "lslv" | "lsrv" | "asrv" | "rorv" | "extr" | "clz" | "cls" | "ctz"
        | "cnt" | "rbit" | "abs" | "smax" | "smin" | "umax" | "umin" | "adr" | "adrp" => write_first(Alu),
        "cmp" | "cmn" | "tst" | "cmpp" | "setf8" | "setf16" | "rmif" => read_first(Alu).with_flags_written(),
        "adds" | "subs" | "ands" | "bics" | "negs" | "subps" => write_first(Alu).with_flags_written(),
        "csel" | "csinc" | "csinv" | "csneg" | "cset" | "csetm" | "cinc" | "cinv" | "cneg" | "adc" | "sbc" | "ngc" => {
            write_first(Alu).with_flags_read()
        }
        "adcs" | "sbcs" | "ngcs" => write_first(Alu).with_flags_read().with_flags_written(),
        "ccmp" | "ccmn" | "cfinv" | "ctermeq" | "ctermne" => read_first(Alu).with_flags_read().with_flags_written(),
        "movk" | "bfi" | "bfc" | "bfm" | "bfxil" => update_first(Alu),
        "sdiv" | "udiv" => write_first(Div),
        "addvl" | "addpl" | "rdvl" | "rdsvl" | "addg" | "subg" | "subp" | "irg" | "gmi" => write_first(Alu),
        "cntb" | "cnth" | "cntw" | "cntd" => write_first(Alu),
        "paciasp" | "pacibsp" | "autiasp" | "autibsp" => read_first(Mul).with_reads([LR, SP]).with_writes([LR]),
        "paciaz" | "pacibz" | "autiaz" | "autibz" | "xpaclri" => read_first(Mul).with_reads([LR]).with_writes([LR]),
        "pacga" => write_first(Mul),
        _ if mnemonic.ends_with("1716") => {
            read_first(Mul).with_reads([RegisterId(16), RegisterId(17)]).with_writes([RegisterId(17)])
        }
        _ if has_prefix(&["ubf", "sbf", "uxt", "sxt", "rev"]) => write_first(Alu),
        _ if has_prefix(&["mul", "madd", "msub", "mneg", "smul", "umul", "smadd", "umadd", "smsub", "umsub"]) => {
            write_first(Mul)
        }
        _ if has_prefix(&["smneg", "umneg", "crc32"]) => write_first(Mul),
        _ if has_prefix(&["pac", "aut", "xpac"]) => update_first(Mul),
        _ if has_prefix(SVE_INCREMENT_PREFIXES) => update_first(Alu),
        _ => return None,
    })
}

/// SVE instructions that increment or decrement by an element count.
const SVE_INCREMENT_PREFIXES: &[&str] = &["inc", "dec", "sqinc", "uqinc", "sqdec", "uqdec"];

fn lookup_system_form(mnemonic: &str) -> Option<Form> {
    Some(match mnemonic {
        // Spin loops use `isb` as their pause, since `yield` takes no time on most cores.
        "yield" | "wfe" | "wfet" | "isb" => read_first(Spin),
        "dmb" | "dsb" => read_first(Fence),
        "clrex" => read_first(Alu),
        "svc" => read_first(SystemCall).with_reads([0, 1, 2, 3, 4, 5, 8].map(RegisterId)).with_writes([RegisterId(0)]),
        "mrs" => write_first(Serializing),
        "msr" | "sys" | "dc" | "ic" | "sb" | "wfi" | "smstart" | "smstop" => read_first(Serializing),
        _ => return None,
    })
}

fn lookup_vector_form(mnemonic: &str, operands: &Operands) -> Form {
    let has_prefix = |prefixes: &[&str]| starts_with_any(mnemonic, prefixes);
    let op = classify_vector_operation(mnemonic, operands);
    match mnemonic {
        "fcmp" | "fcmpe" | "ptest" => return read_first(op).with_flags_written(),
        "fccmp" | "fccmpe" => return read_first(op).with_flags_read().with_flags_written(),
        "fcsel" => return write_first(op).with_flags_read(),
        "wrffr" => return read_first(op),
        _ => {}
    }
    let merges = operands.is_merging || operands.as_slice().first().is_some_and(|first| first.is_lane);
    let form = Form::new(
        op,
        if merges || is_accumulating(mnemonic, operands) { OperandAccess::Updated } else { OperandAccess::Written },
    );
    let sets_flags = operands.has_first_register(RegisterId::is_mask)
        && (mnemonic.ends_with('s') || has_prefix(&["while", "cmp", "match", "nmatch", "pfirst", "pnext"]));
    if sets_flags { form.with_flags_written() } else { form }
}

/// Whether the destination is also an implicit source.
fn is_accumulating(mnemonic: &str, operands: &Operands) -> bool {
    match mnemonic {
        "bsl" | "bit" | "bif" | "tbx" | "sli" | "sri" | "ins" | "insr" | "aese" | "aesd" | "suqadd" | "usqadd" => true,
        "orr" | "bic" => operands.collect_registers(1..) == RegisterSet::default(),
        "sha1h" | "sm4ekey" | "trn2" => false,
        _ => {
            ["mla", "mls", "dot", "sra", "aba", "adalp", "mop"].iter().any(|part| mnemonic.contains(part))
                || starts_with_any(mnemonic, &["sha1", "sha256", "sha512", "sm3t", "sm3p", "sm4e"])
                || starts_with_any(mnemonic, SVE_INCREMENT_PREFIXES)
                // Narrowing into the upper half, or into the odd elements.
                || mnemonic.ends_with("n2")
                || mnemonic.ends_with("nt") && !mnemonic.ends_with("cnt")
        }
    }
}

fn classify_vector_operation(mnemonic: &str, operands: &Operands) -> OperationClass {
    let has_prefix = |prefixes: &[&str]| starts_with_any(mnemonic, prefixes);
    if has_prefix(&["while"]) {
        Alu
    } else if mnemonic.contains("cvt") || has_prefix(&["frint"]) || operands.has_register(RegisterId::is_general) {
        Convert
    } else if has_prefix(&["fdiv", "fsqrt", "sdiv", "udiv"]) {
        FloatDiv
    } else if has_prefix(&["fmla", "fmls", "fmad", "fms", "fnmad", "fnms", "fnml"]) {
        FloatMulAdd
    } else if ["mul", "mla", "mls", "mad", "dot"].iter().any(|part| mnemonic.contains(part))
        || has_prefix(&["msb", "frecp", "frsqrt", "aes", "sha1", "sha2", "sha5", "sm3", "sm4"])
    {
        FloatMul
    } else if matches!(mnemonic, "mov" | "fmov" | "movprfx")
        && matches!(operands.as_slice(), [destination, source] if !destination.is_lane && !source.is_lane && source.registers != RegisterSet::default())
    {
        Move
    } else if has_prefix(&["f"]) && !has_prefix(&["fmov", "fabs", "fneg", "fcsel", "fdup"]) {
        FloatAdd
    } else {
        Vector
    }
}
