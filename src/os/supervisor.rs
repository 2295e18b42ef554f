//! Moves a ptrace recording into a helper process, which can still detach cleanly when corewait is killed.
//!
//! The kernel resumes a stopped thread when its tracer dies, but does not restore the registers that the tracer changed
//! to complete an interrupted system call. So the process that the user started, the supervisor, only waits. The helper
//! is also the program's parent, because Yama allows only an ancestor to trace.

use std::io;
use std::os::unix::process::parent_id;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};

use super::interrupt;

/// With their growing intervals, these take about 5 s.
const MAX_THREAD_EXIT_POLLS: u32 = 100;

/// Set in the helper only.
static SUPERVISOR_PID: OnceLock<u32> = OnceLock::new();

/// Forks the helper and returns in it; the supervisor exits with the helper's status. Does nothing in the helper.
pub fn fork_helper() -> io::Result<()> {
    if SUPERVISOR_PID.get().is_some() {
        return Ok(());
    }
    let supervisor_pid = std::process::id();
    // A thread that was joined stays listed until the kernel has finished its exit.
    let is_single_threaded = |attempt: u32| {
        std::thread::sleep(Duration::from_millis(attempt.into()));
        super::procfs::list_threads(supervisor_pid).len() <= 1
    };
    if !(0..MAX_THREAD_EXIT_POLLS).any(is_single_threaded) {
        return Err(io::Error::other("corewait has already started threads"));
    }
    // SAFETY: the process has one thread. If SIGCHLD were ignored, there would be no status to wait for.
    let fork_result = unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::fork()
    };
    if fork_result < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(helper_pid) = Pid::from_raw(fork_result) {
        exit_with_helper(helper_pid);
    }
    _ = SUPERVISOR_PID.set(supervisor_pid);
    interrupt::use_helper_counter();
    // A different name keeps `pkill corewait` from killing both processes.
    rustix::thread::set_name(c"cw-helper")?;
    arm_death_signal();
    Ok(())
}

/// While this exists, the helper survives the supervisor's death, and must poll `is_orphaned`.
pub struct ParentDeathSignalGuard(());

impl ParentDeathSignalGuard {
    pub fn acquire() -> ParentDeathSignalGuard {
        set_death_signal(None);
        ParentDeathSignalGuard(())
    }
}

impl Drop for ParentDeathSignalGuard {
    fn drop(&mut self) {
        arm_death_signal();
    }
}

/// Whether this is the helper and the supervisor has been killed.
pub fn is_orphaned() -> bool {
    SUPERVISOR_PID.get().is_some_and(|&supervisor_pid| parent_id() != supervisor_pid)
}

fn arm_death_signal() {
    set_death_signal(Some(Signal::KILL));
    if is_orphaned() {
        _ = signal_hook::low_level::raise(libc::SIGKILL);
    }
}

fn set_death_signal(signal: Option<Signal>) {
    if SUPERVISOR_PID.get().is_some() {
        _ = set_parent_process_death_signal(signal);
    }
}

fn exit_with_helper(helper_pid: Pid) -> ! {
    // The helper is this process's child, so `waitpid` fails only with EINTR.
    let status = loop {
        if let Ok(Some((_, status))) = waitpid(Some(helper_pid), WaitOptions::empty()) {
            break status;
        }
    };
    if let Some(signal) = status.terminating_signal() {
        _ = signal_hook::low_level::emulate_default_handler(signal);
        std::process::exit(128 + signal);
    }
    std::process::exit(status.exit_status().unwrap_or_default())
}
