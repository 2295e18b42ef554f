//! The values that reports print, computed from a `Profile`.

mod arrows;
mod call_tree;
mod callers;
mod cause_descriptions;
mod cause_sums;
mod caveats;
mod coverage;
mod data;
mod explanation;
mod findings;
mod heap;
mod inlined;
mod lines;
mod listing;
mod name_folding;
mod name_pattern;
mod path_tree;
mod phases;
mod run;
mod scope;
mod selection;
mod source;
mod spin;
mod stacks;
mod suggestion;
mod threads;
mod timeline;
mod tree_rows;
mod wait_findings;
mod waits;

pub use cause_descriptions::describe_cause;
pub use coverage::{CoverageCounts, CoverageReport, FileCoverage, FunctionCoverage};
pub use data::{Access, Allocation, DataEntry, DataReport, HotField, HotStructure, LineUse, Sharing};
pub use findings::Finding;
pub use heap::{HeapEntry, HeapReport, HeapSite, resolve_heap_pattern};
pub use inlined::InlinedFunction;
pub use scope::Focus;
use std::sync::OnceLock;
pub use threads::{ThreadCost, ThreadGroup, ThreadSummary, group_threads, summarize_threads};
pub use timeline::{TimelineInterval, split_timeline};
pub use tree_rows::{TreeRow, list_condensed_rows, list_tree_rows, merge_library_frames};
pub use waits::{Wait, summarize_waits};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

pub use arrows::draw_arrows;
pub use call_tree::{CallNode, CallTree};
pub use caveats::collect_caveats;
pub use explanation::explain_diagnosis;
pub use lines::{SourceLine, aggregate_lines, find_user_frame, locate_rows};
pub use listing::{Listing, ListingDetail, ListingItem, select_visible_instructions};
pub use name_folding::fold_name;
pub use name_pattern::{NamePattern, strip_template_arguments};
pub use path_tree::{InclusiveCost, PathTree};
pub use phases::{Phase, summarize_phases};
pub use run::{Energy, RunMetrics, Throughput, Traffic};
pub use selection::{SelectedFunction, Selection, build_no_match_error, find_nearest_name, resolve_pattern};
pub use source::{SourceCache, SourceVisibility};
pub use stacks::{FrameTable, FunctionId, SiteId, StackCost, StackFrame, StackFunction, StackLeaf, StackProfile};
pub use suggestion::suggest_fix;

use self::phases::PhaseCost;
use self::scope::Scope;
use crate::attribution::{Cause, CauseCounts, Profile, StallKind};
use crate::recording::{Caveat, Unit};
pub use crate::recording::{CodeOrigin, is_standard_name};

/// The advice for an unknown cause, where traces are not possible.
const WINDOWSPERF_ADVICE: &str = "run wperf with `-e cpu_cycles,l1d_cache_refill,br_mis_pred_retired`";

/// The report options from the command line.
#[derive(Clone, Copy, Default)]
pub struct ReportOptions<'q> {
    /// `--fn`.
    pub pattern: Option<&'q str>,
    /// Whether `pattern` also selects what its functions call.
    pub include_callees: bool,
    /// The phase that the recording was filtered to.
    pub phase: Option<&'q str>,
    /// `--k`.
    pub max_skid: Option<usize>,
    pub traffic: Option<Traffic>,
}

/// The results of `show` for a selection, independent of the output format.
pub struct Report<'p> {
    pub profile: &'p Profile<'p>,
    pub selection: Selection<'p>,
    /// The stacks of `selection`.
    pub stacks: StackProfile<'p>,
    /// `None` without `--fn`, or without stacks.
    pub focus: Option<Focus>,
    /// Largest saving first.
    pub findings: Vec<Finding<'p>>,
    /// The allocations under `--fn`. `None` if the recording has none.
    pub heap: Option<HeapReport<'p>>,
    /// The coverage of the functions of `--fn`. `None` if there is none.
    pub coverage: Option<CoverageReport<'p>>,
    pub options: ReportOptions<'p>,
    pub causes: CauseCounts,
    pub caveats: Vec<Caveat>,
    pub run: RunMetrics,
    pub energy: Option<Energy>,
    pub throughput: Option<Throughput>,
    pattern: Option<NamePattern>,
    phase_costs: OnceLock<FxHashMap<String, PhaseCost>>,
    paths: OnceLock<PathTree>,
    inclusive_costs: OnceLock<Vec<InclusiveCost>>,
}

