//! Derivation of stat.tsv from stat.raw. The counts are synthetic; the expected values follow the vendors' formulas.

use corewait::cpu::{CounterReading, Machine, derive_stat, format_stat_raw};
use corewait::recording::CounterStatistics;
use proptest::prelude::*;

use super::cores::{ALDER_LAKE_PMU_FILES, create_arm_machine, create_x86_machine};
use crate::support::{Sandbox, create_proptest_config};

fn parse_stat(stat_text: &str) -> CounterStatistics {
    let mut stat = CounterStatistics::default();
    derive_stat(stat_text, &mut stat).unwrap();
    stat
}

fn format_counts(stat: &CounterStatistics) -> String {
    stat.counts.iter().map(|(name, count)| format!("{name}={count}")).collect::<Vec<_>>().join(" ")
}

/// Creates readings with `values` for one plan's events, in order. Each ran for `running_ns` of 1000 ns.
fn create_readings(machine: &Machine, plan_index: usize, values: &[u64], running_ns: u64) -> Vec<CounterReading> {
    let plan = &machine.plans[plan_index];
    assert_eq!(plan.counted_groups.iter().flatten().count(), values.len(), "{:?}", plan.counted_groups);
    let events = plan.counted_groups.iter().flatten().zip(values);
    events
        .map(|(event, &value)| CounterReading {
            pmu: plan.pmu.clone(),
            name: event.name.clone(),
            value,
            enabled_ns: 1000,
            running_ns,
        })
        .collect()
}

fn format_run(machine: &Machine, values: &[u64]) -> String {
    format_stat_raw(&machine.plans, &create_readings(machine, 0, values, 1000), 1000)
}

#[test]
fn topdown_formulas_match_family() {
    let intel = |model, files| create_x86_machine("GenuineIntel", 6, model, files);
    let metrics = "cpu/type:4 cpu/events/slots:x cpu/events/topdown-retiring:x";
    for (machine, values, expected) in [
        (
            create_x86_machine("AuthenticAMD", 0x19, 0x61, "cpu/type:4"),
            &[100, 150, 60, 300, 160, 190, 30, 60][..],
            "bad=30 be=300 be_mem=150 cycles=100 fe=60 instructions=150 ret=160 slots=600",
        ),
        (
            intel(0x6a, metrics),
            &[100, 150, 10, 2, 20, 500, 200, 50, 100, 150],
            "bad=50 be=160 be_mem=100 cycles=100 fe=90 instructions=150 ret=200 slots=500",
        ),
        (
            intel(0x8f, "cpu/type:4"),
            &[100, 150, 600, 100, 250, 200, 10],
            "bad=60 be=250 cycles=100 fe=90 instructions=150 ret=200 slots=600",
        ),
        (
            intel(0xbe, "cpu/type:4"),
            &[100, 150, 100, 200, 160, 10],
            "bad=40 be=200 be_mem=50 cycles=100 fe=100 instructions=150 ret=160 slots=500",
        ),
        (create_arm_machine(&[0xd0c], ""), &[100, 150, 40, 10], "be=40 cycles=100 fe=10 instructions=150 slots=100"),
        (
            create_arm_machine(&[0xd4f], ""),
            &[100, 150, 400, 200, 600, 150, 200, 2, 10],
            "bad=114 be=352 be_mem=80 cycles=100 fe=184 instructions=150 ret=150 slots=800",
        ),
        // An N2 before r0p3 counts one stall slot too many in each cycle.
        (
            create_arm_machine(&[0xd49], ""),
            &[100, 150, 200, 200, 400, 150, 200, 2, 10],
            "bad=90 be=170 be_mem=50 cycles=100 fe=90 instructions=150 ret=150 slots=500",
        ),
    ] {
        assert_eq!(
            format_counts(&parse_stat(&format_run(&machine, values))),
            expected,
            "{}",
            machine.plans[0].core_name
        );
    }
    let skylake = "100,,cycles:u\n40,,idq_uops_not_delivered.core\n200,,uops_retired.retire_slots\n\
        220,,uops_issued.any\n5,,int_misc.recovery_cycles";
    assert_eq!(format_counts(&parse_stat(skylake)), "bad=40 be=120 cycles=100 fe=40 ret=200 slots=400");
}

#[test]
fn zero_count_is_reported_as_not_counted() {
    let stat = parse_stat(&format_run(&create_arm_machine(&[0xd0b], ""), &[100, 150, 0, 0]));
    assert_eq!(format_counts(&stat), "cycles=100 instructions=150");
    assert_eq!(stat.notes, ["not counted: stall_backend, stall_frontend"]);
}

