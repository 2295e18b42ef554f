//! The kernel's perf records, from a live ring buffer or from a perf or simpleperf file.

mod fields;
mod file;
mod layout;

pub use file::{DataFile, Event, Features, Item, Symbols};
pub use layout::RecordLayout;
