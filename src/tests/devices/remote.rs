//! `record ssh:HOST`, with perf and with an installed corewait.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use super::{MockDevice, wait_until};
use crate::support::{expect_failure, expect_success, sum_function_shares};

const RECORD_ARGUMENTS: [&str; 4] = ["record", "ssh:box", "out", "--"];

fn spawn_spinner(mock: &MockDevice) -> Child {
    let mut command = mock.build_command(RECORD_ARGUMENTS);
    let child = command.args(["SPIN=3000", "./spinner"]).process_group(0).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the program runs", || mock.sandbox.path("device/home/spinning").exists());
    child
}

fn send_signal(pid: i32, signal: i32) {
    // SAFETY: the process is one that the test started.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

fn has_running_process(mock: &MockDevice) -> bool {
    let programs =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path().join("exe")).ok());
    programs.into_iter().any(|program| program.starts_with(mock.sandbox.path("device")))
}

#[test]
fn arguments_are_preserved_and_env_values_redacted() {
    let arguments: [&[u8]; 9] = [
        b"a b",
        b"",
        b"it's \"so\"",
        b"$(touch pwned); `x` \\",
        b"*",
        b"~",
        b"line\nbreak\n",
        b"-n",
        b"\xff\x81\x88%s",
    ];
    for mock in MockDevice::create_per_recorder() {
        let mut command = mock.build_command(RECORD_ARGUMENTS);
        command.args(["SECRET=hunter2 'x'", "./spinner"]).args(arguments.map(OsStr::from_bytes));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout, [&arguments.join(&0)[..], b"\0hunter2 'x'\0"].concat());

        let report = mock.sandbox.show_json("out", &[]);
        assert!(sum_function_shares(&report, "spin") > 0.5, "{report}");
        assert_eq!(report["rows"][0]["dso"], mock.sandbox.path("spinner").to_str().unwrap());
        assert_eq!(mock.load_metadata().device.unwrap(), "ssh:box");
        let files = fs::read_dir(mock.sandbox.path("out")).unwrap().map(|entry| entry.unwrap().path());
        for file in files.chain([mock.sandbox.path("device/connections")]) {
            assert!(memchr::memmem::find(&fs::read(&file).unwrap(), b"hunter2").is_none(), "{file:?}");
        }
        assert!(mock.is_clean());
    }
}

#[test]
fn values_in_scripts_and_arguments_are_redacted() {
    let mock = MockDevice::with_corewait();
    let cases: [(&[&str], &str); 3] = [
        (&["env", "-u", "X", "K=s3 s3", "./spinner"], "env ... ... ... ./spinner"),
        (&["sh", "-ec", "A=s3 B='s3 s3' ./spinner --n=2"], "sh -ec '... ... ./spinner ...'"),
        (&["./spinner", "--env=K=s3", "-DK=s3", "s3"], "./spinner ... ... ..."),
    ];
    for (arguments, expected) in cases {
        expect_success(mock.build_command(["record", "out", "--"]).args(arguments));
        assert_eq!(mock.load_metadata().command.unwrap(), expected);
    }
}

#[test]
fn streams_and_exit_status_are_forwarded() {
    for mock in MockDevice::create_per_recorder() {
        let input = fs::File::open(mock.sandbox.write_file("input", "typed\n")).unwrap();
        let script = format!("cat; echo aside >&2; STATUS=7 {}", mock.sandbox.path("spinner").display());
        let output = mock.build_command(RECORD_ARGUMENTS).args(["sh", "-c", &script]).stdin(input).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"typed\n"[..]), "{output:?}");
        assert!(output.stderr.starts_with(b"aside\n"), "{output:?}");
        assert!(sum_function_shares(&mock.sandbox.show_json("out", &[]), "spin") > 0.5);
    }
}

#[test]
fn repeated_runs_merge_pushed_program() {
    for mock in MockDevice::create_per_recorder() {
        expect_success(&mut mock.build_command(["record", "ssh:box", "out", "--repeat", "2", "--", "./spinner"]));
        let report = mock.sandbox.show_json("out", &[]);
        assert_eq!(report["functions"].as_array().unwrap().iter().filter(|f| f["name"] == "spin").count(), 1);
    }
}

#[test]
fn sigint_stops_program_and_saves_samples() {
    for mock in MockDevice::create_per_recorder() {
        let child = spawn_spinner(&mock);
        send_signal(-(child.id() as i32), libc::SIGINT);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130), "{output:?}");
        assert!(sum_function_shares(&mock.sandbox.show_json("out", &[]), "spin") > 0.5);
        assert!(mock.is_clean() && !has_running_process(&mock));
    }
}

#[test]
fn timeout_terminates_program() {
    for mock in MockDevice::create_per_recorder() {
        expect_success(&mut mock.build_command([
            "record",
            "ssh:box",
            "out",
            "--timeout",
            "1",
            "--",
            "SPIN=3000",
            "./spinner",
        ]));
        assert!(mock.is_clean() && !has_running_process(&mock));
    }
}

