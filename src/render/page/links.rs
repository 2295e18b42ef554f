//! Links from functions and rows to their listings on the page.

use std::ptr;

use rustc_hash::FxHashMap;

use crate::attribution::Row;
use crate::isa::Instruction;
use crate::render::data::HexAddress;
use crate::report::{FunctionId, SelectedFunction, StackProfile};

/// The index of a function on the page, and the address of an instruction in it.
pub type CodeLink = (usize, Option<HexAddress>);

pub struct LinkTable {
    /// The index of the function of each row.
    row_functions: FxHashMap<*const Instruction, usize>,
    /// Indexed by `FunctionId`.
    function_links: Vec<Option<CodeLink>>,
}

impl LinkTable {
    /// `functions` are the functions of `stacks`, each with its index on the page.
    pub fn new<'p>(
        functions: impl Iterator<Item = (usize, &'p SelectedFunction<'p>)>,
        stacks: &StackProfile<'p>,
    ) -> LinkTable {
        let indexes: FxHashMap<_, _> =
            functions.map(|(index, function)| (ptr::from_ref(function.profile), index)).collect();
        let function_count = stacks.frames.functions.len();
        let mut table = LinkTable { row_functions: FxHashMap::default(), function_links: vec![None; function_count] };
        // A function links to its own symbol if that has samples, and else to its largest inlined row.
        let mut priorities = vec![(false, 0); function_count];
        for leaf in &stacks.leaves {
            let Some(&index) = indexes.get(&ptr::from_ref(leaf.function)) else { continue };
            table.row_functions.extend(leaf.row.map(|row| (ptr::from_ref(row.instruction), index)));
            for (depth, frame) in stacks.frames.get_frames(leaf.site).iter().enumerate() {
                let (id, priority) = (frame.function.0 as usize, (depth == 0, leaf.row.map_or(1, |row| row.count)));
                if priority > priorities[id] {
                    let address = leaf.row.filter(|_| depth > 0).map(|row| HexAddress(row.instruction.address));
                    (priorities[id], table.function_links[id]) = (priority, Some((index, address)));
                }
            }
        }
        table
    }

    pub fn find_row_link(&self, row: &Row) -> Option<CodeLink> {
        Some((*self.row_functions.get(&ptr::from_ref(row.instruction))?, Some(HexAddress(row.instruction.address))))
    }

    pub fn find_function_link(&self, function: FunctionId) -> Option<CodeLink> {
        self.function_links[function.0 as usize]
    }
}
