//! Saves a finished run, beside its output directory if that must not or cannot be replaced.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::recording::{CompletionState, Recording};
use crate::text::escape_unprintable;

/// Calls `save` with `out`, or else with a new directory, and returns the directory that was used. If `must_keep_old`,
/// `out` is not tried. The reason for using another directory is printed to stderr.
pub fn save_or_relocate(out: &Path, must_keep_old: bool, save: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let (reason, suffix) = match (!must_keep_old).then(|| save(out)) {
        Some(Ok(())) => return Ok(out.into()),
        Some(Err(error)) => (format!("{error:#}"), "new"),
        None => (format!("the run failed, so the earlier recording in {} is kept", out.display()), "failed"),
    };
    let save_in_temp_directory = || {
        let directory = tempfile::Builder::new().prefix("corewait-").tempdir()?;
        save(directory.path())?;
        anyhow::Ok(directory.keep())
    };
    let directory = match find_unused_sibling(out, suffix).filter(|sibling| save(sibling).is_ok()) {
        Some(sibling) => sibling,
        None => save_in_temp_directory().map_err(|error| error.context(reason.clone()))?,
    };
    let note = format!("{reason}; this run is saved in {}", directory.display());
    _ = writeln!(std::io::stderr(), "note: {}", escape_unprintable(note.as_bytes()));
    Ok(directory)
}

/// Whether `directory` holds a recording whose program did not fail.
pub fn has_successful_recording(directory: &Path) -> bool {
    Recording::read_state(directory).is_some_and(|state| !matches!(state, CompletionState::Failed(_)))
}

/// The first of `OUT.SUFFIX`, `OUT.SUFFIX-2`, ... that does not exist.
fn find_unused_sibling(out: &Path, suffix: &str) -> Option<PathBuf> {
    // `.` and `..` have no file name.
    let out = if out.file_name().is_some() { out.components().collect() } else { out.canonicalize().ok()? };
    let name_sibling = |number: u32| match number {
        1 => out.with_added_extension(suffix),
        _ => out.with_added_extension(format!("{suffix}-{number}")),
    };
    (1..).map(name_sibling).find(|sibling| sibling.symlink_metadata().is_err())
}
