//! The format variants of the Mojo corewait's recordings.

use std::collections::BTreeMap;

use corewait::isa::Isa;
use corewait::recording::{EventRole, Function, Library};

use super::{LISTING, SAMPLES, load_recording, write_mojo_recording};
use crate::support::{Sandbox, get_shared_path, sum_function_shares};

/// The library of a recording with `listing` and one sample at each of `addresses`.
fn load_library(listing: impl AsRef<[u8]>, addresses: &[u64]) -> Library {
    let sandbox = Sandbox::new();
    sandbox.write_file("objdump.txt", listing);
    sandbox.write_file(
        "samples.tsv",
        addresses.iter().map(|address| format!("cycles\tjob\t{address:x}\t5\n")).collect::<String>(),
    );
    load_recording(&sandbox.path("")).unwrap().libraries.remove(0)
}

fn list_instructions(library: &Library) -> Vec<(u64, &[u8], &str)> {
    let instructions = library.functions.iter().flat_map(|function| &function.instructions);
    instructions.map(|instruction| (instruction.address, &*instruction.bytes, &*instruction.text)).collect()
}

fn list_function_names(library: &Library) -> Vec<&str> {
    library.functions.iter().map(|function| &*function.name).collect()
}

#[test]
fn samples_and_listing_are_sufficient() {
    let sandbox = Sandbox::new();
    sandbox.write_file("out/objdump.txt", LISTING);
    sandbox.write_file("out/samples.tsv", SAMPLES);
    let report = sandbox.show_json("out", &["--k", "0"]);
    assert_eq!((&report["unit"], &report["total"]), (&"cycles".into(), &8000.into()));
    assert_eq!((sum_function_shares(&report, "scan"), sum_function_shares(&report, "sum up")), (0.75, 0.25));
    assert_eq!(report["rows"][0]["text"], "add rdi, 0x8");
    let recording = load_recording(&sandbox.path("out")).unwrap();
    assert_eq!(list_function_names(&recording.libraries[0]), ["scan", "sum up"]);
    assert_eq!(recording.runs[0].sample_count, 4, "no period can be longer than 2000");
}

#[test]
fn inferred_period_is_capped() {
    let sandbox = Sandbox::new();
    sandbox.write_file("out/objdump.txt", LISTING);
    sandbox.write_file("out/samples.tsv", "cycles\tjob\t1103\t600000000\ncycles\tjob\t1300\t400000000\n");
    assert_eq!(load_recording(&sandbox.path("out")).unwrap().runs[0].sample_count, 1000);
}

#[test]
fn gnu_listing_with_bytes_and_continuation_lines() {
    let listing = "\njob:     file format elf64-x86-64\n\n\nDisassembly of section .text:\n\n\
        0000000000001100 <f>:\nf():\n/src/f.c:3\n\
        \x20   1100:\t48 b8 01 02 03 04 05 \tmovabs rax,0x807060504030201\n\
        \x20   1107:\t06 07 08 \n\
        \x20   110a:\tdc c1                \tfadd   st(1),st\n\t...\n\
        \x20   1120:\t\\--> 75 de                \tjne    1100 <f>\n";
    let library = load_library(listing, &[0x1121]);
    let long = [0x48, 0xb8, 1, 2, 3, 4, 5, 6, 7, 8];
    let expected: [(u64, &[u8], &str); 3] = [
        (0x1100, &long, "movabs rax,0x807060504030201"),
        (0x110a, &[0xdc, 0xc1], "fadd st(1),st"),
        (0x1120, &[0x75, 0xde], "jne 1100 <f>"),
    ];
    assert_eq!((library.isa, list_instructions(&library)), (Some(Isa::X86_64), expected.to_vec()));
}

#[test]
fn aarch64_byte_formats_parse() {
    let bytes = [0x20, 0x74, 0x0b, 0xd5];
    for (byte_column, bytes) in [
        ("\td50b7420 \t", &bytes[..]),
        (" d50b7420     \t", &bytes),
        (" 20 74 0b d5  \t", &bytes),
        ("      \t", &[]),
        ("\t", &[]),
    ] {
        let library = load_library(
            format!("0000000000009100 <f>:\n    9100:{byte_column}dc\tzva, x0\n    9104:{byte_column}ldr\tx0, [x1]\n"),
            &[0x9104],
        );
        assert_eq!(
            list_instructions(&library),
            [(0x9100, bytes, "dc zva, x0"), (0x9104, bytes, "ldr x0, [x1]")],
            "{byte_column:?}"
        );
        assert_eq!((library.isa, library.functions[0].end), (Some(Isa::Aarch64), 0x9108));
    }
}

