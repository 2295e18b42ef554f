//! Probes the kernel features that the samplers need. Uses no corewait code, so that a bug there cannot disable tests.

use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use perf_event::Builder;
use perf_event::events::{Event, Hardware, Software};

const SAMPLE_PERIOD: u64 = 100_000;
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);

pub fn probe_sampler(sampler: &str) -> io::Result<()> {
    match sampler {
        "counters" => probe_perf_event(Hardware::CPU_CYCLES),
        "timer" => probe_perf_event(Software::CPU_CLOCK),
        "ptrace" => probe_ptrace(),
        _ => panic!("unknown sampler {sampler}"),
    }
}

/// Succeeds if `event` opens for this thread and delivers a user-space sample within `SAMPLE_TIMEOUT`.
fn probe_perf_event(event: impl Event) -> io::Result<()> {
    let mut sampler = Builder::new(event).sample_period(SAMPLE_PERIOD).build()?.sampled(1)?;
    sampler.enable()?;
    let deadline = Instant::now() + SAMPLE_TIMEOUT;
    while sampler.next_record().is_none() {
        if Instant::now() > deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(())
}

/// Succeeds if this process can attach to its own child.
fn probe_ptrace() -> io::Result<()> {
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().expect("cannot start cat");
    // SAFETY: PTRACE_SEIZE dereferences no pointer.
    let status = unsafe { libc::ptrace(libc::PTRACE_SEIZE, child.id() as libc::pid_t, 0usize, 0usize) };
    let result = if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    child.kill().unwrap();
    child.wait().unwrap();
    result
}
