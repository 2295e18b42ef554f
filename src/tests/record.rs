//! Recording on this machine.

mod calibration;
mod capabilities;
mod isolation;
pub mod restricted;
mod short_threads;
mod transparency;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use self::capabilities::probe_sampler;
use crate::support::{
    COREWAIT, Sandbox, expect_failure, expect_success, report_missing_prerequisite, sum_function_shares,
};

/// Defines `first`, `second` and `third`, which each use `ms` milliseconds of thread CPU time, regardless of load.
pub const SPIN_SOURCE: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
static double get_cpu_ms(void) { struct timespec t; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t); return t.tv_sec * 1e3 + t.tv_nsec / 1e6; }
#define SPINNER(name, n) __attribute__((noinline)) void *name(void *ms) { \
    for (double end = get_cpu_ms() + (long)ms; get_cpu_ms() < end;) for (volatile int i = 0; i < 1000000 + n; i++); return 0; }
SPINNER(first, 1) SPINNER(second, 2) SPINNER(third, 3)
"#;

/// Compiles `spin MS [STATUS]`, which spins for MS milliseconds and exits with STATUS.
fn compile_spinner(sandbox: &Sandbox) {
    sandbox.compile_c(
        "spin",
        &format!(
            "{SPIN_SOURCE} int main(int c, char **v) {{ first((void *)atol(v[1])); return c > 2 ? atoi(v[2]) : 0; }}"
        ),
        &[],
    );
}

/// The samplers to test: `timer` and `ptrace`, which are prerequisites, and `counters` on a machine with a PMU.
fn list_samplers() -> Vec<&'static str> {
    let required = ["timer", "ptrace"].into_iter().filter(|sampler| require_sampler(sampler));
    probe_sampler("counters").is_ok().then_some("counters").into_iter().chain(required).collect()
}

fn list_perf_samplers() -> Vec<&'static str> {
    list_samplers().into_iter().filter(|sampler| *sampler != "ptrace").collect()
}

/// Fails the test if `sampler` is unavailable. Returns false instead if `$CW_TEST_EXCLUDE` lists it.
pub fn require_sampler(sampler: &str) -> bool {
    probe_sampler(sampler)
        .inspect_err(|error| report_missing_prerequisite(&format!("{sampler} is unavailable: {error}")))
        .is_ok()
}

/// Polls `condition` every 10 ms, for at most 60 s.
pub fn wait_until(description: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn wait_for_file(path: &Path) {
    wait_until(&format!("{} exists", path.display()), || path.exists());
}

pub fn send_signal(pid: u32, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Kills its process when dropped.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn doctor_agrees_with_independent_probes() {
    let doctor: Value = serde_json::from_str(&Sandbox::new().run_ok(["doctor", "--json"])).unwrap();
    for sampler in list_samplers() {
        let check = doctor["checks"].as_array().unwrap().iter().find(|check| check["name"] == sampler);
        assert_eq!(check.unwrap()["ok"], true, "{sampler}: {doctor}");
    }
}

#[test]
fn samplers_attribute_threads_and_children_proportionally() {
    let sandbox = Sandbox::new();
    let main = "int main(void) { pthread_t t; if (!fork()) return !!third((void *)100); wait(0);
        pthread_create(&t, 0, second, (void *)200); pthread_join(t, 0); first((void *)300); }";
    sandbox.compile_c("job", &format!("{SPIN_SOURCE}{main}"), &[]);
    for sampler in list_samplers() {
        // In an unoptimised build, simulating one trace delays the ptrace sampler for as long as the child runs.
        sandbox.run_ok(["record", "out", "--sampler", sampler, "--no-traces", "--", "./job"]);
        let report = sandbox.show_json("out", &[]);
        for (function, expected) in [("first", 3.0 / 6.0), ("second", 2.0 / 6.0), ("third", 1.0 / 6.0)] {
            assert!(
                (sum_function_shares(&report, function) - expected).abs() < 0.1,
                "{sampler} {function}: {}",
                report["functions"]
            );
        }
        assert_eq!(report["unit"], if sampler == "counters" { "cycles" } else { "ns" });
        assert!(sandbox.read_file("out/meta.txt").contains(&format!("sampler\t{sampler}\n")));
    }
}

#[test]
fn samplers_follow_orphan_process() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    for sampler in list_samplers() {
        sandbox.run_ok([
            "record",
            "out",
            "--sampler",
            sampler,
            "--no-traces",
            "--",
            "sh",
            "-c",
            "(./spin 150 &) | cat",
        ]);
        assert!(sum_function_shares(&sandbox.show_json("out", &[]), "first") > 0.5, "{sampler}");
    }
}

