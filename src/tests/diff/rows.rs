//! Which rows and functions are matched, and how they are printed.

use serde_json::{Value, json};

use super::synthetic::{run_diff, write_mojo_recording};
use crate::support::Sandbox;

/// Each row as `[addr_a, addr_b, samples of A, samples of B]`.
fn extract_rows(report: &Value) -> Value {
    let samples = |count: &Value| count.as_u64().unwrap() / super::synthetic::PERIOD;
    let row = |row: &Value| json!([row["addr_a"], row["addr_b"], samples(&row["count_a"]), samples(&row["count_b"])]);
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn alignment_ignores_addresses_and_registers() {
    let sandbox = Sandbox::new();
    write_mojo_recording(
        &sandbox,
        "a",
        &[("f", &[("imul rax, rbx", 4000), ("div rcx", 3000), ("add rax, rdx", 500), ("ret", 0)])],
    );
    let new = [("nop", 0), ("nop", 0), ("imul r8, r9", 2000), ("shr rax, 3", 400), ("add rsi, rdi", 510), ("ret", 0)];
    write_mojo_recording(&sandbox, "b", &[("f", &new)]);
    let report = run_diff(&sandbox, &["--k", "0"]);
    let expected = json!([
        ["10004", null, 3000, 0],
        ["10000", "10008", 4000, 2000],
        [null, "1000c", 0, 400],
        ["10008", "10010", 500, 510]
    ]);
    assert_eq!(extract_rows(&report), expected);
    assert_eq!(report["rows"][3]["changed"], false);

    let text = sandbox.run_ok(["diff", "a", "b", "--k", "0"]);
    assert!(
        text.starts_with("verdict: faster") && text.contains("diff: cycles 7.50M -> 2.91M (-61.2%), rows changed 3\n"),
        "{text}"
    );
    assert!(text.contains("div rcx") && !text.contains("add rsi") && text.contains("within noise: +10.0k"), "{text}");
    let csv = sandbox.run_ok(["diff", "a", "b", "--k", "0", "--csv", "--top", "1"]);
    assert!(csv.lines().count() == 2 && csv.contains("\nf,0x10004,,3000000,0,"), "{csv}");
}

#[test]
fn pairing_ignores_name_decorations() {
    for (old, new) in [
        ("work", "work.isra.0"),
        ("work.constprop.0.isra.0", "work.part.3"),
        ("work.llvm.123456", "work.llvm.987"),
        ("work(int) [clone .isra.0]", "work(int)"),
        ("app::work::h0123456789abcdef", "app::work::hfedcba9876543210"),
        ("_ZN3app4work17h0123456789abcdefE", "_ZN3app4work17hfedcba9876543210E"),
        ("sub_10000", "sub_24f0"),
        ("std::sort<int*, std::less<int> >", "std::sort<int*, main::{lambda(int, int)#1}>"),
        ("core::slice::sort::<u32, app::a::{closure#0}>", "core::slice::sort::<u32, app::by_key>"),
    ] {
        let sandbox = Sandbox::new();
        write_mojo_recording(&sandbox, "a", &[(old, &[("imul rax, rbx", 1000), ("ret", 0)])]);
        write_mojo_recording(&sandbox, "b", &[(new, &[("imul rax, rbx", 2000), ("ret", 0)])]);
        assert_eq!(
            extract_rows(&run_diff(&sandbox, &["--k", "0"])),
            json!([["10000", "10000", 1000, 2000]]),
            "{old} and {new}"
        );
    }
}

#[test]
fn duplicate_names_are_paired_by_code() {
    let sandbox = Sandbox::new();
    let (multiplies, divides) =
        (|n| [("imul rax, rbx", n), ("ret", 0)], |n| [("div rcx", n), ("shr rax, 3", 0), ("ret", 0)]);
    write_mojo_recording(
        &sandbox,
        "a",
        &[("helper", &multiplies(3000)), ("helper", &divides(1000)), ("gone", &multiplies(500))],
    );
    write_mojo_recording(
        &sandbox,
        "b",
        &[("helper", &divides(5000)), ("helper", &multiplies(2000)), ("fresh", &multiplies(400))],
    );
    let expected = json!([
        ["20000", "10000", 1000, 5000],
        ["10000", "20000", 3000, 2000],
        ["30000", null, 500, 0],
        [null, "30000", 0, 400]
    ]);
    assert_eq!(extract_rows(&run_diff(&sandbox, &["--k", "0"])), expected);
    let text = sandbox.run_ok(["diff", "a", "b", "--k", "0"]);
    assert!(text.contains("only in A  gone") && text.contains("only in B  fresh"), "{text}");
}

#[test]
fn fn_filters_totals_and_suggests_nearest_name() {
    let sandbox = Sandbox::new();
    let code = |samples| [("imul rax, rbx", samples), ("ret", 0)];
    write_mojo_recording(&sandbox, "a", &[("parse", &code(2000)), ("emit", &code(4000))]);
    write_mojo_recording(&sandbox, "b", &[("parse", &code(4000)), ("emit", &code(2000)), ("fresh", &code(500))]);
    let report = run_diff(&sandbox, &["--fn", "pars"]);
    assert_eq!((&report["verdict"], &report["change"]), (&json!("slower"), &json!(1.0)));
    assert_eq!(run_diff(&sandbox, &["--fn", "emit"])["verdict"], "faster");
    let one_sided = run_diff(&sandbox, &["--fn", "fresh"]);
    assert_eq!((&one_sided["verdict"], &one_sided["interval"]), (&json!("inconclusive"), &Value::Null));
    sandbox.run_failing(["diff", "b", "a", "--fn", "fresh", "--fail-over", "5"]);
    assert!(sandbox.run_failing(["diff", "a", "b", "--fn", "prase"]).contains("'parse'"));
}

#[test]
fn unchanged_code_lists_no_rows_for_small_shifts() {
    let sandbox = Sandbox::new();
    let write_recording = |directory, [first, second, compare, other]: [u64; 4]| {
        let solve = [("imul rax, rbx", first), ("div rcx", second), ("ret", 0)];
        let functions = [("solve", &solve[..]), ("memcmp", &[("div rcx", compare)]), ("other", &[("nop", other)])];
        write_mojo_recording(&sandbox, directory, &functions);
    };
    write_recording("a", [20_000, 30_000, 3000, 50_000]);
    for (samples, changed_row_count) in [([30_000, 20_000, 4400, 49_000], 0), ([45_000, 5000, 9000, 44_000], 3)] {
        write_recording("b", samples);
        assert_eq!(run_diff(&sandbox, &["--k", "0"])["rows_changed"], changed_row_count);
    }
}
