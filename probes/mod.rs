//! Small kernels that each have one known stall, with a twin that removes it.
//!
//! This directory uses only `core`. It is a module of corewait, and with `main.rs` a static program of its own.
//! The kernels are assembly, so that every build runs the same instructions.

/// Defines a `Kernel` from assembly, under the symbol `probe_NAME`. Several names get a copy each.
macro_rules! kernel {
    ([$($name:ident),+], $text:expr) => { $(kernel!($name, $text);)+ };
    ($name:ident, $($text:expr),+) => {
        #[unsafe(naked)]
        #[unsafe(export_name = concat!("probe_", stringify!($name)))]
        pub unsafe extern "C" fn $name(_data: *mut u8, _steps: usize, _mask: usize, _state: usize) -> usize {
            core::arch::naked_asm!(concat!($($text),+))
        }
    };
}

pub mod bandwidth;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod isa;
pub mod system;
mod thread;
mod workloads;

use core::fmt;

use system::{ProbeError, read_cpu_time_ns};
use workloads::Workload;

type Prepare = fn(twin: bool) -> Result<Workload, ProbeError>;
/// Runs `steps` steps over `data`, whose size is `mask + 1`, and returns the next `state`. That is an offset into
/// `data`, unless the kernel gives it another meaning.
type Kernel = unsafe extern "C" fn(data: *mut u8, steps: usize, mask: usize, state: usize) -> usize;

pub struct Probe {
    pub name: &'static str,
    /// The expected stall kind.
    pub kind: &'static str,
    pub description: &'static str,
    prepare: Prepare,
}

const fn define_probe(name: &'static str, kind: &'static str, description: &'static str, prepare: Prepare) -> Probe {
    Probe { name, kind, description, prepare }
}

pub const PROBES: [Probe; 20] = [
    define_probe("chase", "miss", "follows pointers through 128 MiB", workloads::prepare_chase),
    define_probe("stream", "bandwidth", "reads 256 MiB in order", workloads::prepare_stream),
    define_probe("conflict", "conflict", "follows 32 pointers 16 KiB apart", workloads::prepare_conflict),
    define_probe("pages", "tlb", "follows pointers through 256 pages", workloads::prepare_pages),
    define_probe("split", "split", "stores across a page boundary", workloads::prepare_split),
    define_probe("forward", "forward", "loads a word over a stored byte", workloads::prepare_forward),
    define_probe("sharing", "sharing", "increments one word from two threads", workloads::prepare_sharing),
    define_probe(
        "falseshare",
        "false_sharing",
        "increments adjacent words from two threads",
        workloads::prepare_falseshare,
    ),
    define_probe("atomic", "atomic", "increments a word atomically", workloads::prepare_atomic),
    define_probe("branchy", "direction", "branches on random bytes", workloads::prepare_branchy),
    define_probe("dispatch", "target", "jumps to random targets", workloads::prepare_dispatch),
    define_probe("recurse", "return", "nests 256 calls", workloads::prepare_recurse),
    define_probe("fmachain", "chain", "feeds each multiply-add to the next", workloads::prepare_fmachain),
    define_probe("divide", "divide", "divides independent integers", workloads::prepare_divide),
    define_probe("denormal", "denormal", "multiplies denormal numbers", workloads::prepare_denormal),
    define_probe("timestamp", "serialize", "reads the time-stamp counter", workloads::prepare_timestamp),
    define_probe("frontend", "fetch", "jumps about in 256 KiB of code", workloads::prepare_frontend),
    define_probe("fault", "fault", "writes to newly mapped pages", workloads::prepare_fault),
    define_probe("syscall", "syscall", "calls getppid", workloads::prepare_syscall),
    define_probe("busy", "throughput", "adds at the core's full rate", workloads::prepare_busy),
];

/// When a run ends, at the next batch boundary.
#[derive(Clone, Copy)]
pub enum RunLimit {
    Steps(u64),
    /// CPU time, so that a loaded machine gets as many samples.
    Nanoseconds(u64),
}

impl RunLimit {
    pub const DEFAULT: RunLimit = RunLimit::Nanoseconds(400_000_000);
}

impl Workload {
    /// Runs batches until `is_done(steps, cpu_ns)` returns true.
    fn run_until(&mut self, is_done: impl Fn(u64, u64) -> bool) -> Throughput {
        let (start, mut steps) = (read_cpu_time_ns(), 0);
        let (data, size) = self.data.as_raw_parts();
        loop {
            // SAFETY: a kernel accesses only offsets that it masks in a buffer whose size is a power of two, or that
            // its workload has set.
            self.state = unsafe { (self.kernel)(data, self.batch_steps, size - 1, self.state) };
            steps += self.batch_steps as u64;
            let ns = read_cpu_time_ns() - start;
            if is_done(steps, ns) {
                return Throughput { steps, ns, bytes: steps * self.bytes_per_step as u64 };
            }
        }
    }
}

/// The steps, CPU time and bytes of one run.
pub struct Throughput {
    steps: u64,
    ns: u64,
    bytes: u64,
}

impl fmt::Display for Throughput {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.3} ns a step, {} steps", self.ns as f64 / self.steps as f64, self.steps)?;
        match self.bytes {
            0 => Ok(()),
            bytes => write!(out, ", {bytes} bytes, {:.1} GB/s", bytes as f64 / self.ns as f64),
        }
    }
}

impl Probe {
    pub fn from_name(name: &str) -> Option<&'static Probe> {
        PROBES.iter().find(|probe| probe.name.eq_ignore_ascii_case(name))
    }

    pub fn run(&self, twin: bool, limit: RunLimit) -> Result<Throughput, ProbeError> {
        Ok((self.prepare)(twin)?.run_until(|steps, ns| match limit {
            RunLimit::Steps(min_steps) => steps >= min_steps,
            RunLimit::Nanoseconds(min_ns) => ns >= min_ns,
        }))
    }
}
