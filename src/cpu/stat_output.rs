//! stat.raw: what `perf stat` or `simpleperf stat` printed, or a local run's counts in the form of `perf stat -x,`.
//! Comment lines before each run's rows hold the parameters of the top-down formulas:
//!
//! ```text
//! # run
//! # pmu NAME WIDTH FE_FLUSH BE_FLUSH ERRATUM_STALL_SLOTS
//! # event SELECTOR PMU NAME
//! # note TEXT
//! ```

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};

use super::{Event, EventPlan, Pipeline};
use crate::text;

/// perf's name for the wall time.
pub const WALL_TIME_EVENT: &str = "duration_time";

/// One counter's result over a whole run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterReading {
    pub pmu: String,
    pub name: String,
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// Formats the comment lines that precede a recorder's output. `format_selector` returns the argument that requests an
/// event from that recorder.
pub fn format_stat_header(
    plans: &[EventPlan],
    format_selector: impl Fn(&EventPlan, &Event) -> Option<String>,
) -> String {
    let mut text = String::from("# run\n");
    for plan in plans {
        let Pipeline { width, fe_flush, be_flush, erratum_stall_slots } = plan.pipeline;
        _ = writeln!(text, "# pmu {} {width} {fe_flush} {be_flush} {erratum_stall_slots}", plan.pmu);
        for event in plan.counted_groups.iter().flatten() {
            if let Some(selector) = format_selector(plan, event) {
                _ = writeln!(text, "# event {selector} {} {}", plan.pmu, event.name);
            }
        }
        if let Some(note) = &plan.note {
            _ = writeln!(text, "# note {note}");
        }
    }
    text
}

/// Formats stat.raw for a local run that used `cpu_ns` of CPU time.
pub fn format_stat_raw(plans: &[EventPlan], readings: &[CounterReading], cpu_ns: u64) -> String {
    let mut text = format_stat_header(plans, |_, _| None);
    for CounterReading { pmu, name, value, enabled_ns, running_ns } in readings {
        // The enabled time of per-CPU events far exceeds the program's CPU time.
        let total_ns = if cpu_ns == 0 { *enabled_ns } else { cpu_ns.min(*enabled_ns) }.max(*running_ns);
        let running_fraction = *running_ns as f64 / total_ns.max(1) as f64;
        let count =
            if *running_ns == 0 { "<not counted>".into() } else { format!("{:.0}", *value as f64 / running_fraction) };
        _ = writeln!(text, "{count},,{pmu}/{name}/,{running_ns},{:.4}", 100.0 * running_fraction);
    }
    text
}

/// One event of one run.
#[derive(Clone, Debug)]
pub struct CounterRow {
    pub pmu: String,
    pub name: String,
    /// Scaled up to the whole run; nanoseconds for a clock. 0 where it was not counted.
    pub value: f64,
    /// The fraction of the run in which the event was scheduled on a counter.
    pub running_fraction: f64,
}

#[derive(Clone, Debug, Default)]
pub struct RawRun {
    pub pipelines: BTreeMap<String, Pipeline>,
    pub notes: Vec<String>,
    pub rows: Vec<CounterRow>,
    /// The PMU and event name for each selector.
    aliases: BTreeMap<(Option<String>, String), (String, String)>,
    /// simpleperf, unlike perf, does not scale.
    is_unscaled: bool,
}

pub fn parse_runs(stat_text: &str) -> Result<Vec<RawRun>> {
    let mut runs = Vec::new();
    let mut run = RawRun::default();
    for (line_number, line) in text::iter_nonempty_lines(stat_text) {
        match line.strip_prefix('#').map(str::trim) {
            Some("run") => runs.push(std::mem::take(&mut run)),
            Some(comment) => run.parse_comment(comment),
            None => run.parse_row(line).with_context(|| format!("line {line_number}"))?,
        }
    }
    runs.push(run);
    runs.retain(|run| !run.rows.is_empty());
    let is_blank = text::iter_nonempty_lines(stat_text).all(|(_, line)| line.starts_with('#'));
    ensure!(!runs.is_empty() || is_blank, "it holds no counts as perf stat or simpleperf stat prints them");
    Ok(runs)
}

impl RawRun {
    fn parse_comment(&mut self, comment: &str) {
        match comment.split_whitespace().collect::<Vec<_>>()[..] {
            ["pmu", name, ref numbers @ ..] => {
                let numbers: Vec<u32> = numbers.iter().map_while(|number| number.parse().ok()).collect();
                if let [width, fe_flush, be_flush, erratum_stall_slots] = numbers[..] {
                    self.pipelines.insert(name.into(), Pipeline { width, fe_flush, be_flush, erratum_stall_slots });
                }
            }
            ["event", selector, pmu, name] => {
                let (selector_pmu, selector_name) = parse_event_selector(selector);
                self.aliases.insert((selector_pmu.map(Into::into), selector_name), (pmu.into(), name.into()));
            }
            ["note", ref tokens @ ..] => self.notes.push(tokens.join(" ")),
            _ => {}
        }
    }

