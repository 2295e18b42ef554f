//! Skid: the distance from an instruction to its samples, and its correction.
//!
//! An interrupt is taken after the instruction that blocked retirement has retired, so a sample's address is some
//! instructions further along the executed edges. A `SkidDistribution` gives the probability of each distance.
//! `propagate_forward` maps costs to their expected sample addresses, and `propagate_backward` is its transpose, so the
//! two together apply Bayes' rule to every sample.

use super::graph::Graph;
use super::node_values::{MIN_VALUE, NodeValues, divide_values, is_zero, multiply_values};
use super::transitions::Transitions;

pub struct SkidDistribution {
    /// Indexed by the distance in instructions from the cause to the sample.
    probabilities: Vec<f32>,
    /// Whether the first edge is weighted by a branch's mispredicts rather than by all its executions.
    follows_mispredicts: bool,
}

impl SkidDistribution {
    /// An instruction's execution time is sampled at the next instruction. A sample with no known predecessor does not
    /// move.
    pub fn for_execution() -> SkidDistribution {
        SkidDistribution { probabilities: vec![1e-4, 1.0], follows_mispredicts: false }
    }

    /// A miss is sampled at the next instruction, or at a later one if several retire together or are fused.
    pub fn for_load_miss() -> SkidDistribution {
        SkidDistribution { probabilities: vec![0.0, 0.85, 0.1, 0.04, 0.01], follows_mispredicts: false }
    }

    /// A store retires before it misses, and stalls whatever is running once the store buffer is full.
    pub fn for_store_miss() -> SkidDistribution {
        SkidDistribution {
            probabilities: [0.0].into_iter().chain(generate_geometric_series(0.65, 10)).collect(),
            follows_mispredicts: false,
        }
    }

    /// A late instruction cache line is sampled at its first instructions, and a bandwidth-bound front end at all of
    /// them.
    pub fn for_fetch_stall() -> SkidDistribution {
        SkidDistribution { probabilities: generate_geometric_series(0.75, 10).collect(), follows_mispredicts: false }
    }

    /// A mispredict flushes the pipeline, and execution is slow until it refills: on Zen 4, 40% of the samples are
    /// beyond a call and its return.
    pub fn for_mispredict() -> SkidDistribution {
        SkidDistribution {
            probabilities: [0.0].into_iter().chain(generate_geometric_series(0.94, 48)).collect(),
            follows_mispredicts: true,
        }
    }

    /// A counter's interrupt comes some cycles after its event, and so up to a few retirement groups late.
    pub fn for_miss_event() -> SkidDistribution {
        SkidDistribution {
            probabilities: [0.02].into_iter().chain(generate_geometric_series(0.45, 12)).collect(),
            follows_mispredicts: false,
        }
    }

    /// From an instruction in a dependency chain to the instructions that stall with it.
    pub fn for_dependency_chain() -> SkidDistribution {
        SkidDistribution { probabilities: generate_geometric_series(0.85, 32).collect(), follows_mispredicts: false }
    }

    /// Not a distribution: it sums the costs of the instructions that can retire together before a sample.
    pub fn for_retirement_group(follows_mispredicts: bool) -> SkidDistribution {
        SkidDistribution { probabilities: [0.0].into_iter().chain([1.0; 8]).collect(), follows_mispredicts }
    }

    /// Truncates the distribution to at most `max_skid` instructions.
    pub fn limit_distance(mut self, max_skid: usize) -> SkidDistribution {
        self.truncate(max_skid);
        self
    }

    pub fn truncate(&mut self, max_skid: usize) {
        self.probabilities.truncate(max_skid.saturating_add(1));
    }

    pub fn max_probability(&self) -> f32 {
        self.probabilities.iter().copied().fold(f32::MIN_POSITIVE, f32::max)
    }

