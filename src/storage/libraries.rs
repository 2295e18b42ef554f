//! The code metadata that the listing lacks: build ids, function bounds and source positions.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::listing::compute_listed_end;
use super::table::{self, TableWriter, parse_code_address};
use crate::isa::Isa;
use crate::recording::{CallSite, CodeAddress, Frame, Function, Library, Recording, sort_and_merge_functions};

pub const FILE_NAME: &str = "libraries.tsv";
pub const FUNCTIONS_FILE_NAME: &str = "functions.tsv";
pub const NAMES_FILE_NAME: &str = "names.tsv";
pub const FRAMES_FILE_NAME: &str = "frames.tsv";
pub const LINES_FILE_NAME: &str = "lines.tsv";
pub const CALL_SITES_FILE_NAME: &str = "calls.tsv";
pub const SOURCES_FILE_NAME: &str = "sources.tsv";
const SOURCE_COLUMNS: [&str; 2] = ["digest", "path"];
const COLUMNS: [&str; 4] = ["library", "isa", "build", "path"];
const FUNCTION_COLUMNS: [&str; 4] = ["library", "start", "end", "name"];
const NAME_COLUMNS: [&str; 2] = ["name", "text"];
const FRAME_COLUMNS: [&str; 6] = ["library", "frame", "function", "file", "line", "caller"];
const LINE_COLUMNS: [&str; 3] = ["library", "address", "frame"];
const CALL_SITE_COLUMNS: [&str; 5] = ["library", "address", "function", "start", "frame"];
const ISA_NAMES: [(&str, Isa); 2] = [("x86-64", Isa::X86_64), ("aarch64", Isa::Aarch64)];

/// Reads the libraries, without their functions.
pub fn read_libraries(directory: &Path) -> Result<Vec<Library>> {
    let (mut libraries, mut names) = (Vec::new(), FxHashSet::default());
    table::read_columns(&directory.join(FILE_NAME), COLUMNS, |[id, isa, build, path]| {
        id.validate_id(libraries.len())?;
        let name = path.to_text().into_owned();
        ensure!(names.insert(name.clone()), "{name} is listed twice");
        let isa = ISA_NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&isa.to_text())).map(|&(_, isa)| isa);
        let build = build.to_option().map(|build| build.to_text().into());
        libraries.push(Library { name, build_id: build, isa, ..Library::default() });
        Ok(())
    })?;
    Ok(libraries)
}

pub fn read_sources(directory: &Path) -> Result<BTreeMap<String, String>> {
    let mut sources = BTreeMap::new();
    table::read_columns(&directory.join(SOURCES_FILE_NAME), SOURCE_COLUMNS, |[digest, path]| {
        sources.insert(path.to_text().into(), digest.to_text().into());
        Ok(())
    })?;
    Ok(sources)
}

/// The function bounds and source positions of each library.
pub struct LibraryDetails(Vec<LibraryDetail>);

#[derive(Clone, Default)]
struct LibraryDetail {
    functions: Vec<Function>,
    call_sites: Vec<CallSite>,
    frames: Vec<Frame>,
    /// The addresses at which the frame changes.
    lines: Vec<(u64, Option<u32>)>,
}

impl LibraryDetails {
    pub fn read(directory: &Path, library_count: usize) -> Result<LibraryDetails> {
        let mut details = vec![LibraryDetail::default(); library_count];
        table::read_columns(&directory.join(FUNCTIONS_FILE_NAME), FUNCTION_COLUMNS, |[library, start, end, name]| {
            let (CodeAddress { library, address: start }, end) =
                (parse_code_address(library, start, library_count)?, end.parse_address()?);
            ensure!(start <= end, "the function ends before it starts");
            let function = Function { name: name.to_text().into(), start, end, instructions: Vec::new() };
            details[library as usize].functions.push(function);
            Ok(())
        })?;
        let mut names: Vec<Arc<str>> = Vec::new();
        table::read_columns(&directory.join(NAMES_FILE_NAME), NAME_COLUMNS, |[id, text]| {
            id.validate_id(names.len())?;
            names.push(text.to_text().into());
            Ok(())
        })?;
        table::read_columns(
            &directory.join(FRAMES_FILE_NAME),
            FRAME_COLUMNS,
            |[library, id, function, file, line, caller]| {
                let frames = &mut details[library.parse_index(library_count, "library")?].frames;
                id.validate_id(frames.len())?;
                frames.push(Frame {
                    function: names[function.parse_index(names.len(), "name")?].clone(),
                    file: names[file.parse_index(names.len(), "name")?].clone(),
                    line: line.parse_count()?.try_into().context("the line number is too large")?,
                    caller: parse_frame_index(caller, frames)?,
                });
                Ok(())
            },
        )?;
        table::read_columns(&directory.join(LINES_FILE_NAME), LINE_COLUMNS, |[library, address, frame]| {
            let detail = &mut details[library.parse_index(library_count, "library")?];
            detail.lines.push((address.parse_address()?, parse_frame_index(frame, &detail.frames)?));
            Ok(())
        })?;
        let path = directory.join(CALL_SITES_FILE_NAME);
        table::read_columns(&path, CALL_SITE_COLUMNS, |[library, address, function, start, frame]| {
            let detail = &mut details[library.parse_index(library_count, "library")?];
            detail.call_sites.push(CallSite {
                address: address.parse_address()?,
                function: names[function.parse_index(names.len(), "name")?].clone(),
                function_start: start.parse_address()?,
                frame: parse_frame_index(frame, &detail.frames)?,
            });
            Ok(())
        })?;
        Ok(LibraryDetails(details))
    }

