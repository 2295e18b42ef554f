//! Tests of `budget`. The recordings are synthetic, except for those of the probes.

mod growth;
mod names;

use corewait::attribution::{Confidence, StallKind, attribute_samples};
use corewait::budget;
use corewait::diff::GateResult;
use corewait::recording::{Caveat, CompletionState, EventRole, Recording};
use corewait::storage::LoadOptions;
use proptest::prelude::*;
use serde_json::Value;

use crate::diff::synthetic::{
    RecordingMutation, capture_output, edit_recording, write_kernel_recording, write_mojo_recording,
};
use crate::support::{COREWAIT, Sandbox, create_proptest_config};

const WALK_FUNCTION: &str = "List<int, main::{lambda(int)#1}>::walk(long) const";

/// Creates the recording `out`, in which `WALK_FUNCTION` stalls on one load and `rare` has 20 samples.
fn create_pointer_chase_recording() -> Sandbox {
    let sandbox = Sandbox::new();
    let walk = [("mov rax, qword ptr [rax]", 0), ("dec rcx", 5000), ("jne 0x10000", 0), ("ret", 0)];
    write_mojo_recording(&sandbox, "out", &[(WALK_FUNCTION, &walk), ("rare", &[("imul rax, rbx", 20), ("ret", 0)])]);
    sandbox.write_file("out/samples.tsv", sandbox.read_file("out/samples.tsv") + "mem\tprog\t10004\t5000000\n");
    sandbox.write_file("out/stat.tsv", sandbox.read_file("out/stat.tsv") + "p_mem\t1000\np_br\t1000\np_fe\t1000\n");
    sandbox
}

fn run_budget(sandbox: &Sandbox, rules: &str, flags: &[&str]) -> (i32, String) {
    sandbox.write_file("rules", rules);
    capture_output(sandbox.build_corewait_command(["budget", "out", "rules"]).args(flags))
}

#[test]
fn branchy_probe_fails_and_control_passes() {
    let sandbox = Sandbox::new();
    for (flags, status, expected_prefix) in [
        (&["--steps", "60000000"][..], 1, "FAIL budget: probe_branchy branch"),
        (&["--steps", "800000000", "--twin"], 0, "ok probe_branchy branch"),
    ] {
        sandbox.run_ok([&["record", "out", "--sampler", "timer", "--", COREWAIT, "probe", "branchy"], flags].concat());
        let (actual_status, text) = run_budget(&sandbox, "probe_branchy branch 30\n", &[]);
        assert!(actual_status == status && text.lines().any(|line| line.starts_with(expected_prefix)), "{text}");
    }
}

#[test]
fn reports_each_rule_and_top_contributors() {
    let sandbox = create_pointer_chase_recording();
    let rules = format!("{WALK_FUNCTION} mem 30\nwalk branch 10\n");
    let (status, text) = run_budget(&sandbox, &rules, &[]);
    let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("caveat:")).collect();
    assert_eq!(status, 1, "{text}");
    assert!(lines[0].starts_with(&format!("FAIL budget: {WALK_FUNCTION} mem ")), "{text}");
    assert!(lines[1].contains("10000") && lines[1].contains("mov rax, qword ptr [rax]"), "{text}");
    assert_eq!(
        lines.last(),
        Some(&&*format!("ok walk branch 0.0% is within the limit of 10.0% (covers {WALK_FUNCTION})"))
    );

    let report: Value = serde_json::from_str(&run_budget(&sandbox, &rules, &["--json"]).1).unwrap();
    assert!(report["ok"] == false && report["rules"][1]["status"] == "ok", "{report}");
    assert_eq!(report["rules"][0]["rows"][0]["addr"], "10000");
}

#[test]
fn parsing_ignores_formatting() {
    let sandbox = create_pointer_chase_recording();
    let expected = run_budget(&sandbox, "walk mem 30\nwalk fe 2.5\n", &[]);
    for variant in [
        "\u{feff}walk mem 30\r\nwalk fe 2.5\r\n",
        "# function cause limit\n\n  walk\tMEM\t30%  # was 90\n\t\n\"walk\"   Fe 2.5 %",
        "walk\u{a0}mem\u{a0}30#tight\nwalk fe +2.50\n",
    ] {
        assert_eq!(run_budget(&sandbox, variant, &[]), expected, "{variant:?}");
    }
}

#[test]
fn invalid_rules_fail() {
    let sandbox = create_pointer_chase_recording();
    for (rules, expected_message) in [
        ("# nothing\n", "no rules"),
        ("walk fe 50\nwlak fe 50\n", "the nearest is 'List<int"),
        ("walk fe 50\nwalk cache 50\n", "line 2: unknown cause 'cache'"),
        ("walk 50\n", "line 1"),
        ("walk fe NaN\n", "no percentage"),
        ("walk fe 2,5\n", "no percentage"),
        ("walk fe 300\n", "from 0 to 100"),
        ("walk total +5%\n", "--baseline"),
        ("walk false-sharing 5\n", "the nearest is 'false_sharing'"),
        ("walk kernel 5\n", "no kernel time"),
        ("walk conflict 5\n", "write `walk mem 5`"),
        ("rare fe 50\n", "too few samples: 20"),
    ] {
        sandbox.write_file("rules", rules);
        let message = sandbox.run_failing(["budget", "out", "rules"]);
        assert!(message.contains("rules") && message.contains(expected_message), "{rules:?}: {message}");
    }
}

