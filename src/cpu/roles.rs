//! Role lookup for the events of an imported file.

use super::events::{EventDescriptor, EventRole};
use super::family::{CoreFamily, EventSpec, Pmu};
use super::identity::CpuIdentity;
use super::plan::RAW;
use super::stat_output::parse_event_selector;
use super::{amd, arm, generic, intel};

#[derive(Clone, Debug, PartialEq)]
pub struct RoleMatch {
    pub role: EventRole,
    pub descriptor: EventDescriptor,
    /// Among events with the same role, the lowest rank is preferred. It is equal on both core types of a hybrid CPU.
    pub rank: u32,
}

/// Returns the role of the event with attr type `kind`, `config` and `name`. `cpu_id` is the file's CPU id, or its
/// architecture if it has none. Only cycles maps to `EventRole::Main`.
pub fn find_event_role(kind: u32, config: u64, name: &str, cpu_id: &str) -> Option<RoleMatch> {
    let (role, spec) = match kind {
        generic::HARDWARE | generic::CACHE => {
            let mut table = generic::SAMPLED_EVENTS.into_iter().chain(generic::IMPORTED_EVENTS);
            table
                .find(|entry| (entry.1, entry.2.config) == (kind, config & 0xffff_ffff))
                .map(|entry| (entry.0, entry.2))?
        }
        // Software events, tracepoints and breakpoints.
        1 | 2 | 5 => return None,
        // Other types are assigned at boot, to both core and uncore PMUs.
        _ if parse_event_selector(name).0.is_some_and(|pmu| !pmu.starts_with("cpu") && !pmu.starts_with("armv")) => {
            return None;
        }
        _ => find_by_name(name).or_else(|| find_by_config(kind, config, name, cpu_id))?,
    };
    let rank = if spec.penalty == 1 { 0 } else { 1 + u32::from(!spec.precise) };
    Some(RoleMatch { role, descriptor: spec.to_descriptor(), rank })
}

fn find_sampled_event(family: &CoreFamily, predicate: impl Fn(&EventSpec) -> bool) -> Option<(EventRole, EventSpec)> {
    EventRole::ALL
        .into_iter()
        .find_map(|role| Some((role, *family.get_sampled_events(role).iter().find(|spec| predicate(spec))?)))
}

fn find_by_name(selector: &str) -> Option<(EventRole, EventSpec)> {
    let name = parse_event_selector(selector).1;
    // Together, these families contain every event name in the tables.
    let core_pmu = Pmu::default();
    let atom_pmu = Pmu { name: "cpu_atom".into(), ..Pmu::default() };
    let intel =
        [(6, 0x4e, &core_pmu), (6, 0x97, &core_pmu), (6, 0x97, &atom_pmu), (6, 0xaa, &atom_pmu), (18, 1, &atom_pmu)]
            .map(|(family, model, pmu)| intel::get_family(family, model, pmu));
    let mut families = intel.into_iter().chain([amd::get_family(0x19, 0x10), arm::get_superset_family()]);
    families.find_map(|family| find_sampled_event(&family, |spec| spec.name == name))
}

fn find_by_config(kind: u32, config: u64, selector: &str, cpu_id: &str) -> Option<(EventRole, EventSpec)> {
    let pmu = parse_event_selector(selector).0.unwrap_or_default();
    if kind != RAW && pmu.is_empty() {
        return None;
    }
    let identity = CpuIdentity::from_cpu_id(cpu_id);
    // The config of a tagging event is ambiguous without its config1.
    let has_config = |spec: &EventSpec| spec.config == config && spec.config1 == 0;
    let family_match =
        find_sampled_event(&identity.get_family(&Pmu { name: pmu.into(), ..Pmu::default() }), has_config);
    family_match.or_else(|| {
        find_sampled_event(&matches!(identity, CpuIdentity::Arm(_)).then(arm::get_superset_family)?, has_config)
    })
}
