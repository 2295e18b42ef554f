//! Reads a live process's mappings, memory and mapped files through /proc.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, U16, U64};

use super::paths::{bytes_to_path, join_under_root};
use super::{Bytes, Elf};
use crate::os::file::{get_file_identity, read_exact_at};
use crate::stream::Mapping;

/// The maximum number of bytes copied from a process for one file.
const MAX_COPY_SIZE: u64 = 512 << 20;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

/// A line of /proc/PID/maps.
struct Region {
    mapping: Mapping,
    executable: bool,
    writable: bool,
    private: bool,
}

impl Process {
    pub fn proc_path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// Returns `/proc/PID/root` if the process's root directory or mount namespace differs from corewait's.
    pub fn find_distinct_root(self) -> Option<PathBuf> {
        let identity = |path: &Path| fs::metadata(path).ok().and_then(|metadata| get_file_identity(&metadata));
        let current_process = Process(std::process::id());
        let differs = |name| identity(&self.proc_path(name)) != identity(&current_process.proc_path(name));
        (differs("root") || differs("ns/mnt")).then(|| self.proc_path("root"))
    }

    pub fn read_code_mappings(self) -> io::Result<impl Iterator<Item = Mapping>> {
        Ok(self.read_regions()?.into_iter().filter(|region| region.executable).map(|region| region.mapping))
    }

    /// The executable mappings that can be written without changing a file or another process.
    pub fn read_private_code_mappings(self) -> io::Result<impl Iterator<Item = Mapping>> {
        let regions = self.read_regions()?.into_iter();
        Ok(regions.filter(|region| region.executable && region.private).map(|region| region.mapping))
    }

    /// The mappings of files, and the executable anonymous ones, each in address order.
    pub(super) fn read_files_and_anonymous_code(self) -> io::Result<(Vec<Mapping>, Vec<Mapping>)> {
        let regions =
            self.read_regions()?.into_iter().filter(|region| region.executable || !region.mapping.is_anonymous());
        Ok(regions.map(|region| region.mapping).partition(|mapping| !mapping.is_anonymous()))
    }

    fn read_regions(self) -> io::Result<Vec<Region>> {
        let mut text = fs::read(self.proc_path("maps"))?;
        // After the main thread exits, only the other threads' `maps` files list the address space.
        if text.is_empty() {
            let threads = fs::read_dir(self.proc_path("task"))?.flatten();
            let mut maps = threads.filter_map(|thread| fs::read(thread.path().join("maps")).ok());
            text = maps.find(|text| !text.is_empty()).unwrap_or_default();
        }
        Ok(text.split(|&byte| byte == b'\n').filter_map(|line| self.parse_region(line)).collect())
    }

