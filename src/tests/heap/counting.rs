//! The counts are exact, for every allocator function and every way in which a program runs and ends.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use corewait::collect::{Collector, FileLocation};
use corewait::os::heap_shim::{ProcessFile, ShimDirectory};
use regex::Regex;

use super::{PRELUDE, compile_program, get_counts, list_partial_caveats, record_heap, sum_sites};
use crate::support::{Sandbox, expect_success, report_missing_prerequisite};

#[test]
fn counts_each_allocator_function() {
    let source = r#"
SITE void use_malloc(void) { for (int i = 0; i < 1000; i++) free(keep(malloc(48))); }
SITE void use_calloc(void) { keep(calloc(10, 30)); }
SITE void use_realloc(void) { void *block = 0; for (int i = 1; i <= 4; i++) block = keep(realloc(block, 1000 * i)); }
SITE void use_reallocarray(void) { keep(realloc(keep(reallocarray(0, 7, 11)), 0)); }
SITE void use_aligned(void) {
    void *block;
    if (posix_memalign(&block, 256, 100) == 0) free(keep(block));
    free(keep(aligned_alloc(64, 128))); free(keep(memalign(32, 50))); free(keep(valloc(5)));
}
SITE void use_strdup(void) { keep(strdup(keep("1234567"))); }
SITE void fail(void) {
    volatile size_t huge = -1ul / 2;
    void *block = keep(malloc(24));
    if (keep(malloc(huge)) || keep(calloc(huge, 4)) || keep(realloc(block, huge)) || errno != ENOMEM) abort();
}
SITE void reach_peak(void) { free(keep(malloc(1 << 20))); }
int main(void) {
    errno = 77;
    use_malloc(); use_calloc(); use_realloc(); use_reallocarray(); use_aligned();
    if (errno != 77) abort();
    fail(); reach_peak(); use_strdup();
}"#;
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", source, &[]);
    let report = record_heap(&sandbox, "out", &["./program"]);
    for (function, expected) in [
        ("use_malloc", [1000, 48_000, 0, 0]),
        ("use_calloc", [1, 300, 300, 300]),
        ("use_realloc", [4, 10_000, 4000, 4000]),
        ("use_reallocarray", [1, 77, 0, 0]),
        ("use_aligned", [4, 283, 0, 0]),
        ("fail", [1, 24, 24, 24]),
        ("reach_peak", [1, 1 << 20, 1 << 20, 0]),
        ("use_strdup", [1, 8, 0, 8]),
    ] {
        assert_eq!(sum_sites(&report, &["main", function]), expected, "{function}");
    }
    assert_eq!(get_counts(&report["heap"]), sum_sites(&report, &["_start", "main"]));
    assert_eq!(list_partial_caveats(&report), [""; 0]);
}

#[test]
fn totals_equal_those_of_dhat() {
    let cpp_source = r#"
#include <map>
#include <string>
#include <thread>
#include <vector>
struct alignas(128) Wide { char bytes[256]; };
SITE void fill_map() { std::map<int, std::string> map; for (int i = 0; i < 5000; i++) map[i] = std::string(20 + i % 90, 'x'); }
int main() {
    std::vector<long> values;
    for (int i = 0; i < 9000; i++) values.push_back(i);
    std::thread(fill_map).join();
    delete (Wide *)keep(new Wide);
    try { throw std::string(100, 'e'); } catch (...) {}
}"#;
    let rust_source = r#"
#[inline(never)]
fn fill_map() -> usize {
    std::hint::black_box((0..5000).map(|key| (key, vec![0u8; 1 + key % 90])).collect::<std::collections::BTreeMap<_, _>>()).len()
}
fn main() { std::hint::black_box(fill_map()); }"#;
    let sandbox = Sandbox::new();
    if sandbox.build_command("valgrind").arg("--version").output().is_err() {
        return report_missing_prerequisite("valgrind is not installed");
    }
    sandbox.write_file("cpp.cc", format!("{PRELUDE}{cpp_source}"));
    sandbox.write_file("rust.rs", rust_source);
    expect_success(sandbox.build_command("c++").args(["-O2", "-g", "-std=c++17", "-pthread", "cpp.cc", "-o", "cpp"]));
    expect_success(sandbox.build_command("rustc").args(["-O", "-g", "rust.rs"]));
    let pattern = Regex::new(r"Total: +(\d+) bytes in (\d+) blocks\n.*At t-gmax: +(\d+) bytes").unwrap();
    for (program, function) in [("./cpp", "fill_map"), ("./rust", "rust::fill_map")] {
        let report = record_heap(&sandbox, "out", &[program]);
        let log = expect_success(sandbox.build_command("valgrind").args(["--tool=dhat", "--log-fd=1", program]));
        let log = log.replace(',', "");
        let [bytes, allocations, peak_bytes] =
            pattern.captures(&log).unwrap().extract().1.map(|text| text.parse::<u64>().unwrap());
        let [counted_allocations, counted_bytes, counted_peak_bytes, _] = get_counts(&report["heap"]);
        // Rust's runtime reads /proc/self/maps with `getline`, whose buffer depends on the paths in it.
        assert!(counted_allocations.abs_diff(allocations) <= 2, "{program}: {counted_allocations}, {log}");
        assert!(counted_bytes.abs_diff(bytes) <= 1024, "{program}: {counted_bytes}, {log}");
        assert_eq!(counted_peak_bytes, peak_bytes, "{program}");
        assert!(sum_sites(&report, &[function])[0] >= 5000, "{program}: {}", report["heap"]);
    }
}

