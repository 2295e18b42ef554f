//! `--symfs` with PE images and PDBs from clang and lld-link. The documents are synthetic, with the addresses and lines
//! that LLVM's tools give.

use std::fs;

use corewait::binary::{Binary, Bytes, Elf};
use corewait::import::import_file;
use proptest::prelude::*;
use regex::Regex;
use serde_json::{Value, json};

use super::{IMAGE_BASE, INTERVAL, find_caveat, get_sample_count, import_document};
use crate::files::generate_mutations;
use crate::support::{Sandbox, create_proptest_config, expect_success};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const PREFERRED_BASE: u64 = 0x1_4000_0000;
/// The multiplication is on line 2, inlined at line 6.
const SOURCE: &str = "namespace job {
static inline long long square(long long x) { return x * x; }
__declspec(noinline) long long sum(volatile long long *values, int count) {
    long long total = 0;
    for (int i = 0; i < count; i++)
        total ^= square(values[i]);
    return total;
}
}
long long values[8];
volatile int count = 8;
extern \"C\" __declspec(dllexport) int start() { return job::sum(values, count) + 1; }
";

/// Builds `directory`/job.exe and its PDB, and returns the relative address of the multiplication.
fn build_image(sandbox: &Sandbox, architecture: &str, directory: &str, source: &str) -> u64 {
    sandbox.write_file(format!("{directory}/job.cpp"), source);
    let script = format!(
        "cd {directory}
        clang --target={architecture}-pc-windows-msvc -O1 -g -gcodeview -fdebug-compilation-dir='C:\\src' -c job.cpp
        lld-link /debug /nodefaultlib /entry:start /subsystem:console '/pdbaltpath:C:\\out\\job.pdb' job.o /out:job.exe
        llvm-objdump -d --no-show-raw-insn job.exe"
    );
    let listing = expect_success(sandbox.build_command("sh").args(["-ec", &script]));
    let captures = Regex::new(r"(?m)^ *([0-9a-f]+):\s+i?mul").unwrap().captures(&listing).expect(&listing);
    u64::from_str_radix(&captures[1], 16).unwrap() - PREFERRED_BASE
}

/// 200 samples at `address`, of 300 on line 6, of 350 in `symbol`.
fn build_document(symbol: &str, address: u64) -> Value {
    json!({"sampling": {
        "pe_file": "C:\\out\\job.exe",
        "modules": [{"name": "job.exe", "address": IMAGE_BASE, "path": "C:\\out\\job.exe"}],
        "events": [{
            "type": "cpu_cycles", "interval": INTERVAL,
            "samples": [{"symbol": symbol, "count": 350}],
            "pcs": [{"address": IMAGE_BASE + address, "count": 200}],
            "annotate": [{"function_name": symbol, "source_code": [
                {"filename": "C:\\src\\job.cpp", "line_number": 6, "hits": 300},
            ]}],
        }],
    }})
}

#[test]
fn pdb_gives_names_inlined_frames_and_code() {
    for architecture in ARCHITECTURES {
        let sandbox = Sandbox::new();
        let address = build_image(&sandbox, architecture, "symfs", SOURCE);
        for symbol in ["job::sum", "__int64 __cdecl job::sum(__int64 volatile *,int)"] {
            let report = import_document(&sandbox, &build_document(symbol, address), "out", &["--symfs", "symfs"]);
            assert_eq!(find_caveat(&report, "no-code"), None);
            assert_eq!(get_sample_count(&report, "functions", "name", "job::sum"), 350);
            assert_eq!([2, 6].map(|line| get_sample_count(&report, "lines", "line", line)), [200, 100]);
            let [row] = &report["rows"].as_array().unwrap()[..] else { panic!("{:#}", report["rows"]) };
            assert_eq!((&row["addr"], &row["count"]), (&json!(format!("{address:x}")), &json!(200 * INTERVAL)));
            assert!(row["text"].as_str().unwrap().contains("mul"), "{row}");
            let build_frame = |function, line| json!({"function": function, "file": "C:/src/job.cpp", "line": line});
            assert_eq!(row["frames"], json!([build_frame("job::square", 2), build_frame("job::sum", 6)]));
        }
        assert!(
            sandbox.run_ok(["show", "out", "--k", "0", "--lines", "--source-dir", "symfs"]).contains("return x * x")
        );
        sandbox.write_file("budget.txt", "square self +50%");
        let gate =
            sandbox.build_corewait_command(["budget", "out", "budget.txt", "--baseline", "out"]).output().unwrap();
        assert_eq!(gate.status.code(), Some(2), "{gate:?}");
    }
}

#[test]
fn pdb_names_unknown_addresses_and_lists_functions_without_any() {
    let sandbox = Sandbox::new();
    let address = build_image(&sandbox, "aarch64", "symfs", SOURCE);
    let mut document = build_document("unknown", address);
    document["sampling"]["events"][0]["annotate"] = json!([]);
    let report = import_document(&sandbox, &document, "out", &["--symfs", "symfs"]);
    assert_eq!(["job::sum", "[unknown]"].map(|name| get_sample_count(&report, "functions", "name", name)), [200, 150]);

    let mut document = build_document("job::sum", address);
    document["sampling"]["events"][0]["pcs"] = json!([]);
    let report = import_document(&sandbox, &document, "out", &["--symfs", "symfs"]);
    assert_eq!((&report["rows"], get_sample_count(&report, "lines", "line", 6)), (&json!([]), 300));
    assert_eq!(get_sample_count(&report, "listing", "addr", format!("{address:x}")), 0);
}

