//! Call stacks of live programs.

use corewait::recording::{ExecutionMode, Recording, SampleKey, WaitReason};

use super::*;

/// Calls that the compiler can neither inline nor turn into jumps.
const MACROS: &str = r#"
#include <signal.h>
#define NOINLINE __attribute__((noinline, noclone))
#define BARRIER __asm__ volatile("" ::: "memory")
#define CALLER(name, call) NOINLINE void name(void) { call; BARRIER; }
"#;

/// The stacks of a recording's user-mode cost, each as its names joined by `;`, with `?` for a truncated root.
pub struct FoldedStacks {
    pub recording: Recording,
    stacks: Vec<(String, u64)>,
}

impl FoldedStacks {
    pub fn load(sandbox: &Sandbox) -> FoldedStacks {
        FoldedStacks::new(Recording::load(&sandbox.path("out"), Default::default()).unwrap())
    }

    fn new(recording: Recording) -> FoldedStacks {
        let rows = recording.iter_rows().filter(|(key, _)| key.is_cost() && key.mode == ExecutionMode::User);
        let fold = |(key, count): (SampleKey, u64)| {
            let is_truncated = key.stack.is_none_or(|stack| recording.sample_table.stacks.is_truncated(stack));
            let names = recording.resolve_stack(key.stack, key.address).into_iter().map(|frame| frame.function);
            (is_truncated.then_some("?").into_iter().chain(names).collect::<Vec<_>>().join(";"), count)
        };
        FoldedStacks { stacks: rows.map(fold).collect(), recording }
    }

    /// The share of the samples in a function that matches `leaf` whose whole stack matches `pattern`.
    #[track_caller]
    pub fn compute_share(&self, leaf: &str, pattern: &str) -> f64 {
        let [leaf, pattern] = [format!("(^|;)({leaf})$"), pattern.into()].map(|text| regex::Regex::new(&text).unwrap());
        let sum = |pattern: &regex::Regex| {
            let matching = self.stacks.iter().filter(|(stack, _)| leaf.is_match(stack) && pattern.is_match(stack));
            matching.map(|&(_, count)| count as f64).sum::<f64>()
        };
        assert!(sum(&leaf) > 0.0, "no sample is in {leaf}: {:#?}", self.stacks);
        sum(&pattern) / sum(&leaf)
    }

    /// Asserts that at least `min_share` of the samples in `leaf` have a complete stack that matches `pattern`.
    #[track_caller]
    pub fn assert_stacks(&self, leaf: &str, pattern: &str, min_share: f64) {
        let share = self.compute_share(leaf, &format!("^[^?].*{pattern}"));
        assert!(share >= min_share, "{share} of {leaf} match {pattern}: {:#?}", self.stacks);
    }
}

fn record_stacks(sandbox: &Sandbox, flags: &[&str], command: &[&str]) -> FoldedStacks {
    sandbox.run_ok([&["record", "out"], flags, &["--"], command].concat());
    FoldedStacks::load(sandbox)
}

fn record_program(source: &str, compiler_flags: &[&str]) -> FoldedStacks {
    let sandbox = Sandbox::new();
    build_program(&sandbox, "job", &format!("{MACROS}{source}"), compiler_flags);
    record_stacks(&sandbox, &["--no-traces"], &["./job"])
}

const CALLS_SOURCE: &str = r#"
WORK(in_callback) WORK(in_handler) WORK(in_thread) WORK(in_recursion) WORK(in_inlined)
static int compare(const void *a, const void *b) { spin_for_ms(in_callback, 60); BARRIER; return a > b; }
CALLER(sort_items, int items[2] = {0}; qsort(items, 2, sizeof *items, compare))
static volatile int is_handled;
static void handle_signal(int number) { spin_for_ms(in_handler, 60); is_handled = number; }
CALLER(await_signal, signal(SIGALRM, handle_signal); ualarm(2000, 0); while (!is_handled))
NOINLINE void recurse(int depth) { if (depth) recurse(depth - 1); else spin_for_ms(in_recursion, 60); BARRIER; }
static inline __attribute__((always_inline)) void inlined_caller(void) { spin_for_ms(in_inlined, 60); BARRIER; }
CALLER(read_clock, struct timespec t; for (int i = 0; i < 4000000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &t))
static void *run_thread(void *unused) { spin_for_ms(in_thread, 60); BARRIER; return unused; }
int main(void) {
    pthread_t thread;
    sort_items(); await_signal(); recurse(40); inlined_caller(); read_clock();
    pthread_create(&thread, 0, run_thread, 0);
    pthread_join(thread, 0);
}"#;

