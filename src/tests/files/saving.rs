//! Destination validation, and atomicity and durability of saving.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use corewait::recording::{EventRole, Recording};

use super::{load_recording, read_files, write_mojo_recording};
use crate::import::build_single_sample_file;
use crate::support::{Sandbox, expect_failure, expect_success};

/// Kills the process just before file system call number KILL_AT. With FULL, every write to a file fails; with
/// SYNC_ERROR, every fsync. With LOG_CALLS, prints the name of each call to stderr.
const FAULT_INJECTOR_SOURCE: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
static int steps;
static void step(void) { if (getenv("KILL_AT") && ++steps == atoi(getenv("KILL_AT"))) raise(SIGKILL); }
typedef long (*Call)(long, long, long, long, long);
#define WRAP(name, first) long wrapped_##name(long, long, long, long, long) __asm__(#name); \
    long wrapped_##name(long a, long b, long c, long d, long e) { \
        first; if (getenv("LOG_CALLS")) dprintf(2, "%s\n", #name); \
        step(); return ((Call)dlsym(RTLD_NEXT, #name))(a, b, c, d, e); }
WRAP(mkdir, ) WRAP(rmdir, ) WRAP(rename, ) WRAP(unlink, ) WRAP(linkat, )
WRAP(fsync, if (getenv("SYNC_ERROR")) { errno = EIO; return -1; })
WRAP(write, if ((int)a > 2 && getenv("FULL")) { errno = ENOSPC; return -1; })
"#;

/// A sandbox with a data file whose total is 500.
fn create_sandbox_with_data() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_file("perf.data", build_single_sample_file(500));
    sandbox
}

fn load_total(sandbox: &Sandbox, destination: &str) -> u64 {
    load_recording(&sandbox.path(destination)).unwrap().total_counts()[EventRole::Main]
}

/// Imports into top/out, with either top or top/out as the working directory.
fn build_import_command(sandbox: &Sandbox, from_inside: bool) -> Command {
    let mut command = sandbox.build_corewait_command(["import"]);
    command.arg(sandbox.path("perf.data")).arg(if from_inside { "." } else { "out" });
    command.current_dir(sandbox.path(if from_inside { "top/out" } else { "top" }));
    command
}

#[test]
fn save_is_atomic_under_sigkill() {
    let sandbox = create_sandbox_with_data();
    let faults = sandbox.compile_c("faults.so", FAULT_INJECTOR_SOURCE, &["-shared", "-fPIC", "-ldl"]);
    write_mojo_recording(&sandbox, "old");
    expect_success(&mut sandbox.build_corewait_command(["import", "perf.data", "new"]));
    let [old, new] = ["old", "new"].map(|name| load_recording(&sandbox.path(name)).unwrap());
    for from_inside in [false, true] {
        let mut outcomes = Vec::new();
        for step in 1.. {
            // This save must also remove what the previous killed process left.
            old.save(&sandbox.path("top/out")).unwrap();
            assert!(read_files(&sandbox.path("top")).keys().eq(["out"]));
            assert!(read_files(&sandbox.path("top/out")).keys().all(|name| !name.starts_with('.')));
            let mut command = build_import_command(&sandbox, from_inside);
            let status = command.env("LD_PRELOAD", &faults).env("KILL_AT", step.to_string()).output().unwrap().status;
            let loaded: Recording = load_recording(&sandbox.path("top/out")).unwrap();
            assert!(loaded == old || loaded == new, "killed at step {step}");
            if status.success() {
                break;
            }
            assert_eq!(status.signal(), Some(libc::SIGKILL));
            outcomes.push(loaded == new);
        }
        outcomes.dedup();
        assert_eq!(outcomes, [false, true]);
    }
}

#[test]
fn full_disk_preserves_recording() {
    let sandbox = create_sandbox_with_data();
    let faults = sandbox.compile_c("faults.so", FAULT_INJECTOR_SOURCE, &["-shared", "-fPIC", "-ldl"]);
    let import_with_full_disk = |from_inside| {
        expect_failure(build_import_command(&sandbox, from_inside).env("LD_PRELOAD", &faults).env("FULL", "1"))
    };
    fs::create_dir(sandbox.path("top")).unwrap();
    assert!(import_with_full_disk(false).contains("No space left"));
    assert!(read_files(&sandbox.path("top")).is_empty());
    write_mojo_recording(&sandbox, "top/out");
    let before = read_files(&sandbox.path("top/out"));
    for from_inside in [false, true] {
        assert!(import_with_full_disk(from_inside).contains("No space left"));
        assert_eq!((read_files(&sandbox.path("top")).len(), &read_files(&sandbox.path("top/out"))), (1, &before));
    }
}

#[test]
fn save_flushes_before_each_rename() {
    let sandbox = create_sandbox_with_data();
    let faults = sandbox.compile_c("faults.so", FAULT_INJECTOR_SOURCE, &["-shared", "-fPIC", "-ldl"]);
    fs::create_dir(sandbox.path("top")).unwrap();
    let output =
        build_import_command(&sandbox, false).env("LD_PRELOAD", &faults).env("LOG_CALLS", "1").output().unwrap();
    assert!(output.status.success());
    let log = String::from_utf8(output.stderr).unwrap();
    let calls: Vec<_> = log.lines().filter(|call| ["fsync", "rename", "linkat"].contains(call)).collect();
    let file_count = read_files(&sandbox.path("top/out")).len();
    let expected = [
        // The parent directory, each file and the staging directory.
        vec!["fsync"; file_count + 2],
        vec!["rename", "fsync"],
        vec!["linkat"; file_count],
        vec!["fsync", "rename", "fsync"],
    ];
    assert_eq!(calls, expected.concat());
}

#[test]
fn flush_error_preserves_recording() {
    let sandbox = create_sandbox_with_data();
    let faults = sandbox.compile_c("faults.so", FAULT_INJECTOR_SOURCE, &["-shared", "-fPIC", "-ldl"]);
    write_mojo_recording(&sandbox, "top/out");
    let before = read_files(&sandbox.path("top/out"));
    let message =
        expect_failure(build_import_command(&sandbox, false).env("LD_PRELOAD", &faults).env("SYNC_ERROR", "1"));
    assert!(message.contains("os error 5"), "{message}");
    assert_eq!(read_files(&sandbox.path("top/out")), before);
}

#[test]
fn destination_path_is_resolved() {
    let sandbox = create_sandbox_with_data();
    write_mojo_recording(&sandbox, "real");
    fs::set_permissions(sandbox.path("real"), Permissions::from_mode(0o750)).unwrap();
    symlink("real", sandbox.path("link")).unwrap();
    symlink("not/yet", sandbox.path("dangling")).unwrap();
    for (destination, resolved) in
        [("a/b/c/", "a/b/c"), ("a/b/../b/c/.", "a/b/c"), ("link/", "real"), ("dangling", "not/yet")]
    {
        sandbox.run_ok(["import", "perf.data", destination]);
        assert_eq!((load_total(&sandbox, resolved), load_total(&sandbox, destination)), (500, 500));
    }
    let mode = |path| fs::metadata(sandbox.path(path)).unwrap().permissions().mode() & 0o777;
    assert!(sandbox.path("link").is_symlink());
    assert_eq!((mode("real"), mode("a/b/c"), mode("real/samples.tsv")), (0o750, mode("a"), mode("perf.data")));
}

#[test]
fn unrelated_files_are_not_overwritten() {
    let sandbox = create_sandbox_with_data();
    write_mojo_recording(&sandbox, "extra");
    sandbox.write_file("extra/thesis.tex", "years of work");
    sandbox.write_file("lookalike/samples.tsv", "patient\tblood type\n");
    write_mojo_recording(&sandbox, "newer");
    sandbox.write_file("newer/meta.txt", "format\t2\n");
    for (destination, expected_error) in [
        ("extra", "thesis.tex"),
        ("lookalike", "no complete recording"),
        ("newer", "format 2"),
        (".", "not part of a recording"),
    ] {
        let before = read_files(&sandbox.path(destination));
        assert!(sandbox.run_failing(["import", "perf.data", destination]).contains(expected_error), "{destination}");
        assert_eq!(read_files(&sandbox.path(destination)), before);
    }
    assert!(sandbox.run_failing(["import", "perf.data", "perf.data"]).contains("is a file"));
}

#[test]
fn concurrent_loads_see_complete_recordings() {
    let sandbox = create_sandbox_with_data();
    write_mojo_recording(&sandbox, "a");
    sandbox.run_ok(["import", "perf.data", "out"]);
    let destination = sandbox.path("out");
    let recordings = [load_recording(&sandbox.path("a")).unwrap(), load_recording(&destination).unwrap()];
    std::thread::scope(|scope| {
        for recording in &recordings {
            scope.spawn(|| (0..40).for_each(|_| recording.save(&destination).unwrap()));
        }
        (0..80).for_each(|_| assert!(recordings.contains(&load_recording(&destination).unwrap())));
    });
}
