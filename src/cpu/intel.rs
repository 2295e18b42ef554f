//! Intel cores, from Intel's perfmon event lists and its top-down metric sheets.
//! A config is `event | umask << 8 | edge << 18 | cmask << 24`.

use super::family::{CoreFamily, EventSpec, FixedCounters, Pmu, define_event};
use super::{Penalties, Pipeline};

/// The core types of a hybrid CPU share `family` and `model`, and differ in `pmu`.
pub fn get_family(family: u32, model: u32, pmu: &Pmu) -> CoreFamily {
    let is_atom = matches!(&*pmu.name, "cpu_atom" | "cpu_lowpower");
    match model {
        0x01 | 0x03 if family == 18 && is_atom => build_arctic_wolf(),
        0x01 | 0x03 if family == 18 => build_coyote_cove(pmu),
        _ if family != 6 => build_unknown(pmu),
        0x3c | 0x3f | 0x45 | 0x46 | 0x3d | 0x47 | 0x4f | 0x56 => build_haswell(pmu),
        0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 | 0x55 => build_skylake(pmu),
        0x7d | 0x7e | 0x6a | 0x6c | 0x8c | 0x8d | 0xa7 => build_ice_lake(pmu),
        0x97 | 0x9a | 0xb7 | 0xba | 0xbf if is_atom => build_gracemont(),
        0xbe => build_gracemont(),
        0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0x8f | 0xcf => build_cove("Golden Cove", 0x01c6, pmu),
        0xaa | 0xac | 0xb5 if is_atom => build_crestmont(),
        0xaa | 0xac | 0xb5 | 0xad | 0xae => build_cove("Redwood Cove", 0x03c6, pmu),
        0xaf | 0xb6 => build_crestmont(),
        0xc5 if pmu.name == "cpu_lowpower" => build_crestmont(),
        0xbd | 0xc5 | 0xc6 if is_atom => build_skymont(),
        0xbd | 0xc5 | 0xc6 => build_lion_cove(pmu),
        0xcc | 0xd5 | 0xe5 if is_atom => build_client_darkmont(),
        0xcc | 0xd5 | 0xe5 => CoreFamily { name: "Cougar Cove".into(), ..build_lion_cove(pmu) },
        0xdd => build_server_darkmont(),
        _ => build_unknown(pmu),
    }
}

fn build_unknown(pmu: &Pmu) -> CoreFamily {
    CoreFamily { metrics: list_metric_events(pmu), ..build_architectural("unknown Intel core", 4, 1) }
}

/// Builds a family with only the architectural events, which every Intel core supports.
fn build_architectural(name: &str, counter_count: usize, width: u32) -> CoreFamily {
    CoreFamily {
        name: name.into(),
        counter_count,
        fixed_counters: FixedCounters::CyclesAndInstructions,
        base_events: Some([define_event("cycles", 0x003c), define_event("instructions", 0x00c0)]),
        br: vec![
            define_event("br_misp_retired.all_branches", 0x00c5)
                .with_penalty(Penalties::MAX_MISPREDICT)
                .with_precise_ip(),
        ],
        pipeline: Pipeline::from_width(width),
        ..CoreFamily::default()
    }
}

fn define_load_miss(name: &'static str, config: u64) -> EventSpec {
    define_event(name, config).with_penalty(Penalties::MAX_DATA_MISS).with_precise_ip()
}

/// Returns `stalls`, a big core's stall cycles with a miss outstanding, then the load misses of each cache level.
fn list_big_core_memory_events(stalls: EventSpec) -> Vec<EventSpec> {
    [stalls].into_iter().chain(list_load_miss_events()).collect()
}

fn list_load_miss_events() -> [EventSpec; 3] {
    let levels = [
        ("mem_load_retired.l2_miss", 0x10d1),
        ("mem_load_retired.l1_miss", 0x08d1),
        ("mem_load_retired.l3_miss", 0x20d1),
    ];
    levels.map(|(name, config)| define_load_miss(name, config))
}

/// Cycles in which all `width` slots stayed empty.
fn define_no_delivery_cycles(width: u64) -> EventSpec {
    define_event("idq_uops_not_delivered.cycles_0_uops_deliv.core", width << 24 | 0x019c)
}

/// Tags the instruction that follows 8 cycles or more of `width` empty slots.
fn define_frontend_latency(config: u64, width: u64) -> EventSpec {
    let tagged =
        define_event("frontend_retired.latency_ge_8", config).with_penalty(Penalties::MAX_FETCH_MISS).with_precise_ip();
    EventSpec { config1: width << 20 | 8 << 8 | 0x06, ..tagged }
}

