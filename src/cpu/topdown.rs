//! Top-down formulas: the breakdown of one core type's issue slots. The available events select the formula.

use std::collections::BTreeMap;

/// The constants of a core's formula.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pipeline {
    /// Slots per cycle; 1 if the core counts stalls in whole cycles.
    pub width: u32,
    /// The cycles of each mispredict that Arm cores count as front-end and as back-end stalls.
    pub fe_flush: u32,
    pub be_flush: u32,
    /// The front-end stall slots that an erratum adds in every cycle.
    pub erratum_stall_slots: u32,
}

impl Pipeline {
    pub const fn from_width(width: u32) -> Pipeline {
        Pipeline { width, fe_flush: 0, be_flush: 0, erratum_stall_slots: 0 }
    }
}

/// The nonzero counts, keyed by event name.
pub type EventCounts<'a> = BTreeMap<&'a str, f64>;

/// The total slot count, and the slots in each top-down category.
#[derive(Clone, Copy, Debug, Default)]
struct SlotBreakdown {
    slots: f64,
    fe: Option<f64>,
    be: Option<f64>,
    ret: Option<f64>,
    bad: Option<f64>,
}

impl SlotBreakdown {
    fn from_categories(slots: f64, [fe, be, ret, bad]: [f64; 4]) -> SlotBreakdown {
        SlotBreakdown { slots, fe: Some(fe), be: Some(be), ret: Some(ret), bad: Some(bad) }
    }
}

/// Events that count the cycles of memory stalls.
const MEMORY_STALL_EVENTS: [&str; 7] = [
    "cycle_activity.stalls_l1d_miss",
    "memory_activity.stalls_l1d_miss",
    "mem_bound_stalls.load",
    "mem_bound_stalls_load.all",
    "ex_no_retire.load_not_complete",
    "stall_backend_membound",
    "stall_backend_mem",
];

/// Returns `slots` and each of `fe be be_mem ret bad` that `counts` determines. Empty if no formula applies.
pub fn compute_slots(counts: &EventCounts, pipeline: Option<Pipeline>) -> BTreeMap<&'static str, f64> {
    let input = FormulaInput { counts, pipeline };
    let formulas = [
        FormulaInput::evaluate_intel_slots,
        FormulaInput::evaluate_intel_uops,
        FormulaInput::evaluate_intel_atom,
        FormulaInput::evaluate_amd,
        FormulaInput::evaluate_arm,
        FormulaInput::evaluate_stall_cycles,
    ];
    let Some(breakdown) = formulas.iter().find_map(|formula| formula(&input)) else { return BTreeMap::new() };
    let compute_memory_slots =
        || Some(input.get_first_count(&MEMORY_STALL_EVENTS)? / input.get_count("cycles")? * breakdown.slots);
    let compute_amd_memory_slots = || {
        let load_fraction =
            input.get_count("ex_no_retire.load_not_complete")? / input.get_count("ex_no_retire.not_complete")?;
        Some(breakdown.be? * load_fraction)
    };
    let be_mem = input
        .get_count("topdown-mem-bound")
        .or_else(compute_amd_memory_slots)
        .or_else(compute_memory_slots)
        .zip(breakdown.be)
        .map(|(mem, be)| mem.min(be));
    let categories = [
        ("fe", breakdown.fe),
        ("be", breakdown.be),
        ("be_mem", be_mem),
        ("ret", breakdown.ret),
        ("bad", breakdown.bad),
    ];
    // Multiplexed events cover different intervals of the run, so a difference can be out of range.
    let categories =
        categories.into_iter().filter_map(|(name, slot_count)| Some((name, slot_count?.clamp(0.0, breakdown.slots))));
    categories.chain([("slots", breakdown.slots)]).collect()
}

struct FormulaInput<'a> {
    counts: &'a EventCounts<'a>,
    pipeline: Option<Pipeline>,
}

