//! Machine-readable output: JSON and CSV. A closed pipe is returned as an `io::Error` of kind `BrokenPipe`.

use std::fmt::Display;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::recording::Caveat;

/// Writes `value` as one line.
pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// An address, serialized as a hexadecimal string: `"1f90"`.
#[derive(Clone, Copy)]
pub struct HexAddress(pub u64);

impl Serialize for HexAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:x}", self.0))
    }
}

/// A CSV cell. The default is an empty one.
#[derive(Default)]
pub struct CsvField(String);

impl CsvField {
    /// Prefixes `text` with `'` if a spreadsheet would evaluate it as a formula.
    pub fn from_text(text: &str) -> CsvField {
        let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
        CsvField(if is_formula { format!("'{text}") } else { text.into() })
    }

    pub fn from_number(number: impl Display) -> CsvField {
        CsvField(number.to_string())
    }

    /// Formats `value` with six decimals.
    pub fn from_decimal(value: f64) -> CsvField {
        CsvField(format!("{value:.6}"))
    }

    /// Adds the prefix `0x`, without which a spreadsheet would parse `1e10` as a decimal number.
    pub fn from_address(address: u64) -> CsvField {
        CsvField(format!("{address:#x}"))
    }
}

/// Prints `caveats` to stderr, for a format that cannot represent them.
pub fn print_caveats(caveats: &[Caveat]) {
    caveats.iter().for_each(|caveat| _ = writeln!(io::stderr(), "caveat: {}", caveat.message));
}

/// Writes `headers` and `rows` to `out`. CSV cannot represent `caveats`, so they go to stderr.
pub fn write_csv<'h>(
    out: &mut impl Write,
    caveats: &[Caveat],
    headers: impl IntoIterator<Item = &'h str>,
    rows: impl IntoIterator<Item: IntoIterator<Item = CsvField>>,
) -> io::Result<()> {
    print_caveats(caveats);
    let mut writer = csv::Writer::from_writer(out);
    let convert_error = |error: csv::Error| match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    };
    writer.write_record(headers).map_err(convert_error)?;
    for row in rows {
        writer.write_record(row.into_iter().map(|field| field.0)).map_err(convert_error)?;
    }
    writer.flush()
}
