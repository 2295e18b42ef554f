//! `merge`.

use super::synthetic::{PERIOD, write_kernel_recording, write_timer_recording};
use crate::support::Sandbox;

#[test]
fn merge_output_can_be_an_input() {
    let sandbox = Sandbox::new();
    write_kernel_recording(&sandbox, "a", 1000);
    write_kernel_recording(&sandbox, "b", 1100);
    sandbox.run_ok(["merge", "a", "a", "b"]);
    assert_eq!(sandbox.show_json("a", &[])["total"], 2100 * PERIOD);
    assert!(sandbox.run_ok(["diff", "a", "b"]).contains("diff: cycles 1.05M -> 1.10M"));
}

#[test]
fn merge_rejects_incompatible_inputs_without_writing() {
    let sandbox = Sandbox::new();
    write_kernel_recording(&sandbox, "a", 1000);
    write_kernel_recording(&sandbox, "rebuilt", 1000);
    sandbox.write_file("rebuilt/meta.txt", "binary\tprog\nsha256\t5678ef01\n");
    write_timer_recording(&sandbox, "timed", &[[100; 3]]);
    let before = sandbox.read_file("a/samples.tsv");
    for other in ["rebuilt", "timed", "missing"] {
        assert!(sandbox.run_failing(["merge", "a", "a", other]).contains(other));
        assert_eq!(sandbox.read_file("a/samples.tsv"), before);
    }
}
