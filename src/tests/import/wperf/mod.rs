//! WindowsPerf's JSON: public files, and synthetic ones without images.

mod images;

use std::fs::{self, File};

use corewait::attribution::attribute_samples;
use corewait::recording::Recording;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::import_bytes;
use crate::files::generate_mutations;
use crate::support::{Sandbox, create_proptest_config, expect_success, get_shared_path};

const INTERVAL: u64 = 100_000;
const IMAGE_BASE: u64 = 0x7ff6_0000_0000;

/// The count of the only entry of `report[list]` whose `key` is `value`, in samples of `INTERVAL`.
#[track_caller]
fn get_sample_count(report: &Value, list: &str, key: &str, value: impl Into<Value>) -> u64 {
    let value = value.into();
    let entries: Vec<_> = report[list].as_array().unwrap().iter().filter(|entry| entry[key] == value).collect();
    assert_eq!(entries.len(), 1, "{key} {value}: {:#}", report[list]);
    entries[0]["count"].as_u64().unwrap() / INTERVAL
}

fn find_caveat<'r>(report: &'r Value, kind: &str) -> Option<&'r str> {
    report["caveats"].as_array().unwrap().iter().find(|caveat| caveat["kind"] == kind)?["message"].as_str()
}

/// Imports `document` to `out`, and returns the report without skid correction.
fn import_document(sandbox: &Sandbox, document: &Value, out: &str, flags: &[&str]) -> Value {
    sandbox.write_file("wperf.json", document.to_string());
    sandbox.run_ok([&["import", "wperf.json", out], flags].concat());
    sandbox.show_json(out, &["--k", "0", "--lines", "--listing"])
}

/// A synthetic `--verbose --disassemble` document. Line 7 has 300 × `scale` samples, and one of its instructions 200 ×
/// `scale`.
fn build_document(scale: u64) -> Value {
    let instructions = ["ldr\tx8, [x8]", "subs\tx1, x1, #0x1  // =1", "b.ne\t0x140001000 <other+0x10>"];
    let code = (0x1000..).step_by(4).zip(instructions);
    let code: Vec<_> =
        code.map(|(address, text)| json!({"address": format!("{address:x}"), "instruction": text})).collect();
    json!({"sampling": {
        "pe_file": "job.exe", "sample_display_row": 50, "samples_generated": 500 * scale + 1, "samples_dropped": 1,
        "modules": [{"name": "job.exe", "address": IMAGE_BASE, "path": "C:\\bin\\job.exe"}],
        "events": [{
            "type": "cycle", "interval": INTERVAL,
            "samples": [
                {"symbol": "list::walk", "count": 350 * scale, "overhead": 70.0},
                {"symbol": "ns::hash:util.dll", "count": 150 * scale, "overhead": 30.0},
            ],
            "pcs": [{"address": IMAGE_BASE + 0x1004, "count": 200 * scale}],
            "annotate": [{"function_name": "list::walk", "source_code": [
                {"filename": "C:\\src\\job.cpp", "line_number": 7, "hits": 300 * scale, "instruction_address": "1004",
                 "disassembled_line": {"disassemble": code}},
                {"filename": "C:\\src\\job.cpp", "line_number": 9, "hits": 40 * scale},
            ]}],
        }],
    }})
}

#[test]
fn public_disassembly_has_instruction_counts_only_from_pcs() {
    let Some(path) = get_shared_path("wperf/disassembly-3.3.3.json") else { return };
    let sandbox = Sandbox::new();
    expect_success(sandbox.build_corewait_command(["import"]).arg(path).arg("out"));
    let report = sandbox.show_json("out", &["--k", "0", "--lines"]);
    assert_eq!((&report["unit"], &report["total"]), (&json!("events"), &json!(768 * INTERVAL)));
    assert_eq!(get_sample_count(&report, "functions", "name", "x_mul"), 477);
    assert_eq!(get_sample_count(&report, "lines", "line", 3593), 201);
    assert_eq!(get_sample_count(&report, "rows", "addr", "3e8d04"), 190);
    assert_eq!(
        report["lines"].as_array().unwrap().iter().map(|line| line["count"].as_u64().unwrap()).sum::<u64>(),
        624 * INTERVAL
    );
    assert!(find_caveat(&report, "lost").unwrap().contains("6 of 774 samples (0.8%)"));
}

