//! Probes which events work on a device by counting them there, and builds the recorder's commands from them.

use anyhow::Result;

use super::device_info::DeviceInfo;
use super::recorder::{FeatureLevel, Recorder, Target};
use crate::cpu::{self, Event, EventPlan};
use crate::device::{RemoteShell, quote_arguments};
use crate::record::Request;
use crate::recording::{EventDescriptor, EventRole};

/// Sample rates in Hz. Four counters share the overhead budget of the single timer.
const COUNTER_RATE: f64 = 2000.0;
const TIMER_RATE: f64 = 4000.0;
pub const TIMER_EVENT: &str = "cpu-clock";

/// The placeholder in a `stat` command line for the launcher's PID.
pub const LAUNCHER_PID: &str = "LAUNCHER_PID";

pub struct Attempt {
    pub recorder: &'static str,
    pub arguments: Vec<String>,
    pub descriptors: Vec<(EventRole, EventDescriptor)>,
}

/// Formats `cpus` as a hexadecimal mask without a prefix, which every `taskset` accepts.
pub fn format_cpu_mask(cpus: &[usize]) -> String {
    let digit_count = cpus.iter().max().map_or(1, |last| last / 4 + 1);
    let compute_digit = |index| cpus.iter().filter(|&cpu| cpu / 4 == index).map(|cpu| 1 << (cpu % 4)).sum::<u32>();
    (0..digit_count).rev().map(|index| format!("{:x}", compute_digit(index))).collect()
}

pub struct EventProbe<'a> {
    pub shell: &'a mut RemoteShell,
    pub device_info: &'a DeviceInfo,
    pub recorder: &'a Recorder,
    pub request: &'a Request,
    pub target: Target,
    /// The output of the recorder's last failed command.
    pub error_output: String,
}

