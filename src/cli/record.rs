use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use regex::bytes::Regex;

use super::destination::{has_successful_recording, save_or_relocate};
use crate::collect::ArgumentPolicy;
use crate::device::Device;
use crate::os::file::bytes_to_os_str;
use crate::os::interrupt;
use crate::record::{self, Request};
use crate::recording::{CompletionState, Instrumentation, Recording};
use crate::render::{coverage, number};
use crate::report::CoverageReport;
use crate::sampler::SamplerKind;
use crate::text::escape_unprintable;

/// The minimum sample count of a short run. The startup of an empty program can produce one or two samples.
const MIN_SAMPLES: u64 = 4;
/// A run that reaches either duration is saved even without samples: it shows kernel or off-CPU time.
const MIN_CPU_US: u64 = 30_000;
const MIN_WALL_US: u64 = 400_000;

/// Run a program and record where it waits
#[derive(clap::Args)]
#[command(override_usage = "corewait record [DEV] OUT [OPTIONS] -- [K=V ...] COMMAND [ARG ...]")]
#[command(after_help = "Examples:
  corewait record out -- python3 job.py
  corewait record out --pid 4242 --timeout 10
  corewait record ssh:pi@board out --repeat 5 -- THREADS=4 ./bench")]
pub struct Args {
    /// The device (local, ssh:HOST, adb:SERIAL or a name; default local), then the output directory
    #[arg(value_name = "[DEV] OUT")]
    positionals: Vec<OsString>,
    /// Report one library: a part of its path, or `auto` for the hottest. All are kept; see `pick`
    #[arg(long, value_name = "LIB")]
    dso: Option<String>,
    /// Omit the whole-run counters
    #[arg(long)]
    no_stat: bool,
    /// Record no call stacks
    #[arg(long)]
    no_stacks: bool,
    /// Take no instruction traces. Causes then rest on samples alone
    #[arg(long)]
    no_traces: bool,
    /// Count heap allocations by call stack. This slows the program
    #[arg(long, group = "instrumentation", conflicts_with_all = ["pid", "app"])]
    heap: bool,
    /// Record which source lines run. The program needs debug information
    #[arg(long, group = "instrumentation")]
    coverage: bool,
    /// Sample this process instead, for as long as COMMAND runs or until --timeout or Ctrl-C
    #[arg(long)]
    pid: Option<u32>,
    /// Sample this Android app instead
    #[arg(long, value_name = "PACKAGE", conflicts_with = "pid")]
    app: Option<String>,
    /// End the run after this many seconds
    #[arg(long, value_name = "S", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Pin the program to these CPUs, such as 0-3,8
    #[arg(long, value_name = "LIST")]
    cpu: Option<String>,
    /// Record this many runs, and keep the totals of each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Run this many times first, and discard those runs
    #[arg(long, value_name = "N", default_value_t = 0)]
    warmup: u32,
    /// Start phase NAME when a line of the program's output matches REGEX
    #[arg(long, value_name = "REGEX=NAME", value_parser = parse_phase_rule)]
    phase_on: Vec<(Regex, String)>,
    #[command(flatten)]
    sampling: SamplingOptions,
    #[command(flatten)]
    redaction: RedactionOptions,
    /// The program, after any variables to set for it
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The flags of every command that records.
#[derive(clap::Args)]
pub struct SamplingOptions {
    /// How to sample
    #[arg(long, env = "CW_SAMPLER", value_enum, ignore_case = true, default_value_t)]
    sampler: SamplerKind,
    /// Sample N times as often
    #[arg(long, env = "CW_DIV", value_name = "N", value_parser = parse_rate)]
    div: Option<f64>,
}

// The flag of every command that saves a command line.
#[derive(clap::Args)]
pub struct RedactionOptions {
    /// Save all of the command's arguments, and not only those that name an existing file
    #[arg(long)]
    keep_args: bool,
}

impl RedactionOptions {
    pub fn to_policy(&self) -> ArgumentPolicy {
        if self.keep_args { ArgumentPolicy::KeepAll } else { ArgumentPolicy::FilesOnly }
    }
}

impl SamplingOptions {
    pub fn to_request(&self) -> Request {
        Request { sampler: self.sampler, rate: self.div, ..Request::default() }
    }
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let (device, out) = match &self.positionals[..] {
            [] => bail!("give an output directory and a command, as in: corewait record out -- ./program"),
            [out] => (Device::Local, PathBuf::from(out)),
            _ if self.command.is_empty() && self.pid.is_none() && self.app.is_none() => {
                bail!("put -- before the command, as in: corewait record out -- ./program")
            }
            [device, out] => (Device::from_name(&device.to_string_lossy())?, PathBuf::from(out)),
            _ => bail!("give one output directory, after the device if there is one"),
        };
        let request = self.build_request()?;
        Recording::validate_destination(&out)?;
        let (mut recording, repeat_result) = self.record_runs(&device, &request)?;
        let status = match recording.metadata.state {
            CompletionState::Failed(status) => status,
            _ => interrupt::get_last_signal().map_or(0, |signal| 128 + signal as u8),
        };
        let sample_count: u64 = recording.runs.iter().map(|run| run.sample_count).sum();
        let is_instrumented = recording.metadata.instrumentation.is_some();
        if sample_count == 0 && status != 0 && recording.heap.is_none() && !recording.is_coverage_run() {
            let _ = super::report_failure(
                "record",
                &format!("the program ended with status {status} before any sample; nothing was saved"),
            );
            return Ok(status.into());
        }
        let get_count = |name: &str| recording.counters.counts.get(name).copied().unwrap_or(0);
        ensure!(
            sample_count >= MIN_SAMPLES
                || is_instrumented
                || status != 0
                || get_count("time_us") >= MIN_CPU_US
                || get_count("wall_us") >= MIN_WALL_US,
            "the run was too short to sample ({sample_count} samples); give it more work, or use --repeat N or CW_DIV=10"
        );
        // Save the recording even if `--dso` matches no sampled library.
        let pick_result = self.dso.as_deref().map_or(Ok(()), |library| recording.select_library(library));
        let has_failed = matches!(recording.metadata.state, CompletionState::Failed(_)) || repeat_result.is_err();
        let must_keep_old = has_failed && has_successful_recording(&out);
        let out = save_or_relocate(&out, must_keep_old, |directory| recording.save(directory))?;
        let run_count = recording.runs.len();
        repeat_result
            .with_context(|| format!("stopped after {run_count} runs, which are saved in {}", out.display()))?;
        pick_result.with_context(|| format!("{} was saved with all libraries", out.display()))?;
        // The recording is already saved, so a write error on stderr is ignored.
        _ = print_summary(&recording, sample_count, &out);
        // The process is about to exit, and dropping a large recording is slow.
        std::mem::forget(recording);
        Ok(status.into())
    }

