use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::record::RedactionOptions;
use crate::import::{ImportOptions, import_file};
use crate::recording::{EventRole, Recording};
use crate::text::escape_unprintable;

/// Make a recording of a perf or simpleperf data file, or of WindowsPerf's JSON
#[derive(clap::Args)]
#[command(after_help = "Example:\n  perf record -e cycles,branch-misses ./job\n  corewait import perf.data out")]
pub struct Args {
    /// The data file, or - for standard input
    file: PathBuf,
    /// The output directory
    out: PathBuf,
    /// A directory with the recorded machine's programs, libraries and PDBs
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// The event that measures cost [default: cycles, else a clock, else the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    #[command(flatten)]
    redaction: RedactionOptions,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        Recording::validate_destination(&self.out)?;
        let options = ImportOptions { policy: self.redaction.to_policy(), main_event: self.event.as_deref() };
        let recording = import_file(&self.file, self.symfs.as_deref(), options)?;
        ensure!(!recording.samples.is_empty(), "{} has no samples; record for longer", self.file.display());
        recording.save(&self.out)?;

        let sample_count: u64 = recording.runs.iter().map(|run| run.sample_count).sum();
        let event = recording.metadata.events[EventRole::Main as usize].as_ref().map_or("", |event| &event.name);
        let out = escape_unprintable(self.out.as_os_str().as_encoded_bytes());
        let mut stderr = std::io::stderr();
        writeln!(stderr, "import: {sample_count} samples of {event}; see `corewait show {out}`")?;
        recording.caveats.iter().try_for_each(|caveat| writeln!(stderr, "note: {}", caveat.message))?;
        Ok(ExitCode::SUCCESS)
    }
}
