//! Cores, probes and remote devices. .ci/devices tests real ssh and adb; here, mocks connect to the local machine.

mod android;
mod containers;
mod cores;
mod counts;
mod names;
mod probes;
mod remote;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use corewait::recording::{Recording, RecordingMetadata};
use corewait::storage::LoadOptions;

use crate::support::{COREWAIT, Sandbox, get_project_path, report_missing_prerequisite};

/// Writes its arguments and `$SECRET` to stdout, each NUL-terminated. It then spins for `$SPIN` tenths of a second of
/// CPU time, and exits with `$STATUS`. It creates the file `spinning` after 0.3 s of CPU time.
const SPINNER_SOURCE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static int get_env_int(const char *name, int fallback) { return getenv(name) ? atoi(getenv(name)) : fallback; }
__attribute__((noinline)) void spin(long until) { while (clock() < until) for (volatile int i = 0; i < 1000000; i++); }
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) printf("%s%c", argv[i], 0);
    if (getenv("SECRET")) printf("%s%c", getenv("SECRET"), 0);
    fflush(stdout);
    for (int tenth = 1; tenth <= get_env_int("SPIN", 1); tenth++) {
        spin(tenth * (CLOCKS_PER_SEC / 10));
        if (tenth == 3) fclose(fopen("spinning", "w"));
    }
    return get_env_int("STATUS", 0);
}"#;

/// The only tools that the scripts may require on a device.
const REQUIRED_TOOLS: &str = "sh cat chmod env grep ls mkdir mktemp mv printf rm sleep tr true uname wc";

fn find_on_path(tool: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|directory| directory.join(tool)).find(|path| path.is_file())
}

/// A sandbox with mock `ssh` and `adb` clients that run commands in its `device` directory.
struct MockDevice {
    sandbox: Sandbox,
}

impl MockDevice {
    fn new() -> MockDevice {
        let mock = MockDevice { sandbox: Sandbox::new() };
        for directory in ["clients", "device/bin", "device/home", "device/t m p"] {
            fs::create_dir_all(mock.sandbox.path(directory)).unwrap();
        }
        for client in ["ssh", "adb"] {
            symlink(get_project_path("src/tests/devices/mocks/ssh"), mock.sandbox.path("clients").join(client))
                .unwrap();
        }
        REQUIRED_TOOLS.split(' ').for_each(|tool| mock.install_tool(tool, find_on_path(tool).unwrap()));
        mock.sandbox.compile_c("spinner", SPINNER_SOURCE, &[]);
        mock
    }

    fn with_corewait() -> MockDevice {
        let mock = MockDevice::new();
        mock.install_tool("corewait", COREWAIT.into());
        mock
    }

    /// Returns the path of perf, if it is installed and can sample.
    fn find_working_perf(&self) -> Option<PathBuf> {
        let probe_arguments = ["record", "-N", "--no-bpf-event", "-e", "cpu-clock:u", "-o", "trial", "true"];
        let perf = find_on_path("perf")
            .filter(|perf| self.sandbox.build_command(perf).args(probe_arguments).output().unwrap().status.success());
        perf.or_else(|| {
            report_missing_prerequisite("perf is missing, or may not sample");
            None
        })
    }

    /// Creates one device for each available recorder.
    fn create_per_recorder() -> Vec<MockDevice> {
        let mock = MockDevice::new();
        let with_perf = mock.find_working_perf().map(|perf| mock.install_tool("perf", perf)).map(|()| mock);
        with_perf.into_iter().chain([MockDevice::with_corewait()]).collect()
    }

    fn install_tool(&self, name: &str, program: PathBuf) {
        let path = self.sandbox.path("device/bin").join(name);
        _ = fs::remove_file(&path);
        symlink(program, path).unwrap();
    }

    fn build_command<A: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = A>) -> Command {
        let mut command = self.sandbox.build_corewait_command(args);
        let path = format!("{}:{}", self.sandbox.path("clients").display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).env("DEVICE", self.sandbox.path("device"));
        command
    }

    fn load_metadata(&self) -> RecordingMetadata {
        Recording::load(&self.sandbox.path("out"), LoadOptions::default()).unwrap().metadata
    }

    fn is_clean(&self) -> bool {
        fs::read_dir(self.sandbox.path("device/t m p")).unwrap().next().is_none()
    }
}

fn wait_until(description: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
