//! The processes and threads of x86-64 Windows, for local recording there.

mod handle;
mod job;
mod process;
mod thread;

pub use job::{Job, append_cmd_script};
pub use process::Process;
pub use thread::{CpuTimes, Thread, raise_current_thread_priority};