impl FormulaInput<'_> {
    fn get_count(&self, name: &str) -> Option<f64> {
        self.counts.get(name).copied()
    }

    fn get_first_count(&self, names: &[&str]) -> Option<f64> {
        names.iter().find_map(|name| self.get_count(name))
    }

    /// For correction terms, and for categories that can legitimately be zero.
    fn get_count_or_zero(&self, name: &str) -> f64 {
        self.get_count(name).unwrap_or(0.0)
    }

    fn compute_total_slots(&self) -> Option<f64> {
        Some(self.get_count("cycles")? * f64::from(self.pipeline?.width))
    }

    /// Ice Lake and later big cores.
    fn evaluate_intel_slots(&self) -> Option<SlotBreakdown> {
        let metrics = ["topdown-fe-bound", "topdown-be-bound", "topdown-retiring", "topdown-bad-spec"];
        let [fe, be, ret, bad] = metrics.map(|name| self.get_count_or_zero(name));
        let (slots, fe, be, ret) = match fe + be + ret + bad {
            0.0 => (
                self.get_count("slots")?,
                self.get_count("idq_uops_not_delivered.core")?,
                self.get_count("topdown.backend_bound_slots")?,
                self.get_count("uops_retired.slots")?,
            ),
            sum => (sum, fe, be, ret),
        };
        let fe = (fe - self.get_count_or_zero("int_misc.uop_dropping")).max(0.0);
        let be = be + 5.0 * self.get_count_or_zero("int_misc.clears_count");
        Some(SlotBreakdown::from_categories(slots, [fe, be, ret, slots - fe - be - ret]))
    }

    /// Haswell to Skylake.
    fn evaluate_intel_uops(&self) -> Option<SlotBreakdown> {
        let slots = 4.0 * self.get_count("cycles")?;
        let fe = self.get_count("idq_uops_not_delivered.core")?;
        let ret = self.get_first_count(&["uops_retired.slots", "uops_retired.retire_slots"])?;
        let bad =
            (self.get_count("uops_issued.any")? - ret + 4.0 * self.get_count("int_misc.recovery_cycles")?).max(0.0);
        Some(SlotBreakdown::from_categories(slots, [fe, slots - fe - ret - bad, ret, bad]))
    }

    fn evaluate_intel_atom(&self) -> Option<SlotBreakdown> {
        let slots = self.compute_total_slots()?;
        let (fe, be) = (self.get_count("topdown_fe_bound.all")?, self.get_count("topdown_be_bound.all")?);
        let ret = self.get_count("topdown_retiring.all")?;
        Some(SlotBreakdown::from_categories(
            slots,
            [fe, be, ret, self.get_count("topdown_bad_speculation.all").unwrap_or(slots - fe - be - ret)],
        ))
    }

    /// Zen 4 and later. Slots outside the four categories were used by the SMT sibling.
    fn evaluate_amd(&self) -> Option<SlotBreakdown> {
        let fe = self.get_count("de_no_dispatch_per_slot.no_ops_from_frontend")?;
        let be = self.get_count("de_no_dispatch_per_slot.backend_stalls")?;
        let ret = self.get_count("ex_ret_ops")?;
        Some(SlotBreakdown::from_categories(
            self.compute_total_slots()?,
            [fe, be, ret, self.get_count("de_src_op_disp.all")? - ret],
        ))
    }

    fn evaluate_arm(&self) -> Option<SlotBreakdown> {
        let (pipeline, slots) = (self.pipeline?, self.compute_total_slots()?);
        let erratum_slots = self.get_count("cycles")? * f64::from(pipeline.erratum_stall_slots);
        // Slots lost to a flush are counted as stalls, but belong to bad speculation.
        let compute_flush_cycles = |cycles: u32| f64::from(cycles) * self.get_count_or_zero("br_mis_pred");
        let fe_flush = (compute_flush_cycles(pipeline.fe_flush) + self.get_count_or_zero("stall_frontend_flush"))
            * f64::from(pipeline.width);
        let be_flush = compute_flush_cycles(pipeline.be_flush) * f64::from(pipeline.width);
        let issued_slots = self.get_count("stall_slot").map(|stalled| slots - (stalled - erratum_slots));
        let retired_ratio = self
            .get_count("op_retired")
            .zip(self.get_count("op_spec"))
            .map(|(retired, speculated)| (retired / speculated).min(1.0));
        let issue_statistics = issued_slots.zip(retired_ratio);
        Some(SlotBreakdown {
            slots,
            fe: self.get_count("stall_slot_frontend").map(|fe| fe - erratum_slots - fe_flush),
            be: Some(self.get_count("stall_slot_backend")? - be_flush),
            ret: issue_statistics.map(|(issued_slots, retired_ratio)| issued_slots * retired_ratio),
            bad: issue_statistics
                .map(|(issued_slots, retired_ratio)| issued_slots * (1.0 - retired_ratio) + fe_flush + be_flush),
        })
    }

    /// Cores that count stalls only in whole cycles.
    fn evaluate_stall_cycles(&self) -> Option<SlotBreakdown> {
        let fe = self.get_first_count(&["stall_frontend", "stalled-cycles-frontend"]);
        let be = self.get_first_count(&["stall_backend", "stalled-cycles-backend"]);
        fe.or(be).and(Some(SlotBreakdown { slots: self.get_count("cycles")?, fe, be, ret: None, bad: None }))
    }
}
