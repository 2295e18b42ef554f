//! Requests traces as often as the overhead budget allows, and runs them through the simulator.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::unpaused_traces::UnpausedSchedule;
use crate::collect::Collector;
use crate::cpu::CoreParameters;
use crate::emulator::InstructionIdentity;
use crate::isa::Isa;
use crate::os::{clock, huge_pages, procfs};
use crate::recording::{CodeAddress, TraceStatistics};
use crate::sampler::{ALL_ADDRESSES, Sampler, TraceOutcome, Tracer};
use crate::simulator::{Simulator, TraceContext};
use crate::stream::{Record, Sample};

const HOST_ISA: Isa = Isa::HOST.unwrap();
const MAX_STEPS: usize = 12_000;
/// A pause covers fewer steps than this if the code is new, or if its data is spread over many pages.
const MIN_EVIDENCE_STEPS: usize = 4_000;
/// A pause that covers fewer steps gives little more than an unpaused trace does.
const MIN_USEFUL_STEPS: usize = 500;
/// The length of an extended trace from which the predictor learns long patterns.
const WARM_UP_STEPS: usize = 150_000;
const MAX_PAUSE: Duration = Duration::from_micros(300);
/// What preempting or stopping a thread costs it, beyond the trace itself.
const PAUSE_OVERHEAD_NS: u64 = 40_000;
/// The share of the wall time that traces may take in the first half second. It falls to `MIN_OVERHEAD_SHARE` as the
/// evidence accumulates.
const INITIAL_OVERHEAD_SHARE: f64 = 0.012;
const MIN_OVERHEAD_SHARE: f64 = 0.003;
/// The first traces are the costliest, as they decode their code, and contention shows only after three of them.
const INITIAL_CAPTURE_COUNT: u64 = 6;
const MAX_INITIAL_DELAY_NS: u64 = 20 * clock::MILLISECOND;

/// The traced instructions with which a program gets unpaused traces: it has more code than pauses can cover, but not yet
/// so much that the simulator could run out of room for paused traces.
const LARGE_CODE_INSTRUCTIONS: Range<usize> = 8_000..240_000;
/// An unpaused trace starts only at an instruction with fewer traced executions.
const SUFFICIENT_EXECUTIONS: u64 = 32;
const MAX_STALE_RANGES: usize = 1024;

pub struct TraceScheduler {
    /// `None` while the sampler has it, and if it could not be created.
    tracer: Option<Box<Tracer>>,
    simulator: Simulator,
    /// By process id, the addresses that were mapped or rewritten since the tracer's code was last invalidated.
    stale_ranges: FxHashMap<u32, Vec<Range<u64>>>,
    unpaused: UnpausedSchedule,
    capture_count: u64,
    start_ns: u64,
    request_ns: u64,
    next_request_ns: u64,
    /// Whether to keep to `MIN_OVERHEAD_SHARE` from the start.
    pub uses_min_overhead: bool,
    /// Why traces failed, if the cause is known.
    pub failure_reason: Option<String>,
    /// The phase of the traces whose statistics the simulator holds.
    phase: String,
    /// By phase name.
    statistics: BTreeMap<String, TraceStatistics>,
}

impl TraceScheduler {
    pub fn new(parameters: &CoreParameters, start_ns: u64) -> TraceScheduler {
        let tracer = Tracer::new(MAX_STEPS, MAX_PAUSE).map(Box::new);
        TraceScheduler {
            failure_reason: tracer.as_ref().err().map(|error| format!("cannot map the emulator's code: {error}")),
            tracer: tracer.ok(),
            simulator: Simulator::new(HOST_ISA, parameters),
            stale_ranges: FxHashMap::default(),
            unpaused: UnpausedSchedule::default(),
            phase: String::new(),
            capture_count: 0,
            uses_min_overhead: false,
            start_ns,
            request_ns: start_ns,
            next_request_ns: start_ns,
            statistics: BTreeMap::new(),
        }
    }

    pub fn observe_record(&mut self, record: &Record) {
        let (pid, addresses) = match *record {
            Record::Map(ref mapping) => (mapping.pid, mapping.start..mapping.start.saturating_add(mapping.len)),
            Record::Exec { pid, .. } | Record::MappingsChanged { pid } => (pid, ALL_ADDRESSES),
            Record::Exit { pid, tid, .. } if pid == tid => (pid, ALL_ADDRESSES),
            Record::Sample(ref sample) if self.has_large_code() => return self.unpaused.add_sample(sample),
            _ => return,
        };
        let ranges = self.stale_ranges.entry(pid).or_default();
        ranges.push(addresses);
        if ranges.len() > MAX_STALE_RANGES {
            *ranges = vec![ALL_ADDRESSES];
        }
    }

