//! The decoded instructions of one process.
//!
//! A JIT compiler rewrites code in place, so each trace compares an instruction with memory before its first use,
//! unless the instruction is known to be constant.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::dataflow::{Dataflow, VECTOR_SUMMARY_BIT};
use super::denormal::FloatOperands;
use super::instruction::{DataAccess, DecodedInstruction, InstructionClass};
use super::memory::MemoryView;
use super::{PAGE_SIZE, TraceEnd, host};
use crate::recording::CodeAddress;
use crate::simulator::{AddressIndex, TraceStep};

pub const NO_INSTRUCTION: u32 = u32::MAX;
/// The `validated_trace` of a constant instruction.
const ALL_TRACES: u64 = u64::MAX;

/// What every execution of an instruction needs. The code of a large program is in no CPU cache when a trace reaches
/// it, so this is kept small: 64 bytes on x86-64.
pub struct CachedOperation {
    ip: u64,
    pub operation: host::Operation,
    /// `LocationSet::summarize` of its operands.
    pub operand_summary: u64,
    /// The indexes of the last two instructions that followed it.
    successors: [u32; 2],
    /// The number of the last trace in which its bytes matched memory.
    validated_trace: u64,
}

/// One version of the instruction at an address.
pub struct TracedInstruction {
    pub ip: u64,
    bytes: [u8; host::MAX_INSTRUCTION_LENGTH],
    length: u8,
    pub(super) class: InstructionClass,
    pub(super) access: DataAccess,
    pub(super) float_operands: Option<FloatOperands>,
    dataflow_index: u32,
}

impl TracedInstruction {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.length)]
    }
}

/// The caller's description of a `TracedInstruction`.
pub struct InstructionIdentity {
    /// Its index in the timing model.
    pub model_index: u32,
    /// Whether its bytes can change only with a new mapping of its page.
    pub is_constant: bool,
}

/// The first three lists have one entry for each instruction index.
#[derive(Default)]
pub struct CodeCache {
    pub operations: Vec<CachedOperation>,
    pub instructions: Vec<TracedInstruction>,
    /// `NO_INSTRUCTION` until the instruction is identified.
    model_indexes: Vec<u32>,
    /// The index of the latest version at each address.
    indexes: AddressIndex,
    /// The distinct dataflows, which are far fewer than the instructions.
    dataflows: Vec<Dataflow>,
    dataflow_indexes: FxHashMap<Dataflow, u32>,
    /// The start addresses of the pages with constant instructions.
    constant_pages: BTreeSet<u64>,
    /// The indexes of the identified instructions that are not constant.
    variable_indexes: Vec<u32>,
    trace_number: u64,
}

fn to_key(ip: u64) -> CodeAddress {
    CodeAddress { library: 0, address: ip }
}

impl CodeCache {
    /// Makes every instruction that is not constant due for validation.
    pub fn begin_trace(&mut self) {
        self.trace_number += 1;
    }

    /// Makes room for `count` more instructions, so that a trace does not have to move the cache.
    pub fn reserve_instructions(&mut self, count: usize) {
        self.operations.reserve(count);
        self.instructions.reserve(count);
        self.model_indexes.reserve(count);
        self.indexes.reserve_blocks(count);
    }

    /// Returns the recent successor of `previous` that is at `ip`, if it is valid in this trace.
    #[inline(always)]
    pub fn get_successor(&self, previous: &CachedOperation, ip: u64) -> Option<(u32, &CachedOperation)> {
        previous.successors.into_iter().find_map(|index| {
            let successor = self.operations.get(index as usize)?;
            (successor.ip == ip && successor.validated_trace >= self.trace_number).then_some((index, successor))
        })
    }

    #[inline(always)]
    pub fn get_details(&self, index: u32) -> (&TracedInstruction, &Dataflow) {
        let instruction = &self.instructions[index as usize];
        (instruction, &self.dataflows[instruction.dataflow_index as usize])
    }

    pub fn has_constant_code(&self, addresses: &Range<u64>) -> bool {
        self.constant_pages.range(addresses.start..).next().is_some_and(|&page| page < addresses.end)
    }

    /// Drops the identities of the instructions that are not constant.
    pub fn reset_variable_identities(&mut self) {
        self.variable_indexes.drain(..).for_each(|index| self.model_indexes[index as usize] = NO_INSTRUCTION);
    }

