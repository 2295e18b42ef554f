//! Adds kernel time to a profile, at the user instructions that entered the kernel.

use rustc_hash::FxHashMap;

use super::diagnosis::{Confidence, Diagnosis};
use super::profile::{FunctionProfile, Row};
use crate::recording::StallKind;
use crate::recording::{EventRole, ExecutionMode, KernelEntry, Recording, SampleCounts};

/// Adds the kernel rows of `recording` to `functions`, and returns their total. An instruction's kernel row follows its
/// user-mode row.
pub fn add_kernel_rows<'r>(recording: &'r Recording, functions: &mut Vec<FunctionProfile<'r>>) -> u64 {
    let keys = functions.iter().map(|entry| (&*entry.library.name, entry.function.map(|function| function.start)));
    let mut indexes: FxHashMap<(&str, Option<u64>), usize> = keys.zip(0..).collect();
    let mut total = 0u64;
    let groups = recording
        .sample_table
        .rows
        .chunk_by(|(a, _), (b, _)| (a.address, a.role, a.mode) == (b.address, b.role, b.mode));
    for group in groups.filter(|group| group[0].0.is_kernel_cost()) {
        let (key, count) = (group[0].0, group.iter().fold(0u64, |sum, &(_, count)| sum.saturating_add(count)));
        let library = &recording.libraries[key.address.library as usize];
        let function = library.find_function_index(key.address.address).map(|index| &library.functions[index]);
        let index = *indexes.entry((&library.name, function.map(|function| function.start))).or_insert_with(|| {
            functions.push(FunctionProfile { library, function, total: 0, rows: Vec::new(), line_counts: Vec::new() });
            functions.len() - 1
        });
        let entry = &mut functions[index];
        (total, entry.total) = (total.saturating_add(count), entry.total.saturating_add(count));
        let kind = match key.mode {
            ExecutionMode::Kernel(KernelEntry::PageFault) => StallKind::Fault,
            ExecutionMode::Kernel(KernelEntry::SystemCall) => StallKind::Syscall,
            _ => continue,
        };
        let Some(instruction) = library.find_instruction(key.address.address) else { continue };
        let mut counts = SampleCounts::default();
        counts[EventRole::Main] = count;
        let diagnosis = Diagnosis::new(kind, Confidence::High);
        let position = entry.rows.partition_point(|row| row.instruction.address <= instruction.address);
        entry.rows.insert(position, Row { instruction, count, counts, raw_count: count, saving: count, diagnosis });
    }
    total
}
