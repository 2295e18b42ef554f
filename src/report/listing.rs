//! A function in address order, with its source lines and jumps, and with its cold ranges folded.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{SelectedFunction, compute_ratio, find_user_frame, sum_saturating};
use crate::attribution::Row;
use crate::isa::{ControlFlow, Instruction};
use crate::recording::{Frame, Library};

/// The minimum share of its function for an instruction to be hot.
const MIN_HOT_SHARE: f64 = 0.005;
const MAX_HOT_INSTRUCTIONS: usize = 3;
/// The instructions shown on each side of a hot one.
const CONTEXT_INSTRUCTIONS: usize = 3;
/// A loop of up to this many instructions is shown in full if part of it is hot.
const MAX_LOOP_LENGTH: usize = 48;
/// A fold occupies a line itself, so it must hide at least this many instructions.
const MIN_FOLD_LENGTH: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ListingDetail {
    /// Only the `MAX_HOT_INSTRUCTIONS` hottest instructions.
    Hot,
    /// The hot instructions, their neighbours and their loops.
    Context,
    Full,
}

pub enum ListingItem<'p> {
    /// The source line of the instructions that follow.
    Source(&'p Frame),
    /// An instruction with both user and kernel time has an item for each.
    Code(&'p Instruction, Option<&'p Row<'p>>),
    /// The count of a whole source line, which is none of its instructions'.
    LineCount(&'p Frame, u64),
    /// Omitted instructions and their cost. `instructions` is 0 for a gap in the recorded code.
    Fold { instructions: usize, count: u64 },
}

pub struct Listing<'p> {
    pub items: Vec<ListingItem<'p>>,
    /// The jumps that start and end among the items, as their indices.
    pub(super) jumps: Vec<(usize, usize)>,
}

impl<'p> Listing<'p> {
    pub fn from_function(function: &'p SelectedFunction<'p>, detail: ListingDetail) -> Listing<'p> {
        let code = function.profile.function.map_or(&[][..], |function| &function.instructions);
        let mut groups = function.rows.chunk_by(|a, b| a.instruction.address == b.instruction.address).peekable();
        let rows: Vec<&[Row]> = code
            .iter()
            .map(|instruction| groups.next_if(|rows| rows[0].instruction.address == instruction.address).unwrap_or(&[]))
            .collect();
        let mut counts: Vec<u64> = rows.iter().map(|rows| sum_saturating(rows.iter().map(|row| row.count))).collect();
        let (line_counts, unlisted_line_counts) = locate_line_counts(function, code);
        line_counts.iter().for_each(|(&index, &(_, count))| counts[index] = counts[index].saturating_add(count));
        let target = |index| find_jump_target(function.profile.library, code, index);
        let visible = select_visible_instructions(&counts, detail, target);

        let (mut items, mut item_indexes) = (Vec::new(), vec![None; code.len()]);
        let (mut index, mut line) = (0, None);
        while index < code.len() {
            let hidden_count = visible[index..].iter().take_while(|visible| !**visible).count();
            if hidden_count > 0 {
                items.push(ListingItem::Fold {
                    instructions: hidden_count,
                    count: sum_saturating(counts[index..][..hidden_count].iter().copied()),
                });
                (index, line) = (index + hidden_count, None);
                continue;
            }
            if index > 0
                && item_indexes[index - 1].is_some()
                && code[index - 1].has_gap_before(&code[index], function.profile.library.isa)
            {
                items.push(ListingItem::Fold { instructions: 0, count: 0 });
            }
            if let Some(frame) = find_user_frame(function.profile.library, &code[index])
                && line.replace((&frame.file, frame.line)) != line
            {
                items.push(ListingItem::Source(frame));
            }
            items.extend(line_counts.get(&index).map(|&(frame, count)| ListingItem::LineCount(frame, count)));
            item_indexes[index] = Some(items.len());
            items.push(ListingItem::Code(&code[index], rows[index].first()));
            items.extend(rows[index].iter().skip(1).map(|row| ListingItem::Code(&code[index], Some(row))));
            index += 1;
        }
        for (frame, count) in unlisted_line_counts {
            items.extend([ListingItem::Source(frame), ListingItem::LineCount(frame, count)]);
        }
        let jumps =
            (0..code.len()).filter_map(|index| Some((item_indexes[index]?, item_indexes[target(index)?]?))).collect();
        Listing { items, jumps }
    }
}

