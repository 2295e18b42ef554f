//! The timing parameters of one core type. Times are in cycles of that core.

use crate::isa::{DecodedInstruction, OperationClass};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CoreParameters {
    /// Whether microbenchmarks measured the parameters. Otherwise they are the defaults of the core's family.
    pub is_calibrated: bool,
    pub cycles_per_ns: f32,
    /// Instructions per cycle.
    pub issue_width: f32,
    pub loads_per_cycle: f32,
    pub stores_per_cycle: f32,
    pub taken_branches_per_cycle: f32,
    pub reorder_buffer_size: u64,
    pub return_stack_depth: u64,
    /// The longest repeating sequence of random outcomes of one branch that the predictor learns.
    pub predictor_capacity: u64,
    pub memory: MemoryHierarchy,
    pub operation_costs: OperationCosts,
    pub penalties: Penalties,
}

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryHierarchy {
    pub line_size: u64,
    pub page_size: u64,
    pub instruction_cache_size: u64,
    /// The L1 data cache, the L2 cache and the last-level cache. A core with two levels repeats L2.
    pub caches: [CacheLevel; 3],
    /// The time of a dependent load from DRAM, excluding the page walk.
    pub dram_latency: f32,
    /// The time per line of one thread's sequential read from DRAM.
    pub dram_cycles_per_line: f32,
    /// The entries of the first-level and second-level data TLBs.
    pub tlb_entries: [u64; 2],
    /// From a store to a load of the same bytes. At most 1 on a core that renames memory.
    pub forwarding_latency: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheLevel {
    pub size: u64,
    pub ways: u64,
    /// The time of a dependent load that hits this level.
    pub latency: f32,
    /// The time per line of a sequential read from this level.
    pub cycles_per_line: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OperationCost {
    pub latency: f32,
    /// The reciprocal throughput. 0 if only the issue width limits the operation.
    pub occupancy: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OperationCosts {
    pub multiply: OperationCost,
    /// For operands of at most 32 bits, then of 64 bits.
    pub divide: [OperationCost; 2],
    pub vector: OperationCost,
    pub float_add: OperationCost,
    pub float_multiply: OperationCost,
    pub float_multiply_add: OperationCost,
    /// For single precision, then double precision.
    pub float_divide: [OperationCost; 2],
    pub convert: OperationCost,
    /// The start-up time of a block copy or fill.
    pub block: OperationCost,
}

/// The cycles that one occurrence of a stall adds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Penalties {
    /// From a mispredicted branch's result to the first instruction of the correct path.
    pub mispredict: f32,
    /// A return from deeper than the return stack, in a recursion through two alternating call sites. Near 0 on a core
    /// that then uses its indirect branch predictor.
    pub return_overflow: f32,
    /// An instruction line from L2 or beyond, less what the front end's queue hides.
    pub fetch_miss: f32,
    /// A miss of the first-level TLB that hits the second level.
    pub tlb_miss: f32,
    /// A miss of both TLBs, with the page tables in a cache.
    pub page_walk: f32,
    pub line_split: f32,
    pub page_split_load: f32,
    pub page_split_store: f32,
    /// A load that overlaps a recent store and cannot take its bytes from it.
    pub forwarding_failure: f32,
    /// The transfer of a modified line from another core.
    pub line_transfer: f32,
    /// An uncontended atomic read-modify-write.
    pub atomic: f32,
    /// A full memory fence.
    pub fence: f32,
    /// A spin-wait hint.
    pub spin: f32,
    /// A serializing read of the time-stamp counter.
    pub serialize: f32,
    /// A multiplication with a denormal operand. 0 on a core that needs no assist.
    pub denormal: f32,
    /// A minor fault on an anonymous page.
    pub page_fault: f32,
    /// The entry to and return from the kernel.
    pub system_call: f32,
}

/// The maximum cycles of one hardware event, including its indirect costs. They bound the time that a counter's samples
/// can claim, and are the same on every core so that the events of a hybrid CPU can be summed.
impl Penalties {
    /// The flush, the refetch and the pipeline refill.
    pub const MAX_MISPREDICT: u32 = 30;
    /// A miss in any data cache may reach DRAM and also need a page walk.
    pub const MAX_DATA_MISS: u32 = 600;
    /// Instruction fetches rarely miss the last-level cache.
    pub const MAX_FETCH_MISS: u32 = 100;
}

impl OperationCost {
    pub const fn new(latency: f32, occupancy: f32) -> OperationCost {
        OperationCost { latency, occupancy }
    }
}

impl CoreParameters {
    /// A large core of the 2020s, between Zen 4, Golden Cove and Neoverse V2.
    pub const TYPICAL: CoreParameters = CoreParameters {
        is_calibrated: false,
        cycles_per_ns: 3.0,
        issue_width: 6.0,
        loads_per_cycle: 3.0,
        stores_per_cycle: 2.0,
        taken_branches_per_cycle: 1.0,
        reorder_buffer_size: 256,
        return_stack_depth: 32,
        predictor_capacity: 8192,
        memory: MemoryHierarchy {
            line_size: 64,
            page_size: 4096,
            instruction_cache_size: 32 << 10,
            caches: [
                CacheLevel { size: 32 << 10, ways: 8, latency: 4.5, cycles_per_line: 1.0 },
                CacheLevel { size: 1 << 20, ways: 8, latency: 14.0, cycles_per_line: 2.0 },
                CacheLevel { size: 32 << 20, ways: 16, latency: 55.0, cycles_per_line: 4.0 },
            ],
            dram_latency: 350.0,
            dram_cycles_per_line: 11.0,
            tlb_entries: [64, 2048],
            forwarding_latency: 5.0,
        },
        operation_costs: OperationCosts {
            multiply: OperationCost::new(3.0, 0.7),
            divide: [OperationCost::new(12.0, 6.0), OperationCost::new(15.0, 8.0)],
            vector: OperationCost::new(1.3, 0.3),
            float_add: OperationCost::new(3.0, 0.5),
            float_multiply: OperationCost::new(4.0, 0.5),
            float_multiply_add: OperationCost::new(4.0, 0.5),
            float_divide: [OperationCost::new(11.0, 3.0), OperationCost::new(14.0, 5.0)],
            convert: OperationCost::new(4.0, 0.7),
            block: OperationCost::new(20.0, 20.0),
        },
        penalties: Penalties {
            mispredict: 17.0,
            return_overflow: 0.0,
            fetch_miss: 6.0,
            tlb_miss: 7.0,
            page_walk: 40.0,
            line_split: 2.0,
            page_split_load: 4.0,
            page_split_store: 24.0,
            forwarding_failure: 15.0,
            line_transfer: 150.0,
            atomic: 18.0,
            fence: 35.0,
            spin: 65.0,
            serialize: 50.0,
            denormal: 150.0,
            page_fault: 2500.0,
            system_call: 250.0,
        },
    };

    /// The cost of `instruction`'s operation, excluding any load or store.
    pub fn get_operation_cost(&self, instruction: &DecodedInstruction) -> OperationCost {
        let (costs, penalties) = (&self.operation_costs, &self.penalties);
        let size_index = usize::from(instruction.element_size >= 8);
        let unpipelined = |cycles| OperationCost::new(cycles, cycles);
        match instruction.class {
            OperationClass::Nop | OperationClass::Move => OperationCost::new(0.0, 0.0),
            OperationClass::Alu => OperationCost::new(1.0, 0.0),
            OperationClass::Mul => costs.multiply,
            OperationClass::Div => costs.divide[size_index],
            OperationClass::Vector => costs.vector,
            OperationClass::FloatAdd => costs.float_add,
            OperationClass::FloatMul => costs.float_multiply,
            OperationClass::FloatMulAdd => costs.float_multiply_add,
            OperationClass::FloatDiv => costs.float_divide[size_index],
            OperationClass::Convert => costs.convert,
            OperationClass::Block => costs.block,
            OperationClass::Atomic => unpipelined(penalties.atomic),
            OperationClass::Fence => unpipelined(penalties.fence),
            OperationClass::Spin => unpipelined(penalties.spin),
            OperationClass::Serializing => unpipelined(penalties.serialize),
            OperationClass::SystemCall => unpipelined(penalties.system_call),
        }
    }
}

impl Default for CoreParameters {
    fn default() -> CoreParameters {
        CoreParameters::TYPICAL
    }
}