#[test]
fn pid_is_sampled_until_exit() {
    for mock in MockDevice::create_per_recorder() {
        let mut target = mock.sandbox.build_command("./spinner").env("SPIN", "3000").spawn().unwrap();
        let mut command = mock.build_command(["record", "ssh:box", "out", "--pid", &target.id().to_string(), "--"]);
        let output = command.args(["sh", "-c", &format!("sleep 1; kill {}; exec sleep 1", target.id())]).output();
        _ = target.kill();
        target.wait().unwrap();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        assert!(sum_function_shares(&mock.sandbox.show_json("out", &[]), "spin") > 0.5);
    }
}

#[test]
fn device_is_cleaned_up_after_sigkill() {
    for mock in MockDevice::create_per_recorder() {
        let mut child = spawn_spinner(&mock);
        child.kill().unwrap();
        child.wait().unwrap();
        wait_until("the device is clean", || mock.is_clean() && !has_running_process(&mock));
    }
}

#[test]
fn connection_loss_preserves_previous_recording() {
    let mock = MockDevice::with_corewait();
    expect_success(mock.build_command(RECORD_ARGUMENTS).arg("./spinner"));
    let previous_samples = mock.sandbox.read_file("out/samples.tsv");
    let child = spawn_spinner(&mock);
    send_signal(mock.sandbox.read_file("device/clients").lines().next_back().unwrap().parse().unwrap(), libc::SIGKILL);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(message, "FAIL record: lost the connection to ssh:box; check that `ssh box` works\n");
    assert_eq!(mock.sandbox.read_file("out/samples.tsv"), previous_samples);
}

#[test]
fn errors_name_missing_prerequisites() {
    let mock = MockDevice::new();
    let record_failing = |args: &[&str]| expect_failure(mock.build_command(["record"]).args(args));
    assert!(
        record_failing(&["ssh:gone", "out", "--", "true"])
            .contains("cannot reach ssh:gone (connect to host gone: No route")
    );
    assert!(
        record_failing(&["ssh:box", "out", "--", "true"]).contains("has no perf, simpleperf or corewait; install one")
    );
    assert!(record_failing(&["ssh:box", "out", "--", "spinner"]).contains("has no program spinner"));
    assert!(record_failing(&["ssh:box", "out", "--pid", "4194999"]).contains("has no process 4194999"));
    assert!(
        expect_failure(mock.build_command(RECORD_ARGUMENTS).arg("true").env("PATH", "")).contains("ssh is not on PATH")
    );

    let mut foreign_elf = fs::read(mock.sandbox.path("spinner")).unwrap();
    foreign_elf[18] ^= 62 ^ 183;
    mock.sandbox.write_file("foreign", foreign_elf);
    assert!(record_failing(&["ssh:box", "out", "--", "./foreign"]).contains("cross-compile it"));
    assert!(mock.is_clean() && !mock.sandbox.path("out").exists());
}

#[test]
fn stacks_are_recorded_unless_disabled() {
    for mock in MockDevice::create_per_recorder() {
        let record = |flags: &[&str]| {
            let mut command = mock.build_command(["record", "ssh:box", "out"]);
            expect_success(command.args(flags).args(["--", "SPIN=2", "./spinner"]));
            corewait::recording::Recording::load(&mock.sandbox.path("out"), Default::default()).unwrap()
        };
        let recording = record(&[]);
        let (key, _) = recording.iter_rows().filter(|(key, _)| key.is_cost()).max_by_key(|row| row.1).unwrap();
        let names: Vec<_> =
            recording.resolve_stack(key.stack, key.address).iter().map(|frame| frame.function).collect();
        assert!(names.starts_with(&["_start"]) && names.ends_with(&["main", "spin"]), "{names:?}");
        assert!(!record(&["--no-stacks"]).sample_table.has_stacks());
    }
}

#[test]
fn heap_needs_an_installed_corewait() {
    let mock = MockDevice::new();
    let arguments = ["record", "ssh:box", "out", "--heap", "--", "./spinner", "text"];
    let message = expect_failure(&mut mock.build_command(arguments));
    assert!(message.contains("--heap needs corewait on"), "{message}");
    mock.install_tool("corewait", crate::support::COREWAIT.into());
    expect_success(&mut mock.build_command(arguments));
    let report = mock.sandbox.show_json("out", &[]);
    let sites = report["heap"]["sites"].as_array().unwrap();
    assert!(
        sites.iter().any(|site| site["file"].as_str().is_some_and(|file| file.ends_with("spinner.c"))),
        "printf allocates"
    );
    let caveats = report["caveats"].as_array().unwrap();
    assert_eq!(caveats.iter().filter(|caveat| caveat["kind"] == "instrumented").count(), 1);
}
