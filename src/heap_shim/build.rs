//! The package's build script. It compiles the heap shim for the target, and corewait embeds the result.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/heap_shim");
    let output_path = PathBuf::from(read_variable("OUT_DIR")).join("heap_shim.so");
    let is_supported = read_variable("CARGO_CFG_TARGET_OS") == "linux"
        && read_variable("CARGO_CFG_TARGET_POINTER_WIDTH") == "64"
        && ["x86_64", "aarch64"].contains(&&*read_variable("CARGO_CFG_TARGET_ARCH"));
    if is_supported {
        let Err(error) = compile_shim(&output_path) else { return };
        println!("cargo::warning=`record --heap` will be unavailable, as its shim did not compile:");
        error.lines().for_each(|line| println!("cargo::warning={line}"));
    }
    std::fs::write(&output_path, []).expect("OUT_DIR is writable");
}

fn read_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// The shim runs in other programs, so the profile and RUSTFLAGS of corewait do not apply to it.
fn compile_shim(output_path: &Path) -> Result<(), String> {
    let mut command = Command::new(read_variable("RUSTC"));
    command.args(["src/heap_shim/lib.rs", "--crate-name=corewait_heap", "--crate-type=cdylib", "--edition=2024"]);
    command.args(["--target", &read_variable("TARGET"), "-o"]).arg(output_path);
    command.args(["-Copt-level=3", "-Clto", "-Ccodegen-units=1", "-Cpanic=abort", "-Cstrip=debuginfo"]);
    command.args(["-Cforce-unwind-tables", "-Ctarget-feature=-crt-static"]);
    // Without libc at link time its symbols are unversioned, so the shim loads with any glibc.
    command.arg("-Clink-args=-nostdlib -Wl,--build-id");
    if read_variable("CARGO_CFG_TARGET_ENV") == "gnu" {
        // `dlsym` is in libdl before glibc 2.34.
        command.arg("-Clink-args=-Wl,--no-as-needed -l:libdl.so.2");
    }
    command.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let output = command.output().map_err(|error| error.to_string())?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}
