//! The verdict, its interval, and `--fail-over`.

use corewait::diff::PAIRING_KEY;
use corewait::recording::{Caveat, CompletionState, ExecutionMode, SampleKey, SampleTable, ThreadInfo, WaitReason};

use super::synthetic::{
    RecordingMutation, capture_output, edit_recording, run_diff, write_kernel_recording, write_timer_recording,
};
use crate::support::Sandbox;

fn run_gate(sandbox: &Sandbox, limit: &str) -> i32 {
    capture_output(&mut sandbox.build_corewait_command(["diff", "a", "b", "--fail-over", limit])).0
}

/// Returns six runs that vary by about 1% around `times`.
fn generate_stable_runs(times: [u64; 3]) -> Vec<[u64; 3]> {
    [0, 9, 3, 12, 5, 7].map(|jitter| times.map(|time| time + jitter)).to_vec()
}

#[test]
fn single_run_interval_includes_margin() {
    let sandbox = Sandbox::new();
    write_kernel_recording(&sandbox, "a", 10_000);
    write_kernel_recording(&sandbox, "b", 20_000);
    let report = run_diff(&sandbox, &[]);
    // 1.96 x sqrt(1/10000 + 1/20000) is 2.4%, and the single-run margin is 5%.
    let high = report["interval"][1].as_f64().unwrap();
    assert!((high - (2.0 * 1.0243 * 1.05 - 1.0)).abs() < 0.001, "{report}");
    assert!(sandbox.run_ok(["diff", "a", "b"]).contains("sampling noise plus a 5% allowance"));
    assert_eq!(["50", "100%", "150"].map(|limit| run_gate(&sandbox, limit)), [1, 2, 0]);

    write_kernel_recording(&sandbox, "b", 10_400);
    let report = run_diff(&sandbox, &[]);
    assert!(report["verdict"] == "inconclusive" && report["rows_changed"] == 0, "{report}");
}

#[test]
fn repeated_runs_use_welch_interval() {
    let sandbox = Sandbox::new();
    write_timer_recording(&sandbox, "a", &[990, 1000, 1010].map(|time| [time; 3]));
    write_timer_recording(&sandbox, "b", &[1089, 1089, 1100, 1111, 1111].map(|time| [time; 3]));
    let report = run_diff(&sandbox, &[]);
    assert!(report["verdict"] == "slower" && report["total_b"] == 1_100_000_000, "{report}");
    // Both sides vary by 1%: the error is 0.730%, with 4.34 degrees of freedom, for which t is 2.69.
    let low = report["interval"][0].as_f64().unwrap();
    assert!((low - 0.0786).abs() < 0.0002, "{report}");
    assert_eq!(["5", "10", "15"].map(|limit| run_gate(&sandbox, limit)), [1, 2, 0]);
}

#[test]
fn paired_runs_cancel_drift() {
    let sandbox = Sandbox::new();
    write_timer_recording(&sandbox, "a", &[1000, 1300, 1600, 1200, 900].map(|time| [time; 3]));
    write_timer_recording(&sandbox, "b", &[1105, 1425, 1765, 1315, 990].map(|time| [time; 3]));
    assert_eq!(run_diff(&sandbox, &[])["verdict"], "inconclusive");
    for directory in ["a", "b"] {
        edit_recording(&sandbox, directory, |recording| {
            _ = recording.metadata.extra_entries.insert(PAIRING_KEY.into(), "1".into())
        });
    }
    assert_eq!(run_diff(&sandbox, &[])["verdict"], "slower");
}

#[test]
fn verdict_includes_kernel_and_off_cpu_time() {
    let sandbox = Sandbox::new();
    write_timer_recording(&sandbox, "a", &generate_stable_runs([1000, 1000, 1000]));
    for (times, verdict, measure) in [
        ([1001, 1001, 1001], "same", "cpu"),
        ([500, 1500, 1500], "slower", "cpu"),
        ([800, 800, 2000], "slower", "wall"),
        ([1100, 1100, 550], "faster", "wall"),
    ] {
        write_timer_recording(&sandbox, "b", &generate_stable_runs(times));
        let report = run_diff(&sandbox, &[]);
        assert!(report["verdict"] == verdict && report["measure"] == measure, "{times:?}: {report}");
    }
    write_timer_recording(&sandbox, "b", &generate_stable_runs([500, 1500, 1500]));
    assert_eq!(run_diff(&sandbox, &["--fn", "kernel"])["verdict"], "faster");
    for directory in ["a", "b"] {
        sandbox.run_ok(["pick", directory, "prog"]);
    }
    assert_eq!(run_diff(&sandbox, &[])["verdict"], "faster");
    assert_eq!(run_gate(&sandbox, "10"), 1, "a gate ignores the picked library");
    sandbox.write_file("rules", "* total +10%");
    assert_eq!(capture_output(&mut sandbox.build_corewait_command(["budget", "b", "rules", "--baseline", "a"])).0, 1);
}

