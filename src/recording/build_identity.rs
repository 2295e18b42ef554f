//! Determines whether two recordings contain the same code.

use anyhow::{Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{EventRole, Function, Library, Recording, Unit};
use crate::isa::Instruction;

struct HottestLibrary {
    index: usize,
    /// Whether it has at least 10% of the main event's count, too much for another run to have missed it.
    is_significant: bool,
}

impl Recording {
    /// Fails unless `self` and `other` record the same build of a program in the same unit. For coverage, the same sources
    /// suffice.
    pub fn ensure_same_build(&self, other: &Recording) -> Result<()> {
        self.ensure_same_measurement(other)?;
        if self.is_coverage_run() {
            return self.ensure_same_sources(other);
        }
        if let Some((left, right)) = self.sha256().zip(other.sha256()) {
            ensure!(left == right, "the recordings are of different builds: the sha256 in their meta.txt differs");
            return Ok(());
        }
        let library_matches = self.match_libraries(other);
        for (right, &matched_index) in
            other.libraries.iter().zip(&library_matches).filter(|(right, _)| !right.is_pseudo())
        {
            let mut same_path = self.libraries.iter().filter(|left| left.path() == right.path());
            let reason = match matched_index {
                Some(index) => {
                    self.libraries[index].find_moved_function(right).map(|moved| format!("{} has moved", moved.name))
                }
                None => same_path.find_map(|left| left.find_build_difference(right)),
            };
            if let Some(reason) = reason {
                bail!("the recordings are of different builds of {}: {reason}", right.name);
            }
        }
        let is_shared = |index: usize| library_matches[index].is_some();
        for predicate in [Library::is_executable, |library: &Library| !library.is_pseudo()] {
            let Some((left, right)) = self.find_hottest_matching(predicate).zip(other.find_hottest_matching(predicate))
            else {
                continue;
            };
            // One common library is not sufficient, because the same shell can start two different programs.
            let has_unmatched = (left.is_significant && !library_matches.contains(&Some(left.index)))
                || (right.is_significant && !is_shared(right.index));
            let has_common_library =
                other.libraries.iter().enumerate().any(|(index, library)| predicate(library) && is_shared(index));
            let (left, right) = (&self.libraries[left.index].name, &other.libraries[right.index].name);
            ensure!(
                has_common_library && !has_unmatched,
                "the recordings are of different programs or builds: {left} and {right}"
            );
            break;
        }
        Ok(())
    }

    fn find_hottest_matching(&self, predicate: fn(&Library) -> bool) -> Option<HottestLibrary> {
        let (index, count) = self.library_totals().into_iter().find(|&(index, _)| predicate(&self.libraries[index]))?;
        Some(HottestLibrary { index, is_significant: count >= self.total_counts()[EventRole::Main] / 10 })
    }

    pub(super) fn ensure_same_measurement(&self, other: &Recording) -> Result<()> {
        let [left, right] = [self, other].map(|recording| match &recording.metadata.events[EventRole::Main as usize] {
            Some(event) if recording.metadata.unit == Unit::Events => &event.name,
            _ => recording.metadata.unit.event_name(),
        });
        ensure!(left == right, "the recordings are in different units: one counts {left} and the other {right}");
        self.metadata.ensure_same_instrumentation(&other.metadata)
    }

    /// The hash of the binary, which the Mojo corewait records in place of build ids.
    fn sha256(&self) -> Option<String> {
        let hash = self.metadata.extra_entries.get("sha256")?.split_whitespace().next()?;
        Some(hash.to_ascii_lowercase()).filter(|hash| !matches!(&**hash, "-" | "?" | "unknown" | "none"))
    }

    /// For each library of `other`, the index of the same code in `self.libraries`: matched by name, or else by build
    /// id. No index occurs twice.
    pub(super) fn match_libraries(&self, other: &Recording) -> Vec<Option<usize>> {
        let is_same_binary = self.sha256().is_some() && self.sha256() == other.sha256();
        let mut by_path: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
        self.libraries.iter().enumerate().for_each(|(index, left)| by_path.entry(left.path()).or_default().push(index));
        let mut matched_indexes = FxHashSet::default();
        let match_by_name = |right: &Library| {
            let is_same_build =
                |&index: &usize| is_same_binary || self.libraries[index].find_build_difference(right).is_none();
            by_path
                .get(right.path())?
                .iter()
                .copied()
                .filter(is_same_build)
                .find(|&index| matched_indexes.insert(index))
        };
        let mut library_matches: Vec<_> = other.libraries.iter().map(match_by_name).collect();

        let unmatched = self.libraries.iter().enumerate().filter(|(index, _)| !matched_indexes.contains(index));
        let mut by_build: FxHashMap<_, _> =
            unmatched.filter_map(|(index, left)| Some((left.build_id.as_ref()?, index))).collect();
        for (right, matched_index) in
            other.libraries.iter().zip(&mut library_matches).filter(|(_, matched_index)| matched_index.is_none())
        {
            *matched_index = right.build_id.as_ref().and_then(|build| by_build.remove(build));
        }
        library_matches
    }
}

impl Library {
    /// The name without the ` (build ...)` suffix that distinguishes builds with the same path.
    pub(super) fn path(&self) -> &str {
        self.name.split_once(" (build ").filter(|_| self.name.ends_with(')')).map_or(&self.name, |(path, _)| path)
    }

    fn is_executable(&self) -> bool {
        !self.is_pseudo() && ![".so", ".dll", ".DLL"].iter().any(|extension| self.file_name().contains(extension))
    }

    /// Describes a difference that proves `other` to be another build, if there is one.
    fn find_build_difference(&self, other: &Library) -> Option<String> {
        if let Some((left, right)) = self.build_id.as_ref().zip(other.build_id.as_ref()) {
            return (left != right).then(|| format!("the build ids are {left} and {right}"));
        }
        let changed = self.functions.iter().find(|left| !other.is_consistent_with(left))?;
        Some(format!("the listings of {} differ", changed.name))
    }

    /// Whether every function that overlaps the address range of `function` is identical to it.
    fn is_consistent_with(&self, function: &Function) -> bool {
        let first = self.functions.partition_point(|left| left.end <= function.start);
        self.functions[first..].iter().take_while(|left| left.start < function.end).all(|left| {
            (left.start, left.end, &left.name) == (function.start, function.end, &function.name)
                && is_same_code(&left.instructions, &function.instructions)
        })
    }

    /// A function whose name occurs in `other`, but never at the same address. Names can repeat, so this does not prove
    /// a different build; it is used only if a build id is missing.
    fn find_moved_function(&self, other: &Library) -> Option<&Function> {
        if self.build_id.is_some() && other.build_id.is_some() {
            return None;
        }
        let locations: FxHashSet<_> = other.functions.iter().map(|right| (&right.name, right.start)).collect();
        let mut moved_names: FxHashSet<_> = other.functions.iter().map(|right| &right.name).collect();
        for left in self.functions.iter().filter(|left| locations.contains(&(&left.name, left.start))) {
            moved_names.remove(&left.name);
        }
        self.functions.iter().find(|left| moved_names.contains(&left.name))
    }
}

/// Whether the instructions at common addresses are equal. Either list may cover only part of a function.
fn is_same_code(left: &[Instruction], right: &[Instruction]) -> bool {
    left.iter().all(|instruction| {
        match right.binary_search_by_key(&instruction.address, |right| right.address).map(|index| &right[index]) {
            Ok(other) if instruction.bytes.is_empty() || other.bytes.is_empty() => instruction.text == other.text,
            Ok(other) => instruction.bytes == other.bytes,
            Err(_) => true,
        }
    })
}
