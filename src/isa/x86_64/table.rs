//! Operand forms of x86-64 mnemonics, except branch, stack and string instructions.

use super::operand::{Operand, Operands, RAX, RBX, RCX, RDI, RDX, RSI, ST, XMM0};
use crate::isa::OperationClass::*;
use crate::isa::form::{Form, OperandAccess, read_first, update_first, write_first};
use crate::isa::syntax::starts_with_any;
use crate::isa::{OperationClass, RegisterId};

pub fn lookup_form(mnemonic: &str, operands: &Operands) -> Option<Form> {
    let is_vector =
        operands.has_register(RegisterId::is_vector) || starts_with_any(mnemonic, &["cvt", "vcvt", "vfpclass"]);
    if is_vector {
        return Some(lookup_vector_form(mnemonic, operands));
    }
    lookup_integer_form(mnemonic, operands).or_else(|| lookup_system_form(mnemonic)).or_else(|| {
        match mnemonic.as_bytes().first()? {
            b'k' if operands.has_register(RegisterId::is_mask) => Some(lookup_mask_form(mnemonic, operands)),
            b'f' if mnemonic != "fwait" => Some(lookup_x87_form(mnemonic)),
            _ => None,
        }
    })
}

fn lookup_integer_form(mnemonic: &str, operands: &Operands) -> Option<Form> {
    let has_memory_operand = || operands.find_address().is_some();
    Some(match mnemonic {
        "mov" | "movabs" => match operands.as_slice() {
            [Operand::Register(..), Operand::Immediate(_)] | [Operand::Register(_, 1 | 2), _] => write_first(Alu),
            _ => write_first(Move),
        },
        "add" | "sub" | "and" | "or" | "xor" | "inc" | "dec" | "neg" => update_first(Alu).with_flags_written(),
        "cmp" | "test" | "bt" => read_first(Alu).with_flags_written(),
        "movzx" | "movsx" | "movsxd" | "movnti" | "movdiri" => {
            write_first(if has_memory_operand() { Move } else { Alu })
        }
        "shl" | "sal" | "shr" | "sar" | "rol" | "ror" | "bts" | "btr" | "btc" => update_first(Alu).with_flags_written(),
        "adc" | "sbb" | "adcx" | "adox" | "rcl" | "rcr" => update_first(Alu).with_flags_read().with_flags_written(),
        "not" | "bswap" => update_first(Alu),
        "shlx" | "shrx" | "sarx" | "rorx" | "movbe" => write_first(Alu),
        "andn" | "bextr" | "blsi" | "blsmsk" | "blsr" | "bzhi" => write_first(Alu).with_flags_written(),
        "popcnt" | "lzcnt" | "tzcnt" => write_first(Mul).with_flags_written(),
        // A zero source leaves the destination of a bit scan as it was.
        "bsf" | "bsr" | "shld" | "shrd" => update_first(Mul).with_flags_written(),
        "pdep" | "pext" => write_first(Mul),
        "crc32" => update_first(Mul),
        "imul" if operands.as_slice().len() == 3 => write_first(Mul).with_flags_written(),
        "imul" if operands.as_slice().len() == 2 => update_first(Mul).with_flags_written(),
        "imul" | "mul" if operands.first_size() == 1 => {
            read_first(Mul).with_reads([RAX]).with_writes([RAX]).with_flags_written()
        }
        "imul" | "mul" => read_first(Mul).with_reads([RAX]).with_writes([RAX, RDX]).with_flags_written(),
        "mulx" => write_first(Mul).with_reads([RDX]),
        "idiv" | "div" if operands.first_size() == 1 => {
            read_first(Div).with_reads([RAX]).with_writes([RAX]).with_flags_written()
        }
        "idiv" | "div" => read_first(Div).with_reads([RAX, RDX]).with_writes([RAX, RDX]).with_flags_written(),
        "cbw" | "cwde" | "cdqe" => read_first(Alu).with_reads([RAX]).with_writes([RAX]),
        "cdq" | "cqo" => read_first(Alu).with_reads([RAX]).with_writes([RDX]),
        "cwd" => read_first(Alu).with_reads([RAX, RDX]).with_writes([RDX]),
        "xchg" => update_first(if has_memory_operand() { Atomic } else { Alu }),
        "xadd" => update_first(Alu).with_flags_written(),
        "cmpxchg" => update_first(Alu).with_reads([RAX]).with_writes([RAX]).with_flags_written(),
        "cmpxchg8b" | "cmpxchg16b" => {
            update_first(Alu).with_reads([RAX, RBX, RCX, RDX]).with_writes([RAX, RDX]).with_flags_written()
        }
        "clc" | "stc" => read_first(Alu).with_flags_written(),
        "cmc" => read_first(Alu).with_flags_read().with_flags_written(),
        "lahf" => read_first(Alu).with_flags_read().with_reads([RAX]).with_writes([RAX]),
        "sahf" => read_first(Alu).with_reads([RAX]).with_flags_written(),
        _ if mnemonic.starts_with("cmov") => update_first(Alu).with_flags_read(),
        _ if mnemonic.starts_with("set") && operands.as_slice().len() == 1 => write_first(Alu).with_flags_read(),
        _ => return None,
    })
}

