//! The throughput and tail latency of a saturated redis while it is recorded with `--pid`.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::measure::{Bench, Formatter, compute_median, print_row};

const ROUND_COUNT: usize = 7;
/// corewait's timer rate, at which perf samples too.
const SAMPLE_HZ: &str = "783";
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
const THOUSANDS: Formatter = |rate| format!("{:.0}k/s", rate / 1e3);
const MILLISECONDS: Formatter = |milliseconds| format!("{milliseconds:.2} ms");

struct ServerGuard(Child);

impl Drop for ServerGuard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The server runs on CPU 0 and the client on CPU 1, and the recorder is confined to both, so no CPU is free for it.
pub fn benchmark_redis(bench: &Bench) -> Result<()> {
    let server_arguments = ["-c", "0", "redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""];
    let server = bench.create_command("taskset", &server_arguments).stdout(Stdio::null()).spawn();
    let server = ServerGuard(server.context("cannot run redis-server")?);
    let deadline = Instant::now() + STARTUP_TIMEOUT;
    while !bench.resolve_path("redis.sock").exists() {
        ensure!(Instant::now() < deadline, "redis-server did not create its socket; install Debian's redis-server");
        std::thread::sleep(Duration::from_millis(20));
    }
    let pid = server.0.id().to_string();
    run_client(bench, None, "set")?;
    let recorders = [
        Some(bench.create_corewait_command(&["record", "out", "--pid", &pid, "--"])),
        Some(bench.create_perf_command(&["record", "-q", "-g", "-F", SAMPLE_HZ, "-o", "perf.data", "-p", &pid, "--"])),
        None,
    ];
    let mut results = [(); 3].map(|()| Vec::new());
    for _ in 0..bench.limit_rounds(ROUND_COUNT) {
        for (recorder, results) in recorders.iter().zip(&mut results) {
            results.push(run_client(bench, recorder.as_ref(), "get")?);
        }
    }
    let [corewait, perf, alone] =
        results.map(|rounds| [0, 1].map(|column| compute_median(rounds.iter().map(|round| round[column]))));
    print_row("requests, against perf record -g", THOUSANDS, corewait[0], Some(perf[0]), "at least 0.95x");
    print_row("p99, against perf record -g", MILLISECONDS, corewait[1], Some(perf[1]), "at most 1.25x");
    print_row("requests, against no recorder", THOUSANDS, corewait[0], Some(alone[0]), "");
    print_row("p99, against no recorder", MILLISECONDS, corewait[1], Some(alone[1]), "");
    ensure!(bench.resolve_path("out/evidence.tsv").exists(), "the server was not traced");
    Ok(())
}

/// Runs the client under `recorder`, and returns its requests per second and its p99 in milliseconds.
fn run_client(bench: &Bench, recorder: Option<&Command>, operation: &str) -> Result<[f64; 2]> {
    let mut command = bench.create_command("taskset", &["-c", "0,1"]);
    if let Some(recorder) = recorder {
        command.arg(recorder.get_program()).args(recorder.get_args());
    }
    command.args(["taskset", "-c", "1", "redis-benchmark", "-s", "redis.sock", "--csv", "-t", operation]);
    let output = bench.capture_stdout(command.args(["-n", "1600000", "-r", "1000000", "-P", "16"]))?;
    let mut reader = csv::Reader::from_reader(output.as_bytes());
    let row: std::collections::HashMap<String, String> = reader.deserialize().next().context("no result row")??;
    let parse_column = |name: &str| anyhow::Ok(row.get(name).with_context(|| format!("no column {name}"))?.parse()?);
    Ok([parse_column("rps")?, parse_column("p99_latency_ms")?])
}
