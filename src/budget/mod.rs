//! Evaluates budget rules against a profile.

mod allocation;
mod contributors;
mod rules;
mod share;

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use contributors::TopContributor;
pub use rules::{Extent, Limit, Rule, Stall, parse_percent, parse_rules};

use crate::attribution::Profile;
use crate::diff::{
    Comparison, DEFAULT_ALIGN_CELLS, Diff, GateResult, InclusiveSelection, MetricChange, Side, validate_comparable,
};
use crate::report::{NamePattern, Selection, StackProfile, find_nearest_name, fold_name};

const SIDE_LABELS: [&str; 2] = ["the baseline", "the new recording"];
/// A suggested name that is longer than this is folded.
const MAX_SUGGESTION_WIDTH: usize = 160;

pub struct RuleResult<'r> {
    pub rule: &'r Rule,
    pub gate: GateResult,
    /// `None` where there was nothing to measure.
    pub measured: Option<Measurement>,
    /// The functions that the rule's pattern matched. Empty for the whole program.
    pub function_names: Vec<String>,
    /// For a violation, the instructions that contribute most.
    pub top_contributors: Vec<TopContributor>,
}

pub enum Measurement {
    Share(f64),
    Growth(MetricChange),
    /// The bytes allocated in one run.
    Allocation(u64),
}

struct Evaluator<'p> {
    profile: &'p Profile<'p>,
    baseline: Option<&'p Profile<'p>>,
}

pub fn evaluate_rules<'r>(rules: &'r [Rule], profile: &Profile, baseline: Option<&Profile>) -> Vec<RuleResult<'r>> {
    let (evaluator, stacks) = (Evaluator { profile, baseline }, OnceLock::new());
    let evaluate_rule = |rule: &'r Rule| {
        let result = match rule.limit {
            Limit::Share(stall, limit) => evaluator.check_share(rule, stall, limit),
            Limit::Growth(extent, limit) => evaluator.check_growth(rule, extent, limit, &stacks),
            Limit::Allocation(limit) => evaluator.check_allocation(rule, limit),
        };
        result.unwrap_or_else(|error| RuleResult {
            rule,
            gate: GateResult::Unknown(format!("{error:#}")),
            measured: None,
            function_names: Vec::new(),
            top_contributors: Vec::new(),
        })
    };
    rules.par_iter().map(evaluate_rule).collect()
}

impl<'p> Evaluator<'p> {
    fn check_share<'r>(&self, rule: &'r Rule, stall: Stall, limit: f64) -> Result<RuleResult<'r>> {
        let selection = select_own_cost(rule, self.profile)?;
        let side = Side::new(self.profile, &selection);
        let gate = share::evaluate_share(side, stall, limit, |measure| rule.restate(&rule.function, measure));
        Ok(RuleResult {
            rule,
            measured: Some(Measurement::Share(share::measure_share(side, stall))),
            function_names: list_own_names(rule, &selection),
            top_contributors: match gate {
                GateResult::Over => contributors::find_stalled_rows(&selection, stall),
                _ => Vec::new(),
            },
            gate,
        })
    }

    fn check_allocation<'r>(&self, rule: &'r Rule, limit: u64) -> Result<RuleResult<'r>> {
        let result = allocation::evaluate_allocation(self.profile.recording, rule.to_pattern().as_ref(), limit)?;
        Ok(RuleResult {
            rule,
            measured: Some(Measurement::Allocation(result.bytes)),
            function_names: deduplicate_names(result.function_names.into_iter()),
            top_contributors: match result.gate {
                GateResult::Over => contributors::find_allocation_sites(&result.report),
                _ => Vec::new(),
            },
            gate: result.gate,
        })
    }

    /// `stacks` holds those of the baseline and the new recording, once a rule has needed them.
    fn check_growth<'r>(
        &self,
        rule: &'r Rule,
        extent: Extent,
        limit: f64,
        stacks: &OnceLock<[StackProfile<'p>; 2]>,
    ) -> Result<RuleResult<'r>> {
        let baseline =
            self.baseline.with_context(|| format!("a {} rule requires --baseline OUT_OLD", rule.limit.name()))?;
        validate_comparable(&baseline.recording.metadata, &self.profile.recording.metadata)?;
        let profiles = [baseline, self.profile];
        let Some(pattern) = rule.to_pattern().filter(|_| extent == Extent::WithCallees) else {
            let new = select_own_cost(rule, self.profile)?;
            let selections = [select_own_cost(rule, baseline).context("in the baseline")?, new];
            let names = list_own_names(rule, &selections[1]);
            return compare_sides(rule, Side::from_profiles(profiles, &selections), limit, names);
        };
        if let Some(side) = profiles.iter().position(|profile| !profile.recording.sample_table.has_stacks()) {
            let (label, correction) = (SIDE_LABELS[side], rule.restate(&rule.function, "self"));
            bail!("{label} has no call stacks, so its callees are unknown; record it again, or write `{correction}`");
        }
        let stacks = stacks.get_or_init(|| profiles.map(StackProfile::new));
        let [old, new] = [0, 1].map(|side| InclusiveSelection::new(profiles[side], &stacks[side], &pattern));
        ensure!(new.selection.total > 0, build_no_match_error(rule, self.profile));
        ensure!(old.selection.total > 0, build_no_match_error(rule, baseline).context("in the baseline"));
        let sides = [(baseline, &old), (self.profile, &new)]
            .map(|(profile, inclusive)| Side::new(profile, &inclusive.selection).with_callees(inclusive));
        compare_sides(rule, sides, limit, deduplicate_names(new.names.iter().copied()))
    }
}

