use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::device::{Device, build};

/// Compile the probes into a static program for a device, build/cwprobe-DEV
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait build ssh:pi\n  corewait record ssh:pi out -- build/cwprobe-ssh:pi chase")]
pub struct Args {
    /// local, ssh:HOST, adb:SERIAL or a device's name
    #[arg(value_name = "DEV", default_value = "local")]
    device: String,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let path = build::build_probes(&Device::from_name(&self.device)?, &self.device)?;
        writeln!(std::io::stdout(), "{}", path.display())?;
        Ok(ExitCode::SUCCESS)
    }
}
