//! Data names, against the model-labelled cases in fixtures/data. `--nocapture` prints the measured shares.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use corewait::recording::{CodeAddress, InstructionStatistics, Recording, TraceStatistics};
use corewait::storage::LoadOptions;
use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::Value;

use crate::import::synthetic::{CLOCK, PerfDataBuilder};
use crate::support::{Sandbox, expect_success, get_project_path, report_missing_prerequisite};

/// The expected names of each function, the main one first.
type Labels = BTreeMap<String, Vec<String>>;

/// Compiles fixtures/data/cases.`extension` to `cases` with the space-separated `command`.
fn compile_cases(extension: &str, command: &str) -> (Sandbox, Labels) {
    let (sandbox, source) = (Sandbox::new(), get_project_path(&format!("fixtures/data/cases.{extension}")));
    let (compiler, flags) = command.split_once(' ').unwrap();
    expect_success(sandbox.build_command(compiler).args(flags.split(' ')).args(["-o", "cases"]).arg(&source));
    let parse_label = |line: &str| {
        let (function, names) = line.trim().strip_prefix("// data ")?.split_once(": ")?;
        Some((function.into(), names.split(' ').map(String::from).collect()))
    };
    (sandbox, fs::read_to_string(source).unwrap().lines().filter_map(parse_label).collect())
}

fn iter_entries<'r>(value: &'r Value, list: &str) -> impl Iterator<Item = &'r Value> + use<'r> {
    value[list].as_array().unwrap().iter()
}

fn find_entry<'r>(value: &'r Value, list: &str, key: &str, expected: &str) -> &'r Value {
    iter_entries(value, list)
        .find(|entry| entry[key] == expected)
        .unwrap_or_else(|| panic!("no {expected} in {}", value[list]))
}

fn assert_stalls_are_named(extension: &str, command: &str) {
    let (sandbox, labels) = compile_cases(extension, command);
    sandbox.run_ok(["record", "out", "--", "./cases"]);
    let report = sandbox.show_json("out", &[]);
    let (mut total, mut named, mut wrong) = (0.0, 0.0, 0.0);
    for row in iter_entries(&report, "rows").filter(|row| row["cause"] == "mem") {
        let Some(expected) = labels.get(row["function"].as_str().unwrap()) else { continue };
        let (share, name) = (row["share"].as_f64().unwrap(), row["data"].as_str());
        let is_expected = expected.iter().any(|expected| Some(&**expected) == name);
        total += share;
        named += if name.is_some() { share } else { 0.0 };
        wrong += if name.is_some() && !is_expected { share } else { 0.0 };
        if !is_expected && share > 0.001 {
            println!("{share:.3} {} `{}`: {name:?}", row["function"], row["text"]);
        }
    }
    println!("{command}: {:.1}% named, {:.1}% wrong", 100.0 * named / total, 100.0 * wrong / named);
    assert!(total > 0.1 && named >= 0.8 * total && wrong < 0.05 * named, "{total} {named} {wrong}");
}

#[test]
fn c_stalls_are_named() {
    assert_stalls_are_named("c", "cc -O2 -g -pthread");
}

#[test]
fn cpp_stalls_are_named() {
    assert_stalls_are_named("cpp", "c++ -O2 -g");
}

#[test]
fn rust_stalls_are_named() {
    assert_stalls_are_named("rs", "rustc -O -g --edition=2024");
}

/// Imports a synthetic sample for each function of `cases`.
fn import_functions(sandbox: &Sandbox) -> Recording {
    let binary = fs::read(sandbox.path("cases")).unwrap();
    let file = object::File::parse(&*binary).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let (start, size) = text.file_range().unwrap();
    let mut builder = PerfDataBuilder::new(&[CLOCK]);
    builder.add_mapping(1, "/cases");
    let offsets = file.symbols().map(|symbol| symbol.address().wrapping_sub(text.address()));
    offsets.filter(|&offset| offset < size).for_each(|offset| _ = builder.add_sample_at(start + offset, 2, 0, 1000));
    sandbox.write_file("perf.data", builder.to_file_bytes());
    sandbox.run_ok(["import", "perf.data", "out", "--symfs", "."]);
    Recording::load(&sandbox.path("out"), LoadOptions::default()).unwrap()
}

