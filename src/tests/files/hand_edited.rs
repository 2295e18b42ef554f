//! Parsing of hand-edited files.

use super::{LISTING, SAMPLES, STAT, load_recording, read_files, write_mojo_recording};
use crate::support::Sandbox;

type Variant = (&'static str, fn(&str) -> String);

const VARIANTS: [Variant; 7] = [
    ("CRLF", |text| text.replace('\n', "\r\n")),
    ("BOM", |text| format!("\u{feff}{text}")),
    ("no last newline", |text| text.trim_end().into()),
    ("empty rows", |text| format!("\n{}", text.replace('\n', "\n\t\t\n \n"))),
    ("spaces at the ends", |text| format!("  {}", text.replace('\n', " \n  "))),
    ("spaces around fields", |text| text.replace('\t', " \t ")),
    ("a title", |text| format!("# Tuesday's run\n{text}")),
];

#[test]
fn whitespace_variants_parse_identically() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "mojo");
    sandbox.write_file("mojo/meta.txt", "device\tlaptop\n");
    load_recording(&sandbox.path("mojo")).unwrap().save(&sandbox.path("native")).unwrap();
    for directory in ["mojo", "native"].map(|name| sandbox.path(name)) {
        let expected = load_recording(&directory).unwrap();
        for (file, bytes) in read_files(&directory) {
            for (variant, transform) in VARIANTS {
                sandbox.write_file(directory.join(&file), transform(str::from_utf8(&bytes).unwrap()));
                assert_eq!(load_recording(&directory).unwrap(), expected, "{file} with {variant}");
            }
            sandbox.write_file(directory.join(&file), bytes);
        }
    }
}

#[test]
fn hand_edited_tables_parse_identically() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    let expected = sandbox.show_json("out", &[]);
    let samples = "Cycles of the job\nEvent\tLibrary\tAddress\tCount\nCYCLES  job  0x1103  5000\n\
        \"Cycles\"\t\"job\"\t\"1300\"\t\"2000\"\t\nMem\tjob\t1103\t70\ncycles\tjob\t00001103\t1000\n";
    sandbox.write_file("out/samples.tsv", samples);
    sandbox.write_file(
        "out/stat.tsv",
        "Name\tCount\nCycles 8000\nINSTRUCTIONS\t4000\nP_cycles\t10\np_cycles\t5\nNote\tsynthetic\n",
    );
    assert_eq!(sandbox.show_json("out", &[]), expected);
}

#[test]
fn parse_error_names_line_and_cause() {
    let utf16: String = SAMPLES.chars().flat_map(|character| [character, '\0']).collect();
    let cases = [
        ("samples.tsv", format!("{SAMPLES}cycles\tjob\t11"), "samples.tsv line 4", "truncated"),
        ("samples.tsv", format!("{SAMPLES}cyc"), "samples.tsv line 4", "truncated"),
        ("samples.tsv", SAMPLES.replace('\t', ","), "samples.tsv line 1", "tabs"),
        ("samples.tsv", SAMPLES.replace("6000", "6,000"), "samples.tsv line 1", "`6,000` is not a count"),
        ("samples.tsv", SAMPLES.replace("2000", "-2"), "samples.tsv line 2", "`-2` is not a count"),
        ("samples.tsv", SAMPLES.replace("1300", "13g0"), "samples.tsv line 2", "not an address"),
        ("samples.tsv", SAMPLES.replacen("cycles", "cylces", 1), "samples.tsv line 1", "`cylces`"),
        ("samples.tsv", SAMPLES.replace("mem", "time"), "samples.tsv line 3", "mixes time with cycles"),
        ("samples.tsv", SAMPLES.replace("6000", &u64::MAX.to_string()), "samples.tsv line 2", "64 bits"),
        ("samples.tsv", SAMPLES.replace('\n', "\r"), "samples.tsv", "bare CR"),
        ("samples.tsv", utf16, "samples.tsv", "UTF-16"),
        ("stat.tsv", STAT.replace("8000", "8e3"), "stat.tsv line 1", "`8e3` is not a count"),
        ("stat.tsv", format!("{STAT}cycles\t{}\n", u64::MAX), "stat.tsv line 5", "64 bits"),
        ("stat.tsv", format!("{STAT}wall"), "stat.tsv line 5", "truncated"),
        ("objdump.txt", LISTING[..LISTING.find("[rdi]").unwrap() + 3].into(), "objdump.txt line 2", "truncated"),
        ("objdump.txt", LISTING[..LISTING.find("sum up").unwrap()].into(), "objdump.txt line 10", "truncated"),
        ("meta.txt", "state\tpaused\nFormat\t2\n".into(), "meta.txt line 2", "format 2"),
    ];
    let sandbox = Sandbox::new();
    for (index, (file, text, location, cause)) in cases.into_iter().enumerate() {
        let directory = format!("out{index}");
        write_mojo_recording(&sandbox, &directory);
        sandbox.write_file(format!("{directory}/{file}"), text);
        let message = sandbox.run_failing(["show", &directory]);
        assert!(message.contains(location) && message.contains(cause), "{message}");
    }
}

#[test]
fn non_recording_path_is_rejected() {
    let sandbox = Sandbox::new();
    sandbox.write_file("notes/todo.txt", "milk");
    assert!(sandbox.run_failing(["show", "notes"]).contains("notes is not a recording"));
    assert!(sandbox.run_failing(["show", "notes/todo.txt"]).contains("is a file"));
    assert!(sandbox.run_failing(["show", "absent"]).contains("absent"));
}

#[test]
fn oversized_file_is_rejected() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    std::fs::File::options().write(true).open(sandbox.path("out/samples.tsv")).unwrap().set_len(65 << 30).unwrap();
    assert!(sandbox.run_failing(["show", "out"]).contains("limit of 64 GiB"));
}

#[test]
fn run_totals_rescale_to_edited_samples() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    sandbox.run_ok(["merge", "out", "out", "out"]);
    sandbox.write_file("out/samples.tsv", sandbox.read_file("out/samples.tsv").replace("12000", "92000"));
    assert_eq!(
        Vec::from_iter(load_recording(&sandbox.path("out")).unwrap().runs.iter().map(|run| run.total)),
        [48000, 48000]
    );
}

#[test]
fn columns_are_found_by_name() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    load_recording(&sandbox.path("out")).unwrap().save(&sandbox.path("out")).unwrap();
    sandbox
        .write_file("out/evidence.tsv", "address\tfrom_a_later_version\truns\tphase\tlibrary\n1100\tx\t7\tsetup\t0\n");
    let recording = load_recording(&sandbox.path("out")).unwrap();
    let (code_address, statistics) = recording.trace_statistics["setup"].instructions.first_key_value().unwrap();
    assert_eq!((code_address.address, *statistics), (0x1100, serde_json::from_str(r#"{"runs": 7}"#).unwrap()));
}

#[test]
fn unknown_stack_is_reported_at_its_line() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    load_recording(&sandbox.path("out")).unwrap().save(&sandbox.path("out")).unwrap();
    sandbox.write_file("out/stacks.tsv", "stack\tparent\tlibrary\taddress\n0\troot\t0\t1100\n");
    let rows = ["0", "1"].map(|stack| format!("cycles\tuser\t0\t1100\t{stack}\t5\n")).concat();
    sandbox.write_file("out/contexts.tsv", format!("event\tmode\tlibrary\taddress\tstack\tcount\n{rows}"));
    let message = sandbox.run_failing(["show", "out"]);
    assert!(message.contains("contexts.tsv line 3") && message.contains("stack 1"), "{message}");
}
