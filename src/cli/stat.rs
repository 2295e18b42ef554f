use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::cpu::derive_stat;
use crate::device::Device;
use crate::recording::CounterStatistics;

/// Write a recording's stat.tsv again from its stat.raw, and print it
#[derive(clap::Args)]
#[command(allow_missing_positional = true, after_help = "Example:\n  corewait stat out")]
pub struct Args {
    /// The device that it was recorded on. It is not contacted, as stat.raw says all that is needed
    #[arg(value_name = "DEV")]
    device: Option<String>,
    /// The recording
    out: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        self.device.as_deref().map(Device::from_name).transpose()?;
        let raw_path = || self.out.join("stat.raw").display().to_string();
        let text =
            CounterStatistics::rewrite_file(&self.out, |raw, stat| derive_stat(raw, stat).with_context(raw_path))?;
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