#[test]
fn stacks_cross_callbacks_signals_and_stubs_without_frame_pointers() {
    let sandbox = Sandbox::new();
    build_program(&sandbox, "job", &format!("{MACROS}{CALLS_SOURCE}"), &["-fomit-frame-pointer"]);
    for sampler in ["auto", "ptrace"] {
        let stacks = record_stacks(&sandbox, &["--sampler", sampler, "--no-traces"], &["./job"]);
        stacks.assert_stacks("in_callback", ";main;sort_items;.*qsort.*;compare;spin_for_ms;in_callback", 0.99);
        stacks.assert_stacks("in_handler", ";main;await_signal;.*handle_signal;spin_for_ms;in_handler", 0.99);
        stacks.assert_stacks("in_recursion", ";main(;recurse){41};spin_for_ms;in_recursion", 0.99);
        stacks.assert_stacks("in_inlined", ";main;inlined_caller;spin_for_ms;in_inlined", 0.99);
        stacks.assert_stacks("in_thread", ";run_thread;spin_for_ms;in_thread", 0.99);
        assert!(stacks.compute_share(".*", ";main;read_clock;") > 0.0);
        stacks.assert_stacks(".*", "", 0.98);

        let library = stacks.recording.libraries.iter().find(|library| library.file_name() == "job").unwrap();
        assert!(library.functions.iter().all(|function| function.name != "sort_items"), "a caller's code was saved");
        let site = library.call_sites.iter().find(|site| &*site.function == "sort_items").unwrap();
        let line = sandbox.read_file("job.c").lines().position(|line| line.starts_with("CALLER(sort_items"));
        assert_eq!(Some(library.frames[site.frame.unwrap() as usize].line as usize - 1), line);
    }
}

#[test]
fn stacks_use_debug_frame_and_static_tables() {
    let source = format!("{MACROS} WORK(leaf) CALLER(outer, spin_for_ms(leaf, 60)) int main(void) {{ outer(); }}");
    let sandbox = Sandbox::new();
    for flags in [&["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-gz"][..], &["-static"], &["-O0"]] {
        build_program(&sandbox, "job", &source, flags);
        record_stacks(&sandbox, &[], &["./job"]).assert_stacks("leaf", ";main;outer;spin_for_ms;leaf", 0.99);
    }
}

/// `descend` uses 400 kB of stack, far more than a dump holds, and looks the same under either caller.
const DEEP_SOURCE: &str = r#"
WORK(leaf_a) WORK(leaf_b)
NOINLINE void descend(int depth, work_function leaf, double ms) {
    volatile char padding[4000];
    padding[0] = 0;
    if (depth) descend(depth - 1, leaf, ms); else spin_for_ms(leaf, ms);
    BARRIER;
}
CALLER(caller_a, descend(100, leaf_a, MS)) CALLER(caller_b, descend(100, leaf_b, MS))
int main(void) { for (int i = 0; i < 300 / MS; i++) { caller_a(); caller_b(); } usleep(200000); }"#;

#[test]
fn deep_stacks_reach_their_root() {
    let stacks = record_program(DEEP_SOURCE, &["-DMS=300"]);
    stacks.assert_stacks("leaf_a", ";main;caller_a(;descend){101};spin_for_ms;leaf_a", 0.6);
    assert_eq!(stacks.compute_share("leaf_b", "caller_a"), 0.0);
}

#[test]
fn deep_stacks_with_unstable_callers_are_truncated() {
    let stacks = record_program(DEEP_SOURCE, &["-DMS=1"]);
    assert!(stacks.compute_share("leaf_a|leaf_b", "caller_b.*leaf_a|caller_a.*leaf_b") < 0.15, "{:#?}", stacks.stacks);
}

#[test]
fn depth_limit_truncates_with_a_caveat() {
    let stacks = record_program(
        "WORK(leaf)
        NOINLINE void recurse(int depth) { if (depth) recurse(depth - 1); else spin_for_ms(leaf, 60); BARRIER; }
        int main(void) { recurse(3000); }",
        &[],
    );
    assert_eq!(stacks.compute_share("leaf", r"^\?(;recurse)+;spin_for_ms;leaf"), 1.0);
    assert!(stacks.recording.caveats.iter().any(|caveat| caveat.message.contains("deeper than 1024")));
}

#[test]
fn corrupt_stacks_and_tables_cost_only_their_own_stacks() {
    let stacks = record_program(
        r#"WORK(under_zero) WORK(under_garbage) WORK(under_loop) WORK(intact)
        #define CORRUPT(leaf, value) void *volatile *slot = (void **)__builtin_frame_address(0) + 1, *saved = *slot; \
            *slot = (void *)value; spin_for_ms(leaf, 40); *slot = saved
        CALLER(zero_return, CORRUPT(under_zero, 0)) CALLER(garbage_return, CORRUPT(under_garbage, -8))
        // DW_CFA_def_cfa_expression: DW_OP_skip -3
        CALLER(looping_table, __asm__(".cfi_remember_state; .cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff");
            spin_for_ms(under_loop, 40); __asm__ volatile(".cfi_restore_state" ::: "memory"))
        int main(void) { zero_return(); garbage_return(); looping_table(); spin_for_ms(intact, 40); }"#,
        &[],
    );
    assert_eq!(stacks.compute_share("under_zero|under_garbage", r"^\?;\w+_return;spin_for_ms;"), 1.0);
    assert_eq!(stacks.compute_share("under_loop", "looping_table"), 1.0);
    stacks.assert_stacks("intact", ";main;spin_for_ms;intact", 0.99);
    assert!(stacks.recording.sample_table.compute_truncated_share().unwrap() > 0.3);
}

