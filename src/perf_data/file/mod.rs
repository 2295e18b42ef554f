//! A perf or simpleperf data file.
//!
//! linux-perf-data decompresses the records, finds the event of each and sorts them by time. However, it allocates any
//! size that a file declares, and accepts a truncated pipe as complete. So this module reads the header, and passes the
//! crate a record stream with validated framing.

mod features;
mod header;
mod stream;

use std::fs::File;
use std::io::BufReader;
use std::mem::replace;
use std::ops::Range;
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result, anyhow};
use linux_perf_data::{PerfFileReader, PerfFileRecord, UserRecordType};
use rustc_hash::FxHashMap;

pub use features::{Features, Symbols};

use self::stream::PipeStream;
use super::RecordLayout;
use super::fields::FieldReader;
use super::layout::kind;
use crate::isa::Isa;
use crate::stream::{Record, Sample};

/// The number of records per message from the reader thread.
const BATCH_SIZE: usize = 4096;
/// The limit on the stack dumps in one message.
const MAX_BATCH_STACK_BYTES: usize = 1 << 20;
const CORRUPT_FILE: &str = "it is truncated or corrupt; copy or record it again";

/// An event that was sampled, as its `perf_event_attr` describes it.
#[derive(Clone, Debug, Default)]
pub struct Event {
    /// Empty if the file has no name for the event.
    pub name: String,
    pub kind: u32,
    pub config: u64,
    inherits: bool,
    layout: RecordLayout,
    ids: Vec<u64>,
}

pub struct DataFile {
    pub events: Vec<Event>,
    pub features: Features,
    file: File,
    record_range: Range<u64>,
}

pub enum Item {
    /// A sample, and the index of its event.
    Sample(usize, Sample),
    /// Any other record.
    Record(Record),
    /// A path and its build ID, which the pipe format stores among the records.
    BuildId(Vec<u8>, Vec<u8>),
}

impl DataFile {
    /// Reads the header and feature sections, but not the records.
    pub fn open(file: File) -> Result<DataFile> {
        header::read_header(file)
    }

    pub fn isa(&self) -> Option<Isa> {
        self.events.first()?.layout.isa
    }

    /// Calls `callback` with each record in time order, while another thread reads and sorts the next ones.
    pub fn read_records(&self, callback: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let (sender, batches) = sync_channel(4);
        std::thread::scope(|scope| {
            let reader_thread = std::thread::Builder::new().spawn_scoped(scope, move || {
                let (mut batch, mut stack_bytes) = (Vec::new(), 0);
                let send = |batch| sender.send(batch).ok().context("the record channel is closed");
                self.read_records_sequentially(|item| {
                    stack_bytes += if let Item::Sample(_, sample) = &item { sample.stack.len() } else { 0 };
                    batch.push(item);
                    if batch.len() < BATCH_SIZE && stack_bytes < MAX_BATCH_STACK_BYTES {
                        Ok(())
                    } else {
                        stack_bytes = 0;
                        send(replace(&mut batch, Vec::with_capacity(BATCH_SIZE)))
                    }
                })?;
                send(batch)
            })?;
            batches.into_iter().flatten().try_for_each(callback)?;
            reader_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn read_records_sequentially(&self, mut callback: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let (stream, event_indexes) = PipeStream::new(&self.file, self.record_range.clone(), &self.events)?;
        let PerfFileReader { mut perf_file, mut record_iter } =
            PerfFileReader::parse_pipe(BufReader::with_capacity(1 << 16, stream)).map_err(to_corruption_error)?;
        let mut decoder = RecordDecoder::new(&self.events);
        while let Some(record) = record_iter.next_record(&mut perf_file).map_err(to_corruption_error)? {
            match record {
                PerfFileRecord::EventRecord { attr_index, record } => {
                    let body = record.data.as_slice();
                    decoder.decode_record(
                        event_indexes[attr_index],
                        record.record_type.0,
                        record.misc,
                        &body,
                        &mut callback,
                    )?;
                }
                PerfFileRecord::UserRecord(record) => {
                    match (record.record_type, FieldReader(&record.data.as_slice())) {
                        (UserRecordType::SIMPLEPERF_EVENT_ID, body) => {
                            decoder.add_event_ids(body).context(CORRUPT_FILE)?
                        }
                        (UserRecordType::PERF_HEADER_BUILD_ID, body) => {
                            let (path, id) = features::parse_build_id(record.misc, body).context(CORRUPT_FILE)?;
                            callback(Item::BuildId(path, id))?;
                        }
                        _ => {}
                    }
                }
            }
        }
        callback(Item::Record(Record::Lost { samples: decoder.count_lost_samples() }))
    }
}

fn to_corruption_error(error: linux_perf_data::Error) -> anyhow::Error {
    match error {
        linux_perf_data::Error::IoError(cause) => anyhow!("{CORRUPT_FILE} ({cause})"),
        cause => anyhow!("{CORRUPT_FILE} ({cause})"),
    }
}

/// The state that decoding carries from one record to the next.
struct RecordDecoder<'a> {
    events: &'a [Event],
    event_index_by_id: FxHashMap<u64, usize>,
    /// The last reading of each counter, by its id and thread.
    readings: FxHashMap<(u64, u32), u64>,
    lost_records: u64,
    lost_samples: u64,
}

impl RecordDecoder<'_> {
    fn new(events: &[Event]) -> RecordDecoder<'_> {
        let ids = events.iter().enumerate().flat_map(|(index, event)| event.ids.iter().map(move |&id| (id, index)));
        RecordDecoder {
            events,
            event_index_by_id: ids.collect(),
            readings: FxHashMap::default(),
            lost_records: 0,
            lost_samples: 0,
        }
    }

