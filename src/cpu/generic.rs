//! The kernel's generic events: the fallback for each role, and the only events on an unknown core.

use super::events::EventRole;
use super::family::{CoreFamily, EventSpec, define_event};
use super::{Penalties, Pipeline};

/// `PERF_TYPE_HARDWARE` and `PERF_TYPE_HW_CACHE`.
pub const HARDWARE: u32 = 0;
pub const CACHE: u32 = 3;

pub const CYCLES: EventSpec = define_event("cycles", 0);
pub const INSTRUCTIONS: EventSpec = define_event("instructions", 1);

/// In order of preference. A cache event's config is `cache | operation << 8 | result << 16`.
pub const SAMPLED_EVENTS: [(EventRole, u32, EventSpec); 6] = [
    (EventRole::Main, HARDWARE, CYCLES),
    (EventRole::Memory, HARDWARE, define_event("cache-misses", 3).with_penalty(Penalties::MAX_DATA_MISS)),
    (EventRole::Memory, CACHE, define_event("L1-dcache-load-misses", 0x1_00_00).with_penalty(Penalties::MAX_DATA_MISS)),
    (EventRole::Frontend, HARDWARE, define_event("stalled-cycles-frontend", 7)),
    (
        EventRole::Frontend,
        CACHE,
        define_event("L1-icache-load-misses", 0x1_00_01).with_penalty(Penalties::MAX_FETCH_MISS),
    ),
    (EventRole::Branch, HARDWARE, define_event("branch-misses", 5).with_penalty(Penalties::MAX_MISPREDICT)),
];

/// Events that corewait never selects, but that have a role in an imported file.
pub const IMPORTED_EVENTS: [(EventRole, u32, EventSpec); 4] = [
    (EventRole::Memory, CACHE, define_event("LLC-load-misses", 0x1_00_02).with_penalty(Penalties::MAX_DATA_MISS)),
    (EventRole::Memory, CACHE, define_event("dTLB-load-misses", 0x1_00_03).with_penalty(Penalties::MAX_DATA_MISS)),
    (EventRole::Frontend, CACHE, define_event("iTLB-load-misses", 0x1_00_04).with_penalty(Penalties::MAX_FETCH_MISS)),
    (EventRole::Branch, CACHE, define_event("branch-load-misses", 0x1_00_05).with_penalty(Penalties::MAX_MISPREDICT)),
];

/// The fallback for top-down events on an unknown core.
pub const STALL_EVENTS: [EventSpec; 2] =
    [define_event("stalled-cycles-backend", 8), define_event("stalled-cycles-frontend", 7)];

pub fn get_family() -> CoreFamily {
    CoreFamily {
        name: "unknown core".into(),
        counter_count: 6,
        pipeline: Pipeline::from_width(1),
        ..CoreFamily::default()
    }
}
