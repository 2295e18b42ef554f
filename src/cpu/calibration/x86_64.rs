//! The kernels for x86-64. Arguments: rdi data, rsi iterations, rdx count, rcx stride, r8 seed.

use super::kernel::{UnrolledKernel, define_kernel};

/// Defines kernels that repeat `operation` `UNROLL_COUNT` times per iteration, with `\r` from 0 to 7. xmm15
/// holds 1.0 in double precision, and xmm14 in single precision.
macro_rules! define_unrolled_kernels {
    ($($name:ident: $setup:literal, $operation:literal;)+) => {$(
        pub const $name: UnrolledKernel = {
            define_kernel!(run_operations, "
            mov eax, 1; cvtsi2sd xmm15, eax; cvtsi2ss xmm14, eax
            mov ecx, 1009; mov r8, 0x123456789ab; mov r9d, 0x7654321
            .irp r, 0,1,2,3,4,5,6,7
            cvtsi2sd xmm\\r, ecx
            .endr
            ", $setup, "
            .p2align 6
        2:  .irp r, 0,1,2,3,4,5,6,7,0,1,2,3,4,5,6,7
            ", $operation, "
            .endr
            dec rsi; jnz 2b
            ret");
            UnrolledKernel(run_operations)
        };
    )+};
}

define_unrolled_kernels! {
    CHAIN_ADDS: "", "add rax, rcx";
    ISSUE_FOUR_INSTRUCTIONS: "", "xor eax, eax; nop; xorps xmm\\r, xmm\\r; mov edx, ecx";
    CHAIN_MULTIPLIES: "", "imul rax, rcx";
    CHAIN_DIVIDES32: "", "or eax, r9d; xor edx, edx; div ecx";
    REPEAT_DIVIDES32: "", "mov eax, r9d; xor edx, edx; div ecx";
    CHAIN_DIVIDES64: "", "or rax, r8; xor edx, edx; div rcx";
    REPEAT_DIVIDES64: "", "mov rax, r8; xor edx, edx; div rcx";
    CHAIN_VECTOR_ADDS: "", "paddd xmm0, xmm15";
    CHAIN_FLOAT_ADDS: "", "addsd xmm0, xmm15";
    CHAIN_FLOAT_MULTIPLIES: "", "mulsd xmm0, xmm15";
    // The divisor is just over 1, because some dividers finish early on a power of two.
    CHAIN_FLOAT_DIVIDES32: "mov eax, 0x3f800123; movd xmm1, eax; movaps xmm0, xmm14", "divss xmm0, xmm1";
    REPEAT_FLOAT_DIVIDES32: "cvtsi2ss xmm13, ecx", "movaps xmm\\r, xmm14; divss xmm\\r, xmm13";
    CHAIN_FLOAT_DIVIDES64: "mov rax, 0x3ff0000012345677; movq xmm1, rax", "divsd xmm0, xmm1";
    REPEAT_FLOAT_DIVIDES64: "cvtsi2sd xmm13, ecx", "movaps xmm\\r, xmm15; divsd xmm\\r, xmm13";
    MULTIPLY_DENORMALS: "movq xmm13, r8; movapd xmm12, xmm15; addsd xmm12, xmm0", "movaps xmm\\r, xmm13; mulsd xmm\\r, xmm12";
    CHAIN_LOADS: "mov [rdi], rdi", "mov rdi, [rdi]";
    REPEAT_LOADS: "", "mov rax, [rdi]";
    REPEAT_STORES: "", "mov [rdi], rax";
    FORWARD_STORES: "", "mov [rdi], rax; mov rax, [rdi]";
    LOAD_OVER_NARROW_STORES: "", "mov [rdi + 1], cl; mov rax, [rdi]";
    REPEAT_ATOMICS: "", "lock xadd [rdi], rax";
    REPEAT_FENCES: "", "mov [rdi], rax; mfence";
    REPEAT_SPIN_HINTS: "", "pause";
    READ_TIME_STAMPS: "", "lfence; rdtsc";
}

pub fn select_atomic_kernel() -> UnrolledKernel {
    REPEAT_ATOMICS
}

define_kernel!(
    /// Each iteration loads `data + stride * N` for a pseudorandom N below `count`. The next address depends on the
    /// loaded word, which must be 0.
    chase_random_lines,
    "
    xor eax, eax
    mov r10, 0x9e3779b97f4a7c15
    imul r8, r10
    mov r9, r8
    .p2align 6
2:  add r9, r10
    add r8, r9
    mov r11, r8
    shr r11, 32
    imul r11, rdx
    shr r11, 32
    imul r11, rcx
    add r11, rdi
    mov rax, [r11 + rax]
    dec rsi; jnz 2b
    ret"
);

define_kernel!(
    /// Loads one word per iteration, `stride` bytes apart.
    read_lines,
    "
    .p2align 5
2:  mov rax, [rdi]
    add rdi, rcx
    dec rsi; jnz 2b
    mfence
    ret"
);

define_kernel!(
    /// Evicts one line per iteration from every cache, `stride` bytes apart.
    flush_lines,
    "
2:  clflush [rdi]
    add rdi, rcx
    dec rsi; jnz 2b
    mfence
    ret"
);

define_kernel!(
    /// Iteration N branches on the top bit of byte `N % count` of `data`. `count` is a power of two.
    branch_on_bytes,
    "
    dec rdx
    .p2align 6
2:  mov rcx, rsi
    and rcx, rdx
    movzx ecx, byte ptr [rdi + rcx]
    test cl, cl
    jns 3f
    add rax, rcx
3:  dec rsi; jnz 2b
    ret"
);

define_kernel!(
    /// Each iteration nests `2 * count` calls from two alternating call sites.
    nest_calls,
    "
2:  mov rcx, rdx
    call 3f
    dec rsi; jnz 2b
    ret
    .p2align 6
3:  call 4f
    inc rax
    ret
    .p2align 6
4:  dec rcx
    jz 5f
    call 3b
    inc rax
5:  ret"
);
