//! CPU identification from /proc/cpuinfo or from a perf file's CPU id.

use std::collections::BTreeMap;

use super::arm::Midr;
use super::family::{CoreFamily, Pmu};
use super::{amd, arm, generic, intel};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum CpuIdentity {
    Intel {
        family: u32,
        model: u32,
    },
    Amd {
        family: u32,
        model: u32,
    },
    /// The MIDR of each CPU, keyed by CPU number.
    Arm(BTreeMap<usize, Midr>),
    #[default]
    Unknown,
}

impl CpuIdentity {
    /// Parses the identity and the model name from the `lines` of /proc/cpuinfo. On x86 it stops after the first CPU,
    /// because the kernel is slow to generate hundreds of entries.
    pub fn from_cpuinfo(lines: impl Iterator<Item = String>) -> (CpuIdentity, String) {
        let (mut vendor, mut name, mut hardware) = (String::new(), String::new(), None);
        let (mut cpu, mut family, mut model) = (0, 0, 0);
        let mut cores = BTreeMap::<usize, Midr>::new();
        for line in lines {
            let Some((key, value)) = line.split_once(':').map(|(key, value)| (key.trim(), value.trim())) else {
                continue;
            };
            let number = value.strip_prefix("0x").map_or(value.parse(), |hex| u32::from_str_radix(hex, 16));
            match (key, number.unwrap_or(0)) {
                ("processor", number) => cpu = number as usize,
                ("vendor_id", _) => vendor = value.into(),
                ("cpu family", number) => family = number,
                ("model", number) => model = number,
                ("model name", _) if !vendor.is_empty() => {
                    return (CpuIdentity::from_x86_vendor(&vendor, family, model), value.into());
                }
                ("model name", _) => name = value.into(),
                ("Hardware", _) => hardware = Some(value.to_owned()),
                ("CPU implementer", number) => cores.entry(cpu).or_default().implementer = number,
                ("CPU part", number) => cores.entry(cpu).or_default().part = number,
                ("CPU variant", number) => cores.entry(cpu).or_default().revision.0 = number,
                ("CPU revision", number) => cores.entry(cpu).or_default().revision.1 = number,
                _ => {}
            }
        }
        if cores.is_empty() {
            return (CpuIdentity::from_x86_vendor(&vendor, family, model), name);
        }
        let names = list_core_types(&cores, &[]).iter().map(|core| core.name()).collect::<Vec<_>>().join(" + ");
        (CpuIdentity::Arm(cores), hardware.map_or(names.clone(), |hardware| format!("{hardware} ({names})")))
    }

    /// Parses `id`: `GenuineIntel,6,183,1`, `GenuineIntel-6-B7-1`, a hexadecimal MIDR, or an architecture name.
    pub fn from_cpu_id(id: &str) -> CpuIdentity {
        if let Some(midr) = id.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok()) {
            let extract_field = |shift: u32, mask: u32| (midr >> shift) as u32 & mask;
            let core = Midr { implementer: extract_field(24, 0xff), part: extract_field(4, 0xfff), revision: (0, 0) };
            return CpuIdentity::Arm([(0, core)].into());
        }
        if id.starts_with("arm") || id.starts_with("aarch64") {
            return CpuIdentity::Arm(BTreeMap::new());
        }
        let fields: Vec<&str> = id.split([',', '-']).collect();
        let parse_field = |index: usize, radix| u32::from_str_radix(fields.get(index)?, radix).ok();
        let model = parse_field(2, if id.contains(',') { 10 } else { 16 });
        CpuIdentity::from_x86_vendor(fields[0], parse_field(1, 10).unwrap_or(0), model.unwrap_or(0))
    }

    fn from_x86_vendor(vendor: &str, family: u32, model: u32) -> CpuIdentity {
        match vendor {
            "GenuineIntel" => CpuIdentity::Intel { family, model },
            "AuthenticAMD" => CpuIdentity::Amd { family, model },
            _ => CpuIdentity::Unknown,
        }
    }

    pub fn has_several_arm_cores(&self) -> bool {
        matches!(self, CpuIdentity::Arm(cores) if list_core_types(cores, &[]).len() > 1)
    }

    /// Returns the event table for the cores of `pmu`.
    pub fn get_family(&self, pmu: &Pmu) -> CoreFamily {
        match *self {
            CpuIdentity::Intel { family, model } => intel::get_family(family, model, pmu),
            CpuIdentity::Amd { family, model } => amd::get_family(family, model),
            // Apple's cores do not implement PMUv3.
            CpuIdentity::Arm(ref cores) if !pmu.name.starts_with("apple") => {
                arm::get_family(&list_core_types(cores, &pmu.cpus), pmu)
            }
            _ => generic::get_family(),
        }
    }
}

/// Returns the distinct core types among `cpus`, or among all `cores` if `cpus` is empty.
fn list_core_types(cores: &BTreeMap<usize, Midr>, cpus: &[usize]) -> Vec<Midr> {
    let mut types: Vec<Midr> = Vec::new();
    for (_, core) in cores.iter().filter(|(cpu, _)| cpus.is_empty() || cpus.binary_search(cpu).is_ok()) {
        if !types.iter().any(|existing| (existing.implementer, existing.part) == (core.implementer, core.part)) {
            types.push(*core);
        }
    }
    types
}
