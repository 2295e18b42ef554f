//! The names of one function: with parameters if it is overloaded, and its aliases.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::{Binary, names};
use crate::recording::Library;

/// The maximum number of aliases of one function. A linker can fold thousands of functions into one.
const MAX_ALIASES: usize = 256;

impl Binary {
    /// Like `names::format_symbol`, but with parameters if they distinguish `symbol` from another in this binary.
    pub(super) fn format_distinct_name(&self, symbol: &[u8]) -> String {
        let name = names::format_symbol(symbol);
        let Some(stem) = names::extract_cpp_stem(symbol) else { return name };
        let stem_name = LazyCell::new(|| if stem == symbol { name.clone() } else { names::format_symbol(stem) });
        let is_overloaded = self.symbols().iter_adjacent_cpp_stems(stem).any(|other| {
            names::format_symbol(other) == *stem_name && names::format_signature(other) != names::format_signature(stem)
        });
        if is_overloaded { names::format_signature(symbol) } else { name }
    }

    /// Sets the aliases of the functions and call sites of `library`.
    pub fn annotate_aliases(&self, library: &mut Library) {
        let functions = library.functions.iter().map(|function| (function.start, &*function.name));
        let callers = library.call_sites.iter().map(|site| (site.function_start, &*site.function));
        let mut aliases = Vec::new();
        for (start, name) in functions.chain(callers).collect::<BTreeSet<_>>() {
            aliases.extend(self.list_aliases(start, name).into_iter().map(|alias| (name.to_owned(), alias)));
        }
        library.add_aliases(aliases);
    }

    /// The other names of the function `name` at `start`.
    fn list_aliases(&self, start: u64, name: &str) -> Vec<String> {
        let symbols = self.symbols();
        let preferred_symbol = symbols.find_name(start);
        let mut aliases = BTreeSet::new();
        for symbol in symbols.iter_names(start) {
            // glibc names each implementation of an indirect function `__NAME_VARIANT`.
            let is_implemented = |public_name: &&[u8]| {
                let variant = symbol.strip_prefix(b"__").and_then(|rest| rest.strip_prefix(*public_name));
                variant.is_some_and(|variant| variant.starts_with(b"_"))
            };
            aliases.extend(symbols.iter_indirect_names().filter(is_implemented));
            let is_internal = symbol.starts_with(b"__GI_") || symbol.ends_with(b".localalias");
            aliases.extend((!is_internal && Some(symbol) != preferred_symbol).then_some(symbol));
        }
        let aliases = aliases.into_iter().take(MAX_ALIASES).map(|alias| self.format_distinct_name(alias));
        aliases.filter(|alias| alias != name).collect()
    }
}
