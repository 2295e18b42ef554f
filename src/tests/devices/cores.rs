//! Event selection on mock /proc and /sys trees.

use std::fs;

use corewait::cpu::{Event, EventPlan, Machine, find_event_role, parse_cpu_list};
use corewait::recording::EventRole::{self, Branch, Frontend, Main, Memory};

use crate::support::{Sandbox, get_project_path};

const PMU_DIRECTORY: &str = "/sys/bus/event_source/devices";

/// Writes `listing` as a directory tree, and asserts that both forms parse to the same machine.
fn create_machine(listing: &str) -> Machine {
    let sandbox = Sandbox::new();
    for (path, line) in listing.lines().filter_map(|line| line.strip_prefix('/')?.split_once(':')) {
        sandbox.write_file(path, fs::read_to_string(sandbox.path(path)).unwrap_or_default() + line + "\n");
    }
    let machine = Machine::from_root(&sandbox.path(""));
    if !machine.plans.is_empty() {
        assert_eq!(Machine::from_listing(listing, None), machine);
    }
    machine
}

fn read_fixture(name: &str) -> String {
    fs::read_to_string(get_project_path("fixtures/sysfs").join(name)).unwrap()
}

/// Creates an x86 machine with SMT and the NMI watchdog enabled, and with `files` under the PMU directory.
pub fn create_x86_machine(vendor: &str, family: u32, model: u32, files: &str) -> Machine {
    let info = [format!("vendor_id\t: {vendor}"), format!("cpu family\t: {family}"), format!("model\t\t: {model}")];
    let info: String = info.iter().map(|line| format!("/proc/cpuinfo:{line}\n")).collect();
    let files: String = files.split_whitespace().map(|file| format!("{PMU_DIRECTORY}/{file}\n")).collect();
    let common_files =
        "/proc/cpuinfo:model name\t: Mock\n/proc/sys/kernel/nmi_watchdog:1\n/sys/devices/system/cpu/smt/active:1";
    create_machine(&format!("{info}{files}{common_files}"))
}

/// Creates an Arm machine with one CPU and one PMU for each of `parts`.
pub fn create_arm_machine(parts: &[u32], pmu_files: &str) -> Machine {
    let format_cpu = |(cpu, part): (usize, &u32)| {
        format!(
            "/proc/cpuinfo:processor\t: {cpu}\n/proc/cpuinfo:CPU implementer\t: 0x41\n/proc/cpuinfo:CPU part\t: {part:#x}\n\
             {PMU_DIRECTORY}/armv8_{cpu}/type:{}\n{PMU_DIRECTORY}/armv8_{cpu}/cpus:{cpu}\n",
            cpu + 8
        )
    };
    let pmu_files: String = pmu_files.split_whitespace().map(|file| format!("{PMU_DIRECTORY}/{file}\n")).collect();
    create_machine(&(parts.iter().enumerate().map(format_cpu).collect::<String>() + &pmu_files))
}

const INTEL_PMU_FILES: &str = "cpu/type:4 cpu/caps/max_precise:3 uncore_imc/type:9 uncore_imc/cpumask:0 msr/type:8";

pub const ALDER_LAKE_PMU_FILES: &str = "cpu_core/type:4 cpu_core/cpus:0-3 cpu_core/caps/max_precise:3 cpu_core/events/slots:x \
    cpu_core/events/topdown-retiring:x cpu_atom/type:10 cpu_atom/cpus:4-7 cpu_atom/caps/max_precise:3";

fn get_preferred_event(plan: &EventPlan, role: EventRole) -> &Event {
    &plan.sampled_events[role as usize].1[0].0
}

fn get_preferred_configs(plan: &EventPlan) -> [u64; 4] {
    EventRole::ALL.map(|role| get_preferred_event(plan, role).config)
}

fn get_counted_configs(plan: &EventPlan) -> Vec<Vec<u64>> {
    plan.counted_groups.iter().map(|group| group.iter().map(|event| event.config).collect()).collect()
}