#[test]
fn scaling_applies_to_multiplexing_only() {
    let machine = create_arm_machine(&[0xd0b], "");
    let stat =
        parse_stat(&format_stat_raw(&machine.plans, &create_readings(&machine, 0, &[100, 150, 40, 10], 250), 1000));
    assert_eq!(format_counts(&stat), "be=160 cycles=400 fe=40 instructions=600 slots=400");
    assert!(stat.notes[0].contains("25% of the run"));

    let hybrid = create_x86_machine("GenuineIntel", 6, 0x97, ALDER_LAKE_PMU_FILES);
    let big = create_readings(&hybrid, 0, &[300, 600, 10, 1800, 900, 90, 210, 600], 750);
    let small = create_readings(&hybrid, 1, &[100, 150, 100, 200, 160, 10], 250);
    let stat = parse_stat(&format_stat_raw(&hybrid.plans, &[big, small].concat(), 1000));
    assert_eq!(format_counts(&stat), "bad=140 be=800 cycles=400 fe=300 instructions=750 ret=1060 slots=2300");
    assert_eq!(stat.notes, [""; 0]);
}

#[test]
fn runs_sum_only_common_counts() {
    let machine = create_arm_machine(&[0xd0b], "");
    let stat_text = format_run(&machine, &[100, 150, 40, 10]) + &format_run(&machine, &[200, 50, 60, 0]);
    assert_eq!(format_counts(&parse_stat(&stat_text)), "be=100 cycles=300 instructions=200 slots=300");
}

#[test]
fn csv_and_table_formats_are_parsed() {
    for stat_text in [
        "# started on Monday\n\n1.50,msec,task-clock:u,9,100.00,0.9,CPUs utilized\n2000000,ns,duration_time,9,100.00,,\n\
         4000,,cycles:u,9,50.00,,\n1000,,stalled-cycles-backend:u,9,50.00,,\n<not supported>,,instructions:u,0,100.00,,",
        " Performance counter stats for 'x':\r\n\r\n 1.50 msec task-clock:u # 0.9 CPUs utilized\r\n 4,000 cycles:u # 2 GHz (50.00%)\r\n\
         1,000 stalled-cycles-backend:u\r\n <not counted> instructions:u (0.00%)\r\n 0.002000 seconds time elapsed\r\n 0.001 seconds user",
        "Performance counter statistics,\n2000,cpu-cycles:u,2.3,GHz,(50%),\n500,raw-stall-backend:u,,(50%),\n\
         1.500000(ms),task-clock,0.7,cpus used,(100%),\n9,cpu-cycles,,(100%), (generated),\nTotal test time,0.002000,seconds,",
        "Performance counter statistics:\n\n#  count  event_name   # count / runtime\n  4,000  cpu-cycles:u  # 2.3 GHz\n\
         1,000  raw-stall-backend:u  # 1 M/sec\n  1.500000(ms)  task-clock  # 0.7 cpus used\n\nTotal test time: 0.002000 seconds.",
    ] {
        assert_eq!(
            format_counts(&parse_stat(stat_text)),
            "be=1000 cycles=4000 slots=4000 time_us=1500 wall_us=2000",
            "{stat_text}"
        );
    }
}

#[test]
fn stat_regenerates_and_prints_file() {
    let sandbox = Sandbox::new();
    sandbox.write_file("out/samples.tsv", "cycles\tlib\t10\t100\n");
    sandbox.write_file("out/stat.tsv", "cycles\t1\nslots\t6\nfe\t1\np_cycles\t100\n");
    sandbox.write_file("out/stat.raw", "4000,,cycles:u,9,100.00\n0,,instructions:u,9,100.00\n7,,r1a0:u\n");
    let stdout = sandbox.run_ok(["stat", "out"]);
    let mut lines: Vec<&str> = stdout.lines().collect();
    lines.sort();
    assert_eq!(lines, ["cycles\t4000", "fe\t1", "note\tnot counted: instructions", "p_cycles\t100", "slots\t6"]);
    assert_eq!(
        [sandbox.read_file("out/stat.tsv"), sandbox.run_ok(["stat", "desktop", "out"])],
        [stdout.clone(), stdout.clone()]
    );

    for (stat_text, expected) in [
        ("4000,,cycles:u\n12x4,,instructions:u\n", "stat.raw: line 2: \"12x4\" is not a count"),
        ("1,50 msec task-clock", "stat.raw: line 1: \"1,50\" is not a count"),
        ("perf: command not found", "stat.raw: it holds no counts"),
    ] {
        sandbox.write_file("out/stat.raw", stat_text);
        let message = sandbox.run_failing(["stat", "out"]);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(sandbox.read_file("out/stat.tsv"), stdout);
}

proptest! {
    #![proptest_config(create_proptest_config(2000))]

    #[test]
    fn arbitrary_input_keeps_categories_within_slots(
        tokens in prop::collection::vec(
            prop::sample::select(&["\n", "\n7,,", "\n0,,", "\n1e19,,", ",", " ", "/", "(", "%)", "é", "9", "msec", "cycles",
                "stall_slot_backend", "stall_slot", "op_spec", "op_retired", "stall_frontend", "topdown-retiring",
                "\n# run\n", "\n# pmu cpu 5 1 3 1\n", "\nTotal test time", "<not counted>"][..]),
            0..24,
        )
    ) {
        let mut stat = CounterStatistics::default();
        if derive_stat(&tokens.concat(), &mut stat).is_ok() {
            for category in ["fe", "be", "be_mem", "ret", "bad"] {
                prop_assert!(stat.counts.get(category) <= stat.counts.get("slots"));
            }
        }
    }
}
