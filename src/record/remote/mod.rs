//! Recording on a remote device, with whichever recorder it has.
//!
//! One persistent shell queries the device, writes the run's script and fetches the results. A second connection runs
//! the script, and forwards corewait's standard streams to the program.

mod config;
mod counter_limit;
mod device_info;
mod event_probe;
mod fetch;
mod job;
mod monitor;
mod program;
mod recorder;

use anyhow::{Result, ensure};

use super::Request;
use crate::device::{RemoteDevice, RemoteShell};
use crate::os::interrupt;
use crate::recording::{Caveat, CompletionState, EventRole, Recording};
use config::RecordingConfig;
use device_info::DeviceInfo;
use monitor::Termination;
use program::Program;

/// A shell's status for a command that SIGTERM ended.
const SIGTERM_EXIT_STATUS: u8 = 128 + 15;

pub fn record_remote(remote: &RemoteDevice, request: &Request) -> Result<Recording> {
    ensure!(
        request.phase_on.is_empty(),
        "--phase-on works only on this machine; run corewait on {} itself",
        remote.name
    );
    ensure!(request.app.is_none() || request.cpus.is_none(), "--cpu pins a command, not an app; remove it");
    let mut shell = RemoteShell::open(&remote.transport, || interrupt::get_count() > 0)?;
    let device_info = DeviceInfo::query(&mut shell)?;
    let program = Program::install(&mut shell, &device_info, request)?;
    let config = RecordingConfig::select(&mut shell, &device_info, request)?;
    job::write_script(&mut shell, &device_info, &config, &program)?;
    let termination = monitor::run_job(&mut shell, request)?;
    let job_result = job::JobResult::read(&mut shell)?;
    let mut recording = fetch::fetch_recording(&mut shell, &device_info, &config, &program, &job_result)?;
    recording.metadata.core_parameters = Some(config.machine.parameters);
    recording.metadata.cpu = Some(config.machine.model.clone()).filter(|model| !model.is_empty());
    let is_attached = request.pid.is_some() || request.app.is_some();
    recording.metadata.state = match (termination, job_result.status) {
        (Termination::Interrupted, _) => CompletionState::Partial,
        (Termination::TimedOut, _) if !is_attached => {
            recording.caveats.push(Caveat::new("timeout", "--timeout ended the program on the device"));
            CompletionState::Partial
        }
        (Termination::TimedOut, _) | (_, Some(0)) => CompletionState::Complete,
        // The recorder terminates the command when the sampled process exits, and the launcher may report that.
        (_, None | Some(SIGTERM_EXIT_STATUS)) if is_attached => CompletionState::Complete,
        (_, Some(status)) => CompletionState::Failed(status),
        (_, None) => CompletionState::Partial,
    };
    if config.affinity_masks.first().is_some_and(|first| job_result.pinned_mask.as_ref() != Some(first)) {
        let message = "the chosen core went offline, so the program ran on another, which may be slower";
        recording.caveats.push(Caveat::new("unpinned", message));
    }
    Ok(recording)
}

/// The recorder and events that `record` would use on a device.
#[derive(Clone, Debug)]
pub struct DeviceCapabilities {
    pub cpu: String,
    /// `perf`, `simpleperf` or `corewait`. `None` if no recorder works.
    pub recorder: Option<String>,
    /// The events to sample. Empty for corewait, which selects its own.
    pub events: Vec<(EventRole, String)>,
    pub paranoid: Option<i32>,
    /// Why the counters are unavailable, and how to fix that.
    pub fix: Option<String>,
}

pub fn query_capabilities(remote: &RemoteDevice) -> Result<DeviceCapabilities> {
    let mut shell = RemoteShell::open(&remote.transport, || false)?;
    let device_info = DeviceInfo::query(&mut shell)?;
    let (cpu, paranoid) = (device_info.parse_machine(None).model, device_info.paranoid);
    Ok(match RecordingConfig::select(&mut shell, &device_info, &Request::default()) {
        Ok(config) => {
            let first = &config.attempts[0];
            let events = first.descriptors.iter().map(|(role, descriptor)| (*role, descriptor.name.clone())).collect();
            DeviceCapabilities {
                cpu,
                recorder: Some(first.recorder.into()),
                events,
                paranoid,
                fix: config.counter_error,
            }
        }
        Err(error) => {
            DeviceCapabilities { cpu, recorder: None, events: Vec::new(), paranoid, fix: Some(format!("{error:#}")) }
        }
    })
}
