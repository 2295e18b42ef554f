//! perf and simpleperf files.

mod records;
pub mod synthetic;
mod wperf;

use std::collections::BTreeMap;
use std::fs::{self, File};

use corewait::import::import_file;
use corewait::recording::{ExecutionMode, Recording, Unit};
use proptest::prelude::*;
use proptest::sample::Index;

use self::synthetic::{BRANCH_MISSES, CLOCK, CYCLES, Event, FAULTS, PerfDataBuilder, encode_record, encode_words};
use crate::files::generate_mutations;
use crate::support::{
    Sandbox, create_proptest_config, expect_success, get_shared_path, report_missing_prerequisite, sum_function_shares,
};

/// A data file with one sample, of `cycles` cycles.
pub fn build_single_sample_file(cycles: u64) -> Vec<u8> {
    PerfDataBuilder::new(&[CYCLES]).add_mapping(1, "/absent/job").add_sample(2, 0, cycles).to_file_bytes()
}

fn import_bytes(bytes: &[u8]) -> anyhow::Result<Recording> {
    let sandbox = Sandbox::new();
    import_file(&sandbox.write_file("perf.data", bytes), None, Default::default())
}

fn build_two_library_data() -> PerfDataBuilder {
    let mut data = PerfDataBuilder::new(&[CYCLES, BRANCH_MISSES]);
    data.set_command(&["perf", "record", "env", "TOKEN=hunter2", "sh", "-c", "KEY='open sesame' ./job"]);
    // Each CPU's ring buffer is written in turn, so file order is not time order.
    data.add_sample(20, 0, 300)
        .add_sample(40, 0, 100)
        .add_sample(41, 1, 9)
        .add_mapping(10, "/absent/first")
        .add_mapping(30, "/absent/second");
    data
}

#[test]
fn file_pipe_and_stdin_imports_match() {
    let sandbox = Sandbox::new();
    sandbox.write_file("file.data", build_two_library_data().to_file_bytes());
    let pipe = File::open(sandbox.write_file("pipe.data", build_two_library_data().to_pipe_bytes())).unwrap();
    sandbox.run_ok(["import", "file.data", "a"]);
    sandbox.run_ok(["import", "pipe.data", "b"]);
    expect_success(sandbox.build_corewait_command(["import", "-", "c"]).stdin(pipe));
    for output_directory in ["a", "b", "c"] {
        assert_eq!(
            sandbox.read_file(format!("{output_directory}/dsos.tsv")),
            "75.00\t300\t/absent/first\n25.00\t100\t/absent/second\n"
        );
        assert!(
            sandbox.read_file(format!("{output_directory}/meta.txt")).contains("\tperf ... ... ... sh -c '... ...'\n")
        );
    }
}

#[test]
fn main_event_priority_is_cycles_clock_first() {
    let hybrid = [(0, 4 << 32, "cpu_core/cycles/"), (0, 8 << 32, "cpu_atom/cycles/")];
    // The sample of the event at index `n` has the period 10^n.
    let cases: [(&[Event], &[u64], _, _); 8] = [
        (
            &[(1, 0, "cpu-clock/period=1000000/u"), (1, 1, "task-clock/period=1000000/u")],
            &[0, 1],
            Unit::Ns,
            [1, 0, 0, 0],
        ),
        (&[(0, 0, "cycles/period=9/"), (0, 0, "cpu-cycles/freq=9,time=1/")], &[0, 1], Unit::Cycles, [1, 0, 0, 0]),
        (&[CLOCK, BRANCH_MISSES, CYCLES], &[0, 1, 2], Unit::Cycles, [100, 0, 0, 10]),
        (&[CYCLES, FAULTS, CLOCK], &[1, 2], Unit::Ns, [100, 0, 0, 0]),
        (&[CYCLES, FAULTS, BRANCH_MISSES], &[1, 2], Unit::Events, [10, 0, 0, 100]),
        (&[BRANCH_MISSES, FAULTS], &[0, 1], Unit::Events, [1, 0, 0, 0]),
        (&[CYCLES, (0, 0, "cycles:pp")], &[0, 1], Unit::Cycles, [1, 0, 0, 0]),
        (&hybrid, &[0, 1], Unit::Cycles, [11, 0, 0, 0]),
    ];
    for (events, sampled, unit, totals) in cases {
        let mut data = PerfDataBuilder::new(events);
        sampled.iter().for_each(|&event| _ = data.add_sample(5, event, 10u64.pow(event as u32)));
        let recording = import_bytes(&data.to_file_bytes()).unwrap();
        assert_eq!((recording.metadata.unit, recording.total_counts().0), (unit, totals), "{events:?}");
        assert_eq!(recording.metadata.core_type_counts.get("cpu_atom"), (events == hybrid).then_some(&10));
    }
}

