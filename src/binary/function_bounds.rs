//! The bounds of functions that have neither a symbol nor an unwind table.

use rustc_hash::FxHashSet;

use crate::isa::{ControlFlow, InstructionSpan};

/// Infers function starts in code without symbols or FDEs: call targets, and 16-byte-aligned addresses that follow a
/// terminator and that no branch targets or crosses.
pub fn infer_function_starts(spans: &[InstructionSpan]) -> Vec<u64> {
    let (mut call_targets, mut jump_targets, mut branch_ranges) =
        (FxHashSet::default(), FxHashSet::default(), Vec::new());
    for span in spans {
        match span.control_flow {
            ControlFlow::Call(target) => _ = call_targets.insert(target),
            ControlFlow::Jump(target) => _ = jump_targets.insert(target),
            ControlFlow::Branch(target) => branch_ranges.push((span.address.min(target), span.address.max(target))),
            _ => {}
        }
    }
    branch_ranges.sort_unstable();
    let mut branch_ranges = branch_ranges.into_iter().peekable();
    let (mut starts, mut max_branch_end, mut follows_terminator) = (Vec::new(), 0, true);
    for span in spans.iter().filter(|span| !span.is_padding) {
        while let Some((_, high)) = branch_ranges.next_if(|&(low, _)| low < span.address) {
            max_branch_end = max_branch_end.max(high);
        }
        let is_isolated = follows_terminator
            && max_branch_end < span.address
            && span.address % 16 == 0
            && !jump_targets.contains(&span.address);
        if is_isolated || call_targets.contains(&span.address) {
            starts.push(span.address);
        }
        follows_terminator = span.control_flow.is_terminator();
    }
    starts
}
