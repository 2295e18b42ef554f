//! Recording under seccomp filters and resource limits.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::{ChildGuard, compile_spinner, require_sampler, send_signal, wait_for_file};
use crate::support::{COREWAIT, Sandbox, expect_failure, expect_success, sum_function_shares};

/// `deny SYSCALLS COMMAND...` runs a command with perf_event_open (e), or ptrace and process_vm_readv (t),
/// denied, as a container does.
const DENY_SOURCE: &str = r#"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, strchr(argv[1], 'e') ? SYS_perf_event_open : -1, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, strchr(argv[1], 't') ? SYS_process_vm_readv : -1, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, strchr(argv[1], 't') ? SYS_ptrace : -1, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, code})) return 99;
    return execv(argv[2], argv + 2);
}"#;

/// A library to preload. It rejects the perf attributes that came after Linux 5.10, and logs each refusal.
const OLD_KERNEL_SOURCE: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
long syscall(long number, long a, long b, long c, long d, long e, long f) {
    struct perf_event_attr *attr = (struct perf_event_attr *)a;
    if (number == SYS_perf_event_open && (attr->read_format >= 1 << 4 || attr->build_id)) {
        dprintf(2, "refused\n");
        errno = EINVAL;
        return -1;
    }
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
}"#;

pub fn build_seccomp_command(sandbox: &Sandbox, denied_syscalls: &str, args: &[&str]) -> Command {
    let mut command = sandbox.build_command(sandbox.compile_c("deny", DENY_SOURCE, &[]));
    command.args([denied_syscalls, COREWAIT]).args(args);
    command
}

#[test]
fn denied_perf_events_fall_back_to_ptrace() {
    let sandbox = Sandbox::new();
    if !require_sampler("ptrace") {
        return;
    }
    let doctor: Value =
        serde_json::from_str(&expect_success(&mut build_seccomp_command(&sandbox, "e", &["doctor", "--json"])))
            .unwrap();
    assert_eq!((&doctor["sampler"], &doctor["checks"][1]["kind"]), (&"ptrace".into(), &"seccomp".into()));
    assert!(
        expect_success(&mut build_seccomp_command(&sandbox, "e", &["doctor"]))
            .contains("fix: docker run --cap-add PERFMON")
    );
    expect_success(&mut build_seccomp_command(&sandbox, "e", &["record", "out", "--", COREWAIT, "probe", "branchy"]));
    assert!(sandbox.read_file("out/meta.txt").contains("sampler\tptrace\n"));
    assert_eq!(sandbox.show_json("out", &["--fn", "probe_branchy"])["rows"][0]["cause"], "branch");
    assert!(
        expect_failure(&mut build_seccomp_command(
            &sandbox,
            "e",
            &["record", "out", "--sampler", "timer", "--", "true"]
        ))
        .contains("seccomp")
    );
    assert!(
        expect_failure(&mut build_seccomp_command(&sandbox, "et", &["record", "out", "--", "true"]))
            .contains("cannot sample at all")
    );
}

#[test]
fn timer_records_without_the_attributes_of_new_kernels() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    if !require_sampler("timer") {
        return;
    }
    let library = sandbox.compile_c("old_kernel.so", OLD_KERNEL_SOURCE, &["-shared", "-fPIC"]);
    let mut command = sandbox.build_corewait_command(["record", "out", "--sampler", "timer", "--", "./spin", "300"]);
    let output = command.env("LD_PRELOAD", library).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    assert_eq!(stderr.lines().filter(|&line| line == "refused").count(), 2, "each attribute is tried once: {stderr}");
    assert!(sum_function_shares(&sandbox.show_json("out", &[]), "first") > 0.5);
}

#[test]
fn denied_memory_access_lowers_confidence() {
    let sandbox = Sandbox::new();
    if !require_sampler("timer") {
        return;
    }
    for (probe, cause, confidence) in [("stream", "mem", "medium"), ("fmachain", "dep", "low")] {
        expect_success(&mut build_seccomp_command(
            &sandbox,
            "t",
            &["record", "out", "--sampler", "timer", "--", COREWAIT, "probe", probe],
        ));
        let report = sandbox.show_json("out", &["--fn", "probe_"]);
        assert_eq!(
            (&report["rows"][0]["cause"], &report["rows"][0]["confidence"]),
            (&cause.into(), &confidence.into()),
            "{probe}"
        );
        assert_eq!(report["caveats"][0]["kind"], "untraced");
    }
}

#[test]
fn records_with_low_file_and_memlock_limits() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    if require_sampler("ptrace") {
        for file_limit in ["12", "16", "24"] {
            let script = format!(
                r#"ulimit -l 0; ulimit -n {file_limit}; TMPDIR=/absent exec "$0" record out --no-traces -- ./spin 300"#
            );
            expect_success(sandbox.build_command("sh").args(["-c", &script, COREWAIT]));
            assert!(sum_function_shares(&sandbox.show_json("out", &[]), "first") > 0.8, "{file_limit} files");
        }
    }
}

#[test]
fn ring_buffer_overflow_reports_lost_samples() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    if !require_sampler("timer") {
        return;
    }
    let script = "kill -STOP $PPID; echo $PPID > recorder; ./spin 900; touch full";
    let mut command = sandbox.build_corewait_command([
        "record",
        "out",
        "--sampler",
        "timer",
        "--div",
        "10",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let mut record = ChildGuard(command.stderr(Stdio::null()).spawn().unwrap());
    wait_for_file(&sandbox.path("full"));
    send_signal(sandbox.read_file("recorder").trim().parse().unwrap(), libc::SIGCONT);
    assert!(record.0.wait().unwrap().success());
    let caveats = sandbox.show_json("out", &[])["caveats"].to_string();
    assert!(caveats.contains(r#""kind":"lost""#), "{caveats}");
}

#[test]
fn no_traces_flag_records_samples_only() {
    let sandbox = Sandbox::new();
    compile_spinner(&sandbox);
    sandbox.run_ok(["record", "out", "--no-traces", "--div", "4", "--", "./spin", "200"]);
    let report = sandbox.show_json("out", &[]);
    assert!(sum_function_shares(&report, "first") > 0.8);
    assert!(report["caveats"].to_string().contains("--no-traces"), "{}", report["caveats"]);
}
