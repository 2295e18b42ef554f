//! Symbol demangling and formatting.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, ParseOptions};
use regex::{Captures, Regex};

use crate::text;

/// An integer template argument as `cpp_demangle` writes it, such as `(unsigned long)53`.
static CAST_LITERAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\((unsigned int|(?:unsigned )?long(?: long)?)\)(-?[0-9]+)").unwrap());

/// `symbol` demangled and printable. As in perf, C++ names have no parameters and Rust names no hash.
pub fn format_symbol(symbol: &[u8]) -> String {
    format_with_options(symbol, DemangleOptions::new().no_params())
}

/// Like `format_symbol`, but a C++ name has its parameters.
pub fn format_signature(symbol: &[u8]) -> String {
    format_with_options(symbol, DemangleOptions::new())
}

/// A mangled C++ `symbol` without its clone suffix and version, or `None` for any other symbol.
pub fn extract_cpp_stem(symbol: &[u8]) -> Option<&[u8]> {
    let stem = &symbol[..memchr::memchr2(b'.', b'@', symbol).unwrap_or(symbol.len())];
    let has_rust_hash = stem.last_chunk::<20>().is_some_and(|suffix| suffix.starts_with(b"17h"));
    (stem.starts_with(b"_Z") && !has_rust_hash).then_some(stem)
}

/// Splits a mangled `stem` after its leading identifiers, which all its overloads share, and omits the `K` of a const
/// method: `_ZNK3Map4findEi` gives `3Map4find` and `Ei`.
pub fn split_cpp_stem(stem: &[u8]) -> (&[u8], &[u8]) {
    let name =
        [&b"_ZNK"[..], b"_ZN", b"_ZL", b"_Z"].iter().find_map(|prefix| stem.strip_prefix(*prefix)).unwrap_or(stem);
    let mut rest = name;
    // Outside a nested name, the identifiers after the first are parameter types.
    for _ in 0..if stem.starts_with(b"_ZN") { usize::MAX } else { 1 } {
        let (digits, tail) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<usize>().ok());
        let Some(tail) = length.and_then(|length| tail.get(length..)) else { break };
        rest = tail;
    }
    name.split_at(name.len() - rest.len())
}

fn format_with_options(symbol: &[u8], options: DemangleOptions) -> String {
    let symbol = strip_version(symbol);
    match str::from_utf8(symbol)
        .ok()
        .filter(|name| name.starts_with("_Z") || name.starts_with("_R"))
        .and_then(|name| demangle_symbol(name, options))
    {
        Some(name) => text::sanitize_symbol(name.as_bytes()).into_owned(),
        None => text::sanitize_symbol(symbol).into_owned(),
    }
}

/// The name of code without a symbol.
pub fn format_unnamed_function(address: u64) -> String {
    format!("sub_{address:x}")
}

/// Removes a version suffix such as `@@GLIBC_2.14`.
fn strip_version(symbol: &[u8]) -> &[u8] {
    let Some(index) = memchr::memchr(b'@', symbol) else { return symbol };
    let is_version = |byte: &u8| matches!(byte, b'@' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'.');
    if index > 0 && symbol[index..].iter().all(is_version) { &symbol[..index] } else { symbol }
}

fn demangle_symbol(symbol: &str, options: DemangleOptions) -> Option<String> {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return Some(format!("{name:#}"));
    }
    // Real templates nest deeper than the default limit.
    const MAX_RECURSION_DEPTH: u32 = 192;
    let parsed =
        cpp_demangle::Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_RECURSION_DEPTH))
            .ok()?;
    let name = parsed.demangle_with_options(&options.no_return_type().recursion_limit(MAX_RECURSION_DEPTH));
    // An empty parameter pack leaves a trailing comma.
    let name = name.ok()?.replace(", >", ">");
    // `nm -C` writes a literal's type as a suffix.
    let format_literal = |captures: &Captures| {
        let sign = if captures[1].starts_with("unsigned") { "u" } else { "" };
        format!("{}{sign}{}", &captures[2], "l".repeat(captures[1].matches("long").count()))
    };
    Some(if name.contains('(') { CAST_LITERAL.replace_all(&name, format_literal).into_owned() } else { name })
}
