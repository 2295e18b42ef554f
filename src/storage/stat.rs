//! stat.tsv: `name TAB count`, `p_<event> TAB period` and `note TAB text`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::chunked_reader::ChunkedReader;
use super::samples::{event_name, parse_event_name};
use super::table::{TableWriter, split_key_value};
use crate::recording::{CounterStatistics, EventRole, Unit};

pub const FILE_NAME: &str = "stat.tsv";
/// The counter names that distinguish a row with an invalid count from a title line.
const COUNTER_NAMES: &str = "cycles instructions slots fe be be_mem ret bad time_us kernel_us energy_uj wall_us";

pub fn read_counters(directory: &Path) -> Result<CounterStatistics> {
    let mut counters = CounterStatistics::default();
    let Some(reader) = ChunkedReader::open(&directory.join(FILE_NAME))? else { return Ok(counters) };
    reader.visit_lines(|line| {
        let (name, value) = split_key_value(line);
        if name == "note" {
            counters.notes.push(value.to_text().into());
            return Ok(());
        }
        let first_token = name.split([',', ';', '"']).next().unwrap_or_default();
        let is_row =
            first_token.starts_with("p_") || COUNTER_NAMES.split(' ').any(|counter_name| counter_name == first_token);
        let is_title =
            !is_row && value.parse_count().is_err() && counters.counts.is_empty() && counters.periods == [None; 4];
        if is_title || name.starts_with('#') {
            return Ok(());
        }
        ensure!(
            !value.excerpt().is_empty(),
            "expected `name TAB count`; the row is truncated, or not separated by a tab"
        );
        let count = value.parse_count()?;
        if let Some(event) = name.strip_prefix("p_") {
            // Among duplicate periods the longest applies, because it implies the fewest samples.
            if let Some((role, _)) = parse_event_name(event).filter(|_| count > 0) {
                counters.periods[role as usize] = counters.periods[role as usize].max(Some(count));
            }
        } else {
            let sum = counters.counts.entry(name).or_default();
            *sum = sum.checked_add(count).context("the sum of this counter's rows overflows 64 bits")?;
        }
        Ok(())
    })?;
    Ok(counters)
}

pub fn serialize_counters(counters: &CounterStatistics, unit: Unit) -> Vec<u8> {
    let mut table = TableWriter::default();
    counters.counts.iter().for_each(|(name, &count)| table.write_text(name).write_count(count).end_row());
    for role in EventRole::ALL {
        if let Some(period) = counters.periods[role as usize] {
            table.write_text(&format!("p_{}", event_name(role, unit))).write_count(period).end_row();
        }
    }
    counters.notes.iter().for_each(|note| table.write_text("note").write_text(note).end_row());
    table.finish()
}
