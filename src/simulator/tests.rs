//! Synthetic traces of small loops, each with one memory or pipeline stall and a control without it.

use super::cache::mix_bits;
use super::*;
use crate::recording::{InstructionStatistics, StallKind, TraceStatistics};

const BASE_ADDRESS: u64 = 1 << 30;
const TRACE_COUNT: u64 = 12;
const ITERATION_COUNT: u64 = 1500;
const X86_LOAD: &str = "add rax, qword ptr [rdi]";

/// A loop, given by the instructions before its backward branch.
struct LoopFixture<'a> {
    isa: Isa,
    code: &'a [&'a str],
    /// The data address, by iteration and instruction index.
    address: &'a dyn Fn(u64, usize) -> u64,
    /// The context of each trace, by its index.
    context: &'a dyn Fn(u64) -> TraceContext<'a>,
    has_denormal: bool,
}

impl<'a> LoopFixture<'a> {
    fn new(code: &'a [&'a str], address: &'a dyn Fn(u64, usize) -> u64) -> Self {
        LoopFixture { isa: Isa::X86_64, code, address, context: &|_| TraceContext::default(), has_denormal: false }
    }

    fn simulate(&self) -> TraceStatistics {
        let mut simulator = Simulator::new(self.isa, &CoreParameters::TYPICAL);
        let branch = if self.isa == Isa::X86_64 { "jne 0x0" } else { "b.ne 0x0" };
        for (text, address) in self.code.iter().chain([&branch]).zip((0..).step_by(4)) {
            let decoded = DecodedInstruction { length: 4, ..self.isa.parse_text(text) };
            simulator.intern_instruction(CodeAddress { library: 0, address }, || decoded);
        }
        let mut statistics = TraceStatistics::default();
        for trace_index in 0..TRACE_COUNT {
            let iterations = trace_index * ITERATION_COUNT..(trace_index + 1) * ITERATION_COUNT;
            let steps = iterations.flat_map(|iteration| {
                (0..=self.code.len()).map(move |index| TraceStep {
                    instruction_index: index as u32,
                    address: BASE_ADDRESS + (self.address)(iteration, index),
                    is_unknown: false,
                    has_denormal: self.has_denormal,
                })
            });
            simulator.simulate_trace(&steps.collect::<Vec<_>>(), &(self.context)(trace_index));
        }
        simulator.move_statistics(&mut statistics, |_| true);
        statistics
    }

    /// The memory stall of the instruction at `index`, if it takes more than half of the loop's cycles.
    fn find_memory_stall(&self, index: usize) -> Option<StallKind> {
        let statistics = self.simulate();
        let instruction = get_instruction(&statistics, index);
        (instruction.memory_stall_cycles > sum_cycles(&statistics) / 2).then(|| instruction.find_memory_kind().0)
    }
}

fn get_instruction(statistics: &TraceStatistics, index: usize) -> InstructionStatistics {
    statistics.instructions[&CodeAddress { library: 0, address: 4 * index as u64 }]
}

fn sum_cycles(statistics: &TraceStatistics) -> u64 {
    let cycles = statistics.instructions.values().flat_map(|instruction| {
        [
            instruction.execution_cycles,
            instruction.dependency_stall_cycles,
            instruction.slow_operation_cycles,
            instruction.mispredict_cycles,
            instruction.memory_stall_cycles,
        ]
    });
    cycles.sum()
}

#[test]
fn miss_level_follows_working_set() {
    let count_misses = |bytes: u64| {
        let address = |iteration, _| (mix_bits(iteration) % bytes) & !7;
        let load = get_instruction(&LoopFixture::new(&[X86_LOAD], &address).simulate(), 0);
        assert!(load.footprint.abs_diff(bytes) <= bytes / 8, "{bytes}: {}", load.footprint);
        [load.l1_misses, load.misses, load.dram_accesses].map(|count| count > load.executions / 2)
    };
    assert_eq!(count_misses(16 << 10), [false, false, false]);
    assert_eq!(count_misses(256 << 10), [true, false, false]);
    assert_eq!(count_misses(8 << 20), [true, true, false]);
    assert_eq!(count_misses(256 << 20), [true, true, true]);
}

