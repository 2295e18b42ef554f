//! `--data`, as text, JSON and CSV.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::fields::write_section;
use crate::attribution::Cause;
use crate::recording::ThreadInfo;
use crate::render::data::{self, CsvField};
use crate::render::number::{format_percent, format_rounded_percent, get_quantity_name};
use crate::render::output::Output;
use crate::render::style;
use crate::render::table::Column::{Left, Optional, Right, Text};
use crate::render::table::{Cell, Table};
use crate::report::{DataEntry, DataReport, HotField, HotStructure, LineUse, Report, Sharing, compute_ratio};

/// JSON and CSV hold at least this many entries.
const MIN_EXPORTED_COUNT: usize = 200;
/// A structure with a smaller share of the memory stalls gets no layout in the text.
const MIN_LAYOUT_SHARE: f64 = 0.02;
/// A longer run of cold fields is folded into one row.
const MAX_COLD_FIELDS: usize = 6;

/// `miss`, or `miss 70%, tlb 30%` as shares of the entry.
pub fn format_kinds(entry: &DataEntry) -> String {
    match entry.rank_kinds()[..] {
        [(kind, _)] => kind.name().into(),
        ref kinds => {
            let format_share = |count| format_rounded_percent(compute_ratio(count, entry.count));
            kinds
                .iter()
                .map(|&(kind, count)| format!("{} {}", kind.name(), format_share(count)))
                .collect::<Vec<_>>()
                .join(", ")
        }
    }
}

/// `128 bytes; integrate uses 8, which is 12% of each fetched cache line`.
pub fn describe_structure(structure: &HotStructure) -> String {
    let describe_use = |line_use: &LineUse| {
        let (function, share) = (structure.access.function.name(), format_rounded_percent(line_use.compute_share()));
        format!(
            "; {} uses {}, which is {share} of each fetched cache line",
            crate::report::fold_name(function, 40),
            line_use.used_bytes
        )
    };
    format!("{} bytes{}", structure.size, structure.line_use.as_ref().map(describe_use).unwrap_or_default())
}

pub fn write_text<'p>(out: &mut Output, report: &'p Report<'p>, top: usize) -> io::Result<()> {
    let data = report.summarize_data();
    let format_share = |count| format_percent(report.compute_share(count));
    let summary = format!(
        "memory stalls take {} of the {}, and {} of that is named",
        format_rounded_percent(report.compute_share(data.memory_count)),
        get_quantity_name(report.unit()),
        format_rounded_percent(compute_ratio(data.named_count, data.memory_count))
    );
    writeln!(out)?;
    out.write_labeled(style::BOLD, "data", if data.memory_count == 0 { "no memory stalls" } else { &summary })?;
    if let Some(advice) = &data.advice {
        out.write_labeled(style::WARNING, "advice", advice)?;
    }
    let share_title = super::tables::get_share_title(report.unit());
    let mut table = Table::new([
        Right(share_title),
        Text("data", 24),
        Text("kind", 13),
        Optional("allocated at", 12),
        Optional("function", 12),
        Optional("type", 10),
    ]);
    let entries = &data.entries[..top.min(data.entries.len())];
    for entry in entries {
        table.push_row([
            Cell::styled(style::BOLD, format_share(entry.count)),
            Cell::styled(style::BOLD, entry.format_name()),
            Cell::from_list(style::get_cause_style(Cause::Mem), format_kinds(entry)),
            Cell::from_location(
                style::PLAIN,
                entry.allocation.as_ref().map(|site| site.format_site()).unwrap_or_default(),
            ),
            Cell::from_name(style::DIM, entry.access.function.name()),
            Cell::from_name(
                style::DIM,
                entry.reference.and_then(|reference| reference.type_name.as_deref()).unwrap_or_default(),
            ),
        ]);
    }
    if !entries.is_empty() {
        write_section(out, &table)?;
    }
    for (index, sharing) in entries.iter().filter_map(|entry| Sharing::from_access(&entry.access)).enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b"" })?;
        out.write_labeled(style::WARNING, "shared", &sharing.describe_threads())?;
    }
    let is_hot = |structure: &&HotStructure| compute_ratio(structure.count, data.memory_count) >= MIN_LAYOUT_SHARE;
    for structure in data.structures.iter().filter(is_hot).take(top.div_ceil(4)) {
        writeln!(out)?;
        let description = format!("{}, {}", structure.name, describe_structure(structure));
        out.write_labeled(style::BOLD, "layout", &description)?;
        build_layout_table(structure, share_title, format_share).write(out)?;
    }
    Ok(())
}

