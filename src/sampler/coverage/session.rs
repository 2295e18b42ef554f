//! The tracer's event loop, which follows threads, forks and execs, and passes signals on.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::{AddressSpace, open_memory};
use super::modules::ModuleTable;
use crate::os::exec_retry::retry_privileged_exec;
use crate::os::ptrace::{self, PtraceRequest, StoppedThread, WaitEvent};
use crate::os::{procfs, security};
use crate::recording::{Caveat, Coverage};

const MAX_LISTED_NAMES: usize = 5;
const INTERRUPTED_RESULT: i64 = -(libc::EINTR as i64);
const PARTIAL_CAVEAT: &str = "coverage-partial";
const INACCESSIBLE_REASON: &str = "its memory became inaccessible, as with PR_SET_DUMPABLE";

struct TracedProcess {
    space: AddressSpace,
    thread_count: usize,
}

#[derive(Default)]
pub struct Session {
    /// corewait's child, whose exit status belongs to the recording loop.
    root_pid: u32,
    table: ModuleTable,
    processes: FxHashMap<u32, TracedProcess>,
    pids_by_tid: FxHashMap<u32, u32>,
    /// The threads that will stop at the start of their SIGTRAP handler.
    stepping_tids: FxHashSet<u32>,
    is_detaching: bool,
    /// Why lines that ran may be reported as missed.
    partial_reasons: BTreeSet<String>,
}

impl Session {
    pub fn new(root_pid: u32) -> Session {
        let mut session = Session { root_pid, ..Session::default() };
        session.register_thread(root_pid);
        session
    }

