//! Agreement with gcov at -O0.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{read_fixture, read_lines, record_coverage};
use crate::support::{Sandbox, expect_success};

fn read_gcov_lines(sandbox: &Sandbox, compiler: &str, file_name: &str, arguments: &[&str]) -> BTreeMap<u64, bool> {
    expect_success(sandbox.build_command(compiler).args(["-O0", "--coverage", "-c", "-o", "counted.o", file_name]));
    expect_success(sandbox.build_command(compiler).args(["--coverage", "-o", "counted", "counted.o"]));
    expect_success(sandbox.build_command(sandbox.path("counted")).args(arguments));
    let json = expect_success(sandbox.build_command("gcov").args(["--json-format", "--stdout", "counted.gcda"]));
    let report: Value = serde_json::from_str(&json).unwrap();
    let file = report["files"].as_array().unwrap().iter().find(|file| file["file"] == file_name).unwrap();
    let mut lines = BTreeMap::new();
    for line in file["lines"].as_array().unwrap() {
        *lines.entry(line["line_number"].as_u64().unwrap()).or_default() |= line["count"] != 0;
    }
    lines
}

#[test]
fn unoptimized_build_agrees_with_gcov() {
    let cases: [(&str, &str, &[&str]); 2] = [
        ("gcc", "calculator.c", &["x=3", "y=(x + 4) * 2", "y / 0", "y - z"]),
        ("g++", "shapes.cpp", &["s4", "s-1", "s2"]),
    ];
    for (compiler, file_name, arguments) in cases {
        let (sandbox, source) = (Sandbox::new(), read_fixture(file_name));
        sandbox.write_file(file_name, &source);
        expect_success(sandbox.build_command(compiler).args(["-O0", "-g", "-o", "program", file_name]));
        record_coverage(&sandbox, "out", &[&["./program"], arguments].concat());
        let actual = read_lines(&sandbox, "out", file_name);
        let expected = read_gcov_lines(&sandbox, compiler, file_name, arguments);
        assert!(expected.values().filter(|&&is_covered| !is_covered).count() > 5);

        // A label has no instruction of its own, so only gcov lists it.
        let get_text = |line: u64| source.lines().nth(line as usize - 1).unwrap().trim();
        let lines: BTreeSet<u64> = actual.keys().chain(expected.keys()).copied().collect();
        let differences: Vec<_> = lines
            .iter()
            .map(|&line| (line, get_text(line), actual.get(&line), expected.get(&line)))
            .filter(|(_, text, actual, expected)| actual != expected && !(actual.is_none() && text.ends_with(':')))
            .collect();
        assert!(differences.len() * 50 <= lines.len(), "{file_name}, of {} lines: {differences:?}", lines.len());
    }
}