fn lookup_system_form(mnemonic: &str) -> Option<Form> {
    Some(match mnemonic {
        "pause" | "tpause" | "umwait" | "mwait" | "mwaitx" => read_first(Spin),
        "mfence" | "sfence" | "xbegin" | "xend" => read_first(Fence),
        "syscall" | "sysenter" | "int" => read_first(SystemCall)
            .with_reads([RAX, RDI, RSI, RDX, RegisterId(10), RegisterId(8), RegisterId(9)])
            .with_writes([RAX, RCX, RegisterId(11)]),
        "cpuid" => read_first(Serializing).with_reads([RAX, RCX]).with_writes([RAX, RBX, RCX, RDX]),
        "rdtsc" => read_first(Serializing).with_writes([RAX, RDX]),
        "rdtscp" => read_first(Serializing).with_writes([RAX, RCX, RDX]),
        "xgetbv" | "rdpmc" | "rdpkru" | "rdpru" => read_first(Serializing).with_reads([RCX]).with_writes([RAX, RDX]),
        "wrpkru" => read_first(Serializing).with_reads([RAX, RCX, RDX]),
        "rdrand" | "rdseed" | "lsl" => write_first(Serializing).with_flags_written(),
        "xtest" => read_first(Serializing).with_flags_written(),
        "rdpid" | "rdfsbase" | "rdgsbase" | "stmxcsr" | "vstmxcsr" | "fxsave" | "fxsave64" => write_first(Serializing),
        "lfence" | "serialize" | "wrfsbase" | "wrgsbase" | "ldmxcsr" | "vldmxcsr" | "fxrstor" | "fxrstor64"
        | "clflush" | "clflushopt" | "clwb" => read_first(Serializing),
        _ if mnemonic.starts_with("xsave") => write_first(Serializing).with_reads([RAX, RDX]),
        _ if mnemonic.starts_with("xrstor") => read_first(Serializing).with_reads([RAX, RDX]),
        _ => return None,
    })
}

fn lookup_mask_form(mnemonic: &str, operands: &Operands) -> Form {
    if starts_with_any(mnemonic, &["kortest", "ktest"]) {
        read_first(Convert).with_flags_written()
    } else if operands.find_address().is_some() {
        write_first(Move)
    } else {
        write_first(if operands.has_register(RegisterId::is_general) { Convert } else { Vector })
    }
}

/// The x87 stack is modelled as one register, so a dependency chain ends at the next load.
fn lookup_x87_form(mnemonic: &str) -> Form {
    let name = mnemonic.trim_start_matches(['f', 'n', 'i']);
    let has_prefix = |prefixes: &[&str]| starts_with_any(name, prefixes);
    let arithmetic = |op| read_first(op).with_reads([ST]).with_writes([ST]);
    match name {
        _ if has_prefix(&["st", "save", "bstp"]) => write_first(Move).with_reads([ST]),
        _ if has_prefix(&["ld", "bld"]) => read_first(Move).with_writes([ST]),
        _ if has_prefix(&["comi", "ucomi", "compi", "ucompi"]) => {
            read_first(FloatAdd).with_reads([ST]).with_flags_written()
        }
        _ if has_prefix(&["cmov"]) => arithmetic(FloatAdd).with_flags_read(),
        _ if has_prefix(&["add", "sub", "com", "ucom", "abs", "chs"]) => arithmetic(FloatAdd),
        _ if has_prefix(&["mul"]) => arithmetic(FloatMul),
        "xch" => arithmetic(Move),
        _ => arithmetic(FloatDiv),
    }
}

