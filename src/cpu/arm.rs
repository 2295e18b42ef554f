//! Arm cores with PMUv3, from Arm's event lists and telemetry formulas. A config is the event number. No event is
//! precise, and an unsupported event still opens and counts zero.

use super::family::{CoreFamily, EventSpec, FixedCounters, Pmu, define_event};
use super::{Penalties, Pipeline};

/// The fields of MIDR_EL1 that identify a core type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Midr {
    pub implementer: u32,
    pub part: u32,
    /// `rVpR` as `(V, R)`.
    pub revision: (u32, u32),
}

/// Each generation has the events of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Generation {
    Base,
    Stalls,
    RetiredMispredicts,
    Slots,
    Flush,
    MemoryBound,
}

use Generation::{Base, Flush, MemoryBound, RetiredMispredicts, Slots, Stalls};

const A53: u32 = 0xd03;
const N2: u32 = 0xd49;

const CORES: [(u32, &str, Generation); 35] = [
    (A53, "Cortex-A53", Base),
    (0xd07, "Cortex-A57", Base),
    (0xd08, "Cortex-A72", Base),
    (0xd09, "Cortex-A73", Base),
    (0xd0a, "Cortex-A75", Stalls),
    (0xd05, "Cortex-A55", RetiredMispredicts),
    (0xd0b, "Cortex-A76", RetiredMispredicts),
    (0xd0d, "Cortex-A77", RetiredMispredicts),
    (0xd0c, "Neoverse N1", RetiredMispredicts),
    (0xd41, "Cortex-A78", Slots),
    (0xd44, "Cortex-X1", Slots),
    (0xd4b, "Cortex-A78C", Slots),
    (0xd4c, "Cortex-X1C", Slots),
    (0xd46, "Cortex-A510", Slots),
    (0xd47, "Cortex-A710", Slots),
    (0xd48, "Cortex-X2", Slots),
    (0xd4e, "Cortex-X3", Slots),
    (0xd40, "Neoverse V1", Slots),
    (N2, "Neoverse N2", Slots),
    (0xd4f, "Neoverse V2", Slots),
    (0xd4d, "Cortex-A715", Flush),
    (0xd80, "Cortex-A520", MemoryBound),
    (0xd81, "Cortex-A720", MemoryBound),
    (0xd82, "Cortex-X4", MemoryBound),
    (0xd84, "Neoverse V3", MemoryBound),
    (0xd8e, "Neoverse N3", MemoryBound),
    (0xd83, "Neoverse V3AE", MemoryBound),
    (0xd85, "Cortex-X925", MemoryBound),
    (0xd87, "Cortex-A725", MemoryBound),
    (0xd88, "Cortex-A520AE", MemoryBound),
    (0xd89, "Cortex-A720AE", MemoryBound),
    (0xd8a, "C1-Nano", MemoryBound),
    (0xd8b, "C1-Pro", MemoryBound),
    (0xd8c, "C1-Ultra", MemoryBound),
    (0xd90, "C1-Premium", MemoryBound),
];

/// The events that miscount on AmpereOne (erratum AC03_CPU_29). The generic event is an alias of the first.
const AMPERE_FAULTY_EVENTS: &[&str] = &["stall_frontend", "stall_slot_frontend", "stalled-cycles-frontend"];

const MEMORY_BOUND: (Generation, EventSpec) = (MemoryBound, define_event("stall_backend_membound", 0x8164));
const MEMORY_STALLS: (Generation, EventSpec) = (Slots, define_event("stall_backend_mem", 0x4005));
const FRONTEND: (Generation, EventSpec) = (Stalls, define_event("stall_frontend", 0x23));

const MEMORY_EVENTS: [(Generation, EventSpec); 4] = [
    MEMORY_BOUND,
    MEMORY_STALLS,
    (Slots, define_event("l1d_cache_lmiss_rd", 0x39).with_penalty(Penalties::MAX_DATA_MISS)),
    (Base, define_event("l1d_cache_refill", 0x03).with_penalty(Penalties::MAX_DATA_MISS)),
];
const FRONTEND_EVENTS: [(Generation, EventSpec); 2] =
    [FRONTEND, (Base, define_event("l1i_cache_refill", 0x01).with_penalty(Penalties::MAX_FETCH_MISS))];
const MISPREDICTS: EventSpec = define_event("br_mis_pred", 0x10).with_penalty(Penalties::MAX_MISPREDICT);
const BRANCH_EVENTS: [(Generation, EventSpec); 2] = [
    (RetiredMispredicts, define_event("br_mis_pred_retired", 0x22).with_penalty(Penalties::MAX_MISPREDICT)),
    (Base, MISPREDICTS),
];

const STALL_CYCLES: [(Generation, EventSpec); 2] = [(Stalls, define_event("stall_backend", 0x24)), FRONTEND];
const STALL_SLOTS: [(Generation, EventSpec); 5] = [
    (Slots, define_event("stall_slot_backend", 0x3d)),
    (Slots, define_event("stall_slot_frontend", 0x3e)),
    (Slots, define_event("stall_slot", 0x3f)),
    (Slots, define_event("op_retired", 0x3a)),
    (Slots, define_event("op_spec", 0x3b)),
];

