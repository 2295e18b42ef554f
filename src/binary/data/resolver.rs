//! Resolves abstract addresses to variables and members, and decides between conflicting types.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::globals::Globals;
use super::naming::{Target, find_container, list_levels};
use super::types::{Shape, TypeId, TypeTable};
use super::value::{Base, Object, Value};
use super::variables::{Location, Variable};
use crate::binary::names::format_symbol;
use crate::isa::RegisterId;
use crate::text::sanitize_symbol;

/// `Resolver::stack_variables` has one list for this many bytes of code.
const BUCKET_SIZE: u64 = 256;
/// An indexed access this close before another variable may be to that one, as in `a[i - 1]`.
const NEGATIVE_INDEX_BYTES: u64 = 32;

pub type Registers = [Value; RegisterId::VECTOR as usize];

/// An instruction's address, and the registers before it.
#[derive(Clone, Copy)]
pub struct Site<'r>(pub u64, pub &'r Registers);

pub struct Resolver<'d> {
    pub types: TypeTable<'d>,
    globals: Globals<'d>,
    /// The name and type of each global, by address.
    global_declarations: FxHashMap<u64, (Rc<str>, TypeId)>,
    /// Those of the current function, by bucket of their code range.
    stack_variables: FxHashMap<u64, Vec<Variable>>,
    labels: Vec<Rc<str>>,
    label_indexes: FxHashMap<Rc<str>, u32>,
}

