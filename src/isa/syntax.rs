//! Parsing of the syntax that is common to all instruction sets and disassemblers.

use std::fmt::Write;

/// Splits `text` into its first whitespace-delimited token and the remainder.
pub fn split_first_token(text: &str) -> (&str, &str) {
    let text = text.trim_ascii_start();
    let (token, rest) = text.split_at(text.bytes().position(|byte| byte <= b' ').unwrap_or(text.len()));
    (token, rest.trim_ascii_start())
}

/// Splits `text` before the first byte that is in `delimiters`.
pub fn split_at_any<const N: usize>(text: &str, delimiters: [u8; N]) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| delimiters.contains(&byte)).unwrap_or(text.len()))
}

/// Splits `text` at the commas outside brackets and braces.
pub fn split_operands(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0i32;
    let is_separator = move |character| {
        depth =
            depth.wrapping_add(i32::from(matches!(character, '[' | '{')) - i32::from(matches!(character, ']' | '}')));
        character == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim_ascii).filter(|operand| !operand.is_empty())
}

/// Splits `text` into alphanumeric tokens.
pub fn split_tokens(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|token| !token.is_empty())
}

/// Parses a decimal or `0x` integer with an optional `#` and sign.
pub fn parse_integer(text: &str) -> Option<i64> {
    let text = text.strip_prefix('#').unwrap_or(text);
    let digits = text.strip_prefix('-').unwrap_or(text);
    let value = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok()?,
        None => digits.parse().ok()?,
    } as i64;
    Some(if digits.len() < text.len() { value.wrapping_neg() } else { value })
}

/// Parses a hexadecimal code address with an optional `0x`.
pub fn parse_target(text: &str) -> Option<u64> {
    let token = split_first_token(text.trim_start_matches('#')).0;
    u64::from_str_radix(token.strip_prefix("0x").unwrap_or(token), 16).ok()
}

/// Parses `digits` as a register index below `count`.
pub fn parse_register_index(digits: &[u8], count: u8) -> Option<u8> {
    let value = match *digits {
        [ones @ b'0'..=b'9'] => ones - b'0',
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9'] => (tens - b'0') * 10 + ones - b'0',
        _ => return None,
    };
    (value < count).then_some(value)
}

pub fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// Appends `value` to `output`, or `N` if its magnitude exceeds 255: it may then be all or part of an address, which
/// differs between builds.
pub fn write_normalized_integer(value: i64, output: &mut String) {
    match value {
        -255..=255 => _ = write!(output, "{value}"),
        _ => output.push('N'),
    }
}
