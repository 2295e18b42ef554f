//! Metrics of the whole run: time, top-down shares, energy and throughput.

use serde::Serialize;

use super::{compute_ratio, sum_saturating};
use crate::attribution::Profile;
use crate::recording::{Recording, Unit};

/// A metric that was not measured is `None`.
#[derive(Serialize)]
pub struct RunMetrics {
    pub runs: usize,
    /// The main event's count, including the libraries that `pick` excluded.
    pub total: u64,
    pub samples: Option<u64>,
    pub cycles: Option<u64>,
    pub ipc: Option<f64>,
    /// Shares of the issue slots.
    #[serde(serialize_with = "serialize_as_map")]
    pub topdown: Vec<(&'static str, f64)>,
    pub wall_s: Option<f64>,
    pub cpu_s: Option<f64>,
    /// The share of the wall time spent in the kernel.
    pub kernel: Option<f64>,
    /// The share of the wall time with no thread running.
    pub off_cpu: Option<f64>,
}

fn serialize_as_map<S: serde::Serializer>(pairs: &[(&str, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

fn read_counter(recording: &Recording, name: &str) -> Option<u64> {
    recording.counters.counts.get(name).copied()
}

fn compute_optional_ratio(numerator: Option<u64>, denominator: Option<u64>) -> Option<f64> {
    Some(compute_ratio(numerator?, denominator.filter(|&denominator| denominator > 0)?))
}

fn to_seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

impl RunMetrics {
    pub fn from_profile(profile: &Profile) -> RunMetrics {
        let recording = profile.recording;
        let count = |name| read_counter(recording, name);
        let (wall, cpu) = (count("wall_us"), count("time_us"));
        // Without a timeline, wall time minus CPU time is a lower bound.
        let off_cpu = compute_optional_ratio(count("off_cpu_us").or_else(|| Some(wall?.saturating_sub(cpu?))), wall)
            .map(|s| s.min(1.0));
        let slot_share = |name| Some((name, compute_optional_ratio(count(name), count("slots"))?));
        RunMetrics {
            runs: recording.runs.len(),
            total: compute_run_total(profile),
            samples: Some(sum_saturating(recording.runs.iter().map(|run| run.sample_count)))
                .filter(|&samples| samples > 0),
            cycles: count("cycles"),
            ipc: compute_optional_ratio(count("instructions"), count("cycles")),
            topdown: ["ret", "bad", "fe", "be", "be_mem"].into_iter().filter_map(slot_share).collect(),
            wall_s: wall.map(to_seconds),
            cpu_s: cpu.map(to_seconds),
            // On-CPU wall time has the same kernel fraction as CPU time, regardless of the thread count.
            kernel: compute_optional_ratio(count("kernel_us"), cpu)
                .zip(off_cpu)
                .map(|(kernel, off)| kernel.min(1.0) * (1.0 - off)),
            off_cpu,
        }
    }
}

#[derive(Serialize)]
pub struct Energy {
    pub joules: f64,
    pub watts: Option<f64>,
}

impl Energy {
    pub fn from_recording(recording: &Recording) -> Option<Energy> {
        let microjoules = read_counter(recording, "energy_uj")?;
        Some(Energy {
            joules: microjoules as f64 / 1e6,
            watts: compute_optional_ratio(Some(microjoules), read_counter(recording, "wall_us")),
        })
    }
}

/// The bytes that the selected functions move in one run, and the GB/s that the device can deliver.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub bytes: f64,
    pub bandwidth: Option<f64>,
}

/// The throughput of the selected functions, relative to the memory bandwidth.
#[derive(Serialize)]
pub struct Throughput {
    /// `None` where the recording has no CPU time.
    pub gbps: Option<f64>,
    pub bw: Option<f64>,
    pub share: Option<f64>,
}

impl Throughput {
    pub fn from_profile(profile: &Profile, selected_count: u64, traffic: Traffic) -> Throughput {
        let bytes = traffic.bytes * profile.recording.runs.len().max(1) as f64;
        let gbps = compute_cpu_ns(profile, selected_count).filter(|&ns| ns > 0.0).map(|ns| bytes / ns);
        Throughput { gbps, bw: traffic.bandwidth, share: gbps.zip(traffic.bandwidth).map(|(gbps, bw)| gbps / bw) }
    }
}

/// The CPU time that corresponds to `selected_count` of the main event.
fn compute_cpu_ns(profile: &Profile, selected_count: u64) -> Option<f64> {
    let recording = profile.recording;
    if recording.metadata.unit == Unit::Ns {
        return Some(selected_count as f64);
    }
    let excluded_us =
        read_counter(recording, "kernel_us").filter(|_| recording.runs.iter().any(|run| !run.includes_kernel));
    let sampled_us = read_counter(recording, "time_us")?.saturating_sub(excluded_us.unwrap_or(0));
    Some(compute_ratio(selected_count, compute_run_total(profile)) * sampled_us as f64 * 1e3)
}

fn compute_run_total(profile: &Profile) -> u64 {
    sum_saturating(profile.recording.runs.iter().map(|run| run.total)).max(profile.total)
}
