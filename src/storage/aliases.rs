//! The aliases of functions.

use std::path::Path;

use anyhow::Result;

use super::table::{self, TableWriter};
use crate::recording::{Library, Recording};

pub const FILE_NAME: &str = "aliases.tsv";
const COLUMNS: [&str; 3] = ["library", "function", "alias"];

pub fn read_aliases(directory: &Path, libraries: &mut [Library]) -> Result<()> {
    let mut pairs = vec![Vec::new(); libraries.len()];
    table::read_columns(&directory.join(FILE_NAME), COLUMNS, |[library, function, alias]| {
        let index = library.parse_index(libraries.len(), "library")?;
        pairs[index].push((function.to_text().into_owned(), alias.to_text().into_owned()));
        Ok(())
    })?;
    libraries.iter_mut().zip(pairs).for_each(|(library, pairs)| library.add_aliases(pairs));
    Ok(())
}

pub fn serialize_aliases(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&COLUMNS);
    for (index, library) in recording.libraries.iter().enumerate() {
        for (function, alias) in library.iter_aliases() {
            table.write_index(index).write_text(function).write_text(alias).end_row();
        }
    }
    table.finish()
}
