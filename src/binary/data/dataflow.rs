//! Propagates abstract values through a function's registers and spill slots to a fixed point.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::control_flow::{Block, FunctionCode, Step};
use super::resolver::{Registers, Resolver, Site};
use super::value::{Base, Value};
use super::variables::{FunctionVariables, Variable};
use crate::isa::{ControlFlow, Expression, Isa, RegisterId};
use crate::recording::DataNames;

/// The analysis of a function is abandoned after this many visits per instruction and edge.
const MAX_MEAN_VISITS: usize = 40;
const MAX_SPILL_SLOTS: usize = 128;
/// An aligned stack pointer is at an unknown distance from the CFA, so its slots get a range of offsets of their own.
const REALIGNMENT_OFFSET: i64 = -1 << 32;

#[derive(Clone)]
struct State {
    registers: Registers,
    /// The 8-byte stack slots with known values, each with its offset from the CFA, sorted by that.
    slots: Vec<(i64, Value)>,
}

struct Analysis<'a, 'd> {
    resolver: &'a mut Resolver<'d>,
    code: &'a FunctionCode,
    /// The pointers that DWARF declares, at each step where their range or a block in it starts.
    declarations: Vec<Vec<(RegisterId, Value)>>,
    /// The values of `Base::Opaque` definitions, from declarations and typed stores later in the code.
    inferred_values: FxHashMap<u32, Value>,
}

/// The name of each access in `code` that has one.
pub fn name_accesses(resolver: &mut Resolver, code: &FunctionCode, function: FunctionVariables) -> DataNames {
    let mut names = DataNames::default();
    resolver.set_stack_variables(&function.variables);
    let declarations = list_declarations(resolver, code, &function.variables);
    let mut analysis = Analysis { resolver, code, declarations, inferred_values: FxHashMap::default() };
    let mut states = analysis.solve(function.is_fragment);
    let mut inferred_values = FxHashMap::default();
    analysis.visit_steps(&states, |analysis, index, state| analysis.infer_values(index, state, &mut inferred_values));
    if !inferred_values.is_empty() {
        analysis.inferred_values = inferred_values;
        states = analysis.solve(function.is_fragment);
    }
    analysis.visit_steps(&states, |analysis, index, state| {
        analysis.apply_declarations(index, &mut state.registers);
        let (step, resolver) = (&code.steps[index], &mut *analysis.resolver);
        let site = Site(step.address, &state.registers);
        let target = state.compute_address(step).and_then(|address| resolver.resolve_address(address, site));
        let size = step.decoded.access_size.into();
        let reference = target.and_then(|target| target.build_reference(&mut resolver.types, size, &mut names));
        names.references.extend(reference.map(|reference| (step.address, reference)));
    });
    names
}

fn list_declarations(
    resolver: &mut Resolver,
    code: &FunctionCode,
    variables: &[Variable],
) -> Vec<Vec<(RegisterId, Value)>> {
    let mut declarations = vec![Vec::new(); code.steps.len() + 1];
    for variable in variables {
        let Some(declaration) = resolver.convert_variable(variable) else { continue };
        let steps = code.find_step(variable.code_range.start)..code.find_step(variable.code_range.end);
        let later_blocks = &code.blocks[code.blocks.partition_point(|block| block.steps.start <= steps.start)..];
        let starts = [steps.start].into_iter().chain(later_blocks.iter().map(|block| block.steps.start));
        for index in starts.take_while(|index| steps.contains(index)) {
            if !declarations[index].contains(&declaration) {
                declarations[index].push(declaration);
            }
        }
    }
    declarations
}

impl Analysis<'_, '_> {
    /// The state at the start of each reachable block.
    fn solve(&mut self, is_fragment: bool) -> Vec<Option<State>> {
        let code = self.code;
        let mut registers: Registers =
            std::array::from_fn(|number| self.define_value(code.steps.len(), RegisterId(number as u8)));
        let entry_offset = if code.isa == Isa::X86_64 { -8 } else { 0 };
        registers[usize::from(code.isa.stack_pointer().0)] =
            Value::new(Base::Frame, if is_fragment { REALIGNMENT_OFFSET } else { entry_offset });
        let mut states = vec![None; code.blocks.len()];
        states.iter_mut().take(1).for_each(|state| *state = Some(State { registers, slots: Vec::new() }));
        let (mut pending, mut visit_count) = (BTreeSet::from([0]), 0);
        while let Some(index) = pending.pop_first()
            && let Some(mut state) = states.get(index).cloned().flatten()
        {
            let Block { steps, successors } = &code.blocks[index];
            visit_count += steps.len() + successors.len();
            if visit_count > MAX_MEAN_VISITS * code.steps.len() {
                return Vec::new();
            }
            steps.clone().for_each(|index| self.execute_step(index, &mut state));
            for &successor in successors {
                let has_changed = match &mut states[successor] {
                    Some(previous) => self.join_state(previous, &state, code.blocks[successor].steps.start),
                    unreached => unreached.replace(state.clone()).is_none(),
                };
                if has_changed {
                    pending.insert(successor);
                }
            }
        }
        states
    }