fn lookup_vector_form(mnemonic: &str, operands: &Operands) -> Form {
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    let is_legacy = name.len() == mnemonic.len();
    let has_prefix = |prefixes: &[&str]| starts_with_any(name, prefixes);
    let op = classify_vector_operation(name, operands);
    if has_prefix(&["comis", "ucomis", "ptest", "testp"]) && !operands.has_register(RegisterId::is_mask) {
        return read_first(op).with_flags_written();
    }
    if has_prefix(&["pcmpistr", "pcmpestr"]) {
        let form = read_first(Mul)
            .with_writes([if name.as_bytes().get(8) == Some(&b'm') { XMM0 } else { RCX }])
            .with_flags_written();
        return if has_prefix(&["pcmpe"]) { form.with_reads([RAX, RDX]) } else { form };
    }
    if has_prefix(&["maskmovdqu", "maskmovq"]) {
        return read_first(Vector).with_reads([RDI]);
    }
    let is_updated = match operands.as_slice() {
        [Operand::Register(first, _), ..] if !first.is_vector() => false,
        [Operand::Register(..), ..] if is_legacy => !overwrites_destination(name, operands),
        [Operand::Register(..), ..] => {
            is_accumulating(name, operands)
                || operands.mask.is_some() && !operands.is_zeroing && !name.contains("blendm")
        }
        _ => false,
    };
    let form = Form::new(op, if is_updated { OperandAccess::Updated } else { OperandAccess::Written });
    if is_legacy && has_prefix(&["blendv", "pblendv", "sha256rnds2"]) { form.with_reads([XMM0]) } else { form }
}

/// Whether a two-operand SSE instruction replaces all of its destination. The rest combine with it or merge into it.
fn overwrites_destination(name: &str, operands: &Operands) -> bool {
    match name {
        "movss" | "movsd" => operands.find_address().is_some(),
        "movlps" | "movlpd" | "movhps" | "movhpd" | "movlhps" | "movhlps" | "cvtpi2ps" => false,
        "pshufd" | "pshufw" | "pshuflw" | "pshufhw" | "lddqu" | "phminposuw" | "aesimc" | "aeskeygenassist" => true,
        _ => starts_with_any(
            name,
            &["mov", "pmov", "pabs", "cvtp", "cvttp", "cvtdq", "sqrtp", "rsqrtp", "rcpp", "roundp"],
        ),
    }
}

/// Whether an AVX instruction's destination is also a source.
fn is_accumulating(name: &str, operands: &Operands) -> bool {
    // AMD's four-operand multiply-add has a separate addend.
    is_multiply_add(name) && operands.as_slice().len() == 3
        || starts_with_any(
            name,
            &[
                "pdp", "dpbf", "pternlog", "permi2", "permt2", "pmadd52", "pshldv", "pshrdv", "fixupimm", "gather",
                "pgather",
            ],
        )
}

fn is_multiply_add(name: &str) -> bool {
    starts_with_any(name, &["fmadd", "fmsub", "fnm", "fcmadd"])
}

fn classify_vector_operation(name: &str, operands: &Operands) -> OperationClass {
    let has_prefix = |prefixes: &[&str]| starts_with_any(name, prefixes);
    let has_memory_operand = operands.find_address().is_some();
    if has_prefix(&["cvt", "round", "rndscale"]) || operands.has_register(RegisterId::is_general) {
        Convert
    } else if has_prefix(&["mova", "movu", "movdq", "movnt", "lddqu"])
        || has_memory_operand && has_prefix(&["movs", "movd", "movq", "movw", "broadcast", "pbroadcast"])
    {
        Move
    } else if has_prefix(&["add", "sub", "min", "max", "cmp", "comi", "ucomi", "hadd", "hsub", "range", "reduce"]) {
        FloatAdd
    } else if has_prefix(&["div", "sqrt"]) {
        FloatDiv
    } else if is_multiply_add(name) {
        FloatMulAdd
    } else if has_prefix(&[
        "mul", "pmul", "pmadd", "pdp", "dp", "psad", "pclmul", "aes", "sha", "gf2p8", "rcp", "rsqrt", "scalef",
    ]) {
        FloatMul
    } else if operands.has_register(RegisterId::is_mask) {
        Convert
    } else {
        Vector
    }
}
