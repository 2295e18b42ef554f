//! heap.tsv, with the allocations by stack, heap-accesses.tsv, and the heap-stacks.tsv that both reference.

use std::path::Path;

use anyhow::Result;

use super::sample_table::{parse_stack_id, read_stacks, serialize_stack_table, write_stack_id};
use super::table::{self, TableWriter};
use crate::recording::{HeapCounts, HeapMeasure, HeapProfile, Recording, StackId};

pub const FILE_NAME: &str = "heap.tsv";
pub const STACKS_FILE_NAME: &str = "heap-stacks.tsv";
pub const ACCESSES_FILE_NAME: &str = "heap-accesses.tsv";
const ACCESS_COLUMNS: [&str; 4] = ["library", "address", "stack", "count"];
const COLUMNS: [&str; 5] = ["stack", "allocations", "bytes", "peak_bytes", "leaked_bytes"];

pub fn read_heap(directory: &Path, library_count: usize) -> Result<Option<HeapProfile>> {
    let stacks = read_stacks(&directory.join(STACKS_FILE_NAME), library_count)?;
    let mut heap = HeapProfile { stacks, ..HeapProfile::default() };
    table::read_columns(
        &directory.join(FILE_NAME),
        COLUMNS,
        |[stack, allocations, bytes, peak_bytes, leaked_bytes]| {
            *heap.counts.entry(parse_stack_id(stack, heap.stacks.nodes.len())?).or_default() += HeapCounts {
                allocations: allocations.parse_count()?,
                bytes: bytes.parse_count()?,
                peak_bytes: peak_bytes.parse_count()?,
                leaked_bytes: leaked_bytes.parse_count()?,
            };
            Ok(())
        },
    )?;
    table::read_columns(&directory.join(ACCESSES_FILE_NAME), ACCESS_COLUMNS, |[library, address, stack, count]| {
        let key = (
            table::parse_code_address(library, address, library_count)?,
            parse_stack_id(stack, heap.stacks.nodes.len())?,
        );
        heap.add_accesses(key, count.parse_count()?);
        Ok(())
    })?;
    let has_rows = !heap.counts.is_empty();
    heap.counts.retain(|_, counts| *counts != HeapCounts::default());
    Ok(has_rows.then_some(heap))
}

pub fn serialize_counts(recording: &Recording) -> Vec<u8> {
    let Some(heap) = &recording.heap else { return Vec::new() };
    let mut table = TableWriter::new(&COLUMNS);
    // A row of zeroes distinguishes a run without allocations from one that was not counted.
    let placeholder = heap.counts.is_empty().then(|| (StackId::ROOT, HeapCounts::default()));
    for (stack, counts) in heap.counts.iter().map(|(&stack, &counts)| (stack, counts)).chain(placeholder) {
        write_stack_id(&mut table, stack);
        HeapMeasure::ALL.into_iter().for_each(|measure| _ = table.write_count(counts.get(measure)));
        table.end_row();
    }
    table.finish()
}

pub fn serialize_accesses(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&ACCESS_COLUMNS);
    for (&(address, stack), &count) in recording.heap.iter().flat_map(|heap| &heap.accesses) {
        write_stack_id(table.write_code_address(address), stack);
        table.write_count(count).end_row();
    }
    table.finish()
}

pub fn serialize_stacks(recording: &Recording) -> Vec<u8> {
    recording.heap.as_ref().map_or(Vec::new(), |heap| serialize_stack_table(&heap.stacks))
}