fn compare_sides<'r>(
    rule: &'r Rule,
    sides: [Side; 2],
    limit: f64,
    function_names: Vec<String>,
) -> Result<RuleResult<'r>> {
    let is_filtered = rule.to_pattern().is_some();
    let comparison = Comparison::new(&sides, is_filtered);
    let mut gate = comparison.evaluate_gate(limit, SIDE_LABELS);
    if let GateResult::Unknown(reason) = &mut gate
        && comparison.find_hidden_growth(limit).is_some_and(|hidden| hidden.is_in_callees && hidden.reason == *reason)
    {
        *reason += &format!(", or write `{}`", rule.restate(&rule.function, "self"));
    }
    let top_contributors = match gate {
        GateResult::Over => contributors::find_regressed_rows(&Diff::new(sides, is_filtered, DEFAULT_ALIGN_CELLS)?),
        _ => Vec::new(),
    };
    let measured = Some(Measurement::Growth(comparison.totals.primary));
    Ok(RuleResult { rule, gate, measured, function_names, top_contributors })
}

/// Selects the own and inlined instructions of the rule's functions.
fn select_own_cost<'p>(rule: &Rule, profile: &'p Profile<'p>) -> Result<Selection<'p>> {
    let Some(pattern) = rule.to_pattern() else { return Ok(Selection::new(profile, None)) };
    let selection = Selection::from_pattern(profile, &pattern);
    ensure!(!selection.functions.is_empty(), build_no_match_error(rule, profile));
    Ok(selection)
}

fn list_own_names(rule: &Rule, selection: &Selection) -> Vec<String> {
    let Some(pattern) = rule.to_pattern() else { return Vec::new() };
    let frames = selection.rows().flat_map(|(function, row)| function.profile.library.iter_frames(row.instruction));
    let inlined_names = frames.filter(|frame| frame.caller.is_some()).map(|frame| &*frame.function);
    let mut names = deduplicate_names(selection.functions.iter().map(|function| function.name()).chain(inlined_names));
    let mut libraries: Vec<_> = selection.functions.iter().map(|function| function.profile.library).collect();
    libraries.dedup_by(|a, b| std::ptr::eq(*a, *b));
    names.retain(|name| libraries.iter().any(|library| pattern.matches_function(library, name)));
    names
}

fn deduplicate_names<'n>(names: impl Iterator<Item = &'n str>) -> Vec<String> {
    let mut visited = FxHashSet::default();
    names.filter(|name| visited.insert(*name)).map(Into::into).collect()
}

/// The error for a rule that selects nothing in `profile`, with the rules that would.
fn build_no_match_error(rule: &Rule, profile: &Profile) -> anyhow::Error {
    let (function, measure) = (&rule.function, rule.limit.name());
    let finding = format!("no sampled function matches '{function}' (an inlined one needs -g)");
    let Some(nearest) = find_nearest_name(function, &[profile]) else { return anyhow!(finding) };
    if NamePattern::from_whole_name(function).matches_name(nearest) {
        return anyhow!("'{function}' has no samples of its own; limit its callees with `{function} total +10%`");
    }
    let nearest = fold_name(nearest, MAX_SUGGESTION_WIDTH).replace('…', "*");
    let mut message = format!("{finding}; the nearest is '{nearest}': write `{}`", rule.restate(&nearest, measure));
    if !Selection::from_pattern(profile, &NamePattern::from_substring(function)).functions.is_empty() {
        message +=
            &format!(", or `{}` for every name that contains it", rule.restate(&format!("*{function}*"), measure));
    }
    anyhow!(message)
}
