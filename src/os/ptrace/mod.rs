//! The ptrace requests that corewait makes, and a stopped thread.

mod breakpoint;
mod wait;

use std::io;

use libc::user_regs_struct;

pub use self::breakpoint::BREAKPOINT_INSTRUCTION;
pub use self::wait::{WaitEvent, acknowledge_stop, peek_wait_event, read_event_tid, reap_thread, wait_for_own_tracee};
use crate::stream::UserRegisters;

/// A system call's number and arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
}

/// A thread in a ptrace stop.
#[derive(Clone)]
pub struct StoppedThread {
    pub pid: u32,
    pub tid: u32,
    registers: user_regs_struct,
    /// The signal that it was about to receive, or 0.
    pub signal: i32,
}

#[cfg(target_arch = "x86_64")]
impl StoppedThread {
    /// NT_X86_XSTATE.
    const VECTOR_REGISTER_SET: i32 = 0x202;
    pub const SYSTEM_CALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];
    pub const STACK_POINTER_INDEX: usize = 4;

    pub fn get_user_registers(&self) -> UserRegisters {
        let r = &self.registers;
        let mut general = [0; 32];
        general[..8].copy_from_slice(&[r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi]);
        general[8..16].copy_from_slice(&[r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15]);
        UserRegisters { general, ip: r.rip, flags: Some(r.eflags) }
    }

    pub fn read_thread_pointer(&self) -> Option<u64> {
        Some(self.registers.fs_base)
    }

    pub fn is_64_bit(&self) -> bool {
        const USER_CODE_SEGMENT_64: u64 = 0x33;
        self.registers.cs == USER_CODE_SEGMENT_64
    }

    /// Whether it stopped on its return from a system call.
    fn is_in_system_call(&self) -> bool {
        self.registers.orig_rax as i64 >= 0
    }

    pub fn get_result(&self) -> i64 {
        self.registers.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.registers.rax = result as u64;
    }

    /// The 64-bit system call that it is returning from.
    pub fn read_system_call(&self) -> Option<SystemCall> {
        let r = &self.registers;
        let call = SystemCall { number: r.orig_rax as i64, arguments: [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] };
        (self.is_in_system_call() && self.is_64_bit()).then_some(call)
    }

    /// Makes the system call that it is returning from start again, unless a signal handler runs first.
    pub fn restart_system_call(&mut self) {
        const ERESTARTNOHAND: i64 = 514;
        const SYS_CLOSE_32: i64 = 6;
        // `close` has taken effect even when it fails.
        let close = if self.is_64_bit() { libc::SYS_close } else { SYS_CLOSE_32 };
        if self.is_in_system_call() && self.registers.orig_rax as i64 != close {
            self.set_result(-ERESTARTNOHAND);
            _ = self.write_registers();
        }
    }

    /// Makes it execute `call` by the system call instruction at `address`.
    pub fn load_system_call(&mut self, call: SystemCall, address: u64) {
        let r = &mut self.registers;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] = call.arguments;
        (r.rip, r.rax, r.orig_rax) = (address, call.number as u64, u64::MAX);
    }

    pub fn write_registers(&self) -> io::Result<()> {
        // SAFETY: the kernel only reads the registers.
        check_status(unsafe { libc::ptrace(libc::PTRACE_SETREGS, self.tid, 0usize, &raw const self.registers) })
    }

    /// Whether it was in the kernel at the stop request. A page fault leaves the resume flag set, as does an interrupt
    /// within a `rep` instruction.
    pub fn is_in_kernel(&self) -> bool {
        const RESUME_FLAG: u64 = 1 << 16;
        let is_rep = || {
            read_word(self.tid, self.registers.rip).is_ok_and(|code| code as u8 == 0xf3 && (code >> 8) as u8 != 0x0f)
        };
        self.is_in_system_call() || self.registers.eflags & RESUME_FLAG != 0 && !is_rep()
    }
}

#[cfg(target_arch = "aarch64")]
const SVC: u32 = 0xd400_0001;

