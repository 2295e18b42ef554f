use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::recording::{EventRole, Recording};
use crate::storage::LoadOptions;

/// Choose the library that a recording reports, with no new run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait pick out libopenblas\n  corewait pick out all")]
pub struct Args {
    /// The recording
    out: PathBuf,
    /// A part of the library's name, `auto` for the hottest, or `all` to undo the choice
    #[arg(value_name = "LIB|auto|all")]
    library: String,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut recording =
            Recording::load(&self.out, LoadOptions { include_all_libraries: true, ..LoadOptions::default() })?;
        recording.select_library(&self.library)?;
        recording.save_library_selection(&self.out)?;
        let total_count = recording.total_counts()[EventRole::Main].max(1);
        recording.apply_library_selection()?;
        let percent = 100.0 * recording.total_counts()[EventRole::Main] as f64 / total_count as f64;
        let name = recording.metadata.selected_library.as_deref().unwrap_or("all libraries");
        writeln!(std::io::stdout(), "pick: {name}, {percent:.1}% of the {}", recording.metadata.unit.event_name())?;
        Ok(ExitCode::SUCCESS)
    }
}
