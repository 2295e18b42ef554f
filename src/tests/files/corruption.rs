//! Corrupted recordings produce an error or a report, never a panic.

use corewait::attribution::attribute_samples;
use proptest::prelude::*;
use proptest::sample::Index;

use super::generator::generate_recordings;
use super::{load_recording, read_files, write_mojo_recording};
use crate::support::{Sandbox, create_proptest_config};

/// Edits to a file: the position, the number of bytes to remove, and the bytes to insert.
#[derive(Clone, Debug)]
pub struct Mutations(Vec<(Index, usize, Vec<u8>)>);

impl Mutations {
    pub fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for (position, removed_count, inserted) in &self.0 {
            let position = position.index(bytes.len() + 1);
            bytes.splice(position..bytes.len().min(position + removed_count), inserted.iter().copied());
        }
        bytes
    }
}

/// Overwrites bytes with random bytes or one of `tokens`. If `allow_resize` is set, also inserts and deletes bytes.
pub fn generate_mutations(tokens: &'static [&[u8]], allow_resize: bool) -> impl Strategy<Value = Mutations> {
    let inserted =
        prop_oneof![prop::collection::vec(any::<u8>(), 0..3), prop::sample::select(tokens).prop_map(Vec::from)];
    let edit = (any::<Index>(), 0..12usize, inserted);
    let edit = edit.prop_map(move |(position, removed_count, inserted)| {
        (position, if allow_resize { removed_count } else { inserted.len() }, inserted)
    });
    prop::collection::vec(edit, 1..5).prop_map(Mutations)
}

const TOKENS: &[&[u8]] =
    &[b"\t", b"\n", b"\"", b"-", b">:\n", b" <", b"0", b"1", b"ffffffffffffffff", b"18446744073709551615"];

fn exercise_corrupted_recording(sandbox: &Sandbox, file_index: Index, edits: &Mutations) {
    let directory = sandbox.path("out");
    let (file, bytes) = file_index.get(&Vec::from_iter(read_files(&directory))).clone();
    sandbox.write_file(directory.join(file), edits.apply(&bytes));
    if let Ok(mut recording) = load_recording(&directory) {
        let profile = attribute_samples(&recording, None);
        assert_eq!(profile.functions.iter().map(|function| function.total).sum::<u64>(), profile.total);
        recording.timeline.slices.iter().for_each(|slice| _ = recording.extract_phase(&slice.phase));
        _ = recording.merge_recording(recording.clone());
        recording.save(&sandbox.path("again")).unwrap();
    }
}

proptest! {
    #![proptest_config(create_proptest_config(400))]

    #[test]
    fn corrupted_native_recording_does_not_panic([recording] in generate_recordings(), file_index: Index, edits in generate_mutations(TOKENS, true)) {
        let sandbox = Sandbox::new();
        recording.save(&sandbox.path("out")).unwrap();
        // The size check would reject most mutations before they reach the parsers.
        std::fs::remove_file(sandbox.path("out/contents.tsv")).unwrap();
        exercise_corrupted_recording(&sandbox, file_index, &edits);
    }

    #[test]
    fn corrupted_mojo_recording_does_not_panic(file_index: Index, edits in generate_mutations(TOKENS, true)) {
        let sandbox = Sandbox::new();
        write_mojo_recording(&sandbox, "out");
        exercise_corrupted_recording(&sandbox, file_index, &edits);
    }
}

#[test]
fn truncated_file_is_rejected() {
    let sandbox = Sandbox::new();
    write_mojo_recording(&sandbox, "out");
    let directory = sandbox.path("out");
    load_recording(&directory).unwrap().save(&directory).unwrap();
    for (file, bytes) in read_files(&directory).into_iter().filter(|(file, _)| file != "contents.tsv") {
        for length in 0..bytes.len() - 1 {
            sandbox.write_file(directory.join(&file), &bytes[..length]);
            let message =
                format!("{:#}", load_recording(&directory).expect_err(&format!("{file} cut to {length} bytes")));
            assert!(message.contains(&file) && message.contains("truncated"), "{message}");
        }
        sandbox.write_file(directory.join(&file), bytes);
    }
    std::fs::remove_file(directory.join("runs.tsv")).unwrap();
    assert!(sandbox.run_failing(["show", "out"]).contains("runs.tsv is missing"));
}
