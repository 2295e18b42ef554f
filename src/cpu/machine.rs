//! Discovery of a machine's CPUs, caches and core PMUs.

use std::path::Path;

use super::default_parameters::get_default_parameters;
use super::family::Pmu;
use super::identity::CpuIdentity;
use super::system_files::{CPU_DIRECTORY, PMU_DIRECTORY, SystemFiles};
use super::{CoreParameters, EventPlan, parse_cpu_list, plan};
use crate::text::escape_unprintable;

/// A machine's CPU, as its /proc and /sys describe it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub model: String,
    pub online_cpus: Vec<usize>,
    /// A CPU of the largest core type, if there are several types.
    pub big_core: Option<usize>,
    /// The sizes in bytes of one core's data caches, L1 first.
    pub cache_sizes: Vec<u64>,
    /// The family's defaults, with the cache geometry that the kernel reports.
    pub parameters: CoreParameters,
    /// One for each core type. Empty when there is no PMU.
    pub plans: Vec<EventPlan>,
}

impl Machine {
    /// Reads /proc and /sys under `root`, which is `/` for the local machine.
    pub fn from_root(root: &Path) -> Machine {
        let system_files = SystemFiles::Directory(root);
        Machine::from_system_files(&system_files, read_pmus(&system_files))
    }

    /// Parses a remote machine's `listing` of `SYSTEM_FILE_PATTERNS`, with plans only for the cores in `pinned_cpus`.
    /// Android may hide its PMUs, so there is always a plan; only probing shows whether its events count.
    pub fn from_listing(listing: &str, pinned_cpus: Option<&[usize]>) -> Machine {
        let system_files = SystemFiles::from_listing(listing);
        let mut pmus = read_pmus(&system_files);
        if pmus.is_empty() {
            pmus.push(Pmu { name: "cpu".into(), kind: plan::RAW, ..Pmu::default() });
        }
        if let Some(pinned_cpus) = pinned_cpus {
            pmus.retain_mut(|pmu| {
                let is_on_pmu = |cpu: &usize| pmu.cpus.is_empty() || pmu.cpus.contains(cpu);
                pmu.cpus = pinned_cpus.iter().copied().filter(is_on_pmu).collect();
                !pmu.cpus.is_empty()
            });
        }
        Machine::from_system_files(&system_files, pmus)
    }

    fn from_system_files(system_files: &SystemFiles, pmus: Vec<Pmu>) -> Machine {
        let (identity, model) = CpuIdentity::from_cpuinfo(system_files.read_lines("proc/cpuinfo"));
        let online = read_cpu_list(system_files, &format!("{CPU_DIRECTORY}/online")).unwrap_or_else(|| vec![0]);
        let has_watchdog =
            !pmus.is_empty() && system_files.read_first_line("proc/sys/kernel/nmi_watchdog").as_deref() == Some("1");
        let mut plans: Vec<EventPlan> =
            pmus.iter().map(|pmu| EventPlan::new(&identity.get_family(pmu), pmu, has_watchdog)).collect();
        plan::unify_event_units(&mut plans);
        // Arm numbers its biggest cores last, and Intel first.
        let big_core = if matches!(identity, CpuIdentity::Arm(_)) { online.last() } else { online.first() };
        let caches = read_caches(system_files, big_core.copied().unwrap_or(0));
        Machine {
            model: escape_unprintable(model.as_bytes()).into(),
            big_core: big_core.copied().filter(|_| plans.len() > 1 || identity.has_several_arm_cores()),
            online_cpus: online,
            cache_sizes: caches.iter().filter(|cache| cache.holds_data).map(|cache| cache.size).collect(),
            parameters: apply_caches(get_default_parameters(&identity), &caches),
            plans,
        }
    }
}

fn read_cpu_list(system_files: &SystemFiles, path: &str) -> Option<Vec<usize>> {
    parse_cpu_list(&system_files.read_first_line(path)?).ok()
}

struct ReportedCache {
    holds_data: bool,
    size: u64,
    ways: Option<u64>,
}

fn read_caches(system_files: &SystemFiles, cpu: usize) -> Vec<ReportedCache> {
    let read_attribute = |index: u32, name: &str| {
        system_files.read_first_line(&format!("{CPU_DIRECTORY}/cpu{cpu}/cache/index{index}/{name}"))
    };
    let cache_types = (0..).map_while(|index| Some((index, read_attribute(index, "type")?)));
    let read_cache = |(index, kind)| {
        let size = read_attribute(index, "size")?.strip_suffix('K')?.parse::<u64>().ok()?.checked_mul(1024)?;
        let ways = read_attribute(index, "ways_of_associativity").and_then(|ways| ways.parse().ok());
        Some(ReportedCache { holds_data: kind != "Instruction", size, ways })
    };
    cache_types.filter_map(read_cache).collect()
}

/// Returns `defaults` with the plausible values of `caches`.
fn apply_caches(mut defaults: CoreParameters, caches: &[ReportedCache]) -> CoreParameters {
    let mut reported = defaults;
    let (data_caches, instruction_caches): (Vec<_>, Vec<_>) = caches.iter().partition(|cache| cache.holds_data);
    let levels = [data_caches.first(), data_caches.get(1), data_caches.last().filter(|_| data_caches.len() > 1)];
    for (level, cache) in reported.memory.caches.iter_mut().zip(levels) {
        if let Some(cache) = cache {
            (level.size, level.ways) = (cache.size, cache.ways.unwrap_or(level.ways));
        }
    }
    if let Some(cache) = instruction_caches.first() {
        reported.memory.instruction_cache_size = cache.size;
    }
    defaults.copy_plausible(reported);
    defaults
}

/// Returns the core PMUs. Uncore PMUs have a `cpumask` file instead of `cpus`.
fn read_pmus(system_files: &SystemFiles) -> Vec<Pmu> {
    let names = system_files.list_directory(PMU_DIRECTORY).into_iter().filter(|name| !name.starts_with("uncore"));
    let mut pmus: Vec<Pmu> = names.filter_map(|name| read_pmu(system_files, name)).collect();
    pmus.sort_by_key(|pmu| pmu.cpus.first().copied());
    let is_hybrid = pmus.len() > 1;
    for pmu in &mut pmus {
        pmu.is_hybrid = is_hybrid;
        if !is_hybrid {
            pmu.cpus.clear();
        }
    }
    pmus
}

fn read_pmu(system_files: &SystemFiles, name: String) -> Option<Pmu> {
    let read_attribute = |file: &str| system_files.read_first_line(&format!("{PMU_DIRECTORY}/{name}/{file}"));
    let cpus = match read_attribute("cpus") {
        Some(list) => parse_cpu_list(&list).ok()?,
        None if name == "cpu" || name.starts_with("armv") => Vec::new(),
        None => return None,
    };
    let slots =
        read_attribute("caps/slots").and_then(|text| u32::from_str_radix(text.trim_start_matches("0x"), 16).ok());
    Some(Pmu {
        kind: read_attribute("type")?.parse().ok()?,
        cpus,
        events: system_files.list_directory(&format!("{PMU_DIRECTORY}/{name}/events")).into_iter().collect(),
        max_precise: read_attribute("caps/max_precise").and_then(|level| level.parse().ok()).unwrap_or(0),
        slots: slots.filter(|&slots| slots > 0),
        has_smt: system_files.read_first_line(&format!("{CPU_DIRECTORY}/smt/active")).as_deref() != Some("0"),
        is_hybrid: false,
        name: escape_unprintable(name.as_bytes()).into(),
    })
}
