//! `compare`: on real programs, and its stopping rule on simulated ones.

use std::time::Duration;

use corewait::attribution::attribute_samples;
use corewait::diff::{Comparison, PAIRING_KEY, Side, Verdict, schedule};
use corewait::recording::{Recording, RunTotals, Unit};
use corewait::report::Selection;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use super::synthetic::capture_output;
use crate::support::{COREWAIT, Sandbox, expect_failure};

/// Runs `argv[1]` million setup iterations, then `argv[2]` million in the phase `work`.
const SPIN_SOURCE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
__attribute__((noinline)) unsigned long spin(long steps) {
    unsigned long x = 1;
    while (steps--) x = x * x + 3;
    return x;
}
int main(int argc, char **argv) {
    unsigned long x = spin(atol(argv[1]) * 1000000);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    FILE *phases = fopen(getenv("CW_PHASES"), "a");
    fprintf(phases, "%ld.%09ld work\n", now.tv_sec, now.tv_nsec);
    fclose(phases);
    printf("result %lu\n", x + spin(atol(argv[2]) * 1000000));
}
"#;

#[test]
fn compare_interleaves_runs_and_detects_slowdown() {
    let sandbox = Sandbox::new();
    sandbox.compile_c("spin", SPIN_SOURCE, &[]);
    let [a, b] = ["echo a >> log; ./spin 60 20", "echo b >> log; TOKEN='hunter 2' ./spin 0 160"];
    let output = sandbox.run_ok(["compare", "new/out", a, b, "--repeat", "6", "--json"]);
    let report: Value = serde_json::from_str(&output).expect("the commands' output goes to stderr");
    assert_eq!(sandbox.read_file("log"), "a\nb\n".repeat(6));
    assert!(report["verdict"] == "slower" && report["runs_b"] == 6, "{report}");
    assert_eq!(report["rows"][0]["function"], "spin");
    assert_eq!(sandbox.run_ok(["diff", "new/out/a", "new/out/b", "--json"]), output);
    assert!(!sandbox.read_file("new/out/b/meta.txt").contains("hunter"));

    // The whole program does twice the work, and the phase eight times.
    let phase = ["diff", "new/out/a", "new/out/b", "--phase", "work", "--fail-over", "250"];
    let (status, text) = capture_output(&mut sandbox.build_corewait_command(phase));
    assert_eq!(status, 1, "{text}");
}

#[test]
fn command_failure_keeps_complete_rounds() {
    let sandbox = Sandbox::new();
    let message = sandbox.run_failing(["compare", "out", "true", "exit 7"]);
    assert!(message.contains("command B failed with status 7") && !sandbox.path("out/a").exists(), "{message}");

    let third_fails = "echo >> log; test $(wc -l < log) -lt 3";
    let message = sandbox.run_failing(["compare", "out", "true", third_fails, "--repeat", "5"]);
    assert!(message.contains("after 2 complete rounds") && sandbox.path("out/b/samples.tsv").exists(), "{message}");
}

#[test]
fn hidden_failures_prevent_a_verdict() {
    let sandbox = Sandbox::new();
    sandbox.write_file("crash", "kill -SEGV $$");
    let run_compare = |script, sampler| {
        let command = ["compare", "out", "true", script, "--repeat", "1", "--sampler", sampler];
        capture_output(&mut sandbox.build_corewait_command(command))
    };
    for (script, expected) in [
        ("sh crash | cat", "status 139"),
        ("sh crash; true", "status 139"),
        ("(cd . && sh crash | cat)", "status 139"),
        ("false | cat && true", "|| true"),
        ("./absent; true", "status 127"),
    ] {
        let (status, text) = run_compare(script, "auto");
        assert!(status == 2 && text.contains(expected) && !text.contains("verdict"), "{script}: {text}");
    }
    for sampler in ["auto", "ptrace"] {
        for script in ["sleep 3 > /dev/null 2>&1 &", "(setsid sleep 3 > /dev/null 2>&1 &)"] {
            let (status, text) = run_compare(script, sampler);
            assert!(status == 2 && text.contains("left a process running"), "{script}: {text}");
        }
    }
    for script in ["yes | head -1 && mkdir a", "{ false || true; } | cat; mkdir b", "sleep 0.1 & wait", "false; true #"]
    {
        let (status, text) = run_compare(script, "auto");
        assert_eq!(status, 0, "{script}: {text}");
    }
    assert_eq!(run_compare("trap 'mkdir c' EXIT; true", "auto").0, 0);
    assert!(["a", "b", "c"].iter().all(|name| sandbox.path(name).exists()));
}