#[cfg(target_arch = "aarch64")]
impl StoppedThread {
    const VECTOR_REGISTER_SET: i32 = libc::NT_PRFPREG;
    pub const SYSTEM_CALL_INSTRUCTION: &[u8] = &SVC.to_le_bytes();
    pub const STACK_POINTER_INDEX: usize = 31;

    pub fn get_user_registers(&self) -> UserRegisters {
        let general = std::array::from_fn(|index| *self.registers.regs.get(index).unwrap_or(&self.registers.sp));
        UserRegisters { general, ip: self.registers.pc, flags: Some(self.registers.pstate) }
    }

    pub fn read_thread_pointer(&self) -> Option<u64> {
        const NT_ARM_TLS: i32 = 0x401;
        let mut bytes = [0; 8];
        read_register_set(self.tid, NT_ARM_TLS, &mut bytes).ok().map(|_| u64::from_ne_bytes(bytes))
    }

    pub fn is_64_bit(&self) -> bool {
        const AARCH32_MODE: u64 = 1 << 4;
        self.registers.pstate & AARCH32_MODE == 0
    }

    pub fn get_result(&self) -> i64 {
        self.registers.regs[0] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.registers.regs[0] = result as u64;
    }

    /// The system call that it is returning from. The result has replaced the first argument, which only /proc shows,
    /// and only while the thread has a system call number. `None` if the process handles asynchronous signals: a return
    /// from a handler to the end of a system call looks the same, but has the handler's first argument.
    pub fn read_system_call(&self) -> Option<SystemCall> {
        const NT_ARM_SYSTEM_CALL: i32 = 0x404;
        let is_after_svc = read_word(self.tid, self.registers.pc.wrapping_sub(4)).is_ok_and(|code| code as u32 == SVC);
        if !self.is_64_bit() || !is_after_svc || super::procfs::handles_asynchronous_signals(self.tid) {
            return None;
        }
        let number = self.registers.regs[8] as i32;
        write_register_set(self.tid, NT_ARM_SYSTEM_CALL, &number).ok()?;
        let line = std::fs::read_to_string(format!("/proc/{}/syscall", self.tid));
        write_register_set(self.tid, NT_ARM_SYSTEM_CALL, &-1i32).ok()?;
        let mut arguments: [u64; 6] = *self.registers.regs.first_chunk()?;
        arguments[0] = u64::from_str_radix(line.ok()?.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()?;
        Some(SystemCall { number: number.into(), arguments })
    }

    /// Makes the system call that it is returning from start again.
    pub fn restart_system_call(&mut self) {
        // `close` has taken effect even when it fails.
        if let Some(call) = self.read_system_call().filter(|call| call.number != libc::SYS_close) {
            self.load_system_call(call, self.registers.pc - 4);
            _ = self.write_registers();
        }
    }

    /// Makes it execute `call` by the system call instruction at `address`.
    pub fn load_system_call(&mut self, call: SystemCall, address: u64) {
        self.registers.regs[..6].copy_from_slice(&call.arguments);
        (self.registers.pc, self.registers.regs[8]) = (address, call.number as u64);
    }

    pub fn write_registers(&self) -> io::Result<()> {
        write_register_set(self.tid, libc::NT_PRSTATUS, &self.registers)
    }

    /// Whether it stopped on its return from a system call. The kernel has already cleared the call's number, and has
    /// moved the program counter back to the `svc` if it will restart the call.
    pub fn is_in_kernel(&self) -> bool {
        read_word(self.tid, self.registers.pc.wrapping_sub(4))
            .is_ok_and(|pair| pair as u32 == SVC || (pair >> 32) as u32 == SVC)
    }
}

impl StoppedThread {
    /// Reads the registers of thread `tid`, which is in a ptrace stop.
    pub fn read(pid: u32, tid: u32, signal: i32) -> io::Result<StoppedThread> {
        Ok(StoppedThread { pid, tid, registers: read_registers(tid)?, signal })
    }

    /// Resumes the thread untraced, and delivers its signal.
    pub fn detach(self) {
        _ = send_request(self.tid, PtraceRequest::Detach(self.signal));
    }

