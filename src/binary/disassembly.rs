//! Function disassembly. Instructions disassembled during recording are cached and reused when it ends.

use std::fmt::Write;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Binary, FunctionLayout, MAX_FUNCTION_SIZE, names};
use crate::isa::{ControlFlow, Instruction, Isa};
use crate::recording::Function;

/// The length in bytes at which a callee name in instruction text is truncated.
const MAX_CALLEE_NAME_LENGTH: usize = 120;

/// A partially disassembled function.
pub struct PartialFunction {
    pub layout: FunctionLayout,
    /// The number of `prepare_address` calls for this function.
    pub prepare_count: usize,
    /// Sorted by address.
    code: Vec<Instruction>,
}

pub(super) fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("mutex poisoned by an earlier panic")
}

impl Binary {
    /// Precomputes the tables and disassembly for a sample at `address`. `select_indexes` returns the sorted indexes of
    /// the instructions to disassemble. Returns the number of newly disassembled instructions.
    pub fn prepare_address(
        &self,
        address: u64,
        with_lines: bool,
        select_indexes: impl FnOnce(&PartialFunction) -> Vec<usize>,
    ) -> usize {
        self.build_id_or_digest();
        self.plt_index();
        let lock_lines = || with_lines.then(|| self.lock_line_table())?;
        lock_lines().inspect(|lines| lines.preload_unit(address));
        let Some(mut partial) =
            self.find_declared_range(address).ok().and_then(|range| self.take_or_create_partial(range, &[]))
        else {
            return 0;
        };
        partial.prepare_count += 1;
        let mut new_instructions = if partial.is_complete() {
            Vec::new()
        } else {
            self.disassemble_missing(&partial, &select_indexes(&partial))
        };
        let name = self.format_function_name(partial.layout.bounds.start);
        if let Some(mut lines) = lock_lines() {
            lines.assign_frames(&name, &mut new_instructions);
        }
        let count = new_instructions.len();
        partial.merge_instructions(new_instructions);
        lock_mutex(&self.prepared_functions).insert(partial.layout.bounds.clone(), partial);
        count
    }

    /// Disassembles the function at `range`, keeping the instructions whose sorted indexes `select_indexes` returns.
    /// `known_starts` holds known instruction addresses. The caller must then call `annotate_frames`.
    pub fn disassemble_function(
        &self,
        range: Range<u64>,
        known_starts: &[u64],
        select_indexes: impl FnOnce(&FunctionLayout) -> Vec<usize>,
    ) -> Function {
        let disassemble = |mut partial: PartialFunction| {
            let selected_indexes = select_indexes(&partial.layout);
            let mut starts =
                selected_indexes.iter().map(|&index| partial.layout.instruction_range(index).start).peekable();
            partial.code.retain(|instruction| {
                while starts.next_if(|&start| start < instruction.address).is_some() {}
                starts.peek() == Some(&instruction.address)
            });
            partial.merge_instructions(self.disassemble_missing(&partial, &selected_indexes));
            partial.code
        };
        let instructions =
            self.take_or_create_partial(range.clone(), known_starts).map(disassemble).unwrap_or_default();
        Function { name: self.format_function_name(range.start), start: range.start, end: range.end, instructions }
    }

    /// The functions that `prepare_address` has disassembled in full, and that satisfy `predicate`.
    pub(super) fn clone_prepared_functions(&self, predicate: impl Fn(&PartialFunction) -> bool) -> Vec<Function> {
        let prepared = lock_mutex(&self.prepared_functions);
        let selected = prepared.iter().filter(|(_, partial)| partial.is_complete() && predicate(partial));
        let clone_function = |(&Range { start, end }, partial): (&Range<u64>, &PartialFunction)| Function {
            name: String::new(),
            start,
            end,
            instructions: partial.code.clone(),
        };
        selected.map(clone_function).collect()
    }