#[test]
fn footprint_is_bounded_by_lines_and_resident_size() {
    let scatter = |index: u64| (mix_bits(index) % (1 << 29)) & !63;
    let few_lines = |iteration, _| scatter(mix_bits(iteration) % 2000);
    let footprint = get_instruction(&LoopFixture::new(&[X86_LOAD], &few_lines).simulate(), 0).footprint;
    assert!((100 << 10..160 << 10).contains(&footprint), "{footprint}");
    let many_lines = |iteration, _| scatter(iteration);
    let context = |_| TraceContext { resident_bytes: 30 << 20, ..TraceContext::default() };
    let fixture = LoopFixture { context: &context, ..LoopFixture::new(&[X86_LOAD], &many_lines) };
    assert_eq!(get_instruction(&fixture.simulate(), 0).footprint, 30 << 20);
}

#[test]
fn miss_is_attributed_to_first_access() {
    // Two 32-byte loads per iteration. If they are unaligned, the second crosses into the next line.
    for (start, stride, expected_index) in [(0, 64, 0), (16, 64, 1), (16, -64, 0)] {
        let address = |iteration, index| {
            ((1u64 << 26) + start + 32 * index as u64).wrapping_add_signed(iteration as i64 * stride)
        };
        let statistics = LoopFixture::new(&["vmovups ymm0, ymmword ptr [rdi]"; 2], &address).simulate();
        let misses = [0, 1].map(|index| get_instruction(&statistics, index).l1_misses);
        assert!(misses[expected_index] > 100 * misses[1 - expected_index], "{start} {stride}: {misses:?}");
    }
}

#[test]
fn power_of_two_stride_conflicts() {
    for (stride, expected) in [(1024, Some(StallKind::Conflict)), (1088, None)] {
        let address = |iteration, _| iteration % 200 * stride;
        let fixture = LoopFixture::new(&[X86_LOAD], &address);
        assert_eq!(fixture.find_memory_stall(0), expected, "{stride}");
        let load = get_instruction(&fixture.simulate(), 0);
        assert_eq!((load.is_strided(), load.stride), (true, stride));
    }
}

#[test]
fn huge_pages_remove_tlb_stall() {
    let address = |iteration, _| {
        let page = iteration * 1237 % 4000;
        page * 4096 + mix_bits(page) % 64 * 64
    };
    let small_pages = LoopFixture::new(&["mov rax, qword ptr [rax]"], &address);
    assert_eq!(small_pages.find_memory_stall(0), Some(StallKind::Tlb));
    let context = |_| TraceContext { is_huge_page: &|_| true, ..TraceContext::default() };
    assert_eq!(get_instruction(&LoopFixture { context: &context, ..small_pages }.simulate(), 0).tlb_cycles, 0);
}

#[test]
fn access_across_page_is_split() {
    for (offset, expected) in [(4092, Some(StallKind::Split)), (4088, None)] {
        assert_eq!(LoopFixture::new(&["mov qword ptr [rdi], rax"], &|_, _| offset).find_memory_stall(0), expected);
    }
}

#[test]
fn wide_load_cannot_forward_from_narrow_store() {
    let cases = [
        (Isa::X86_64, ["mov byte ptr [rsi], cl", "mov rax, qword ptr [rdi]"], Some(StallKind::Forward)),
        (Isa::X86_64, ["mov qword ptr [rsi], rcx", "mov al, byte ptr [rdi]"], None),
        (Isa::Aarch64, ["strb w2, [x1]", "ldr x3, [x0]"], Some(StallKind::Forward)),
        (Isa::Aarch64, ["str x2, [x1]", "ldp x3, x4, [x0]"], None),
    ];
    for (isa, code, expected) in cases {
        let fixture = LoopFixture { isa, ..LoopFixture::new(&code, &|_, _| 0) };
        assert_eq!(fixture.find_memory_stall(1), expected, "{code:?}");
        let stores: Vec<u64> = fixture.simulate().interferences.keys().map(|(_, store)| store.address).collect();
        assert_eq!(stores, Vec::from_iter(expected.map(|_| 0)));
    }
}

