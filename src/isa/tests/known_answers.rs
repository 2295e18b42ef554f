//! Expected effects from the architecture manuals.

use crate::isa::{ControlFlow, DecodedInstruction, Instruction, Isa, OperationClass, RegisterSet};

/// Formats `class reads -> writes`, followed by any memory access, writeback and control flow.
fn format_effects(isa: Isa, text: &str) -> String {
    let DecodedInstruction {
        control_flow: flow,
        class: op,
        loads,
        stores,
        address,
        read_registers: reads,
        written_registers: writes,
        writeback_registers: steps,
        ..
    } = isa.parse_text(text);
    let format_registers =
        |set: RegisterSet| set.iter().map(|register| format!(" {}", isa.format_register(register))).collect::<String>();
    let mut description = format!("{op:?}{} ->{}", format_registers(reads), format_registers(writes));
    if let Some(address) = address {
        let [base, index] =
            [address.base, address.index].map(|slot| slot.map_or("_".into(), |register| isa.format_register(register)));
        let access = [if loads { "load" } else { "" }, if stores { "store" } else { "" }].concat();
        description += &format!(" {access} {base}+{index}*{}{:+}", address.scale, address.offset);
    }
    if steps != RegisterSet::default() {
        description += &format!(" writeback{}", format_registers(steps));
    }
    if flow != ControlFlow::FallThrough {
        description += &format!(" {flow:x?}");
    }
    description
}

fn assert_effects(isa: Isa, table: &str) {
    let rows = table.trim().lines().map(|line| line.split_once('|').unwrap());
    let results = rows.map(|(text, expected)| (text.trim(), format_effects(isa, text.trim()), expected.trim()));
    assert_eq!(results.filter(|(_, actual, expected)| actual != expected).collect::<Vec<_>>(), []);
}

#[test]
fn x86_64_effects_match_manual() {
    assert_effects(
        Isa::X86_64,
        "
        xor eax, eax                                  | Nop -> rax flags
        xor al, ah                                    | Alu rax -> rax flags
        vpxor xmm0, xmm1, xmm1                        | Nop -> xmm0
        sbb eax, eax                                  | Alu flags -> rax flags
        sete al                                       | Alu rax flags -> rax
        cmovl rax, qword ptr [rdi + 8*rsi - 0x10]     | Alu rax flags -> rax load rdi+rsi*8-16
        add    DWORD PTR [rax*4+0x601040],ecx         | Alu rcx -> flags loadstore _+rax*4+6295616
        mov    rax,QWORD PTR fs:0x28                  | Move -> rax load _+_*1+40
        mov    eax,DWORD PTR [rip+0x2e]  # 4010 <a,b> | Move -> rax load _+_*1+16400
        lea rax, [rdi + rsi]                          | Alu rsi rdi -> rax
        data16 cs nop WORD PTR [rax+rax*1+0x0]        | Nop ->
        prefetcht0 byte ptr [rdi]                     | Nop ->
        div rcx                                       | Div rax rcx rdx -> rax rdx flags
        mulx rax, rbx, rcx                            | Mul rcx rdx -> rax rbx
        cvtsi2sd xmm0, rax                            | Convert rax xmm0 -> xmm0
        movsd xmm0, qword ptr [rdi]                   | Move -> xmm0 load rdi+_*1+0
        sqrtsd xmm0, xmm1                             | FloatDiv xmm0 xmm1 -> xmm0
        vfmadd231ps zmm0, zmm1, dword ptr [rax]{1to16}| FloatMulAdd xmm0 xmm1 -> xmm0 load rax+_*1+0
        vaddps zmm0{k1},zmm1,DWORD BCST [rax]         | FloatAdd xmm0 xmm1 k1 -> xmm0 load rax+_*1+0
        vaddps zmm0 {k1} {z}, zmm1, zmm2, {rn-sae}    | FloatAdd xmm1 xmm2 k1 -> xmm0
        vpgatherdd ymm0, dword ptr [rdi + 4*ymm1], ymm2 | Vector xmm0 xmm2 -> xmm0 xmm2 load rdi+xmm1*4+0
        lock xadd dword ptr [rdi], eax                | Atomic rax -> rax flags loadstore rdi+_*1+0
        rep stos QWORD PTR es:[rdi],rax               | Block rax rcx -> rcx store rdi+_*1+0 writeback rdi
        push rbx                                      | Move rbx -> store rsp+_*1-8 writeback rsp
        repz ret                                      | Alu -> load rsp+_*1+0 writeback rsp Return
        call   1110 <a[b]:c>                          | Alu -> store rsp+_*1-8 writeback rsp Call(1110)
        call qword ptr [rax + 0x8]                    | Alu -> load rax+_*1+8 writeback rsp IndirectCall
        notrack jmp rax                               | Alu rax -> IndirectJump
        jne 0x1141 <fork+0x21>                        | Alu flags -> Branch(1141)
        .byte 0x06                                    | Nop ->
        ",
    );
}

