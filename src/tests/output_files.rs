//! Output files never destroy other data, and a finished run is never lost.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::diff::synthetic::{capture_output, write_kernel_recording};
use crate::support::{COREWAIT, Sandbox, expect_failure};

fn format_probe_script(suffix: &str) -> String {
    format!("'{COREWAIT}' probe branchy --steps 20000000 > /dev/null; {suffix}")
}

fn record_script(sandbox: &Sandbox, suffix: &str) -> (i32, String) {
    let script = format_probe_script(suffix);
    capture_output(&mut sandbox.build_corewait_command(["record", "out", "--", "sh", "-c", &script]))
}

#[test]
fn page_replaces_only_a_page() {
    let sandbox = Sandbox::new();
    write_kernel_recording(&sandbox, "out", 1000);
    sandbox.write_file("keep.c", "int main() {}\n");
    sandbox.write_file("index.html", "<!doctype html>\n<title>mine</title>\n");
    symlink("out/samples.tsv", sandbox.path("link.html")).unwrap();
    for (file, expected) in [
        ("keep.c", "not a corewait page"),
        ("index.html", "not a corewait page"),
        ("out/samples.tsv", "part of a recording"),
        ("out/runs.tsv", "part of a recording"),
        ("link.html", "part of a recording"),
        ("out", "is a directory"),
        ("absent/page.html", "does not exist"),
    ] {
        let old_content = fs::read(sandbox.path(file)).ok();
        for command in [&["show", "out"][..], &["diff", "out", "out"], &["compare", "new", "touch ran", "true"]] {
            let message = sandbox.run_failing([command, &["--html", file]].concat());
            assert!(message.contains(file) && message.contains(expected), "{message}");
        }
        assert_eq!(fs::read(sandbox.path(file)).ok(), old_content);
    }
    assert!(!sandbox.path("ran").exists());

    let page = sandbox.write_file("page.html", "");
    fs::set_permissions(&page, Permissions::from_mode(0o640)).unwrap();
    sandbox.run_ok(["diff", "out", "out", "--html", "page.html"]);
    sandbox.run_ok(["show", "out", "--html", "page.html"]);
    assert_eq!(sandbox.run_ok(["show", "out", "--html", "/dev/stdout"]), sandbox.read_file("page.html"));
    assert_eq!(page.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn failed_write_keeps_old_page() {
    let sandbox = Sandbox::new();
    write_kernel_recording(&sandbox, "out", 1000);
    sandbox.run_ok(["show", "out", "--html", "page.html"]);
    let count_entries = || fs::read_dir(sandbox.path(".")).unwrap().count();
    let before = (sandbox.read_file("page.html"), count_entries());
    expect_failure(sandbox.build_command("sh").args([
        "-c",
        "ulimit -f 4; exec $0 show out --html page.html",
        COREWAIT,
    ]));
    assert_eq!((sandbox.read_file("page.html"), count_entries()), before);
}

#[test]
fn run_is_saved_beside_an_unusable_destination() {
    let sandbox = Sandbox::new();
    sandbox.write_file("out.new", "mine");
    let (status, text) = record_script(&sandbox, "mkdir out; echo 1 > out/result.txt");
    assert!(status == 0 && text.contains("saved in out.new-2") && text.contains("show out.new-2"), "{text}");
    sandbox.run_ok(["show", "out.new-2"]);
    assert_eq!([sandbox.read_file("out/result.txt"), sandbox.read_file("out.new")], ["1\n", "mine"]);

    let script = format_probe_script("mkdir -p cmp/b; echo 1 > cmp/b/result.txt");
    let command = ["compare", "cmp", &script, &script, "--repeat", "1"];
    let (status, text) = capture_output(&mut sandbox.build_corewait_command(command));
    assert!(status == 0 && text.contains("verdict:") && text.contains("saved in cmp.new"), "{text}");
    assert!(sandbox.path("cmp.new/b/samples.tsv").exists() && !sandbox.path("cmp/a").exists());
}

#[test]
fn failed_run_keeps_complete_recording() {
    let sandbox = Sandbox::new();
    for expected_status in [3, 4, 0] {
        assert_eq!(record_script(&sandbox, &format!("exit {expected_status}")).0, expected_status);
    }
    assert!(!sandbox.path("out.failed").exists());
    let old_samples = sandbox.read_file("out/samples.tsv");
    let (status, text) = record_script(&sandbox, "exit 3");
    assert!(status == 3 && text.contains("saved in out.failed"), "{text}");
    assert_eq!(sandbox.read_file("out/samples.tsv"), old_samples);
    assert!(sandbox.read_file("out.failed/meta.txt").contains("failed 3"));

    sandbox.run_ok(["compare", "cmp", "true", "true", "--repeat", "3"]);
    let old_runs = sandbox.read_file("cmp/b/runs.tsv");
    let command = ["compare", "cmp", "true", "mkdir once 2> /dev/null", "--repeat", "3"];
    let (status, text) = capture_output(&mut sandbox.build_corewait_command(command));
    assert!(status == 2 && text.contains("saved in cmp.failed"), "{text}");
    assert_eq!(sandbox.read_file("cmp/b/runs.tsv"), old_runs);
}

#[test]
fn repeat_keeps_runs_before_an_error() {
    let sandbox = Sandbox::new();
    let program = sandbox.write_file("once", format!("#!/bin/sh\n{}", format_probe_script("rm once")));
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    let command = ["record", "out", "--repeat", "3", "--", "./once"];
    let (status, text) = capture_output(&mut sandbox.build_corewait_command(command));
    assert!(status == 2 && text.contains("cannot run ./once") && text.contains("saved in out"), "{text}");
    sandbox.run_ok(["show", "out"]);
}
