//! Formats finished reports as text, JSON, CSV and HTML. This module computes no statistics.

pub mod budget;
pub mod core_parameters;
pub mod coverage;
pub mod data;
pub mod demo;
pub mod diff;
pub mod export;
pub mod heap;
pub mod number;
pub mod output;
pub mod page;
pub mod show;
mod source_position;
pub mod style;
pub mod table;
