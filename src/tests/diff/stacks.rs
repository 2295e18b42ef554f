//! Inclusive costs in `diff`.

use serde_json::{Value, json};

use super::synthetic::{capture_output, run_diff, write_kernel_recording, write_stack_recording};
use crate::support::Sandbox;

/// `memcpy` grows under `score`, and not under `load`.
fn create_copy_regression() -> Sandbox {
    let sandbox = Sandbox::new();
    for (directory, copy_samples) in [("a", 200), ("b", 6000)] {
        let stacks = [("main;score", 2000), ("main;score;std::copy;memcpy", copy_samples), ("main;load;memcpy", 3000)];
        write_stack_recording(&sandbox, directory, &stacks);
    }
    sandbox
}

fn find_inclusive<'r>(report: &'r Value, name: &str) -> &'r Value {
    report["inclusive"].as_array().unwrap().iter().find(|function| function["name"] == name).unwrap()
}

#[test]
fn change_is_traced_to_its_caller() {
    let sandbox = create_copy_regression();
    let report = run_diff(&sandbox, &[]);
    let [score, load, memcpy] = ["score", "load", "memcpy"].map(|name| find_inclusive(&report, name));
    assert_eq!(
        [&score["count_a"], &score["count_b"], &score["changed"]],
        [&json!(2_200_000), &json!(8_000_000), &json!(true)]
    );
    assert_eq!((&load["changed"], &memcpy["through"]), (&json!(false), &json!("score")));
    assert_eq!(memcpy["callers"][0], json!({"name": "std::copy", "count_a": 200_000, "count_b": 6_000_000}));

    let list_totals = |flags: &[&str]| {
        let text = sandbox.run_ok([&["diff", "a", "b"], flags].concat());
        let totals = text.lines().filter(|line| line.starts_with("total "));
        let mut names: Vec<String> =
            totals.map(|line| line.split_whitespace().skip(5).collect::<Vec<_>>().join(" ")).collect();
        names.sort();
        names
    };
    assert_eq!(list_totals(&[]), ["memcpy score", "score main"]);
    assert_eq!(list_totals(&["--inclusive"]), ["main", "memcpy score", "score main", "std::copy score"]);
    let csv = sandbox.run_ok(["diff", "a", "b", "--inclusive", "--csv"]);
    assert!(csv.contains("\nmemcpy,3200000,9000000,score,true\n"), "{csv}");
}

#[test]
fn fn_verdict_includes_callees() {
    let sandbox = create_copy_regression();
    for (name, status) in [("score", 1), ("main", 1), ("load", 0)] {
        let command = ["diff", "a", "b", "--fn", name, "--fail-over", "20"];
        let (actual_status, text) = capture_output(&mut sandbox.build_corewait_command(command));
        assert_eq!(actual_status, status, "{name}: {text}");
    }
    assert_eq!(run_diff(&sandbox, &["--fn", "score"])["measure"], "inclusive");
}

#[test]
fn clones_and_renamed_instances_are_one_function() {
    let sandbox = Sandbox::new();
    write_stack_recording(&sandbox, "a", &[("main;sort<less>;work", 1000)]);
    write_stack_recording(&sandbox, "b", &[("main;sort<by_key>;work;work.part.0", 3000)]);
    let report = run_diff(&sandbox, &[]);
    for name in ["sort<by_key>", "work"] {
        let functions = report["inclusive"].as_array().unwrap();
        let function = functions.iter().find(|function| function["name"].as_str().unwrap().starts_with(name)).unwrap();
        assert_eq!([&function["count_a"], &function["count_b"]], [1_000_000, 3_000_000], "{report}");
    }
}

#[test]
fn inclusive_view_requires_stacks() {
    let sandbox = create_copy_regression();
    write_kernel_recording(&sandbox, "a", 1000);
    assert!(sandbox.run_failing(["diff", "a", "b", "--inclusive"]).contains("needs call stacks"));
    assert_eq!(run_diff(&sandbox, &[])["inclusive"], Value::Null);
}