const STALLS_L1D_MISS: EventSpec = define_event("cycle_activity.stalls_l1d_miss", 0x0c00_0ca3);
const UOPS_NOT_DELIVERED: EventSpec = define_event("idq_uops_not_delivered.core", 0x019c);
const RETIRED_SLOTS: EventSpec = define_event("uops_retired.slots", 0x02c2);

fn build_four_wide(name: &str, recovery_config: u64, pmu: &Pmu) -> CoreFamily {
    CoreFamily {
        mem: list_big_core_memory_events(STALLS_L1D_MISS),
        fe: vec![define_no_delivery_cycles(4)],
        br: vec![
            define_event("br_misp_retired.all_branches_pebs", 0x04c5)
                .with_penalty(Penalties::MAX_MISPREDICT)
                .with_precise_ip(),
        ],
        topdown: vec![
            UOPS_NOT_DELIVERED,
            RETIRED_SLOTS,
            define_event("uops_issued.any", 0x010e),
            define_event("int_misc.recovery_cycles", recovery_config),
            STALLS_L1D_MISS,
        ],
        note: pmu.has_smt.then_some("top-down shares hold only while the core's other thread is idle"),
        ..build_architectural(name, if pmu.has_smt { 4 } else { 8 }, 4)
    }
}

fn build_haswell(pmu: &Pmu) -> CoreFamily {
    let mut family = build_four_wide("Haswell", 0x0100_030d, pmu);
    // Only counter 2 supports this event, and sampling occupies it.
    family.topdown.retain(|&spec| spec != STALLS_L1D_MISS);
    family
}

fn build_skylake(pmu: &Pmu) -> CoreFamily {
    CoreFamily {
        fe: vec![define_frontend_latency(0x01c6, 4), define_no_delivery_cycles(4)],
        ..build_four_wide("Skylake", 0x010d, pmu)
    }
}

/// Returns the PERF_METRICS event group, or no events if the kernel does not expose it.
fn list_metric_events(pmu: &Pmu) -> Vec<EventSpec> {
    if !pmu.has_event("slots") || !pmu.has_event("topdown-retiring") {
        return Vec::new();
    }
    let mut group = vec![
        define_event("slots", 0x0400),
        define_event("topdown-retiring", 0x8000),
        define_event("topdown-bad-spec", 0x8100),
        define_event("topdown-fe-bound", 0x8200),
        define_event("topdown-be-bound", 0x8300),
    ];
    group.extend(Some(define_event("topdown-mem-bound", 0x8700)).filter(|spec| pmu.has_event(spec.name)));
    group
}

/// Builds a family that counts slots; `extra_events` refine the breakdown.
fn build_slot_family(name: &str, width: u32, extra_events: &[EventSpec], pmu: &Pmu) -> CoreFamily {
    let metrics = list_metric_events(pmu);
    let fallback_events = [
        define_event("slots", 0x01a4),
        UOPS_NOT_DELIVERED,
        define_event("topdown.backend_bound_slots", 0x02a4),
        RETIRED_SLOTS,
    ];
    let topdown = [if metrics.is_empty() { &fallback_events[..] } else { &[] }, extra_events].concat();
    CoreFamily { metrics, topdown, ..build_architectural(name, 8, width) }
}

fn build_ice_lake(pmu: &Pmu) -> CoreFamily {
    let extra_events = [
        define_event("int_misc.uop_dropping", 0x100d),
        define_event("int_misc.clears_count", 0x0104_010d),
        STALLS_L1D_MISS,
    ];
    CoreFamily {
        mem: list_big_core_memory_events(STALLS_L1D_MISS),
        fe: vec![define_frontend_latency(0x01c6, 5), define_no_delivery_cycles(5)],
        ..build_slot_family("Ice Lake", 5, &extra_events, pmu)
    }
}

fn build_cove(name: &str, frontend_retired: u64, pmu: &Pmu) -> CoreFamily {
    CoreFamily {
        mem: list_big_core_memory_events(define_event("memory_activity.stalls_l1d_miss", 0x0300_0347)),
        fe: vec![define_frontend_latency(frontend_retired, 6), define_no_delivery_cycles(6)],
        ..build_slot_family(name, 6, &[define_event("int_misc.uop_dropping", 0x10ad)], pmu)
    }
}