impl<'p> Report<'p> {
    pub fn new(profile: &'p Profile<'p>, query: ReportOptions<'p>) -> Result<Self> {
        let recording = profile.recording;
        let mut heap = HeapReport::new(recording).ok();
        // A function can allocate without having a sample.
        let is_allocating = |pattern: &NamePattern| heap.as_ref().is_some_and(|heap| heap.has_function(pattern));
        let pattern = query.pattern.map(|text| {
            Some(NamePattern::from_whole_name(text))
                .filter(is_allocating)
                .unwrap_or_else(|| resolve_pattern(text, &[profile]))
        });
        let Scope { selection, stacks, focus } = Scope::new(profile, pattern.as_ref(), query.include_callees);
        let coverage = CoverageReport::new(recording, query.pattern).ok();
        if let Some(text) = query
            .pattern
            .filter(|_| selection.functions.is_empty() && !pattern.iter().any(is_allocating) && coverage.is_none())
        {
            return Err(build_no_match_error(text, &[profile]));
        }
        heap.iter_mut().zip(&pattern).for_each(|(heap, pattern)| _ = heap.select_functions(pattern));
        let run = RunMetrics::from_profile(profile);
        let mut findings = findings::collect_stall_findings(&stacks, selection.total);
        if pattern.is_none() {
            wait_findings::add_wait_findings(&mut findings, recording, &run);
        }
        let mut findings = findings::rank_findings(findings);
        data::annotate_findings(&mut findings, recording, heap.as_ref());
        if recording.metadata.is_windowsperf() {
            let unexplained = findings.iter_mut().filter(|finding| finding.cause == Some(Cause::Unknown));
            unexplained.for_each(|finding| finding.advice = WINDOWSPERF_ADVICE.into());
        }
        let profile_caveats = [spin::detect_spinning(profile), caveats::detect_unplaced_kernel_time(profile)];
        Ok(Report {
            profile,
            options: query,
            causes: selection.causes(),
            caveats: collect_caveats(recording).into_iter().chain(profile_caveats.into_iter().flatten()).collect(),
            run,
            energy: Energy::from_recording(recording),
            throughput: query.traffic.map(|traffic| Throughput::from_profile(profile, selection.total, traffic)),
            findings,
            heap,
            coverage,
            selection,
            stacks,
            focus,
            pattern,
            phase_costs: OnceLock::new(),
            paths: OnceLock::new(),
            inclusive_costs: OnceLock::new(),
        })
    }

    fn reject_windowsperf(&self, feature: &str, subject: &str) -> Result<()> {
        let is_windowsperf = self.profile.recording.metadata.is_windowsperf();
        ensure!(!is_windowsperf, "{feature} needs {subject}, which WindowsPerf does not record");
        Ok(())
    }

    /// Fails if the recording has no stacks, which `feature` needs.
    pub fn require_stacks(&self, feature: &str) -> Result<()> {
        self.reject_windowsperf(feature, "call stacks")?;
        ensure!(
            self.stacks.has_stacks,
            "{feature} needs call stacks, and the recording has none; record again without --no-stacks"
        );
        Ok(())
    }

    /// Fails if the recording has no threads.
    pub fn require_threads(&self) -> Result<()> {
        self.reject_windowsperf("--threads", "thread IDs")?;
        let has_threads = !self.profile.recording.sample_table.threads.is_empty();
        ensure!(has_threads, "--threads needs thread IDs, and the recording has none; record again with this version");
        Ok(())
    }

    /// Fails if the recording did not measure off-CPU time.
    pub fn require_waits(&self) -> Result<()> {
        self.reject_windowsperf("--waits", "blocked time")?;
        let table = &self.profile.recording.sample_table;
        ensure!(
            table.threads.iter().any(|thread| thread.blocked_ns.is_some())
                || table.rows.iter().any(|(key, _)| !key.mode.is_on_cpu())
                || !table.threads.is_empty() && self.profile.recording.metadata.is_local(),
            "--waits needs blocked time, and the recording has none; record again with this version, or import a file \
             from `perf record --switch-events`"
        );
        Ok(())
    }

