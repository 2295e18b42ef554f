//! Names and source lines from everyday builds: folded code, overloads, Go, split DWARF, remapped paths and jitdump.

use serde_json::json;

use super::*;

const INLINING_SOURCE: &str = "static inline unsigned long mix(unsigned long x) { return x * x + 12345; }
    __attribute__((noinline)) unsigned long hot(unsigned long x) {
        for (int i = 0; i < 200000; i++) { x = mix(x); __asm__ volatile(\"\" : \"+r\"(x)); }
        return x;
    }
    int main(void) { spin_for_ms(hot, 100); }";

/// The names of the sampled functions that `--fn pattern` selects, sorted.
fn list_selected_names(sandbox: &Sandbox, pattern: &str) -> Vec<String> {
    let report = sandbox.show_json("out", &["--fn", pattern]);
    let sampled = report["functions"].as_array().unwrap().iter().filter(|function| function["count"] != 0);
    let mut names: Vec<String> = sampled.map(|function| function["name"].as_str().unwrap().into()).collect();
    names.sort();
    names
}

#[test]
fn folded_functions_are_shown_and_matched_as_aliases() {
    let sandbox = Sandbox::new();
    let source = "#define TWIN(name) __attribute__((noipa)) unsigned long name(unsigned long x) { \
            for (int i = 0; i < 200000; i++) { x *= x; __asm__ volatile(\"\" : \"+r\"(x)); } return x; }
        TWIN(idle) TWIN(running) int main(int n, char **v) { spin_for_ms(n > 1 ? idle : running, 100); }";
    build_program(&sandbox, "program", source, &["-ffunction-sections", "-fuse-ld=gold", "-Wl,--icf=all"]);
    let function = &record_report(&sandbox, ["./program"])["functions"][0];
    assert_eq!((&function["name"], &function["aliases"]), (&json!("idle"), &json!(["running"])));
    assert_eq!(list_selected_names(&sandbox, "running"), ["idle"]);
    assert!(sandbox.run_ok(["show", "out"]).contains("also named running"));
    assert!(sandbox.run_ok(["show", "out", "--callers", "running"]).contains("main"));
    sandbox.run_ok(["merge", "merged", "out", "out"]);
    assert_eq!(sandbox.show_json("merged", &[])["functions"][0]["aliases"], json!(["running"]));
}

#[test]
fn indirect_function_name_matches_its_implementation() {
    let sandbox = Sandbox::new();
    let source = "char buffer[1 << 16]; void *(*volatile move)(void *, const void *, size_t) = memmove;
        unsigned long shift(unsigned long n) { for (n = 0; n < 999; n++) move(buffer, buffer + 64, 60000); return 0; }
        int main(void) { spin_for_ms(shift, 100); }";
    sandbox.compile_c("program", &format!("{PRELUDE}{source}"), &["-static"]);
    let function = &record_report(&sandbox, ["./program"])["functions"][0];
    assert!(function["aliases"].as_array().unwrap().contains(&json!("memmove")), "{function}");
    assert!(list_selected_names(&sandbox, "memmove").iter().any(|name| function["name"] == **name));
}

#[test]
fn overloads_have_parameters_and_match_nm_spelling() {
    let sandbox = Sandbox::new();
    let symbols = ["_Z4overl", "_Z4overd", "_Z3tplILm53EEvl", "_ZN3Map3getEv", "_ZNK3Map3getEv"];
    let definitions = symbols.map(|symbol| format!("WORK({symbol}) ")).concat();
    let calls = symbols.map(|symbol| format!("spin_for_ms({symbol}, 40);")).concat();
    build_program(&sandbox, "program", &format!("{definitions} int main(void) {{ {calls} }}"), &[]);
    record_report(&sandbox, ["./program"]);
    assert_eq!(list_selected_names(&sandbox, "over"), ["over(double)", "over(long)"]);
    assert_eq!(list_selected_names(&sandbox, "over(long)"), ["over(long)"]);
    assert_eq!(list_selected_names(&sandbox, "Map::get"), ["Map::get()", "Map::get() const"]);
    for pattern in ["tpl<53>", "void tpl<53ul>(long)", "tpl<(unsigned long)53>"] {
        assert_eq!(list_selected_names(&sandbox, pattern), ["tpl<53ul>"], "{pattern}");
    }
}

#[test]
fn stripped_go_binary_has_names_and_lines() {
    let sandbox = Sandbox::new();
    let source = "package main\n//go:noinline\nfunc spin(x int) int {\n\
        for i := 0; i < 200000000; i++ { x = x*x + i }\nreturn x\n}\nfunc main() { println(spin(3)) }\n";
    sandbox.write_file("job.go", source);
    run_script(&sandbox, "HOME=$PWD go build -ldflags='-s -w' -o job job.go");
    let report = record_report(&sandbox, ["./job"]);
    assert_hot(&report, "main.spin", 0.7);
    let row = find_rows(&report, "function", "main.spin")[0];
    assert!(row["file"].as_str().unwrap().ends_with("job.go") && row["line"] == 4, "{row}");
}

#[test]
fn split_dwarf_has_inlined_functions() {
    let package_script = "dwp *.dwo -o program.dwp; rm *.dwo";
    for (version, script) in [("-gdwarf-5", "true"), ("-gdwarf-4", "true"), ("-gdwarf-4", package_script)] {
        let sandbox = Sandbox::new();
        build_program(&sandbox, "program", INLINING_SOURCE, &["-gsplit-dwarf", version]);
        run_script(&sandbox, script);
        record_report(&sandbox, ["./program"]);
        assert!(sandbox.read_file("out/names.tsv").contains("\tmix\n"), "{version}: {script}");
    }
}

#[test]
fn rust_dwarf_package_has_inlined_functions() {
    let sandbox = Sandbox::new();
    let source = "#[inline(always)] fn mix(x: u64) -> u64 { x.wrapping_mul(x) ^ 12345 }
        fn main() { let mut x = 3; for _ in 0..100_000_000 { x = std::hint::black_box(mix(x)); } }";
    sandbox.write_file("job.rs", source);
    for version in [4, 5] {
        run_script(
            &sandbox,
            &format!("rustc -O -g -C split-debuginfo=packed -C dwarf-version={version} job.rs; rm -f *.dwo"),
        );
        record_report(&sandbox, ["./job"]);
        assert!(sandbox.read_file("out/names.tsv").contains("\tjob::mix\n"), "DWARF {version}");
    }
}

/// Copies the 64 KiB at `hot` to anonymous memory at the same address. With an argument, changes their last byte.
const MOVED_TEXT_SOURCE: &str = r#"
__attribute__((section("moved"), aligned(65536))) WORK(hot)
__asm__(".pushsection moved,\"ax\"\n.subsection 1\n.balign 65536\n.popsection");
int main(int argc, char **argv) {
    static char copy[65536];
    void *volatile text = hot;
    memcpy(copy, text, sizeof copy);
    copy[sizeof copy - 1] ^= argc > 1;
    mmap(text, sizeof copy, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    usleep(30000);
    memcpy(text, copy, sizeof copy);
    __builtin___clear_cache(text, (char *)text + sizeof copy);
    mprotect(text, sizeof copy, PROT_READ | PROT_EXEC);
    spin_for_ms(hot, 600);
}"#;

#[test]
fn text_on_anonymous_pages_keeps_names_only_if_unchanged() {
    let sandbox = Sandbox::new();
    build_program(&sandbox, "program", MOVED_TEXT_SOURCE, &[]);
    for sampler in ["timer", "ptrace"] {
        sandbox.run_ok(["record", "out", "--sampler", sampler, "--", "./program"]);
        let report = sandbox.show_json("out", &[]);
        assert_hot(&report, "hot", 0.5);
        assert!(find_rows(&report, "function", "hot")[0]["file"].as_str().unwrap().ends_with("program.c"));
    }
    assert_eq!(sum_function_shares(&record_report(&sandbox, ["./program", "changed"]), "hot"), 0.0);
}

#[test]
fn remapped_source_is_found_in_working_or_source_directory() {
    let sandbox = Sandbox::new();
    let flag = format!("-ffile-prefix-map={}=/absent/build", sandbox.path("").parent().unwrap().display());
    build_program(&sandbox, "program", INLINING_SOURCE, &[&flag]);
    record_report(&sandbox, ["./program"]);
    let has_text = |flags: &[&str]| sandbox.run_ok([&["show", "out", "--lines"], flags].concat()).contains("x * x");
    assert!(has_text(&[]));
    run_script(&sandbox, "mkdir elsewhere; mv program.c elsewhere");
    assert!(!has_text(&[]));
    assert!(has_text(&["--source-dir", "elsewhere"]));
    sandbox.run_ok(["show", "out", "--html", "page.html", "--source-dir", "elsewhere"]);
    assert!(sandbox.read_file("page.html").contains("x * x"));
    assert!(sandbox.run_failing(["show", "out", "--source-dir", "absent"]).contains("absent"));
}

#[test]
fn node_code_is_named_from_jitdump_or_has_a_caveat() {
    let sandbox = Sandbox::new();
    let script = "function hot(x) { for (let i = 0; i < 1e6; i++) x = Math.imul(x, 31) + i | 0; return x; }
        const start = process.cpuUsage();
        for (let x = 1; process.cpuUsage(start).user < 4e5;) x = hot(x);";
    let report = record_report(&sandbox, ["node", "--perf-prof", "-e", script]);
    assert_hot(&report, "hot", 0.3);
    assert!(!report["caveats"].to_string().contains("no-names"));
    assert!(record_report(&sandbox, ["node", "-e", script])["caveats"].to_string().contains("--perf-basic-prof"));
}
