//! Library and phase selection.

use corewait::recording::{CodeAddress, EventRole, InstructionStatistics, RunTotals, SampleCounts, TimeSlice};

use super::{SAMPLES, load_recording, read_files, write_mojo_recording};
use crate::support::Sandbox;

fn write_three_library_recordings(sandbox: &Sandbox) {
    write_mojo_recording(sandbox, "mojo");
    let others = "cycles\t/lib/libc.so.6\t50\t9000\ncycles\t/lib/libcrypto.so.3\t50\t3000\n";
    sandbox.write_file("mojo/samples.tsv", format!("{SAMPLES}{others}"));
    sandbox.write_file("mojo/meta.txt", "device\tlaptop\n");
    load_recording(&sandbox.path("mojo")).unwrap().save(&sandbox.path("native")).unwrap();
}

#[test]
fn pick_filters_reports_and_all_resets() {
    let sandbox = Sandbox::new();
    write_three_library_recordings(&sandbox);
    for directory in ["mojo", "native"] {
        sandbox.write_file(format!("{directory}/README.md"), "mine");
        let before = read_files(&sandbox.path(directory));
        for (pattern, total) in [("libc", 9000), ("crypto", 3000), ("auto", 8000), ("all", 20000)] {
            sandbox.run_ok(["pick", directory, pattern]);
            assert_eq!(sandbox.show_json(directory, &[])["total"], total, "{pattern}");
        }
        assert_eq!(read_files(&sandbox.path(directory)), before);
    }
}

#[test]
fn pick_error_lists_libraries() {
    let sandbox = Sandbox::new();
    write_three_library_recordings(&sandbox);
    assert!(sandbox.run_failing(["pick", "native", "zlib"]).contains("libc.so.6, job, libcrypto.so.3"));
    assert!(sandbox.run_failing(["pick", "native", ".so"]).contains("several"));
}

#[test]
fn phase_extraction_splits_run_totals() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    let run = |setup: u64, work: u64| {
        let mut recording = load_recording(&sandbox.path("out")).unwrap();
        let slice = |phase: &str, address, count| {
            let samples = vec![(CodeAddress { library: 0, address }, SampleCounts([count, 0, 0, 0]))];
            TimeSlice { wall_ns: 2000 * count, cpu_ns: 1000 * count, off_cpu_ns: 0, phase: phase.into(), samples }
        };
        recording.timeline.slices = vec![slice("work", 0x1300, work), slice("setup", 0x1103, setup)];
        recording.samples = recording.timeline.slices.iter().rev().flat_map(|slice| slice.samples.clone()).collect();
        recording.runs =
            vec![RunTotals { total: setup + work, sample_count: (setup + work) / 10, ..RunTotals::default() }];
        recording
    };
    let mut merged = run(100, 300);
    merged.merge_recording(run(200, 500)).unwrap();
    merged.save(&sandbox.path("both")).unwrap();
    let merged = load_recording(&sandbox.path("both")).unwrap();

    let work = merged.extract_phase("work").unwrap();
    assert_eq!(
        (work.samples.len(), work.total_counts()[EventRole::Main], work.counters.counts["time_us"]),
        (1, 800, 800)
    );
    let runs: Vec<_> = work.runs.iter().map(|run| (run.total, run.sample_count, run.wall_us)).collect();
    assert_eq!(runs, [(300, 30, Some(600)), (500, 50, Some(1000))]);
    let mut with_statistics = merged.clone();
    let [traced, sampled, unsampled] = [0x1100, 0x1300, 0x1304].map(|address| CodeAddress { library: 0, address });
    let build_statistics = |runs, sampled, footprint| InstructionStatistics {
        executions: runs,
        traced_count: 1000 * runs,
        sampled_count: sampled,
        footprint,
        ..InstructionStatistics::default()
    };
    with_statistics.trace_statistics.entry("work".into()).or_default().instructions =
        [(traced, build_statistics(7, 0, 64))].into();
    with_statistics.trace_statistics.entry("".into()).or_default().instructions = [
        (traced, build_statistics(1, 5, 512)),
        (sampled, build_statistics(2, 9, 4096)),
        (unsampled, build_statistics(3, 0, 128)),
    ]
    .into();
    let expected = [(traced, build_statistics(7, 0, 64)), (sampled, build_statistics(0, 9, 4096))];
    assert_eq!(with_statistics.extract_phase("work").unwrap().trace_statistics["work"].instructions, expected.into());
    assert!(merged.extract_phase("wrok").unwrap_err().to_string().contains("setup, work"));
}
