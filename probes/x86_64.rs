//! The kernels for x86-64. Arguments: rdi data, rsi steps, rdx mask, rcx state.

use core::arch::x86_64::__cpuid;
use core::arch::{asm, naked_asm};

use super::Kernel;

pub const CLOCK_GETTIME: usize = 228;
pub const CLONE: usize = 56;
pub const EXIT_GROUP: usize = 231;
pub const MMAP: usize = 9;
pub const MUNMAP: usize = 11;
pub const SCHED_YIELD: usize = 24;
pub const WAIT4: usize = 61;

/// # Safety
/// The arguments must be valid for system call `number`.
pub unsafe fn syscall(number: usize, args: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel changes only the registers named here.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5], out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

/// Starts a thread that calls `entry(argument)` and exits. Returns its id, or a negative error number.
///
/// # Safety
/// `stack_top` must be the aligned end of an unused stack, and `flags` must share the address space.
#[unsafe(naked)]
pub unsafe extern "C" fn clone_thread(
    flags: usize,
    stack_top: *mut u8,
    clear_on_exit: *mut u32,
    entry: unsafe extern "C" fn(*const u8),
    argument: *const u8,
) -> isize {
    naked_asm!(
        "mov r10, rdx; mov r9, rcx; mov eax, {CLONE}; syscall",
        "test rax, rax; jz 2f; ret",
        "2: mov rdi, r8; call r9",
        "xor edi, edi; mov eax, {EXIT}; syscall",
        CLONE = const CLONE,
        EXIT = const 60,
    )
}

kernel!(
    [chase, conflict, pages],
    "
    mov rax, rcx
    .p2align 5
2:  mov rax, [rdi + rax]
    dec rsi
    jnz 2b
    ret"
);

kernel!(
    stream,
    "
    .p2align 5
2:  mov r8, rcx
    and r8, rdx
    add rax, [rdi + r8]
    add rcx, 64
    dec rsi
    jnz 2b
    mov rax, rcx
    ret"
);

kernel!(
    branchy,
    "
    .p2align 6
2:  mov r8, rcx
    and r8, rdx
    movzx r8d, byte ptr [rdi + r8]
    test r8b, r8b
    jns 3f
    add rax, r8
3:  inc rcx
    dec rsi
    jnz 2b
    mov rax, rcx
    ret"
);

/// Kernels that run `step` once per step after `setup`, and keep their state, which is in r9.
macro_rules! simple_loops {
    ($($name:ident: $setup:literal, $step:literal;)+) => {$(
        kernel!($name, "mov r9, rcx\n", $setup, "\n.p2align 6\n2:", $step, "\ndec rsi; jnz 2b; mov rax, r9; ret");
    )+};
}

simple_loops! {
    split: "", "mov [rdi + r9], rsi";
    forward: "", "mov [rdi + 1], sil; add rax, [rdi + r9]";
    sharing: "", "lock inc qword ptr [rdi]";
    falseshare: "", "lock inc qword ptr [rdi]";
    atomic: "", "lock inc qword ptr [rdi]";
    atomic_twin: "", "mov [rdi], rsi";
    // The state is the second operand.
    divide: "", "imul rax, rsi, 0x7654321; xor edx, edx; div r9";
    divide_twin: "", "imul rax, rsi, 0x7654321; and rax, r9";
    denormal: "movq xmm1, r9; mov rax, 0x3fe6666666666666; movq xmm2, rax", "movapd xmm0, xmm1; mulsd xmm0, xmm2";
    // The slow instruction runs when no bit of the state is set in the step count.
    timestamp: "", "test rsi, r9; jnz 3f; lfence; rdtsc; 3:";
    syscalls: "", "test rsi, r9; jnz 3f; mov eax, 110; syscall; 3:";
}

kernel!(
    dispatch,
    "
    lea r9, [rip + 3f]
    .p2align 6
2:  mov r8, rcx
    and r8, rdx
    movzx r8d, byte ptr [rdi + r8]
    and r8d, 0xc0
    add r8, r9
    jmp r8
    .p2align 6
3:  .rept 4
    .p2align 6
    inc rcx
    dec rsi
    jnz 2b
    mov rax, rcx
    ret
    .endr"
);

