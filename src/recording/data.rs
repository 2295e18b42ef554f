//! The names of the data that instructions access. They come from debug information and symbols, never from the run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The data names of one library.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataNames {
    /// By the address of the instruction.
    pub references: BTreeMap<u64, DataReference>,
    /// The fields of each structure in `references`, by its name and size, sorted by offset.
    pub layouts: BTreeMap<(String, u64), Vec<FieldLayout>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataReference {
    /// `order.next`, `Vec<Particle>[].mass` or `histogram`.
    pub name: Arc<str>,
    /// The structure that holds `field`, or else the type of the data. `None` for a symbol without debug information.
    pub type_name: Option<String>,
    /// The path from `type_name` to the accessed member.
    pub field: Option<String>,
    /// The variable that holds the data or points to it.
    pub variable: Option<String>,
    /// The size of the structure `type_name`, and the accessed bytes of it. An indexed array counts as a whole.
    pub extent: Option<(u64, Range<u64>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldLayout {
    pub name: String,
    pub type_name: String,
    pub offset: u64,
    pub size: u64,
}

impl DataReference {
    pub fn has_same_structure(&self, other: &DataReference) -> bool {
        let get_size = |reference: &DataReference| reference.extent.as_ref().map(|(size, _)| *size);
        self.type_name == other.type_name && get_size(self) == get_size(other)
    }

    /// The key in `DataNames::layouts`.
    pub fn build_layout_key(&self) -> Option<(String, u64)> {
        Some((self.type_name.clone()?, self.extent.as_ref()?.0))
    }
}

impl DataNames {
    /// Adds other names of the same build.
    pub fn merge_names(&mut self, other: DataNames) {
        self.references.extend(other.references);
        self.layouts.extend(other.layouts);
    }
}
