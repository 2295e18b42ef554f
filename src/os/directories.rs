//! corewait's directories under the user's home, as the XDG base directory specification defines them.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn get_cache_directory() -> Result<PathBuf> {
    get_user_directory("XDG_CACHE_HOME", ".cache")
}

/// corewait's subdirectory of `$variable`, or else of `default` in the home directory.
pub fn get_user_directory(variable: &str, default: &str) -> Result<PathBuf> {
    let base = get_env_path(variable).or_else(|| Some(env::home_dir()?.join(default)));
    Ok(base.with_context(|| format!("there is no home directory; set {variable}"))?.join("corewait"))
}

pub fn get_env_path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}
