//! Measures a device's read bandwidth, and caches it for `show --bytes`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Device, RemoteShell, build, get_cache_directory, probes, quote_arguments, sanitize_file_name};
use crate::cpu::{Machine, SYSTEM_FILE_PATTERNS};
use crate::os::host;
use crate::storage::write_atomically;

/// GB/s with 1, 2, 4 and all threads.
pub type BandwidthRates = [(usize, f64); 4];

pub fn measure_bandwidth(device: &Device) -> Result<BandwidthRates> {
    let Device::Remote(remote) = device else {
        host::require_linux()?;
        let thread_count = host::count_usable_cpus();
        let machine = Machine::from_root(Path::new("/"));
        return measure_rates(&machine, thread_count, |thread_count, bytes| {
            Ok(probes::bandwidth::measure(thread_count, bytes)?)
        });
    };
    let mut shell = RemoteShell::open(&remote.transport, || false)?;
    let temp_directory = tempfile::tempdir()?;
    let program = build::compile_probes(&build::query_architecture(&mut shell)?, temp_directory.path())?;
    let program = shell.push_program(&program)?;
    let machine = Machine::from_listing(&shell.run_script(format!("grep -s . {SYSTEM_FILE_PATTERNS}"))?.text, None);
    measure_rates(&machine, machine.online_cpus.len(), |thread_count, bytes| {
        let script = [quote_arguments([&program]), format!(" bw {thread_count} {bytes}").into()].concat();
        shell.run_checked("measure bandwidth", script)?.trim().parse().context("the probe printed no rate")
    })
}

fn measure_rates(
    machine: &Machine,
    max_threads: usize,
    mut measure_rate: impl FnMut(usize, usize) -> Result<f64>,
) -> Result<BandwidthRates> {
    let mut rates = BTreeMap::new();
    let thread_counts = [1, 2, 4, max_threads];
    for thread_count in thread_counts {
        if let std::collections::btree_map::Entry::Vacant(entry) = rates.entry(thread_count) {
            entry.insert(measure_rate(thread_count, compute_buffer_size(machine, thread_count))?);
        }
    }
    Ok(thread_counts.map(|thread_count| (thread_count, rates[&thread_count])))
}

/// Returns a size well above the last-level cache. Phones do not report that cache, and a large CPU has one per group
/// of cores.
fn compute_buffer_size(machine: &Machine, thread_count: usize) -> usize {
    let llc_size = machine.cache_sizes.last().map_or(0, |&bytes| bytes as usize);
    (256 << 20).max(4 * llc_size).max(thread_count * (16 << 20))
}

pub fn save_bandwidth(device: &Device, gb_per_s: f64) -> Result<()> {
    let path = get_cache_path(device)?;
    (fs::create_dir_all(get_cache_directory()?)
        .and_then(|()| write_atomically(&path, format!("{gb_per_s}\n").as_bytes())))
    .with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn load_bandwidth(device: &Device) -> Option<f64> {
    fs::read_to_string(get_cache_path(device).ok()?)
        .ok()?
        .trim()
        .parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate > 0.0)
}

/// The path derives from the address, so all names of a device share it.
fn get_cache_path(device: &Device) -> Result<PathBuf> {
    let address = if let Device::Remote(remote) = device { remote.transport.to_string() } else { device.name().into() };
    Ok(get_cache_directory()?.join(format!("bw-{}", sanitize_file_name(&address))))
}
