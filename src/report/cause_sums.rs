//! Saturating sums of counts by cause.

use crate::attribution::{Cause, CauseCounts};

impl CauseCounts {
    /// Adds `count` to `cause`. Cost without code has no cause.
    pub(super) fn add_count(&mut self, cause: Option<Cause>, count: u64) {
        cause.into_iter().for_each(|cause| self[cause] = self[cause].saturating_add(count));
    }

    pub(super) fn add_counts(&mut self, other: &CauseCounts) {
        Cause::ALL.into_iter().for_each(|cause| self.add_count(Some(cause), other[cause]));
    }
}
