//! Split DWARF: the compilation units in `.dwo` files or in a `.dwp` package.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId};

use super::paths::{bytes_to_path, join_under_root};
use super::{Bytes, Elf};

type Reader = EndianSlice<'static, LittleEndian>;

pub struct SplitDwarf {
    /// The paths of the binary and of its debug file.
    binary_paths: Vec<PathBuf>,
    roots: Vec<PathBuf>,
    /// The package and its file.
    package: Option<(DwarfPackage<Reader>, Bytes)>,
    /// The memory that every `Reader` from this value borrows.
    sections: RefCell<Vec<Bytes>>,
}

impl SplitDwarf {
    /// Files are searched beside each of `binary_paths`, and at their recorded paths under `roots`.
    pub fn new(binary_paths: Vec<PathBuf>, roots: Vec<PathBuf>) -> SplitDwarf {
        let mut split = SplitDwarf { binary_paths, roots, package: None, sections: RefCell::default() };
        split.package = split.binary_paths.iter().find_map(|path| {
            let elf = Elf::parse(Bytes::map_file(&path.with_added_extension("dwp"))?)?;
            let package = DwarfPackage::load(|id| split.load_section(&elf, id), Reader::new(&[], LittleEndian));
            Some((package.ok()?, elf.bytes))
        });
        split
    }

    /// False once the package has been overwritten in place, after which no unit may be read.
    pub fn is_intact(&self) -> bool {
        self.package.as_ref().is_none_or(|(_, bytes)| bytes.is_intact())
    }

    /// Loads the units that `lookup` needs. `self` must outlive the context that `lookup` came from.
    pub fn complete_lookup<L: LookupContinuation<Buf = Reader>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.load_unit(&load).map(Arc::new));
                }
            }
        }
    }

    fn load_unit(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let packaged =
            self.package.as_ref().and_then(|(package, _)| package.find_cu(load.dwo_id, &load.parent).ok()?);
        packaged.or_else(|| self.list_unit_paths(load)?.iter().find_map(|path| self.load_unit_file(path, load)))
    }

    fn list_unit_paths(&self, load: &SplitDwarfLoad<Reader>) -> Option<Vec<PathBuf>> {
        let path = bytes_to_path(load.path?.slice());
        let recorded_path = bytes_to_path(load.comp_dir.map_or(&[][..], |directory| directory.slice())).join(path);
        let mut paths: Vec<_> = self.roots.iter().map(|root| join_under_root(root, &recorded_path)).collect();
        for directory in self.binary_paths.iter().filter_map(|path| path.parent()).chain([Path::new(".")]) {
            paths.extend([directory.join(path), directory.join(path.file_name()?)]);
        }
        Some(paths)
    }

    /// `None` unless the file at `path` holds the unit with the id `load.dwo_id`.
    fn load_unit_file(&self, path: &Path, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let mut elf = Elf::parse(Bytes::map_file(path)?)?;
        // A compiler overwrites the file in place.
        elf.bytes = elf.bytes.copy_to_heap();
        let mut dwarf = Dwarf::load(|id| self.load_section(&elf, id)).ok()?;
        dwarf.make_dwo(&load.parent);
        let mut headers = dwarf.units();
        let has_unit = std::iter::from_fn(|| headers.next().ok()?)
            .any(|header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(load.dwo_id)));
        has_unit.then_some(dwarf)
    }

    fn load_section(&self, elf: &Elf, id: SectionId) -> gimli::Result<Reader> {
        let bytes = id.dwo_name().and_then(|name| elf.read_section(name)).unwrap_or_default();
        // SAFETY: the bytes never move, `sections` keeps them for as long as `self` lives, and `self` outlives the
        // context that holds the reader.
        let slice = unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
        self.sections.borrow_mut().push(bytes);
        Ok(Reader::new(slice, LittleEndian))
    }
}
