//! The other names of a function: symbol aliases, and functions that the linker folded into it.

use super::Library;

impl Library {
    /// The aliases of the function `name`, shortest first.
    pub fn get_aliases(&self, name: &str) -> &[String] {
        self.aliases.get(name).map_or(&[], Vec::as_slice)
    }

    /// Adds pairs of a function name and an alias. The result is independent of their order.
    pub fn add_aliases(&mut self, pairs: impl IntoIterator<Item = (String, String)>) {
        pairs.into_iter().for_each(|(name, alias)| self.aliases.entry(name).or_default().push(alias));
        for aliases in self.aliases.values_mut() {
            aliases.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
            aliases.dedup();
        }
    }

    /// Each function name with each of its aliases.
    pub fn iter_aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.aliases.iter().flat_map(|(name, aliases)| aliases.iter().map(move |alias| (&**name, &**alias)))
    }
}
