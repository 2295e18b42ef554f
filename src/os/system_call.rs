//! The system call in which a thread is blocked, from /proc/PID/task/TID/syscall.

use std::fs::File;
use std::io::{self, Read};

pub struct BlockedState {
    /// The number and arguments of the call. `None` if the thread is blocked in a page fault or is stopped.
    pub call: Option<(libc::c_long, [u64; 6])>,
    pub stack_pointer: u64,
    pub ip: u64,
}

/// `None` if thread `tid` is runnable or is exiting. This needs the permission that ptrace needs, but does not attach.
pub fn read_blocked_state(pid: u32, tid: u32) -> io::Result<Option<BlockedState>> {
    let mut buffer = [0; 256];
    let length = File::open(format!("/proc/{pid}/task/{tid}/syscall"))?.read(&mut buffer)?;
    Ok(str::from_utf8(&buffer[..length]).ok().and_then(parse_state))
}

fn parse_state(line: &str) -> Option<BlockedState> {
    let mut fields = line.split_ascii_whitespace();
    let number: libc::c_long = fields.next()?.parse().ok()?;
    let mut read_word = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    let mut arguments = [0; 6];
    for argument in arguments.iter_mut().filter(|_| number >= 0) {
        *argument = read_word()?;
    }
    let (stack_pointer, ip) = (read_word()?, read_word()?);
    (ip != 0).then_some(BlockedState { call: (number >= 0).then_some((number, arguments)), stack_pointer, ip })
}
