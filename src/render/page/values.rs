//! The page's representations of shares, names and diagnoses, and their encoded size.

use serde::Serialize;

use crate::attribution::{Cause, CauseCounts, Confidence, Diagnosis};
use crate::render::table::truncate_text;
use crate::report::{compute_ratio, explain_diagnosis, fold_name};

/// The maximum display width of any one text. A symbol name can be a megabyte long.
const MAX_TEXT_WIDTH: usize = 600;
/// The width to which a name is folded in lists and graphs.
const FOLDED_NAME_WIDTH: usize = 64;
/// The limit for a name whose structure does not allow folding to `FOLDED_NAME_WIDTH`.
const MAX_FOLDED_NAME_WIDTH: usize = 120;

/// A fraction in parts per million.
pub type Share = u64;
pub type CauseShares = [Share; Cause::COUNT];
/// The index of the kind, the confidence and the explanation.
pub type DiagnosisData = (usize, Confidence, String);

#[derive(Serialize)]
#[serde(untagged)]
pub enum Name {
    Short(String),
    /// The full and the folded form.
    Long(String, String),
}

impl Name {
    pub fn new(name: &str) -> Name {
        let folded = truncate_text(&fold_name(name, FOLDED_NAME_WIDTH), MAX_FOLDED_NAME_WIDTH).into_owned();
        match folded == name {
            true => Name::Short(folded),
            false => Name::Long(truncate_label(&fold_name(name, MAX_TEXT_WIDTH)), folded),
        }
    }
}

pub fn truncate_label(text: &str) -> String {
    truncate_text(text, MAX_TEXT_WIDTH).into_owned()
}

/// A nonzero `fraction` never rounds to 0.
pub fn to_share(fraction: f64) -> Share {
    ((fraction * 1e6).round() as Share).max(Share::from(fraction > 0.0))
}

pub fn compute_share(count: u64, total: u64) -> Share {
    to_share(compute_ratio(count, total))
}

pub fn compute_cause_shares(causes: &CauseCounts, total: u64) -> CauseShares {
    causes.0.map(|count| compute_share(count, total))
}

pub fn encode_diagnosis(diagnosis: &Diagnosis) -> DiagnosisData {
    (diagnosis.kind as usize, diagnosis.confidence, explain_diagnosis(diagnosis))
}

/// Serializes `value` with `<` escaped, so that it cannot close the enclosing script element.
pub fn to_embedded_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("page data has only string keys").replace('<', "\\u003c")
}

/// The bytes that `value` takes as an element of a list.
pub fn measure_json(value: &impl Serialize) -> usize {
    to_embedded_json(value).len() + 1
}