#[test]
fn aarch64_effects_match_manual() {
    assert_effects(
        Isa::Aarch64,
        "
        cmp x21, x22                              | Alu x21 x22 -> flags
        ccmp w0, #0x0, #0x4, ne                   | Alu x0 flags -> flags
        csel x0, x1, xzr, lo  // lo = ul, last    | Alu x1 flags -> x0
        movk x0, #0x1234, lsl #16                 | Alu x0 -> x0
        lsl x0, x1, #3                            | Alu x1 -> x0
        madd x0, x1, x2, x3                       | Mul x1 x2 x3 -> x0
        adrp x0, b0 <table>                       | Alu -> x0
        ldr x0, [x1, w2, sxtw #3]                 | Move -> x0 load x1+x2*8+0
        ldr d0, d8 <pi>                           | Move -> v0 load _+_*1+216
        ldrb w4, [x21], #0x1                      | Move -> x4 load x21+_*1+0 writeback x21
        stp x29, x30, [sp, #-32]!                 | Move x29 x30 -> store sp+_*1-32 writeback sp
        ldpsw x0, x1, [x2]                        | Move -> x0 x1 load x2+_*1+0
        ld1 {v30.4s-v1.4s}, [x0], x2              | Move x2 -> v0 v1 v30 v31 load x0+_*1+0 writeback x0
        ld1 { v0.s }[1], [x0]                     | Move v0 -> v0 load x0+_*1+0
        ld1w { z0.s }, p0/z, [x0, x1, lsl #2]     | Move p0 -> v0 load x0+x1*4+0
        st1d {z1.d}, p1, [x0, #2, mul vl]         | Move v1 p1 -> store x0+_*1+32
        prfm pldl1keep, [x0, #64]                 | Nop ->
        ldaddal w0, w1, [x2]                      | Atomic x0 -> x1 loadstore x2+_*1+0
        casp x0, x1, x2, x3, [x4]                 | Atomic x0 x1 x2 x3 -> x0 x1 loadstore x4+_*1+0
        stlxr w1, x2, [x0]                        | Atomic x2 -> x1 store x0+_*1+0
        ldaxr x1, [x0]                            | Atomic -> x1 load x0+_*1+0
        cpyfp [x0]!, [x1]!, x2!                   | Block x0 x2 -> x0 x1 x2 flags loadstore x1+_*1+0
        fmla v0.4s, v1.4s, v2.s[1]                | FloatMulAdd v0 v1 v2 -> v0
        fmadd d0, d1, d2, d3                      | FloatMulAdd v1 v2 v3 -> v0
        sdot z0.s, z1.b, z2.b                     | FloatMul v0 v1 v2 -> v0
        fneg z0.d, p0/m, z1.d                     | Vector v0 v1 p0 -> v0
        mov v0.d[1], x1                           | Convert x1 v0 -> v0
        xtn2 v0.8h, v1.4s                         | Vector v0 v1 -> v0
        whilelo p0.s, x1, x2                      | Alu x1 x2 -> p0 flags
        incw x0                                   | Alu x0 -> x0
        paciasp                                   | Mul x30 sp -> x30
        tbz w4, #0x7, 0x9138 <fork+0x18>          | Alu x4 -> Branch(9138)
        b.eq d0 <f+0x8>  // b.none                | Alu flags -> Branch(d0)
        bl #0x9110                                | Alu -> x30 Call(9110)
        blraa x1, x2                              | Alu x1 x2 -> x30 IndirectCall
        retaa                                     | Alu x30 -> Return
        ",
    );
}

#[test]
fn sizes_and_classes_match_manual() {
    use Isa::{Aarch64, X86_64};
    use OperationClass::*;
    // The expected class, access size, element size and whether it is packed.
    let cases = [
        (X86_64, "movzx eax, word ptr [rdi]", (Move, 2, 0, false)),
        (X86_64, "vmovups YMMWORD PTR [rdi],ymm0", (Move, 32, 0, true)),
        (X86_64, "movaps xmm0, xmm1", (Move, 0, 0, false)),
        (X86_64, "div dword ptr [rdi]", (Div, 4, 4, false)),
        (X86_64, "idiv rcx", (Div, 0, 8, false)),
        (X86_64, "mulss xmm0, dword ptr [rdi]", (FloatMul, 4, 4, false)),
        (X86_64, "vdivpd ymm0, ymm1, ymm2", (FloatDiv, 0, 8, true)),
        (X86_64, "pmaddwd xmm0, xmm1", (FloatMul, 0, 0, true)),
        (X86_64, "push rbx", (Move, 8, 0, false)),
        (X86_64, "mfence", (Fence, 0, 0, false)),
        (X86_64, "rdtscp", (Serializing, 0, 0, false)),
        (X86_64, "syscall", (SystemCall, 0, 0, false)),
        (Aarch64, "ldrsh x0, [x1]", (Move, 2, 0, false)),
        (Aarch64, "str wzr, [x1]", (Move, 4, 0, false)),
        (Aarch64, "ldpsw x0, x1, [x2]", (Move, 8, 0, false)),
        (Aarch64, "stp x0, x1, [x2]", (Move, 16, 0, false)),
        (Aarch64, "ldp q0, q1, [x2]", (Move, 32, 0, true)),
        (Aarch64, "ld1 {v0.4s, v1.4s, v2.4s}, [x0]", (Move, 48, 0, true)),
        (Aarch64, "ld1 { v0.s }[1], [x0]", (Move, 4, 0, false)),
        (Aarch64, "ld1r {v0.8h}, [x0]", (Move, 2, 0, false)),
        (Aarch64, "stlxr w1, x2, [x0]", (Atomic, 8, 0, false)),
        (Aarch64, "ldaddalb w0, w1, [x2]", (Atomic, 1, 0, false)),
        (Aarch64, "udiv w0, w1, w2", (Div, 0, 4, false)),
        (Aarch64, "fdiv d0, d1, d2", (FloatDiv, 0, 8, false)),
        (Aarch64, "fmul v0.2s, v1.2s, v2.2s", (FloatMul, 0, 4, true)),
        (Aarch64, "dmb ish", (Fence, 0, 0, false)),
        (Aarch64, "mrs x0, cntvct_el0", (Serializing, 0, 0, false)),
        (Aarch64, "mrs x0, TPIDR_EL0", (Alu, 0, 0, false)),
        (Aarch64, "svc #0", (SystemCall, 0, 0, false)),
    ];
    for (isa, text, expected) in cases {
        let decoded = isa.parse_text(text);
        assert_eq!((decoded.class, decoded.access_size, decoded.element_size, decoded.is_packed), expected, "{text}");
    }
}

#[test]
fn bytes_take_precedence_over_text() {
    let instruction = Instruction { bytes: [0x48, 0xf7, 0xf1][..].into(), text: "nop".into(), ..Default::default() };
    let decoded = Isa::X86_64.decode(&instruction);
    assert_eq!((decoded.class, decoded.length), (OperationClass::Div, 3));
}

#[test]
fn isa_is_detected_from_text() {
    let (x86, arm) = (Some(Isa::X86_64), Some(Isa::Aarch64));
    let cases = [
        ("push rbx", x86),
        ("jmp    b0 <x0>", x86),
        ("mov    eax,DWORD PTR [rip+0x2e]        # 4010 <w1>", x86),
        ("stp x29, x30, [sp, #-0x20]!", arm),
        ("bl 9110 <rax>", arm),
        ("ret", None),
        ("mov    %rdi,%rax", None),
    ];
    assert_eq!(cases.map(|(text, _)| (text, Isa::detect_from_text(text))), cases);
}

#[test]
fn normalization_ignores_build_specific_operands() {
    let cases = [
        (Isa::X86_64, "mov rax, qword ptr [rsp + 0x18]", "mov    r9,QWORD PTR [rsp+0x40]", true),
        (Isa::X86_64, "jne 0x1141 <fork+0x21>", "jne 0x2000", true),
        (Isa::X86_64, "mov rax, qword ptr [rdi + 0x8]", "mov rax, qword ptr [rdi + 0x10]", false),
        (Isa::X86_64, "add eax, ebx", "add rax, rbx", false),
        (Isa::Aarch64, "ldr x0, [x1, #0x10]", "ldr x5, [x19, #16]", true),
        (Isa::Aarch64, "cbz w0, 0x9138 <f>", "cbz w3, d0", true),
        (Isa::Aarch64, "add x0, x0, #1", "add x0, x0, #2", false),
    ];
    for (isa, left, right, expected_equal) in cases {
        let mut normalized = [String::new(), String::new()];
        isa.write_normalized(left, &mut normalized[0]);
        isa.write_normalized(right, &mut normalized[1]);
        assert_eq!(normalized[0] == normalized[1], expected_equal, "{normalized:?}");
    }
}
