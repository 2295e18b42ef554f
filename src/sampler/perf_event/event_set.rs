//! The sampled events of one run: one descriptor for each event, CPU and initial thread.

use std::collections::BTreeMap;
use std::io;

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use rustc_hash::{FxHashMap, FxHashSet};

use super::event::{self, EventTarget};
use super::rings::Rings;
use crate::cpu::{EventPlan, Machine};
use crate::os::process_tree::ProcessTree;
use crate::os::procfs;
use crate::recording::{EventDescriptor, EventRole, Unit};
use crate::sampler::interface::SamplerOptions;
use crate::stream::AuxiliaryEvent;

/// A timer sample costs a virtual machine 15 to 45 µs, which is 1% to 3.5% of this period. Both periods are primes, to
/// avoid aliasing with the program's own periods.
const TIMER_PERIOD_NS: f64 = 1_277_011.0;
const CYCLE_PERIOD: f64 = 2_500_009.0;
/// The kernel's timer fires no more often than this, yet reports the requested period.
const MIN_PERIOD: u64 = 10_000;
/// The rates of stall events differ a thousandfold between programs, so the kernel adjusts their periods to this rate.
const STALL_EVENT_HZ: f64 = 400.0;
const MAX_FREQUENT_DUMP_BYTES: u32 = 8 << 10;
const PAGE_FAULT_HZ: u64 = 1_000;

/// Identifies the samples of one open event.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EventInfo {
    pub role: EventRole,
    /// Whether this is the short-period copy of the main event; see `short_threads`.
    pub is_fast: bool,
    pub cpu: usize,
    pub plan_index: usize,
    /// If present, `role` does not apply.
    pub auxiliary: Option<AuxiliaryEvent>,
}

pub struct EventSet {
    online_cpus: Vec<usize>,
    /// Empty for the timer.
    pub plans: Vec<EventPlan>,
    rate: f64,
    pub main_period: u64,
    /// Whether the main event also samples kernel mode, which needs privileges.
    pub samples_kernel: bool,
    /// By the kernel's event id.
    pub events: FxHashMap<u64, EventInfo>,
    /// By role and plan index.
    pub descriptors: BTreeMap<(EventRole, usize), EventDescriptor>,
    /// The number of threads in descendants of an attached process that denied access.
    pub denied_thread_count: usize,
    counters: Vec<Counter>,
}

impl EventSet {
    /// Opens the events on `attached_pid`, or else on the next program that this thread starts.
    pub fn open(machine: &Machine, unit: Unit, options: SamplerOptions) -> io::Result<(EventSet, Rings)> {
        let SamplerOptions { rate, attached_pid, records_stacks, .. } = options;
        let uses_counters = unit == Unit::Cycles;
        let mut event_set = EventSet {
            online_cpus: machine.online_cpus.clone(),
            plans: if uses_counters { machine.plans.clone() } else { Vec::new() },
            rate,
            main_period: ((if uses_counters { CYCLE_PERIOD } else { TIMER_PERIOD_NS } / rate) as u64).max(MIN_PERIOD),
            samples_kernel: event::build_software_event(Software::DUMMY, EventTarget::NextProgram)
                .include_kernel()
                .build()
                .is_ok(),
            events: FxHashMap::default(),
            descriptors: BTreeMap::new(),
            denied_thread_count: 0,
            counters: Vec::new(),
        };
        // The rings belong to disabled events on this thread, because a sampled thread can exit at any time.
        let mut ring_owner = event::build_software_event(Software::DUMMY, EventTarget::NextProgram);
        let rings = Rings::new(machine.online_cpus.len(), records_stacks, || {
            open_on_cpus(ring_owner.inherit(false), &machine.online_cpus)
        })?;
        match attached_pid {
            None => event_set.open_on_target(EventTarget::NextProgram, &rings)?,
            Some(pid) => event_set.attach_to_process(pid, &rings)?,
        }
        Ok((event_set, rings))
    }

    pub fn set_fast_events_enabled(&mut self, is_enabled: bool) {
        for counter in self.iter_fast_counters() {
            _ = if is_enabled { counter.enable() } else { counter.disable() };
        }
    }

