//! The ratio of B's mean to A's, and its confidence interval.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The margin added to the interval if a side has only one run, so that its run-to-run variance is unknown.
pub const SINGLE_RUN_MARGIN: f64 = 0.05;
/// The confidence level of every printed interval.
pub const CONFIDENCE: f64 = 0.95;

/// One metric across all runs of a side.
pub struct Series {
    /// The mean of the selection being compared.
    pub mean: f64,
    /// The value of each run. Only the relative variation is used, so the values may cover a superset of the selection.
    /// Empty if there is one run, or if all runs are identical.
    pub runs: Vec<f64>,
    /// The selection's fraction of the values in `runs`.
    pub share: f64,
    /// The number of samples in `mean`, summed over all runs.
    pub sample_count: f64,
}

/// A ratio of means, with its variance on a logarithmic scale.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub ratio: f64,
    /// The run-to-run variance and its degrees of freedom.
    run_variance: (f64, f64),
    /// The sampling variance that `run_variance` does not already include.
    sampling_variance: f64,
    /// Whether a side has no measured run-to-run variance.
    pub is_single_run: bool,
}

impl Series {
    /// Returns each run's relative deviation from the mean, or `None` if `runs` is empty.
    fn compute_deviations(&self) -> Option<Vec<f64>> {
        let mean = compute_mean(&self.runs);
        // For independent subsets, the relative variance is inversely proportional to `share`.
        let scale = self.share.sqrt().recip();
        (!self.runs.is_empty()).then(|| self.runs.iter().map(|run| (run / mean - 1.0) * scale).collect())
    }
}

impl Estimate {
    /// If `is_paired`, the runs were interleaved, and drift common to a pair cancels. Returns `None` if a mean is zero.
    pub fn new(sides: &[Series; 2], is_paired: bool) -> Option<Estimate> {
        if !sides.iter().all(|side| side.mean > 0.0) {
            return None;
        }
        let deviations = sides.each_ref().map(Series::compute_deviations);
        let unobserved_share = |side: usize| if deviations[side].is_some() { 1.0 - sides[side].share } else { 1.0 };
        let run_variance = match &deviations {
            [Some(a), Some(b)] if is_paired => {
                compute_variance_of_mean(&a.iter().zip(b).map(|(a, b)| b - a).collect::<Vec<_>>())
            }
            [Some(a), Some(b)] => combine_variances(compute_variance_of_mean(a), compute_variance_of_mean(b)),
            // Assume that the single run has the variance of the other side's runs.
            [Some(runs), None] | [None, Some(runs)] => {
                let (variance, degrees_of_freedom) = compute_variance_of_mean(runs);
                (variance * (1 + runs.len()) as f64, degrees_of_freedom)
            }
            [None, None] => (0.0, f64::INFINITY),
        };
        Some(Estimate {
            ratio: sides[1].mean / sides[0].mean,
            run_variance,
            sampling_variance: unobserved_share(0) / sides[0].sample_count
                + unobserved_share(1) / sides[1].sample_count,
            is_single_run: deviations.iter().any(Option::is_none),
        })
    }

    /// The estimate for a recording compared with itself: ratio 1 and zero variance.
    pub fn exact() -> Estimate {
        Estimate { ratio: 1.0, run_variance: (0.0, f64::INFINITY), sampling_variance: 0.0, is_single_run: false }
    }

    pub fn relative_change(&self) -> f64 {
        self.ratio - 1.0
    }

    /// Returns the lower and upper bounds of the relative change at `confidence`.
    pub fn compute_interval(&self, confidence: f64) -> [f64; 2] {
        let half_width = self.compute_half_width(
            combine_variances(self.run_variance, (self.sampling_variance, f64::INFINITY)),
            confidence,
        );
        [-half_width, half_width].map(|half_width| self.ratio * half_width.exp() - 1.0)
    }

    /// The part of the interval's half-width that is not due to sampling.
    pub fn compute_drift(&self) -> f64 {
        self.compute_half_width(self.run_variance, CONFIDENCE)
    }

    fn compute_half_width(&self, (variance, degrees_of_freedom): (f64, f64), confidence: f64) -> f64 {
        // Above 1000 degrees of freedom, the t distribution is effectively normal.
        let t = StudentsT::new(0.0, 1.0, degrees_of_freedom.clamp(1.0, 1000.0)).expect("the parameters are positive");
        t.inverse_cdf(0.5 + confidence / 2.0) * variance.sqrt()
            + if self.is_single_run { SINGLE_RUN_MARGIN.ln_1p() } else { 0.0 }
    }
}

pub fn compute_mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Returns the variance of the mean of the zero-mean `deviations`, and its degrees of freedom.
fn compute_variance_of_mean(deviations: &[f64]) -> (f64, f64) {
    let count = deviations.len() as f64;
    (deviations.iter().map(|deviation| deviation * deviation).sum::<f64>() / (count - 1.0) / count, count - 1.0)
}

/// Returns the sum of two variances, with the Welch-Satterthwaite degrees of freedom.
fn combine_variances(a: (f64, f64), b: (f64, f64)) -> (f64, f64) {
    let (sum, denominator) = (a.0 + b.0, a.0 * a.0 / a.1 + b.0 * b.0 / b.1);
    (sum, if denominator > 0.0 { sum * sum / denominator } else { f64::INFINITY })
}
