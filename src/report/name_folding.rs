//! Shortens C++ and Rust names, and keeps the parts that the user wrote.

use std::borrow::Cow;

use unicode_width::UnicodeWidthStr;

use crate::recording::is_standard_name;

/// Deeper template arguments are not searched, which bounds the recursion.
const MAX_NESTING_DEPTH: usize = 16;
/// An argument list of up to this many bytes is never folded.
const MAX_KEPT_LENGTH: usize = 4;
/// A standard function's identifier can be cut to this many characters to keep the user's argument.
const MIN_IDENTIFIER_LENGTH: usize = 10;
const ANONYMOUS_NAMESPACE: &str = "(anonymous namespace)";
/// Words in a template argument that are not a user's type.
const BUILTIN_WORDS: &str = "as bool char const double dyn extern f32 f64 false float fn for i128 i16 i32 i64 i8 int \
    isize long mut short signed str true u128 u16 u32 u64 u8 unsafe unsigned usize void volatile wchar_t";

/// A part of a name at nesting depth 0.
#[derive(Clone, Copy)]
enum Token<'n> {
    Text(&'n str),
    /// An opening bracket, and the text up to its closing bracket.
    Group(u8, &'n str),
}

/// Shortens `name` to `max_width` columns if its structure allows, and otherwise as far as it allows. Standard-library
/// template arguments go first, and the user's stay longest:
/// `std::__introsort_loop<…main::{lambda#1}>`.
pub fn fold_name(name: &str, max_width: usize) -> Cow<'_, str> {
    if name.len() <= max_width || name.width() <= max_width {
        return Cow::Borrowed(name);
    }
    let unqualified = remove_trait(&name.replace(ANONYMOUS_NAMESPACE, "{anon}").replace("::<", "<"));
    let tokens = split_tokens(&unqualified);
    // Each step is (user arguments kept, trailing scopes kept). In a standard function, the arguments matter most.
    let all = usize::MAX;
    let steps: &[(usize, usize)] = match is_standard_name(&unqualified) {
        true => &[(all, all), (all, 2), (1, all), (1, 2), (1, 1), (0, 2), (0, 1)],
        false => &[(all, all), (1, all), (0, all), (0, 3), (0, 2), (0, 1)],
    };
    let mut shortest = Cow::Borrowed(name);
    for &(argument_count, scope_count) in steps {
        let mut folded = remove_leading_scopes(&fold_groups(&tokens, argument_count), scope_count);
        if (argument_count, scope_count) == (1, 1) {
            folded = shorten_identifier(&folded, max_width).unwrap_or(folded);
        }
        if folded.width() < shortest.width() {
            shortest = Cow::Owned(folded);
        }
        if shortest.width() <= max_width {
            break;
        }
    }
    shortest
}

/// Cuts the identifier before the first `<` of `name`, if that makes it fit `max_width`.
fn shorten_identifier(name: &str, max_width: usize) -> Option<String> {
    let excess_width = name.width().checked_sub(max_width).filter(|&width| width > 0)?;
    let (identifier, arguments) = name.split_at(name.find('<')?);
    let length =
        identifier.chars().count().checked_sub(excess_width + 1).filter(|&length| length >= MIN_IDENTIFIER_LENGTH)?;
    Some(format!("{}…{arguments}", identifier.chars().take(length).collect::<String>()))
}

/// Splits `name` at its outermost brackets. The rest of a name with an unclosed bracket is text.
fn split_tokens(name: &str) -> Vec<Token<'_>> {
    let (bytes, mut tokens) = (name.as_bytes(), Vec::new());
    let (mut start, mut depth, mut index) = (0, 0usize, 0);
    while index < bytes.len() {
        let operator_length = measure_operator(&bytes[index..]);
        match bytes[index] {
            _ if operator_length > 0 => index += operator_length - 1,
            b'<' | b'(' | b'{' | b'[' => {
                if depth == 0 {
                    tokens.extend((start < index).then(|| Token::Text(&name[start..index])));
                    start = index;
                }
                depth += 1;
            }
            b'>' | b')' | b'}' | b']' if depth > 0 => {
                depth -= 1;
                if depth == 0 {
                    tokens.push(Token::Group(bytes[start], &name[start + 1..index]));
                    start = index + 1;
                }
            }
            _ => {}
        }
        index += 1;
    }
    tokens.extend((start < name.len()).then(|| Token::Text(&name[start..])));
    tokens
}

/// The length of the operator at the start of `text` if it contains a bracket, and otherwise 0.
fn measure_operator(text: &[u8]) -> usize {
    let Some(symbol) = text.strip_prefix(b"operator") else { return if text.starts_with(b"->") { 2 } else { 0 } };
    let operator = ["()", "<=>", "<<", ">>", "<", ">"].iter().find(|operator| symbol.starts_with(operator.as_bytes()));
    operator.map_or(0, |operator| "operator".len() + operator.len())
}

