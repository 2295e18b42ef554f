//! The breakpoints in one process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::modules::{Module, ModuleTable};
use crate::binary::Process;
use crate::os::ptrace::BREAKPOINT_INSTRUCTION;
use crate::stream::Mapping;

/// The sites of one such block take one read and one write.
const BLOCK_SIZE: u64 = 4096;

/// A module's executable mapping.
#[derive(Clone)]
struct Image {
    mapping: Mapping,
    module_index: usize,
    /// How many of the module's retired sites have been restored here.
    restored_count: usize,
}

#[derive(Clone, Copy)]
pub struct SiteLocation {
    image_index: usize,
    pub module_index: usize,
    pub site_index: usize,
}

pub struct AddressSpace {
    /// `None` if the process is not dumpable.
    memory: Option<File>,
    images: Vec<Image>,
    /// False once all breakpoints have been removed.
    is_enabled: bool,
}

pub fn open_memory(tid: u32) -> io::Result<File> {
    File::options().read(true).write(true).open(Process(tid).proc_path("mem"))
}

impl AddressSpace {
    /// `parent` is the address space that thread `tid` has a copy of, breakpoints included.
    pub fn new(tid: u32, parent: Option<&AddressSpace>) -> AddressSpace {
        let images = parent.map_or(Vec::new(), |parent| parent.images.clone());
        AddressSpace { memory: open_memory(tid).ok(), images, is_enabled: true }
    }

    /// Forgets the images that were unmapped, and inserts breakpoints into the new ones.
    pub fn update_images(&mut self, tid: u32, table: &mut ModuleTable) -> io::Result<()> {
        let mappings: Vec<Mapping> = Process(tid).read_private_code_mappings()?.collect();
        let get_identity = |mapping: &Mapping| (mapping.start, mapping.len, mapping.offset, mapping.inode);
        // A program that moves its code to huge pages copies the breakpoints into anonymous memory.
        let is_mapped = |old: &Mapping, new: &Mapping| {
            let is_anonymous = new.inode == Some(0) || new.path.starts_with(b"/anon_hugepage");
            get_identity(old) == get_identity(new)
                || is_anonymous && new.start < old.start + old.len && old.start < new.start + new.len
        };
        self.images.retain(|image| mappings.iter().any(|mapping| is_mapped(&image.mapping, mapping)));
        let mut result = Ok(());
        for mapping in mappings {
            if self.images.iter().any(|image| is_mapped(&image.mapping, &mapping)) {
                continue;
            }
            let Some(module_index) = table.load_module(&mapping) else { continue };
            let module = &table.modules[module_index];
            let image = Image { mapping, module_index, restored_count: module.retired_sites.len() };
            result = result.and(self.write_sites(&image, module, 0..module.sites.len()));
            self.images.push(image);
        }
        result
    }

    pub fn find_site(&self, address: u64, table: &ModuleTable) -> Option<SiteLocation> {
        self.images.iter().enumerate().find_map(|(image_index, &Image { ref mapping, module_index, .. })| {
            let offset = mapping.offset + address.checked_sub(mapping.start).filter(|&delta| delta < mapping.len)?;
            let site_index = table.modules[module_index].find_sites(offset..offset + 1).next()?;
            Some(SiteLocation { image_index, module_index, site_index })
        })
    }

    /// Restores the site at `location`, which must be retired.
    pub fn restore_site(&self, location: SiteLocation, table: &ModuleTable) -> io::Result<()> {
        self.write_sites(
            &self.images[location.image_index],
            &table.modules[location.module_index],
            [location.site_index],
        )
    }

    /// Restores the sites whose lines have run, in any process, since the last call. A failure only costs a trap.
    pub fn restore_retired_sites(&mut self, table: &ModuleTable) {
        for index in 0..self.images.len() {
            let module = &table.modules[self.images[index].module_index];
            let start = std::mem::replace(&mut self.images[index].restored_count, module.retired_sites.len());
            let mut site_indexes = module.retired_sites[start..].to_vec();
            site_indexes.sort_unstable();
            _ = self.write_sites(&self.images[index], module, site_indexes);
        }
    }

    /// Removes every breakpoint, and inserts none from now on.
    pub fn restore_all_sites(&mut self, tid: u32, table: &mut ModuleTable) {
        if std::mem::take(&mut self.is_enabled) {
            // This fails if the process is no longer dumpable, and a write fails if it has exited.
            _ = self.update_images(tid, table);
            for image in &self.images {
                let module = &table.modules[image.module_index];
                _ = self.write_sites(image, module, 0..module.sites.len());
            }
        }
    }

    /// Inserts or removes the breakpoint of each of the sorted `site_indexes`, according to whether it is needed. Bytes
    /// that are neither the file's nor a breakpoint are left unchanged.
    fn write_sites(
        &self,
        image: &Image,
        module: &Module,
        site_indexes: impl IntoIterator<Item = usize>,
    ) -> io::Result<()> {
        let Mapping { start, len, offset, .. } = image.mapping;
        let mapped_sites = module.find_sites(offset..offset + len);
        let site_indexes: Vec<usize> = site_indexes.into_iter().filter(|index| mapped_sites.contains(index)).collect();
        let get_address = |index: usize| start + (module.sites[index].offset - offset);
        let write_block = |indexes: &[usize]| -> io::Result<()> {
            let memory = self.memory.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
            let (first_address, last_address) = (get_address(indexes[0]), get_address(indexes[indexes.len() - 1]));
            let mut code = vec![0; (last_address - first_address) as usize + BREAKPOINT_INSTRUCTION.len()];
            memory.read_exact_at(&mut code, first_address)?;
            let mut has_changed = false;
            for &index in indexes {
                let (old_bytes, new_bytes) = match self.is_enabled && module.needs_breakpoint(index) {
                    true => (module.sites[index].original_bytes, BREAKPOINT_INSTRUCTION),
                    false => (BREAKPOINT_INSTRUCTION, module.sites[index].original_bytes),
                };
                let bytes = &mut code[(get_address(index) - first_address) as usize..][..old_bytes.len()];
                if *bytes == old_bytes {
                    bytes.copy_from_slice(&new_bytes);
                    has_changed = true;
                }
            }
            if has_changed { memory.write_all_at(&code, first_address) } else { Ok(()) }
        };
        let blocks = site_indexes.chunk_by(|&a, &b| get_address(a) / BLOCK_SIZE == get_address(b) / BLOCK_SIZE);
        blocks.map(write_block).fold(Ok(()), Result::and)
    }
}
