//! Threads, children, libraries and signals, and the removal of breakpoints.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::{read_fixture, read_lines, record_coverage};
use crate::record::restricted::build_seccomp_command;
use crate::record::{require_sampler, wait_for_file};
use crate::support::{COREWAIT, Sandbox, expect_failure, expect_success};

const SCENARIOS: [&str; 5] = ["threads", "children", "exec", "signals", "job-control"];
const PLUGIN_SOURCE: &str = "int select_value(int index) {
    if (index == 0)
        return 10;
    if (index == 1)
        return 11;
    return -1;
}
static volatile int is_loaded;
__attribute__((constructor)) static void mark_loaded(void) { is_loaded = 1; }
";

fn create_sandbox(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile_c("processes", &read_fixture("processes.c"), &[&["-O0", "-ldl"], flags].concat());
    sandbox.compile_c("plugin.so", PLUGIN_SOURCE, &["-O0", "-shared", "-fPIC"]);
    sandbox
}

/// Asserts that of the fixture's marked lines, exactly those of `expected_scenario` ran.
fn assert_marked_lines(sandbox: &Sandbox, expected_scenario: &str) {
    let (lines, source) = (read_lines(sandbox, "out", "processes.c"), read_fixture("processes.c"));
    for scenario in SCENARIOS {
        let marked = (1..).zip(source.lines()).filter(|(_, text)| text.ends_with(&format!("// {scenario}")));
        let mut states: Vec<bool> = marked.map(|(line, _)| lines[&line]).collect();
        states.dedup();
        assert_eq!(states, [scenario == expected_scenario], "the lines of {scenario}, after {expected_scenario}");
    }
}

#[test]
fn threads_children_and_signals_run_unchanged() {
    let sandbox = create_sandbox(&[]);
    for scenario in SCENARIOS {
        record_coverage(&sandbox, "out", &["./processes", scenario]);
        assert_marked_lines(&sandbox, scenario);
    }
    record_coverage(&sandbox, "out", &["sh", "-c", "./processes none && ./processes threads | cat"]);
    assert_marked_lines(&sandbox, "threads");
}

#[test]
fn every_link_mode_is_covered() {
    for flags in
        [&["-static"][..], &["-no-pie", "-gdwarf-4"], &["-ffunction-sections", "-Wl,--gc-sections"], &["-gsplit-dwarf"]]
    {
        let sandbox = create_sandbox(flags);
        record_coverage(&sandbox, "out", &["./processes", "children"]);
        assert_marked_lines(&sandbox, "children");
    }
}

#[test]
fn library_is_covered_across_reloads_and_from_its_constructor() {
    let sandbox = create_sandbox(&[]);
    record_coverage(&sandbox, "out", &["./processes", "plugin"]);
    let lines = read_lines(&sandbox, "out", "plugin.so.c");
    assert_eq!([3, 5, 6, 9].map(|line| lines[&line]), [true, true, false, true]);

    record_coverage(&sandbox, "out", &["LD_PRELOAD=./plugin.so", "./processes", "none"]);
    let lines = read_lines(&sandbox, "out", "plugin.so.c");
    assert_eq!([3, 9].map(|line| lines[&line]), [false, true]);
}

#[test]
fn fatal_signal_keeps_its_status_and_the_coverage() {
    let sandbox = create_sandbox(&[]);
    let output = sandbox.build_corewait_command(["record", "out", "--coverage", "--", "./processes", "crash"]).output();
    assert_eq!(output.unwrap().status.code(), Some(128 + libc::SIGTRAP));
    assert_marked_lines(&sandbox, "crash");
}

#[test]
fn process_that_outlives_the_run_has_no_breakpoints() {
    let sandbox = create_sandbox(&[]);
    let script = "./processes outlive > /dev/null 2>&1 & until [ -e started ]; do sleep 0.01; done";
    record_coverage(&sandbox, "out", &["sh", "-c", script]);
    sandbox.write_file("resume", "");
    wait_for_file(&sandbox.path("finished"));
    assert_marked_lines(&sandbox, "outlive");
}

#[test]
fn program_survives_when_corewait_is_killed() {
    let sandbox = create_sandbox(&[]);
    let script = "echo $$ > pid; exec ./processes outlive";
    let mut command = sandbox.build_corewait_command(["record", "out", "--coverage", "--", "sh", "-c", script]);
    let mut corewait = command.stderr(Stdio::null()).spawn().unwrap();
    wait_for_file(&sandbox.path("started"));
    corewait.kill().unwrap();
    corewait.wait().unwrap();
    let threads = std::fs::read_dir(format!("/proc/{}/task", sandbox.read_file("pid").trim())).unwrap();
    let status_paths: Vec<_> = threads.map(|thread| thread.unwrap().path().join("status")).collect();
    crate::record::wait_until("every thread is detached", || {
        status_paths.iter().all(|path| std::fs::read_to_string(path).unwrap().contains("TracerPid:\t0\n"))
    });
    sandbox.write_file("resume", "");
    wait_for_file(&sandbox.path("finished"));
}

#[test]
fn denied_perf_events_leave_coverage_intact() {
    let sandbox = create_sandbox(&[]);
    let arguments = ["record", "out", "--coverage", "--", "./processes", "threads"];
    expect_success(&mut build_seccomp_command(&sandbox, "e", &arguments));
    assert!(sandbox.read_file("out/meta.txt").contains("sampler\tnone\n"));
    assert_marked_lines(&sandbox, "threads");
    assert!(expect_failure(&mut build_seccomp_command(&sandbox, "t", &arguments)).contains("--coverage needs ptrace"));
}

#[test]
fn undumpable_process_runs_with_a_caveat() {
    if !require_sampler("ptrace") {
        return;
    }
    let sandbox = create_sandbox(&[]);
    std::fs::set_permissions(sandbox.path(""), std::fs::Permissions::from_mode(0o777)).unwrap();
    std::fs::copy(COREWAIT, sandbox.path("corewait")).unwrap();
    let mut command = sandbox.build_command(sandbox.path("corewait"));
    // Root can access an undumpable process.
    if rustix::process::geteuid().is_root() {
        std::os::unix::process::CommandExt::uid(&mut command, 65534);
    }
    expect_success(command.args(["record", "out", "--coverage", "--", "./processes", "undumpable"]));
    assert!(sandbox.run_ok(["show", "out"]).contains("PR_SET_DUMPABLE"));
}

/// Each trap is a voluntary context switch.
#[test]
fn line_traps_once_across_processes() {
    let sandbox = Sandbox::new();
    let source = format!(
        r#"#include <stdio.h>
        #include <sys/resource.h>
        #include <sys/wait.h>
        #include <unistd.h>
        volatile int total;
        int main(void) {{
            for (int child = 0; child < 2; child++) {{
                struct rusage usage;
                if (!fork()) {{ {} _exit(0); }}
                wait4(-1, 0, 0, &usage);
                printf("%ld ", usage.ru_nvcsw);
            }}
        }}"#,
        "total++;\n".repeat(300)
    );
    sandbox.compile_c("count", &source, &["-O0"]);
    let output = record_coverage(&sandbox, "out", &["sh", "-c", "./count; ./count"]);
    let switch_counts: Vec<u32> = output.split_whitespace().map(|count| count.parse().unwrap()).collect();
    let has_trapped: Vec<bool> = switch_counts.iter().map(|&count| count > 50).collect();
    assert_eq!(has_trapped, [true, false, false, false], "{switch_counts:?}");
}
