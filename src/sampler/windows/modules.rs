//! Follows the modules of one process, and reports their code sections as mappings.

use std::collections::BTreeMap;

use crate::binary::{Bytes, Elf, normalize_windows_path};
use crate::os::clock::{self, MILLISECOND};
use crate::os::windows::Process;
use crate::recording::file_name;
use crate::stream::{Mapping, Record};

/// The minimum time between two readings of the module list, after a sample inside and outside the known modules.
const REFRESH_INTERVAL_NS: u64 = 50 * MILLISECOND;
const MISS_REFRESH_INTERVAL_NS: u64 = 5 * MILLISECOND;
/// After a sample inside the known modules, readings take at most the reciprocal of this as their share of the time.
const REFRESH_BACKOFF: u64 = 20;
/// The modules that hold the system call stubs.
const SYSTEM_CALL_MODULES: [&str; 2] = ["ntdll.dll", "win32u.dll"];
const RETURN_OPCODE: u8 = 0xc3;

struct Module {
    path: String,
    image: Elf,
}

#[derive(Default)]
pub struct ModuleMap {
    pid: u32,
    pub program_name: String,
    /// By base address. `None` if the file is not a readable 64-bit image.
    modules: BTreeMap<u64, Option<Module>>,
    last_refresh_ns: Option<u64>,
    listing_duration_ns: u64,
}

impl ModuleMap {
    pub fn new(pid: u32) -> ModuleMap {
        ModuleMap { pid, ..ModuleMap::default() }
    }

    /// False while the process is still being loaded.
    pub fn has_been_read(&self) -> bool {
        self.last_refresh_ns.is_some()
    }

    /// Reports the modules that are new, if a sample at `ip` makes a refresh due.
    pub fn refresh_modules(&mut self, process: &Process, ip: u64, now_ns: u64, sink: &mut dyn FnMut(Record)) {
        let interval_ns = match self.find_code(ip) {
            Some(_) => REFRESH_INTERVAL_NS.max(REFRESH_BACKOFF * self.listing_duration_ns),
            None => MISS_REFRESH_INTERVAL_NS,
        };
        if self.last_refresh_ns.is_some_and(|last_ns| now_ns < last_ns + interval_ns) {
            return;
        }
        let Ok(bases) = process.list_module_bases() else { return };
        (self.last_refresh_ns, self.listing_duration_ns) = (Some(now_ns), clock::now_ns() - now_ns);
        let mut previous_modules = std::mem::take(&mut self.modules);
        for &base in &bases {
            let module = previous_modules.remove(&base).or_else(|| {
                let path = process.read_module_path(base)?;
                let image = Bytes::map_file(&path).and_then(Elf::parse_pe);
                let module = image.map(|image| Module { path: normalize_windows_path(&path.to_string_lossy()), image });
                module
                    .iter()
                    .flat_map(|module| module.list_mappings(self.pid, base))
                    .map(Record::Map)
                    .for_each(&mut *sink);
                Some(module)
            });
            self.modules.extend(module.map(|module| (base, module)));
        }
        if let Some(program) = bases.first().and_then(|base| self.modules.get(base)?.as_ref()) {
            self.program_name = file_name(&program.path).into();
        }
    }

    /// Whether a thread at `ip` is in the kernel: a system call stub resumes at its `ret`.
    pub fn is_in_system_call(&self, ip: u64) -> bool {
        self.find_code(ip).is_some_and(|(module, opcode)| {
            let is_module = |name: &&str| file_name(&module.path).eq_ignore_ascii_case(name);
            opcode == RETURN_OPCODE && SYSTEM_CALL_MODULES.iter().any(is_module)
        })
    }

    /// The module that contains `ip`, and the byte there.
    fn find_code(&self, ip: u64) -> Option<(&Module, u8)> {
        let (base, module) = self.modules.range(..=ip).next_back()?;
        let module = module.as_ref()?;
        Some((module, *module.image.read_range(ip - base..ip - base + 1)?.first()?))
    }
}

impl Module {
    fn list_mappings(&self, pid: u32, base: u64) -> impl Iterator<Item = Mapping> {
        self.image.code_segments().filter_map(move |section| {
            Some(Mapping {
                pid,
                start: base + section.start,
                len: section.end - section.start,
                offset: self.image.address_to_offset(section.start)?,
                path: self.path.as_bytes().into(),
                inode: None,
                build_id: self.image.build_id.clone(),
            })
        })
    }
}
