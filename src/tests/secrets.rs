//! Command-line arguments stay out of recordings and pages.

use std::fs;

use crate::support::{COREWAIT, Sandbox};

const PROBE_ARGUMENTS: &str = "probe branchy --steps 20000000";

fn create_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(COREWAIT, sandbox.path("probe")).unwrap();
    sandbox.write_file("job.sh", format!("exec ./probe {PROBE_ARGUMENTS}"));
    sandbox
}

fn read_command(sandbox: &Sandbox, directory: &str) -> String {
    let metadata = sandbox.read_file(format!("{directory}/meta.txt"));
    metadata.lines().find_map(|line| line.strip_prefix("command\t")).unwrap().into()
}

fn assert_no_secret(sandbox: &Sandbox, directory: &str) {
    sandbox.run_ok(["show", directory, "--html", "page.html"]);
    let files = fs::read_dir(sandbox.path(directory)).unwrap().map(|entry| entry.unwrap().path());
    for file in files.chain([sandbox.path("page.html")]) {
        assert!(!fs::read_to_string(&file).unwrap().contains("hunter"), "{file:?}");
    }
}

#[test]
fn record_keeps_only_program_and_files() {
    let sandbox = create_sandbox();
    let command = ["KEY=hunter0", "sh", "job.sh", "--password=hunter1", "--token", "hunter2", "pg://u:hunter3@db", "."];
    sandbox.run_ok([&["record", "out", "--"][..], &command].concat());
    assert_eq!(read_command(&sandbox, "out"), "KEY=... sh job.sh ... ... ... ... .");
    assert_no_secret(&sandbox, "out");

    sandbox.run_ok([&["record", "out", "--keep-args", "--"][..], &command].concat());
    assert_eq!(
        read_command(&sandbox, "out"),
        "KEY=... sh job.sh --password=hunter1 --token hunter2 pg://u:hunter3@db ."
    );
}

#[test]
fn scripts_keep_only_programs_and_files() {
    let sandbox = create_sandbox();
    for (script, expected) in [
        ("A=$(echo hunter= hunter) sh job.sh test | cat", "'... ... ... ... job.sh ... | cat'"),
        ("A='hunter 2' sh job.sh <<END\nhunter\nEND", "'... sh job.sh ... ... ...'"),
        ("sh job.sh <<END\nhunter's\nEND", "..."),
    ] {
        sandbox.run_ok(["record", "out", "--", "timeout", "60", "sh", "-ec", script, "hunter"]);
        assert_eq!(read_command(&sandbox, "out"), format!("timeout ... sh -ec {expected} ..."));
        assert_no_secret(&sandbox, "out");
    }
}

#[test]
fn compare_redacts_both_commands() {
    let sandbox = create_sandbox();
    let command = ["compare", "out", "sh job.sh hunter1", "sh job.sh --key hunter2 | cat", "--repeat", "1"];
    sandbox.run_ok([&command[..], &["--html", "diff.html"]].concat());
    assert_eq!(read_command(&sandbox, "out/a"), "sh -c 'sh job.sh ...'");
    assert_eq!(read_command(&sandbox, "out/b"), "sh -c 'sh job.sh ... ... | cat'");
    assert_no_secret(&sandbox, "out/b");
    assert!(!sandbox.read_file("diff.html").contains("hunter"));

    sandbox.run_ok([&command[..], &["--keep-args"]].concat());
    assert_eq!(read_command(&sandbox, "out/a"), "sh -c 'sh job.sh hunter1'");
}
