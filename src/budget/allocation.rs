//! Evaluates a limit on the bytes that a function and its callees allocate in one run.

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::diff::GateResult;
use crate::isa::ControlFlow;
use crate::recording::{
    Caveat, CodeAddress, CompletionState, HeapCounts, HeapMeasure, HeapProfile, Recording, StackId, StackTable,
};
use crate::report::{HeapEntry, HeapReport, NamePattern};
use crate::text::format_size;

pub struct AllocationResult<'p> {
    pub gate: GateResult,
    pub bytes: u64,
    /// The allocations that the rule covers.
    pub report: HeapReport<'p>,
    /// The names that the pattern matches. They can repeat.
    pub function_names: Vec<&'p str>,
}

/// A rule passes only if it would also pass with every allocation that could be the function's. `pattern` is `None` for
/// the whole program.
pub fn evaluate_allocation<'p>(
    recording: &'p Recording,
    pattern: Option<&NamePattern>,
    limit: u64,
) -> Result<AllocationResult<'p>> {
    let mut report = HeapReport::new(recording)?;
    let compute_bytes = |counts: HeapCounts| counts.compute_run_mean(HeapMeasure::Bytes, recording.runs.len());
    let (mut function_names, mut doubts) = (Vec::new(), Vec::new());
    if let Some((pattern, heap)) = pattern.zip(recording.heap.as_ref()) {
        let others = report.select_functions(pattern);
        let evidence = CallEvidence::collect(recording, heap, pattern);
        function_names = evidence.function_names;
        ensure!(
            !function_names.is_empty(),
            "no function that allocated or was sampled matches '{}' (an inlined one needs -g)",
            pattern.text()
        );
        let sum_bytes = |is_doubtful: Vec<bool>| {
            let doubtful = others.iter().filter(|entry| is_doubtful[entry.stack.0 as usize]);
            compute_bytes(doubtful.map(|entry: &HeapEntry| entry.counts).sum())
        };
        let is_truncated = heap.stacks.fold_stacks(false, true, |&is_truncated, _| is_truncated);
        let has_call = heap
            .stacks
            .fold_stacks(false, false, |&has_call, address| has_call || evidence.tail_callers.contains(&address));
        doubts = vec![
            (sum_bytes(is_truncated), "have truncated stacks; build with unwind tables"),
            (sum_bytes(has_call), "may be under its tail calls; build with -fno-optimize-sibling-calls"),
        ];
    }
    let bytes = compute_bytes(report.total);
    let upper_bound = doubts.iter().fold(bytes, |sum, (doubtful_bytes, _)| sum.saturating_add(*doubtful_bytes));
    let gate = match (find_defect(recording), doubts.into_iter().max()) {
        _ if bytes > limit => GateResult::Over,
        (Some(reason), _) => GateResult::Unknown(reason),
        (_, Some((doubtful_bytes, reason))) if upper_bound > limit => {
            GateResult::Unknown(format!("allocations of {} {reason}", format_size(doubtful_bytes)))
        }
        _ => GateResult::Under,
    };
    Ok(AllocationResult { gate, bytes, report, function_names })
}

/// The reason why the counts may be too low. Lost CPU samples do not affect them.
fn find_defect(recording: &Recording) -> Option<String> {
    let is_defect = |caveat: &Caveat| [HeapProfile::PARTIAL_CAVEAT, Caveat::BACKGROUND].contains(&&*caveat.kind);
    let mut caveats = crate::report::collect_caveats(recording).into_iter();
    match recording.metadata.state {
        CompletionState::Complete => caveats.find(is_defect).map(|caveat| caveat.message),
        _ => caveats.next().map(|caveat| caveat.message + "; record a complete, successful run"),
    }
}

/// What the stacks of samples and allocations show about the functions that a pattern matches.
#[derive(Default)]
struct CallEvidence<'p> {
    function_names: Vec<&'p str>,
    /// The call sites of those functions that may make tail calls. A tail call removes the function from the stack.
    tail_callers: FxHashSet<CodeAddress>,
}

impl<'p> CallEvidence<'p> {
    fn collect(recording: &'p Recording, heap: &HeapProfile, pattern: &NamePattern) -> CallEvidence<'p> {
        let find_caller = |stacks: &StackTable, stack: StackId| Some(stacks.get_node(stack)?.address);
        let sampled_stacks = &recording.sample_table.stacks;
        let calls = [&heap.stacks, sampled_stacks]
            .into_iter()
            .flat_map(|stacks| stacks.nodes.iter().map(move |node| (node.address, find_caller(stacks, node.parent))));
        let leaves = recording
            .iter_rows()
            .map(|(key, _)| (key.address, key.stack.and_then(|stack| find_caller(sampled_stacks, stack))));
        let (mut evidence, mut can_hide_by_address) = (CallEvidence::default(), FxHashMap::default());
        for (address, caller) in calls.chain(leaves) {
            let can_hide_callee = *can_hide_by_address.entry(address).or_insert_with(|| {
                let mut frames = recording.resolve_address(address);
                frames.retain(|frame| pattern.matches_frame(recording, frame));
                evidence.function_names.extend(frames.iter().map(|frame| frame.function));
                frames.iter().any(|frame| !frame.is_inlined) && may_make_tail_call(recording, address)
            });
            evidence.tail_callers.extend(caller.filter(|_| can_hide_callee));
        }
        evidence
    }
}

/// Whether the function that contains `address` jumps out of its range. True if its code is not in the recording.
fn may_make_tail_call(recording: &Recording, address: CodeAddress) -> bool {
    let library = &recording.libraries[address.library as usize];
    let Some((index, isa)) = library.find_function_index(address.address).zip(library.isa) else { return true };
    let function = &library.functions[index];
    let leaves_function = |flow: ControlFlow| match flow {
        ControlFlow::Jump(target) | ControlFlow::Branch(target) => !(function.start..function.end).contains(&target),
        _ => flow == ControlFlow::IndirectJump,
    };
    function.instructions.is_empty()
        || function.instructions.iter().any(|instruction| leaves_function(isa.decode(instruction).control_flow))
}
