//! The function names in a jitdump file, which a JIT runtime announces by mapping it as executable.

use std::ffi::CStr;
use std::ops::Range;

use rustc_hash::FxHashMap;

const MAGIC: &[u8] = b"DTiJ";
const RECORD_HEADER_SIZE: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;

/// A function in a jitdump file or a perf map.
pub struct MapEntry<'a> {
    pub range: Range<u64>,
    pub name: &'a [u8],
    /// The offset of its line or record in the file.
    pub offset: u64,
}

/// Whether the file name of `path` has the form `jit-PID.dump`.
pub fn is_jitdump_path(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"jit-") && name.ends_with(b".dump"))
}

/// The entries up to the first incomplete record, or `None` if `file` is not a little-endian jitdump file.
pub fn parse_entries(file: &[u8]) -> Option<Vec<MapEntry<'_>>> {
    let read_u32 = |offset: usize| Some(u32::from_le_bytes(*file.get(offset..)?.first_chunk()?));
    let mut offset = read_u32(8).filter(|_| file.starts_with(MAGIC))? as usize;
    let (mut entries, mut names_by_code_index) = (Vec::new(), FxHashMap::default());
    while let Some((kind, size)) = read_u32(offset).zip(read_u32(offset + 4))
        && let Some(body) = file.get(offset + RECORD_HEADER_SIZE..offset + size as usize)
    {
        let read_word = |index: usize| Some(u64::from_le_bytes(*body.get(8 * index..)?.first_chunk()?));
        let mut parse_entry = || {
            let (start, length, name) = match kind {
                CODE_LOAD => {
                    let name = CStr::from_bytes_until_nul(body.get(40..)?).ok()?.to_bytes();
                    names_by_code_index.insert(read_word(4)?, name);
                    (read_word(2)?, read_word(3)?, name)
                }
                CODE_MOVE => (read_word(3)?, read_word(4)?, *names_by_code_index.get(&read_word(5)?)?),
                _ => return None,
            };
            Some(MapEntry { range: start..start.checked_add(length)?, name, offset: offset as u64 })
        };
        entries.extend(parse_entry().filter(|entry| !entry.range.is_empty()));
        offset += size as usize;
    }
    Some(entries)
}
