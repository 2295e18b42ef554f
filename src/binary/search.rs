//! Search paths for the binaries of a stored recording and for separate debug files.

use std::fs::Metadata;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::{Object, ObjectSection};

use super::elf::encode_hex;
use super::paths::{bytes_to_path, join_under_root};
use super::{Bytes, Elf, Process, apk};
use crate::os::file::{UnixAttributes, get_unix_attributes};

const DEBUG_DIRECTORY: &str = "usr/lib/debug";
/// The maximum number of entries of the `symfs` directory that are searched for a build id.
const MAX_SYMFS_ENTRIES: usize = 4096;

/// The path of a binary in a stored recording, and the attributes that identify its build.
pub struct BinaryQuery<'w> {
    pub path: &'w [u8],
    pub build_id: Option<&'w [u8]>,
    pub inode: Option<u64>,
    pub symfs: Option<&'w Path>,
    /// When the recording was written.
    pub recording_time: Option<SystemTime>,
}

impl BinaryQuery<'_> {
    pub fn find_elf(&self) -> Option<Elf> {
        let Some(id) = self.build_id else {
            return self.find_without_build_id().and_then(Elf::parse).filter(Elf::has_code);
        };
        let roots = || self.symfs.into_iter().chain([Path::new("/")]);
        let by_path = roots().filter_map(|root| self.open_under(root));
        let by_name = self.join_name_to_symfs();
        let entries = self.symfs.into_iter().flat_map(std::fs::read_dir).flatten().take(MAX_SYMFS_ENTRIES);
        let renamed = entries.filter_map(|entry| Elf::parse(Bytes::map_file(&entry.ok()?.path())?));
        let by_id = roots().flat_map(|root| list_build_id_paths(root, id));
        let by_name_or_id = by_name.into_iter().chain(by_id).filter_map(|path| Bytes::map_file(&path));
        let vdso = (self.path == b"[vdso]").then(Process::read_vdso).flatten();
        by_path
            .chain(by_name_or_id)
            .filter_map(Elf::parse)
            .chain(vdso)
            .chain(renamed)
            .find(|elf| elf.matches_build_id(id) && elf.has_code())
    }

    /// Returns the file in `symfs`, or else the original file on this machine. The inode number alone is
    /// insufficient because a rebuilt file often reuses it, so the ctime must not be after `recording_time`.
    pub fn find_without_build_id(&self) -> Option<Bytes> {
        let is_original = |metadata: &Metadata| {
            get_unix_attributes(metadata).is_some_and(|UnixAttributes { inode, change_time, .. }| {
                Some(inode) == self.inode && self.recording_time.is_some_and(|written| change_time <= written)
            })
        };
        let open_original =
            || self.open_under(Path::new("/")).filter(|bytes| bytes.metadata().is_some_and(is_original));
        let open_by_name = || Bytes::map_file(&self.join_name_to_symfs()?);
        self.symfs.and_then(|symfs| self.open_under(symfs)).or_else(open_original).or_else(open_by_name)
    }

    fn join_name_to_symfs(&self) -> Option<PathBuf> {
        Some(self.symfs?.join(bytes_to_path(self.path).file_name()?))
    }

    fn open_under(&self, root: &Path) -> Option<Bytes> {
        Bytes::map_file(&join_under_root(root, bytes_to_path(self.path))).or_else(|| {
            let (archive, entry) = apk::split_path(self.path)?;
            apk::find_entry_by_name(&Bytes::map_file(&join_under_root(root, bytes_to_path(archive)))?, entry)
        })
    }
}

