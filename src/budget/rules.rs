//! Parses a budget file: lines of `FUNCTION MEASURE LIMIT`.

use anyhow::{Context, Result, anyhow, ensure};

use crate::attribution::{Cause, Row, StallKind};
use crate::report::NamePattern;
use crate::text;

const RULE_SYNTAX: &str = "a rule is 'function cause-or-kind max-percent', 'function total-or-self +percent' or \
                           'function alloc bytes'";
/// The function name that selects the whole recording.
const WHOLE_PROGRAM: &str = "*";

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub line: usize,
    pub function: String,
    pub limit: Limit,
    /// The limit as the file spells it.
    limit_text: String,
}

/// Shares and growth are fractions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// The maximum share of the function's own cost.
    Share(Stall, f64),
    /// The maximum growth of the function's cost relative to the baseline.
    Growth(Extent, f64),
    /// The maximum bytes that the function and its callees allocate in one run.
    Allocation(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stall {
    Cause(Cause),
    Kind(StallKind),
}

/// The code whose cost a growth limit covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    WithCallees,
    Own,
}

impl Rule {
    /// `None` for the whole program.
    pub fn to_pattern(&self) -> Option<NamePattern> {
        (self.function != WHOLE_PROGRAM).then(|| NamePattern::from_whole_name(&self.function))
    }

    /// Formats a rule with this limit, for `function` and `measure`.
    pub fn restate(&self, function: &str, measure: &str) -> String {
        format!("{function} {measure} {}", self.limit_text)
    }
}

impl Limit {
    /// The rule's second field.
    pub fn name(self) -> &'static str {
        match self {
            Limit::Share(Stall::Cause(cause), _) => cause.name(),
            Limit::Share(Stall::Kind(kind), _) => kind.name(),
            Limit::Growth(Extent::WithCallees, _) => "total",
            Limit::Growth(Extent::Own, _) => "self",
            Limit::Allocation(_) => "alloc",
        }
    }

    /// The limit `fraction` on each measure, and a placeholder for `alloc`.
    fn iter_all(fraction: f64) -> impl Iterator<Item = Limit> {
        let stalls = Cause::ALL.map(Stall::Cause).into_iter().chain(StallKind::ALL.map(Stall::Kind));
        let growth_limits = [Extent::WithCallees, Extent::Own].map(|extent| Limit::Growth(extent, fraction));
        stalls.map(move |stall| Limit::Share(stall, fraction)).chain(growth_limits).chain([Limit::Allocation(0)])
    }
}

impl Stall {
    pub fn cause(self) -> Cause {
        match self {
            Stall::Cause(cause) => cause,
            Stall::Kind(kind) => kind.cause(),
        }
    }

    pub fn matches_row(self, row: &Row) -> bool {
        self == Stall::Cause(row.cause()) || self == Stall::Kind(row.diagnosis.kind)
    }
}

pub fn parse_rules(file: &str) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for (line, text) in text::iter_nonempty_lines(file) {
        let text = strip_comment(text);
        if !text.is_empty() {
            rules.push(parse_rule(line, text).with_context(|| format!("line {line}"))?);
        }
    }
    ensure!(!rules.is_empty(), "the file has no rules; {RULE_SYNTAX}");
    Ok(rules)
}

/// `30`, `30%` or `+5%`, as a fraction.
pub fn parse_percent(token: &str) -> Result<f64> {
    let number = token.trim().strip_suffix('%').unwrap_or(token).trim().parse::<f64>().ok();
    let percent = number.filter(|percent| percent.is_finite() && *percent > -100.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| anyhow!("no percentage in '{token}'; expected a value such as 30 or 2.5%"))
}

/// A `#` inside braces is part of a name: `{closure#0}`, `{lambda(int)#1}`.
fn strip_comment(line: &str) -> &str {
    let mut depth = 0usize;
    let starts_comment = |character| {
        depth = depth.saturating_add_signed(isize::from(character == '{') - isize::from(character == '}'));
        character == '#' && depth == 0
    };
    line[..line.find(starts_comment).unwrap_or(line.len())].trim_end()
}

/// The function name may contain spaces, so `text` is split from its end.
fn parse_rule(line: usize, text: &str) -> Result<Rule> {
    let split = || {
        let (rest, percent) = split_last_token(text.strip_suffix('%').unwrap_or(text).trim_end())?;
        let (function, cause) = split_last_token(rest)?;
        Some((function, cause, percent))
    };
    let (function, token, percent) =
        split().ok_or_else(|| anyhow!("cannot parse '{text}': {RULE_SYNTAX}, and # starts a comment"))?;
    let find_limit = |fraction| {
        Limit::iter_all(fraction).find(|limit| limit.name().eq_ignore_ascii_case(token)).with_context(|| {
            let names = Limit::iter_all(fraction).map(Limit::name);
            let nearest = names.min_by_key(|name| strsim::levenshtein(name, &token.to_lowercase())).unwrap_or_default();
            format!("unknown cause '{token}' (the nearest is '{nearest}'): {RULE_SYNTAX}, and # starts a comment")
        })
    };
    // An unknown measure is reported before an invalid percentage, since it means that the fields are misaligned.
    let limit = match find_limit(0.0)? {
        Limit::Allocation(_) => {
            ensure!(!text.ends_with('%'), "an alloc limit is in bytes, such as 4096 or 10MiB, and not in percent");
            Limit::Allocation(text::parse_size(percent).with_context(|| format!("no size in '{percent}'"))? as u64)
        }
        _ => find_limit(parse_percent(percent)?)?,
    };
    if let Limit::Share(_, share) = limit {
        ensure!((0.0..=1.0).contains(&share), "share {percent}% is out of range; expected a value from 0 to 100");
    }
    let limit_text = format!("{percent}{}", if text.ends_with('%') { "%" } else { "" });
    let unquoted = ['"', '\''].into_iter().find_map(|quote| function.strip_prefix(quote)?.strip_suffix(quote));
    let function = unquoted.unwrap_or(function);
    ensure!(!function.is_empty(), "the function's name is empty; {RULE_SYNTAX}");
    Ok(Rule { line, function: text::escape_unprintable(function.as_bytes()).into_owned(), limit, limit_text })
}

fn split_last_token(text: &str) -> Option<(&str, &str)> {
    text.rsplit_once(char::is_whitespace).map(|(rest, token)| (rest.trim_end(), token))
}
