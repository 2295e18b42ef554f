//! A function's instruction boundaries and branches, compact enough to keep for every sampled function.

use std::ops::Range;

use super::slice_by_key_range;
use crate::isa::{ControlFlow, InstructionSpan};

pub struct FunctionLayout {
    pub bounds: Range<u64>,
    /// Each instruction's offset from `bounds.start`, followed by the end offset.
    offsets: Vec<u32>,
    /// For each branch within the function, its target's offset and its own index. Sorted.
    branches: Vec<(u32, u32)>,
    /// Sorted indexes of the unconditional control transfers, including calls.
    unconditional_transfers: Vec<u32>,
    /// The subset of `unconditional_transfers` after which execution never continues at the next instruction.
    terminators: Vec<u32>,
}

impl FunctionLayout {
    /// `spans` cover `range`, which is under 4 GiB long.
    pub fn new(range: Range<u64>, spans: &[InstructionSpan]) -> FunctionLayout {
        let offset = |address: u64| (address - range.start) as u32;
        let end = spans.last().map_or(range.start, InstructionSpan::end);
        let offsets = spans.iter().map(|span| span.address).chain([end]).map(offset).collect();
        let (mut branches, mut unconditional_transfers, mut terminators) = (Vec::new(), Vec::new(), Vec::new());
        for (index, span) in (0..).zip(spans).filter(|(_, span)| span.control_flow != ControlFlow::FallThrough) {
            branches.extend(
                span.control_flow
                    .target()
                    .filter(|target| range.contains(target))
                    .map(|target| (offset(target), index)),
            );
            unconditional_transfers.extend((!matches!(span.control_flow, ControlFlow::Branch(_))).then_some(index));
            terminators.extend(span.control_flow.is_terminator().then_some(index));
        }
        branches.sort_unstable();
        FunctionLayout { bounds: range, offsets, branches, unconditional_transfers, terminators }
    }

    /// The number of instructions.
    pub fn instruction_count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The index of the instruction that starts at `address`.
    pub fn find_index(&self, address: u64) -> Option<usize> {
        self.offsets[..self.instruction_count()]
            .binary_search(&address.checked_sub(self.bounds.start)?.try_into().ok()?)
            .ok()
    }

    pub fn instruction_range(&self, index: usize) -> Range<u64> {
        let address = |index: usize| self.bounds.start + u64::from(self.offsets[index]);
        address(index)..address(index + 1)
    }

    /// Returns the first instruction from which execution can fall through to `index`.
    pub fn find_fallthrough_start(&self, index: usize) -> usize {
        find_index_after_previous(&self.unconditional_transfers, index)
    }

    /// Like `find_fallthrough_start`, but stops only at terminators, not at calls.
    pub fn find_fallthrough_start_across_calls(&self, index: usize) -> usize {
        find_index_after_previous(&self.terminators, index)
    }

    /// The branches to any of the instructions at `indexes`.
    pub fn find_branches_to(&self, indexes: Range<usize>) -> impl Iterator<Item = usize> {
        let targets = self.offsets[indexes.start].into()..self.offsets[indexes.end].into();
        slice_by_key_range(&self.branches, &targets, |&(target, _)| target.into())
            .iter()
            .map(|&(_, index)| index as usize)
    }
}

/// Returns one more than the last value in `sorted` that is below `index`, or 0 if there is none.
fn find_index_after_previous(sorted: &[u32], index: usize) -> usize {
    sorted[..sorted.partition_point(|&previous| (previous as usize) < index)]
        .last()
        .map_or(0, |&previous| previous as usize + 1)
}
