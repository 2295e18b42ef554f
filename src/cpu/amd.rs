//! AMD cores, from the event lists of Linux's perf. Bits 8 to 11 of an event number go to bits 32 to 35 of a config.
//! Only IBS is precise, and it is weighted by executed operations instead of time, so it is not used.

use super::family::{CoreFamily, EventSpec, define_event};
use super::{Penalties, Pipeline};

pub fn get_family(family: u32, model: u32) -> CoreFamily {
    match (family, model) {
        (0x17, 0x30..) => build_zen2(),
        (0x19, 0x00..=0x0f | 0x20..=0x2f | 0x40..=0x5f) => build_zen3(),
        (0x19, _) => build_zen4("Zen 4", 6),
        (0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f) => build_zen4("Zen 5", 8),
        (0x1a, 0x50..=0x5f | 0x80..=0xaf | 0xc0..=0xcf | 0xd8..=0xef) => build_zen6(),
        _ => build_base_family("unknown AMD core"),
    }
}

fn build_base_family(name: &str) -> CoreFamily {
    CoreFamily {
        name: name.into(),
        counter_count: 6,
        base_events: Some([define_event("cycles", 0x0076), define_event("instructions", 0x00c0)]),
        br: vec![define_event("ex_ret_brn_misp", 0x00c3).with_penalty(Penalties::MAX_MISPREDICT)],
        pipeline: Pipeline::from_width(1),
        ..CoreFamily::default()
    }
}

const OP_QUEUE_EMPTY: EventSpec = define_event("de_op_queue_empty", 0x00a9);
const ICACHE_MISSES: EventSpec =
    define_event("ic_tag_hit_miss.instruction_cache_miss", 0x1_0000_188e).with_penalty(Penalties::MAX_FETCH_MISS);

/// Returns the L1 fill events: fills from beyond L2, then all fills.
fn list_fill_events(beyond_l2: u64, all: u64) -> Vec<EventSpec> {
    let names = [("ls_dmnd_fills_from_sys.beyond_l2", beyond_l2), ("ls_dmnd_fills_from_sys.all", all)];
    names.map(|(name, config)| define_event(name, config).with_penalty(Penalties::MAX_DATA_MISS)).into()
}

fn build_zen2() -> CoreFamily {
    CoreFamily { mem: list_fill_events(0x5a43, 0x5b43), fe: vec![OP_QUEUE_EMPTY], ..build_base_family("Zen 2") }
}

fn build_zen3() -> CoreFamily {
    CoreFamily {
        mem: list_fill_events(0x5e43, 0x5f43),
        fe: vec![OP_QUEUE_EMPTY, ICACHE_MISSES],
        ..build_base_family("Zen 3")
    }
}

fn build_zen4(name: &str, width: u32) -> CoreFamily {
    let load_stalls = define_event("ex_no_retire.load_not_complete", 0xa2d6);
    // `load_stalls` includes loads that hit, so unlike fills it cannot distinguish dependent L1 hits from misses.
    let mut mem = list_fill_events(0xde43, 0xff43);
    mem.push(load_stalls);
    CoreFamily {
        mem,
        fe: vec![OP_QUEUE_EMPTY, ICACHE_MISSES],
        topdown: vec![
            define_event("de_no_dispatch_per_slot.no_ops_from_frontend", 0x1_0000_01a0),
            define_event("de_no_dispatch_per_slot.backend_stalls", 0x1_0000_1ea0),
            define_event("ex_ret_ops", 0x00c1),
            define_event("de_src_op_disp.all", 0x07aa),
            load_stalls,
            define_event("ex_no_retire.not_complete", 0x02d6),
        ],
        pipeline: Pipeline::from_width(width),
        ..build_base_family(name)
    }
}

fn build_zen6() -> CoreFamily {
    CoreFamily { mem: list_fill_events(0xde43, 0xdf43), fe: vec![OP_QUEUE_EMPTY], ..build_zen4("Zen 6", 8) }
}
