//! Samples through perf events: the CPU's counters, or the kernel's CPU clock.

mod caveats;
mod counting;
pub(super) mod event;
pub(super) mod event_probe;
mod event_set;
mod periodic_thread;
mod rings;
mod short_threads;
mod trace_thread;
mod wait_sampler;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::counting::EventCounters;
use self::event_set::{EventInfo, EventSet};
use self::rings::{MAX_PENDING_BYTES, SAMPLES_PER_WAKEUP, TimedRecord};
use self::short_threads::ShortThreadCorrector;
use self::trace_thread::TraceThread;
use self::wait_sampler::WaitSampler;
use super::blocked_thread::build_denied_caveat;
use super::caveats::describe_unsampled_time;
use super::interface::{RecordSink, Sampler, SamplerOptions};
use super::tracer::{TraceOutcome, Tracer};
use crate::cpu::{self, Machine};
use crate::os::clock::{self, MICROSECOND, MILLISECOND};
use crate::recording::{EventRole, Recording, Unit};
use crate::stream::{Record, Sample};

const POLL_INTERVAL_NS: u64 = 5 * MILLISECOND;
/// On a saturated server each poll delays the requests in flight. At this interval, those are under 1% of all requests.
const LOW_OVERHEAD_POLL_INTERVAL_NS: u64 = 200 * MILLISECOND;
/// A record is in its ring by this long after its timestamp.
const RECORD_LATENCY_NS: u64 = 50 * MICROSECOND;
/// Converts a period in cycles to an approximate time.
const NOMINAL_CYCLES_PER_NS: u64 = 3;
/// Changing the fast period takes at most the reciprocal of this as its share of the wall time.
const PERIOD_UPDATE_BACKOFF: u64 = 50;
/// The latest samples from whose CPUs the next trace is chosen.
const RECENT_CPU_COUNT: usize = 7;

pub struct PerfEventSampler {
    event_set: EventSet,
    counters: EventCounters,
    trace_thread: TraceThread,
    corrector: ShortThreadCorrector,
    wait_sampler: WaitSampler,
    /// The threads of an attached process, until the first poll.
    initial_records: Vec<Record>,
    own_pid: u32,
    main_period_ns: u64,
    is_fast_enabled: bool,
    last_poll_ns: u64,
    next_poll_ns: u64,
    next_period_update_ns: u64,
    /// While attaching, a new thread can both inherit events and get its own. These are the ids whose samples count.
    selected_events: Option<FxHashMap<u32, Vec<(EventInfo, u64)>>>,
    /// The sampled count, by role and plan index.
    totals: BTreeMap<(EventRole, usize), u64>,
    reported_lost_count: u64,
    /// The CPUs of the latest main samples, which probably still run the program. Traces take turns among them.
    recent_cpus: VecDeque<usize>,
    capture_count: usize,
}

impl PerfEventSampler {
    pub fn open(machine: &Machine, unit: Unit, options: SamplerOptions) -> io::Result<PerfEventSampler> {
        let counted_plans = if unit == Unit::Cycles && options.counts_events { &machine.plans[..] } else { &[] };
        let counters = EventCounters::open(counted_plans, options.attached_pid)?;
        let (event_set, rings) = EventSet::open(machine, unit, options)?;
        let main_period_ns = event_set.main_period / if unit == Unit::Cycles { NOMINAL_CYCLES_PER_NS } else { 1 };
        Ok(PerfEventSampler {
            corrector: ShortThreadCorrector::new(event_set.main_period, main_period_ns),
            event_set,
            counters,
            trace_thread: TraceThread::new(rings)?,
            wait_sampler: WaitSampler::default(),
            initial_records: options.attached_pid.into_iter().flat_map(wait_sampler::list_initial_states).collect(),
            own_pid: std::process::id(),
            main_period_ns,
            is_fast_enabled: false,
            last_poll_ns: 0,
            next_poll_ns: 0,
            next_period_update_ns: 0,
            selected_events: options.attached_pid.map(|_| FxHashMap::default()),
            totals: BTreeMap::new(),
            reported_lost_count: 0,
            recent_cpus: VecDeque::new(),
            capture_count: 0,
        })
    }

