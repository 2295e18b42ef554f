//! The path from an object to the member at an offset, and its name.

use std::rc::Rc;

use super::types::{Shape, Type, TypeId, TypeTable};
use crate::recording::{DataNames, DataReference, FieldLayout};

const MAX_PATH_LENGTH: usize = 64;
const MAX_LAYOUT_FIELDS: usize = 256;
/// Prefixes of the standard containers that name their elements.
const CONTAINER_PREFIXES: [&str; 15] = [
    "Vec<",
    "VecDeque<",
    "HashMap<",
    "HashSet<",
    "BTreeMap<",
    "BTreeSet<",
    "vector<",
    "deque<",
    "list<",
    "map<",
    "set<",
    "multimap<",
    "unordered_map<",
    "unordered_set<",
    "basic_string<",
];

/// One of the nested objects that contain an address.
#[derive(Clone)]
pub struct Level {
    pub type_id: TypeId,
    pub definition: Rc<Type>,
    /// The offset of the address in this object.
    pub offset: u64,
    /// Its index among the members of the level before. `None` for the root and for an array element.
    pub member_index: Option<usize>,
}

/// What an address points to.
pub struct Target {
    /// Outermost first. Never empty.
    pub levels: Vec<Level>,
    /// The name of the root if it `is_variable`, and else of the pointer to it.
    pub label: Option<Rc<str>>,
    pub container: Option<TypeId>,
    pub is_variable: bool,
    /// False if the address is somewhere in the last level, at an unknown offset.
    pub is_exact: bool,
}

/// The objects that contain the byte at `offset` in `root`. They end before padding and overlapping members.
pub fn list_levels(types: &TypeTable, root: TypeId, offset: u64) -> Vec<Level> {
    let build_level =
        |type_id, offset, member_index| Level { type_id, definition: types.get(type_id).clone(), offset, member_index };
    let find_inner = |level: &Level| {
        if let Shape::Array(element) = level.definition.shape {
            return Some(build_level(element, level.offset.checked_rem(types.get(element).size)?, None));
        }
        let mut members = level.definition.get_members().iter().enumerate().filter(|(_, member)| {
            let member_type = types.get(member.type_id);
            level
                .offset
                .checked_sub(member.offset)
                .is_some_and(|offset| offset < member_type.size || member_type.is_flexible_array())
        });
        let (index, member) = members.next().filter(|_| members.next().is_none())?;
        Some(build_level(member.type_id, level.offset - member.offset, Some(index)))
    };
    std::iter::successors(Some(build_level(root, offset, None)), find_inner).take(MAX_PATH_LENGTH).collect()
}

/// The innermost standard container among `levels`.
pub fn find_container(levels: &[Level]) -> Option<TypeId> {
    let library_levels = levels.iter().rev().take_while(|level| !level.definition.is_user_structure());
    let mut containers = library_levels
        .filter(|level| CONTAINER_PREFIXES.iter().any(|prefix| level.definition.name.starts_with(prefix)));
    containers.next().map(|level| level.type_id)
}

/// The members from the first of `levels` to the last, as `.a[].b`.
fn format_path(levels: &[Level]) -> String {
    let mut path = String::new();
    for pair in levels.windows(2) {
        match pair[1].member_index.map(|index| &pair[0].definition.get_members()[index].name) {
            Some(Some(name)) => path.extend([".", name]),
            Some(None) => {}
            None => path += "[]",
        }
    }
    path.trim_end_matches("[]").into()
}

impl Target {
    pub fn get_leaf(&self) -> &Level {
        &self.levels[self.levels.len() - 1]
    }

    pub fn has_user_structure(&self) -> bool {
        self.levels.iter().any(|level| level.definition.is_user_structure())
    }

    /// `None` if nothing but a byte type is known.
    pub fn format_name(&self, types: &mut TypeTable) -> Option<String> {
        let first_structure = self.levels.iter().position(|level| level.definition.is_user_structure());
        let container = self.container.map(|container| format!("{}[]", types.get(container).name));
        let name = match (&self.label, first_structure) {
            (Some(label), _) if self.is_variable || first_structure.is_none() => {
                format!("{label}{}", format_path(&self.levels))
            }
            (_, Some(index)) => {
                container.unwrap_or_else(|| self.levels[index].definition.name.clone())
                    + &format_path(&self.levels[index..])
            }
            _ if container.is_some() => container?,
            _ => match &*self.levels[0].definition {
                Type { shape: Shape::Structure { .. }, name, .. } => name.clone(),
                Type { size: 2.., .. } if !self.is_variable => types.format_type(self.levels[0].type_id) + "[]",
                _ => return None,
            },
        };
        Some(name.trim_start_matches('.').to_owned()).filter(|name| !name.is_empty())
    }

    /// Describes an access of `size` bytes, and adds the layout of its structure to `names`.
    pub fn build_reference(&self, types: &mut TypeTable, size: u64, names: &mut DataNames) -> Option<DataReference> {
        let name = self.format_name(types)?.into();
        let variable = self.label.as_deref().filter(|label| !label.contains(['.', '['])).map(str::to_owned);
        let Some(index) = self.find_structure_index() else {
            let element = self.levels.iter().find(|level| !matches!(level.definition.shape, Shape::Array(_)));
            let type_id = self.container.or(element.map(|level| level.type_id)).filter(|&id| id != TypeId::VOID);
            let type_name = type_id.map(|id| types.format_type(id));
            return Some(DataReference { name, type_name, variable, ..DataReference::default() });
        };
        let Level { definition, offset, .. } = &self.levels[index];
        let array = self.levels[index..].iter().find(|level| matches!(level.definition.shape, Shape::Array(_)));
        let (start, size) = match array {
            _ if !self.is_exact => (0, definition.size),
            Some(array) => (offset - array.offset, array.definition.size),
            None => (*offset, size),
        };
        let range = start.min(definition.size)..start.saturating_add(size).min(definition.size);
        let reference = DataReference {
            name,
            type_name: Some(definition.name.clone()),
            field: format_path(&self.levels[index..]).strip_prefix('.').map(str::to_owned),
            variable,
            extent: Some((definition.size, range)),
        };
        names.layouts.entry(reference.build_layout_key()?).or_insert_with(|| list_fields(types, definition));
        Some(reference)
    }

    /// The structure whose layout matters: the innermost array element, or else the outermost structure.
    fn find_structure_index(&self) -> Option<usize> {
        let is_structure = |level: &Level| {
            level.definition.is_user_structure()
                && !level.definition.name.is_empty()
                && !level.definition.get_members().is_empty()
        };
        let element = self.levels.iter().rposition(|level| level.member_index.is_none() && is_structure(level));
        element.or_else(|| self.levels.iter().position(is_structure))
    }
}

fn list_fields(types: &mut TypeTable, structure: &Type) -> Vec<FieldLayout> {
    let members = structure.get_members().iter().take(MAX_LAYOUT_FIELDS);
    members
        .map(|member| FieldLayout {
            name: member.name.clone().unwrap_or_else(|| "(unnamed)".into()),
            type_name: types.format_type(member.type_id),
            offset: member.offset,
            size: types.get(member.type_id).size,
        })
        .collect()
}
