//! Matches function names against the pattern of a budget rule or of `--fn`.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;

use crate::recording::{Library, Recording, ResolvedFrame};
use crate::text::escape_unprintable;

/// What compilers append to a function's name: clone suffixes, Rust hashes, symbol versions and C++ qualifiers.
static SUFFIXES: LazyLock<Regex> = LazyLock::new(|| {
    let clone = r"\.(?:cold|isra|constprop|part|lto_priv|llvm|localalias|specialized|__uniq|clone|_omp_fn|[0-9]+)";
    let other = r" \[clone [^\]]*\]| \(\.[^)]*\)|::h[0-9a-f]{16}|@@?[A-Z][A-Z0-9_.]*| const| volatile| &&?";
    Regex::new(&format!("(?:{clone}|{other})+$")).unwrap()
});

/// An integer template argument, with its type as a cast or as a suffix.
static INTEGER_ARGUMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([<,] ?)(?:\([a-z ]+\))?(-?[0-9]+)u?l{0,2}\b").unwrap());

#[derive(Clone, Debug)]
pub struct NamePattern {
    text: String,
    /// `None` for a substring pattern.
    whole_name: Option<WholeName>,
}

#[derive(Clone, Debug)]
struct WholeName {
    /// The pattern's bytes without spaces. `None` is a wildcard.
    tokens: Vec<Option<u8>>,
    /// The index in `tokens` of the parameter list, which most recorded names lack.
    parameters_index: Option<usize>,
    /// An identifier that every matching name contains.
    required_identifier: String,
}

impl NamePattern {
    /// Matches a whole name, with or without its leading scopes, template arguments and parameters. `*` is a wildcard.
    pub fn from_whole_name(text: &str) -> NamePattern {
        let text = escape_unprintable(text.as_bytes()).into_owned();
        let normalized = normalize_name(strip_return_type(&text));
        let tokenize = |text: &str| -> Vec<Option<u8>> {
            let bytes = text.bytes().enumerate().filter(|&(_, byte)| byte != b' ');
            bytes.map(|(index, byte)| (byte != b'*' || text[..index].ends_with("operator")).then_some(byte)).collect()
        };
        let base = &normalized[..find_parameters(&normalized).unwrap_or(normalized.len())];
        let identifiers = base.split(|character: char| !character.is_alphanumeric() && character != '_');
        let whole_name = WholeName {
            tokens: tokenize(&normalized),
            parameters_index: (base.len() < normalized.len()).then(|| tokenize(base).len()),
            required_identifier: identifiers.max_by_key(|identifier| identifier.len()).unwrap_or_default().into(),
        };
        NamePattern { text, whole_name: Some(whole_name) }
    }

