//! The time and causes of each phase.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::scope::Scope;
use super::{Report, Selection, compute_ratio, sum_saturating};
use crate::attribution::{Cause, CauseCounts, attribute_samples};
use crate::recording::{CodeAddress, EventRole, TimeSlice};

/// The minimum window for peak utilization. In a shorter one, a single scheduler tick would count as a whole CPU.
const PEAK_WINDOW_NS: u64 = 20_000_000;
/// Attributing a phase costs as much as attributing the run, so only this many of the largest phases are attributed
/// separately.
const MAX_ANALYSED_PHASES: usize = 24;
/// The minimum share of the wall time for time outside every phase to be listed.
const MIN_UNNAMED_SHARE: f64 = 0.01;

/// The selection's count in a time range, and its causes.
#[derive(Clone, Copy, Default)]
pub struct PhaseCost {
    pub total: u64,
    pub causes: CauseCounts,
}

pub struct Phase<'p> {
    pub name: &'p str,
    pub wall_ns: u64,
    pub cpu_ns: u64,
    pub off_cpu_ns: u64,
    pub peak_busy: f64,
    /// The selection's count in the phase, which `causes` breaks down.
    pub total: u64,
    pub causes: CauseCounts,
}

impl<'p> Phase<'p> {
    fn new(name: &'p str, slices: &[&TimeSlice], PhaseCost { total, causes }: PhaseCost) -> Phase<'p> {
        let sum_field = |field: fn(&TimeSlice) -> u64| sum_saturating(slices.iter().map(|slice| field(slice)));
        let (wall_ns, cpu_ns) = (sum_field(|slice| slice.wall_ns), sum_field(|slice| slice.cpu_ns));
        let (mut peak_busy, mut window) = (compute_ratio(cpu_ns, wall_ns), (0, 0));
        for slice in slices {
            window = (sum_saturating([window.0, slice.cpu_ns]), sum_saturating([window.1, slice.wall_ns]));
            if window.1 >= PEAK_WINDOW_NS {
                peak_busy = peak_busy.max(compute_ratio(window.0, window.1));
                window = (0, 0);
            }
        }
        Phase { name, wall_ns, cpu_ns, off_cpu_ns: sum_field(|slice| slice.off_cpu_ns), peak_busy, total, causes }
    }

    /// Wall, CPU and off-CPU time.
    pub fn seconds(&self) -> [f64; 3] {
        [self.wall_ns, self.cpu_ns, self.off_cpu_ns].map(|ns| ns as f64 / 1e9)
    }

    pub fn avg_busy(&self) -> f64 {
        compute_ratio(self.cpu_ns, self.wall_ns)
    }
}

/// Each phase in order of first appearance, and then the whole run, unless `--phase` excludes the rest of it. Empty without a timeline.
pub fn summarize_phases<'p>(report: &Report<'p>) -> Vec<Phase<'p>> {
    let recording = report.profile.recording;
    let slices: Vec<&TimeSlice> = recording.timeline.slices.iter().collect();
    if slices.is_empty() {
        return Vec::new();
    }
    let whole_run =
        Phase::new("(whole run)", &slices, PhaseCost { total: report.selection.total, causes: report.causes });
    let mut groups = group_by_phase(&slices);
    if let [(name, _)] = groups[..] {
        let only_phase = (!name.is_empty()).then_some(Phase { name, ..whole_run });
        return only_phase.into_iter().chain(report.options.phase.is_none().then_some(whole_run)).collect();
    }
    let sum_wall_ns = |slices: &[&TimeSlice]| sum_saturating(slices.iter().map(|slice| slice.wall_ns));
    groups.retain(|(name, slices)| {
        !name.is_empty() || compute_ratio(sum_wall_ns(slices), whole_run.wall_ns) >= MIN_UNNAMED_SHARE
    });

    let costs = report.get_phase_costs();
    let build_phase = |(name, slices): &(&'p str, Vec<&TimeSlice>)| {
        Phase::new(if name.is_empty() { "(no phase)" } else { name }, slices, costs[*name])
    };
    groups.iter().map(build_phase).chain([whole_run]).collect()
}