    /// Handles events until no tracee is left. Once `must_stop` is set, each is restored and detached at its next stop.
    pub fn trace_processes(mut self, must_stop: &AtomicBool) -> (Coverage, Vec<Caveat>) {
        loop {
            if !self.is_detaching && must_stop.load(Ordering::SeqCst) {
                self.is_detaching = true;
                self.pids_by_tid.keys().for_each(|&tid| _ = ptrace::send_request(tid, PtraceRequest::Interrupt));
            }
            match ptrace::wait_for_own_tracee() {
                // A request fails only if the thread has been killed, which the next event reports.
                Ok(WaitEvent::Stopped { tid, status }) => _ = self.handle_stop(tid, status),
                Ok(WaitEvent::Exited { tid }) => {
                    self.unregister_thread(tid);
                    if tid == self.root_pid && !self.is_detaching {
                        std::thread::sleep(Duration::from_millis(1));
                    } else {
                        ptrace::reap_thread(tid);
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => break,
            }
        }
        let coverage = self.table.build_coverage();
        let caveats = self.list_caveats(&coverage);
        (coverage, caveats)
    }

    fn list_caveats(self, coverage: &Coverage) -> Vec<Caveat> {
        let names: Vec<String> = self.table.names_without_lines.into_iter().take(MAX_LISTED_NAMES).collect();
        let subject = if names.is_empty() { "the program".into() } else { names.join(", ") };
        let message = match self.table.system_program.filter(|_| names.is_empty()) {
            Some(path) => format!(
                "{path} is in a system directory, and nothing else ran that has source lines; to cover it, run a copy from \
                 another directory"
            ),
            None => format!("no source lines of your own code are known for {subject}; {}", Coverage::REBUILD_ADVICE),
        };
        let debug_info_caveat =
            (!names.is_empty() || coverage.files.is_empty()).then(|| Caveat::new(Coverage::NO_LINES_CAVEAT, message));
        let describe_reason = |reason| format!("the coverage of a process is incomplete: {reason}");
        let partial_caveats =
            self.partial_reasons.iter().map(|reason| Caveat::new(PARTIAL_CAVEAT, describe_reason(reason)));
        debug_info_caveat.into_iter().chain(partial_caveats).collect()
    }

    /// Returns the PID of thread `tid`, or `None` if the thread is no longer a tracee.
    fn register_thread(&mut self, tid: u32) -> Option<u32> {
        if let Some(&pid) = self.pids_by_tid.get(&tid) {
            return Some(pid);
        }
        let status = procfs::read_status(tid).filter(|status| status.tracerpid != 0)?;
        let pid = status.tgid as u32;
        if !self.processes.contains_key(&pid) {
            let space = AddressSpace::new(tid, self.processes.get(&(status.ppid as u32)).map(|parent| &parent.space));
            self.processes.insert(pid, TracedProcess { space, thread_count: 0 });
        }
        self.processes.get_mut(&pid)?.thread_count += 1;
        self.pids_by_tid.insert(tid, pid);
        Some(pid)
    }

    fn unregister_thread(&mut self, tid: u32) {
        self.stepping_tids.remove(&tid);
        let Some(pid) = self.pids_by_tid.remove(&tid) else { return };
        self.processes.entry(pid).and_modify(|process| process.thread_count -= 1);
        if self.processes[&pid].thread_count == 0 {
            self.processes.remove(&pid);
        }
    }

    /// The address space of the registered process `pid`, and the modules.
    fn get_space(&mut self, pid: u32) -> (&mut AddressSpace, &mut ModuleTable) {
        (&mut self.processes.get_mut(&pid).expect("a registered thread has a process").space, &mut self.table)
    }

    /// `status` is the signal, with the ptrace event in its second byte.
    fn handle_stop(&mut self, tid: u32, status: i32) -> io::Result<()> {
        if status >> 8 == libc::PTRACE_EVENT_EXEC {
            ptrace::acknowledge_stop(tid);
        }
        let Some(pid) = self.register_thread(tid) else {
            return ptrace::send_request(tid, PtraceRequest::Continue(if status >> 8 == 0 { status } else { 0 }));
        };
        let mut thread = StoppedThread::read(pid, tid, 0)?;
        match status >> 8 {
            0 => return self.handle_signal(thread, status),
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                // The child has its parent's breakpoints from before the following update.
                self.register_thread(ptrace::read_event_tid(tid)?);
                let (space, table) = self.get_space(pid);
                space.restore_retired_sites(table);
            }
            libc::PTRACE_EVENT_EXEC => self.handle_exec(&thread)?,
            // A zombie can be neither stopped nor detached.
            libc::PTRACE_EVENT_EXIT => return self.detach_thread(&thread),
            _ if self.is_detaching && thread.get_result() == INTERRUPTED_RESULT => thread.restart_system_call(),
            _ if self.is_detaching => {}
            _ if status & 0xff != libc::SIGTRAP => return ptrace::send_request(tid, PtraceRequest::Listen),
            _ if retry_privileged_exec(&mut thread).is_some() => {
                self.partial_reasons.insert("it is setuid or has file capabilities, so it ran untraced".into());
                return self.detach_thread(&thread);
            }
            _ => {}
        }
        self.resume_thread(&thread)
    }

    fn handle_exec(&mut self, thread: &StoppedThread) -> io::Result<()> {
        let &StoppedThread { pid, tid, .. } = thread;
        let former_tid = ptrace::read_event_tid(tid)?;
        if former_tid != tid {
            self.unregister_thread(former_tid);
        }
        *self.get_space(pid).0 = AddressSpace::new(tid, None);
        // Before the exec, `Command::spawn` could take the exit stop for the exit.
        ptrace::send_request(tid, PtraceRequest::TraceExits)?;
        if !self.is_detaching {
            self.update_images(thread);
        }
        // The next stop precedes the program's first instruction, where `retry_privileged_exec` applies.
        if security::is_root() { Ok(()) } else { ptrace::send_request(tid, PtraceRequest::Interrupt) }
    }

    fn update_images(&mut self, thread: &StoppedThread) {
        let (space, table) = self.get_space(thread.pid);
        // An error is irrelevant if the thread has been killed.
        if let Err(error) = space.update_images(thread.tid, table)
            && StoppedThread::read(thread.pid, thread.tid, 0).is_ok()
        {
            self.partial_reasons.insert(format!("its code could not be patched through /proc: {error}"));
        }
    }

    fn handle_signal(&mut self, mut thread: StoppedThread, signal: i32) -> io::Result<()> {
        let tid = thread.tid;
        if self.stepping_tids.remove(&tid) && signal == libc::SIGTRAP {
            // A breakpoint resets the handler of a blocked SIGTRAP, and a handler blocks its own signal.
            thread.unblock_trap_signal()?;
        } else if !self.handle_breakpoint(&mut thread)? {
            thread.signal = signal;
            if signal == libc::SIGTRAP && !self.is_detaching && procfs::is_signal_caught(tid, signal) {
                self.stepping_tids.insert(tid);
                return ptrace::send_request(tid, PtraceRequest::SingleStep(signal));
            }
            // An ignored signal interrupts a system call only under ptrace.
            if thread.get_result() == INTERRUPTED_RESULT && procfs::is_signal_ignored(tid, signal) {
                thread.restart_system_call();
            }
        }
        self.resume_thread(&thread)
    }

    /// Returns false if the signal of `thread` must be delivered to the program.
    fn handle_breakpoint(&mut self, thread: &mut StoppedThread) -> io::Result<bool> {
        let Some(address) = thread.find_breakpoint_address() else { return Ok(false) };
        let (space, table) = self.get_space(thread.pid);
        let Some(location) = space.find_site(address, table).or_else(|| {
            _ = space.update_images(thread.tid, table);
            space.find_site(address, table)
        }) else {
            return Ok(false);
        };
        let module = &mut table.modules[location.module_index];
        if module.sites[location.site_index].is_loader_hook() {
            self.update_images(thread);
            return thread.return_to_caller().map(|()| true);
        }
        module.record_hit(location.site_index);
        let is_restored = space.restore_site(location, table).is_ok();
        space.restore_retired_sites(table);
        // A child that such a process forks would have breakpoints that cannot be removed.
        if open_memory(thread.tid).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            space.restore_all_sites(thread.tid, table);
            self.partial_reasons.insert(INACCESSIBLE_REASON.into());
        }
        if is_restored { thread.jump_to_address(address).map(|()| true) } else { Ok(false) }
    }

    fn resume_thread(&mut self, thread: &StoppedThread) -> io::Result<()> {
        if self.is_detaching {
            let (space, table) = self.get_space(thread.pid);
            space.restore_all_sites(thread.tid, table);
            // The SIGTRAP of a breakpoint can still be queued behind this stop.
            if !procfs::is_signal_deliverable(thread.tid, libc::SIGTRAP) {
                return self.detach_thread(thread);
            }
        }
        ptrace::send_request(thread.tid, PtraceRequest::Continue(thread.signal))
    }

    fn detach_thread(&mut self, thread: &StoppedThread) -> io::Result<()> {
        self.unregister_thread(thread.tid);
        ptrace::send_request(thread.tid, PtraceRequest::Detach(thread.signal))
    }
}
