//! A graph's edges as a sparse matrix. Most edges lead to the next node, so those form a dense diagonal, whose products
//! compile to vector instructions.

/// An edge outside the diagonal.
pub struct Jump {
    pub from: u32,
    pub to: u32,
    pub probability: f32,
}

#[derive(Default)]
pub struct Transitions {
    /// Element `i` is the probability of the edge from node `i - 1` to node `i`. It has one element more than the graph
    /// has nodes, and both ends are 0.
    pub diagonal: Vec<f32>,
    /// Sorted by `from`.
    pub jumps: Vec<Jump>,
}

impl Transitions {
    /// `edges` must be sorted by `from`.
    pub fn new(node_count: usize, edges: impl Iterator<Item = Jump>) -> Transitions {
        let mut transitions = Transitions { diagonal: vec![0.0; node_count + 1], jumps: Vec::new() };
        let (mut in_degrees, mut out_degrees) = (vec![0u32; node_count], vec![0u32; node_count]);
        for edge in edges {
            let (from, to) = (edge.from as usize, edge.to as usize);
            // The diagonal is summed first. Only the first two terms of a sum can swap without changing its rounding.
            if to == from + 1 && transitions.diagonal[to] == 0.0 && in_degrees[to].max(out_degrees[from]) < 2 {
                transitions.diagonal[to] = edge.probability;
            } else {
                transitions.jumps.push(edge);
            }
            in_degrees[to] += 1;
            out_degrees[from] += 1;
        }
        transitions
    }
}
