//! Tests of the real binary.

mod architecture;
mod attribution;
mod budget;
mod coverage;
mod data;
mod devices;
mod diff;
mod edge_cases;
mod files;
mod heap;
mod import;
mod install;
mod output_files;
mod record;
mod secrets;
mod show;
mod support;
mod threads;