fn build_layout_table<'p>(
    structure: &HotStructure<'p>,
    share_title: &'p str,
    format_share: impl Fn(u64) -> String,
) -> Table<'p> {
    let mut table = Table::new([
        Right(share_title),
        Right("offset"),
        Right("size"),
        Text("field", 16),
        Left(""),
        Optional("type", 10),
    ]);
    let is_cold = |field: &HotField| field.count == 0 && !field.is_used;
    for fields in structure.fields.chunk_by(|a, b| is_cold(a) && is_cold(b)) {
        let visible_count = if fields.len() > MAX_COLD_FIELDS { 1 } else { fields.len() };
        for field @ HotField { layout, count, is_used } in &fields[..visible_count] {
            let field_style = if is_cold(field) { style::DIM } else { style::BOLD };
            table.push_row([
                Cell::styled(style::BOLD, if *count > 0 { format_share(*count) } else { String::new() }),
                Cell::plain(layout.offset.to_string()),
                Cell::plain(layout.size.to_string()),
                Cell::styled(field_style, &*layout.name),
                Cell::plain(if *is_used { "used" } else { "" }),
                Cell::from_name(style::DIM, &*layout.type_name),
            ]);
        }
        if visible_count < fields.len() {
            table.push_spanning(
                3,
                Cell::styled(style::DIM, format!("… {} more cold fields", fields.len() - visible_count)),
            );
        }
    }
    table
}

#[derive(Serialize)]
pub struct DataJson<'d> {
    data: Vec<EntryJson<'d>>,
    data_types: Vec<StructureJson<'d>>,
    data_advice: Option<String>,
}

#[derive(Serialize)]
struct EntryJson<'d> {
    name: String,
    r#type: Option<&'d str>,
    field: Option<&'d str>,
    variable: Option<&'d str>,
    allocated_at: Option<Vec<&'d str>>,
    allocated_file: Option<&'d str>,
    allocated_line: Option<u32>,
    share: f64,
    kinds: BTreeMap<&'static str, f64>,
    /// That of the costliest row.
    function: &'d str,
    sharing: Option<SharingJson<'d>>,
}

#[derive(Serialize)]
struct SharingJson<'d> {
    thread: Option<ThreadJson<'d>>,
    peer_thread: Option<ThreadJson<'d>>,
    peer_data: Option<&'d str>,
}

#[derive(Serialize)]
struct ThreadJson<'d> {
    tid: u32,
    name: &'d str,
}

#[derive(Serialize)]
struct StructureJson<'d> {
    name: &'d str,
    size: u64,
    share: f64,
    used_bytes: Option<u64>,
    line_use: Option<f64>,
    fields: Vec<FieldJson<'d>>,
}

#[derive(Serialize)]
struct FieldJson<'d> {
    name: &'d str,
    r#type: &'d str,
    offset: u64,
    size: u64,
    share: f64,
    used: bool,
}

pub fn build_json<'d>(report: &'d Report<'d>, top: usize) -> DataJson<'d> {
    let DataReport { entries, structures, advice, .. } = report.summarize_data();
    let entries = entries.into_iter().take(top.max(MIN_EXPORTED_COUNT));
    DataJson {
        data: entries.map(|entry| build_entry_json(report, entry)).collect(),
        data_types: structures.iter().map(|structure| build_structure_json(report, structure)).collect(),
        data_advice: advice,
    }
}

