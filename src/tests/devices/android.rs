//! `record adb:SERIAL` against a mock simpleperf, on a synthetic phone.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{MockDevice, find_on_path, wait_until};
use crate::support::{expect_failure, expect_success, get_project_path, sum_function_shares};

struct MockPhone {
    mock: MockDevice,
    perf: PathBuf,
}

impl MockPhone {
    fn new() -> Option<MockPhone> {
        let mock = MockDevice::new();
        mock.install_tool("simpleperf", get_project_path("src/tests/devices/mocks/simpleperf"));
        for tool in ["getprop", "grep", "taskset"] {
            mock.install_tool(tool, get_project_path("src/tests/devices/mocks/android"));
        }
        Some(MockPhone { perf: mock.find_working_perf()?, mock })
    }

    fn build_record_command(&self, api_level: u32, args: &[&str]) -> Command {
        self.mock.sandbox.write_file("device/simpleperf", "");
        let mut command = self.mock.build_command(["record", "adb:R58M", "out"]);
        command
            .args(args)
            .env("SDK", api_level.to_string())
            .env("FREE_COUNTERS", "7")
            .env("PERF", &self.perf)
            .env("GREP", find_on_path("grep").unwrap());
        command.env("LISTING", get_project_path("fixtures/sysfs/synthetic-phone.txt"));
        command
    }

    fn list_caveats(&self) -> String {
        self.mock.sandbox.show_json("out", &[])["caveats"].to_string()
    }

    /// Returns the last simpleperf command line that starts with `subcommand`.
    fn read_last_command(&self, subcommand: &str) -> String {
        self.mock
            .sandbox
            .read_file("device/simpleperf")
            .lines()
            .rfind(|line| line.starts_with(subcommand))
            .unwrap()
            .into()
    }
}

#[test]
fn flags_and_events_match_api_level() {
    let Some(phone) = MockPhone::new() else { return };
    // Before Android 13, three free counters are assumed.
    let generic = "-e cache-misses:u -e branch-misses:u";
    let raw = "-e r4005:u -e r23:u -e r22:u";
    for (api_level, events) in [(24, generic), (26, generic), (29, "-e r4005:u -e r22:u"), (34, raw)] {
        expect_success(&mut phone.build_record_command(api_level, &["--", "./spinner"]));
        let command_line = phone.read_last_command("record");
        assert!(
            command_line.starts_with(&format!("record -f 2000 -e cpu-cycles:u {events} -g -o ")),
            "{api_level}: {command_line}"
        );
        let stat = phone.mock.sandbox.read_file("out/stat.tsv");
        assert_eq!(stat.contains("cycles\t1000\n") && stat.contains("instructions\t500\n"), api_level >= 33, "{stat}");
        assert_eq!(phone.list_caveats().contains("assumed to have 3 free counters"), api_level < 33);
        for count in ["time_us\t250000\n", "wall_us\t300000\n"] {
            assert!(stat.contains(count), "{api_level}: {stat}");
        }
        assert_eq!(phone.mock.load_metadata().sampler.unwrap(), "simpleperf");
    }
    assert!(
        phone
            .read_last_command("stat")
            .starts_with("stat --csv -e task-clock --group cpu-cycles:u,instructions:u,r24:u -p ")
    );
    assert_eq!(phone.read_last_command("stat --csv --cpu"), "stat --csv --cpu 6 -e r24:u sh -c :");
}

#[test]
fn events_fit_free_counters() {
    let Some(phone) = MockPhone::new() else { return };
    let mut command = phone.build_record_command(34, &["--", "./spinner"]);
    expect_success(command.env("FREE_COUNTERS", "2").env("OFFLINE_CPUS", "6"));
    assert!(phone.read_last_command("record").contains(" 2000 -e cpu-cycles:u -e r4005:u -g "));
    assert!(phone.read_last_command("stat").starts_with("stat --csv -e task-clock -p "));
    let caveats = phone.list_caveats();
    assert!(caveats.contains("has 2 free counters, too few for front-end stalls, mispredicts, whole-run"), "{caveats}");
}

#[test]
fn denied_pid_suggests_app_or_root() {
    let Some(phone) = MockPhone::new() else { return };
    let message = expect_failure(&mut phone.build_record_command(33, &["--pid", "1"]));
    assert!(message.contains("use --app, or run adb root"), "{message}");
}

#[test]
fn app_recording_ends_when_app_exits() {
    let Some(phone) = MockPhone::new() else { return };
    let mut app = phone.mock.sandbox.build_command("./spinner").env("SPIN", "3000").spawn().unwrap();
    let mut command = phone.build_record_command(33, &["--app", "com.example.game"]);
    let mut recorder = command.env("APP_PID", app.id().to_string()).spawn().unwrap();
    wait_until("simpleperf counts the app", || {
        phone
            .mock
            .sandbox
            .read_file("device/simpleperf")
            .lines()
            .any(|line| line.ends_with("--app com.example.game") && line.starts_with("stat"))
    });
    std::thread::sleep(Duration::from_secs(1));
    app.kill().unwrap();
    app.wait().unwrap();
    assert!(recorder.wait().unwrap().success());
    assert!(phone.mock.is_clean());
}

#[test]
fn unsupported_event_and_offline_core_fall_back() {
    let Some(phone) = MockPhone::new() else { return };
    expect_success(phone.build_record_command(33, &["--", "./spinner"]).env("ZERO_EVENTS", "r4005 r22"));
    assert!(
        phone.read_last_command("record").contains("-e cpu-cycles:u -e r39:u -e r23:u -e r10:u -g -o"),
        "{}",
        phone.read_last_command("record")
    );
    assert_eq!(phone.mock.sandbox.read_file("device/pinned"), "40\n");
}

#[test]
fn app_uses_events_common_to_all_cores() {
    let Some(phone) = MockPhone::new() else { return };
    let mut app = phone.mock.sandbox.build_command("./spinner").env("SPIN", "3000").spawn().unwrap();
    let mut command = phone.build_record_command(33, &["--app", "com.example.game", "--timeout", "1"]);
    let output = command.env("APP_PID", app.id().to_string()).output().unwrap();
    app.kill().unwrap();
    app.wait().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(
        phone.read_last_command("record").contains("-e cpu-cycles:u -e r3:u -e r23:u -e r22:u --start"),
        "{}",
        phone.read_last_command("record")
    );
    assert!(sum_function_shares(&phone.mock.sandbox.show_json("out", &[]), "spin") > 0.5);
    assert!(phone.mock.sandbox.read_file("out/stat.tsv").contains("instructions\t500\n"));

    let message = expect_failure(&mut phone.build_record_command(33, &["--app", "com.example.game", "--timeout", "1"]));
    assert!(message.contains("start the app"), "{message}");
    assert!(
        expect_failure(&mut phone.build_record_command(33, &["--app", "com.example.bank"]))
            .contains("install a debuggable or profileable")
    );
    assert!(
        expect_failure(&mut phone.build_record_command(27, &["--app", "com.example.game"]))
            .contains("Android 9 or later")
    );
}

#[test]
fn device_lock_blocks_connection() {
    let mock = MockDevice::with_corewait();
    let lock = File::open(mock.sandbox.write_file("locks/phone-R58M.lock", "")).unwrap();
    lock.lock().unwrap();
    let mut command = mock.build_command(["record", "adb:R58M", "out", "--", "./spinner"]);
    let mut child = command.env("CW_LOCK_DIR", mock.sandbox.path("locks")).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().starts_with("waiting for the phone"));
    assert!(!mock.sandbox.path("device/connections").exists());
    lock.unlock().unwrap();
    assert!(child.wait().unwrap().success());
}
