//! Recognizes anonymous mappings that hold the code of a file, as when a program moves its text to huge pages.

use super::Collector;
use super::address_space::Region;
use super::sources::{Origin, UNKNOWN_SOURCE};
use crate::binary::{Process, bytes_to_path};
use crate::stream::Mapping;

impl Collector {
    /// The region of the file whose code the new `mapping` holds, if it is anonymous and replaces that file's.
    pub(super) fn find_moved_code(&mut self, mapping: &Mapping) -> Option<Region> {
        let (start, end) = (mapping.start, mapping.start.checked_add(mapping.len).filter(|_| mapping.is_anonymous())?);
        let find_file_region = |address| {
            let region = self.address_spaces.find_region(mapping.pid, address)?;
            (!matches!(self.sources.entries[region.source as usize].origin, Origin::Generated { .. })).then_some(region)
        };
        let replaced = find_file_region(start).or_else(|| find_file_region(end.checked_sub(1)?))?;
        if self.sources.is_live() {
            return self.match_moved_code(mapping, &Process(mapping.pid).list_moved_code());
        }
        // The bytes are unavailable. A library's addresses can be reused after `dlclose`, but not an executable's.
        let path = bytes_to_path(&self.sources.entries[replaced.source as usize].path);
        let is_executable = path.has_root() && path.extension().is_none();
        (is_executable && replaced.start <= start && end <= replaced.end).then_some(Region { start, end, ..replaced })
    }

    /// The region of the anonymous `mapping`, if it is in `moved_code`. Otherwise the copy may be incomplete, so
    /// `recheck_moved_code` compares it again.
    pub(super) fn match_moved_code(&mut self, mapping: &Mapping, moved_code: &[Mapping]) -> Option<Region> {
        let (start, end) = (mapping.start, mapping.start.saturating_add(mapping.len));
        let region = Region { start, end, source: UNKNOWN_SOURCE, bias: 0, inode: mapping.inode };
        let moved_region = self.create_moved_region(region, moved_code);
        self.unverified_regions.extend(moved_region.is_none().then_some((mapping.pid, mapping.start)));
        moved_region
    }

    /// Compares the region of the sampled address `ip` with its file for the last time, since its copy is now complete.
    pub(super) fn recheck_moved_code(&mut self, pid: u32, ip: u64) {
        if !self.unverified_regions.is_empty()
            && let Some(region) = self.address_spaces.find_region(pid, ip)
            && self.unverified_regions.remove(&(pid, region.start))
            && let Some(moved_region) = self.create_moved_region(region, &Process(pid).list_moved_code())
        {
            self.address_spaces.insert_region(pid, moved_region);
        }
    }

    fn create_moved_region(&mut self, anonymous: Region, moved_code: &[Mapping]) -> Option<Region> {
        let file = moved_code.iter().find(|file| (file.start..file.start + file.len).contains(&anonymous.start))?;
        let Region { end, source, bias, .. } = self.sources.create_region(file);
        Some(Region { end: end.min(anonymous.end), source, bias, ..anonymous })
    }
}
