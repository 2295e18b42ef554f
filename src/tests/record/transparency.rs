//! Sampling, by ptrace stops above all, must not change the behaviour of the profiled program.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::{ChildGuard, SPIN_SOURCE, list_samplers, require_sampler, send_signal, wait_for_file, wait_until};
use crate::support::{COREWAIT, Sandbox, expect_success, get_project_path, report_missing_prerequisite};

/// Records `main` at a high ptrace sampling rate. The program prints only if it detects an error.
fn assert_transparent(main: &str) {
    let sandbox = Sandbox::new();
    if require_sampler("ptrace") {
        sandbox.compile_c("job", &format!("{SPIN_SOURCE}{main}"), &[]);
        assert_eq!(sandbox.run_ok(["record", "out", "--sampler", "ptrace", "--div", "20", "--", "./job"]), "");
    }
}

#[test]
fn system_calls_return_their_usual_results() {
    let sandbox = Sandbox::new();
    sandbox.compile_c("job", &fs::read_to_string(get_project_path("fixtures/system_calls.c")).unwrap(), &[]);
    for sampler in list_samplers() {
        let output = sandbox
            .build_corewait_command(["record", "out", "--sampler", sampler, "--div", "20", "--", "./job", "40"])
            .output()
            .unwrap();
        assert!(output.status.success() && output.stdout.is_empty(), "{sampler}: {output:?}");
    }
}

#[test]
fn leak_sanitizer_attaches_to_its_process() {
    let sandbox = Sandbox::new();
    sandbox.compile_c("job", "int main(void) {}", &["-fsanitize=address"]);
    for sampler in list_samplers() {
        let script = "for run in $(seq 40); do ./job || exit; done";
        sandbox.run_ok(["record", "out", "--sampler", sampler, "--div", "4", "--", "sh", "-c", script]);
    }
}

#[test]
fn setuid_program_keeps_its_privilege() {
    if !rustix::process::geteuid().is_root() {
        return report_missing_prerequisite("root is needed to create a setuid program");
    }
    let sandbox = Sandbox::new();
    let source = r#"int main(int count, char **arguments) {
        if (count > 1) return geteuid() != 0 || strcmp(arguments[1], "child") || !getenv("CW_PHASES");
        for (int i = 0, status; i < 400; i++) {
            if (!fork()) { for (volatile int j = 0; j < 500000; j++); execl("./setuid", "setuid", "child", NULL); }
            if (wait(&status), status) puts("unprivileged");
        }
    }"#;
    fs::copy(sandbox.compile_c("job", &format!("{SPIN_SOURCE}{source}"), &[]), sandbox.path("setuid")).unwrap();
    fs::copy(COREWAIT, sandbox.path("corewait")).unwrap();
    fs::set_permissions(sandbox.path("setuid"), Permissions::from_mode(0o4755)).unwrap();
    fs::set_permissions(sandbox.path("."), Permissions::from_mode(0o777)).unwrap();
    for sampler in list_samplers() {
        let mut command = sandbox.build_command("./corewait");
        command.args(["record", sampler, "--sampler", sampler, "--div", "20", "--", "./job"]).uid(65534).gid(65534);
        assert_eq!(expect_success(&mut command), "", "{sampler}");
    }
}

#[test]
fn signals_are_delivered_once_with_value() {
    assert_transparent(
        r#"static volatile long count, sum;
        static void handle_signal(int signal, siginfo_t *info, void *context) { count++, sum += info->si_value.sival_int; }
        int main(void) {
            sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = handle_signal, .sa_flags = SA_SIGINFO}, 0);
            if (!fork()) {
                for (int i = 1; i <= 3000; i++) while (usleep(20), sigqueue(getppid(), SIGRTMIN, (union sigval){i}));
                return 0;
            }
            while (waitpid(-1, 0, WNOHANG) <= 0) first((void *)1);
            if (count != 3000 || sum != 3000 * 3001 / 2) printf("%ld signals, sum %ld", count, sum);
        }"#,
    );
}

