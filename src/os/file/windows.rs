//! Files on Windows.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

use super::UnixAttributes;

/// Required to open a directory.
const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;

/// Bytes that are not UTF-8 name no Windows file, and become the replacement character.
pub fn bytes_to_os_str(bytes: &[u8]) -> &OsStr {
    OsStr::new(str::from_utf8(bytes).unwrap_or("\u{fffd}"))
}

pub fn get_unix_attributes(_metadata: &Metadata) -> Option<UnixAttributes> {
    None
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

/// Access control lists are evaluated only by an attempt.
pub fn check_writable_directory(path: &Path) -> io::Result<()> {
    tempfile::tempfile_in(path).map(drop)
}

pub fn create_temporary_file(prefix: &str, directory: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(prefix, directory)
}
