//! Measures the throughput and peak memory of `import` on a synthetic perf.data.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::measure::{Bench, MEGABYTES, RandomGenerator, print_row, print_usage};

const ADDRESS_COUNT: u64 = 20_000;
const BASE_ADDRESS: u64 = 0x40_0000;
/// The process and thread id, as one word.
const PID_TID: u64 = 100 << 32 | 100;
const PERIOD: u64 = 1000;
/// Samples between two marks of a finished round.
const SAMPLES_PER_ROUND: u64 = 10_000;

pub fn measure_throughput(bench: &Bench) -> Result<()> {
    let has_perf = bench.measure_command(&mut bench.create_perf_command(&["version"])).is_ok();
    for millions in [1, 10] {
        let samples = millions * 1_000_000;
        bench.write_file("perf.data", |file| write_perf_data(file, samples))?;
        let import = bench.create_corewait_command(&["import", "perf.data", "out"]);
        let (corewait_value, perf) = if has_perf {
            let [corewait_value, perf] = bench
                .measure_interleaved(3, [import, bench.create_perf_command(&["report", "--stdio", "--sort", "dso"])])?;
            (corewait_value, Some(perf))
        } else {
            (bench.measure_interleaved(3, [import])?[0], None)
        };
        let report: Value = serde_json::from_str(
            &bench.capture_stdout(&mut bench.create_corewait_command(&["show", "out", "--json"]))?,
        )?;
        ensure!(report["total"] == samples * PERIOD, "import's total is {}", report["total"]);
        let label = format!("import of {millions}M samples, against perf report");
        let rate = |seconds| millions as f64 / seconds;
        print_row(
            &label,
            |rate| format!("{rate:.1} M/s"),
            rate(corewait_value.seconds),
            perf.map(|perf| rate(perf.seconds)),
            "3 M/s",
        );
        print_row("  peak memory", MEGABYTES, corewait_value.peak_bytes, perf.map(|perf| perf.peak_bytes), "");
        if let Some(released) = bench.create_released_command(&["import", "perf.data", "released"]) {
            let [released] = bench.measure_interleaved(3, [released])?;
            print_usage("the same, against 0.1.0", corewait_value, Some(released), ["1x"; 2]);
        }
    }
    Ok(())
}

/// The layout is that of Linux's tools/perf/Documentation/perf.data-file-format.txt: one event, one mapping.
fn write_perf_data(file: &mut impl Write, samples: u64) -> io::Result<()> {
    const HEADER_SIZE: u64 = 104;
    const ATTR_SIZE: u64 = 64;
    const IP_TID_TIME_PERIOD: u64 = 0x107;
    const USER: u64 = 2 << 32;
    let [mmap, sample, round] = [(1, 56), (9, 40), (68, 8)].map(|(kind, size): (u64, u64)| kind | USER | size << 48);
    let mut write_words = |words: &[u64]| words.iter().try_for_each(|word| file.write_all(&word.to_le_bytes()));
    let data_size = 56 + 40 * samples + 8 * (samples / SAMPLES_PER_ROUND);
    write_words(&[
        u64::from_le_bytes(*b"PERFILE2"),
        HEADER_SIZE,
        ATTR_SIZE + 16,
        HEADER_SIZE,
        ATTR_SIZE + 16,
        HEADER_SIZE + ATTR_SIZE + 16,
        data_size,
    ])?;
    write_words(&[0; 6])?;
    write_words(&[ATTR_SIZE << 32, 0, PERIOD, IP_TID_TIME_PERIOD, 0, 0, 0, 0, 0, 0])?;
    write_words(&[mmap, PID_TID, BASE_ADDRESS, 4 * ADDRESS_COUNT, 0, u64::from_le_bytes(*b"/missing"), 0])?;
    let mut random = RandomGenerator(1);
    for time in 1..=samples {
        write_words(&[sample, BASE_ADDRESS + 4 * random.next_below(ADDRESS_COUNT), PID_TID, time * PERIOD, PERIOD])?;
        if time % SAMPLES_PER_ROUND == 0 {
            write_words(&[round])?;
        }
    }
    Ok(())
}
