//! `total` and `self` rules.

use corewait::recording::{EventRole, ExecutionMode, SampleKey, Unit, WaitReason};

use super::run_budget;
use crate::diff::synthetic::{PERIOD, edit_recording, write_kernel_recording, write_stack_recording};
use crate::support::Sandbox;

fn run_rule(sandbox: &Sandbox, rule: &str) -> (i32, String) {
    run_budget(sandbox, rule, &["--baseline", "old"])
}

#[test]
fn total_includes_callees_and_self_does_not() {
    let sandbox = Sandbox::new();
    write_stack_recording(&sandbox, "old", &[("main;score", 5000), ("main;load;memcpy", 5000)]);
    let stacks = [("main;score", 5000), ("main;score;memcpy", 10_000), ("main;load;memcpy", 5000)];
    write_stack_recording(&sandbox, "out", &stacks);
    let (status, text) = run_rule(&sandbox, "score total +20%");
    assert!(status == 1 && text.contains("+200.0%") && text.contains("memcpy"), "{text}");
    for (rule, status) in
        [("score self +20%", 0), ("load total +20%", 0), ("main total +20%", 1), ("load self +20%", 2)]
    {
        assert_eq!(run_rule(&sandbox, rule).0, status, "{rule}");
    }
}

#[test]
fn missing_stacks_prevent_a_pass() {
    let sandbox = Sandbox::new();
    for (old_truncated, new_truncated, status) in [(300, 300, 0), (300, 3000, 2), (9000, 9000, 2), (9000, 300, 0)] {
        write_stack_recording(&sandbox, "old", &[("main;score", 10_000), ("?;memcpy", old_truncated)]);
        write_stack_recording(&sandbox, "out", &[("main;score", 10_001), ("?;memcpy", new_truncated)]);
        let (actual_status, text) = run_rule(&sandbox, "score total +20%");
        assert_eq!((actual_status, text.contains("write `score self +20%`")), (status, status == 2), "{text}");
    }
    write_kernel_recording(&sandbox, "old", 10_000);
    let (status, text) = run_rule(&sandbox, "score total +20%");
    assert!(status == 2 && text.contains("no call stacks") && text.contains("`score self +20%`"), "{text}");
}

#[test]
fn added_blocking_prevents_a_pass() {
    for (reason, status) in [(WaitReason::Sleep, 2), (WaitReason::Cpu, 0)] {
        let sandbox = Sandbox::new();
        for directory in ["old", "out"] {
            write_stack_recording(&sandbox, directory, &[("main;score", 10_000)]);
            edit_recording(&sandbox, directory, |recording| recording.metadata.unit = Unit::Ns);
        }
        edit_recording(&sandbox, "out", |recording| {
            let table = &mut recording.sample_table;
            let key = SampleKey { mode: ExecutionMode::OffCpu(reason), role: EventRole::Main, ..table.rows[0].0 };
            table.rows.push((key, 5000 * PERIOD));
            table.normalize();
        });
        let (actual_status, text) = run_rule(&sandbox, "score total +20%");
        assert_eq!((actual_status, text.contains("blocked for 5.00ms longer")), (status, status == 2), "{text}");
    }
}
