//! Writes the script for one run (see run.sh), and reads its result files.

use anyhow::Result;

use super::config::RecordingConfig;
use super::device_info::{DeviceInfo, find_value};
use super::event_probe::LAUNCHER_PID;
use super::program::Program;
use super::recorder::Target;
use crate::device::{RemoteShell, quote_argument, quote_arguments};

/// The values of `K=V` arguments are passed in the script file, so they appear in no process list.
pub fn write_script(
    shell: &mut RemoteShell,
    device_info: &DeviceInfo,
    config: &RecordingConfig,
    program: &Program,
) -> Result<()> {
    let mut script = Vec::new();
    let mut append_line = |parts: &[&[u8]]| script.extend(parts.concat().into_iter().chain(*b"\n"));
    let attempt_ids: Vec<String> = (0..config.attempts.len()).map(|index| index.to_string()).collect();
    append_line(&[
        b"dir=",
        &quote_argument(&shell.temp_directory),
        b" affinity_masks=",
        &quote_argument(config.affinity_masks.join(" ")),
        b" attempts=",
        &quote_argument(attempt_ids.join(" ")),
    ]);
    // An app's recorders are stopped by a signal, so they replace the subshell whose PID is known.
    let is_app = matches!(config.target, Target::App(_));
    let exec_prefix: &[u8] = if is_app { b"exec " } else { b"" };
    append_line(&[b"is_app=", is_app.to_string().as_bytes()]);
    append_line(&[b"count_events() { ", exec_prefix, &format_count_command(config), b" \"$@\"; }"]);
    append_line(&[b"run_recorder() { case $1 in"]);
    for (attempt_id, attempt) in attempt_ids.iter().zip(&config.attempts) {
        append_line(&[
            attempt_id.as_bytes(),
            b") shift; ",
            exec_prefix,
            &quote_arguments(&attempt.arguments),
            b" \"$@\" ;;",
        ]);
    }
    append_line(&[b"esac; }"]);
    // perf adds its own directory to PATH. An installed corewait has already set CW_PHASES.
    let environment =
        [b"PATH=", &quote_argument(&device_info.path)[..], br#"; export CW_PHASES="${CW_PHASES:-$dir/phases}"; "#]
            .concat();
    append_line(&[b"exec_program() { ", &environment, &program.exports, b"exec ", &program.command, b"; }"]);
    // adb starts in /, which is read-only.
    if device_info.transport.is_adb() {
        append_line(&[br#"cd "$dir/..""#]);
    }
    append_line(&[include_bytes!("run.sh")]);
    shell.write_file("run", &script)
}

fn format_count_command(config: &RecordingConfig) -> Vec<u8> {
    let Some((arguments, _)) = &config.stat else { return b"true".into() };
    let format_argument =
        |argument: &String| if argument == LAUNCHER_PID { br#""$launcher""#.into() } else { quote_argument(argument) };
    arguments.iter().map(format_argument).collect::<Vec<_>>().join(&b' ')
}

pub struct JobResult {
    /// The index of the last entry of `RecordingConfig::attempts` that was tried.
    pub attempt: usize,
    pub started: bool,
    /// The program's exit status.
    pub status: Option<u8>,
    pub pinned_mask: Option<String>,
    pub has_phase_marks: bool,
    /// The output of the `record` command.
    pub log: String,
    /// The output of the `stat` command.
    pub counts: String,
}

impl JobResult {
    pub fn read(shell: &mut RemoteShell) -> Result<JobResult> {
        let listing = shell.run_script(r#"(cd "$dir" && grep -s . attempt launcher status pinned phases)"#)?.text;
        let get_field = |name| find_value(&listing, name, ':');
        let mut read_file =
            |name: &str| shell.run_script(format!(r#"cat "$dir/{name}" 2> /dev/null"#)).map(|output| output.text);
        Ok(JobResult {
            attempt: get_field("attempt").and_then(|attempt_id| attempt_id.parse().ok()).unwrap_or(0),
            started: get_field("launcher").is_some(),
            status: get_field("status").and_then(|status| status.parse().ok()),
            pinned_mask: get_field("pinned").map(Into::into),
            has_phase_marks: get_field("phases").is_some(),
            log: read_file("log")?,
            counts: read_file("stat")?,
        })
    }
}
