use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::device::Device;
use crate::text::escape_unprintable;

const EXIT_UNREACHABLE: u8 = 3;

/// Check that a device responds: exit 0 if it does, and 3 if not
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait attached phone && corewait bw phone")]
pub struct Args {
    /// local, ssh:HOST, adb:SERIAL or a device's name
    #[arg(value_name = "DEV")]
    device: String,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if let Device::Remote(remote) = Device::from_name(&self.device)?
            && let Err(error) = remote.transport.ping()?
        {
            _ = writeln!(std::io::stderr(), "FAIL attached: {}", escape_unprintable(error.to_string().as_bytes()));
            return Ok(ExitCode::from(EXIT_UNREACHABLE));
        }
        writeln!(std::io::stdout(), "{} is attached", self.device)?;
        Ok(ExitCode::SUCCESS)
    }
}
