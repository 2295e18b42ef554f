//! `export`, checked with the tools that read its formats.

use corewait::recording::{PhaseId, ThreadId, ThreadInfo, TimeSlice};

use super::synthetic::{NS_PER_MS, build_sample, find_line, save_in_sandbox};
use super::synthetic_stacks::build_stack_recording;
use crate::support::{Sandbox, expect_success, report_missing_prerequisite};

/// Runs `program` with `args` and returns its stdout, or `None` if it is missing and `prerequisite` is excluded.
fn run_reader(sandbox: &Sandbox, prerequisite: &str, program: &str, args: &[&str]) -> Option<String> {
    if sandbox.build_command(program).arg("--help").output().is_err() {
        report_missing_prerequisite(&format!("{prerequisite} is not installed"));
        return None;
    }
    // Go 1.24 and later compile pprof on first use, so they must keep their cache.
    Some(expect_success(sandbox.build_command(program).args(args).env_remove("XDG_CACHE_HOME")))
}

/// The cause and kind of the hottest row.
fn read_labels(sandbox: &Sandbox) -> [String; 2] {
    let report = sandbox.show_json("out", &[]);
    ["cause", "kind"].map(|key| report["rows"][0][key].as_str().unwrap().into())
}

fn sum_folded_counts(text: &str) -> u64 {
    text.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

#[test]
fn inferno_reads_folded_stacks() {
    let mut recording = build_stack_recording();
    recording.libraries[0].functions[1].name = "hash<[u8; 4]>".into();
    let sandbox = save_in_sandbox(&recording);
    sandbox.run_ok(["export", "out", "stacks.folded"]);
    let (text, [cause, kind]) = (sandbox.read_file("stacks.folded"), read_labels(&sandbox));
    assert!(text.contains(&format!("main;parse;find_key;std::compare;[{cause}:{kind}] ")), "{text}");
    assert_eq!(sum_folded_counts(&text), 1000 * NS_PER_MS);
    let Some(svg) = run_reader(&sandbox, "inferno", "inferno-flamegraph", &["stacks.folded"]) else { return };
    for title in
        ["parse (700,000,000 samples, 70.00%)", "[truncated] (50,000,000 ", "hash&lt;[u8, 4]&gt; (200,000,000 "]
    {
        assert!(svg.contains(title), "no {title} in {svg}");
    }
}

#[test]
fn pprof_reads_profile_with_labels_and_lines() {
    let sandbox = save_in_sandbox(&build_stack_recording());
    sandbox.run_ok(["export", "out", "cpu.pb.gz"]);
    let run_pprof =
        |flags: &[&str]| run_reader(&sandbox, "go", "go", &[&["tool", "pprof"], flags, &["cpu.pb.gz"]].concat());
    let Some(top) = run_pprof(&["-top", "-lines"]) else { return };
    assert!(top.contains("Type: cpu") && top.contains("of 1000ms total"), "{top}");
    assert!(find_line(&top, "find_key /app/keys.h:4 (inline)").contains("500ms 50.00%"), "{top}");
    assert!(find_line(&top, "[truncated]").contains("50ms"), "{top}");
    let tags = run_pprof(&["-tags"]).unwrap();
    let (causes, kinds) = tags.split_once("kind:").unwrap();
    let [cause, kind] = read_labels(&sandbox);
    assert!(causes.contains("cause:") && causes.contains(&cause) && kinds.contains(&kind), "{tags}");
}

#[test]
fn export_filters_by_thread_and_phase() {
    let mut recording = build_stack_recording();
    let table = &mut recording.sample_table;
    let build_thread =
        |(tid, name): (u32, &str)| ThreadInfo { pid: 1, tid, name: name.into(), ..ThreadInfo::default() };
    table.threads = [(1, "main"), (2, "worker")].map(build_thread).into();
    table.phases = vec!["hashing".into()];
    for (key, count) in &mut table.rows {
        key.thread = Some(ThreadId(u32::from(*count == 500 * NS_PER_MS)));
        key.phase = (key.address.address == 0x2004).then_some(PhaseId(0));
    }
    let build_slice =
        |phase: &str, sample| TimeSlice { phase: phase.into(), samples: vec![sample], ..TimeSlice::default() };
    recording.timeline.slices =
        vec![build_slice("", build_sample(0x1004, 750)), build_slice("hashing", build_sample(0x2004, 250))];
    let sandbox = save_in_sandbox(&recording);
    for (filter, expected_ms) in [(["--phase", "hashing"], 250), (["--thread", "worker"], 500)] {
        let text = sandbox.run_ok([&["export", "out", "-", "--format", "folded"][..], &filter].concat());
        assert_eq!(sum_folded_counts(&text), expected_ms * NS_PER_MS, "{filter:?}");
    }
}

#[test]
fn export_replaces_only_its_own_format() {
    let sandbox = save_in_sandbox(&build_stack_recording());
    for file in ["a.folded", "a.folded", "a.pb.gz", "a.pb.gz"] {
        sandbox.run_ok(["export", "out", file]);
    }
    sandbox.write_file("keep.c", "int main() { return 0; }\n");
    for (file, format) in
        [("keep.c", "folded"), ("a.folded", "pprof"), ("a.pb.gz", "folded"), ("out/samples.tsv", "folded")]
    {
        let content = std::fs::read(sandbox.path(file)).unwrap();
        assert!(sandbox.run_failing(["export", "out", file, "--format", format]).contains(file));
        assert_eq!(std::fs::read(sandbox.path(file)).unwrap(), content);
    }
    assert!(sandbox.run_failing(["export", "out", "stacks.txt"]).contains("--format"));
}
