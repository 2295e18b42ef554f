//! A program whose allocations cannot be counted gets a refusal or a caveat, and passes no `alloc` rule.

use std::fs;

use super::{compile_program, list_partial_caveats, record_heap, run_budget, sum_sites};
use crate::support::Sandbox;

const SIMPLE_SOURCE: &str = "int main(void) { free(keep(malloc(100))); }";

#[test]
fn refuses_a_program_that_cannot_load_the_shim() {
    let sandbox = Sandbox::new();
    for (flag, expected) in
        [("-static", "statically linked"), ("-static-pie", "statically linked"), ("-fsanitize=address", "sanitizer")]
    {
        compile_program(&sandbox, "program", SIMPLE_SOURCE, &[flag]);
        let message = sandbox.run_failing(["record", "out", "--heap", "--", "./program"]);
        assert!(message.contains("./program") && message.contains(expected), "{message}");
    }
    assert!(sandbox.run_failing(["record", "out", "--heap", "--pid", "1"]).contains("--pid"));
    assert!(!sandbox.path("out").exists());
}

#[test]
fn reports_allocations_that_it_cannot_see() {
    let allocator_source = r#"
static char arena[1 << 20], *next = arena;
void *malloc(size_t size) { return (next += size + 15 & -16) - (size + 15 & -16); }
void free(void *block) {}
"#;
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "dynamic", SIMPLE_SOURCE, &[]);
    compile_program(&sandbox, "static", SIMPLE_SOURCE, &["-static"]);
    compile_program(&sandbox, "bump", &format!("{allocator_source}{SIMPLE_SOURCE}"), &[]);
    for (command, expected) in [
        (&["./bump"][..], "bump has another allocator"),
        (&["sh", "-c", "./dynamic; ./static"], "allocations of static"),
        (&["env", "-i", "./dynamic"], "allocations of dynamic were not counted"),
        (&["sh", "-c", "ulimit -f 1; (a=1; b=$a$a)"], "some allocations were not counted"),
    ] {
        let report = record_heap(&sandbox, "out", command);
        let caveats = list_partial_caveats(&report);
        assert!(caveats.len() == 1 && caveats[0].contains(expected), "{command:?}: {caveats:?}");
        let (status, output) = run_budget(&sandbox, "out", "* alloc 1GiB");
        assert!(status == 2 && output.contains("cannot be judged"), "{command:?}: {output}");
    }
}

#[test]
fn says_that_a_program_never_allocates() {
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", "int main(void) {}", &[]);
    assert_eq!(record_heap(&sandbox, "out", &["./program"])["heap"]["allocations"], 0);
    assert!(sandbox.run_ok(["show", "out"]).contains("never called malloc"));
    assert_eq!(run_budget(&sandbox, "out", "* alloc 0").0, 0);
}

#[test]
fn keeps_other_preloads_and_leaves_no_file() {
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", SIMPLE_SOURCE, &[]);
    let source = "__attribute__((constructor)) SITE void initialize(void) { keep(malloc(7)); }";
    compile_program(&sandbox, "other.so", source, &["-shared", "-fPIC"]);
    fs::create_dir(sandbox.path("temporary")).unwrap();
    let mut command =
        sandbox.build_corewait_command(["record", "out", "--heap", "--", "LD_PRELOAD=./other.so", "./program"]);
    crate::support::expect_success(command.env("TMPDIR", sandbox.path("temporary")));
    let report = sandbox.show_json("out", &[]);
    assert_eq!(["initialize", "main"].map(|name| sum_sites(&report, &[name])[1]), [7, 100]);
    assert_eq!(fs::read_dir(sandbox.path("temporary")).unwrap().count(), 0);
    assert!(!sandbox.read_file("out/heap-stacks.tsv").contains("truncated"));
}

#[test]
fn alloc_rule_does_not_pass_on_stacks_that_may_omit_the_function() {
    let source = r#"
__attribute__((noipa)) void *wrap(size_t size) { if (!size) keep(malloc(1)); return malloc(size); }
SITE void in_handler(int signal) { keep(malloc(5000)); }
SITE void raise_signal(void) { keep(malloc(1)); raise(SIGUSR1); }
int main(int argc, char **argv) {
    if (argc > 1) { signal(SIGUSR1, in_handler); raise_signal(); }
    else for (volatile int i = 0; i < 2; i++) keep(wrap(i * 5000));
}"#;
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", source, &[]);
    for (command, function, expected) in
        [(&["./program"][..], "wrap", "tail calls"), (&["./program", "signal"], "raise_signal", "truncated stacks")]
    {
        record_heap(&sandbox, "out", command);
        let (status, output) = run_budget(&sandbox, "out", &format!("{function} alloc 100"));
        assert!(status == 2 && output.contains(expected), "{output}");
        assert_eq!(run_budget(&sandbox, "out", &format!("{function} alloc 5001")).0, 0);
    }
}
