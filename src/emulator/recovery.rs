//! Recovers a vector register that the snapshot lacks, by executing its only reaching definition again.
//!
//! An input of that definition keeps its current value if no path from the definition modifies it, and is otherwise
//! recovered in the same way. This covers constants, broadcasts and loads that a compiler has hoisted out of a loop.

use super::code_cache::CodeView;
use super::control_flow::ControlFlowGraph;
use super::dataflow::LocationSet;
use super::host::{self, RegisterFile};
use super::instruction::{DataAccess, InstructionClass};
use super::memory::{MemoryView, StepContext};

/// The longest chain of definitions.
const MAX_DEPTH: usize = 4;
/// The instructions that the searches for one register may visit.
const MAX_VISITS: usize = 600;

#[derive(Clone, Copy)]
enum Register {
    General(usize),
    Vector(usize),
}

impl Register {
    fn to_locations(self) -> LocationSet {
        match self {
            Register::General(number) => host::get_general_locations(number),
            Register::Vector(number) => LocationSet::from_vector(number),
        }
    }

    fn list_members(set: LocationSet) -> impl Iterator<Item = Register> {
        let general =
            (0..host::GENERAL_COUNT).map(Register::General).filter(move |it| it.to_locations().intersects(set));
        general.chain(set.iter_vectors().map(Register::Vector))
    }
}

/// What may have executed between a definition and the current instruction.
#[derive(Clone, Default)]
struct PathEffects {
    writes: LocationSet,
    stores: Vec<DataAccess>,
}

struct Recovery<'a, 'code, 'memory> {
    current: &'a RegisterFile,
    graph: &'a ControlFlowGraph,
    code: &'a mut CodeView<'code>,
    memory: &'a mut MemoryView<'memory>,
    remaining_visits: usize,
}

/// Makes as much of vector register `number` known in `registers` as the code before `registers.ip` determines.
///
/// # Safety
/// `code.decoder` must have decoded every instruction in `code.cache`.
pub unsafe fn recover_vector(
    number: usize,
    registers: &mut RegisterFile,
    graph: &ControlFlowGraph,
    code: &mut CodeView,
    memory: &mut MemoryView,
) {
    let Some(node) = graph.find_node(registers.ip) else { return };
    let mut recovery = Recovery { current: &registers.clone(), graph, code, memory, remaining_visits: MAX_VISITS };
    // SAFETY: the caller's guarantee.
    unsafe { recovery.recover_register(Register::Vector(number), node, PathEffects::default(), MAX_DEPTH, registers) };
}

impl Recovery<'_, '_, '_> {
    /// Sets `register` in `result` to the value that it had on the last entry to `node`. `effects` covers the execution
    /// since then.
    ///
    /// # Safety
    /// As for `recover_vector`.
    unsafe fn recover_register(
        &mut self,
        register: Register,
        node: usize,
        mut effects: PathEffects,
        remaining_depth: usize,
        result: &mut RegisterFile,
    ) -> Option<()> {
        let remaining_depth = remaining_depth.checked_sub(1)?;
        let locations = register.to_locations();
        let (definition_node, index) = self.find_definition(locations, node, &mut effects)?;
        let (instruction, &dataflow) = self.code.cache.get_details(index);
        let access = instruction.access;
        effects.writes |= dataflow.collect_writes();
        if instruction.class != InstructionClass::Other
            || access.is_store
            || access.size > 0 && !self.is_load_repeatable(access, dataflow.address_inputs, definition_node, &effects)
        {
            return None;
        }

        let mut scratch = self.current.clone();
        scratch.unknown |= effects.writes;
        for input in Register::list_members(dataflow.collect_reads() & scratch.unknown) {
            // SAFETY: the caller's guarantee. An input that is not recovered stays unknown.
            unsafe { self.recover_register(input, definition_node, effects.clone(), remaining_depth, &mut scratch) };
        }
        let mut context = StepContext {
            memory: self.memory,
            is_address_unknown: scratch.unknown.intersects(dataflow.address_inputs),
            is_value_unknown: scratch.unknown.intersects(dataflow.inputs),
        };
        // A lane that the definition does not write must not keep the status of the current value.
        scratch.unknown |= locations - dataflow.collect_reads();
        // SAFETY: `self.code.decoder` made the operation, and is borrowed.
        unsafe { scratch.execute_operation(&self.code.cache.operations[index as usize].operation, &mut context) }
            .ok()?;
        dataflow.propagate_unknowns(&mut scratch.unknown, context.is_value_unknown);

        match register {
            Register::General(number) => result.general[number] = scratch.general[number],
            Register::Vector(number) => result.vectors[number] = scratch.vectors[number],
        }
        result.unknown = (result.unknown - locations) | (scratch.unknown & locations);
        Some(())
    }

    /// Returns the node and instruction index of the only write to `locations` that reaches `use_node`, and adds the
    /// instructions between the two to `effects`.
    fn find_definition(
        &mut self,
        locations: LocationSet,
        use_node: usize,
        effects: &mut PathEffects,
    ) -> Option<(usize, u32)> {
        let (mut is_visited, mut pending, mut definition) = (vec![false; self.graph.node_count()], Vec::new(), None);
        self.graph.append_predecessors(use_node, &mut pending)?;
        while let Some(node) = pending.pop() {
            if std::mem::replace(&mut is_visited[node], true) {
                continue;
            }
            self.remaining_visits = self.remaining_visits.checked_sub(1)?;
            let index = self.code.find_instruction(self.graph.get_address(node), self.memory).ok()?;
            let (instruction, dataflow) = self.code.cache.get_details(index);
            let (writes, access) = match instruction.class {
                InstructionClass::Unsupported => return None,
                InstructionClass::Call => {
                    (host::get_call_clobbers(), DataAccess { size: u8::MAX, is_store: true, stack_offset: None })
                }
                _ => (dataflow.collect_writes(), instruction.access),
            };
            if !writes.intersects(locations) {
                effects.writes |= writes;
                effects.stores.extend(access.is_store.then_some(access));
                self.graph.append_predecessors(node, &mut pending)?;
            } else if definition.replace((node, index)).is_some() {
                return None;
            }
        }
        definition
    }

    /// Whether the stores in `effects` can be assumed to have left the data of `load`, at `node`, unchanged.
    fn is_load_repeatable(
        &mut self,
        load: DataAccess,
        address_inputs: LocationSet,
        node: usize,
        effects: &PathEffects,
    ) -> bool {
        if let Some(start) = load.stack_offset {
            // A spill slot is written only through the stack pointer.
            let is_overlapping = |store: &DataAccess| {
                store.stack_offset.is_some_and(|offset| {
                    (1 - i64::from(store.size)..i64::from(load.size)).contains(&(i64::from(offset) - i64::from(start)))
                })
            };
            return !effects.writes.intersects(address_inputs) && !effects.stores.iter().any(is_overlapping);
        }
        // A narrower store is to data of another type, and a constant address is that of a constant pool.
        effects.stores.iter().all(|store| store.size < load.size)
            || Register::list_members(address_inputs).all(|register| self.is_constant(register, node))
    }

    fn is_constant(&mut self, register: Register, node: usize) -> bool {
        self.find_definition(register.to_locations(), node, &mut PathEffects::default()).is_some_and(|(_, index)| {
            let (instruction, dataflow) = self.code.cache.get_details(index);
            instruction.class == InstructionClass::Other
                && instruction.access.size == 0
                && dataflow.collect_reads().is_empty()
        })
    }
}
