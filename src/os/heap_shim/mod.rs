//! Installs the heap shim in a temporary directory, and reads the files that it writes there.

mod block_lookup;
#[cfg(target_os = "linux")]
mod installation;
#[allow(dead_code, reason = "the shim uses the rest")]
#[path = "../../heap_shim/layout.rs"]
pub mod layout;
mod process_file;

pub use self::block_lookup::{BlockTable, LiveBlock};
#[cfg(target_os = "linux")]
pub use self::installation::{ShimDirectory, ensure_unprivileged};
pub use self::process_file::ProcessFile;
