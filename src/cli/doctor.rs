use std::io;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::cpu::{CoreParameters, Machine};
use crate::device::{Device, RemoteDevice};
use crate::record::remote;
use crate::render::output::{self, Output};
use crate::render::{core_parameters, data, style};
use crate::sampler::{self, AccessError, Capabilities};

/// Say what can be measured on a device, and the one command that would improve it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  corewait doctor\n  corewait doctor ssh:pi@board --json")]
pub struct Args {
    /// local, ssh:HOST, adb:SERIAL or a name
    #[arg(value_name = "DEV", default_value = "local")]
    device: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Diagnostics {
    cpu: String,
    paranoid: Option<i64>,
    checks: Vec<SamplerCheck>,
    #[serde(skip)]
    can_trace: bool,
    /// The sampler that `record` will use, or `None` if none is available.
    sampler: Option<String>,
    events: Vec<String>,
    fix: Option<String>,
    /// `None` for a remote device.
    #[serde(serialize_with = "core_parameters::serialize_parameters")]
    parameters: Option<CoreParameters>,
}

#[derive(Serialize)]
struct SamplerCheck {
    name: &'static str,
    ok: bool,
    #[serde(flatten)]
    error: Option<AccessError>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let diagnostics = match Device::from_name(&self.device)? {
            Device::Local => Diagnostics::from_local()?,
            Device::Remote(remote) => Diagnostics::from_remote(&remote)?,
        };
        output::write_stdout(|out| {
            if self.json { data::write_json(out, &diagnostics) } else { diagnostics.write_text(out) }
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Diagnostics {
    fn from_local() -> Result<Diagnostics> {
        #[cfg(all(windows, target_arch = "x86_64"))]
        let mut machine = Machine::from_cpuid();
        #[cfg(not(all(windows, target_arch = "x86_64")))]
        let mut machine = Machine::from_root("/".as_ref());
        let Capabilities { samplers, event_names, paranoid_level, can_trace } = sampler::probe_capabilities(&machine)?;
        if cfg!(target_os = "linux") {
            machine.calibrate_parameters();
        }
        let checks = samplers.map(|(name, result)| SamplerCheck { name, ok: result.is_ok(), error: result.err() });
        Ok(Diagnostics {
            cpu: machine.model.clone(),
            paranoid: paranoid_level,
            can_trace,
            sampler: checks.iter().find(|check| check.ok).map(|check| check.name.into()),
            events: event_names,
            fix: checks.iter().find_map(|check| check.error.as_ref()?.fix.clone()),
            checks: checks.into(),
            parameters: Some(machine.parameters),
        })
    }

    fn from_remote(remote: &RemoteDevice) -> Result<Diagnostics> {
        let remote::DeviceCapabilities { cpu, recorder, events, paranoid, fix } = remote::query_capabilities(remote)?;
        let events = events.into_iter().map(|(_, name)| name).collect();
        Ok(Diagnostics {
            cpu,
            paranoid: paranoid.map(Into::into),
            checks: Vec::new(),
            can_trace: false,
            sampler: recorder,
            events,
            fix,
            parameters: None,
        })
    }

    fn write_text(&self, out: &mut Output) -> io::Result<()> {
        out.write_labeled(style::BOLD, "cpu", &self.cpu)?;
        self.parameters.iter().try_for_each(|parameters| core_parameters::write_text(out, parameters))?;
        for check in &self.checks {
            match &check.error {
                None => out.write_labeled(style::SUCCESS, check.name, "yes")?,
                Some(error) => out.write_labeled(style::WARNING, check.name, &format!("no, {}", error.reason))?,
            }
        }
        let summary = match self.sampler.as_deref() {
            None => "nothing; corewait cannot record here".into(),
            Some(sampler) if !self.events.is_empty() => format!("{sampler}, asking for {}", self.events.join(", ")),
            Some(sampler) if self.can_trace => format!("{sampler}; causes are inferred from short traces"),
            Some(sampler @ "timer") => format!("{sampler}; without traces, few causes can be told"),
            Some(sampler) => sampler.into(),
        };
        out.write_labeled(style::BOLD, "record uses", &summary)?;
        out.write_labeled(style::BOLD, "fix", self.fix.as_deref().unwrap_or("none; no setting here would improve it"))
    }
}