#[test]
fn added_waiting_prevents_a_pass_and_load_does_not() {
    let sandbox = Sandbox::new();
    let write_run = |directory, wall_ms, runnable_ms: u64| {
        write_timer_recording(&sandbox, directory, &[[2300, 2300, wall_ms]]);
        edit_recording(&sandbox, directory, |recording| {
            let mut rows: Vec<_> = recording.iter_rows().collect();
            let key = SampleKey { mode: ExecutionMode::OffCpu(WaitReason::Cpu), ..rows[0].0 };
            rows.push((key, runnable_ms * 1_000_000));
            recording.sample_table = SampleTable { rows, threads: vec![ThreadInfo::default()], ..Default::default() };
        });
    };
    for (old, new, status) in [((2301, 1), (3201, 1), 2), ((2301, 1), (3200, 900), 0), ((3200, 900), (3201, 1), 2)] {
        write_run("a", old.0, old.1);
        write_run("b", new.0, new.1);
        assert_eq!(run_gate(&sandbox, "20"), status, "{old:?}, then {new:?}");
    }
}

#[test]
fn uninformative_interval_is_omitted() {
    let sandbox = Sandbox::new();
    write_timer_recording(&sandbox, "a", &[[100; 3], [900; 3]]);
    write_timer_recording(&sandbox, "b", &[[500; 3], [510; 3]]);
    let text = sandbox.run_ok(["diff", "a", "b"]);
    assert!(text.starts_with("verdict: inconclusive, CPU time +1.0% (too noisy for an interval)"), "{text}");
    assert!(run_diff(&sandbox, &[])["interval"].is_null());
}

#[test]
fn wall_time_conflict_is_inconclusive() {
    let sandbox = Sandbox::new();
    write_timer_recording(&sandbox, "a", &[[1000; 3]]);
    for (wall, verdict, status) in [(800, "faster", 0), (1500, "inconclusive", 2), (5000, "slower", 1)] {
        write_timer_recording(&sandbox, "b", &[[700, 700, wall]]);
        assert_eq!((run_diff(&sandbox, &[])["verdict"].as_str().unwrap(), run_gate(&sandbox, "5")), (verdict, status));
    }
}

#[test]
fn gate_rejects_incomplete_data() {
    let mutations: [(RecordingMutation, &str); 4] = [
        (|recording| recording.metadata.state = CompletionState::Partial, "partial"),
        (|recording| recording.metadata.state = CompletionState::Failed(139), "139"),
        (|recording| recording.runs[0].lost_count = 2000, "lost"),
        (
            |recording| _ = recording.metadata.extra_entries.insert("merged".into(), "x y".into()),
            "unknown number of runs",
        ),
    ];
    let sandbox = Sandbox::new();
    for (mutation, expected) in mutations {
        for mutated_side in ["a", "b"] {
            write_kernel_recording(&sandbox, "a", 10_000);
            write_kernel_recording(&sandbox, "b", 5000);
            assert_eq!(run_gate(&sandbox, "5"), 0);
            edit_recording(&sandbox, mutated_side, mutation);
            assert!(sandbox.run_failing(["diff", "a", "b", "--fail-over", "5"]).contains(expected));
            assert_eq!(run_diff(&sandbox, &[])["verdict"], "inconclusive");
        }
    }
    write_kernel_recording(&sandbox, "a", 30);
    assert!(sandbox.run_failing(["diff", "a", "a", "--fail-over", "5"]).contains("too few samples"));
    for limit in ["NaN", "inf", "five", ""] {
        assert!(sandbox.run_failing(["diff", "a", "a", "--fail-over", limit]).contains("no percentage"));
    }
}

#[test]
fn closed_pipe_preserves_gate_status() {
    let sandbox = Sandbox::new();
    write_kernel_recording(&sandbox, "a", 10_000);
    write_kernel_recording(&sandbox, "b", 20_000);
    let closed_pipe = std::io::pipe().unwrap().1;
    assert_eq!(
        capture_output(sandbox.build_corewait_command(["diff", "a", "b", "--fail-over", "5"]).stdout(closed_pipe)).0,
        1
    );
}

#[test]
fn environment_mismatch_warns_and_unit_mismatch_fails() {
    let sandbox = Sandbox::new();
    for (directory, cpu, sampler, big) in [("a", "Zen 4", "timer", 90), ("b", "Zen 5", "ptrace", 20)] {
        write_timer_recording(&sandbox, directory, &generate_stable_runs([1000; 3]));
        edit_recording(&sandbox, directory, |recording| {
            (recording.metadata.cpu, recording.metadata.sampler) = (Some(cpu.into()), Some(sampler.into()));
            recording.metadata.core_type_counts = [("big".into(), big), ("little".into(), 100 - big)].into();
            (recording.libraries[0].name, recording.libraries[0].build_id) =
                ("/lib/libz.so.1".into(), Some(format!("{big}")));
            recording.caveats.push(Caveat::new("odd", format!("{cpu} was odd")));
        });
    }
    let text = sandbox.run_ok(["diff", "a", "b"]);
    assert!(text.contains("different build of libz.so.1: 90, then 20"), "{text}");
    assert!(sandbox.run_failing(["diff", "a", "b", "--fail-over", "50"]).contains("record both on one machine"));
    for expected in ["CPU: Zen 4, then Zen 5", "sampler: timer, then ptrace", "then 20% big", "B: Zen 5 was odd"] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    write_kernel_recording(&sandbox, "cycles", 1000);
    assert!(sandbox.run_failing(["diff", "a", "cycles"]).contains("units differ"));
}