#[test]
fn interrupt_is_not_reported_as_command_failure() {
    let sandbox = Sandbox::new();
    let third_interrupts = "echo >> log; test $(wc -l < log) -lt 3 || { kill $(cat pid); exec sleep 5; }";
    let script = r#"echo $$ > pid; exec "$0" compare out true "$1" --repeat 5"#;
    let message = expect_failure(sandbox.build_command("sh").args(["-c", script, COREWAIT, third_interrupts]));
    assert!(message.contains("after 2 complete rounds") && message.ends_with("interrupted\n"), "{message}");
}

#[test]
fn destination_is_validated_before_running() {
    let sandbox = Sandbox::new();
    sandbox.write_file("out/b/notes.txt", "mine");
    sandbox.run_failing(["compare", "out", "touch ran", "touch ran"]);
    assert!(!sandbox.path("ran").exists());
    assert_eq!(sandbox.read_file("out/b/notes.txt"), "mine");
}

/// Returns the final verdict of `compare` if B does `extra_work` more work and runs vary by about `noise` (fractions).
fn simulate_compare(rng: &mut TestRng, extra_work: f64, noise: f64) -> Verdict {
    let mut template = Recording::default();
    (template.metadata.unit, template.metadata.sampler) = (Unit::Ns, Some("timer".into()));
    template.metadata.extra_entries.insert(PAIRING_KEY.into(), "1".into());
    let mut recordings = [template.clone(), template];
    let compare = |recordings: &[Recording; 2]| {
        let profiles = recordings.each_ref().map(|recording| attribute_samples(recording, None));
        let selections = profiles.each_ref().map(|profile| Selection::new(profile, None));
        Comparison::new(&Side::from_profiles(profiles.each_ref(), &selections), false)
    };
    for round_count in 1.. {
        for (recording, work) in recordings.iter_mut().zip([1.0, 1.0 + extra_work]) {
            // Interference only adds time, with an exponential distribution.
            let time = (1e5 * work * (1.0 - noise * (1.0 - rng.random::<f64>()).ln())) as u64;
            recording.runs.push(RunTotals {
                total: time,
                sample_count: 400,
                lost_count: 0,
                includes_kernel: true,
                wall_us: Some(time),
                cpu_us: Some(time),
            });
        }
        if schedule::should_stop(round_count, Duration::ZERO, || {
            schedule::has_converged(&compare(&recordings), round_count, None)
        }) {
            break;
        }
    }
    compare(&recordings).verdict
}

#[test]
fn sequential_test_bounds_error_rates() {
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut count_verdicts = |extra_work, noise, expected: &[Verdict]| {
        (0..400).filter(|_| expected.contains(&simulate_compare(&mut rng, extra_work, noise))).count()
    };
    for noise in [0.01, 0.04, 0.1, 0.3] {
        let false_positives = count_verdicts(0.0, noise, &[Verdict::Faster, Verdict::Slower]);
        assert!(false_positives <= 20, "{false_positives} false positives in 400 at noise {noise}");
    }
    for noise in [0.01, 0.04, 0.1] {
        let detections = count_verdicts(0.1, noise, &[Verdict::Slower]);
        assert!(detections >= 380, "{detections} of 400 slowdowns detected at noise {noise}");
    }
}
