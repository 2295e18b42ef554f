//! Decides whether memory that is read after a sample can describe that sample.

/// The weight of one read in the moving average of changes.
const READ_WEIGHT: f32 = 0.08;
/// If a larger share of the reads find a change, the memory may also have changed between two equal reads.
const MAX_CHANGE_RATE: f32 = 0.14;

#[derive(Clone, Copy, Default)]
pub struct ChangeGuard {
    last_read_ns: u64,
    last_change_ns: u64,
    change_rate: f32,
}

impl ChangeGuard {
    /// Records whether the read at `read_ns` differed from the previous one. Returns false if that read was already
    /// recorded.
    pub fn record_read(&mut self, read_ns: u64, has_changed: bool) -> bool {
        let is_new = std::mem::replace(&mut self.last_read_ns, read_ns) != read_ns || has_changed;
        if is_new {
            self.change_rate += READ_WEIGHT * (f32::from(has_changed) - self.change_rate);
            self.last_change_ns = if has_changed { read_ns } else { self.last_change_ns };
        }
        is_new
    }

    pub fn has_changed(self) -> bool {
        self.last_change_ns > 0
    }

    /// Whether a sample at `time_ns` may have seen other contents than the latest read.
    pub fn is_uncertain(self, time_ns: u64) -> bool {
        time_ns < self.last_change_ns || self.change_rate > MAX_CHANGE_RATE
    }
}
