//! A device's hardware, kernel settings and installed tools.

use std::cmp::Reverse;

use anyhow::Result;

use super::recorder::{Recorder, Target};
use crate::cpu::{Machine, SYSTEM_FILE_PATTERNS};
use crate::device::{RemoteShell, Transport, build};

pub struct DeviceInfo {
    pub transport: Transport,
    pub arch: String,
    /// The `PATH` of remote commands.
    pub path: String,
    pub recorder: Option<Recorder>,
    pub corewait: Option<String>,
    pub has_taskset: bool,
    pub paranoid: Option<i32>,
    /// The kernel's maximum sample rate, in Hz.
    pub max_rate: Option<u32>,
    listing: String,
}

impl DeviceInfo {
    pub fn query(shell: &mut RemoteShell) -> Result<DeviceInfo> {
        let listing =
            shell.run_script(format!("{}grep -s . {SYSTEM_FILE_PATTERNS}", include_str!("device_info.sh")))?.text;
        let get_field = |key| find_value(&listing, key, '=');
        let api_level =
            get_field("sdk").and_then(|level| level.parse().ok()).or_else(|| parse_api_level(get_field("release")?));
        let perf = get_field("perf").map(Recorder::new_perf);
        let simpleperf = get_field("simpleperf").map(|path| Recorder::new_simpleperf(path, api_level));
        Ok(DeviceInfo {
            transport: shell.transport.clone(),
            arch: build::query_architecture(shell)?,
            path: get_field("path").unwrap_or_default().into(),
            recorder: if shell.transport.is_adb() { simpleperf.or(perf) } else { perf.or(simpleperf) },
            corewait: get_field("corewait").map(Into::into),
            has_taskset: get_field("taskset").is_some(),
            paranoid: get_field("paranoid").and_then(|level| level.parse().ok()),
            max_rate: get_field("max_rate").and_then(|rate| rate.parse().ok()),
            listing,
        })
    }

    /// Returns the machine, with plans for `pinned_cpus`, or for all CPUs if that is `None`.
    pub fn parse_machine(&self, pinned_cpus: Option<&[usize]>) -> Machine {
        if self.recorder.as_ref().is_none_or(Recorder::supports_pmu_selectors) {
            return Machine::from_listing(&self.listing, pinned_cpus);
        }
        // The recorder opens each event on all cores, so all of them must support it.
        let lines: Vec<&str> = self.listing.lines().filter(|line| !line.starts_with("/sys/bus/")).collect();
        Machine::from_listing(&lines.join("\n"), pinned_cpus)
    }

    /// Returns the online cores, fastest first. Ties go to the higher CPU number, as Arm numbers big cores last.
    pub fn list_cores_by_speed(&self) -> Vec<usize> {
        let read_speed = |cpu: usize, file: &str| -> Option<u64> {
            find_value(&self.listing, &format!("/sys/devices/system/cpu/cpu{cpu}/{file}"), ':')?.parse().ok()
        };
        let mut cores = self.parse_machine(None).online_cpus;
        cores.sort_by_cached_key(|&cpu| {
            Reverse((read_speed(cpu, "cpu_capacity"), read_speed(cpu, "cpufreq/cpuinfo_max_freq"), cpu))
        });
        cores
    }

    /// Formats the reason in the recorder's `error_output` why `action` failed on `target`, with a suggested fix.
    pub fn format_recorder_error(&self, action: &str, target: &Target, error_output: &str) -> String {
        let DeviceInfo { transport, .. } = self;
        let mut lines = error_output.lines().map(str::trim).filter(|line| line.len() > "Error:".len());
        let reason = lines.next().unwrap_or("no error message").trim_end_matches(['.', ':']);
        let contains_any =
            |keywords: &[&str]| keywords.iter().any(|keyword| error_output.to_lowercase().contains(keyword));
        let is_denied = contains_any(&["paranoid", "permission", "not permitted", "perf_harden"]);
        let fix = match (transport, self.paranoid) {
            _ if contains_any(&["debuggable"]) => "install a debuggable or profileable build of the app".into(),
            _ if contains_any(&["waiting for process"]) => "start the app before the recording ends".into(),
            (Transport::Adb(_), _) if is_denied && matches!(target, Target::Pid(_)) => {
                "adb's shell user may not sample another user's process; use --app, or run adb root".into()
            }
            (Transport::Adb(serial), _) if is_denied => {
                format!("run: adb -s {serial} shell setprop security.perf_harden 0")
            }
            (_, Some(level @ 3..)) if is_denied => {
                return format!(
                    "cannot {action} on {transport}: perf_event_paranoid is {level}; run there: \
                     sudo sysctl kernel.perf_event_paranoid=2, or install corewait there"
                );
            }
            _ if is_denied => {
                "record as the process's owner and outside any container, or install corewait there".into()
            }
            _ => "fix that error, or install corewait there".into(),
        };
        format!("cannot {action} on {transport} ({reason}); {fix}")
    }
}

/// Returns the value after `key` and `separator` on a line of `text`, or `None` if it is missing or empty.
pub fn find_value<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let found = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(separator));
    found.map(str::trim).filter(|value| !value.is_empty())
}

/// Maps an Android `release` to an API level, precisely enough to select simpleperf's flags.
fn parse_api_level(release: &str) -> Option<u32> {
    Some(match release.split('.').next()?.parse::<u32>().ok()? {
        ..8 => 24,
        8 => 26 + u32::from(release.starts_with("8.1")),
        major_version => major_version.saturating_add(19),
    })
}
