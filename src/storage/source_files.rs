//! The source files that a recording references. A recording stores only a digest of each.

use std::fs;
use std::io::Read;
use std::path::Path;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use sha2::{Digest, Sha256};

use crate::os::file::open_regular_file;
use crate::recording::Recording;

const MAX_SOURCE_SIZE: u64 = 16 << 20;

/// The file extensions of compiled languages, whose line tables reference source files.
const EXTENSIONS: &str = "adb ads asm c c++ cc cpp cppm cr cu cuh cxx d f f03 f08 f77 f90 f95 for go h h++ hh hpp hs \
                          hxx inc inl ipp ispc jl l m ml mm mojo nim odin pas pxd pyx rs s swift tcc tpp y zig";

/// Reads a source file. Debug information can name any path, so this returns `None` unless `path` resolves to a regular
/// file of at most `MAX_SOURCE_SIZE` bytes with a source file name.
pub fn read_source(path: &Path) -> Option<Vec<u8>> {
    let path = fs::canonicalize(path).ok()?;
    let is_source = match path.extension() {
        Some(extension) => {
            EXTENSIONS.split(' ').any(|source_extension| extension.eq_ignore_ascii_case(source_extension))
        }
        None => path.to_str()?.contains("/include/c++/"),
    };
    let (file, _) =
        is_source.then(|| open_regular_file(&path))?.filter(|(_, metadata)| metadata.len() <= MAX_SOURCE_SIZE)?;
    let mut bytes = Vec::new();
    file.take(MAX_SOURCE_SIZE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn compute_source_digest(content: &[u8]) -> String {
    Sha256::digest(content)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Recording {
    /// Stores the digest of each source file that is currently available.
    pub fn update_source_digests(&mut self) {
        let frames = self.libraries.iter().flat_map(|library| &library.frames);
        let files: FxHashSet<&str> =
            frames.map(|frame| &*frame.file).chain(self.coverage.files.keys().map(String::as_str)).collect();
        let digest_file = |file: &str| Some((file.to_owned(), compute_source_digest(&read_source(Path::new(file))?)));
        self.source_digests = files.into_par_iter().filter_map(digest_file).collect();
    }
}
