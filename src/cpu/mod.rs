//! CPU identification, the timing parameters and PMU events of each core family, and the events that serve each role.

mod amd;
mod arm;
mod calibration;
mod counts;
#[cfg(target_arch = "x86_64")]
mod cpuid;
mod default_parameters;
mod events;
mod family;
mod generic;
mod identity;
mod intel;
mod machine;
mod parameter_table;
mod parameters;
mod plan;
mod roles;
mod stat_output;
mod system_files;
mod topdown;

use anyhow::{Context, Result, ensure};

pub use counts::{derive_stat, has_nonzero_core_count};
pub use events::{CounterStatistics, EventDescriptor, EventRole};
pub use machine::Machine;
pub use parameters::{CacheLevel, CoreParameters, MemoryHierarchy, OperationCost, OperationCosts, Penalties};
pub use plan::{Event, EventPlan};
pub use roles::{RoleMatch, find_event_role};
pub use stat_output::{CounterReading, format_stat_header, format_stat_raw};
pub use system_files::SYSTEM_FILE_PATTERNS;
pub use topdown::Pipeline;

/// The maximum of Linux's `CONFIG_NR_CPUS`.
const MAX_CPUS: usize = 8192;

impl CoreParameters {
    /// The defaults of the family that a perf file's `cpu_id` names.
    pub fn from_cpu_id(cpu_id: &str) -> CoreParameters {
        default_parameters::get_default_parameters(&identity::CpuIdentity::from_cpu_id(cpu_id))
    }
}

/// Parses a `list` such as `0-3,8` into sorted, unique CPU numbers.
pub fn parse_cpu_list(list: &str) -> Result<Vec<usize>> {
    let mut cpus = std::collections::BTreeSet::new();
    for part in list.split(',').map(str::trim) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let parse_number = |text: &str| text.trim().parse::<usize>().ok();
        let (first, last) = (parse_number(first).zip(parse_number(last)).filter(|(first, last)| first <= last))
            .with_context(|| format!("\"{part}\" is not a CPU or a range; write a list such as 0-3,8"))?;
        ensure!(last < MAX_CPUS, "there is no CPU {last}; CPU numbers are below {MAX_CPUS}");
        cpus.extend(first..=last);
    }
    Ok(cpus.into_iter().collect())
}
