//! One ring buffer for each CPU, read as a single stream in time order.

use std::collections::BTreeMap;
use std::io;

use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag, Sampler};

use crate::isa::Isa;
use crate::os::clock::{self, MILLISECOND};
use crate::perf_data::RecordLayout;
use crate::stream::{Record, Sample};

/// The rings are read every few milliseconds. The rest of this size is for a loaded machine.
const RING_BYTES: usize = 512 << 10;
/// The size of a ring for samples with stack dumps, and the limit on all such rings.
const STACK_RING_BYTES: usize = 4 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// A record must be shorter than 64 KiB. With 32 KiB, up to a quarter of the stacks of rustc's front end are truncated.
const MAX_DUMP_BYTES: usize = 63 << 10;
/// A sample takes up its full dump size, however short the stack. A ring holds at least this many: 40 ms of them.
const MIN_DUMPS_PER_RING: usize = 32;
/// The rings are read before they are a third full at their latest rate, within these intervals.
const MIN_READ_INTERVAL_NS: u64 = MILLISECOND;
const MAX_READ_INTERVAL_NS: u64 = 20 * MILLISECOND;
/// If the recording loop falls this far behind, further samples are lost.
pub const MAX_PENDING_BYTES: usize = 24 << 20;
/// Each wakeup costs the program an interrupt, and a trace starts at the first wakeup after its request.
pub const SAMPLES_PER_WAKEUP: u32 = 3;

const RECORD_HEADER_BYTES: usize = 8;
const SAMPLE_FIELDS: SampleFlag = SampleFlag::IDENTIFIER
    .union(SampleFlag::IP)
    .union(SampleFlag::TID)
    .union(SampleFlag::TIME)
    .union(SampleFlag::PERIOD)
    .union(SampleFlag::REGS_USER)
    .union(SampleFlag::STACK_USER);
/// The general registers, the instruction pointer and, on x86-64, the flags, in perf's numbering.
const REGISTER_MASK: u64 = if cfg!(target_arch = "x86_64") { 0xff_03ff } else { 0x1_ffff_ffff };

pub struct TimedRecord {
    pub time_ns: u64,
    pub record: Record,
}

pub struct Rings {
    rings: BTreeMap<usize, Sampler>,
    /// The size of the main event's stack dumps.
    pub dump_bytes: u32,
    /// Records that wait until no other CPU can produce an earlier one.
    pending: Vec<TimedRecord>,
    ring_bytes: usize,
    last_read_ns: u64,
    read_interval_ns: u64,
    /// The size of the records that were read since the last `drain_records`.
    undrained_bytes: usize,
    /// The most bytes that one read has found in a ring.
    max_read_bytes: usize,
}

impl Rings {
    /// Gives an event the record layout that the rings are parsed with.
    pub fn configure_event(builder: &mut Builder) {
        builder.sample(SAMPLE_FIELDS).sample_regs_user(REGISTER_MASK).sample_id_all(true).clockid(Clock::MONOTONIC);
        builder.read_format(ReadFormat::LOST | ReadFormat::TOTAL_TIME_RUNNING);
        builder.wakeup_events(SAMPLES_PER_WAKEUP as usize);
    }

    /// Maps a ring on each event that `open_owners` returns, as large as the limit on locked memory permits.
    pub fn new(
        cpu_count: usize,
        records_stacks: bool,
        mut open_owners: impl FnMut() -> io::Result<Vec<(usize, Counter)>>,
    ) -> io::Result<Rings> {
        let stack_ring_bytes = (MAX_TOTAL_BYTES / cpu_count.next_power_of_two()).clamp(RING_BYTES, STACK_RING_BYTES);
        let mut ring_bytes = if records_stacks { stack_ring_bytes } else { RING_BYTES };
        loop {
            let dump_bytes =
                if records_stacks { (ring_bytes / MIN_DUMPS_PER_RING).min(MAX_DUMP_BYTES) as u32 } else { 0 };
            let map_ring = |(cpu, owner): (usize, Counter)| Ok((cpu, owner.sampled(ring_bytes)?));
            match open_owners()?.into_iter().map(map_ring).collect::<io::Result<_>>() {
                Ok(rings) => {
                    return Ok(Rings {
                        rings,
                        dump_bytes,
                        pending: Vec::new(),
                        ring_bytes,
                        last_read_ns: 0,
                        read_interval_ns: MAX_READ_INTERVAL_NS,
                        undrained_bytes: 0,
                        max_read_bytes: 0,
                    });
                }
                Err(_) if ring_bytes > 4096 => ring_bytes /= 2,
                Err(_) => return Err(io::ErrorKind::OutOfMemory.into()),
            }
        }
    }

