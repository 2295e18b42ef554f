//! The kernels for AArch64, which x86_64.rs documents. Arguments: x0 data, x1 iterations, x2 count, x3 stride, x4 seed.

use super::kernel::{UnrolledKernel, define_kernel};

/// d31 holds 1.0 in double precision, and s30 in single precision.
macro_rules! define_unrolled_kernels {
    ($($name:ident: $setup:literal, $operation:literal;)+) => {$(
        pub const $name: UnrolledKernel = {
            define_kernel!(run_operations, "
            fmov d31, #1.0; fmov s30, #1.0
            mov x2, #1; mov x3, #1009; mov x4, #0xffffffffff; mov w5, #0x7ffffff
            .irp r, 0,1,2,3,4,5,6,7
            scvtf d\\r, x3
            .endr
            ", $setup, "
            .p2align 6
        2:  .irp r, 0,1,2,3,4,5,6,7,0,1,2,3,4,5,6,7
            ", $operation, "
            .endr
            subs x1, x1, #1; b.ne 2b
            ret");
            UnrolledKernel(run_operations)
        };
    )+};
}

define_unrolled_kernels! {
    CHAIN_ADDS: "", "add x2, x2, x3";
    ISSUE_FOUR_INSTRUCTIONS: "", "mov x2, #0; add x6, x3, x4; movi v\\r\\().2d, #0; mov x7, x3";
    CHAIN_MULTIPLIES: "", "mul x2, x2, x3";
    CHAIN_DIVIDES32: "", "orr w2, w2, w5; udiv w2, w2, w3";
    REPEAT_DIVIDES32: "", "udiv w2, w5, w3";
    CHAIN_DIVIDES64: "", "orr x2, x2, x4; udiv x2, x2, x3";
    REPEAT_DIVIDES64: "", "udiv x2, x4, x3";
    CHAIN_VECTOR_ADDS: "", "add v0.4s, v0.4s, v31.4s";
    CHAIN_FLOAT_ADDS: "", "fadd d0, d0, d31";
    CHAIN_FLOAT_MULTIPLIES: "", "fmul d0, d0, d31";
    CHAIN_FLOAT_DIVIDES32: "fmov w2, s30; add w2, w2, #0x123; fmov s1, w2; fmov s0, s30", "fdiv s0, s0, s1";
    REPEAT_FLOAT_DIVIDES32: "scvtf s29, w3", "fdiv s\\r, s30, s29";
    CHAIN_FLOAT_DIVIDES64: "fmov x2, d31; add x2, x2, x5; fmov d1, x2", "fdiv d0, d0, d1";
    REPEAT_FLOAT_DIVIDES64: "scvtf d29, x3", "fdiv d\\r, d31, d29";
    MULTIPLY_DENORMALS: "fmov d29, x4; fadd d28, d31, d0", "fmul d\\r, d29, d28";
    CHAIN_LOADS: "str x0, [x0]", "ldr x0, [x0]";
    REPEAT_LOADS: "", "ldr x2, [x0]";
    REPEAT_STORES: "", "str x2, [x0]";
    FORWARD_STORES: "", "str x2, [x0]; ldr x2, [x0]";
    LOAD_OVER_NARROW_STORES: "", "strb w3, [x0, #1]; ldr x2, [x0]";
    REPEAT_LSE_ATOMICS: ".arch_extension lse", "ldaddal x3, x2, [x0]";
    REPEAT_EXCLUSIVES: "", "ldaxr x2, [x0]; add x2, x2, x3; stlxr w6, x2, [x0]";
    REPEAT_FENCES: "", "str x2, [x0]; dmb ish";
    REPEAT_SPIN_HINTS: "", "isb";
    READ_TIME_STAMPS: "", "isb; mrs x2, cntvct_el0";
}

pub fn select_atomic_kernel() -> UnrolledKernel {
    if std::arch::is_aarch64_feature_detected!("lse") { REPEAT_LSE_ATOMICS } else { REPEAT_EXCLUSIVES }
}

define_kernel!(
    chase_random_lines,
    "
    mov x5, #0
    mov x6, #0x7c15; movk x6, #0x7f4a, lsl #16; movk x6, #0x79b9, lsl #32; movk x6, #0x9e37, lsl #48
    mul x4, x4, x6
    mov x7, x4
    .p2align 6
2:  add x7, x7, x6
    add x4, x4, x7
    lsr x9, x4, #32
    umull x9, w9, w2
    lsr x9, x9, #32
    umaddl x9, w9, w3, x0
    ldr x5, [x9, x5]
    subs x1, x1, #1; b.ne 2b
    ret"
);

define_kernel!(
    read_lines,
    "
    .p2align 5
2:  ldr x2, [x0]
    add x0, x0, x3
    subs x1, x1, #1; b.ne 2b
    dsb ish
    ret"
);

define_kernel!(
    flush_lines,
    "
2:  dc civac, x0
    add x0, x0, x3
    subs x1, x1, #1; b.ne 2b
    dsb ish
    ret"
);

define_kernel!(
    branch_on_bytes,
    "
    sub x2, x2, #1
    .p2align 6
2:  and x3, x1, x2
    ldrb w3, [x0, x3]
    tbz w3, #7, 3f
    add x4, x4, x3
3:  subs x1, x1, #1; b.ne 2b
    ret"
);

define_kernel!(
    nest_calls,
    "
    mov x9, x30
2:  mov x3, x2
    bl 3f
    subs x1, x1, #1; b.ne 2b
    mov x30, x9
    ret
    .p2align 6
3:  str x30, [sp, #-16]!
    bl 4f
    ldr x30, [sp], #16
    ret
    .p2align 6
4:  subs x3, x3, #1
    b.eq 5f
    str x30, [sp, #-16]!
    bl 3b
    ldr x30, [sp], #16
5:  ret"
);
