//! Tests of source lines, and of which files a report may include.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use super::synthetic::{build_three_function_recording, find_line, render_page, set_frames};
use crate::support::{Sandbox, expect_success};

const SOURCE: &str = "\u{feff}int first;\r\n\tsum += weight[i]; // \x1b[31m\r\n";

/// Saves a recording whose two hottest instructions come from line 2 of `file`, with or without its digest.
fn save_recording(sandbox: &Sandbox, file: &str, has_digest: bool) {
    let (mut recording, path) = (build_three_function_recording(), sandbox.path(file));
    for instruction in 0..2 {
        set_frames(&mut recording, instruction, &[("parse_line", path.to_str().unwrap(), 2)]);
    }
    if has_digest {
        recording.update_source_digests();
    }
    recording.save(&sandbox.path("out")).unwrap();
}

/// Returns whether the text output and the HTML page, in that order, include the source line.
fn detect_source_text(sandbox: &Sandbox) -> [bool; 2] {
    [sandbox.run_ok(["show", "out", "--lines", "--listing"]), render_page(sandbox)]
        .map(|report| report.contains("weight[i]"))
}

#[test]
fn lines_sum_instructions_and_escape_text() {
    let sandbox = Sandbox::new();
    sandbox.write_file("src/sum.c", SOURCE);
    save_recording(&sandbox, "src/sum.c", true);
    let text = sandbox.run_ok(["show", "out", "--lines", "--k", "0"]);
    let row = find_line(&text, "sum.c:2");
    assert!(row.starts_with("60.0%") && row.contains(r"  sum += weight[i]; // \x1b[31m  "), "{text}");
    assert!(find_line(&text, "no line known").starts_with("40.0%"));
    assert_eq!(sandbox.show_json("out", &["--lines", "--k", "0"])["lines"][0]["share"], 0.6);
}

#[test]
fn toolchain_lines_are_attributed_to_caller() {
    let (sandbox, mut recording) = (Sandbox::new(), build_three_function_recording());
    set_frames(
        &mut recording,
        0,
        &[("parse_line", "/app/main.rs", 9), ("next", "/rustc/0a1b/library/core/src/iter.rs", 70)],
    );
    recording.save(&sandbox.path("out")).unwrap();
    assert!(find_line(&sandbox.run_ok(["show", "out", "--lines", "--k", "0"]), "main.rs:9").starts_with("40.0%"));
}

#[test]
fn modified_source_is_omitted_and_moved_source_is_found() {
    let sandbox = Sandbox::new();
    sandbox.write_file("old/src/sum.c", SOURCE);
    save_recording(&sandbox, "old/src/sum.c", true);
    assert_eq!(detect_source_text(&sandbox), [true; 2]);
    sandbox.write_file("old/src/sum.c", SOURCE.replace("+=", "-="));
    assert_eq!(detect_source_text(&sandbox), [false; 2]);
    assert!(sandbox.run_ok(["show", "out", "--lines"]).contains("sum.c: changed after the recording"));
    sandbox.write_file("src/sum.c", SOURCE);
    assert_eq!(detect_source_text(&sandbox), [true; 2]);
}

#[test]
fn html_omits_source_without_digest() {
    let sandbox = Sandbox::new();
    let file = sandbox.write_file("sum.c", SOURCE);
    save_recording(&sandbox, "sum.c", false);
    assert_eq!(detect_source_text(&sandbox), [true, false]);
    fs::File::open(file).unwrap().set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();
    assert_eq!(detect_source_text(&sandbox), [false; 2]);
}

#[test]
fn non_source_special_and_oversized_files_are_skipped() {
    let sandbox = Sandbox::new();
    symlink(sandbox.write_file("secret.env", SOURCE), sandbox.path("link.c")).unwrap();
    sandbox.write_file("id_rsa", SOURCE);
    expect_success(sandbox.build_command("mkfifo").arg("fifo.c"));
    fs::File::options().write(true).open(sandbox.write_file("huge.c", SOURCE)).unwrap().set_len(17 << 20).unwrap();
    for file in ["secret.env", "id_rsa", "link.c", "fifo.c", "huge.c"] {
        save_recording(&sandbox, file, true);
        assert_eq!(detect_source_text(&sandbox), [false; 2], "{file}");
    }
}

#[test]
fn recorded_program_shows_source_lines() {
    let sandbox = Sandbox::new();
    let source = "#include <time.h>\nvolatile long sum;\nint main(void) {\nwhile (clock() < 100000)\nfor (int i = 0; i < 100000; i++) sum += i;\n}\n";
    sandbox.compile_c("count", source, &[]);
    sandbox.run_ok(["record", "out", "--", "./count"]);
    assert!(find_line(&sandbox.run_ok(["show", "out", "--lines"]), "count.c:5").contains("sum += i;"));
    assert!(render_page(&sandbox).contains("sum += i;"));
}