fn assert_import_has_main_names(command: &str) {
    let (sandbox, labels) = compile_cases("c", command);
    let recording = import_functions(&sandbox);
    let library = &recording.libraries[0];
    for (name, expected) in labels {
        let function = library.functions.iter().find(|function| function.name == name).unwrap();
        let references = library.data.references.range(function.start..function.end);
        let names: BTreeSet<&str> = references.map(|(_, reference)| &*reference.name).collect();
        assert!(names.contains(&*expected[0]), "{command}: {name} has {names:?}");
        // Unoptimised code also accesses its local variables.
        let is_expected = |name: &&str| expected.iter().any(|expected| expected == name);
        assert!(command.contains("-O0") || names.iter().all(is_expected), "{command}: {name} has {names:?}");
    }
}

#[test]
fn imports_are_named_under_any_compiler_options() {
    for flags in [
        "-O0 -g",
        "-Os -gdwarf-4",
        "-O3 -g -gz -fno-omit-frame-pointer",
        "-O2 -g -fno-pie -no-pie",
        "-O2 -g -fPIC -shared",
        "-O2 -g -flto",
    ] {
        assert_import_has_main_names(&format!("cc {flags} -pthread"));
    }
}

#[test]
fn aarch64_imports_are_named() {
    let compiler = if cfg!(target_arch = "aarch64") { "cc" } else { "aarch64-linux-gnu-gcc" };
    if Sandbox::new().build_command(compiler).arg("--version").output().is_err() {
        return report_missing_prerequisite("aarch64-linux-gnu-gcc is not installed");
    }
    for flags in ["-O0", "-O2", "-O3 -fPIC -shared"] {
        assert_import_has_main_names(&format!("{compiler} {flags} -g -march=armv8.1-a -pthread"));
    }
}

#[test]
fn corrupt_debug_information_keeps_the_import_working() {
    let (sandbox, _) = compile_cases("c", "cc -O2 -g -pthread");
    let original = fs::read(sandbox.path("cases")).unwrap();
    let file = object::File::parse(&*original).unwrap();
    for seed in 0..24 {
        let name = [".debug_info", ".debug_loclists", ".debug_abbrev"][seed % 3];
        let (start, size) = file.section_by_name(name).unwrap().file_range().unwrap();
        let mut binary = original.clone();
        let section = &mut binary[start as usize..][..size as usize];
        section.iter_mut().skip(16 + 37 * seed).step_by(97 + 61 * seed).for_each(|byte| *byte ^= 1 << (seed / 3));
        sandbox.write_file("cases", binary);
        assert!(!import_functions(&sandbox).libraries[0].data.references.is_empty(), "seed {seed}");
    }
}

#[test]
fn sparsely_read_structure_gets_a_layout_and_split_advice() {
    let (sandbox, _) = compile_cases("c", "cc -O2 -g -pthread");
    sandbox.run_ok(["record", "single", "--", "./cases", "short"]);
    fs::remove_file(sandbox.path("cases")).unwrap();
    sandbox.run_ok(["merge", "out", "single", "single"]);
    let report = sandbox.show_json("out", &[]);
    let entry = find_entry(&report, "data", "name", "particle.mass");
    assert_eq!([&entry["type"], &entry["field"], &entry["variable"]], ["particle", "mass", "particles"]);
    assert!(entry["allocated_at"].is_null() && entry["share"].as_f64().unwrap() > 0.05, "{entry}");
    let structure = find_entry(&report, "data_types", "name", "particle");
    assert_eq!([&structure["size"], &structure["used_bytes"]], [128, 8]);
    assert_eq!(structure["line_use"], 0.125);
    let used_fields = iter_entries(structure, "fields").filter(|field| field["used"] == true);
    assert_eq!(used_fields.map(|field| field["offset"].as_u64().unwrap()).collect::<Vec<_>>(), [48]);
    let findings = sandbox.run_ok(["show", "out", "--findings", "--fn", "sum_masses"]);
    assert!(findings.contains("8 of 128 bytes are read: split the structure particle"), "{findings}");

    let text = sandbox.run_ok(["show", "out", "--data"]);
    assert!(["histogram", "particle, 128 bytes", "double[3]"].iter().all(|part| text.contains(part)), "{text}");
    let csv = sandbox.run_ok(["show", "out", "--data", "--csv", "--fn", "sum_masses"]);
    assert!(csv.contains("\nparticle.mass,particle,mass,particles,") && !csv.contains("histogram"), "{csv}");

    sandbox.write_file("out/data.tsv", sandbox.read_file("out/data.tsv").replace("\t128\t48\t56", "\t128\t56\t48"));
    assert!(sandbox.run_failing(["show", "out"]).contains("data.tsv"));
}

