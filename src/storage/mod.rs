//! A recording as a directory of text files. docs/format.md describes them; each module reads and writes a few.

mod accumulator;
mod aliases;
mod chunked_reader;
mod contents;
mod coverage;
mod data;
mod directory;
mod heap;
mod libraries;
mod listing;
mod metadata;
mod output_file;
mod runs;
mod sample_table;
mod samples;
mod sort_key;
mod source_files;
mod stat;
mod table;
mod timeline;
mod trace_statistics;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::chunked_reader::ChunkedReader;
pub use self::output_file::{OutputKind, write_atomically};
pub use self::source_files::{compute_source_digest, read_source};
use crate::recording::{CompletionState, CounterStatistics, Recording};
use crate::text::read_text_file;

/// The maximum size in bytes of a file that is read into memory at once.
const MAX_SMALL_FILE_SIZE: u64 = 16 << 20;
const STAT_RAW_FILE_NAME: &str = "stat.raw";

type Serializer = fn(&Recording) -> Vec<u8>;

/// Every file of a recording except contents.tsv, with its serializer.
const SERIALIZERS: &[(&str, Serializer)] = &[
    (sample_table::ROWS_FILE_NAME, sample_table::serialize_rows),
    (sample_table::STACKS_FILE_NAME, sample_table::serialize_stacks),
    (sample_table::THREADS_FILE_NAME, sample_table::serialize_threads),
    (libraries::CALL_SITES_FILE_NAME, libraries::serialize_call_sites),
    (listing::FILE_NAME, listing::serialize_listing),
    (timeline::SAMPLES_FILE_NAME, timeline::serialize_samples),
    (timeline::SLICES_FILE_NAME, timeline::serialize_slices),
    (samples::FILE_NAME, |recording| samples::serialize_samples(recording, &recording.samples)),
    (samples::PRECISE_FILE_NAME, |recording| samples::serialize_samples(recording, &recording.precise_samples)),
    (samples::DSOS_FILE_NAME, samples::serialize_library_totals),
    (libraries::FILE_NAME, libraries::serialize_libraries),
    (libraries::FUNCTIONS_FILE_NAME, libraries::serialize_functions),
    (libraries::NAMES_FILE_NAME, libraries::serialize_names),
    (libraries::FRAMES_FILE_NAME, libraries::serialize_frames),
    (libraries::LINES_FILE_NAME, libraries::serialize_lines),
    (aliases::FILE_NAME, aliases::serialize_aliases),
    (libraries::SOURCES_FILE_NAME, libraries::serialize_sources),
    (trace_statistics::EVIDENCE_FILE_NAME, trace_statistics::serialize_evidence),
    (trace_statistics::EDGES_FILE_NAME, trace_statistics::serialize_edges),
    (trace_statistics::INTERFERENCE_FILE_NAME, trace_statistics::serialize_interferences),
    (data::FILE_NAME, data::serialize_references),
    (data::LAYOUTS_FILE_NAME, data::serialize_layouts),
    (heap::ACCESSES_FILE_NAME, heap::serialize_accesses),
    (heap::FILE_NAME, heap::serialize_counts),
    (heap::STACKS_FILE_NAME, heap::serialize_stacks),
    (coverage::FILE_NAME, coverage::serialize_coverage),
    (runs::FILE_NAME, runs::serialize_runs),
    (runs::CAVEATS_FILE_NAME, runs::serialize_caveats),
    (metadata::FILE_NAME, metadata::serialize_metadata),
    (stat::FILE_NAME, |recording| stat::serialize_counters(&recording.counters, recording.metadata.unit)),
    (STAT_RAW_FILE_NAME, |recording| recording.raw_counter_output.clone().into()),
];

/// The optional data that `Recording::load` reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoadOptions {
    pub include_timeline: bool,
    /// Load every library, even if `pick` selected one.
    pub include_all_libraries: bool,
}

impl Recording {
    /// Reads a recording written by this program or by the Mojo corewait.
    pub fn load(directory: &Path, options: LoadOptions) -> Result<Recording> {
        let (_lock, data_directory) = directory::open_for_reading(directory)?;
        let mut recording = read_recording(&data_directory, options)?;
        if !options.include_all_libraries {
            recording.apply_library_selection().with_context(|| directory.display().to_string())?;
        }
        Ok(recording)
    }

    /// Fails unless `save` may write `directory`: it is absent, empty, or contains only a recording.
    pub fn validate_destination(directory: &Path) -> Result<()> {
        directory::resolve_destination(directory).map(drop)
    }

    /// Returns the state of the recording in `directory`, or `None` if there is no readable recording.
    pub fn read_state(directory: &Path) -> Option<CompletionState> {
        let (_lock, data_directory) = directory::open_for_reading(directory).ok()?;
        let metadata = metadata::read_metadata(&data_directory).ok()?;
        data_directory.join(samples::FILE_NAME).exists().then_some(metadata.state)
    }

