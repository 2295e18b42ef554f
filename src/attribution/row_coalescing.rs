//! Prepares the fractional allocation for rows, which have one cause each. Function totals are preserved.

use std::cmp::Reverse;
use std::ops::Range;

use super::allocation::{SampleAllocation, find_dominant_cause};
use super::graph::Graph;
use crate::recording::Cause;

/// Smaller attributions are fragments, which would produce thousands of insignificant rows.
const MIN_ROW_SAMPLES: f32 = 0.5;
/// The ratio of stall to work from which a row must report the stall as its cause.
const MIN_STALL_FRACTION: f32 = 0.2;

/// Within each function, merges each cause's fragments into the nodes with the largest ones. The fragments that are too
/// few for a row go to one cause, which is chosen by error diffusion so that the totals by cause stay unbiased.
pub fn coalesce_rows(graph: &Graph, allocation: &mut SampleAllocation) {
    let mut deficits = [0.0f32; Cause::COUNT];
    for nodes in &graph.functions {
        let remainders =
            allocation.attributed.each_mut().map(|attributed| merge_fragments(&mut attributed[nodes.clone()]));
        let remainders =
            Cause::ALL.into_iter().zip(remainders).filter_map(|(cause, remainder)| Some((cause as usize, remainder?)));
        let total: f32 = remainders.clone().map(|(_, (_, samples))| samples).sum();
        remainders.clone().for_each(|(cause, (_, samples))| deficits[cause] += samples);
        if total >= MIN_ROW_SAMPLES {
            if let Some((cause, (offset, _))) = remainders.max_by(|a, b| deficits[a.0].total_cmp(&deficits[b.0])) {
                allocation.attributed[cause][nodes.start + offset] += total;
                deficits[cause] -= total;
            }
        } else if total > 0.0 {
            let weight = |&node: &usize| {
                find_dominant_cause(&allocation.attributed, node).1 + graph.nodes[node].sample_count * f32::EPSILON
            };
            let largest = nodes.clone().max_by(|a, b| weight(a).total_cmp(&weight(b))).unwrap_or(nodes.start);
            let (cause, samples) = find_dominant_cause(&allocation.attributed, largest);
            let cause = if samples > 0.0 { cause } else { Cause::Busy } as usize;
            allocation.attributed[cause][largest] += total;
            deficits[cause] -= total;
        }
        expose_stalls(nodes.clone(), allocation);
    }
}

/// If the fragments are too small for a row, removes them and returns the index of the largest one and their sum.
fn merge_fragments(attributed: &mut [f32]) -> Option<(usize, f32)> {
    let is_fragment = |samples: f32| (f32::MIN_POSITIVE..MIN_ROW_SAMPLES).contains(&samples);
    let sum: f32 = attributed.iter().map(|&samples| if is_fragment(samples) { samples } else { 0.0 }).sum();
    if sum == 0.0 {
        return None;
    }
    let row_count = (sum / MIN_ROW_SAMPLES / 2.0 + 0.3) as usize;
    // The bits of positive floats have their order.
    let mut fragments = Vec::with_capacity(attributed.len());
    for (index, samples) in attributed.iter_mut().enumerate().filter(|(_, samples)| is_fragment(**samples)) {
        fragments.push((Reverse(std::mem::take(samples).to_bits()), index));
    }
    if row_count == 0 {
        return fragments.into_iter().min().map(|(_, index)| (index, sum));
    }
    let kept_count = row_count.min(fragments.len());
    fragments.select_nth_unstable(kept_count - 1);
    fragments[..kept_count].iter().for_each(|&(_, index)| attributed[index] = sum / row_count as f32);
    None
}

/// Where an instruction's work exceeds its stall, moves the work to the next row, as if those samples had no skid
/// correction.
fn expose_stalls(nodes: Range<usize>, allocation: &mut SampleAllocation) {
    let mut rows = nodes.filter(|&node| allocation.attributed[Cause::Busy as usize][node] > 0.0).collect::<Vec<_>>();
    let (last, mut carried_work) = (rows.pop(), 0.0);
    for node in rows {
        let samples_of = |cause: Cause| allocation.attributed[cause as usize][node];
        let (work, stall) =
            (samples_of(Cause::Busy), samples_of(Cause::Mem).max(samples_of(Cause::Branch)).max(samples_of(Cause::Fe)));
        let (is_stall, is_hidden) =
            (stall >= MIN_ROW_SAMPLES.max(MIN_STALL_FRACTION * work), stall.max(samples_of(Cause::Dep)) <= work);
        let work = &mut allocation.attributed[Cause::Busy as usize][node];
        if !is_stall {
            *work += std::mem::take(&mut carried_work);
        } else if is_hidden {
            carried_work += std::mem::take(work);
        }
    }
    last.into_iter().for_each(|last| allocation.attributed[Cause::Busy as usize][last] += carried_work);
}
