//! Downloads a run's results and sampled libraries, and converts them to a recording.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustc_hash::FxHashSet;

use super::config::RecordingConfig;
use super::device_info::DeviceInfo;
use super::event_probe::TIMER_EVENT;
use super::job::JobResult;
use super::program::Program;
use crate::binary::{BinaryQuery, bytes_to_path, encode_hex, join_under_root};
use crate::cpu;
use crate::device::{RemoteShell, quote_argument};
use crate::import::Import;
use crate::recording::{Caveat, EventRole, Recording, RunTotals, Unit};
use crate::storage::LoadOptions;
use crate::text::escape_unprintable;

/// More cycles than this without a sample mean that the counters raise no overflow interrupts.
const MAX_CYCLES_WITHOUT_SAMPLE: u64 = 200_000_000;

pub fn fetch_recording(
    shell: &mut RemoteShell,
    device_info: &DeviceInfo,
    config: &RecordingConfig,
    program: &Program,
    job_result: &JobResult,
) -> Result<Recording> {
    let attempt = config.attempts.get(job_result.attempt).context("the device reported an invalid attempt index")?;
    let build_error = || {
        anyhow!(device_info.format_recorder_error(
            &format!("record with {}", attempt.recorder),
            &config.target,
            &job_result.log
        ))
    };
    ensure!(job_result.started, build_error());
    let temp_directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let mut recording = if attempt.recorder == "corewait" {
        let error_output = job_result.log.lines().find_map(|line| line.strip_prefix("FAIL record: "));
        match (fetch_recording_directory(shell, temp_directory.path())?, error_output) {
            (Some(recording), _) => recording,
            // The program itself failed; the caller reports its exit status.
            (None, _) if job_result.status > Some(0) => {
                Recording { runs: vec![RunTotals::default()], ..Recording::default() }
            }
            (None, Some(error_output)) => bail!("on {}: {error_output}", device_info.transport),
            (None, None) => return Err(build_error()),
        }
    } else {
        let data_path = temp_directory.path().join("data");
        ensure!(shell.pull_file(format!("{}/data", shell.temp_directory), &data_path)?, build_error());
        let root = temp_directory.path().join("root");
        std::fs::create_dir(&root)?;
        let mut requested_paths = FxHashSet::default();
        // Unwinding through a newly fetched library can reveal callers in others.
        let import = loop {
            let import = Import::read(&data_path, &root)
                .map_err(|error| build_error().context(error.root_cause().to_string()))?;
            let mut files = import.list_sampled_files();
            files.retain(|(path, _)| requested_paths.insert(path.clone()));
            if !fetch_libraries(shell, files, program, &root)? || !import.has_stack_dumps() {
                break import;
            }
        };
        let mut recording = import.finish();
        recording.metadata.sampler = Some(attempt.recorder.into());
        for (role, descriptor) in attempt.descriptors.iter().filter(|(role, _)| *role != EventRole::Main) {
            recording.metadata.events[*role as usize] = Some(descriptor.clone());
        }
        add_counts(&mut recording, config, job_result)?;
        add_caveats(&mut recording, device_info, job_result);
        if attempt.descriptors.iter().any(|(_, event)| event.name != TIMER_EVENT) {
            recording.caveats.extend(config.counter_caveats.iter().cloned());
        }
        recording
    };
    rename_pushed_library(&mut recording, program);
    Ok(recording)
}

/// Downloads the recording of an installed corewait to `local_path`, and loads it.
fn fetch_recording_directory(shell: &mut RemoteShell, local_path: &Path) -> Result<Option<Recording>> {
    let remote_path = format!("{}/recording", shell.temp_directory);
    let listing = shell.run_script([b"ls ", &quote_argument(&remote_path)[..]].concat())?;
    if !listing.succeeded {
        return Ok(None);
    }
    for name in listing.text.lines() {
        shell.pull_file(format!("{remote_path}/{name}"), &join_under_root(local_path, Path::new(name)))?;
    }
    let recording = Recording::load(local_path, LoadOptions { include_timeline: true, include_all_libraries: true });
    recording.map(Some).with_context(|| format!("cannot read the recording from {}", shell.transport))
}

