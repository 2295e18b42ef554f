//! The parser of perf records. The layouts are defined in the kernel's `include/uapi/linux/perf_event.h`.

use anyhow::{Context, Result};

use super::fields::FieldReader;
use crate::isa::Isa;
use crate::stream::{Mapping, Record, Sample, UserRegisters};

pub(super) mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
}

mod misc {
    pub const MODE: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const HYPERVISOR: u16 = 3;
    pub const GUEST_KERNEL: u16 = 4;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const EXACT_IP: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
}

mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

mod read {
    pub const TIMES: u64 = 0b11;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;
/// The entries of a call chain from this value up are markers, each of which names the mode of those that follow.
const CONTEXT_MAX: u64 = -4095i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
const REGS_ABI_NONE: u64 = 0;
const REGS_ABI_64: u64 = 2;
/// `PROT_EXEC`, and the bit that simpleperf sets instead on JIT code.
const PROT_CODE: u32 = 0x4 | 0x4000;

/// The fields of an event's `perf_event_attr` that determine its record layout.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordLayout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_id_all: bool,
    /// The period of a sample that has no period field.
    pub period: u64,
    pub isa: Option<Isa>,
}

impl RecordLayout {
    /// Parses a record of type `kind` from `body`, the bytes after its header. Returns its time (0 if absent) and the
    /// record, or `None` for a record that corewait does not use.
    pub fn parse_record(&self, kind: u32, misc: u16, body: &[u8]) -> Result<Option<(u64, Record)>> {
        let record = match kind {
            kind::SAMPLE => {
                self.parse_sample(misc, FieldReader(body)).map(|sample| Some((sample.time, Record::Sample(sample))))
            }
            _ => self.parse_side_band(kind, misc, body),
        };
        record.with_context(|| format!("a perf record of type {kind} has {} bytes, too few for its fields", body.len()))
    }

    /// Whether a sample represents the deltas of the counters that it read, as with `perf record -e '{a,b}:S'`.
    pub(super) fn reads_counters(&self) -> bool {
        self.has_field(field::READ) && self.read_format & read::ID != 0
    }

