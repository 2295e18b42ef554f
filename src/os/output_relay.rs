//! Forwards the program's output unchanged, and passes each line of it to a callback.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::terminal::open_pty;

/// A longer line reaches the callback truncated to this length.
const MAX_LINE_BYTES: usize = 64 << 10;
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// Reads after the program's exit. A pipe holds at most one buffer, and a terminal a few dozen reads.
const MAX_FINAL_READS: usize = 64;

pub struct OutputRelay {
    thread: JoinHandle<()>,
    has_program_exited: Arc<AtomicBool>,
}

impl OutputRelay {
    /// Relays the stdout and stderr of `command`.
    pub fn attach(command: &mut Command, on_line: impl Fn(&[u8]) + Clone + Send + 'static) -> io::Result<Vec<Self>> {
        let (stdout, stdout_relay) = OutputRelay::start(io::stdout().as_fd(), on_line.clone())?;
        let identify_file = |stream: BorrowedFd| {
            File::from(stream.try_clone_to_owned()?).metadata().map(|metadata| (metadata.dev(), metadata.ino()))
        };
        // Two streams to one file share a relay, or their lines would be reordered.
        let (stderr, stderr_relay) = if identify_file(io::stdout().as_fd())? == identify_file(io::stderr().as_fd())? {
            (stdout.try_clone()?, None)
        } else {
            OutputRelay::start(io::stderr().as_fd(), on_line).map(|(stderr, relay)| (stderr, Some(relay)))?
        };
        command.stdout(stdout).stderr(stderr);
        Ok([stdout_relay].into_iter().chain(stderr_relay).collect())
    }

    /// Returns the descriptor that the program writes to, and the relay from it to `destination`.
    fn start(destination: BorrowedFd, on_line: impl Fn(&[u8]) + Send + 'static) -> io::Result<(OwnedFd, Self)> {
        // If the destination is a terminal, the program must see one, or it would switch to block buffering.
        let (reader, writer) = match destination.is_terminal() {
            true => open_pty(destination)?,
            false => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        let sink = File::from(destination.try_clone_to_owned()?);
        let has_program_exited = Arc::new(AtomicBool::new(false));
        let exit_flag = Arc::clone(&has_program_exited);
        let thread = std::thread::spawn(move || _ = copy_output(reader.into(), sink, &exit_flag, on_line));
        Ok((writer, OutputRelay { thread, has_program_exited }))
    }

    /// Forwards the remaining output, without waiting for a descendant that outlives the program.
    pub fn finish(self) {
        self.has_program_exited.store(true, Ordering::SeqCst);
        _ = self.thread.join();
    }
}

fn copy_output(mut source: File, mut sink: File, exit_flag: &AtomicBool, on_line: impl Fn(&[u8])) -> io::Result<()> {
    let (mut buffer, mut line) = (vec![0; 1 << 20], Vec::new());
    let mut remaining_reads = MAX_FINAL_READS;
    while remaining_reads > 0 {
        let has_exited = exit_flag.load(Ordering::SeqCst);
        remaining_reads -= usize::from(has_exited);
        let length = match poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&POLL_TIMEOUT)) {
            Ok(1) => source.read(&mut buffer)?,
            Ok(0) if has_exited => break,
            _ => continue,
        };
        if length == 0 {
            return Ok(());
        }
        for segment in buffer[..length].split_inclusive(is_line_terminator) {
            line.extend_from_slice(&segment[..segment.len().min(MAX_LINE_BYTES - line.len())]);
            if segment.last().is_some_and(is_line_terminator) {
                Some(line.trim_ascii_end()).into_iter().filter(|line| !line.is_empty()).for_each(&on_line);
                line.clear();
            }
        }
        sink.write_all(&buffer[..length])?;
    }
    // A descendant that outlives the program can still write, and a closed pipe would kill it with SIGPIPE.
    Command::new("cat").stdin(source).stdout(sink).stderr(Stdio::null()).spawn().map(drop)
}

/// A progress bar terminates its lines with a carriage return.
fn is_line_terminator(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}
