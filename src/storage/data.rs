//! data.tsv, with the name of what each instruction accesses, and layouts.tsv, with the fields of those structures.

use std::path::Path;

use anyhow::{Result, ensure};

use super::table::{self, Field, TableWriter, parse_code_address};
use crate::recording::{CodeAddress, DataReference, FieldLayout, Library, Recording};

pub const FILE_NAME: &str = "data.tsv";
pub const LAYOUTS_FILE_NAME: &str = "layouts.tsv";
const COLUMNS: [&str; 9] = ["library", "address", "name", "type", "field", "variable", "type_size", "start", "end"];
const LAYOUT_COLUMNS: [&str; 7] = ["library", "type", "type_size", "field", "field_type", "offset", "size"];

pub fn read_data_names(directory: &Path, libraries: &mut [Library]) -> Result<()> {
    let parse_text = |field: Field| field.to_option().map(|field| field.to_text().into_owned());
    table::read_columns(&directory.join(FILE_NAME), COLUMNS, |fields| {
        let [library, address, name, type_name, field, variable, type_size, start, end] = fields;
        let CodeAddress { library, address } = parse_code_address(library, address, libraries.len())?;
        let (start, end) = (start.parse_count_or_zero()?, end.parse_count_or_zero()?);
        let type_size = type_size.parse_optional_count()?;
        ensure!(start <= end && end <= type_size.unwrap_or(0), "the bytes {start} to {end} are outside type_size");
        let reference = DataReference {
            name: name.to_text().into(),
            type_name: parse_text(type_name),
            field: parse_text(field),
            variable: parse_text(variable),
            extent: type_size.map(|size| (size, start..end)),
        };
        libraries[library as usize].data.references.insert(address, reference);
        Ok(())
    })?;
    table::read_columns(&directory.join(LAYOUTS_FILE_NAME), LAYOUT_COLUMNS, |fields| {
        let [library, type_name, type_size, name, field_type, offset, size] = fields;
        let layouts = &mut libraries[library.parse_index(libraries.len(), "library")?].data.layouts;
        layouts.entry((type_name.to_text().into(), type_size.parse_count()?)).or_default().push(FieldLayout {
            name: name.to_text().into(),
            type_name: field_type.to_text().into(),
            offset: offset.parse_count()?,
            size: size.parse_count()?,
        });
        Ok(())
    })
}

pub fn serialize_references(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&COLUMNS);
    for (index, library) in recording.libraries.iter().enumerate() {
        for (&address, reference) in &library.data.references {
            table.write_index(index).write_address(address).write_text(&reference.name);
            for text in [&reference.type_name, &reference.field, &reference.variable] {
                table.write_optional(text.as_deref(), TableWriter::write_text);
            }
            let counts = reference.extent.as_ref().map(|(size, range)| [*size, range.start, range.end].map(Some));
            for count in counts.unwrap_or_default() {
                table.write_optional(count, TableWriter::write_count);
            }
            table.end_row();
        }
    }
    table.finish()
}

pub fn serialize_layouts(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&LAYOUT_COLUMNS);
    for (index, library) in recording.libraries.iter().enumerate() {
        for ((type_name, type_size), fields) in &library.data.layouts {
            for field in fields {
                table.write_index(index).write_text(type_name).write_count(*type_size);
                table.write_text(&field.name).write_text(&field.type_name);
                table.write_count(field.offset).write_count(field.size).end_row();
            }
        }
    }
    table.finish()
}
