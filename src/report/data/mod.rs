//! Memory stalls by the data that they wait for: variables, fields, structures and allocation sites.

mod allocations;
mod line_use;
mod sharing;
mod structures;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use self::allocations::Allocation;
use self::allocations::AllocationIndex;
pub use self::line_use::LineUse;
pub use self::sharing::Sharing;
pub use self::structures::{HotField, HotStructure};
use super::findings::Finding;
use super::heap::HeapReport;
use super::selection::Selection;
use super::{compute_ratio, sum_saturating};
use crate::attribution::{AccessMetrics, AccessOrder, Cause, FunctionProfile, Metrics, Profile, Row, StallKind};
use crate::recording::CodeOrigin;
use crate::recording::{CodeAddress, DataReference, Library, Recording};

/// A library with this share of the memory stalls gets advice if it lacks debug information.
const MIN_ADVICE_SHARE: f64 = 0.05;

/// A `mem` row.
#[derive(Clone, Copy)]
pub struct Access<'p> {
    pub recording: &'p Recording,
    pub function: &'p FunctionProfile<'p>,
    pub row: &'p Row<'p>,
}

impl<'p> Access<'p> {
    pub fn find_reference(&self) -> Option<&'p DataReference> {
        self.row.diagnosis.data_name()?;
        self.function.library.data.references.get(&self.row.instruction.address)
    }

    fn find_code_address(&self) -> Option<CodeAddress> {
        let library =
            self.recording.libraries.iter().position(|library| std::ptr::eq(library, self.function.library))?;
        Some(CodeAddress { library: library as u32, address: self.row.instruction.address })
    }
}

/// The stalls on one name and one allocation site, at least one of which is known.
pub struct DataEntry<'p> {
    pub reference: Option<&'p DataReference>,
    pub allocation: Option<Allocation<'p>>,
    pub count: u64,
    /// Indexed by `StallKind`.
    pub kind_counts: [u64; StallKind::COUNT],
    /// The costliest row.
    pub access: Access<'p>,
}

impl DataEntry<'_> {
    pub fn format_name(&self) -> String {
        match (self.reference, &self.allocation) {
            (Some(reference), _) => reference.name.to_string(),
            (None, allocation) => {
                format!("block from {}", allocation.as_ref().map_or(String::new(), Allocation::format_site))
            }
        }
    }

    /// The kinds with a nonzero count, largest first.
    pub fn rank_kinds(&self) -> Vec<(StallKind, u64)> {
        let mut kinds: Vec<_> =
            StallKind::ALL.into_iter().zip(self.kind_counts).filter(|&(_, count)| count > 0).collect();
        kinds.sort_by_key(|&(_, count)| Reverse(count));
        kinds
    }
}

pub struct DataReport<'p> {
    /// Costliest first, like `structures`.
    pub entries: Vec<DataEntry<'p>>,
    pub structures: Vec<HotStructure<'p>>,
    /// The count of all `mem` rows, and of those with a name.
    pub memory_count: u64,
    pub named_count: u64,
    /// What to rebuild, if missing debug information costs names.
    pub advice: Option<String>,
}

impl<'p> DataReport<'p> {
    pub fn new(profile: &Profile<'p>, selection: &'p Selection<'p>, heap: Option<&HeapReport<'p>>) -> DataReport<'p> {
        let rows = selection.rows().filter(|(_, row)| row.cause() == Cause::Mem && row.count > 0);
        let mut accesses: Vec<_> = rows
            .map(|(function, row)| Access { recording: profile.recording, function: function.profile, row })
            .collect();
        accesses.sort_by_key(|access| Reverse(access.row.count));
        let allocations = AllocationIndex::new(heap);
        let mut entries = BTreeMap::new();
        for &access in &accesses {
            let reference = access.find_reference();
            for (allocation, count) in allocations.split_count(&access) {
                if reference.is_some() || allocation.is_some() {
                    let key = (reference.map(|reference| (&reference.name, &reference.type_name)), allocation.clone());
                    let entry = entries.entry(key).or_insert(DataEntry {
                        reference,
                        allocation,
                        count: 0,
                        kind_counts: [0; _],
                        access,
                    });
                    for sum in [&mut entry.count, &mut entry.kind_counts[access.row.diagnosis.kind as usize]] {
                        *sum = sum.saturating_add(count);
                    }
                }
            }
        }
        let mut entries: Vec<_> = entries.into_values().filter(|entry| entry.count > 0).collect();
        entries.sort_by_key(|entry| Reverse(entry.count));
        let memory_count = sum_saturating(accesses.iter().map(|access| access.row.count));
        DataReport {
            named_count: sum_saturating(
                entries.iter().filter(|entry| entry.reference.is_some()).map(|entry| entry.count),
            ),
            structures: structures::rank_structures(&accesses),
            advice: advise_rebuild(&accesses, memory_count),
            entries,
            memory_count,
        }
    }
}

fn advise_rebuild(accesses: &[Access], memory_count: u64) -> Option<String> {
    let mut counts: BTreeMap<&str, (&Library, u64)> = BTreeMap::new();
    for Access { function, row, .. } in accesses.iter().filter(|access| access.find_reference().is_none()) {
        let (_, count) = counts.entry(&function.library.name).or_insert((function.library, 0));
        *count = count.saturating_add(row.count);
    }
    let lacks_types = |library: &Library| {
        !library.is_pseudo()
            && CodeOrigin::from_library(library) != CodeOrigin::System
            && library.data.references.values().all(|reference| reference.type_name.is_none())
    };
    let (library, count) =
        counts.into_values().filter(|(library, _)| lacks_types(library)).max_by_key(|&(_, count)| count)?;
    (compute_ratio(count, memory_count) >= MIN_ADVICE_SHARE).then(|| {
        format!(
            "the recording has no types for {}; rebuild it with -g (not -g1 or -gsplit-dwarf; in Cargo, `debug = true`) and \
             record again",
            library.file_name()
        )
    })
}

/// Adds the threads, the allocation site and the line use of its data to each memory finding.
pub fn annotate_findings<'p>(findings: &mut [Finding<'p>], recording: &'p Recording, heap: Option<&HeapReport<'p>>) {
    let allocations = AllocationIndex::new(heap);
    for finding in findings.iter_mut().filter(|finding| finding.cause == Some(Cause::Mem)) {
        let Some((function, row)) = finding.row else { continue };
        let access = Access { recording, function, row };
        let main_allocation = allocations.split_count(&access).into_iter().find(|&(_, count)| count > row.count / 2);
        let site =
            main_allocation.and_then(|(allocation, _)| Some(format!("allocated at {}", allocation?.format_site())));
        for note in Sharing::from_access(&access).map(|sharing| sharing.describe_threads()).into_iter().chain(site) {
            finding.why += &format!("; {note}");
        }
        if let Some(advice) = LineUse::from_access(&access).and_then(|line_use| line_use.suggest_split(&access)) {
            // The advice for a stride would repeat it.
            let is_strided = matches!(
                row.diagnosis.metrics(),
                Metrics::Access(AccessMetrics { order: AccessOrder::Strided(_), .. })
            );
            finding.advice = if is_strided { advice } else { format!("{advice}; {}", finding.advice) };
        }
    }
}
