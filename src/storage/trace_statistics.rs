//! evidence.tsv, edges.tsv and interference.tsv. The value columns of evidence.tsv are the serde field names of `InstructionStatistics`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde::de::value::{Error, SeqDeserializer};

use super::table::{self, TableWriter, find_field, parse_code_address};
use crate::recording::{CodeAddress, InstructionStatistics, Recording, TraceStatistics};

pub const EVIDENCE_FILE_NAME: &str = "evidence.tsv";
pub const EDGES_FILE_NAME: &str = "edges.tsv";
pub const INTERFERENCE_FILE_NAME: &str = "interference.tsv";
const KEY_COLUMNS: [&str; 3] = ["phase", "library", "address"];
const EDGE_COLUMNS: [&str; 6] = ["phase", "library", "address", "to_library", "to_address", "count"];

type Edges = BTreeMap<(CodeAddress, CodeAddress), u64>;

/// A header of column names followed by the values of each of `rows`, as tab-separated lines.
fn serialize_rows<'e>(rows: impl Iterator<Item = &'e InstructionStatistics>) -> String {
    let mut lines = csv::WriterBuilder::new().delimiter(b'\t').from_writer(Vec::new());
    rows.for_each(|statistics| lines.serialize(statistics).expect("InstructionStatistics contains only integers"));
    String::from_utf8(lines.into_inner().unwrap_or_default()).unwrap_or_default()
}

pub fn read_trace_statistics(directory: &Path, library_count: usize) -> Result<BTreeMap<String, TraceStatistics>> {
    let mut phases = read_evidence(&directory.join(EVIDENCE_FILE_NAME), library_count)?;
    read_edges(&directory.join(EDGES_FILE_NAME), library_count, &mut phases, |trace| &mut trace.edges)?;
    read_edges(&directory.join(INTERFERENCE_FILE_NAME), library_count, &mut phases, |trace| &mut trace.interferences)?;
    Ok(phases)
}

fn read_edges(
    path: &Path,
    library_count: usize,
    phases: &mut BTreeMap<String, TraceStatistics>,
    select_edges: fn(&mut TraceStatistics) -> &mut Edges,
) -> Result<()> {
    table::read_columns(path, EDGE_COLUMNS, |[phase, library, address, to_library, to_address, count]| {
        let edge = (
            parse_code_address(library, address, library_count)?,
            parse_code_address(to_library, to_address, library_count)?,
        );
        select_edges(phases.entry(phase.to_text().into()).or_default()).insert(edge, count.parse_count()?);
        Ok(())
    })?;
    Ok(())
}

fn read_evidence(path: &Path, library_count: usize) -> Result<BTreeMap<String, TraceStatistics>> {
    let default_row = serialize_rows([&InstructionStatistics::default()].into_iter());
    let names = default_row.lines().take(1).flat_map(|names| names.split('\t'));
    let (mut phases, mut columns, mut values) = (BTreeMap::<String, Vec<_>>::new(), None, Vec::new());
    table::read_rows(path, KEY_COLUMNS[0], |header, fields| {
        let column = |name| header.iter().position(|header_name| header_name == name);
        values.clear();
        for column in columns.get_or_insert_with(|| names.clone().map(column).collect::<Vec<_>>()) {
            values.push(column.map_or(Ok(0), |index| fields[index].parse_count_or_zero())?);
        }
        let statistics = InstructionStatistics::deserialize(SeqDeserializer::<_, Error>::new(values.iter().copied()))?;
        let [phase, library, address] = KEY_COLUMNS.map(|column| find_field(header, fields, column));
        phases
            .entry(phase?.to_text().into())
            .or_default()
            .push((parse_code_address(library?, address?, library_count)?, statistics));
        Ok(())
    })?;
    let from_rows = |rows| TraceStatistics { instructions: BTreeMap::from_iter(rows), ..TraceStatistics::default() };
    Ok(phases.into_iter().map(|(phase, rows)| (phase, from_rows(rows))).collect())
}

pub fn serialize_evidence(recording: &Recording) -> Vec<u8> {
    let serialized = serialize_rows(recording.trace_statistics.values().flat_map(|trace| trace.instructions.values()));
    let mut lines = serialized.lines();
    let mut table = TableWriter::new(&KEY_COLUMNS.into_iter().chain(lines.next()).collect::<Vec<_>>());
    for (phase, trace) in &recording.trace_statistics {
        for (&code_address, line) in trace.instructions.keys().zip(&mut lines) {
            table.write_text(phase).write_code_address(code_address).write_raw(line.as_bytes()).end_row();
        }
    }
    table.finish()
}

pub fn serialize_edges(recording: &Recording) -> Vec<u8> {
    serialize_edge_table(recording, |trace| &trace.edges)
}

pub fn serialize_interferences(recording: &Recording) -> Vec<u8> {
    serialize_edge_table(recording, |trace| &trace.interferences)
}

fn serialize_edge_table(recording: &Recording, select_edges: fn(&TraceStatistics) -> &Edges) -> Vec<u8> {
    let mut table = TableWriter::new(&EDGE_COLUMNS);
    for (phase, trace) in &recording.trace_statistics {
        for (&(from, to), &count) in select_edges(trace) {
            table.write_text(phase).write_code_address(from).write_code_address(to).write_count(count).end_row();
        }
    }
    table.finish()
}
