//! The flags that `show`, `diff`, `compare` and `budget` share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::recording::{HeapMeasure, Recording};
use crate::storage::LoadOptions;

// The sample filter and the skid correction limit.
#[derive(Clone, clap::Args)]
pub struct ScopeOptions {
    /// Move blame back by at most K instructions; 0 shows the raw samples
    #[arg(long = "k", value_name = "K")]
    pub max_skid: Option<usize>,
    /// Only the samples of this phase
    #[arg(long, value_name = "NAME")]
    pub phase: Option<String>,
    /// Only the threads with this name, pool name or TID
    #[arg(long, value_name = "NAME|TID")]
    pub thread: Option<String>,
}

impl ScopeOptions {
    /// Loads the recording in `directory`, filtered by `--phase` and `--thread`. Reads the timeline only for a phase or `with_timeline`.
    pub fn load_recording(&self, directory: &Path, with_timeline: bool) -> Result<Recording> {
        let parts = LoadOptions { include_timeline: with_timeline || self.phase.is_some(), ..LoadOptions::default() };
        self.filter_recording(Recording::load(directory, parts)?)
    }

    /// Like `load_recording`, but ignores a picked library, because a gate covers the whole program.
    pub fn load_whole_program(&self, directory: &Path) -> Result<Recording> {
        let parts = LoadOptions { include_timeline: self.phase.is_some(), include_all_libraries: true };
        let mut recording = Recording::load(directory, parts)?;
        recording.metadata.selected_library = None;
        self.filter_recording(recording)
    }

    pub fn filter_recording(&self, recording: Recording) -> Result<Recording> {
        let mut recording = match &self.phase {
            Some(phase) => recording.extract_phase(phase)?,
            None => recording,
        };
        if let Some(pattern) = &self.thread {
            recording.select_threads(pattern)?;
        }
        Ok(recording)
    }
}

// Which rows are printed.
#[derive(Clone, clap::Args)]
pub struct RowOptions {
    /// Print at most N rows
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub top: usize,
    /// Only the functions named SYMBOL, inlined ones too, or else those whose name contains it
    #[arg(long = "fn", value_name = "SYMBOL")]
    pub function: Option<String>,
}

// Output formats other than text.
#[derive(Clone, clap::Args)]
pub struct FormatOptions {
    /// Print JSON
    #[arg(long, group = "format")]
    pub json: bool,
    /// Print one table as CSV
    #[arg(long, group = "format")]
    pub csv: bool,
    /// Write one self-contained page
    #[arg(long, value_name = "FILE", group = "format")]
    pub html: Option<PathBuf>,
}

/// The parser for the value of `--heap=MEASURE`.
pub fn build_heap_measure_parser() -> impl TypedValueParser<Value = HeapMeasure> {
    let find_measure = |name: String| HeapMeasure::ALL.into_iter().find(|measure| measure.name() == name);
    PossibleValuesParser::new(HeapMeasure::ALL.map(HeapMeasure::name))
        .map(move |name| find_measure(name).unwrap_or_default())
}