#[test]
fn function_names_allow_duplicates_and_any_byte() {
    let unusual_name: &[u8] = b"a<b>:\t\x1b[2J \xff 10 <c>:";
    let function = |start: u64, name: &[u8]| {
        [
            format!("{start:016x} <").as_bytes(),
            name,
            format!(">:\n{start:x}:\tcall\t0x30 <").as_bytes(),
            unusual_name,
            b">\n",
        ]
        .concat()
    };
    let library = load_library(
        [function(0x30, unusual_name), function(0x10, b"duplicate"), function(0x20, b"duplicate")].concat(),
        &[0x10, 0x20, 0x30],
    );
    assert_eq!(list_function_names(&library), ["duplicate", "duplicate", r"a<b>:\x09\x1b[2J \xff 10 <c>:"]);
}

#[test]
fn long_names_shorten_consistently() {
    let name = |middle: char| format!("{0}{middle}{0}", "f[T]>::".repeat(100_000));
    let function =
        |start: u64, name: String| format!("{start:016x} <{name}>:\n{start:x}:\tjmp\t{start:#x} <{name}+0x0>\n");
    let library = load_library(function(0x10, name('a')) + &function(0x20, name('b')), &[0x10, 0x20]);
    let [a, b] = list_function_names(&library)[..] else { panic!("not two functions") };
    assert!(a != b && a.len() < 1000 && a.starts_with("f[T]>::f[T]"));
    assert_eq!(list_instructions(&library)[0].2, format!("jmp 0x10 <{a}+0x0>"));
    assert_eq!(list_function_names(&load_library(function(0x80, name('b')), &[0x80])), [b]);
}

#[test]
fn multi_chunk_function_loads_completely() {
    let function = |start: u64| {
        let lines: String = (start..start + 20_000).map(|address| format!("{address:8x}:      \tinc\trax\n")).collect();
        format!("\n{start:016x} <f{start}>:\n{lines}")
    };
    let listing = [0, 20_000, 40_000].map(function).concat();
    for sample in [20_000, 21_000, 30_000, 39_999] {
        let library = load_library(&listing, &[sample]);
        assert_eq!(list_function_names(&library), ["f20000"]);
        assert!(list_instructions(&library).iter().map(|instruction| instruction.0).eq(20_000..40_000));
    }
}

#[test]
fn listing_is_assigned_to_matching_library() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    let others = "cycles\tlibc.so.6\t1103\t12000\ncycles\tlibc.so.6\t1105\t12000\n";
    sandbox.write_file("out/samples.tsv", format!("{others}{SAMPLES}"));
    let report = sandbox.show_json("out", &[]);
    assert_eq!((&report["total"], sum_function_shares(&report, "scan")), (&32000.into(), 0.1875));

    // If the addresses match both libraries, meta.txt selects one.
    sandbox.write_file("out/samples.tsv", "cycles\tlibc.so.6\t1103\t3000\ncycles\tjob\t1103\t1000\n");
    sandbox.write_file("out/meta.txt", "binary\t/data/local/tmp/job\n");
    assert_eq!(sum_function_shares(&sandbox.show_json("out", &[]), "scan"), 0.25);
}

#[test]
fn unordered_rows_sum_by_address() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    let (mut text, mut expected) = (String::new(), BTreeMap::<_, [u64; 4]>::new());
    for row in 0..30_000u64 {
        let (role, library, address) = (row % 4, row % 3, row * row % 4999);
        text += &format!("{}\tlib{library}\t{address:x}\t{row}\n", ["cycles", "mem", "fe", "br"][role as usize]);
        expected.entry((library as u32, address)).or_default()[role as usize] += row;
    }
    sandbox.write_file("out/samples.tsv", text);
    let samples = load_recording(&sandbox.path("out")).unwrap().samples;
    assert!(
        samples
            .iter()
            .map(|(code_address, counts)| ((code_address.library, code_address.address), counts.0))
            .eq(expected)
    );
}

