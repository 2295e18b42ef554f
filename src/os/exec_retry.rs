//! Repeats an exec that lost its privileges to a ptrace stop.
//!
//! The kernel ignores setuid bits and file capabilities if the thread has an unprivileged tracer at the exec. The stop
//! then comes before the new program's first instruction, so the same exec can run again once the tracer has detached.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use procfs::process::Process;

use super::ptrace::{self, StoppedThread, SystemCall};

/// The vDSO's code lies in its first pages, and has a system call instruction for its fallbacks.
const VDSO_SEARCH_BYTES: usize = 8192;

/// If `thread` has just executed a privileged program, makes it do so again when it resumes.
pub fn retry_privileged_exec(thread: &mut StoppedThread) -> Option<()> {
    let (tid, mut registers) = (thread.tid, thread.get_user_registers().general);
    let stack_pointer = std::mem::take(&mut registers[StoppedThread::STACK_POINTER_INDEX]);
    // An exec clears every other register.
    if registers != [0; 32] || !thread.is_64_bit() || super::security::is_root() {
        return None;
    }
    let executable_path = format!("/proc/{tid}/exe");
    let executable = fs::metadata(&executable_path).ok()?;
    let has_capabilities = || rustix::fs::getxattr(&executable_path, "security.capability", &mut [0; 32]).is_ok();
    if executable.mode() & (libc::S_ISUID | libc::S_ISGID) == 0 && !has_capabilities() {
        return None;
    }
    let auxiliary_vector = Process::new(tid as i32).ok()?.auxv().ok()?;
    let (path_address, vdso_address) =
        (*auxiliary_vector.get(&libc::AT_EXECFN)?, *auxiliary_vector.get(&libc::AT_SYSINFO_EHDR)?);
    let memory = File::open(format!("/proc/{tid}/mem")).ok()?;
    let read_bytes = |address: u64, max_length: usize| {
        let mut bytes = vec![0; max_length];
        let length = memory.read_at(&mut bytes, address).ok()?;
        bytes.truncate(length);
        Some(bytes)
    };

    // A failed exec would return into the vDSO, so its path must still name the same file.
    let path = read_bytes(path_address, libc::PATH_MAX as usize)?;
    let path = OsStr::from_bytes(path.split(|&byte| byte == 0).next()?);
    let named = fs::metadata(std::path::Path::new(&format!("/proc/{tid}/cwd")).join(path)).ok()?;
    if (named.dev(), named.ino()) != (executable.dev(), executable.ino()) {
        return None;
    }
    let instruction = StoppedThread::SYSTEM_CALL_INSTRUCTION;
    let vdso = read_bytes(vdso_address, VDSO_SEARCH_BYTES)?;
    let offset = memchr::memmem::find(&vdso, instruction)?;
    // The stack holds argc, then argv and envp, each with a null terminator.
    let argument_count = ptrace::read_word(tid, stack_pointer).ok()?;
    let arguments = [path_address, stack_pointer + 8, stack_pointer + 8 * (argument_count + 2), 0, 0, 0];
    thread.load_system_call(SystemCall { number: libc::SYS_execve, arguments }, vdso_address + offset as u64);
    thread.write_registers().ok()
}
