//! Budget outcomes as text and JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::data::{self, HexAddress};
use super::diff::data::ChangeJson;
use super::diff::{format_estimate, format_signed_percent};
use super::number::format_percent;
use super::output::Output;
use super::show::format::format_source_position;
use super::style;
use super::table::{Cell, Column, Table};
use crate::budget::{Limit, Measurement, RuleResult, TopContributor};
use crate::diff::GateResult;
use crate::recording::{Caveat, Unit};
use crate::report::fold_name;

/// The number of covered functions that a result line names, and the width to which each is folded.
const MAX_NAMES: usize = 5;
const MAX_NAME_WIDTH: usize = 60;

pub fn write_text(out: &mut Output, unit: Unit, outcomes: &[RuleResult], caveats: &[Caveat]) -> io::Result<()> {
    out.write_caveats(caveats)?;
    for outcome in outcomes {
        let (style, label) =
            if outcome.gate == GateResult::Under { (style::SUCCESS, "ok") } else { (style::FAILURE, "FAIL budget:") };
        writeln!(out, "{} {}", out.apply_style(style, label), format_outcome(unit, outcome))?;
        write_contributors(out, outcome)?;
    }
    Ok(())
}

/// `parse mem 41.0% is over the limit of 30% (covers logs::parse)`.
pub fn format_outcome(unit: Unit, RuleResult { rule, gate, measured, function_names, .. }: &RuleResult) -> String {
    let measurement = match measured {
        Some(Measurement::Share(share)) => format_percent(*share),
        Some(Measurement::Growth(change)) => format_estimate(unit, change),
        Some(Measurement::Allocation(bytes)) => format_exact_size(*bytes),
        None => String::new(),
    };
    let limit = match rule.limit {
        Limit::Share(_, limit) => format_percent(limit),
        Limit::Growth(_, limit) => format_signed_percent(limit),
        Limit::Allocation(limit) => format_exact_size(limit),
    };
    let subject = format!("{} {}", rule.function, rule.limit.name());
    let outcome = match gate {
        GateResult::Under => format!("{subject} {measurement} is within the limit of {limit}"),
        GateResult::Over => format!("{subject} {measurement} is over the limit of {limit}"),
        GateResult::Unknown(reason) if matches!(measured, Some(Measurement::Growth(_))) => {
            format!("{subject} {measurement} cannot be held to {limit}: {reason}")
        }
        GateResult::Unknown(reason) => format!("{subject} cannot be judged: {reason}"),
    };
    if function_names.is_empty() || *function_names == [&*rule.function] {
        return outcome;
    }
    let mut names: Vec<_> = function_names.iter().take(MAX_NAMES).map(|name| fold_name(name, MAX_NAME_WIDTH)).collect();
    names.extend(
        (function_names.len() > MAX_NAMES).then(|| format!("and {} more", function_names.len() - MAX_NAMES).into()),
    );
    format!("{outcome} (covers {})", names.join(", "))
}

/// `12 B` or `10 MiB (10485761 B)`: a rounded size can equal the limit that it exceeds.
fn format_exact_size(bytes: u64) -> String {
    let size = crate::text::format_size(bytes);
    if bytes < 1024 { size } else { format!("{size} ({bytes} B)") }
}

fn write_contributors(out: &mut Output, outcome: &RuleResult) -> io::Result<()> {
    use Column::{Optional, Reason, Right, Text};
    let mut table = Table::new([Right(""), Right(""), Text("", 24), Optional("", 12), Reason("", 20)]);
    for TopContributor { function, address: addr, text, share, explanation: why, source } in &outcome.top_contributors {
        let share = if matches!(outcome.rule.limit, Limit::Growth(..)) {
            format_signed_percent(*share)
        } else {
            format_percent(*share)
        };
        let location =
            source.as_ref().map(|(file, line)| format_source_position(file, *line) + " ").unwrap_or_default();
        table.push_row([
            Cell::plain(format!("  {}", addr.map_or("-".into(), |addr| format!("{addr:x}")))),
            Cell::plain(share),
            Cell::plain(text),
            Cell::from_prefixed_name(style::DIM, &location, function),
            Cell::styled(style::DIM, why),
        ]);
    }
    table.write(out)
}

#[derive(Serialize)]
struct ReportJson<'o> {
    ok: bool,
    caveats: &'o [Caveat],
    rules: Vec<RuleJson<'o>>,
}

#[derive(Serialize)]
struct RuleJson<'o> {
    line: usize,
    function: &'o str,
    functions: &'o [String],
    cause: &'static str,
    limit: f64,
    status: &'static str,
    message: String,
    share: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(flatten)]
    growth: Option<ChangeJson>,
    rows: Vec<RowJson<'o>>,
}

#[derive(Serialize)]
struct RowJson<'o> {
    function: &'o str,
    addr: Option<HexAddress>,
    share: f64,
    text: &'o str,
    why: &'o str,
    file: Option<&'o str>,
    line: Option<u32>,
}

impl<'o> RuleJson<'o> {
    fn new(unit: Unit, outcome: &'o RuleResult) -> RuleJson<'o> {
        let limit = match outcome.rule.limit {
            Limit::Share(_, limit) | Limit::Growth(_, limit) => limit,
            Limit::Allocation(bytes) => bytes as f64,
        };
        let (share, growth, bytes) = match &outcome.measured {
            Some(Measurement::Share(share)) => (Some(*share), None, None),
            Some(Measurement::Growth(change)) => (None, Some(change.into()), None),
            Some(Measurement::Allocation(bytes)) => (None, None, Some(*bytes)),
            None => (None, None, None),
        };
        let row =
            |TopContributor { function, address: addr, text, share, explanation: why, source }: &'o TopContributor| {
                let (file, line) = source.as_ref().map(|(file, line)| (file.as_str(), *line)).unzip();
                RowJson { function, addr: addr.map(HexAddress), share: *share, text, why, file, line }
            };
        RuleJson {
            line: outcome.rule.line,
            function: &outcome.rule.function,
            functions: &outcome.function_names,
            cause: outcome.rule.limit.name(),
            limit,
            status: match outcome.gate {
                GateResult::Under => "ok",
                GateResult::Over => "breached",
                GateResult::Unknown(_) => "unknown",
            },
            message: format_outcome(unit, outcome),
            share,
            bytes,
            growth,
            rows: outcome.top_contributors.iter().map(row).collect(),
        }
    }
}

pub fn write_json(out: &mut impl Write, unit: Unit, outcomes: &[RuleResult], caveats: &[Caveat]) -> io::Result<()> {
    let ok = outcomes.iter().all(|outcome| outcome.gate == GateResult::Under);
    data::write_json(
        out,
        &ReportJson { ok, caveats, rules: outcomes.iter().map(|outcome| RuleJson::new(unit, outcome)).collect() },
    )
}
