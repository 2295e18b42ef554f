//! Kernel time, threads and waits of real runs, against the times that the programs measure themselves. The tolerances
//! allow for a loaded machine; the `kernel-time` and `waits` benchmarks measure the accuracy.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use crate::record::{require_sampler, wait_until};
use crate::support::{COREWAIT, Sandbox, expect_success, get_project_path, report_missing_prerequisite};

const NOBODY: u32 = 65534;

/// A sandbox with `fixtures/NAME.c` compiled to `job`.
fn create_sandbox(name: &str, flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile_c("job", &fs::read_to_string(get_project_path(&format!("fixtures/{name}.c"))).unwrap(), flags);
    sandbox
}

/// Runs corewait as another user if the tests run as root.
pub fn build_unprivileged_command(sandbox: &Sandbox) -> Command {
    if !rustix::process::geteuid().is_root() {
        return sandbox.build_corewait_command([""; 0]);
    }
    if !sandbox.path("corewait").exists() {
        expect_success(sandbox.build_command("cp").args([COREWAIT, "corewait"]));
        fs::set_permissions(sandbox.path("."), Permissions::from_mode(0o777)).unwrap();
    }
    let mut command = sandbox.build_command("./corewait");
    command.env("HOME", sandbox.path(".")).uid(NOBODY).gid(NOBODY);
    command
}

/// Records `job` with the space-separated `arguments`, and returns the seconds that it prints for each function.
fn record_job(mut command: Command, sampler: &str, arguments: &str) -> BTreeMap<String, f64> {
    command.args(["record", "out", "--sampler", sampler, "--", "./job"]).args(arguments.split(' '));
    let parse_line = |line: &str| line.split_once(' ').map(|(name, seconds)| (name.into(), seconds.parse().unwrap()));
    expect_success(&mut command).lines().filter_map(parse_line).collect()
}

fn iter_entries<'r>(report: &'r Value, list: &str) -> impl Iterator<Item = &'r Value> + use<'r> {
    report[list].as_array().unwrap().iter()
}

fn sum_field(report: &Value, list: &str, field: &str, predicate: impl Fn(&Value) -> bool) -> f64 {
    iter_entries(report, list).filter(|entry| predicate(entry)).map(|entry| entry[field].as_f64().unwrap()).sum()
}

fn compute_inclusive_seconds(report: &Value, function: &str) -> f64 {
    sum_field(report, "functions", "inclusive_share", |entry| entry["name"] == function)
        * report["total"].as_f64().unwrap()
        / 1e9
}

fn sum_wait_seconds(report: &Value, reason: &str, function: &str) -> f64 {
    let has_function = |wait: &Value| iter_entries(wait, "stack").any(|name| name == function);
    sum_field(report, "waits", "seconds", |wait| wait["reason"] == reason && has_function(wait))
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64, context: impl std::fmt::Display) {
    assert!((actual / expected - 1.0).abs() <= tolerance, "{actual}, not {expected}: {context}");
}

#[test]
fn kernel_time_is_charged_to_the_entering_instruction() {
    if !require_sampler("timer") {
        return;
    }
    let sandbox = create_sandbox("kernel_time", &[]);
    for (functions, kind, instructions) in [
        ("touch_pages unmap_pages compute", "fault", ["mov", "str"]),
        ("make_short_calls compute", "syscall", ["syscall", "svc"]),
    ] {
        for command in [build_unprivileged_command(&sandbox), sandbox.build_corewait_command([""; 0])] {
            let expected = record_job(command, "timer", &format!("0.6 {functions}"));
            let (report, function) = (sandbox.show_json("out", &[]), functions.split(' ').next().unwrap());
            assert_near(report["total"].as_f64().unwrap() / 1e9, expected.values().sum(), 0.2, functions);
            assert_near(compute_inclusive_seconds(&report, function), expected[function], 0.35, &report);
            let row = iter_entries(&report, "rows").find(|row| row["cause"] == "kernel").unwrap();
            assert_eq!(row["kind"], kind);
            assert!(instructions.iter().any(|name| row["text"].as_str().unwrap().starts_with(name)), "{row}");
            assert!(
                iter_entries(&report, "findings").any(|found| found["kind"] == kind && found["function"] == function)
            );
            let listing = sandbox.show_json("out", &["--listing", "--fn", row["function"].as_str().unwrap()]);
            assert_eq!(sum_field(&listing, "listing", "count", |_| true), listing["total"].as_f64().unwrap());
            fs::remove_dir_all(sandbox.path("out")).unwrap();
        }
    }
}

