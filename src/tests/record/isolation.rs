//! With perf events, corewait never attaches to the program, and the program inherits corewait's initial state.

use super::{SPIN_SOURCE, list_perf_samplers, list_samplers};
use crate::support::{COREWAIT, Sandbox, expect_success};

/// Records `main` with each perf sampler at a high rate. The program prints only if it detects an error.
fn assert_unaffected(main: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile_c("job", &format!("{SPIN_SOURCE}{main}"), &[]);
    for sampler in list_perf_samplers() {
        assert_eq!(sandbox.run_ok(["record", "out", "--sampler", sampler, "--div", "4", "--", "./job"]), "");
    }
    sandbox
}

fn assert_traced(sandbox: &Sandbox) {
    let caveats = sandbox.show_json("out", &[])["caveats"].to_string();
    assert!(!caveats.contains("untraced") && sandbox.path("out/evidence.tsv").exists(), "{caveats}");
}

#[test]
fn program_has_no_tracer_and_can_be_attached_to() {
    let main = r#"#include <sys/ptrace.h>
        int main(void) {
            int child = fork(), status;
            if (!child) first((void *)600000);
            for (double end = get_cpu_ms() + 300; get_cpu_ms() < end;) {
                char text[4096] = "";
                int file = open("/proc/self/status", O_RDONLY);
                read(file, text, sizeof text - 1), close(file);
                if (!strstr(text, "TracerPid:\t0\n")) puts("tracer");
                if (ptrace(PTRACE_SEIZE, child, 0, 0)) puts("seize");
                else ptrace(PTRACE_INTERRUPT, child, 0, 0), waitpid(child, &status, 0), ptrace(PTRACE_DETACH, child, 0, 0);
                second((void *)1);
            }
            kill(child, SIGKILL);
        }"#;
    assert_traced(&assert_unaffected(main));
}

#[test]
fn traces_fault_no_page_in() {
    // A page that a trace had faulted in would be one fault fewer for the program.
    let main = r#"#include <sys/mman.h>
        #include <sys/resource.h>
        enum { PAGE_COUNT = 100000 };
        static long count_faults(void) { struct rusage usage; getrusage(RUSAGE_SELF, &usage); return usage.ru_minflt; }
        int main(void) {
            long size = getpagesize();
            volatile char *pages = mmap(0, PAGE_COUNT * size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise((void *)pages, PAGE_COUNT * size, MADV_NOHUGEPAGE), count_faults();
            long fault_count = -count_faults();
            for (long page = 0; page < PAGE_COUNT; page++)
                for (unsigned long i = 0, x = pages[page * size] + 3; i < 1000; i++) { x *= x; asm volatile("" : "+r"(x)); }
            if ((fault_count += count_faults()) < PAGE_COUNT) printf("%ld faults", fault_count);
        }"#;
    assert_traced(&assert_unaffected(main));
}

#[test]
fn program_inherits_signals_limits_affinity_and_descriptors() {
    let sandbox = Sandbox::new();
    let state = "grep -E '^(Sig(Ign|Blk)|Cpus_allowed:)' /proc/self/status; ulimit -Sn; ls /proc/self/fd; sleep 0.4";
    let setup = "trap '' PIPE XFSZ HUP CHLD; ulimit -Sn 100; exec 7</dev/null <&-; exec \"$@\" bash -c \"$0\"";
    let print_state =
        |prefix: &[&str]| expect_success(sandbox.build_command("bash").args(["-c", setup, state]).args(prefix));
    let expected = print_state(&[]);
    for sampler in list_samplers() {
        assert_eq!(print_state(&[COREWAIT, "record", "out", "--sampler", sampler, "--"]), expected, "{sampler}");
    }
}
