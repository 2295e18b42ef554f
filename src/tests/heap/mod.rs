//! `record --heap`, and the commands that read its recordings.

mod counting;
mod limitations;
mod reports;

use serde_json::Value;

use crate::support::{Sandbox, expect_success};

/// `SITE` defines a function that keeps its own frame, and `keep` stops the compiler from removing an allocation.
const PRELUDE: &str = r#"
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))
static inline __attribute__((always_inline)) void *keep(void *block) {
    __asm__ volatile("" : "+r"(block) :: "memory");
    return block;
}
"#;
const MEASURE_KEYS: [&str; 4] = ["allocations", "bytes", "peak_bytes", "leaked_bytes"];

fn compile_program(sandbox: &Sandbox, name: &str, source: &str, flags: &[&str]) {
    sandbox.compile_c(name, &format!("{PRELUDE}{source}"), flags);
}

/// Records `command` to `out`, and returns the result of `show --json`.
fn record_heap(sandbox: &Sandbox, out: &str, command: &[&str]) -> Value {
    expect_success(sandbox.build_corewait_command(["record", out, "--heap", "--"]).args(command));
    sandbox.show_json(out, &[])
}

/// The values of `MEASURE_KEYS` in a site or in the totals.
fn get_counts(json: &Value) -> [u64; 4] {
    MEASURE_KEYS.map(|key| json[key].as_u64().unwrap())
}

/// The values of `MEASURE_KEYS`, summed over the sites of `report` whose stack contains all of `functions`.
fn sum_sites(report: &Value, functions: &[&str]) -> [u64; 4] {
    let has_function = |site: &Value, name: &str| site["stack"].as_array().unwrap().iter().any(|frame| frame == name);
    let sites = report["heap"]["sites"].as_array().unwrap().iter();
    let matching = sites.filter(|site| functions.iter().all(|name| has_function(site, name)));
    matching.map(get_counts).fold([0; 4], |sums, counts| std::array::from_fn(|index| sums[index] + counts[index]))
}

/// The messages of the caveats which say that allocations are missing.
fn list_partial_caveats(report: &Value) -> Vec<&str> {
    let caveats = report["caveats"].as_array().unwrap().iter().filter(|caveat| caveat["kind"] == "heap-partial");
    caveats.map(|caveat| caveat["message"].as_str().unwrap()).collect()
}

/// Runs `budget` on `out` with the one `rule`, and returns its exit status and its output.
fn run_budget(sandbox: &Sandbox, out: &str, rule: &str) -> (i32, String) {
    sandbox.write_file("limits", rule);
    let output = sandbox.build_corewait_command(["budget", out, "limits"]).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
