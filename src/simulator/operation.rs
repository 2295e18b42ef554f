//! The pipeline's view of an instruction: its execution unit, latency and registers.

use crate::cpu::{CoreParameters, OperationCost};
use crate::isa::{ControlFlow, DecodedInstruction, OperationClass, RegisterId, RegisterSet};

/// What a store-to-load forward of vector data takes beyond an L1 hit.
const VECTOR_FORWARDING_CYCLES: f32 = 3.0;
/// The time of an indirect jump or a return in the front end, relative to a direct jump.
const INDIRECT_JUMP_FACTOR: f32 = 1.5;
/// The integer units of a core: at least this many, and otherwise this fraction of its issue width.
const MIN_INTEGER_UNITS: f32 = 4.0;
const INTEGER_UNIT_FRACTION: f32 = 0.7;

/// The padding of the register lists: one register that is never written, and one that is never read.
pub const NO_SOURCE: u8 = RegisterId::COUNT as u8;
pub const NO_DESTINATION: u8 = NO_SOURCE + 1;
/// The entries of the register lists that suffice for nearly all instructions.
pub const COMMON_SOURCE_COUNT: usize = 2;
pub const COMMON_DESTINATION_COUNT: usize = 2;

/// The execution units of the less common operations.
#[derive(Clone, Copy, PartialEq)]
pub enum ExecutionUnit {
    Any,
    Multiplier,
    Microcode,
    Vector,
    Adder,
    FloatMultiplier,
}

impl ExecutionUnit {
    pub const COUNT: usize = ExecutionUnit::FloatMultiplier as usize + 1;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    /// No transfer, or a direct jump.
    Other,
    Branch,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
}

impl Transfer {
    /// Whether the branch predictor chooses its successor.
    pub fn is_predicted(self) -> bool {
        matches!(self, Transfer::Branch | Transfer::IndirectJump | Transfer::IndirectCall)
    }
}

/// The pipeline's inputs for an instruction, computed once.
#[derive(Clone, Copy)]
pub struct Operation {
    pub transfer: Transfer,
    pub loads: bool,
    pub stores: bool,
    /// At least 1.
    pub access_size: u8,
    pub is_on_stack: bool,
    /// Whether it is a division, a serializing instruction or an atomic.
    pub is_slow: bool,
    /// Whether a denormal value needs a microcode assist.
    pub can_need_assist: bool,
    /// Whether it has more than the common numbers of sources and destinations, or a writeback register.
    pub has_extra_registers: bool,
    pub address_registers: [u8; 2],
    pub read_registers: [u8; 6],
    pub written_registers: [u8; 5],
    pub writeback_register: u8,
    /// An index into the simulator's table of distinct `OperationTiming`s.
    pub timing_index: u16,
}

/// The cycles of an instruction. Those of a resource that it does not use are 0.
#[derive(Clone, Copy, PartialEq)]
pub struct OperationTiming {
    pub unit: ExecutionUnit,
    /// For a division, a serializing instruction or an atomic, the cost of the ordinary instruction that would replace it.
    pub cost: OperationCost,
    pub integer_occupancy: f32,
    /// 0 for a conditional branch, which fuses with the compare before it.
    pub issue_cycles: f32,
    /// The front end's time for it as a taken branch.
    pub jump_cycles: f32,
    pub load_occupancy: f32,
    pub store_occupancy: f32,
    /// From a store to this load of the same bytes.
    pub forwarding_latency: f32,
    /// What a division adds to `cost`.
    pub divider_cost: OperationCost,
    pub serializing_cycles: f32,
    pub atomic_cycles: f32,
}

impl Operation {
    /// Adds the instruction's timing to `timings` unless it is there.
    pub fn new(
        decoded: &DecodedInstruction,
        stack_pointer: RegisterId,
        parameters: &CoreParameters,
        timings: &mut Vec<OperationTiming>,
    ) -> Operation {
        use OperationClass::{FloatDiv, FloatMul, FloatMulAdd};
        let address = decoded.address.unwrap_or_default();
        let is_on_stack = address.base == Some(stack_pointer) && address.index.is_none();
        let timing = OperationTiming::new(decoded, is_on_stack, parameters);
        let timing_index = timings.iter().position(|known| *known == timing).unwrap_or_else(|| {
            timings.push(timing);
            timings.len() - 1
        });
        let read_registers = list_registers(decoded.read_registers, NO_SOURCE);
        let written_registers = list_registers(decoded.written_registers, NO_DESTINATION);
        // The stack engine removes dependencies on the stack pointer.
        let writeback_register = decoded.writeback_registers.iter().find(|&register| register != stack_pointer);
        Operation {
            transfer: match decoded.control_flow {
                ControlFlow::Branch(_) => Transfer::Branch,
                ControlFlow::Call(_) => Transfer::Call,
                ControlFlow::IndirectJump => Transfer::IndirectJump,
                ControlFlow::IndirectCall => Transfer::IndirectCall,
                ControlFlow::Return => Transfer::Return,
                ControlFlow::FallThrough | ControlFlow::Jump(_) | ControlFlow::Trap => Transfer::Other,
            },
            loads: decoded.loads,
            stores: decoded.stores,
            access_size: decoded.access_size.max(1),
            is_on_stack,
            is_slow: timing.divider_cost.occupancy + timing.serializing_cycles + timing.atomic_cycles > 0.0,
            can_need_assist: matches!(decoded.class, FloatMul | FloatMulAdd | FloatDiv)
                && parameters.penalties.denormal > 0.0,
            has_extra_registers: read_registers[COMMON_SOURCE_COUNT] != NO_SOURCE
                || written_registers[COMMON_DESTINATION_COUNT] != NO_DESTINATION
                || writeback_register.is_some(),
            address_registers: list_registers(address.registers(), NO_SOURCE),
            read_registers,
            written_registers,
            writeback_register: writeback_register.map_or(NO_DESTINATION, |register| register.0),
            timing_index: timing_index as u16,
        }
    }