#[test]
fn unreliable_recording_fails() {
    let defects: [(RecordingMutation, &str); 7] = [
        (|recording| recording.metadata.state = CompletionState::Partial, "partial"),
        (|recording| recording.metadata.state = CompletionState::Failed(1), "failed"),
        (|recording| recording.runs[0].lost_count = 2000, "lost; record again with a lower CW_DIV"),
        (
            |recording| {
                recording.runs[0].lost_count = 2000;
                recording.caveats.push(Caveat::new("unsampled", "try CW_DIV=10"));
            },
            "try CW_DIV=10",
        ),
        (|recording| recording.caveats.push(Caveat::new("throttled", "sample less often")), "sample less often"),
        (|recording| recording.caveats.push(Caveat::new(Caveat::BACKGROUND, "left running")), "left running"),
        (|recording| recording.libraries[0].functions[0].instructions.clear(), "no code"),
    ];
    for (defect, expected_message) in defects {
        let sandbox = create_pointer_chase_recording();
        edit_recording(&sandbox, "out", |recording| recording.caveats.push(Caveat::new("odd", "it was odd")));
        let (status, text) = run_budget(&sandbox, "walk fe 50\n", &[]);
        assert!(status == 0 && text.contains("caveat: it was odd"), "{text}");
        edit_recording(&sandbox, "out", defect);
        assert!(sandbox.run_failing(["budget", "out", "rules"]).contains(expected_message));
    }
}

#[test]
fn unknown_cause_counts_against_uncounted_limits() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out", &[("f", &[("imul rax, rbx", 800), ("div rcx", 200)])]);
    let mut recording = Recording::load(&sandbox.path("out"), LoadOptions::default()).unwrap();
    recording.counters.periods[EventRole::Frontend as usize] = Some(1000);
    let mut profile = attribute_samples(&recording, Some(0));
    let diagnoses = [(StallKind::Chain, Confidence::High), (StallKind::Unknown, Confidence::Low)];
    profile.functions[0]
        .rows
        .iter_mut()
        .zip(diagnoses)
        .for_each(|(row, diagnosis)| (row.diagnosis.kind, row.diagnosis.confidence) = diagnosis);
    let gate = |rule| budget::evaluate_rules(&budget::parse_rules(rule).unwrap(), &profile, None).remove(0).gate;
    assert_eq!(
        [gate("f mem 20"), gate("f fe 1"), gate("f dep 79")],
        [GateResult::Under, GateResult::Under, GateResult::Over]
    );
    assert_eq!([gate("f chain 79"), gate("f unknown 19")], [GateResult::Over, GateResult::Over]);
    for rule in ["f chain 99", "f mem 19", "f dep 90", "f busy 10"] {
        assert!(
            matches!(gate(rule), GateResult::Unknown(reason) if reason.contains("could not be determined")),
            "{rule}"
        );
    }
}

#[test]
fn total_rule_limits_growth() {
    let sandbox = Sandbox::new();
    write_kernel_recording(&sandbox, "old", 10_000);
    for (samples, status) in [(8000, 0), (10_500, 2), (15_000, 1)] {
        write_kernel_recording(&sandbox, "out", samples);
        for rule in ["kernel self +5%", "* TOTAL 5"] {
            let (actual_status, text) = run_budget(&sandbox, rule, &["--baseline", "old"]);
            assert!(actual_status == status && text.contains("allowance"), "{text}");
            assert_eq!(text.contains("+50.0%  imul rax, rbx"), status == 1, "{text}");
        }
    }
    write_mojo_recording(&sandbox, "old", &[("other", &[("imul rax, rbx", 90_000)])]);
    let (status, text) = run_budget(&sandbox, "kernel self +5%", &["--baseline", "old"]);
    assert!(status == 2 && text.contains("in the baseline"), "{text}");
}

proptest! {
    #![proptest_config(create_proptest_config(2000))]

    #[test]
    fn parser_returns_valid_rules_or_error(text in r#"(f|é|mem|total|NaN|1e999|[0-9]{1,3}|[ \t\u{a0}]|[-+.%#{}"'\r\n]){0,16}"#) {
        for rule in budget::parse_rules(&text).unwrap_or_default() {
            let (budget::Limit::Share(_, limit) | budget::Limit::Growth(_, limit)) = rule.limit else { panic!("the text has no alloc rule") };
            prop_assert!(limit.is_finite() && !rule.function.is_empty());
        }
    }
}
