//! Operating-system services: files, clocks, signals, processes, terminals and /proc. Those that only local recording
//! needs exist only on the system that they serve.

pub mod client_process;
pub mod clock;
pub mod directories;
pub mod file;
pub mod heap_shim;
pub mod host;
pub mod interrupt;

#[cfg(target_os = "linux")]
pub mod child;
#[cfg(target_os = "linux")]
pub mod cpu_load;
#[cfg(target_os = "linux")]
pub mod descriptor;
#[cfg(target_os = "linux")]
pub mod energy;
#[cfg(target_os = "linux")]
pub mod exec_retry;
#[cfg(target_os = "linux")]
pub mod huge_pages;
#[cfg(target_os = "linux")]
pub mod inherited_state;
#[cfg(target_os = "linux")]
pub mod output_relay;
#[cfg(target_os = "linux")]
pub mod process_memory;
#[cfg(target_os = "linux")]
pub mod process_tree;
#[cfg(target_os = "linux")]
pub mod procfs;
#[cfg(target_os = "linux")]
pub mod ptrace;
#[cfg(target_os = "linux")]
pub mod scheduler;
#[cfg(target_os = "linux")]
pub mod security;
#[cfg(target_os = "linux")]
pub mod supervisor;
#[cfg(target_os = "linux")]
pub mod system_call;
#[cfg(target_os = "linux")]
pub mod terminal;
#[cfg(target_os = "linux")]
pub mod tracer_thread;
#[cfg(target_os = "linux")]
pub mod wakeup;
#[cfg(all(windows, target_arch = "x86_64"))]
pub mod windows;
