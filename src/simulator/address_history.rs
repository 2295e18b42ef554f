//! The access pattern and the working set of one instruction.

use smallvec::SmallVec;

use crate::recording::compute_gcd;

const MAX_REGIONS: usize = 4;
/// Addresses at least this far apart belong to different regions.
const REGION_GAP: u64 = 1 << 30;
/// Prefetchers follow any short stride, and longer constant strides within a page. In bytes.
const MAX_IRREGULAR_STRIDE: u64 = 192;
const MAX_CONSTANT_STRIDE: u64 = 2048;
/// With this many lines and no recapture, only the address ranges bound the working set.
const MIN_UNBOUNDED_LINES: u64 = 4;
const MIN_SPACING_ACCESSES: u32 = 4;
const MAX_STRIDE_VOTES: u8 = 32;

#[derive(Clone, Default)]
pub struct AddressHistory {
    /// The lowest and highest address in each of a few regions, such as the heap, the stack and a mapping.
    regions: SmallVec<[(u64, u64); 1]>,
    last_address: u64,
    last_stride: i64,
    /// The most frequent stride, by a majority vote.
    usual_stride: i64,
    stride_votes: u8,
    /// The greatest common divisor of the strides in the current trace.
    common_stride: u64,
    /// `common_stride` in the last trace that had `MIN_SPACING_ACCESSES`.
    spacing: u64,
    /// In the current trace.
    pub access_count: u32,
    /// The lines that it accessed as their first, second and third trace did.
    pub capture_counts: [u32; 3],
}

/// How an address relates to the previous ones.
pub struct AccessPattern {
    pub is_prefetchable: bool,
    pub is_strided: bool,
}

impl AddressHistory {
    pub fn finish_trace(&mut self) {
        if std::mem::take(&mut self.access_count) >= MIN_SPACING_ACCESSES {
            self.spacing = self.common_stride;
        }
    }

    #[inline(always)]
    pub fn record_address(&mut self, address: u64) -> AccessPattern {
        let stride = address.wrapping_sub(std::mem::replace(&mut self.last_address, address)) as i64;
        let is_constant = std::mem::replace(&mut self.last_stride, stride) == stride;
        self.access_count += 1;
        if self.access_count == 1 {
            self.common_stride = 0;
        } else if self.common_stride == 0 {
            self.common_stride = stride.unsigned_abs();
        } else if !is_constant && self.common_stride > MAX_IRREGULAR_STRIDE {
            self.common_stride = compute_gcd(self.common_stride, stride.unsigned_abs());
        }
        match self.stride_votes {
            votes if stride == self.usual_stride => self.stride_votes = (votes + 1).min(MAX_STRIDE_VOTES),
            0 => self.usual_stride = stride,
            _ => self.stride_votes -= 1,
        }
        self.extend_regions(address);
        let max_stride = if is_constant { MAX_CONSTANT_STRIDE } else { MAX_IRREGULAR_STRIDE };
        AccessPattern {
            is_prefetchable: stride.unsigned_abs() <= max_stride,
            is_strided: is_constant && stride == self.usual_stride && stride != 0,
        }
    }

    #[inline(always)]
    pub fn extend_regions(&mut self, address: u64) {
        let distance = |&(low, high): &(u64, u64)| low.saturating_sub(address) + address.saturating_sub(high);
        let has_capacity = self.regions.len() < MAX_REGIONS;
        match self.regions.iter_mut().find(|region| distance(region) < REGION_GAP) {
            Some(region) => *region = (region.0.min(address), region.1.max(address)),
            None if has_capacity => self.regions.push((address, address)),
            None => {}
        }
    }

    /// The magnitude of the usual stride if `is_strided`. Otherwise the spacing of the addresses, if they are more than
    /// a few lines apart, or else 0.
    pub fn get_stride(&self, is_strided: bool) -> u64 {
        match self.spacing {
            _ if is_strided => self.usual_stride.unsigned_abs(),
            0..=MAX_IRREGULAR_STRIDE => 0,
            spacing => spacing,
        }
    }

    /// The total size of the address ranges.
    pub fn sum_ranges(&self) -> u64 {
        self.regions.iter().fold(0, |sum, (low, high)| sum.saturating_add(high - low).saturating_add(8))
    }

    /// The number of distinct lines in the whole run, by the Chao1 capture-recapture estimator: the fewer lines recur
    /// in a second trace, the more are yet unseen.
    pub fn estimate_line_count(&self) -> u64 {
        let [first, second, third] = self.capture_counts.map(u64::from);
        let (singleton_count, doubleton_count) = (first.saturating_sub(second), second.saturating_sub(third));
        match doubleton_count {
            0 if singleton_count >= MIN_UNBOUNDED_LINES.max(second) => u64::MAX,
            _ => first.max(second).max(third) + singleton_count.pow(2) / (2 * doubleton_count.max(1)),
        }
    }

    /// The bytes of the lines that it accesses. Data that is scattered over a large heap is smaller than its ranges.
    pub fn estimate_footprint(&self, line_size: u64) -> u64 {
        let (range_bytes, line_bytes) = (self.sum_ranges(), self.estimate_line_count().saturating_mul(line_size));
        // The ranges are exact for dense data, and the estimate is noisy.
        if line_bytes > range_bytes / 2 { range_bytes } else { line_bytes.max(line_size).min(range_bytes) }
    }
}
