//! Measures every view of a long recording of 64 threads against `perf report`, and the merge of many recordings.

use std::io::Write;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::jobs::PERF_PERIOD_NS;
use crate::measure::{Bench, SECONDS, print_row, print_usage};
use crate::stacks::RANDOM_CALLS_SOURCE;
use crate::workloads::{self, compile_c};

/// The multiple of the default sampling rate, at which a minute gives the samples of ten.
const RATE_FACTOR: u64 = 10;

const VIEWS: [&str; 15] = [
    "show out",
    "show out --json",
    "show out --csv",
    "show out --html page.html",
    "show out --tree",
    "show out --tree --json",
    "show out --callers descend",
    "show out --lines",
    "show out --inline",
    "show out --threads",
    "show out --waits",
    "export out stacks.folded",
    "export out cpu.pb.gz",
    "diff out out",
    "budget out budget.txt --baseline out",
];

/// `--quick` records a tenth of the ten minutes.
pub fn compare_views(bench: &Bench) -> Result<()> {
    compile_c(bench, "calls", RANDOM_CALLS_SOURCE)?;
    bench.write_file("budget.txt", |file| writeln!(file, "descend total 1000%\ndescend branch 100%"))?;
    let duration_s = bench.select_size(60.0, 6.0);
    // At normal priority, 64 threads would starve either recorder at this rate.
    let run_job = |mut recorder: Command, seconds: f64| {
        recorder.args(["--", "nice", "-n19", "./calls", &seconds.to_string()]).env("CW_DIV", RATE_FACTOR.to_string());
        bench.measure_command(&mut recorder)
    };
    run_job(bench.create_corewait_command(&["record", "out"]), duration_s)?;
    run_job(bench.create_corewait_command(&["record", "tenth"]), duration_s / 10.0)?;
    let period = (PERF_PERIOD_NS.parse::<u64>()? / RATE_FACTOR).to_string();
    let perf_arguments = ["record", "-q", "-e", "cpu-clock:u", "-c", &period, "--call-graph", "dwarf,1024"];
    run_job(bench.create_perf_command(&perf_arguments), duration_s)?;

    let report: Value =
        serde_json::from_str(&bench.capture_stdout(&mut bench.create_corewait_command(&["show", "out", "--json"]))?)?;
    println!("  {} samples, against perf report --children of DWARF stacks", report["run"]["samples"]);
    let perf = bench.measure_command(&mut bench.create_perf_command(&["report", "--children", "--stdio"]))?;
    let measure_view = |view: &str| {
        let command = bench.create_corewait_command(&view.split(' ').collect::<Vec<_>>());
        anyhow::Ok(bench.measure_interleaved(3, [command])?[0])
    };
    for view in VIEWS {
        print_row(view, SECONDS, measure_view(view)?.seconds, Some(perf.seconds), "0.1x");
    }
    let (tree, tenth) = (measure_view("show out --tree")?, measure_view("show tenth --tree")?);
    print_usage("the call tree, against perf", tree, Some(perf), ["0.1x", ""]);
    print_usage("the call tree, against a tenth of the job", tree, Some(tenth), ["10x"; 2]);
    Ok(())
}

/// `--quick` shortens the job.
pub fn measure_merge(bench: &Bench) -> Result<()> {
    let mut workload = workloads::prepare_python(bench)?;
    workload.extend(bench.select_size(None, Some("40000".into())));
    let names: Vec<String> = (0..100).map(|index| format!("run{index}")).collect();
    for name in &names {
        bench.measure_command(bench.create_corewait_command(&["record", name, "--"]).args(&workload))?;
    }
    let merge = |names: &[String]| bench.measure_command(bench.create_corewait_command(&["merge", "all"]).args(names));
    let (many, few) = (merge(&names)?, merge(&names[..10])?);
    print_usage("merge of 100 recordings, against 10", many, Some(few), ["10x", "2x"]);
    Ok(())
}
