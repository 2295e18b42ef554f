//! Copies the program to the device, or locates it there.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::device_info::DeviceInfo;
use crate::device::{RemoteShell, quote_argument, quote_arguments};
use crate::record::Request;

/// The directories of a machine's system programs.
const SYSTEM_DIRECTORIES: [&str; 7] = ["/bin", "/sbin", "/usr", "/lib", "/opt", "/snap", "/nix"];

pub struct Program {
    /// Shell commands that set the `K=V` variables.
    pub exports: Vec<u8>,
    /// The command, quoted for the device's shell.
    pub command: Vec<u8>,
    /// The local and remote paths of the program, if it was pushed.
    pub pushed_paths: Option<(PathBuf, PathBuf)>,
}

impl Program {
    pub fn install(shell: &mut RemoteShell, device_info: &DeviceInfo, request: &Request) -> Result<Program> {
        let transport = &device_info.transport;
        if let Some(pid) = request.pid {
            ensure!(shell.run_script(format!("[ -d /proc/{pid} ]"))?.succeeded, "{transport} has no process {pid}");
        }
        let exports = format_exports(request)?;
        let Some((name, arguments)) = request.command.split_first() else {
            return Ok(Program { exports, command: build_wait_command(request), pushed_paths: None });
        };
        let existence_test = if name.as_encoded_bytes().contains(&b'/') {
            r#"[ -f "$1" ] && [ -x "$1" ]"#
        } else {
            r#"command -v "$1""#
        };
        let exists_on_device = shell
            .run_script(
                [b"(", &exports[..], b"set -- ", &quote_argument(name), b"; ", existence_test.as_bytes(), b")"]
                    .concat(),
            )?
            .succeeded;
        let path = Path::new(name);
        let pushed_paths = if should_push(path, exists_on_device, device_info)? {
            Some((std::path::absolute(path)?, shell.push_program(path)?))
        } else {
            None
        };
        ensure!(
            exists_on_device || pushed_paths.is_some(),
            "{transport} has no program {}; to push one from here, give its path, as in ./program",
            path.display()
        );
        let name = pushed_paths.as_ref().map_or(name.as_os_str(), |(_, remote_path)| remote_path.as_os_str());
        let command = quote_arguments([name].into_iter().chain(arguments.iter().map(OsString::as_os_str)));
        Ok(Program { exports, command, pushed_paths })
    }
}

fn format_exports(request: &Request) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    for (name, value) in &request.env {
        let bytes = name.as_encoded_bytes();
        let is_valid = bytes.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_valid = is_valid && bytes.first().is_some_and(|first| !first.is_ascii_digit());
        ensure!(is_valid, "a remote shell cannot set {}; use letters, digits and _", name.display());
        script.extend([b"export ", bytes, b"=", &quote_argument(value), b"; "].concat());
    }
    Ok(script)
}

/// Builds a command that runs until the sampled process exits, or until it is stopped.
fn build_wait_command(request: &Request) -> Vec<u8> {
    let condition = request.pid.map_or("true".into(), |pid| format!("grep -qs '^State:.[^ZX]' /proc/{pid}/status"));
    quote_arguments(["sh", "-c", &format!("while {condition}; do sleep 0.2; done")])
}

/// A local file is pushed even if the device has one at the same `path`, which may be an older build. System programs
/// and programs for another architecture are the exceptions.
fn should_push(path: &Path, exists_on_device: bool, device_info: &DeviceInfo) -> Result<bool> {
    let is_system = SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory));
    if !path.to_string_lossy().contains(std::path::is_separator) || !path.is_file() || (exists_on_device && is_system) {
        return Ok(false);
    }
    let Some(program_arch) = read_elf_architecture(path).filter(|&arch| arch != device_info.arch) else {
        return Ok(true);
    };
    let DeviceInfo { transport, arch, .. } = device_info;
    ensure!(
        exists_on_device && path.has_root(),
        "{} is built for {program_arch}, and {transport} is {arch}; cross-compile it",
        path.display()
    );
    Ok(false)
}

/// Returns `None` for a script, and for an architecture whose support on the device is unknown.
fn read_elf_architecture(path: &Path) -> Option<&'static str> {
    let mut header = [0; 20];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    match u16::from_le_bytes([header[18], header[19]]) {
        _ if !header.starts_with(&object::elf::ELFMAG) => None,
        62 => Some("x86_64"),
        183 => Some("aarch64"),
        _ => None,
    }
}
