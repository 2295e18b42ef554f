//! Reads the events and features of a data file, checking every size against the file length. The layout is defined in
//! perf's `Documentation/perf.data-file-format.txt`.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::super::RecordLayout;
use super::super::fields::FieldReader;
use super::features::{self, Sections};
use super::stream::{MIN_ATTR_SIZE, RecordReader, SAMPLE_ID_ALL, kind};
use super::{CORRUPT_FILE, DataFile, Event};
use crate::os::file::read_exact_at;

const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: u64 = 104;
const INHERIT: u64 = 1 << 1;

struct BoundedFile<'a> {
    file: &'a File,
    len: u64,
}

impl BoundedFile<'_> {
    /// Reads a section's offset and size from `fields`. Fails if the section extends past the end of the file.
    fn parse_section_range(&self, fields: &mut FieldReader) -> Result<Range<u64>> {
        let section =
            fields.read_u64().zip(fields.read_u64()).and_then(|(start, size)| Some(start..start.checked_add(size)?));
        section.filter(|section| section.end <= self.len).context(CORRUPT_FILE)
    }

    fn read_range(&self, section: Range<u64>) -> Result<Vec<u8>> {
        ensure!(section.end <= self.len, CORRUPT_FILE);
        let mut bytes = vec![0; usize::try_from(section.end - section.start)?];
        read_exact_at(self.file, &mut bytes, section.start)?;
        Ok(bytes)
    }
}

pub fn read_header(file: File) -> Result<DataFile> {
    let input = BoundedFile { file: &file, len: file.metadata()?.len() };
    let start = input.read_range(0..input.len.min(FILE_HEADER_SIZE))?;
    let mut fields = FieldReader(&start);
    match fields.read_bytes(8) {
        Some(b"PERFILE2") => {}
        Some(b"2ELIFREP") => bail!("it is from a big-endian machine, which corewait does not support"),
        _ => bail!(
            "it is not a perf or simpleperf data file, or JSON; pass the output file of `perf record`, \
             `simpleperf record` or `wperf record --json`"
        ),
    }
    let (mut events, sections, records) = match fields.read_u64().context(CORRUPT_FILE)? {
        PIPE_HEADER_SIZE => read_pipe_header(&input)?,
        size if size >= FILE_HEADER_SIZE => read_file_header(&input, fields)?,
        _ => bail!(CORRUPT_FILE),
    };
    ensure!(!events.is_empty(), CORRUPT_FILE);
    let features = features::parse_features(&sections, &mut events).context(CORRUPT_FILE)?;
    Ok(DataFile { events, features, file, record_range: records })
}

fn read_file_header(input: &BoundedFile, mut header: FieldReader) -> Result<(Vec<Event>, Sections, Range<u64>)> {
    let entry_size = header.read_u64().filter(|&size| size >= u64::from(MIN_ATTR_SIZE) + 16).context(CORRUPT_FILE)?;
    let (attrs, records) = (input.parse_section_range(&mut header)?, input.parse_section_range(&mut header)?);
    ensure!(!records.is_empty(), "its recorder was killed before it finished the file; record again");
    let _event_types = header.read_words(2);
    let bitmap: Vec<u64> = header.read_words(4).context(CORRUPT_FILE)?.into_words().collect();

    let (mut events, mut id_bytes) = (Vec::new(), 0);
    ensure!((attrs.end - attrs.start) % entry_size == 0 && attrs.end - attrs.start <= 1 << 24, CORRUPT_FILE);
    for entry in input.read_range(attrs)?.chunks_exact(usize::try_from(entry_size)?) {
        let (attr, ids) = entry.split_at(entry.len() - 16);
        let ids = input.parse_section_range(&mut FieldReader(ids))?;
        id_bytes += ids.end - ids.start;
        ensure!(id_bytes <= input.len.min(1 << 26), CORRUPT_FILE);
        events.push(parse_event(FieldReader(attr), FieldReader(&input.read_range(ids)?)).context(CORRUPT_FILE)?);
    }

    let present: Vec<u32> =
        (0..256).filter(|&feature| bitmap[feature as usize / 64] >> (feature % 64) & 1 == 1).collect();
    let table = input.read_range(records.end..records.end + 16 * present.len() as u64)?;
    let (mut table, mut sections) = (FieldReader(&table), BTreeMap::new());
    for feature in present {
        let section = input.parse_section_range(&mut table)?;
        if features::USED_FEATURES.iter().any(|used| used.0 == feature) {
            sections.insert(feature, input.read_range(section)?);
        }
    }
    Ok((events, sections, records))
}

/// A pipe has its header as records, before the kernel's.
fn read_pipe_header(input: &BoundedFile) -> Result<(Vec<Event>, Sections, Range<u64>)> {
    let (mut events, mut sections) = (Vec::new(), BTreeMap::new());
    let (mut record_reader, mut record) = (RecordReader::new(input.file, PIPE_HEADER_SIZE..input.len)?, Vec::new());
    while let Some(kind) = record_reader.read_record(&mut record).context(CORRUPT_FILE)? {
        let mut body = FieldReader(record.get(8..).unwrap_or_default());
        match kind {
            kind::ATTR => {
                let size = body
                    .read_words(1)
                    .and_then(|mut start| start.read_u32().and(start.read_u32()))
                    .context(CORRUPT_FILE)?;
                let (attr, ids) =
                    record[8..].split_at_checked(size.max(MIN_ATTR_SIZE) as usize).context(CORRUPT_FILE)?;
                events.push(parse_event(FieldReader(attr), FieldReader(ids)).context(CORRUPT_FILE)?);
            }
            kind::FEATURE => _ = sections.insert(body.read_u64().context(CORRUPT_FILE)? as u32, body.0.to_vec()),
            kind::SAMPLE | kind::COMPRESSED | kind::COMPRESSED2 => break,
            _ => {}
        }
        record.clear();
    }
    Ok((events, sections, PIPE_HEADER_SIZE..input.len))
}

fn parse_event(mut attr: FieldReader, ids: FieldReader) -> Option<Event> {
    let (kind, _size, config, period) = (attr.read_u32()?, attr.read_u32()?, attr.read_u64()?, attr.read_u64()?);
    let (sample_type, read_format, flags) = (attr.read_u64()?, attr.read_u64()?, attr.read_u64()?);
    // These fields were added in later versions of `perf_event_attr`.
    let [branch_sample_type, sample_regs_user] = [3, 4].map(|index| attr.into_words().nth(index).unwrap_or(0));
    let sample_id_all = flags & SAMPLE_ID_ALL != 0;
    let layout = RecordLayout {
        sample_type,
        read_format,
        branch_sample_type,
        sample_regs_user,
        sample_id_all,
        period,
        isa: None,
    };
    Some(Event {
        name: String::new(),
        kind,
        config,
        inherits: flags & INHERIT != 0,
        layout,
        ids: ids.into_words().collect(),
    })
}
