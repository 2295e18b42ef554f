//! Escaping and number formatting. Paths and symbols can contain any bytes, and are escaped once, on input.

use std::borrow::Cow;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// `bytes` as one line of printable text: control characters, direction overrides and invalid UTF-8 become `\xNN`.
/// Idempotent.
pub fn escape_unprintable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && (bytes.iter().fold(true, |is_ascii, byte| is_ascii & matches!(byte, b' '..=b'~'))
            || !text.contains(is_display_control))
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    let escape = |text: &mut String, bytes: &[u8]| bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_display_control(character) {
                escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        escape(&mut text, chunk.invalid());
    }
    Cow::Owned(text)
}

fn is_display_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The maximum length in bytes of a symbol name that is not shortened.
pub const MAX_SYMBOL_LENGTH: usize = 4096;

/// `name` as printable text of bounded length. The middle of a name over `MAX_SYMBOL_LENGTH` is replaced with a digest
/// of the entire name, so that names stay distinct, and equal across recordings. Idempotent.
pub fn sanitize_symbol(name: &[u8]) -> Cow<'_, str> {
    if name.len() <= MAX_SYMBOL_LENGTH {
        let text = escape_unprintable(name);
        if text.len() <= MAX_SYMBOL_LENGTH {
            return text;
        }
    }
    let find_char_boundary =
        |offset: usize| (offset..offset + 3).find(|&index| name[index] & 0xc0 != 0x80).unwrap_or(offset);
    let (head, tail) = (&name[..find_char_boundary(384)], &name[find_char_boundary(name.len() - 128)..]);
    Cow::Owned(format!("{}...{:016x}...{}", escape_unprintable(head), compute_digest(name), escape_unprintable(tail)))
}

/// Recordings store this digest, so it must never change, which the fast hash crates do not guarantee. Independent
/// lanes, which consume two words per multiplication, make it faster than reading the name from a file.
pub fn compute_digest(bytes: &[u8]) -> u64 {
    let mix = |state: u64, [low, high]: [u64; 2]| {
        // The constant is not a well-known one, which a program's code might contain. Adding to `state` preserves it
        // when the product is 0.
        let product = u128::from(state ^ low) * u128::from(high ^ 0xb5d3_16a7_4c9e_f26b);
        state.wrapping_add(product as u64 ^ (product >> 64) as u64)
    };
    let (blocks, remainder) = bytes.as_chunks::<128>();
    let mut lanes: [u64; 8] = std::array::from_fn(|lane| mix(1, [!(lane as u64), 0]));
    for block in blocks {
        for (lane, words) in lanes.iter_mut().zip(block.as_chunks().0.as_chunks::<2>().0) {
            *lane = mix(*lane, words.map(u64::from_le_bytes));
        }
    }
    let words = lanes.into_iter().chain(remainder.iter().map(|&byte| byte.into()));
    words.fold(bytes.len() as u64, |state, word| mix(state, [word, 0]))
}

/// `734`, `12.3k`, `1.20G`.
pub fn format_count(count: u64) -> String {
    format_with_unit(count, &["", "k", "M", "G", "T", "P", "E"])
}

/// Formats `ns` as `250us`, `12.3ms` or `1.20s`: without a space, so that columns split at spaces.
pub fn format_duration(ns: u64) -> String {
    format_with_unit(ns, &["ns", "us", "ms", "s"])
}

fn format_with_unit(value: u64, units: &[&str]) -> String {
    let (mut value, mut power) = (value as f64, 0);
    while value >= 999.5 && power + 1 < units.len() {
        value /= 1000.0;
        power += 1;
    }
    let decimals = if power == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$}{}", units[power])
}

/// A size to two or three digits, such as `256 MiB`.
pub fn format_size(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog2() as usize / 10).min(units.len() - 1);
    let value = bytes as f64 / (1u64 << (10 * power)) as f64;
    let digits = usize::from(value < 10.0 && (value - value.round()).abs() >= 0.05);
    format!("{value:.digits$} {}", units[power])
}

/// Parses a number of bytes with an optional unit: `k`, `M`, `G` and `T` are powers of 1000, `KiB` to `TiB` of 1024.
pub fn parse_size(text: &str) -> Result<f64> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000.0), |prefix| (prefix, 1024.0_f64));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let size = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    size.filter(|size| size.is_finite() && *size >= 0.0).context("give a size such as 4096, 2e9, 3GB or 512MiB")
}

/// The trimmed lines of a possibly hand-edited file, with 1-based line numbers. Omits a byte-order mark and empty rows,
/// including those that a spreadsheet writes as bare separators.
pub fn iter_nonempty_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter_map(|(number, line)| Some((number, trim_text_line(line)?)))
}

/// `line` without surrounding whitespace and byte-order marks, or `None` for an empty row.
pub fn trim_text_line(line: &str) -> Option<&str> {
    let is_blank = |character: char| character.is_whitespace() || character == '\u{feff}';
    line.contains(|character| !is_blank(character) && !matches!(character, ',' | ';'))
        .then(|| line.trim_matches(is_blank))
}

/// Reads a possibly hand-edited file of at most `limit` bytes. The error names `path`.
pub fn read_text_file(path: &Path, limit: u64) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= limit, "the file exceeds the limit of {}", format_size(limit));
        validate_text_encoding(&bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Fails if `prefix`, the start of a file, has an unsupported encoding or line ending.
pub fn validate_text_encoding(prefix: &[u8]) -> Result<()> {
    let has_nul = prefix.iter().take(16).any(|&byte| byte == 0);
    ensure!(!has_nul, "the file contains NUL bytes, as UTF-16 and binary files do; save it as UTF-8");
    let has_bare_cr = memchr::memchr(b'\n', prefix).is_none() && prefix.trim_ascii_end().contains(&b'\r');
    ensure!(!has_bare_cr, "the lines end in a bare CR; save it with LF or CRLF line ends");
    Ok(())
}
