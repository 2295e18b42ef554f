//! The data and layout views of a report.

use super::tables::TableContext;
use crate::render::page::table::{Cell, Table, TableHeader};
use crate::render::page::values::{Name, truncate_label};
use crate::render::show::data_names::{describe_structure, format_kinds};
use crate::report::{Access, DataEntry, HotField, Sharing};

/// The data view, and the layout view if a structure has stalls.
pub fn build_data_tables(context: &TableContext) -> Vec<Table> {
    let data = context.report.summarize_data();
    let build_function_cell =
        |access: &Access| Cell::Function(Name::new(access.function.name()), context.links.find_row_link(access.row));
    let header = TableHeader {
        id: "data",
        title: "Data",
        description: "Memory stalls by the variable or field that they wait for.",
        empty_description: match data.memory_count {
            0 => "There are no memory stalls here.",
            _ => "No memory stall has a name. Build with -g (in Cargo, debug = true) and record again.",
        },
        columns: ["share", "data", "kind", "function", "notes"],
    };
    let build_entry_row = |entry: &DataEntry| {
        let site = entry.allocation.as_ref().map(|allocation| format!("allocated at {}", allocation.format_site()));
        let sharing = Sharing::from_access(&entry.access).map(|sharing| sharing.describe_threads());
        [
            context.build_share_cell(entry.count),
            Cell::Code(truncate_label(&entry.format_name())),
            Cell::from_text(&format_kinds(entry)),
            build_function_cell(&entry.access),
            Cell::from_text(&sharing.into_iter().chain(site).collect::<Vec<_>>().join("; ")),
        ]
    };
    let mut tables = vec![Table::new(header, data.entries.iter().map(build_entry_row), context.max_bytes)];

    let header = TableHeader {
        id: "layouts",
        title: "Layouts",
        description: "The structures with memory stalls, their fields, and the bytes that their costliest loop uses.",
        empty_description: "",
        columns: ["share", "field", "offset", "size", "type", "use"],
    };
    let mut rows = Vec::new();
    for structure in &data.structures {
        rows.push([
            context.build_share_cell(structure.count),
            Cell::Indented(0, truncate_label(structure.name)),
            Cell::Number(String::new()),
            Cell::Number(structure.size.to_string()),
            Cell::from_text(""),
            Cell::from_text(&describe_structure(structure)),
        ]);
        rows.extend(structure.fields.iter().map(|&HotField { layout, count, is_used }| {
            [
                if count > 0 { context.build_share_cell(count) } else { Cell::from_text("") },
                Cell::Indented(1, truncate_label(&layout.name)),
                Cell::Number(layout.offset.to_string()),
                Cell::Number(layout.size.to_string()),
                Cell::Code(truncate_label(&layout.type_name)),
                Cell::from_text(if is_used { "used" } else { "" }),
            ]
        }));
    }
    tables.extend((!rows.is_empty()).then(|| Table::new(header, rows.into_iter(), context.max_bytes)));
    tables
}
