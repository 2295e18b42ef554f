//! The functions and source lines of the addresses in stacks, each resolved once.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::recording::{CodeAddress, CodeOrigin, Library, Recording, ResolvedFrame, is_standard_name};

/// An index into `FrameTable::functions`. A function is identified by its library and name, inlined or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

impl FunctionId {
    /// The placeholder for the unknown callers of a truncated stack.
    pub const TRUNCATED: FunctionId = FunctionId(0);
}

#[derive(Clone, Copy, Debug)]
pub struct StackFunction<'p> {
    /// The library's file name for code in no known function.
    pub name: &'p str,
    pub aliases: &'p [String],
    /// The library's path.
    pub library: &'p str,
    pub origin: CodeOrigin,
    /// Whether it occurs only inlined.
    pub is_inlined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackFrame<'p> {
    pub function: FunctionId,
    /// The source file and line.
    pub location: Option<(&'p str, u32)>,
    pub origin: CodeOrigin,
}

impl StackFrame<'_> {
    /// Lower is closer to a line that the user can edit. A system library's line is no better than its name.
    pub fn rank(&self) -> (CodeOrigin, bool) {
        (self.origin, self.origin != CodeOrigin::System && self.location.is_none())
    }
}

/// An index into `FrameTable::sites`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(pub u32);

pub struct FrameTable<'p> {
    pub functions: Vec<StackFunction<'p>>,
    /// Each address, and the range of its frames.
    sites: Vec<(u64, Range<u32>)>,
    frames: Vec<StackFrame<'p>>,
    function_ids: FxHashMap<(&'p str, &'p str), FunctionId>,
    site_ids: FxHashMap<CodeAddress, SiteId>,
    path_origins: FxHashMap<&'p str, CodeOrigin>,
    library_origins: FxHashMap<&'p str, CodeOrigin>,
}

impl<'p> FrameTable<'p> {
    pub(in crate::report) fn new() -> FrameTable<'p> {
        let truncated = StackFunction {
            name: "[truncated]",
            aliases: &[],
            library: "",
            origin: CodeOrigin::System,
            is_inlined: false,
        };
        FrameTable {
            functions: vec![truncated],
            sites: Vec::new(),
            frames: Vec::new(),
            function_ids: FxHashMap::default(),
            site_ids: FxHashMap::default(),
            path_origins: FxHashMap::default(),
            library_origins: FxHashMap::default(),
        }
    }

    pub fn get_function(&self, function: FunctionId) -> &StackFunction<'p> {
        &self.functions[function.0 as usize]
    }

    /// `library` is a path, as in `StackFunction`.
    pub fn find_function(&self, library: &'p str, name: &'p str) -> Option<FunctionId> {
        self.function_ids.get(&(library, name)).copied()
    }

    /// The frames of `site`, outermost first. Never empty.
    pub fn get_frames(&self, site: SiteId) -> &[StackFrame<'p>] {
        let (_, range) = &self.sites[site.0 as usize];
        &self.frames[range.start as usize..range.end as usize]
    }

    /// The innermost frame of `site` in the user's code, or else in a dependency. If all are system code, it is the
    /// outermost, since the innermost is a helper such as `__exchange_and_add`.
    pub fn find_user_frame(&self, site: SiteId) -> &StackFrame<'p> {
        let frames = self.get_frames(site);
        let best = frames.iter().rev().min_by_key(|frame| frame.rank());
        best.filter(|frame| frame.origin != CodeOrigin::System).unwrap_or(&frames[0])
    }

    /// The address of `site` in its library.
    pub fn get_address(&self, site: SiteId) -> u64 {
        self.sites[site.0 as usize].0
    }

    pub(in crate::report) fn intern_address(&mut self, recording: &'p Recording, address: CodeAddress) -> SiteId {
        if let Some(&site) = self.site_ids.get(&address) {
            return site;
        }
        let library = &recording.libraries[address.library as usize];
        let site = self.push_site(library, address.address, recording.resolve_address(address));
        self.site_ids.insert(address, site);
        site
    }

    /// The site at `address`, whose frames are those of `original`.
    pub(super) fn copy_site(&mut self, original: SiteId, address: u64) -> SiteId {
        let (original_address, frames) = self.sites[original.0 as usize].clone();
        if address == original_address {
            return original;
        }
        self.sites.push((address, frames));
        SiteId(self.sites.len() as u32 - 1)
    }

    pub(super) fn push_site(
        &mut self,
        library: &'p Library,
        address: u64,
        frames: impl IntoIterator<Item = ResolvedFrame<'p>>,
    ) -> SiteId {
        let start = self.frames.len() as u32;
        let library_origin =
            *self.library_origins.entry(&library.name).or_insert_with(|| CodeOrigin::from_library(library));
        for ResolvedFrame { function: name, location, is_inlined, .. } in frames {
            let origin = library_origin.max(match location {
                Some((path, _)) => *self.path_origins.entry(path).or_insert_with(|| CodeOrigin::from_source_path(path)),
                None if is_standard_name(name) => CodeOrigin::System,
                None => CodeOrigin::User,
            });
            let function = *self.function_ids.entry((&library.name, name)).or_insert_with(|| {
                self.functions.push(StackFunction {
                    name,
                    aliases: library.get_aliases(name),
                    library: &library.name,
                    origin,
                    is_inlined,
                });
                FunctionId(self.functions.len() as u32 - 1)
            });
            let entry = &mut self.functions[function.0 as usize];
            (entry.origin, entry.is_inlined) = (entry.origin.min(origin), entry.is_inlined && is_inlined);
            let location = location.filter(|&(path, line)| line > 0 && !path.is_empty());
            self.frames.push(StackFrame { function, location, origin });
        }
        self.sites.push((address, start..self.frames.len() as u32));
        SiteId(self.sites.len() as u32 - 1)
    }
}
