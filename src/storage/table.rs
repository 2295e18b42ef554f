//! Tab-separated fields, and tables whose first row names their columns.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::chunked_reader::ChunkedReader;
use crate::recording::CodeAddress;
use crate::text::escape_unprintable;

/// The placeholder for an unknown value. A missing column reads as this.
const ABSENT: &[u8] = b"-";
pub const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

#[derive(Clone, Copy)]
pub struct Field<'a>(&'a [u8]);

/// The fields of `line`, without the empty ones that a spreadsheet leaves around them.
pub fn split_fields(line: &[u8]) -> Vec<Field<'_>> {
    let mut fields = Vec::new();
    append_fields(line, &mut fields);
    fields
}

#[inline]
fn append_fields<'a>(line: &'a [u8], fields: &mut Vec<Field<'a>>) {
    let mut start = 0;
    let mut end_field = |end: usize| {
        let field = Field::new(&line[start..end]);
        if !field.0.is_empty() {
            fields.push(field);
        }
        start = end + 1;
    };
    // Fields are too short for `memchr`, and a test of each byte mispredicts at every tab.
    for (block_index, block) in line.chunks(64).enumerate() {
        let mut tab_mask = block.iter().rev().fold(0u64, |mask, &byte| mask << 1 | u64::from(byte == b'\t'));
        while tab_mask != 0 {
            end_field(64 * block_index + tab_mask.trailing_zeros() as usize);
            tab_mask &= tab_mask - 1;
        }
    }
    end_field(line.len());
}

/// Splits `line` into a lowercase key and a value at the first tab, or else at the first space.
pub fn split_key_value(line: &[u8]) -> (String, Field<'_>) {
    let separator_index = b"\t ".iter().find_map(|&separator| memchr::memchr(separator, line));
    let (key, value) = line.split_at(separator_index.unwrap_or(line.len()));
    (Field::new(key).to_text().to_ascii_lowercase(), Field::new(value))
}

/// Parses the integer at the start of `text` and returns the remainder. `None` if there is no digit or on overflow.
#[inline]
pub fn parse_leading_integer<const RADIX: u8>(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut number, mut length) = (0u64, 0);
    while let Some(digit) = text.get(length).and_then(|&byte| parse_digit::<RADIX>(byte)) {
        number = number.checked_mul(RADIX.into())?.checked_add(digit.into())?;
        length += 1;
    }
    (length > 0).then(|| (number, &text[length..]))
}

/// Uses a lookup table, because the branch between digits and letters in an address is unpredictable.
#[inline]
pub fn parse_digit<const RADIX: u8>(byte: u8) -> Option<u8> {
    static VALUES: [u8; 256] = {
        let (mut values, mut byte) = ([u8::MAX; 256], 0);
        while byte < 256 {
            if let Some(value) = (byte as u8 as char).to_digit(16) {
                values[byte] = value as u8;
            }
            byte += 1;
        }
        values
    };
    Some(VALUES[usize::from(byte)]).filter(|&value| value < RADIX)
}

/// Appends `number`, left-padded with spaces to `width`. Several times faster than `write!`.
#[inline]
pub fn append_integer<const RADIX: u8>(text: &mut Vec<u8>, mut number: u64, width: usize) {
    let (mut digits, mut start) = ([b' '; 20], 20);
    while number > 0 || start == digits.len() {
        start -= 1;
        digits[start] = HEX_DIGITS[(number % u64::from(RADIX)) as usize];
        number /= u64::from(RADIX);
    }
    text.extend_from_slice(&digits[start.min(digits.len() - width)..]);
}

impl<'a> Field<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Field<'a> {
        Field(bytes.trim_ascii())
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    fn strip_quotes(self) -> Option<&'a [u8]> {
        self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")
    }

    pub fn to_text(self) -> Cow<'a, str> {
        self.strip_quotes()
            .map_or_else(|| escape_unprintable(self.0), |inner| escape_unprintable(inner).replace("\"\"", "\"").into())
    }

    #[inline]
    pub fn to_option(self) -> Option<Field<'a>> {
        (self.0 != ABSENT).then_some(self)
    }

    #[inline]
    pub fn parse_count(self) -> Result<u64> {
        match parse_leading_integer::<10>(self.strip_quotes().unwrap_or(self.0)) {
            Some((count, b"" | b".0" | b".00")) => Ok(count),
            _ => Err(self.build_syntax_error("a count; write a whole number below 2^64, in plain digits")),
        }
    }

    pub fn parse_optional_count(self) -> Result<Option<u64>> {
        self.to_option().map(Field::parse_count).transpose()
    }

    #[inline]
    pub fn parse_count_or_zero(self) -> Result<u64> {
        self.to_option().map_or(Ok(0), Field::parse_count)
    }

    #[inline]
    pub fn parse_address(self) -> Result<u64> {
        let text = self.strip_quotes().unwrap_or(self.0);
        match parse_leading_integer::<16>(text.strip_prefix(b"0x").or(text.strip_prefix(b"0X")).unwrap_or(text)) {
            Some((address, [])) => Ok(address),
            _ => Err(self.build_syntax_error("an address; write at most 16 hex digits")),
        }
    }

    #[cold]
    fn build_syntax_error(self, expected: &str) -> Error {
        anyhow!("`{}` is not {expected}", self.excerpt())
    }

    /// Parses an index that must be less than `count`. `row_kind` names the indexed rows in the error.
    #[inline]
    pub fn parse_index(self, count: usize, row_kind: &str) -> Result<usize> {
        let index = self.parse_count()?;
        ensure!(index < count as u64, "there is no {row_kind} {index}");
        Ok(index as usize)
    }

    /// Fails unless the row id equals `expected`, because other tables refer to rows by index.
    #[inline]
    pub fn validate_id(self, expected: usize) -> Result<()> {
        ensure!(self.parse_count()? == expected as u64, "expected row id {expected}; rows must stay in order");
        Ok(())
    }

    /// The first 60 bytes, escaped, for an error message.
    pub fn excerpt(self) -> Cow<'a, str> {
        escape_unprintable(&self.0[..self.0.len().min(60)])
    }
}

