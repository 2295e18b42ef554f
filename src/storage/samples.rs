//! samples.tsv and exact.tsv: `event TAB library TAB address TAB count`. Also dsos.tsv, the totals per library.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::accumulator::SampleAccumulator;
use super::chunked_reader::{ChunkedReader, first_line_length};
use super::table::{Field, TableWriter, parse_leading_integer, split_fields};
use crate::recording::{CodeAddress, EventRole, Library, Recording, SampleCounts, Unit};

pub const FILE_NAME: &str = "samples.tsv";
pub const PRECISE_FILE_NAME: &str = "exact.tsv";
pub const DSOS_FILE_NAME: &str = "dsos.tsv";

/// A role and, for `EventRole::Main`, its unit.
type Event = (EventRole, Option<Unit>);

const EVENTS: [(&str, Event); 6] = [
    ("cycles", (EventRole::Main, Some(Unit::Cycles))),
    ("time", (EventRole::Main, Some(Unit::Ns))),
    ("mem", (EventRole::Memory, None)),
    ("fe", (EventRole::Frontend, None)),
    ("br", (EventRole::Branch, None)),
    ("events", (EventRole::Main, Some(Unit::Events))),
];

pub fn parse_event_name(name: &str) -> Option<Event> {
    EVENTS.iter().find(|(event_name, _)| event_name.eq_ignore_ascii_case(name)).map(|&(_, event)| event)
}

pub fn event_name(role: EventRole, unit: Unit) -> &'static str {
    [unit.event_name(), "mem", "fe", "br"][role as usize]
}

/// Adds `count` to `total`. Checking the total of a file for overflow makes later checks of partial sums unnecessary.
pub fn add_checked(total: &mut u64, count: u64) -> Result<()> {
    *total = total.checked_add(count).context("the sum of the counts up to this row overflows 64 bits")?;
    Ok(())
}

/// Sets the samples and the unit, and adds the libraries that `recording` does not have yet.
pub fn read_samples(directory: &Path, recording: &mut Recording) -> Result<()> {
    let library_indexes =
        (0..).zip(&recording.libraries).map(|(index, library)| (library.name.clone(), index)).collect();
    let mut parser = SampleParser { library_indexes, ..SampleParser::default() };
    recording.samples = parser.parse_file(&directory.join(FILE_NAME))?;
    recording.precise_samples = parser.parse_file(&directory.join(PRECISE_FILE_NAME))?;
    for (code_address, precise) in &mut recording.precise_samples {
        let index = recording.samples.binary_search_by_key(code_address, |&(code_address, _)| code_address);
        let overall = index.map_or(SampleCounts::default(), |index| recording.samples[index].1);
        *precise = SampleCounts(EventRole::ALL.map(|role| precise[role].min(overall[role])));
    }
    recording.metadata.unit = parser.unit.unwrap_or(recording.metadata.unit);
    recording.libraries.resize_with(parser.library_indexes.len(), Library::default);
    parser.library_indexes.into_iter().for_each(|(name, index)| recording.libraries[index as usize].name = name);
    Ok(())
}

#[derive(Default)]
struct SampleParser {
    library_indexes: FxHashMap<String, u32>,
    /// `library_indexes` keyed by the raw field bytes, which need no decoding.
    raw_name_indexes: FxHashMap<Vec<u8>, u32>,
    /// The library of the last canonical row.
    previous_library: u32,
    /// The text of that row before its address, and its event.
    previous_prefix: (Vec<u8>, Option<Event>),
    unit: Option<Unit>,
    total: SampleCounts,
    accumulator: SampleAccumulator,
}

impl SampleParser {
    fn parse_file(&mut self, path: &Path) -> Result<Vec<(CodeAddress, SampleCounts)>> {
        let Some(reader) = ChunkedReader::open(path)? else { return Ok(Vec::new()) };
        self.total = SampleCounts::default();
        reader.visit_chunks(0..reader.size, |offset, chunk| {
            let mut rest = chunk;
            while !rest.is_empty() {
                let row_offset = offset + (chunk.len() - rest.len()) as u64;
                if let Some((event, code_address, count, remainder)) = self.parse_canonical_row(rest) {
                    self.add(event, code_address, count).map_err(|error| reader.add_line_context(row_offset, error))?;
                    rest = remainder;
                } else {
                    let line;
                    (line, rest) = rest.split_at(first_line_length(rest));
                    reader.visit_lines_in(row_offset, line, |line| self.parse_general_row(line))?;
                }
            }
            Ok(())
        })?;
        Ok(std::mem::take(&mut self.accumulator).finish())
    }

