//! A diff as JSON and CSV. Both list every row whose cost differs, so that the rows sum to the total, and set `changed`
//! on the significant ones.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::format::build_single_run_caveat;
use crate::attribution::Cause;
use crate::diff::{Diff, FunctionDiff, InclusiveDiff, Metric, MetricChange, RowDiff, SINGLE_RUN_MARGIN};
use crate::recording::{Caveat, Unit};
use crate::render::data::{self, CsvField, HexAddress};
use crate::render::heap::{self, HeapJson, ValuesJson};

/// A mean count, serialized as an integer if it has no fractional part, as for single runs.
#[derive(Clone, Copy)]
struct Mean(f64);

impl Serialize for Mean {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 { serializer.serialize_u64(self.0 as u64) } else { serializer.serialize_f64(self.0) }
    }
}

#[derive(Serialize)]
struct CostsJson {
    count_a: Mean,
    count_b: Mean,
    changed: bool,
}

impl CostsJson {
    fn new([a, b]: [f64; 2], changed: bool) -> CostsJson {
        CostsJson { count_a: Mean(a), count_b: Mean(b), changed }
    }
}

#[derive(Serialize)]
pub struct ChangeJson {
    measure: Metric,
    mean_a: Mean,
    mean_b: Mean,
    change: Option<f64>,
    interval: Option<[f64; 2]>,
}

impl From<&MetricChange> for ChangeJson {
    fn from(change: &MetricChange) -> ChangeJson {
        let [a, b] = change.costs;
        let (mean_a, mean_b) = (Mean(a), Mean(b));
        ChangeJson {
            measure: change.metric,
            mean_a,
            mean_b,
            change: (a > 0.0).then(|| b / a - 1.0),
            interval: change.compute_printable_interval(),
        }
    }
}

#[derive(Serialize)]
struct ReportJson<'d> {
    verdict: &'static str,
    #[serde(flatten)]
    finding: ChangeJson,
    allowance: Option<f64>,
    unit: Unit,
    total_a: Mean,
    total_b: Mean,
    runs_a: usize,
    runs_b: usize,
    clocks: Vec<ChangeJson>,
    caveats: Vec<Caveat>,
    causes: std::collections::BTreeMap<Cause, CostsJson>,
    functions: Vec<FunctionJson<'d>>,
    inclusive: Option<Vec<InclusiveJson<'d>>>,
    heap: Option<HeapJson<'d, ValuesJson>>,
    rows_changed: usize,
    rows: Vec<RowJson<'d>>,
}

#[derive(Serialize)]
struct FunctionJson<'d> {
    name: &'d str,
    name_a: Option<&'d str>,
    dso: &'d str,
    only_in: Option<&'static str>,
    #[serde(flatten)]
    costs: CostsJson,
}

#[derive(Serialize)]
struct InclusiveJson<'d> {
    name: &'d str,
    #[serde(flatten)]
    costs: CostsJson,
    through: Option<&'d str>,
    callers: Vec<CallerJson<'d>>,
}

#[derive(Serialize)]
struct CallerJson<'d> {
    name: &'d str,
    count_a: Mean,
    count_b: Mean,
}

impl<'d> InclusiveJson<'d> {
    fn new(function: &InclusiveDiff<'d>) -> InclusiveJson<'d> {
        let callers =
            function.callers.iter().map(|&(name, [a, b])| CallerJson { name, count_a: Mean(a), count_b: Mean(b) });
        InclusiveJson {
            name: function.name,
            costs: CostsJson::new(function.costs, function.is_significant),
            through: function.main_caller,
            callers: callers.collect(),
        }
    }
}

#[derive(Serialize)]
struct RowJson<'d> {
    function: &'d str,
    addr_a: Option<HexAddress>,
    addr_b: Option<HexAddress>,
    #[serde(flatten)]
    costs: CostsJson,
    cause_a: Option<Cause>,
    cause_b: Option<Cause>,
    text: &'d str,
}

