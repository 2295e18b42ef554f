//! Tests of the summary, filters, and JSON, CSV and HTML output.

use std::os::unix::fs::PermissionsExt;

use corewait::recording::{Caveat, CodeAddress, CompletionState, Library, Unit};
use serde_json::{Value, json};

use super::synthetic::{
    NS_PER_MS, add_stat_counts, build_recording, build_sample, build_three_function_recording, find_line, render_page,
    save_in_sandbox, set_frames,
};
use crate::support::{Sandbox, expect_failure, expect_success, get_project_path, sum_function_shares};

fn sum_field(list: &Value, field: &str) -> f64 {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_f64().unwrap()).sum()
}

#[test]
fn timer_samples_are_not_labeled_cycles() {
    let sandbox = save_in_sandbox(&build_three_function_recording());
    for view in ["--causes", "--listing", "--csv"] {
        assert!(!sandbox.run_ok(["show", "out", view]).contains("cyc"), "{view}");
    }
    let text = sandbox.run_ok(["show", "out"]);
    assert!(
        find_line(&text, "run:").starts_with("run: time 1.00s") && find_line(&text, "causes:").contains("inferred"),
        "{text}"
    );
    assert_eq!(sandbox.show_json("out", &[])["unit"], "ns");
}

#[test]
fn run_line_reports_wall_time_breakdown() {
    let counts = [("wall_us", 4_000_000), ("time_us", 4_000_000), ("kernel_us", 1_000_000), ("off_cpu_us", 2_400_000)];
    let text = save_in_sandbox(&add_stat_counts(build_three_function_recording(), &counts)).run_ok(["show", "out"]);
    assert!(find_line(&text, "run:").ends_with("wall 4.00s, kernel 10%, off-CPU 60%"), "{text}");
    assert!(!text.contains("energy:") && !text.contains("sol:"));
}

#[test]
fn empty_recording_reports_off_cpu_time() {
    let sandbox = save_in_sandbox(&add_stat_counts(build_recording(&[]), &[("wall_us", 1_000_000), ("time_us", 0)]));
    let message = sandbox.run_failing(["show", "out"]);
    assert!(message.contains("no samples") && message.contains("off-CPU 100%"), "{message}");
}

#[test]
fn counters_report_ipc_topdown_and_energy() {
    let counts = [("cycles", 2000), ("instructions", 3000), ("slots", 8000), ("fe", 800), ("be", 4000)];
    let mut recording = add_stat_counts(
        add_stat_counts(build_three_function_recording(), &counts),
        &[("energy_uj", 9_000_000), ("wall_us", 2_000_000)],
    );
    recording.metadata.unit = Unit::Cycles;
    let text = save_in_sandbox(&recording).run_ok(["show", "out"]);
    assert!(find_line(&text, "run:").contains("IPC 1.50, fe 10% be 50%"), "{text}");
    assert_eq!(find_line(&text, "energy:"), "energy: 9.00 J, 4.50 W");
}

#[test]
fn throughput_uses_selected_time() {
    let mut cycles = add_stat_counts(build_three_function_recording(), &[("time_us", 2_000_000)]);
    cycles.metadata.unit = Unit::Cycles;
    let mut merged = build_three_function_recording();
    merged.merge_recording(build_three_function_recording()).unwrap();
    for (recording, bytes, expected) in [
        (build_three_function_recording(), "2e9", "sol: 20.00 GB/s, 50.0% of 40 GB/s"),
        (build_three_function_recording(), "1GiB", "sol: 10.74 GB/s, 26.8% of 40 GB/s"),
        (merged, "2 GB", "sol: 20.00 GB/s, 50.0% of 40 GB/s"),
        (cycles, "2000000000", "sol: 10.00 GB/s, 25.0% of 40 GB/s"),
    ] {
        let text = save_in_sandbox(&recording).run_ok(["show", "out", "--fn", "emit", "--bytes", bytes, "--bw", "40"]);
        assert_eq!(find_line(&text, "sol:"), expected);
    }
    for flags in [["--bytes", "0"], ["--bytes", "nan"], ["--bytes", "3 furlongs"], ["--bw", "40"]] {
        assert!(Sandbox::new().run_failing([&["show", "out"][..], &flags].concat()).contains("--bytes"));
    }
}

