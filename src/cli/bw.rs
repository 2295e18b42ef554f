use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::device::{Device, bandwidth};

/// Measure a device's read bandwidth with 1, 2, 4 and all threads, and cache it for `show --bytes`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait bw\n  corewait show out --fn sum --bytes 8000000000")]
pub struct Args {
    /// local, ssh:HOST, adb:SERIAL or a device's name
    #[arg(value_name = "DEV", default_value = "local")]
    device: String,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let device = Device::from_name(&self.device)?;
        let rates = bandwidth::measure_bandwidth(&device)?;
        if let Err(error) = bandwidth::save_bandwidth(&device, rates[0].1) {
            _ = writeln!(std::io::stderr(), "cannot cache the bandwidth for show --bytes: {error:#}");
        }
        let fields = rates.map(|(threads, rate)| format!("{threads}t={rate:.1}"));
        writeln!(std::io::stdout(), "bw {} GB/s {}", self.device, fields.join(" "))?;
        Ok(ExitCode::SUCCESS)
    }
}