#[test]
fn contention_requires_concurrent_threads_on_one_line() {
    let alternating = |trace_index: u64| TraceContext { tid: 1 + trace_index as u32 % 2, ..TraceContext::default() };
    let successive = |trace_index: u64| TraceContext { tid: 1 + trace_index as u32, ..TraceContext::default() };
    type ContextBuilder = fn(u64) -> TraceContext<'static>;
    let cases: [(ContextBuilder, u64, StallKind); 4] = [
        (alternating, 0, StallKind::Sharing),
        (alternating, 8, StallKind::FalseSharing),
        (alternating, 64, StallKind::Atomic),
        (successive, 0, StallKind::Atomic),
    ];
    for (context, distance, expected) in cases {
        let address = |iteration, _| iteration / ITERATION_COUNT % 2 * distance;
        let context = |trace_index| context(trace_index);
        let fixture = LoopFixture { context: &context, ..LoopFixture::new(&["lock add qword ptr [rdi], 1"], &address) };
        assert_eq!(fixture.find_memory_stall(0), Some(expected), "{distance}");
    }
}

#[test]
fn slow_operations_are_separate_from_work() {
    let multiply = "vmulsd xmm0, xmm1, xmm2";
    for (text, has_denormal, is_slow) in [
        ("vdivsd xmm0, xmm1, xmm2", false, true),
        ("rdtscp", false, true),
        (multiply, true, true),
        (multiply, false, false),
    ] {
        let statistics = LoopFixture { has_denormal, ..LoopFixture::new(&[text], &|_, _| 0) }.simulate();
        let slow_cycles = get_instruction(&statistics, 0).slow_operation_cycles;
        assert_eq!(slow_cycles > sum_cycles(&statistics) / 2, is_slow, "{text}");
    }
}

/// The statistics of `code`, executed in the order of `indexes`.
fn simulate_path(code: &[&str], indexes: impl Iterator<Item = u32>, is_unknown: bool) -> TraceStatistics {
    let mut simulator = Simulator::new(Isa::X86_64, &CoreParameters::TYPICAL);
    for (text, address) in code.iter().zip((0..).step_by(4)) {
        simulator.intern_instruction(CodeAddress { library: 0, address }, || DecodedInstruction {
            length: 4,
            ..Isa::X86_64.parse_text(text)
        });
    }
    let steps = indexes.map(|instruction_index| TraceStep { instruction_index, is_unknown, ..TraceStep::default() });
    let mut statistics = TraceStatistics::default();
    simulator.simulate_trace(&steps.collect::<Vec<_>>(), &TraceContext::default());
    simulator.move_statistics(&mut statistics, |_| true);
    statistics
}

#[test]
fn returns_mispredict_beyond_return_stack() {
    for (depth, expected_percent) in [(16, 0), (128, 37)] {
        // Each call is from one of two sites at random, and each return goes to the instruction after it.
        let list_steps = |descent: u64| {
            let sites = (0..depth).map(move |level| 2 * (mix_bits(descent * depth + level) as u32 % 2));
            sites.clone().chain(sites.rev().flat_map(|site| [4, site + 1]))
        };
        let code = ["call 0x0", "nop", "call 0x0", "nop", "ret"];
        let returns = get_instruction(&simulate_path(&code, (0..4096 / depth).flat_map(list_steps), false), 4);
        assert!((100 * returns.mispredicts / returns.executions).abs_diff(expected_percent) <= 5, "{depth}");
    }
}

#[test]
fn guessed_outcomes_are_not_mispredicts() {
    for is_unknown in [false, true] {
        let indexes = (0..2000).flat_map(|iteration| [0, 1 + mix_bits(iteration) as u32 % 2]);
        let branch = get_instruction(&simulate_path(&["je 0x8", "nop", "nop"], indexes, is_unknown), 0);
        assert_eq!((branch.mispredicts == 0, branch.unknown_outcomes > 0), (is_unknown, is_unknown));
    }
}
