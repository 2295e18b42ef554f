//! The code of one process at the time of one sample.

use smallvec::SmallVec;

use super::address_space::{AddressSpaces, Region};
use super::sources::{Origin, Source, Sources};
use crate::binary::{CodeQuery, FrameInfo, UnwindTable};
use crate::recording::CodeAddress;

/// Generated code that appears only as a caller is compared with the process's memory at most this often.
const CALLER_VERIFICATION_INTERVAL_NS: u64 = 50_000_000;

pub struct CodeMap<'a> {
    pub sources: &'a mut Sources,
    address_spaces: &'a AddressSpaces,
    pid: u32,
    tid: u32,
    time_ns: u64,
    /// Consecutive frames are usually in the same region.
    last_region: Option<Region>,
}

impl<'a> CodeMap<'a> {
    pub fn new(sources: &'a mut Sources, address_spaces: &'a AddressSpaces, pid: u32, tid: u32, time_ns: u64) -> Self {
        CodeMap { sources, address_spaces, pid, tid, time_ns, last_region: None }
    }

    fn find_region(&mut self, ip: u64) -> Option<Region> {
        let cached = self.last_region.filter(|region| (region.start..region.end).contains(&ip));
        self.last_region = cached.or_else(|| self.address_spaces.find_region(self.pid, ip));
        self.last_region
    }

    /// The code address of a stack frame at `ip`, or `None` if `ip` is in no executable mapping.
    pub fn locate_frame(&mut self, ip: u64) -> Option<CodeAddress> {
        let region = self.find_region(ip)?;
        let query = CodeQuery {
            is_instruction_start: false,
            max_age_ns: CALLER_VERIFICATION_INTERVAL_NS,
            ..region.build_query(self.tid, ip, self.time_ns)
        };
        let address = self.sources.locate_code(region, self.pid, query);
        self.sources.entries[address.library as usize].is_sampled = true;
        Some(address)
    }

    pub fn find_unwind_table(&mut self, address: CodeAddress) -> Option<&mut UnwindTable> {
        let index = address.library as usize;
        if self.sources.entries[index].unwind_table.is_none() {
            self.sources.capture_file(address.library, self.pid);
            self.sources.entries[index].unwind_table = Some(self.sources.build_unwind_table(index).map(Box::new));
        }
        self.sources.entries[index].unwind_table.as_mut()?.as_deref_mut()
    }

    /// `None` unless `address` is in an available file.
    pub fn find_frame_info(&mut self, address: CodeAddress) -> Option<FrameInfo> {
        self.find_unwind_table(address)?.find_frame(address.address)
    }

    pub fn is_vdso(&self, address: CodeAddress) -> bool {
        self.sources.entries[address.library as usize].path == b"[vdso]"
    }

    /// Whether `ip` is in a file whose code is available.
    pub fn is_file_code(&mut self, ip: u64) -> bool {
        self.find_region(ip).is_some_and(|region| self.find_unwind_table(region.to_code_address(ip)).is_some())
    }

    /// Up to `length` bytes of code at `ip`; fewer if they are unavailable.
    pub fn read_code(&mut self, ip: u64, length: usize) -> SmallVec<[u8; 16]> {
        let mut read = || {
            let address = self.find_region(ip)?.to_code_address(ip);
            if let Origin::Generated { index } = self.sources.entries[address.library as usize].origin {
                let code = &self.sources.generated_sources[index].code;
                return Some(code.versions[usize::from(code.get_current_version(ip)?)].read_bytes(ip, length));
            }
            let elf = &self.find_unwind_table(address)?.elf;
            let start = elf.offset_to_address(address.address)?;
            Some(elf.read_range(start..start.saturating_add(length as u64))?.into())
        };
        read().unwrap_or_default()
    }
}

impl Sources {
    /// The code address of `query` in `region` of process `pid`. Captures what `finish` needs for it.
    pub fn locate_code(&mut self, region: Region, pid: u32, query: CodeQuery) -> CodeAddress {
        let mut address = region.to_code_address(query.address);
        match self.entries[region.source as usize].origin {
            Origin::Opened(_) => self.capture_file(region.source, pid),
            Origin::Generated { index } if self.is_live() => match self.locate_version(index, &query) {
                Some(source) => address.library = source,
                None => address.address = 0,
            },
            _ => {}
        }
        address
    }

    /// The index of the source for the version of `generated_sources[index]` that `query` ran.
    fn locate_version(&mut self, index: usize, query: &CodeQuery) -> Option<u32> {
        let generated = &mut self.generated_sources[index];
        let (pid, previous_change_count) = (generated.pid, generated.code.change_count);
        let version = generated.locate_version(query, &mut self.generated_code_usage);
        self.rewritten_pids.extend((generated.code.change_count > previous_change_count).then_some(pid));
        let version = usize::from(version?);
        while self.generated_sources[index].version_sources.len() <= version {
            let path = self.entries[self.generated_sources[index].version_sources[0] as usize].path.clone();
            let source = self.add_source(&path, Origin::Generated { index });
            self.generated_sources[index].version_sources.push(source);
        }
        Some(self.generated_sources[index].version_sources[version])
    }

    fn build_unwind_table(&self, index: usize) -> Option<UnwindTable> {
        let Source { path, origin, .. } = &self.entries[index];
        let elf = match origin {
            Origin::Binary(binary) => binary.elf.clone(),
            Origin::Stored { build_id, inode, .. } => {
                let build_id = build_id.as_ref().or(self.build_ids.get(path));
                self.build_query(path, build_id.map(Vec::as_slice), *inode).find_elf()?
            }
            _ => return None,
        };
        Some(UnwindTable::new(elf))
    }
}
