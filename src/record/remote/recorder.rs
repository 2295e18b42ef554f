//! Command lines for perf and simpleperf. The caller appends the command to run, except for `Target::App`:
//! simpleperf would measure that command instead of the app.

use anyhow::{Result, ensure};

use crate::cpu::{Event, EventPlan};

// The Android API levels that introduced each simpleperf feature.
const MIN_API_CSV_AND_GROUPS: u32 = 26;
const MIN_API_APPS: u32 = 28;
const MIN_API_RAW_EVENTS: u32 = 29;
const MIN_API_COUNTER_QUERY: u32 = 33;
/// From this level on, `stat` spends 0.1 s on each CPU that it may count on.
const MIN_API_PER_CPU_STAT: u32 = 34;

/// The file descriptor to which simpleperf writes once it samples an app; see run.sh.
const APP_STARTED_DESCRIPTOR: &str = "7";

#[derive(Clone, Debug)]
pub struct Recorder {
    path: String,
    /// `None` for perf.
    api_level: Option<u32>,
}

/// The process to measure.
#[derive(Clone, Debug)]
pub enum Target {
    Command,
    /// A PID, or a placeholder for the shell variable that holds it.
    Pid(String),
    App(String),
}

/// The features to request from `record`. An older recorder or kernel rejects `Full`, so `Basic` is tried next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeatureLevel {
    Full,
    Basic,
}

impl Recorder {
    pub fn new_perf(path: &str) -> Recorder {
        Recorder { path: path.into(), api_level: None }
    }

    /// Without an `api_level` (outside Android), simpleperf is assumed to be recent.
    pub fn new_simpleperf(path: &str, api_level: Option<u32>) -> Recorder {
        Recorder { path: path.into(), api_level: Some(api_level.unwrap_or(u32::MAX)) }
    }