#[test]
fn script_inherits_stdio_environment_and_arguments() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    let script = sandbox.write_file("job", "./spin 40; cat; echo \"$A|$B|$1|$(ulimit -n)\"; echo aside >&2");
    std::fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
    let limit = expect_success(sandbox.build_command("sh").args(["-c", "ulimit -n"]));
    for env in [&[][..], &["env"]] {
        let mut command = sandbox.build_corewait_command(["record", "out", "--"]);
        command.env("CW_SAMPLER", "").args(env).args(["A=one secret", "B=x=y", "./job", "C=3 4"]);
        let output =
            command.stdin(std::fs::File::open(sandbox.write_file("input", "typed\n")).unwrap()).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("typed\none secret|x=y|C=3 4|{limit}"));
        assert!(String::from_utf8(output.stderr).unwrap().starts_with("aside\nrecord: "));
        assert!(!sandbox.read_file("out/meta.txt").contains("secret"));
    }
}

#[test]
fn report_is_independent_of_binary() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    sandbox.run_ok(["record", "out", "--", "./spin", "60"]);
    let before = sandbox.run_ok(["show", "out"]);
    assert!(before.contains("first"));
    std::fs::rename(sandbox.compile_c("other", "int main(void) {}", &[]), sandbox.path("spin")).unwrap();
    assert_eq!(sandbox.run_ok(["show", "out"]), before);
    std::fs::remove_file(sandbox.path("spin")).unwrap();
    assert_eq!(sandbox.run_ok(["show", "out"]), before);
}

#[test]
fn errors_preserve_existing_recording() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    sandbox.compile_c("idle", "int main(void) {}", &["-static"]);
    sandbox.run_ok(["record", "out", "--", "./spin", "40"]);
    let before = sandbox.read_file("out/samples.tsv");
    sandbox.write_file("mine/notes.txt", "keep");
    let cases: [(&[&str], &str); 9] = [
        (&["out", "--", "./absent"], "cannot run ./absent: no such program"),
        (&["out", "--", "./spin.c"], "permission denied"),
        (&["out", "--div", "0.1", "--", "./idle"], "too short to sample"),
        (&["out", "./spin", "40"], "put -- before the command"),
        (&["out", "--", "A=1"], "give a COMMAND"),
        (&["out", "--cpu", "1000", "--", "./spin", "40"], "CPU 1000"),
        (&["out", "--pid", "4194303"], "no process 4194303"),
        (&["out", "--timeout", "nan", "--", "./spin", "40"], "--timeout"),
        (&["mine", "--", "touch", "ran"], "notes.txt"),
    ];
    for (args, expected) in cases {
        let message = expect_failure(sandbox.build_corewait_command(["record"]).args(args));
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(sandbox.read_file("out/samples.tsv"), before);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn failed_run_is_saved_with_exit_status() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    for (script, status) in [("./spin 40 7", 7), ("./spin 40; kill -SEGV $$", 139)] {
        let output = sandbox
            .build_corewait_command(["record", "out", "--repeat", "3", "--", "sh", "-c", script])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert!(sandbox.read_file("out/meta.txt").contains(&format!("state\tfailed {status}\n")));
        assert_eq!(sandbox.read_file("out/runs.tsv").lines().count(), 2);
        assert!(sum_function_shares(&sandbox.show_json("out", &[]), "first") > 0.5);
    }
}

#[test]
fn signal_or_timeout_saves_partial_recording() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    let script = "./spin 50; ./spin 600000 & echo $! > pid; mv pid started; wait";
    for (flags, status) in [(&[][..], 143), (&["--timeout", "2"], 0)] {
        let mut command = sandbox.build_corewait_command(["record", "out"]);
        let mut record =
            ChildGuard(command.args(flags).args(["--", "sh", "-c", script]).stderr(Stdio::null()).spawn().unwrap());
        wait_for_file(&sandbox.path("started"));
        if flags.is_empty() {
            send_signal(record.0.id(), libc::SIGTERM);
        }
        assert_eq!(record.0.wait().unwrap().code(), Some(status));
        let stat = format!("/proc/{}/stat", sandbox.read_file("started").trim());
        wait_until("the grandchild exits", || !std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z")));
        assert!(sandbox.read_file("out/meta.txt").contains("state\tpartial\n"));
        assert!(sum_function_shares(&sandbox.show_json("out", &[]), "first") > 0.5);
        std::fs::remove_file(sandbox.path("started")).unwrap();
    }
}

#[test]
fn pid_samples_existing_and_new_threads_once() {
    let sandbox = Sandbox::new();
    let main = r#"#include <sys/prctl.h>
        int main(void) { pthread_t t; prctl(PR_SET_PTRACER, -1L); pthread_create(&t, 0, second, (void *)600000); creat("started", 0600);
            for (;;) pthread_create(&t, 0, third, (void *)20), pthread_join(t, 0); }"#;
    let mut server = ChildGuard(
        sandbox.build_command(sandbox.compile_c("server", &format!("{SPIN_SOURCE}{main}"), &[])).spawn().unwrap(),
    );
    compile_spinner(&sandbox);
    wait_for_file(&sandbox.path("started"));
    for sampler in list_samplers() {
        sandbox.run_ok([
            "record",
            "out",
            "--sampler",
            sampler,
            "--no-traces",
            "--pid",
            &server.0.id().to_string(),
            "--",
            "./spin",
            "400",
        ]);
        let report = sandbox.show_json("out", &[]);
        assert!(
            sum_function_shares(&report, "second") > 0.2 && sum_function_shares(&report, "third") > 0.1,
            "{sampler}: {}",
            report["functions"]
        );
        assert_eq!(sum_function_shares(&report, "first"), 0.0);
        let run: Vec<f64> =
            sandbox.read_file("out/runs.tsv").lines().nth(1).unwrap().split('\t').map(|n| n.parse().unwrap()).collect();
        assert!(sampler == "counters" || run[0] < 1.25 * 1000.0 * run[4], "{sampler} counted twice: {run:?}");
    }
    assert!(server.0.try_wait().unwrap().is_none());
}