#[test]
fn public_annotation_has_lines_of_either_event_and_no_rows() {
    let Some(path) = get_shared_path("wperf/two-events-3.5.0.json") else { return };
    let sandbox = Sandbox::new();
    fs::copy(path, sandbox.path("wperf.json")).unwrap();
    sandbox.run_ok(["import", "wperf.json", "loads"]);
    let loads = sandbox.show_json("loads", &["--lines"]);
    assert_eq!((&loads["total"], &loads["lines"][0]["count"]), (&json!(240u64 << 26), &json!(84u64 << 26)));
    assert!(find_caveat(&loads, "events").unwrap().contains("for st_spec, import again with `--event NAME`"));
    let text = sandbox.run_ok(["show", "loads"]);
    assert!(text.contains("longobject.c:3593") && text.contains("no sample has a known instruction"), "{text}");

    sandbox.run_ok(["import", "wperf.json", "stores", "--event", "st_spec"]);
    let stores = sandbox.show_json("stores", &["--lines"]);
    assert_eq!(get_sample_count(&stores, "functions", "name", "x_mul"), 235);
    assert_eq!(get_sample_count(&stores, "lines", "line", 3593), 94);
    assert_eq!([&loads["rows"], &stores["rows"]], [&json!([]); 2]);
    assert!(sandbox.run_failing(["diff", "loads", "stores"]).contains("ld_spec"));
    assert!(sandbox.run_failing(["merge", "both", "loads", "stores"]).contains("ld_spec"));
    assert!(sandbox.run_failing(["import", "wperf.json", "out", "--event", "cycle"]).contains("ld_spec, st_spec"));
}

#[test]
fn every_view_keeps_line_counts_apart_from_instructions() {
    let sandbox = Sandbox::new();
    let report = import_document(&sandbox, &build_document(1), "out", &[]);
    assert_eq!((&report["unit"], &report["total"]), (&json!("cycles"), &json!(500 * INTERVAL)));
    assert_eq!(["list::walk", "ns::hash"].map(|name| get_sample_count(&report, "functions", "name", name)), [350, 150]);
    assert_eq!([7, 9].map(|line| get_sample_count(&report, "lines", "line", line)), [300, 40]);
    let texts = ["ldr x8, [x8]", "subs x1, x1, #0x1", "b.ne 0x1000"];
    assert_eq!(texts.map(|text| get_sample_count(&report, "listing", "text", text)), [0, 200, 0]);
    assert!(find_caveat(&report, "no-addresses").unwrap().starts_with("60.0%"));

    let listing = sandbox.run_ok(["show", "out", "--listing"]);
    assert!(listing.lines().any(|line| line.contains("20.0%") && line.contains("in line 7")), "{listing}");
    sandbox.run_ok(["show", "out", "--html", "page.html"]);
    assert!(sandbox.read_file("page.html").contains("in line 9"));
    sandbox.run_ok(["export", "out", "out.folded"]);
    assert!(sandbox.read_file("out.folded").contains("list::walk 15000000\n"));
    assert!(sandbox.run_failing(["show", "out", "--tree"]).contains("which WindowsPerf does not record"));
    sandbox.run_ok(["merge", "merged", "out", "out"]);
    assert_eq!(get_sample_count(&sandbox.show_json("merged", &["--lines"]), "lines", "line", 7), 600);
}

#[test]
fn gates_judge_growth_but_not_causes_without_instructions() {
    let sandbox = Sandbox::new();
    import_document(&sandbox, &build_document(10), "old", &[]);
    import_document(&sandbox, &build_document(20), "new", &[]);
    let check_rule = |rule: &str, out: &str| {
        sandbox.write_file("budget.txt", rule);
        let mut command = sandbox.build_corewait_command(["budget", out, "budget.txt", "--baseline", "old"]);
        command.output().unwrap().status.code().unwrap()
    };
    assert_eq!(["old", "new"].map(|out| check_rule("hash self +50%", out)), [0, 1]);
    assert_eq!(check_rule("hash mem 10%", "old"), 2);
    assert!(sandbox.run_ok(["diff", "old", "new"]).contains("+100.0%"));
}