impl<'d> FunctionJson<'d> {
    fn new(function: &FunctionDiff<'d>) -> FunctionJson<'d> {
        FunctionJson {
            name: function.name(),
            name_a: function.sides[0].map(|function| function.name()),
            dso: &function.latest().profile.library.name,
            only_in: function.sides.iter().position(Option::is_none).map(|missing| ["b", "a"][missing]),
            costs: CostsJson::new(function.costs, function.is_significant),
        }
    }
}

impl<'d> RowJson<'d> {
    fn new((function, row): (&FunctionDiff<'d>, RowDiff<'d>)) -> RowJson<'d> {
        let [addr_a, addr_b] =
            row.instructions.map(|instruction| instruction.map(|instruction| HexAddress(instruction.address)));
        let [cause_a, cause_b] = row.causes();
        let costs = CostsJson::new(row.costs, row.is_significant);
        RowJson { function: function.name(), addr_a, addr_b, costs, cause_a, cause_b, text: row.text() }
    }
}

/// Returns `diff.caveats`, plus the notes that the text output prints with the verdict.
fn collect_caveats(diff: &Diff) -> Vec<Caveat> {
    let single = diff.comparison.totals.primary.is_single_run().then(build_single_run_caveat);
    let no_verdict = diff.comparison.explain_inconclusive().map(|reason| Caveat::new("no-verdict", reason));
    diff.caveats.iter().cloned().chain(single).chain(no_verdict).collect()
}

pub fn write_json(out: &mut impl Write, diff: &Diff, top: usize) -> io::Result<()> {
    let comparison = &diff.comparison;
    let [total_a, total_b] = comparison.totals.sampled.costs.map(Mean);
    let [runs_a, runs_b] = diff.sides.map(|side| side.recording.runs.len());
    let report = ReportJson {
        verdict: comparison.verdict.name(),
        finding: ChangeJson::from(&comparison.totals.primary),
        allowance: comparison.totals.primary.is_single_run().then_some(SINGLE_RUN_MARGIN),
        unit: diff.unit,
        total_a,
        total_b,
        runs_a,
        runs_b,
        clocks: comparison.totals.clocks.iter().map(ChangeJson::from).collect(),
        caveats: collect_caveats(diff),
        causes: diff
            .causes
            .iter()
            .map(|entry| (entry.cause, CostsJson::new(entry.costs, entry.is_significant)))
            .collect(),
        functions: diff.functions.iter().map(FunctionJson::new).collect(),
        inclusive: diff.stacks.as_ref().map(|_| diff.inclusive.iter().map(InclusiveJson::new).collect()),
        heap: diff.heap.as_ref().map(|heap| heap::build_diff_json(heap, top)),
        rows_changed: diff.changed_row_count,
        rows: diff.rank_rows(top).into_iter().map(RowJson::new).collect(),
    };
    data::write_json(out, &report)
}

pub fn write_csv(out: &mut impl Write, diff: &Diff, top: usize) -> io::Result<()> {
    let headers = ["function", "addr_a", "addr_b", "count_a", "count_b", "cause_a", "cause_b", "text", "changed"];
    let rows = diff.rank_rows(top).into_iter().map(|(function, row)| {
        let [addr_a, addr_b] = row.instructions.map(|instruction| {
            instruction.map(|instruction| CsvField::from_address(instruction.address)).unwrap_or_default()
        });
        let [count_a, count_b] = row.costs.map(CsvField::from_number);
        let [cause_a, cause_b] = row.causes().map(|cause| CsvField::from_text(cause.map_or("", Cause::name)));
        let [name, text] = [function.name(), row.text()].map(CsvField::from_text);
        [name, addr_a, addr_b, count_a, count_b, cause_a, cause_b, text, CsvField::from_number(row.is_significant)]
    });
    data::write_csv(out, &collect_caveats(diff), headers, rows)
}

pub fn write_inclusive_csv(out: &mut impl Write, diff: &Diff, top: usize) -> io::Result<()> {
    let rows = diff.inclusive.iter().take(top).map(|function| {
        let [count_a, count_b] = function.costs.map(CsvField::from_number);
        let [name, caller] = [function.name, function.main_caller.unwrap_or_default()].map(CsvField::from_text);
        [name, count_a, count_b, caller, CsvField::from_number(function.is_significant)]
    });
    data::write_csv(out, &collect_caveats(diff), ["function", "count_a", "count_b", "through", "changed"], rows)
}