#[test]
fn waitpid_reports_stop_continue_and_exit() {
    assert_transparent(
        r#"int main(void) {
            int status, child = fork();
            if (!child) first((void *)600000);
            for (int i = 0; i < 40; i++) {
                second((void *)1), kill(child, SIGSTOP);
                if (waitpid(child, &status, WUNTRACED) != child || !WIFSTOPPED(status) || WSTOPSIG(status) != SIGSTOP) puts("stop");
                kill(child, SIGCONT);
                if (waitpid(child, &status, WCONTINUED) != child || !WIFCONTINUED(status)) puts("continue");
            }
            kill(child, SIGTERM);
            if (waitpid(child, &status, 0) != child || WTERMSIG(status) != SIGTERM) puts("end");
        }"#,
    );
}

#[test]
fn program_survives_killed_recorder() {
    let sandbox = Sandbox::new();
    if !require_sampler("ptrace") {
        return;
    }
    sandbox.compile_c(
        "job",
        &format!(
            r#"{SPIN_SOURCE} int main(void) {{ creat("started", 0600); first((void *)60); rename("started", "done"); }}"#
        ),
        &[],
    );
    for delay in 0..8 {
        let mut command =
            sandbox.build_corewait_command(["record", "out", "--sampler", "ptrace", "--div", "100", "--", "./job"]);
        let record = ChildGuard(command.stderr(Stdio::null()).spawn().unwrap());
        wait_until("the program starts", || sandbox.path("started").exists() || sandbox.path("done").exists());
        std::thread::sleep(std::time::Duration::from_millis(3 * delay));
        send_signal(record.0.id(), libc::SIGKILL);
        wait_for_file(&sandbox.path("done"));
        fs::remove_file(sandbox.path("done")).unwrap();
    }
}

#[test]
fn write_count_is_correct_after_killed_recorder() {
    let sandbox = Sandbox::new();
    if !require_sampler("ptrace") {
        return;
    }
    // The reader blocks the end of a write that is traced, and so being resumed, until corewait is killed.
    let main = r#"enum { N = 1 << 24, UNREAD_BYTES = 1 << 18 };
        static char data[N], received[4096];
        static int is_traced(int pid) {
            char text[4096] = "";
            sprintf(text, "/proc/%d/status", pid);
            int file = open(text, O_RDONLY);
            read(file, text, sizeof text - 1), close(file);
            return !strstr(text, "TracerPid:\t0");
        }
        int main(void) {
            int fds[2];
            long sum = 0, n;
            pipe(fds);
            if (fork()) {
                while (access("killed", F_OK)) sum += write(fds[1], data, N);
                close(fds[1]), wait(0), fprintf(stderr, "%ld\n", sum);
                return 0;
            }
            for (close(fds[1]); (n = read(fds[0], received, sizeof received)) > 0;)
                if ((sum += n) % N == N - UNREAD_BYTES && access("killed", F_OK) && (usleep(20000), is_traced(getppid()) || sum > 50L * N))
                    for (creat("blocked", 0600); access("killed", F_OK);) usleep(1000);
            fprintf(stderr, "%ld\n", sum);
        }"#;
    sandbox.compile_c("job", &format!("{SPIN_SOURCE}{main}"), &[]);
    fs::create_dir(sandbox.path("tmp")).unwrap();
    let mut command =
        sandbox.build_corewait_command(["record", "out", "--sampler", "ptrace", "--div", "20", "--", "./job"]);
    let mut record = command.env("TMPDIR", sandbox.path("tmp")).stderr(Stdio::piped()).spawn().unwrap();
    wait_for_file(&sandbox.path("blocked"));
    record.kill().unwrap();
    sandbox.write_file("killed", "");
    let stderr = String::from_utf8(record.wait_with_output().unwrap().stderr).unwrap();
    let [read, written] = stderr.lines().collect::<Vec<_>>()[..] else { panic!("{stderr}") };
    assert_eq!(read, written);
    assert_eq!(sandbox.path("tmp").read_dir().unwrap().count(), 0);
}
