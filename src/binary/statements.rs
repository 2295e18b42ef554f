//! The first instruction of each statement, from DWARF's line programs.

use std::ops::Range;
use std::sync::Arc;

use gimli::{AttributeValue, DwAt, UnitOffset};
use object::{Object, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::lines::{LineTable, Reader};
use super::{Binary, names};
use crate::recording::file_name;
use crate::text::escape_unprintable;

/// The longest chain of `DW_AT_abstract_origin` and `DW_AT_specification` that is followed.
const MAX_REFERENCE_DEPTH: usize = 4;
/// The size in bytes of the longest direct jump. A call with an argument is longer.
const MAX_JUMP_SIZE: u64 = 5;

type Unit<'a> = gimli::UnitRef<'a, Reader>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    /// The innermost function, which can be an inlined one. Empty if unknown.
    pub function: Arc<str>,
    pub line: u32,
}

#[derive(Default)]
pub struct StatementTable {
    pub lines: Vec<SourceLine>,
    /// A file offset and an index into `lines`. Sorted, without duplicates.
    pub statements: Vec<(u64, u32)>,
}

struct LineRow {
    address: u64,
    file: Arc<str>,
    line: u32,
    column: gimli::ColumnType,
    /// The start of the containing symbol.
    function_start: Option<u64>,
}

impl Binary {
    /// Lists the statements of the source files whose path satisfies `is_included`.
    pub fn list_statements(&self, is_included: impl Fn(&str) -> bool) -> StatementTable {
        let Some(line_table) = self.lock_line_table() else { return StatementTable::default() };
        let mut table = StatementTable::default();
        let (mut indexes_by_line, mut indexes_by_row) = (FxHashMap::default(), FxHashMap::default());
        for row in self.list_rows(&line_table, is_included) {
            let Some(offset) = self.elf.address_to_offset(row.address) else { continue };
            let index = *indexes_by_row.entry((row.function_start, row.file.clone(), row.line)).or_insert_with(|| {
                let function = self.find_row_function(&line_table, &row).unwrap_or_default().into();
                let line = SourceLine { file: row.file, function, line: row.line };
                *indexes_by_line.entry(line).or_insert_with_key(|line| {
                    table.lines.push(line.clone());
                    table.lines.len() as u32 - 1
                })
            });
            table.statements.push((offset, index));
        }
        table.statements.sort_unstable();
        table.statements.dedup();
        table
    }

    /// The file offset of the empty function that the dynamic loader calls for a debugger when it has loaded or
    /// unloaded a library.
    pub fn find_loader_hook(&self) -> Option<u64> {
        let file = self.elf.parse_object()?;
        let hook = file.dynamic_symbols().chain(file.symbols()).find(|symbol| {
            symbol.is_definition() && matches!(symbol.name_bytes(), Ok(b"_dl_debug_state" | b"rtld_db_dlactivity"))
        })?;
        self.elf.address_to_offset(hook.address())
    }

    fn list_rows(&self, line_table: &LineTable, is_included: impl Fn(&str) -> bool) -> Vec<LineRow> {
        let (mut rows, mut sequence_starts) = (Vec::new(), FxHashSet::default());
        let mut headers = line_table.get_dwarf().units();
        while let Ok(Some(header)) = headers.next() {
            let Ok(unit) = line_table.get_dwarf().unit(header) else { continue };
            let unit = unit.unit_ref(line_table.get_dwarf());
            let follows_gcov = is_unoptimized_gcc(unit);
            for (range, mut sequence) in read_sequences(unit, &is_included) {
                // The linker relocates the sequence of a discarded function to 0, or to the copy that it kept.
                let is_linked = |(_, code): &(_, Range<u64>)| code.contains(&range.start) && range.end <= code.end;
                if !self.sections.iter().any(is_linked) || !sequence_starts.insert(range.start) {
                    continue;
                }
                for row in &mut sequence {
                    row.function_start = self.find_declared_range(row.address).ok().map(|function| function.start);
                }
                if follows_gcov {
                    let functions = sequence.chunk_by_mut(|a, b| a.function_start == b.function_start);
                    functions.for_each(|function_rows| _ = apply_gcov_conventions(line_table, function_rows));
                }
                rows.extend(sequence.into_iter().filter(|row| row.line > 0));
            }
        }
        rows
    }

    /// One address can have rows of an inlined function and of its callers, so this takes the frame whose position is
    /// nearest to that of `row`.
    fn find_row_function(&self, line_table: &LineTable, row: &LineRow) -> Option<String> {
        let frames = list_frames(line_table, row.address);
        let measure_distance = |(index, frame): (usize, &addr2line::Frame<Reader>)| {
            let location = frame.location.as_ref()?;
            let is_same_file = file_name(&escape_unprintable(location.file?.as_bytes())) == file_name(&row.file);
            (is_same_file || frames.len() == 1).then_some((location.line.unwrap_or(0).abs_diff(row.line), index))
        };
        let (_, index) = frames.iter().enumerate().filter_map(measure_distance).min()?;
        let dwarf_name = frames[index].function.as_ref().map(|function| names::format_symbol(function.name.slice()));
        let outermost_start = row.function_start.filter(|_| index + 1 == frames.len());
        // A symbol has the scopes that DWARF's name can lack, but also suffixes such as `.cold`.
        match (outermost_start.and_then(|start| self.resolve_function_name(start)), dwarf_name) {
            (Some(symbol), Some(name)) if symbol.starts_with(&name) => Some(name),
            (symbol, name) => symbol.or(name),
        }
    }
}