    fn has_large_code(&self) -> bool {
        LARGE_CODE_INSTRUCTIONS.contains(&self.simulator.instruction_count())
    }

    fn invalidate_code(&mut self, tracer: &mut Tracer, collector: &mut Collector) {
        // Rewritten code was generated, and an empty range drops the identities of just that.
        collector.take_rewritten_pids().for_each(|pid| tracer.invalidate_range(pid, &(0..0)));
        for (pid, ranges) in self.stale_ranges.drain() {
            ranges.iter().for_each(|addresses| tracer.invalidate_range(pid, addresses));
        }
    }

    /// Traces from the latest sample whose code lacks evidence, if one is due.
    fn trace_recent_sample(&mut self, collector: &mut Collector) {
        let lacks_evidence = |sample: &Sample| {
            let address = collector.locate_address(sample.pid, sample.ip);
            address.is_some_and(|address| self.simulator.get_traced_count(address) < SUFFICIENT_EXECUTIONS)
        };
        let Some(sample) = self.unpaused.take_sample(lacks_evidence) else { return };
        let Some(mut tracer) = self.tracer.take() else { return };
        let start_ns = clock::now_ns();
        self.invalidate_code(&mut tracer, collector);
        if tracer.trace_sample(&sample, MIN_EVIDENCE_STEPS).is_some() {
            self.simulate_steps(&mut tracer, (sample.pid, sample.tid), None, collector);
        }
        self.unpaused.delay_next_trace(start_ns, clock::now_ns());
        self.tracer = Some(tracer);
    }

    /// The statistics of all traces, by phase name.
    pub fn take_statistics(&mut self, collector: &Collector) -> BTreeMap<String, TraceStatistics> {
        // Most code of a large program is traced a few times and has no sample nearby, and so can get no row.
        let is_small = self.simulator.instruction_count() < LARGE_CODE_INSTRUCTIONS.start;
        let is_near_sample = collector.create_neighborhood_test();
        self.finish_phase(|address| is_small || is_near_sample(address));
        std::mem::take(&mut self.statistics)
    }

    pub fn set_phase(&mut self, phase: &str) {
        if phase != self.phase {
            self.finish_phase(|_| true);
            self.phase = phase.into();
        }
    }

    fn finish_phase(&mut self, is_relevant: impl Fn(CodeAddress) -> bool) {
        let phase = std::mem::take(&mut self.phase);
        if self.simulator.has_statistics() {
            self.simulator.move_statistics(self.statistics.entry(phase).or_default(), is_relevant);
        }
    }

    /// Requests a paused trace if one is due. While a CPU is free, also takes an unpaused one if that is due.
    pub fn request_trace_if_due(
        &mut self,
        sampler: &mut dyn Sampler,
        collector: &mut Collector,
        is_cpu_saturated: bool,
    ) {
        match is_cpu_saturated {
            true => self.unpaused.postpone_traces(clock::now_ns()),
            false => self.trace_recent_sample(collector),
        }
        let now_ns = clock::now_ns();
        if let Some(mut tracer) = self.tracer.take_if(|_| now_ns >= self.next_request_ns) {
            self.invalidate_code(&mut tracer, collector);
            tracer.max_duration = if is_cpu_saturated { MAX_PAUSE / 2 } else { MAX_PAUSE };
            self.request_ns = now_ns;
            sampler.request_trace(tracer);
        }
    }

    /// Takes back `tracer`, and adds its trace to the statistics. If `is_cpu_saturated`, that work takes CPU
    /// time from the program, and so counts as overhead.
    pub fn simulate_trace(&mut self, mut tracer: Box<Tracer>, collector: &mut Collector, is_cpu_saturated: bool) {
        let start_cpu_ns = clock::read_thread_cpu_ns();
        let mut is_replaceable = false;
        match tracer.outcome {
            TraceOutcome::Captured { pid, tid } => {
                self.capture_count += 1;
                is_replaceable = tracer.steps.len() < MIN_USEFUL_STEPS && self.has_large_code() && !is_cpu_saturated;
                let evidence_count = self.extend_trace(&mut tracer, is_cpu_saturated);
                self.simulate_steps(&mut tracer, (pid, tid), Some(evidence_count), collector);
            }
            TraceOutcome::AccessDenied => {
                let reason = "its memory may not be read; it is not dumpable, or it is not corewait's child and \
                              kernel.yama.ptrace_scope is over 0";
                self.failure_reason = Some(reason.into());
            }
            TraceOutcome::Missed => {}
        }
        let simulation_ns = if is_cpu_saturated { clock::read_thread_cpu_ns() - start_cpu_ns } else { 0 };
        self.delay_next_trace(
            tracer.pause_ns + PAUSE_OVERHEAD_NS + simulation_ns,
            self.uses_min_overhead || is_replaceable,
        );
        self.tracer = Some(tracer);
    }

