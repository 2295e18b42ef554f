//! Converts the JSON of WindowsPerf to a recording. It has a count for each function, and optionally for each line and
//! for the hottest addresses.

mod distribution;
mod document;
mod image_code;
mod listed_code;
mod modules;

use std::fs::File;
use std::path::Path;

use anyhow::Result;

use self::document::{Document, EventEntry};
pub use self::document::{MAX_FILE_BYTES, is_json_prefix};
use self::image_code::ImageSearch;
use self::modules::ModuleTable;
use super::roles::{EventIdentity, assign_roles};
use crate::cpu::CoreParameters;
use crate::recording::{
    AGGREGATE_ADDRESSES, Caveat, CodeAddress, EventRole, Library, Recording, RunTotals, SampleCounts, file_name,
    sort_and_merge_samples, sum_counts,
};
use crate::text::escape_unprintable;

/// WindowsPerf runs only on Arm, and its output names no core.
const CPU_ID: &str = "aarch64";

pub fn import_json(file: File, symfs: Option<&Path>, main_event: Option<&str>) -> Result<Recording> {
    let write_time = file.metadata()?.modified()?;
    let mut document = Document::read(file)?;
    document.events.retain(|event| event.samples.iter().any(|entry| entry.count > 0));
    document.events.iter_mut().for_each(|event| event.name = escape_unprintable(event.name.as_bytes()).into_owned());
    let identities: Vec<_> = document.events.iter().map(identify_event).collect();
    let assignment = assign_roles(&identities, CPU_ID, main_event, |_| true);
    assignment.validate_main_event(&identities, main_event)?;

    let (mut recording, mut table) = (Recording::default(), ModuleTable::new(&document));
    for (event, role) in document.events.iter().zip(&assignment.roles) {
        if let Some(role) = role.filter(|&role| table.total_counts[role] == 0) {
            table.add_event(event, role)?;
            recording.counters.periods[role as usize] = Some(event.period());
        }
    }
    recording.caveats.extend(assignment.build_caveat(&identities, |_| true));
    recording.caveats.extend(build_loss_caveat(&document));
    let search = ImageSearch { symfs, write_time, unknown_count: table.unknown_counts[EventRole::Main] };
    add_libraries(&mut recording, &table, &search);
    add_coverage_caveats(&mut recording, &table);
    if document.is_precise {
        recording.precise_samples = recording.samples.clone();
    }

    let total = table.total_counts[EventRole::Main];
    let sample_count = total / recording.counters.periods[EventRole::Main as usize].unwrap_or(1);
    recording.runs =
        vec![RunTotals { total, sample_count, lost_count: document.samples_dropped, ..RunTotals::default() }];
    let metadata = &mut recording.metadata;
    (metadata.unit, metadata.events) = (assignment.unit, assignment.measures);
    metadata.command = Some(file_name(&table.modules[0].path).into());
    metadata.core_parameters = Some(CoreParameters::from_cpu_id(CPU_ID));
    metadata.sampler = Some("wperf".into());
    recording.update_source_digests();
    Ok(recording)
}

fn identify_event(event: &EventEntry) -> EventIdentity<'_> {
    EventIdentity::from_name(&event.name, matches!(&*event.name, "cycle" | "cpu_cycles"))
}

/// Adds a library and its samples for each sampled module, and one for the samples in none.
fn add_libraries(recording: &mut Recording, table: &ModuleTable, search: &ImageSearch) {
    let mut unknown_counts = table.unknown_counts;
    let mut modules = Vec::from_iter(&table.modules);
    modules.retain(|module| !module.functions.is_empty() || !module.address_counts.is_empty());
    // The addresses of a module without symbols are certainly part of `unknown_counts`, so they are deducted first.
    modules.sort_by_key(|module| !module.functions.is_empty());
    for module in modules {
        let mut library = match search.build_library(module) {
            Some(Ok(library)) => library,
            failure => {
                let is_expected = search.symfs.is_some() && !module.functions.is_empty();
                let message = match failure {
                    Some(Err(error)) => Some(format!("{error:#}")),
                    _ => is_expected.then(|| format!("{} was not found in --symfs", file_name(&module.path))),
                };
                let build_caveat = |message: String| Caveat::new("no-code", escape_unprintable(message.as_bytes()));
                recording.caveats.extend(message.map(build_caveat));
                listed_code::build_library(module)
            }
        };
        let samples = distribution::distribute_counts(module, &mut library, &mut unknown_counts);
        push_library(recording, Library { name: module.path.clone(), ..library }, samples);
    }
    unknown_counts += table.unlisted_counts;
    if unknown_counts != SampleCounts::default() {
        push_library(recording, Library { name: "[unknown]".into(), ..Library::default() }, vec![(0, unknown_counts)]);
    }
    sort_and_merge_samples(&mut recording.samples);
}

fn push_library(recording: &mut Recording, library: Library, samples: Vec<(u64, SampleCounts)>) {
    let index = recording.libraries.len() as u32;
    let locate = |(address, counts)| (CodeAddress { library: index, address }, counts);
    recording.samples.extend(samples.into_iter().map(locate));
    recording.libraries.push(library);
}

fn build_loss_caveat(document: &Document) -> Option<Caveat> {
    let (dropped, generated) = (document.samples_dropped, document.samples_generated.max(document.samples_dropped));
    let percent = 100.0 * dropped as f64 / generated as f64;
    let message = format!("WindowsPerf dropped {dropped} of {generated} samples ({percent:.1}%); sample less often");
    (dropped > 0).then(|| Caveat::new("lost", message))
}

/// Adds the caveats for the samples that have no instruction, and for those that have no function.
fn add_coverage_caveats(recording: &mut Recording, table: &ModuleTable) {
    let compute_percent =
        |counts: SampleCounts| 100.0 * counts[EventRole::Main] as f64 / table.total_counts[EventRole::Main] as f64;
    let mut aggregates = recording.samples.clone();
    aggregates.retain(|(site, _)| AGGREGATE_ADDRESSES.contains(&site.address));
    let percent = compute_percent(sum_counts(&aggregates));
    if percent > 0.0 {
        let has_addresses = table.modules.iter().any(|module| !module.address_counts.is_empty());
        let has_code = recording.libraries.iter().any(|library| library.isa.is_some());
        let advice = match (has_addresses, has_code) {
            (true, true) => "WindowsPerf lists only the 10 hottest addresses of a function",
            (true, false) => "pass `--symfs DIR`, with the program and its PDB in DIR",
            (false, true) => "run wperf with `--verbose`",
            (false, false) => "run wperf with `--verbose --disassemble`",
        };
        let message = format!(
            "{percent:.1}% of the samples are known only by line or function, so they have no instruction and no cause; \
             {advice}"
        );
        recording.caveats.push(Caveat::new(Caveat::NO_ADDRESSES, message));
    }
    let percent = compute_percent(table.unlisted_counts);
    if percent > 0.0 {
        let message = format!(
            "{percent:.1}% of the samples are in functions that WindowsPerf did not list, and count as [unknown]; raise \
             its `--sample-display-row`"
        );
        recording.caveats.push(Caveat::new("unlisted", message));
    }
}
