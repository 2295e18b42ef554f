//! Reads a client's output so that, after an interrupt, a broken connection causes a timeout instead of a hang.

use std::io::{self, BufRead, Cursor, Read};
use std::process::ChildStdout;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

const CHUNK_SIZE: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct InterruptibleReader {
    chunks: Receiver<Vec<u8>>,
    chunk: Cursor<Vec<u8>>,
    is_interrupted: fn() -> bool,
    timeout: Duration,
}

impl InterruptibleReader {
    /// A read fails once it has waited for `timeout` and `is_interrupted` is true.
    pub fn new(mut pipe: ChildStdout, is_interrupted: fn() -> bool, timeout: Duration) -> InterruptibleReader {
        let (sender, chunks) = sync_channel(4);
        std::thread::spawn(move || {
            let mut buffer = vec![0; CHUNK_SIZE];
            while let Ok(length @ 1..) = pipe.read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        });
        InterruptibleReader { chunks, chunk: Cursor::default(), is_interrupted, timeout }
    }
}

impl BufRead for InterruptibleReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let mut start = None;
        while self.chunk.fill_buf()?.is_empty() {
            let start = start.get_or_insert_with(Instant::now);
            match self.chunks.recv_timeout(POLL_INTERVAL) {
                Ok(chunk) => self.chunk = Cursor::new(chunk),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) if (self.is_interrupted)() && start.elapsed() > self.timeout => {
                    return Err(io::Error::other("does not respond; check the connection and record again"));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        self.chunk.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.chunk.consume(length);
    }
}

impl Read for InterruptibleReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.chunk.read(buffer)
    }
}
