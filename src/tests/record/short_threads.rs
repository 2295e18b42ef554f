//! Short threads and processes, and threads that block often, are sampled and traced without bias.

use serde_json::Value;

use super::{SPIN_SOURCE, list_perf_samplers};
use crate::support::{Sandbox, sum_function_shares};

/// `setup` and `serve` run the same loop, so their times are in the ratio of their arguments.
const LOOP_SOURCE: &str = r#"
#define LOOP(name) __attribute__((noipa)) void name(long n) { for (long i = 0, y = 3; i < n; i++) { y *= y; asm volatile("" : "+r"(y)); } }
LOOP(setup) LOOP(serve)
static void *run_job(void *n) { setup((long)n / 5), serve((long)n / 5 * 4); return 0; }
static long count_iterations_per_ms(void) { double start = get_cpu_ms(); run_job((void *)10000000); return 1e7 / (get_cpu_ms() - start); }
"#;

fn record_reports(main: &str) -> Vec<Value> {
    let sandbox = Sandbox::new();
    sandbox.compile_c("job", &format!("{SPIN_SOURCE}{LOOP_SOURCE}{main}"), &[]);
    let record_report = |sampler| {
        sandbox.run_ok(["record", "out", "--sampler", sampler, "--", "./job"]);
        sandbox.show_json("out", &[])
    };
    list_perf_samplers().into_iter().map(record_report).collect()
}

#[test]
fn start_of_short_threads_and_processes_gets_its_share() {
    let in_thread = "pthread_t thread; pthread_create(&thread, 0, run_job, n), pthread_join(thread, 0);";
    let in_process = "if (fork()) wait(0); else run_job(n), _exit(0);";
    for (job, duration_ms) in [(in_thread, 1), (in_thread, 5), (in_process, 2)] {
        let main = format!(
            "int main(void) {{ void *n = (void *)({duration_ms} * count_iterations_per_ms());
                for (int i = 0; i < 1000 / {duration_ms}; i++) {{ {job} }} }}"
        );
        for report in record_reports(&main) {
            let [setup, serve] = ["setup", "serve"].map(|name| sum_function_shares(&report, name));
            assert!((setup / (setup + serve) - 0.2).abs() < 0.05, "{duration_ms} ms: {setup} and {serve}");
            assert!(!report["caveats"].to_string().contains("unsampled"), "{}", report["caveats"]);
        }
    }
}

#[test]
fn shell_loop_of_short_processes_is_sampled_throughout() {
    let sandbox = Sandbox::new();
    for sampler in list_perf_samplers() {
        let script = "for i in $(seq 500); do /bin/true; done";
        sandbox.run_ok(["record", "out", "--sampler", sampler, "--no-traces", "--", "sh", "-c", script]);
        let run = &sandbox.show_json("out", &[])["run"];
        assert!(run["samples"].as_u64().unwrap() > 100, "{sampler}: {run}");
    }
}

#[test]
fn thread_that_blocks_often_is_traced() {
    let main = "int main(void) { long n = count_iterations_per_ms() / 6;
        for (int i = 0; i < 3000; i++) serve(n), nanosleep(&(struct timespec){0, 1000}, 0); }";
    for report in record_reports(main) {
        let row = report["rows"].as_array().unwrap().iter().find(|row| row["function"] == "serve").unwrap();
        assert_ne!(row["confidence"], "low", "{row}");
    }
}

#[test]
fn long_processes_in_socket_ping_pong_have_no_unsampled_caveat() {
    let main = "#include <sys/socket.h>
        int main(void) { int sockets[2]; char byte; socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
            int socket = sockets[!fork()];
            for (int i = 0; i < 30000; i++) write(socket, &byte, 1), serve(500), read(socket, &byte, 1);
            wait(0); }";
    for report in record_reports(main) {
        assert!(!report["caveats"].to_string().contains("unsampled"), "{}", report["caveats"]);
    }
}

#[test]
fn threads_too_short_to_sample_get_a_caveat() {
    let sandbox = Sandbox::new();
    let main = "int main(void) { void *n = (void *)count_iterations_per_ms(); pthread_t thread; first((void *)300);
        for (int i = 0; i < 300; i++) pthread_create(&thread, 0, run_job, n), pthread_join(thread, 0); }";
    sandbox.compile_c("job", &format!("{SPIN_SOURCE}{LOOP_SOURCE}{main}"), &[]);
    for sampler in list_perf_samplers() {
        sandbox.run_ok(["record", "out", "--sampler", sampler, "--div", "0.01", "--", "./job"]);
        let caveats = sandbox.show_json("out", &[])["caveats"].to_string();
        assert!(caveats.contains("unsampled") && caveats.contains("higher CW_DIV"), "{sampler}: {caveats}");
    }
}
