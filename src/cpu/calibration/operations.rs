//! Measures the costs of instructions that use no memory beyond L1.

use super::kernels;
use super::timer::Timer;
use crate::cpu::parameters::{CoreParameters, OperationCost};
use crate::os::host;

/// A denormal multiplication that is quicker than this took no assist.
const MIN_ASSIST_CYCLES: f32 = 4.0;

/// Storage for the kernels' one word, within one cache line.
#[repr(align(64))]
struct AlignedWord([u8; 8]);

/// The latencies of three operations. They differ between core designs, and barely change under load.
pub fn measure_signature(timer: &mut Timer) -> Option<[f32; 3]> {
    let word = &mut AlignedWord([0; 8]).0;
    Some([
        timer.measure_unrolled("float add", kernels::CHAIN_FLOAT_ADDS, word)?,
        timer.measure_unrolled("float divide64", kernels::CHAIN_FLOAT_DIVIDES64, word)?,
        // The chain includes a one-cycle instruction that restores the dividend.
        timer.measure_unrolled("divide64", kernels::CHAIN_DIVIDES64, word)? - 1.0,
    ])
}

pub fn get_signature(parameters: &CoreParameters) -> [f32; 3] {
    let costs = &parameters.operation_costs;
    [costs.float_add.latency, costs.float_divide[1].latency, costs.divide[1].latency]
}

pub fn measure_operations(timer: &mut Timer, parameters: &mut CoreParameters) -> Option<()> {
    let [float_add, float_divide64, divide64] = measure_signature(timer)?;
    let mut word = AlignedWord([0; 8]);
    let mut measure = |name, kernel| timer.measure_unrolled(name, kernel, &mut word.0);

    parameters.issue_width = 4.0 / measure("issue", kernels::ISSUE_FOUR_INSTRUCTIONS)?;
    let costs = &mut parameters.operation_costs;
    costs.multiply.latency = measure("multiply", kernels::CHAIN_MULTIPLIES)?;
    costs.vector.latency = measure("vector", kernels::CHAIN_VECTOR_ADDS)?;
    costs.float_add.latency = float_add;
    costs.float_multiply.latency = measure("float multiply", kernels::CHAIN_FLOAT_MULTIPLIES)?;
    costs.divide = [
        OperationCost::new(
            measure("divide32", kernels::CHAIN_DIVIDES32)? - 1.0,
            measure("divide32 rate", kernels::REPEAT_DIVIDES32)?,
        ),
        OperationCost::new(divide64, measure("divide64 rate", kernels::REPEAT_DIVIDES64)?),
    ];
    costs.float_divide = [
        OperationCost::new(
            measure("float divide32", kernels::CHAIN_FLOAT_DIVIDES32)?,
            measure("float divide32 rate", kernels::REPEAT_FLOAT_DIVIDES32)?,
        ),
        OperationCost::new(float_divide64, measure("float divide64 rate", kernels::REPEAT_FLOAT_DIVIDES64)?),
    ];

    parameters.memory.caches[0].latency = measure("load", kernels::CHAIN_LOADS)?;
    parameters.memory.forwarding_latency = measure("forwarding", kernels::FORWARD_STORES)?;
    let penalties = &mut parameters.penalties;
    penalties.forwarding_failure = measure("forwarding failure", kernels::LOAD_OVER_NARROW_STORES)?;
    penalties.atomic = measure("atomic", kernels::select_atomic_kernel())?;
    penalties.fence = measure("fence", kernels::REPEAT_FENCES)?;
    penalties.spin = measure("spin", kernels::REPEAT_SPIN_HINTS)?;
    penalties.serialize = measure("serialize", kernels::READ_TIME_STAMPS)?;
    let denormal = measure("denormal", kernels::MULTIPLY_DENORMALS)?;
    penalties.denormal = if denormal < MIN_ASSIST_CYCLES { 0.0 } else { denormal };

    const CALL_COUNT: usize = 32;
    let call_kernel = || (0..CALL_COUNT).for_each(|_| host::make_null_system_call());
    penalties.system_call = timer.measure_cycles(("system call", 0), CALL_COUNT, call_kernel)?;
    Some(())
}
