//! Imports follow the module order that src/lib.rs documents.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::get_project_path;

fn read_module_order() -> Vec<String> {
    let library = fs::read_to_string(get_project_path("src/lib.rs")).unwrap();
    let table = library.split("```").nth(1).unwrap();
    let order: Vec<String> = table.lines().filter_map(|line| Some(line.split_whitespace().nth(1)?.into())).collect();
    let declared = find_names(r"(?m)^(?:pub )?mod (\w+);", &library);
    assert_eq!(declared, order.iter().cloned().collect(), "the table in src/lib.rs must list every module");
    order
}

/// The source files of the module at `path`, which has no extension, without their unit tests.
fn read_sources(path: &Path) -> Vec<(PathBuf, String)> {
    let file = path.with_extension("rs");
    let own_source =
        fs::read_to_string(&file).map(|text| (file, text.split("#[cfg(test)]\nmod tests {").next().unwrap().into()));
    let children: BTreeSet<PathBuf> =
        fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path().with_extension("")).collect();
    let children = children.iter().filter(|child| !child.ends_with("tests")).flat_map(|child| read_sources(child));
    own_source.into_iter().chain(children).collect()
}

fn find_names(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|captures| captures[1].into()).collect()
}

#[test]
fn modules_import_only_earlier_modules() {
    let order = read_module_order();
    for (index, module) in order.iter().enumerate() {
        let sources = read_sources(&get_project_path("src").join(module));
        assert!(!sources.is_empty(), "{module} has no source file");
        for (path, text) in sources {
            let imported = find_names(r"\bcrate::(\w+)", &text);
            let later: Vec<_> = imported.iter().filter(|name| !order[..=index].contains(name)).collect();
            assert!(later.is_empty(), "{} imports {later:?}", path.display());
        }
    }
}

#[test]
fn sibling_files_have_no_import_cycle() {
    let mut imports: BTreeMap<PathBuf, BTreeSet<PathBuf>> = BTreeMap::new();
    for module in read_module_order() {
        for (path, text) in read_sources(&get_project_path("src").join(module)) {
            let path = if path.ends_with("mod.rs") { path.parent().unwrap().into() } else { path.with_extension("") };
            let siblings =
                find_names(r"\bsuper::([a-z_0-9]+)", &text).into_iter().map(|name| path.with_file_name(name));
            imports.insert(path.clone(), siblings.collect());
        }
    }
    assert!(imports.values().flatten().any(|sibling| imports.contains_key(sibling)));
    // Files that import no remaining file are removed until none, or only those that lead to a cycle, are left.
    while let Some(leaf) = imports.keys().find(|path| imports[*path].iter().all(|other| !imports.contains_key(other))) {
        imports.remove(&leaf.clone());
    }
    assert!(imports.is_empty(), "import cycle among {:#?}", imports.keys());
}

#[test]
fn operating_system_calls_stay_in_their_modules() {
    for module in read_module_order().iter().filter(|module| !["os", "sampler", "emulator"].contains(&module.as_str()))
    {
        for (path, text) in read_sources(&get_project_path("src").join(module)) {
            let crates = find_names(r"(?m)(?:^|[^:\w])(libc|rustix|signal_hook|std::os|use procfs)::", &text);
            assert!(crates.is_empty(), "{} uses {crates:?}; move that to src/os", path.display());
        }
    }
}
