//! JIT-compiled code.

use super::*;

/// Copies a function into anonymous memory filled with sentinel bytes, and runs it. With an argument, writes a perf map
/// entry of that name, which covers the function and 64 sentinel bytes.
const JIT_SOURCE: &str = r#"
__attribute__((section("template"))) WORK(original)
extern char __start_template[], __stop_template[];
int main(int n, char **v) {
    char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    size_t size = __stop_template - __start_template;
    memset(memory, 'Z', 4096);
    memcpy(memory + 256, __start_template, size);
    __builtin___clear_cache(memory, memory + 4096);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    if (n > 1) {
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx 400 stale\nmalformed\n0x%lx %zx %s\r\n", (long)memory, (long)memory + 256, size + 64, v[1]);
        fclose(map);
    }
    spin_for_ms((work_function)(memory + 256), 300);
    unlink(path);
}"#;

#[test]
fn jit_code_is_stored_without_adjacent_data() {
    let sandbox = Sandbox::new();
    build_program(&sandbox, "compiler", JIT_SOURCE, &[]);
    for (command, name) in
        [(&["./compiler", "JS:*step app.js:1:2"][..], "JS:*step app.js:1:2"), (&["./compiler"], "sub_")]
    {
        let report = record_report(&sandbox, command);
        assert_hot(&report, name, 0.8);
        assert_eq!(find_rows(&report, "function", name)[0]["dso"], "//anon");
        let recording = corewait::recording::Recording::load(&sandbox.path("out"), Default::default()).unwrap();
        let generated = recording.libraries.iter().find(|library| library.name == "//anon").unwrap();
        let code: Vec<_> = generated.functions.iter().flat_map(|function| &function.instructions).collect();
        assert!(code.iter().all(|instruction| instruction.bytes.iter().any(|&byte| byte != b'Z')), "{code:?}");
        assert_eq!(code.last().unwrap().text, "ret");
    }
}

#[test]
fn node_perf_map_symbolizes_jit_code() {
    let sandbox = Sandbox::new();
    run_script(&sandbox, "node --version");
    let script = "function hot(x) { for (let i = 0; i < 1e6; i++) x = Math.imul(x, 31) + i | 0; return x; }
        const start = process.cpuUsage();
        for (let x = 1; process.cpuUsage(start).user < 4e5;) x = hot(x);
        require('fs').unlinkSync(`/tmp/perf-${process.pid}.map`);";
    assert_hot(&record_report(&sandbox, ["node", "--perf-basic-prof", "-e", script]), "hot", 0.4);
}

/// Runs two functions at one address, for 200 and 300 ms. With an argument, writes a perf map entry for each, and
/// flushes it unless the argument is `buffered`.
const REWRITE_SOURCE: &str = r#"
#define LOOP(name, step) __attribute__((section(#name "_code"))) unsigned long name(unsigned long x) { \
    for (int i = 0; i < 200000; i++) { __asm__ volatile("" : "+r"(x)); step; } return x; } \
    extern char __start_##name##_code[], __stop_##name##_code[];
LOOP(first, x *= x) LOOP(second, x ^= x >> 3)
static void run_version(char *memory, char *start, char *stop, FILE *map, char *mode, char *name, int ms) {
    memcpy(memory, start, stop - start);
    __builtin___clear_cache(memory, memory + 4096);
    if (mode) fprintf(map, "%lx %zx %s\n", (long)memory, stop - start, name);
    if (mode && strcmp(mode, "buffered")) fflush(map);
    spin_for_ms((work_function)memory, ms);
}
int main(int n, char **v) {
    char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    run_version(memory, __start_first_code, __stop_first_code, map, v[1], "multiply", 200);
    run_version(memory, __start_second_code, __stop_second_code, map, v[1], "shift", 300);
    fclose(map);
    unlink(path);
}"#;

#[test]
fn rewritten_code_is_reported_as_each_version() {
    let sandbox = Sandbox::new();
    build_program(&sandbox, "compiler", REWRITE_SOURCE, &[]);
    for command in [&["./compiler"][..], &["./compiler", "flushed"], &["./compiler", "buffered"]] {
        record_report(&sandbox, command);
        let stacks = super::stacks::FoldedStacks::load(&sandbox);
        let recording = &stacks.recording;
        let total = recording.total_counts().0[0] as f64;
        let mut versions = Vec::new();
        for (index, library) in (0..).zip(&recording.libraries).filter(|(_, it)| it.name.starts_with("//anon")) {
            for function in &library.functions {
                let multiplies = function.instructions.iter().any(|instruction| instruction.text.contains("mul"));
                let samples = recording.samples.iter().filter(|(site, _)| {
                    site.library == index && (function.start..function.end).contains(&site.address)
                });
                let count: u64 = samples.map(|(_, counts)| counts.0[0]).sum();
                versions.push((multiplies, &*function.name, count as f64 / total));
            }
        }
        versions.sort_by_key(|&(multiplies, ..)| multiplies);
        let [(false, second_name, second_share), (true, first_name, first_share)] = versions[..] else {
            panic!("{command:?}: {versions:?}")
        };
        // Samples that a delayed recorder reads after the rewrite belong to neither version.
        assert!((0.1..0.5).contains(&first_share) && (0.2..0.7).contains(&second_share), "{versions:?}");
        if command.len() > 1 {
            assert_eq!([first_name, second_name], ["multiply", "shift"]);
            stacks.assert_stacks("multiply|shift", ";main;run_version;spin_for_ms;", 0.9);
        }
    }
}
