//! Tests of `diff`, `compare` and `merge`. The recordings are synthetic, unless a test records a program.

mod compare;
mod merge;
mod properties;
mod rows;
mod stacks;
pub mod synthetic;
mod verdicts;