    pub fn accesses_data(&self) -> bool {
        self.loads | self.stores
    }
}

/// The first `COUNT` of `registers`.
fn list_registers<const COUNT: usize>(registers: RegisterSet, padding: u8) -> [u8; COUNT] {
    let mut registers = registers.iter();
    std::array::from_fn(|_| registers.next().map_or(padding, |register| register.0))
}

impl OperationTiming {
    fn new(decoded: &DecodedInstruction, is_on_stack: bool, parameters: &CoreParameters) -> OperationTiming {
        use OperationClass::*;
        let (full_cost, costs) = (parameters.get_operation_cost(decoded), &parameters.operation_costs);
        let is_fused = matches!(decoded.control_flow, ControlFlow::Branch(_));
        let integer_units = MIN_INTEGER_UNITS.max(INTEGER_UNIT_FRACTION * parameters.issue_width);
        let (unit, cost) = match decoded.class {
            Nop | Move | Alu => (ExecutionUnit::Any, full_cost),
            Mul | Div => (ExecutionUnit::Multiplier, costs.multiply),
            Vector | Convert => (ExecutionUnit::Vector, full_cost),
            FloatAdd => (ExecutionUnit::Adder, full_cost),
            FloatMul | FloatMulAdd => (ExecutionUnit::FloatMultiplier, full_cost),
            FloatDiv => (ExecutionUnit::FloatMultiplier, costs.float_multiply),
            Block => (ExecutionUnit::Microcode, full_cost),
            Atomic | Fence | Spin | Serializing | SystemCall => (ExecutionUnit::Any, OperationCost::new(1.0, 0.0)),
        };
        let select_cycles = |is_selected: bool, cycles: f32| if is_selected { cycles } else { 0.0 };
        let jump_factor = if decoded.control_flow.target().is_some() { 1.0 } else { INDIRECT_JUMP_FACTOR };
        OperationTiming {
            unit,
            cost,
            integer_occupancy: select_cycles(
                decoded.class == Alu && decoded.control_flow == ControlFlow::FallThrough,
                integer_units.recip(),
            ),
            issue_cycles: select_cycles(!is_fused, parameters.issue_width.recip()),
            jump_cycles: jump_factor / parameters.taken_branches_per_cycle,
            load_occupancy: select_cycles(decoded.loads, parameters.loads_per_cycle.recip()),
            store_occupancy: select_cycles(decoded.stores, parameters.stores_per_cycle.recip()),
            forwarding_latency: select_cycles(
                decoded.loads,
                estimate_forwarding_latency(decoded, is_on_stack, parameters),
            ),
            divider_cost: match decoded.class {
                Div | FloatDiv => OperationCost::new((full_cost.latency - cost.latency).max(0.0), full_cost.occupancy),
                _ => OperationCost::default(),
            },
            serializing_cycles: select_cycles(
                matches!(decoded.class, Spin | Serializing | SystemCall),
                full_cost.latency,
            ),
            atomic_cycles: select_cycles(matches!(decoded.class, Atomic | Fence), full_cost.latency),
        }
    }
}

/// Cores that rename memory do so only for general registers and simple addresses. Most rename stack slots.
fn estimate_forwarding_latency(decoded: &DecodedInstruction, is_on_stack: bool, parameters: &CoreParameters) -> f32 {
    let (memory, has_index) = (&parameters.memory, decoded.address.is_some_and(|address| address.index.is_some()));
    let unrenamed_latency = memory.forwarding_latency.max(memory.caches[0].latency);
    match decoded.written_registers.iter().any(RegisterId::is_vector) {
        true => unrenamed_latency + VECTOR_FORWARDING_CYCLES,
        false if has_index => unrenamed_latency,
        false if is_on_stack && !parameters.is_calibrated => 1.0,
        false => memory.forwarding_latency,
    }
}
