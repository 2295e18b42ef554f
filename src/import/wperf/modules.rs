//! Groups the counts of a document by module and function, in units of events.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::document::{Annotation, Document, EventEntry};
use crate::binary::normalize_windows_path;
use crate::recording::{EventRole, SampleCounts, file_name};
use crate::text::sanitize_symbol;

/// The assumed size of a module whose sections are not listed.
const DEFAULT_MODULE_SIZE: u64 = 64 << 20;

/// A normalized path and a line number.
pub type SourceLine = (Arc<str>, u32);

#[derive(Default)]
pub struct Module {
    /// Normalized. Only a file name, if the document has no `modules`.
    pub path: String,
    /// The address and size of each section. Empty if unknown.
    pub sections: Vec<(u64, u64)>,
    /// For the executable, its entry point at its preferred image base.
    pub entry_point: Option<u64>,
    pub functions: BTreeMap<String, SampledFunction>,
    /// The counts of single instructions, by relative address. They are part of those of `functions`.
    pub address_counts: BTreeMap<u64, SampleCounts>,
}

#[derive(Default)]
pub struct SampledFunction {
    pub counts: SampleCounts,
    /// Part of `counts`.
    pub line_counts: BTreeMap<SourceLine, SampleCounts>,
    /// The line of each instruction that the document lists, with its text if that is given.
    pub instructions: BTreeMap<u64, (SourceLine, Option<String>)>,
}

pub struct ModuleTable {
    /// The first is the executable.
    pub modules: Vec<Module>,
    /// The samples that WindowsPerf found no symbol for.
    pub unknown_counts: SampleCounts,
    /// The samples of the functions beyond `sample_display_row`.
    pub unlisted_counts: SampleCounts,
    pub total_counts: SampleCounts,
    /// Keyed by lowercase file name.
    indexes_by_name: FxHashMap<String, usize>,
    indexes_by_base: BTreeMap<u64, usize>,
    max_listed_count: Option<usize>,
}

impl ModuleTable {
    /// A table of the modules of `document`, with no counts.
    pub fn new(document: &Document) -> ModuleTable {
        let mut table = ModuleTable {
            modules: Vec::new(),
            unknown_counts: SampleCounts::default(),
            unlisted_counts: SampleCounts::default(),
            total_counts: SampleCounts::default(),
            indexes_by_name: FxHashMap::default(),
            indexes_by_base: BTreeMap::new(),
            max_listed_count: document.sample_display_row,
        };
        let executable = table.intern_module(&document.pe_file);
        table.modules[executable].entry_point =
            (document.base_address != 0).then(|| document.base_address.wrapping_sub(document.runtime_delta));
        for entry in &document.modules {
            let index = table.intern_module(&entry.path);
            table.modules[index].path = normalize_windows_path(&entry.path);
            table.indexes_by_name.entry(entry.name.to_lowercase()).or_insert(index);
            table.indexes_by_base.insert(entry.address, index);
        }
        for layout in &document.modules_info {
            let index = table.intern_module(&layout.module);
            table.modules[index].sections =
                layout.sections.iter().map(|section| (section.offset, section.virtual_size)).collect();
        }
        table
    }

    fn intern_module(&mut self, path: &str) -> usize {
        let path = normalize_windows_path(path);
        *self.indexes_by_name.entry(file_name(&path).to_lowercase()).or_insert_with(|| {
            self.modules.push(Module { path, ..Module::default() });
            self.modules.len() - 1
        })
    }

    fn intern_function(&mut self, symbol: &str) -> &mut SampledFunction {
        let is_qualified = |&(name, module): &(&str, &str)| {
            !name.ends_with(':') && module.contains('.') && module.ends_with(char::is_alphanumeric)
        };
        let (name, index) = match symbol.rsplit_once(':').filter(is_qualified) {
            Some((name, module)) => (name, self.intern_module(module)),
            None => (symbol, 0),
        };
        self.modules[index].functions.entry(sanitize_symbol(name.as_bytes()).into_owned()).or_default()
    }

    /// Adds the samples of `event` to the counts of `role`.
    pub fn add_event(&mut self, event: &EventEntry, role: EventRole) -> Result<()> {
        let listed_count = event.samples.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.count));
        let is_truncated = self.max_listed_count.is_some_and(|limit| event.samples.len() >= limit);
        let hottest = event.samples.iter().max_by_key(|entry| entry.count);
        let implied_count = hottest
            .filter(|entry| is_truncated && entry.overhead > 0.0)
            .map_or(0, |entry| (100.0 * entry.count as f64 / entry.overhead).round() as u64);
        let unlisted_count = implied_count.saturating_sub(listed_count);
        let total = (listed_count + unlisted_count).checked_mul(event.period()).filter(|&total| total < u64::MAX);
        self.total_counts[role] = total.context("it is corrupt: the sum of its counts exceeds 64 bits")?;

        let to_counts = |sample_count: u64| {
            let mut counts = SampleCounts::default();
            counts[role] = sample_count.saturating_mul(event.period());
            counts
        };
        self.unlisted_counts += to_counts(unlisted_count);
        for entry in &event.samples {
            match &*entry.symbol {
                "unknown" => self.unknown_counts += to_counts(entry.count),
                symbol => self.intern_function(symbol).counts += to_counts(entry.count),
            }
        }
        for entry in &event.pcs {
            if let Some((module, address)) = self.find_module(entry.address) {
                *module.address_counts.entry(address).or_default() += to_counts(entry.count);
            }
        }
        for annotation in &event.annotate {
            self.intern_function(&annotation.function_name).add_annotation(annotation, to_counts);
        }
        Ok(())
    }

    /// The module that contains the runtime `address`, and the address relative to its base.
    fn find_module(&mut self, address: u64) -> Option<(&mut Module, u64)> {
        let (base, &index) = self.indexes_by_base.range(..=address).next_back()?;
        let module = &mut self.modules[index];
        let size = module.sections.last().map_or(DEFAULT_MODULE_SIZE, |(start, size)| start.saturating_add(*size));
        Some((module, address - base)).filter(|&(_, offset)| offset < size.min(u32::MAX.into()))
    }
}

impl EventEntry {
    /// The events that one sample stands for. SPE output has no interval.
    pub fn period(&self) -> u64 {
        self.interval.max(1)
    }
}

impl SampledFunction {
    fn add_annotation(&mut self, annotation: &Annotation, to_counts: impl Fn(u64) -> SampleCounts) {
        for entry in &annotation.source_code {
            let line: SourceLine = (normalize_windows_path(&entry.filename).into(), entry.line_number);
            if let Some(address) = entry.instruction_address {
                self.instructions.entry(address.0.into()).or_insert((line.clone(), None));
            }
            for listed in &entry.disassembled_line.disassemble {
                self.instructions.insert(listed.address.0.into(), (line.clone(), Some(listed.instruction.clone())));
            }
            *self.line_counts.entry(line).or_default() += to_counts(entry.hits);
        }
    }
}