    pub fn name(&self) -> &'static str {
        if self.is_perf() { "perf" } else { "simpleperf" }
    }

    pub fn is_perf(&self) -> bool {
        self.api_level.is_none()
    }

    /// Whether the recorder can open different events on each core type.
    pub fn supports_pmu_selectors(&self) -> bool {
        self.is_perf()
    }

    pub fn validate_target(&self, target: &Target) -> Result<()> {
        let supports_apps = self.api_level.is_some_and(|level| level >= MIN_API_APPS);
        ensure!(
            supports_apps || !matches!(target, Target::App(_)),
            "--app needs simpleperf of Android 9 or later; use --pid"
        );
        Ok(())
    }

    /// Formats the user-space selector for `event`, or `None` if this recorder cannot express it. `sampling_level` adds
    /// the modifiers that apply only to sampling.
    pub fn format_selector(
        &self,
        plan: &EventPlan,
        event: &Event,
        sampling_level: Option<FeatureLevel>,
    ) -> Option<String> {
        let Event { name, config, config1, .. } = event;
        if let Some(level) = self.api_level {
            return match name.as_str() {
                "cycles" => Some("cpu-cycles:u".into()),
                _ if event.is_generic() || name == "instructions" => Some(format!("{name}:u")),
                _ => (level >= MIN_API_RAW_EVENTS && *config1 == 0).then(|| format!("r{config:x}:u")),
            };
        }
        // D pins a sampled event, so that counted events never displace it.
        let format_modifiers = |_| format!("{}D", "p".repeat(event.precise_ip.into()));
        let modifiers = sampling_level
            .filter(|&feature_level| feature_level == FeatureLevel::Full)
            .map(format_modifiers)
            .unwrap_or_default();
        let pmu = &plan.pmu;
        Some(match (event.is_generic(), plan.is_hybrid) {
            _ if *config1 != 0 => format!("{pmu}/config={config:#x},config1={config1:#x},name={name}/u{modifiers}"),
            (true, true) => format!("{pmu}/{name}/u{modifiers}"),
            (true, false) => format!("{name}:u{modifiers}"),
            (false, true) => format!("{pmu}/config={config:#x}/u{modifiers}"),
            (false, false) => format!("r{config:x}:u{modifiers}"),
        })
    }

    /// Returns the clock events to count. simpleperf always prints the wall time, and rejects `:u` on a counted clock.
    pub fn get_clock_events(&self) -> &'static [&'static str] {
        if self.is_perf() { &["task-clock:u", "duration_time"] } else { &["task-clock"] }
    }

    /// Returns the command that prints the number of free counters on each CPU, if the recorder has one.
    pub fn build_counter_query(&self) -> Option<[&str; 3]> {
        (self.api_level >= Some(MIN_API_COUNTER_QUERY)).then_some([&self.path, "stat", "--print-hw-counter"])
    }

    /// `cpus`, unless empty, are the only CPUs on which `target` runs.
    pub fn build_stat_command(&self, groups: &[Vec<String>], target: &Target, cpus: &[usize]) -> Vec<String> {
        let csv = self.api_level.map_or(Some("-x,"), |level| (level >= MIN_API_CSV_AND_GROUPS).then_some("--csv"));
        let mut arguments: Vec<String> = [&self.path, "stat"].into_iter().chain(csv).map(Into::into).collect();
        // The option applies to the events after it.
        if !cpus.is_empty() && self.api_level >= Some(MIN_API_PER_CPU_STAT) {
            arguments.extend(["--cpu".into(), cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")]);
        }
        for group in groups {
            let list = group.join(",");
            arguments.extend(match self.api_level {
                None if group.len() > 1 => ["-e".into(), format!("{{{list}}}")],
                Some(MIN_API_CSV_AND_GROUPS..) if group.len() > 1 => ["--group".into(), list],
                _ => ["-e".into(), list],
            });
        }
        self.append_target(arguments, target)
    }

    pub fn build_record_command(
        &self,
        events: &[String],
        rate: u32,
        output_path: &str,
        options: &[&str],
        target: &Target,
    ) -> Vec<String> {
        // simpleperf applies a rate to the events after it.
        let rate = [if self.is_perf() { "-F" } else { "-f" }, &rate.to_string()].map(String::from);
        let mut arguments = vec![self.path.clone(), "record".into()];
        arguments.extend(rate.into_iter().chain(events.iter().flat_map(|event| ["-e".into(), event.clone()])));
        if let Target::App(_) = target {
            arguments.extend(["--start_profiling_fd", APP_STARTED_DESCRIPTOR].map(String::from));
        }
        arguments.extend(options.iter().chain(&["-o", output_path]).map(|&argument| argument.into()));
        self.append_target(arguments, target)
    }

    /// Returns extra flags for `record`. Without counters, sampled registers distinguish a large working set from a
    /// small one.
    pub fn get_record_options(&self, feature_level: FeatureLevel, with_registers: bool) -> Vec<&'static str> {
        // -N disables the build id cache in ~/.debug. BPF event tracking would add a second to each run.
        match (self.is_perf(), feature_level) {
            (false, _) => Vec::new(),
            (true, FeatureLevel::Basic) => vec!["-N"],
            (true, FeatureLevel::Full) => {
                ["-N", "--no-bpf-event"].into_iter().chain(with_registers.then_some("--user-regs")).collect()
            }
        }
    }

    /// Returns the ways to record stacks, best first. perf copies stack bytes into its file, so it must compress them.
    /// simpleperf unwinds on the device.
    pub fn list_stack_options(&self) -> &'static [&'static [&'static str]] {
        if self.is_perf() {
            &[&["--call-graph", "dwarf,16384", "-z", "-m", "4M"], &["--call-graph", "dwarf,4096", "-z"], &["-g"]]
        } else {
            &[&["-g"], &["--call-graph", "fp"]]
        }
    }

    fn append_target(&self, mut arguments: Vec<String>, target: &Target) -> Vec<String> {
        match target {
            Target::Command => {}
            Target::Pid(pid) => arguments.extend(["-p".into(), pid.clone()]),
            Target::App(package) => arguments.extend(["--app".into(), package.clone()]),
        }
        arguments.extend(self.is_perf().then(|| "--".into()));
        arguments
    }
}
