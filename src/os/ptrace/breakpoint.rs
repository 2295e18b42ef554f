//! Software breakpoints, and a thread that has stopped at one.

use std::io;

use super::{StoppedThread, check_status};

/// `int3`, or `brk #0`.
#[cfg(target_arch = "x86_64")]
pub const BREAKPOINT_INSTRUCTION: [u8; 1] = [0xcc];
#[cfg(target_arch = "aarch64")]
pub const BREAKPOINT_INSTRUCTION: [u8; 4] = 0xd420_0000u32.to_le_bytes();

#[cfg(target_arch = "x86_64")]
impl StoppedThread {
    const BREAKPOINT_SIGNAL_CODE: i32 = libc::SI_KERNEL;
    /// How far the instruction pointer is past the breakpoint.
    const BREAKPOINT_DISPLACEMENT: u64 = 1;

    pub fn jump_to_address(&mut self, address: u64) -> io::Result<()> {
        self.registers.rip = address;
        self.write_registers()
    }

    /// Makes the thread, which is at a function's first instruction, return to the caller.
    pub fn return_to_caller(&mut self) -> io::Result<()> {
        let return_address = super::read_word(self.tid, self.registers.rsp)?;
        self.registers.rsp += 8;
        self.jump_to_address(return_address)
    }
}

#[cfg(target_arch = "aarch64")]
impl StoppedThread {
    const BREAKPOINT_SIGNAL_CODE: i32 = libc::TRAP_BRKPT;
    const BREAKPOINT_DISPLACEMENT: u64 = 0;

    pub fn jump_to_address(&mut self, address: u64) -> io::Result<()> {
        self.registers.pc = address;
        self.write_registers()
    }

    /// Makes the thread, which is at a function's first instruction, return to the caller.
    pub fn return_to_caller(&mut self) -> io::Result<()> {
        // After an indirect call, PSTATE.BTYPE requires the next instruction to be a `bti`.
        const BRANCH_TYPE_MASK: u64 = 3 << 10;
        self.registers.pstate &= !BRANCH_TYPE_MASK;
        self.jump_to_address(self.registers.regs[30])
    }
}

impl StoppedThread {
    /// The address of the breakpoint instruction that raised the thread's SIGTRAP. `None` for any other signal.
    pub fn find_breakpoint_address(&self) -> Option<u64> {
        // SAFETY: zeroes are a valid `siginfo_t`, and the kernel writes one.
        let info = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            check_status(libc::ptrace(libc::PTRACE_GETSIGINFO, self.tid, 0usize, &raw mut info)).ok()?;
            info
        };
        let is_breakpoint = info.si_signo == libc::SIGTRAP && info.si_code == Self::BREAKPOINT_SIGNAL_CODE;
        is_breakpoint.then(|| self.get_user_registers().ip.wrapping_sub(Self::BREAKPOINT_DISPLACEMENT))
    }

    /// Removes SIGTRAP from the thread's signal mask.
    pub fn unblock_trap_signal(&self) -> io::Result<()> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes, and then reads, the 8 bytes of `mask`.
        unsafe {
            check_status(libc::ptrace(libc::PTRACE_GETSIGMASK, self.tid, size_of::<u64>(), &raw mut mask))?;
            mask &= !(1 << (libc::SIGTRAP - 1));
            check_status(libc::ptrace(libc::PTRACE_SETSIGMASK, self.tid, size_of::<u64>(), &raw const mask))
        }
    }
}
