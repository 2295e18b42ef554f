//! Calls AArch64 stubs, and returns from those that fault.

use std::arch::asm;

use super::registers::{FPCR_MODE_BITS, RegisterFile};
use crate::emulator::TraceEnd;
use crate::emulator::stub_arena::StubAddress;

#[derive(Clone, Copy)]
pub struct CompiledStub(pub(super) StubAddress);

impl CompiledStub {
    /// Executes the instruction on `registers`, in their floating-point mode but with no trap enabled.
    ///
    /// # Safety
    /// The `StubCompiler` that made the stub must still exist.
    #[inline(always)]
    pub unsafe fn call(self, registers: &mut RegisterFile) -> Result<(), TraceEnd> {
        let mode = registers.fpcr & FPCR_MODE_BITS;
        let has_faulted: usize;
        // SAFETY: the stub is mapped, and modifies only `*registers` and the registers that are saved or declared here.
        // The previous FPCR is restored.
        unsafe {
            asm!(
                // The frame holds the address at which `abort_stub` resumes, the mode, x19, x29, x18 and FPCR.
                "adr x3, 3f", "stp x3, x2, [sp, #-48]!", "stp x19, x29, [sp, #16]",
                "cbz x2, 2f", "mrs x3, fpcr", "msr fpcr, x2",
                "2:", "stp x18, x3, [sp, #32]", "blr x1", "mov x0, #0",
                "3:", "ldp x18, x3, [sp, #32]", "ldr x2, [sp, #8]", "cbz x2, 4f", "msr fpcr, x3",
                "4:", "ldp x19, x29, [sp, #16]", "add sp, sp, #48",
                inout("x0") std::ptr::from_mut(registers) => has_faulted, inout("x1") self.0.0 => _,
                inout("x2") mode => _, out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _,
                out("x25") _, out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"),
            );
        }
        if has_faulted == 0 { Ok(()) } else { Err(TraceEnd::Fault) }
    }
}

pub fn get_interrupted_ip(context: &libc::mcontext_t) -> usize {
    context.pc as usize
}

/// Changes a signal handler's `context` so that `CompiledStub::call` returns an error.
///
/// # Safety
/// `context` must be that of this thread, interrupted in a stub.
pub unsafe fn abort_stub(context: &mut libc::mcontext_t) {
    // SAFETY: a stub never moves the stack pointer, so that points to the frame of `CompiledStub::call`.
    context.pc = unsafe { *(context.sp as *const u64) };
    context.regs[0] = 1;
}

/// Makes `code`, which was written through another mapping, visible to instruction fetch.
pub fn synchronize_instruction_cache(code: &[u8]) {
    // No cache line is shorter than 16 bytes, and stubs are aligned to that.
    let lines = code.chunks(16).map(<[u8]>::as_ptr);
    // SAFETY: cache maintenance on readable memory changes no data.
    unsafe {
        lines.clone().for_each(|line| asm!("dc cvau, {}", in(reg) line));
        asm!("dsb ish");
        lines.for_each(|line| asm!("ic ivau, {}", in(reg) line));
        asm!("dsb ish", "isb");
    }
}