#[test]
fn repeat_warmup_and_cpu_flags_apply() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    let allowed = expect_success(sandbox.build_command("sh").args(["-c", "grep Cpus_allowed_list /proc/self/status"]));
    let cpu = allowed.trim().rsplit(['\t', '-', ',']).next().unwrap();
    let script = "./spin 30; grep Cpus_allowed_list /proc/self/status";
    let output = sandbox
        .run_ok(["record", "local", "out", "--repeat", "3", "--warmup", "2", "--cpu", cpu, "--", "sh", "-c", script]);
    assert_eq!(output, format!("Cpus_allowed_list:\t{cpu}\n").repeat(5));
    assert_eq!(sandbox.read_file("out/runs.tsv").lines().count(), 1 + 3);
}

#[test]
fn cw_div_scales_sample_count_not_total() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    if !require_sampler("timer") {
        return;
    }
    let [default_rate, high_rate] = ["1", "4"].map(|div| {
        expect_success(
            sandbox
                .build_corewait_command(["record", "out", "--sampler", "timer", "--", "./spin", "200"])
                .env("CW_DIV", div),
        );
        sandbox
            .read_file("out/runs.tsv")
            .lines()
            .nth(1)
            .unwrap()
            .split('\t')
            .take(2)
            .map(|n| n.parse().unwrap())
            .collect::<Vec<f64>>()
    });
    assert!(
        (0.7..1.4).contains(&(high_rate[0] / default_rate[0]))
            && (2.8..5.6).contains(&(high_rate[1] / default_rate[1])),
        "{default_rate:?} {high_rate:?}"
    );
}

#[test]
fn dso_selects_library_or_saves_all() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    sandbox.run_ok(["record", "out", "--dso", "auto", "--", "./spin", "40"]);
    assert!(
        sandbox.read_file("out/meta.txt").lines().any(|line| line.starts_with("picked\t") && line.ends_with("/spin"))
    );
    assert!(
        sandbox
            .run_failing(["record", "other", "--dso", "libnone", "--", "./spin", "40"])
            .contains("saved with all libraries")
    );
    assert!(sum_function_shares(&sandbox.show_json("other", &[]), "first") > 0.5);
}

#[test]
fn output_lines_start_phases_and_pass_through() {
    let sandbox = Sandbox::new();
    let main = r#"int main(void) { setlinebuf(stdout); puts("loading 1"); usleep(200000); first((void *)100);
        fputs("solving\n", stderr); usleep(200000); second((void *)100); printf("no newline"); }"#;
    sandbox.compile_c("job", &format!("{SPIN_SOURCE}{main}"), &[]);
    let output = sandbox.run_ok([
        "record",
        "out",
        "--phase-on",
        r"^load\w+ \d$=load",
        "--phase-on",
        "solv=solve",
        "--",
        "./job",
    ]);
    assert_eq!(output, "loading 1\nno newline");
    assert!(sum_function_shares(&sandbox.show_json("out", &["--phase", "load"]), "first") > 0.8);
    assert!(sum_function_shares(&sandbox.show_json("out", &["--phase", "solve"]), "second") > 0.8);
}

#[test]
fn forwarded_output_keeps_order_and_outlives_run() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    let job =
        "for i in 1 2; do echo out; echo err >&2; done; ./spin 40; (until [ -e go ]; do sleep 0.05; done; echo late) &";
    let script = r#""$0" record out --phase-on x=y -- sh -c "$1" 2>&1; touch go"#;
    let output = expect_success(sandbox.build_command("sh").args(["-c", script, COREWAIT, job]));
    assert!(output.starts_with("out\nerr\nout\nerr\nrecord: ") && output.ends_with("\nlate\n"), "{output}");
}

#[test]
fn invalid_phase_line_adds_caveat() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    for (line, expected) in [("soon work", "line 2 is not"), ("5 work", "outside the run")] {
        let script = format!(r#"printf '%s fine\r\n{line}' "$(date +%s.%N)" >> "$CW_PHASES"; ./spin 40"#);
        sandbox.run_ok(["record", "out", "--", "sh", "-c", &script]);
        let report = sandbox.show_json("out", &["--phase", "fine"]);
        assert!(report["caveats"].to_string().contains(expected), "{}", report["caveats"]);
    }
}