    /// Removes and returns the cached function, or creates one if none matches `known_starts`. Returns `None` if the
    /// code is unavailable.
    fn take_or_create_partial(&self, range: Range<u64>, known_starts: &[u64]) -> Option<PartialFunction> {
        let prepared = lock_mutex(&self.prepared_functions).remove(&range);
        prepared
            .filter(|partial| known_starts.iter().all(|&address| partial.layout.find_index(address).is_some()))
            .or_else(|| {
                let code = self.elf.read_range(range.clone()).filter(|code| code.len() <= MAX_FUNCTION_SIZE)?;
                let spans = self.elf.isa?.scan_instructions(code, range.start, known_starts);
                Some(PartialFunction { layout: FunctionLayout::new(range, &spans), prepare_count: 0, code: Vec::new() })
            })
    }

    fn disassemble_missing(&self, partial: &PartialFunction, indexes: &[usize]) -> Vec<Instruction> {
        let bounds = &partial.layout.bounds;
        let Some((isa, code)) = self.elf.isa.zip(self.elf.read_range(bounds.clone())) else { return Vec::new() };
        let mut existing_addresses = partial.code.iter().map(|instruction| instruction.address).peekable();
        let mut missing = Vec::with_capacity(indexes.len().saturating_sub(partial.code.len()));
        for Range { start, end } in indexes.iter().map(|&index| partial.layout.instruction_range(index)) {
            while existing_addresses.next_if(|&address| address < start).is_some() {}
            if existing_addresses.peek() != Some(&start) {
                let bytes = &code[(start - bounds.start) as usize..(end - bounds.start) as usize];
                let mut instruction = isa.disassemble_instruction(bytes, start);
                self.append_callee(isa, &mut instruction, bounds);
                missing.push(instruction);
            }
        }
        missing
    }

    /// Appends the target's name to a call or a jump out of `function`, whether direct or through a GOT slot.
    fn append_callee(&self, isa: Isa, instruction: &mut Instruction, function: &Range<u64>) {
        // Such instructions end in a hexadecimal address, which is much cheaper to test than decoding the control flow.
        let prefix = instruction.text.trim_end_matches(|digit: char| digit.is_ascii_hexdigit());
        let hex = prefix.ends_with(" 0x").then(|| &instruction.text[prefix.len()..]);
        let Some(address) = hex.and_then(|hex| u64::from_str_radix(hex, 16).ok()) else { return };
        if function.contains(&address) && address != function.start {
            return;
        }
        let leaves_function =
            match isa.decode_span(&instruction.bytes, instruction.address).map(|span| span.control_flow) {
                Some(ControlFlow::Call(_) | ControlFlow::IndirectCall | ControlFlow::IndirectJump) => true,
                Some(ControlFlow::Jump(_) | ControlFlow::Branch(_)) => address != function.start,
                _ => false,
            };
        if leaves_function && let Some(name) = self.resolve_cached_name(address) {
            let length = name.floor_char_boundary(MAX_CALLEE_NAME_LENGTH);
            _ = write!(instruction.text, " <{}{}>", &name[..length], if length < name.len() { "..." } else { "" });
        }
    }

    pub(super) fn format_function_name(&self, start: u64) -> String {
        self.resolve_cached_name(start).map_or_else(|| names::format_unnamed_function(start), |name| name.to_string())
    }

    /// The name of a function, by its address or that of its GOT slot. Each is demangled once.
    fn resolve_cached_name(&self, address: u64) -> Option<Arc<str>> {
        let cached = lock_mutex(&self.name_cache).get(&address).cloned();
        cached.unwrap_or_else(|| {
            let name = self.resolve_function_name(address).or_else(|| self.resolve_slot_name(address)).map(Arc::from);
            lock_mutex(&self.name_cache).insert(address, name.clone());
            name
        })
    }
}

impl PartialFunction {
    fn is_complete(&self) -> bool {
        self.code.len() == self.layout.instruction_count()
    }

    fn merge_instructions(&mut self, mut new_instructions: Vec<Instruction>) {
        if self.code.is_empty() {
            self.code = new_instructions;
        } else if !new_instructions.is_empty() {
            self.code.append(&mut new_instructions);
            // The stable sort merges the two sorted runs in one pass.
            self.code.sort_by_key(|instruction| instruction.address);
        }
    }
}
