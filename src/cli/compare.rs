//! `corewait compare`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::destination::{has_successful_recording, save_or_relocate};
use super::diff::DiffOptions;
use super::record::{RedactionOptions, SamplingOptions};
use crate::device::Device;
use crate::diff::{Comparison, PAIRING_KEY, schedule};
use crate::os::interrupt;
use crate::record::{self, Request};
use crate::recording::{Caveat, CompletionState, Recording};
use crate::render::output::print_status;

/// Record two commands alternately into OUT/a and OUT/b, then diff them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait compare cmp './old input.txt' './new input.txt'")]
pub struct Args {
    /// The output directory for both recordings
    out: PathBuf,
    /// The shell command before the change
    command_a: OsString,
    /// The shell command after it
    command_b: OsString,
    /// Run each command N times [default: until the verdict is clear]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// First run each command N times unmeasured [default: 1, or 0 with --repeat]
    #[arg(long, value_name = "N")]
    warmup: Option<u32>,
    #[command(flatten)]
    sampling: SamplingOptions,
    #[command(flatten)]
    redaction: RedactionOptions,
    #[command(flatten)]
    report: DiffOptions,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let out = self.out.display();
        ensure!(!self.out.join("samples.tsv").exists(), "{out} is a recording; name another directory");
        validate_destinations(&self.out)?;
        std::fs::create_dir_all(&self.out).with_context(|| format!("cannot create {out}"))?;
        self.report.validate_output()?;

        let mut merged = None;
        let result = self.record_rounds(&mut merged);
        print_status("");
        let Some(mut merged) = merged else { return result.map(|()| ExitCode::SUCCESS) };
        mark_as_paired(&mut merged);
        let has_old_result = list_directories(&self.out).iter().any(|directory| has_successful_recording(directory));
        let out = save_or_relocate(&self.out, result.is_err() && has_old_result, |out| save_recordings(&merged, out))?;
        let round_count = merged[0].runs.len();
        drop(merged);
        result.with_context(|| {
            format!("stopped after {round_count} complete rounds, which are saved in {}", out.display())
        })?;
        self.report.run_diff(list_directories(&out))
    }

    /// Adds only complete rounds (one run of each command) to `merged`, so that an error leaves equal run counts.
    fn record_rounds(&self, merged: &mut Option<[Recording; 2]>) -> Result<()> {
        for _ in 0..self.warmup.unwrap_or(self.repeat.is_none().into()) {
            print_status("compare: warming up");
            self.record_round()?;
        }
        let start = Instant::now();
        let merged = merged.insert(self.record_round()?);
        for round_count in 1.. {
            let is_done = match self.repeat {
                Some(repeat) => round_count >= repeat as usize,
                None => schedule::should_stop(round_count, start.elapsed(), || self.is_conclusive(merged)),
            };
            if is_done {
                break;
            }
            print_status(&format!("compare: run {} of each", round_count + 1));
            let runs = self.record_round()?;
            merged.iter_mut().zip(runs).try_for_each(|(recording, run)| recording.merge_recording(run))?;
        }
        Ok(())
    }

    fn record_round(&self) -> Result<[Recording; 2]> {
        let [a, b] = record::build_shell_commands([&self.command_a, &self.command_b]);
        Ok([self.record_command("A", &self.command_a, a)?, self.record_command("B", &self.command_b, b)?])
    }

    /// `command` is the shell command line that runs `script`.
    fn record_command(&self, label: &str, script: &OsString, command: Vec<OsString>) -> Result<Recording> {
        let saved_command = self.redaction.to_policy().format_command(&[], &["sh".into(), "-c".into(), script.clone()]);
        let request = Request { command, stdout_to_stderr: true, ..self.sampling.to_request() };
        let mut run = record::record_run(&Device::Local, &request)?;
        let shell = if cfg!(windows) { "cmd /c" } else { "sh -c" };
        run.metadata.command = saved_command.map(|command| command.replacen("sh -c", shell, 1));
        ensure!(interrupt::get_count() == 0, "interrupted");
        match run.metadata.state {
            CompletionState::Complete => {}
            CompletionState::Partial => bail!("the recording of command {label} is incomplete"),
            CompletionState::Failed(status) => {
                let has_pipeline = script.as_encoded_bytes().contains(&b'|');
                let pipeline_help =
                    ", in each stage of its pipeline; write a stage that may fail as { STAGE || true; }";
                let help = if has_pipeline { pipeline_help } else { "" };
                bail!("command {label} failed with status {status}; check that it succeeds without corewait{help}")
            }
        }
        if let Some(caveat) = run.caveats.iter().find(|caveat| caveat.kind == Caveat::BACKGROUND) {
            bail!("in command {label}, {}", caveat.message);
        }
        Ok(run)
    }

    /// Also true if `--fn`, `--phase` or `--thread` is invalid: more rounds cannot fix that, and the final report prints the error.
    fn is_conclusive(&self, merged: &mut [Recording; 2]) -> bool {
        mark_as_paired(merged);
        let evaluate = |recordings: [&Recording; 2]| {
            let (round_count, limit) = (recordings[0].runs.len(), self.report.fail_over);
            self.report.with_selection(recordings, |sides, is_filtered| {
                Ok(schedule::has_converged(&Comparison::new(&sides, is_filtered), round_count, limit))
            })
        };
        let scope = &self.report.scope;
        let filter_side = |side: usize| scope.filter_recording(merged[side].clone());
        let result = match scope.phase.is_some() || scope.thread.is_some() {
            true => filter_side(0).and_then(|a| evaluate([&a, &filter_side(1)?])),
            false => evaluate(merged.each_ref()),
        };
        result.unwrap_or(true)
    }
}

/// The directories of A's and B's recordings.
fn list_directories(out: &Path) -> [PathBuf; 2] {
    ["a", "b"].map(|side| out.join(side))
}

fn validate_destinations(out: &Path) -> Result<()> {
    list_directories(out).iter().try_for_each(|directory| Recording::validate_destination(directory))
}

fn save_recordings(recordings: &[Recording; 2], out: &Path) -> Result<()> {
    validate_destinations(out)?;
    recordings.iter().zip(list_directories(out)).try_for_each(|(recording, directory)| recording.save(&directory))
}

/// Gives both recordings the same session id, so that a later `diff` uses a paired test.
fn mark_as_paired(merged: &mut [Recording; 2]) {
    let session_id = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros().to_string();
    merged
        .iter_mut()
        .for_each(|recording| _ = recording.metadata.extra_entries.insert(PAIRING_KEY.into(), session_id.clone()));
}
