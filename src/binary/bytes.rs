//! File contents that do not keep a file descriptor open.

use std::fs::{self, Metadata};
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;

use crate::os::file::{get_file_identity, open_regular_file};
use crate::os::host;

/// A reference-counted byte range with a stable address. Cloning and slicing do not copy.
#[derive(Clone)]
pub struct Bytes {
    backing: Arc<Backing>,
    range: Range<usize>,
}

struct Backing {
    memory: Memory,
    /// The file's path and its metadata at mapping time.
    file: Option<(PathBuf, Metadata)>,
}

enum Memory {
    Copied(Vec<u8>),
    Mapped(Mmap),
}

impl Bytes {
    pub fn map_file(path: &Path) -> Option<Bytes> {
        Bytes::map_file_as(path, path)
    }

    /// Maps `open_path`, a temporary alias (such as a /proc link) of the file at `path`.
    pub fn map_file_as(open_path: &Path, path: &Path) -> Option<Bytes> {
        let (file, metadata) = open_regular_file(open_path)?;
        // SAFETY: the file can be modified while mapped. Callers check `is_intact` before reading a long-lived mapping,
        // and every read is bounds-checked.
        let map = unsafe { Mmap::map(&file) }.ok()?;
        Some(Bytes::new(map.len(), Memory::Mapped(map), Some((path.into(), metadata))))
    }

    fn new(len: usize, memory: Memory, file: Option<(PathBuf, Metadata)>) -> Bytes {
        Bytes { range: 0..len, backing: Arc::new(Backing { memory, file }) }
    }

    /// Returns a heap copy, which later changes to the file do not affect.
    pub fn copy_to_heap(&self) -> Bytes {
        Bytes::new(self.len(), Memory::Copied(self.to_vec()), self.backing.file.clone())
    }

    pub fn path(&self) -> Option<&Path> {
        Some(&self.backing.file.as_ref()?.0)
    }

    /// The file's metadata at mapping time.
    pub fn metadata(&self) -> Option<&Metadata> {
        Some(&self.backing.file.as_ref()?.1)
    }

    /// False if `path` still has the same inode number but a different size or modification time.
    pub fn is_current(&self) -> bool {
        let Some((path, original)) = &self.backing.file else { return true };
        let Ok(current) = fs::metadata(path) else { return true };
        get_file_identity(&current) != get_file_identity(original)
            || (current.len(), current.modified().ok()) == (original.len(), original.modified().ok())
    }

    /// False if the mapped file has been overwritten in place. Unlinking it or renaming over it is safe.
    pub fn is_intact(&self) -> bool {
        let Memory::Mapped(map) = &self.backing.memory else { return true };
        self.is_current() && !host::is_mapped_file_truncated(map)
    }

    /// Returns the concatenated digests of 4 MiB chunks. Mapped pages are released after hashing, so a large file is
    /// never fully resident.
    pub fn compute_chunk_digests(&self) -> Vec<u8> {
        const CHUNK_SIZE: usize = 4 << 20;
        let digest_chunk = |(index, chunk): (usize, &[u8])| {
            let digest = crate::text::compute_digest(chunk);
            if let Memory::Mapped(map) = &self.backing.memory {
                let start = self.range.start + index * CHUNK_SIZE;
                host::release_mapped_pages(map, start..start + chunk.len());
            }
            digest.to_le_bytes()
        };
        self.chunks(CHUNK_SIZE).enumerate().flat_map(digest_chunk).collect()
    }

    pub fn slice_range(&self, offset: u64, len: u64) -> Option<Bytes> {
        let end = offset.checked_add(len).filter(|&end| end <= self.len() as u64)?;
        let range = self.range.start + offset as usize..self.range.start + end as usize;
        Some(Bytes { backing: self.backing.clone(), range })
    }
}

impl Default for Bytes {
    fn default() -> Bytes {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Bytes {
        Bytes::new(bytes.len(), Memory::Copied(bytes), None)
    }
}

impl Deref for Bytes {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        match &self.backing.memory {
            Memory::Copied(bytes) => &bytes[self.range.clone()],
            Memory::Mapped(map) => &map[self.range.clone()],
        }
    }
}