#[test]
fn event_encodings_match_family() {
    let intel = |model| create_x86_machine("GenuineIntel", 6, model, INTEL_PMU_FILES);
    let amd = |family, model| create_x86_machine("AuthenticAMD", family, model, "cpu/type:4 ibs_op/type:11");
    for (machine, core, configs) in [
        (intel(0x3c), "Haswell", [0x3c, 0x0c00_0ca3, 0x0400_019c, 0x04c5]),
        (intel(0x55), "Skylake", [0x3c, 0x0c00_0ca3, 0x01c6, 0x04c5]),
        (intel(0x8c), "Ice Lake", [0x3c, 0x0c00_0ca3, 0x01c6, 0xc5]),
        (intel(0x8f), "Golden Cove", [0x3c, 0x0300_0347, 0x01c6, 0xc5]),
        (intel(0xad), "Redwood Cove", [0x3c, 0x0300_0347, 0x03c6, 0xc5]),
        (intel(0xbe), "Gracemont", [0x3c, 0x0734, 0x3834, 0xc5]),
        (intel(0xaf), "Crestmont", [0x3c, 0x7f34, 0xc6, 0xc5]),
        (intel(0xbd), "Lion Cove", [0x3c, 0x10d1, 0x03c6, 0xc5]),
        (intel(0xdd), "Darkmont", [0x3c, 0x80d1, 0xc6, 0xc5]),
        (intel(0x01), "unknown Intel core", [0x3c, 3, 7, 0xc5]),
        (create_x86_machine("GenuineIntel", 18, 0xbd, INTEL_PMU_FILES), "unknown Intel core", [0x3c, 3, 7, 0xc5]),
        (intel(0xfe), "unknown Intel core", [0x3c, 3, 7, 0xc5]),
        (amd(0x17, 0x71), "Zen 2", [0x76, 0x5a43, 0xa9, 0xc3]),
        (amd(0x19, 0x21), "Zen 3", [0x76, 0x5e43, 0xa9, 0xc3]),
        (amd(0x19, 0x61), "Zen 4", [0x76, 0xde43, 0xa9, 0xc3]),
        (amd(0x1a, 0x02), "Zen 5", [0x76, 0xde43, 0xa9, 0xc3]),
        (amd(0x1a, 0x50), "Zen 6", [0x76, 0xde43, 0xa9, 0xc3]),
        (amd(0x1b, 0x00), "unknown AMD core", [0x76, 3, 7, 0xc3]),
        (create_arm_machine(&[0xd8c], ""), "C1-Ultra", [0x11, 0x8164, 0x23, 0x22]),
        (create_x86_machine("CentaurHauls", 7, 59, "cpu/type:4"), "unknown core", [0, 3, 7, 5]),
        (create_arm_machine(&[0xd03], ""), "Cortex-A53", [0x11, 0xe7, 0xe1, 0x10]),
        (create_arm_machine(&[0xd08], ""), "Cortex-A72", [0x11, 0x03, 0x01, 0x10]),
        (create_machine(&read_fixture("qemu-cortex-a76.txt")), "Cortex-A76", [0x11, 0x03, 0x23, 0x22]),
        (create_arm_machine(&[0xd4f], ""), "Neoverse V2", [0x11, 0x4005, 0x23, 0x22]),
        (create_arm_machine(&[0xd82], ""), "Cortex-X4", [0x11, 0x8164, 0x23, 0x22]),
        (
            create_arm_machine(&[0xfff], "armv8_0/events/stall_frontend:x"),
            "Arm core 0x41:0xfff",
            [0x11, 0x03, 0x23, 0x10],
        ),
    ] {
        let [plan] = &machine.plans[..] else { panic!("{machine:?}") };
        assert_eq!((plan.core_name.as_str(), get_preferred_configs(plan)), (core, configs));
        assert!(
            plan.cpus.is_empty() && plan.sampled_events.iter().all(|(_, events)| events.last().unwrap().0.is_generic())
        );
    }
}

#[test]
fn arrow_lake_has_three_core_types() {
    let files = format!("{ALDER_LAKE_PMU_FILES} cpu_lowpower/type:11 cpu_lowpower/cpus:8-9");
    let plans = create_x86_machine("GenuineIntel", 6, 0xc5, &files).plans;
    let summaries =
        plans.iter().map(|plan| (&*plan.core_name, plan.pipeline.width, get_preferred_event(plan, Memory).config));
    assert_eq!(Vec::from_iter(summaries), [("Lion Cove", 8, 0x10d1), ("Skymont", 8, 0x80d1), ("Crestmont", 6, 0x80d1)]);
    assert_eq!(get_preferred_event(&plans[0], Frontend).config1, 0x60_0806);
    assert_eq!(get_counted_configs(&plans[1]).concat(), [0x3c, 0xc0, 0x019c, 0x02a4, 0x02c2, 0x7f34]);
}