#[test]
fn trailing_record_data_is_skipped() {
    let mut data = build_two_library_data();
    let (tracing, aux) =
        (encode_record(66, 0, &encode_words(&[16])), encode_record(71, 0, &encode_words(&[24, 0, 0, 0, 0])));
    let kernel_symbols = [encode_record(32769, 1, &[]), vec![0xff; 1 << 16]].concat();
    data.records.extend([tracing, vec![0xff; 16], aux, vec![0xff; 24], kernel_symbols].concat());
    data.add_sample(50, 0, 1);
    for bytes in [data.to_file_bytes(), data.to_pipe_bytes()] {
        assert_eq!(import_bytes(&bytes).unwrap().total_counts().0, [401, 0, 0, 9]);
    }
}

#[test]
fn invalid_input_fails_without_output() {
    let sandbox = Sandbox::new();
    let (file, pipe) = (build_two_library_data().to_file_bytes(), build_two_library_data().to_pipe_bytes());
    let cases = [
        (b"#!/bin/sh\n".to_vec(), "not a perf or simpleperf"),
        (Vec::new(), "not a perf or simpleperf"),
        (b"2ELIFREP".to_vec(), "big-endian"),
        (file[..file.len() - 1].into(), "truncated"),
        (pipe[..pipe.len() - 1].into(), "truncated"),
        (PerfDataBuilder::new(&[CYCLES]).to_file_bytes(), "killed before it finished"),
        (PerfDataBuilder::new(&[CYCLES]).add_mapping(1, "/job").to_file_bytes(), "no samples"),
        (build_two_library_data().add_sample(60, 0, u64::MAX).to_file_bytes(), "64 bits"),
    ];
    for (bytes, expected_message) in cases {
        sandbox.write_file("bad.data", bytes);
        let message = sandbox.run_failing(["import", "bad.data", "out"]);
        assert!(message.contains("bad.data") && message.contains(expected_message), "{message}");
        assert!(!sandbox.path("out").exists());
    }
    (0..file.len()).for_each(|length| assert!(import_bytes(&file[..length]).is_err(), "truncated to {length} bytes"));
}

#[test]
fn perf_file_resolves_only_matching_build_id() {
    let sandbox = Sandbox::new();
    let source = "__attribute__((noinline)) void spin(void) { for (volatile long i = 0; i < 100000000; i++); }\n\
        int main(void) { spin(); }";
    let job = sandbox.compile_c("job", source, &["-Wl,--build-id"]);
    let mut perf = sandbox.build_command("perf");
    perf.args(["record", "--no-buildid-cache", "-e", "cpu-clock:u", "-g", "-o", "perf.data"]).arg(&job);
    if !perf.output().is_ok_and(|output| output.status.success()) {
        return report_missing_prerequisite("perf cannot record here");
    }
    let measure_spin_share = |flags: &[&str]| {
        sandbox.run_ok(["import", "perf.data", "out"].iter().chain(flags));
        sum_function_shares(&sandbox.show_json("out", &[]), "spin")
    };
    assert!(measure_spin_share(&[]) > 0.8);
    sandbox.write_file(format!("symfs{}", job.display()), fs::read(&job).unwrap());
    sandbox.compile_c("job", &source.replace("100000000", "7"), &["-Wl,--build-id"]);
    assert_eq!(measure_spin_share(&[]), 0.0);
    assert!(measure_spin_share(&["--symfs", "symfs"]) > 0.8);
    fs::rename(sandbox.path(format!("symfs{}", job.display())), sandbox.path("symfs/renamed")).unwrap();
    assert!(measure_spin_share(&["--symfs", "symfs"]) > 0.8);
}

#[test]
fn file_without_build_id_is_found_by_name_and_caveat_weighs_periods() {
    let sandbox = Sandbox::new();
    let mut data = PerfDataBuilder::new(&[CYCLES]);
    data.add_mapping(1, "/absent/job").add_mapping(50, "/absent/other");
    (0..20).for_each(|index| _ = data.add_sample(2 + index, 0, 1).add_sample(51 + index, 0, 3));
    sandbox.write_file("perf.data", data.to_file_bytes());
    sandbox.write_file("symfs/job", fs::read(sandbox.compile_c("job", "int main(void) {}", &[])).unwrap());
    sandbox.run_ok(["import", "perf.data", "out", "--symfs", "symfs"]);
    let caveats = sandbox.read_file("out/caveats.tsv");
    assert!(caveats.contains("75% of the samples") && caveats.contains("/absent/other was not found"), "{caveats}");
}