    fn build_request(&self) -> Result<Request> {
        ensure!(
            !self.coverage || (self.pid.is_none() && self.app.is_none()),
            "--coverage patches code, which it could not always restore in a process that it did not start; give a \
             COMMAND instead of --pid or --app"
        );
        let has_env_prefix = self
            .command
            .get(1)
            .is_some_and(|argument| self.command[0] == "env" && parse_assignment(argument).is_some());
        let arguments = &self.command[usize::from(has_env_prefix)..];
        let env: Vec<_> = arguments.iter().map_while(|argument| parse_assignment(argument)).collect();
        let command = arguments[env.len()..].to_vec();
        ensure!(!command.is_empty() || self.pid.is_some() || self.app.is_some(), "give a COMMAND after --, or --pid");
        Ok(Request {
            command,
            env,
            argument_policy: self.redaction.to_policy(),
            pid: self.pid,
            app: self.app.clone(),
            timeout: self.timeout,
            cpus: self.cpu.as_deref().map(crate::cpu::parse_cpu_list).transpose().context("--cpu")?,
            no_stat: self.no_stat,
            no_stacks: self.no_stacks,
            no_traces: self.no_traces,
            instrumentation: self
                .heap
                .then_some(Instrumentation::Heap)
                .or(self.coverage.then_some(Instrumentation::Coverage)),
            phase_on: self.phase_on.clone(),
            ..self.sampling.to_request()
        })
    }

    /// Returns the merged runs, and any error that prevented a further run. A failed or interrupted run is the last,
    /// and is kept even if it was a warm-up.
    fn record_runs(&self, device: &Device, request: &Request) -> Result<(Recording, Result<()>)> {
        let is_last =
            |run: &Recording| matches!(run.metadata.state, CompletionState::Failed(_)) || interrupt::get_count() > 0;
        for _ in 0..self.warmup {
            let run = record::record_run(device, request)?;
            if is_last(&run) {
                return Ok((run, Ok(())));
            }
        }
        let mut merged = record::record_run(device, request)?;
        for _ in 1..self.repeat {
            if is_last(&merged) {
                break;
            }
            match record::record_run(device, request).and_then(|run| merged.merge_recording(run)) {
                Err(_) if interrupt::get_count() > 0 => break,
                Err(error) => return Ok((merged, Err(error))),
                Ok(()) => {}
            }
        }
        Ok((merged, Ok(())))
    }
}

fn print_summary(recording: &Recording, sample_count: u64, out: &Path) -> std::io::Result<()> {
    let mut stderr = std::io::stderr().lock();
    let cost = number::format_amount(recording.metadata.unit, recording.runs.iter().map(|run| run.total).sum());
    let (noun, sampler) = (
        number::get_quantity_name(recording.metadata.unit),
        recording.metadata.sampler.as_deref().unwrap_or("recorder"),
    );
    let out = escape_unprintable(out.as_os_str().as_encoded_bytes());
    let flag = recording.metadata.instrumentation.map_or(String::new(), |mode| format!(" --{}", mode.name()));
    let result = match CoverageReport::new(recording, None) {
        Ok(report) => format!("covered {}", coverage::format_totals(&report)),
        Err(_) => format!("{sample_count} samples, {noun} {cost}, by {sampler}"),
    };
    writeln!(stderr, "record: {result}; next: corewait show {out}{flag}")?;
    recording.caveats.iter().try_for_each(|caveat| writeln!(stderr, "caveat: {}", caveat.message))
}

/// Splits a `K=V` argument into its name and value.
fn parse_assignment(argument: &OsStr) -> Option<(OsString, OsString)> {
    let (name, value) = argument.as_encoded_bytes().split_at(memchr::memchr(b'=', argument.as_encoded_bytes())?);
    let is_name = name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_name.then(|| (bytes_to_os_str(name).into(), bytes_to_os_str(&value[1..]).into()))
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds = Duration::try_from_secs_f64(text.trim().trim_end_matches('s').parse()?).ok();
    seconds.filter(|seconds| !seconds.is_zero()).context("give a number of seconds above 0")
}

fn parse_rate(text: &str) -> Result<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|rate| (0.01..=1000.0).contains(rate))
        .context("CW_DIV takes a number from 0.01 to 1000")
}

fn parse_phase_rule(text: &str) -> Result<(Regex, String)> {
    let (pattern, name) =
        text.rsplit_once('=').filter(|(_, name)| !name.trim().is_empty()).context("write it as REGEX=NAME")?;
    Ok((Regex::new(pattern)?, name.into()))
}
