//! `probe`, `build` and `bw`.

use corewait::device::probes::PROBES;
use corewait::recording::StallKind;

use super::{MockDevice, find_on_path};
use crate::support::{
    COREWAIT, Sandbox, expect_failure, expect_success, get_project_path, report_missing_prerequisite,
    sum_function_shares,
};

#[test]
fn probe_samples_land_in_probe_function() {
    let sandbox = Sandbox::new();
    for probe in PROBES {
        for twin in [None, Some("--twin")] {
            let args = ["record", "out", "--", COREWAIT, "probe", probe.name, "--milliseconds", "100"];
            let stdout = sandbox.run_ok(args.into_iter().chain(twin));
            assert!(stdout.starts_with(&format!("{}: ", probe.name)), "{stdout}");
            let report = sandbox.show_json("out", &[]);
            assert!(sum_function_shares(&report, &format!("probe_{}", probe.name)) > 0.05, "{}", report["functions"]);
        }
    }
}

#[test]
fn live_fixtures_report_expected_causes() {
    let devices = std::fs::read_dir(get_project_path("fixtures/live")).unwrap();
    let sandbox = Sandbox::new();
    for device in devices.map(|entry| entry.unwrap().path()) {
        let recorded_probes: Vec<_> = PROBES.iter().filter(|probe| device.join(probe.name).exists()).collect();
        assert!(recorded_probes.len() >= 5, "{device:?}");
        for probe in recorded_probes {
            let cause = StallKind::ALL.iter().find(|kind| kind.name() == probe.kind).unwrap().cause().name();
            let [probe_causes, twin] = ["", "-twin"].map(|suffix| {
                let report = sandbox.show_json(device.join(format!("{}{suffix}", probe.name)), &["--fn", "probe_"]);
                report["causes"].as_object().unwrap().clone()
            });
            let top_cause =
                probe_causes.iter().max_by(|a, b| a.1.as_f64().partial_cmp(&b.1.as_f64()).unwrap()).unwrap().0;
            assert_eq!(top_cause, cause, "{device:?} {}", probe.name);
            assert!(cause == "busy" || twin[cause].as_f64().unwrap() < 0.3, "{device:?} {}", probe.name);
        }
    }
}

#[test]
fn every_stall_kind_has_probe() {
    let has_probe = |kind: &StallKind| PROBES.iter().any(|probe| probe.kind == kind.name());
    assert_eq!(StallKind::ALL.into_iter().filter(|kind| !has_probe(kind)).collect::<Vec<_>>(), [StallKind::Unknown]);
}

#[test]
fn steps_flag_sets_iteration_count() {
    let stdout = Sandbox::new().run_ok(["probe", "stream", "--twin", "--steps", "393216"]);
    assert!(stdout.contains(" 393216 steps, 25165824 bytes"), "{stdout}");
}

/// rustup locates its toolchains through the real home directory.
fn build_command_with_rustc(mock: &MockDevice, args: &[&str]) -> std::process::Command {
    let mut command = mock.build_command(args);
    command.env("HOME", std::env::home_dir().unwrap());
    command
}

fn has_rust_lld() -> bool {
    let libraries = expect_success(std::process::Command::new("rustc").args(["--print", "target-libdir"]));
    let found =
        std::path::Path::new(libraries.trim()).join("../bin/rust-lld").exists() || find_on_path("rust-lld").is_some();
    if !found {
        report_missing_prerequisite("this Rust has no rust-lld");
    }
    found
}

#[test]
fn build_produces_static_executable() {
    let mock = MockDevice::new();
    if !has_rust_lld() {
        return;
    }
    assert_eq!(expect_success(&mut build_command_with_rustc(&mock, &["build", "ssh:box"])), "build/cwprobe-ssh:box\n");
    let program = || mock.sandbox.build_command("build/cwprobe-ssh:box");
    assert!(expect_success(program().args(["branchy", "--twin"])).starts_with("branchy: "));
    assert!(expect_success(program().arg("sharing")).starts_with("sharing: "));
    assert_eq!(program().arg("nonesuch").output().unwrap().status.code(), Some(2));
    let bytes = std::fs::read(mock.sandbox.path("build/cwprobe-ssh:box")).unwrap();
    assert!(memchr::memmem::find(&bytes, b"ld-linux").is_none());
}

#[test]
fn build_reports_missing_target() {
    let mock = MockDevice::new();
    let rustc = mock.sandbox.compile_c("rustc", "#include <stdio.h>\nint main() { puts(\"/nowhere\"); }", &[]);
    let message = expect_failure(mock.build_command(["build"]).env("RUSTC", rustc));
    assert!(message.ends_with(&format!("run: rustup target add {}-unknown-linux-gnu\n", std::env::consts::ARCH)));
}

#[test]
fn bw_prints_rates_and_caches_single_thread_rate() {
    let mock = MockDevice::new();
    for device in ["local"].into_iter().chain(has_rust_lld().then_some("ssh:box")) {
        let line = expect_success(&mut build_command_with_rustc(&mock, &["bw", device]));
        let fields = line.trim_end().strip_prefix(&format!("bw {device} GB/s ")).unwrap().split(' ');
        let rates: Vec<(&str, f64)> = fields
            .map(|field| field.split_once("t=").map(|(threads, rate)| (threads, rate.parse().unwrap())).unwrap())
            .collect();
        assert_eq!((rates.len(), rates[0].0, rates[1].0, rates[2].0), (4, "1", "2", "4"), "{line}");
        let cached_rate: f64 = mock.sandbox.read_file(format!(".cache/corewait/bw-{device}")).trim().parse().unwrap();
        assert!(cached_rate > 0.0 && (cached_rate - rates[0].1).abs() < 0.051, "{cached_rate} {line}");
    }
    assert!(mock.is_clean());
}
