//! Memory stalls by structure, and by field of its layout.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Access;
use super::line_use::LineUse;
use crate::recording::FieldLayout;

const MAX_STRUCTURES: usize = 50;

pub struct HotStructure<'p> {
    pub name: &'p str,
    pub size: u64,
    pub count: u64,
    /// By offset.
    pub fields: Vec<HotField<'p>>,
    /// The costliest row, and the line use of its loop.
    pub access: Access<'p>,
    pub line_use: Option<LineUse>,
}

pub struct HotField<'p> {
    pub layout: &'p FieldLayout,
    pub count: u64,
    /// Whether the loop of `HotStructure::access` uses it, with or without a stall.
    pub is_used: bool,
}

/// `accesses` is sorted by descending count, and so is the result.
pub fn rank_structures<'p>(accesses: &[Access<'p>]) -> Vec<HotStructure<'p>> {
    let mut structures = BTreeMap::new();
    for &access in accesses {
        let Some(reference) = access.find_reference() else { continue };
        let layouts = &access.function.library.data.layouts;
        let Some((key, fields)) = reference.build_layout_key().and_then(|key| layouts.get_key_value(&key)) else {
            continue;
        };
        let structure = structures.entry(key).or_insert_with(|| {
            let fields = fields.iter().map(|layout| HotField { layout, count: 0, is_used: false }).collect();
            HotStructure { name: &key.0, size: key.1, count: 0, fields, access, line_use: None }
        });
        structure.count = structure.count.saturating_add(access.row.count);
        let start = reference.extent.as_ref().filter(|_| reference.field.is_some()).map(|(_, range)| range.start);
        if let Some(field) = structure.fields.iter_mut().rfind(|field| Some(field.layout.offset) <= start) {
            field.count = field.count.saturating_add(access.row.count);
        }
    }
    let mut structures: Vec<_> = structures.into_values().collect();
    structures.sort_by_key(|structure| Reverse(structure.count));
    structures.truncate(MAX_STRUCTURES);
    for structure in &mut structures {
        structure.line_use = LineUse::from_access(&structure.access);
        for HotField { layout, is_used, .. } in &mut structure.fields {
            let mut ranges = structure.line_use.iter().flat_map(|line_use| &line_use.used_ranges);
            *is_used = ranges
                .any(|range| range.start < layout.offset.saturating_add(layout.size) && layout.offset < range.end);
        }
    }
    structures
}
