//! The process state that corewait inherited, which the profiled program must inherit unchanged.
//!
//! The Rust runtime ignores SIGPIPE and opens /dev/null on closed standard descriptors before `main`, and corewait
//! installs signal handlers and raises its descriptor limit. So the state is captured by a constructor.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

/// The kernel's `struct sigaction`: handler, flags, restorer and mask. The C library's wrapper refuses the signals that
/// it uses itself, although it replaces their inherited disposition when a thread starts.
type KernelAction = [usize; 4];

#[derive(Clone, Copy)]
struct InheritedState {
    /// Bit N - 1 is set if signal N was ignored.
    ignored_signals: u64,
    is_descriptor_closed: [bool; 3],
    descriptor_limit: Rlimit,
}

static STATE: OnceLock<InheritedState> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn capture_before_main() {
        get_state();
    }
    capture_before_main
};

fn get_state() -> InheritedState {
    *STATE.get_or_init(|| InheritedState {
        ignored_signals: SIGNALS.filter(|&signal| is_ignored_now(signal)).map(|signal| 1 << (signal - 1)).sum(),
        // SAFETY: F_GETFD takes no pointer, and fails on a closed descriptor.
        is_descriptor_closed: [0, 1, 2].map(|descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0),
        descriptor_limit: getrlimit(Resource::Nofile),
    })
}

fn is_ignored_now(signal: i32) -> bool {
    let mut action = KernelAction::default();
    // SAFETY: with a null new action, the call only writes the current one to `action`.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0usize, &raw mut action, size_of::<u64>()) };
    action[0] == libc::SIG_IGN
}

/// Whether `signal` was ignored when corewait started, as under `nohup`.
pub fn was_ignored(signal: i32) -> bool {
    get_state().ignored_signals >> (signal - 1) & 1 == 1
}

/// Raises the soft descriptor limit to the hard one: `--pid` needs perf events for each thread on each CPU.
pub fn raise_descriptor_limit() {
    let limit = get_state().descriptor_limit;
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Restores the state in a child between fork and exec. It makes only async-signal-safe calls.
pub(super) fn restore_in_child() {
    let state = get_state();
    _ = setrlimit(Resource::Nofile, state.descriptor_limit);
    for signal in SIGNALS {
        let action: KernelAction = [if was_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
        // SAFETY: the kernel only reads `action`, whose handler is not a function.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, 0usize, size_of::<u64>()) };
    }
    for descriptor in (0..3).filter(|&descriptor| state.is_descriptor_closed[descriptor as usize]) {
        // SAFETY: F_SETFD takes no pointer.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