#[test]
fn unsupported_syntax_is_rejected() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    sandbox.write_file("out/objdump.txt", "0000000000001100 <scan>:\n    1103:\tmov    (%rdi),%rax\n");
    assert!(sandbox.run_failing(["show", "out"]).contains("AT&T"));
    sandbox.write_file("out/objdump.txt", LISTING.replace("add", "\x1b[33madd\x1b[0m"));
    assert!(sandbox.run_failing(["show", "out"]).contains("colour"));
}

#[test]
fn build_mismatch_is_detected_by_hash_or_listing() {
    let sandbox = Sandbox::new();
    let load_variant = |listing: &str, meta: &str| {
        write_mojo_recording(&sandbox, "out");
        sandbox.write_file("out/objdump.txt", listing);
        sandbox.write_file("out/meta.txt", meta);
        load_recording(&sandbox.path("out")).unwrap()
    };
    let (original, changed) = (load_variant(LISTING, ""), load_variant(&LISTING.replace("0x8", "0x10"), ""));
    assert!(original.ensure_same_build(&load_variant(LISTING, "sha256\tab\n")).is_ok());
    assert!(original.ensure_same_build(&changed).unwrap_err().to_string().contains("listings of scan differ"));
    let mut moved = original.clone();
    let functions = &mut moved.libraries[0].functions;
    functions.remove(0);
    functions.push(Function { name: "scan".into(), start: 0x2000, end: 0x2010, instructions: Vec::new() });
    assert!(original.ensure_same_build(&moved).unwrap_err().to_string().contains("scan has moved"));
    let error =
        load_variant(LISTING, "sha256\tab\n").ensure_same_build(&load_variant(LISTING, "sha256\tcd\n")).unwrap_err();
    assert!(error.to_string().contains("sha256"));

    let mut merged = original;
    merged.merge_recording(changed).unwrap();
    let libraries: Vec<_> = merged.libraries.iter().map(|library| &*library.name).collect();
    assert_eq!(libraries, ["job", "job (build 2)"]);
}

#[test]
fn common_shell_does_not_imply_same_build() {
    let sandbox = Sandbox::new();
    let load_with_shell = |program: &str| {
        write_mojo_recording(&sandbox, "out");
        sandbox.write_file("out/samples.tsv", SAMPLES.replace("job", program) + "cycles\t/bin/sh\t50\t10\n");
        load_recording(&sandbox.path("out")).unwrap()
    };
    assert!(load_with_shell("old").ensure_same_build(&load_with_shell("old")).is_ok());
    assert!(
        load_with_shell("old")
            .ensure_same_build(&load_with_shell("new"))
            .unwrap_err()
            .to_string()
            .contains("old and new")
    );
}

#[test]
fn parallel_scan_preserves_sections() {
    let function = |start: u64| format!("\n{start:016x} <f>:\n{start:8x}:      \tret\n");
    let section =
        |name: &str| format!("\n{name}:\tfile format elf64-x86-64\n") + &String::from_iter((0..12_000).map(function));
    let samples = |name: &str, step| {
        String::from_iter((0..12_000).step_by(step).map(|address| format!("time\t{name}\t{address:x}\t1\n")))
    };
    let sandbox = Sandbox::new();
    sandbox.write_file("objdump.txt", ["/lib/a", "/lib/b", "/lib/c"].map(section).concat());
    sandbox.write_file("samples.tsv", samples("a", 1) + &samples("b", 2) + &samples("c", 3));
    let libraries = load_recording(&sandbox.path("")).unwrap().libraries;
    assert_eq!(Vec::from_iter(libraries.iter().map(|library| list_instructions(library).len())), [12_000, 6000, 4000]);
}

#[test]
fn hardware_recordings_load() {
    let Some(skid) = get_shared_path("skid") else { return };
    for (core, isa, cycles) in [("zen4", Isa::X86_64, 2_422_000_000), ("cortex-a76", Isa::Aarch64, 831_000_000)] {
        let recording = load_recording(&skid.join(core)).unwrap();
        assert_eq!((recording.libraries[0].isa, recording.total_counts()[EventRole::Main]), (Some(isa), cycles));
        assert_eq!(list_function_names(&recording.libraries[0]), ["grow", "mix", "fork"]);
    }
}
