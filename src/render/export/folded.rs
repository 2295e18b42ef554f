//! Folded stacks, as flamegraph.pl, inferno and speedscope read them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::recording::{HeapCounts, HeapMeasure};
use crate::report::{HeapReport, PathTree, StackProfile};

/// Writes one line for each stack and kind. The format has no labels, so the last frame is `[cause:kind]`.
pub fn write_folded(out: &mut dyn Write, stacks: &StackProfile) -> io::Result<()> {
    let paths = PathTree::from_exact_stacks(stacks);
    let mut counts = FxHashMap::default();
    for (cost, &path) in stacks.costs.iter().zip(&paths.cost_nodes) {
        let leaf = stacks.get_leaf(cost);
        let count: &mut u64 = counts.entry((path, leaf.row.map(|row| row.diagnosis.kind))).or_default();
        *count = count.saturating_add(cost.count);
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable();
    let names: Vec<String> = stacks.frames.functions.iter().map(|function| escape_name(function.name)).collect();
    for ((path, kind), count) in counts {
        let get_name = |index| &*names[paths.get_node(index).function.0 as usize];
        let mut frames: Vec<&str> = paths.iter_path(path).map(get_name).collect();
        frames.reverse();
        let label = kind.map(|kind| format!(";[{}:{}]", kind.cause().name(), kind.name())).unwrap_or_default();
        writeln!(out, "{}{label} {count}", frames.join(";"))?;
    }
    Ok(())
}

/// Writes one line for each stack with a nonzero `measure`.
pub fn write_heap_folded(out: &mut dyn Write, report: &HeapReport, measure: HeapMeasure) -> io::Result<()> {
    let mut counts: BTreeMap<u32, HeapCounts> = BTreeMap::new();
    report.entries.iter().for_each(|entry| *counts.entry(entry.path).or_default() += entry.counts);
    for (path, counts) in counts.into_iter().filter(|(_, counts)| counts.get(measure) > 0) {
        let frames: Vec<String> = report.list_names(path).into_iter().map(escape_name).collect();
        writeln!(out, "{} {}", frames.join(";"), counts.get(measure))?;
    }
    Ok(())
}

/// A semicolon separates frames, but Rust's array types contain one. Readers skip a line that starts with `# `.
fn escape_name(name: &str) -> String {
    name.replace(';', ",").replace("# ", "#")
}