    /// Calls `visit` with the index of each reachable step and the state before it.
    fn visit_steps(&mut self, states: &[Option<State>], mut visit: impl FnMut(&mut Self, usize, &mut State)) {
        for (block, state) in self.code.blocks.iter().zip(states) {
            let Some(mut state) = state.clone() else { continue };
            for index in block.steps.clone() {
                visit(self, index, &mut state);
                self.execute_step(index, &mut state);
            }
        }
    }

    /// Joins `incoming` into `state`, the state before step `index`. Returns whether that changed it.
    fn join_state(&mut self, state: &mut State, incoming: &State, index: usize) -> bool {
        let (mut declared_incoming, mut has_changed) = (incoming.registers, false);
        let address = self.code.steps.get(index).map_or(0, |step| step.address);
        if state.registers != incoming.registers {
            let mut declared = state.registers;
            self.apply_declarations(index, &mut declared);
            self.apply_declarations(index, &mut declared_incoming);
            let site = Site(address, &declared_incoming);
            for (number, value) in state.registers.iter_mut().enumerate() {
                // An unchanged register keeps its opaque value, from which `infer_values` learns.
                if *value != incoming.registers[number] {
                    let joined = self.resolver.join_values(declared[number], declared_incoming[number], site);
                    has_changed |= std::mem::replace(value, joined) != joined;
                }
            }
        }
        state.slots.retain_mut(|(offset, value)| {
            let joined = match find_slot(&incoming.slots, *offset) {
                Some(other) if other == *value => return true,
                Some(other) => self.resolver.join_values(*value, other, Site(address, &declared_incoming)),
                None => Value::UNKNOWN,
            };
            has_changed |= std::mem::replace(value, joined) != joined;
            joined != Value::UNKNOWN
        });
        has_changed
    }

    fn apply_declarations(&mut self, index: usize, registers: &mut Registers) {
        let isa = self.code.isa;
        let frame_pointer = RegisterId(if isa == Isa::X86_64 { 5 } else { 29 });
        for &(register, declared) in &self.declarations[index] {
            let Some(&current) = registers.get(usize::from(register.0)) else { continue };
            if register != isa.stack_pointer() && (register, current.base) != (frame_pointer, Base::Frame) {
                let site = Site(self.code.steps[index].address, registers);
                registers[usize::from(register.0)] = self.resolver.refine_value(current, declared, site);
            }
        }
    }

    /// Types the opaque values that step `index` declares as pointers, or stores in a pointer.
    fn infer_values(&mut self, index: usize, state: &State, inferred_values: &mut FxHashMap<u32, Value>) {
        let step = &self.code.steps[index];
        let site = Site(step.address, &state.registers);
        let mut pointers = self.declarations[index].clone();
        if let Some(address) = state.compute_address(step).filter(|_| step.decoded.stores) {
            for (register, address) in list_transfers(step, address) {
                pointers.extend(self.resolver.load_pointer(address, site).map(|pointer| (register, pointer)));
            }
        }
        for (register, pointer) in pointers {
            let current = state.get(register);
            let (Base::Opaque(id), Base::Object(object)) = (current.base, pointer.base) else { continue };
            let size = self.resolver.types.get(object.type_id).size;
            if current.stride == 0 || size > 1 && current.stride.is_multiple_of(size) {
                let value = pointer.add_constant(current.offset.wrapping_neg());
                let previous = inferred_values.entry(id).or_insert(value);
                *previous = self.resolver.refine_value(*previous, value, site);
            }
        }
    }

    /// The value of unknown origin that step `index` writes to `register`.
    fn define_value(&self, index: usize, register: RegisterId) -> Value {
        let id = index as u32 * u32::from(RegisterId::VECTOR) + u32::from(register.0);
        self.inferred_values.get(&id).copied().unwrap_or(Value::new(Base::Opaque(id), 0))
    }

    fn execute_step(&mut self, index: usize, state: &mut State) {
        self.apply_declarations(index, &mut state.registers);
        let step @ Step { decoded, effects, .. } = &self.code.steps[index];
        let address = state.compute_address(step);
        let mut results = [None; 2];
        if let Some((register, expression)) = effects.assignment {
            results[0] = Some((register, self.evaluate_expression(index, register, expression, state)));
        } else if let Some(address) = address.filter(|_| decoded.loads) {
            for (result, (register, address)) in results.iter_mut().zip(list_transfers(step, address)) {
                *result = Some((register, self.load_value(index, register, address, state)));
            }
        }
        if let Some(address) =
            address.filter(|address| decoded.stores && (address.base, address.stride) == (Base::Frame, 0))
        {
            state.store_slots(step, address);
        }
        for register in decoded.writeback_registers.iter() {
            let increment = effects.writeback_offset.map_or(Value::UNKNOWN, |offset| Value::new(Base::Integer, offset));
            state.set(register, state.get(register).add_value(increment));
        }
        decoded.written_registers.iter().for_each(|register| state.set(register, Value::UNKNOWN));
        if matches!(decoded.control_flow, ControlFlow::Call(_) | ControlFlow::IndirectCall) {
            // Code reads another caller-saved register only if the compiler knows that the callee preserves it.
            let (result_registers, argument_register) = self.code.isa.get_call_registers();
            results[0] = step.returns_argument.then(|| (result_registers[0], state.get(argument_register)));
            result_registers.into_iter().for_each(|register| state.set(register, self.define_value(index, register)));
        }
        results.into_iter().flatten().for_each(|(register, value)| state.set(register, value));
    }

