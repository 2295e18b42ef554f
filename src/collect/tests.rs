//! Tests of `Collector` with synthetic records.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::recording::{Recording, TimeSlice};

const NS_PER_MS: u64 = 1_000_000;

fn create_collector() -> Collector {
    Collector::new(FileLocation::Stored { symfs: None })
}

fn create_mapping(pid: u32, start: u64, len: u64, path: &str) -> Mapping {
    Mapping { pid, start, len, path: path.into(), ..Mapping::default() }
}

fn create_sample(pid: u32, time: u64, ip: u64) -> Sample {
    Sample { pid, tid: pid, time, ip, period: 1, ..Sample::default() }
}

fn sum_by_address(recording: &Recording) -> BTreeMap<(String, u64), u64> {
    let to_key = |site: CodeAddress| (recording.libraries[site.library as usize].name.clone(), site.address);
    recording.samples.iter().map(|&(site, counts)| (to_key(site), counts[EventRole::Main])).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn sample_resolves_to_latest_mapping(steps in prop::collection::vec((0..8, 1..4u32, 1..4u32, 0..40u64, 1..12u64), 0..80)) {
        let (mut collector, mut expected) = (create_collector(), BTreeMap::new());
        let mut address_maps: [BTreeMap<u64, (String, u64)>; 4] = Default::default();
        for (step_index, (kind, pid, parent, addr, len)) in steps.into_iter().enumerate() {
            let process_index = pid as usize;
            let record = match kind {
                0 => {
                    address_maps[process_index] = address_maps[parent as usize].clone();
                    Record::Fork { pid, tid: pid, parent, parent_tid: parent, time: 0 }
                }
                1 => {
                    address_maps[process_index].clear();
                    Record::Exec { pid, name: Vec::new(), time: 0 }
                }
                2..5 => {
                    let path = format!("/nonexistent/{step_index}");
                    address_maps[process_index].extend((0..len).map(|offset| (addr + offset, (path.clone(), offset))));
                    Record::Map(create_mapping(pid, addr, len, &path))
                }
                _ => {
                    *expected.entry(address_maps[process_index].get(&addr).cloned().unwrap_or(("[unknown]".into(), 0))).or_default() += 1;
                    Record::Sample(create_sample(pid, 0, addr))
                }
            };
            collector.add_record(record, |_| Some(EventRole::Main));
        }
        prop_assert_eq!(sum_by_address(&collector.finish(BTreeMap::new(), None)), expected);
    }

    #[test]
    fn slices_sum_to_run_totals(start: u32, end: u32, marks: Vec<u32>, cpu: Vec<(u32, u32)>, times: Vec<u32>) {
        let mut collector = create_collector();
        times.iter().for_each(|&time| collector.add_sample(EventRole::Main, create_sample(1, time.into(), 0)));
        let marks = marks.into_iter().map(|time| (time.into(), String::new())).collect();
        let cpu = cpu.into_iter().map(|(time, cpu_time)| (time.into(), cpu_time.into())).collect();
        let (start, end) = (u64::from(start.min(end)), u64::from(start.max(end)) + 1);
        let slices = collector.finish(BTreeMap::new(), Some(RunTimeline { start, end, phase_marks: marks, cpu_readings: cpu })).timeline.slices;
        prop_assert_eq!(slices.iter().map(|slice| slice.wall_ns).sum::<u64>(), end - start);
        prop_assert_eq!(slices.iter().map(count_samples).sum::<u64>(), times.len() as u64);
    }
}

fn count_samples(slice: &TimeSlice) -> u64 {
    slice.samples.iter().map(|(_, counts)| counts[EventRole::Main]).sum()
}

#[test]
fn exited_process_is_evicted_unless_threads_remain() {
    let mut collector = create_collector();
    collector.add_record(Record::Fork { pid: 1, tid: 9999, parent: 1, parent_tid: 1, time: 0 }, |_| None);
    for pid in 1..2000 {
        collector.add_mapping(create_mapping(pid, 0, 16, "/nonexistent"));
        collector.add_record(Record::Exit { pid, tid: pid, time: 0 }, |_| None);
    }
    assert_eq!([1, 2, 1999].map(|pid| collector.locate_address(pid, 0).is_some()), [true, false, true]);
}

