//! Finds the mapping and the unwind tables of an address through /proc/self/maps. The dynamic loader's interfaces take a
//! lock under which it calls `malloc` and `free`, so they could deadlock.

use crate::layout::Region;
use crate::system::{self, File};

const BUFFER_BYTES: usize = 8192;
const PT_LOAD: u32 = 1;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_X: u32 = 1;

#[repr(C)]
struct ElfHeader {
    identification: [u8; 24],
    entry_point: u64,
    segments_offset: u64,
    _unused: [u8; 16],
    segment_count: u16,
}

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    _physical_address: u64,
    file_size: u64,
    _unused: [u64; 2],
}

/// Runtime addresses in a loaded ELF file. 0 if unknown.
#[derive(Clone, Copy, Default)]
pub struct LoadedFile {
    pub entry_point: u64,
    pub eh_frame_header: u64,
}

/// Holds its buffers, since the thread's stack can be small. Zeroes are valid.
pub struct MappingReader {
    buffer: [u8; BUFFER_BYTES],
    line: [u8; BUFFER_BYTES],
    /// The result of `find_mapping`.
    pub region: Region,
}

impl MappingReader {
    /// Sets `self.region` to the executable mapping that contains `address`.
    pub fn find_mapping(&mut self, address: u64) -> Option<LoadedFile> {
        let file = File::open(c"/proc/self/maps")?;
        // The latest readable mapping of the start of a file.
        let (mut header_inode, mut header_range) = (0, 0..0);
        let mut line_length = 0;
        loop {
            let length = Some(file.read_bytes(&mut self.buffer)).filter(|&length| length > 0)?;
            for &byte in &self.buffer[..length] {
                if byte != b'\n' {
                    self.line[line_length] = byte;
                    line_length = (line_length + 1).min(BUFFER_BYTES - 1);
                    continue;
                }
                let permissions = parse_line(&self.line[..core::mem::take(&mut line_length)], &mut self.region)?;
                let Region { start, end, offset, inode, .. } = self.region;
                if offset == 0 && inode != 0 && permissions.contains(&b'r') {
                    (header_inode, header_range) = (inode, start..end);
                }
                if address < end {
                    (address >= start && permissions.contains(&b'x')).then_some(())?;
                    let has_header = inode != 0 && inode == header_inode;
                    let file = has_header.then(|| locate_tables(header_range, &self.region, address));
                    return Some(file.flatten().unwrap_or_default());
                }
            }
        }
    }
}

/// Parses `start-end permissions offset device inode path` into `region`, and returns the permissions.
fn parse_line<'a>(line: &'a [u8], region: &mut Region) -> Option<&'a [u8]> {
    let parse_number = |digits: &[u8], radix| u64::from_str_radix(core::str::from_utf8(digits).ok()?, radix).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut bounds = fields.next()?.split(|&byte| byte == b'-');
    (region.start, region.end) = (parse_number(bounds.next()?, 16)?, parse_number(bounds.next()?, 16)?);
    let permissions = fields.next()?;
    (region.offset, region.inode) = (parse_number(fields.next()?, 16)?, parse_number(fields.nth(1)?, 10)?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let length = path.len().min(region.path.len() - 1);
    region.path[..length].copy_from_slice(&path[..length]);
    region.path[length] = 0;
    Some(permissions)
}

/// `header_range` maps the start of the file of `region`, which contains `address`.
fn locate_tables(header_range: core::ops::Range<u64>, region: &Region, address: u64) -> Option<LoadedFile> {
    // SAFETY: the mapping is readable, and at least one page long.
    let header =
        system::is_readable(header_range.start).then(|| unsafe { &*(header_range.start as *const ElfHeader) })?;
    let (start, count) = (header_range.start.checked_add(header.segments_offset)?, usize::from(header.segment_count));
    let is_mapped = start.checked_add((count * size_of::<Segment>()) as u64)? <= header_range.end;
    (header.identification.starts_with(b"\x7fELF\x02") && is_mapped && start.is_multiple_of(8)).then_some(())?;
    // SAFETY: the segments are aligned, and inside the mapping.
    let segments = unsafe { core::slice::from_raw_parts(start as *const Segment, count) };
    let file_offset = address - region.start + region.offset;
    let code = segments.iter().find(|segment| {
        segment.kind == PT_LOAD
            && segment.flags & PF_X != 0
            && file_offset.wrapping_sub(segment.offset) < segment.file_size
    })?;
    let bias = address.wrapping_sub(code.address + (file_offset - code.offset));
    let table = segments.iter().find(|segment| segment.kind == PT_GNU_EH_FRAME);
    let table_address = table.map(|table| bias.wrapping_add(table.address)).filter(|&table| system::is_readable(table));
    Some(LoadedFile { entry_point: bias.wrapping_add(header.entry_point), eh_frame_header: table_address.unwrap_or(0) })
}