impl<'d> Resolver<'d> {
    pub fn new(types: TypeTable<'d>, globals: Globals<'d>) -> Resolver<'d> {
        Resolver {
            types,
            globals,
            global_declarations: FxHashMap::default(),
            stack_variables: FxHashMap::default(),
            labels: Vec::new(),
            label_indexes: FxHashMap::default(),
        }
    }

    pub fn set_stack_variables(&mut self, variables: &[Variable]) {
        self.stack_variables.clear();
        for variable in variables.iter().filter(|variable| matches!(variable.location, Location::Memory(..))) {
            for bucket in variable.code_range.start / BUCKET_SIZE..=variable.code_range.end / BUCKET_SIZE {
                self.stack_variables.entry(bucket).or_default().push(variable.clone());
            }
        }
    }

    /// The register in which `variable` declares a pointer, and its value.
    pub fn convert_variable(&mut self, variable: &Variable) -> Option<(RegisterId, Value)> {
        let (register, offset) = match variable.location {
            Location::Register(register, offset) | Location::Memory(Some(register), offset) => (register, offset),
            Location::Memory(None, _) => return None,
        };
        let type_id = self.types.load_type(Some(variable.type_offset));
        let value = if matches!(variable.location, Location::Register(..)) {
            let levels = list_levels(&self.types, type_id, variable.piece.as_ref().map_or(0, |piece| piece.start));
            self.follow_pointer(&Target {
                levels,
                label: format_name(variable),
                container: None,
                is_variable: true,
                is_exact: true,
            })?
        } else if variable.piece.is_none() && !self.types.get(type_id).get_members().is_empty() {
            let label = format_name(variable).map(|name| self.intern_label(&name));
            Value::new(Base::Object(Object { type_id, label, container: None }), 0)
        } else {
            return None;
        };
        Some((register, value.add_constant(offset.wrapping_neg())))
    }

    pub fn resolve_address(&mut self, address: Value, site: Site) -> Option<Target> {
        let (label, type_id, offset) = match address.base {
            Base::Object(object) => return self.resolve_object(object, address),
            Base::Frame => self.find_stack_variable(address.offset, site)?,
            Base::Static => self.find_global(address)?,
            Base::Integer if self.globals.has_absolute_addresses => self.find_global(address)?,
            _ => return None,
        };
        let levels = list_levels(&self.types, type_id, offset);
        let mut target = Target { levels, label, container: None, is_variable: true, is_exact: true };
        let is_in_array = address.stride == 0 || type_id == TypeId::VOID || apply_stride(&mut target, address.stride);
        is_in_array.then_some(target)
    }

    fn resolve_object(&mut self, object: Object, address: Value) -> Option<Target> {
        let root = self.types.get(object.type_id);
        let is_flexible =
            root.get_members().last().is_some_and(|member| self.types.get(member.type_id).is_flexible_array());
        let size = i64::try_from(root.size.max(1)).ok()?;
        let offset = if is_flexible && address.offset >= 0 { address.offset } else { address.offset.rem_euclid(size) };
        // This is a downcast, or data after a header.
        let is_outside = offset != address.offset && address.stride == 0 && !root.get_members().is_empty();
        if is_outside && object.container.is_none() {
            return None;
        }
        let mut target = Target {
            levels: list_levels(&self.types, object.type_id, offset as u64),
            label: object.label.map(|index| self.labels[index as usize].clone()),
            container: object.container,
            is_variable: false,
            is_exact: true,
        };
        if is_outside || !address.stride.is_multiple_of(size as u64) && !apply_stride(&mut target, address.stride) {
            target.is_exact = target.levels.len() == 1;
            target.levels.truncate(1);
        }
        Some(target)
    }

    fn find_global(&mut self, address: Value) -> Option<(Option<Rc<str>>, TypeId, u64)> {
        let position = address.offset as u64;
        let (range, symbol) = self.globals.find_symbol(position)?.clone();
        let offset = position - range.start;
        let is_near_end = range.end - position <= NEGATIVE_INDEX_BYTES && offset > range.end - position;
        if address.stride > 0
            && is_near_end
            && self.globals.find_symbol(position.checked_add(NEGATIVE_INDEX_BYTES)?).is_some()
        {
            return None;
        }
        let types = &mut self.types;
        let (name, type_id) = self.global_declarations.entry(range.start).or_insert_with(|| {
            let die = types.debug_info.find_global(range.start);
            let type_offset =
                die.and_then(|die| types.debug_info.find_inherited(&die, |die| die.read_reference(gimli::DW_AT_type)));
            // GCC appends a number to a function's static variable.
            let name = format_symbol(
                symbol.split(|&byte| byte == b'.').next().filter(|name| !name.is_empty()).unwrap_or(symbol),
            );
            (name.into(), types.load_type(type_offset))
        });
        Some((Some(name.clone()), *type_id, offset))
    }

    /// Prefers the largest variable, since DWARF can locate a copy of one element in its array.
    fn find_stack_variable(
        &mut self,
        frame_offset: i64,
        Site(address, registers): Site,
    ) -> Option<(Option<Rc<str>>, TypeId, u64)> {
        let variables = self.stack_variables.get(&(address / BUCKET_SIZE))?.iter().rev();
        let candidates = variables.filter(|variable| variable.code_range.contains(&address)).filter_map(|variable| {
            let Location::Memory(register, offset) = variable.location else { return None };
            let base = register.map_or(Value::new(Base::Frame, 0), |register| registers[usize::from(register.0)]);
            let offset = u64::try_from(frame_offset.wrapping_sub(base.offset).wrapping_sub(offset)).ok()?;
            let type_id = (base.base == Base::Frame && base.stride == 0)
                .then(|| self.types.load_type(Some(variable.type_offset)))?;
            let piece = variable.piece.clone().unwrap_or(0..self.types.get(type_id).size);
            let size = piece.end - piece.start;
            (offset < size).then(|| ((size, variable.name.is_some()), variable, type_id, piece.start + offset))
        });
        let (_, variable, type_id, offset) = candidates.max_by_key(|candidate| candidate.0)?;
        Some((format_name(variable), type_id, offset))
    }

    /// The pointer that is stored at `address`, if its type is known.
    pub fn load_pointer(&mut self, address: Value, site: Site) -> Option<Value> {
        let is_slot = (address.base, address.stride) == (Base::Static, 0);
        if let Some(target) = self.globals.find_got_target(address.offset as u64).filter(|_| is_slot) {
            return Some(Value::new(Base::Static, target as i64));
        }
        let target = self.resolve_address(address, site)?;
        self.follow_pointer(&target)
    }

    fn follow_pointer(&mut self, target: &Target) -> Option<Value> {
        let leaf = target.get_leaf();
        let (Shape::Pointer(pointee), 0, true) = (&leaf.definition.shape, leaf.offset, target.is_exact) else {
            return None;
        };
        let erased_element = target.levels.iter().find_map(|level| match level.definition.shape {
            Shape::Structure { erased_element, .. } => erased_element,
            _ => None,
        });
        let type_id = self.types.load_type(erased_element.or(*pointee));
        let (container, has_structure) = (find_container(&target.levels), target.has_user_structure());
        // A link between the nodes of a container stays in that container.
        let is_link = container.is_none()
            && !has_structure
            && !target.is_variable
            && (target.container.is_some() || target.levels.len() > 1)
            && !self.types.get(type_id).is_user_structure();
        let name = (has_structure || target.label.is_some()).then(|| target.format_name(&mut self.types)).flatten();
        let is_element = target.container.is_some()
            || target.levels.iter().any(|level| matches!(level.definition.shape, Shape::Array(_)));
        // The brackets distinguish the pointee from the field or the element that points to it.
        let label = name.map(|name| if !is_link && (is_element || name.contains('.')) { name + "[]" } else { name });
        let label = label.map(|label| self.intern_label(&label));
        Some(Value::new(
            Base::Object(Object { type_id, label, container: if is_link { target.container } else { container } }),
            0,
        ))
    }

    /// Like `Value::join`, but forgets the member or the variable if `a` and `b` point to different ones.
    pub fn join_values(&mut self, a: Value, b: Value, site: Site) -> Value {
        let joined = a.join(b);
        if a.offset == b.offset
            || joined.stride == 0
            || joined == a && a.stride == 1
            || a == Value::ZERO
            || b == Value::ZERO
        {
            return joined;
        }
        let [first, second] = [a.offset, b.offset].map(|offset| {
            let target = self.resolve_address(Value { offset, ..joined }, site)?;
            Some((target.label, target.levels.iter().map(|level| level.member_index).collect::<Vec<_>>()))
        });
        match joined.base {
            _ if first == second && (first.is_some() || joined.base != Base::Frame) => joined,
            Base::Object(_) => Value { stride: 1, ..joined },
            _ => Value::UNKNOWN,
        }
    }

    /// Combines the `current` value of a register with the value that DWARF has `declared` for it. The current one stays
    /// if it tells more, as a pointer to a field does when an inlined function declares only the field's type.
    pub fn refine_value(&mut self, current: Value, declared: Value, site: Site) -> Value {
        let Base::Object(mut object) = declared.base else { return current };
        let address = current.add_constant(declared.offset.wrapping_neg());
        let Some(target) = self.resolve_address(address, site) else { return declared };
        let declared_type = self.types.get(object.type_id);
        let is_contained =
            target.is_exact && target.levels.iter().any(|level| level.type_id == object.type_id && level.offset == 0);
        let is_larger = !target.is_variable && declared_type.size > target.levels[0].definition.size;
        let is_replaced = !is_contained && (declared_type.is_user_structure() || is_larger);
        let Base::Object(previous) = current.base else {
            return if is_replaced || target.label.is_none() && !target.has_user_structure() {
                declared
            } else {
                current
            };
        };
        if !is_replaced {
            let is_same = previous.type_id == object.type_id || !target.has_user_structure();
            let Object { label, container, .. } = if is_same { object } else { previous };
            let object =
                Object { label: previous.label.or(label), container: previous.container.or(container), ..previous };
            return Value { base: Base::Object(object), ..current };
        }
        if previous.type_id == object.type_id || !target.has_user_structure() {
            (object.label, object.container) =
                (previous.label.or(object.label), previous.container.or(object.container));
        }
        Value { base: Base::Object(object), ..declared }
    }

    fn intern_label(&mut self, label: &str) -> u32 {
        *self.label_indexes.entry(label.into()).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() as u32 - 1
        })
    }
}

fn format_name(variable: &Variable) -> Option<Rc<str>> {
    variable.name.map(|name| sanitize_symbol(name).into())
}

/// Ends `target` at an array element if `stride` is not a whole number of elements. False if `target` is in no array.
fn apply_stride(target: &mut Target, stride: u64) -> bool {
    let elements = || (1..target.levels.len()).filter(|&index| target.levels[index].member_index.is_none());
    let Some(innermost) = elements().next_back() else { return false };
    if !elements().any(|index| stride.is_multiple_of(target.levels[index].definition.size)) {
        target.is_exact = innermost + 1 == target.levels.len();
        target.levels.truncate(innermost + 1);
    }
    true
}