    fn load_value(&mut self, index: usize, register: RegisterId, address: Value, state: &State) -> Value {
        let site = Site(self.code.steps[index].address, &state.registers);
        let spilled =
            find_slot(&state.slots, address.offset).filter(|_| (address.base, address.stride) == (Base::Frame, 0));
        match (spilled, self.resolver.load_pointer(address, site)) {
            (Some(spilled), Some(declared)) => self.resolver.refine_value(spilled, declared, site),
            (Some(value), None) | (None, Some(value)) => value,
            (None, None) => self.define_value(index, register),
        }
    }

    fn evaluate_expression(
        &mut self,
        index: usize,
        destination: RegisterId,
        expression: Expression,
        state: &State,
    ) -> Value {
        let step = &self.code.steps[index];
        match expression {
            Expression::Sum { terms, constant, is_narrow } => {
                let convert =
                    |value: Value| if is_narrow || step.factor.is_some() { value.to_integer() } else { value };
                let values =
                    terms.into_iter().flatten().map(|(register, factor)| convert(state.get(register)).multiply(factor));
                let sum = values.fold(Value::new(Base::Integer, constant), Value::add_value);
                step.factor
                    .filter(|&factor| sum.stride > 0 && factor > sum.stride)
                    .map_or(sum, |stride| Value { stride, ..sum })
            }
            Expression::Product { factors, addend } => {
                let product = match factors.map(|register| state.get(register).to_integer()) {
                    [value, Value { offset, stride: 0, .. }] | [Value { offset, stride: 0, .. }, value] => {
                        value.multiply(offset)
                    }
                    [a, b] => Value::UNKNOWN.multiply(a.compute_divisor().wrapping_mul(b.compute_divisor())),
                };
                addend.map_or(product, |addend| state.get(addend).add_value(product))
            }
            Expression::AddUnknown(register) => state.get(register).add_value(Value::UNKNOWN),
            Expression::AddLoaded(register) => {
                let loaded =
                    state.compute_address(step).map(|address| self.load_value(index, destination, address, state));
                state.get(register).add_value(loaded.unwrap_or(Value::UNKNOWN))
            }
            Expression::StaticAddress(address) => Value::new(Base::Static, address as i64),
            Expression::Select([a, b]) => {
                self.resolver.join_values(state.get(a), state.get(b), Site(step.address, &state.registers))
            }
            Expression::Mask(..) if destination == self.code.isa.stack_pointer() => {
                Value::new(Base::Frame, REALIGNMENT_OFFSET)
            }
            Expression::Mask(_, mask) => Value::UNKNOWN.multiply(1 << mask.trailing_zeros().min(32)),
        }
    }
}

impl State {
    fn get(&self, register: RegisterId) -> Value {
        self.registers.get(usize::from(register.0)).copied().unwrap_or(Value::UNKNOWN)
    }

    fn set(&mut self, register: RegisterId, value: Value) {
        if let Some(slot) = self.registers.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    fn compute_address(&self, step: &Step) -> Option<Value> {
        let address = step.decoded.address.filter(|_| !step.effects.is_thread_local)?;
        let index = address.index.map(|index| self.get(index).multiply(address.scale.into()));
        let base = address.base.map(|base| self.get(base));
        let sum = base.into_iter().chain(index).reduce(Value::add_value);
        Some(sum.unwrap_or(Value::new(Base::Static, 0)).add_constant(address.offset))
    }

    /// Applies the store `step` at the stack `address`.
    fn store_slots(&mut self, step: &Step, address: Value) {
        let overlapped =
            address.offset.saturating_sub(7)..address.offset.saturating_add(step.decoded.access_size.into());
        self.slots.retain(|(offset, _)| !overlapped.contains(offset));
        for (register, address) in list_transfers(step, address) {
            if self.get(register) != Value::UNKNOWN && self.slots.len() < MAX_SPILL_SLOTS {
                let index = self.slots.partition_point(|&(offset, _)| offset < address.offset);
                let replaced_count = usize::from(find_slot(&self.slots, address.offset).is_some());
                self.slots.splice(index..index + replaced_count, [(address.offset, self.get(register))]);
            }
        }
    }
}

fn find_slot(slots: &[(i64, Value)], offset: i64) -> Option<Value> {
    Some(slots[slots.binary_search_by_key(&offset, |&(offset, _)| offset).ok()?].1)
}

/// The registers that `step` copies from or to memory at `address`, each with its own address.
fn list_transfers(step: &Step, address: Value) -> impl Iterator<Item = (RegisterId, Value)> {
    let registers = step.effects.transferred_registers.into_iter().zip([0, 8]);
    registers.filter_map(move |(register, offset)| Some((register?, address.add_constant(offset))))
}
