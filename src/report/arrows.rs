//! Lays a listing's jumps out in lanes.

use std::collections::BTreeMap;

use super::Listing;

/// The maximum number of parallel arrows.
const MAX_LANES: usize = 5;

// The sides of a cell that a line touches.
const UP: u8 = 1;
const DOWN: u8 = 2;
const RIGHT: u8 = 4;
const LEFT: u8 = 8;

/// For each item, the arrows that pass it, as a fixed-width string of box-drawing characters. Short jumps get the inner
/// lanes, and jumps without a free lane are omitted.
pub fn draw_arrows(listing: &Listing) -> Vec<String> {
    let mut jumps = listing.jumps.clone();
    jumps.sort_by_key(|&(from, to)| from.abs_diff(to));
    // Each item's cells, innermost first, and its arrowhead.
    let mut grid = vec![([0u8; MAX_LANES], ' '); listing.items.len()];
    let mut occupied: [BTreeMap<usize, usize>; MAX_LANES] = Default::default();
    for (from, to) in jumps.into_iter().filter(|(from, to)| from != to) {
        let (top, bottom) = (from.min(to), from.max(to));
        let is_free = |lane: &usize| occupied[*lane].range(..=bottom).next_back().is_none_or(|(_, &end)| end < top);
        let Some(lane) = (0..MAX_LANES).find(is_free) else { continue };
        occupied[lane].insert(top, bottom);
        grid[top..bottom].iter_mut().for_each(|(cells, _)| cells[lane] |= DOWN);
        grid[top + 1..=bottom].iter_mut().for_each(|(cells, _)| cells[lane] |= UP);
        for (end, arrowhead) in [(from, '─'), (to, '▸')] {
            let (cells, current_arrowhead) = &mut grid[end];
            cells[lane] |= RIGHT;
            cells[..lane].iter_mut().for_each(|cell| *cell |= LEFT | RIGHT);
            *current_arrowhead = arrowhead.max(*current_arrowhead);
        }
    }
    let lane_count = occupied.iter().filter(|lane| !lane.is_empty()).count();
    let glyphs = [' ', '│', '│', '│', '─', '└', '┌', '├', '─', '┘', '┐', '┤', '─', '┴', '┬', '┼'];
    let draw_row = |(cells, arrowhead): &([u8; MAX_LANES], char)| {
        cells[..lane_count]
            .iter()
            .rev()
            .map(|&cell| glyphs[usize::from(cell)])
            .chain((lane_count > 0).then_some(*arrowhead))
            .collect()
    };
    grid.iter().map(draw_row).collect()
}
