//! Calls x86-64 stubs, and returns from those that fault.

use std::arch::asm;

use super::registers::{DEFAULT_MXCSR, MXCSR_MODE_BITS, RegisterFile};
use crate::emulator::TraceEnd;
use crate::emulator::stub_arena::StubAddress;

/// The length of the `xor eax, eax` that follows a stub's call, and that `abort_stub` skips.
const SUCCESS_PATH_LENGTH: i64 = 2;

/// A stub, and its use of `RegisterFile::memory_operand`. It is packed, so that an `Action` takes 16 bytes.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct CompiledStub {
    pub(super) address: StubAddress,
    /// 0 without a memory operand.
    pub operand_size: u8,
    pub is_load: bool,
    pub is_store: bool,
    pub(super) may_use_mxcsr: bool,
}

impl CompiledStub {
    /// Executes the instruction on `registers`, in their floating-point mode but with all exceptions masked.
    ///
    /// # Safety
    /// The `StubCompiler` that made the stub must still exist.
    #[inline(always)]
    pub unsafe fn call(self, registers: &mut RegisterFile) -> Result<(), TraceEnd> {
        let mode = registers.mxcsr & MXCSR_MODE_BITS;
        let has_faulted: usize;
        // SAFETY: the stub is mapped, and modifies only `*registers` and the registers that are saved or declared here.
        // The MXCSR value has no reserved bit set, and the previous value is restored.
        unsafe {
            if mode == 0 || !self.may_use_mxcsr {
                asm!("push rbx", "push rbp", "call rax", "xor eax, eax", "pop rbp", "pop rbx",
                    inout("rax") { self.address }.0 => has_faulted, inout("rdi") registers => _,
                    out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"));
            } else {
                asm!("push rbx", "push rbp", "push rsi", "stmxcsr [rsp + 4]", "ldmxcsr [rsp]",
                    "call rax", "xor eax, eax", "ldmxcsr [rsp + 4]", "pop rsi", "pop rbp", "pop rbx",
                    inout("rax") { self.address }.0 => has_faulted, inout("rdi") registers => _,
                    inout("rsi") u64::from(mode | DEFAULT_MXCSR) => _,
                    out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"));
            }
        }
        if has_faulted == 0 { Ok(()) } else { Err(TraceEnd::Fault) }
    }
}

pub fn get_interrupted_ip(context: &libc::mcontext_t) -> usize {
    context.gregs[libc::REG_RIP as usize] as usize
}

/// Changes a signal handler's `context` so that `CompiledStub::call` returns an error.
///
/// # Safety
/// `context` must be that of this thread, interrupted in a stub.
pub unsafe fn abort_stub(context: &mut libc::mcontext_t) {
    let registers = &mut context.gregs;
    // SAFETY: a stub never moves the stack pointer, so that points to the return address.
    let return_address = unsafe { *(registers[libc::REG_RSP as usize] as *const i64) };
    registers[libc::REG_RIP as usize] = return_address + SUCCESS_PATH_LENGTH;
    registers[libc::REG_RSP as usize] += 8;
    registers[libc::REG_RAX as usize] = 1;
}

/// Instruction fetch is coherent with stores on x86-64, also through another mapping.
pub fn synchronize_instruction_cache(_code: &[u8]) {}
