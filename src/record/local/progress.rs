//! The line that shows on a terminal while a program is recorded. The program shares the terminal, so the line stops
//! permanently once the program writes there.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use crate::os::terminal::{duplicate_stderr_terminal, is_stderr_in_background};

pub struct ProgressLine {
    /// `None` if stderr is no terminal, or the program has written to it.
    terminal: Option<File>,
    is_shown: bool,
}

impl ProgressLine {
    /// Call it before the program starts.
    pub fn new() -> ProgressLine {
        ProgressLine { terminal: duplicate_stderr_terminal().filter(reset_modified_time), is_shown: false }
    }

    pub fn show_progress(&mut self, seconds: f64, sample_count: u64) {
        let Some(mut terminal) = self.take_unmodified_terminal() else { return };
        let width = terminal_size::terminal_size_of(&terminal).map_or(0, |(width, _)| width.0.into());
        // Padded to the last column, so that whatever the program writes next starts a line of its own.
        let text = format!("recording: {seconds:.1} s, {sample_count} samples");
        _ = terminal.write_all(format!("\r{text:<width$}").as_bytes());
        self.is_shown = true;
        self.terminal = Some(terminal).filter(reset_modified_time);
    }

    fn take_unmodified_terminal(&mut self) -> Option<File> {
        let is_unmodified = |terminal: &File| {
            terminal
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| time == SystemTime::UNIX_EPOCH)
        };
        self.terminal.take().filter(|terminal| is_unmodified(terminal) && !is_stderr_in_background())
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if let Some(mut terminal) = self.take_unmodified_terminal().filter(|_| self.is_shown) {
            _ = terminal.write_all(b"\r\x1b[K");
        }
    }
}

/// The kernel updates a terminal's modification time only when it is seconds old. Reset to the epoch, it reveals any write.
fn reset_modified_time(terminal: &File) -> bool {
    terminal.set_modified(SystemTime::UNIX_EPOCH).is_ok()
}
