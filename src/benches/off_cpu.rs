//! Measures kernel time and waits against the times that the fixtures print, and the cost of many context switches.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::measure::{Bench, MEGABYTES, PERCENT, SECONDS, compute_median, print_row};

const ROUNDS: usize = 5;

/// As root, corewait samples the kernel directly. Run this as another user to measure its estimate.
pub fn measure_kernel_time(bench: &Bench) -> Result<()> {
    compile_fixture(bench, "kernel_time")?;
    let get_seconds = |report: &Value, name: &str| {
        sum_field(&report["functions"], "inclusive_share", |entry| entry["name"] == name)
            * report["total"].as_f64().unwrap_or(0.0)
            / 1e9
    };
    for functions in ["touch_pages unmap_pages", "make_short_calls", "make_long_calls"] {
        compare_seconds(bench, &format!("2 compute {functions}"), get_seconds, "")?;
    }
    Ok(())
}

pub fn measure_waits(bench: &Bench) -> Result<()> {
    compile_fixture(bench, "waits")?;
    let get_seconds =
        |report: &Value, name: &str| sum_field(&report["waits"], "seconds", |wait| wait["function"] == name);
    for arguments in ["mixed 200 64", "lock 100 64"] {
        compare_seconds(bench, arguments, get_seconds, "within 10%")?;
    }
    let job = ["./job", "ping-pong", "200000", "2000"];
    let recorder = bench.create_corewait_command(&[&["record", "out", "--"], &job[..]].concat());
    let [recorded, plain] = bench.measure_interleaved(ROUNDS, [recorder, bench.create_command(job[0], &job[1..])])?;
    print_row("400,000 waits, 2,000 idle threads; unprofiled", SECONDS, recorded.seconds, Some(plain.seconds), "");
    print_row("peak memory", MEGABYTES, recorded.peak_bytes, None, "");
    Ok(())
}

fn compile_fixture(bench: &Bench, name: &str) -> Result<()> {
    let source = format!("{}/fixtures/{name}.c", env!("CARGO_MANIFEST_DIR"));
    bench.measure_command(&mut bench.create_command("cc", &["-O2", "-g", "-pthread", "-o", "job", &source])).map(drop)
}

fn sum_field(list: &Value, field: &str, predicate: impl Fn(&Value) -> bool) -> f64 {
    list.as_array()
        .into_iter()
        .flatten()
        .filter(|entry| predicate(entry))
        .filter_map(|entry| entry[field].as_f64())
        .sum()
}

/// Prints the median error of `get_seconds` for each function that the job reports.
fn compare_seconds(
    bench: &Bench,
    arguments: &str,
    get_seconds: impl Fn(&Value, &str) -> f64,
    target: &str,
) -> Result<()> {
    let mut errors: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for _ in 0..bench.limit_rounds(ROUNDS) {
        let output = bench.capture_stdout(
            bench.create_corewait_command(&["record", "out", "--", "./job"]).args(arguments.split(' ')),
        )?;
        let report = serde_json::from_str(
            &bench.capture_stdout(&mut bench.create_corewait_command(&["show", "out", "--json"]))?,
        )?;
        for line in output.lines() {
            let (name, seconds) = line.split_once(' ').context("the job printed a line that is not `NAME SECONDS`")?;
            errors.entry(name.into()).or_default().push(get_seconds(&report, name) / seconds.parse::<f64>()? - 1.0);
        }
    }
    for (name, errors) in errors {
        print_row(&format!("error of {name}"), PERCENT, compute_median(errors.into_iter()), None, target);
    }
    Ok(())
}
