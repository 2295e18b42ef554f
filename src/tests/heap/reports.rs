//! `show`, `diff`, `export`, `merge` and `budget` on heap recordings.

use serde_json::Value;

use super::{compile_program, get_counts, record_heap, run_budget, sum_sites};
use crate::support::{Sandbox, expect_success};

/// `parse` makes `argv[1]` allocations of 100 bytes, and `load` keeps one of 4096.
const SOURCE: &str = r#"
SITE void *copy_row(void) { return keep(malloc(100)); }
SITE void parse(int count) { while (count--) free(copy_row()); }
SITE void parse_header(void) { free(keep(malloc(10))); }
SITE void load(void) { keep(malloc(4096)); }
int main(int argc, char **argv) { load(); parse_header(); parse(atoi(argv[1])); }"#;

/// Records `small`, in which `parse` allocates 10 times, and `large`, with 1000.
fn create_recordings() -> Sandbox {
    let sandbox = Sandbox::new();
    compile_program(&sandbox, "program", SOURCE, &[]);
    record_heap(&sandbox, "small", &["./program", "10"]);
    record_heap(&sandbox, "large", &["./program", "1000"]);
    sandbox
}

#[test]
fn show_lists_sites_in_every_format() {
    let sandbox = create_recordings();
    let text = sandbox.run_ok(["show", "large", "--heap"]);
    assert!(text.contains("1.00k allocations, 102 KiB allocated, 4.1 KiB at the peak, 4 KiB never freed"), "{text}");
    let row = text.lines().find(|line| line.contains("copy_row")).unwrap();
    assert!(row.contains("96.1%") && row.contains("program.c:") && row.contains("parse < main"), "{text}");
    let leaks = sandbox.run_ok(["show", "large", "--heap=leaked"]);
    assert!(leaks.contains("load") && !leaks.contains("copy_row"), "{leaks}");

    let csv = sandbox.run_ok(["show", "large", "--heap", "--csv"]);
    assert!(
        csv.starts_with(
            "allocations,bytes,peak_bytes,leaked_bytes,function,file,line,stack\n1000,100000,100,0,copy_row,"
        ),
        "{csv}"
    );
    assert_eq!(get_counts(&sandbox.show_json("large", &["--heap", "--fn", "parse"])["heap"]), [1000, 100_000, 100, 0]);
    sandbox.run_ok(["show", "large", "--html", "page.html"]);
    let page = sandbox.read_file("page.html");
    assert!(page.contains(r#""id":"heap""#) && page.contains("copy_row"));

    compile_program(&sandbox, "program", SOURCE, &["-g0"]);
    record_heap(&sandbox, "plain", &["./program", "1"]);
    assert!(sandbox.run_ok(["show", "plain", "--heap"]).contains("rebuild with -g"));
}

#[test]
fn diff_lists_the_sites_that_changed() {
    let sandbox = create_recordings();
    let text = sandbox.run_ok(["diff", "large", "small", "--heap"]);
    assert!(text.contains("(-990)") && text.contains("copy_row") && !text.contains("parse_header"), "{text}");
    for flags in [&["--json"][..], &["--json", "--heap"], &["--json", "--heap", "--fn", "copy_row"]] {
        let output = expect_success(sandbox.build_corewait_command(["diff", "small", "large"]).args(flags));
        let sites = serde_json::from_str::<Value>(&output).unwrap()["heap"]["sites"].take();
        assert_eq!(sites.as_array().unwrap().len(), 1, "{sites}");
        assert_eq!([&sites[0]["bytes_a"], &sites[0]["bytes_b"]], [1000, 100_000]);
    }
    assert!(
        sandbox
            .run_ok(["diff", "small", "large", "--heap", "--csv"])
            .contains("\n10,1000,1000,100000,100,100,0,0,copy_row,")
    );
    sandbox.run_ok(["diff", "small", "large", "--html", "page.html"]);
    assert!(sandbox.read_file("page.html").contains(r#""id":"heap""#));
}

#[test]
fn export_writes_allocations() {
    let sandbox = create_recordings();
    let folded = sandbox.run_ok(["export", "large", "-", "--format", "folded"]);
    assert!(folded.contains(";main;parse;copy_row 100000\n") && folded.lines().count() == 3, "{folded}");
    let leaks = sandbox.run_ok(["export", "large", "-", "--format", "folded", "--heap=leaked"]);
    assert!(leaks.ends_with(";main;load 4096\n") && leaks.lines().count() == 1, "{leaks}");
    sandbox.run_ok(["export", "large", "heap.pb.gz", "--heap=allocations"]);
    let mut pprof = sandbox.build_command("go");
    let Ok(output) = pprof.args(["tool", "pprof", "-top", "heap.pb.gz"]).output() else {
        return crate::support::report_missing_prerequisite("go is not installed");
    };
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(table.contains("Type: alloc_objects"), "{table}");
    assert!(table.lines().any(|line| line.trim_start().starts_with("1000 ") && line.ends_with("copy_row")), "{table}");
}

#[test]
fn merge_sums_counts_and_keeps_the_highest_peak() {
    let sandbox = create_recordings();
    record_heap(&sandbox, "none", &["./program", "0"]);
    sandbox.run_ok(["merge", "forward", "none", "small", "large"]);
    sandbox.run_ok(["merge", "backward", "large", "small", "none"]);
    let report = sandbox.show_json("forward", &[]);
    assert_eq!(get_counts(&report["heap"]), [1016, 101_000 + 3 * 4106, 4196, 3 * 4096]);
    assert_eq!(sum_sites(&report, &["parse_header"]), [3, 30, 0, 0]);
    assert_eq!(sandbox.read_file("forward/heap.tsv"), sandbox.read_file("backward/heap.tsv"));
    assert_eq!(run_budget(&sandbox, "forward", "load alloc 4096").0, 0, "the limit is for one run");
}

#[test]
fn alloc_rule_limits_a_function_with_its_callees() {
    let sandbox = create_recordings();
    for (rule, expected_status, expected_text) in [
        ("parse alloc 100000", 0, "is within the limit"),
        ("parse alloc 99999", 1, "copy_row"),
        ("parse* ALLOC 100kB", 1, "covers"),
        ("* alloc 1MiB", 0, "104106 B"),
        ("prase alloc 1MiB", 2, "no function that allocated or was sampled matches 'prase'"),
        ("parse alloc 5%", 2, "line 1: an alloc limit is in bytes"),
        ("parse alloc -1", 2, "line 1: no size in '-1'"),
    ] {
        let (status, output) = run_budget(&sandbox, "large", rule);
        assert!(status == expected_status && output.contains(expected_text), "{rule}: {status}, {output}");
    }
    sandbox
        .build_corewait_command(["record", "failed", "--heap", "--", "sh", "-c", "./program 1; exit 3"])
        .output()
        .unwrap();
    let (status, output) = run_budget(&sandbox, "failed", "load alloc 1MiB");
    assert!(status == 2 && output.contains("status 3"), "{output}");
}

#[test]
fn heap_and_plain_recordings_are_never_compared() {
    let sandbox = create_recordings();
    sandbox.run_ok(["record", "plain", "--", "./program", "20000000"]);
    assert_eq!(sandbox.show_json("plain", &[])["heap"], Value::Null);
    sandbox.write_file("growth", "* total +5%");
    for arguments in [
        &["diff", "plain", "large"][..],
        &["merge", "sum", "plain", "large"],
        &["budget", "large", "growth", "--baseline", "plain"],
    ] {
        assert!(sandbox.run_failing(arguments).contains("times are not comparable"), "{arguments:?}");
    }
    sandbox.write_file("limits", "* alloc 1GiB");
    for arguments in [
        &["show", "plain", "--heap"][..],
        &["diff", "plain", "large", "--heap"],
        &["export", "plain", "heap.folded", "--heap"],
        &["budget", "plain", "limits"],
    ] {
        assert!(sandbox.run_failing(arguments).contains("record it with --heap"), "{arguments:?}");
    }
}

#[test]
fn corrupt_heap_file_gets_one_error() {
    let sandbox = create_recordings();
    sandbox.write_file("large/heap.tsv", sandbox.read_file("large/heap.tsv") + "999\t1\t1\t1\t1\n");
    let message = sandbox.run_failing(["show", "large", "--heap"]);
    assert!(message.contains("heap.tsv") && message.contains("999"), "{message}");
}
