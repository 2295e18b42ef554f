//! The region, function and unwind rule of each return address, each computed once.

use crate::call_frames::{self, Rule};
use crate::layout::{MAX_REGIONS, Region};
use crate::mappings::{LoadedFile, MappingReader};
use crate::output::Output;
use crate::table::Table;

/// An entry point without a table, such as the dynamic loader's, makes its calls within this many bytes.
const ENTRY_POINT_BYTES: u64 = 64;
/// After this many addresses outside all code, /proc/self/maps is read with exponential backoff.
const MAX_MISSES_WITHOUT_BACKOFF: u64 = 64;

#[derive(Clone, Copy)]
pub struct CallSite {
    pub region: u32,
    /// The offset of the return address in its region.
    pub offset: u32,
    /// 0 if unknown.
    pub function_start: u64,
    pub rule: Rule,
}

/// Zeroes are an empty cache.
pub struct CallSiteCache {
    sites: Table<CallSite>,
    miss_count: u64,
    reader: MappingReader,
    /// Indexed like the regions of the output.
    regions: [RegionState; MAX_REGIONS],
}

#[derive(Clone, Copy)]
struct RegionState {
    is_mapped: bool,
    file: LoadedFile,
}

impl CallSiteCache {
    /// `None` if `return_address` is not in executable memory.
    #[inline]
    pub fn find_site(&mut self, return_address: u64, output: &mut Output) -> Option<CallSite> {
        self.sites.get(return_address).or_else(|| self.add_site(return_address, output))
    }

    /// Discards what the unloading of a library can have invalidated.
    pub fn invalidate(&mut self, output: &mut Output) {
        self.sites.clear();
        self.regions[..output.regions_mut().len()].iter_mut().for_each(|state| state.is_mapped = false);
    }

    #[cold]
    fn add_site(&mut self, return_address: u64, output: &mut Output) -> Option<CallSite> {
        let address = return_address.checked_sub(1)?;
        let region = self.find_region(address, output)?;
        let LoadedFile { entry_point, eh_frame_header } = self.regions[region].file;
        // SAFETY: the header is that of the file that is mapped at `address`.
        let described = (eh_frame_header != 0).then(|| unsafe { call_frames::find_rule(eh_frame_header, address) });
        let is_entry_point = address.wrapping_sub(entry_point) < ENTRY_POINT_BYTES;
        let (function_start, rule) =
            described.flatten().unwrap_or((0, if is_entry_point { Rule::OUTERMOST } else { Rule::FRAME_RECORD }));
        let offset = (return_address - output.regions_mut()[region].start).try_into().ok()?;
        let site = CallSite { region: region as u32, offset, function_start, rule };
        _ = self.sites.insert(return_address, site);
        Some(site)
    }

    fn find_region(&mut self, address: u64, output: &mut Output) -> Option<usize> {
        let contains_address =
            |(region, state): (&Region, &RegionState)| state.is_mapped && (region.start..region.end).contains(&address);
        if let Some(index) = output.regions_mut().iter().zip(&self.regions).position(contains_address) {
            return Some(index);
        }
        self.miss_count += 1;
        (self.miss_count <= MAX_MISSES_WITHOUT_BACKOFF || self.miss_count.is_power_of_two()).then_some(())?;
        let file = self.reader.find_mapping(address)?;
        let identify = |region: &Region| (region.start, region.end, region.offset, region.inode);
        let known_index =
            output.regions_mut().iter().position(|known| identify(known) == identify(&self.reader.region));
        let index = known_index.or_else(|| Some(output.push_region(&self.reader.region)? as usize))?;
        self.regions[index] = RegionState { is_mapped: true, file };
        self.miss_count -= 1;
        Some(index)
    }
}