fn build_entry_json<'d>(report: &Report, entry: DataEntry<'d>) -> EntryJson<'d> {
    let (allocated_file, allocated_line) = entry.allocation.as_ref().and_then(|allocation| allocation.location).unzip();
    let convert_thread = |thread: &'d ThreadInfo| ThreadJson { tid: thread.tid, name: &thread.name };
    EntryJson {
        name: entry.format_name(),
        r#type: entry.reference.and_then(|reference| reference.type_name.as_deref()),
        field: entry.reference.and_then(|reference| reference.field.as_deref()),
        variable: entry.reference.and_then(|reference| reference.variable.as_deref()),
        allocated_file,
        allocated_line,
        share: report.compute_share(entry.count),
        kinds: entry.rank_kinds().into_iter().map(|(kind, count)| (kind.name(), report.compute_share(count))).collect(),
        function: entry.access.function.name(),
        sharing: Sharing::from_access(&entry.access).map(|sharing| SharingJson {
            thread: sharing.thread.map(convert_thread),
            peer_thread: sharing.peer_thread.map(convert_thread),
            peer_data: sharing.peer_name,
        }),
        allocated_at: entry.allocation.map(|allocation| allocation.stack),
    }
}

fn build_structure_json<'d>(report: &Report, structure: &HotStructure<'d>) -> StructureJson<'d> {
    let convert_field = |&HotField { layout, count, is_used }: &HotField<'d>| FieldJson {
        name: &layout.name,
        r#type: &layout.type_name,
        offset: layout.offset,
        size: layout.size,
        share: report.compute_share(count),
        used: is_used,
    };
    StructureJson {
        name: structure.name,
        size: structure.size,
        share: report.compute_share(structure.count),
        used_bytes: structure.line_use.as_ref().map(|line_use| line_use.used_bytes),
        line_use: structure.line_use.as_ref().map(LineUse::compute_share),
        fields: structure.fields.iter().map(convert_field).collect(),
    }
}

pub fn write_csv<'d>(out: &mut impl Write, report: &'d Report<'d>, top: usize) -> io::Result<()> {
    let headers = [
        "name",
        "type",
        "field",
        "variable",
        "share",
        "kind",
        "function",
        "type_size",
        "used_bytes",
        "line_use",
        "peer_data",
        "allocated_at",
    ];
    let json = build_json(report, top);
    let build_fields = |entry: &EntryJson| {
        let from_option = |text: Option<&str>| CsvField::from_text(text.unwrap_or_default());
        let structure = json.data_types.iter().find(|structure| Some(structure.name) == entry.r#type);
        [
            CsvField::from_text(&entry.name),
            from_option(entry.r#type),
            from_option(entry.field),
            from_option(entry.variable),
            CsvField::from_decimal(entry.share),
            from_option(entry.kinds.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(&kind, _)| kind)),
            CsvField::from_text(entry.function),
            structure.map(|structure| CsvField::from_number(structure.size)).unwrap_or_default(),
            structure.and_then(|structure| structure.used_bytes).map(CsvField::from_number).unwrap_or_default(),
            structure.and_then(|structure| structure.line_use).map(CsvField::from_decimal).unwrap_or_default(),
            from_option(entry.sharing.as_ref().and_then(|sharing| sharing.peer_data)),
            CsvField::from_text(&entry.allocated_at.as_deref().unwrap_or_default().join(";")),
        ]
    };
    let advice = json.data_advice.iter().map(|advice| crate::recording::Caveat::new("data", advice.clone()));
    let caveats: Vec<_> = report.caveats.iter().cloned().chain(advice).collect();
    data::write_csv(out, &caveats, headers, json.data.iter().map(build_fields))
}
