//! Local recording where the kernel restricts access to processes, or a container misreports the CPUs.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::record::require_sampler;
use crate::support::{COREWAIT, Sandbox, expect_success, report_missing_prerequisite, sum_function_shares};
use crate::threads::build_unprivileged_command;

/// Becomes user 65534 if it is root, and forks a child that is not dumpable and prints its PID. The parent spins.
const PARENT_SOURCE: &str = r#"
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(void) {
    if (getuid() == 0 && (setgid(65534) || setuid(65534))) return 1;
    prctl(PR_SET_DUMPABLE, 1);
    alarm(60);
    if (fork() != 0) for (;;);
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    printf("%d\n", getpid());
    fflush(stdout);
    pause();
}"#;

/// Returns the running parent, and the PID of its child.
fn spawn_parent(sandbox: &Sandbox) -> (Child, String) {
    let program = sandbox.compile_c("parent", PARENT_SOURCE, &[]);
    let mut parent = sandbox.build_command(program).stdout(Stdio::piped()).spawn().unwrap();
    let child_pid = BufReader::new(parent.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (parent, child_pid)
}

#[test]
fn non_dumpable_process_is_skipped_or_explained() {
    if !require_sampler("timer") {
        return;
    }
    let sandbox = Sandbox::new();
    let (mut parent, child_pid) = spawn_parent(&sandbox);
    let outputs = [parent.id().to_string(), child_pid].map(|pid| {
        let arguments = ["record", "out", "--sampler", "timer", "--timeout", "0.5", "--pid", &pid];
        build_unprivileged_command(&sandbox).args(arguments).output().unwrap()
    });
    parent.kill().unwrap();
    parent.wait().unwrap();
    assert!(outputs[0].status.success(), "{outputs:?}");
    assert!(sandbox.show_json("out", &[])["caveats"].to_string().contains(r#""denied""#));
    assert!(String::from_utf8_lossy(&outputs[1].stderr).contains("not dumpable"), "{outputs:?}");
}

/// Like lxcfs, a bind mount lists only CPU 0 as online. The program runs on the last CPU that it may use.
#[test]
fn cpus_missing_from_online_list_are_sampled() {
    if !require_sampler("timer") {
        return;
    }
    let sandbox = Sandbox::new();
    if !sandbox.build_command("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success()) {
        return report_missing_prerequisite("unshare cannot create a mount namespace");
    }
    sandbox.write_file("online", "0\n");
    let script = r#"mount --bind online /sys/devices/system/cpu/online &&
        cpu=$(sed -n 's/^Cpus_allowed_list.*[^0-9]//p' /proc/self/status) &&
        "$0" record out --sampler timer --cpu "$cpu" -- "$0" probe busy"#;
    expect_success(sandbox.build_command("unshare").args(["-rm", "sh", "-c", script, COREWAIT]));
    assert!(sum_function_shares(&sandbox.show_json("out", &[]), "probe_busy") > 0.5);
}
