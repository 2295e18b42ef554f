//! The devices that corewait can record on, and the transports to them.

pub mod bandwidth;
pub mod build;
mod interruptible_reader;
mod lock;
mod names;
#[path = "../../probes/mod.rs"]
pub mod probes;
mod shell;
mod transport;

use anyhow::Result;

pub use shell::{RemoteShell, ScriptOutput, quote_argument, quote_arguments};
pub use transport::{Transport, wait_or_kill};

use crate::os::directories::{get_cache_directory, get_env_path, get_user_directory};

#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    Local,
    Remote(RemoteDevice),
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteDevice {
    /// The `DEV` argument.
    pub name: String,
    pub transport: Transport,
}

impl Device {
    /// Resolves the `DEV` argument `name`.
    pub fn from_name(name: &str) -> Result<Device> {
        let resolved_transport = match name.split_once(':') {
            Some((scheme, address)) => Transport::new(scheme, address)?,
            None if Device::is_local(name) => return Ok(Device::Local),
            None => names::resolve_name(name)?,
        };
        Ok(Device::Remote(RemoteDevice { name: name.into(), transport: resolved_transport }))
    }

    /// Whether the `DEV` argument `name` is the local machine. Reads no file.
    fn is_local(name: &str) -> bool {
        ["local", "desktop"].iter().any(|alias| name.eq_ignore_ascii_case(alias))
    }

    pub fn name(&self) -> &str {
        match self {
            Device::Local => "local",
            Device::Remote(remote) => &remote.name,
        }
    }

    /// Returns the read bandwidth in GB/s that `bw` last measured on the device `name`. It is the single-thread value,
    /// because a recording's rate is bytes per CPU time.
    pub fn load_bandwidth(name: &str) -> Option<f64> {
        bandwidth::load_bandwidth(&Device::from_name(name).ok()?)
    }
}

/// Makes a device's name or address safe to use in a file name.
fn sanitize_file_name(name: &str) -> String {
    name.replace('/', "_")
}