    /// Writes the recording atomically and flushes it to storage.
    pub fn save(&self, directory: &Path) -> Result<()> {
        directory::replace_recording(directory, self)
    }

    /// Writes only the library selection into the recording in `directory`.
    pub fn save_library_selection(&self, directory: &Path) -> Result<()> {
        directory::replace_file(directory, metadata::FILE_NAME, |path| {
            Ok(metadata::replace_selection(&read_small_file(path)?, self.metadata.selected_library.as_deref()))
        })
    }
}

impl CounterStatistics {
    /// Calls `update` with the text of stat.raw and the counters saved in `directory`, then writes only stat.tsv and
    /// returns its text. No other file is required.
    pub fn rewrite_file(
        directory: &Path,
        update: impl FnOnce(&str, &mut CounterStatistics) -> Result<()>,
    ) -> Result<String> {
        let (lock, data_directory) = directory::open_for_reading(directory)?;
        metadata::validate_format(&data_directory)?;
        let unit = metadata::read_metadata(&data_directory)?.unit;
        let help = "record it again without --no-stat, on a machine with counters";
        ensure!(
            data_directory.join(STAT_RAW_FILE_NAME).exists(),
            "{} has no {STAT_RAW_FILE_NAME}; {help}",
            directory.display()
        );
        // This is how a corrupt stat.tsv is repaired, so a read error must not be fatal.
        let mut stat = stat::read_counters(&data_directory).unwrap_or_default();
        update(&read_small_file(&data_directory.join(STAT_RAW_FILE_NAME))?, &mut stat)?;
        drop(lock);
        let text = stat::serialize_counters(&stat, unit);
        directory::replace_file(directory, stat::FILE_NAME, |_| Ok(text.clone()))?;
        Ok(String::from_utf8(text)?)
    }
}

/// The text of a small file, or an empty string if `path` does not exist.
fn read_small_file(path: &Path) -> Result<String> {
    if ChunkedReader::open(path)?.is_none() { Ok(String::new()) } else { read_text_file(path, MAX_SMALL_FILE_SIZE) }
}

fn read_recording(directory: &Path, options: LoadOptions) -> Result<Recording> {
    metadata::validate_format(directory)?;
    for file in [samples::FILE_NAME, listing::FILE_NAME] {
        let help = "make one with `corewait record` or `corewait import`";
        ensure!(
            directory.join(file).exists(),
            "{} is not a recording, as it has no {file}; {help}",
            directory.display()
        );
    }
    contents::validate_file_sizes(directory)?;
    let meta = metadata::read_metadata(directory)?;
    let mut recording =
        Recording { metadata: meta, libraries: libraries::read_libraries(directory)?, ..Recording::default() };
    if recording.libraries.is_empty() {
        samples::read_samples(directory, &mut recording)?;
        listing::read_sampled_functions(directory, &mut recording)?;
    } else {
        read_native_recording(directory, &mut recording)?;
    }
    data::read_data_names(directory, &mut recording.libraries)?;
    recording.heap = heap::read_heap(directory, recording.libraries.len())?;
    recording.coverage = coverage::read_coverage(directory)?;
    aliases::read_aliases(directory, &mut recording.libraries)?;
    recording.source_digests = libraries::read_sources(directory)?;
    recording.counters = stat::read_counters(directory)?;
    recording.raw_counter_output = read_small_file(&directory.join(STAT_RAW_FILE_NAME))?;
    runs::read_runs_and_caveats(directory, &mut recording)?;
    if options.include_timeline {
        recording.timeline = timeline::read_timeline(directory, &recording)?;
    }
    Ok(recording)
}

/// A native recording lists its libraries and contains only sampled code, so its files can be read in parallel.
fn read_native_recording(directory: &Path, recording: &mut Recording) -> Result<()> {
    let listed_libraries = recording.libraries.clone();
    let library_count = listed_libraries.len();
    let ((code, sample_table), (sample_data, details)) = rayon::join(
        || {
            rayon::join(
                || listing::read_all_functions(directory, listed_libraries),
                || sample_table::read_sample_table(directory, library_count),
            )
        },
        || {
            let sample_data = || {
                let (samples, statistics) = rayon::join(
                    || samples::read_samples(directory, recording),
                    || trace_statistics::read_trace_statistics(directory, library_count),
                );
                samples.and(statistics)
            };
            rayon::join(sample_data, || libraries::LibraryDetails::read(directory, library_count))
        },
    );
    recording.trace_statistics = sample_data?;
    recording.sample_table = sample_table?;
    recording.sample_table.reconcile_rows(&recording.samples);
    let mut code = code?;
    details?.apply_to_libraries(&mut code);
    recording.libraries.splice(..library_count, code);
    Ok(())
}
