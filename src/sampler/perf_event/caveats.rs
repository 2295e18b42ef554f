//! Caveats about sampled events that missed part of a run.

use std::collections::BTreeMap;

use super::event_set::EventSet;
use crate::os::clock::MILLISECOND;
use crate::recording::{Caveat, EventRole};
use crate::sampler::caveats::describe_missing_roles;

/// An event that held a counter for a smaller fraction of the CPU time was displaced.
const MIN_RUNNING_FRACTION: f64 = 0.8;
/// In a shorter run, the delay between opening the task clock and opening the events is significant.
const MIN_CPU_NS: u64 = 100 * MILLISECOND;

pub fn collect_caveats(event_set: &mut EventSet, cpu_ns: u64) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    if event_set.denied_thread_count > 0 {
        let message = format!(
            "child processes denied access, so {} of their threads went unsampled; run corewait with CAP_SYS_PTRACE",
            event_set.denied_thread_count
        );
        caveats.push(Caveat::new("denied", message));
    }
    if !event_set.plans.is_empty() {
        caveats.extend(describe_running_times(&event_set.read_running_times_ns(), cpu_ns));
    }
    caveats
}

/// Describes the roles that are absent from `running_times_ns`, and those whose time is far below `cpu_ns`.
fn describe_running_times(running_times_ns: &BTreeMap<EventRole, u64>, cpu_ns: u64) -> Vec<Caveat> {
    let describe_role = |(role, &running_ns): (&EventRole, &u64)| {
        let fraction = running_ns as f64 / cpu_ns as f64;
        (cpu_ns >= MIN_CPU_NS && fraction < MIN_RUNNING_FRACTION)
            .then(|| format!("{} ({:.0}%)", role.describe(), 100.0 * fraction))
    };
    let displaced_roles: Vec<_> = running_times_ns.iter().filter_map(describe_role).collect();
    let message = format!(
        "samples are missing, as some events had a counter for only part of the CPU time: {}; stop other profilers, \
         or use --sampler timer",
        displaced_roles.join(", ")
    );
    let displaced = (!displaced_roles.is_empty()).then(|| Caveat::new("displaced", message));
    describe_missing_roles(|role| running_times_ns.contains_key(&role)).into_iter().chain(displaced).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_and_displaced_events_are_reported() {
        let cpu_ns = 1000 * MILLISECOND;
        assert!(describe_running_times(&EventRole::ALL.map(|role| (role, cpu_ns)).into(), cpu_ns).is_empty());
        let running_times = [(EventRole::Main, cpu_ns), (EventRole::Memory, cpu_ns / 4), (EventRole::Branch, cpu_ns)];
        let [missing, displaced] = &describe_running_times(&running_times.into(), cpu_ns)[..] else { panic!() };
        assert!(missing.message.ends_with("for front-end stalls"), "{missing:?}");
        assert!(displaced.message.contains(": memory stalls (25%);"), "{displaced:?}");
    }
}