#[inline]
pub fn parse_code_address(library: Field, address: Field, library_count: usize) -> Result<CodeAddress> {
    Ok(CodeAddress {
        library: library.parse_index(library_count, "library")? as u32,
        address: address.parse_address()?,
    })
}

/// Calls `visit` with the column names and the fields of every row. The header is the first line that has a column
/// named `key`; title lines above it are skipped. A missing file has no rows.
pub fn read_rows(path: &Path, key: &str, mut visit: impl FnMut(&[String], &[Field]) -> Result<()>) -> Result<()> {
    let Some(reader) = ChunkedReader::open(path)? else { return Ok(()) };
    let (mut header, mut title_count) = (Vec::new(), 0);
    let mut visit_row = |fields: &[Field]| {
        if header.is_empty() {
            let names: Vec<_> = fields.iter().map(|name| name.to_text().to_ascii_lowercase()).collect();
            if names.len() > 1 && names.iter().any(|name| name == key) {
                header = names;
            }
            title_count += 1;
            return Ok(());
        }
        let (actual, expected) = (fields.len(), header.len());
        ensure!(
            actual == expected,
            "the row has {actual} tab-separated fields and the header has {expected}; is the file truncated?"
        );
        visit(&header, fields)
    };
    reader.visit_chunks(0..reader.size, |offset, chunk| {
        let mut fields = Vec::new();
        reader.visit_lines_in(offset, chunk, |line| {
            fields.clear();
            append_fields(line, &mut fields);
            visit_row(&fields)
        })
    })?;
    ensure!(
        title_count == 0 || !header.is_empty(),
        "{} has no tab-separated header with `{key}` in it",
        path.display()
    );
    Ok(())
}

/// Calls `visit` with the `columns` fields of every row. Other columns are ignored for forward compatibility.
pub fn read_columns<const N: usize>(
    path: &Path,
    columns: [&str; N],
    mut visit: impl FnMut([Field; N]) -> Result<()>,
) -> Result<()> {
    let mut column_indexes = None;
    read_rows(path, columns[0], |header, fields| {
        let column_indexes =
            column_indexes.get_or_insert_with(|| columns.map(|column| header.iter().position(|name| name == column)));
        visit(std::array::from_fn(|column| column_indexes[column].map_or(Field(ABSENT), |index| fields[index])))
    })
}

/// The field of `fields` in the column named `column`.
pub fn find_field<'a>(header: &[String], fields: &[Field<'a>], column: &str) -> Result<Field<'a>> {
    let index = header.iter().position(|name| name == column);
    Ok(fields[index.with_context(|| format!("the column `{column}` is missing"))?])
}

/// Escapes `text` as a field, and quotes it if it would otherwise be trimmed or misparsed.
pub fn quote_if_needed(text: &str) -> Cow<'_, str> {
    let text = escape_unprintable(text.as_bytes());
    let needs_quotes = |character: char| character.is_whitespace() || matches!(character, '"' | '\u{feff}' | ',' | ';');
    if text.is_empty() || text.as_bytes() == ABSENT || text.starts_with(needs_quotes) || text.ends_with(needs_quotes) {
        return quote_field(&text).into();
    }
    text
}

pub fn quote_field(text: &str) -> String {
    format!("\"{}\"", escape_unprintable(text.as_bytes()).replace('"', "\"\""))
}

/// Builds a file row by row. The output is empty, without a header, until the first row is written.
#[derive(Default)]
pub struct TableWriter {
    header: String,
    text: Vec<u8>,
}

impl TableWriter {
    pub fn new(columns: &[&str]) -> TableWriter {
        TableWriter { header: columns.join("\t") + "\n", text: Vec::new() }
    }

    fn write_field(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> &mut TableWriter {
        if self.text.is_empty() {
            self.text.extend(self.header.bytes());
        }
        write(&mut self.text);
        self.text.push(b'\t');
        self
    }

    pub fn write_text(&mut self, text: &str) -> &mut TableWriter {
        self.write_raw(quote_if_needed(text).as_bytes())
    }

    /// Appends one or more fields that are already escaped.
    pub fn write_raw(&mut self, fields: &[u8]) -> &mut TableWriter {
        self.write_field(|text| text.extend_from_slice(fields))
    }

    pub fn write_count(&mut self, count: u64) -> &mut TableWriter {
        self.write_field(|text| append_integer::<10>(text, count, 0))
    }

    pub fn write_index(&mut self, index: usize) -> &mut TableWriter {
        self.write_count(index as u64)
    }

    pub fn write_address(&mut self, address: u64) -> &mut TableWriter {
        self.write_field(|text| append_integer::<16>(text, address, 0))
    }

    pub fn write_code_address(&mut self, code_address: CodeAddress) -> &mut TableWriter {
        self.write_count(code_address.library.into()).write_address(code_address.address)
    }

    /// Writes `value` with `write`, or `ABSENT` for `None`.
    pub fn write_optional<T>(
        &mut self,
        value: Option<T>,
        write: fn(&mut TableWriter, T) -> &mut TableWriter,
    ) -> &mut TableWriter {
        match value {
            Some(value) => write(self, value),
            None => self.write_raw(ABSENT),
        }
    }

    pub fn end_row(&mut self) {
        self.text.pop();
        self.text.push(b'\n');
    }

    pub fn finish(self) -> Vec<u8> {
        self.text
    }
}