    /// Returns `(event ID, cumulative count)` for each counter that the sample in `body` read.
    pub(super) fn parse_sample_counters<'a>(
        &self,
        body: &'a [u8],
    ) -> Option<impl Iterator<Item = (u64, u64)> + use<'a>> {
        let mut fields = FieldReader(body);
        self.parse_sample_header(&mut fields)?;
        self.parse_counters(&mut fields)
    }

    /// Whether the recorder could ask the kernel for its own count of lost samples.
    pub(super) fn reads_lost_count(&self) -> bool {
        self.read_format & read::LOST != 0
    }

    fn has_field(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    fn count_fields(&self, fields: u64) -> u64 {
        (self.sample_type & fields).count_ones().into()
    }

    fn parse_sample(&self, misc: u16, mut fields: FieldReader) -> Option<Sample> {
        let mut sample = self.parse_sample_header(&mut fields)?;
        sample.is_kernel = is_kernel(misc);
        sample.is_precise = misc & misc::EXACT_IP != 0;
        if !self.has_field(field::CALLCHAIN | field::REGS_USER) {
            return Some(sample);
        }
        if self.has_field(field::READ) {
            _ = self.parse_counters(&mut fields)?;
        }
        let frame_count = fields.read_u64_if(self.has_field(field::CALLCHAIN), 0)?;
        sample.call_chain = select_user_frames(fields.read_words(frame_count)?, sample.is_kernel);
        if self.has_field(field::REGS_USER) {
            self.skip_to_registers(&mut fields)?;
            let abi = fields.read_u64()?;
            let values =
                fields.read_words(if abi == REGS_ABI_NONE { 0 } else { self.sample_regs_user.count_ones().into() })?;
            sample.registers = self.isa.filter(|_| abi == REGS_ABI_64).map(|isa| self.parse_registers(isa, values));
            sample.stack = self.parse_stack(fields)?.into();
        }
        Some(sample)
    }

    /// The fields of fixed size that a sample starts with.
    fn parse_sample_header(&self, fields: &mut FieldReader) -> Option<Sample> {
        let identifier = fields.read_u64_if(self.has_field(field::IDENTIFIER), 0)?;
        let ip = fields.read_u64_if(self.has_field(field::IP), 0)?;
        let thread = fields.read_u64_if(self.has_field(field::TID), 0)?;
        let time = fields.read_u64_if(self.has_field(field::TIME), 0)?;
        fields.read_words(self.count_fields(field::ADDR))?;
        let id = fields.read_u64_if(self.has_field(field::ID), identifier)?;
        fields.read_words(self.count_fields(field::STREAM_ID | field::CPU))?;
        let period = fields.read_u64_if(self.has_field(field::PERIOD), self.period)?;
        Some(Sample {
            event_id: id,
            pid: thread as u32,
            tid: (thread >> 32) as u32,
            time,
            ip,
            period,
            ..Sample::default()
        })
    }

    /// Reads `(event ID, cumulative count)` for each counter of a sample. The ID is 0 if absent.
    fn parse_counters<'a>(&self, fields: &mut FieldReader<'a>) -> Option<impl Iterator<Item = (u64, u64)> + use<'a>> {
        let count_words = |format: u64| u64::from((self.read_format & format).count_ones());
        // A group has its times once, before the values. A single counter has them between its value and its ID.
        let (member_count, times) = if count_words(read::GROUP) == 1 {
            let member_count = fields.read_u64()?;
            fields.read_words(count_words(read::TIMES))?;
            (member_count, 0)
        } else {
            (1, count_words(read::TIMES))
        };
        let (id, lost) = (count_words(read::ID), count_words(read::LOST));
        let mut values = fields.read_words(member_count.checked_mul(1 + times + id + lost)?)?;
        Some(std::iter::from_fn(move || {
            let value = values.read_u64()?;
            values.read_words(times)?;
            let id = values.read_u64_if(id == 1, 0)?;
            values.read_words(lost)?;
            Some((id, value))
        }))
    }

    /// The valid part of the stack dump.
    fn parse_stack<'a>(&self, mut fields: FieldReader<'a>) -> Option<&'a [u8]> {
        let size = fields.read_u64_if(self.has_field(field::STACK_USER), 0)?;
        let dump = fields.read_bytes(size)?;
        Some(&dump[..fields.read_u64_if(size > 0, 0)?.min(size) as usize])
    }

    /// Skips the fields between the call chain and the registers.
    fn skip_to_registers(&self, fields: &mut FieldReader) -> Option<()> {
        if self.has_field(field::RAW) {
            let size = fields.read_u32()?;
            fields.read_bytes(size.into())?;
        }
        if self.has_field(field::BRANCH_STACK) {
            let count_words = |flag: u64| u64::from(self.branch_sample_type & flag != 0);
            let branch_count = fields.read_u64()?;
            fields.read_words(count_words(BRANCH_HW_INDEX))?;
            fields.read_words(branch_count.checked_mul(3 + count_words(BRANCH_COUNTERS))?)?;
        }
        Some(())
    }

    fn parse_registers(&self, isa: Isa, values: FieldReader) -> Box<UserRegisters> {
        let mut registers = Box::new(UserRegisters::default());
        let sampled = (0..64).filter(|number| self.sample_regs_user >> number & 1 == 1);
        for (number, value) in sampled.zip(values.into_words()) {
            match (isa, number) {
                (Isa::X86_64, 8) | (Isa::Aarch64, 32) => registers.ip = value,
                (Isa::X86_64, 9) => registers.flags = Some(value),
                _ => to_register_index(isa, number).into_iter().for_each(|index| registers.general[index] = value),
            }
        }
        registers
    }

    /// Parses a non-sample record. The outer `None` means that `body` is too short.
    fn parse_side_band(&self, kind: u32, misc: u16, body: &[u8]) -> Option<Option<(u64, Record)>> {
        let mut fields = FieldReader(body);
        let time = self.parse_trailing_time(body).unwrap_or(0);
        let record = match kind {
            kind::MMAP | kind::MMAP2 => parse_mapping(kind, misc, fields)?.map(Record::Map),
            kind::COMM if misc & misc::COMM_EXEC != 0 => {
                let (pid, _tid) = (fields.read_u32()?, fields.read_u32()?);
                Some(Record::Exec { pid, name: fields.as_string().into(), time })
            }
            kind::COMM => {
                let (pid, tid) = (fields.read_u32()?, fields.read_u32()?);
                Some(Record::ThreadName { pid, tid, name: fields.as_string().into() })
            }
            kind::FORK | kind::EXIT => return parse_task(kind, fields).map(Some),
            kind::LOST => Some(Record::Lost { samples: fields.read_words(1).and_then(|_id| fields.read_u64())? }),
            kind::LOST_SAMPLES => Some(Record::Lost { samples: fields.read_u64()? }),
            kind::THROTTLE => Some(Record::Throttle),
            // Its body is only the `sample_id_all` fields, which start with the thread.
            kind::SWITCH if self.sample_id_all && self.has_field(field::TID) => Some(Record::Switch {
                pid: fields.read_u32()?,
                tid: fields.read_u32()?,
                time,
                is_out: misc & misc::SWITCH_OUT != 0,
                is_preempted: misc & misc::SWITCH_OUT_PREEMPT != 0,
            }),
            _ => None,
        };
        Some(record.map(|record| (time, record)))
    }

    /// The time among the sample fields that `sample_id_all` appends to other records.
    fn parse_trailing_time(&self, body: &[u8]) -> Option<u64> {
        let words = self.count_fields(field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER);
        let start = body.len().checked_sub(8 * words as usize)?;
        FieldReader(&body[start..]).read_u64().filter(|_| self.sample_id_all && self.has_field(field::TIME))
    }
}

