//! Records on this machine, where that is x86-64 Windows.

use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::request::Request;
use super::shell::CMD_ARGUMENTS;
use crate::collect::{Collector, FileLocation, RunTimeline};
use crate::cpu::Machine;
use crate::isa::Isa;
use crate::os::clock::{self, MILLISECOND};
use crate::os::windows::{self, Job};
use crate::os::{host, interrupt};
use crate::recording::{Caveat, CompletionState, EventRole, Recording, Unit};
use crate::sampler::{SamplerKind, SuspendSampler};

const CPU_READING_INTERVAL_NS: u64 = 20 * MILLISECOND;
/// The longest sleep, which bounds the delay in noticing an exit or a timeout at a low sampling rate.
const MAX_SLEEP_NS: u64 = 5 * MILLISECOND;

/// Why sampling stopped.
enum EndReason {
    CommandExited(ExitStatus),
    TargetExited,
    Timeout,
    Interrupt,
}

pub fn record_local(request: &Request) -> Result<Recording> {
    validate_request(request)?;
    interrupt::install_handlers().context("cannot install signal handlers")?;
    let mut sampler = SuspendSampler::new(request.rate.unwrap_or(1.0), !request.no_stacks);
    request.pid.into_iter().try_for_each(|pid| sampler.attach_process(pid))?;
    let mut collector = Collector::new(FileLocation::Live);
    collector.set_unit(Unit::Ns);
    collector.enable_unwinding(Isa::HOST.filter(|_| !request.no_stacks));
    windows::raise_current_thread_priority();

    let start = clock::now_ns();
    let mut timeline = RunTimeline { start, cpu_readings: vec![(start, 0)], ..RunTimeline::default() };
    let mut job = build_command(request).map(|command| Job::spawn(command, request.cpus.as_deref())).transpose()?;
    let mut sink = |record| collector.add_record(record, |_| Some(EventRole::Main));
    let mut next_poll_ns = start;
    let end_reason = loop {
        let now_ns = clock::now_ns();
        if now_ns >= next_poll_ns {
            next_poll_ns = sampler.poll_records(now_ns, job.as_ref().filter(|_| request.pid.is_none()), &mut sink);
        }
        if timeline.cpu_readings.last().is_some_and(|(time_ns, _)| now_ns >= time_ns + CPU_READING_INTERVAL_NS) {
            timeline.cpu_readings.push((now_ns, sampler.cpu_ns));
        }
        if let Some(reason) = find_end_reason(request, job.as_mut(), &sampler, now_ns - start)? {
            break reason;
        }
        std::thread::sleep(Duration::from_nanos(next_poll_ns.saturating_sub(clock::now_ns()).min(MAX_SLEEP_NS)));
    };
    timeline.end = clock::now_ns();
    sampler.stop_sampling(&mut sink);
    // The job also has the time of threads that started and ended between two scans.
    let job_cpu_ns = job.as_ref().filter(|_| request.pid.is_none()).and_then(|job| job.read_cpu_time_ns().ok());
    let cpu_ns = sampler.cpu_ns.max(job_cpu_ns.unwrap_or(0));
    if !matches!(end_reason, EndReason::CommandExited(_)) {
        job.iter().for_each(Job::terminate_processes);
    }
    timeline.cpu_readings.push((timeline.end, sampler.cpu_ns));
    let wall_ns = timeline.end - start;
    let mut recording = collector.finish(Default::default(), Some(timeline));
    recording.caveats.extend(sampler.list_caveats(cpu_ns));
    set_totals(&mut recording, wall_ns / 1000, cpu_ns / 1000);
    set_metadata(&mut recording, request, end_reason);
    Ok(recording)
}

fn validate_request(request: &Request) -> Result<()> {
    ensure!(request.app.is_none(), "--app needs an Android device; give adb:SERIAL before OUT");
    if let Some(mode) = request.instrumentation {
        bail!("--{} needs Linux; give ssh:HOST before OUT", mode.name());
    }
    ensure!(request.phase_on.is_empty(), "--phase-on needs a local recording on Linux");
    ensure!(
        matches!(request.sampler, SamplerKind::Auto | SamplerKind::Timer),
        "Windows has only the timer sampler; for counters, use `corewait import` on a file from wperf"
    );
    ensure!(request.pid.is_none() || request.cpus.is_none(), "--cpu pins a command, not a running process");
    ensure!(request.pid != Some(std::process::id()), "--pid names corewait itself");
    Ok(())
}

fn build_command(request: &Request) -> Option<Command> {
    let Some((script, shell)) = request.command.split_last().filter(|(_, shell)| **shell == CMD_ARGUMENTS) else {
        return request.build_command();
    };
    let mut command = Request { command: shell.into(), ..request.clone() }.build_command()?;
    windows::append_cmd_script(&mut command, script);
    Some(command)
}

fn find_end_reason(
    request: &Request,
    job: Option<&mut Job>,
    sampler: &SuspendSampler,
    elapsed_ns: u64,
) -> Result<Option<EndReason>> {
    // The console sends Ctrl-C to the program too, which may clean up until there is a second one.
    let tolerated_interrupt_count = usize::from(job.is_some());
    Ok(match job.map(|job| job.child.try_wait()).transpose()?.flatten() {
        Some(status) => Some(EndReason::CommandExited(status)),
        None if interrupt::get_count() > tolerated_interrupt_count => Some(EndReason::Interrupt),
        None if request.pid.is_some() && !sampler.has_processes() => Some(EndReason::TargetExited),
        None => request.timeout.filter(|&timeout| elapsed_ns >= clock::to_ns(timeout)).map(|_| EndReason::Timeout),
    })
}

fn set_totals(recording: &mut Recording, wall_us: u64, cpu_us: u64) {
    (recording.runs[0].wall_us, recording.runs[0].cpu_us) = (Some(wall_us), Some(cpu_us));
    let counts = [
        ("wall_us", wall_us),
        ("time_us", cpu_us),
        ("kernel_us", recording.sum_kernel_cost(|_| true) / 1000),
        ("off_cpu_us", recording.timeline.slices.iter().map(|slice| slice.off_cpu_ns).sum::<u64>() / 1000),
    ];
    recording.counters.counts.extend(counts.map(|(name, count)| (name.into(), count)));
}

fn set_metadata(recording: &mut Recording, request: &Request, end_reason: EndReason) {
    let (machine, metadata) = (Machine::from_cpuid(), &mut recording.metadata);
    (metadata.cpu, metadata.core_parameters) = (Some(machine.model), Some(machine.parameters));
    metadata.set_cpu_count(request.cpus.as_ref().map_or_else(host::count_usable_cpus, Vec::len));
    metadata.set_os("windows");
    metadata.sampler = Some("timer".into());
    metadata.state = match end_reason {
        _ if interrupt::get_count() > 0 => CompletionState::Partial,
        EndReason::Timeout if request.pid.is_none() => {
            recording.caveats.push(Caveat::new("timeout", "--timeout ended the program before it had finished"));
            CompletionState::Partial
        }
        // The status of a crash has 32 bits.
        EndReason::CommandExited(status) if !status.success() => {
            CompletionState::Failed(status.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
        }
        _ => CompletionState::Complete,
    };
    recording.caveats.push(Caveat::new("untraced", "causes rest on samples alone, as traces need Linux"));
}