    /// See `Emulator::translate_steps`.
    pub fn translate_steps(
        &mut self,
        steps: &mut [TraceStep],
        mut identify: impl FnMut(&TracedInstruction) -> Option<InstructionIdentity>,
    ) -> usize {
        let mut last_page = None;
        for (step_index, step) in steps.iter_mut().enumerate() {
            let index = step.instruction_index as usize;
            if self.model_indexes[index] == NO_INSTRUCTION {
                let instruction = &self.instructions[index];
                let Some(identity) = identify(instruction) else { return step_index };
                self.model_indexes[index] = identity.model_index;
                if identity.is_constant {
                    self.operations[index].validated_trace = ALL_TRACES;
                    let page = instruction.ip - instruction.ip % PAGE_SIZE as u64;
                    self.constant_pages.extend((last_page.replace(page) != Some(page)).then_some(page));
                } else {
                    self.variable_indexes.push(index as u32);
                }
            }
            step.instruction_index = self.model_indexes[index];
        }
        steps.len()
    }

    fn add_instruction(
        &mut self,
        ip: u64,
        bytes: [u8; host::MAX_INSTRUCTION_LENGTH],
        decoded: DecodedInstruction,
    ) -> u32 {
        let DecodedInstruction { operation, dataflow, class, access, float_operands, length } = decoded;
        let dataflow_index = *self.dataflow_indexes.entry(dataflow).or_insert_with(|| {
            self.dataflows.push(dataflow);
            self.dataflows.len() as u32 - 1
        });
        let index = self.instructions.len() as u32;
        self.operations.push(CachedOperation {
            ip,
            operation,
            operand_summary: dataflow.operands.summarize() | float_operands.map_or(0, |_| VECTOR_SUMMARY_BIT),
            successors: [NO_INSTRUCTION; 2],
            validated_trace: self.trace_number,
        });
        self.instructions.push(TracedInstruction { ip, bytes, length, class, access, float_operands, dataflow_index });
        self.model_indexes.push(NO_INSTRUCTION);
        self.indexes.insert(to_key(ip), index);
        index
    }
}

/// The cache, and the decoder of the instructions that it lacks.
pub struct CodeView<'a> {
    pub cache: &'a mut CodeCache,
    pub decoder: &'a mut host::Decoder,
}

impl CodeView<'_> {
    /// Like `find_instruction`, but also records the result as a successor of instruction `previous_index`.
    #[inline]
    pub fn find_successor(&mut self, previous_index: u32, ip: u64, memory: &mut MemoryView) -> Result<u32, TraceEnd> {
        let operations = &self.cache.operations;
        let mut successors =
            operations.get(previous_index as usize).into_iter().flat_map(|previous| previous.successors);
        if let Some(index) = successors.find(|&index| operations.get(index as usize).is_some_and(|next| next.ip == ip))
            && self.validate_instruction(index, memory)
        {
            return Ok(index);
        }
        let index = self.find_instruction(ip, memory)?;
        if let Some(previous) = self.cache.operations.get_mut(previous_index as usize) {
            previous.successors = [index, previous.successors[0]];
        }
        Ok(index)
    }

    /// Returns the index of the instruction that memory now holds at `ip`.
    #[inline(never)]
    pub fn find_instruction(&mut self, ip: u64, memory: &mut MemoryView) -> Result<u32, TraceEnd> {
        if let Some(index) = self.cache.indexes.get(to_key(ip))
            && self.validate_instruction(index, memory)
        {
            return Ok(index);
        }
        let mut bytes = [0; host::MAX_INSTRUCTION_LENGTH];
        let readable = memory.read_prefix(ip, &mut bytes);
        let decoded = self.decoder.decode_instruction(readable, ip);
        if decoded.class == InstructionClass::Unsupported && readable.len() < host::MAX_INSTRUCTION_LENGTH {
            return Err(TraceEnd::UnreadableMemory);
        }
        Ok(self.cache.add_instruction(ip, bytes, decoded))
    }

    /// Whether memory holds instruction `index` in this trace.
    #[inline]
    fn validate_instruction(&mut self, index: u32, memory: &mut MemoryView) -> bool {
        let CodeCache { operations, instructions, trace_number, .. } = &mut *self.cache;
        let (cached, instruction) = (&mut operations[index as usize], &instructions[index as usize]);
        let mut bytes = [0; host::MAX_INSTRUCTION_LENGTH];
        if cached.validated_trace < *trace_number
            && memory.read_prefix(cached.ip, &mut bytes[..instruction.bytes().len()]) == instruction.bytes()
        {
            cached.validated_trace = *trace_number;
        }
        cached.validated_trace >= *trace_number
    }
}