    fn get_paths(&self) -> &PathTree {
        self.paths.get_or_init(|| PathTree::new(&self.stacks, None))
    }

    /// The cost of each function of `stacks`, indexed by `FunctionId`.
    pub fn get_inclusive_costs(&self) -> &[InclusiveCost] {
        self.inclusive_costs.get_or_init(|| self.get_paths().summarize_functions(&self.stacks))
    }

    pub fn rank_inlined_functions(&self) -> Vec<InlinedFunction<'p>> {
        inlined::rank_inlined_functions(&self.stacks, self.get_inclusive_costs())
    }

    /// The call tree of the whole stacks.
    pub fn build_call_tree(&self) -> CallTree {
        CallTree::from_paths(&self.stacks, self.get_paths())
    }

    /// The inverted call tree of the functions that `symbol` matches. `is_condensed` omits library internals.
    pub fn build_caller_tree(&self, symbol: &str, top: usize, is_condensed: bool) -> Result<CallTree> {
        let pattern = resolve_pattern(symbol, &[self.profile]);
        let matches = self.stacks.match_functions(|name| pattern.matches_name(name));
        let tree = callers::build_inverted_tree(&self.stacks, self.get_paths(), &matches, top, is_condensed);
        match tree.get_node(CallTree::ROOT).total {
            0 if matches.contains(&true) => anyhow::bail!("'{symbol}' is in no stack of the selection"),
            0 => Err(build_no_match_error(symbol, &[self.profile])),
            _ => Ok(tree),
        }
    }

    pub fn summarize_data(&'p self) -> DataReport<'p> {
        DataReport::new(self.profile, &self.selection, self.heap.as_ref())
    }

    fn get_phase_costs(&self) -> &FxHashMap<String, PhaseCost> {
        self.phase_costs.get_or_init(|| phases::compute_phase_costs(self))
    }

    pub fn unit(&self) -> Unit {
        self.profile.recording.metadata.unit
    }

    /// At most `top` functions to print listings for: those that `--fn` matches, or else the hot ones.
    pub fn select_listed_functions(&self, top: usize) -> impl Iterator<Item = &SelectedFunction<'p>> {
        let functions_with_code =
            self.selection.functions.iter().filter(|function| {
                function.rows.iter().any(|row| row.count > 0) || !function.get_line_counts().is_empty()
            });
        let max_total = functions_with_code.clone().next().map_or(0, |function| function.total);
        let is_hot =
            move |function: &&SelectedFunction| self.options.pattern.is_some() || function.total >= max_total / 10;
        functions_with_code.take_while(is_hot).take(if self.options.pattern.is_some() { top } else { top.div_ceil(4) })
    }

    /// Whether more of the selection is known only by source line than by instruction.
    pub fn is_mostly_line_counts(&self) -> bool {
        let line_counts = self.selection.functions.iter().flat_map(SelectedFunction::get_line_counts);
        sum_saturating(line_counts.map(|&(_, count)| count)) > sum_saturating(self.causes.0)
    }

    /// The selection's count for each kind, indexed by `StallKind`.
    pub fn sum_kinds(&self) -> [u64; StallKind::COUNT] {
        let mut counts = [0u64; StallKind::COUNT];
        for (_, row) in self.selection.rows() {
            let count = &mut counts[row.diagnosis.kind as usize];
            *count = count.saturating_add(row.count);
        }
        counts
    }

    /// `count` as a fraction of the selection.
    pub fn compute_share(&self, count: u64) -> f64 {
        compute_ratio(count, self.selection.total)
    }
}

/// `numerator / denominator`, or 0 if `denominator` is 0.
pub fn compute_ratio(numerator: u64, denominator: u64) -> f64 {
    if denominator == 0 { 0.0 } else { numerator as f64 / denominator as f64 }
}

/// The causes with a nonzero count, largest first.
pub fn rank_causes(causes: &CauseCounts) -> Vec<Cause> {
    let mut nonzero_causes: Vec<Cause> = Cause::ALL.into_iter().filter(|&cause| causes[cause] > 0).collect();
    nonzero_causes.sort_by_key(|&cause| std::cmp::Reverse(causes[cause]));
    nonzero_causes
}

fn sum_saturating(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