    pub fn apply_to_libraries(self, libraries: &mut [Library]) {
        for (library, mut detail) in libraries.iter_mut().zip(self.0) {
            let listed_count = library.functions.len();
            for function in detail.functions {
                match library.functions[..listed_count].binary_search_by_key(&function.start, |listed| listed.start) {
                    Ok(index) => library.functions[index].end = function.end,
                    Err(_) => library.functions.push(function),
                }
            }
            sort_and_merge_functions(&mut library.functions);
            library.call_sites = detail.call_sites;
            library.call_sites.sort_by_key(|site| site.address);
            library.call_sites.dedup_by_key(|site| site.address);
            if detail.lines.is_empty() && detail.frames.is_empty() {
                continue;
            }
            detail.lines.sort_by_key(|&(address, _)| address);
            let (mut changes, mut frame) = (detail.lines.into_iter().peekable(), None);
            for instruction in library.functions.iter_mut().flat_map(|function| &mut function.instructions) {
                while let Some((_, next)) = changes.next_if(|&(address, _)| address <= instruction.address) {
                    frame = next;
                }
                instruction.frame = frame;
            }
            library.frames = detail.frames;
        }
    }
}

fn parse_frame_index(field: table::Field, frames: &[Frame]) -> Result<Option<u32>> {
    field.to_option().map(|field| Ok(field.parse_index(frames.len(), "earlier frame")? as u32)).transpose()
}

pub fn serialize_libraries(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&COLUMNS);
    for (index, library) in recording.libraries.iter().enumerate() {
        let isa = ISA_NAMES.iter().find(|(_, isa)| Some(*isa) == library.isa).map(|&(name, _)| name);
        table
            .write_index(index)
            .write_optional(isa, TableWriter::write_text)
            .write_optional(library.build_id.as_deref(), TableWriter::write_text);
        table.write_text(&library.name).end_row();
    }
    table.finish()
}

/// Writes only the functions whose end address cannot be derived from the listing.
pub fn serialize_functions(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&FUNCTION_COLUMNS);
    for (index, library) in recording.libraries.iter().enumerate() {
        for function in
            library.functions.iter().filter(|function| compute_listed_end(function, library.isa) != Some(function.end))
        {
            table
                .write_index(index)
                .write_address(function.start)
                .write_address(function.end)
                .write_text(&function.name)
                .end_row();
        }
    }
    table.finish()
}

/// Assigns an index to each function name and file name in the frames and call sites of `recording`.
fn index_frame_names(recording: &Recording) -> FxHashMap<&str, usize> {
    let mut indexes = FxHashMap::default();
    let frames = recording.libraries.iter().flat_map(|library| &library.frames);
    let callers = recording.libraries.iter().flat_map(|library| &library.call_sites).map(|site| &*site.function);
    for name in frames.flat_map(|frame| [&*frame.function, &*frame.file]).chain(callers) {
        let next = indexes.len();
        indexes.entry(name).or_insert(next);
    }
    indexes
}

pub fn serialize_names(recording: &Recording) -> Vec<u8> {
    let mut names: Vec<_> = index_frame_names(recording).into_iter().collect();
    names.sort_unstable_by_key(|&(_, index)| index);
    let mut table = TableWriter::new(&NAME_COLUMNS);
    names.into_iter().for_each(|(name, index)| table.write_index(index).write_text(name).end_row());
    table.finish()
}

pub fn serialize_frames(recording: &Recording) -> Vec<u8> {
    let (names, mut table) = (index_frame_names(recording), TableWriter::new(&FRAME_COLUMNS));
    for (index, library) in recording.libraries.iter().enumerate() {
        for (id, frame) in library.frames.iter().enumerate() {
            table
                .write_index(index)
                .write_index(id)
                .write_index(names[&*frame.function])
                .write_index(names[&*frame.file]);
            table
                .write_count(frame.line.into())
                .write_optional(frame.caller.map(u64::from), TableWriter::write_count)
                .end_row();
        }
    }
    table.finish()
}

pub fn serialize_lines(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&LINE_COLUMNS);
    for (index, library) in recording.libraries.iter().enumerate() {
        let mut frame = None;
        for instruction in library.functions.iter().flat_map(|function| &function.instructions) {
            if std::mem::replace(&mut frame, instruction.frame) != instruction.frame {
                table
                    .write_index(index)
                    .write_address(instruction.address)
                    .write_optional(frame.map(u64::from), TableWriter::write_count)
                    .end_row();
            }
        }
    }
    table.finish()
}

pub fn serialize_call_sites(recording: &Recording) -> Vec<u8> {
    let (names, mut table) = (index_frame_names(recording), TableWriter::new(&CALL_SITE_COLUMNS));
    for (index, library) in recording.libraries.iter().enumerate() {
        for site in &library.call_sites {
            table
                .write_index(index)
                .write_address(site.address)
                .write_index(names[&*site.function])
                .write_address(site.function_start)
                .write_optional(site.frame.map(u64::from), TableWriter::write_count)
                .end_row();
        }
    }
    table.finish()
}

pub fn serialize_sources(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&SOURCE_COLUMNS);
    recording.source_digests.iter().for_each(|(path, digest)| table.write_text(digest).write_text(path).end_row());
    table.finish()
}
