//! Turns a finished recording loop into a recording: its samples, totals, state and caveats.

use std::time::Duration;

use anyhow::Result;

use super::recording_loop::RecordingLoop;
use super::termination::TerminationReason;
use crate::cpu::Machine;
use crate::os::child::ExitInfo;
use crate::os::host;
use crate::os::procfs::{self, Stat};
use crate::record::request::Request;
use crate::recording::{Caveat, CompletionState, EventRole, Instrumentation, Recording};
use crate::sampler::access;

/// A run with this many samples was long enough for a trace.
const MIN_TRACEABLE_SAMPLES: u64 = 100;

/// `initial_stat` is the state that the process of `--pid` had at the start.
pub fn build_recording(
    recording_loop: RecordingLoop,
    request: &Request,
    machine: &Machine,
    exit_info: Option<ExitInfo>,
    initial_stat: Option<Stat>,
) -> Result<Recording> {
    let RecordingLoop {
        mut sampler,
        mut collector,
        mut heap,
        trace_scheduler,
        mut background,
        phases,
        mut timeline,
        mut energy_meter,
        termination,
        ..
    } = recording_loop;
    let has_perf_events = sampler.samples_kernel().is_some();
    if !has_perf_events {
        background.add_adopted_orphans();
    }
    let has_ended_itself = request.pid.is_none() && termination.reason.is_none();
    let background_caveat =
        has_ended_itself.then(|| background.finish(Duration::from_nanos(timeline.end - timeline.start))).flatten();
    let energy_uj = energy_meter.read_total_uj();
    let (phase_marks, phase_caveat) = phases.finish(timeline.start, timeline.end);
    timeline.phase_marks = phase_marks;
    let wall_us = (timeline.end - timeline.start) / 1000;
    let child_usage = exit_info.as_ref().filter(|_| request.pid.is_none()).map(|info| (info.user_us, info.kernel_us));
    let cpu_us = sampler.read_cpu_time_ns() / 1000;
    // The ptrace sampler misses the last moments of each thread, which the kernel's accounting has.
    let accounted_us = child_usage.filter(|_| !has_perf_events).map_or(0, |(user, kernel)| user + kernel);
    let cpu_us = cpu_us.max(accounted_us);
    let (statistics, trace_failure) = match trace_scheduler {
        Some(mut scheduler) => (scheduler.take_statistics(&collector), scheduler.failure_reason),
        None if request.instrumentation == Some(Instrumentation::Coverage) => {
            (Default::default(), Some("--coverage patches its code".into()))
        }
        None => (Default::default(), Some("--no-traces was given".into())),
    };
    let is_traced = statistics.values().any(|statistics| !statistics.instructions.is_empty());
    let heap_caveats = heap.as_mut().map(|heap| heap.finish_collection(&mut collector));
    let mut recording = collector.finish(statistics, Some(timeline));
    heap.into_iter().zip(heap_caveats).for_each(|(heap, caveats)| heap.finish_recording(&mut recording, caveats));

    recording.metadata.cpu = Some(machine.model.clone());
    recording.metadata.core_parameters = Some(machine.parameters);
    recording.metadata.set_cpu_count(request.cpus.as_ref().map_or_else(host::count_usable_cpus, Vec::len));
    recording.metadata.sampler = Some(sampler.name().into());
    let is_timeout = termination.reason == Some(TerminationReason::Timeout) && request.pid.is_none();
    recording.metadata.state = match (termination.reason, exit_info.map_or(0, |info| info.status)) {
        (Some(reason), _) if is_timeout || reason == TerminationReason::Interrupt => CompletionState::Partial,
        (Some(_), _) | (None, 0) => CompletionState::Complete,
        (None, status) => CompletionState::Failed(status),
    };
    let run = &mut recording.runs[0];
    (run.wall_us, run.cpu_us) = (Some(wall_us), Some(cpu_us));
    let sample_count = run.sample_count;

    let subtract_ticks =
        |(start, end): (Stat, Stat)| (end.utime.saturating_sub(start.utime), end.stime.saturating_sub(start.stime));
    let attached_usage = initial_stat.zip(request.pid.and_then(procfs::read_process_stat)).map(subtract_ticks);
    // The kernel divides CPU time by scheduler ticks, which miss short processes.
    let (user_cost, kernel_cost) = (recording.total_counts()[EventRole::Main], recording.sum_kernel_cost(|_| true));
    let sampled_usage = sampler.samples_kernel().filter(|_| sample_count > 0).map(|_| (user_cost, kernel_cost));
    let usage = sampled_usage.or(child_usage).or(attached_usage).filter(|(user, kernel)| user + kernel > 0);
    let kernel_us = usage.map(|(user, kernel)| (cpu_us as f64 * kernel as f64 / (user + kernel) as f64) as u64);
    let off_cpu_us = recording.timeline.slices.iter().map(|slice| slice.off_cpu_ns).sum::<u64>() / 1000;
    let counts = [
        ("wall_us", Some(wall_us)),
        ("time_us", Some(cpu_us)),
        ("kernel_us", kernel_us),
        ("off_cpu_us", Some(off_cpu_us)),
        ("energy_uj", energy_uj),
    ];
    recording.counters.counts.extend(counts.into_iter().filter_map(|(name, count)| Some((name.into(), count?))));

    recording.caveats.extend(phase_caveat.into_iter().chain(background_caveat));
    if is_timeout {
        recording.caveats.push(Caveat::new("timeout", "--timeout ended the program before it had finished"));
    }
    if !is_traced && sample_count >= MIN_TRACEABLE_SAMPLES {
        let access_error = access::check_memory_access().err().filter(|_| !request.no_traces);
        let reason = access_error.map(|error| error.to_string()).or(trace_failure);
        let reason = reason.unwrap_or_else(|| "its threads could not be preempted or emulated".into());
        let message = format!("causes rest on samples alone, as the program was not traced: {reason}");
        recording.caveats.push(Caveat::new("untraced", message));
    }
    sampler.finish_recording(&mut recording)?;
    Ok(recording)
}
