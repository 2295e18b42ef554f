//! Probes which kinds of sampling this machine permits.

use std::io;

use perf_event::events::Software;

use super::capabilities::{AccessError, Capabilities};
use super::perf_event::event::{self, EventTarget};
use super::perf_event::event_probe::remove_dead_events;
use crate::cpu::{EventPlan, Machine};
use crate::os::procfs::read_kernel_setting;
use crate::os::security::{is_blocked_by_seccomp, is_root};
use crate::recording::EventRole;

impl AccessError {
    fn new(kind: &'static str, reason: impl Into<String>, fix: Option<&str>) -> AccessError {
        AccessError { kind, reason: reason.into(), fix: fix.map(Into::into) }
    }

    /// Explains an error from opening perf events or their rings.
    pub fn from_perf(error: &io::Error) -> AccessError {
        let paranoid = read_paranoid_level().unwrap_or(2);
        match error.raw_os_error() {
            None if error.kind() == io::ErrorKind::OutOfMemory => {
                let fix = "sudo sysctl kernel.perf_event_mlock_kb=8192";
                AccessError::new("memlock", "the limit on locked memory is exhausted", Some(fix))
            }
            Some(libc::EMFILE | libc::ENFILE) => {
                AccessError::new("files", "the limit on open files is too low for perf events", Some("ulimit -n 65536"))
            }
            _ if is_blocked_by_seccomp(libc::SYS_perf_event_open) => AccessError::new(
                "seccomp",
                "a seccomp filter refuses perf_event_open",
                Some("docker run --cap-add PERFMON ..."),
            ),
            Some(libc::EACCES | libc::EPERM) if paranoid > 2 => {
                let fix = "sudo sysctl kernel.perf_event_paranoid=2";
                AccessError::new("paranoid", format!("kernel.perf_event_paranoid is {paranoid}"), Some(fix))
            }
            Some(libc::ENOSYS) => AccessError::new("kernel", "this kernel has no perf events", None),
            _ => AccessError::new("refused", format!("perf events are refused: {error}"), None),
        }
    }
}

pub fn probe_capabilities(machine: &Machine) -> anyhow::Result<Capabilities> {
    let plans = probe_plans(machine);
    let sampled_events = plans.iter().flatten().flat_map(|plan| &plan.sampled_events);
    Ok(Capabilities {
        event_names: sampled_events.filter_map(|(_, candidates)| Some(candidates.first()?.1.name.clone())).collect(),
        samplers: [("counters", plans.map(drop)), ("timer", check_timer()), ("ptrace", check_ptrace())],
        paranoid_level: read_paranoid_level(),
        can_trace: check_memory_access().is_ok(),
    })
}

/// Returns the plans of `machine`, with a working event first in each role that has one.
pub fn probe_plans(machine: &Machine) -> Result<Vec<EventPlan>, AccessError> {
    check_counters(machine)?;
    let plans: Vec<EventPlan> = machine.plans.iter().cloned().map(remove_dead_events).collect();
    match plans.iter().find(|plan| plan.sampled_events[EventRole::Main as usize].1.is_empty()) {
        Some(plan) => {
            Err(AccessError::new("dead-pmu", format!("no counter counts cycles on {}", plan.core_name), None))
        }
        None => Ok(plans),
    }
}

/// Whether the CPU's cycle counter delivers samples. An event can open and never count, as in some virtual machines.
fn check_counters(machine: &Machine) -> Result<(), AccessError> {
    let cycle_events =
        machine.plans.iter().flat_map(|plan| &plan.sampled_events).filter(|(role, _)| *role == EventRole::Main);
    let mut access_error = None;
    let mut rings = Vec::new();
    for (event, _) in cycle_events.flat_map(|(_, choices)| choices) {
        let mut builder = event::build_hardware_event(event, EventTarget::Thread(0));
        match event::open_event(builder.inherit(false).sample_period(100_000)) {
            Ok(counter) => {
                rings.push(counter.sampled(1).map_err(|_| AccessError::from_perf(&io::ErrorKind::OutOfMemory.into()))?)
            }
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL)
                ) => {}
            Err(error) => access_error = Some(AccessError::from_perf(&error)),
        }
    }
    if rings.is_empty() {
        return Err(access_error.unwrap_or(AccessError::new(
            "no-pmu",
            "the CPU shows no counters (no PMU), as in most virtual machines",
            None,
        )));
    }
    // The wait is bounded by iterations, because on a loaded machine wall time says little about cycles.
    for _ in 0..200 {
        (0..100_000).for_each(|step| _ = std::hint::black_box(step));
        if rings.iter_mut().any(|ring| ring.next_record().is_some()) {
            return Ok(());
        }
    }
    Err(AccessError::new("dead-pmu", "the cycle counter opens but delivers no samples (a dead PMU)", None))
}

/// Whether the kernel's clock can be sampled.
fn check_timer() -> Result<(), AccessError> {
    let counter = event::build_software_event(Software::CPU_CLOCK, EventTarget::Thread(0)).inherit(false).build();
    let ring = counter.and_then(|counter| counter.sampled(1).map_err(|_| io::ErrorKind::OutOfMemory.into()));
    ring.map(drop).map_err(|error| AccessError::from_perf(&error))
}

/// Whether corewait may attach to its child, which the ptrace sampler needs.
pub fn check_ptrace() -> Result<(), AccessError> {
    check_tracing_call(libc::SYS_ptrace, "ptrace")
}

/// Whether corewait may read the memory of its child, which traces need.
pub fn check_memory_access() -> Result<(), AccessError> {
    check_tracing_call(libc::SYS_process_vm_readv, "process_vm_readv")
}

/// Yama applies one rule to both system calls.
fn check_tracing_call(number: libc::c_long, name: &str) -> Result<(), AccessError> {
    let scope = read_kernel_setting("yama/ptrace_scope").unwrap_or(0);
    if is_blocked_by_seccomp(number) {
        let fix = Some("docker run --cap-add SYS_PTRACE ...");
        Err(AccessError::new("seccomp", format!("a seccomp filter refuses {name}"), fix))
    } else if scope > 1 + i64::from(is_root()) {
        let fix = (scope == 2).then_some("sudo sysctl kernel.yama.ptrace_scope=1");
        Err(AccessError::new("yama", format!("kernel.yama.ptrace_scope is {scope}"), fix))
    } else {
        Ok(())
    }
}

fn read_paranoid_level() -> Option<i64> {
    read_kernel_setting("perf_event_paranoid")
}
