//! The marks that start phases: lines that the program appends to `$CW_PHASES`, and lines of its output.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::os::clock;
use crate::os::output_relay::OutputRelay;
use crate::record::request::Request;
use crate::recording::Caveat;
use crate::text::{escape_unprintable, trim_text_line};

/// Bounds the timeline, which has a slice for each.
const MAX_MARKS: usize = 100_000;

pub struct PhaseMarks {
    /// `None` if no temporary directory is writable.
    file: Option<BufReader<NamedTempFile>>,
    /// An unterminated last line.
    partial_line: Vec<u8>,
    line_count: usize,
    unix_offset: i128,
    relays: Vec<OutputRelay>,
    output_marks: Receiver<(u64, String)>,
    marks: Vec<(u64, String)>,
    error_message: Option<String>,
}

impl PhaseMarks {
    pub fn new(request: &Request, command: Option<&mut Command>) -> Result<PhaseMarks> {
        let directories = [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()];
        let file =
            directories.iter().find_map(|directory| NamedTempFile::with_prefix_in("corewait-phases-", directory).ok());
        let (sender, output_marks) = channel();
        let mut relays = Vec::new();
        if let Some(command) = command {
            command.env("CW_PHASES", file.as_ref().map_or(Path::new("/dev/null"), NamedTempFile::path));
            if !request.phase_on.is_empty() {
                let rules = request.phase_on.clone();
                relays = OutputRelay::attach(command, move |line| {
                    let name = rules.iter().find(|(pattern, _)| pattern.is_match(line)).map(|(_, name)| name);
                    _ = name.map(|name| sender.send((clock::now_ns(), normalize_phase_name(name))));
                })
                .context("cannot relay the program's output")?;
            }
        }
        let (file, unix_offset) = (file.map(BufReader::new), clock::read_unix_offset());
        Ok(PhaseMarks {
            file,
            partial_line: Vec::new(),
            line_count: 0,
            unix_offset,
            relays,
            output_marks,
            marks: Vec::new(),
            error_message: None,
        })
    }

    /// Reads the new marks, and returns whether there were any.
    pub fn poll_marks(&mut self) -> bool {
        let previous_count = self.marks.len();
        while self.file.as_mut().is_some_and(|file| file.read_until(b'\n', &mut self.partial_line).is_ok())
            && self.partial_line.ends_with(b"\n")
        {
            self.parse_line();
        }
        while let Ok(mark) = self.output_marks.try_recv() {
            self.add_mark(mark);
        }
        self.marks.len() > previous_count
    }

    pub fn current(&self) -> &str {
        self.marks.last().map_or("", |(_, name)| name)
    }

    /// The marks in time order, within the run.
    pub fn finish(mut self, start: u64, end: u64) -> (Vec<(u64, String)>, Option<Caveat>) {
        self.relays.drain(..).for_each(OutputRelay::finish);
        self.poll_marks();
        self.parse_line();
        // A script's clock may count whole seconds only.
        let run_range = start.saturating_sub(1000 * clock::MILLISECOND)..=end + 1000 * clock::MILLISECOND;
        if let Some((_, name)) = self.marks.iter().find(|(time, _)| !run_range.contains(time)) {
            self.error_message
                .get_or_insert(format!("the time of phase `{name}` is outside the run; write Unix time in seconds"));
        }
        self.marks.retain(|(time, _)| run_range.contains(time));
        self.marks.iter_mut().for_each(|(time, _)| *time = (*time).clamp(start, end));
        self.marks.sort_by_key(|(time, _)| *time);
        (self.marks, self.error_message.map(|error_message| Caveat::new("phases", error_message)))
    }

    fn parse_line(&mut self) {
        let bytes = std::mem::take(&mut self.partial_line);
        self.line_count += 1;
        let text = String::from_utf8_lossy(&bytes);
        let Some(line) = trim_text_line(&text) else { return };
        // bash's $EPOCHREALTIME has the locale's decimal mark.
        let parse_seconds =
            |token: &str| token.replace(',', ".").parse::<f64>().ok().filter(|seconds| seconds.is_finite());
        match line.split_once(char::is_whitespace).and_then(|(time, name)| Some((parse_seconds(time)?, name))) {
            Some((seconds, name)) => {
                let time = ((seconds * 1e9) as i128).saturating_sub(self.unix_offset);
                self.add_mark((time.try_into().unwrap_or(u64::MAX), normalize_phase_name(name)));
            }
            None => {
                _ = self.error_message.get_or_insert(format!(
                    "$CW_PHASES line {} is not `<unix time> <name>`, and was left out",
                    self.line_count
                ))
            }
        }
    }

    fn add_mark(&mut self, mark: (u64, String)) {
        if self.marks.len() < MAX_MARKS {
            self.marks.push(mark);
        } else if self.marks.len() == MAX_MARKS {
            self.marks.push((mark.0, String::new()));
            self.error_message =
                Some(format!("the run has over {MAX_MARKS} phase marks, and the rest of it is in no phase"));
        }
    }
}

/// `end` closes a phase, which the empty name stands for.
fn normalize_phase_name(name: &str) -> String {
    let name = name.trim();
    if name.eq_ignore_ascii_case("end") { String::new() } else { escape_unprintable(name.as_bytes()).into() }
}