    /// The expected distribution of the samples of `costs`, by node.
    pub fn propagate_forward(&self, graph: &Graph, costs: &[f32]) -> NodeValues {
        let mut sampled = vec![0.0; costs.len()];
        if is_zero(costs) {
            return sampled;
        }
        let (mut current, mut next) = ([costs, &[0.0]].concat(), vec![0.0; costs.len() + 1]);
        for (distance, &probability) in self.probabilities.iter().enumerate() {
            let Transitions { diagonal, jumps } = self.get_transitions(graph, distance + 1);
            let successors = next[1..].iter_mut().zip(&diagonal[1..]);
            for ((sampled, current), (next, edge_probability)) in sampled.iter_mut().zip(&mut current).zip(successors) {
                let cost = flush_to_zero(*current);
                (*current, *sampled, *next) = (cost, *sampled + probability * cost, edge_probability * cost);
            }
            next[0] = 0.0;
            if distance + 1 < self.probabilities.len() {
                jumps.iter().for_each(|jump| next[jump.to as usize] += jump.probability * current[jump.from as usize]);
            }
            std::mem::swap(&mut current, &mut next);
        }
        sampled
    }

    /// For each node, the mean of `values` over the nodes at which its samples are expected.
    pub fn propagate_backward(&self, graph: &Graph, values: &[f32]) -> NodeValues {
        // Node `i` is at index `i + 1`, so that node 0 has a predecessor.
        let (mut sums, mut predecessor_sums) = (vec![0.0; values.len() + 1], vec![0.0; values.len() + 1]);
        for (distance, &probability) in self.probabilities.iter().enumerate().rev() {
            let Transitions { diagonal, jumps } = self.get_transitions(graph, distance);
            let predecessors = predecessor_sums.iter_mut().zip(diagonal);
            for ((sum, value), (predecessor, edge_probability)) in sums[1..].iter_mut().zip(values).zip(predecessors) {
                let new_sum = flush_to_zero(*sum) + probability * value;
                (*sum, *predecessor) = (new_sum, edge_probability * new_sum);
            }
            if distance > 0 {
                predecessor_sums[values.len()] = 0.0;
                let (sources, targets) = (&mut predecessor_sums[1..], &sums[1..]);
                jumps
                    .iter()
                    .for_each(|jump| sources[jump.from as usize] += jump.probability * targets[jump.to as usize]);
                std::mem::swap(&mut sums, &mut predecessor_sums);
            }
        }
        sums.remove(0);
        sums
    }

    /// Attributes `sampled` to the nodes that cause it. `predicted` is the result of `propagate_forward` for `costs`.
    pub fn attribute_predicted(&self, graph: &Graph, costs: &[f32], predicted: &[f32], sampled: &[f32]) -> NodeValues {
        if is_zero(sampled) {
            return sampled.to_vec();
        }
        multiply_values(costs, &self.propagate_backward(graph, &divide_values(sampled, predicted)))
    }

    /// Attributes `sampled` to the nodes that cause it, weighted by `costs`. Samples that no cost covers do not move.
    pub fn correct_skid(&self, graph: &Graph, costs: &[f32], sampled: &[f32]) -> NodeValues {
        if is_zero(sampled) {
            return sampled.to_vec();
        }
        let predicted = self.propagate_forward(graph, costs);
        let mut attributed = self.attribute_predicted(graph, costs, &predicted, sampled);
        attributed
            .iter_mut()
            .zip(sampled)
            .zip(predicted)
            .filter(|(_, predicted)| *predicted < MIN_VALUE)
            .for_each(|((attributed, sampled), _)| *attributed += sampled);
        attributed
    }

    /// The edges by which a sample reaches `distance`.
    fn get_transitions<'g>(&self, graph: &'g Graph, distance: usize) -> &'g Transitions {
        if self.follows_mispredicts && distance == 1 { &graph.mispredict_transitions } else { &graph.transitions }
    }
}

fn flush_to_zero(value: f32) -> f32 {
    if value < MIN_VALUE { 0.0 } else { value }
}

/// `len` probabilities that sum to about 1, each `ratio` times the previous one.
fn generate_geometric_series(ratio: f32, len: usize) -> impl Iterator<Item = f32> {
    std::iter::successors(Some(1.0 - ratio), move |probability| Some(probability * ratio)).take(len)
}
