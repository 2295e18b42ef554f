//! Replaces a recording atomically and durably: after a crash or a power failure at any point, the directory reads as
//! either the old recording or the new one.
//!
//! The new files are written to `STAGING_DIRECTORY` inside the recording directory. Renaming it to
//! `COMMITTED_DIRECTORY` commits the save. Readers prefer `COMMITTED_DIRECTORY`, which is removed only after its files
//! have been linked into the recording directory. Each step is flushed before the next one depends on it.
//!
//! The recording directory itself is never renamed, so it can be a mount point or a shell's working directory.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::{SERIALIZERS, Serializer, contents, listing, metadata, samples, stat};
use crate::os::file::{check_writable_directory, open_directory};
use crate::recording::Recording;

const STAGING_DIRECTORY: &str = ".corewait-draft";
const COMMITTED_DIRECTORY: &str = ".corewait-whole";
/// The files that are written even if they are empty.
const REQUIRED_FILES: [&str; 3] = [samples::FILE_NAME, listing::FILE_NAME, stat::FILE_NAME];

fn iter_file_names() -> impl Iterator<Item = &'static str> {
    SERIALIZERS.iter().map(|&(name, _)| name).chain([contents::FILE_NAME])
}

/// Whether the canonical `path` is a file of a recording, or would be read as one if it existed.
pub fn is_recording_file(path: &Path) -> bool {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return false };
    let has_recording = [samples::FILE_NAME, COMMITTED_DIRECTORY].iter().any(|entry| parent.join(entry).exists());
    let is_internal = [STAGING_DIRECTORY, COMMITTED_DIRECTORY].iter().any(|internal| parent.ends_with(internal));
    is_internal || (has_recording && iter_file_names().any(|expected| name == expected))
}

/// Returns a shared lock that excludes writers from `directory`, and the directory that contains the current files.
pub fn open_for_reading(directory: &Path) -> Result<(Option<File>, PathBuf)> {
    let help = "name a directory that `corewait record` or `corewait import` wrote";
    match directory.metadata() {
        Ok(metadata) => ensure!(metadata.is_dir(), "{} is a file, not a recording; {help}", directory.display()),
        Err(error) => bail!("cannot open the recording {}: {error}; {help}", directory.display()),
    }
    let lock = lock_directory(directory, File::lock_shared).ok();
    let committed = directory.join(COMMITTED_DIRECTORY);
    Ok((lock, if committed.is_dir() { committed } else { directory.into() }))
}

fn lock_directory(path: &Path, acquire_lock: fn(&File) -> io::Result<()>) -> io::Result<File> {
    let directory = open_directory(path)?;
    // A file system without locks is still safe for one command at a time.
    _ = acquire_lock(&directory);
    Ok(directory)
}

/// Returns the canonical path of `directory`, or an error if a recording may not be written there.
pub fn resolve_destination(directory: &Path) -> Result<PathBuf> {
    let resolve = || {
        let path = resolve_path(directory)?;
        let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&path);
        ensure!(existing.is_dir(), "{} is a file; name a directory", existing.display());
        if existing == path {
            validate_entries(&path)?;
        }
        check_writable_directory(existing)?;
        Ok(path)
    };
    resolve().with_context(|| format_save_error(directory))
}

fn format_save_error(directory: &Path) -> String {
    format!("cannot save a recording in {}", directory.display())
}

/// Resolves every symbolic link in `path`, even if its last components do not exist yet.
pub fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let path: PathBuf = std::path::absolute(path)?.components().collect();
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => match path.read_link() {
            Ok(target) => resolve_path(&parent.join(target)),
            Err(_) => Ok(resolve_path(parent)?.join(name)),
        },
        (resolved, _) => resolved,
    }
}

/// Fails unless `directory` is empty or contains only a recording.
fn validate_entries(directory: &Path) -> Result<()> {
    let help = "name a new or empty directory";
    let mut has_files = false;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (name, is_directory) = (entry.file_name(), entry.file_type()?.is_dir());
        let is_expected = if is_directory {
            name == STAGING_DIRECTORY || name == COMMITTED_DIRECTORY
        } else {
            iter_file_names().any(|expected| name == expected)
        };
        ensure!(is_expected, "the directory contains {}, which is not part of a recording; {help}", name.display());
        has_files |= !is_directory;
    }
    if has_files && !directory.join(COMMITTED_DIRECTORY).exists() {
        let is_recording = [samples::FILE_NAME, listing::FILE_NAME].iter().all(|file| directory.join(file).exists());
        ensure!(is_recording, "the directory contains files, but no complete recording; {help}");
        metadata::validate_format(directory)?;
    }
    Ok(())
}

/// Replaces the recording in `directory` with `recording`, creating `directory` if necessary.
pub fn replace_recording(directory: &Path, recording: &Recording) -> Result<()> {
    let path = resolve_destination(directory)?;
    let new_directories: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    let replace = || {
        fs::create_dir_all(&path)?;
        new_directories.iter().filter_map(|created| created.parent()).try_for_each(sync_directory)?;
        let _lock = lock_directory(&path, File::lock)?;
        validate_entries(&path)?;
        recover_pending_save(&path)?;
        let staging = path.join(STAGING_DIRECTORY);
        stage_files(&staging, recording).inspect_err(|_| _ = remove_staging_directory(&staging))?;
        fs::rename(staging, path.join(COMMITTED_DIRECTORY))?;
        anyhow::Ok(recover_pending_save(&path)?)
    };
    let result = replace();
    if result.is_err() && !new_directories.is_empty() {
        _ = fs::remove_dir(&path);
    }
    result.with_context(|| format_save_error(directory))
}