/// The cost of each phase, by name.
pub(super) fn compute_phase_costs(report: &Report) -> FxHashMap<String, PhaseCost> {
    let recording = report.profile.recording;
    let groups = group_by_phase(&recording.timeline.slices.iter().collect::<Vec<_>>());
    if let [(name, _)] = groups[..] {
        return [(name.into(), PhaseCost { total: report.selection.total, causes: report.causes })]
            .into_iter()
            .collect();
    }
    let fractions = CauseFractions::from_report(report);
    let mut costs: Vec<(String, PhaseCost)> =
        groups.iter().map(|(name, slices)| (name.to_string(), fractions.sum_causes(slices))).collect();
    costs.sort_by_key(|(name, cost)| (name.is_empty(), std::cmp::Reverse(cost.total)));
    costs.par_iter_mut().take(MAX_ANALYSED_PHASES).for_each(|(name, cost)| {
        if let Ok(phase_recording) = recording.extract_phase(name) {
            let profile = attribute_samples(&phase_recording, report.options.max_skid);
            let selection = match (&report.pattern, &report.focus) {
                (None, _) => Selection::new(&profile, None),
                (pattern, Some(focus)) if focus.includes_callees => {
                    Scope::new(&profile, pattern.as_ref(), true).selection
                }
                (Some(pattern), _) => Selection::from_pattern(&profile, pattern),
            };
            *cost = PhaseCost { total: selection.total, causes: selection.causes() };
        }
    });
    costs.into_iter().collect()
}

pub(super) fn group_by_phase<'p>(slices: &[&'p TimeSlice]) -> Vec<(&'p str, Vec<&'p TimeSlice>)> {
    let mut groups: Vec<(&str, Vec<&TimeSlice>)> = Vec::new();
    let mut group_indexes = FxHashMap::default();
    for &slice in slices {
        let index = *group_indexes.entry(&slice.phase).or_insert(groups.len());
        if index == groups.len() {
            groups.push((&slice.phase, Vec::new()));
        }
        groups[index].1.push(slice);
    }
    groups
}

/// The fraction of each cause by address over the whole run, used to divide the samples of a time range.
pub(super) struct CauseFractions(FxHashMap<CodeAddress, [f64; Cause::COUNT]>);

impl CauseFractions {
    pub(super) fn from_report(report: &Report) -> CauseFractions {
        let recording = report.profile.recording;
        let selected: Option<FxHashSet<(&str, u64)>> = report.options.pattern.map(|_| {
            report
                .selection
                .rows()
                .map(|(function, row)| (&*function.profile.library.name, row.instruction.address))
                .collect()
        });
        let is_selected = |address: &CodeAddress| {
            let library = &recording.libraries[address.library as usize].name;
            selected.as_ref().is_none_or(|selected| selected.contains(&(library, address.address)))
        };
        let fractions = |address| {
            let CauseCounts(counts) = report.profile.find_sampled_causes(address);
            (address, counts.map(|count| compute_ratio(count, sum_saturating(counts))))
        };
        CauseFractions(
            recording.samples.iter().map(|&(address, _)| address).filter(is_selected).map(fractions).collect(),
        )
    }

    pub(super) fn sum_causes(&self, slices: &[&TimeSlice]) -> PhaseCost {
        let (mut total, mut causes) = (0, CauseCounts::default());
        for (address, counts) in slices.iter().flat_map(|slice| &slice.samples) {
            let Some(fractions) = self.0.get(address) else { continue };
            total = sum_saturating([total, counts[EventRole::Main]]);
            for (cause, fraction) in Cause::ALL.into_iter().zip(fractions) {
                causes[cause] = sum_saturating([causes[cause], (counts[EventRole::Main] as f64 * fraction) as u64]);
            }
        }
        PhaseCost { total, causes }
    }
}