    pub fn from_substring(text: &str) -> NamePattern {
        NamePattern { text: escape_unprintable(text.as_bytes()).into_owned(), whole_name: None }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn matches_name(&self, name: &str) -> bool {
        let Some(whole_name) = &self.whole_name else { return name.contains(&self.text) };
        name.contains(&whole_name.required_identifier)
            && list_spellings(&normalize_name(name)).iter().any(|spelling| whole_name.matches_spelling(spelling))
    }

    /// Whether the function `name` of `library`, or one of its aliases, matches.
    pub fn matches_function(&self, library: &Library, name: &str) -> bool {
        self.matches_name(name) || library.get_aliases(name).iter().any(|alias| self.matches_name(alias))
    }

    pub fn matches_frame(&self, recording: &Recording, frame: &ResolvedFrame) -> bool {
        self.matches_function(&recording.libraries[frame.function_start.library as usize], frame.function)
    }

    /// Like `matches_function`, for a `name` whose library is not known.
    pub fn matches_in_any_library(&self, recording: &Recording, name: &str) -> bool {
        let mut aliases = recording.libraries.iter().flat_map(|library| library.get_aliases(name));
        self.matches_name(name) || aliases.any(|alias| self.matches_name(alias))
    }
}

/// Removes what demanglers write differently: Rust's `::` before `<`, and the types of integer template arguments.
fn normalize_name(name: &str) -> String {
    if !name.contains('<') {
        return name.into();
    }
    INTEGER_ARGUMENT.replace_all(name, "${1}${2}").replace("::<", "<")
}

/// Removes the return type that `nm -C` writes before a template instance, as in `void sum<int>(int)`.
fn strip_return_type(text: &str) -> &str {
    let Some(base) = find_parameters(text).map(|index| &text[..index]).filter(|base| base.ends_with('>')) else {
        return text;
    };
    let qualifier = &base[..base.find("operator").unwrap_or(base.len())];
    let groups = find_outer_groups(base);
    let start = iter_scope_starts(qualifier, &groups).filter(|&start| base[..start].ends_with(' ')).last();
    &text[start.unwrap_or(0)..]
}

impl WholeName {
    /// Searches the states (index in `tokens`, index in `name`), each at most once.
    fn matches_spelling(&self, name: &str) -> bool {
        let (bytes, groups) = (name.as_bytes(), find_outer_groups(name));
        let end = SUFFIXES.find(name).map_or(name.len(), |suffix| suffix.start());
        let optional_index = self.parameters_index.filter(|_| find_parameters(name).is_none());
        let mut pending: Vec<(usize, usize)> =
            iter_scope_starts(&name[..end], &groups).map(|start| (0, start)).collect();
        let mut visited = FxHashSet::default();
        while let Some((token_index, index)) = pending.pop() {
            if !visited.insert((token_index, index)) {
                continue;
            }
            if (token_index == self.tokens.len() || Some(token_index) == optional_index)
                && (index == end || index == name.len())
            {
                return true;
            }
            // A group is optional only after an identifier, so that a leading `<Type>` or a closure is never skipped.
            if let Ok(group_index) = groups.binary_search_by_key(&index, |group| group.start)
                && token_index > 0
                && bytes[index] != b'{'
            {
                pending.push((token_index, groups[group_index].end));
            }
            let (token, byte) = (self.tokens.get(token_index), bytes.get(index));
            if token == Some(&None) {
                pending.push((token_index + 1, index));
            }
            match (token, byte) {
                (Some(None), Some(_)) | (_, Some(b' ')) => pending.push((token_index, index + 1)),
                (Some(Some(expected)), Some(byte)) if expected == byte => pending.push((token_index + 1, index + 1)),
                _ => {}
            }
        }
        false
    }
}

/// `name`, and for Rust's `<Type as Trait>::method` also `Type::method` and `Trait::method`.
fn list_spellings(name: &str) -> Vec<Cow<'_, str>> {
    let mut spellings = vec![Cow::Borrowed(name)];
    if let Some(group) = find_outer_groups(name).first().filter(|_| name.starts_with('<')) {
        let owners = name[group.start + 1..group.end - 1].rsplitn(2, " as ");
        spellings.extend(owners.map(|owner| Cow::Owned(format!("{owner}{}", &name[group.end..]))));
    }
    spellings
}

/// The indices at which a match can start: 0, and after each scope or return type that is outside `groups`.
fn iter_scope_starts(name: &str, groups: &[Range<usize>]) -> impl Iterator<Item = usize> {
    let is_outside = |index: usize| {
        groups.get(groups.partition_point(|group| group.end <= index)).is_none_or(|group| group.start > index)
    };
    let separators = name.match_indices([':', '.', ' ', '/']).filter(move |&(index, _)| is_outside(index));
    std::iter::once(0).chain(separators.map(|(index, _)| index + 1))
}

/// The ranges of the outermost bracket pairs, in order. An unpaired bracket, as in `operator<`, is text.
fn find_outer_groups(name: &str) -> Vec<Range<usize>> {
    let (bytes, mut open_indices, mut groups) = (name.as_bytes(), Vec::new(), Vec::<Range<usize>>::new());
    for (index, &byte) in bytes.iter().enumerate() {
        if b"<([{".contains(&byte) {
            open_indices.push(index);
        } else if let Some(kind) = b">)]}".iter().position(|&closing| closing == byte)
            && !bytes[..=index].ends_with(b"->")
        {
            while byte != b'>' && open_indices.pop_if(|start| bytes[*start] == b'<').is_some() {}
            if let Some(start) = open_indices.pop_if(|start| bytes[*start] == b"<([{"[kind]) {
                groups.truncate(groups.partition_point(|inner| inner.start < start));
                groups.push(start..index + 1);
            }
        }
    }
    groups
}

/// The index of the parameter list that ends `name`.
fn find_parameters(name: &str) -> Option<usize> {
    let name = SUFFIXES.find(name).map_or(name, |suffix| &name[..suffix.start()]);
    let start = find_outer_groups(name).pop().filter(|_| name.ends_with(')'))?.start;
    (start > 0 && !name[..start].ends_with("operator")).then_some(start)
}

/// `name` without template arguments and parameters, which is equal for all instances of one template.
pub fn strip_template_arguments(name: &str) -> String {
    let name = name.replace("::<", "<");
    let spelling = list_spellings(&name).pop().unwrap_or_default();
    let (mut stripped, mut start) = (String::new(), 0);
    for group in find_outer_groups(&spelling).into_iter().filter(|group| !spelling[group.start..].starts_with('{')) {
        stripped += &spelling[start..group.start];
        start = group.end;
    }
    stripped + &spelling[start..]
}