#[test]
fn files_are_found_by_path_in_any_case_and_in_a_symbol_store() {
    let sandbox = Sandbox::new();
    let document = build_document("job::sum", build_image(&sandbox, "x86_64", "build", SOURCE));
    let summary = expect_success(sandbox.build_command("llvm-pdbutil").args(["dump", "--summary", "build/job.pdb"]));
    let guid = Regex::new(r"GUID: \{(.*)\}").unwrap().captures(&summary).unwrap()[1].replace('-', "");
    for (name, path) in [("job.exe", "OUT/Job.EXE".into()), ("job.pdb", format!("job.pdb/{guid}1/job.pdb"))] {
        sandbox.write_file(format!("symfs/{path}"), fs::read(sandbox.path("build").join(name)).unwrap());
    }
    assert_eq!(import_document(&sandbox, &document, "out", &["--symfs", "symfs"])["rows"][0]["line"], 2);
}

#[test]
fn another_build_is_rejected_and_counts_are_kept() {
    let sandbox = Sandbox::new();
    let document = build_document("job::sum", build_image(&sandbox, "aarch64", "symfs", SOURCE));
    let assert_rejected = |document: &Value, reason: &str| {
        let report = import_document(&sandbox, document, "out", &["--symfs", "symfs"]);
        assert!(
            find_caveat(&report, "no-code").is_some_and(|message| message.contains(reason)),
            "{}",
            report["caveats"]
        );
        assert_eq!((&report["rows"], get_sample_count(&report, "lines", "line", 6)), (&json!([]), 300));
    };
    let sections = json!([{"module": "job.exe", "sections": [{"offset": 4096, "virtual_size": 4096}]}]);
    for (key, value) in [("base_address", json!(PREFERRED_BASE)), ("modules_info", sections)] {
        let mut document = document.clone();
        document["sampling"][key] = value;
        assert_rejected(&document, "its sections or entry point differ");
    }
    assert_rejected(&build_document("start", 0x1000), "in other functions or lines");
    let mut moved_line = document.clone();
    moved_line["sampling"]["events"][0]["annotate"][0]["source_code"][0]["instruction_address"] = "1000".into();
    assert_rejected(&moved_line, "in other functions or lines");

    let image = fs::read(sandbox.path("symfs/job.exe")).unwrap();
    let mut older_image = image.clone();
    // The CodeView record is `RSDS`, the GUID, the age and the path.
    older_image[memchr::memmem::find(&image, b"RSDS").unwrap() + 20] += 1;
    sandbox.write_file("symfs/job.exe", older_image);
    assert_rejected(&document, "GUID and age");
    build_image(&sandbox, "aarch64", "symfs", &SOURCE.replace("+ 1", "+ 2"));
    sandbox.write_file("symfs/job.exe", &image);
    assert_rejected(&document, "GUID and age");
    sandbox.write_file("symfs/job.pdb", "text");
    assert_rejected(&document, "not a valid PDB");
    fs::remove_file(sandbox.path("symfs/job.pdb")).unwrap();
    assert_rejected(&document, "job.pdb was not found");
    sandbox.write_file("symfs/job.exe", "text");
    assert_rejected(&document, "not a PE image");
    fs::remove_file(sandbox.path("symfs/job.exe")).unwrap();
    assert_rejected(&document, "job.exe was not found in --symfs");
}

#[test]
fn image_without_pdb_has_exports_with_unwind_ranges() {
    for architecture in ARCHITECTURES {
        let sandbox = Sandbox::new();
        build_image(&sandbox, architecture, "symfs", SOURCE);
        let find_entry_function = || {
            let path = sandbox.path("symfs/job.exe");
            let image = Elf::parse_pe(Bytes::map_file(&path).unwrap()).unwrap();
            let addresses = [image.read_pe_entry_point().unwrap() - PREFERRED_BASE];
            let binary = Binary::new(image, &path, Vec::new(), Vec::new());
            let name = binary.resolve_call_sites(&addresses, &[]).remove(0).function;
            (binary.lock_pdb().is_ok(), name, binary.find_function_ranges(&addresses))
        };
        let (has_pdb, name, ranges) = find_entry_function();
        assert!(has_pdb && &*name == "start");
        fs::remove_file(sandbox.path("symfs/job.pdb")).unwrap();
        assert_eq!(find_entry_function(), (false, name, ranges));
    }
}

#[test]
fn mutated_images_and_pdbs_keep_the_total() {
    let sandbox = Sandbox::new();
    let document = build_document("job::sum", build_image(&sandbox, "x86_64", "symfs", SOURCE));
    let document_path = sandbox.write_file("wperf.json", document.to_string());
    for name in ["symfs/job.exe", "symfs/job.pdb"] {
        let original = fs::read(sandbox.path(name)).unwrap();
        // Most of either file is padding.
        let offsets: Vec<usize> = (0..original.len()).filter(|&offset| !matches!(original[offset], 0 | 0xff)).collect();
        proptest!(create_proptest_config(300), |(start in prop::sample::select(offsets), mutations in generate_mutations(&[&[0xff; 4], &[0; 4]], false))| {
            let (mut bytes, range) = (original.clone(), start..original.len().min(start + 16));
            bytes.splice(range.clone(), mutations.apply(&original[range]));
            sandbox.write_file(name, bytes);
            let recording = import_file(&document_path, Some(&sandbox.path("symfs")), Default::default()).unwrap();
            prop_assert_eq!(recording.total_cost(), 350 * INTERVAL);
        });
        sandbox.write_file(name, original);
    }
}
