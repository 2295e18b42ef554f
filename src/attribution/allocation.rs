//! Tracks the samples as causes claim them, so that the total is conserved.

use std::ops::Range;

use super::node_values::{NodeValues, add_values, divide_values, multiply_values, subtract_values};
use crate::recording::Cause;

/// The relative error that single-precision sums can accumulate.
const ROUNDING_TOLERANCE: f64 = 1e-4;

/// All values are in samples, by node. The arrays are indexed by `Cause`.
pub struct SampleAllocation {
    /// The samples that no cause has claimed yet.
    pub unclaimed: NodeValues,
    /// The samples that each cause has claimed, by sampled node.
    pub sampled: [NodeValues; Cause::COUNT],
    /// The same samples, by the node that they are attributed to.
    pub attributed: [NodeValues; Cause::COUNT],
}

impl SampleAllocation {
    pub fn new(unclaimed: NodeValues) -> SampleAllocation {
        let empty = || std::array::from_fn(|_| vec![0.0; unclaimed.len()]);
        SampleAllocation { sampled: empty(), attributed: empty(), unclaimed }
    }

    pub fn record_claim(&mut self, cause: Cause, sampled: &[f32], attributed: &[f32]) {
        subtract_values(&mut self.unclaimed, sampled);
        add_values(&mut self.sampled[cause as usize], sampled);
        add_values(&mut self.attributed[cause as usize], attributed);
    }

    /// Subtracts `removed` from the cause `from`, and adds `added` to the cause `to`. `fractions` is the affected
    /// fraction of the samples of `from`, by sampled node.
    pub fn transfer_samples(&mut self, from: Cause, to: Cause, fractions: &[f32], removed: &[f32], added: &[f32]) {
        let (from, to) = (from as usize, to as usize);
        let sampled = multiply_values(&self.sampled[from], fractions);
        subtract_values(&mut self.sampled[from], &sampled);
        add_values(&mut self.sampled[to], &sampled);
        subtract_values(&mut self.attributed[from], removed);
        add_values(&mut self.attributed[to], added);
    }

    /// Attributes `samples` of the node `sampled` to the node `source`.
    pub fn attribute_to_source(&mut self, sampled: usize, source: usize, cause: Cause, samples: f32) {
        self.sampled[cause as usize][sampled] += samples;
        self.attributed[cause as usize][source] += samples;
    }

    /// Moves all samples of `node` from the cause `from` to the cause `to`.
    pub fn relabel_node(&mut self, node: usize, from: Cause, to: Cause) {
        for by_cause in [&mut self.sampled, &mut self.attributed] {
            by_cause[to as usize][node] += std::mem::take(&mut by_cause[from as usize][node]);
        }
    }

    /// The unclaimed fraction of each node's samples.
    pub fn compute_unclaimed_fractions(&self) -> NodeValues {
        let mut total = self.unclaimed.clone();
        self.sampled.iter().for_each(|sampled| add_values(&mut total, sampled));
        divide_values(&self.unclaimed, &total)
    }
}

/// The cause with the largest value at `node`, and the sum over all causes.
pub fn find_dominant_cause(by_cause: &[NodeValues; Cause::COUNT], node: usize) -> (Cause, f32) {
    let samples_of = |cause: &Cause| by_cause[*cause as usize][node];
    let cause = Cause::ALL.into_iter().max_by(|a, b| samples_of(a).total_cmp(&samples_of(b))).unwrap_or(Cause::Busy);
    (cause, Cause::ALL.iter().map(samples_of).sum())
}

/// The sum over all causes, by node.
pub fn sum_causes(by_cause: &[NodeValues; Cause::COUNT]) -> NodeValues {
    let mut sums = vec![0.0; by_cause[0].len()];
    by_cause.iter().for_each(|samples| add_values(&mut sums, samples));
    sums
}

/// Integer counts by node, proportional to `weights`, with exactly the sum of `sampled`. A function that exchanged no
/// samples with another keeps its own sum, which rounding would otherwise change.
pub fn round_counts(sampled: &[u64], weights: &[f32], functions: &[Range<usize>], period: f64) -> Vec<u64> {
    let sum = |nodes: &Range<usize>| sampled[nodes.clone()].iter().fold(0u64, |sum, &count| sum.saturating_add(count));
    let attributed = |nodes: &Range<usize>| weights[nodes.clone()].iter().map(|&weight| f64::from(weight)).sum::<f64>();
    let is_changed = |nodes: &Range<usize>| {
        (attributed(nodes) * period - sum(nodes) as f64).abs() > ROUNDING_TOLERANCE * sum(nodes) as f64
    };
    let (changed, unchanged): (Vec<_>, Vec<_>) = functions.iter().cloned().partition(is_changed);
    let changed_total = changed.iter().map(sum).fold(0, u64::saturating_add);
    let changed_counts =
        apportion_total(changed_total, &changed.iter().map(|nodes| attributed(nodes) as f32).collect::<Vec<_>>());
    let mut counts = sampled.to_vec();
    for (nodes, total) in changed.iter().zip(changed_counts).chain(unchanged.iter().map(|nodes| (nodes, sum(nodes)))) {
        counts[nodes.clone()].copy_from_slice(&apportion_total(total, &weights[nodes.clone()]));
    }
    counts
}

/// Integers proportional to `weights` that sum to exactly `total`.
fn apportion_total(total: u64, weights: &[f32]) -> Vec<u64> {
    let sum: f64 = weights.iter().map(|&weight| f64::from(weight)).sum();
    let (mut cumulative_weight, mut assigned_count) = (0.0, 0);
    let counts = weights.iter().map(|&weight| {
        if weight == 0.0 && sum > 0.0 {
            return 0;
        }
        cumulative_weight += f64::from(weight);
        let cumulative_count = if cumulative_weight >= sum {
            total
        } else {
            ((cumulative_weight / sum * total as f64).round() as u64).min(total)
        };
        cumulative_count - std::mem::replace(&mut assigned_count, cumulative_count)
    });
    counts.collect()
}
