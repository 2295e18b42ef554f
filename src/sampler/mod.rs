//! Samples a local program, through perf events or ptrace, or on Windows by suspending its threads.

#[cfg(target_os = "linux")]
pub mod access;
#[cfg(target_os = "linux")]
mod blocked_thread;
mod capabilities;
pub mod caveats;
#[cfg(target_os = "linux")]
mod coverage;
#[cfg(target_os = "linux")]
mod interface;
#[cfg(target_os = "linux")]
mod null;
#[cfg(target_os = "linux")]
mod perf_event;
#[cfg(target_os = "linux")]
mod ptrace;
#[cfg(target_os = "linux")]
mod selection;
#[cfg(target_os = "linux")]
mod tracer;
#[cfg(all(windows, target_arch = "x86_64"))]
mod windows;

pub use self::capabilities::{AccessError, Capabilities, SamplerKind};
#[cfg(all(windows, target_arch = "x86_64"))]
pub use self::windows::{SuspendSampler, probe_capabilities};
#[cfg(target_os = "linux")]
pub use self::{
    access::probe_capabilities,
    coverage::CoverageTracer,
    interface::{RecordSink, Sampler, SamplerOptions},
    selection::{open_coverage_sampler, open_sampler},
    tracer::{ALL_ADDRESSES, TraceOutcome, Tracer},
};

#[cfg(not(any(target_os = "linux", all(windows, target_arch = "x86_64"))))]
pub fn probe_capabilities(_machine: &crate::cpu::Machine) -> anyhow::Result<Capabilities> {
    Err(crate::os::host::build_unsupported_error())
}
