//! Files, pipes and byte strings, where the standard library has no portable interface.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

pub use platform::{
    bytes_to_os_str, check_writable_directory, create_temporary_file, get_unix_attributes, open_directory, read_at,
};

/// The attributes that only Unix file systems have.
#[derive(Clone, Copy)]
pub struct UnixAttributes {
    pub device: u64,
    pub inode: u64,
    pub owner_uid: u32,
    pub change_time: std::time::SystemTime,
}

/// The device and inode of a file.
pub fn get_file_identity(metadata: &Metadata) -> Option<(u64, u64)> {
    get_unix_attributes(metadata).map(|attributes| (attributes.device, attributes.inode))
}

/// Opens `path` only if it is a regular file: opening a FIFO blocks, and opening a device can have side effects.
pub fn open_regular_file(path: &Path) -> Option<(File, Metadata)> {
    fs::metadata(path).ok().filter(Metadata::is_file)?;
    let file = platform::open_without_blocking(path).ok()?;
    let metadata = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file, metadata))
}

/// Fills `buffer` from `offset`. Threads can share `file`.
pub fn read_exact_at(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        match read_at(file, buffer, offset) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => (buffer, offset) = (&mut buffer[length..], offset + length as u64),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
