//! Core parameters. A loaded machine may leave the defaults in place, so no test requires a measured value.

use std::fs;

use serde_json::Value;

use crate::support::{COREWAIT, Sandbox, expect_success};

fn assert_plausible_parameters(doctor_json: &str) {
    let parameters = &serde_json::from_str::<Value>(doctor_json).unwrap()["parameters"];
    assert!((0.4..=7.0).contains(&parameters["cycles_per_ns"].as_f64().unwrap()), "{parameters}");
    assert!(parameters["l1d.size"].as_u64().unwrap() < parameters["l2.size"].as_u64().unwrap(), "{parameters}");
}

#[test]
fn doctor_shows_parameters() {
    let sandbox = Sandbox::new();
    assert_plausible_parameters(&sandbox.run_ok(["doctor", "--json"]));
    let text = sandbox.run_ok(["doctor"]);
    assert!(["core:", "caches:", "stalls:", "mispredict"].iter().all(|label| text.contains(label)), "{text}");
}

#[test]
fn unusable_cache_directory_is_not_an_error() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.build_corewait_command(["doctor", "--json"]);
    assert_plausible_parameters(&expect_success(command.env("XDG_CACHE_HOME", sandbox.write_file("file", ""))));
}

#[test]
fn attaching_does_not_calibrate() {
    let sandbox = Sandbox::new();
    let mut child = sandbox.build_command(COREWAIT).args(["probe", "busy", "--milliseconds", "60000"]).spawn().unwrap();
    let output = sandbox
        .build_corewait_command(["record", "out", "--timeout", "1", "--pid"])
        .arg(child.id().to_string())
        .output();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    assert!(sandbox.read_file("out/meta.txt").contains("parameter.calibrated\t0\n"));
}

#[test]
fn implausible_saved_parameter_is_rejected() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(["record", "out", "--", COREWAIT, "probe", "busy", "--milliseconds", "50"]);
    fs::remove_file(sandbox.path("out/contents.tsv")).unwrap();
    let metadata = sandbox.read_file("out/meta.txt");
    assert!(metadata.contains("parameter.l2.size\t"), "{metadata}");
    sandbox.write_file("out/meta.txt", metadata + "parameter.l2.size\t0\n");
    let message = sandbox.run_failing(["show", "out"]);
    assert!(message.contains("meta.txt") && message.contains("l2.size must be"), "{message}");
}
