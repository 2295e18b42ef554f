//! Reads the requested functions from a listing in one pass, without parsing the lines of other functions.
//!
//! A block is a function header and the lines up to the next header. Its first and last lines determine whether it
//! contains a requested address.

use std::mem::take;
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use memchr::{memmem::Finder, memrchr};
use rayon::prelude::*;

use super::super::chunked_reader::{ChunkedReader, first_line_length, trim_line};
use super::line::{Line, normalize_instruction_text, parse_line, split_bytes_and_text};
use crate::isa::{Instruction, Isa};
use crate::recording::{Function, sort_and_dedup_instructions};
use crate::text::sanitize_symbol;

const HEADER_END: &[u8] = b">:";
const MIN_PARTITION_SIZE: u64 = 512 << 10;
/// Each partition can hold a line of the maximum length in memory.
const MAX_PARTITIONS: u64 = 4;
const MAX_INSTRUCTION_LENGTH: u64 = 15;
/// A block that continues into the next chunk is parsed immediately if it starts within this many bytes of a requested
/// address. It is then likely to be requested, and need not be read twice.
const EAGER_PARSE_DISTANCE: u64 = 4096;

/// The functions under one `file format` line, or before the first. `Function::end` is not set yet.
#[derive(Default)]
pub struct Section {
    pub path: Option<String>,
    pub isa: Option<Isa>,
    pub functions: Vec<Function>,
}

/// Returns the first requested address at or after its argument.
pub type AddressFilter<'a> = &'a (dyn Fn(u64) -> Option<u64> + Sync);

struct Scanner<'a> {
    reader: &'a ChunkedReader,
    filter: AddressFilter<'a>,
    sections: Vec<Section>,
    /// The block that the last chunk ended in.
    block: Option<Block>,
    function: Function,
}

struct Block {
    start: u64,
    target: Option<u64>,
    /// The offset of its first line that is not parsed yet.
    unparsed_offset: u64,
    is_requested: bool,
}

pub fn scan_listing(reader: &ChunkedReader, filter: AddressFilter) -> Result<Vec<Section>> {
    let partitions: Vec<_> = find_partition_offsets(reader)
        .par_windows(2)
        .map(|bounds| scan_partition(reader, bounds[0]..bounds[1], filter))
        .collect();
    let mut sections = vec![Section::default()];
    for partition in partitions {
        for mut section in partition? {
            match sections.last_mut().filter(|_| section.path.is_none()) {
                Some(current) => current.functions.append(&mut section.functions),
                None => sections.push(section),
            }
        }
    }
    Ok(sections)
}

/// The file's start and end offsets and, between them, the offsets of the function headers that divide it among
/// threads.
fn find_partition_offsets(reader: &ChunkedReader) -> Vec<u64> {
    let partitions = (reader.size / MIN_PARTITION_SIZE).clamp(1, MAX_PARTITIONS);
    let find_header_after = |offset: u64| {
        let window = reader.read_chunk_at(offset);
        let lines = &window[..find_line_start(&window, window.len())];
        Some(offset + find_next_header(&Finder::new(HEADER_END), lines, first_line_length(lines))?.1.start as u64)
    };
    let inner = (1..partitions).filter_map(|partition| find_header_after(reader.size / partitions * partition));
    [0].into_iter().chain(inner).chain([reader.size]).collect()
}

fn scan_partition(reader: &ChunkedReader, partition: Range<u64>, filter: AddressFilter) -> Result<Vec<Section>> {
    let mut scanner =
        Scanner { reader, filter, sections: vec![Section::default()], block: None, function: Function::default() };
    let finder = Finder::new(HEADER_END);
    reader.visit_chunks(partition, |offset, chunk| {
        let (mut consumed, mut searched) = (0, 0);
        while let Some((start, header)) = find_next_header(&finder, chunk, searched) {
            scanner.process_fragment(offset + consumed as u64, &chunk[consumed..header.start], false)?;
            scanner.begin_block(start, offset + header.start as u64);
            (consumed, searched) = (header.start, header.end);
        }
        scanner.process_fragment(offset + consumed as u64, &chunk[consumed..], true)?;
        if !chunk.ends_with(b"\n") {
            let last = find_line_start(chunk, chunk.len());
            reader.visit_lines_in(offset + last as u64, &chunk[last..], validate_last_line)?;
        }
        Ok(())
    })?;
    scanner.end_block();
    Ok(scanner.sections)
}

fn find_line_start(text: &[u8], index: usize) -> usize {
    memrchr(b'\n', &text[..index]).map_or(0, |newline| newline + 1)
}