    /// The event that owns the ring of `cpu`.
    pub fn get_owner(&self, cpu: usize) -> io::Result<&Counter> {
        Ok(self.rings.get(&cpu).ok_or(io::ErrorKind::NotFound)?.as_counter())
    }

    /// Reads the ring of `cpu`, and returns the records that were new in it. They stay pending.
    pub fn read_ring(&mut self, cpu: usize) -> &[TimedRecord] {
        let start = self.pending.len();
        let byte_count = self.rings.get_mut(&cpu).map_or(0, |ring| parse_ring(ring, &mut self.pending));
        self.max_read_bytes = self.max_read_bytes.max(byte_count);
        &self.pending[start..]
    }

    /// Whether a ring has ever had too little room for the largest record.
    pub fn has_been_full(&self) -> bool {
        self.max_read_bytes + usize::from(u16::MAX) >= self.ring_bytes
    }

    /// Reads the rings if nothing else has in time, and returns the nanoseconds until they are next due.
    pub fn read_overdue_rings(&mut self) -> u64 {
        let elapsed_ns = clock::now_ns() - self.last_read_ns;
        if elapsed_ns < self.read_interval_ns {
            return self.read_interval_ns - elapsed_ns;
        }
        if self.undrained_bytes < MAX_PENDING_BYTES {
            let start = self.pending.len();
            self.read_all_rings();
            self.undrained_bytes += self.pending[start..].iter().map(TimedRecord::memory_size).sum::<usize>();
        }
        self.read_interval_ns
    }

    fn read_all_rings(&mut self) {
        let now_ns = clock::now_ns();
        let elapsed_ns = now_ns - std::mem::replace(&mut self.last_read_ns, now_ns);
        let max_bytes = self.rings.values_mut().map(|ring| parse_ring(ring, &mut self.pending)).max().unwrap_or(0);
        self.max_read_bytes = self.max_read_bytes.max(max_bytes);
        let fill_time_ns = elapsed_ns as f64 * self.ring_bytes as f64 / max_bytes.max(1) as f64;
        self.read_interval_ns = ((fill_time_ns / 3.0) as u64).clamp(MIN_READ_INTERVAL_NS, MAX_READ_INTERVAL_NS);
    }

    /// Removes and returns the records up to `until_ns`, which must be slightly in the past, or `u64::MAX` at the end.
    pub fn drain_records(&mut self, until_ns: u64) -> Vec<TimedRecord> {
        self.read_all_rings();
        self.undrained_bytes = 0;
        self.pending.sort_by_key(|timed| timed.time_ns);
        let due_count = self.pending.partition_point(|timed| timed.time_ns <= until_ns);
        self.pending.drain(..due_count).collect()
    }
}

impl TimedRecord {
    pub fn memory_size(&self) -> usize {
        size_of_val(self) + self.as_sample().map_or(0, |sample| sample.stack.len())
    }

    pub fn as_sample(&self) -> Option<&Sample> {
        if let Record::Sample(sample) = &self.record { Some(sample) } else { None }
    }
}

/// Appends the records in `ring`, and returns the bytes that they occupied.
fn parse_ring(ring: &mut Sampler, records: &mut Vec<TimedRecord>) -> usize {
    let layout = RecordLayout {
        sample_type: SAMPLE_FIELDS.bits(),
        sample_regs_user: REGISTER_MASK,
        sample_id_all: true,
        isa: Isa::HOST,
        ..RecordLayout::default()
    };
    let mut byte_count = 0;
    while let Some(raw) = ring.next_record() {
        byte_count += RECORD_HEADER_BYTES + raw.len();
        let parsed = layout.parse_record(raw.ty(), raw.misc(), &raw.to_contiguous());
        let parsed = parsed.unwrap_or(Some((0, Record::Lost { samples: 1 })));
        records.extend(parsed.map(|(time_ns, record)| TimedRecord { time_ns, record }));
    }
    byte_count
}