impl Midr {
    /// Returns Arm's part number. Qualcomm's Kryo 2xx to 4xx and Microsoft's Cobalt 100 are Arm designs with other ids.
    pub fn get_arm_part(self) -> Option<u32> {
        match (self.implementer, self.part) {
            (0x41, part) => Some(part),
            (0x51, 0x800) => Some(0xd09),
            (0x51, 0x801) => Some(A53),
            (0x51, 0x802) => Some(0xd0a),
            (0x51, 0x803 | 0x805) => Some(0xd05),
            (0x51, 0x804) => Some(0xd0b),
            (0x6d, N2) => Some(N2),
            _ => None,
        }
    }

    fn find_core_entry(self) -> Option<(&'static str, Generation)> {
        CORES.iter().find(|core| Some(core.0) == self.get_arm_part()).map(|&(_, name, generation)| (name, generation))
    }

    pub fn name(self) -> String {
        self.find_core_entry()
            .map_or_else(|| format!("Arm core {:#x}:{:#x}", self.implementer, self.part), |core| core.0.into())
    }

    /// Returns the pipeline constants and the flush correction event, if Arm publishes a formula for the core.
    fn get_topdown_formula(self) -> Option<(Pipeline, EventSpec)> {
        let create_pipeline =
            |width, fe_flush, be_flush| Pipeline { fe_flush, be_flush, ..Pipeline::from_width(width) };
        let flush_cycles = define_event("stall_frontend_flush", 0x8162);
        match self.get_arm_part()? {
            N2 => Some((
                Pipeline { erratum_stall_slots: u32::from(self.revision < (0, 3)), ..create_pipeline(5, 1, 3) },
                MISPREDICTS,
            )),
            0xd40 => Some((create_pipeline(8, 4, 0), MISPREDICTS)),
            0xd4f => Some((create_pipeline(8, 1, 3), MISPREDICTS)),
            0xd8e => Some((Pipeline::from_width(5), flush_cycles)),
            0xd84 => Some((Pipeline::from_width(10), flush_cycles)),
            _ => None,
        }
    }
}

/// Returns the family for a `pmu` that covers `cores`. Phones often have one PMU for all core types, which then
/// supports only their common events.
pub fn get_family(cores: &[Midr], pmu: &Pmu) -> CoreFamily {
    let single_core = if let [core] = cores { Some(*core) } else { None };
    let generation =
        cores.iter().map(|core| core.find_core_entry().map_or(Base, |entry| entry.1)).min().unwrap_or(Base);
    let is_ampere_one = cores.iter().any(|core| matches!((core.implementer, core.part), (0xc0, 0xac3 | 0xac4)));
    let faulty_events = if is_ampere_one { AMPERE_FAULTY_EVENTS } else { &[] };
    let filter_supported = |table: &[(Generation, EventSpec)]| -> Vec<EventSpec> {
        let is_supported = |min_generation, spec: &EventSpec| {
            !faulty_events.contains(&spec.name)
                && (min_generation <= generation || (cores.len() <= 1 && pmu.has_event(spec.name)))
        };
        table.iter().filter(|(min_generation, spec)| is_supported(*min_generation, spec)).map(|entry| entry.1).collect()
    };
    let mut family = CoreFamily {
        name: cores.iter().map(|core| core.name()).collect::<Vec<_>>().join(" + "),
        counter_count: 6,
        fixed_counters: FixedCounters::Cycles,
        base_events: Some([define_event("cycles", 0x11), define_event("instructions", 0x08)]),
        mem: filter_supported(&MEMORY_EVENTS),
        fe: filter_supported(&FRONTEND_EVENTS),
        br: filter_supported(&BRANCH_EVENTS),
        topdown: filter_supported(&STALL_CYCLES),
        pipeline: Pipeline::from_width(1),
        faulty_events,
        ..CoreFamily::default()
    };
    if single_core.and_then(Midr::get_arm_part) == Some(A53) {
        family.mem.insert(0, define_event("ld_dep_stall", 0xe7));
        family.fe.insert(0, define_event("ic_dep_stall", 0xe1));
    }
    let formula = single_core.and_then(Midr::get_topdown_formula);
    let pipeline = formula.map(|formula| formula.0).or(single_core.and(pmu.slots).map(Pipeline::from_width));
    let slots = filter_supported(&STALL_SLOTS);
    if let Some(pipeline) = pipeline.filter(|_| slots.len() == STALL_SLOTS.len()) {
        family.pipeline = pipeline;
        family.topdown = slots;
        family.topdown.extend(formula.map(|formula| formula.1));
        family.note =
            formula.is_none().then_some("top-down shares are approximate: Arm gives no formula for this core");
    }
    family.topdown.extend(filter_supported(&[MEMORY_BOUND, MEMORY_STALLS]).first());
    family
}

/// Returns the events of every generation, for a file that does not identify its core.
pub fn get_superset_family() -> CoreFamily {
    let list_events = |table: &[(Generation, EventSpec)]| table.iter().map(|entry| entry.1).collect();
    CoreFamily {
        mem: list_events(&MEMORY_EVENTS),
        fe: list_events(&FRONTEND_EVENTS),
        br: list_events(&BRANCH_EVENTS),
        ..get_family(&[], &Pmu::default())
    }
}
