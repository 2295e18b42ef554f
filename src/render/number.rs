//! Human-readable numbers, with about three significant digits.

use crate::recording::Unit;
pub use crate::text::{format_count, format_duration};

/// Formats `fraction` as `42.0%`.
pub fn format_percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// Formats `fraction` as `42%`.
pub fn format_rounded_percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

/// Formats `value`, a count of the main event, in `unit`.
pub fn format_amount(unit: Unit, value: u64) -> String {
    if unit == Unit::Ns { format_duration(value) } else { format_count(value) }
}

/// Returns the quantity that `unit` measures: `cycles`, `time` or `events`.
pub fn get_quantity_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Cycles => "cycles",
        Unit::Ns => "time",
        Unit::Events => "events",
    }
}
