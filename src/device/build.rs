//! Compiles probes/ into a static program for a device. The sources are embedded, so no checkout is needed.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::{Device, RemoteShell, sanitize_file_name};

macro_rules! embed_sources {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../probes/", $name)))),+] };
}

const SOURCES: [(&str, &str); 8] = embed_sources!(
    "main.rs",
    "mod.rs",
    "bandwidth.rs",
    "system.rs",
    "thread.rs",
    "workloads.rs",
    "x86_64.rs",
    "aarch64.rs"
);

/// The program links no C library, so `core` for any of these targets works, also on Android.
const TARGET_SUFFIXES: [&str; 3] = ["unknown-linux-gnu", "unknown-linux-musl", "linux-android"];

const CODEGEN_OPTIONS: [&str; 9] = [
    "opt-level=2",
    "panic=abort",
    "lto",
    "relocation-model=static",
    "strip=debuginfo",
    "linker=rust-lld",
    "linker-flavor=ld.lld",
    "link-arg=-static",
    "link-arg=--build-id",
];

/// Builds `build/cwprobe-DEV` under the current directory, and returns that path.
pub fn build_probes(device: &Device, device_name: &str) -> Result<PathBuf> {
    let arch = match device {
        Device::Local => std::env::consts::ARCH.into(),
        Device::Remote(remote) => query_architecture(&mut RemoteShell::open(&remote.transport, || false)?)?,
    };
    let temp_directory = tempfile::tempdir()?;
    let program = compile_probes(&arch, temp_directory.path())?;
    let path = Path::new("build").join(format!("cwprobe-{}", sanitize_file_name(device_name)));
    // A running executable cannot be overwritten.
    _ = fs::remove_file(&path);
    (fs::create_dir_all("build").and_then(|()| fs::copy(program, &path)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// Returns the device's architecture, normalized to Rust's name for those that the probes support.
pub fn query_architecture(shell: &mut RemoteShell) -> Result<String> {
    Ok(match shell.run_checked("run uname", "uname -m")?.trim() {
        "arm64" | "armv8l" => "aarch64".into(),
        other => other.into(),
    })
}

/// Compiles the program for `arch` in `directory`.
pub(super) fn compile_probes(arch: &str, directory: &Path) -> Result<PathBuf> {
    ensure!(matches!(arch, "x86_64" | "aarch64"), "the probes are written for x86_64 and aarch64, not for {arch}");
    let target = find_installed_target(arch)?;
    for (name, source) in SOURCES {
        fs::write(directory.join(name), source)?;
    }
    let program = directory.join("cwprobe");
    let mut command = create_rustc_command();
    command.args(["--edition", "2024", "--crate-name", "cwprobe", "--cap-lints", "allow", "--target", &target]);
    command.args(CODEGEN_OPTIONS.iter().flat_map(|option| ["-C", option]));
    // The temporary directory's name would make the build unreproducible.
    command.arg("--remap-path-prefix").arg(OsString::from_iter([directory.as_os_str(), "=probes".as_ref()]));
    run_rustc(command.arg(directory.join("main.rs")).arg("-o").arg(&program))?;
    Ok(program)
}

fn find_installed_target(arch: &str) -> Result<String> {
    let sysroot = run_rustc(create_rustc_command().args(["--print", "sysroot"]))?;
    let targets = TARGET_SUFFIXES.map(|suffix| format!("{arch}-{suffix}"));
    let is_installed =
        |target: &&String| Path::new(sysroot.trim()).join("lib/rustlib").join(target).join("lib").is_dir();
    let target = targets.iter().find(is_installed).cloned();
    target.with_context(|| format!("rustc cannot compile for {arch}; run: rustup target add {}", targets[0]))
}

fn create_rustc_command() -> Command {
    Command::new(super::get_env_path("RUSTC").unwrap_or("rustc".into()))
}

fn run_rustc(command: &mut Command) -> Result<String> {
    let output = command.output().context("cannot run rustc; install Rust 1.100 or later")?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let reason = stderr.lines().find(|line| line.starts_with("error")).unwrap_or_default();
        bail!("rustc failed ({reason}); the probes need Rust 1.100 or later, with rust-lld, as rustup installs it");
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