// The state is the depth. The byte at each level selects one of two call sites.
kernel!(
    recurse,
    "
2:  mov r8, rcx
    call 3f
    sub rsi, rcx
    ja 2b
    mov rax, rcx
    ret
    .p2align 6
3:  dec r8
    jz 5f
    test byte ptr [rdi + r8], 1
    jz 4f
    call 3b
    ret
    .p2align 5
4:  call 3b
5:  ret"
);

// Each step stores 512 bytes after the last. Unless the state is 0, each pass starts with madvise(MADV_DONTNEED).
kernel!(
    fault,
    "
    mov r8, rsi
    mov r9, rcx
    lea rsi, [rdx + 1]
2:  test r9, r9
    jz 3f
    mov edx, 4
    mov eax, 28
    syscall
3:  xor ecx, ecx
4:  mov [rdi + rcx], r8
    dec r8
    add rcx, 512
    cmp rcx, rsi
    jb 4b
    test r8, r8
    jg 2b
    mov rax, r9
    ret"
);

/// Twelve or fewer chains of `x = x * 1 + 1`, with one step of each per loop iteration.
macro_rules! chains {
    ($name:ident, $count:literal, $registers:literal, $step:literal) => {
        kernel!(
            $name,
            "
            mov eax, 1
            cvtsi2sd xmm15, eax
            .irp r,",
            $registers,
            "
            movapd xmm\\r, xmm15
            .endr
            .p2align 5
        2:  .irp r,",
            $registers,
            "\n",
            $step,
            "
            .endr
            sub rsi,",
            $count,
            "
            ja 2b
            ret"
        );
    };
}

chains!(fmachain_fused, 1, "0", "vfmadd213sd xmm\\r, xmm15, xmm15");
chains!(fmachain_fused_twin, 12, "0,1,2,3,4,5,6,7,8,9,10,11", "vfmadd213sd xmm\\r, xmm15, xmm15");
chains!(fmachain_sse, 1, "0", "mulsd xmm\\r, xmm15; addsd xmm\\r, xmm15");
chains!(fmachain_sse_twin, 12, "0,1,2,3,4,5,6,7,8,9,10,11", "mulsd xmm\\r, xmm15; addsd xmm\\r, xmm15");

pub fn select_fmachain_kernel(twin: bool) -> Kernel {
    // FMA, OSXSAVE and AVX, which virtual machines of the default model lack.
    const FMA_FEATURES: u32 = 1 << 12 | 1 << 27 | 1 << 28;
    let has_fma = __cpuid(1).ecx & FMA_FEATURES == FMA_FEATURES;
    match (has_fma, twin) {
        (true, false) => fmachain_fused,
        (true, true) => fmachain_fused_twin,
        (false, false) => fmachain_sse,
        (false, true) => fmachain_sse_twin,
    }
}

/// Blocks of one cache line, each of which jumps to a distant one. A step is a block.
macro_rules! blocks {
    ($name:ident, $count:literal) => {
        kernel!(
            $name,
            "
            .p2align 6
        2:  sub rsi,",
            $count,
            "
            jae 3f
            ret
            .p2align 6
        3:  .set .Lblock, 0
            .rept ",
            $count,
            "
            .irp r, rax,rcx,rdx,rdi,r8,r9,r10,r11
            xor \\r, 0x1234
            .endr
            .set .Lblock, .Lblock + 1
            .set .Lnext, ((.Lblock - 1) * 1237 + 739) & (",
            $count,
            " - 1)
            .if .Lnext
            jmp 3b + 64 * .Lnext
            .else
            jmp 2b
            .endif
            .p2align 6
            .endr"
        );
    };
}

blocks!(frontend, 4096);
blocks!(frontend_twin, 16);

kernel!(
    busy,
    "
    .irp r, rbx,rbp,r12,r13
    push \\r
    .endr
    .p2align 6
2:  .irp r, eax,ebx,ecx,edx,edi,ebp,r8d,r9d,r10d,r11d,r12d,r13d
    add \\r, esi
    .endr
    dec rsi
    jnz 2b
    .irp r, r13,r12,rbp,rbx
    pop \\r
    .endr
    ret"
);

kernel!(
    busy_twin,
    "
    .p2align 6
2:  .irp r, 0,1,2,3,4,5,6,7,8,9,10,11
    paddd xmm\\r, xmm15
    .endr
    sub rsi, 4
    ja 2b
    ret"
);
