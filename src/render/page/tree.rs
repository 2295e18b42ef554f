//! A call tree for the page, without the smallest calls if it exceeds a size limit.

use std::array;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::links::CodeLink;
use super::values::{Name, Share, measure_json, to_share};
use crate::report::{CodeOrigin, StackFunction, is_standard_name};

/// An estimate of the encoded size of a node, including its part of the nodes for omitted calls.
const BYTES_PER_NODE: usize = 22;
/// The frame indexes of the root and of the node that stands for a function's omitted callees.
const ROOT_FRAME: usize = 0;
const OMITTED_FRAME: usize = 1;

/// Name, listing, inclusive share, whether it is inlined, and whether it is in a standard library.
#[derive(Serialize)]
pub struct Frame(Name, Option<CodeLink>, Share, bool, bool);

impl Frame {
    pub fn new(function: &StackFunction, link: Option<CodeLink>, inclusive_share: Share) -> Frame {
        let is_standard = function.origin == CodeOrigin::System
            && !function.library.is_empty()
            && (function.is_inlined || is_standard_name(function.name));
        Frame(Name::new(function.name), link, inclusive_share, function.is_inlined, is_standard)
    }
}

/// An input node. The root has index 0.
pub struct TreeNode<const N: usize> {
    /// Less than the node's own index, except for the root.
    pub parent: usize,
    pub function: usize,
    /// The inclusive cost by cause, or by side of a diff.
    pub components: [f64; N],
    pub is_significant: bool,
}

impl<const N: usize> TreeNode<N> {
    fn total(&self) -> f64 {
        self.components.iter().sum()
    }
}

#[derive(Serialize)]
pub struct Tree {
    frames: Vec<Frame>,
    /// In preorder: depth, frame index, significance, and the node's own cost as pairs of component index and share.
    nodes: Vec<Vec<u64>>,
    note: Option<&'static str>,
}

impl Tree {
    /// Encodes the largest of `nodes` in about `max_bytes`, with shares of the root's total.
    pub fn new<const N: usize>(nodes: &[TreeNode<N>], build_frame: impl Fn(usize) -> Frame, max_bytes: usize) -> Tree {
        let frames = ["all", "[smaller calls]"].map(|name| Frame(Name::new(name), None, 0, false, false));
        let mut tree = Tree { frames: frames.into(), nodes: Vec::new(), note: None };
        // The sort is stable, so a parent precedes its children.
        let mut order: Vec<usize> = (1..nodes.len()).collect();
        order.sort_by_cached_key(|&index| Reverse(nodes[index].total().to_bits()));
        let (mut frame_indexes, mut used_bytes) = (FxHashMap::default(), 0);
        let mut kept_children = vec![Vec::new(); nodes.len()];
        let mut own_costs: Vec<[f64; N]> = nodes.iter().map(|node| node.components).collect();
        let mut omitted_costs: FxHashMap<usize, [f64; N]> = FxHashMap::default();
        for index in order {
            let TreeNode { parent, function, components, .. } = nodes[index];
            add_components(&mut own_costs[parent], components, -1.0);
            if used_bytes > max_bytes {
                add_components(omitted_costs.entry(parent).or_insert([0.0; N]), components, 1.0);
                tree.note = Some("The smallest calls are merged, to keep the page under 5 MB.");
                continue;
            }
            kept_children[parent].push(index);
            used_bytes += BYTES_PER_NODE;
            frame_indexes.entry(function).or_insert_with(|| {
                let frame = build_frame(function);
                used_bytes += measure_json(&frame);
                tree.frames.push(frame);
                tree.frames.len() - 1
            });
        }

        let mut rounder = ShareRounder { total: nodes[0].total(), sums: [0.0; N] };
        let mut pending = vec![(0, 0)];
        while let Some((index, depth)) = pending.pop() {
            let frame = if index == 0 { ROOT_FRAME } else { frame_indexes[&nodes[index].function] };
            tree.push_node([depth, frame, nodes[index].is_significant.into()], rounder.round_costs(own_costs[index]));
            if let Some(&costs) = omitted_costs.get(&index) {
                tree.push_node([depth + 1, OMITTED_FRAME, 0], rounder.round_costs(costs));
            }
            pending.extend(kept_children[index].iter().rev().map(|&child| (child, depth + 1)));
        }
        tree
    }

    fn push_node<const N: usize>(&mut self, header: [usize; 3], shares: [Share; N]) {
        let pairs = (0..).zip(shares).filter(|&(_, share)| share > 0).flat_map(|(component, share)| [component, share]);
        self.nodes.push(header.into_iter().map(|value| value as u64).chain(pairs).collect());
    }
}

/// Rounds running sums, so that the error of a subtree's total does not grow with its number of nodes.
struct ShareRounder<const N: usize> {
    total: f64,
    sums: [f64; N],
}

impl<const N: usize> ShareRounder<N> {
    fn round_costs(&mut self, costs: [f64; N]) -> [Share; N] {
        let previous_sums = self.sums;
        add_components(&mut self.sums, costs, 1.0);
        let round_sum = |sum: f64| to_share(sum.round() / self.total);
        array::from_fn(|index| round_sum(self.sums[index]).saturating_sub(round_sum(previous_sums[index])))
    }
}

fn add_components<const N: usize>(sums: &mut [f64; N], components: [f64; N], factor: f64) {
    sums.iter_mut().zip(components).for_each(|(sum, component)| *sum += factor * component);
}
