//! Measures the false positive and detection rates of `compare` on a 100 ms program.

use anyhow::Result;
use serde_json::Value;

use crate::measure::{Bench, SECONDS, compute_median, print_row};
use crate::workloads::compile_c;

const TRIAL_COUNT: usize = 20;

/// Counts the steps of Collatz's sequence for the numbers below `argv[1]`, modulo 1000 so that work is linear.
const COLLATZ_SOURCE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    long steps = 0;
    for (long start = atol(argv[1]); start--;)
        for (long n = start % 1000 + 1; n > 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    printf("%ld\n", steps);
}
"#;

pub fn measure_error_rates(bench: &Bench) -> Result<()> {
    compile_c(bench, "collatz", COLLATZ_SOURCE)?;
    let [calibration] = bench.measure_interleaved(5, [bench.create_command("./collatz", &["1000000"])])?;
    let command = |work_factor: f64| format!("./collatz {:.0}", work_factor * 1e6 * 0.1 / calibration.seconds);
    let cases = [
        ("false alarms on equal commands", 1.0, &["faster", "slower"][..], "at most 1"),
        ("10% more work caught", 1.1, &["slower"], "at least 19"),
    ];
    for (label, work_factor, verdicts, target) in cases {
        let (mut match_count, mut listing_count, mut seconds) = (0, 0, Vec::new());
        for _ in 0..TRIAL_COUNT {
            seconds.push(
                bench
                    .measure_command(&mut bench.create_corewait_command(&[
                        "compare",
                        "out",
                        &command(1.0),
                        &command(work_factor),
                        "--json",
                    ]))?
                    .seconds,
            );
            let report: Value = serde_json::from_str(&bench.read_stdout()?)?;
            match_count += u32::from(verdicts.iter().any(|verdict| report["verdict"] == *verdict));
            listing_count += u32::from(report["rows_changed"] != 0);
        }
        print_row(label, |match_count| format!("{match_count} in {TRIAL_COUNT}"), match_count.into(), None, target);
        let row_target = if work_factor == 1.0 { "at most 1" } else { "" };
        print_row("  rows listed", |count| format!("{count} in {TRIAL_COUNT}"), listing_count.into(), None, row_target);
        print_row("  time to a verdict", SECONDS, compute_median(seconds.into_iter()), None, "");
    }
    Ok(())
}
