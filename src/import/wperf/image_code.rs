//! A module's code, names and lines from its PE image and PDB. The document has no GUID, so the image is checked against
//! the layout and the lines that it does have.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::distribution::{FunctionOwners, extract_short_name, find_source_line};
use super::modules::Module;
use crate::binary::{Binary, Bytes, Elf, encode_hex, find_by_suffix, to_local_path};
use crate::recording::{EventRole, Library};

pub struct ImageSearch<'s> {
    pub symfs: Option<&'s Path>,
    /// When the document was written. A file at its recorded path that is newer has been rebuilt.
    pub write_time: SystemTime,
    /// The main event's count without a symbol, which may lie in any function.
    pub unknown_count: u64,
}

impl ImageSearch<'_> {
    /// Builds the library from the first image that passes every check. `None` if there is no candidate, and the first
    /// candidate's error if all fail.
    pub fn build_library(&self, module: &Module) -> Option<Result<Library>> {
        let is_unchanged =
            |path: &Path| path.metadata().and_then(|file| file.modified()).is_ok_and(|time| time <= self.write_time);
        let original = to_local_path(&module.path).filter(|path| is_unchanged(path));
        let mut first_error = None;
        for path in self.symfs.into_iter().flat_map(|symfs| find_by_suffix(symfs, &module.path)).chain(original) {
            let Some(bytes) = Bytes::map_file(&path) else { continue };
            match self.read_image(module, &path, bytes).with_context(|| format!("{} is not used", path.display())) {
                Ok(library) => return Some(Ok(library)),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        first_error.map(Err)
    }

    fn read_image(&self, module: &Module, path: &Path, bytes: Bytes) -> Result<Library> {
        let image = Elf::parse_pe(bytes).filter(|image| image.isa.is_some());
        let image = image.context("it is not a PE image for x86-64 or AArch64")?;
        let has_same_layout = (module.sections.is_empty() || module.sections == image.list_pe_sections())
            && module.entry_point.is_none_or(|address| image.read_pe_entry_point() == Some(address));
        ensure!(has_same_layout, "it is of another build than the sampled one: its sections or entry point differ");
        let binary = Binary::new(image, path, self.symfs.map(Into::into).into_iter().collect(), Vec::new());
        drop(binary.lock_pdb()?);
        let library = disassemble_sampled_functions(&binary, module);
        ensure!(
            has_same_lines(module, &library) && self.has_same_functions(module, &library),
            "it is of another build than the sampled one: the sampled addresses are in other functions or lines"
        );
        Ok(library)
    }

    /// Whether most samples with an address are in the functions that the document lists. Folded functions can differ.
    fn has_same_functions(&self, module: &Module, library: &Library) -> bool {
        let owners = FunctionOwners::new(module, library);
        let (mut total, mut unexpected_count) = (0u64, 0u64);
        for (&address, counts) in &module.address_counts {
            total = total.saturating_add(counts[EventRole::Main]);
            if owners.find_owner(library, address).is_none() {
                unexpected_count = unexpected_count.saturating_add(counts[EventRole::Main]);
            }
        }
        unexpected_count.saturating_sub(self.unknown_count) <= total / 2
    }
}

fn disassemble_sampled_functions(binary: &Binary, module: &Module) -> Library {
    let listed_addresses = module.functions.values().flat_map(|function| function.instructions.keys());
    let names = module.functions.keys().map(|name| extract_short_name(name)).collect();
    let addresses = listed_addresses.chain(module.address_counts.keys()).copied();
    let addresses: BTreeSet<u64> = addresses.chain(binary.find_functions_by_name(&names)).collect();
    let addresses = Vec::from_iter(addresses);
    let disassemble =
        |range| binary.disassemble_function(range, &[], |layout| (0..layout.instruction_count()).collect());
    let mut library = Library {
        build_id: Some(encode_hex(binary.build_id_or_digest())),
        isa: binary.elf.isa,
        functions: binary.find_function_ranges(&addresses).into_iter().map(disassemble).collect(),
        ..Library::default()
    };
    binary.annotate_frames(&mut library, true);
    library
}

/// Whether most of the listed instructions have their listed line number in `library`.
fn has_same_lines(module: &Module, library: &Library) -> bool {
    let instructions = module.functions.values().flat_map(|function| &function.instructions);
    let different = instructions.clone().filter(|&(&address, (listed_line, _))| {
        find_source_line(library, address).is_none_or(|(_, line_number)| line_number != listed_line.1)
    });
    different.count() <= instructions.count() / 2
}