    /// Returns the memory size of the records.
    fn forward_records(&mut self, until_ns: u64, sink: &mut RecordSink) -> usize {
        for record in std::mem::take(&mut self.initial_records) {
            self.wait_sampler.observe_record(&record);
            sink(record, None);
        }
        let records = self.trace_thread.drain_records(until_ns);
        let byte_count = records.iter().map(TimedRecord::memory_size).sum();
        for TimedRecord { time_ns, mut record } in records {
            let mut role = None;
            match (&mut record, &mut self.selected_events) {
                (Record::Sample(sample), _) => {
                    let Some(info) = self.classify_sample(sample) else { continue };
                    match info.auxiliary {
                        Some(event) => record = Record::Auxiliary(event, std::mem::take(sample)),
                        None => role = Some(info.role),
                    }
                }
                (Record::Exit { tid, .. }, Some(selected_events)) => _ = selected_events.remove(tid),
                (Record::Lost { samples }, _) => self.reported_lost_count += *samples,
                _ => {}
            }
            self.corrector.observe_record(time_ns, &record);
            self.wait_sampler.observe_record(&record);
            sink(record, role);
        }
        byte_count
    }

    /// The time until the next poll, after one at `now_ns` that read `byte_count` bytes.
    fn choose_poll_interval(&mut self, now_ns: u64, byte_count: usize) -> u64 {
        let elapsed_ns = now_ns - std::mem::replace(&mut self.last_poll_ns, now_ns);
        if !self.wait_sampler.is_low_overhead {
            return self.wait_sampler.choose_dense_interval(now_ns).unwrap_or(POLL_INTERVAL_NS);
        }
        let fill_time_ns = elapsed_ns as f64 * MAX_PENDING_BYTES as f64 / byte_count.max(1) as f64;
        // The interval grows gradually, as a short one can miss the records of a busy program.
        ((fill_time_ns / 4.0) as u64).min(4 * elapsed_ns).clamp(POLL_INTERVAL_NS, LOW_OVERHEAD_POLL_INTERVAL_NS)
    }

    /// Sets the weight of `sample` and returns its event, or `None` if it does not count.
    fn classify_sample(&mut self, sample: &mut Sample) -> Option<EventInfo> {
        // Enabling the fast event also enables its original, which is on corewait's own thread.
        let info = *self.event_set.events.get(&sample.event_id).filter(|_| sample.pid != self.own_pid)?;
        if let Some(selected_events) = &mut self.selected_events {
            let thread_events = selected_events.entry(sample.tid).or_default();
            match thread_events.iter().find(|(selected_info, _)| *selected_info == info) {
                Some(&(_, selected_id)) if selected_id != sample.event_id => return None,
                Some(_) => {}
                None => thread_events.push((info, sample.event_id)),
            }
        }
        if info.auxiliary.is_some() {
            return Some(info);
        }
        self.is_fast_enabled |= info.is_fast && sample.time > self.last_poll_ns;
        if info.role == EventRole::Main {
            sample.period = Some(self.corrector.weigh_sample(sample, info.is_fast)).filter(|&weight| weight > 0)?;
            self.recent_cpus.truncate(RECENT_CPU_COUNT - 1);
            self.recent_cpus.push_front(info.cpu);
        }
        *self.totals.entry((info.role, info.plan_index)).or_default() += sample.period;
        Some(info)
    }

    /// A copy that a thread inherits during a change of state can miss that change, and the kernel can swap it into the
    /// parent, which passes it to every later child. So the state is set again with each period, and after a stray sample.
    fn update_fast_events(&mut self, now_ns: u64) {
        let is_enabled = self.corrector.update_mode(now_ns).is_enabled;
        let has_changed = std::mem::replace(&mut self.is_fast_enabled, is_enabled) != is_enabled;
        if is_enabled && now_ns >= self.next_period_update_ns {
            let start_cpu_ns = clock::read_thread_cpu_ns();
            self.event_set.set_fast_period(self.corrector.generate_fast_period());
            self.event_set.set_fast_events_enabled(true);
            self.next_period_update_ns = now_ns + PERIOD_UPDATE_BACKOFF * (clock::read_thread_cpu_ns() - start_cpu_ns);
        } else if has_changed {
            self.event_set.set_fast_events_enabled(is_enabled);
        }
    }

