//! A thread of another process: its CPU time, name and registers.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{FILETIME, LocalFree};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_CONTROL_AMD64, CONTEXT_INTEGER_AMD64, GetThreadContext,
};
use windows_sys::Win32::System::Threading::*;

use super::handle::{check_status, is_signaled};
use crate::stream::UserRegisters;

/// The kernel requires this alignment, which the binding omits.
#[derive(Default)]
#[repr(C, align(16))]
struct AlignedContext(CONTEXT);

/// Windows advances these at its clock interrupt, usually by 15.6 ms.
#[derive(Clone, Copy, Default)]
pub struct CpuTimes {
    pub user_ns: u64,
    pub kernel_ns: u64,
}

pub struct Thread {
    handle: OwnedHandle,
    pub tid: u32,
}

impl Thread {
    pub(super) fn from_handle(handle: OwnedHandle) -> Thread {
        // SAFETY: the handle is open.
        Thread { tid: unsafe { GetThreadId(handle.as_raw_handle()) }, handle }
    }

    pub fn has_exited(&self) -> bool {
        is_signaled(&self.handle)
    }

    pub fn read_cpu_times(&self) -> io::Result<CpuTimes> {
        let [mut creation, mut exit, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: the handle is open, and the pointers are valid.
        check_status(unsafe {
            GetThreadTimes(self.handle.as_raw_handle(), &mut creation, &mut exit, &mut kernel, &mut user)
        })?;
        let to_ns = |time: FILETIME| 100 * (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime));
        Ok(CpuTimes { user_ns: to_ns(user), kernel_ns: to_ns(kernel) })
    }

    /// The name that `SetThreadDescription` gave the thread.
    pub fn read_name(&self) -> Option<String> {
        let mut text = null_mut();
        // SAFETY: on success, `text` is a null-terminated string that the caller must free.
        unsafe {
            (GetThreadDescription(self.handle.as_raw_handle(), &mut text) >= 0).then_some(())?;
            let units: Vec<u16> = (0..).map(|index| *text.add(index)).take_while(|&unit| unit != 0).collect();
            LocalFree(text.cast());
            Some(String::from_utf16_lossy(&units)).filter(|name| !name.is_empty())
        }
    }

    /// Suspends the thread while `inspect` is called with its registers.
    pub fn inspect_suspended<T>(&self, inspect: impl FnOnce(UserRegisters) -> T) -> io::Result<T> {
        // SAFETY: the handle is open.
        check_suspend_count(unsafe { SuspendThread(self.handle.as_raw_handle()) })?;
        let result = self.read_registers().map(inspect);
        self.resume().and(result)
    }

    pub(super) fn resume(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check_suspend_count(unsafe { ResumeThread(self.handle.as_raw_handle()) })
    }

    /// Also waits until the suspension has taken effect.
    fn read_registers(&self) -> io::Result<UserRegisters> {
        let AlignedContext(context) = &mut AlignedContext::default();
        context.ContextFlags = CONTEXT_CONTROL_AMD64 | CONTEXT_INTEGER_AMD64;
        // SAFETY: the handle is open, and `context` is aligned.
        check_status(unsafe { GetThreadContext(self.handle.as_raw_handle(), context) })?;
        let CONTEXT { Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15, .. } = *context;
        let mut registers = UserRegisters { ip: context.Rip, ..UserRegisters::default() };
        registers.general[..16]
            .copy_from_slice(&[Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15]);
        Ok(registers)
    }
}

fn check_suspend_count(previous_count: u32) -> io::Result<()> {
    check_status((previous_count != u32::MAX).into())
}

/// Lets the calling thread preempt a program that uses every CPU. New threads and processes do not inherit it.
pub fn raise_current_thread_priority() {
    // SAFETY: the pseudo-handle is always valid.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_TIME_CRITICAL) };
}
