//! Code that a process has copied from its file to anonymous pages at the same address, as for huge pages.

use object::{Object, ObjectSegment};

use super::{Elf, Process};
use crate::stream::Mapping;

/// The maximum number of bytes of a mapping that are compared with the file.
const MAX_COMPARED_BYTES: u64 = 64 << 10;

impl Process {
    /// The file mapping that each anonymous mapping replaced, if it holds the same code. The file's other segments stay
    /// mapped, so the file is that of the nearest file mapping on either side.
    pub fn list_moved_code(self) -> Vec<Mapping> {
        let (files, anonymous_code) = self.read_files_and_anonymous_code().unwrap_or_default();
        let count_files_before = |mapping: &Mapping| files.partition_point(|file| file.start < mapping.start);
        let mut moved = Vec::new();
        for group in anonymous_code.chunk_by(|a, b| count_files_before(a) == count_files_before(b)) {
            let (before, after) = files.split_at(count_files_before(&group[0]));
            for neighbor in before.last().into_iter().chain(after.first()) {
                let Some(elf) = self.open_mapped_file(neighbor).and_then(Elf::parse) else { continue };
                let load_biases = list_load_biases(&elf, neighbor);
                moved.extend(group.iter().filter_map(|mapping| {
                    let offset = load_biases.iter().find_map(|&bias| self.find_code_offset(&elf, bias, mapping))?;
                    Some(Mapping { start: mapping.start, len: mapping.len, offset, ..neighbor.clone() })
                }));
            }
        }
        moved
    }

    /// The file offset of `mapping.start`, if `mapping` holds code of `elf` loaded at `load_bias`.
    fn find_code_offset(self, elf: &Elf, load_bias: u64, mapping: &Mapping) -> Option<u64> {
        elf.code_segments().find_map(|segment| {
            let start = segment.start.checked_add(load_bias)?.max(mapping.start);
            let end = segment.end.checked_add(load_bias)?.min(mapping.start.checked_add(mapping.len)?);
            let length = end.checked_sub(start).filter(|&length| length > 0)?.min(MAX_COMPARED_BYTES);
            let address = start - load_bias;
            let offset = elf.address_to_offset(address)?.wrapping_sub(start - mapping.start);
            (elf.read_range(address..address + length)? == self.read_memory(start, length)?).then_some(offset)
        })
    }
}

/// The load biases of `elf` that `mapping` can imply: one for each segment, since several can share its file page.
fn list_load_biases(elf: &Elf, mapping: &Mapping) -> Vec<u64> {
    let Some(file) = elf.parse_object() else { return Vec::new() };
    let file_start = mapping.start.wrapping_sub(mapping.offset);
    file.segments()
        .map(|segment| file_start.wrapping_add(segment.file_range().0).wrapping_sub(segment.address()))
        .collect()
}
