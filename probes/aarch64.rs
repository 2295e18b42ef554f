//! The kernels for AArch64. Arguments: x0 data, x1 steps, x2 mask, x3 state, which x86_64.rs defines.

use core::arch::{asm, naked_asm};

use super::Kernel;

pub const CLOCK_GETTIME: usize = 113;
pub const CLONE: usize = 220;
pub const EXIT_GROUP: usize = 94;
pub const MMAP: usize = 222;
pub const MUNMAP: usize = 215;
pub const SCHED_YIELD: usize = 124;
pub const WAIT4: usize = 260;

/// # Safety
/// The arguments must be valid for system call `number`.
pub unsafe fn syscall(number: usize, args: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel changes only x0.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") args[0] => result, in("x1") args[1], in("x2") args[2],
            in("x3") args[3], in("x4") args[4], in("x5") args[5], options(nostack));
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
        "mov x5, x3; mov x6, x4; mov x4, x2; mov x8, #{CLONE}; svc 0",
        "cbz x0, 2f; ret",
        "2: mov x0, x6; blr x5",
        "mov x0, #0; mov x8, #{EXIT}; svc 0",
        CLONE = const CLONE,
        EXIT = const 93,
    )
}

kernel!(
    [chase, conflict, pages],
    "
    .p2align 5
2:  ldr x3, [x0, x3]
    subs x1, x1, #1
    b.ne 2b
    mov x0, x3
    ret"
);

kernel!(
    stream,
    "
    .p2align 5
2:  and x4, x3, x2
    ldr x4, [x0, x4]
    add x5, x5, x4
    add x3, x3, #64
    subs x1, x1, #1
    b.ne 2b
    mov x0, x3
    ret"
);

kernel!(
    branchy,
    "
    .p2align 5
2:  and x4, x3, x2
    ldrb w4, [x0, x4]
    tbz w4, #7, 3f
    add x5, x5, x4
3:  add x3, x3, #1
    subs x1, x1, #1
    b.ne 2b
    mov x0, x3
    ret"
);

/// Kernels that run `step` once per step after `setup`, and keep their state.
macro_rules! simple_loops {
    ($($name:ident: $setup:literal, $step:expr;)+) => {$(
        kernel!($name, $setup, "\n.p2align 6\n2:", $step, "\nsubs x1, x1, #1; b.ne 2b; mov x0, x3; ret");
    )+};
}

/// Exclusive accesses, which every core has.
macro_rules! increment_atomically {
    () => {
        "3: ldaxr x4, [x0]; add x4, x4, #1; stlxr w5, x4, [x0]; cbnz w5, 3b"
    };
}

simple_loops! {
    split: "", "str x1, [x0, x3]";
    forward: "", "strb w1, [x0, #1]; ldr x4, [x0, x3]; add x5, x5, x4";
    sharing: "", increment_atomically!();
    falseshare: "", increment_atomically!();
    atomic: "", increment_atomically!();
    atomic_twin: "", "str x1, [x0]";
    divide: "", "lsl x4, x1, #27; udiv x5, x4, x3";
    divide_twin: "", "lsl x4, x1, #27; and x5, x4, x3";
    denormal: "fmov d1, x3; fmov d2, #0.6875", "fmul d0, d1, d2";
    timestamp: "", "tst x1, x3; b.ne 3f; isb; mrs x4, cntvct_el0; 3:";
    syscalls: "mov x8, #173", "tst x1, x3; b.ne 3f; svc 0; 3:";
}

kernel!(
    dispatch,
    "
    adr x5, 3f
    .p2align 6
2:  and x4, x3, x2
    ldrb w4, [x0, x4]
    and x4, x4, #0xc0
    add x4, x4, x5
    br x4
    .p2align 6
3:  .rept 4
    .p2align 6
    add x3, x3, #1
    subs x1, x1, #1
    b.ne 2b
    mov x0, x3
    ret
    .endr"
);

kernel!(
    recurse,
    "
    mov x9, x30
2:  mov x4, x3
    bl 3f
    subs x1, x1, x3
    b.hi 2b
    mov x30, x9
    mov x0, x3
    ret
    .p2align 6
3:  subs x4, x4, #1
    b.eq 5f
    str x30, [sp, #-16]!
    ldrb w5, [x0, x4]
    tbz w5, #0, 4f
    bl 3b
    ldr x30, [sp], #16
    ret
    .p2align 5
4:  bl 3b
    ldr x30, [sp], #16
5:  ret"
);

kernel!(
    fault,
    "
    mov x4, x0
    mov x5, x1
    add x1, x2, #1
    mov x2, #4
    mov x8, #233
2:  cbz x3, 3f
    mov x0, x4
    svc 0
3:  mov x6, #0
4:  str x5, [x4, x6]
    sub x5, x5, #1
    add x6, x6, #512
    cmp x6, x1
    b.lo 4b
    cmp x5, #0
    b.gt 2b
    mov x0, x3
    ret"
);

/// Chains of `x = x * 1 + 1`, with one step of each per loop iteration. d8 to d15 are callee-saved.
macro_rules! chains {
    ($name:ident, $count:literal, $registers:literal) => {
        kernel!(
            $name,
            "
            .irp r, 31,",
            $registers,
            "
            fmov d\\r, #1.0
            .endr
            .p2align 5
        2:  .irp r,",
            $registers,
            "
            fmadd d\\r, d\\r, d31, d31
            .endr
            subs x1, x1, #",
            $count,
            "
            b.hi 2b
            ret"
        );
    };
}

chains!(fmachain_fused, 1, "0");
chains!(fmachain_fused_twin, 16, "0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23");

pub fn select_fmachain_kernel(twin: bool) -> Kernel {
    if twin { fmachain_fused_twin } else { fmachain_fused }
}

/// Blocks of one cache line, each of which jumps to a distant one. A step is a block.
macro_rules! blocks {
    ($name:ident, $count:literal) => {
        kernel!(
            $name,
            "
            .p2align 6
        2:  subs x1, x1, #",
            $count,
            "
            b.hs 3f
            ret
            .p2align 6
        3:  .set .Lblock, 0
            .rept ",
            $count,
            "
            .irp r, 2,3,4,5,6,7,9,10
            eor x\\r, x\\r, x1
            .endr
            .set .Lblock, .Lblock + 1
            .set .Lnext, ((.Lblock - 1) * 1237 + 739) & (",
            $count,
            " - 1)
            .if .Lnext
            b 3b + 64 * .Lnext
            .else
            b 2b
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
    .p2align 6
2:  .irp r, 2,3,4,5,6,7,9,10,11,12,13,14
    add w\\r, w\\r, w1
    .endr
    subs x1, x1, #1
    b.ne 2b
    ret"
);

kernel!(
    busy_twin,
    "
    .p2align 6
2:  .irp r, 0,1,2,3,4,5,6,7,16,17,18,19
    add v\\r\\().4s, v\\r\\().4s, v31.4s
    .endr
    subs x1, x1, #4
    b.hi 2b
    ret"
);
