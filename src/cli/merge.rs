//! `corewait merge`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::diff::PAIRING_KEY;
use crate::recording::{Recording, RecordingMerger};
use crate::storage::LoadOptions;
use crate::text::escape_unprintable;

/// Add recordings of one build into one, for more samples and more runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait merge all monday tuesday")]
pub struct Args {
    /// The recording to write, which may be one of the inputs
    out: PathBuf,
    /// The recordings to add
    #[arg(required = true, value_name = "DIR")]
    inputs: Vec<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        Recording::validate_destination(&self.out)?;
        // One input is in memory at a time. The order of the runs must not depend on that of the arguments.
        let read_key = |directory| Ok((Recording::read_sort_key(directory)?, directory));
        let mut inputs = self.inputs.iter().map(PathBuf::as_path).map(read_key).collect::<Result<Vec<_>>>()?;
        inputs.sort();
        let load =
            |directory| Recording::load(directory, LoadOptions { include_timeline: true, include_all_libraries: true });
        let (_, first_directory) = inputs.remove(0);
        let mut merger = RecordingMerger::new(load(first_directory)?);
        for (_, directory) in inputs {
            merger
                .add_recording(load(directory)?)
                .with_context(|| format!("cannot add {} to {}", directory.display(), first_directory.display()))?;
        }
        let mut merged = merger.finish();
        merged.metadata.extra_entries.remove(PAIRING_KEY);
        merged.save(&self.out)?;
        let out = escape_unprintable(self.out.as_os_str().as_encoded_bytes());
        _ = writeln!(io::stderr(), "merged {} recordings into {out}: {} runs", self.inputs.len(), merged.runs.len());
        Ok(ExitCode::SUCCESS)
    }
}