/// The index in `code` of the instruction to which the one at `index` jumps.
pub(super) fn find_jump_target(library: &Library, code: &[Instruction], index: usize) -> Option<usize> {
    let (isa, instruction) = (library.isa?, &code[index]);
    let span = isa.decode_span(&instruction.bytes, instruction.address);
    match span.map_or_else(|| isa.decode(instruction).control_flow, |span| span.control_flow) {
        ControlFlow::Branch(to) | ControlFlow::Jump(to) => {
            code.binary_search_by_key(&to, |instruction| instruction.address).ok()
        }
        _ => None,
    }
}

type LineCount<'p> = (&'p Frame, u64);

/// The line counts of `function` by the index of the line's first instruction in `code`, and those of the lines that have
/// no instruction, in source order.
fn locate_line_counts<'p>(
    function: &SelectedFunction<'p>,
    code: &[Instruction],
) -> (FxHashMap<usize, LineCount<'p>>, Vec<LineCount<'p>>) {
    let line_counts = function.get_line_counts().iter();
    let mut unlisted: BTreeMap<_, _> = line_counts.map(|&entry| ((&*entry.0.file, entry.0.line), entry)).collect();
    let searched_code = if unlisted.is_empty() { &[] } else { code };
    let take_line_count = |(index, instruction)| {
        let frame = function.profile.library.iter_frames(instruction).last()?;
        Some((index, unlisted.remove(&(&*frame.file, frame.line))?))
    };
    (searched_code.iter().enumerate().filter_map(take_line_count).collect(), unlisted.into_values().collect())
}

/// Whether each instruction of a function is visible, given its `counts`. `target` maps an instruction's index to that
/// of its jump target.
pub fn select_visible_instructions(
    counts: &[u64],
    detail: ListingDetail,
    target: impl Fn(usize) -> Option<usize>,
) -> Vec<bool> {
    let mut visible = vec![detail == ListingDetail::Full; counts.len()];
    let mut hot_indexes: Vec<usize> = find_hot_indexes(counts).collect();
    if detail == ListingDetail::Hot {
        hot_indexes.sort_by_key(|&index| std::cmp::Reverse(counts[index]));
        hot_indexes.truncate(MAX_HOT_INSTRUCTIONS);
    }
    let context_count = if detail == ListingDetail::Hot { 0 } else { CONTEXT_INSTRUCTIONS };
    for &index in &hot_indexes {
        visible[index.saturating_sub(context_count)..counts.len().min(index + context_count + 1)].fill(true);
    }
    if detail == ListingDetail::Context {
        mark_loops_visible(&mut visible, &hot_indexes, target);
        let short_runs = visible.chunk_by_mut(|a, b| a == b).filter(|run| run.len() < MIN_FOLD_LENGTH);
        short_runs.for_each(|run| run.fill(true));
    }
    visible
}

/// The indexes of the hot `counts`. In a flat profile, those above half of the maximum.
fn find_hot_indexes(counts: &[u64]) -> impl Iterator<Item = usize> {
    let (total, max_count) = (sum_saturating(counts.iter().copied()), counts.iter().copied().max().unwrap_or(0));
    (0..counts.len())
        .filter(move |&index| compute_ratio(counts[index], total) >= MIN_HOT_SHARE || counts[index] > max_count / 2)
}

fn mark_loops_visible(visible: &mut [bool], hot_indexes: &[usize], target: impl Fn(usize) -> Option<usize>) {
    let mut search_end = 0;
    for &index in hot_indexes {
        let ends = search_end.max(index)..visible.len().min(index + MAX_LOOP_LENGTH);
        search_end = ends.end;
        for end in ends {
            let last_hot = hot_indexes[hot_indexes.partition_point(|&other| other <= end) - 1];
            if let Some(start) = target(end).filter(|&start| start <= last_hot && end - start < MAX_LOOP_LENGTH) {
                visible[start..=end].fill(true);
            }
        }
    }
}