#[test]
fn log_compaction_preserves_phases() {
    const SAMPLE_COUNT: u64 = 1_200_000;
    let mut collector = create_collector();
    collector.add_mapping(create_mapping(1, 0, 100, "/nonexistent"));
    (0..SAMPLE_COUNT).for_each(|index| {
        collector.add_sample(
            EventRole::Main,
            create_sample(1, index * NS_PER_MS, index % 20 + 20 * (2 * index / SAMPLE_COUNT)),
        )
    });
    assert!(collector.sample_log.entries().count() < SAMPLE_COUNT as usize / 2);
    let run_timeline = RunTimeline {
        end: SAMPLE_COUNT * NS_PER_MS,
        phase_marks: vec![(SAMPLE_COUNT / 2 * NS_PER_MS, "late".into())],
        ..RunTimeline::default()
    };
    let slices = collector.finish(BTreeMap::new(), Some(run_timeline)).timeline.slices;
    assert_eq!(slices.len(), 100);
    for slice in slices {
        assert!(count_samples(&slice).abs_diff(SAMPLE_COUNT / 100) < SAMPLE_COUNT / 2000);
        assert!(slice.samples.iter().all(|(site, _)| (site.address >= 20) == (slice.phase == "late")));
    }
}

#[test]
fn log_compaction_keeps_slices_uniform_with_many_keys() {
    const SAMPLE_COUNT: u64 = 700_000;
    let mut collector = create_collector();
    collector.add_mapping(create_mapping(1, 0, 20_000, "/nonexistent"));
    (0..SAMPLE_COUNT).for_each(|index| {
        collector
            .add_sample(EventRole::Main, create_sample(1, index * NS_PER_MS, sample_log::hash_to_range(index, 20_000)))
    });
    assert!(collector.sample_log.entries().count() < 500_000);
    let slices = collector.finish(BTreeMap::new(), None).timeline.slices;
    assert!(slices.iter().all(|slice| count_samples(slice).abs_diff(SAMPLE_COUNT / 100) < SAMPLE_COUNT / 1000));
}

/// Builds the slices of a 1 s run, reading `cpu_time` every 5 ms as of the last 4 ms scheduler tick.
fn build_slices(cpu_time: impl Fn(u64) -> u64) -> Vec<TimeSlice> {
    let cpu = (0..=200).map(|index| (index * 5 * NS_PER_MS, cpu_time(index * 5 / 4 * 4) * NS_PER_MS)).collect();
    create_collector()
        .finish(
            BTreeMap::new(),
            Some(RunTimeline { start: 0, end: 1000 * NS_PER_MS, phase_marks: Vec::new(), cpu_readings: cpu }),
        )
        .timeline
        .slices
}

#[test]
fn lagging_cpu_readings_are_smoothed() {
    assert!(build_slices(|ms| ms).iter().all(|slice| (slice.cpu_ns, slice.off_cpu_ns) == (slice.wall_ns, 0)));
}

#[test]
fn smoothing_preserves_off_cpu_time() {
    let slices = build_slices(|ms| 4 * ms.saturating_sub(500));
    let (cpu, off_cpu) =
        slices.iter().fold((0, 0), |(cpu, off_cpu), slice| (cpu + slice.cpu_ns, off_cpu + slice.off_cpu_ns));
    assert_eq!((cpu, off_cpu), (2000 * NS_PER_MS, 500 * NS_PER_MS));
}

#[test]
fn embedded_symbols_resolve_missing_binary() {
    let mut collector = create_collector();
    collector.add_mapping(Mapping { offset: 0x1000, ..create_mapping(1, 0x7000, 0x1000, "/nonexistent/lib.so") });
    let symbols = vec![(0x5010, 0x10, b"_ZN4game4stepEv".to_vec())];
    collector
        .add_symbols(b"/nonexistent/lib.so", EmbeddedSymbols { symbols, text_addr: 0x5000, text_offset: Some(0x1000) });
    (0..10).for_each(|time| collector.add_sample(EventRole::Main, create_sample(1, time, 0x7014)));
    let recording = collector.finish(BTreeMap::new(), None);
    assert_eq!(sum_by_address(&recording), [(("/nonexistent/lib.so".into(), 0x5014), 10)].into());
    assert_eq!(recording.libraries[0].functions[0].name, "game::step");
    assert_eq!(recording.caveats[0].kind, "no-code");
}