fn select_user_frames(chain: FieldReader, is_kernel: bool) -> Vec<u64> {
    let mut is_user = !is_kernel;
    let is_user_frame = |&entry: &u64| {
        is_user = if entry >= CONTEXT_MAX { entry == CONTEXT_USER } else { is_user };
        is_user && entry < CONTEXT_MAX
    };
    chain.into_words().filter(is_user_frame).collect()
}

fn is_kernel(misc: u16) -> bool {
    matches!(misc & misc::MODE, misc::KERNEL | misc::HYPERVISOR | misc::GUEST_KERNEL)
}

/// Converts perf's register `number` to an index into `Registers`, if it is a general-purpose register.
fn to_register_index(isa: Isa, number: usize) -> Option<usize> {
    match (isa, number) {
        // perf's order is ax bx cx dx si di bp sp, then ip, flags and six segments, then r8 to r15.
        (Isa::X86_64, 0..8) => Some([0, 3, 1, 2, 6, 7, 5, 4][number]),
        (Isa::X86_64, 16..24) => Some(number - 8),
        (Isa::Aarch64, 0..32) => Some(number),
        _ => None,
    }
}

fn parse_task(kind: u32, mut fields: FieldReader) -> Option<(u64, Record)> {
    let (pid, parent, tid, parent_tid) =
        (fields.read_u32()?, fields.read_u32()?, fields.read_u32()?, fields.read_u32()?);
    let time = fields.read_u64()?;
    let record = if kind == kind::FORK {
        Record::Fork { pid, tid, parent, parent_tid, time }
    } else {
        Record::Exit { pid, tid, time }
    };
    Some((time, record))
}

/// The inner `None` is for data, and for the kernel's own code.
fn parse_mapping(kind: u32, misc: u16, mut fields: FieldReader) -> Option<Option<Mapping>> {
    let (pid, _tid, start, len, offset) =
        (fields.read_u32()?, fields.read_u32()?, fields.read_u64()?, fields.read_u64()?, fields.read_u64()?);
    let mut mapping = Mapping { pid, start, len, offset, ..Mapping::default() };
    let mut is_code = misc & misc::MMAP_DATA == 0 && !is_kernel(misc);
    if kind == kind::MMAP2 {
        let mut file = fields.read_words(3)?;
        if misc & misc::MMAP_BUILD_ID != 0 {
            let size = file.read_bytes(4)?[0].min(20);
            mapping.build_id = Some(file.read_bytes(size.into())?.to_vec()).filter(|id| !id.is_empty());
        } else {
            mapping.inode = file.read_words(1).and_then(|_device| file.read_u64()).filter(|&inode| inode != 0);
        }
        // Some recorders leave the protection out of the mappings that they copy from /proc.
        let (protection, _flags) = (fields.read_u32()?, fields.read_u32()?);
        is_code &= protection == 0 || protection & PROT_CODE != 0;
    }
    Some(is_code.then(|| Mapping { path: fields.as_string().to_vec(), ..mapping }))
}
