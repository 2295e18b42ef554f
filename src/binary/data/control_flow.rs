//! A function's decoded instructions and basic blocks.

use std::ops::Range;

use crate::isa::{
    ControlFlow, DecodedInstruction, Expression, Instruction, Isa, OperationClass, PointerEffects, RegisterId,
};

/// The library functions that return their first argument, as the text of a call names them.
const IDENTITY_CALLEES: [&str; 3] = ["<memset", "<memcpy", "<memmove"];

pub struct Step {
    pub address: u64,
    pub decoded: DecodedInstruction,
    pub effects: PointerEffects,
    /// The result is this multiple of one value, although it is computed as a sum: `8 * i - i`.
    pub factor: Option<u64>,
    /// Whether it calls one of `IDENTITY_CALLEES`.
    pub returns_argument: bool,
}

pub struct Block {
    /// Indexes into `FunctionCode::steps`.
    pub steps: Range<usize>,
    pub successors: Vec<usize>,
}

pub struct FunctionCode {
    pub isa: Isa,
    pub steps: Vec<Step>,
    /// In address order. The last one can be a dispatch block, which has no steps.
    pub blocks: Vec<Block>,
}

impl FunctionCode {
    pub fn new(isa: Isa, instructions: &[Instruction]) -> FunctionCode {
        let decode = |instruction: &Instruction| Step {
            address: instruction.address,
            decoded: isa.decode(instruction),
            effects: isa.decode_pointer_effects(instruction),
            factor: None,
            returns_argument: IDENTITY_CALLEES
                .iter()
                .any(|name| instruction.text.split_once(name).is_some_and(|(_, rest)| rest.starts_with(['>', '@']))),
        };
        let mut steps: Vec<Step> = instructions.iter().map(decode).collect();
        let blocks = split_blocks(&steps);
        blocks.iter().for_each(|block| assign_factors(&mut steps[block.steps.clone()]));
        FunctionCode { isa, steps, blocks }
    }

    /// The index of the first step at or after `address`.
    pub fn find_step(&self, address: u64) -> usize {
        self.steps.partition_point(|step| step.address < address)
    }
}

fn split_blocks(steps: &[Step]) -> Vec<Block> {
    let find_target = |step: &Step| match step.decoded.control_flow {
        ControlFlow::Branch(target) | ControlFlow::Jump(target) => {
            steps.binary_search_by_key(&target, |step| step.address).ok()
        }
        _ => None,
    };
    let falls_through = |step: &Step| {
        !step.decoded.control_flow.is_terminator() && step.decoded.control_flow != ControlFlow::IndirectJump
    };
    let is_padding = |step: &Step| step.decoded.class == OperationClass::Nop && step.decoded.written_registers.0 == 0;
    let mut starts: Vec<usize> = steps.iter().filter_map(find_target).chain([0]).collect();
    starts.sort_unstable();
    // Code that nothing falls or jumps into is taken as a case of every jump table.
    let (mut cases, mut is_reached) = (Vec::new(), true);
    for (index, step) in steps.iter().enumerate() {
        is_reached |= starts.binary_search(&index).is_ok();
        if is_reached || !is_padding(step) {
            cases.extend((!is_reached).then_some(index));
            is_reached = falls_through(step);
        }
    }
    let ends =
        (1..=steps.len()).filter(|&end| find_target(&steps[end - 1]).is_some() || !falls_through(&steps[end - 1]));
    starts.extend(ends.chain(cases.iter().copied()).chain([steps.len()]));
    starts.sort_unstable();
    starts.dedup();
    let (dispatch_index, is_indirect) =
        (starts.len() - 1, |step: &Step| step.decoded.control_flow == ControlFlow::IndirectJump);
    let find_block = |index: usize| starts.binary_search(&index).ok();
    let cases: Vec<usize> = cases.into_iter().filter_map(find_block).collect();
    // An interpreter has a jump in each case. One block between them keeps the number of edges linear.
    let has_dispatch = steps.iter().filter(|step| is_indirect(step)).count() > 1;
    let indirect_successors = if has_dispatch { &[dispatch_index][..] } else { &cases };
    let build_block = |&[start, end]: &[usize; 2]| {
        let last = &steps[end - 1];
        let next = (falls_through(last) && end < steps.len()).then_some(end);
        let mut successors: Vec<usize> = find_target(last).into_iter().chain(next).filter_map(find_block).collect();
        if is_indirect(last) {
            successors.extend(indirect_successors);
        }
        Block { steps: start..end, successors }
    };
    let mut blocks: Vec<Block> = starts.array_windows().map(build_block).collect();
    blocks.extend(has_dispatch.then_some(Block { steps: steps.len()..steps.len(), successors: cases }));
    blocks
}

/// Finds the multiplications that the compiler expanded to shifts and additions within one block.
fn assign_factors(steps: &mut [Step]) {
    // Each register holds a multiple of a numbered value.
    let mut multiples: [(usize, i64); RegisterId::COUNT] = std::array::from_fn(|number| (number, 1));
    for (step, number) in steps.iter_mut().zip(RegisterId::COUNT..) {
        let mut result = None;
        if let Some((destination, Expression::Sum { terms, constant: 0, .. })) = step.effects.assignment {
            let scale = |(register, factor): (RegisterId, i64)| {
                let (number, multiple) = multiples[usize::from(register.0)];
                (number, multiple.wrapping_mul(factor))
            };
            result = match terms.map(|term| term.map(scale)) {
                [Some(a), Some(b)] if a.0 == b.0 => {
                    step.factor = Some(a.1.wrapping_add(b.1).unsigned_abs());
                    Some((destination, (a.0, a.1.wrapping_add(b.1))))
                }
                [Some(multiple), None] | [None, Some(multiple)] => Some((destination, multiple)),
                _ => None,
            };
        }
        for register in (step.decoded.written_registers | step.decoded.writeback_registers).iter() {
            multiples[usize::from(register.0)] = (number * RegisterId::COUNT + usize::from(register.0), 1);
        }
        if let Some((destination, multiple)) = result {
            multiples[usize::from(destination.0)] = multiple;
        }
    }
}