/// Each thread holds the text of one file at a time.
fn stage_files(staging: &Path, recording: &Recording) -> io::Result<()> {
    fs::create_dir(staging)?;
    let stage_file = |&(name, serialize): &(&'static str, Serializer)| {
        let text = Some(serialize(recording)).filter(|text| !text.is_empty() || REQUIRED_FILES.contains(&name))?;
        Some(write_and_sync(&staging.join(name), &text, None).map(|()| contents::Entry::new(name, &text)))
    };
    let entries = SERIALIZERS.par_iter().filter_map(stage_file).collect::<io::Result<_>>()?;
    write_and_sync(&staging.join(contents::FILE_NAME), &contents::serialize_entries(entries), None)?;
    sync_directory(staging)
}

/// Completes a committed save in `directory`, and discards an uncommitted one.
fn recover_pending_save(directory: &Path) -> io::Result<()> {
    let (staging, committed) = (directory.join(STAGING_DIRECTORY), directory.join(COMMITTED_DIRECTORY));
    remove_staging_directory(&staging)?;
    if !committed.exists() {
        return Ok(());
    }
    // The commit must be durable before the old files are removed.
    sync_directory(directory)?;
    remove_recording_files(directory)?;
    for name in iter_file_names() {
        let (source, target) = (committed.join(name), directory.join(name));
        if source.exists() && fs::hard_link(&source, &target).is_err() {
            write_and_sync(&target, &fs::read(&source)?, None)?;
        }
    }
    // The links must be durable before readers depend on them.
    sync_directory(directory)?;
    fs::rename(committed, &staging)?;
    // The rename must be durable before files are removed, or a partial `COMMITTED_DIRECTORY` could reappear.
    sync_directory(directory)?;
    remove_staging_directory(&staging)
}

/// Replaces only `file_name` in the recording in `directory`. `build_content` receives the path of the old file.
pub fn replace_file(
    directory: &Path,
    file_name: &'static str,
    build_content: impl FnOnce(&Path) -> Result<Vec<u8>>,
) -> Result<()> {
    let replace = || {
        let _lock = lock_directory(directory, File::lock)?;
        recover_pending_save(directory)?;
        let content = build_content(&directory.join(file_name))?;
        let mut steps = vec![(file_name, content.clone())];
        if directory.join(contents::FILE_NAME).exists() {
            // contents.tsv omits the file while it may be either version.
            let serialize = |content| contents::serialize_updated_contents(directory, file_name, content);
            steps.insert(0, (contents::FILE_NAME, serialize(None)?));
            steps.push((contents::FILE_NAME, serialize(Some(&content))?));
        }
        let staging = directory.join(STAGING_DIRECTORY);
        fs::create_dir(&staging)?;
        let result = steps.into_iter().try_for_each(|(name, content)| {
            let (source, target) = (staging.join(name), directory.join(name));
            write_and_sync(&source, &content, target.metadata().ok().map(|old| old.permissions()))?;
            fs::rename(source, target)?;
            sync_directory(directory)
        });
        anyhow::Ok(result.and(remove_staging_directory(&staging))?)
    };
    replace().with_context(|| format!("cannot write {}", directory.join(file_name).display()))
}

fn write_and_sync(path: &Path, content: &[u8], permissions: Option<Permissions>) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(content)?;
    sync_file(&file, permissions)
}

/// Sets the `permissions` of `file`, and flushes it to the disk.
pub fn sync_file(file: &File, permissions: Option<Permissions>) -> io::Result<()> {
    if let Some(permissions) = permissions {
        file.set_permissions(permissions)?;
    }
    ignore_errors(file.sync_all(), &[ErrorKind::InvalidInput, ErrorKind::Unsupported])
}

/// Flushes the entries of `path`, unless the file system does not support that or `path` is not readable.
fn sync_directory(path: &Path) -> io::Result<()> {
    let result = open_directory(path).and_then(|directory| directory.sync_all());
    ignore_errors(result, &[ErrorKind::InvalidInput, ErrorKind::Unsupported, ErrorKind::PermissionDenied])
}

/// Removes only the file names of a recording, so that no race or bug can delete other data.
fn remove_recording_files(directory: &Path) -> io::Result<()> {
    iter_file_names().try_for_each(|name| ignore_errors(fs::remove_file(directory.join(name)), &[ErrorKind::NotFound]))
}

fn remove_staging_directory(staging: &Path) -> io::Result<()> {
    if !staging.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return Ok(());
    }
    remove_recording_files(staging)?;
    fs::remove_dir(staging)
}

fn ignore_errors(result: io::Result<()>, kinds: &[ErrorKind]) -> io::Result<()> {
    result.or_else(|error| if kinds.contains(&error.kind()) { Ok(()) } else { Err(error) })
}
