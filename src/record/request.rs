//! The parameters of one recorded run.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use crate::collect::ArgumentPolicy;
use crate::recording::Instrumentation;
use crate::sampler::SamplerKind;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The program and its arguments. Empty only with `pid` or `app`.
    pub command: Vec<OsString>,
    /// The `K=V` arguments.
    pub env: Vec<(OsString, OsString)>,
    pub argument_policy: ArgumentPolicy,
    /// The process to sample instead of the command.
    pub pid: Option<u32>,
    /// The Android package to sample instead of the command.
    pub app: Option<String>,
    pub timeout: Option<Duration>,
    /// The CPUs to pin the program to.
    pub cpus: Option<Vec<usize>>,
    pub no_stat: bool,
    pub no_stacks: bool,
    pub no_traces: bool,
    pub instrumentation: Option<Instrumentation>,
    pub sampler: SamplerKind,
    /// A factor on the default sampling rate.
    pub rate: Option<f64>,
    /// Phases that start when a line of the program's output matches.
    pub phase_on: Vec<(regex::bytes::Regex, String)>,
    pub stdout_to_stderr: bool,
}

impl Request {
    /// The command to run on this machine. `None` if the request has none.
    pub fn build_command(&self) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).envs(self.env.iter().map(|(name, value)| (name, value)));
        if self.stdout_to_stderr {
            command.stdout(std::io::stderr());
        }
        Some(command)
    }
}
