//! Turns a CPU exception inside a stub into an error return from that stub.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::{io, mem, ptr};

use super::host;

const FAULT_SIGNALS: [c_int; 4] = [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE];

/// The action that each of `FAULT_SIGNALS` had before `install_handlers`.
static PREVIOUS_ACTIONS: [OnceLock<libc::sigaction>; 4] = [const { OnceLock::new() }; 4];

thread_local! {
    /// The start and end of the stubs that this thread may be executing. It has a constant initializer and no
    /// destructor, so a signal handler can read it.
    static STUB_RANGE: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Installs the handlers, once per process.
pub fn install_handlers() -> io::Result<()> {
    static RESULT: OnceLock<Result<(), io::ErrorKind>> = OnceLock::new();
    let install_all = || (0..FAULT_SIGNALS.len()).try_for_each(install_handler).map_err(|error| error.kind());
    Ok((*RESULT.get_or_init(install_all))?)
}

fn install_handler(index: usize) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction`, the pointers are valid or null, and `handle_fault` has the signature
    // that `SA_SIGINFO` requires.
    let is_installed = unsafe {
        let (mut previous, mut action): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = handle_fault as *const () as usize;
        // The runtime's stack overflow handler needs the alternate stack.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(FAULT_SIGNALS[index], ptr::null(), &mut previous) == 0
            && PREVIOUS_ACTIONS[index].set(previous).is_ok()
            && libc::sigaction(FAULT_SIGNALS[index], &action, ptr::null_mut()) == 0
    };
    if is_installed { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// # Safety
/// The arguments must be those that the kernel passes to a signal handler.
unsafe extern "C" fn handle_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the caller's guarantee.
    let (is_exception, machine) =
        unsafe { ((*info).si_code > 0, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext) };
    let (start, end) = STUB_RANGE.get();
    if is_exception && (start..end).contains(&host::get_interrupted_ip(machine)) {
        // SAFETY: the thread was interrupted in a stub.
        return unsafe { host::abort_stub(machine) };
    }
    let index = FAULT_SIGNALS.iter().position(|&candidate| candidate == signal);
    let Some(previous) = index.and_then(|index| PREVIOUS_ACTIONS[index].get()) else { return };
    // SAFETY: `previous` came from the kernel, and its flags give its handler's signature. `sigaction` and `raise` are
    // async-signal-safe.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_IGN if !is_exception => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // An exception recurs when this handler returns. A signal that was sent has to be raised again.
                libc::sigaction(signal, previous, ptr::null_mut());
                if !is_exception {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                    signal, info, context,
                );
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// While this exists, the thread survives exceptions in one arena's stubs.
pub struct FaultScope {
    previous_range: (usize, usize),
    previous_mask: libc::sigset_t,
}

impl FaultScope {
    /// Also unblocks `FAULT_SIGNALS`, because an exception whose signal is blocked kills the process.
    pub fn enter(stub_range: Range<usize>) -> Self {
        // SAFETY: all zeros is the empty signal set, and the pointers are valid.
        let previous_mask = unsafe {
            let (mut signals, mut previous_mask): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
            for signal in FAULT_SIGNALS {
                libc::sigaddset(&mut signals, signal);
            }
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, &mut previous_mask);
            previous_mask
        };
        Self { previous_range: STUB_RANGE.replace((stub_range.start, stub_range.end)), previous_mask }
    }
}

impl Drop for FaultScope {
    fn drop(&mut self) {
        STUB_RANGE.set(self.previous_range);
        // SAFETY: `previous_mask` is a valid signal set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous_mask, ptr::null_mut()) };
    }
}
