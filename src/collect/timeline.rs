//! Divides the run into time slices, each with its samples and CPU time.

use std::collections::VecDeque;

use rayon::prelude::*;

use super::RunTimeline;
use super::sample_log::SampleLog;
use crate::recording::{CodeAddress, EventRole, ExecutionMode, TimeSlice, Timeline, Unit, sort_and_merge_samples};
use crate::text::escape_unprintable;

const SLICE_COUNT: u64 = 100;
/// The kernel adds a running thread's time at each tick, so a reading can lag by this many nanoseconds.
const MAX_LAG_NS: u64 = 10_000_000;

/// `sites` holds the code address of each key in `sample_log`.
pub fn build_timeline(
    sample_log: &SampleLog,
    sites: &[CodeAddress],
    run_timeline: &RunTimeline,
    unit: Unit,
) -> Timeline {
    let boundaries = compute_boundaries(run_timeline);
    let mut slices: Vec<TimeSlice> =
        boundaries.windows(2).map(|bounds| create_empty_slice(run_timeline, bounds[0], bounds[1])).collect();
    if slices.is_empty() {
        return Timeline::default();
    }
    let is_user_mode = |key_index: u32| sample_log.keys[key_index as usize].mode == ExecutionMode::User;
    let inner = &boundaries[1..slices.len()];
    for entry in sample_log.entries().filter(|entry| entry.count > 0 && is_user_mode(entry.key_index)) {
        let slice = inner.partition_point(|&boundary| boundary <= entry.time);
        slices[slice].samples.push((sites[entry.key_index as usize], entry.to_counts()));
    }
    slices.par_iter_mut().for_each(|slice| sort_and_merge_samples(&mut slice.samples));
    if !run_timeline.cpu_readings.is_empty() {
        let totals = accumulate_times(run_timeline);
        for (slice, bounds) in slices.iter_mut().zip(boundaries.windows(2)) {
            let (before, after) = (interpolate_times(&totals, bounds[0]), interpolate_times(&totals, bounds[1]));
            (slice.cpu_ns, slice.off_cpu_ns) =
                (after.cpu - before.cpu, (after.off_cpu - before.off_cpu).min(slice.wall_ns));
        }
    } else if unit == Unit::Ns {
        for slice in &mut slices {
            slice.cpu_ns = slice.samples.iter().fold(0, |sum, (_, counts)| sum.saturating_add(counts[EventRole::Main]));
            slice.off_cpu_ns = slice.wall_ns.saturating_sub(slice.cpu_ns);
        }
    }
    Timeline { slices, ..Timeline::default() }
}

/// Returns uniform boundaries plus the phase marks. A uniform boundary near a mark is omitted, because the values of a
/// very short slice would be mostly noise.
fn compute_boundaries(run_timeline: &RunTimeline) -> Vec<u64> {
    let duration = run_timeline.end.saturating_sub(run_timeline.start);
    let mut marks: Vec<u64> = run_timeline
        .phase_marks
        .iter()
        .map(|&(time, _)| time)
        .filter(|time| (run_timeline.start..run_timeline.end).contains(time))
        .collect();
    marks.sort_unstable();
    let margin = duration / SLICE_COUNT / 2;
    let is_far_from_marks = |&boundary: &u64| {
        marks.get(marks.partition_point(|&mark| mark < boundary - margin)).is_none_or(|&mark| mark >= boundary + margin)
    };
    let uniform = (1..SLICE_COUNT)
        .map(|step| run_timeline.start + (u128::from(duration) * u128::from(step) / u128::from(SLICE_COUNT)) as u64);
    let mut boundaries: Vec<u64> =
        uniform.filter(is_far_from_marks).chain([run_timeline.start, run_timeline.start + duration]).collect();
    boundaries.append(&mut marks);
    boundaries.sort_unstable();
    boundaries.dedup();
    boundaries
}

