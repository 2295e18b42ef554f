//! Runs corewait, and builds the programs and directories that the tests pass to it.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tempfile::TempDir;

pub const COREWAIT: &str = env!("CARGO_BIN_EXE_corewait");

/// Resolves `path` relative to the repository root.
pub fn get_project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Resolves `path` in `$CW_SHARED`, the third-party data outside the repository. If the variable is unset, reports
/// the test as skipped and returns `None`.
pub fn get_shared_path(path: &str) -> Option<PathBuf> {
    let Some(directory) = std::env::var_os("CW_SHARED").filter(|value| !value.is_empty()) else {
        print_skip_notice("CW_SHARED is unset");
        return None;
    };
    let path = Path::new(&directory).join(path);
    assert!(path.exists(), "CW_SHARED is set, but {} does not exist", path.display());
    Some(path)
}

/// Fails the test for a missing prerequisite, unless `$CW_TEST_EXCLUDE` lists it. `reason` must contain the
/// prerequisite's name as a token, such as `ptrace`, `perf`, `node` or `rust-lld`.
#[track_caller]
pub fn report_missing_prerequisite(reason: &str) {
    assert!(
        is_excluded(reason, &std::env::var("CW_TEST_EXCLUDE").unwrap_or_default()),
        "missing prerequisite: {reason}\nProvide it, or add its name to CW_TEST_EXCLUDE (comma-separated) to skip this test."
    );
    print_skip_notice(reason);
}

/// Whether a token of `reason` is one of the comma-separated `excluded_names`.
fn is_excluded(reason: &str, excluded_names: &str) -> bool {
    let tokens = reason.split(|character: char| !character.is_alphanumeric() && !matches!(character, '-' | '_'));
    tokens.filter(|token| !token.is_empty()).any(|token| excluded_names.split(',').any(|name| name.trim() == token))
}

/// Writes to stderr directly, because the test harness captures the `eprintln!` output of a passing test.
fn print_skip_notice(reason: &str) {
    _ = writeln!(std::io::stderr(), "skipped {}: {reason}", std::thread::current().name().unwrap_or_default());
}

/// A proptest configuration with a fixed seed. `$PROPTEST_CASES` overrides `case_count`.
pub fn create_proptest_config(case_count: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(case_count, |value| value.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A temporary directory, which is also the working and home directory of the commands that run in it.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read_file(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Compiles C `source` to `name`.
    pub fn compile_c(&self, name: &str, source: &str, flags: &[&str]) -> PathBuf {
        let file = self.write_file(format!("{name}.c"), source);
        expect_success(self.build_command("cc").args(["-O2", "-g", "-pthread", "-o", name]).arg(file).args(flags));
        self.path(name)
    }

    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CW_")) {
            command.env_remove(name);
        }
        command.env("XDG_CACHE_HOME", self.path(".cache")).env("XDG_CONFIG_HOME", self.path(".config"));
        command
    }

    pub fn build_corewait_command<A: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = A>) -> Command {
        let mut command = self.build_command(COREWAIT);
        command.env("HOME", self.0.path()).args(args);
        command
    }

    /// Runs corewait with `args`, asserts success and returns its stdout.
    pub fn run_ok<A: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = A>) -> String {
        expect_success(&mut self.build_corewait_command(args))
    }

    /// Runs corewait with `args`, asserts exit status 2 and returns its one-line error message.
    pub fn run_failing<A: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = A>) -> String {
        expect_failure(&mut self.build_corewait_command(args))
    }

    /// Runs `show --json` with every row, and parses the output.
    pub fn show_json(&self, out: impl AsRef<OsStr>, flags: &[&str]) -> Value {
        let mut command = self.build_corewait_command(["show", "--json", "--top", "1000000"]);
        serde_json::from_str(&expect_success(command.arg(out).args(flags))).unwrap()
    }
}

pub fn expect_success(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

pub fn expect_failure(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert_eq!(status.code(), Some(2), "{command:?}: {message}");
    assert!(message.starts_with("FAIL ") && message.lines().count() == 1, "{command:?}: {message}");
    message
}

/// Sums the shares of the functions whose name contains `name`, in the `report` of `show --json`.
pub fn sum_function_shares(report: &Value, name: &str) -> f64 {
    let matching =
        report["functions"].as_array().unwrap().iter().filter(|f| f["name"].as_str().unwrap().contains(name));
    matching.map(|function| function["share"].as_f64().unwrap()).sum()
}

#[test]
fn prerequisite_is_excluded_only_by_exact_name() {
    assert!(is_excluded("`node --version` failed", "perf, node"));
    assert!(is_excluded("rust-lld is not installed", "rust-lld"));
    for excluded_names in ["", ",", "lld", "rust", "perf"] {
        assert!(!is_excluded("`rust-lld`: perf_event_open failed", excluded_names), "{excluded_names:?}");
    }
}
