//! A table of typed cells. The page shows each as a view with a tab, an address and a filter.

use serde::Serialize;

use super::links::CodeLink;
use super::sources::SourceText;
use super::values::{CauseShares, Name, Share, measure_json, truncate_label};

const MAX_ROWS: usize = 300;
/// A deeper stack keeps its innermost frames.
const MAX_STACK_DEPTH: usize = 128;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cell {
    Text(String),
    /// A depth in a hierarchy, and text.
    Indented(usize, String),
    /// Right-aligned text.
    Number(String),
    Share(Share),
    /// Monospaced text.
    Code(String),
    /// The name of a stall kind or of a wait reason.
    Kind(&'static str),
    /// A signed cost, or `None` if it is within noise.
    Change(Option<String>),
    Causes(CauseShares),
    Function(Name, Option<CodeLink>),
    Source(SourceText),
    /// The frames, outermost first, and the index of the user's nearest one.
    Stack(Vec<Name>, usize),
}

impl Cell {
    /// `names` is outermost first, and `user_index` is that of the user's nearest frame.
    pub fn from_stack(names: &[&str], user_index: usize) -> Cell {
        let start = names.len().saturating_sub(MAX_STACK_DEPTH);
        Cell::Stack(names[start..].iter().map(|name| Name::new(name)).collect(), user_index.saturating_sub(start))
    }

    pub fn from_text(text: &str) -> Cell {
        Cell::Text(truncate_label(text))
    }
}

pub struct TableHeader<const N: usize> {
    /// The value of `view` in the page's address.
    pub id: &'static str,
    pub title: &'static str,
    pub description: &'static str,
    /// Replaces `description` if there are no rows.
    pub empty_description: &'static str,
    pub columns: [&'static str; N],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    id: &'static str,
    title: &'static str,
    description: &'static str,
    columns: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
    omitted_count: usize,
}

impl Table {
    /// Counts `count` rows that were never passed to `new`.
    pub fn add_omitted_rows(self, count: usize) -> Table {
        Table { omitted_count: self.omitted_count + count, ..self }
    }

    /// Takes the first of `rows`, and then more while they fit `max_bytes`.
    pub fn new<const N: usize>(
        header: TableHeader<N>,
        rows: impl ExactSizeIterator<Item = [Cell; N]>,
        max_bytes: usize,
    ) -> Table {
        let TableHeader { id, title, description, empty_description, columns } = header;
        let (row_count, mut used_bytes) = (rows.len(), 0);
        let fits = |row: &Vec<Cell>| {
            let is_first = used_bytes == 0;
            used_bytes += measure_json(row);
            is_first || used_bytes <= max_bytes
        };
        let rows: Vec<Vec<Cell>> = rows.take(MAX_ROWS).map(Vec::from).take_while(fits).collect();
        let description = if rows.is_empty() { empty_description } else { description };
        Table { id, title, description, columns: columns.into(), omitted_count: row_count - rows.len(), rows }
    }
}