#[test]
fn anonymous_pages_over_an_executable_belong_to_it() {
    for (path, expected_library) in [("/absent/job", "/absent/job"), ("/absent/libjob.so", "//anon")] {
        let mut data = PerfDataBuilder::new(&[CYCLES]);
        data.add_mapping(1, path).add_mapping(2, "//anon").add_sample(3, 0, 100);
        assert_eq!(import_bytes(&data.to_file_bytes()).unwrap().libraries[0].name, expected_library);
    }
}

#[test]
fn event_flag_selects_the_main_event() {
    let sandbox = Sandbox::new();
    let mut data = PerfDataBuilder::new(&[CYCLES, FAULTS]);
    sandbox.write_file(
        "perf.data",
        data.add_mapping(1, "/absent/job").add_sample(2, 0, 100).add_sample(3, 1, 7).to_file_bytes(),
    );
    sandbox.run_ok(["import", "perf.data", "out", "--event", FAULTS.2]);
    assert_eq!(sandbox.show_json("out", &[])["total"], 7);
    assert!(sandbox.run_failing(["import", "perf.data", "out", "--event", "absent"]).contains(FAULTS.2));
}

#[test]
fn public_files_match_expected_totals() {
    let Some(directory) = get_shared_path("perfdata") else { return };
    let (sandbox, table) = (Sandbox::new(), fs::read_to_string(directory.join("expected.tsv")).unwrap());
    let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    let files: Vec<_> = rows.chunk_by(|a, b| a[0] == b[0]).collect();
    assert_eq!(files.len(), 20);
    for rows in files {
        expect_success(sandbox.build_corewait_command(["import"]).arg(directory.join(rows[0][0])).arg("out"));
        let recording = Recording::load(&sandbox.path("out"), Default::default()).unwrap();
        let mut sums = BTreeMap::from([("*", sandbox.show_json("out", &[])["total"].as_u64().unwrap())]);
        for (key, count) in recording.iter_rows().filter(|(key, _)| key.is_cost()) {
            // A kernel sample with a call chain is stored at the user instruction that entered the kernel.
            let name = &recording.libraries[key.address.library as usize].name;
            *sums.entry(if key.mode == ExecutionMode::User { name } else { "[kernel]" }).or_default() += count;
        }
        // In each of these files, the first event is the main one.
        for row in rows.iter().filter(|row| row[1] == rows[0][1]) {
            assert_eq!(sums.get(row[2]).copied(), row[4].parse().ok(), "{row:?}");
        }
    }
}

const MUTATION_TOKENS: &[&[u8]] =
    &[&[0; 8], &[0xff; 8], &[0xff, 0xff, 0xff, 0x7f], &[0, 0, 0, 0, 1], &[71], &[81], &[83]];

proptest! {
    #![proptest_config(create_proptest_config(600))]

    #[test]
    fn mutated_input_never_panics(is_pipe: bool, mutation in generate_mutations(MUTATION_TOKENS, false)) {
        let bytes = if is_pipe { build_two_library_data().to_pipe_bytes() } else { build_two_library_data().to_file_bytes() };
        if let Ok(recording) = import_bytes(&mutation.apply(&bytes)) {
            prop_assert_eq!(recording.total_cost(), recording.runs[0].total);
        }
    }
}

#[test]
fn mutated_public_files_never_panic() {
    let Some(directory) = get_shared_path("perfdata") else { return };
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "data"));
    paths.sort();
    proptest!(create_proptest_config(100), |(path_index: Index, part in 0..3usize, mutation in generate_mutations(MUTATION_TOKENS, false))| {
        let mut bytes = fs::read(path_index.get(&paths)).unwrap();
        // Size fields are near the start and the end, which a uniform choice would seldom hit.
        let part = [0..bytes.len(), 0..1000, bytes.len().saturating_sub(4000)..bytes.len()][part].clone();
        let mutated = mutation.apply(&bytes[part.clone()]);
        bytes.splice(part, mutated);
        if let Ok(recording) = import_bytes(&bytes) {
            prop_assert_eq!(recording.total_cost(), recording.runs[0].total);
        }
    });
}

#[test]
fn imported_command_is_redacted_from_the_sampled_program() {
    let sandbox = Sandbox::new();
    let mut data = build_two_library_data();
    data.set_command(&["perf", "record", "first", "--", "hunter2", "perf.data"]);
    sandbox.write_file("perf.data", data.to_file_bytes());
    for (flags, expected) in
        [(&[][..], "first ... ... perf.data"), (&["--keep-args"], "perf record first -- hunter2 perf.data")]
    {
        sandbox.run_ok([&["import", "perf.data", "out"], flags].concat());
        assert!(sandbox.read_file("out/meta.txt").contains(&format!("command\t{expected}\n")));
    }
}