    /// Sets the period of the fast events that new threads inherit.
    pub fn set_fast_period(&mut self, period: u64) {
        self.iter_fast_counters().for_each(|counter| _ = event::set_period(counter, period.max(MIN_PERIOD)));
    }

    fn iter_fast_counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        self.counters.iter_mut().filter(|counter| self.events.get(&counter.id()).is_some_and(|info| info.is_fast))
    }

    /// The kernel's count of records that did not fit the rings.
    pub fn read_lost_count(&mut self) -> u64 {
        self.counters.iter_mut().filter_map(|counter| counter.read_full().ok()?.lost()).sum()
    }

    /// The time for which the sampled event of each role held a counter, summed over CPUs and threads.
    pub fn read_running_times_ns(&mut self) -> BTreeMap<EventRole, u64> {
        let mut running_times = BTreeMap::new();
        for counter in &mut self.counters {
            if let Some(info) = self.events.get(&counter.id()).filter(|info| !info.is_fast && info.auxiliary.is_none())
            {
                let running_time = counter.read_full().ok().and_then(|data| data.time_running());
                *running_times.entry(info.role).or_default() += running_time.unwrap_or_default().as_nanos() as u64;
            }
        }
        running_times
    }

    /// Opens events on every thread of `pid` and its descendants. A thread created meanwhile may not have inherited
    /// them, so the scan repeats.
    fn attach_to_process(&mut self, pid: u32, rings: &Rings) -> io::Result<()> {
        let mut attached_tids = FxHashSet::default();
        for _ in 0..3 {
            for tid in ProcessTree::list_threads(pid).into_iter().filter(|&tid| attached_tids.insert(tid)) {
                match self.open_on_target(EventTarget::Thread(tid), rings) {
                    Err(error) if event::is_denied_descendant(&error, pid, tid) => self.denied_thread_count += 1,
                    Err(error) if !event::has_thread_exited(&error) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn open_on_target(&mut self, target: EventTarget, rings: &Rings) -> io::Result<()> {
        // Mappings, threads and context switches come from a software event, which is never multiplexed.
        let is_timer = self.plans.is_empty();
        let mut side_band =
            event::build_software_event(if is_timer { Software::CPU_CLOCK } else { Software::DUMMY }, target);
        side_band.mmap(true).mmap2(true).build_id(true).comm(true).comm_exec(true).task(true).context_switch(true);
        side_band.exclude_kernel(!self.samples_kernel).sample_stack_user(rings.dump_bytes);
        let cpus = self.online_cpus.clone();
        let counters = open_on_cpus(side_band.sample_period(self.main_period), &cpus)?;
        self.register_counters(counters, is_timer.then_some((EventRole::Main, false, 0)), rings)?;
        if is_timer {
            self.descriptors.insert((EventRole::Main, 0), EventDescriptor { name: "cpu-clock".into(), penalty: None });
            self.open_fast_event(event::build_software_event(Software::CPU_CLOCK, target), &cpus, 0, rings)?;
        }
        (0..self.plans.len()).try_for_each(|plan_index| self.open_plan(plan_index, target, rings))?;
        if !self.samples_kernel {
            let mut faults = event::build_software_event(Software::PAGE_FAULTS, target);
            faults.sample_frequency(PAGE_FAULT_HZ.min(read_max_hz()));
            self.open_auxiliary_event(AuxiliaryEvent::PageFaults, faults, rings)?;
        }
        if !self.samples_kernel && !is_timer {
            let mut ticks = event::build_software_event(Software::CPU_CLOCK, target);
            ticks.sample_period(TIMER_PERIOD_NS as u64);
            self.open_auxiliary_event(AuxiliaryEvent::UserTime, ticks, rings)?;
        }
        Ok(())
    }

    fn open_auxiliary_event(&mut self, event: AuxiliaryEvent, mut builder: Builder, rings: &Rings) -> io::Result<()> {
        Rings::configure_event(&mut builder);
        // A wakeup would start a trace at this sample.
        builder.wakeup_events(0).sample_stack_user(compute_frequent_dump_bytes(rings));
        for &cpu in &self.online_cpus {
            let counter = event::open_event(builder.one_cpu(cpu))?;
            event::redirect_output(&counter, rings.get_owner(cpu)?)?;
            let info = EventInfo { role: EventRole::Main, is_fast: false, cpu, plan_index: 0, auxiliary: Some(event) };
            self.events.insert(counter.id(), info);
            self.counters.push(counter);
        }
        Ok(())
    }

    /// Opens, for each role of one core type, the first candidate event that the kernel accepts.
    fn open_plan(&mut self, plan_index: usize, target: EventTarget, rings: &Rings) -> io::Result<()> {
        let plan = self.plans[plan_index].clone();
        let is_in_plan = |cpu: &usize| plan.cpus.is_empty() || plan.cpus.contains(cpu);
        let cpus: Vec<usize> = self.online_cpus.iter().copied().filter(is_in_plan).collect();
        let (main_period, stall_hz) = (self.main_period, ((STALL_EVENT_HZ * self.rate) as u64).clamp(1, read_max_hz()));
        let (mut main_event, samples_kernel) = (None, self.samples_kernel);
        for &(role, ref candidates) in &plan.sampled_events {
            let mut attempts = candidates.iter().map(|(event, descriptor)| {
                let mut builder = event::build_hardware_event(event, target);
                // A multiplexed event would miss samples, and nothing scales those.
                builder.pinned(true);
                if role == EventRole::Main {
                    builder
                        .exclude_kernel(!samples_kernel)
                        .sample_period(main_period)
                        .sample_stack_user(rings.dump_bytes)
                } else {
                    builder.sample_frequency(stall_hz)
                };
                Ok((open_on_cpus(&mut builder, &cpus)?, descriptor, builder))
            });
            let first: io::Result<_> = attempts.next().unwrap_or_else(|| Err(io::ErrorKind::Unsupported.into()));
            match first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error))) {
                Ok((counters, descriptor, builder)) => {
                    self.descriptors.insert((role, plan_index), descriptor.clone());
                    self.register_counters(counters, Some((role, false, plan_index)), rings)?;
                    main_event = main_event.or((role == EventRole::Main).then_some(builder));
                }
                Err(error) if role == EventRole::Main => return Err(error),
                Err(_) => {}
            }
        }
        // Opened last, so that it is the one left without a counter if there are too few.
        main_event.map_or(Ok(()), |builder| self.open_fast_event(builder, &cpus, plan_index, rings))
    }

    fn open_fast_event(
        &mut self,
        mut builder: Builder,
        cpus: &[usize],
        plan_index: usize,
        rings: &Rings,
    ) -> io::Result<()> {
        builder.exclude_kernel(!self.samples_kernel).sample_stack_user(compute_frequent_dump_bytes(rings));
        builder.enabled(false).enable_on_exec(false).sample_period(self.main_period);
        self.register_counters(open_on_cpus(&mut builder, cpus)?, Some((EventRole::Main, true, plan_index)), rings)
    }

    /// `purpose` is the role, `is_fast` and plan index, or `None` for an event without samples.
    fn register_counters(
        &mut self,
        counters: Vec<(usize, Counter)>,
        purpose: Option<(EventRole, bool, usize)>,
        rings: &Rings,
    ) -> io::Result<()> {
        for (cpu, counter) in counters {
            event::redirect_output(&counter, rings.get_owner(cpu)?)?;
            let info = purpose.map(|(role, is_fast, plan_index)| EventInfo {
                role,
                is_fast,
                cpu,
                plan_index,
                auxiliary: None,
            });
            self.events.extend(info.map(|info| (counter.id(), info)));
            self.counters.push(counter);
        }
        Ok(())
    }
}

/// The stack dump size of an event that can fire far more often than the main event.
fn compute_frequent_dump_bytes(rings: &Rings) -> u32 {
    (rings.dump_bytes / 4).min(MAX_FREQUENT_DUMP_BYTES)
}

/// An inherited event can write to a ring only if it is bound to one CPU.
fn open_on_cpus(builder: &mut Builder, cpus: &[usize]) -> io::Result<Vec<(usize, Counter)>> {
    Rings::configure_event(builder);
    cpus.iter().map(|&cpu| Ok((cpu, event::open_event(builder.one_cpu(cpu))?))).collect()
}

/// The kernel lowers this limit by itself when its sampling interrupts run long.
fn read_max_hz() -> u64 {
    procfs::read_kernel_setting("perf_event_max_sample_rate").map_or(u64::MAX, |limit| limit.max(1) as u64)
}