#[test]
fn json_top_limits_only_rows() {
    let mut recording = build_three_function_recording();
    recording.libraries.push(Library { name: "[kernel]".into(), ..Library::default() });
    recording.samples.push((CodeAddress { library: 1, address: 0 }, build_sample(0, 1000).1));
    let sandbox = save_in_sandbox(&recording);
    let report = sandbox.show_json("out", &[]);
    assert_eq!((&report["total"], sum_function_shares(&report, "[kernel]")), (&json!(2000 * NS_PER_MS), 0.5));
    assert_eq!(sum_field(&report["rows"], "count"), (1000 * NS_PER_MS) as f64);
    let causes: f64 = report["causes"].as_object().unwrap().values().map(|share| share.as_f64().unwrap()).sum();
    assert!((causes - 1.0).abs() < 1e-9 && report["causes"]["kernel"] == 0.5);
    for field in ["dso", "function", "addr", "count", "share", "cause", "confidence", "why", "text", "file", "line"] {
        assert!(report["rows"][0].get(field).is_some(), "{field}");
    }

    let truncated: Value =
        serde_json::from_str(&sandbox.run_ok(["show", "out", "--json", "--top", "1", "--k", "0"])).unwrap();
    assert_eq!((truncated["rows"].as_array().unwrap().len(), truncated["functions"].as_array().unwrap().len()), (1, 4));
    assert_eq!((&truncated["rows"][0]["addr"], &truncated["rows"][0]["share"]), (&json!("1000"), &json!(0.2)));
}

#[test]
fn fn_aggregates_matches_and_suggests_nearest_name() {
    let sandbox = save_in_sandbox(&build_three_function_recording());
    let report = sandbox.show_json("out", &["--fn", "parse", "--k", "0"]);
    assert_eq!(report["total"], 900 * NS_PER_MS);
    assert!((sum_field(&report["functions"], "share") - 1.0).abs() < 1e-9);
    assert!(sandbox.run_failing(["show", "out", "--fn", "Prase_word"]).contains("the nearest is 'parse_word'"));
}

#[test]
fn fn_matches_inlined_functions_at_any_depth() {
    let mut recording = build_three_function_recording();
    set_frames(&mut recording, 0, &[("parse_line", "a.c", 1)]);
    set_frames(&mut recording, 1, &[("parse_line", "a.c", 2), ("skip_blanks", "a.h", 7), ("is_blank", "a.h", 3)]);
    let sandbox = save_in_sandbox(&recording);
    for name in ["skip_blanks", "is_blank"] {
        let report = sandbox.show_json("out", &["--fn", name, "--k", "0"]);
        let row = &report["rows"][0];
        assert_eq!((&report["total"], &row["file"], &row["line"]), (&json!(200 * NS_PER_MS), &json!("a.h"), &json!(3)));
        assert_eq!(row["frames"].as_array().unwrap().len(), 3);
    }
    assert!(sandbox.run_failing(["show", "out", "--fn", "skip_blancs", "--k", "0"]).contains("'skip_blanks'"));
}

#[test]
fn all_formats_include_state_and_caveats() {
    let mut recording = build_three_function_recording();
    recording.metadata.state = CompletionState::Failed(139);
    recording.caveats.push(Caveat::new("lost", "12 samples were lost"));
    let sandbox = save_in_sandbox(&recording);
    let mut reports = vec![render_page(&sandbox)];
    reports.extend(
        ["--lines", "--listing", "--phases", "--causes", "--json"].map(|view| sandbox.run_ok(["show", "out", view])),
    );
    reports.push(
        String::from_utf8(sandbox.build_corewait_command(["show", "out", "--csv"]).output().unwrap().stderr).unwrap(),
    );
    for report in reports {
        assert!(report.contains("139") && report.contains("12 samples were lost"), "{report}");
    }
}