/// The address and byte range of the next function header, searching from the line at `from`.
fn find_next_header(finder: &Finder, chunk: &[u8], mut from: usize) -> Option<(u64, Range<usize>)> {
    loop {
        let match_index = from + finder.find(&chunk[from..])?;
        from = match_index + first_line_length(&chunk[match_index..]);
        if chunk[match_index..from].trim_ascii_end().ends_with(HEADER_END) {
            let line = find_line_start(chunk, match_index)..from;
            if let Some(Line::Function { start, .. }) = trim_line(&chunk[line.clone()]).map(parse_line) {
                return Some((start, line));
            }
        }
    }
}

/// Fails if `line`, which has no final newline, is incomplete.
fn validate_last_line(line: &[u8]) -> Result<()> {
    let is_complete = match parse_line(line) {
        Line::Code { rest, .. } => {
            let count = |set: &[u8]| rest.iter().filter(|byte| set.contains(byte)).count();
            !rest.is_empty() && !rest.ends_with(b",") && (rest.ends_with(b">") || count(b"[<") == count(b"]>"))
        }
        Line::Other => !line[0].is_ascii_digit(),
        Line::Function { .. } | Line::Library { .. } => true,
    };
    ensure!(is_complete, "the file is truncated; copy the recording again");
    Ok(())
}

impl Scanner<'_> {
    fn begin_block(&mut self, start: u64, offset: u64) {
        self.end_block();
        self.block = Some(Block { start, target: (self.filter)(start), unparsed_offset: offset, is_requested: false });
    }

    fn end_block(&mut self) {
        let Function { name, instructions, .. } = &mut self.function;
        if let Some((block, section)) =
            self.block.take().filter(|block| block.is_requested).zip(self.sections.last_mut())
        {
            // Copy a short list, to reuse the buffer's capacity. Move a long list, to avoid holding it twice.
            let mut instructions =
                if instructions.len() < 4096 { instructions.split_off(0) } else { take(instructions) };
            instructions.retain(|instruction| instruction.address >= block.start);
            instructions.shrink_to_fit();
            sort_and_dedup_instructions(&mut instructions);
            section.functions.push(Function { name: take(name), start: block.start, end: block.start, instructions });
        }
        instructions.clear();
    }

    /// Processes `text`, the part of the current block that is in one chunk, at file offset `offset`.
    fn process_fragment(&mut self, offset: u64, text: &[u8], may_continue: bool) -> Result<()> {
        let (last, next_section) = parse_tail(text);
        if let Some(block) = &mut self.block {
            let end_bound = last.unwrap_or(block.start).saturating_add(MAX_INSTRUCTION_LENGTH);
            block.is_requested |= block.target.is_some_and(|target| target < end_bound);
            let is_near =
                may_continue && block.target.is_some_and(|target| target - block.start < EAGER_PARSE_DISTANCE);
            if block.is_requested || is_near {
                let (reader, function) = (self.reader, &mut self.function);
                let mut parse =
                    |offset, text: &[u8]| reader.visit_lines_in(offset, text, |line| add_line(function, line));
                reader.visit_chunks(block.unparsed_offset..offset, &mut parse)?;
                parse(offset, text)?;
                block.unparsed_offset = offset + text.len() as u64;
            }
        }
        if let Some(section) = next_section {
            self.end_block();
            self.sections.push(section);
        }
        Ok(())
    }
}

/// The address of the last instruction in `text`, and any section that starts after it.
fn parse_tail(mut text: &[u8]) -> (Option<u64>, Option<Section>) {
    let mut section = None;
    while !text.is_empty() {
        let line;
        (text, line) = text.split_at(find_line_start(text, text.len() - 1));
        match trim_line(line).map(parse_line) {
            Some(Line::Code { address, .. }) => return (Some(address), section),
            Some(Line::Library { path, isa }) if section.is_none() => {
                section = Some(Section { path: Some(path.to_text().into()), isa, functions: Vec::new() });
            }
            _ => {}
        }
    }
    (None, section)
}

fn add_line(function: &mut Function, line: &[u8]) -> Result<()> {
    match parse_line(line) {
        Line::Function { name, .. } => function.name = sanitize_symbol(name).into(),
        Line::Code { address, rest } => match (split_bytes_and_text(rest), function.instructions.last_mut()) {
            // GNU objdump puts the bytes of a long instruction on further lines.
            ((bytes, []), Some(last))
                if !bytes.is_empty() && last.address.wrapping_add(last.bytes.len() as u64) == address =>
            {
                last.bytes.extend(bytes);
            }
            ((_, []), _) => bail!("the line has an address but no instruction; is the file truncated?"),
            ((bytes, text), _) => {
                function.instructions.push(Instruction {
                    address,
                    bytes,
                    text: normalize_instruction_text(text),
                    frame: None,
                });
            }
        },
        Line::Library { .. } | Line::Other => {}
    }
    Ok(())
}
