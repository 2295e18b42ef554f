//! The SSH and ADB transports. Each runs one command line in a device's shell and forwards its standard streams.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use crate::os::client_process::isolate_from_signals;

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Ssh(String),
    Adb(String),
}

/// A broken connection is detected within 20 s.
const SSH_OPTIONS: [&str; 3] = ["ConnectTimeout=10", "ServerAliveInterval=5", "ServerAliveCountMax=4"];
const PING_TIMEOUT: Duration = Duration::from_secs(15);

impl Transport {
    pub(super) fn new(scheme: &str, address: &str) -> Result<Transport> {
        let (constructor, expected): (fn(String) -> Transport, _) = match scheme.to_ascii_lowercase().as_str() {
            "ssh" => (Transport::Ssh, "a host"),
            "adb" => (Transport::Adb, "a serial from adb devices"),
            _ => bail!("unknown device {scheme}:{address}; use local, ssh:HOST, adb:SERIAL or a name"),
        };
        // ssh would parse a leading dash as an option, and may pass the host to a shell.
        let is_allowed = |character: char| character.is_alphanumeric() || "@.:_-%[]/+=".contains(character);
        let is_valid = !address.is_empty() && !address.starts_with('-') && address.chars().all(is_allowed);
        ensure!(is_valid, "\"{address}\" is not {expected}");
        Ok(constructor(address.into()))
    }

    pub fn is_adb(&self) -> bool {
        matches!(self, Transport::Adb(_))
    }

    /// Builds the client command that runs `command_line` on the device. `ssh_options` are values for `ssh -o`.
    pub fn build_command(&self, command_line: impl AsRef<OsStr>, ssh_options: &[&str]) -> Command {
        let mut command = Command::new(self.client_name());
        match self {
            Transport::Ssh(host) => {
                command.args(SSH_OPTIONS.iter().chain(ssh_options).flat_map(|option| ["-o", option])).args(["-T", host])
            }
            Transport::Adb(serial) => command.args(["-s", serial, "shell"]),
        };
        command.arg(command_line);
        isolate_from_signals(&mut command);
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        command.spawn().map_err(|error| match (error.kind(), self) {
            (ErrorKind::NotFound, Transport::Ssh(_)) => anyhow!("ssh is not on PATH; install the OpenSSH client"),
            (ErrorKind::NotFound, Transport::Adb(_)) => anyhow!("adb is not on PATH; install Android's platform tools"),
            _ => anyhow!("cannot run {}: {error}", self.client_name()),
        })
    }

    /// Tests the connection without prompting. The inner error means that the device did not respond.
    pub fn ping(&self) -> Result<Result<()>> {
        let mut stderr_file = tempfile::tempfile()?;
        let mut command = self.build_command("true", &["BatchMode=yes"]);
        let mut client =
            self.spawn(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr_file.try_clone()?))?;
        let succeeded = wait_or_kill(&mut client, PING_TIMEOUT)?;
        Ok(if succeeded { Ok(()) } else { Err(self.build_error("no answer from", &mut stderr_file)) })
    }

    /// Builds a one-line error for a failed client from `prefix` and the reason in `stderr_file`.
    pub(super) fn build_error(&self, prefix: &str, stderr_file: &mut File) -> anyhow::Error {
        let mut bytes = Vec::new();
        _ = stderr_file.rewind().and_then(|()| stderr_file.read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('*'));
        // ssh prints the reason last, and adb prints it first.
        let (reason, fix) = match self {
            Transport::Ssh(host) => (lines.next_back(), format!("check that `ssh {host}` works")),
            Transport::Adb(_) => (lines.next(), "check that `adb devices` lists it as \"device\"".into()),
        };
        anyhow!("{prefix} {self}{}; {fix}", reason.map_or(String::new(), |reason| format!(" ({reason})")))
    }

    fn client_name(&self) -> &'static str {
        if self.is_adb() { "adb" } else { "ssh" }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (Transport::Ssh(address) | Transport::Adb(address)) = self;
        write!(formatter, "{}:{address}", self.client_name())
    }
}

/// Returns whether `client` exited successfully within `timeout`, and kills it if it is still running then.
pub fn wait_or_kill(client: &mut Child, timeout: Duration) -> Result<bool> {
    let start = Instant::now();
    while client.try_wait()?.is_none() {
        if start.elapsed() >= timeout {
            client.kill()?;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(client.wait()?.success())
}