    fn parse_region(self, line: &[u8]) -> Option<Region> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next_field = || str::from_utf8(fields.next()?).ok();
        let (range, permissions, offset, _device, inode) =
            (next_field()?, next_field()?, next_field()?, next_field()?, next_field()?);
        let parse_hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = range.split_once('-')?;
        let mapping = Mapping {
            pid: self.0,
            start: parse_hex(start)?,
            len: parse_hex(end)?.checked_sub(parse_hex(start)?)?,
            offset: parse_hex(offset)?,
            path: unescape_path(fields.next().unwrap_or_default().trim_ascii_start()),
            inode: inode.parse().ok(),
            build_id: None,
        };
        Some(Region {
            mapping,
            executable: permissions.contains('x'),
            writable: permissions.contains('w'),
            private: permissions.contains('p'),
        })
    }

    pub fn open_memory(self) -> Option<File> {
        File::open(self.proc_path("mem")).ok()
    }

    pub(super) fn read_memory(self, address: u64, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len.min(MAX_COPY_SIZE) as usize];
        read_exact_at(&self.open_memory()?, &mut bytes, address).ok()?;
        Some(bytes)
    }

    /// Opens the file that backs `mapping`, even if it has been renamed or deleted.
    pub fn open_mapped_file(self, mapping: &Mapping) -> Option<Bytes> {
        let path = bytes_to_path(strip_deleted_suffix(&mapping.path));
        let range = format!("map_files/{:x}-{:x}", mapping.start, mapping.start.wrapping_add(mapping.len));
        let direct_paths = [
            join_under_root(&self.proc_path("root"), path),
            path.into(),
            self.proc_path("exe"),
            self.proc_path(&range),
        ];
        let descriptors = std::iter::once_with(|| fs::read_dir(self.proc_path("fd"))).flatten().flatten().flatten();
        let descriptors = descriptors.map(|entry| entry.path()).filter(|link| is_link_to(link, path));
        let mut files =
            direct_paths.into_iter().chain(descriptors).filter_map(|open_path| Bytes::map_file_as(&open_path, path));
        files.find(|bytes| self.is_mapped(bytes, mapping))
    }

    fn is_mapped(self, file: &Bytes, mapping: &Mapping) -> bool {
        if let Some(id) = &mapping.build_id {
            return Elf::parse(file.clone()).is_some_and(|elf| elf.matches_build_id(id));
        }
        // On overlayfs the mapping can report the lower layer's inode, so fall back to comparing contents.
        file.metadata().and_then(get_file_identity).map(|(_, inode)| inode) == mapping.inode
            || self
                .read_memory(mapping.start, mapping.len.min((file.len() as u64).saturating_sub(mapping.offset)))
                .is_some_and(|loaded| !loaded.is_empty() && file[mapping.offset as usize..].starts_with(&loaded))
    }

    /// Reconstructs a file that cannot be opened from its read-only mappings, which contain its code, dynamic symbols
    /// and unwind information.
    pub fn reconstruct_elf(self, mapping: &Mapping) -> Option<Elf> {
        let regions = self.read_regions().ok()?;
        let code_index = regions.iter().position(|region| {
            let Mapping { start, len, offset, .. } = region.mapping;
            (start..start + len).contains(&mapping.start)
                && start.wrapping_sub(offset) == mapping.start.wrapping_sub(mapping.offset)
        })?;
        let is_file_segment =
            |region: &&Region| region.mapping.inode == regions[code_index].mapping.inode && !region.writable;
        let base = regions[..=code_index]
            .iter()
            .filter(is_file_segment)
            .rfind(|region| region.mapping.offset == 0)?
            .mapping
            .start;
        let mut image = self.read_memory(base, 4096)?;
        let headers = FileHeader64::<LE>::parse(&*image).ok()?.program_headers(LE, &*image).ok()?.to_vec();
        let loaded = headers.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD);
        let bias = base.wrapping_sub(loaded.clone().next()?.p_vaddr(LE));
        let dynamic = headers.iter().filter(|header| header.p_type(LE) == elf::PT_DYNAMIC);
        for header in loaded.filter(|header| !header.p_flags(LE).contains(elf::PF_W)).chain(dynamic) {
            let (offset, len) = header.file_range(LE);
            let end = offset.checked_add(len).filter(|&end| end <= MAX_COPY_SIZE)? as usize;
            image.resize(image.len().max(end), 0);
            image[offset as usize..end].copy_from_slice(&self.read_memory(bias.wrapping_add(header.p_vaddr(LE)), len)?);
            if header.p_type(LE) == elf::PT_DYNAMIC {
                undo_dynamic_relocation(&mut image[offset as usize..end], bias);
            }
        }
        let (header, _) = object::from_bytes_mut::<FileHeader64<LE>>(&mut image).ok()?;
        (header.e_shoff, header.e_shnum) = (U64::new(LE, 0), U16::new(LE, 0));
        Elf::parse(image.into()).filter(|elf| mapping.build_id.as_ref().is_none_or(|id| elf.matches_build_id(id)))
    }

    /// Copies this kernel's vDSO, which is identical in every 64-bit process.
    pub fn read_vdso() -> Option<Elf> {
        let current_process = Process(std::process::id());
        let region =
            current_process.read_regions().ok()?.into_iter().find(|region| region.mapping.path == b"[vdso]")?;
        // SAFETY: the kernel keeps the vdso mapped and readable for the life of the process.
        let image =
            unsafe { std::slice::from_raw_parts(region.mapping.start as *const u8, region.mapping.len as usize) };
        Elf::parse(image.to_vec().into())
    }
}

fn is_link_to(link: &Path, path: &Path) -> bool {
    fs::read_link(link)
        .is_ok_and(|target| bytes_to_path(strip_deleted_suffix(target.as_os_str().as_encoded_bytes())) == path)
}

/// Removes the ` (deleted)` suffix that the kernel appends to the path of an unlinked file.
pub fn strip_deleted_suffix(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

/// glibc adds the load address to the dynamic segment's pointers, in place.
fn undo_dynamic_relocation(dynamic: &mut [u8], bias: u64) {
    for entry in object::slice_from_all_bytes_mut::<elf::Dyn64<LE>>(dynamic).into_iter().flatten() {
        entry.d_val = U64::new(LE, entry.d_val(LE).checked_sub(bias).unwrap_or(entry.d_val(LE)));
    }
}

/// The kernel writes a line feed in a path as `\012`.
fn unescape_path(path: &[u8]) -> Vec<u8> {
    match memchr::memmem::find(path, br"\012") {
        Some(index) => [&path[..index], b"\n", &unescape_path(&path[index + 4..])].concat(),
        None => path.into(),
    }
}