/// Copies `files`, each a path and a build id, under `root`. Returns whether any was missing. A local file is used only
/// if its build id matches.
fn fetch_libraries(
    shell: &mut RemoteShell,
    files: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    program: &Program,
    root: &Path,
) -> Result<bool> {
    let mut was_any_missing = false;
    for (path, build_id) in files {
        let query =
            BinaryQuery { path: &path, build_id: build_id.as_deref(), inode: None, symfs: None, recording_time: None };
        let (remote_path, local_path) = (bytes_to_path(&path), join_under_root(root, bytes_to_path(&path)));
        if !path.starts_with(b"/") || query.find_elf().is_some() {
            continue;
        }
        was_any_missing = true;
        // The local program may have been rebuilt since the push, which only its build id can detect.
        match program.pushed_paths.as_ref().filter(|(_, pushed_path)| pushed_path == remote_path) {
            Some((source_path, _))
                if BinaryQuery { path: source_path.as_os_str().as_encoded_bytes(), ..query }.find_elf().is_some() =>
            {
                std::fs::create_dir_all(local_path.parent().unwrap_or(root))?;
                std::fs::copy(source_path, local_path)?;
            }
            _ => _ = shell.pull_file(remote_path, &local_path)?,
        }
        if let Some((prefix, suffix)) =
            build_id.as_deref().map(encode_hex).as_deref().and_then(|id| id.split_at_checked(2))
        {
            let debug_path = format!("/usr/lib/debug/.build-id/{prefix}/{suffix}.debug");
            shell.pull_file(&debug_path, &join_under_root(root, Path::new(&debug_path)))?;
        }
    }
    Ok(was_any_missing)
}

fn add_counts(recording: &mut Recording, config: &RecordingConfig, job_result: &JobResult) -> Result<()> {
    let Some((_, header)) = &config.stat else { return Ok(()) };
    // Skip the shell's message about the terminated `sleep`.
    let lines = job_result.counts.lines().filter(|line| !line.contains("Terminated"));
    let stat_text =
        lines.fold(header.clone(), |stat_text, line| stat_text + &escape_unprintable(line.as_bytes()) + "\n");
    if cpu::derive_stat(&stat_text, &mut recording.counters).is_ok() {
        recording.raw_counter_output = stat_text;
    }
    let get_count = |name: &str| recording.counters.counts.get(name).copied();
    let (wall_us, cpu_us, cycles) = (get_count("wall_us"), get_count("time_us"), get_count("cycles"));
    if cpu_us.is_none() {
        recording.counters.notes.push("not counted: the recorder's stat command failed on the device".into());
    }
    for run in &mut recording.runs {
        (run.wall_us, run.cpu_us) = (wall_us, cpu_us);
        let is_sampling_broken = run.sample_count == 0
            && recording.metadata.unit == Unit::Cycles
            && cycles > Some(MAX_CYCLES_WITHOUT_SAMPLE);
        ensure!(!is_sampling_broken, "the device's counters count but give no samples; use --sampler timer");
    }
    Ok(())
}

fn add_caveats(recording: &mut Recording, device_info: &DeviceInfo, job_result: &JobResult) {
    let transport = &device_info.transport;
    if recording.metadata.unit == Unit::Ns {
        let message =
            format!("recorded with a timer and no traces, so causes rest on little; install corewait on {transport}");
        recording.caveats.push(Caveat::new("evidence", message));
    }
    if job_result.has_phase_marks {
        recording
            .caveats
            .push(Caveat::new("phases", format!("phases are kept only by a corewait on {transport} itself")));
    }
}

/// Replaces the pushed program's remote path, which differs in each run, with its local path, so that it is the same
/// library in all runs.
fn rename_pushed_library(recording: &mut Recording, program: &Program) {
    let Some((local_path, remote_path)) = &program.pushed_paths else { return };
    let [local_path, remote_path] =
        [local_path, remote_path].map(|path| escape_unprintable(path.as_os_str().as_encoded_bytes()).into_owned());
    let local_path = local_path.replace(std::path::MAIN_SEPARATOR, "/");
    if recording.libraries.iter().all(|library| library.name != local_path) {
        recording
            .libraries
            .iter_mut()
            .filter(|library| library.name == remote_path)
            .for_each(|library| library.name = local_path.clone());
    }
}