#[test]
fn panther_lake_and_nova_lake_have_their_own_encodings() {
    for (family, model, expected) in [
        (6, 0xcc, [("Cougar Cove", [0x3c, 0x10d1, 0x03c6, 0xc5]), ("Darkmont", [0x3c, 0x80d1, 0x0280, 0xc5])]),
        (18, 3, [("Coyote Cove", [0x3c, 0x10d1, 0x03c6, 0xc5]), ("Arctic Wolf", [0x3c, 0x02d1, 0xc6, 0xc5])]),
    ] {
        let plans = create_x86_machine("GenuineIntel", family, model, ALDER_LAKE_PMU_FILES).plans;
        assert_eq!(Vec::from_iter(plans.iter().map(|plan| (&*plan.core_name, get_preferred_configs(plan)))), expected);
    }
    let find_name = |cpu_id| find_event_role(4, 0x10d1, "r10d1", cpu_id).unwrap().descriptor.name;
    assert_eq!(find_name("GenuineIntel-6-CC-1"), "mem_load_retired.l2_miss");
    assert_eq!(find_name("GenuineIntel-18-1-0"), "mem_load_retired.l1_miss");
}

#[test]
fn unknown_arm_core_gets_only_listed_events() {
    let files = ["type:8", "events/stall_backend_mem:x", "events/br_mis_pred_retired:x"];
    let files = files.map(|file| format!("{PMU_DIRECTORY}/armv8/{file}\n")).concat();
    let oryon = create_machine(&format!("/proc/cpuinfo:CPU implementer: 0x51\n/proc/cpuinfo:CPU part: 0x001\n{files}"));
    assert_eq!(get_preferred_configs(&oryon.plans[0]), [0x11, 0x4005, 0x01, 0x22]);
}

#[test]
fn errata_apply_to_other_implementers() {
    let create_plan = |implementer: u32, part: u32| {
        let cpuinfo = format!("/proc/cpuinfo:CPU implementer: {implementer:#x}\n/proc/cpuinfo:CPU part: {part:#x}\n");
        let files = ["type:8", "events/stall_frontend:x", "events/stall_backend:x"];
        create_machine(&(cpuinfo + &files.map(|file| format!("{PMU_DIRECTORY}/armv8/{file}\n")).concat()))
            .plans
            .remove(0)
    };
    let ampere = create_plan(0xc0, 0xac3);
    let frontend_names = ampere.sampled_events[Frontend as usize].1.iter().map(|(event, _)| &*event.name);
    assert_eq!(Vec::from_iter(frontend_names), ["l1i_cache_refill", "L1-icache-load-misses"]);
    assert_eq!(get_counted_configs(&ampere).concat(), [0x11, 0x08, 0x24]);
    assert_eq!(create_plan(0x6d, 0xd49).pipeline.erratum_stall_slots, 1);
}

#[test]
fn precise_ip_requires_pmu_support() {
    let plan = &create_x86_machine("GenuineIntel", 6, 0x6a, INTEL_PMU_FILES).plans[0];
    assert_eq!(EventRole::ALL.map(|role| get_preferred_event(plan, role).precise_ip), [0, 0, 2, 2]);
    assert_eq!(get_preferred_event(plan, Frontend).config1, 0x50_0806);
    let guest = &create_x86_machine("GenuineIntel", 6, 0x6a, "cpu/type:4 cpu/caps/max_precise:0").plans[0];
    assert_eq!(
        (get_preferred_event(guest, Branch).precise_ip, get_preferred_event(guest, Frontend).config),
        (0, 0x0500_019c)
    );
}

#[test]
fn hybrid_plans_share_event_units() {
    let [big, small] = &create_x86_machine("GenuineIntel", 6, 0x9a, ALDER_LAKE_PMU_FILES).plans[..] else { panic!() };
    assert_eq!((&big.cpus[..], &small.cpus[..]), (&[0, 1, 2, 3][..], &[4, 5, 6, 7][..]));
    assert_eq!(
        (
            get_preferred_event(big, Memory).kind,
            get_preferred_event(small, Memory).kind,
            get_preferred_event(small, Memory).config
        ),
        (4, 10, 0x0734)
    );
    assert_eq!(small.sampled_events[0].1[1].0.config, 10 << 32);
    assert!(get_counted_configs(big).contains(&vec![0x0400, 0x8000, 0x8100, 0x8200, 0x8300]));

    for machine in [
        create_x86_machine("GenuineIntel", 6, 0xaa, ALDER_LAKE_PMU_FILES),
        create_arm_machine(&[0xd05, 0xd41], ""),
        create_arm_machine(&[0xd03, 0xd08], ""),
    ] {
        for role in 0..4 {
            let mut candidates = machine.plans.iter().flat_map(|plan| &plan.sampled_events[role].1);
            let penalty = candidates.next().unwrap().1.penalty;
            assert!(candidates.all(|(_, measure)| measure.penalty == penalty), "{machine:?}");
        }
    }
}

