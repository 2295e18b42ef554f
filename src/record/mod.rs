//! Runs a program under a recorder, on any device, and yields a `Recording`.

#[cfg(target_os = "linux")]
mod local;
pub mod remote;
mod request;
mod shell;
#[cfg(all(windows, target_arch = "x86_64"))]
mod windows;

use anyhow::Result;

pub use self::request::Request;
pub use self::shell::build_shell_commands;
use crate::device::Device;
use crate::recording::{Instrumentation, Recording};

/// Records one run. A run that was too short to sample is a recording without samples.
pub fn record_run(device: &Device, request: &Request) -> Result<Recording> {
    let date = format!("{:.0}", jiff::Timestamp::now());
    // Before the run, which could create a file that is named after a secret.
    let command = request.argument_policy.format_command(&request.env, &request.command);
    let mut recording = match device {
        #[cfg(target_os = "linux")]
        Device::Local => local::record_local(request),
        #[cfg(all(windows, target_arch = "x86_64"))]
        Device::Local => windows::record_local(request),
        #[cfg(not(any(target_os = "linux", all(windows, target_arch = "x86_64"))))]
        Device::Local => Err(crate::os::host::build_unsupported_error()),
        Device::Remote(remote) => remote::record_remote(remote, request),
    }?;
    recording.metadata.device = Some(device.name().into());
    recording.metadata.command = command;
    recording.metadata.date = Some(date);
    recording.metadata.instrumentation = request.instrumentation;
    // A remote corewait has added it already.
    let caveat = request.instrumentation.map(Instrumentation::to_caveat);
    recording.caveats.extend(caveat.filter(|caveat| !recording.caveats.contains(caveat)));
    Ok(recording)
}
