//! Measures how fast traces run, and how much of a large program's time they give evidence for.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::measure::{Bench, Formatter, SHARE, compute_median, print_row};
use crate::trace_speed::trace_command;
use crate::workloads::{self, compile_c};

const MILLIONS: Formatter = |count| format!("{:.2} M/s", count / 1e6);

/// A hash of bytes if `argv[1]` starts with `h`, and otherwise a floating-point filter. Their data fits L1.
const LOOPS_SOURCE: &str = r#"
#include <stdlib.h>
static unsigned char bytes[16384];
static float values[4096];
int main(int argc, char **argv) {
    for (int i = 0; i < 16384; i++) values[i / 4] = bytes[i] = rand();
    unsigned long hash = 0;
    for (int round = 0; round < 80000; round++) {
        if (*argv[1] == 'h') for (int i = 0; i < 16384; i++) hash = (hash ^ bytes[i]) * 0x100000001b3;
        else for (int i = 0; i < 4 * 4096; i++) values[i & 4095] = values[(i + 9) & 4095] * 0.5f + 1;
    }
    return hash + values[0] == 1;
}
"#;

pub fn measure_trace_speed(bench: &Bench) -> Result<()> {
    compile_c(bench, "loops", LOOPS_SOURCE)?;
    let workloads = [
        ("an integer loop", vec!["./loops".into(), "hash".into()]),
        ("a floating-point loop", vec!["./loops".into(), "filter".into()]),
        ("C", workloads::prepare_c(bench)?),
        ("Python", workloads::prepare_python(bench)?),
        ("Node", workloads::prepare_node(bench)?),
        ("rustc", workloads::prepare_rustc(bench)?),
    ];
    for (name, workload) in workloads {
        let run_round = |_| trace_command(bench.create_command(&workload[0], &[]).args(&workload[1..]));
        let rounds = (0..bench.limit_rounds(3)).map(run_round).collect::<Result<Vec<_>>>()?;
        let compute_rate = |simulation_factor: u64| {
            compute_median(rounds.iter().map(|round| {
                1e9 * round.step_count as f64 / (round.emulation_ns + simulation_factor * round.simulation_ns) as f64
            }))
        };
        print_row(&format!("instructions emulated and modelled: {name}"), MILLIONS, compute_rate(1), None, "");
        print_row("  emulated alone", MILLIONS, compute_rate(0), None, "");
    }
    Ok(())
}

pub fn measure_confidence(bench: &Bench) -> Result<()> {
    for (name, workload) in [("rustc", workloads::prepare_rustc(bench)?), ("Python", workloads::prepare_python(bench)?)]
    {
        let run_round = |_| {
            bench.measure_command(bench.create_corewait_command(&["record", "out", "--"]).args(&workload))?;
            let json = bench.capture_stdout(&mut bench.create_corewait_command(&[
                "show",
                "out",
                "--json",
                "--top=1000000",
            ]))?;
            let report: Value = serde_json::from_str(&json)?;
            let rows = report["rows"].as_array().context("the report has no rows")?;
            let confident_rows = rows.iter().filter(|row| row["confidence"] != "low");
            let confident_share: f64 = confident_rows.filter_map(|row| row["share"].as_f64()).sum();
            Ok([confident_share, report["causes"]["unknown"].as_f64().context("the report has no unknown share")?])
        };
        let rounds = (0..bench.limit_rounds(5)).map(run_round).collect::<Result<Vec<_>>>()?;
        let [confident, unknown] = [0, 1].map(|index| compute_median(rounds.iter().map(|round| round[index])));
        let target = if name == "rustc" { "70%" } else { "" };
        print_row(&format!("time in medium or high rows: {name}"), SHARE, confident, None, target);
        print_row("  unknown", SHARE, unknown, None, "20%");
    }
    Ok(())
}
