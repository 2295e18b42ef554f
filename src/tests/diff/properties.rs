//! Property tests of alignment, `diff` and `merge`.

use std::collections::BTreeSet;

use corewait::diff::align::find_common_subsequence;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::synthetic::{self, PERIOD, run_diff};
use crate::support::{Sandbox, create_proptest_config, expect_success};

type Program = Vec<(&'static str, Vec<(&'static str, u64)>)>;

/// Long enough to span several strips of columns, and with few symbols or many.
fn generate_sequences() -> impl Strategy<Value = (Vec<u32>, Vec<u32>)> {
    (select(&[2u32, 7, 300][..]), select(&[6usize, 130, 1300][..]))
        .prop_flat_map(|(symbols, length)| (vec(0..symbols, 0..length), vec(0..symbols, 0..length)))
}

/// Generates programs with duplicate function names and samples that have no instruction.
fn generate_program() -> impl Strategy<Value = Program> {
    let texts = &["imul rax, rbx", "imul rcx, rdx", "add rax, 1", "mov rax, qword ptr [rdi]", "div rcx", "nop", ""][..];
    let rows = vec((select(texts), prop_oneof![Just(0), 1..3000u64]), 0..30);
    let function = (select(&["f", "f.isra.0", "g", "h"][..]), rows);
    vec(function.prop_map(|(name, rows)| (name, [vec![("xor eax, eax", 1)], rows].concat())), 1..6)
}

fn write_program(sandbox: &Sandbox, directory: &str, program: &Program) {
    synthetic::write_mojo_recording(
        sandbox,
        directory,
        &program.iter().map(|(name, rows)| (*name, &rows[..])).collect::<Vec<_>>(),
    );
}

fn sum_costs(program: &Program) -> i64 {
    program.iter().flat_map(|(_, rows)| rows).map(|(_, samples)| (samples * PERIOD) as i64).sum()
}

fn sum_deltas(list: &Value) -> i64 {
    list.as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["count_b"].as_i64().unwrap() - entry["count_a"].as_i64().unwrap())
        .sum()
}

proptest! {
    #![proptest_config(create_proptest_config(100))]

    #[test]
    fn both_alignment_methods_find_the_lcs((a, b) in generate_sequences()) {
        let pairs = find_common_subsequence(&a, &b, u64::MAX);
        prop_assert!(pairs.iter().all(|&[i, j]| a[i as usize] == b[j as usize]));
        prop_assert!(pairs.windows(2).all(|window| window[0][0] < window[1][0] && window[0][1] < window[1][1]));
        let equal_length = |op: DiffOp| if let DiffOp::Equal { len, .. } = op { len } else { 0 };
        let expected_length: usize =
            capture_diff_slices(Algorithm::RawMyers, &a, &b).into_iter().map(equal_length).sum();
        prop_assert_eq!(pairs.len(), expected_length);
        for max_cells in [0, 5000] {
            prop_assert_eq!(&find_common_subsequence(&a, &b, max_cells), &pairs);
        }
    }
}

proptest! {
    #![proptest_config(create_proptest_config(16))]

    #[test]
    fn row_deltas_sum_to_total_delta(a in generate_program(), b in generate_program()) {
        let sandbox = Sandbox::new();
        write_program(&sandbox, "a", &a);
        write_program(&sandbox, "b", &b);
        let report = run_diff(&sandbox, &[]);
        prop_assert_eq!(sum_deltas(&report["rows"]), sum_costs(&b) - sum_costs(&a));
        prop_assert_eq!(sum_deltas(&report["functions"]), sum_costs(&b) - sum_costs(&a));
        let mut linear = sandbox.build_corewait_command(["diff", "a", "b", "--json", "--top", "1000000"]);
        prop_assert_eq!(serde_json::from_str::<Value>(&expect_success(linear.env("CW_ALIGN_CELLS", "1"))).unwrap(), report);
    }

    #[test]
    fn diff_is_symmetric(a in generate_program(), b in generate_program()) {
        let sandbox = Sandbox::new();
        let list_rows = |programs: [&Program; 2], sides: [&str; 2]| {
            write_program(&sandbox, "a", programs[0]);
            write_program(&sandbox, "b", programs[1]);
            let describe = |row: &Value| {
                let fields = sides.map(|side| ["addr", "count"].map(|field| &row[format!("{field}_{side}")]));
                format!("{fields:?} {}", row["changed"])
            };
            run_diff(&sandbox, &[])["rows"].as_array().unwrap().iter().map(describe).collect::<BTreeSet<_>>()
        };
        prop_assert_eq!(list_rows([&a, &b], ["a", "b"]), list_rows([&b, &a], ["b", "a"]));
    }

    #[test]
    fn self_diff_is_empty(a in generate_program()) {
        let sandbox = Sandbox::new();
        write_program(&sandbox, "a", &a);
        write_program(&sandbox, "b", &a);
        let report = run_diff(&sandbox, &[]);
        prop_assert_eq!(report["rows"].as_array().unwrap().len(), 0);
        prop_assert_eq!(&report["verdict"], "same");
    }

    #[test]
    fn merge_is_order_independent(code in generate_program(), weights in vec(vec(0..50u64, 7), 3)) {
        let sandbox = Sandbox::new();
        let mut sum = 0;
        for (directory, weights) in ["a", "b", "c"].into_iter().zip(&weights) {
            let mut run = code.clone();
            let rows = run.iter_mut().flat_map(|(_, rows)| rows).skip(1);
            rows.zip(weights.iter().cycle()).for_each(|((_, samples), weight)| *samples = *weight);
            write_program(&sandbox, directory, &run);
            sum += sum_costs(&run);
        }
        sandbox.run_ok(["merge", "abc", "a", "b", "c"]);
        sandbox.run_ok(["merge", "cab", "c", "a", "b"]);
        for file in std::fs::read_dir(sandbox.path("abc")).unwrap().map(Result::unwrap) {
            let other = sandbox.path("cab").join(file.file_name());
            prop_assert_eq!(std::fs::read(file.path()).unwrap(), std::fs::read(other).unwrap());
        }
        sandbox.run_ok(["merge", "b", "c", "b"]);
        sandbox.run_ok(["merge", "b", "b", "a"]);
        let (single_merge, incremental_merge) = (sandbox.show_json("abc", &[]), sandbox.show_json("b", &[]));
        prop_assert_eq!(&single_merge["total"], sum);
        prop_assert_eq!(&single_merge["rows"], &incremental_merge["rows"]);
    }
}
