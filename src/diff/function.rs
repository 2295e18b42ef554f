//! The instruction-level diff of one function between two builds.

use super::align::find_common_subsequence;
use super::noise::NoiseModel;
use super::pairing::Pair;
use super::shape::{ShapeInterner, list_instructions};
use crate::attribution::{Cause, Row};
use crate::isa::Instruction;
use crate::recording::{CodeAddress, EventRole, Library, Recording, find_counts};
use crate::report::SelectedFunction;

/// Each array is `[A, B]`, and each cost is the mean per run.
pub struct FunctionDiff<'p> {
    /// `None` on the side where it has no samples.
    pub sides: Pair<'p>,
    pub costs: [f64; 2],
    /// Whether the costs differ by more than noise.
    pub is_significant: bool,
    /// The indices of the instructions that both sides have.
    matched_indices: Vec<[u32; 2]>,
    noise: NoiseModel,
    /// False for unchanged code with an unchanged cost, whose rows differ only because attribution does.
    can_rows_change: bool,
}

/// An instruction of one build or both. If both `instructions` are `None`, it is the function's unattributed cost.
#[derive(Clone, Copy)]
pub struct RowDiff<'p> {
    pub instructions: [Option<&'p Instruction>; 2],
    /// `None` if no cost is attributed to the instruction.
    pub rows: [Option<&'p Row<'p>>; 2],
    pub costs: [f64; 2],
    /// Whether the costs differ by more than noise.
    pub is_significant: bool,
}

impl<'p> FunctionDiff<'p> {
    pub(super) fn new(
        sides: Pair<'p>,
        recordings: [&Recording; 2],
        noise: NoiseModel,
        max_cells: u64,
    ) -> FunctionDiff<'p> {
        let matched_indices = match sides {
            [Some(a), Some(b)] => align_functions([a, b], max_cells),
            _ => Vec::new(),
        };
        let is_same_code = match sides {
            [Some(a), Some(b)] => {
                let [build_a, build_b] = [a, b].map(|function| function.profile.library.build_id.as_ref());
                (build_a.is_some() && build_a == build_b && a.name() == b.name())
                    || [a, b].iter().all(|function| list_instructions(function).len() == matched_indices.len())
            }
            _ => false,
        };
        let total_noise = if is_same_code { noise.for_same_code() } else { noise };
        let (costs, is_significant) =
            total_noise.compare_counts(sides.map(|side| side.map_or(0, |function| function.total)));
        let mut diff = FunctionDiff { sides, costs, is_significant, matched_indices, noise, can_rows_change: true };
        let has_moved = |row: RowDiff| {
            let find_raw_count = |side: usize| {
                Some(get_raw_count(recordings[side], sides[side]?.profile.library, row.instructions[side]?.address))
            };
            noise.for_raw_samples().compare_counts([0, 1].map(|side| find_raw_count(side).unwrap_or(0))).1
        };
        diff.can_rows_change = !is_same_code || is_significant || diff.rows().any(has_moved);
        diff
    }

    /// B's version of the function, or A's if B has none.
    pub fn latest(&self) -> &'p SelectedFunction<'p> {
        self.sides[1].or(self.sides[0]).expect("a pair has a function")
    }

    pub fn name(&self) -> &'p str {
        self.latest().name()
    }

    /// Returns all aligned rows in order, including cold instructions, then any unattributed cost. They sum to `costs`.
    pub fn rows(&self) -> impl Iterator<Item = RowDiff<'p>> {
        let code = self.sides.map(|side| side.map_or(&[][..], list_instructions));
        let attributed_rows = self.sides.map(|side| side.map_or(&[][..], |function| &function.rows));
        // An instruction that enters the kernel has a second row for that time.
        let group_rows = |rows: &'p [Row<'p>]| rows.chunk_by(|a, b| std::ptr::eq(a.instruction, b.instruction));
        let mut remaining_groups = attributed_rows.map(|rows| group_rows(rows).peekable());
        let aligned = iterate_alignment(&self.matched_indices, code.map(<[_]>::len)).map(move |step| {
            let instructions = [0, 1].map(|side| step[side].map(|index| &code[side][index]));
            let groups = [0, 1].map(|side| {
                let is_next =
                    |group: &&[Row]| instructions[side].is_some_and(|next| std::ptr::eq(group[0].instruction, next));
                remaining_groups[side].next_if(is_next).unwrap_or_default()
            });
            let largest_rows = groups.map(|group| group.iter().max_by_key(|row| row.count));
            self.build_row(instructions, largest_rows, groups.map(|group| group.iter().map(|row| row.count).sum()))
        });
        let unattributed = self.sides.map(|side| side.map_or(0, compute_unattributed_cost));
        aligned.chain((unattributed != [0; 2]).then(|| self.build_row([None; 2], [None; 2], unattributed)))
    }

    fn build_row(
        &self,
        instructions: [Option<&'p Instruction>; 2],
        rows: [Option<&'p Row<'p>>; 2],
        counts: [u64; 2],
    ) -> RowDiff<'p> {
        let (costs, changed) = self.noise.compare_counts(counts);
        RowDiff { instructions, rows, costs, is_significant: changed && self.can_rows_change }
    }
}

