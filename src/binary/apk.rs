//! APK archives. Android maps uncompressed libraries directly from them.

use std::io::Cursor;

use zip::{CompressionMethod, ZipArchive};

use super::Bytes;

const SEPARATOR: &[u8] = b"!/";

/// Splits a path such as `base.apk!/lib/arm64-v8a/libgame.so` into the archive path and the entry name.
pub fn split_path(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let index = memchr::memmem::find(path, SEPARATOR)?;
    Some((&path[..index], &path[index + SEPARATOR.len()..]))
}

pub struct Entry {
    /// The archive path, `!/`, and the entry name.
    pub path: Vec<u8>,
    pub offset: u64,
    pub bytes: Bytes,
}

/// Returns the entry that contains the archive offset `offset`.
pub fn find_entry_at_offset(archive: &Bytes, path: &[u8], offset: u64) -> Option<Entry> {
    let mut zip = ZipArchive::new(Cursor::new(&**archive)).ok()?;
    let header = |index| Some((zip.by_index_data(index).ok()?.header_start(), index));
    let (_, index) = (0..zip.len()).filter_map(header).filter(|&(start, _)| start <= offset).max()?;
    read_entry(archive, &mut zip, path, index)
}

pub fn find_entry_by_name(archive: &Bytes, name: &[u8]) -> Option<Bytes> {
    let mut zip = ZipArchive::new(Cursor::new(&**archive)).ok()?;
    let index = zip.index_for_name_raw(name)?;
    Some(read_entry(archive, &mut zip, b"", index)?.bytes)
}

fn read_entry(archive: &Bytes, zip: &mut ZipArchive<Cursor<&[u8]>>, path: &[u8], index: usize) -> Option<Entry> {
    let file = zip.by_index_raw(index).ok().filter(|file| file.compression() == CompressionMethod::Stored)?;
    let offset = file.data_start()?;
    Some(Entry {
        path: [path, SEPARATOR, file.name_raw()].concat(),
        offset,
        bytes: archive.slice_range(offset, file.size())?,
    })
}
