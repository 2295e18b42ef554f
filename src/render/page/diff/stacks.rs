//! The views of a diff that need call stacks: the differential call tree, and the changes in inclusive cost.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::listing::format_costs;
use crate::diff::{CallNodeDiff, Diff, FunctionDiff};
use crate::recording::Unit;
use crate::render::page::document::MAX_CONTENT_BYTES;
use crate::render::page::links::{CodeLink, LinkTable};
use crate::render::page::table::{Cell, Table, TableHeader};
use crate::render::page::tree::{Frame, Tree, TreeNode};
use crate::render::page::values::Name;

const MAX_TREE_BYTES: usize = MAX_CONTENT_BYTES / 3;
const MAX_TABLE_BYTES: usize = MAX_CONTENT_BYTES / 50;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StackViews {
    tree: Option<Tree>,
    /// The cost of the tree's root in both sides together, and whether it is in nanoseconds.
    tree_scale: (f64, bool),
    pub tables: Vec<Table>,
}

impl StackViews {
    /// `functions` are in the page's order.
    pub fn new<'p>(diff: &Diff<'p>, functions: &[&FunctionDiff<'p>]) -> StackViews {
        let Some((stacks, tree)) = diff.stacks.as_ref().zip(diff.compare_call_trees()) else {
            return StackViews::default();
        };
        let links = [0, 1].map(|side| {
            let indexed = functions.iter().enumerate();
            LinkTable::new(indexed.filter_map(|(index, function)| Some((index, function.sides[side]?))), &stacks[side])
        });
        let resolve_function = |index: usize| {
            let ids = tree.functions[index];
            let find_link = |side: usize| links[side].find_function_link(ids[side]?);
            // The page identifies a row by its address in B.
            let link = find_link(1).or(find_link(0).map(|(function_index, _)| (function_index, None)));
            let latest = [1, 0].into_iter().find_map(|side| Some(stacks[side].frames.get_function(ids[side]?)));
            (latest.expect("a function is in A or B"), link)
        };
        let convert_node = |&CallNodeDiff { parent, function, costs, is_significant }: &CallNodeDiff| TreeNode {
            parent,
            function,
            components: costs,
            is_significant,
        };
        let build_frame = |index| {
            let (function, link) = resolve_function(index);
            Frame::new(function, link, 0)
        };
        let named_links = (0..tree.functions.len()).map(resolve_function);
        let links_by_name = named_links.filter_map(|(function, link)| Some((function.name, link?))).collect();
        let nodes: Vec<TreeNode<2>> = tree.nodes.iter().map(convert_node).collect();
        StackViews {
            tree: Some(Tree::new(&nodes, build_frame, MAX_TREE_BYTES)),
            tree_scale: (nodes[0].components.iter().sum(), diff.unit == Unit::Ns),
            tables: vec![build_inclusive_table(diff, &links_by_name)],
        }
    }
}

fn build_inclusive_table(diff: &Diff, links: &FxHashMap<&str, CodeLink>) -> Table {
    let header = TableHeader {
        id: "inclusive",
        title: "Inclusive",
        description: "The functions whose cost with callees changed beyond noise, and the caller that it comes through.",
        empty_description: "No function's cost with callees changed beyond noise.",
        columns: ["change", "A", "B", "function", "through"],
    };
    let build_function_cell = |name: &str| Cell::Function(Name::new(name), links.get(name).copied());
    let changed: Vec<_> = diff.inclusive.iter().filter(|function| function.is_significant).collect();
    let rows = changed.into_iter().map(|function| {
        let (a, b, change) = format_costs(diff.unit, function.costs, function.is_significant);
        let caller = function.main_caller.map_or(Cell::from_text(""), build_function_cell);
        [Cell::Change(change), Cell::Number(a), Cell::Number(b), build_function_cell(function.name), caller]
    });
    Table::new(header, rows, MAX_TABLE_BYTES)
}
