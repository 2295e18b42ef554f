//! `cargo bench` times the release build of corewait against perf on temporary generated inputs, and scores its
//! attribution. Arguments after `--` select benchmarks by substring, as in `cargo bench -- rustc align`. `--quick`
//! measures once instead of taking the median of several rounds. `--case=TEXT` selects the accuracy cases whose
//! name or label contains TEXT. `$COREWAIT` names another binary to measure, and `$COREWAIT_RELEASED` the
//! binary of release 0.1.0, beside which the large inputs are then measured.

mod accuracy;
mod compare;
mod coverage;
mod evidence;
mod heap;
mod import;
mod jobs;
mod listings;
mod measure;
mod off_cpu;
mod reports;
mod server;
mod stacks;
mod trace_speed;
mod workloads;

use std::ffi::OsString;

use anyhow::{Result, ensure};

use measure::Bench;

type Benchmark = (&'static str, fn(&Bench) -> Result<()>);

/// A child inherits its parent's peak memory, so the in-process benchmarks run last.
const BENCHMARKS: [Benchmark; 24] = [
    ("job-c", jobs::benchmark_c),
    ("job-python", jobs::benchmark_python),
    ("job-rustc", jobs::benchmark_rustc),
    ("job-node", jobs::benchmark_node),
    ("job-threads", jobs::benchmark_short_threads),
    ("stacks-memory", stacks::measure_thread_memory),
    ("views", reports::compare_views),
    ("merge", reports::measure_merge),
    ("kernel-time", off_cpu::measure_kernel_time),
    ("waits", off_cpu::measure_waits),
    ("heap", heap::compare_with_heaptrack),
    ("coverage", coverage::measure_slowdown),
    ("server", server::benchmark_redis),
    ("lines", listings::benchmark_million_lines),
    ("listings", listings::benchmark_gigabyte_diff),
    ("import", import::measure_throughput),
    ("compare", compare::measure_error_rates),
    ("confidence", evidence::measure_confidence),
    ("blame-plain", accuracy::causes::score_baseline),
    ("blame-unrolled", accuracy::causes::score_unrolled),
    ("blame-kinds-tuning", accuracy::kinds::score_tuning),
    ("blame-kinds-held-out", accuracy::kinds::score_held_out),
    ("align", listings::benchmark_alignment),
    ("trace-speed", evidence::measure_trace_speed),
];

fn main() -> Result<()> {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    if args.first().is_some_and(|first| first == workloads::TIMER_FLAG) {
        return workloads::time_workload(&args[1..]);
    }
    // `cargo test --all-targets` runs a debug build without this flag.
    if !args.iter().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let filters: Vec<&str> = args.iter().filter_map(|arg| arg.to_str()).filter(|arg| !arg.starts_with('-')).collect();
    let is_selected = |(name, _): &&Benchmark| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let selected: Vec<&Benchmark> = BENCHMARKS.iter().filter(is_selected).collect();
    ensure!(
        !selected.is_empty(),
        "no benchmark matches the filters; available: {}",
        BENCHMARKS.map(|(name, _)| name).join(", ")
    );
    for (name, benchmark) in selected {
        let heading = format!("{:>12}{:>12}{:>9}   goal", "corewait", "other", "ratio");
        println!("\n{name:<50}{}", if name.starts_with("blame") { "" } else { &heading });
        benchmark(&Bench::new(args.iter().any(|arg| arg == "--quick"))?)?;
    }
    Ok(())
}
