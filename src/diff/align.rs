//! An exact, bit-parallel longest common subsequence (LCS), with 64 cells per machine word.
//!
//! `L[i][j]` is the LCS length of `a[..i]` and `b[..j]`. A row of `L` is a bit vector whose bit `j` is clear if
//! `L[i][j + 1] > L[i][j]`, and one addition gives the next row (Crochemore, Iliopoulos, Pinzon and Reid, 2001). The
//! table method and Hirschberg's method both take the leftmost optimal path, so their results are identical.

const STRIP_WORDS: usize = 8;
/// The number of columns processed per pass, which bounds the match masks regardless of the alphabet size.
const STRIP_COLUMNS: usize = 64 * STRIP_WORDS;
/// The maximum table size at a leaf of Hirschberg's recursion. It is small because each thread holds one table.
const LEAF_CELLS: u64 = 1 << 20;

type StripBits = [u64; STRIP_WORDS];

/// Returns the index pairs of an LCS of `a` and `b`, in order. Symbols must be small integers. Up to `max_cells` cells,
/// it stores a table of one bit per cell; above that, memory use is linear.
pub fn find_common_subsequence(a: &[u32], b: &[u32], max_cells: u64) -> Vec<[u32; 2]> {
    let prefix_length = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let suffix_length =
        a[prefix_length..].iter().rev().zip(b[prefix_length..].iter().rev()).take_while(|(a, b)| a == b).count();
    let ends = [a.len() - suffix_length, b.len() - suffix_length];
    let middle =
        Subproblem { a: &a[prefix_length..ends[0]], b: &b[prefix_length..ends[1]], origin: [prefix_length; 2] };
    let mut pairs = middle.solve(max_cells);
    close_gaps(a, b, &mut pairs, ends.map(|end| end as u32));
    let diagonal = |from: [usize; 2], length| (0..length).map(move |step| from.map(|index| (index + step) as u32));
    diagonal([0, 0], prefix_length).chain(pairs).chain(diagonal(ends, suffix_length)).collect()
}

/// The leftmost path matches a symbol with its first occurrence, however far from the adjacent pairs. This moves each
/// pair next to its successor if the symbols there are equal, so that insertions stay contiguous.
fn close_gaps(a: &[u32], b: &[u32], pairs: &mut [[u32; 2]], mut next: [u32; 2]) {
    for pair in pairs.iter_mut().rev() {
        let adjacent = next.map(|index| index - 1);
        if a[adjacent[0] as usize] == b[adjacent[1] as usize] {
            *pair = adjacent;
        }
        next = *pair;
    }
}

#[derive(Clone, Copy)]
struct Subproblem<'s> {
    a: &'s [u32],
    b: &'s [u32],
    origin: [usize; 2],
}

impl Subproblem<'_> {
    fn solve(self, max_cells: u64) -> Vec<[u32; 2]> {
        if self.a.len() <= 1 || self.a.len() as u64 * self.b.len() as u64 <= max_cells {
            return self.solve_with_table();
        }
        let (upper, lower) = self.split();
        let max_cells = max_cells.min(LEAF_CELLS);
        let (mut pairs, lower_pairs) = rayon::join(|| upper.solve(max_cells), || lower.solve(max_cells));
        pairs.extend(lower_pairs);
        pairs
    }

    /// Hirschberg's step: halves `a`, and splits `b` where the leftmost optimal path crosses the middle row.
    fn split(self) -> (Self, Self) {
        let (upper, lower) = self.a.split_at(self.a.len() / 2);
        let reversed = |symbols: &[u32]| symbols.iter().rev().copied().collect::<Vec<_>>();
        let (forward, backward) = rayon::join(
            || compute_last_row(upper, self.b, |_| ()),
            || compute_last_row(&reversed(lower), &reversed(self.b), |_| ()),
        );
        let increment_at =
            |row: &[StripBits], column: usize| i64::from(is_increment(&row[column / STRIP_COLUMNS], column));
        let (mut length, mut max_length, mut split_column) = (0, 0, 0);
        for column in 0..self.b.len() {
            length += increment_at(&forward, column) - increment_at(&backward, self.b.len() - 1 - column);
            if length > max_length {
                (max_length, split_column) = (length, column + 1);
            }
        }
        let origin = [self.origin[0] + upper.len(), self.origin[1] + split_column];
        (
            Subproblem { a: upper, b: &self.b[..split_column], ..self },
            Subproblem { a: lower, b: &self.b[split_column..], origin },
        )
    }

    fn solve_with_table(self) -> Vec<[u32; 2]> {
        let mut table = Vec::with_capacity(self.a.len() * self.b.len().div_ceil(STRIP_COLUMNS));
        compute_last_row(self.a, self.b, |bits| table.push(*bits));
        let mut pairs = Vec::new();
        let (mut i, mut j) = (self.a.len(), self.b.len());
        while i > 0 && j > 0 {
            if !is_increment(&table[(j - 1) / STRIP_COLUMNS * self.a.len() + i - 1], j - 1) {
                j -= 1;
                continue;
            }
            i -= 1;
            if self.a[i] == self.b[j - 1] {
                j -= 1;
                pairs.push([(self.origin[0] + i) as u32, (self.origin[1] + j) as u32]);
            }
        }
        pairs.reverse();
        pairs
    }
}

fn is_increment(strip: &StripBits, column: usize) -> bool {
    strip[column % STRIP_COLUMNS / 64] >> (column % 64) & 1 == 0
}

/// Returns the last row of `L`. Calls `visit` for every row of the first strip, then of the second, and so on.
fn compute_last_row(rows: &[u32], columns: &[u32], mut visit: impl FnMut(&StripBits)) -> Vec<StripBits> {
    // Slot 0 is the empty mask, for the symbols that the strip lacks.
    let mut slots = vec![0u16; rows.iter().chain(columns).max().map_or(0, |&symbol| symbol as usize + 1)];
    let mut masks: Vec<StripBits> = vec![[0; STRIP_WORDS]];
    let mut carries = vec![false; rows.len()];
    let sweep_strip = |strip: &[u32]| {
        for (column, &symbol) in strip.iter().enumerate() {
            let slot = &mut slots[symbol as usize];
            if *slot == 0 {
                *slot = masks.len() as u16;
                masks.push([0; STRIP_WORDS]);
            }
            masks[usize::from(*slot)][column / 64] |= 1 << (column % 64);
        }
        let mut bits = [u64::MAX; STRIP_WORDS];
        for (&symbol, carry) in rows.iter().zip(&mut carries) {
            *carry = advance_row(&mut bits, &masks[usize::from(slots[symbol as usize])], *carry);
            visit(&bits);
        }
        strip.iter().for_each(|&symbol| slots[symbol as usize] = 0);
        masks.truncate(1);
        bits
    };
    columns.chunks(STRIP_COLUMNS).map(sweep_strip).collect()
}

#[inline(always)]
fn advance_row(bits: &mut StripBits, mask: &StripBits, mut carry: bool) -> bool {
    for (word, matches) in bits.iter_mut().zip(mask) {
        let matched = *word & matches;
        let sum;
        (sum, carry) = word.carrying_add(matched, carry);
        *word = sum | (*word ^ matched);
    }
    carry
}