    /// Parses a `line` from either recorder, in CSV or table format. Headings and other text are skipped.
    fn parse_row(&mut self, line: &str) -> Result<()> {
        self.is_unscaled |= line.starts_with("Performance counter statistics");
        let line = line.replace("<not counted>", "0").replace("<not supported>", "0");
        let (count, unit, selector, percent) = match line.strip_prefix("Total test time") {
            Some(rest) => (
                rest.split([',', ':', ' ']).find(|token| !token.is_empty()).unwrap_or(""),
                "seconds",
                WALL_TIME_EVENT,
                None,
            ),
            None if !line.starts_with(|first: char| first.is_ascii_digit()) || line.contains("(generated)") => {
                return Ok(());
            }
            None => split_row(&line).context("a count has no event after it; use the output of perf stat -x,")?,
        };
        let (count, unit) = count.strip_suffix("(ms)").map_or((count, unit), |count| (count, "msec"));
        let value = parse_count(count).with_context(|| format!("\"{count}\" is not a count"))?;
        let (selector_pmu, name) = parse_event_selector(selector);
        let value = match unit {
            "msec" => value * 1e6,
            "seconds" => value * 1e9,
            "Joules" => value * 1e6,
            _ => value,
        };
        let running_fraction = percent.and_then(|text| text.trim_matches(['(', ')', '%', ' ']).parse::<f64>().ok());
        let running_fraction = running_fraction.map_or(1.0, |percent| (percent / 100.0).clamp(0.0, 1.0));
        let value = if self.is_unscaled && running_fraction > 0.0 { value / running_fraction } else { value };
        let key = (selector_pmu.map(String::from), name);
        // An event without a PMU prefix belongs to the only PMU.
        let default_pmu = || self.pipelines.keys().next().map_or("cpu".into(), String::clone);
        let (pmu, name) = self.aliases.get(&key).cloned().unwrap_or_else(|| (key.0.unwrap_or_else(default_pmu), key.1));
        self.rows.push(CounterRow { pmu, name, value, running_fraction });
        Ok(())
    }
}

/// Accepts commas only as thousands separators: in some locales a comma is the decimal point, which must not be
/// dropped.
fn parse_count(text: &str) -> Option<f64> {
    let has_valid_grouping = text.split('.').next()?.split(',').skip(1).all(|group| group.len() == 3);
    text.replace(',', "")
        .parse()
        .ok()
        .filter(|&value: &f64| has_valid_grouping && (0.0..u64::MAX as f64).contains(&value))
}

/// Splits `line` into count, unit, event selector and running percentage.
fn split_row(line: &str) -> Option<(&str, &str, &str, Option<&str>)> {
    let first = line.split_whitespace().next()?;
    let is_unit = |token: &str| matches!(token, "" | "msec" | "ns" | "seconds" | "Joules");
    let is_csv = first.split(',').skip(1).any(|field| !field.starts_with(|c: char| c.is_ascii_digit()));
    let tokens: Vec<&str> = if is_csv { line.split(',').collect() } else { line.split_whitespace().collect() };
    let parenthesized_percent = tokens.iter().copied().rfind(|token| token.ends_with("%)"));
    match tokens[..] {
        [count, "seconds", "time", "elapsed", ..] => Some((count, "seconds", WALL_TIME_EVENT, None)),
        [count, unit, event, ref rest @ ..] if is_unit(unit) => {
            // With -r, the variance precedes the running time.
            let rest = if rest.first().is_some_and(|field| field.ends_with('%')) { &rest[1..] } else { rest };
            Some((count, unit, event, if is_csv { rest.get(1).copied() } else { parenthesized_percent }))
        }
        [count, event, ..] if !event.is_empty() => Some((count, "", event, parenthesized_percent)),
        _ => None,
    }
}

/// Returns the PMU and the canonical event name of a `selector` such as `cpu_atom/cycles:u/` or `raw-stall-frontend:u`.
pub fn parse_event_selector(selector: &str) -> (Option<&str>, String) {
    let mut parts = selector.split('/');
    let (first, second) = (parts.next().unwrap_or(""), parts.next());
    let name = second.unwrap_or(first).split(':').next().unwrap_or("").to_ascii_lowercase();
    let name = match name.strip_prefix("raw-").map_or(name.clone(), |name| name.replace('-', "_")).as_str() {
        "cpu-cycles" | "cpu_cycles" | "cpu_clk_unhalted.thread" | "ls_not_halted_cyc" => "cycles".into(),
        "inst_retired" | "inst_retired.any" | "ex_ret_instr" => "instructions".into(),
        "l1_dcache_refill" => "l1d_cache_refill".into(),
        name => name.into(),
    };
    (second.and(Some(first)), name)
}
