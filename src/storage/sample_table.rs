//! contexts.tsv, with the samples by stack, thread, mode and phase, and the stacks.tsv and threads.tsv that it
//! references.

use std::path::Path;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::samples::{add_checked, event_name, parse_event_name};
use super::table::{self, Field, TableWriter, parse_code_address};
use crate::recording::{
    ExecutionMode, PhaseId, Recording, SampleCounts, SampleKey, SampleTable, StackId, StackNode, StackTable, ThreadId,
    ThreadInfo,
};

pub const ROWS_FILE_NAME: &str = "contexts.tsv";
pub const STACKS_FILE_NAME: &str = "stacks.tsv";
pub const THREADS_FILE_NAME: &str = "threads.tsv";
const ROW_COLUMNS: [&str; 8] = ["event", "mode", "library", "address", "stack", "thread", "phase", "count"];
const STACK_COLUMNS: [&str; 4] = ["stack", "parent", "library", "address"];
const THREAD_COLUMNS: [&str; 7] = ["thread", "pid", "tid", "cpu_ns", "blocked_ns", "runnable_ns", "name"];
/// Larger indexes would overflow a `StackId`.
const MAX_STACK_COUNT: usize = i32::MAX as usize;
const ROOT_NAME: &[u8] = b"root";
const TRUNCATED_NAME: &[u8] = b"truncated";

pub fn read_sample_table(directory: &Path, library_count: usize) -> Result<SampleTable> {
    let (stacks, sample_table) = rayon::join(
        || read_stacks(&directory.join(STACKS_FILE_NAME), library_count),
        || read_rows(directory, library_count, MAX_STACK_COUNT),
    );
    let stacks = stacks?;
    let is_known = |stack: StackId| stack.node_index().is_none_or(|index| index < stacks.nodes.len());
    let sample_table = match sample_table {
        Ok(table) if table.rows.iter().filter_map(|(key, _)| key.stack).all(is_known) => table,
        // Only a pass that knows the number of stacks finds the first invalid line.
        _ => read_rows(directory, library_count, stacks.nodes.len())?,
    };
    Ok(SampleTable { stacks, ..sample_table })
}

/// A table without stacks, whose rows refer to the first `stack_count` of them.
fn read_rows(directory: &Path, library_count: usize, stack_count: usize) -> Result<SampleTable> {
    let mut sample_table = SampleTable { threads: read_threads(directory)?, ..SampleTable::default() };
    let SampleTable { rows, threads, phases, .. } = &mut sample_table;
    let (mut phase_ids, mut totals) = (FxHashMap::<Vec<u8>, PhaseId>::default(), [SampleCounts::default(); 2]);
    let path = directory.join(ROWS_FILE_NAME);
    table::read_columns(&path, ROW_COLUMNS, |[event, mode, library, address, stack, thread, phase, count]| {
        let role = parse_event_name(&event.to_text()).map(|(role, _)| role);
        let mode = ExecutionMode::NAMES.iter().find(|(_, name)| name.as_bytes().eq_ignore_ascii_case(mode.bytes()));
        // A later version can add events and modes.
        let (Some(role), Some(&(mode, _))) = (role, mode) else { return Ok(()) };
        let intern_phase = |phase: Field| {
            phase_ids.get(phase.bytes()).copied().unwrap_or_else(|| {
                phases.push(phase.to_text().into());
                *phase_ids.entry(phase.bytes().into()).or_insert(PhaseId(phases.len() as u32 - 1))
            })
        };
        let thread = thread.to_option().map(|thread| thread.parse_index(threads.len(), "thread")).transpose()?;
        let key = SampleKey {
            address: parse_code_address(library, address, library_count)?,
            role,
            mode,
            stack: stack.to_option().map(|stack| parse_stack_id(stack, stack_count)).transpose()?,
            thread: thread.map(|index| ThreadId(index as u32)),
            phase: phase.to_option().filter(|phase| phase.bytes() != b"\"\"").map(intern_phase),
        };
        let count = count.parse_count()?;
        add_checked(&mut totals[usize::from(mode.is_on_cpu())][role], count)?;
        rows.push((key, count));
        Ok(())
    })?;
    sample_table.normalize_rows();
    Ok(sample_table)
}

