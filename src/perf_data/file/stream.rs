//! Presents the records of either file format as the pipe format that linux-perf-data reads.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use super::super::fields::FieldReader;
use super::Event;

pub mod kind {
    pub use crate::perf_data::layout::kind::SAMPLE;
    pub const ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    /// The record type ranges of the kernel and perf, and of simpleperf, including unassigned values.
    pub const PERF: std::ops::Range<u32> = 1..256;
    pub const SIMPLEPERF: std::ops::Range<u32> = 32768..33024;
}

/// The size of the first version of `perf_event_attr`.
pub const MIN_ATTR_SIZE: u32 = 64;
pub const SAMPLE_ID_ALL: u64 = 1 << 18;

/// Records are buffered for sorting until the end of the next round. If a file has no round markers, one is inserted
/// after this many bytes, so that the whole file is not buffered.
const ROUND_BYTES: usize = 2 << 20;
/// The number of IDs that fit in one record.
const MAX_IDS_PER_ATTR: usize = 8000;

/// Splits a part of a file into records.
pub struct RecordReader<'a> {
    reader: BufReader<&'a File>,
    remaining: Range<u64>,
}

impl RecordReader<'_> {
    pub fn new(mut file: &File, records: Range<u64>) -> io::Result<RecordReader<'_>> {
        file.seek(SeekFrom::Start(records.start))?;
        Ok(RecordReader { reader: BufReader::with_capacity(1 << 17, file), remaining: records })
    }

    /// Appends the next record, with its header, to `output`, and returns its type. A record with trailing data is
    /// skipped.
    pub fn read_record(&mut self, output: &mut Vec<u8>) -> io::Result<Option<u32>> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let (offset, start) = (self.remaining.start, output.len());
        let record_error = |problem: &str| io::Error::other(format!("the record at byte {offset} {problem}"));
        let overrun_error = || record_error("extends past the end of the data");
        self.copy_bytes(8, output).ok_or_else(overrun_error)??;
        let header = FieldReader(&output[start..]).read_u64().unwrap_or_default();
        let (kind, misc, size) = (header as u32, header >> 32 & 0xffff, header >> 48);
        let is_long = kind::SIMPLEPERF.contains(&kind) && misc != 0;
        if (size < 8 && !is_long) || !(kind::PERF.contains(&kind) || kind::SIMPLEPERF.contains(&kind)) {
            return Err(record_error("has an invalid type or size"));
        }
        self.copy_bytes(size.saturating_sub(8), output).ok_or_else(overrun_error)??;
        // Some records are followed by data that their size excludes. corewait does not use that data.
        let mut body = FieldReader(&output[start + 8..]);
        let trailing_bytes = match kind {
            kind::AUXTRACE => body.read_u64(),
            kind::TRACING_DATA => body.read_u32().map(|size| u64::from(size).next_multiple_of(8)),
            _ if is_long => Some((misc << 16 | size) - size.max(8)),
            _ => return Ok(Some(kind)),
        };
        let trailing_bytes =
            trailing_bytes.filter(|&trailing_bytes| self.try_advance(trailing_bytes)).ok_or_else(overrun_error)?;
        self.reader.seek_relative(trailing_bytes as i64)?;
        output.truncate(start);
        Ok(Some(kind))
    }

    fn try_advance(&mut self, bytes: u64) -> bool {
        let fits = bytes <= self.remaining.end - self.remaining.start;
        self.remaining.start += if fits { bytes } else { 0 };
        fits
    }

    /// `None` if fewer than `bytes` bytes remain.
    fn copy_bytes(&mut self, bytes: u64, output: &mut Vec<u8>) -> Option<io::Result<()>> {
        self.try_advance(bytes).then(|| match self.reader.buffer().get(..bytes as usize) {
            Some(buffered) => {
                output.extend_from_slice(buffered);
                self.reader.consume(bytes as usize);
                Ok(())
            }
            None => {
                let start = output.len();
                output.resize(start + bytes as usize, 0);
                self.reader.read_exact(&mut output[start..])
            }
        })
    }
}

pub struct PipeStream<'a> {
    record_reader: RecordReader<'a>,
    buffered: io::Cursor<Vec<u8>>,
    /// The bytes since the last inserted round marker; `None` once the file has had a marker of its own.
    round_bytes: Option<usize>,
}

impl<'a> PipeStream<'a> {
    /// Also returns the index in `events` of each attribute that the stream declares.
    pub fn new(file: &'a File, records: Range<u64>, events: &[Event]) -> io::Result<(PipeStream<'a>, Vec<usize>)> {
        let (mut start, mut event_indexes) = ([*b"PERFILE2", 16u64.to_le_bytes()].concat(), Vec::new());
        for (index, Event { layout, ids, .. }) in events.iter().enumerate() {
            // Declares a raw event with only the fields that locate a record's ID and time.
            let flags = if layout.sample_id_all { SAMPLE_ID_ALL } else { 0 };
            let attr = [u64::from(MIN_ATTR_SIZE) << 32 | 4, 0, 0, layout.sample_type, 0, flags, 0, 0];
            for ids in ids.chunks(MAX_IDS_PER_ATTR).chain(ids.is_empty().then_some(&[][..])) {
                write_record(&mut start, kind::ATTR, &[&attr, ids].concat());
                event_indexes.push(index);
            }
        }
        write_record(&mut start, kind::ROUND, &[]);
        Ok((
            PipeStream {
                record_reader: RecordReader::new(file, records)?,
                buffered: io::Cursor::new(start),
                round_bytes: Some(0),
            },
            event_indexes,
        ))
    }

    fn refill_buffer(&mut self, requested_bytes: usize) -> io::Result<()> {
        self.buffered.set_position(0);
        let buffered = self.buffered.get_mut();
        buffered.clear();
        while buffered.len() < requested_bytes {
            let start = buffered.len();
            match self.record_reader.read_record(buffered)? {
                None => break,
                Some(kind::ROUND) => self.round_bytes = None,
                Some(kind::ATTR | kind::FEATURE) => buffered.truncate(start),
                Some(_) => {}
            }
        }
        self.round_bytes = self.round_bytes.map(|bytes| bytes + buffered.len());
        if self.round_bytes >= Some(ROUND_BYTES) {
            write_record(buffered, kind::ROUND, &[]);
            self.round_bytes = Some(0);
        }
        Ok(())
    }
}

fn write_record(output: &mut Vec<u8>, kind: u32, body: &[u64]) {
    let header = u64::from(kind) | (8 + 8 * body.len() as u64) << 48;
    output.extend([header].iter().chain(body).flat_map(|word| word.to_le_bytes()));
}

impl Read for PipeStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.buffered.fill_buf()?.is_empty() {
            self.refill_buffer(buffer.len())?;
        }
        self.buffered.read(buffer)
    }
}