#[test]
fn user_mode_work_has_no_kernel_time() {
    if require_sampler("timer") {
        let sandbox = create_sandbox("kernel_time", &[]);
        for function in ["compute", "start_thread"] {
            record_job(build_unprivileged_command(&sandbox), "timer", &format!("0.5 {function}"));
            let report = sandbox.show_json("out", &[]);
            assert!(report["causes"]["kernel"].as_f64().unwrap() < 0.25, "{function}: {}", report["causes"]);
        }
    }
}

#[test]
fn old_baseline_is_compared_without_kernel_time() {
    if !require_sampler("timer") {
        return;
    }
    let sandbox = create_sandbox("kernel_time", &[]);
    record_job(sandbox.build_corewait_command([""; 0]), "timer", "0.5 touch_pages unmap_pages");
    // Earlier versions wrote neither contexts.tsv nor the last column of runs.tsv.
    for file in
        fs::read_dir(sandbox.path("out")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        if !["contexts.tsv", "threads.tsv", "stacks.tsv", "contents.tsv"].contains(&&*file) {
            sandbox.write_file(
                format!("old/{file}"),
                sandbox.read_file(format!("out/{file}")).replace("includes_kernel", "unused"),
            );
        }
    }
    let [old, new] =
        ["old", "out"].map(|name| sandbox.show_json(name, &["--fn", "touch_pages"])["total"].as_f64().unwrap());
    assert!(new > 1.5 * old, "{old} {new}");
    let text = sandbox.run_ok(["diff", "old", "out", "--fn", "touch_pages"]);
    assert!(text.contains("user mode only") && text.contains("+0.0%"), "{text}");
    for flag in ["--threads", "--waits"] {
        assert!(sandbox.run_failing(["show", "old", flag]).contains("record again"));
    }
}

#[test]
fn waits_have_their_reason_and_stack() {
    for (sampler, optimization) in [("timer", "-O2"), ("timer", "-O0"), ("ptrace", "-O2")] {
        if !require_sampler(sampler) {
            continue;
        }
        let sandbox = create_sandbox("waits", &[optimization]);
        let expected = record_job(build_unprivileged_command(&sandbox), sampler, "mixed 120 30");
        let report = sandbox.show_json("out", &[]);
        for (function, reason) in [("sleep_longer", "sleep"), ("read_reply", "io"), ("wait_for_child", "child")] {
            let tolerance = if sampler == "timer" { 0.5 } else { 0.8 };
            assert_near(sum_wait_seconds(&report, reason, function), expected[function], tolerance, &report["waits"]);
        }
        assert_eq!(sum_wait_seconds(&report, "lock", "wait_for_work"), 0.0);
        assert_eq!(
            (&report["idle_waits"][0]["thread"], &report["idle_waits"][0]["thread_count"]),
            (&"idle".into(), &30.into())
        );
        assert!(
            iter_entries(&report, "findings")
                .any(|found| found["kind"] == "sleep" && found["function"] == "sleep_longer")
        );
    }
}

