//! Assigns roles to the events of a data file.

use anyhow::{Result, ensure};

use crate::cpu::{self, RoleMatch};
use crate::perf_data::Event;
use crate::recording::{Caveat, EventDescriptor, EventRole, Unit};

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;
/// The configs of cpu-clock and task-clock.
const CLOCK_CONFIGS: [u64; 2] = [0, 1];
/// The terms that perf accepts after any event's name.
const SAMPLING_TERMS: [&str; 12] = [
    "period",
    "freq",
    "time",
    "call-graph",
    "stack-size",
    "max-stack",
    "branch_type",
    "inherit",
    "no-inherit",
    "overwrite",
    "no-overwrite",
    "percore",
];

/// An event's name, and the type and config of its `perf_event_attr`.
#[derive(Clone, Copy)]
pub struct EventIdentity<'e> {
    name: &'e str,
    kind: u32,
    config: u64,
}

impl<'e> EventIdentity<'e> {
    pub fn from_event(event: &'e Event) -> EventIdentity<'e> {
        EventIdentity { name: &event.name, kind: event.kind, config: event.config }
    }

    /// A core PMU's event whose number is unknown.
    pub fn from_name(name: &'e str, is_cycles: bool) -> EventIdentity<'e> {
        let (kind, config) = if is_cycles { (HARDWARE, 0) } else { (RAW, u64::MAX) };
        EventIdentity { name, kind, config }
    }

    /// Whether `name` is the event's, with or without its PMU and modifiers.
    fn has_name(&self, name: &str) -> bool {
        self.name == name || strip_pmu_name(self).split([':', ',']).next() == Some(name)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct RoleAssignment {
    pub unit: Unit,
    /// Indexed by event.
    pub roles: Vec<Option<EventRole>>,
    /// Indexed by role.
    pub measures: [Option<EventDescriptor>; 4],
}

impl RoleAssignment {
    /// Fails if `main_name` selected none of `events`.
    pub fn validate_main_event(&self, events: &[EventIdentity], main_name: Option<&str>) -> Result<()> {
        let Some(name) = main_name else { return Ok(()) };
        ensure!(
            self.roles.contains(&Some(EventRole::Main)),
            "it has no samples of --event {name}; its events are: {}",
            events.iter().map(format_event_name).collect::<Vec<_>>().join(", ")
        );
        Ok(())
    }

    /// The caveat for a main event that does not measure time. It names the sampled events that have no role.
    pub fn build_caveat(&self, events: &[EventIdentity], has_samples: impl Fn(usize) -> bool) -> Option<Caveat> {
        let main_event = self.measures[EventRole::Main as usize].as_ref().filter(|_| self.unit == Unit::Events)?;
        let mut message = format!("the counts are of {}, not of cycles or time", main_event.name);
        let omitted = (0..events.len()).filter(|&index| self.roles[index].is_none() && has_samples(index));
        let omitted_names: Vec<String> = omitted.map(|index| format_event_name(&events[index])).collect();
        if !omitted_names.is_empty() {
            message += &format!("; for {}, import again with `--event NAME`", omitted_names.join(", "));
        }
        Some(Caveat::new("events", message))
    }
}

/// Assigns roles to the `events` for which `has_samples` is true. The main event is `main_name`, else cycles, else the
/// clock, else the first.
pub fn assign_roles(
    events: &[EventIdentity],
    cpu_id: &str,
    main_name: Option<&str>,
    has_samples: impl Fn(usize) -> bool,
) -> RoleAssignment {
    let sampled: Vec<usize> = (0..events.len()).filter(|&index| has_samples(index)).collect();
    let matches: Vec<Option<RoleMatch>> =
        events.iter().map(|event| cpu::find_event_role(event.kind, event.config, event.name, cpu_id)).collect();
    let find_events = |role: EventRole| {
        let mut candidates: Vec<_> =
            sampled.iter().filter_map(|&index| Some((index, matches[index].as_ref()?))).collect();
        candidates.retain(|(_, matched)| matched.role == role);
        let best_rank = candidates.iter().map(|(_, matched)| matched.rank).min();
        candidates.retain(|(_, matched)| role == EventRole::Main || Some(matched.rank) == best_rank);
        candidates.into_iter().map(|(index, _)| index).collect::<Vec<_>>()
    };
    let is_clock = |&index: &usize| events[index].kind == SOFTWARE && CLOCK_CONFIGS.contains(&events[index].config);
    let is_eligible = |&index: &usize| main_name.is_none_or(|name| events[index].has_name(name));
    let first_name = sampled.iter().copied().find(is_eligible).map(|index| strip_pmu_name(&events[index]));
    let matches_first_event = |&index: &usize| Some(strip_pmu_name(&events[index])) == first_name;
    let (unit, main) = [
        (Unit::Cycles, find_events(EventRole::Main)),
        (Unit::Ns, sampled.iter().copied().filter(is_clock).collect()),
        (Unit::Events, sampled.iter().copied().filter(matches_first_event).collect()),
    ]
    .into_iter()
    .map(|(unit, candidates)| (unit, candidates.into_iter().filter(is_eligible).collect::<Vec<_>>()))
    .find(|(_, candidates)| !candidates.is_empty())
    .unwrap_or_default();

    let mut assignment = RoleAssignment { unit, roles: vec![None; events.len()], ..RoleAssignment::default() };
    for role in EventRole::ALL {
        let mut candidates = if role == EventRole::Main { main.clone() } else { find_events(role) };
        candidates.retain(|&index| assignment.roles[index].is_none());
        let Some(&first) = candidates.first() else { continue };
        // Two events of one kind would count the same cost twice, unless they count on different core types.
        let mut cores = Vec::new();
        for index in candidates {
            let core = find_core_type(&events[index]);
            if index == first || (core.is_some() && !cores.contains(&None) && !cores.contains(&core)) {
                assignment.roles[index] = Some(role);
                cores.push(core);
            }
        }
        let known_descriptor =
            matches[first].as_ref().filter(|matched| matched.role == role).map(|matched| matched.descriptor.clone());
        assignment.measures[role as usize] = Some(
            known_descriptor.unwrap_or(EventDescriptor { name: format_event_name(&events[first]), penalty: None }),
        );
    }
    assignment
}

/// The PMU that an event is bound to: the `cpu_atom` of `cpu_atom/cycles/`, or else its number.
pub fn find_core_type(event: &EventIdentity) -> Option<String> {
    let number = Some(event.config >> 32).filter(|&number| number != 0 && [HARDWARE, CACHE].contains(&event.kind));
    split_pmu_name(event).0.map(Into::into).or(number.map(|number| format!("pmu{number}")))
}

fn strip_pmu_name<'e>(event: &EventIdentity<'e>) -> &'e str {
    split_pmu_name(event).1
}

/// The PMU and the rest of `pmu/event/`. In `name/terms/`, the terms only configure sampling, and there is no PMU.
fn split_pmu_name<'e>(event: &EventIdentity<'e>) -> (Option<&'e str>, &'e str) {
    let mut parts = event.name.split('/');
    let (prefix, terms) = (parts.next().unwrap_or_default(), parts.next());
    let is_sampling_term = |term: &str| SAMPLING_TERMS.contains(&term.split('=').next().unwrap_or_default());
    match terms.filter(|terms| event.kind != SOFTWARE && !terms.split(',').all(is_sampling_term)) {
        Some(terms) => (Some(prefix), terms),
        None => (None, prefix),
    }
}

fn format_event_name(event: &EventIdentity) -> String {
    if event.name.is_empty() { format!("type {} config {:#x}", event.kind, event.config) } else { event.name.into() }
}