/// Lion Cove has no single event for L1D miss stalls. Its tagging event keeps Redwood Cove's threshold of 6 slots.
fn build_lion_cove(pmu: &Pmu) -> CoreFamily {
    CoreFamily {
        counter_count: 10,
        mem: list_load_miss_events().into(),
        fe: vec![define_frontend_latency(0x03c6, 6)],
        ..build_slot_family("Lion Cove", 8, &[], pmu)
    }
}

/// Nova Lake reassigns the unit masks of load events. That of L2 misses exceeds 8 bits, which a kernel or hypervisor
/// without the extended mask would truncate, so both core types sample L1 misses. Slots are counted, so the width is
/// not needed.
fn build_coyote_cove(pmu: &Pmu) -> CoreFamily {
    CoreFamily {
        mem: vec![define_load_miss("mem_load_retired.l1_miss", 0x10d1)],
        fe: vec![define_frontend_latency(0x03c6, 6)],
        ..build_slot_family("Coyote Cove", 1, &[], pmu)
    }
}

const ATOM_ICACHE_MISSES: EventSpec = define_event("icache.misses", 0x0280).with_penalty(Penalties::MAX_FETCH_MISS);
const ATOM_FE_RETIRED: EventSpec =
    define_event("frontend_retired.all", 0x00c6).with_penalty(Penalties::MAX_FETCH_MISS).with_precise_ip();
const ATOM_FE_BOUND: EventSpec = define_event("topdown_fe_bound.all", 0x0071);
const ATOM_BE_BOUND: EventSpec = define_event("topdown_be_bound.all", 0x0074);

fn build_gracemont() -> CoreFamily {
    let stalls = define_event("mem_bound_stalls.load", 0x0734);
    CoreFamily {
        mem: vec![stalls, define_load_miss("mem_load_uops_retired.l2_miss", 0x10d1)],
        fe: vec![define_event("mem_bound_stalls.ifetch", 0x3834), ATOM_ICACHE_MISSES],
        topdown: vec![ATOM_FE_BOUND, ATOM_BE_BOUND, define_event("topdown_retiring.all", 0x00c2), stalls],
        ..build_architectural("Gracemont", 6, 5)
    }
}

const ATOM_LOAD_STALLS: EventSpec = define_event("mem_bound_stalls_load.all", 0x7f34);

fn build_crestmont() -> CoreFamily {
    CoreFamily {
        mem: vec![ATOM_LOAD_STALLS, define_load_miss("mem_load_uops_retired.l2_miss", 0x80d1)],
        fe: vec![ATOM_FE_RETIRED, define_event("mem_bound_stalls_ifetch.all", 0x7f35)],
        topdown: vec![
            ATOM_FE_BOUND,
            ATOM_BE_BOUND,
            define_event("topdown_retiring.all", 0x0072),
            define_event("topdown_bad_speculation.all", 0x0073),
            ATOM_LOAD_STALLS,
        ],
        ..build_architectural("Crestmont", 8, 6)
    }
}

fn build_skymont() -> CoreFamily {
    CoreFamily {
        name: "Skymont".into(),
        topdown: vec![
            EventSpec { config: 0x019c, ..ATOM_FE_BOUND },
            EventSpec { config: 0x02a4, ..ATOM_BE_BOUND },
            define_event("topdown_retiring.all", 0x02c2),
            ATOM_LOAD_STALLS,
        ],
        pipeline: Pipeline::from_width(8),
        ..build_crestmont()
    }
}

/// Panther Lake's event list has no `frontend_retired.all`.
fn build_client_darkmont() -> CoreFamily {
    CoreFamily { name: "Darkmont".into(), fe: vec![ATOM_ICACHE_MISSES], ..build_skymont() }
}

/// Clearwater Forest's event list has no stall cycles of loads or of instruction fetches.
fn build_server_darkmont() -> CoreFamily {
    let mut family = CoreFamily { fe: vec![ATOM_FE_RETIRED, ATOM_ICACHE_MISSES], ..build_client_darkmont() };
    family.mem.retain(|&spec| spec != ATOM_LOAD_STALLS);
    family.topdown.retain(|&spec| spec != ATOM_LOAD_STALLS);
    family
}

/// Nova Lake's small core. It has no top-down events here, because their formula needs its width, which is unconfirmed.
fn build_arctic_wolf() -> CoreFamily {
    CoreFamily {
        mem: vec![define_load_miss("mem_load_uops_retired.l1_miss", 0x02d1)],
        fe: vec![ATOM_FE_RETIRED],
        ..build_architectural("Arctic Wolf", 8, 1)
    }
}
