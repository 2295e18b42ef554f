//! The self-contained HTML page. Its data is embedded as JSON, which the script inserts as text, never as markup.
//! script/types.js declares the same types.

mod coverage;
mod diff;
mod document;
mod functions;
mod heap;
mod links;
mod report;
mod sources;
mod table;
mod tree;
mod values;

pub use diff::render_diff;
pub use report::render_report;
