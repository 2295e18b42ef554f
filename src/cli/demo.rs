//! `corewait demo`: the built-in probes, recorded and analysed like any other program.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::record::SamplingOptions;
use crate::attribution::attribute_samples;
use crate::device::Device;
use crate::device::probes::{PROBES, Probe};
use crate::os::{host, interrupt};
use crate::record::{self, Request};
use crate::recording::{CompletionState, Recording};
use crate::render::{self, output};
use crate::report::{Report, ReportOptions};

/// Record the built-in probes, and show each one's stall
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait demo")]
pub struct Args {
    #[command(flatten)]
    sampling: SamplingOptions,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        host::require_linux()?;
        let recordings =
            PROBES.iter().map(|probe| self.record_probe(probe).with_context(|| format!("probe {}", probe.name)));
        let recordings: Vec<Recording> = recordings.collect::<Result<_>>()?;
        let profiles: Vec<_> = recordings.iter().map(|recording| attribute_samples(recording, None)).collect();
        let kernel_query = ReportOptions { pattern: Some("probe_"), ..ReportOptions::default() };
        let reports: Vec<Report> =
            profiles.iter().map(|profile| Report::new(profile, kernel_query)).collect::<Result<_>>()?;
        output::write_stdout(|out| render::demo::write_text(out, &PROBES, &reports))?;
        Ok(ExitCode::SUCCESS)
    }

    fn record_probe(&self, probe: &Probe) -> Result<Recording> {
        let program = std::env::current_exe().context("cannot find the corewait executable")?;
        // The shell discards the probe's stdout.
        let arguments =
            ["sh", "-c", r#"exec "$1" probe "$0" --milliseconds 200 >/dev/null"#, probe.name].map(OsString::from);
        let command = arguments.into_iter().chain([program.into()]).collect();
        output::print_status(&format!("recording {}, which {}", probe.name, probe.description));
        let recording = record::record_run(&Device::Local, &Request { command, ..self.sampling.to_request() });
        output::print_status("");
        ensure!(interrupt::get_count() == 0, "interrupted");
        let recording = recording?;
        ensure!(
            recording.metadata.state == CompletionState::Complete,
            "it did not finish; try corewait probe {}",
            probe.name
        );
        ensure!(!recording.samples.is_empty(), "no samples were taken; see corewait doctor");
        Ok(recording)
    }
}