    /// The kernel's image of the vector registers and their control words.
    pub fn read_vector_state(&self) -> Option<Vec<u8>> {
        let mut state = vec![0; 4096];
        let length = read_register_set(self.tid, Self::VECTOR_REGISTER_SET, &mut state).ok()?;
        state.truncate(length);
        Some(state)
    }
}

#[derive(Clone, Copy)]
pub enum PtraceRequest {
    Seize,
    /// Also traces future threads and children, and reports execs. The kernel kills them all if the tracer dies.
    SeizeTree,
    /// Adds a stop before each exit to `SeizeTree`.
    TraceExits,
    Interrupt,
    /// Resumes, and delivers this signal.
    Continue(i32),
    /// Delivers this signal, and stops at the start of its handler.
    SingleStep(i32),
    /// Leaves the thread in its job-control stop, and reports when that ends.
    Listen,
    /// Resumes until the next entry to or exit from a system call.
    ResumeToSystemCall,
    /// Detaches, and delivers this signal.
    Detach(i32),
}

pub fn send_request(tid: u32, request: PtraceRequest) -> io::Result<()> {
    const TREE_OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_EXITKILL;
    let (code, data) = match request {
        // If corewait dies in a system-call stop, this option makes the pending trap an invalid signal.
        PtraceRequest::Seize => (libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD),
        PtraceRequest::SeizeTree => (libc::PTRACE_SEIZE, TREE_OPTIONS),
        PtraceRequest::TraceExits => (libc::PTRACE_SETOPTIONS, TREE_OPTIONS | libc::PTRACE_O_TRACEEXIT),
        PtraceRequest::Continue(signal) => (libc::PTRACE_CONT, signal),
        PtraceRequest::SingleStep(signal) => (libc::PTRACE_SINGLESTEP, signal),
        PtraceRequest::Listen => (libc::PTRACE_LISTEN, 0),
        PtraceRequest::Interrupt => (libc::PTRACE_INTERRUPT, 0),
        PtraceRequest::ResumeToSystemCall => (libc::PTRACE_SYSCALL, 0),
        PtraceRequest::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: none of these requests takes a pointer.
    check_status(unsafe { libc::ptrace(code, tid, 0usize, data as usize) })
}

/// Reads register set `kind` into `buffer`, and returns its length.
fn read_register_set(tid: u32, kind: i32, buffer: &mut [u8]) -> io::Result<usize> {
    let mut vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the kernel writes at most `iov_len` bytes, to `buffer`.
    check_status(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, kind as usize, &mut vector) })?;
    Ok(vector.iov_len)
}

fn read_registers(tid: u32) -> io::Result<user_regs_struct> {
    let mut bytes = [0u8; size_of::<user_regs_struct>()];
    // Unlike the register set, this request gives a 32-bit thread's registers in the 64-bit layout too.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the kernel writes one `user_regs_struct`.
    check_status(unsafe { libc::ptrace(libc::PTRACE_GETREGS, tid, 0usize, bytes.as_mut_ptr()) })?;
    #[cfg(target_arch = "aarch64")]
    read_register_set(tid, libc::NT_PRSTATUS, &mut bytes)?;
    // SAFETY: the struct consists of integers, so any bytes are valid.
    Ok(unsafe { std::mem::transmute::<[u8; size_of::<user_regs_struct>()], user_regs_struct>(bytes) })
}

#[cfg(target_arch = "aarch64")]
fn write_register_set<T>(tid: u32, kind: i32, value: &T) -> io::Result<()> {
    let vector = libc::iovec { iov_base: std::ptr::from_ref(value).cast_mut().cast(), iov_len: size_of::<T>() };
    // SAFETY: the kernel only reads `value`.
    check_status(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, tid, kind as usize, &mut { vector }) })
}

pub fn read_word(tid: u32, address: u64) -> io::Result<u64> {
    let mut word = 0u64;
    // SAFETY: the system call, unlike its wrapper, writes the word through its last argument.
    check_status(unsafe { libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKDATA, tid, address, &mut word) })?;
    Ok(word)
}

fn check_status(status: libc::c_long) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
