//! `record --coverage` on real programs.

mod gcov;
mod processes;
mod reports;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Sandbox, get_project_path};

fn read_fixture(name: &str) -> String {
    std::fs::read_to_string(get_project_path("fixtures/coverage").join(name)).unwrap()
}

/// Records `command` in `out`, and returns the program's output.
fn record_coverage(sandbox: &Sandbox, out: &str, command: &[&str]) -> String {
    sandbox.run_ok([&["record", out, "--coverage", "--"], command].concat())
}

/// Whether each executable line of the source file `file_name` ran, in the recording `out`.
fn read_lines(sandbox: &Sandbox, out: &str, file_name: &str) -> BTreeMap<u64, bool> {
    let report = sandbox.show_json(out, &["--coverage"]);
    let has_name = |file: &&Value| file["file"].as_str().unwrap().ends_with(&format!("/{file_name}"));
    let file = report["coverage"]["files"].as_array().unwrap().iter().find(has_name).expect(file_name);
    let list_lines = |key: &'static str| {
        file[key].as_array().unwrap().iter().map(move |line| (line.as_u64().unwrap(), key == "covered"))
    };
    list_lines("covered").chain(list_lines("missed")).collect()
}
