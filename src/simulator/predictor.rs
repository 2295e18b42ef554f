//! A branch predictor comparable to a current core's, based on Seznec and Michaud's TAGE: the longest matching history
//! provides the prediction.

/// History lengths, in branches.
const HISTORY_LENGTHS: [usize; 6] = [2, 6, 14, 30, 64, 150];
const HISTORY_SIZE: usize = 256;
const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const MULTIPLIER_POWERS: [u64; HISTORY_LENGTHS.len()] = {
    let mut powers = [0; HISTORY_LENGTHS.len()];
    let mut table = 0;
    while table < powers.len() {
        powers[table] = HASH_MULTIPLIER.wrapping_pow(HISTORY_LENGTHS[table] as u32);
        table += 1;
    }
    powers
};

/// A predicted target, with a saturating confidence counter.
#[derive(Clone, Copy, Default)]
pub struct Prediction {
    target: u16,
    confidence: u8,
    is_valid: bool,
    /// Whether a base prediction has ever been wrong. Until then, its branch has no entry in the tables.
    has_failed: bool,
    /// The trace in which the entry was allocated.
    trace_id: u8,
}

impl Prediction {
    #[inline(always)]
    fn update_target(&mut self, target: u16) {
        if self.target == target || self.confidence == 0 {
            let confidence = if self.is_valid && self.target == target { (self.confidence + 1).min(3) } else { 0 };
            *self = Prediction { target, confidence, is_valid: true, ..*self };
        } else {
            self.confidence -= 1;
        }
    }
}

pub struct Predictor {
    tables: Vec<(u16, Prediction)>,
    /// No larger than the real core's. Traces cover a small fraction of the run, and larger tables would memorise
    /// histories that the hardware evicts long before they recur.
    table_bits: u32,
    /// A polynomial hash of the path after each recent branch. Two of them give the hash of the history between them.
    path_hashes: [u64; HISTORY_SIZE],
    branch_count: usize,
    /// Whether entries with zero confidence outperform the alternate prediction: positive on patterns, negative on
    /// noise.
    new_entry_bias: i8,
    trace_id: u8,
}

impl Predictor {
    /// `capacity` is the longest sequence of random outcomes that it must learn.
    pub fn new(capacity: u64) -> Predictor {
        let table_bits = (capacity / 2).clamp(1 << 10, 1 << 14).next_power_of_two().ilog2();
        let tables = vec![(0, Prediction::default()); HISTORY_LENGTHS.len() << table_bits];
        Predictor {
            tables,
            table_bits,
            path_hashes: [0; HISTORY_SIZE],
            branch_count: HISTORY_SIZE,
            new_entry_bias: 0,
            trace_id: 0,
        }
    }

    pub fn end_trace(&mut self) {
        self.trace_id = self.trace_id.wrapping_add(1);
    }

    /// Records that `branch` went to `target`, and returns whether it was mispredicted. `base_prediction` is the
    /// branch's prediction without history. A branch's first execution counts as predicted: the hardware has had the
    /// whole run to train.
    #[inline(always)]
    pub fn predict_and_update(&mut self, branch: u32, base_prediction: &mut Prediction, target: u32) -> bool {
        let path_hash = self.path_hashes[self.branch_count % HISTORY_SIZE];
        let outcome = (u64::from(branch) << 32 | u64::from(target)).wrapping_mul(HASH_MULTIPLIER).rotate_left(29);
        let target = target as u16;
        base_prediction.has_failed |= base_prediction.is_valid && base_prediction.target != target;
        let mispredicted = base_prediction.has_failed && self.predict_with_history(branch, *base_prediction, target);
        base_prediction.update_target(target);
        self.branch_count += 1;
        self.path_hashes[self.branch_count % HISTORY_SIZE] =
            path_hash.wrapping_mul(HASH_MULTIPLIER).wrapping_add(outcome);
        mispredicted
    }

    fn predict_with_history(&mut self, branch: u32, base_prediction: Prediction, target: u16) -> bool {
        let path_hash = |age: usize| self.path_hashes[(self.branch_count - age) % HISTORY_SIZE];
        let keys: [(usize, u16); HISTORY_LENGTHS.len()] = std::array::from_fn(|table| {
            let history_hash =
                path_hash(0).wrapping_sub(path_hash(HISTORY_LENGTHS[table]).wrapping_mul(MULTIPLIER_POWERS[table]));
            let hash = (history_hash ^ u64::from(branch)).wrapping_mul(HASH_MULTIPLIER);
            (table << self.table_bits | (hash >> (64 - self.table_bits)) as usize, (hash >> 24) as u16 | 1)
        });
        // Bit N + 1 stands for table N, and bit 0 for the base prediction, so that no branch depends on a tag.
        let (mut candidates, mut matches, mut confident_matches) =
            ([base_prediction; HISTORY_LENGTHS.len() + 1], 1u32, 1u32);
        for (table, &(index, tag)) in keys.iter().enumerate() {
            let (entry_tag, entry) = self.tables[index];
            candidates[table + 1] = entry;
            matches |= u32::from(entry_tag == tag) << (table + 1);
            confident_matches |= u32::from((entry_tag == tag) & (entry.confidence > 0)) << (table + 1);
        }
        let longest = (matches.ilog2() as usize).checked_sub(1);
        let [provider, confident] = [matches, confident_matches].map(|bits| candidates[bits.ilog2() as usize]);
        // A match with a history that occurred once in an earlier trace is treated as a coincidence.
        let prediction =
            if self.new_entry_bias >= 0 && provider.trace_id == self.trace_id { provider } else { confident };
        if provider.target != confident.target {
            self.new_entry_bias = (self.new_entry_bias + i8::from(provider.target == target)
                - i8::from(confident.target == target))
            .clamp(-8, 7);
        }
        if let Some(table) = longest {
            self.tables[keys[table].0].1.update_target(target);
        }
        if provider.target != target {
            // Allocates in two longer tables at once, since traces provide far less training than the hardware gets.
            for &(index, tag) in keys[longest.map_or(0, |table| table + 1)..].iter().take(2) {
                self.tables[index] =
                    (tag, Prediction { target, is_valid: true, trace_id: self.trace_id, ..Prediction::default() });
            }
        }
        prediction.target != target
    }
}