/// The frames at `address`, innermost first.
fn list_frames(line_table: &LineTable, address: u64) -> SmallVec<[addr2line::Frame<'_, Reader>; 4]> {
    let Ok(mut frames) = line_table.get_context().find_frames(address).skip_all_loads() else { return SmallVec::new() };
    std::iter::from_fn(|| frames.next().ok()?).collect()
}

/// Returns the address range and the included statement rows of each sequence of `unit` that has such rows.
fn read_sequences(unit: Unit, is_included: impl Fn(&str) -> bool) -> Vec<(Range<u64>, Vec<LineRow>)> {
    let Some(program) = unit.line_program.clone() else { return Vec::new() };
    let resolve_file = |index| resolve_path(unit, index as u64).filter(|path| is_included(path)).map(Arc::from);
    let files: Vec<Option<Arc<str>>> = (0..=program.header().file_names().len()).map(resolve_file).collect();
    if files.iter().all(Option::is_none) {
        return Vec::new();
    }
    let (mut sequences, mut rows, mut start) = (Vec::new(), Vec::<LineRow>::new(), None);
    let mut program_rows = program.rows();
    while let Ok(Some((_, row))) = program_rows.next_row() {
        let address = row.address();
        let range = *start.get_or_insert(address)..address;
        if row.end_sequence() {
            start = None;
            rows.retain(|row| range.contains(&row.address));
            sequences.extend((!rows.is_empty()).then(|| (range, std::mem::take(&mut rows))));
        } else if let Some(Some(file)) = files.get(row.file_index() as usize).filter(|_| row.is_stmt()) {
            let line = row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
            rows.push(LineRow { address, file: file.clone(), line, column: row.column(), function_start: None });
        }
    }
    sequences
}

/// The path of the file at `index` in the line program of `unit`, without `.` and `..` components.
fn resolve_path(unit: Unit, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let directory = directory.and_then(|directory| unit.attr_string(directory).ok());
    let mut components: Vec<&[u8]> = Vec::new();
    for part in [unit.comp_dir, directory, Some(unit.attr_string(file.path_name()).ok()?)].into_iter().flatten() {
        if part.starts_with(b"/") {
            components = vec![b""];
        }
        for component in part.slice().split(|&byte| byte == b'/') {
            match component {
                b"" | b"." => {}
                b".." if components.last().is_some_and(|last| !matches!(*last, b"" | b"..")) => _ = components.pop(),
                _ => components.push(component),
            }
        }
    }
    // `<built-in>` and `<autogenerated>` are not files.
    (!components.last()?.starts_with(b"<")).then(|| escape_unprintable(&components.join(&b'/')).into_owned())
}

fn is_unoptimized_gcc(unit: Unit) -> bool {
    let read_producer = || {
        let root = unit.entry(unit.header.root_offset()).ok()?;
        Some(unit.attr_string(root.attr_value(gimli::DW_AT_producer)?).ok()?.to_string_lossy())
    };
    read_producer().is_some_and(|producer| {
        let optimization_flag = producer.split(' ').rfind(|flag| flag.starts_with("-O"));
        producer.starts_with("GNU C") && optimization_flag.is_none_or(|flag| flag == "-O0")
    })
}

/// Applies gcov's conventions to the `rows` of one function, and sets the line of an excluded row to 0. A function that
/// the compiler generated is excluded. The prologue belongs to the line of the function's name. If the function returns
/// a value, its closing brace counts only where it calls a destructor.
fn apply_gcov_conventions(line_table: &LineTable, rows: &mut [LineRow]) -> Option<()> {
    let start = rows[0].function_start.filter(|&start| start == rows[0].address)?;
    let unit = line_table.get_context().find_dwarf_and_unit(start).skip_all_loads()?;
    let function = list_frames(line_table, start).last()?.dw_die_offset?;
    let read_attribute = |name| find_attribute(unit, function, name);
    let name = read_attribute(gimli::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
    let is_lambda = name.is_some_and(|name| name.starts_with(b"operator()"));
    if read_attribute(gimli::DW_AT_artificial).is_some() && !is_lambda {
        rows.iter_mut().for_each(|row| row.line = 0);
    } else if read_attribute(gimli::DW_AT_type).is_some() {
        let brace_position = rows.last().map(|epilogue| (epilogue.line, epilogue.column))?;
        for index in 1..rows.len() {
            let is_trivial = rows.get(index + 1).is_none_or(|next| next.address <= rows[index].address + MAX_JUMP_SIZE);
            if is_trivial && (rows[index].line, rows[index].column) == brace_position {
                rows[index].line = 0;
            }
        }
    }
    let name_line = read_attribute(gimli::DW_AT_decl_line)?.udata_value()?;
    rows[0].line = rows[0].line.min(name_line.try_into().ok()?);
    Some(())
}

/// The attribute `name` of the entry at `offset`, or of the declaration that the entry refers to.
fn find_attribute(unit: Unit, offset: UnitOffset, name: DwAt) -> Option<AttributeValue<Reader>> {
    let entries = std::iter::successors(unit.entry(offset).ok(), |entry| {
        match entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
            _ => None,
        }
    });
    entries.take(MAX_REFERENCE_DEPTH).find_map(|entry| entry.attr_value(name))
}
