//! `--phases` and `--phase`.

use corewait::attribution::{Cause, attribute_samples};
use corewait::recording::{Recording, TimeSlice};
use corewait::report::{Report, ReportOptions, split_timeline, summarize_phases};
use corewait::storage::LoadOptions;
use serde_json::{Value, json};

use super::synthetic::{NS_PER_MS, build_sample, build_three_function_recording, find_line, save_in_sandbox};
use crate::support::{Sandbox, get_project_path};

/// The three-function recording, with an `emit` phase between two slices of a `parse` phase.
fn build_phased_recording() -> Recording {
    let slice = |phase: &str, [wall, cpu, off_cpu]: [u64; 3], samples| TimeSlice {
        wall_ns: wall * NS_PER_MS,
        cpu_ns: cpu * NS_PER_MS,
        off_cpu_ns: off_cpu * NS_PER_MS,
        phase: phase.into(),
        samples,
    };
    let mut recording = build_three_function_recording();
    recording.timeline.slices = vec![
        slice("parse", [200, 600, 0], vec![build_sample(0x1000, 400), build_sample(0x1004, 200)]),
        slice("emit", [400, 100, 300], vec![build_sample(0x3000, 100)]),
        slice("parse", [300, 300, 0], vec![build_sample(0x2000, 300)]),
        slice("", [100, 0, 100], Vec::new()),
    ];
    recording
}

fn extract_phase_metrics(report: &Value, name: &str) -> [f64; 5] {
    let phase = report["phases"].as_array().unwrap().iter().find(|phase| phase["name"] == name);
    ["wall_s", "cpu_s", "avg_busy", "peak_busy", "off_cpu_s"].map(|field| phase.unwrap()[field].as_f64().unwrap())
}

#[test]
fn phases_aggregate_by_name() {
    let sandbox = save_in_sandbox(&build_phased_recording());
    let report = sandbox.show_json("out", &[]);
    assert_eq!(extract_phase_metrics(&report, "parse"), [0.5, 0.9, 1.8, 3.0, 0.0]);
    assert_eq!(extract_phase_metrics(&report, "emit"), [0.4, 0.1, 0.25, 0.25, 0.3]);
    assert_eq!(extract_phase_metrics(&report, "(no phase)"), [0.1, 0.0, 0.0, 0.0, 0.1]);
    assert_eq!(extract_phase_metrics(&report, "(whole run)"), [1.0, 1.0, 1.0, 3.0, 0.4]);
    let text = sandbox.run_ok(["show", "out", "--phases"]);
    let fields: Vec<&str> = find_line(&text, "(whole run)").split_whitespace().skip(2).take(5).collect();
    assert_eq!(fields, ["1.000", "1.000", "1.00", "3.00", "0.400"]);
}

#[test]
fn phase_and_fn_filters_combine() {
    let sandbox = save_in_sandbox(&build_phased_recording());
    let report = sandbox.show_json("out", &["--phase", "emit"]);
    assert_eq!((&report["total"], &report["functions"][0]["name"]), (&json!(100 * NS_PER_MS), &json!("emit")));
    assert!(sandbox.run_ok(["show", "out", "--phase", "emit"]).contains("only: phase emit"));
    let report = sandbox.show_json("out", &["--fn", "parse_word", "--k", "0"]);
    assert_eq!([0, 1].map(|phase| report["phases"][phase]["count"].as_u64()), [Some(300 * NS_PER_MS), Some(0)]);
    assert!(sandbox.run_failing(["show", "out", "--phase", "absent"]).contains("parse"));
}

#[test]
fn filtered_phase_is_not_called_whole_run() {
    let text = save_in_sandbox(&build_phased_recording()).run_ok(["show", "out", "--phase", "emit", "--phases"]);
    assert!(text.lines().last().unwrap().starts_with("emit") && !text.contains("whole run"), "{text}");
}

#[test]
fn timeline_has_causes_of_its_phases() {
    let recording = Recording::load(
        &get_project_path("fixtures/recordings/phases"),
        LoadOptions { include_timeline: true, ..LoadOptions::default() },
    )
    .unwrap();
    let profile = attribute_samples(&recording, None);
    let report = Report::new(&profile, ReportOptions::default()).unwrap();
    let (intervals, phases) = (split_timeline(&report, 100), summarize_phases(&report));
    assert!(phases.len() > 2);
    for phase in phases.iter().filter(|phase| !phase.name.starts_with('(')) {
        for cause in Cause::ALL {
            let sum: u64 = intervals
                .iter()
                .filter(|interval| interval.phase == phase.name)
                .map(|interval| interval.causes[cause])
                .sum();
            assert!(sum.abs_diff(phase.causes[cause]) <= phase.causes[cause] / 1000, "{} {cause:?}: {sum}", phase.name);
        }
    }
}

#[test]
fn many_phases_each_have_causes() {
    let mut recording = build_three_function_recording();
    let slice = |n: u64| TimeSlice {
        wall_ns: NS_PER_MS,
        phase: format!("step {n}"),
        samples: vec![build_sample(0x1000, 1)],
        ..TimeSlice::default()
    };
    recording.timeline.slices = (0..400).map(slice).collect();
    let report = save_in_sandbox(&recording).show_json("out", &[]);
    for phase in &report["phases"].as_array().unwrap()[..400] {
        let causes: f64 = phase["causes"].as_object().unwrap().values().map(|share| share.as_f64().unwrap()).sum();
        assert!(phase["count"] == NS_PER_MS && (causes - 1.0).abs() < 1e-3, "{phase}");
    }
}

#[test]
fn recorded_phases_separate_compute_and_sleep() {
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include <time.h>
        #include <unistd.h>
        static void mark_phase(const char *name) {
            struct timespec now;
            clock_gettime(CLOCK_REALTIME, &now);
            FILE *file = fopen(getenv("CW_PHASES"), "a");
            fprintf(file, "%ld.%09ld %s\n", now.tv_sec, now.tv_nsec, name);
            fclose(file);
        }
        int main(void) {
            mark_phase("compute");
            while (clock() < 500000) for (volatile int i = 0; i < 100000; i++) {}
            mark_phase("sleep");
            usleep(500000);
        }"#;
    let sandbox = Sandbox::new();
    sandbox.compile_c("job", source, &[]);
    sandbox.run_ok(["record", "out", "--", "./job"]);
    let report = sandbox.show_json("out", &[]);
    // System load increases the wall time, so the busy CPU count of `compute` has only an upper bound. Hypervisor steal
    // time counts as CPU time for perf events but not for `clock`, so the CPU time has only a lower bound.
    let [_, cpu, busy, ..] = extract_phase_metrics(&report, "compute");
    assert!(cpu > 0.45 && busy < 1.1, "{}", report["phases"]);
    let [_, _, busy, _, off_cpu] = extract_phase_metrics(&report, "sleep");
    assert!(busy < 0.1 && off_cpu > 0.4, "{}", report["phases"]);
}
