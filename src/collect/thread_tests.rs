//! Kernel time and waits from synthetic schedules, for the cases that a real run cannot produce at will.

use super::kernel_time::KernelTotals;
use super::sample_log::SampleContext;
use super::thread_tracker::ThreadTracker;
use super::waits::WaitSample;
use crate::recording::{CodeAddress, ExecutionMode, KernelEntry, Unit, WaitReason};
use crate::stream::{Record, Sample};

const MILLISECOND: u64 = 1_000_000;
const TID: u32 = 7;

fn switch_thread(tracker: &mut ThreadTracker, time: u64, is_out: bool) {
    tracker.observe_record(&Record::Switch { pid: TID, tid: TID, time, is_out, is_preempted: false });
}

/// A tracker with one thread that runs from time 0.
fn create_tracker(unit: Unit) -> ThreadTracker {
    let mut tracker = ThreadTracker::default();
    tracker.kernel_totals = Some(KernelTotals::new(unit));
    switch_thread(&mut tracker, 0, false);
    tracker
}

fn build_sample(time: u64, period: u64) -> Sample {
    Sample { pid: TID, tid: TID, time, period, ..Sample::default() }
}

fn build_context(address: u64) -> SampleContext {
    SampleContext { address: CodeAddress { library: 2, address }, stack: None, thread: None }
}

fn sum_milliseconds(tracker: &ThreadTracker, mode: ExecutionMode) -> u64 {
    tracker.charges.iter().filter(|charge| charge.mode == mode).map(|charge| charge.count).sum::<u64>() / MILLISECOND
}

#[test]
fn stolen_and_lost_ticks_are_not_kernel_time() {
    for is_stolen in [true, false] {
        let mut tracker = create_tracker(Unit::Ns);
        for tick in (1..=1000).filter(|tick| !(400..500).contains(tick)) {
            if tick == 500 && !is_stolen {
                tracker.observe_record(&Record::Lost { samples: 100 });
            }
            let delay_ns = if tick == 500 && is_stolen { MILLISECOND / 2 } else { 0 };
            let landing = (tick % 100 == 0).then(|| build_context(1));
            tracker.add_tick(&build_sample(tick * MILLISECOND + delay_ns, MILLISECOND), landing);
        }
        tracker.finish(1000 * MILLISECOND);
        assert!(sum_milliseconds(&tracker, ExecutionMode::Kernel(KernelEntry::SystemCall)) <= 10);
        assert_eq!(sum_milliseconds(&tracker, ExecutionMode::Kernel(KernelEntry::Unknown)), 0);
        assert_eq!(sum_milliseconds(&tracker, ExecutionMode::OffCpu(WaitReason::Cpu)), if is_stolen { 100 } else { 0 });
    }
}

#[test]
fn kernel_time_is_converted_to_cycles() {
    let mut tracker = create_tracker(Unit::Cycles);
    for tick in 1..=1000 {
        let time = tick * MILLISECOND;
        if tick <= 500 {
            tracker.add_sample(&build_sample(time, 4 * MILLISECOND), build_context(1));
            tracker.add_tick(&build_sample(time, MILLISECOND), None);
        } else if tick <= 800 {
            tracker.add_faults(&build_sample(time, 500), build_context(2));
        }
    }
    tracker.finish(1000 * MILLISECOND);
    let [faults, unplaced] = [KernelEntry::PageFault, KernelEntry::Unknown]
        .map(|entry| sum_milliseconds(&tracker, ExecutionMode::Kernel(entry)));
    assert!(faults.abs_diff(4 * 300) < 20 && unplaced.abs_diff(4 * 200) < 20, "{faults} {unplaced}");
}

#[test]
fn sparse_polls_do_not_favor_long_waits() {
    let waits = [(WaitReason::Io, 1_000_000), (WaitReason::Lock, 1_030_000), (WaitReason::Sleep, 8_000_000)];
    let (mut tracker, mut time, mut poll_time) = (create_tracker(Unit::Ns), 0, 0);
    for (reason, duration_ns) in waits.into_iter().cycle().take(3 * 5000) {
        switch_thread(&mut tracker, time, true);
        time += duration_ns;
        while poll_time < time {
            tracker.add_wait(TID, WaitSample { context: build_context(1), reason }, poll_time);
            poll_time += 4 * MILLISECOND + super::sample_log::hash_to_range(poll_time + 1, 2 * MILLISECOND);
        }
        switch_thread(&mut tracker, time, false);
    }
    tracker.finish(time);
    for (reason, duration_ns) in waits {
        let (actual, expected) =
            (sum_milliseconds(&tracker, ExecutionMode::OffCpu(reason)), 5000 * duration_ns / MILLISECOND);
        assert!(actual.abs_diff(expected) < expected / 10, "{reason:?}: {actual} ms, not {expected} ms");
    }
}
