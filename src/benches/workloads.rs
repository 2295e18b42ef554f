//! The programs that the benchmarks record, and a timer that runs inside the recorder.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::measure::Bench;

/// With this first argument, the benchmark executable times a workload from inside a recorder.
pub const TIMER_FLAG: &str = "--stopwatch";
const ELAPSED_FILE: &str = "lap";

/// Sorts, then searches, `argv[1]` numbers.
const SORT_SOURCE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
int main(int argc, char **argv) {
    int count = atoi(argv[1]), found = 0, *numbers = malloc(count * sizeof(int));
    for (int i = 0; i < count; i++) numbers[i] = rand();
    qsort(numbers, count, sizeof(int), order);
    for (int i = 0, key; i < count; i++) key = rand(), found += !!bsearch(&key, numbers, count, sizeof(int), order);
    printf("%d\n", found);
}
"#;

const PYTHON_SOURCE: &str = r#"
import collections, json, random, re, sys

def job(count: int) -> int:
    random.seed(1)
    words = ["".join(random.choices("abcdefgh", k=6)) for _ in range(count)]
    text = json.dumps([{"word": word, "at": at} for at, word in enumerate(words)])
    counts = collections.Counter(row["word"] for row in json.loads(text))
    return len(sorted(counts.items())) + len(re.findall(r"a\w+h", text))

print(job(int(sys.argv[1]) if sys.argv[1:] else 400_000))
"#;

/// Generates, optimises and discards 600 functions.
const NODE_SOURCE: &str = r#"
let total = 0;
for (let round = 0; round < 600; round++) {
  const loop = `for (let i = 0; i < 150000; i++) x = (Math.imul(x, ${2 * round + 3}) + i) | 0; return x;`;
  const step = new Function("x", loop);
  for (let call = 0; call < 3; call++) total ^= step(call);
}
console.log(total);
"#;

const SHORT_THREADS_SOURCE: &str = r#"
#include <pthread.h>
static void *run(void *result) { for (volatile int i = 0; i < 20000; i++); return result; }
int main(void) {
    pthread_t thread;
    for (int i = 0; i < 20000; i++) pthread_create(&thread, 0, run, 0), pthread_join(thread, 0);
}
"#;

/// Rust source, in which each `@` stands for a module's number.
const MODULE_TEMPLATE: &str = "
pub mod part@ {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Item(u64, String, [u8; @]);
    pub fn index(mut items: Vec<Item>) -> String {
        items.sort();
        let sizes: std::collections::BTreeMap<_, _> = items.into_iter().map(|item| (item.1.len() + @, item)).collect();
        format!(\"{sizes:?}\")
    }
}
";

pub fn time_workload(workload: &[OsString]) -> Result<()> {
    let start = Instant::now();
    ensure!(Command::new(&workload[0]).args(&workload[1..]).status()?.success(), "{workload:?} failed");
    Ok(fs::write(ELAPSED_FILE, start.elapsed().as_secs_f64().to_string())?)
}

pub fn compile_c(bench: &Bench, name: &str, source: &str) -> Result<()> {
    bench.write_file("source.c", |file| file.write_all(source.as_bytes()))?;
    bench.measure_command(&mut bench.create_command("cc", &["-O2", "-g", "-pthread", "-o", name, "source.c"])).map(drop)
}

/// Like the other `prepare_` functions, writes the workload's files and returns its command.
pub fn prepare_c(bench: &Bench) -> Result<Vec<String>> {
    compile_c(bench, "sort", SORT_SOURCE)?;
    Ok(vec!["./sort".into(), "1000000".into()])
}

pub fn prepare_python(bench: &Bench) -> Result<Vec<String>> {
    bench.write_file("words.py", |file| file.write_all(PYTHON_SOURCE.as_bytes()))?;
    // The interpreter itself, and not a version manager's shim.
    let python =
        bench.capture_stdout(&mut bench.create_command("python3", &["-c", "import sys; print(sys.executable)"]))?;
    Ok(vec![python.trim().into(), "words.py".into()])
}

pub fn prepare_node(bench: &Bench) -> Result<Vec<String>> {
    bench.write_file("churn.js", |file| file.write_all(NODE_SOURCE.as_bytes()))?;
    Ok(vec!["node".into(), "churn.js".into()])
}

pub fn prepare_short_threads(bench: &Bench) -> Result<Vec<String>> {
    compile_c(bench, "threads", SHORT_THREADS_SOURCE)?;
    Ok(vec!["./threads".into()])
}

pub fn prepare_rustc(bench: &Bench) -> Result<Vec<String>> {
    bench.write_file("parts.rs", |file| {
        (1..=20).try_for_each(|n| write!(file, "{}", MODULE_TEMPLATE.replace('@', &n.to_string())))
    })?;
    let rustc = format!(
        "{}/bin/rustc",
        bench.capture_stdout(&mut bench.create_command("rustc", &["--print", "sysroot"]))?.trim()
    );
    Ok([&rustc, "-O", "--edition=2021", "--crate-type=lib", "-Ccodegen-units=1", "parts.rs"].map(String::from).into())
}

/// Wraps `workload` so that `read_elapsed_seconds` returns its duration.
pub fn add_timer(workload: Vec<String>) -> Result<Vec<String>> {
    let executable = std::env::current_exe()?.to_str().context("the path is not UTF-8")?.to_owned();
    Ok([executable, TIMER_FLAG.into()].into_iter().chain(workload).collect())
}

pub fn read_elapsed_seconds(bench: &Bench) -> Result<f64> {
    Ok(fs::read_to_string(bench.resolve_path(ELAPSED_FILE))?.parse()?)
}
