//! The output of `export`: stacks in the formats of other tools.

mod folded;
mod lcov;
mod pprof;
mod pprof_schema;

pub use folded::{write_folded, write_heap_folded};
pub use lcov::write_lcov;
pub use pprof::{write_heap_pprof, write_pprof};