#[test]
fn counts_threads_forks_and_programs_however_they_end() {
    let source = r#"
static void *shared;
SITE void *work(void *unused) {
    for (int i = 0; i < 20000; i++) free(__atomic_exchange_n(&shared, keep(malloc(32)), __ATOMIC_ACQ_REL));
    return 0;
}
SITE void in_fork(void) { keep(malloc(1000)); }
SITE void before_crash(void) { keep(malloc(5 << 20)); }
SITE void before_exec(void) { keep(malloc(300)); }
SITE void after_exec(void) { keep(malloc(400)); }
int main(int argc, char **argv) {
    if (argc > 1) { after_exec(); _exit(0); }
    void *inherited = keep(malloc(1 << 20));
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, 0);
    for (int i = 0; i < 10; i++) if (!fork()) { free(inherited); in_fork(); _exit(0); }
    for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    if (!fork()) { before_crash(); raise(SIGKILL); }
    while (wait(0) > 0);
    before_exec();
    execl(argv[0], argv[0], "again", NULL);
}"#;
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", source, &[]);
    for sampler in ["auto", "ptrace"] {
        sandbox.run_ok(["record", "out", "--heap", "--sampler", sampler, "--", "./program"]);
        let report = sandbox.show_json("out", &[]);
        assert_eq!(sum_sites(&report, &["work"]), [80_000, 2_560_000, 0, 32], "{sampler}");
        assert_eq!(sum_sites(&report, &["main", "in_fork"]), [10, 10_000, 0, 10_000]);
        assert_eq!(sum_sites(&report, &["before_crash"]), [1, 5 << 20, 5 << 20, 5 << 20]);
        assert_eq!(report["heap"]["peak_bytes"], 5 << 20);
        assert_eq!(["before_exec", "after_exec"].map(|name| sum_sites(&report, &[name])[1]), [300, 400]);
        assert_eq!(list_partial_caveats(&report), [""; 0]);
    }
}

