//! Recordings of programs whose code is difficult to locate, symbolize or disassemble.

mod address_spaces;
mod code;
mod files;
mod jit;
mod stacks;
mod symbols;
mod toolchains;

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::Value;

use crate::support::{Sandbox, expect_success, sum_function_shares};

/// `WORK(name)` defines a CPU-bound function, and `spin_for_ms(name, ms)` calls it for `ms` of thread CPU time.
const PRELUDE: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define WORK(name) __attribute__((noinline)) unsigned long name(unsigned long x) { \
    for (int i = 0; i < 200000; i++) { x = x * 6364136223846793005ul + __COUNTER__; __asm__ volatile("" : "+r"(x)); } \
    return x; }
typedef unsigned long (*work_function)(unsigned long);
static inline double read_cpu_time_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}
static inline void spin_for_ms(work_function volatile f, double ms) { for (double end = read_cpu_time_ms() + ms; read_cpu_time_ms() < end;) f(200000); }
"#;

fn build_program(sandbox: &Sandbox, name: &str, source: &str, flags: &[&str]) {
    sandbox.compile_c(name, &format!("{PRELUDE}{source}"), &[flags, &["-ldl"]].concat());
}

/// Builds a program that spends 100 ms of CPU time in `function`.
fn build_busy_loop(sandbox: &Sandbox, name: &str, function: &str, flags: &[&str]) {
    build_program(
        sandbox,
        name,
        &format!("WORK({function}) int main(void) {{ spin_for_ms({function}, 100); }}"),
        flags,
    );
}

fn build_library(sandbox: &Sandbox, name: &str, function: &str) {
    build_program(sandbox, name, &format!("WORK({function})"), &["-shared", "-fPIC"]);
}

/// Records `command` into `out` and returns the report without skid correction. Drops the capabilities that allow
/// opening /proc/PID/map_files, so that the unprivileged code paths are tested even as root.
fn record_report<A: AsRef<OsStr>>(sandbox: &Sandbox, command: impl IntoIterator<Item = A>) -> Value {
    let mut recorder = sandbox.build_corewait_command(["record", "out", "--"]);
    // SAFETY: prctl is safe to call between fork and exec.
    unsafe {
        recorder.pre_exec(|| {
            for capability in [CapabilitySet::SYS_ADMIN, CapabilitySet::CHECKPOINT_RESTORE] {
                // Fails for an unprivileged user, who has neither capability.
                _ = remove_capability_from_bounding_set(capability);
            }
            Ok(())
        })
    };
    expect_success(recorder.args(command));
    sandbox.show_json("out", &["--k", "0"])
}

/// Returns the rows whose `field` contains `substring`.
fn find_rows<'r>(report: &'r Value, field: &str, substring: &str) -> Vec<&'r Value> {
    let rows = report["rows"].as_array().unwrap().iter();
    rows.filter(|row| row[field].as_str().is_some_and(|text| text.contains(substring))).collect()
}

/// Asserts that `function` has a share of at least `min_share` and has instruction rows.
#[track_caller]
fn assert_hot(report: &Value, function: &str, min_share: f64) {
    assert!(sum_function_shares(report, function) >= min_share, "{function}: {:#}", report["functions"]);
    assert!(!find_rows(report, "function", function).is_empty(), "{function} has no instructions");
}

/// Runs a setup script. Panics if any command in it is missing or fails.
fn run_script(sandbox: &Sandbox, script: &str) {
    expect_success(sandbox.build_command("sh").args(["-ec", script]));
}

/// Returns the concatenated contents of the files in `out`.
fn read_recording_text(sandbox: &Sandbox) -> String {
    let files = std::fs::read_dir(sandbox.path("out")).unwrap();
    files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}