    /// Continues the trace while its thread runs, and returns the number of steps that count as evidence. Pages that are
    /// read now can hold later data, so the added steps count only if the pause was too short to characterise the code.
    fn extend_trace(&self, tracer: &mut Tracer, is_cpu_saturated: bool) -> usize {
        let paused_count = tracer.steps.len();
        let evidence_count = if paused_count < MIN_EVIDENCE_STEPS { MAX_STEPS } else { paused_count };
        let total_count = match is_cpu_saturated {
            true => MIN_EVIDENCE_STEPS / 2,
            // Later memory soon derails large code, and a warm-up would mostly decode code that has no samples.
            false if paused_count < MIN_USEFUL_STEPS && self.has_large_code() => MAX_STEPS,
            false if self.simulator.is_mispredicting() => WARM_UP_STEPS,
            false if paused_count < MAX_STEPS => 3 * MAX_STEPS,
            false => 0,
        };
        tracer.extend_trace(total_count);
        evidence_count
    }

    /// Simulates the first `evidence_count` steps of `tracer`, after a warm-up with the rest. `None` stands for all
    /// steps of an unpaused trace.
    fn simulate_steps(
        &mut self,
        tracer: &mut Tracer,
        (pid, tid): (u32, u32),
        evidence_count: Option<usize>,
        collector: &mut Collector,
    ) {
        let Some(instructions) = tracer.emulator.instructions(pid) else { return };
        let accesses = tracer.steps.iter().take(MAX_STEPS).filter(|step| step.address != 0);
        collector.add_traced_accesses(
            pid,
            accesses.map(|step| (instructions[step.instruction_index as usize].ip, step.address)),
        );
        tracer.emulator.translate_steps(pid, &mut tracer.steps, |instruction| {
            let bytes = instruction.bytes();
            let address = collector.locate_instruction(pid, instruction.ip, bytes)?;
            let decode = || HOST_ISA.decode_bytes(bytes, address.address).unwrap_or_default();
            self.simulator.has_capacity(address).then(|| InstructionIdentity {
                model_index: self.simulator.intern_instruction(address, decode),
                is_constant: !collector.is_generated_code(address),
            })
        });
        let (evidence, warm_up) = tracer.steps.split_at(evidence_count.unwrap_or(usize::MAX).min(tracer.steps.len()));
        let resident_bytes = procfs::read_resident_bytes(pid).unwrap_or(u64::MAX);
        let context = TraceContext {
            pid,
            tid,
            is_unpaused: evidence_count.is_none(),
            resident_bytes,
            is_huge_page: &huge_pages::create_huge_page_test(tid),
        };
        self.simulator.warm_up(warm_up, &context);
        self.simulator.simulate_trace(evidence, &context);
    }

    /// Delays the next request until `overhead_ns` is within the overhead share.
    fn delay_next_trace(&mut self, overhead_ns: u64, uses_min_overhead: bool) {
        let half_seconds = (self.request_ns - self.start_ns) as f64 / 5e8;
        let initial_share = if uses_min_overhead { MIN_OVERHEAD_SHARE } else { INITIAL_OVERHEAD_SHARE };
        let share = (initial_share / half_seconds.max(1.0).sqrt()).max(MIN_OVERHEAD_SHARE);
        // The cap keeps one trace that a loaded machine delayed from costing the rest of the run its evidence.
        let delay_ns = (overhead_ns.min(5 * clock::to_ns(MAX_PAUSE)) as f64 / share) as u64;
        let max_delay_ns = if self.capture_count < INITIAL_CAPTURE_COUNT { MAX_INITIAL_DELAY_NS } else { u64::MAX };
        self.next_request_ns = self.request_ns + delay_ns.min(max_delay_ns);
    }
}
