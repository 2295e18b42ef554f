//! Tests whether the change of a row or function exceeds noise. Every test is symmetric in A and B.

use statrs::distribution::{ContinuousCDF, Normal};

use super::side::Side;

/// The probability that sampling noise alone makes any row of a diff significant.
const FALSE_POSITIVE_RATE: f64 = 0.01;
/// The cost of unchanged code varies between runs with memory placement, predictor aliasing and the machine's other
/// work. It must change by this fraction beyond sampling noise, if the total has changed and if it has not.
const MIN_SAME_CODE_CHANGES: [f64; 2] = [0.1, 0.6];
/// Skid distributes the samples of unchanged code differently in each run, by up to this fraction at one address.
const MAX_SKID_CHANGE: f64 = 2.0;

#[derive(Clone, Copy)]
pub struct NoiseModel {
    run_counts: [f64; 2],
    periods: [f64; 2],
    /// The number of standard deviations that a significant change must exceed.
    z_threshold: f64,
    /// The relative change that is not significant, in addition to sampling noise.
    allowance: f64,
    has_total_changed: bool,
}

impl NoiseModel {
    /// `drift` is the possible relative drift of the whole program's cost. A Bonferroni correction for the row count
    /// keeps the family-wise error rate at `FALSE_POSITIVE_RATE`.
    pub fn new(sides: &[Side; 2], drift: f64, has_total_changed: bool) -> NoiseModel {
        let row_count: usize =
            sides.iter().flat_map(|side| &side.selection.functions).map(|function| function.rows.len()).sum();
        NoiseModel {
            run_counts: sides.each_ref().map(Side::run_count),
            periods: sides.each_ref().map(Side::mean_period),
            z_threshold: Normal::standard().inverse_cdf(1.0 - FALSE_POSITIVE_RATE / row_count.max(2) as f64),
            allowance: drift,
            has_total_changed,
        }
    }

    /// The model for the total of code that is equal in both builds.
    pub fn for_same_code(self) -> NoiseModel {
        NoiseModel { allowance: self.allowance + MIN_SAME_CODE_CHANGES[usize::from(!self.has_total_changed)], ..self }
    }

    /// The model for the raw samples at one address of such code.
    pub fn for_raw_samples(self) -> NoiseModel {
        NoiseModel { allowance: self.allowance + MAX_SKID_CHANGE, ..self }
    }

    /// Returns `counts` as means per run.
    pub fn compute_costs(&self, counts: [u64; 2]) -> [f64; 2] {
        [0, 1].map(|side| counts[side] as f64 / self.run_counts[side])
    }

    /// Returns `counts` as means per run, and whether they differ significantly. Assumes Poisson-distributed samples.
    pub fn compare_counts(&self, counts: [u64; 2]) -> ([f64; 2], bool) {
        let costs @ [a, b] = self.compute_costs(counts);
        // Under the null hypothesis both sides estimate one cost, and the side with the lower sample weight is more
        // precise.
        let sample_weights = [0, 1].map(|side| self.periods[side] / self.run_counts[side]);
        let variance = a * sample_weights[1] + b * sample_weights[0];
        (costs, (b - a).abs() > self.z_threshold * variance.sqrt() + self.allowance * a.min(b))
    }
}

/// Returns `b - a`.
pub fn compute_delta([a, b]: [f64; 2]) -> f64 {
    b - a
}
