//! What portable code asks of the machine that it runs on. Hosts other than Linux mostly answer "unknown".

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
mod platform;

use anyhow::{Result, anyhow};
pub use platform::*;

/// The command that opens a page in the user's browser.
pub const DEFAULT_BROWSER: &str = if cfg!(windows) {
    "rundll32 url.dll,FileProtocolHandler"
} else if cfg!(target_os = "macos") {
    "open"
} else {
    "xdg-open"
};

/// Fails on a host where corewait cannot measure local programs.
pub fn require_linux() -> Result<()> {
    if cfg!(target_os = "linux") { Ok(()) } else { Err(build_unsupported_error()) }
}

/// Says what to use on a host where corewait cannot measure local programs.
pub fn build_unsupported_error() -> anyhow::Error {
    let foreign_recorders = if cfg!(windows) { "wperf, perf or simpleperf" } else { "perf or simpleperf" };
    anyhow!(
        "corewait can measure this on Linux and Android only; give ssh:HOST or adb:SERIAL as the device, or use \
         `corewait import` on a file from {foreign_recorders}"
    )
}

/// The number of CPUs that corewait may use, which in a container can be a few of the machine's.
pub fn count_usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