#[inline]
pub fn parse_stack_id(field: Field, stack_count: usize) -> Result<StackId> {
    Ok(match field.bytes() {
        ROOT_NAME => StackId::ROOT,
        TRUNCATED_NAME => StackId::TRUNCATED,
        _ => StackId::from_node_index(field.parse_index(stack_count, "earlier stack")?),
    })
}

pub fn write_stack_id(table: &mut TableWriter, stack: StackId) -> &mut TableWriter {
    match stack.node_index() {
        Some(index) => table.write_index(index),
        None => table.write_raw(if stack == StackId::ROOT { ROOT_NAME } else { TRUNCATED_NAME }),
    }
}

pub fn read_stacks(path: &Path, library_count: usize) -> Result<StackTable> {
    let mut stacks = StackTable::default();
    table::read_columns(path, STACK_COLUMNS, |[id, parent, library, address]| {
        id.validate_id(stacks.nodes.len())?;
        let (parent, address) =
            (parse_stack_id(parent, stacks.nodes.len())?, parse_code_address(library, address, library_count)?);
        stacks.nodes.push(StackNode { parent, address });
        Ok(())
    })?;
    Ok(stacks)
}

fn read_threads(directory: &Path) -> Result<Vec<ThreadInfo>> {
    let (mut threads, path) = (Vec::new(), directory.join(THREADS_FILE_NAME));
    let parse_id = |field: Field| field.parse_count()?.try_into().context("the pid or tid exceeds 32 bits");
    table::read_columns(&path, THREAD_COLUMNS, |[id, pid, tid, cpu_ns, blocked_ns, runnable_ns, name]| {
        id.validate_id(threads.len())?;
        threads.push(ThreadInfo {
            pid: parse_id(pid)?,
            tid: parse_id(tid)?,
            name: name.to_option().map(|name| name.to_text().into()).unwrap_or_default(),
            cpu_ns: cpu_ns.parse_optional_count()?,
            blocked_ns: blocked_ns.parse_optional_count()?,
            runnable_ns: runnable_ns.parse_optional_count()?,
        });
        Ok(())
    })?;
    Ok(threads)
}

pub fn serialize_rows(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&ROW_COLUMNS);
    for &(key, count) in &recording.sample_table.rows {
        table
            .write_raw(event_name(key.role, recording.metadata.unit).as_bytes())
            .write_raw(key.mode.name().as_bytes())
            .write_code_address(key.address)
            .write_optional(key.stack, write_stack_id)
            .write_optional(key.thread.map(|thread| thread.0.into()), TableWriter::write_count)
            .write_optional(
                key.phase.map(|_| recording.sample_table.get_phase_name(key.phase)),
                TableWriter::write_text,
            )
            .write_count(count)
            .end_row();
    }
    table.finish()
}

pub fn serialize_stacks(recording: &Recording) -> Vec<u8> {
    serialize_stack_table(&recording.sample_table.stacks)
}

pub fn serialize_stack_table(stacks: &StackTable) -> Vec<u8> {
    let mut table = TableWriter::new(&STACK_COLUMNS);
    for (index, node) in stacks.nodes.iter().enumerate() {
        write_stack_id(table.write_index(index), node.parent).write_code_address(node.address).end_row();
    }
    table.finish()
}

pub fn serialize_threads(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&THREAD_COLUMNS);
    for (index, thread) in recording.sample_table.threads.iter().enumerate() {
        table.write_index(index).write_count(thread.pid.into()).write_count(thread.tid.into());
        for time in [thread.cpu_ns, thread.blocked_ns, thread.runnable_ns] {
            table.write_optional(time, TableWriter::write_count);
        }
        table.write_text(&thread.name).end_row();
    }
    table.finish()
}
