//! Builds synthetic perf data files.

use std::collections::BTreeMap;

/// An event's attr type, config and name.
pub type Event = (u32, u64, &'static str);

pub const CYCLES: Event = (0, 0, "cycles");
pub const CLOCK: Event = (1, 0, "cpu-clock");
pub const FAULTS: Event = (1, 2, "page-faults");
pub const BRANCH_MISSES: Event = (0, 5, "branch-misses");

/// IP, TID, TIME, ID and PERIOD.
const SAMPLE_TYPE: u64 = 0x147;
const PID: u64 = 7 << 32 | 7;
const USER: u64 = 2;

pub fn encode_words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn pad_string(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn encode_string(text: &str) -> Vec<u8> {
    [&(pad_string(text).len() as u32).to_le_bytes()[..], &pad_string(text)].concat()
}

pub fn encode_record(kind: u64, misc: u64, body: &[u8]) -> Vec<u8> {
    [&encode_words(&[kind | misc << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

/// The event at index `n` has the id `n + 1`.
#[derive(Default)]
pub struct PerfDataBuilder {
    events: Vec<Event>,
    pub records: Vec<u8>,
    features: BTreeMap<u64, Vec<u8>>,
}

impl PerfDataBuilder {
    pub fn new(events: &[Event]) -> PerfDataBuilder {
        let mut descriptions = encode_words(&[64 << 32 | events.len() as u64]);
        for event in events {
            descriptions.extend([encode_attr(event), vec![0; 4], encode_string(event.2)].concat());
        }
        PerfDataBuilder { events: events.into(), features: [(12, descriptions)].into(), ..PerfDataBuilder::default() }
    }

    pub fn set_command(&mut self, command: &[&str]) -> &mut PerfDataBuilder {
        let strings = command.iter().flat_map(|argument| encode_string(argument));
        self.features.insert(11, (command.len() as u32).to_le_bytes().into_iter().chain(strings).collect());
        self
    }

    /// Maps `path` from its start at 0x10000.
    pub fn add_mapping(&mut self, time: u64, path: &str) -> &mut PerfDataBuilder {
        let body =
            [encode_words(&[PID, 0x10000, 0x10000, 0]), pad_string(path), encode_words(&[PID, time, 1])].concat();
        self.records.extend(encode_record(1, USER, &body));
        self
    }

    pub fn add_sample(&mut self, time: u64, event: u64, period: u64) -> &mut PerfDataBuilder {
        self.add_sample_at(0x40, time, event, period)
    }

    /// `offset` is from the start of the mapping.
    pub fn add_sample_at(&mut self, offset: u64, time: u64, event: u64, period: u64) -> &mut PerfDataBuilder {
        self.records.extend(encode_record(9, USER, &encode_words(&[0x10000 + offset, PID, time, event + 1, period])));
        self
    }

    pub fn to_file_bytes(&self) -> Vec<u8> {
        let events = self.events.len() as u64;
        let (attrs_offset, records_offset) = (104 + 8 * events, 104 + 88 * events);
        let bitmap = self.features.keys().map(|feature| 1 << feature).sum();
        let header =
            [104, 80, attrs_offset, 80 * events, records_offset, self.records.len() as u64, 0, 0, bitmap, 0, 0, 0];
        let mut file =
            [b"PERFILE2".to_vec(), encode_words(&header), encode_words(&Vec::from_iter(1..=events))].concat();
        for (index, event) in (0..).zip(&self.events) {
            file.extend([encode_attr(event), encode_words(&[104 + 8 * index, 8])].concat());
        }
        file.extend(&self.records);
        let mut offset = (file.len() + 16 * self.features.len()) as u64;
        for section in self.features.values() {
            file.extend(encode_words(&[offset, section.len() as u64]));
            offset += section.len() as u64;
        }
        file.extend(self.features.values().flatten());
        file
    }

    pub fn to_pipe_bytes(&self) -> Vec<u8> {
        let attrs = (1..)
            .zip(&self.events)
            .flat_map(|(id, event)| encode_record(64, 0, &[encode_attr(event), encode_words(&[id])].concat()));
        let features = self
            .features
            .iter()
            .flat_map(|(&id, section)| encode_record(80, 0, &[&encode_words(&[id])[..], section].concat()));
        b"PERFILE2"
            .iter()
            .copied()
            .chain(encode_words(&[16]))
            .chain(attrs)
            .chain(features)
            .chain(self.records.clone())
            .collect()
    }
}

fn encode_attr(&(kind, config, _): &Event) -> Vec<u8> {
    let sample_id_all = 1 << 18;
    encode_words(&[64 << 32 | u64::from(kind), config, 1, SAMPLE_TYPE, 0, sample_id_all, 0, 0])
}
