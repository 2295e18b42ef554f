//! Tests of ELF reading. A corrupt file may yield fewer results but must not cause a panic.

use std::process::Command;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::recording::{Frame, Function};

/// A small shared library with symbols, PLT stubs, FDEs and inlined code.
static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    let source =
        "int other(int); static int inner(int x) { return other(x) * 3; } int outer(int x) { return inner(x) + 1; }";
    std::fs::write(directory.path().join("a.c"), source).unwrap();
    let flags = ["-O2", "-g", "-shared", "-fPIC", "-Wl,-z,max-page-size=4096", "a.c"];
    assert!(Command::new("cc").args(flags).current_dir(&directory).status().unwrap().success());
    std::fs::read(directory.path().join("a.out")).unwrap()
});

/// Disassembles every `stride`th instruction of each function in `bytes`, with source frames. If `prepare_stride` is
/// set, first prepares instructions at that stride.
fn disassemble_library(bytes: Vec<u8>, stride: usize, prepare_stride: Option<usize>) -> (Vec<Function>, Vec<Frame>) {
    let Some(elf) = Elf::parse(bytes.into()) else { return Default::default() };
    let mut addresses: Vec<u64> =
        (0..elf.bytes.len() as u64).step_by(8).filter_map(|offset| elf.offset_to_address(offset)).collect();
    addresses.sort_unstable();
    let binary = Binary::new(elf, "/nonexistent".as_ref(), Vec::new(), Vec::new());
    let select_indexes = |stride, layout: &FunctionLayout| (0..layout.instruction_count()).step_by(stride).collect();
    for (&address, stride) in addresses.iter().rev().step_by(2).zip(prepare_stride.into_iter().cycle()) {
        binary.prepare_address(address, true, |partial| {
            select_indexes(stride + partial.prepare_count % 2, &partial.layout)
        });
    }
    let ranges = binary.find_function_ranges(&addresses);
    assert!(
        ranges.iter().all(|range| !range.is_empty()) && ranges.is_sorted_by(|a, b| a.end <= b.start),
        "{ranges:x?}"
    );
    let function = |range| binary.disassemble_function(range, &[], |layout| select_indexes(stride, layout));
    let mut library = Library { functions: ranges.into_iter().map(function).collect(), ..Library::default() };
    binary.annotate_frames(&mut library, true);
    (library.functions, library.frames)
}

#[test]
fn functions_stubs_and_inlined_frames_are_found() {
    let (functions, frames) = disassemble_library(LIBRARY.clone(), 1, None);
    let names: Vec<&str> =
        functions.iter().map(|item| &*item.name).chain(frames.iter().map(|item| &*item.function)).collect();
    assert!(["outer", "inner", "other@plt"].iter().all(|name| names.contains(name)), "{names:?}");
}

#[test]
fn preparation_does_not_change_output() {
    for (stride, prepare_stride) in [(1, 1), (1, 2), (2, 1), (3, 2), (100, 1)] {
        assert_eq!(
            disassemble_library(LIBRARY.clone(), stride, Some(prepare_stride)),
            disassemble_library(LIBRARY.clone(), stride, None)
        );
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn corrupt_file_yields_disjoint_functions(mutations in prop::collection::vec((any::<Index>(), 1..9usize, prop_oneof![Just(0), Just(255), any::<u8>()]), 1..12)) {
        let mut bytes = LIBRARY.clone();
        let nonzero_offsets: Vec<usize> = (0..bytes.len() - 8).filter(|&offset| bytes[offset] != 0).collect();
        for (index, len, value) in mutations {
            bytes[*index.get(&nonzero_offsets)..][..len].fill(value);
        }
        disassemble_library(bytes, 1, Some(2));
    }
}
