//! Types, read from DWARF on demand, without typedefs and qualifiers.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::debug_info::{DebugInfo, Die};
use crate::text::sanitize_symbol;

const MAX_TYPE_DEPTH: usize = 48;
const MAX_MEMBER_COUNT: usize = 1024;
const MAX_NAME_LENGTH: usize = 120;
/// Template arguments that are nearly always the default.
const DEFAULT_ARGUMENTS: [&str; 8] = [
    ", allocator<",
    ", char_traits<",
    ", default_delete<",
    ", equal_to<",
    ", hash<",
    ", less<",
    ", Global",
    ", RandomState",
];
/// Prefixes of the types that a language defines outside any namespace: Rust's slices, tuples and boxes, and C's.
const BUILTIN_PREFIXES: [&str; 5] = ["&", "*", "(", "alloc::", "__"];

/// An index into a `TypeTable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeId(u32);

impl TypeId {
    /// `void`, and any type that cannot be read.
    pub const VOID: TypeId = TypeId(0);
}

#[derive(Clone, Default)]
pub struct Type {
    /// Without scopes. Empty for an anonymous type.
    pub name: String,
    pub size: u64,
    pub shape: Shape,
}

#[derive(Clone, Default)]
pub enum Shape {
    #[default]
    Scalar,
    /// The DIE of the pointee, which is read lazily because types can be recursive.
    Pointer(Option<usize>),
    Array(TypeId),
    Structure {
        /// Sorted by offset, with those of base classes and of enum variants.
        members: Vec<Member>,
        is_library: bool,
        /// The DIE of the element type of Rust's `RawVec`, which stores a byte pointer.
        erased_element: Option<usize>,
    },
}

#[derive(Clone)]
pub struct Member {
    /// `None` if it is anonymous, or internal to the standard library.
    pub name: Option<String>,
    pub offset: u64,
    pub type_id: TypeId,
}

impl Type {
    pub fn get_members(&self) -> &[Member] {
        if let Shape::Structure { members, .. } = &self.shape { members } else { &[] }
    }

    pub fn is_user_structure(&self) -> bool {
        matches!(self.shape, Shape::Structure { is_library: false, .. })
    }

    /// Whether it is an array without a length, which extends beyond its structure.
    pub fn is_flexible_array(&self) -> bool {
        self.size == 0 && matches!(self.shape, Shape::Array(_))
    }
}

pub struct TypeTable<'d> {
    pub debug_info: DebugInfo<'d>,
    types: Vec<Rc<Type>>,
    ids_by_offset: FxHashMap<usize, TypeId>,
    depth: usize,
}

impl<'d> TypeTable<'d> {
    pub fn new(debug_info: DebugInfo<'d>) -> TypeTable<'d> {
        TypeTable { debug_info, types: vec![Rc::default()], ids_by_offset: FxHashMap::default(), depth: 0 }
    }

    pub fn get(&self, id: TypeId) -> &Rc<Type> {
        &self.types[id.0 as usize]
    }

    /// The type whose DIE is at `offset`.
    pub fn load_type(&mut self, offset: Option<usize>) -> TypeId {
        let Some(offset) = offset.filter(|_| self.depth < MAX_TYPE_DEPTH) else { return TypeId::VOID };
        if let Some(&id) = self.ids_by_offset.get(&offset) {
            return id;
        }
        // The placeholder ends a cycle, which only corrupt DWARF has.
        self.ids_by_offset.insert(offset, TypeId::VOID);
        self.depth += 1;
        let id = self.debug_info.read_die(offset).map_or(TypeId::VOID, |die| self.read_type(&die));
        self.depth -= 1;
        self.ids_by_offset.insert(offset, id);
        id
    }

    /// The name of `id`, which is built for a pointer or an array.
    pub fn format_type(&mut self, mut id: TypeId) -> String {
        let mut suffix = String::new();
        for _ in 0..MAX_TYPE_DEPTH {
            let current = self.get(id).clone();
            id = match current.shape {
                Shape::Pointer(pointee) if current.name.is_empty() => {
                    suffix.insert(0, '*');
                    self.load_type(pointee)
                }
                Shape::Array(element) => {
                    let count = current.size.checked_div(self.get(element).size).filter(|&count| count > 0);
                    suffix.insert_str(0, &count.map_or("[]".into(), |count| format!("[{count}]")));
                    element
                }
                _ if id == TypeId::VOID => return format!("void{suffix}"),
                _ if current.name.is_empty() => break,
                _ => return format!("{}{suffix}", current.name),
            };
        }
        format!("(anonymous){suffix}")
    }

    fn read_type(&mut self, die: &Die<'d>) -> TypeId {
        let full_name = sanitize_symbol(die.read_name().unwrap_or_default());
        let (name, inner) = (shorten_name(&full_name), die.read_reference(gimli::DW_AT_type));
        let size = die.read_number(gimli::DW_AT_byte_size).unwrap_or(0);
        let (size, shape) = match die.entry.tag() {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => {
                let id = self.load_type(inner);
                if self.get(id).name.is_empty() && !self.get(id).get_members().is_empty() {
                    Rc::make_mut(&mut self.types[id.0 as usize]).name = name;
                }
                return id;
            }
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                (8, Shape::Pointer(inner))
            }
            gimli::DW_TAG_array_type => {
                let element = self.load_type(inner);
                let mut size = self.get(element).size;
                die.visit_descendants(|subrange| {
                    let count = subrange.read_number(gimli::DW_AT_upper_bound).map(|bound| bound.wrapping_add(1));
                    size = size.saturating_mul(count.or(subrange.read_number(gimli::DW_AT_count)).unwrap_or(0));
                });
                (size, Shape::Array(element))
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                (size, self.read_structure(die, &full_name))
            }
            _ => (size, Shape::Scalar),
        };
        self.types.push(Rc::new(Type { name, size, shape }));
        TypeId(self.types.len() as u32 - 1)
    }

