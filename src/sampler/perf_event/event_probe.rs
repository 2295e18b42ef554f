//! Finds the events that count on this machine. An event can open and stay at zero, as those that an Arm core lacks do,
//! and a pinned event can find no free counter.

use std::hint::black_box;

use perf_event::Counter;

use super::event::{self, EventTarget};
use crate::cpu::{Event, EventPlan};
use crate::os::scheduler;

/// The sizes of the workload's buffer. A size is tried only while an event is still at zero.
const BUFFER_BYTES: [usize; 3] = [256 << 10, 2 << 20, 16 << 20];
const CACHE_LINE_BYTES: usize = 64;
/// A precise event needs a period. The workload never reaches this one.
const SAMPLE_PERIOD: u64 = 1 << 30;

/// Returns `plan` without each role's leading candidates that do not count. It is unchanged if this process may not run
/// on any CPU of `plan`.
pub fn remove_dead_events(mut plan: EventPlan) -> EventPlan {
    // Another thread does the work, so that the program does not inherit its affinity.
    std::thread::scope(|scope| {
        _ = std::thread::Builder::new().spawn_scoped(scope, || {
            let can_run_on = |&cpu: &usize| scheduler::pin_thread(scheduler::get_thread_id(), cpu).is_ok();
            if plan.cpus.is_empty() || plan.cpus.iter().any(can_run_on) {
                while remove_dead_preferred_events(&mut plan) {}
            }
        });
    });
    plan
}

/// Counts the first candidates of all roles together, and removes those that fail. Returns whether it removed any.
fn remove_dead_preferred_events(plan: &mut EventPlan) -> bool {
    let preferred_events = plan.sampled_events.iter().map(|(_, candidates)| candidates.first());
    let mut probes: Vec<_> = preferred_events.map(|candidate| Some(CounterProbe::open(&candidate?.0))).collect();
    for buffer_bytes in BUFFER_BYTES {
        run_workload(buffer_bytes);
        if probes.iter_mut().flatten().all(|probe| probe.is_counting() != Some(false)) {
            break;
        }
    }
    let mut has_removed = false;
    for ((_, candidates), probe) in plan.sampled_events.iter_mut().zip(&mut probes) {
        if probe.as_mut().is_some_and(|probe| probe.is_counting() != Some(true)) {
            candidates.remove(0);
            has_removed = true;
        }
    }
    has_removed
}

struct CounterProbe {
    counter: Option<Counter>,
    /// A precise event can be too rare for the workload, and a PMU that lacks it refuses to open it.
    is_precise: bool,
}

impl CounterProbe {
    fn open(event: &Event) -> CounterProbe {
        let mut builder = event::build_hardware_event(event, EventTarget::Thread(0));
        let counter = event::open_event(builder.inherit(false).pinned(true).sample_period(SAMPLE_PERIOD));
        CounterProbe { counter: counter.ok(), is_precise: event.precise_ip > 0 }
    }

    /// `None` if the event did not open or got no counter.
    fn is_counting(&mut self) -> Option<bool> {
        Some(self.counter.as_mut()?.read().ok()? > 0 || self.is_precise)
    }
}

/// Causes cache misses, mispredicts and front-end stalls, by branching on random bytes of a new buffer.
fn run_workload(buffer_bytes: usize) {
    let mut buffer = vec![0u8; buffer_bytes];
    let mut state = 1u64;
    for _ in 0..buffer_bytes / CACHE_LINE_BYTES {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let byte = &mut buffer[(state >> 32) as usize % buffer_bytes];
        *byte ^= (state >> 56) as u8;
        if *byte >= 0x80 {
            black_box(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{EventDescriptor, EventRole};

    /// Software events stand in for a PMU: the task clock counts, emulation faults stay at zero, and 999 is no event.
    #[test]
    fn dead_events_fall_back_to_next_candidate() {
        let create_candidate =
            |&config: &u64| (Event { kind: 1, config, ..Event::default() }, EventDescriptor::default());
        let configs: [&[u64]; 4] = [&[1, 8], &[8, 999, 1], &[8], &[]];
        let candidates = configs.map(|configs| configs.iter().map(create_candidate).collect());
        let sampled_events = EventRole::ALL.into_iter().zip(candidates).collect();
        let plan = remove_dead_events(EventPlan { sampled_events, ..EventPlan::default() });
        let remaining_counts: Vec<usize> = plan.sampled_events.iter().map(|(_, candidates)| candidates.len()).collect();
        let can_open = event::build_software_event(perf_event::events::Software::DUMMY, EventTarget::Thread(0)).build();
        assert_eq!(remaining_counts, if can_open.is_ok() { [2, 1, 0, 0] } else { [0; 4] });
    }
}
