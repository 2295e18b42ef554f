use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::device::probes::{PROBES, Probe, RunLimit};
use crate::os::clock::MILLISECOND;
use crate::os::host;

/// Run a built-in kernel that has one known stall, for 0.4 s
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait record out -- corewait probe chase\n  corewait show out")]
pub struct Args {
    /// The kernel
    #[arg(value_parser = build_name_parser(), ignore_case = true)]
    name: String,
    /// Run its twin, which does the same work without the stall
    #[arg(long)]
    twin: bool,
    /// Do a fixed amount of work instead, as `compare` needs
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Run for this much CPU time instead
    #[arg(long, value_name = "N", conflicts_with = "steps")]
    milliseconds: Option<u32>,
}

fn build_name_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(
        PROBES.map(|probe| PossibleValue::new(probe.name).help(format!("{}: {}", probe.kind, probe.description))),
    )
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        host::require_linux()?;
        let probe = Probe::from_name(&self.name).context("no such probe; see corewait probe --help")?;
        let duration = self.milliseconds.map(|count| RunLimit::Nanoseconds(u64::from(count) * MILLISECOND));
        let limit = self.steps.map(RunLimit::Steps).or(duration).unwrap_or(RunLimit::DEFAULT);
        writeln!(std::io::stdout(), "{}: {}", probe.name, probe.run(self.twin, limit)?)?;
        Ok(ExitCode::SUCCESS)
    }
}
