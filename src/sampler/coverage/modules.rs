//! The breakpoint sites of each binary, and which of its lines have run. All processes share this state.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::binary::{Binary, Bytes, Elf, Process, SourceLine, StatementTable, bytes_to_path, strip_deleted_suffix};
use crate::isa::Isa;
use crate::os::file::get_file_identity;
use crate::os::ptrace::BREAKPOINT_INSTRUCTION;
use crate::recording::{CodeOrigin, Coverage, file_name};
use crate::stream::Mapping;
use crate::text::escape_unprintable;

/// Prefixes of the file names of dynamic loaders.
const LOADER_NAMES: [&str; 3] = ["ld-", "ld.so", "linker"];

pub struct Site {
    /// The offset in the file.
    pub offset: u64,
    /// The bytes that the breakpoint replaces.
    pub original_bytes: [u8; BREAKPOINT_INSTRUCTION.len()],
    /// Empty for the loader's hook.
    line_indexes: SmallVec<[u32; 2]>,
}

impl Site {
    pub fn is_loader_hook(&self) -> bool {
        self.line_indexes.is_empty()
    }
}

struct LineState {
    source: SourceLine,
    site_indexes: SmallVec<[u32; 2]>,
    is_covered: bool,
}

pub struct Module {
    /// Sorted by offset.
    pub sites: Vec<Site>,
    lines: Vec<LineState>,
    /// The indexes of the sites that need no breakpoint any more, in the order in which their lines ran.
    pub retired_sites: Vec<usize>,
}

impl Module {
    fn new(binary: &Binary, table: StatementTable) -> Module {
        let create_state = |source| LineState { source, site_indexes: SmallVec::new(), is_covered: false };
        let mut lines: Vec<LineState> = table.lines.into_iter().map(create_state).collect();
        let hook_offset = binary.find_loader_hook();
        let create_site = |(offset, line_indexes): (u64, SmallVec<[u32; 2]>)| {
            let original_bytes = *binary.elf.bytes.get(offset as usize..)?.first_chunk()?;
            // A breakpoint of the program's own must still raise SIGTRAP.
            (original_bytes != BREAKPOINT_INSTRUCTION).then_some(Site { offset, original_bytes, line_indexes })
        };
        let groups = table.statements.chunk_by(|a, b| a.0 == b.0).filter(|group| Some(group[0].0) != hook_offset);
        let line_sites = groups.map(|group| (group[0].0, group.iter().map(|&(_, line_index)| line_index).collect()));
        let hook_site = hook_offset.map(|offset| (offset, SmallVec::new()));
        let mut sites: Vec<Site> = line_sites.chain(hook_site).filter_map(create_site).collect();
        sites.sort_by_key(|site| site.offset);
        for (site_index, site) in (0..).zip(&sites) {
            site.line_indexes.iter().for_each(|&line_index| lines[line_index as usize].site_indexes.push(site_index));
        }
        Module { sites, lines, retired_sites: Vec::new() }
    }

    /// The indexes of the sites at the file offsets `offsets`.
    pub fn find_sites(&self, offsets: Range<u64>) -> Range<usize> {
        let count_sites_below = |offset| self.sites.partition_point(|site| site.offset < offset);
        count_sites_below(offsets.start)..count_sites_below(offsets.end)
    }

    pub fn needs_breakpoint(&self, site_index: usize) -> bool {
        let site = &self.sites[site_index];
        site.is_loader_hook() || site.line_indexes.iter().any(|&index| !self.lines[index as usize].is_covered)
    }

    pub fn record_hit(&mut self, site_index: usize) {
        for line_index in self.sites[site_index].line_indexes.clone() {
            let line = &mut self.lines[line_index as usize];
            if !std::mem::replace(&mut line.is_covered, true) {
                for index in line.site_indexes.clone().into_iter().map(|index| index as usize) {
                    let is_retired = !self.needs_breakpoint(index);
                    self.retired_sites.extend(is_retired.then_some(index));
                }
            }
        }
    }
}

/// A file's device and inode, size and modification time.
type FileVersion = (Option<(u64, u64)>, u64, Option<SystemTime>);

#[derive(Default)]
pub struct ModuleTable {
    pub modules: Vec<Module>,
    indexes: FxHashMap<FileVersion, Option<usize>>,
    /// The file names of the user's binaries that have no line of the user's sources.
    pub names_without_lines: BTreeSet<String>,
    /// The path of the first program that was skipped because it is in a system directory.
    pub system_program: Option<String>,
}

impl ModuleTable {
    /// The index of the module of `mapping`, which is read on first use. `None` if it cannot have breakpoints.
    pub fn load_module(&mut self, mapping: &Mapping) -> Option<usize> {
        let path = escape_unprintable(strip_deleted_suffix(&mapping.path));
        let origin = CodeOrigin::from_library_path(&path);
        let is_loader = LOADER_NAMES.iter().any(|name| file_name(&path).starts_with(name));
        if mapping.path.is_empty() || origin == CodeOrigin::System && !is_loader {
            if path.starts_with('/') && !file_name(&path).contains(".so") {
                self.system_program.get_or_insert_with(|| path.into());
            }
            return None;
        }
        let bytes = Process(mapping.pid).open_mapped_file(mapping)?;
        let metadata = bytes.metadata()?;
        let version = (get_file_identity(metadata), metadata.len(), metadata.modified().ok());
        *self.indexes.entry(version).or_insert_with(|| {
            let module = read_module(bytes, mapping, origin)?;
            if module.lines.is_empty() && origin == CodeOrigin::User {
                self.names_without_lines.insert(file_name(&path).into());
            }
            self.modules.push(module);
            Some(self.modules.len() - 1)
        })
    }

    pub fn build_coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for line in self.modules.iter().flat_map(|module| &module.lines).filter(|line| !line.site_indexes.is_empty()) {
            coverage
                .get_lines_mut(&line.source.file, &line.source.function)
                .add_line(line.source.line, line.is_covered);
        }
        coverage
    }
}

fn read_module(bytes: Bytes, mapping: &Mapping, origin: CodeOrigin) -> Option<Module> {
    let elf = Elf::parse(bytes).filter(|elf| elf.isa == Isa::HOST)?;
    let roots = Process(mapping.pid).find_distinct_root().into_iter().chain([PathBuf::from("/")]).collect();
    let binary = Binary::new(elf, bytes_to_path(strip_deleted_suffix(&mapping.path)), roots, Vec::new());
    let table = match origin {
        CodeOrigin::System => StatementTable::default(),
        _ => binary.list_statements(|path| CodeOrigin::from_source_path(path) == CodeOrigin::User),
    };
    Some(Module::new(&binary, table))
}
