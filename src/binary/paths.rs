//! Path conversion and confinement.

use std::path::{Component, Path, PathBuf};

use crate::os::file::bytes_to_os_str;

pub fn bytes_to_path(bytes: &[u8]) -> &Path {
    Path::new(bytes_to_os_str(bytes))
}

/// Joins `path` to `root`, resolving `..` lexically so that the result stays under `root`.
pub fn join_under_root(root: &Path, path: &Path) -> PathBuf {
    let mut relative = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => relative.push(name),
            Component::ParentDir => _ = relative.pop(),
            _ => {}
        }
    }
    root.join(relative)
}

/// Whether `path` belongs to the system's package manager.
pub fn is_system_path(path: &Path) -> bool {
    path.starts_with("/usr") && !path.starts_with("/usr/local") || path.starts_with("/lib")
}
