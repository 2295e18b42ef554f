//! The `functions` of `show --json`.

use std::cmp::Reverse;

use serde::Serialize;

use super::fields::CauseShares;
use super::format;
use crate::attribution::CauseCounts;
use crate::report::{FunctionId, Report};

#[derive(Serialize)]
pub struct FunctionJson<'d> {
    name: &'d str,
    dso: &'d str,
    count: u64,
    share: f64,
    causes: CauseShares,
    aliases: &'d [String],
    /// Whether the function has no code of its own, so that its cost counts for those that contain it.
    inlined: bool,
    /// `None` without stacks.
    inclusive_share: Option<f64>,
    callers: Vec<CallerJson<'d>>,
}

#[derive(Serialize)]
struct CallerJson<'d> {
    name: &'d str,
    share: f64,
}

/// The selected functions, hottest first, and then the others in their stacks, by inclusive cost.
pub fn build_json<'d>(report: &Report<'d>) -> Vec<FunctionJson<'d>> {
    let (stacks, frames) = (&report.stacks, &report.stacks.frames);
    let costs = if stacks.has_stacks { report.get_inclusive_costs() } else { &[] };
    let build_function = |name, dso, id: Option<FunctionId>, count, causes| {
        let cost = id.and_then(|id| costs.get(id.0 as usize));
        let build_caller = |&(caller, count): &(FunctionId, u64)| CallerJson {
            name: frames.get_function(caller).name,
            share: report.compute_share(count),
        };
        FunctionJson {
            name,
            dso,
            count,
            share: report.compute_share(count),
            causes: CauseShares(causes, report.selection.total),
            aliases: id.map_or(&[][..], |id| frames.get_function(id).aliases),
            inlined: id.is_some_and(|id| frames.get_function(id).is_inlined),
            inclusive_share: stacks.has_stacks.then(|| report.compute_share(cost.map_or(count, |cost| cost.total))),
            callers: cost.into_iter().flat_map(|cost| &cost.callers).map(build_caller).collect(),
        }
    };
    let mut is_pending: Vec<bool> = match &report.focus {
        Some(focus) if !focus.includes_callees => focus.matches.clone(),
        _ => vec![true; frames.functions.len()],
    };
    is_pending[FunctionId::TRUNCATED.0 as usize] = false;
    let mut functions = Vec::new();
    for function in &report.selection.functions {
        let dso = &*function.profile.library.name;
        let id = frames.find_function(dso, format::get_display_name(function));
        id.into_iter().for_each(|id| is_pending[id.0 as usize] = false);
        functions.push(build_function(function.name(), dso, id, function.total, function.causes()));
    }
    let mut others: Vec<usize> =
        (0..costs.len()).filter(|&index| is_pending[index] && costs[index].total > 0).collect();
    others.sort_by_key(|&index| Reverse(costs[index].total));
    for index in others {
        let function = &frames.functions[index];
        functions.push(build_function(
            function.name,
            function.library,
            Some(FunctionId(index as u32)),
            0,
            CauseCounts::default(),
        ));
    }
    functions
}
