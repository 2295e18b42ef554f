//! Conversion of a family's event table into the events to open on one PMU.

use super::events::{EventDescriptor, EventRole};
use super::family::{CoreFamily, EventSpec, FixedCounters, Pmu};
use super::{Pipeline, generic};

/// `PERF_TYPE_RAW`.
pub const RAW: u32 = 4;

/// The `precise_ip` level that requests zero skid. Level 3 would restrict an event to one counter.
const PRECISE_IP_LEVEL: u8 = 2;

/// An event, in the terms of `perf_event_attr`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// Its name in stat.raw.
    pub name: String,
    pub kind: u32,
    pub config: u64,
    pub config1: u64,
    /// The first `precise_ip` level to request.
    pub precise_ip: u8,
}

impl Event {
    /// Whether this is one of the kernel's generic events, which recorders accept by name.
    pub fn is_generic(&self) -> bool {
        matches!(self.kind, generic::HARDWARE | generic::CACHE)
    }

    fn from_raw_spec(spec: &EventSpec, pmu: &Pmu) -> Event {
        let precise = if spec.precise { pmu.max_precise.min(PRECISE_IP_LEVEL) } else { 0 };
        Event {
            name: spec.name.into(),
            kind: pmu.kind,
            config: spec.config,
            config1: spec.config1,
            precise_ip: precise,
        }
    }

    /// On a hybrid CPU, the upper 32 bits of a generic event's config hold the PMU type.
    fn from_generic_spec(kind: u32, spec: &EventSpec, pmu: &Pmu) -> Event {
        let pmu_type_bits = if pmu.is_hybrid { u64::from(pmu.kind) << 32 } else { 0 };
        Event { kind, config: pmu_type_bits | spec.config, ..Event::from_raw_spec(spec, pmu) }
    }
}

/// The events for one core type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventPlan {
    /// The PMU's name in sysfs.
    pub pmu: String,
    pub core_name: String,
    /// Empty for all CPUs.
    pub cpus: Vec<usize>,
    /// Whether the machine has other core types, with PMUs of their own.
    pub is_hybrid: bool,
    /// The candidate events for each role, in order of preference. Open them pinned, so that `counted_groups` never
    /// displaces them.
    pub sampled_events: Vec<(EventRole, Vec<(Event, EventDescriptor)>)>,
    /// Groups to count over the whole run, each with its leader first. They are multiplexed on the spare counters.
    pub counted_groups: Vec<Vec<Event>>,
    /// The number of general-purpose counters that remain while one event is sampled for each role.
    pub spare_counter_count: usize,
    pub pipeline: Pipeline,
    /// A caveat on the accuracy of the counts.
    pub note: Option<String>,
}

impl EventPlan {
    pub(super) fn new(family: &CoreFamily, pmu: &Pmu, has_watchdog: bool) -> EventPlan {
        // The NMI watchdog counts cycles on every CPU, and so occupies a counter.
        let reserved_count = EventRole::ALL.len() + usize::from(has_watchdog)
            - usize::from(family.fixed_counters != FixedCounters::None);
        let spare_count = family.counter_count.saturating_sub(reserved_count);
        let no_counter_note = "no counter is left for top-down shares; sysctl kernel.nmi_watchdog=0 frees one";
        EventPlan {
            pmu: pmu.name.clone(),
            core_name: family.name.clone(),
            cpus: pmu.cpus.clone(),
            is_hybrid: pmu.is_hybrid,
            sampled_events: EventRole::ALL.map(|role| (role, list_sampled_events(family, pmu, role))).into(),
            counted_groups: list_counted_groups(family, pmu, spare_count),
            spare_counter_count: spare_count,
            pipeline: family.pipeline,
            note: if spare_count == 0 && family.metrics.is_empty() { Some(no_counter_note) } else { family.note }
                .map(Into::into),
        }
    }
}

/// Samples are summed across core types, so each role's candidates must have the same unit in all `plans`: either stall
/// cycles or misses.
pub fn unify_event_units(plans: &mut [EventPlan]) {
    for index in 0..EventRole::ALL.len() {
        let has_penalty = |plan: &EventPlan, penalty| {
            plan.sampled_events[index]
                .1
                .iter()
                .any(|(event, descriptor)| !event.is_generic() && descriptor.penalty == penalty)
        };
        let mut penalties =
            plans.iter().flat_map(|plan| &plan.sampled_events[index].1).map(|(_, descriptor)| descriptor.penalty);
        let Some(common_penalty) = penalties.find(|&penalty| plans.iter().all(|plan| has_penalty(plan, penalty)))
        else {
            continue;
        };
        for plan in plans.iter_mut().filter(|plan| plan.is_hybrid) {
            plan.sampled_events[index].1.retain(|(_, descriptor)| descriptor.penalty == common_penalty);
        }
    }
}

fn list_sampled_events(family: &CoreFamily, pmu: &Pmu, role: EventRole) -> Vec<(Event, EventDescriptor)> {
    // An instruction-tagging event needs precise sampling, which most virtual machines lack.
    let family_events = family.get_sampled_events(role).iter().filter(|spec| spec.config1 == 0 || pmu.max_precise > 0);
    let generic_events =
        generic::SAMPLED_EVENTS.iter().filter(|entry| entry.0 == role && !family.faulty_events.contains(&entry.2.name));
    (family_events.map(|spec| (Event::from_raw_spec(spec, pmu), spec.to_descriptor())))
        .chain(generic_events.map(|(_, kind, spec)| (Event::from_generic_spec(*kind, spec, pmu), spec.to_descriptor())))
        .collect()
}

/// Each event is a group of its own where the hardware allows, since a group that needs more counters than are spare
/// would never run.
fn list_counted_groups(family: &CoreFamily, pmu: &Pmu, spare_count: usize) -> Vec<Vec<Event>> {
    let mut ungrouped_events: Vec<Event> = match &family.base_events {
        Some(base_events) => {
            base_events.iter().chain(&family.topdown).map(|spec| Event::from_raw_spec(spec, pmu)).collect()
        }
        None => [generic::CYCLES, generic::INSTRUCTIONS]
            .iter()
            .chain(&generic::STALL_EVENTS)
            .map(|spec| Event::from_generic_spec(generic::HARDWARE, spec, pmu))
            .collect(),
    };
    if spare_count == 0 {
        ungrouped_events.retain(|event| {
            family.fixed_counters == FixedCounters::CyclesAndInstructions && event.name == "instructions"
        });
    }
    let metrics: Vec<Event> = family.metrics.iter().map(|spec| Event::from_raw_spec(spec, pmu)).collect();
    ungrouped_events
        .into_iter()
        .map(|event| vec![event])
        .chain(Some(metrics).filter(|group| !group.is_empty()))
        .collect()
}