/// Returns the candidate paths for build ID `id`: the distribution layout, perf's cache and debuginfod's cache.
fn list_build_id_paths(root: &Path, id: &[u8]) -> Vec<PathBuf> {
    // perf pads a 16-byte or 8-byte id with zeros.
    let mut lengths =
        [8, 16].into_iter().filter(|&len| id.get(len..).is_some_and(|rest| rest.iter().all(|&byte| byte == 0)));
    let id = encode_hex(&id[..lengths.next().unwrap_or(id.len())]);
    let Some((first, rest)) = id.split_at_checked(2) else { return Vec::new() };
    let home = std::env::home_dir().filter(|_| root == Path::new("/"));
    let directories =
        [root.join(DEBUG_DIRECTORY), root.into()].into_iter().chain(home.iter().map(|home| home.join(".debug")));
    let mut paths = Vec::new();
    for directory in directories {
        paths.extend(
            [".debug", "", "/elf", "/debug", "/vdso"]
                .map(|suffix| directory.join(format!(".build-id/{first}/{rest}{suffix}"))),
        );
    }
    let cache = home.map(|home| home.join(".cache/debuginfod_client").join(&id));
    paths.extend(cache.iter().flat_map(|cache| [cache.join("debuginfo"), cache.join("executable")]));
    paths
}

/// Returns candidate debug files under `roots` for `elf`, located at `path`. Each must still pass `is_debug_file`,
/// which may checksum the whole file.
pub fn find_debug_candidates(elf: &Elf, path: &Path, roots: &[PathBuf]) -> Vec<Elf> {
    let link = elf.parse_object().and_then(|file| Some(bytes_to_path(file.gnu_debuglink().ok()??.0)));
    let directory = path.parent().unwrap_or(path);
    let mut paths = Vec::new();
    for root in roots {
        paths.extend(elf.build_id.iter().flat_map(|id| list_build_id_paths(root, id)));
        let (adjacent, mirrored) =
            (join_under_root(root, directory), join_under_root(&root.join(DEBUG_DIRECTORY), directory));
        paths.extend(link.iter().flat_map(|link| {
            [
                join_under_root(&adjacent, link),
                join_under_root(&adjacent.join(".debug"), link),
                join_under_root(&mirrored, link),
            ]
        }));
    }
    let files = paths.iter().filter_map(|path| Elf::parse(Bytes::map_file(path)?));
    files.filter(|debug| elf.build_id.is_none() || debug.build_id == elf.build_id).collect()
}

pub fn is_debug_file(elf: &Elf, debug: &Elf) -> bool {
    let read_expected_crc = || Some(elf.parse_object()?.gnu_debuglink().ok()??.1);
    elf.build_id.is_some() || read_expected_crc() == Some(crc32fast::hash(&debug.bytes))
}

/// Finds the supplementary file (`.gnu_debugaltlink`) that dwz split from `debug`.
pub fn find_supplementary_file(debug: &Elf, roots: &[PathBuf]) -> Option<Elf> {
    let (link, id) = debug.parse_object()?.gnu_debugaltlink().ok()??;
    let adjacent =
        debug.bytes.path().and_then(|path| Some(path.canonicalize().ok()?.parent()?.join(bytes_to_path(link))));
    let paths = roots
        .iter()
        .flat_map(|root| list_build_id_paths(root, id).into_iter().chain([join_under_root(root, bytes_to_path(link))]));
    adjacent
        .into_iter()
        .chain(paths)
        .filter_map(|path| Elf::parse(Bytes::map_file(&path)?))
        .find(|elf| elf.matches_build_id(id))
}

/// Reads MiniDebugInfo: the compressed symbol table that Fedora and Android embed in stripped files.
pub fn read_mini_debug_info(elf: &Elf) -> Option<Elf> {
    const MAX_DECOMPRESSED_SIZE: u32 = 256 << 20;
    let compressed = elf.parse_object()?.section_by_name(".gnu_debugdata")?.data().ok()?;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new_mem_limit(compressed, false, MAX_DECOMPRESSED_SIZE >> 10)
        .take(MAX_DECOMPRESSED_SIZE.into())
        .read_to_end(&mut bytes)
        .ok()?;
    Elf::parse(bytes.into())
}
