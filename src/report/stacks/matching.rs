//! Divides the count of each row of a function among the stacks of the samples that were attributed to it.
//!
//! Skid preserves order, so for each cause, the sampled addresses and the rows are matched in address order.

use super::transfer::StackSample;
use crate::attribution::Cause;
use crate::recording::StackId;

/// A row, or the samples of a function that have no code.
pub struct MatchTarget {
    pub cause: Option<Cause>,
    pub count: u64,
}

/// `amount` of the samples at the address with index `source` belong to the target with index `target`.
struct Link {
    source: usize,
    target: usize,
    amount: f64,
}

/// Calls `emit` with a target's index, a stack and a count. The counts of a target sum to exactly its own. `samples`
/// and `targets` are in address order.
pub fn match_samples(samples: &[StackSample], targets: &[MatchTarget], mut emit: impl FnMut(usize, StackId, u64)) {
    if samples.is_empty() {
        return targets.iter().enumerate().for_each(|(index, target)| emit(index, StackId::TRUNCATED, target.count));
    }
    let sources: Vec<&[StackSample]> =
        samples.chunk_by(|a, b| (a.address, a.cause_weights) == (b.address, b.cause_weights)).collect();
    let totals: Vec<f64> = sources.iter().map(|source| source.iter().map(|sample| sample.count).sum()).collect();
    let mut links = link_sources(&sources, &totals, targets);
    links.sort_by_key(|link| link.target);

    let (mut remaining_links, mut weights) = (&links[..], Vec::new());
    for (index, target) in targets.iter().enumerate() {
        let own_links;
        (own_links, remaining_links) =
            remaining_links.split_at(remaining_links.partition_point(|link| link.target == index));
        weights.clear();
        for link in own_links {
            let scale = link.amount / totals[link.source];
            weights.extend(sources[link.source].iter().map(|sample| (sample.stack, sample.count * scale)));
        }
        // Attribution can charge a function in which no sample landed. Its callers are unknown.
        weights.extend(weights.is_empty().then_some((StackId::TRUNCATED, 1.0)));
        weights.sort_by_key(|&(stack, _)| stack);
        let weight_sum: f64 = weights.iter().map(|(_, weight)| weight).sum();
        let (mut cumulative_weight, mut emitted_count) = (0.0, 0);
        let mut groups = weights.chunk_by(|a, b| a.0 == b.0).peekable();
        while let Some(group) = groups.next() {
            cumulative_weight += group.iter().map(|(_, weight)| weight).sum::<f64>();
            let rounded = (cumulative_weight / weight_sum * target.count as f64).round() as u64;
            let cumulative_count = groups.peek().map_or(target.count, |_| rounded.clamp(emitted_count, target.count));
            if cumulative_count > emitted_count {
                emit(index, group[0].0, cumulative_count - emitted_count);
            }
            emitted_count = cumulative_count;
        }
    }
}

/// Matches equal causes first, and then the remainders.
fn link_sources(sources: &[&[StackSample]], totals: &[f64], targets: &[MatchTarget]) -> Vec<Link> {
    let mut links = Vec::new();
    let mut supplies = totals.to_vec();
    let mut demands: Vec<f64> = targets.iter().map(|target| target.count as f64).collect();
    for cause in Cause::ALL.into_iter().filter(|&cause| targets.iter().any(|target| target.cause == Some(cause))) {
        let compute_supply = |(source, total): (&&[StackSample], &f64)| {
            let weights = source[0].cause_weights.map(f64::from);
            total * weights[cause as usize] / weights.iter().sum::<f64>().max(1.0)
        };
        let cause_supplies: Vec<f64> = sources.iter().zip(totals).map(compute_supply).collect();
        let compute_demand = |target: &MatchTarget| if target.cause == Some(cause) { target.count as f64 } else { 0.0 };
        for link in link_in_order(&cause_supplies, &targets.iter().map(compute_demand).collect::<Vec<_>>()) {
            supplies[link.source] = (supplies[link.source] - link.amount).max(0.0);
            demands[link.target] = (demands[link.target] - link.amount).max(0.0);
            links.push(link);
        }
    }
    // Cost that came from an unknown function is divided like the function's own samples.
    let shortfall = (demands.iter().sum::<f64>() - supplies.iter().sum::<f64>()).max(0.0) / totals.iter().sum::<f64>();
    supplies.iter_mut().zip(totals).for_each(|(supply, total)| *supply += shortfall * total);
    links.extend(link_in_order(&supplies, &demands));
    links
}

/// Scales `supplies` and `demands` to the smaller of their sums, and matches them in order.
fn link_in_order(supplies: &[f64], demands: &[f64]) -> Vec<Link> {
    let amount = supplies.iter().sum::<f64>().min(demands.iter().sum());
    let scale = |values: &[f64]| {
        let factor = amount / values.iter().sum::<f64>();
        let scaled = values.iter().map(|value| value * factor).enumerate();
        scaled.filter(|&(_, value)| value > 0.0).collect::<Vec<_>>().into_iter()
    };
    let (mut supplies, mut demands, mut links) = (scale(supplies), scale(demands), Vec::new());
    let (mut supply, mut demand) = (supplies.next(), demands.next());
    while let (Some((source, available)), Some((target, required))) = (supply, demand) {
        links.push(Link { source, target, amount: available.min(required) });
        supply = if available > required { Some((source, available - required)) } else { supplies.next() };
        demand = if required > available { Some((target, required - available)) } else { demands.next() };
    }
    links
}