impl<'p> RowDiff<'p> {
    pub fn causes(&self) -> [Option<Cause>; 2] {
        self.rows.map(|row| row.filter(|row| row.count > 0).map(|row| row.cause()))
    }

    /// The text of B's instruction, or of A's if B has none.
    pub fn text(&self) -> &'p str {
        self.instructions[1].or(self.instructions[0]).map_or("(no code)", |instruction| &instruction.text)
    }
}

/// Returns the part of `function.total` that is attributed to no instruction.
pub fn compute_unattributed_cost(function: &SelectedFunction) -> u64 {
    function.rows.iter().fold(function.total, |remainder, row| remainder.saturating_sub(row.count))
}

/// The main event's user-mode count at `address` in `library`, before attribution.
fn get_raw_count(recording: &Recording, library: &Library, address: u64) -> u64 {
    let index = recording.libraries.element_offset(library);
    let counts =
        index.and_then(|index| find_counts(&recording.samples, CodeAddress { library: index as u32, address }));
    counts.map_or(0, |counts| counts[EventRole::Main])
}

fn align_functions(sides: [&SelectedFunction; 2], max_cells: u64) -> Vec<[u32; 2]> {
    let [a, b] = sides.map(list_instructions);
    // Most functions of a large program are the same in both builds.
    if a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.text == b.text) {
        return (0..a.len() as u32).map(|index| [index; 2]).collect();
    }
    // The alignment breaks ties by side, so the sides take a fixed order, which makes the diff symmetric.
    if a.iter().map(|instruction| &instruction.text).gt(b.iter().map(|instruction| &instruction.text)) {
        return align_functions([sides[1], sides[0]], max_cells).into_iter().map(|[b, a]| [a, b]).collect();
    }
    let mut interner = ShapeInterner::default();
    let [a, b] = sides.map(|side| interner.intern_function(side));
    drop(interner);
    find_common_subsequence(&a, &b, max_cells)
}

/// Yields every index of both sides once, in order. Between two matches, A's unmatched indices precede B's.
fn iterate_alignment(matched_indices: &[[u32; 2]], lengths: [usize; 2]) -> impl Iterator<Item = [Option<usize>; 2]> {
    let (mut matched_indices, mut next) =
        (matched_indices.iter().map(|pair| pair.map(|index| index as usize)).peekable(), [0; 2]);
    std::iter::from_fn(move || {
        let next_match = matched_indices.peek().copied().unwrap_or(lengths);
        let advances = if next == next_match {
            matched_indices.next().map(|_| [true; 2])?
        } else {
            [next[0] < next_match[0], next[0] == next_match[0]]
        };
        Some([0, 1].map(|side| {
            next[side] += usize::from(advances[side]);
            advances[side].then(|| next[side] - 1)
        }))
    })
}
