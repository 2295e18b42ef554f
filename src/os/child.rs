//! Starts the profiled program, signals it, and collects its exit status.

use std::io::ErrorKind;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Result, anyhow, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, set_child_subreaper, waitid};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::inherited_state;
use super::process_tree::ProcessTree;

/// Makes the program's orphans children of corewait, so that they can be found, and traced under Yama.
pub fn adopt_orphans() {
    _ = set_child_subreaper(Some(getpid()));
}

pub struct ChildProcess {
    pub pid: u32,
    tree: ProcessTree,
}

pub struct ExitInfo {
    /// As a shell reports it: 128 + N for signal N.
    pub status: u8,
    /// Includes the descendants that were waited for, as does `kernel_us`.
    pub user_us: u64,
    pub kernel_us: u64,
}

impl ChildProcess {
    /// Starts `command` with the state that corewait inherited, pinned to `cpus` if given.
    pub fn spawn(mut command: Command, cpus: Option<&[usize]>) -> Result<ChildProcess> {
        let affinity = cpus.map(build_cpu_set).transpose()?;
        // SAFETY: the closure makes only async-signal-safe system calls.
        unsafe {
            command.pre_exec(move || {
                inherited_state::restore_in_child();
                Ok(affinity.iter().try_for_each(|affinity| sched_setaffinity(None, affinity))?)
            });
        }
        let pid = command.spawn().map(|child| child.id()).map_err(|error| {
            let name = command.get_program().to_string_lossy();
            let cause = match error.kind() {
                ErrorKind::NotFound if std::path::Path::new(&*name).is_file() && name.contains('/') => {
                    "its interpreter is missing; check its #! line and line endings".into()
                }
                ErrorKind::NotFound => "no such program; check its path, or PATH".into(),
                ErrorKind::PermissionDenied => "permission denied; is it an executable file?".into(),
                ErrorKind::InvalidInput => format!("{error}; check that --cpu names CPUs that you may use"),
                _ => error.to_string(),
            };
            anyhow!("cannot run {name}: {cause}")
        })?;
        Ok(ChildProcess { pid, tree: ProcessTree::new(pid) })
    }

    /// Sends `signal` to the program and its descendants, as a terminal would.
    pub fn send_signal(&mut self, signal: i32) {
        self.tree.update_members();
        let Some(signal) = Signal::from_named_raw(signal) else { return };
        for pid in self.tree.members.iter().filter_map(|&pid| Pid::from_raw(pid as i32)) {
            _ = kill_process(pid, signal);
        }
    }

    /// Whether the program is a zombie. The kernel also reports a ptrace stop here, which is not an exit.
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = Pid::from_raw(self.pid as i32).and_then(|pid| waitid(WaitId::Pid(pid), options).ok()?);
        status.is_some_and(|status| !status.trapped())
    }

    /// Reaps the program, which must have exited.
    pub fn reap(self) -> ExitInfo {
        let mut raw_status = 0;
        // SAFETY: zeroes are a valid `rusage`, and both pointers are valid for writes.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::wait4(self.pid as i32, &mut raw_status, 0, &mut usage);
            usage
        };
        let status = ExitStatus::from_raw(raw_status);
        let status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8;
        let to_us = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        ExitInfo { status, user_us: to_us(usage.ru_utime), kernel_us: to_us(usage.ru_stime) }
    }
}

fn build_cpu_set(cpus: &[usize]) -> Result<CpuSet> {
    ensure!(cpus.iter().all(|&cpu| cpu < CpuSet::MAX_CPU), "--cpu names a CPU that this machine lacks");
    let mut cpu_set = CpuSet::new();
    cpus.iter().for_each(|&cpu| cpu_set.set(cpu));
    Ok(cpu_set)
}