    /// Names the event of each role, on the core type where it counted most. An event without samples is omitted.
    fn describe_events(&self, recording: &mut Recording) {
        let iter_totals = |role: EventRole| self.totals.iter().filter(move |((event_role, _), _)| *event_role == role);
        for role in EventRole::ALL {
            let largest = iter_totals(role).max_by_key(|(_, total)| **total);
            recording.metadata.events[role as usize] =
                largest.and_then(|(key, _)| self.event_set.descriptors.get(key)).cloned();
        }
        if self.event_set.plans.len() > 1 {
            for (&(_, plan_index), &total) in iter_totals(EventRole::Main) {
                *recording
                    .metadata
                    .core_type_counts
                    .entry(self.event_set.plans[plan_index].core_name.clone())
                    .or_default() += total;
            }
        }
    }
}

impl Sampler for PerfEventSampler {
    fn name(&self) -> &'static str {
        if self.unit() == Unit::Cycles { "counters" } else { "timer" }
    }

    fn unit(&self) -> Unit {
        if self.event_set.plans.is_empty() { Unit::Ns } else { Unit::Cycles }
    }

    fn samples_kernel(&self) -> Option<bool> {
        Some(self.event_set.samples_kernel)
    }

    fn start_sampling(&mut self, _child_pid: Option<u32>) {
        self.trace_thread.start_overflow_guard();
    }

    fn poll_records(&mut self, now_ns: u64, sink: &mut RecordSink) -> u64 {
        if now_ns >= self.next_poll_ns {
            let byte_count = self.forward_records(now_ns - RECORD_LATENCY_NS, sink);
            self.wait_sampler.sample_waits(now_ns, sink);
            self.next_poll_ns = now_ns + self.choose_poll_interval(now_ns, byte_count);
            self.update_fast_events(now_ns);
        }
        self.next_poll_ns
    }

    fn set_low_overhead(&mut self, is_low_overhead: bool) {
        self.wait_sampler.is_low_overhead = is_low_overhead;
        if !is_low_overhead {
            self.next_poll_ns = self.next_poll_ns.min(self.last_poll_ns + POLL_INTERVAL_NS);
        }
    }

    fn stop_sampling(&mut self, sink: &mut RecordSink) {
        self.forward_records(u64::MAX, sink);
        // The kernel reports a loss with the next record that fits, and at the end there may be none. Its own count
        // can also be above 0 after many short processes, although no ring was full.
        let unreported_count = self.event_set.read_lost_count().saturating_sub(self.reported_lost_count);
        if unreported_count > 0 && self.trace_thread.has_ring_been_full() {
            sink(Record::Lost { samples: unreported_count }, None);
        }
    }

    fn read_cpu_time_ns(&mut self) -> u64 {
        self.counters.read_cpu_time_ns()
    }

    fn request_trace(&mut self, tracer: Box<Tracer>) {
        let timeout_ns = clock::now_ns() + 4 * u64::from(SAMPLES_PER_WAKEUP) * self.main_period_ns;
        // The CPUs' timers keep their order, so always taking the latest sample would trace only one thread.
        let cpus: BTreeSet<usize> = self.recent_cpus.drain(..).collect();
        let cpu = cpus.iter().nth(self.capture_count % cpus.len().max(1)).copied();
        self.trace_thread.request_trace(tracer, cpu, timeout_ns);
    }

    fn take_trace(&mut self) -> Option<Box<Tracer>> {
        let tracer = self.trace_thread.take_trace()?;
        self.capture_count += usize::from(tracer.outcome != TraceOutcome::Missed);
        Some(tracer)
    }

    fn finish_recording(mut self: Box<Self>, recording: &mut Recording) -> Result<()> {
        self.describe_events(recording);
        let cpu_ns = recording.runs[0].cpu_us.unwrap_or(0) * MICROSECOND;
        recording.caveats.extend(describe_unsampled_time(self.corrector.unsampled_ns, cpu_ns));
        recording.caveats.extend(self.wait_sampler.is_denied.then(build_denied_caveat));
        recording.caveats.extend(caveats::collect_caveats(&mut self.event_set, cpu_ns));
        let readings = self.counters.into_readings();
        if !readings.is_empty() {
            recording.raw_counter_output = cpu::format_stat_raw(&self.event_set.plans, &readings, cpu_ns);
            cpu::derive_stat(&recording.raw_counter_output, &mut recording.counters)?;
        }
        Ok(())
    }
}