#[test]
fn counted_groups_fit_spare_counters() {
    let skylake = &create_x86_machine("GenuineIntel", 6, 0x5e, INTEL_PMU_FILES).plans[0];
    assert_eq!((skylake.spare_counter_count, get_counted_configs(skylake)), (0, vec![vec![0xc0]]));
    let zen = &create_x86_machine("AuthenticAMD", 0x19, 0x61, "cpu/type:4").plans[0];
    assert!(zen.spare_counter_count == 1 && zen.counted_groups.iter().all(|group| group.len() == 1));
    assert_eq!(create_arm_machine(&[0xd0c], "").plans[0].spare_counter_count, 3);
}

#[test]
fn cpus_and_caches_are_read_without_pmu() {
    let format_cache = |index, kind, size| {
        let directory = format!("/sys/devices/system/cpu/cpu0/cache/index{index}");
        format!("{directory}/type:{kind}\n{directory}/size:{size}K\n")
    };
    let caches =
        [format_cache(0, "Data", 48), format_cache(1, "Instruction", 32), format_cache(2, "Unified", 1024)].concat();
    let machine =
        create_machine(&format!("{caches}{PMU_DIRECTORY}/software/type:1\n/sys/devices/system/cpu/online:0-1,4"));
    assert_eq!(
        (machine.plans, machine.online_cpus, machine.cache_sizes),
        (vec![], vec![0, 1, 4], vec![48 << 10, 1 << 20])
    );
}

#[test]
fn shared_pmu_uses_events_common_to_pinned_cores() {
    let mem = |pinned| {
        get_preferred_event(&Machine::from_listing(&read_fixture("synthetic-phone.txt"), pinned).plans[0], Memory)
            .config
    };
    assert_eq!([mem(None), mem(Some(&[7])), mem(Some(&[0, 7]))], [0x03, 0x4005, 0x03]);
}

#[test]
fn imported_events_map_to_roles() {
    for (kind, config, name, cpu, expected) in [
        (0, 0, "cycles:ppp", "", Some((Main, 1))),
        (0, 7 << 32, "cpu_atom/cycles/", "GenuineIntel,6,183,1", Some((Main, 1))),
        (0, 5, "misleading-name", "", Some((Branch, 30))),
        (0, 1, "instructions", "", None),
        (1, 0, "cycles", "", None),
        (4, 0x10d1, "r10d1", "GenuineIntel-6-55-4", Some((Memory, 600))),
        (4, 0x20d1, "MEM_LOAD_RETIRED.L3_MISS:pp", "GenuineIntel,6,85,4", Some((Memory, 600))),
        (4, 0xc3, "rc3", "AuthenticAMD,25,97,2", Some((Branch, 30))),
        (4, 0xc3, "rc3", "GenuineIntel,6,85,4", None),
        (4, 0x23, "r23:u", "aarch64", Some((Frontend, 1))),
        (4, 0x22, "raw-br-mis-pred-retired", "", Some((Branch, 30))),
        (8, 0x11, "armv8_pmuv3_0/event=0x11/", "0x00000000410fd0c1", Some((Main, 1))),
        (9, 0x11, "arm_dsu_0/cycles/", "0x00000000410fd0c1", None),
    ] {
        let found =
            find_event_role(kind, config, name, cpu).map(|found| (found.role, found.descriptor.penalty.unwrap()));
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn cpu_list_is_parsed_and_validated() {
    assert_eq!(parse_cpu_list("8, 0-2,1").unwrap(), [0, 1, 2, 8]);
    for invalid_list in ["", "a", "3-1", "1,", "-1", "0-99999999999"] {
        assert!(parse_cpu_list(invalid_list).is_err(), "{invalid_list}");
    }
}