    /// Adds the IDs of events that simpleperf opened later, such as for a CPU that came online.
    fn add_event_ids(&mut self, mut body: FieldReader) -> Option<()> {
        for _ in 0..body.read_u64()? {
            let event = usize::try_from(body.read_u64()?).ok().filter(|&event| event < self.events.len())?;
            self.event_index_by_id.insert(body.read_u64()?, event);
        }
        Some(())
    }

    fn decode_record(
        &mut self,
        event: usize,
        kind: u32,
        misc: u16,
        body: &[u8],
        callback: &mut impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        let Event { layout, inherits, .. } = &self.events[event];
        let parsed = layout.parse_record(kind, misc, body).map_err(|cause| anyhow!("{CORRUPT_FILE} ({cause})"))?;
        match parsed.map(|(_, record)| record) {
            Some(Record::Sample(sample)) if layout.reads_counters() => {
                for (id, value) in layout.parse_sample_counters(body).context(CORRUPT_FILE)? {
                    let thread = if *inherits { sample.tid } else { 0 };
                    let period = value.saturating_sub(self.readings.insert((id, thread), value).unwrap_or(0));
                    if let Some(&event) = self.event_index_by_id.get(&id).filter(|_| period > 0) {
                        callback(Item::Sample(event, Sample { event_id: id, period, ..sample.clone() }))?;
                    }
                }
            }
            Some(Record::Sample(sample)) if self.events.len() == 1 || sample.event_id == 0 => {
                callback(Item::Sample(event, sample))?
            }
            Some(Record::Sample(sample)) => match self.event_index_by_id.get(&sample.event_id) {
                Some(&event) => callback(Item::Sample(event, sample))?,
                None => self.lost_records = self.lost_records.saturating_add(1),
            },
            Some(Record::Lost { samples }) => {
                let sum = if kind == kind::LOST { &mut self.lost_records } else { &mut self.lost_samples };
                *sum = sum.saturating_add(samples);
            }
            Some(record) => callback(Item::Record(record))?,
            None => {}
        }
        Ok(())
    }

    /// Since 6.1, perf ends a file with the kernel's count of lost samples, which duplicates the `LOST` records.
    fn count_lost_samples(&self) -> u64 {
        let is_reported_twice = self.events.iter().any(|event| event.layout.reads_lost_count());
        if is_reported_twice {
            self.lost_records.max(self.lost_samples)
        } else {
            self.lost_records.saturating_add(self.lost_samples)
        }
    }
}