    /// Fast path: parses the first row of `text` and returns the remainder, if the row is in canonical form and its
    /// library is already known.
    #[inline]
    fn parse_canonical_row<'t>(&mut self, text: &'t [u8]) -> Option<(Event, CodeAddress, u64, &'t [u8])> {
        let (event, text) = match (text.strip_prefix(&self.previous_prefix.0[..]), self.previous_prefix.1) {
            (Some(rest), Some(event)) => (event, rest),
            _ => self.parse_canonical_prefix(text)?,
        };
        let (address, text) = parse_leading_integer::<16>(text)?;
        let (count, text) = parse_leading_integer::<10>(text.strip_prefix(b"\t")?)?;
        let text = text.strip_prefix(b"\n").or_else(|| text.strip_prefix(b"\r\n"))?;
        Some((event, CodeAddress { library: self.previous_library, address }, count, text))
    }

    /// Parses the event and the library at the start of `row`, and returns the event and the remainder.
    fn parse_canonical_prefix<'t>(&mut self, row: &'t [u8]) -> Option<(Event, &'t [u8])> {
        let strip_field = |text: &'t [u8], field: &[u8]| text.strip_prefix(field)?.strip_prefix(b"\t");
        let (event, text) =
            EVENTS.iter().find_map(|&(name, event)| Some((event, strip_field(row, name.as_bytes())?)))?;
        let raw_name = &text[..memchr::memchr2(b'\t', b'\n', text)?];
        let text = strip_field(text, raw_name)?;
        self.previous_library = *self.raw_name_indexes.get(raw_name)?;
        row[..row.len() - text.len()].clone_into(&mut self.previous_prefix.0);
        self.previous_prefix.1 = Some(event);
        Some((event, text))
    }

    fn parse_general_row(&mut self, line: &[u8]) -> Result<()> {
        let fields =
            Some(split_fields(line)).filter(|fields| fields.len() >= 4).unwrap_or_else(|| split_at_spaces(line));
        let first_token = line.split(|byte| !byte.is_ascii_alphanumeric()).find(|token| !token.is_empty());
        let starts_as_row = first_token.is_some_and(|token| parse_event_name(&Field::new(token).to_text()).is_some());
        // Skip a title line, but never a malformed first row.
        let is_row = (starts_as_row && line.iter().any(|byte| matches!(byte, b'\t' | b'0'..=b'9')))
            || matches!(fields[..], [_, _, address, count] if address.parse_address().is_ok() && count.parse_count().is_ok());
        if line.starts_with(b"#") || (!is_row && self.accumulator.is_empty()) {
            return Ok(());
        }
        let [event, library, address, count] = fields[..] else {
            bail!("expected `event TAB library TAB address TAB count`; the row is truncated, or not separated by tabs")
        };
        let parsed_event = parse_event_name(&event.to_text());
        let parsed_event = parsed_event
            .with_context(|| format!("`{}` is not cycles, time, events, mem, fe or br", event.excerpt()))?;
        let next_index = self.library_indexes.len() as u32;
        let index = *self.library_indexes.entry(library.to_text().into()).or_insert(next_index);
        if !self.raw_name_indexes.contains_key(library.bytes()) {
            self.raw_name_indexes.insert(library.bytes().into(), index);
        }
        self.add(parsed_event, CodeAddress { library: index, address: address.parse_address()? }, count.parse_count()?)
    }

    #[inline]
    fn add(&mut self, (role, unit): Event, code_address: CodeAddress, count: u64) -> Result<()> {
        if let Some(unit) = unit {
            let first = *self.unit.get_or_insert(unit);
            ensure!(
                first == unit,
                "the file mixes {} with {}, which cannot be summed",
                unit.event_name(),
                first.event_name()
            );
        }
        add_checked(&mut self.total[role], count)?;
        self.accumulator.add(code_address, role, count);
        Ok(())
    }
}

/// The fields of a space-separated row. Only the library name can contain spaces.
fn split_at_spaces(line: &[u8]) -> Vec<Field<'_>> {
    let split = || {
        let (event, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
        let (rest, count) = rest.split_at(rest.iter().rposition(u8::is_ascii_whitespace)?);
        let rest = rest.trim_ascii();
        let (library, address) = rest.split_at(rest.iter().rposition(u8::is_ascii_whitespace)?);
        Some([event, library, address, count].map(Field::new).into())
    };
    // A row with tabs and too few fields is truncated, regardless of spaces in its library name.
    split().filter(|_| !line.contains(&b'\t')).unwrap_or_default()
}

pub fn serialize_samples(recording: &Recording, samples: &[(CodeAddress, SampleCounts)]) -> Vec<u8> {
    let mut table = TableWriter::default();
    for role in EventRole::ALL {
        let event = event_name(role, recording.metadata.unit);
        let is_listed =
            |counts: &SampleCounts| counts[role] > 0 || (role == EventRole::Main && *counts == SampleCounts::default());
        for (code_address, counts) in samples.iter().filter(|(_, counts)| is_listed(counts)) {
            let library = &recording.libraries[code_address.library as usize].name;
            table
                .write_text(event)
                .write_text(library)
                .write_address(code_address.address)
                .write_count(counts[role])
                .end_row();
        }
    }
    table.finish()
}

pub fn serialize_library_totals(recording: &Recording) -> Vec<u8> {
    let (total, mut table) = (recording.total_counts()[EventRole::Main], TableWriter::default());
    for (library, count) in recording.library_totals().into_iter().filter(|&(_, count)| count > 0) {
        let percent = format!("{:.2}", 100.0 * count as f64 / total as f64);
        table.write_text(&percent).write_count(count).write_text(&recording.libraries[library].name).end_row();
    }
    table.finish()
}