#[test]
fn contended_lock_is_a_finding_and_threads_can_be_selected() {
    if !require_sampler("timer") {
        return;
    }
    let sandbox = create_sandbox("waits", &[]);
    let expected = record_job(sandbox.build_corewait_command([""; 0]), "timer", "lock 60 4");
    let report = sandbox.show_json("out", &[]);
    assert_near(sum_wait_seconds(&report, "lock", "take_lock"), expected["take_lock"], 0.3, &report["waits"]);
    let lock_findings: Vec<_> = iter_entries(&report, "findings").filter(|found| found["kind"] == "lock").collect();
    let has_spare_cpu = std::thread::available_parallelism().unwrap().get() > 1;
    assert!(
        !has_spare_cpu || lock_findings.len() == 1 && lock_findings[0]["function"] == "take_lock",
        "{lock_findings:?}"
    );
    assert!(sum_wait_seconds(&report, "child", "main") > 0.3);

    let worker = iter_entries(&report, "threads").find(|thread| thread["name"] == "worker-2").unwrap();
    assert_near(worker["cpu_s"].as_f64().unwrap(), 0.24, 0.25, worker);
    for pattern in ["worker-2", &worker["tid"].to_string()] {
        assert_eq!(sandbox.show_json("out", &["--thread", pattern])["total"], worker["count"]);
    }
    let pool_count = sum_field(&report, "threads", "count", |thread| thread["pool"] == "worker");
    assert_eq!(sandbox.show_json("out", &["--thread", "worker"])["total"].as_f64(), Some(pool_count));
    sandbox.run_ok(["export", "out", "main.folded", "--thread", "worker-2"]);
    let folded = sandbox.read_file("main.folded");
    assert!(folded.contains("compute_under_lock") && !folded.contains("wait_for_work"), "{folded}");
    sandbox.run_ok(["diff", "out", "out", "--thread", "worker"]);
    assert!(sandbox.run_failing(["show", "out", "--thread", "absent"]).contains("idle, job, worker"));

    let text = sandbox.run_ok(["show", "out", "--threads", "--waits"]);
    assert!(["worker (2 threads)", "idle (4 threads)", "take_lock"].iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(sandbox.run_ok(["show", "out", "--threads", "--csv"]).lines().count(), 1 + 7);
    assert!(sandbox.run_ok(["show", "out", "--waits", "--csv"]).contains("compute_under_lock;take_lock;"));
}

#[test]
fn attached_threads_have_names_and_waits() {
    if !require_sampler("timer") {
        return;
    }
    let sandbox = create_sandbox("waits", &[]);
    let mut job = sandbox.build_command("./job").args(["compute", "30000", "5"]).spawn().unwrap();
    let pid = job.id().to_string();
    let is_named = |task: fs::DirEntry| fs::read(task.path().join("comm")).is_ok_and(|name| name == b"idle-5\n");
    wait_until("the threads start", || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().any(is_named));
    let status = sandbox.build_corewait_command(["record", "out", "--pid", &pid, "--timeout", "0.4"]).status();
    job.kill().and_then(|()| job.wait()).unwrap();
    assert!(status.unwrap().success());
    let report = sandbox.show_json("out", &[]);
    let blocked_seconds = sum_field(&report, "threads", "blocked_s", |thread| thread["pool"] == "idle");
    assert_near(blocked_seconds, 5.0 * report["run"]["wall_s"].as_f64().unwrap(), 0.5, &report["threads"]);
    let is_denied = iter_entries(&report, "caveats").any(|caveat| caveat["kind"] == "waits");
    assert!(is_denied || report["idle_waits"][0]["function"] == "wait_for_work", "{}", report["idle_waits"]);
}

#[test]
fn imported_kernel_samples_are_charged_to_user_code() {
    let sandbox = create_sandbox("kernel_time", &[]);
    let mut perf = sandbox.build_command("perf");
    perf.args(
        "record -N -e cpu-clock:uk -F 999 -g --switch-events -o perf.data ./job 0.4 touch_pages unmap_pages".split(' '),
    );
    if !perf.output().is_ok_and(|output| output.status.success()) {
        return report_missing_prerequisite("perf cannot sample the kernel, which needs root");
    }
    sandbox.run_ok(["import", "perf.data", "out"]);
    let report = sandbox.show_json("out", &[]);
    let sum_kind = |kind, function: &str| {
        sum_field(&report, "rows", "share", |row| {
            row["kind"] == kind && row["function"].as_str().unwrap().contains(function)
        })
    };
    assert!(sum_kind("fault", "touch_pages") > 0.3 && sum_kind("syscall", "munmap") > 0.01, "{}", report["rows"]);
    assert_eq!(report["threads"][0]["name"], "job");
    assert_near(report["threads"][0]["cpu_s"].as_f64().unwrap(), 0.4, 0.3, &report["threads"]);
}