/// Rewrites `<Type as Trait>::method` to `Type::method`. If only the trait is the user's, it replaces the type.
fn remove_trait(name: &str) -> String {
    let tokens = split_tokens(name);
    let [Token::Group(b'<', inner), Token::Text(_), ..] = tokens[..] else { return name.into() };
    let owner = match inner.rsplit_once(" as ") {
        Some((owner, implemented)) if is_standard_name(owner) && !is_standard_name(implemented) => implemented,
        Some((owner, _)) => owner,
        None => inner,
    };
    format!("{owner}{}", &name[inner.len() + 2..])
}

/// Joins `tokens`, with no parameters and at most `argument_count` of the user's paths in each template argument list.
fn fold_groups(tokens: &[Token], argument_count: usize) -> String {
    let (mut folded, mut printed_paths) = (String::new(), Vec::new());
    for &token in tokens {
        match token {
            Token::Text(text) => folded += text,
            Token::Group(b'{', inner) => folded += &format_closure(inner),
            Token::Group(b'(', inner) => folded += if inner.is_empty() { "()" } else { "(…)" },
            Token::Group(b'[', inner) => {
                folded += &format!("[{}]", if inner.len() <= MAX_KEPT_LENGTH { inner } else { "…" })
            }
            Token::Group(_, inner) if is_gcc_lambda(inner) => folded += "::{lambda}",
            Token::Group(_, inner) if inner.len() <= MAX_KEPT_LENGTH => folded += &format!("<{inner}>"),
            Token::Group(_, inner) => {
                let mut paths = Vec::new();
                collect_user_paths(inner, 0, &mut paths);
                paths.retain(|path| !printed_paths.contains(path));
                // A closure identifies the instance better than an element type does.
                paths.sort_by_key(|path| path.ends_with('}'));
                paths.drain(..paths.len().saturating_sub(argument_count));
                let arguments = paths.join(", ");
                folded += &format!("<{}{arguments}>", if arguments == inner { "" } else { "…" });
                printed_paths.extend(paths);
            }
        }
    }
    folded
}

/// GCC's debug information spells a closure type `scope::<lambda(int)>`.
fn is_gcc_lambda(inner: &str) -> bool {
    inner.starts_with("lambda(")
}

/// `lambda(int, int)#1` becomes `{lambda#1}`.
fn format_closure(inner: &str) -> String {
    let texts = split_tokens(inner).into_iter().map(|token| if let Token::Text(text) = token { text } else { "" });
    format!("{{{}}}", texts.collect::<String>())
}

/// Appends to `paths` the distinct non-standard paths in `arguments`, without their own arguments.
fn collect_user_paths(arguments: &str, depth: usize, paths: &mut Vec<String>) {
    let mut outer_text = String::new();
    for token in split_tokens(arguments) {
        let follows_identifier = outer_text.ends_with(|character: char| character.is_alphanumeric());
        match token {
            Token::Text(text) => outer_text += text,
            Token::Group(b'{', inner) => outer_text += &format_closure(inner),
            Token::Group(b'<', inner) if is_gcc_lambda(inner) => outer_text += "::{lambda}",
            Token::Group(b'(', _) if follows_identifier => {}
            Token::Group(_, inner) if depth < MAX_NESTING_DEPTH => collect_user_paths(inner, depth + 1, paths),
            Token::Group(..) => {}
        }
    }
    for path in outer_text.split([' ', ',', '&', '*', ';', '+', '=']) {
        let is_user_path = path.starts_with(|character: char| character.is_alphabetic() || character == '{')
            && !is_standard_name(path)
            && !BUILTIN_WORDS.split(' ').any(|word| word == path);
        if is_user_path && !paths.iter().any(|known| known == path) {
            paths.push(path.into());
        }
    }
}

/// Keeps the last `scope_count` components of `name`. Closures and their call operators do not count.
fn remove_leading_scopes(name: &str, scope_count: usize) -> String {
    let (mut starts, mut offset) = (vec![0], 0);
    for token in split_tokens(name) {
        match token {
            Token::Text(text) => {
                starts.extend(text.match_indices("::").map(|(index, _)| offset + index + 2));
                offset += text.len();
            }
            Token::Group(_, inner) => offset += inner.len() + 2,
        }
    }
    starts.retain(|&start| !name[start..].starts_with('{') && !name[start..].starts_with("operator()"));
    match starts.len().checked_sub(scope_count).map(|index| starts[index]) {
        Some(start) if start > 0 => format!("…{}", &name[start..]),
        _ => name.into(),
    }
}
