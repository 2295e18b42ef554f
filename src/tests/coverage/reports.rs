//! `show`, `merge` and `export` of coverage, and their errors.

use super::{read_fixture, read_lines, record_coverage};
use crate::support::{Sandbox, expect_success};

const SOURCE: &str = "static volatile int total;
static void add_one(void) {
    total += 1;
}
static void add_two(void) {
    total += 2;
}
int main(int argc, char **argv) {
    if (argc > 1)
        add_two();
    else
        add_one();
    return 0;
}
";

fn create_recording() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile_c("add", SOURCE, &["-O0"]);
    record_coverage(&sandbox, "out", &["./add"]);
    sandbox
}

#[test]
fn show_sums_by_file_and_function() {
    let sandbox = create_recording();
    let text = sandbox.run_ok(["show", "out", "--coverage"]);
    assert!(text.contains("coverage: 7 of 11 lines (63.6%), 2 of 3 functions (66.7%)"), "{text}");
    let row = text.lines().find(|line| line.contains("add_two")).unwrap();
    assert!(row.contains("0/3") && row.ends_with("5-7"), "{text}");
    assert_eq!(sandbox.run_ok(["show", "out"]), text);

    let coverage = &sandbox.show_json("out", &["--coverage", "--fn", "main"])["coverage"];
    assert_eq!((&coverage["lines"], &coverage["covered_lines"]), (&5.into(), &4.into()));
    assert_eq!(coverage["functions"][0]["missed"], serde_json::json!([10]));

    let csv = sandbox.run_ok(["show", "out", "--coverage", "--csv"]);
    assert!(
        csv.contains("add.c,,,11,7,0.636364,5 6 7 10\n") && csv.contains("add.c,add_one,2,3,3,1.000000,\n"),
        "{csv}"
    );
    sandbox.run_ok(["show", "out", "--html", "page.html"]);
    assert!(sandbox.read_file("page.html").contains("function-coverage"));
}

#[test]
fn merge_unites_runs_of_the_same_sources() {
    let sandbox = create_recording();
    record_coverage(&sandbox, "other", &["./add", "two"]);
    sandbox.run_ok(["merge", "all", "out", "other"]);
    assert_eq!(read_lines(&sandbox, "all", "add.c").into_values().collect::<Vec<_>>(), [true; 11]);

    sandbox.compile_c("add", &format!("\n{SOURCE}"), &["-O0"]);
    record_coverage(&sandbox, "edited", &["./add"]);
    assert!(sandbox.run_failing(["merge", "all", "out", "edited"]).contains("add.c changed"));
}

#[test]
fn genhtml_reads_the_export() {
    let sandbox = create_recording();
    sandbox.run_ok(["export", "out", "out.info"]);
    sandbox.run_ok(["export", "out", "out.info"]);
    assert_eq!(sandbox.run_ok(["export", "out", "-", "--format", "lcov"]), sandbox.read_file("out.info"));
    let summary = expect_success(sandbox.build_command("genhtml").args(["-o", "html", "out.info"]));
    assert!(summary.contains("(7 of 11 lines)") && summary.contains("(2 of 3 functions)"), "{summary}");

    sandbox.write_file("notes.info", "notes");
    assert!(sandbox.run_failing(["export", "out", "notes.info"]).contains("is not an lcov tracefile"));
}

#[test]
fn optimized_build_names_inlined_functions() {
    let sandbox = Sandbox::new();
    sandbox.compile_c("calculator", &read_fixture("calculator.c"), &[]);
    assert_eq!(record_coverage(&sandbox, "out", &["./calculator", "x=6", "x * 7"]), "42\n");
    let is_covered =
        |name: &str| sandbox.show_json("out", &["--coverage", "--fn", name])["coverage"]["covered_lines"] != 0;
    assert_eq!(["set_variable", "compute_power"].map(is_covered), [true, false]);
}

#[test]
fn rust_program_lists_only_its_own_source() {
    let sandbox = Sandbox::new();
    let source = "fn main() {\n    if std::env::args().count() > 1 {\n        println!(\"some\");\n    }\n}\n";
    sandbox.write_file("count.rs", source);
    expect_success(sandbox.build_command("rustc").args(["-g", "count.rs"]));
    record_coverage(&sandbox, "out", &["./count"]);
    let lines = read_lines(&sandbox, "out", "count.rs");
    assert_eq!([2, 3].map(|line| lines[&line]), [true, false]);
    assert_eq!(sandbox.show_json("out", &[])["coverage"]["files"].as_array().unwrap().len(), 1);
}

#[test]
fn errors_name_their_remedy() {
    let sandbox = create_recording();
    let pid = std::process::id().to_string();
    assert!(sandbox.run_failing(["record", "new", "--coverage", "--pid", &pid]).contains("instead of --pid"));
    assert!(sandbox.run_failing(["record", "new", "--coverage", "--", "./absent"]).contains("no such program"));
    assert!(sandbox.run_failing(["show", "out", "--coverage", "--fn", "absent"]).contains("no function"));

    sandbox.compile_c("add", SOURCE, &["-g0"]);
    record_coverage(&sandbox, "stripped", &["./add"]);
    assert!(sandbox.read_file("stripped/caveats.tsv").contains("for add; rebuild with -g"));
    assert!(sandbox.run_failing(["show", "stripped", "--coverage"]).contains("rebuild with -g"));
    assert!(sandbox.run_failing(["export", "stripped", "out.info"]).contains("rebuild with -g"));

    record_coverage(&sandbox, "system", &["/usr/bin/env", "true"]);
    for message in [sandbox.read_file("system/caveats.tsv"), sandbox.run_failing(["show", "system", "--coverage"])] {
        assert!(message.contains("/usr/bin/env is in a system directory") && !message.contains("rebuild"), "{message}");
    }

    sandbox.run_ok(["record", "plain", "--", "sleep", "0.5"]);
    assert!(sandbox.run_failing(["show", "plain", "--coverage"]).contains("record it with --coverage"));
    assert!(sandbox.run_failing(["diff", "plain", "out"]).contains("not comparable"));
}