#[test]
fn stacks_are_exact_through_unusual_frames() {
    let source = r#"
SITE void allocate(void) { free(keep(malloc(8))); }
SITE void left(void) { allocate(); }
SITE void right(void) { allocate(); }
SITE void use_alloca(int size) { keep(__builtin_alloca(size)); allocate(); }
SITE void realign(int size) { char array[size]; _Alignas(256) char aligned[256]; keep(array); keep(aligned); allocate(); }
SITE void use_large_frame(void) { char array[1 << 20]; keep(array); allocate(); }
SITE void build_tree(int depth) { if (depth) { build_tree(depth - 1); build_tree(depth - 1); } else allocate(); }
void pong(int depth);
SITE void ping(int depth) { if (depth) pong(depth - 1); else allocate(); }
SITE void pong(int depth) { ping(depth); }
static ucontext_t main_context, coroutine_context;
SITE void run_coroutine(void) { for (;;) { allocate(); swapcontext(&coroutine_context, &main_context); } }
int main(void) {
    static char stack[1 << 16];
    getcontext(&coroutine_context);
    coroutine_context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&coroutine_context, run_coroutine, 0);
    for (int i = 0; i < 100; i++) { left(); right(); right(); use_alloca(16 * i); realign(1 + i); use_large_frame(); }
    for (int i = 0; i < 50; i++) { swapcontext(&main_context, &coroutine_context); left(); }
    build_tree(20);
    ping(1500);
}"#;
    let sandbox = Sandbox::new();
    for flags in [&["-fomit-frame-pointer"][..], &["-O0", "-no-pie"], &["-fuse-ld=lld"]] {
        compile_program(&sandbox, "program", source, flags);
        let report = record_heap(&sandbox, "out", &["./program"]);
        let functions = ["left", "right", "use_alloca", "realign", "use_large_frame", "build_tree", "pong"];
        let counts = functions.map(|function| sum_sites(&report, &["_start", "main", function, "allocate"])[0]);
        assert_eq!(counts, [150, 200, 100, 100, 100, 1 << 20, 1], "{flags:?}");
        assert_eq!(sum_sites(&report, &["run_coroutine", "allocate"])[0], 50);
        assert!(sandbox.read_file("out/heap-stacks.tsv").lines().count() < 1000, "recursion is folded");
    }
}

#[test]
fn distinguishes_libraries_that_were_loaded_at_one_address() {
    let source = r#"
int main(void) {
    for (int i = 0; i < 5; i++) {
        void *library = dlopen(i % 2 ? "./second.so" : "./first.so", RTLD_NOW);
        ((void (*)(void))dlsym(library, i % 2 ? "second" : "first"))();
        dlclose(library);
    }
}"#;
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", source, &[]);
    for name in ["first", "second"] {
        let source = format!("SITE void {name}(void) {{ keep(malloc(10)); }}");
        compile_program(&sandbox, &format!("{name}.so"), &source, &["-shared", "-fPIC"]);
    }
    let report = record_heap(&sandbox, "out", &["./program"]);
    assert_eq!(["first", "second"].map(|name| sum_sites(&report, &["main", name])[0]), [3, 2]);
}

#[test]
fn finds_the_live_block_of_an_address() {
    let source = r#"
SITE void *allocate(size_t size) { return keep(malloc(size)); }
int main(void) {
    size_t sizes[] = {1, 24, 1023, 1024, 2047, 70000, 5 << 20};
    for (int i = 0; i < 100000; i++) if (i % 3) keep(malloc(40)); else free(keep(malloc(i % 3000)));
    for (int i = 0; i < 7; i++) printf("%zu %zu ", (size_t)allocate(sizes[i]), sizes[i]);
    void *freed = allocate(300000);
    printf("%zu\n", (size_t)freed);
    free(freed);
    fflush(stdout);
    char byte;
    return read(0, &byte, 1);
}"#;
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", source, &[]);
    let directory = ShimDirectory::create().unwrap();
    let mut command = sandbox.build_command("./program");
    command.env("LD_PRELOAD", &directory.library_path).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let numbers: Vec<u64> = line.split(' ').map(|number| number.parse().unwrap()).collect();

    let mut collector = Collector::new(FileLocation::Live);
    collector.enable_heap();
    let path = &directory.list_files().unwrap()[0];
    collector.add_heap_file(path, &ProcessFile::open(path).unwrap(), false).unwrap();
    let mut lookup = collector.open_allocations(child.id()).unwrap();
    let (blocks, [freed_address]) = numbers.as_chunks::<2>() else { panic!("{line}") };
    let (_, expected_stack) = lookup.find_allocation(blocks[0][0]).unwrap();
    for &[start, size] in blocks {
        for address in [start, start + size / 2, start + size - 1] {
            assert_eq!(lookup.find_allocation(address), Some((start..start + size, expected_stack)), "size {size}");
        }
        assert_eq!(lookup.find_allocation(start + size), None, "size {size}");
    }
    assert_eq!(lookup.find_allocation(*freed_address), None);
    assert!(child.wait().unwrap().success());
}
