//! Measures the branch predictor and the return stack.

use std::hash::{BuildHasher, RandomState};

use super::kernels;
use super::timer::Timer;
use crate::cpu::parameters::CoreParameters;

/// The lengths of the repeating patterns, which are powers of two.
const PATTERN_LENGTHS: [usize; 6] = [1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14, 1 << 15];
const TRAINING_PASSES: usize = 10;
/// A pattern counts as learned if it keeps less than this share of the mispredicts of new random outcomes.
const MAX_LEARNED_SHARE: f32 = 0.3;
const RANDOM_BRANCH_COUNT: usize = 1 << 12;

pub struct BranchBenchmarks {
    pattern: Vec<u8>,
}

impl BranchBenchmarks {
    pub fn new() -> BranchBenchmarks {
        BranchBenchmarks { pattern: generate_outcomes(PATTERN_LENGTHS[PATTERN_LENGTHS.len() - 1]) }
    }

    /// Needs the L1 latency in `parameters`.
    pub fn measure_branches(&self, timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
        let mut measure = |name, outcomes: &[u8], training_passes: usize| {
            run_branches(outcomes, training_passes);
            timer.measure_cycles((name, outcomes.len()), outcomes.len(), || run_branches(outcomes, 1))
        };
        let predictable = measure("predictable branch", &[0; RANDOM_BRANCH_COUNT], 1)?;
        let random = measure("random branch", &generate_outcomes(RANDOM_BRANCH_COUNT), 0)? - predictable;
        // Half of the random branches mispredict, and each also waits for the load and test of its outcome.
        parameters.penalties.mispredict = 2.0 * random - parameters.memory.caches[0].latency - 2.0;
        parameters.predictor_capacity = PATTERN_LENGTHS[0] as u64 / 2;
        for length in PATTERN_LENGTHS {
            if measure("pattern", &self.pattern[..length], TRAINING_PASSES)? - predictable > MAX_LEARNED_SHARE * random
            {
                break;
            }
            parameters.predictor_capacity = length as u64;
        }
        parameters.penalties.return_overflow = (measure_calls(timer, 512)? - measure_calls(timer, 8)?).max(0.0);
        Some(())
    }
}

fn generate_outcomes(count: usize) -> Vec<u8> {
    let generator = RandomState::new();
    let words: Vec<u64> = (0..count / 8).map(|index| generator.hash_one(index)).collect();
    bytemuck::cast_slice(&words).to_vec()
}

fn run_branches(outcomes: &[u8], pass_count: usize) {
    let count = outcomes.len();
    if pass_count * count > 0 {
        // SAFETY: the kernel only reads, at indexes that it masks with `count - 1`.
        unsafe { kernels::branch_on_bytes(outcomes.as_ptr().cast_mut(), pass_count * count, count, 0, 0) };
    }
}

/// The cycles of one call and return, in a recursion that is `depth` deep.
fn measure_calls(timer: &mut Timer, depth: usize) -> Option<f32> {
    const CALL_COUNT: usize = 4096;
    // SAFETY: the kernel uses only 16 bytes of stack for each level.
    let run = || unsafe { kernels::nest_calls(std::ptr::null_mut(), CALL_COUNT / depth, depth / 2, 0, 0) };
    run();
    timer.measure_cycles(("calls", depth), CALL_COUNT, run)
}
