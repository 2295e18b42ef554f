//! Cost by source line. The cost of library code counts for the user's nearest line.

use std::cmp::Reverse;
use std::ptr;

use rustc_hash::FxHashMap;

use super::rank_causes;
use super::stacks::{StackProfile, UserCosts};
use crate::attribution::{Cause, CauseCounts, Row};
use crate::isa::Instruction;
use crate::recording::CodeOrigin;
use crate::recording::{Frame, Library};

pub struct SourceLine<'p> {
    pub function: &'p str,
    pub file: &'p str,
    pub line: u32,
    pub total: u64,
    pub causes: CauseCounts,
    /// For each cause, the row with the largest count under one stack.
    top_rows: [Option<(u64, &'p Row<'p>)>; Cause::COUNT],
}

impl<'p> SourceLine<'p> {
    /// The largest row among those of the line's dominant cause.
    pub fn top_row(&self) -> Option<&'p Row<'p>> {
        self.top_rows[*rank_causes(&self.causes).first()? as usize].map(|(_, row)| row)
    }
}

/// The innermost frame of `instruction` in the user's code, or else in a dependency, or else its innermost frame.
pub fn find_user_frame<'l>(library: &'l Library, instruction: &Instruction) -> Option<&'l Frame> {
    let frames = library.iter_frames(instruction).filter(|frame| frame.line > 0 && !frame.file.is_empty());
    frames.min_by_key(|frame| CodeOrigin::from_source_path(&frame.file))
}

/// The source lines of `stacks`, by descending count.
pub fn aggregate_lines<'p>(stacks: &StackProfile<'p>) -> Vec<SourceLine<'p>> {
    let mut lines: FxHashMap<(&str, u32), SourceLine> = FxHashMap::default();
    for user_costs @ UserCosts { costs, leaf, frame, .. } in stacks.group_by_user_frame() {
        let Some((file, line)) = frame.location else { continue };
        let entry = lines.entry((file, line)).or_insert_with(|| SourceLine {
            function: stacks.frames.get_function(frame.function).name,
            file,
            line,
            total: 0,
            causes: CauseCounts::default(),
            top_rows: [None; Cause::COUNT],
        });
        let (sum, max_count) = (user_costs.sum_counts(), costs.iter().map(|cost| cost.count).max().unwrap_or(0));
        entry.total = entry.total.saturating_add(sum);
        entry.causes.add_count(leaf.cause(), sum);
        if let Some(row) = leaf.row
            && entry.top_rows[row.cause() as usize].is_none_or(|(count, _)| max_count > count)
        {
            entry.top_rows[row.cause() as usize] = Some((max_count, row));
        }
    }
    let mut lines: Vec<SourceLine> = lines.into_values().collect();
    lines.sort_by_key(|line| (Reverse(line.total), line.file, line.line));
    lines
}

/// For each of `rows`, the user's source line with the largest part of its cost.
pub fn locate_rows<'p>(stacks: &StackProfile<'p>, rows: &[&Row]) -> Vec<Option<(&'p str, u32)>> {
    let get_key = |row: &Row| ptr::from_ref(row.instruction);
    let mut line_counts: FxHashMap<_, FxHashMap<(&str, u32), u64>> =
        rows.iter().map(|row| (get_key(row), FxHashMap::default())).collect();
    for user_costs @ UserCosts { leaf, frame, .. } in stacks.group_by_user_frame() {
        if let Some(location) = frame.location
            && let Some(counts) = leaf.row.and_then(|row| line_counts.get_mut(&get_key(row)))
        {
            let count = counts.entry(location).or_default();
            *count = count.saturating_add(user_costs.sum_counts());
        }
    }
    let find_largest =
        |row: &&Row| line_counts[&get_key(row)].iter().map(|(&location, &count)| (count, location)).max();
    rows.iter().map(|row| find_largest(row).map(|(_, location)| location)).collect()
}