impl EventProbe<'_> {
    /// Returns the output of `stat` for `events` over a short command on `cpus`, or `None` if it fails.
    fn count_events(&mut self, events: &[String], cpus: &[usize]) -> Result<Option<String>> {
        let taskset_prefix = if cpus.is_empty() || !self.device_info.has_taskset {
            String::new()
        } else {
            format!("taskset {}", format_cpu_mask(cpus))
        };
        let groups: Vec<Vec<String>> = events.iter().map(|event| vec![event.clone()]).collect();
        let mut commands =
            [cpus, &[]].map(|cpus| self.recorder.build_stat_command(&groups, &Target::Command, cpus)).to_vec();
        // simpleperf refuses a CPU that has gone offline, so the second command names none.
        commands.dedup();
        for stat in commands.iter().map(quote_arguments) {
            let output = self
                .shell
                .run_script([format!("LC_ALL=C {taskset_prefix} ").as_bytes(), &stat, b" sh -c :"].concat())?;
            if output.succeeded {
                return Ok(Some(output.text));
            }
            self.error_output = output.text;
        }
        Ok(None)
    }

    pub fn can_open_event(&mut self, event: &str) -> Result<bool> {
        Ok(self.count_events(&[event.into()], &[])?.is_some())
    }

    /// Even an empty shell command has cache misses and mispredicts, so a zero count means that `event` is unsupported.
    fn is_counting(&mut self, plan: &EventPlan, event: &Event) -> Result<bool> {
        let Some(selector) = self.recorder.format_selector(plan, event, None) else { return Ok(false) };
        // An event that tags instructions is only ever sampled.
        Ok(event.config1 != 0
            || self
                .count_events(&[selector], &plan.cpus)?
                .is_some_and(|stat_text| cpu::has_nonzero_core_count(&stat_text)))
    }

    /// Returns `plans` with only the best working event of each role, or `None` if a core type does not count cycles.
    pub fn probe_plans(&mut self, plans: &[EventPlan]) -> Result<Option<Vec<EventPlan>>> {
        let mut probed_plans = Vec::new();
        for plan in plans {
            let mut sampled = Vec::new();
            for (role, candidates) in &plan.sampled_events {
                match self.find_counting_event(plan, candidates)? {
                    Some(best) => sampled.push((*role, vec![best])),
                    None if *role == EventRole::Main => return Ok(None),
                    None => {}
                }
            }
            let spare = plan.spare_counter_count + plan.sampled_events.len() - sampled.len();
            probed_plans.push(EventPlan { sampled_events: sampled, spare_counter_count: spare, ..plan.clone() });
        }
        Ok(Some(probed_plans).filter(|probed_plans| !probed_plans.is_empty()))
    }

    fn find_counting_event(
        &mut self,
        plan: &EventPlan,
        candidates: &[(Event, EventDescriptor)],
    ) -> Result<Option<(Event, EventDescriptor)>> {
        for candidate in candidates {
            if self.is_counting(plan, &candidate.0)? {
                return Ok(Some(candidate.clone()));
            }
        }
        Ok(None)
    }

    pub fn diagnose_counter_error(&mut self) -> Result<String> {
        if !self.can_open_event(TIMER_EVENT)? {
            return Ok(self.device_info.format_recorder_error("count cycles", &Target::Command, &self.error_output));
        }
        let fix =
            if self.device_info.corewait.is_some() { "" } else { ", and install corewait there for better causes" };
        Ok(format!(
            "{} has no working counters, as in most virtual machines; use the timer{fix}",
            self.device_info.transport
        ))
    }

    fn build_attempt(
        &self,
        events: &[String],
        rate: f64,
        options: &[&str],
        descriptors: Vec<(EventRole, EventDescriptor)>,
    ) -> Attempt {
        let rate =
            ((rate * self.request.rate.unwrap_or(1.0)) as u32).min(self.device_info.max_rate.unwrap_or(u32::MAX));
        let arguments = self.recorder.build_record_command(
            events,
            rate.max(1),
            &format!("{}/data", self.shell.temp_directory),
            options,
            &self.target,
        );
        Attempt { recorder: self.recorder.name(), arguments, descriptors }
    }

    /// Returns the attempts in fallback order: all features, then without precise sampling, then cycles only.
    pub fn build_counter_attempts(&self, plans: &[EventPlan]) -> Vec<Attempt> {
        let create_attempt = |(feature_level, roles): (FeatureLevel, &[EventRole]), stack_options: &[&str]| {
            let (mut events, mut descriptors) = (Vec::new(), Vec::new());
            for plan in plans {
                for (role, best) in plan.sampled_events.iter().filter(|(role, _)| roles.contains(role)) {
                    events.extend(self.recorder.format_selector(plan, &best[0].0, Some(feature_level)));
                    if descriptors.iter().all(|(existing_role, _)| existing_role != role) {
                        descriptors.push((*role, best[0].1.clone()));
                    }
                }
            }
            self.build_attempt(
                &events,
                COUNTER_RATE,
                &[&self.recorder.get_record_options(feature_level, false), stack_options].concat(),
                descriptors,
            )
        };
        let variants = [
            (FeatureLevel::Full, &EventRole::ALL[..]),
            (FeatureLevel::Basic, &EventRole::ALL),
            (FeatureLevel::Basic, &[EventRole::Main]),
        ];
        self.combine_attempts(&variants, create_attempt)
    }

    /// Returns the distinct attempts for `variants` with each way to record stacks, and then without stacks.
    fn combine_attempts<T: Copy>(
        &self,
        variants: &[T],
        create_attempt: impl Fn(T, &[&str]) -> Attempt,
    ) -> Vec<Attempt> {
        let stack_options = if self.request.no_stacks { &[] } else { self.recorder.list_stack_options() };
        let mut attempts = Vec::new();
        for options in stack_options.iter().copied().chain([&[][..]]) {
            attempts.extend(variants.iter().map(|&variant| create_attempt(variant, options)));
        }
        attempts.dedup_by(|later, earlier| later.arguments == earlier.arguments);
        attempts
    }

    pub fn build_timer_attempts(&self) -> Vec<Attempt> {
        let descriptors = vec![(EventRole::Main, EventDescriptor { name: TIMER_EVENT.into(), penalty: None })];
        let create_attempt = |feature_level, stack_options: &[&str]| {
            self.build_attempt(
                &[format!("{TIMER_EVENT}:u")],
                TIMER_RATE,
                &[&self.recorder.get_record_options(feature_level, true), stack_options].concat(),
                descriptors.clone(),
            )
        };
        self.combine_attempts(&[FeatureLevel::Full, FeatureLevel::Basic], create_attempt)
    }

    pub fn build_stat_command(&mut self, mut plans: Vec<EventPlan>) -> Result<(Vec<String>, String)> {
        let mut groups = Vec::new();
        for clock in self.recorder.get_clock_events() {
            groups.extend(self.can_open_event(clock)?.then(|| vec![clock.to_string()]));
        }
        for plan in &mut plans {
            if !self.recorder.is_perf() {
                plan.counted_groups = vec![self.build_fitting_group(plan)?];
            }
            let format_group = |group: &Vec<Event>| {
                group.iter().filter_map(|event| self.recorder.format_selector(plan, event, None)).collect()
            };
            groups.extend(plan.counted_groups.iter().map(format_group).filter(|group: &Vec<String>| !group.is_empty()));
        }
        let target =
            if let Target::Command = self.target { Target::Pid(LAUNCHER_PID.into()) } else { self.target.clone() };
        let header = cpu::format_stat_header(&plans, |plan, event| self.recorder.format_selector(plan, event, None));
        Ok((self.recorder.build_stat_command(&groups, &target, &[]), header))
    }

    /// simpleperf neither pins nor scales, and fails if an event does not open. It therefore gets one group of working
    /// events, no larger than the number of spare counters.
    fn build_fitting_group(&mut self, plan: &EventPlan) -> Result<Vec<Event>> {
        let mut group = Vec::new();
        for event in plan.counted_groups.iter().flatten() {
            if group.len() < plan.spare_counter_count && self.is_counting(plan, event)? {
                group.push(event.clone());
            }
        }
        Ok(group)
    }
}
