//! Selects the core and the recorder: counters if they work, else an installed corewait, else the timer.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::counter_limit::fit_plan_to_counters;
use super::device_info::DeviceInfo;
use super::event_probe::{Attempt, EventProbe, TIMER_EVENT, format_cpu_mask};
use super::recorder::Target;
use crate::cpu::Machine;
use crate::device::RemoteShell;
use crate::record::Request;
use crate::recording::Caveat;
use crate::sampler::SamplerKind;
use crate::sampler::caveats::describe_missing_roles;

pub struct RecordingConfig {
    pub machine: Machine,
    pub target: Target,
    /// The candidate CPU masks for the program. The first that the kernel accepts is used.
    pub affinity_masks: Vec<String>,
    /// Never empty. Attempts are tried in order until one starts the program.
    pub attempts: Vec<Attempt>,
    /// The command that counts over the whole run, and the header for its output.
    pub stat: Option<(Vec<String>, String)>,
    /// Why the counters are not used.
    pub counter_error: Option<String>,
    /// The caveats that apply if the counters are used.
    pub counter_caveats: Vec<Caveat>,
}

impl RecordingConfig {
    pub fn select(shell: &mut RemoteShell, device_info: &DeviceInfo, request: &Request) -> Result<RecordingConfig> {
        let cpu_sets = select_cpu_sets(shell, device_info, request)?;
        let machine = device_info.parse_machine(cpu_sets.first().map(Vec::as_slice));
        let affinity_masks = cpu_sets.iter().map(|cpus| format_cpu_mask(cpus)).collect();
        let mut config = RecordingConfig {
            machine,
            target: select_target(request),
            affinity_masks,
            attempts: Vec::new(),
            stat: None,
            counter_error: None,
            counter_caveats: Vec::new(),
        };
        let installed_corewait = device_info.corewait.as_ref().filter(|_| request.app.is_none());
        let installed_corewait =
            installed_corewait.map(|path| build_corewait_attempt(path, &shell.temp_directory, request));
        let needs_corewait = request.sampler == SamplerKind::Ptrace || request.instrumentation.is_some();
        let Some(recorder) = device_info.recorder.as_ref().filter(|_| !needs_corewait) else {
            config
                .attempts
                .push(installed_corewait.with_context(|| format_missing_recorder_error(device_info, request))?);
            return Ok(config);
        };
        let mut event_probe = EventProbe {
            shell,
            device_info,
            recorder,
            request,
            target: config.target.clone(),
            error_output: String::new(),
        };
        recorder.validate_target(&event_probe.target)?;
        let mut plans = if request.sampler == SamplerKind::Timer {
            None
        } else {
            event_probe.probe_plans(&config.machine.plans)?
        };
        let sampled_events = plans.iter().flatten().flat_map(|plan| &plan.sampled_events);
        let roles: Vec<_> = sampled_events.map(|&(role, _)| role).collect();
        config.counter_caveats.extend(describe_missing_roles(|role| roles.contains(&role)));
        for plan in plans.iter_mut().flatten().filter(|_| !recorder.is_perf()) {
            config.counter_caveats.extend(fit_plan_to_counters(event_probe.shell, recorder, plan, !request.no_stat)?);
        }
        match &plans {
            Some(plans) => config.attempts = event_probe.build_counter_attempts(plans),
            None => config.counter_error = Some(event_probe.diagnose_counter_error()?),
        }
        if request.sampler == SamplerKind::Counters {
            ensure!(plans.is_some(), "{}", config.counter_error.unwrap_or_default());
        } else if let Some(installed_corewait) = installed_corewait {
            config.attempts.push(installed_corewait);
        } else {
            ensure!(
                plans.is_some() || event_probe.can_open_event(TIMER_EVENT)?,
                "{}",
                device_info.format_recorder_error("sample", &Target::Command, &event_probe.error_output)
            );
            config.attempts.extend(event_probe.build_timer_attempts());
        }
        if !request.no_stat && config.attempts[0].recorder == recorder.name() {
            config.stat = Some(event_probe.build_stat_command(plans.unwrap_or_default())?);
        }
        Ok(config)
    }
}

fn format_missing_recorder_error(device_info: &DeviceInfo, request: &Request) -> String {
    let transport = &device_info.transport;
    if let Some(mode) = request.instrumentation {
        return format!("--{} needs corewait on {transport}; install it there", mode.name());
    }
    match request.sampler {
        _ if request.app.is_some() => format!("--app needs simpleperf, which {transport} lacks; use --pid"),
        SamplerKind::Ptrace => {
            format!("only corewait has a ptrace sampler; install it on {transport}, or use --sampler timer")
        }
        _ => format!(
            "{transport} has no perf, simpleperf or corewait; install one (Debian: sudo apt install linux-perf)"
        ),
    }
}

fn select_target(request: &Request) -> Target {
    let pid = request.pid.map(|pid| Target::Pid(pid.to_string()));
    request.app.clone().map(Target::App).or(pid).unwrap_or(Target::Command)
}

fn build_corewait_attempt(path: &str, temp_directory: &str, request: &Request) -> Attempt {
    let sampler = request.sampler.to_possible_value().map_or("auto".into(), |value| value.get_name().to_owned());
    let mut arguments: Vec<String> =
        request.rate.iter().flat_map(|rate| ["env".into(), format!("CW_DIV={rate}")]).collect();
    arguments.extend([
        path.into(),
        "record".into(),
        format!("{temp_directory}/recording"),
        "--sampler".into(),
        sampler,
    ]);
    arguments.extend(request.pid.iter().flat_map(|pid| ["--pid".into(), pid.to_string()]));
    arguments.extend(request.no_stacks.then(|| "--no-stacks".into()));
    arguments.extend(request.instrumentation.map(|mode| format!("--{}", mode.name())));
    arguments.extend(request.no_traces.then(|| "--no-traces".into()));
    arguments.extend(request.no_stat.then(|| "--no-stat".into()).into_iter().chain(["--".into()]));
    Attempt { recorder: "corewait", arguments, descriptors: Vec::new() }
}

/// Returns the CPUs of `--cpu`, or on a phone one set per core, starting at the fastest usable core. Phones take cores
/// offline at any time.
fn select_cpu_sets(shell: &mut RemoteShell, device_info: &DeviceInfo, request: &Request) -> Result<Vec<Vec<usize>>> {
    let format_taskset_command = |cpus: &[usize]| format!("taskset {} true", format_cpu_mask(cpus));
    if let Some(cpus) = &request.cpus {
        ensure!(
            device_info.has_taskset,
            "--cpu needs taskset, which {} lacks; install util-linux there",
            device_info.transport
        );
        shell.run_checked("run on the CPUs of --cpu", format_taskset_command(cpus))?;
        return Ok(vec![cpus.clone()]);
    }
    if !device_info.transport.is_adb() || !device_info.has_taskset || !matches!(select_target(request), Target::Command)
    {
        return Ok(Vec::new());
    }
    let mut cores: Vec<Vec<usize>> = device_info.list_cores_by_speed().into_iter().map(|cpu| vec![cpu]).collect();
    while !cores.is_empty() && !shell.run_script(format_taskset_command(&cores[0]))?.succeeded {
        cores.remove(0);
    }
    Ok(cores)
}
