//! Runs the job's script, and stops the program on Ctrl-C or timeout.

use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::device::{RemoteShell, quote_arguments, wait_or_kill};
use crate::os::file::bytes_to_os_str;
use crate::os::interrupt;
use crate::record::Request;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The time allowed for the recorder to finish its output file after the program is stopped.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Termination {
    Exited,
    TimedOut,
    Interrupted,
}

pub fn run_job(shell: &mut RemoteShell, request: &Request) -> Result<Termination> {
    interrupt::install_handlers()?;
    ensure!(interrupt::get_count() == 0, "interrupted before the program started");
    let command_line = quote_arguments(["sh", &format!("{}/run", shell.temp_directory)]);
    // This client's stderr is the program's. If the connection drops, the shell's client reports the reason.
    let mut command = shell.transport.build_command(bytes_to_os_str(&command_line), &["LogLevel=QUIET"]);
    if request.stdout_to_stderr {
        command.stdout(std::io::stderr());
    }
    let mut client = shell.transport.spawn(&mut command)?;
    let termination = wait_for_termination(shell, &mut client, request.timeout)
        .and_then(|termination| finish_job(shell, termination));
    // An orphaned child of the program can hold the connection open.
    wait_or_kill(&mut client, Duration::from_secs(termination.is_ok().into()))?;
    termination
}

fn wait_for_termination(shell: &mut RemoteShell, client: &mut Child, timeout: Option<Duration>) -> Result<Termination> {
    let mut start_time = None;
    let mut last_poll = Instant::now();
    while interrupt::get_count() == 0 {
        if client.try_wait()?.is_some() {
            return Ok(Termination::Exited);
        }
        // The timeout starts with the program, because a recorder can be slow to start.
        if timeout.is_some() && start_time.is_none() && shell.run_script(r#"[ -e "$dir/program" ]"#)?.succeeded {
            start_time = Some(Instant::now());
        }
        if start_time.zip(timeout).is_some_and(|(start_time, timeout)| start_time.elapsed() >= timeout) {
            return Ok(Termination::TimedOut);
        }
        if last_poll.elapsed() >= Duration::from_secs(1) {
            if has_ended(shell)? {
                return Ok(Termination::Exited);
            }
            last_poll = Instant::now();
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(Termination::Interrupted)
}

fn has_ended(shell: &mut RemoteShell) -> Result<bool> {
    Ok(shell.run_script(r#"[ -e "$dir/ended" ]"#)?.succeeded)
}

/// Stops the program, after which the recorder finishes its file as usual.
fn finish_job(shell: &mut RemoteShell, termination: Termination) -> Result<Termination> {
    let signals = match termination {
        Termination::Exited => {
            return if has_ended(shell)? { Ok(termination) } else { Err(shell.build_connection_error()) };
        }
        Termination::TimedOut => "TERM",
        Termination::Interrupted => "INT TERM",
    };
    let stop_script = format!(
        r#": > "$dir/stopping"
        if wait_for_file "$dir/program" 30; then stop_process_tree "$dir/program" "$dir/status" {signals}
        else stop_process_tree "$dir/runner" "$dir/ended" TERM; false; fi"#
    );
    ensure!(shell.run_script(stop_script)?.succeeded, "interrupted before the program started");
    let flush_start = Instant::now();
    while !shell.run_script(r#"wait_for_file "$dir/ended" 10"#)?.succeeded {
        ensure!(
            flush_start.elapsed() < FLUSH_TIMEOUT && interrupt::get_count() < 3,
            "the recorder on {} did not finish",
            shell.transport
        );
    }
    Ok(termination)
}
