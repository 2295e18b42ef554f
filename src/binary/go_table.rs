//! Function names and source lines from `.gopclntab`, which Go 1.18 and later keep in stripped binaries.

use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::{Bytes, Elf, ExternalSymbol};
use crate::recording::{Frame, Library};
use crate::text::escape_unprintable;

const SECTION_NAMES: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// The magic numbers of Go 1.18 and Go 1.20, whose layouts agree in the fields that are read.
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// The indexes of 32-bit fields in a function's record.
const NAME_FIELD: usize = 1;
const FILE_TABLE_FIELD: usize = 5;
const LINE_TABLE_FIELD: usize = 6;
const UNIT_FIELD: usize = 8;

pub struct GoTable {
    /// The unit of address deltas, in bytes.
    address_quantum: u64,
    names: Bytes,
    /// For each file number of each compilation unit, an offset in `files`.
    units: Bytes,
    files: Bytes,
    value_tables: Bytes,
    records: Bytes,
    /// Each function's address range and its offset in `records`, sorted by address.
    functions: Vec<(Range<u64>, usize)>,
}

/// A value that changes with the address: the end address and the value of each run.
type ValueRuns = Vec<(u64, u32)>;

impl GoTable {
    pub fn parse(elf: &Elf) -> Option<GoTable> {
        let bytes = SECTION_NAMES.into_iter().find_map(|name| elf.read_section(name))?;
        if !MAGIC_NUMBERS.contains(&read_u32(&bytes, 0)?) || *bytes.get(7)? != 8 {
            return None;
        }
        let read_word = |index: usize| Some(u64::from_le_bytes(*bytes.get(8 + 8 * index..)?.first_chunk()?));
        let slice_table = |index: usize| {
            let offset = read_word(index)?;
            bytes.slice_range(offset, (bytes.len() as u64).checked_sub(offset)?)
        };
        let (file, records) = (elf.parse_object()?, slice_table(7)?);
        let declared_start = read_word(2).filter(|&start| start != 0);
        let text_start = declared_start.or_else(|| Some(file.section_by_name(".text")?.address()))?;
        let read_function = |index: usize| {
            let read_entry = |index: usize| text_start.checked_add(read_u32(&records, 8 * index)?.into());
            let range = read_entry(index)?..read_entry(index + 1)?;
            (range.start <= range.end).then_some((range, read_u32(&records, 8 * index + 4)? as usize))
        };
        let functions: Vec<_> = (0..read_word(0)? as usize).map(read_function).collect::<Option<_>>()?;
        // An external linker puts C code first, the entry point included, and then `.text` is not the base address.
        if declared_start.is_none() && !functions.iter().any(|(range, _)| range.start == file.entry()) {
            return None;
        }
        Some(GoTable {
            address_quantum: bytes[6].into(),
            names: slice_table(3)?,
            units: slice_table(4)?,
            files: slice_table(5)?,
            value_tables: slice_table(6)?,
            records,
            functions,
        })
    }

    pub fn list_symbols(&self) -> Vec<ExternalSymbol> {
        let build_symbol = |(range, record): &(Range<u64>, usize)| {
            let name = read_string(&self.names, self.read_field(*record, NAME_FIELD)?)?;
            Some((range.start, range.end - range.start, name.into()))
        };
        self.functions.iter().filter_map(build_symbol).collect()
    }

    /// Sets the frames of the instructions and call sites of `library`. Inlined code has its own file and line, under
    /// the name of the function that contains it.
    pub fn annotate_frames(&self, library: &mut Library) {
        let (mut frames, mut frame_indexes) = (Vec::new(), FxHashMap::default());
        let (mut runs_by_function, mut paths) = (FxHashMap::default(), FxHashMap::<u32, Arc<str>>::default());
        let mut intern_frame = |function: &Arc<str>, address: u64| {
            let index = self.functions.partition_point(|(range, _)| range.end <= address);
            let (range, record) = self.functions.get(index).filter(|(range, _)| range.contains(&address))?;
            let [file_runs, line_runs] = &*runs_by_function.entry(index).or_insert_with(|| {
                [FILE_TABLE_FIELD, LINE_TABLE_FIELD].map(|field| self.decode_runs(*record, field, range))
            });
            let find_value = |runs: &ValueRuns| Some(runs.get(runs.partition_point(|&(end, _)| end <= address))?.1);
            let file_index = self.read_field(*record, UNIT_FIELD)?.checked_add(find_value(file_runs)?)?;
            let (path_offset, line) = (read_u32(&self.units, 4 * file_index as usize)?, find_value(line_runs)?);
            let path = read_string(&self.files, path_offset)?;
            Some(*frame_indexes.entry((index, path_offset, line)).or_insert_with(|| {
                let file = paths.entry(path_offset).or_insert_with(|| escape_unprintable(path).into()).clone();
                frames.push(Frame { function: function.clone(), file, line, caller: None });
                frames.len() as u32 - 1
            }))
        };
        for function in &mut library.functions {
            let name = function.name.as_str().into();
            for instruction in &mut function.instructions {
                instruction.frame = intern_frame(&name, instruction.address);
            }
        }
        library.call_sites.iter_mut().for_each(|site| site.frame = intern_frame(&site.function, site.address));
        library.frames = frames;
    }

    fn read_field(&self, record: usize, field: usize) -> Option<u32> {
        read_u32(&self.records, record + 4 * field)
    }

    /// Decodes the table that `field` of `record` refers to: pairs of a zigzag value delta and an address delta.
    fn decode_runs(&self, record: usize, field: usize, range: &Range<u64>) -> ValueRuns {
        let offset = self.read_field(record, field).filter(|&offset| offset != 0);
        let table = offset.and_then(|offset| self.value_tables.get(offset as usize..)).unwrap_or_default();
        let mut reader = gimli::EndianSlice::new(table, gimli::LittleEndian);
        let mut read_varint = || gimli::leb128::read::unsigned(&mut reader).ok();
        let (mut runs, mut end, mut value) = (Vec::new(), range.start, u32::MAX);
        while end < range.end
            && let Some(value_delta) = read_varint().filter(|&delta| delta != 0 || runs.is_empty())
            && let Some(address_delta) = read_varint()
        {
            value = value.wrapping_add(((value_delta >> 1) ^ (value_delta & 1).wrapping_neg()) as u32);
            end = end.saturating_add(address_delta.saturating_mul(self.address_quantum));
            runs.push((end, value));
        }
        runs
    }
}

fn read_u32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn read_string(table: &[u8], offset: u32) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(table.get(offset as usize..)?).ok()?.to_bytes())
}
