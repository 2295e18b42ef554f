//! Tests of terminal output and piped output.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Command;
use std::ptr::{null, null_mut};

use corewait::render::table::truncate_text;
use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::names::SORT_INSTANCE;
use super::synthetic::{build_recording, build_three_function_recording, find_line, save_in_sandbox};
use super::synthetic_stacks::build_stack_recording;
use crate::support::{Sandbox, create_proptest_config, get_project_path};

const LONG_INSTRUCTION: &str = "vfmadd231ps ymm0, ymm1, ymmword ptr [rdi + 4*rax + 0x100]";

/// Runs `command` on a pseudoterminal of width `columns`, and returns its output.
fn run_in_pty(mut command: Command, columns: u16) -> String {
    let size = libc::winsize { ws_row: 50, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let (mut pty_master, mut pty_slave) = (0, 0);
    // SAFETY: the pointers are valid or null, and the two new descriptors get one owner each.
    let (mut pty_master, pty_slave) = unsafe {
        assert_eq!(libc::openpty(&mut pty_master, &mut pty_slave, null_mut(), null(), &size), 0);
        libc::fcntl(pty_slave, libc::F_SETFD, libc::FD_CLOEXEC);
        (File::from_raw_fd(pty_master), OwnedFd::from_raw_fd(pty_slave))
    };
    let mut child = command.env("TERM", "xterm").env_remove("CLICOLOR").stdout(pty_slave).spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    // Reading the master fails with EIO, instead of returning EOF, once the slave is closed.
    _ = pty_master.read_to_end(&mut bytes);
    assert!(child.wait().unwrap().success());
    String::from_utf8(bytes).unwrap()
}

#[test]
fn all_views_fit_terminal_width() {
    for name in ["names", "counters", "phases"] {
        for columns in [72, 80, 100, 160] {
            for view in [&["--causes"][..], &["--phases", "--lines", "--listing"]] {
                let sandbox = Sandbox::new();
                let mut command = sandbox.build_corewait_command(["show", &format!("recordings/{name}")]);
                command.args(view).current_dir(get_project_path("fixtures")).env("NO_COLOR", "1");
                let text = run_in_pty(command, columns);
                assert!(text.lines().all(|line| line.width() <= columns.into()), "{columns}:\n{text}");
            }
        }
    }
}

#[test]
fn stack_views_fit_terminal_and_keep_user_part_of_names() {
    let mut recording = build_stack_recording();
    recording.libraries[0].functions[0].name = SORT_INSTANCE.into();
    let sandbox = save_in_sandbox(&recording);
    for columns in [60, 80, 120] {
        for view in [&[][..], &["--tree"], &["--callers", "__introsort_loop"], &["--inline"]] {
            let mut command = sandbox.build_corewait_command(["show", "out"]);
            command.args(view).env("NO_COLOR", "1");
            let text = run_in_pty(command, columns);
            assert!(text.lines().all(|line| line.width() <= columns.into()), "{columns}:\n{text}");
            assert!(columns < 80 || find_line(&text, "fn  ").contains("rank_items"), "{columns}:\n{text}");
        }
    }
}

#[test]
fn why_is_last_optional_column_to_be_omitted() {
    let sandbox = Sandbox::new();
    for columns in (60..=120).step_by(10) {
        for (view, title) in [("--causes", " instruction"), ("--lines", " source")] {
            let mut command = sandbox.build_corewait_command(["show", "recordings/phases", view]);
            command.current_dir(get_project_path("fixtures")).env("NO_COLOR", "1");
            let text = run_in_pty(command, columns);
            let header = text.lines().find(|line| line.contains("time%") && line.contains(title)).unwrap();
            assert!(header.contains("why") || columns < 120 && !header.contains("function"), "{columns}:\n{text}");
        }
    }
}

#[test]
fn piped_rows_are_not_padded_to_longest_name() {
    let (long_name, code) = ("x".repeat(300), &[("add rax, 0x1", 10)][..]);
    let text = save_in_sandbox(&build_recording(&[(&long_name, code), ("short", code)])).run_ok(["show", "out"]);
    assert!(
        text.contains(&long_name)
            && text.lines().all(|line| line.contains(&long_name) || !line.contains(&" ".repeat(40))),
        "{text}"
    );
}

#[test]
fn color_requires_terminal() {
    let sandbox = save_in_sandbox(&build_three_function_recording());
    let mut command = sandbox.build_corewait_command(["show", "out"]);
    command.env_remove("NO_COLOR");
    assert!(run_in_pty(command, 80).contains("\x1b["));
    assert!(!sandbox.run_ok(["show", "out"]).contains('\x1b'));
}

#[test]
fn large_report_is_truncated_only_on_terminal() {
    let names: Vec<String> = (0..2000).map(|n| format!("function_{n}_{}", "of_a_long_name_".repeat(8))).collect();
    let functions: Vec<(&str, &[(&str, u64)])> =
        names.iter().map(|name| (&**name, &[(LONG_INSTRUCTION, 1)][..])).collect();
    let sandbox = save_in_sandbox(&build_recording(&functions));
    let text = run_in_pty(sandbox.build_corewait_command(["show", "out"]), 80);
    assert!(text.lines().count() <= 40 && text.contains("in 1994 more"), "{text}");
    assert!(find_line(&sandbox.run_ok(["show", "out"]), LONG_INSTRUCTION).contains(&names[0]));
}

#[test]
fn closed_pipe_is_not_an_error() {
    let sandbox = save_in_sandbox(&build_recording(&[("long", &[(LONG_INSTRUCTION, 1); 1000])]));
    for format in ["--causes", "--listing", "--json", "--csv"] {
        let (_, writer) = std::io::pipe().unwrap();
        let output =
            sandbox.build_corewait_command(["show", "out", "--top", "1000", format]).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{format}: {output:?}");
    }
}

#[test]
fn listing_draws_loops_and_folds_cold_code() {
    let mut code = vec![("nop", 0); 40];
    code[20..23].copy_from_slice(&[("add rax, 0x1", 100), ("dec rcx", 50), ("jne 0x1050", 0)]);
    let text = save_in_sandbox(&build_recording(&[("count", &code)])).run_ok(["show", "out", "--listing", "--k", "0"]);
    for (instruction, expected) in
        [("add rax", "┌▸"), ("dec rcx", "│"), ("jne", "└─"), ("add rax", "██████"), ("dec rcx", " ███ ")]
    {
        assert!(find_line(&text, instruction).contains(expected), "{text}");
    }
    assert!(text.contains("⋯ 17 instructions") && text.contains("⋯ 15 instructions"), "{text}");
}

proptest! {
    #![proptest_config(create_proptest_config(256))]

    #[test]
    fn truncated_text_is_longest_fitting_prefix(text in "[a-z é\u{301}数関]{0,30}", max_width in 1usize..40) {
        let truncated = truncate_text(&text, max_width);
        match truncated.strip_suffix('…') {
            Some(prefix) => {
                prop_assert!(text.starts_with(prefix) && text.width() > max_width);
                prop_assert!((max_width - 1..=max_width).contains(&truncated.width()));
            }
            None => prop_assert!(truncated == text && text.width() <= max_width),
        }
    }
}
