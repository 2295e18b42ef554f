//! The paths that Windows tools record, and their lookup on any host.

use std::path::{Path, PathBuf};

/// The maximum number of trailing components of a path that are resolved against a directory.
const MAX_SUFFIX_COMPONENTS: usize = 32;

/// `path` as printable text with forward slashes, which Windows accepts too.
pub fn normalize_windows_path(path: &str) -> String {
    crate::text::escape_unprintable(path.replace('\\', "/").as_bytes()).into_owned()
}

/// The normalized `path`, if it is absolute on this host. Opening a UNC path would connect to its server.
pub fn to_local_path(path: &str) -> Option<PathBuf> {
    Some(PathBuf::from(path)).filter(|local_path| local_path.is_absolute() && !path.starts_with("//"))
}

/// The existing paths under `root` that match a suffix of the normalized `path` in any letter case, longest first.
pub fn find_by_suffix(root: &Path, path: &str) -> Vec<PathBuf> {
    let is_name = |component: &&str| !matches!(*component, "" | "." | "..") && !component.contains(':');
    let components: Vec<&str> = path.split('/').filter(is_name).collect();
    let resolve_suffix = |start: usize| {
        components[start..].iter().try_fold(root.to_owned(), |directory, name| find_entry(&directory, name))
    };
    (components.len().saturating_sub(MAX_SUFFIX_COMPONENTS)..components.len()).filter_map(resolve_suffix).collect()
}

fn find_entry(directory: &Path, name: &str) -> Option<PathBuf> {
    Some(directory.join(name)).filter(|path| path.exists()).or_else(|| {
        let entries = std::fs::read_dir(directory).ok()?.flatten();
        entries.filter(|entry| entry.file_name().eq_ignore_ascii_case(name)).map(|entry| entry.path()).min()
    })
}