#[test]
fn blocked_thread_is_unwound_through_frame_pointer_functions() {
    let stacks = record_program(
        "CALLER(inner, volatile char buffer[300]; buffer[0] = 0; sleep(2)) CALLER(outer, inner())
        WORK(leaf) int main(void) { spin_for_ms(leaf, 30); outer(); }",
        &["-fno-omit-frame-pointer"],
    );
    let recording = &stacks.recording;
    let (key, _) = recording
        .iter_rows()
        .filter(|(key, _)| key.mode == ExecutionMode::OffCpu(WaitReason::Sleep))
        .max_by_key(|row| row.1)
        .unwrap();
    let names: Vec<_> = recording.resolve_stack(key.stack, key.address).iter().map(|frame| frame.function).collect();
    assert!(names.join(";").contains(";main;outer;inner;"), "{names:?}");
}

#[test]
fn no_stacks_flag_keeps_threads() {
    let sandbox = Sandbox::new();
    build_busy_loop(&sandbox, "job", "leaf", &[]);
    let table = record_stacks(&sandbox, &["--no-stacks"], &["./job"]).recording.sample_table;
    assert!(!table.has_stacks() && table.threads.len() == 1 && !sandbox.path("out/stacks.tsv").exists());
}

#[test]
fn node_stacks_cross_jit_frames() {
    let sandbox = Sandbox::new();
    run_script(&sandbox, "node --version");
    let script = "function hot(x) { for (let i = 0; i < 1e6; i++) x = Math.imul(x, 31) + i | 0; return x; }
        function outer() { const start = process.cpuUsage();
            for (let x = 1; process.cpuUsage(start).user < 4e5;) x = hot(x); }
        outer();
        require('fs').unlinkSync(`/tmp/perf-${process.pid}.map`);";
    let flags = ["--perf-basic-prof", "--interpreted-frames-native-stack", "--no-turbo-inlining"];
    let stacks = record_stacks(&sandbox, &[], &[&["node"], &flags[..], &["-e", script]].concat());
    stacks.assert_stacks("[^;]*hot [^;]*", "node::Start.*outer [^;]*;[^;]*hot ", 0.9);
}

#[test]
fn import_unwinds_dumps_and_reads_call_chains() {
    let sandbox = Sandbox::new();
    let source = format!(
        "{MACROS} WORK(leaf) CALLER(inner, spin_for_ms(leaf, 80)) CALLER(outer, inner()) int main(void) {{ outer(); }}"
    );
    for (mode, flag) in [("dwarf", "-fomit-frame-pointer"), ("fp", "-O0")] {
        build_program(&sandbox, "job", &source, &[flag]);
        let script =
            format!("perf record -q -N --no-bpf-event -e cpu-clock:u -F 500 --call-graph {mode} -o data ./job");
        run_script(&sandbox, &script);
        sandbox.run_ok(["import", "data", "out"]);
        FoldedStacks::load(&sandbox).assert_stacks("leaf", "main;outer;(inner;spin_for_ms;|inner;)leaf", 0.95);
    }
}

#[test]
fn phase_and_thread_selections_keep_stacks() {
    let sandbox = Sandbox::new();
    let source = r#"WORK(leaf) CALLER(load, spin_for_ms(leaf, 100)) CALLER(solve, spin_for_ms(leaf, 100))
        static void *assist(void *unused) { pthread_setname_np(pthread_self(), "pool-1"); spin_for_ms(leaf, 100); BARRIER; return unused; }
        int main(void) {
            pthread_t thread;
            load();
            puts("solving"); fflush(stdout); usleep(200000);
            pthread_create(&thread, 0, assist, 0); solve(); pthread_join(thread, 0);
        }"#;
    build_program(&sandbox, "job", &format!("{MACROS}{source}"), &[]);
    record_stacks(&sandbox, &["--phase-on", "solving=late"], &["./job"]);
    let options = corewait::storage::LoadOptions { include_timeline: true, ..Default::default() };
    let mut late = Recording::load(&sandbox.path("out"), options).unwrap().extract_phase("late").unwrap();
    let stacks = FoldedStacks::new(late.clone());
    assert!(stacks.compute_share("leaf", ";load;") < 0.1 && stacks.compute_share("leaf", ";solve;") > 0.3);
    late.select_threads("pool").unwrap();
    assert_eq!(late.sample_table.sum_by_address(|key| key.mode == ExecutionMode::User), late.samples);
    FoldedStacks::new(late).assert_stacks("leaf", ";assist;", 1.0);
}

#[test]
fn edited_samples_override_the_sample_table() {
    let sandbox = Sandbox::new();
    build_busy_loop(&sandbox, "job", "leaf", &[]);
    record_stacks(&sandbox, &[], &["./job"]);
    let samples = sandbox.read_file("out/samples.tsv");
    sandbox.write_file("out/samples.tsv", format!("{samples}{}\n", samples.lines().next().unwrap()));
    let recording = FoldedStacks::load(&sandbox).recording;
    assert_eq!(recording.sample_table.sum_by_address(|key| key.mode == ExecutionMode::User), recording.samples);
}
