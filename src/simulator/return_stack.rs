//! The return address stack: a ring in which deep calls overwrite the oldest entries.

use crate::cpu::CoreParameters;

const MAX_DEPTH: u64 = 1024;

pub struct ReturnStack {
    /// `None` for an entry from before the trace, which is assumed to be correct.
    entries: Vec<Option<u64>>,
    top: usize,
    /// The entries that no later call has overwritten.
    valid_count: usize,
    /// Whether the core predicts from an overwritten entry, which is right if the call sites repeat.
    uses_stale_entries: bool,
}

impl ReturnStack {
    pub fn new(parameters: &CoreParameters) -> ReturnStack {
        let (depth, penalties) = (parameters.return_stack_depth.clamp(1, MAX_DEPTH) as usize, &parameters.penalties);
        let uses_stale_entries = penalties.return_overflow < penalties.mispredict / 3.0;
        ReturnStack { entries: vec![None; depth], top: 0, valid_count: depth, uses_stale_entries }
    }

    pub fn push_call(&mut self, return_ip: u64) {
        self.top = (self.top + 1) % self.entries.len();
        self.entries[self.top] = Some(return_ip);
        self.valid_count = self.entries.len().min(self.valid_count + 1);
    }

    /// Records a return to `target_ip`, and returns whether it was mispredicted.
    pub fn pop_return(&mut self, target_ip: u64) -> bool {
        let (predicted_ip, is_stale) = (*self.entries[self.top].get_or_insert(target_ip), self.valid_count == 0);
        self.top = self.top.checked_sub(1).unwrap_or(self.entries.len() - 1);
        self.valid_count = self.valid_count.saturating_sub(1);
        predicted_ip != target_ip || is_stale && !self.uses_stale_entries
    }
}