fn create_empty_slice(run_timeline: &RunTimeline, start: u64, end: u64) -> TimeSlice {
    let earlier_marks =
        &run_timeline.phase_marks[..run_timeline.phase_marks.partition_point(|&(time, _)| time <= start)];
    let phase =
        earlier_marks.last().map(|(_, name)| escape_unprintable(name.as_bytes()).into_owned()).unwrap_or_default();
    TimeSlice { wall_ns: end - start, phase, ..TimeSlice::default() }
}

/// Wall, CPU and off-CPU nanoseconds, either of one interval or cumulative.
#[derive(Clone, Copy, Default)]
struct Times {
    wall: u64,
    cpu: u64,
    off_cpu: u64,
}

/// Returns the cumulative times at each CPU reading. `wall` is the time of the reading.
fn accumulate_times(run_timeline: &RunTimeline) -> Vec<Times> {
    let first = run_timeline.cpu_readings[0];
    // An attached process has used CPU time before the run starts.
    let mut sum = Times { wall: first.0.min(run_timeline.start), ..Times::default() };
    let mut last = (
        sum.wall,
        if first.0 > run_timeline.start && first.1 <= first.0 - run_timeline.start + MAX_LAG_NS { 0 } else { first.1 },
    );
    let readings = run_timeline.cpu_readings.iter().map(|&(time, cpu)| {
        let interval = Times { wall: time.saturating_sub(last.0), cpu: cpu.saturating_sub(last.1), off_cpu: 0 };
        last = (last.0.max(time), last.1.max(cpu));
        interval
    });
    let mut totals = vec![sum];
    for Times { wall, cpu, .. } in smooth_intervals(readings.collect()) {
        sum = Times { wall: sum.wall + wall, cpu: sum.cpu + cpu, off_cpu: sum.off_cpu + wall.saturating_sub(cpu) };
        totals.push(sum);
    }
    totals
}

/// A lagging reading understates a busy thread's CPU time in one interval and overstates it later. CPU time in excess
/// of an interval's length is moved to earlier deficits: at most `MAX_LAG_NS`, and never across a sleep.
fn smooth_intervals(mut intervals: Vec<Times>) -> Vec<Times> {
    let mut deficits = VecDeque::<(usize, u64)>::new();
    let (mut total_deficit, mut idle_ns) = (0, 0);
    for index in 0..intervals.len() {
        let Times { wall, cpu, .. } = intervals[index];
        idle_ns = if cpu == 0 { idle_ns + wall } else { 0 };
        if idle_ns > MAX_LAG_NS {
            deficits.clear();
            total_deficit = 0;
        } else if cpu < wall {
            deficits.push_back((index, wall - cpu));
            total_deficit += wall - cpu;
        }
        while total_deficit > MAX_LAG_NS
            && let Some((_, oldest)) = deficits.front_mut()
        {
            let expired = (total_deficit - MAX_LAG_NS).min(*oldest);
            (*oldest, total_deficit) = (*oldest - expired, total_deficit - expired);
            deficits.pop_front_if(|(_, remaining)| *remaining == 0);
        }
        while intervals[index].cpu > wall
            && let Some((earlier_index, deficit)) = deficits.back_mut()
        {
            let moved = (intervals[index].cpu - wall).min(*deficit);
            intervals[index].cpu -= moved;
            intervals[*earlier_index].cpu += moved;
            (*deficit, total_deficit) = (*deficit - moved, total_deficit - moved);
            deficits.pop_back_if(|(_, remaining)| *remaining == 0);
        }
    }
    intervals
}

fn interpolate_times(totals: &[Times], time: u64) -> Times {
    let next = totals.partition_point(|total| total.wall <= time);
    let before = totals[next.saturating_sub(1)];
    let Some(after) = totals.get(next).filter(|_| next > 0) else { return before };
    let lerp = |low: u64, high: u64| {
        low + (u128::from(high - low) * u128::from(time - before.wall) / u128::from(after.wall - before.wall)) as u64
    };
    Times { wall: time, cpu: lerp(before.cpu, after.cpu), off_cpu: lerp(before.off_cpu, after.off_cpu) }
}
