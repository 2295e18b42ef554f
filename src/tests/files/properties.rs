use std::collections::BTreeMap;
use std::fs;

use corewait::recording::{EventRole, Recording, RecordingMerger, SampleCounts};
use corewait::text::{MAX_SYMBOL_LENGTH, sanitize_symbol};
use proptest::prelude::*;

use super::generator::generate_recordings;
use super::{load_recording, write_mojo_recording};
use crate::support::{Sandbox, create_proptest_config};

fn merge_all<'a>(inputs: impl IntoIterator<Item = &'a Recording>) -> Recording {
    let mut merged = Recording::default();
    inputs.into_iter().for_each(|input| merged.merge_recording(input.clone()).unwrap());
    merged
}

#[test]
fn library_name_with_colon_round_trips() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    let mut recording = load_recording(&sandbox.path("out")).unwrap();
    recording.libraries[0].name = "cafe: ret".into();
    recording.save(&sandbox.path("out")).unwrap();
    assert_eq!(load_recording(&sandbox.path("out")).unwrap(), recording);
}

proptest! {
    #![proptest_config(create_proptest_config(150))]

    #[test]
    fn save_and_load_round_trip([recording] in generate_recordings()) {
        let sandbox = Sandbox::new();
        recording.save(&sandbox.path("out")).unwrap();
        prop_assert_eq!(load_recording(&sandbox.path("out")).unwrap(), recording);
    }

    #[test]
    fn merge_is_order_independent([a, b, c] in generate_recordings()) {
        let (forward, backward) = (merge_all([&a, &b, &c]), merge_all([&c, &a, &b]));
        for role in EventRole::ALL {
            prop_assert_eq!(forward.total_counts()[role], a.total_counts()[role] + b.total_counts()[role] + c.total_counts()[role]);
        }
        prop_assert_eq!(&forward.runs, &[a.runs, b.runs, c.runs].concat());
        prop_assert_eq!(forward.libraries, backward.libraries);
        prop_assert_eq!(forward.sample_table, backward.sample_table);
        prop_assert_eq!(forward.samples, backward.samples);
        prop_assert_eq!(forward.precise_samples, backward.precise_samples);
        prop_assert_eq!(forward.trace_statistics, backward.trace_statistics);
    }

    #[test]
    fn deferred_normalization_gives_same_table([recording] in generate_recordings(), run_count in 2..6usize) {
        let mut merger = RecordingMerger::new(recording.clone());
        (1..run_count).for_each(|_| merger.add_recording(recording.clone()).unwrap());
        prop_assert_eq!(merger.finish().sample_table, merge_all(vec![&recording; run_count]).sample_table);
    }

    #[test]
    fn sample_rows_sum_in_any_order(mut rows in prop::collection::vec((0..4usize, 0..300u64, 1..9u64), 1..900), sorted_count: prop::sample::Index) {
        let sorted_count = sorted_count.index(rows.len() + 1);
        rows[..sorted_count].sort_unstable();
        let (mut text, mut expected) = (String::new(), BTreeMap::<u64, SampleCounts>::new());
        for (role, address, count) in rows {
            text += &format!("{}\tlibjob.so\t{address:x}\t{count}\n", ["cycles", "mem", "fe", "br"][role]);
            expected.entry(address).or_default().0[role] += count;
        }
        let sandbox = Sandbox::new();
        write_mojo_recording(&sandbox, "out");
        fs::write(sandbox.path("out/samples.tsv"), text).unwrap();
        let samples = load_recording(&sandbox.path("out")).unwrap().samples;
        prop_assert_eq!(Vec::from_iter(samples.iter().map(|&(key, counts)| (key.address, counts))), Vec::from_iter(expected));
    }

    #[test]
    fn long_names_stay_distinct(length in MAX_SYMBOL_LENGTH..3 * MAX_SYMBOL_LENGTH, position: prop::sample::Index, byte in 0..b'x') {
        let name = vec![b'x'; length + 1];
        let mut other = name.clone();
        other[position.index(length + 1)] = byte;
        let shortened = sanitize_symbol(&other);
        prop_assert!(shortened.len() < 1000 && shortened != sanitize_symbol(&name));
        prop_assert_eq!(sanitize_symbol(shortened.as_bytes()), &*shortened);
    }
}
