//! Records on this machine.

mod background;
mod heap;
mod phases;
mod progress;
mod recording_loop;
mod summary;
mod termination;
mod tracing;
mod unpaused_traces;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use self::heap::HeapRecorder;
use self::phases::PhaseMarks;
use self::progress::ProgressLine;
use self::recording_loop::RecordingLoop;
use super::request::Request;
use crate::collect::{Collector, FileLocation};
use crate::cpu::Machine;
use crate::isa::Isa;
use crate::os::child::ChildProcess;
use crate::os::supervisor::{self, ParentDeathSignalGuard};
use crate::os::wakeup::ChildWakeup;
use crate::os::{clock, interrupt, procfs, scheduler, security};
use crate::recording::{Instrumentation, Recording};
use crate::sampler::{self, CoverageTracer, SamplerOptions};

pub fn record_local(request: &Request) -> Result<Recording> {
    let mut machine = Machine::from_root(Path::new("/"));
    // In a container, lxcfs can list CPUs from 0 as online, whatever the kernel's numbers for them are.
    machine
        .online_cpus
        .extend(request.pid.into_iter().chain([std::process::id()]).flat_map(scheduler::list_allowed_cpus));
    machine.online_cpus.sort_unstable();
    machine.online_cpus.dedup();
    validate_request(request, &machine)?;
    let is_coverage_run = request.instrumentation == Some(Instrumentation::Coverage);
    // Benchmarks would disturb a program that is already running, and it would disturb them. Coverage takes no traces.
    if request.pid.is_some() || is_coverage_run {
        machine.load_calibration();
    } else {
        machine.calibrate_parameters();
    }
    interrupt::install_handlers().context("cannot install signal handlers")?;
    let options = SamplerOptions {
        attached_pid: request.pid,
        rate: request.rate.unwrap_or(1.0),
        counts_events: !request.no_stat,
        records_stacks: !request.no_stacks,
    };
    let open_sampler = if is_coverage_run { sampler::open_coverage_sampler } else { sampler::open_sampler };
    let sampler = open_sampler(request.sampler, &machine, options)?;
    let wakeup = ChildWakeup::new().context("cannot open a socket pair")?;
    let mut command = request.build_command();
    let phases = PhaseMarks::new(request, command.as_mut())?;
    let mut collector = Collector::new(FileLocation::Live);
    collector.enable_unwinding(Isa::HOST.filter(|_| !request.no_stacks));
    if let Some(pid) = request.pid {
        collector.reload_mappings(pid).with_context(|| format!("cannot read the mappings of process {pid}"))?;
    }
    let heap = (request.instrumentation == Some(Instrumentation::Heap))
        .then(|| HeapRecorder::new(request, command.as_mut(), &mut collector))
        .transpose()?;
    let initial_stat = request.pid.and_then(procfs::read_process_stat);

    let progress = ProgressLine::new();
    let mut recording_loop = RecordingLoop::new(request, &machine, sampler, collector, phases, clock::now_ns());
    recording_loop.heap = heap;
    let death_signal_guard = ParentDeathSignalGuard::acquire();
    let coverage_tracer = command.as_mut().filter(|_| is_coverage_run).map(CoverageTracer::new).transpose()?;
    let child = command.map(|command| ChildProcess::spawn(command, request.cpus.as_deref())).transpose();
    let exit_info = child.map(|child| recording_loop.run_until_exit(child, wakeup, progress));
    // If ptrace was refused, the tracer's error explains that of the spawn.
    let coverage = coverage_tracer.map(CoverageTracer::finish).transpose()?;
    let exit_info = exit_info?;
    if supervisor::is_orphaned() {
        // Removes the phase file before dropping the guard kills this process.
        drop(recording_loop);
        bail!("corewait was killed");
    }
    drop(death_signal_guard);
    let mut recording = summary::build_recording(recording_loop, request, &machine, exit_info, initial_stat)?;
    if let Some((coverage, caveats)) = coverage {
        recording.coverage = coverage;
        recording.caveats.extend(caveats);
        recording.update_source_digests();
    }
    Ok(recording)
}

fn validate_request(request: &Request, machine: &Machine) -> Result<()> {
    ensure!(request.app.is_none(), "--app needs an Android device; give adb:SERIAL before OUT");
    if let Some(cpu) = request.cpus.iter().flatten().find(|cpu| !machine.online_cpus.contains(cpu)) {
        bail!("--cpu names CPU {cpu}, which this machine lacks or has offline");
    }
    ensure!(request.pid.is_some() || !request.command.is_empty(), "give a COMMAND after --, or --pid");
    let Some(pid) = request.pid else { return Ok(()) };
    ensure!(
        request.cpus.is_none(),
        "--cpu pins a command, not a running process; pin it with: taskset -apc LIST {pid}"
    );
    ensure!(procfs::is_alive(pid), "there is no process {pid}; check --pid");
    if procfs::is_access_denied(pid) {
        ensure!(
            procfs::is_owned_by_user(pid) || security::is_root(),
            "process {pid} is not yours to sample; run corewait as its owner or as root"
        );
        bail!(
            "process {pid} denies access, as it is not dumpable or has other credentials; run corewait with CAP_SYS_PTRACE"
        );
    }
    Ok(())
}
