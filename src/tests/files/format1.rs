//! Format 1 compatibility. Commit 148d99c wrote the recordings in `fixtures/format1`, and `expected.json` holds the
//! values that it reported for them. Cause shares are not compared, because they depend on the model.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Sandbox, get_project_path};

const FIXTURE_NAMES: [&str; 4] = ["timer", "ptrace", "merged", "imported"];
/// `phase`, `library` and `address` identify a row of `evidence.tsv`.
const KEY_COLUMN_COUNT: usize = 3;
const TOLERANCE_SECONDS: f64 = 1e-6;

fn get_fixture_path(name: &str) -> PathBuf {
    get_project_path("fixtures/format1").join(name)
}

/// Sums the `count` of the objects in `items`, grouped by their `key_fields` joined with `:`.
fn sum_counts(items: &Value, key_fields: &[&str]) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for item in items.as_array().unwrap() {
        let format_field = |field: &&str| item[field].as_str().map_or_else(|| item[field].to_string(), str::to_owned);
        let key = key_fields.iter().map(format_field).collect::<Vec<_>>().join(":");
        *sums.entry(key).or_default() += item["count"].as_u64().unwrap();
    }
    sums
}

/// Asserts that `show` reports the expected values of fixture `name` for the recording in `directory`.
fn assert_report_matches(sandbox: &Sandbox, directory: &Path, name: &str) {
    let all_expected: Value = serde_json::from_slice(&fs::read(get_fixture_path("expected.json")).unwrap()).unwrap();
    let expected = &all_expected[name];
    // `--k 0` disables skid correction, so rows and lines hold the sampled counts.
    let raw = sandbox.show_json(directory, &["--k", "0", "--lines"]);
    let actual = json!({
        "unit": raw["unit"],
        "total": raw["total"],
        "runs": raw["run"]["runs"],
        "samples": raw["run"]["samples"],
        "functions": sum_counts(&raw["functions"], &["name"]),
        "rows": sum_counts(&raw["rows"], &["function", "addr"]),
        "lines": sum_counts(&raw["lines"], &["file", "line"]),
        "phases": sum_counts(&raw["phases"], &["name"]),
    });
    for (field, value) in actual.as_object().unwrap() {
        assert_eq!(value, &expected[field], "{name}: {field}");
    }
    for phase in raw["phases"].as_array().unwrap() {
        for field in ["wall_s", "cpu_s"] {
            let expected_seconds =
                expected[format!("phase_{field}")][phase["name"].as_str().unwrap()].as_f64().unwrap();
            let difference = phase[field].as_f64().unwrap_or(0.0) - expected_seconds;
            assert!(difference.abs() < TOLERANCE_SECONDS, "{name}: expected {field} {expected_seconds} in {phase}");
        }
    }

    let corrected = sandbox.show_json(directory, &[]);
    let [raw_sum, corrected_sum] =
        [&raw, &corrected].map(|report| sum_counts(&report["rows"], &[]).into_values().sum::<u64>());
    assert_eq!(corrected["total"], expected["total"], "{name}: total after skid correction");
    assert_eq!(corrected_sum, raw_sum, "{name}: sum of rows after skid correction");
}

/// Reads `evidence.tsv` in `directory`, as a map from (row key, column name) to value.
fn read_evidence(directory: &Path) -> BTreeMap<(String, String), String> {
    let text = fs::read_to_string(directory.join("evidence.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split('\t').collect()).collect();
    let mut cells = BTreeMap::new();
    for row in &rows[1..] {
        for (column, value) in rows[0].iter().zip(row).skip(KEY_COLUMN_COUNT) {
            cells.insert((row[..KEY_COLUMN_COUNT].join(" "), column.to_string()), value.to_string());
        }
    }
    cells
}

/// Loads and saves the recording in `directory`, and returns the path of the copy.
fn resave_recording(sandbox: &Sandbox, directory: &Path) -> PathBuf {
    sandbox.run_ok([OsStr::new("merge"), OsStr::new("resaved"), directory.as_os_str()]);
    sandbox.path("resaved")
}

/// Asserts that a load and save preserves each evidence value under its column name. New columns are allowed.
fn assert_evidence_round_trips(sandbox: &Sandbox, directory: &Path) {
    let (expected, actual) = (read_evidence(directory), read_evidence(&resave_recording(sandbox, directory)));
    assert!(!expected.is_empty(), "{} has no evidence", directory.display());
    for (cell, value) in &expected {
        assert_eq!(actual.get(cell), Some(value), "{}: {cell:?}", directory.display());
    }
}

#[test]
fn reports_match_expected_values() {
    let sandbox = Sandbox::new();
    for name in FIXTURE_NAMES {
        assert_report_matches(&sandbox, &get_fixture_path(name), name);
    }
}

#[test]
fn reports_match_after_load_and_save() {
    let sandbox = Sandbox::new();
    for name in FIXTURE_NAMES {
        assert_report_matches(&sandbox, &resave_recording(&sandbox, &get_fixture_path(name)), name);
    }
}

#[test]
fn evidence_survives_load_and_save() {
    let sandbox = Sandbox::new();
    for name in ["timer", "ptrace", "merged"] {
        assert_evidence_round_trips(&sandbox, &get_fixture_path(name));
    }
}

/// A column that the reader drops reads as zero, which a fixture cannot detect if the column is all zeroes, as
/// `shared` is. This gives every column a distinct nonzero value.
#[test]
fn every_evidence_column_is_read() {
    let sandbox = Sandbox::new();
    for entry in fs::read_dir(get_fixture_path("timer")).unwrap().map(Result::unwrap) {
        sandbox.write_file(Path::new("edited").join(entry.file_name()), fs::read(entry.path()).unwrap());
    }
    fs::remove_file(sandbox.path("edited/contents.tsv")).unwrap();
    let original = sandbox.read_file("edited/evidence.tsv");
    let header = original.lines().next().unwrap();
    let row_key = original.lines().last().unwrap().split('\t').take(KEY_COLUMN_COUNT).map(str::to_owned);
    let values = (KEY_COLUMN_COUNT..header.split('\t').count()).rev().map(|value| value.to_string());
    let row = row_key.chain(values).collect::<Vec<_>>().join("\t");
    sandbox.write_file("edited/evidence.tsv", format!("{header}\n{row}\n"));
    assert_evidence_round_trips(&sandbox, &sandbox.path("edited"));
}