    fn read_structure(&mut self, die: &Die<'d>, name: &str) -> Shape {
        let is_library =
            self.debug_info.is_library(die) || BUILTIN_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let (mut members, mut erased_element, mut is_in_variant_part) = (Vec::new(), None, false);
        die.visit_descendants(|child| {
            let (depth, tag) = (child.entry.depth(), child.entry.tag());
            is_in_variant_part = if depth == 1 { tag == gimli::DW_TAG_variant_part } else { is_in_variant_part };
            let is_variant = is_in_variant_part && depth == 3;
            if depth == 1 && tag == gimli::DW_TAG_template_type_parameter && is_library && name.starts_with("RawVec<") {
                erased_element = erased_element.or(child.read_reference(gimli::DW_AT_type));
            } else if (depth == 1 || is_variant)
                && matches!(tag, gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
                && !child.entry.has_attr(gimli::DW_AT_declaration)
                && members.len() < MAX_MEMBER_COUNT
            {
                self.append_member(child, is_variant || tag == gimli::DW_TAG_inheritance, &mut members);
            }
        });
        if is_library {
            members.iter_mut().for_each(|member| member.name = None);
        }
        members.sort_by_key(|member| member.offset);
        Shape::Structure { members, is_library, erased_element }
    }

    /// Appends the member `die`, or with `is_flattened` the members of its type. Empty members are omitted.
    fn append_member(&mut self, die: &Die<'d>, is_flattened: bool, members: &mut Vec<Member>) {
        let offset = match die.entry.attr(gimli::DW_AT_data_member_location) {
            Some(location) => location.udata_value(),
            None => Some(die.read_number(gimli::DW_AT_data_bit_offset).unwrap_or(0) / 8),
        };
        // A virtual base class has no constant offset.
        let Some(offset) = offset else { return };
        let type_id = self.load_type(die.read_reference(gimli::DW_AT_type));
        let member_type = self.get(type_id);
        if is_flattened {
            let shift = |member: &Member| Member { offset: member.offset.saturating_add(offset), ..member.clone() };
            members.extend(member_type.get_members().iter().map(shift));
        } else if !matches!(&member_type.shape, Shape::Structure { members, .. } if members.is_empty() && member_type.size <= 1)
        {
            // Compilers add these prefixes to the fields of tuple structs and to captured variables.
            let convert_name =
                |name| sanitize_symbol(name).trim_start_matches("_ref__").trim_start_matches("__").into();
            members.push(Member { name: die.read_name().map(convert_name), offset, type_id });
        }
    }
}

/// Removes the scopes and default template arguments of a type's `name`. A closure's generated name becomes empty.
fn shorten_name(name: &str) -> String {
    if name.starts_with(['{', '.', '<']) {
        return String::new();
    }
    let mut short_name = String::new();
    for part in name.split_inclusive("::") {
        let is_scope = part.ends_with("::");
        let is_identifier = |character: char| character.is_alphanumeric() || character == '_';
        short_name += if is_scope { part[..part.len() - 2].trim_end_matches(is_identifier) } else { part };
    }
    for argument in DEFAULT_ARGUMENTS {
        while let Some(start) = short_name.find(argument) {
            let mut depth = 0;
            let is_end = |character| {
                depth += i32::from(character == '<') - i32::from(character == '>');
                depth < 0 || depth == 0 && character == ','
            };
            let end = short_name[start + 1..].find(is_end).map_or(short_name.len(), |length| start + 1 + length);
            short_name.replace_range(start..end, "");
        }
    }
    short_name = short_name.replace(" >", ">");
    short_name.truncate(short_name.floor_char_boundary(MAX_NAME_LENGTH));
    short_name
}

#[cfg(test)]
mod tests {
    #[test]
    fn type_names_lose_scopes_and_default_arguments() {
        for (name, expected) in [
            ("Vec<sim::model::Particle, alloc::alloc::Global>", "Vec<Particle>"),
            ("map<int, a::B, std::less<int>, std::allocator<std::pair<int const, a::B> > >", "map<int, B>"),
            ("&mut [core::option::Option<u8>]", "&mut [Option<u8>]"),
            ("{closure_env#0}", ""),
        ] {
            assert_eq!(super::shorten_name(name), expected);
        }
    }
}
