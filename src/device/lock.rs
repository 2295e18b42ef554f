//! A per-device lock: a phone has one PMU and one thermal budget, so recordings on it are serialized.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{get_cache_directory, get_env_path, sanitize_file_name};

/// Blocks until the device `serial` is locked. As with `flock`, closing the returned file releases the lock.
pub fn lock_device(serial: &str, is_interrupted: fn() -> bool) -> Result<File> {
    let directory = get_env_path("CW_LOCK_DIR").map_or_else(get_cache_directory, Ok)?;
    let path = directory.join(format!("phone-{}.lock", sanitize_file_name(serial)));
    let error_context = || format!("cannot lock {}; set CW_LOCK_DIR to a writable directory", path.display());
    fs::create_dir_all(&directory).with_context(error_context)?;
    // In a shared directory another user may own the file; read access is sufficient to lock it.
    let file = File::open(&path).or_else(|_| File::options().read(true).create(true).append(true).open(&path));
    let file = file.with_context(error_context)?;
    let mut has_notified = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).with_context(error_context),
            Err(TryLockError::WouldBlock) => {
                ensure!(!is_interrupted(), "interrupted while {} was held", path.display())
            }
        }
        if !std::mem::replace(&mut has_notified, true) {
            _ = writeln!(std::io::stderr(), "waiting for the phone: {} is held", path.display());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
