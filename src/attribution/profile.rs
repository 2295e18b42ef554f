//! The result of attribution: cost by instruction and cause.

use std::ops::{Index, IndexMut};

use serde::Serialize;

use super::diagnosis::{Diagnosis, Metrics};
use crate::isa::Instruction;
use crate::recording::Cause;
use crate::recording::{CodeAddress, Frame, Function, Library, Recording, SampleCounts};

/// A count for each cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CauseCounts(pub [u64; Cause::COUNT]);

impl Index<Cause> for CauseCounts {
    type Output = u64;
    fn index(&self, cause: Cause) -> &u64 {
        &self.0[cause as usize]
    }
}

impl IndexMut<Cause> for CauseCounts {
    fn index_mut(&mut self, cause: Cause) -> &mut u64 {
        &mut self.0[cause as usize]
    }
}

impl<'a, 'r: 'a> FromIterator<&'a Row<'r>> for CauseCounts {
    fn from_iter<I: IntoIterator<Item = &'a Row<'r>>>(rows: I) -> CauseCounts {
        let mut causes = CauseCounts::default();
        rows.into_iter().for_each(|row| causes[row.cause()] += row.count);
        causes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Counters,
    Inferred,
}

pub struct Profile<'r> {
    pub recording: &'r Recording,
    pub basis: Basis,
    /// The main event's total count, which is the sum of the functions' totals.
    pub total: u64,
    /// Hottest first.
    pub functions: Vec<FunctionProfile<'r>>,
    /// The causes of the samples at each address with code, in units of 1/255. Sorted by address. Empty if the
    /// recording has neither sample contexts nor a timeline, whose counts these divide.
    pub(super) sampled_causes: Vec<(CodeAddress, [u8; Cause::COUNT])>,
}

impl Profile<'_> {
    /// The proportions in which the main event's samples at `address` were divided among the causes.
    pub fn find_sampled_causes(&self, address: CodeAddress) -> CauseCounts {
        let found = self.sampled_causes.binary_search_by_key(&address, |(address, _)| *address);
        found.map_or(CauseCounts::default(), |index| CauseCounts(self.sampled_causes[index].1.map(u64::from)))
    }
}

pub struct FunctionProfile<'r> {
    pub library: &'r Library,
    /// `None` for the samples of a library that lie in no known function.
    pub function: Option<&'r Function>,
    /// The sum of its rows' counts and of its samples without disassembly.
    pub total: u64,
    /// The instructions with a nonzero count, in address order, without duplicates.
    pub rows: Vec<Row<'r>>,
    /// The parts of `total` that are known to be in a source line, but in no particular instruction.
    pub line_counts: Vec<(&'r Frame, u64)>,
}

impl<'r> FunctionProfile<'r> {
    pub(super) fn assign_data_names(&mut self) {
        let is_access = |row: &&mut Row| row.cause() == Cause::Mem && *row.diagnosis.metrics() != Metrics::Uncorrected;
        for row in self.rows.iter_mut().filter(is_access) {
            if let Some(reference) = self.library.data.references.get(&row.instruction.address) {
                row.diagnosis.set_data_name(reference.name.clone());
            }
        }
    }

    /// The function's name, or the library's where it has none.
    pub fn name(&self) -> &'r str {
        self.function.map_or(&self.library.name, |function| &function.name)
    }
}

#[derive(Clone, Debug)]
pub struct Row<'r> {
    pub instruction: &'r Instruction,
    /// The main event's count attributed to the instruction.
    pub count: u64,
    /// The count of each role attributed to the instruction.
    pub counts: SampleCounts,
    /// The main event's count sampled at the instruction, before skid correction.
    pub raw_count: u64,
    /// The part of `count` that removing the stall would save.
    pub saving: u64,
    pub diagnosis: Diagnosis,
}

impl Row<'_> {
    pub fn cause(&self) -> Cause {
        self.diagnosis.kind.cause()
    }
}
