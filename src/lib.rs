//! corewait says which instruction a program waits on, and why.
//!
//! Data flows one way, and a module uses only those listed before it:
//!
//! ```text
//! text          escaping and number formatting
//! stream        platform-independent sampler records
//! os            files, clocks, signals and processes
//! isa           instructions, decoded from their bytes
//! cpu           CPU identity, PMU events and core parameters
//! recording     the data model of a run; no I/O
//! storage       recording directories and output files
//! binary        symbols, source lines and unwind tables
//! perf_data     the kernel's perf records, and perf's files
//! simulator     models of a core's predictor, caches and pipeline; no I/O
//! emulator      instruction traces from a register snapshot
//! collect       records to a Recording
//! import        foreign files to a Recording
//! sampler       perf events and ptrace behind one trait
//! device        ssh and adb transports
//! record        the local and remote recording loops
//! attribution   a Recording to a Profile; no I/O
//! report        aggregation by function, line, thread and stack
//! diff          statistical comparison
//! budget        limit evaluation
//! render        text, JSON, CSV and HTML
//! cli           arguments; one file per command
//! ```

pub mod attribution;
pub mod binary;
pub mod budget;
pub mod cli;
pub mod collect;
pub mod cpu;
pub mod device;
pub mod diff;
#[cfg(target_os = "linux")]
pub mod emulator;
pub mod import;
pub mod isa;
pub mod os;
pub mod perf_data;
pub mod record;
pub mod recording;
pub mod render;
pub mod report;
pub mod sampler;
pub mod simulator;
pub mod storage;
pub mod stream;
pub mod text;
