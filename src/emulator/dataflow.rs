//! Sets of register locations, and how an instruction propagates unknown values between them.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not, Sub};

/// The separately tracked parts of a vector register, one bit each: bytes 0..4, 4..8, 8..16 and 16 upwards.
pub type LaneMask = u8;
pub const ALL_LANES: LaneMask = 0b1111;
pub const VECTOR_COUNT: usize = 32;
/// The bit of a `LocationSet`'s summary that stands for all vector registers.
pub const VECTOR_SUMMARY_BIT: u64 = 1 << 63;

/// A set of registers and register parts. Word 0 holds the general registers in bits 0..32, and flags and other scalar
/// registers above them, as the host module defines. Words 1 and 2 hold a `LaneMask` for each vector register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LocationSet([u64; 3]);

impl LocationSet {
    pub const EMPTY: Self = Self([0; 3]);
    pub const ALL_VECTORS: Self = Self([0, u64::MAX, u64::MAX]);

    pub const fn from_scalar_bits(bits: u64) -> Self {
        Self([bits, 0, 0])
    }

    pub fn from_lanes(register: usize, lanes: LaneMask) -> Self {
        let mut set = Self::EMPTY;
        set.0[1 + register / 16] = u64::from(lanes) << (4 * (register % 16));
        set
    }

    pub fn from_vector(register: usize) -> Self {
        Self::from_lanes(register, ALL_LANES)
    }

    pub fn get_lanes(self, register: usize) -> LaneMask {
        (self.0[1 + register / 16] >> (4 * (register % 16))) as u8 & ALL_LANES
    }

    /// The numbers of the vector registers that have a lane in the set.
    pub fn iter_vectors(self) -> impl Iterator<Item = usize> {
        (0..VECTOR_COUNT).filter(move |&register| self.get_lanes(register) != 0)
    }

    /// The scalar locations, and `VECTOR_SUMMARY_BIT` if there are others.
    pub fn summarize(self) -> u64 {
        self.0[0] | if self.0[1] | self.0[2] == 0 { 0 } else { VECTOR_SUMMARY_BIT }
    }

    /// Whether `summary` has a vector register, or a scalar location of this set.
    #[inline(always)]
    pub fn may_intersect(self, summary: u64) -> bool {
        (self.0[0] | VECTOR_SUMMARY_BIT) & summary != 0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0[0] | self.0[1] | self.0[2] == 0
    }

    #[inline]
    pub fn intersects(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// Inserts `locations` if `is_member`, and otherwise removes them.
    #[inline]
    pub fn assign(&mut self, locations: Self, is_member: bool) {
        *self = if is_member { *self | locations } else { *self - locations };
    }
}

impl BitOr for LocationSet {
    type Output = Self;
    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self([self.0[0] | other.0[0], self.0[1] | other.0[1], self.0[2] | other.0[2]])
    }
}

impl BitOrAssign for LocationSet {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl BitAnd for LocationSet {
    type Output = Self;
    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self([self.0[0] & other.0[0], self.0[1] & other.0[1], self.0[2] & other.0[2]])
    }
}

impl Not for LocationSet {
    type Output = Self;
    #[inline]
    fn not(self) -> Self {
        Self([!self.0[0], !self.0[1], !self.0[2]])
    }
}

impl Sub for LocationSet {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        self & !other
    }
}

impl FromIterator<LocationSet> for LocationSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::EMPTY, BitOr::bitor)
    }
}

/// Lanes of a vector register that each depend on the same lane of the source registers, as in a move or a bitwise
/// operation. Scalar code uses these on registers whose upper lanes are unknown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LaneTransfer {
    pub destination: u8,
    pub sources: [u8; 3],
    pub lanes: LaneMask,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Dataflow {
    /// The union of the other fields. If none of it is unknown, and neither is loaded data, nothing is propagated.
    pub operands: LocationSet,
    /// The inputs of the data address.
    pub address_inputs: LocationSet,
    /// The inputs of `outputs`, of stored data and of a branch, apart from loaded data.
    pub inputs: LocationSet,
    /// Unknown afterwards exactly if an input or the loaded data is.
    pub outputs: LocationSet,
    /// Always known afterwards.
    pub constant_outputs: LocationSet,
    /// Modified, but not by `propagate_unknowns`: a stack pointer or a base register that is incremented.
    pub updated: LocationSet,
    pub lane_transfer: Option<LaneTransfer>,
}

impl Dataflow {
    /// Computes `operands` from the other fields.
    pub fn with_operands(self) -> Self {
        Self { operands: self.collect_reads() | self.collect_writes(), ..self }
    }

    pub fn collect_reads(&self) -> LocationSet {
        let transferred = self
            .lane_transfer
            .iter()
            .flat_map(|transfer| transfer.sources.map(|source| LocationSet::from_lanes(source.into(), transfer.lanes)));
        self.address_inputs | self.inputs | transferred.collect()
    }

    pub fn collect_writes(&self) -> LocationSet {
        let transferred = self.lane_transfer.map(|it| LocationSet::from_lanes(it.destination.into(), it.lanes));
        self.outputs | self.constant_outputs | self.updated | transferred.unwrap_or_default()
    }

    /// Updates `unknown` for one execution. `is_value_unknown` says whether an input or the loaded data was unknown.
    #[inline(always)]
    pub fn propagate_unknowns(&self, unknown: &mut LocationSet, is_value_unknown: bool) {
        let before = *unknown;
        unknown.assign(self.outputs, is_value_unknown);
        if let Some(LaneTransfer { destination, sources, lanes }) = self.lane_transfer {
            let unknown_lanes = sources.iter().fold(0, |mask, &source| mask | before.get_lanes(source.into()));
            let transferred = LocationSet::from_lanes(destination.into(), lanes);
            *unknown = (*unknown - (transferred - self.outputs))
                | LocationSet::from_lanes(destination.into(), lanes & unknown_lanes);
        }
        *unknown = *unknown - self.constant_outputs;
    }
}