#[test]
fn unlisted_functions_stay_in_the_total() {
    let mut document = build_document(1);
    document["sampling"]["sample_display_row"] = 1.into();
    document["sampling"]["events"][0]["samples"].as_array_mut().unwrap().pop();
    let report = import_document(&Sandbox::new(), &document, "out", &[]);
    assert_eq!(report["total"], 500 * INTERVAL);
    assert!(find_caveat(&report, "unlisted").unwrap().starts_with("30.0%"));
}

#[test]
fn stall_events_get_roles_and_spe_samples_are_precise() {
    let mut document = build_document(1);
    let mut misses = document["sampling"]["events"][0].clone();
    misses["type"] = "l1d_cache_refill".into();
    document["sampling"]["events"].as_array_mut().unwrap().insert(0, misses);
    let sandbox = Sandbox::new();
    import_document(&sandbox, &document, "out", &[]);
    let row = &sandbox.show_json("out", &[])["rows"][0];
    assert_eq!((&row["text"], &row["cause"]), (&json!("ldr x8, [x8]"), &json!("mem")));

    import_document(&sandbox, &json!({"counting": {"core": {}}, "sampling": build_document(1)}), "spe", &[]);
    assert_eq!(get_sample_count(&sandbox.show_json("spe", &[]), "rows", "addr", "1004"), 200);
}

#[test]
fn powershell_encodings_and_standard_input_match() {
    let text = serde_json::to_string_pretty(&build_document(1)).unwrap().replace("job.cpp", "größe.cpp");
    let expected = import_bytes(text.as_bytes()).unwrap();
    let text = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n").replace("\\t", "\t"));
    let encode_utf16 = |to_bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(to_bytes).collect::<Vec<u8>>();
    let sandbox = Sandbox::new();
    for bytes in [text.clone().into_bytes(), encode_utf16(u16::to_le_bytes), encode_utf16(u16::to_be_bytes)] {
        let input = File::open(sandbox.write_file("wperf.json", bytes)).unwrap();
        expect_success(sandbox.build_corewait_command(["import", "-", "out"]).stdin(input));
        assert_eq!(Recording::load(&sandbox.path("out"), Default::default()).unwrap().samples, expected.samples);
    }
}

#[test]
fn truncated_and_foreign_json_gets_one_error() {
    let (sandbox, text) = (Sandbox::new(), build_document(1).to_string());
    for length in 1..text.len() {
        let error = import_bytes(&text.as_bytes()[..length]).unwrap_err();
        assert!(format!("{error:#}").contains("it is truncated"), "{length}: {error:#}");
    }
    for (content, expected) in [
        (r#"{"traceEvents": []}"#, "not the output of `wperf record --json`"),
        ("[1, 2]", "not the output of"),
        (r#"{"sampling": 0.5}"#, "not the output of"),
        (r#"{"core": {"cores": []}}"#, "`wperf stat`"),
        (r#"{"sampling": {"pe_file": "a.exe", "samples_generated": 9, "ld_spec": {}}}"#, "early WindowsPerf versions"),
        (r#"{"sampling": {"pe_file": "a.exe", "events": []}}"#, "has no samples"),
        ("{\n\"sampling\": nothing}", "not valid JSON: expected ident at line 2"),
        (&text.replace(":350", ":-350"), "invalid value: integer `-350`"),
        (&text.replace(":350", ":18446744073709551615"), "exceeds 64 bits"),
    ] {
        sandbox.write_file("wperf.json", content);
        let message = sandbox.run_failing(["import", "wperf.json", "out"]);
        assert!(message.contains("wperf.json") && message.contains(expected), "{message}");
    }
    assert!(!sandbox.path("out").exists());
}

proptest! {
    #![proptest_config(create_proptest_config(500))]

    #[test]
    fn mutated_document_keeps_its_total(mutations in generate_mutations(&[b"0", b"9", b"999999999999", b":", b"f"], false)) {
        let text = serde_json::to_string(&build_document(1)).unwrap();
        if let Ok(recording) = import_bytes(&mutations.apply(text.as_bytes())) {
            let profile = attribute_samples(&recording, None);
            prop_assert_eq!(profile.functions.iter().map(|function| function.total).sum::<u64>(), recording.runs[0].total);
        }
    }
}
