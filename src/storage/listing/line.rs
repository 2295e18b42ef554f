//! One line of a listing, as llvm-objdump or GNU objdump prints it.

use compact_str::CompactString;
use memchr::{memchr, memmem, memrchr};
use smallvec::SmallVec;

use super::super::table::{Field, parse_digit, parse_leading_integer};
use crate::isa::Isa;
use crate::text::{MAX_SYMBOL_LENGTH, escape_unprintable, sanitize_symbol};

pub enum Line<'a> {
    /// `path: file format elf64-x86-64`
    Library { path: Field<'a>, isa: Option<Isa> },
    /// `0000000000001330 <name>:`
    Function { start: u64, name: &'a [u8] },
    /// `1330:`, then bytes, text or both.
    Code { address: u64, rest: &'a [u8] },
    /// A section heading, source text, and so on.
    Other,
}

const FILE_FORMAT: &[u8] = b"file format ";

/// `line` must be trimmed.
pub fn parse_line(line: &[u8]) -> Line<'_> {
    match parse_leading_integer::<16>(line.strip_prefix(b"0x").unwrap_or(line)) {
        Some((address, [b':', rest @ ..])) if is_code(rest) => Line::Code { address, rest: rest.trim_ascii_start() },
        Some((start, [b' ' | b'\t', rest @ .., b'>', b':'])) => match rest.trim_ascii_start() {
            [b'<', name @ ..] => Line::Function { start, name },
            _ => Line::Other,
        },
        _ => parse_library_header(line).unwrap_or(Line::Other),
    }
}

/// Relocations, and the header of a file with a name such as `cafe`, also start with hex digits and a colon.
fn is_code(rest: &[u8]) -> bool {
    let text = rest.trim_ascii_start();
    !rest.first().is_some_and(u8::is_ascii_graphic) && !text.starts_with(FILE_FORMAT) && !text.starts_with(b"R_")
}

fn parse_library_header(line: &[u8]) -> Option<Line<'_>> {
    let index = memmem::rfind(line, FILE_FORMAT)?;
    let path = Field::new(line[..index].trim_ascii_end().strip_suffix(b":")?);
    let isa = [("x86-64", Isa::X86_64), ("aarch64", Isa::Aarch64)];
    let isa = isa.iter().find(|(name, _)| line.ends_with(name.as_bytes())).map(|&(_, isa)| isa);
    Some(Line::Library { path, isa })
}

/// Splits the text after an address into the instruction's bytes and its assembly text. Either can be empty.
pub fn split_bytes_and_text(mut rest: &[u8]) -> (SmallVec<[u8; 16]>, &[u8]) {
    let mut bytes = SmallVec::new();
    // The arrows of `objdump --visualize-jumps`.
    while let [b'/' | b'\\' | b'|' | b'-' | b'+' | b'>' | b' ' | b'\t', remainder @ ..] = rest {
        rest = remainder;
    }
    while !is_cache_operation(rest) {
        let is_token_end = |length: usize| rest.get(length).is_none_or(u8::is_ascii_whitespace);
        let length = match rest {
            &[high, low, ..] if is_token_end(2) => {
                let Some((high, low)) = parse_digit::<16>(high).zip(parse_digit::<16>(low)) else { break };
                bytes.push(high << 4 | low);
                2
            }
            // AArch64's bytes are printed as one little-endian word.
            _ => match rest
                .get(..8)
                .filter(|_| bytes.is_empty() && is_token_end(8))
                .and_then(parse_leading_integer::<16>)
            {
                Some((word, [])) => {
                    bytes.extend((word as u32).to_le_bytes());
                    8
                }
                _ => break,
            },
        };
        rest = rest[length..].trim_ascii_start();
    }
    (bytes, rest)
}

/// AArch64's `dc zva, x0` has the one mnemonic that is also a byte.
fn is_cache_operation(rest: &[u8]) -> bool {
    let operands = rest.strip_prefix(b"dc").filter(|operands| operands.first().is_some_and(u8::is_ascii_whitespace));
    operands.is_some_and(|operands| {
        let operands = operands.trim_ascii_start();
        operands.iter().find(|byte| !byte.is_ascii_alphanumeric()) == Some(&b',')
    })
}

/// Normalizes `text` to single spaces between tokens, and bounds the length of any symbol in it.
pub fn normalize_instruction_text(text: &[u8]) -> CompactString {
    normalize_short_ascii(text).unwrap_or_else(|| normalize_whitespace(text))
}

/// Fast path: nearly all text is short ASCII in which only the tab after the mnemonic must be replaced.
fn normalize_short_ascii(text: &[u8]) -> Option<CompactString> {
    let mut buffer = [b'.'; 129];
    buffer[..128].get_mut(..text.len())?.copy_from_slice(text);
    if let Some(separator @ b'\t') = buffer.iter_mut().find(|byte| !byte.is_ascii_alphanumeric()) {
        *separator = b' ';
    }
    // Whole blocks and no early exit, so that it compiles to vector instructions.
    let length = text.len().next_multiple_of(32);
    let pairs = buffer[..length].iter().zip(&buffer[1..=length]);
    let is_plain = pairs.fold(true, |plain, (&a, &b)| plain & matches!(a, b' '..=b'~') & ((a != b' ') | (b != b' ')));
    is_plain.then(|| CompactString::from_utf8(&buffer[..text.len()]).ok())?
}

fn normalize_whitespace(text: &[u8]) -> CompactString {
    let (tokens, target) = text.split_at(memchr(b'<', text).unwrap_or(text.len()));
    let mut normalized = CompactString::default();
    String::from_utf8_lossy(tokens).split_whitespace().for_each(|word| normalized.extend([word, " "]));
    let has_space_before_target = !target.is_empty() && tokens.last().is_some_and(u8::is_ascii_whitespace);
    let mut text = CompactString::from(sanitize_symbol(
        if has_space_before_target { &normalized } else { normalized.trim_end() }.as_bytes(),
    ));
    match target {
        [] => {}
        // The offset stays outside, so that the name is shortened just as in the function's own header.
        [b'<', inner @ .., b'>'] if inner.len() > MAX_SYMBOL_LENGTH => {
            let search_start = inner.len() - "+0x0123456789abcdef".len();
            let plus_index = memrchr(b'+', &inner[search_start..]).map(|index| search_start + index);
            let (name, offset) =
                inner.split_at(plus_index.filter(|&index| inner[index..].starts_with(b"+0x")).unwrap_or(inner.len()));
            text.extend(["<", &sanitize_symbol(name), &escape_unprintable(offset), ">"]);
        }
        [b'<', inner @ .., b'>'] => text.extend(["<", &sanitize_symbol(inner), ">"]),
        _ => text.push_str(&sanitize_symbol(target)),
    }
    text
}