/// Replaces the trace statistics of `out` with synthetic contention between `produce` and `consume`, since on a loaded
/// machine the threads may never run at the same time.
fn write_contention(sandbox: &Sandbox) {
    let mut recording = Recording::load(&sandbox.path("out"), LoadOptions::default()).unwrap();
    let library = recording.libraries.iter().position(|library| library.file_name() == "cases").unwrap();
    let [produced, consumed] = ["statistics.produced", "statistics.consumed"].map(|name| {
        let mut references = recording.libraries[library].data.references.iter();
        let (&address, _) = references.find(|(_, reference)| &*reference.name == name).unwrap();
        CodeAddress { library: library as u32, address }
    });
    let statistics = InstructionStatistics {
        traced_count: 1000,
        trace_count: 10,
        executions: 1000,
        misses: 1000,
        sharing_misses: 1000,
        memory_stall_cycles: 100_000,
        false_sharing_cycles: 100_000,
        ..InstructionStatistics::default()
    };
    let phase = TraceStatistics {
        instructions: [(produced, statistics), (consumed, statistics)].into(),
        interferences: [((produced, consumed), 1000), ((consumed, produced), 1000)].into(),
        ..TraceStatistics::default()
    };
    recording.trace_statistics = [(String::new(), phase)].into();
    recording.save(&sandbox.path("out")).unwrap();
}

#[test]
fn false_sharing_names_both_fields_and_threads() {
    let (sandbox, _) = compile_cases("c", "cc -O2 -g -pthread");
    sandbox.run_ok(["record", "out", "--", "./cases", "sharing"]);
    write_contention(&sandbox);
    let report = sandbox.show_json("out", &[]);
    let entry = iter_entries(&report, "data").find(|entry| !entry["sharing"].is_null());
    let entry = entry.unwrap_or_else(|| panic!("no sharing in {}", report["data"]));
    let sharing = &entry["sharing"];
    let sides =
        [[&entry["name"], &sharing["thread"]["name"]], [&sharing["peer_data"], &sharing["peer_thread"]["name"]]];
    let sides = BTreeSet::from(sides.map(|side| side.map(|name| name.as_str().unwrap())));
    assert_eq!(sides, [["statistics.consumed", "consumer"], ["statistics.produced", "producer"]].into());
    assert!(sandbox.run_ok(["show", "out", "--findings"]).contains("writes statistics."));
}

#[test]
fn misses_name_their_allocation_site() {
    let (sandbox, _) = compile_cases("c", "cc -O2 -g -pthread");
    sandbox.run_ok(["record", "single", "--heap", "--", "./cases", "short"]);
    sandbox.run_ok(["merge", "out", "single", "single"]);
    let report = sandbox.show_json("out", &[]);
    let sites = [("particle.mass", "create_particles"), ("order.", "create_orders"), ("histogram", "")];
    let allocated: Vec<_> = iter_entries(&report, "data").filter(|entry| !entry["allocated_at"].is_null()).collect();
    assert!(!allocated.is_empty(), "{}", report["data"]);
    for (name, expected) in sites {
        for entry in allocated.iter().filter(|entry| entry["name"].as_str().unwrap().starts_with(name)) {
            assert!(iter_entries(entry, "allocated_at").any(|function| function == expected), "{entry}");
        }
    }
    assert!(sandbox.run_ok(["show", "out", "--findings"]).contains("allocated at cases.c:"));
}

#[test]
fn without_debug_information_globals_are_named_and_a_rebuild_is_advised() {
    let (sandbox, _) = compile_cases("c", "cc -O2 -pthread");
    sandbox.run_ok(["record", "out", "--", "./cases", "short"]);
    let report = sandbox.show_json("out", &[]);
    assert!(find_entry(&report, "data", "name", "histogram")["type"].is_null());
    assert!(
        iter_entries(&report, "rows").filter(|row| row["function"] == "sum_masses").all(|row| row["data"].is_null())
    );
    assert!(sandbox.run_ok(["show", "out", "--data"]).contains("no types for cases; rebuild it with -g"));
}
