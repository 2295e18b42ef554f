//! Traces from snapshots that lack vector registers and the thread pointer.

use super::fixtures::get_label;
use super::{TraceEnd, trace_function};

static ELEMENTS: [f64; 8] = [1.0, 3.0, 2.0, 4.0, 0.5, 9.0, 2.25, 0.0];

fn get_address<T>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

#[test]
fn broadcast_constant_is_recovered() {
    let trace = trace_function(get_label!(fixture_constant_loop), &[get_address(&ELEMENTS), 8, get_address(&0u64)]);
    assert_eq!(trace.count_unknown_steps(), 0);
    assert_eq!(trace.count_visits(get_label!(fixture_constant_match)), 3);
}

#[test]
fn conversion_of_unchanged_register_is_recovered() {
    let trace = trace_function(get_label!(fixture_converted_loop), &[get_address(&ELEMENTS), 8, 2]);
    assert_eq!(trace.count_unknown_steps(), 0);
    assert_eq!(trace.count_visits(get_label!(fixture_converted_match)), 4);
}

#[test]
fn overwritten_source_is_not_recovered() {
    let start = get_label!(fixture_overwriting_loop);
    let trace = trace_function(start, &[get_address(&ELEMENTS), 8, get_address(&2.5f64)]);
    assert_eq!((trace.count_visits(start), trace.count_unknown_steps()), (8, 8));
}

#[test]
fn guessed_branch_leaves_loop_and_reloads_pivot() {
    let trace = trace_function(get_label!(fixture_pivot_loop), &[get_address(&ELEMENTS), 3]);
    assert_eq!((trace.count_visits(get_label!(fixture_pivot_loop)), trace.count_unknown_steps()), (5, 1));
}

#[test]
fn unknown_address_marks_step_and_unknown_target_ends_trace() {
    let trace = trace_function(get_label!(fixture_unknown_pointer), &[get_address(&ELEMENTS)]);
    let unknown_flags: Vec<bool> = trace.steps.iter().map(|step| step.is_unknown).collect();
    assert_eq!(unknown_flags, [false, false, true, false]);
    assert_eq!((trace.steps[2].address, trace.steps[3].address), (0, get_address(&ELEMENTS)));
    assert_eq!(trace.end, TraceEnd::UnknownValue);
}

#[test]
fn stack_protector_check_succeeds_without_thread_pointer() {
    let trace = trace_function(get_label!(fixture_guarded_function), &[]);
    assert_eq!(trace.ips.last(), Some(&get_label!(fixture_guard_success)));
}

#[test]
fn subnormal_inputs_and_results_are_reported() {
    for (value, is_expected) in
        [(1.5f64, false), (0.0, false), (f64::MIN_POSITIVE, false), (1e-160, true), (-1e-310, true)]
    {
        let trace = trace_function(get_label!(fixture_square_element), &[get_address(&value)]);
        let flags: Vec<bool> = trace.steps.iter().map(|step| step.has_denormal).collect();
        assert_eq!(flags, [false, is_expected, false], "value {value:e}");
    }
}

#[test]
fn first_sequence_lock_check_is_no_evidence() {
    let trace = trace_function(get_label!(fixture_sequence_lock_check), &[get_address(&4u64), 2]);
    assert_eq!((trace.end, trace.count_unknown_steps()), (TraceEnd::StepLimit, 1));
    assert!(trace.steps[..3].iter().any(|step| step.is_unknown));
}

#[test]
fn timers_fences_and_atomics_are_traced() {
    let trace = trace_function(get_label!(fixture_serializing_function), &[get_address(&0u64), 1]);
    assert_eq!(trace.ips.last(), Some(&get_label!(fixture_serializing_end)), "ended with {:?}", trace.end);
    assert_eq!(trace.count_unknown_steps(), 0);
    assert!(trace.steps.iter().filter(|step| step.address != 0).count() >= 4);
}

#[test]
fn polling_loop_is_evidence_only_if_the_thread_was_in_it() {
    let arguments = [get_address(&0u64)];
    assert!(trace_function(get_label!(fixture_before_polling_loop), &arguments).steps.len() <= 2);
    assert!(trace_function(get_label!(fixture_polling_loop), &arguments).steps.len() > 1000);
}
