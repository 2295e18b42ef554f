//! A table that fits the terminal, measured in display columns.

use std::borrow::Cow;
use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthChar;

use super::output::Output;
use super::style;
use crate::report::fold_name;

const COLUMN_GAP: usize = 2;
/// The maximum cell width, even for a pipe: a symbol name can be a megabyte long.
const MAX_CELL_WIDTH: usize = 400;
/// The width to which a name is folded where there is more space than that.
const MAX_NAME_WIDTH: usize = 100;
/// In a pipe, a wider cell overflows its column instead of widening it for every row.
const MAX_PADDED_WIDTH: usize = 60;
/// The width that a `Reason` column gets before any `Optional` column is admitted.
const PREFERRED_REASON_WIDTH: usize = 40;

/// A column and its title. A column whose cells are all empty is omitted.
#[derive(Clone, Copy)]
pub enum Column<'t> {
    Left(&'t str),
    Right(&'t str),
    /// Left-aligned text that is truncated on a narrow terminal, but not below the given width if that fits.
    Text(&'t str, usize),
    /// Like `Text`, but omitted if the given width does not fit. Earlier columns have priority.
    Optional(&'t str, usize),
    /// Like `Optional`, but omitted only after every `Optional` column.
    Reason(&'t str, usize),
}

impl<'t> Column<'t> {
    fn title(self) -> &'t str {
        match self {
            Column::Left(title) | Column::Right(title) => title,
            Column::Text(title, _) | Column::Optional(title, _) | Column::Reason(title, _) => title,
        }
    }

    fn min_width(self, natural: usize) -> usize {
        match self {
            Column::Text(_, width) | Column::Optional(_, width) | Column::Reason(_, width) => width.min(natural),
            Column::Left(_) | Column::Right(_) => natural,
        }
    }
}

#[derive(Clone, Default)]
pub struct Cell<'t> {
    text: Cow<'t, str>,
    style: Style,
    content: CellContent,
}

/// Determines which part of a cell is kept in a narrow column.
#[derive(Clone, Copy, Default)]
enum CellContent {
    #[default]
    Text,
    /// A function name that starts at this byte offset.
    Name(usize),
    Location,
    List,
}

impl<'t> Cell<'t> {
    pub fn plain(text: impl Into<Cow<'t, str>>) -> Cell<'t> {
        Cell::styled(style::PLAIN, text)
    }

    pub fn styled(style: Style, text: impl Into<Cow<'t, str>>) -> Cell<'t> {
        Cell { text: text.into(), style, content: CellContent::Text }
    }

    /// A function name, which is folded before it is truncated.
    pub fn from_name(style: Style, name: impl Into<Cow<'t, str>>) -> Cell<'t> {
        Cell { text: name.into(), style, content: CellContent::Name(0) }
    }

    /// Like `from_name`, after a `prefix` that is not folded.
    pub fn from_prefixed_name(style: Style, prefix: &str, name: &str) -> Cell<'t> {
        Cell { text: format!("{prefix}{name}").into(), style, content: CellContent::Name(prefix.len()) }
    }

    /// A `path:line`, which loses its directories before it is truncated.
    pub fn from_location(style: Style, location: impl Into<Cow<'t, str>>) -> Cell<'t> {
        Cell { text: location.into(), style, content: CellContent::Location }
    }

    /// A comma-separated list, which loses whole items from its end.
    pub fn from_list(style: Style, list: impl Into<Cow<'t, str>>) -> Cell<'t> {
        Cell { text: list.into(), style, content: CellContent::List }
    }

    /// The text in at most `width` display columns.
    fn fit_text(&self, width: usize) -> Cow<'_, str> {
        let shortened = match self.content {
            CellContent::Name(offset) => {
                let (prefix, name) = self.text.split_at(offset);
                let name_width = width.saturating_sub(measure_width(prefix)).min(MAX_NAME_WIDTH);
                format!("{prefix}{}", fold_name(name, name_width))
            }
            CellContent::Location if measure_width(&self.text) > width => {
                let (directory, file) = self.text.rsplit_once('/').unwrap_or(("", &self.text));
                let with_root = format!("{}/…/{file}", directory.split('/').next().unwrap_or_default());
                if measure_width(&with_root) <= width { with_root } else { file.into() }
            }
            CellContent::List if measure_width(&self.text) > width => {
                let mut prefixes = self.text.rmatch_indices(", ").map(|(end, _)| &self.text[..end]);
                prefixes.find(|prefix| measure_width(prefix) <= width).unwrap_or(&self.text).into()
            }
            _ => return truncate_text(&self.text, width),
        };
        truncate_text(&shortened, width).into_owned().into()
    }
}

pub struct Table<'t> {
    columns: Vec<Column<'t>>,
    rows: Vec<TableRow<'t>>,
}

struct TableRow<'t> {
    cells: Vec<Cell<'t>>,
    /// Text after `cells` that extends to the right edge and does not affect the column widths.
    tail: Option<Cell<'t>>,
    /// If set, the row is printed only when the column with this index is omitted.
    fallback_for: Option<usize>,
}

impl<'t> Table<'t> {
    /// If every title is empty, no header row is printed.
    pub fn new(columns: impl Into<Vec<Column<'t>>>) -> Table<'t> {
        Table { columns: columns.into(), rows: Vec::new() }
    }

    pub fn push_row(&mut self, cells: impl Into<Vec<Cell<'t>>>) {
        self.rows.push(TableRow { cells: cells.into(), tail: None, fallback_for: None });
    }

    /// Adds a row in which `tail` starts at `column` and spans the remaining columns.
    pub fn push_spanning(&mut self, column: usize, tail: Cell<'t>) {
        self.push_with_tail(vec![Cell::default(); column], tail);
    }

    /// Adds a row of leading `cells`, followed by `tail` spanning the remaining columns.
    pub fn push_with_tail(&mut self, cells: impl Into<Vec<Cell<'t>>>, tail: Cell<'t>) {
        self.rows.push(TableRow { cells: cells.into(), tail: Some(tail), fallback_for: None });
    }

    /// Like `push_with_tail`, but the row is printed only if `column` is omitted.
    pub fn push_fallback(&mut self, column: usize, cells: impl Into<Vec<Cell<'t>>>, tail: Cell<'t>) {
        self.rows.push(TableRow { cells: cells.into(), tail: Some(tail), fallback_for: Some(column) });
    }

    pub fn write(&self, out: &mut Output) -> io::Result<()> {
        let widths = self.compute_widths(out.width);
        if !self.rows.is_empty() && self.columns.iter().any(|column| !column.title().is_empty()) {
            let cells = self.columns.iter().map(|column| Cell::styled(style::DIM, column.title())).collect();
            self.write_line(out, &widths, &TableRow { cells, tail: None, fallback_for: None })?;
        }
        let mut lines = self.rows.iter().filter(|line| line.fallback_for.is_none_or(|column| widths[column] == 0));
        lines.try_for_each(|line| self.write_line(out, &widths, line))
    }

    fn write_line(&self, out: &mut Output, widths: &[usize], line: &TableRow) -> io::Result<()> {
        let remaining_width = |width: usize| width.saturating_sub(sum_widths(&widths[..line.cells.len()]));
        let tail = line
            .tail
            .as_ref()
            .map(|cell| ((cell, Column::Left("")), out.width.map_or(MAX_CELL_WIDTH, remaining_width)));
        let cells = line.cells.iter().zip(self.columns.iter().copied()).zip(widths.iter().copied());
        // Padding is deferred until the next text, so that no line has trailing spaces.
        let mut pending_padding = 0;
        for ((cell, column), available_width) in cells.chain(tail).filter(|(_, available_width)| *available_width > 0) {
            let text = cell.fit_text(if out.width.is_some() { available_width } else { MAX_CELL_WIDTH });
            let padding = available_width.saturating_sub(measure_width(&text));
            let left_padding = if matches!(column, Column::Right(_)) { padding } else { 0 };
            pending_padding += left_padding;
            if !text.is_empty() {
                write!(out, "{:pending_padding$}{}", "", out.apply_style(cell.style, text))?;
                pending_padding = 0;
            }
            pending_padding += padding - left_padding + COLUMN_GAP;
        }
        writeln!(out)
    }

    /// Returns each column's width within the total `limit`, or 0 for an omitted column.
    fn compute_widths(&self, limit: Option<usize>) -> Vec<usize> {
        let natural = self.compute_natural_widths(if limit.is_some() { MAX_CELL_WIDTH } else { MAX_PADDED_WIDTH });
        let Some(limit) = limit else { return natural };
        let fits = |widths: &[usize]| sum_widths(widths) <= limit + COLUMN_GAP;
        let min_width = |index: usize| self.columns[index].min_width(natural[index]);
        let select_indexes = |predicate: fn(&Column) -> bool| {
            (0..natural.len()).filter(|&index| predicate(&self.columns[index])).collect::<Vec<_>>()
        };
        let reasons = select_indexes(|column| matches!(column, Column::Reason(..)));
        let mut optionals = select_indexes(|column| matches!(column, Column::Optional(..)));
        let mut widths: Vec<usize> = (0..natural.len()).map(min_width).collect();
        reasons.iter().chain(&optionals).for_each(|&index| widths[index] = 0);
        for index in reasons {
            let free_width = limit.saturating_sub(sum_widths(&widths));
            if free_width >= min_width(index) {
                widths[index] = natural[index].min(PREFERRED_REASON_WIDTH).min(free_width);
            } else {
                optionals.clear();
            }
        }
        for index in optionals {
            if sum_widths(&widths) + min_width(index) <= limit {
                widths[index] = min_width(index);
            }
        }
        while !fits(&widths) {
            let text = (0..widths.len()).filter(|&i| matches!(self.columns[i], Column::Text(..)) && widths[i] > 8);
            let Some(widest) = text.max_by_key(|&index| widths[index]) else { break };
            widths[widest] -= 1;
        }
        for _ in sum_widths(&widths)..limit + COLUMN_GAP {
            let truncated = (0..widths.len()).filter(|&index| (1..natural[index]).contains(&widths[index]));
            let Some(least_expanded) = truncated.min_by_key(|&index| widths[index].saturating_sub(min_width(index)))
            else {
                break;
            };
            widths[least_expanded] += 1;
        }
        widths
    }

    /// Returns the width of each column's widest cell. A cell over `max_width` counts as 1 column.
    fn compute_natural_widths(&self, max_width: usize) -> Vec<usize> {
        let mut widths = vec![0; self.columns.len()];
        for line in &self.rows {
            for (widest, cell) in widths.iter_mut().zip(&line.cells) {
                let width = measure_width(&cell.fit_text(MAX_CELL_WIDTH));
                *widest = (if width > max_width { 1 } else { width }).max(*widest);
            }
        }
        let fit_title =
            |(widest, column): (usize, &Column)| if widest > 0 { measure_width(column.title()).max(widest) } else { 0 };
        widths.into_iter().zip(&self.columns).map(fit_title).collect()
    }
}

/// Returns the sum of the nonzero `widths`, including the gap after each.
fn sum_widths(widths: &[usize]) -> usize {
    widths.iter().filter(|&&width| width > 0).map(|width| width + COLUMN_GAP).sum()
}

fn measure_width(text: &str) -> usize {
    text.chars().map(|character| character.width().unwrap_or(0)).sum()
}

/// Truncates `text` to `available_width` display columns. Truncated text ends in `…`.
pub fn truncate_text(text: &str, available_width: usize) -> Cow<'_, str> {
    if text.len() <= available_width {
        return Cow::Borrowed(text);
    }
    let (mut used_width, mut end) = (0, 0);
    for (index, character) in text.char_indices() {
        if used_width < available_width {
            end = index;
        }
        used_width += character.width().unwrap_or(0);
        if used_width > available_width {
            return Cow::Owned(format!("{}…", &text[..end]));
        }
    }
    Cow::Borrowed(text)
}