#[test]
fn spin_wait_adds_caveat() {
    let spin_caveat = |name, code: &[(&str, u64)]| {
        let report = save_in_sandbox(&build_recording(&[("work", &[("add rax, 0x1", 100)]), (name, code)]))
            .show_json("out", &[]);
        report["caveats"].as_array().unwrap().iter().find(|caveat| caveat["kind"] == "spin").map(Value::to_string)
    };
    let spin_loop = [("pause", 0), ("cmp dword ptr [rdi], 0x0", 290), ("je 0x2000", 10)];
    assert!(spin_caveat("worker", &spin_loop).unwrap().contains("75%"));
    let skidded_spin_loop = [("pause", 0), ("add rax, 0x1", 300), ("cmp rax, rdx", 0), ("jne 0x2000", 0)];
    assert!(spin_caveat("worker", &skidded_spin_loop).unwrap().contains("75%"));
    assert!(spin_caveat("blas_thread_server", &[("rdtsc", 100)]).unwrap().contains("OPENBLAS_NUM_THREADS"));
    let unsampled_spin_loop = [("add rbx, 0x1", 300), ("ret", 0), ("pause", 0), ("jmp 0x2000", 0)];
    assert_eq!(spin_caveat("lock", &unsampled_spin_loop), None);
}

#[test]
fn record_without_arguments_gives_example() {
    assert!(Sandbox::new().run_failing(["record"]).contains("corewait record out -- ./program"));
}

#[test]
fn csv_escapes_formulas() {
    let names = ["=1+1", "+a", "-a", "@a", "a,\"b\""];
    let sandbox = save_in_sandbox(&build_recording(&names.map(|name| (name, &[("add rax, 0x1", 10)][..]))));
    let text = sandbox.run_ok(["show", "out", "--csv"]);
    let cells: Vec<String> =
        csv::Reader::from_reader(text.as_bytes()).records().map(|row| row.unwrap()[1].into()).collect();
    assert_eq!(cells, ["'=1+1", "'+a", "'-a", "'@a", "a,\"b\""]);
    assert!(sandbox.run_failing(["show", "out", "--csv", "--lines", "--phases"]).contains("one table"));
}

#[test]
fn html_escapes_markup() {
    let (sandbox, names) = (Sandbox::new(), get_project_path("fixtures/recordings/names"));
    expect_success(sandbox.build_corewait_command(["show", "--html", "show.html"]).arg(&names));
    expect_success(sandbox.build_corewait_command(["diff", "--html", "diff.html"]).args([&names, &names]));
    for page in ["show.html", "diff.html"].map(|name| sandbox.read_file(name)) {
        assert!(page.contains("alert(1)") && !page.contains("<img") && !page.contains("<!--"));
        assert_eq!(page.matches("</script>").count(), 2);
    }
}

#[test]
fn html_is_under_five_megabytes() {
    let names: Vec<String> = (0..5000).map(|n| format!("f{n}_{}", "<T>".repeat(40))).collect();
    let code = [("vfmadd231ps ymm0, ymm1, ymmword ptr [rdi + 4*rax + 0x100]", 1); 12];
    let functions: Vec<(&str, &[(&str, u64)])> = names.iter().map(|name| (&**name, &code[..])).collect();
    let page = render_page(&save_in_sandbox(&build_recording(&functions)));
    assert!(page.len() < 5_000_000 && page.contains("f0_") && !page.contains("f4999_"), "{}", page.len());
}

#[test]
fn gui_opens_owner_only_file() {
    let sandbox = save_in_sandbox(&build_three_function_recording());
    let gui = |browser| {
        let mut command = sandbox.build_corewait_command(["show", "out", "--gui"]);
        command.env("TMPDIR", sandbox.path("")).env("BROWSER", browser);
        command
    };
    let stderr = String::from_utf8(gui("true").output().unwrap().stderr).unwrap();
    let path = stderr.trim().strip_prefix("opened ").unwrap();
    assert!(sandbox.read_file(path).contains("parse_line"));
    assert_eq!(std::fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    assert!(expect_failure(&mut gui("./absent")).contains(".html yourself"));
}
