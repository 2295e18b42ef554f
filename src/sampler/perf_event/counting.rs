//! Counts over the whole run: CPU time, and the top-down events.

use std::io;

use perf_event::Counter;
use perf_event::events::Software;

use super::event::{self, EventTarget};
use crate::cpu::{CounterReading, Event, EventPlan};
use crate::os::process_tree::ProcessTree;

pub struct EventCounters {
    clocks: Vec<Counter>,
    /// Each event, with a counter for every thread that existed at the start.
    events: Vec<(CounterReading, Vec<Counter>)>,
}

impl EventCounters {
    /// Counts `pid`, or else the next program that this thread starts.
    pub fn open(plans: &[EventPlan], pid: Option<u32>) -> io::Result<EventCounters> {
        let list_targets = |pid| ProcessTree::list_threads(pid).into_iter().map(EventTarget::Thread).collect();
        let targets: Vec<EventTarget> = pid.map_or(vec![EventTarget::NextProgram], list_targets);
        let mut clocks = Vec::new();
        for &target in &targets {
            match (event::build_software_event(Software::TASK_CLOCK, target).build(), pid, target) {
                (Err(error), Some(pid), EventTarget::Thread(tid))
                    if event::has_thread_exited(&error) || event::is_denied_descendant(&error, pid, tid) => {}
                (clock, ..) => clocks.push(clock?),
            }
        }
        let mut events = Vec::new();
        for (plan, group) in plans.iter().flat_map(|plan| plan.counted_groups.iter().map(move |group| (plan, group))) {
            let new_reading = |event: &Event| CounterReading {
                pmu: plan.pmu.clone(),
                name: event.name.clone(),
                ..CounterReading::default()
            };
            let group_start = events.len();
            events.extend(group.iter().map(|event| (new_reading(event), Vec::new())));
            // A group that this core or kernel refuses reads as never counted.
            for opened in targets.iter().filter_map(|&target| open_group(group, target).ok()) {
                events[group_start..]
                    .iter_mut()
                    .zip(opened)
                    .for_each(|((_, counters), counter)| counters.push(counter));
            }
        }
        Ok(EventCounters { clocks, events })
    }

    /// User and kernel time so far.
    pub fn read_cpu_time_ns(&mut self) -> u64 {
        self.clocks.iter_mut().filter_map(|clock| clock.read().ok()).sum()
    }

    pub fn into_readings(self) -> Vec<CounterReading> {
        let read_totals = |(mut reading, mut counters): (CounterReading, Vec<Counter>)| {
            for data in counters.iter_mut().filter_map(|counter| counter.read_count_and_time().ok()) {
                reading.value += data.count;
                reading.enabled_ns += data.time_enabled;
                reading.running_ns += data.time_running;
            }
            reading
        };
        self.events.into_iter().map(read_totals).collect()
    }
}

fn open_group(group: &[Event], target: EventTarget) -> io::Result<Vec<Counter>> {
    let mut opened: Vec<Counter> = Vec::new();
    for event in group {
        let mut builder = event::build_hardware_event(event, target);
        let counter = event::open_with_fallback(&mut builder, |builder| match opened.first_mut() {
            None => builder.build(),
            Some(leader) => builder.enabled(true).build_with_group(leader),
        })?;
        opened.push(counter);
    }
    Ok(opened)
}
