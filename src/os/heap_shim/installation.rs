//! Installs the heap shim in a temporary directory.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, StatVfsMountFlags, statvfs};
use rustix::process::{getgid, getuid};
use tempfile::TempDir;

use super::layout::{DIRECTORY_PLACEHOLDER, MAX_DIRECTORY_BYTES};

/// Empty if the shim could not be compiled for this target.
const SHIM_BINARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heap_shim.so"));
/// The room for the names that `ShimDirectory` appends to a temporary directory.
const MAX_SUFFIX_BYTES: usize = 128;

/// Dropping it removes the shim and its output.
pub struct ShimDirectory {
    pub library_path: PathBuf,
    output_directory: PathBuf,
    _directories: [TempDir; 2],
}

impl ShimDirectory {
    pub fn create() -> Result<ShimDirectory> {
        let offset = memchr::memmem::find(SHIM_BINARY, &DIRECTORY_PLACEHOLDER);
        let offset = offset.context("this corewait was built without its heap shim; see the warning of its build")?;
        let candidates = [std::env::temp_dir(), "/dev/shm".into(), "/var/tmp".into()];
        let mut usable = candidates.iter().filter_map(|path| path.canonicalize().ok()).filter(|path| can_preload(path));
        let outer =
            usable.find_map(|path| tempfile::Builder::new().prefix("corewait-").tempdir_in(path).ok()).context(
                "--heap needs a writable directory from which libraries can be loaded; set TMPDIR to one that is not \
             mounted noexec, and has no space or colon in its path",
            )?;
        // A child can change its user. Other users cannot list `outer`, so they cannot find `inner`.
        let inner = tempfile::Builder::new().rand_bytes(24).tempdir_in(&outer)?;
        let (library_path, output_directory) = (inner.path().join("libcorewait_heap.so"), inner.path().join("output"));
        let (mut binary, path_bytes) = (SHIM_BINARY.to_vec(), output_directory.as_os_str().as_encoded_bytes());
        binary[offset..][..MAX_DIRECTORY_BYTES].fill(0);
        binary[offset..][..path_bytes.len()].copy_from_slice(path_bytes);
        fs::write(&library_path, binary).with_context(|| format!("cannot write {}", library_path.display()))?;
        fs::create_dir(&output_directory)?;
        for (path, mode) in
            [(outer.path(), 0o711), (inner.path(), 0o711), (&library_path, 0o644), (&output_directory, 0o1733)]
        {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        Ok(ShimDirectory { library_path, output_directory, _directories: [inner, outer] })
    }

    /// The value of `LD_PRELOAD` for a program that would have had `inherited`.
    pub fn build_preload_list(&self, inherited: Option<&OsStr>) -> OsString {
        let others = inherited.filter(|list| !list.is_empty());
        [self.library_path.as_os_str()].into_iter().chain(others).collect::<Vec<_>>().join(OsStr::new(":"))
    }

    /// The files of the process images that have started, except those that were removed.
    pub fn list_files(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.output_directory).context("the shim's output directory was removed")?;
        Ok(entries.flatten().map(|entry| entry.path()).collect())
    }
}

/// `LD_PRELOAD` has no escapes for its separators, nor for `$`.
fn can_preload(directory: &Path) -> bool {
    let bytes = directory.as_os_str().as_encoded_bytes();
    !bytes.iter().any(|byte| b" :$\n".contains(byte))
        && bytes.len() + MAX_SUFFIX_BYTES < MAX_DIRECTORY_BYTES
        && statvfs(directory).is_ok_and(|status| !status.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Fails if running `program` would change the user or group, which makes the loader ignore `LD_PRELOAD`.
pub fn ensure_unprivileged(program: &Path) -> Result<()> {
    let Ok(metadata) = program.metadata() else { return Ok(()) };
    let mode = Mode::from_raw_mode(metadata.mode());
    let changes_identity = mode.contains(Mode::SUID) && metadata.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID) && metadata.gid() != getgid().as_raw();
    ensure!(!changes_identity, "it is setuid or setgid; record a copy without that bit");
    Ok(())
}
