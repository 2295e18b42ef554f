//! Reads the file of one process image. The program can corrupt it, so every count and index is checked.

use std::fs::File;
use std::path::Path;

use bytemuck::{Pod, Zeroable};

use super::layout::{Header, MAX_NODES, MAX_REGIONS, NODES_OFFSET, Node, REGIONS_OFFSET, Region};
use crate::os::file::{open_regular_file, read_exact_at};
use crate::stream::Mapping;

macro_rules! implement_pod {
    ($($name:ty),*) => {$(
        // SAFETY: it is `repr(C)`, and consists of integers without padding.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}
    )*};
}
implement_pod!(Header, Region, Node);

pub struct ProcessFile {
    file: File,
    pub header: Header,
    /// Whether the process has exited or called `exec`, so that the counts are final.
    pub is_final: bool,
}

impl ProcessFile {
    /// `None` if the process has not initialized the file.
    pub fn open(path: &Path) -> Option<ProcessFile> {
        let (file, _) = open_regular_file(path)?;
        let read_header = || read_array::<Header>(&file, 0, 0..1)?.pop().filter(|header| header.pid != 0);
        // The lock is free both before the process initializes the header and after it ends.
        read_header()?;
        let is_final = file.try_lock().is_ok();
        Some(ProcessFile { header: read_header()?, file, is_final })
    }

    /// The executable mappings from `first_index` on.
    pub fn read_mappings(&self, first_index: usize) -> Option<Vec<Mapping>> {
        let count = Some(self.header.region_count as usize).filter(|&count| count <= MAX_REGIONS)?;
        let to_mapping = |region: &Region| {
            Some(Mapping {
                pid: self.header.pid,
                start: region.start,
                len: region.end.checked_sub(region.start)?,
                offset: region.offset,
                path: region.path[..memchr::memchr(0, &region.path)?].into(),
                inode: Some(region.inode),
                build_id: None,
            })
        };
        read_array(&self.file, REGIONS_OFFSET, first_index..count)?.iter().map(to_mapping).collect()
    }

    /// The nodes from `first_index` on.
    pub fn read_nodes(&self, first_index: usize) -> Option<Vec<Node>> {
        let count = Some(self.header.node_count as usize).filter(|&count| count <= MAX_NODES)?;
        read_array(&self.file, NODES_OFFSET, first_index..count)
    }
}

/// Reads the elements at `indexes` of the array at `offset`.
fn read_array<T: Pod>(file: &File, offset: usize, indexes: std::ops::Range<usize>) -> Option<Vec<T>> {
    let mut items = vec![T::zeroed(); indexes.end.checked_sub(indexes.start)?];
    read_exact_at(file, bytemuck::cast_slice_mut(&mut items), (offset + indexes.start * size_of::<T>()) as u64).ok()?;
    Some(items)
}
