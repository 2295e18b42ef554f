//! meta.txt: `key TAB value`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::chunked_reader::ChunkedReader;
use super::table::{Field, TableWriter, split_key_value};
use crate::recording::{CompletionState, EventRole, Instrumentation, Recording, RecordingMetadata, Unit};

pub const FILE_NAME: &str = "meta.txt";
const FORMAT_VERSION: u64 = 1;
const ROLE_NAMES: [&str; 4] = ["main", "mem", "fe", "br"];
const UNIT_NAMES: [(&str, Unit); 3] = [("cycles", Unit::Cycles), ("ns", Unit::Ns), ("events", Unit::Events)];

/// The keys whose value is free-form text, with their fields.
fn text_fields_mut(metadata: &mut RecordingMetadata) -> [(&'static str, &mut Option<String>); 6] {
    let RecordingMetadata { device, command, date, cpu, sampler, selected_library: picked, .. } = metadata;
    [("device", device), ("command", command), ("date", date), ("cpu", cpu), ("sampler", sampler), ("picked", picked)]
}

/// Rejects a recording whose format is newer than `FORMAT_VERSION`, because none of its files can be interpreted.
pub fn validate_format(directory: &Path) -> Result<()> {
    visit_entries(directory, |key, value| {
        ensure!(
            key != "format"
                || value.bytes().is_empty()
                || value.parse_count().is_ok_and(|format| format <= FORMAT_VERSION),
            "the recording is in format {}, and this corewait reads format {FORMAT_VERSION}; use a newer corewait",
            value.excerpt()
        );
        Ok(())
    })
}

pub fn read_metadata(directory: &Path) -> Result<RecordingMetadata> {
    let mut metadata = RecordingMetadata::default();
    visit_entries(directory, |key, value| set_entry(&mut metadata, key, value))?;
    Ok(metadata)
}

fn visit_entries(directory: &Path, mut visit: impl FnMut(&str, Field) -> Result<()>) -> Result<()> {
    let Some(reader) = ChunkedReader::open(&directory.join(FILE_NAME))? else { return Ok(()) };
    reader.visit_lines(|line| {
        let (key, value) = split_key_value(line);
        if key.starts_with('#') { Ok(()) } else { visit(&key, value) }
    })
}

fn set_entry(metadata: &mut RecordingMetadata, key: &str, value: Field) -> Result<()> {
    let role = |name: &str| ROLE_NAMES.iter().position(|role| *role == name);
    match key.split_once('.').unwrap_or((key, "")) {
        ("format", "") => {}
        ("unit", "") => {
            let unit = UNIT_NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value.to_text()));
            metadata.unit =
                unit.with_context(|| format!("the unit `{}` is not cycles, ns or events", value.excerpt()))?.1;
        }
        ("state", "") => metadata.state = parse_state(value)?,
        ("instrumentation", "") => {
            let mode = Instrumentation::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(&value.to_text()));
            let describe_error = || format!("the instrumentation `{}` is not heap or coverage", value.excerpt());
            metadata.instrumentation = Some(mode.with_context(describe_error)?);
        }
        ("core", core) if !core.is_empty() => _ = metadata.core_type_counts.insert(core.into(), value.parse_count()?),
        ("parameter", name) if !name.is_empty() => {
            metadata.core_parameters.get_or_insert_default().set_entry(name, &value.to_text())?
        }
        (prefix @ ("event" | "penalty"), name) if role(name).is_some() => {
            let event = metadata.events[role(name).unwrap_or_default()].get_or_insert_default();
            if prefix == "event" {
                event.name = value.to_text().into();
            } else {
                event.penalty = Some(value.parse_count()?.try_into().context("the penalty is too large")?);
            }
        }
        _ => {
            if let Some((_, text)) = text_fields_mut(metadata).into_iter().find(|(name, _)| *name == key) {
                *text = Some(value.to_text().into());
                return Ok(());
            }
            metadata.extra_entries.insert(key.into(), value.to_text().into());
        }
    }
    Ok(())
}

fn parse_state(value: Field) -> Result<CompletionState> {
    let text = value.to_text().to_ascii_lowercase();
    Ok(match (&*text, text.strip_prefix("failed").and_then(|status| status.trim().parse().ok())) {
        ("complete", _) => CompletionState::Complete,
        ("partial", _) => CompletionState::Partial,
        (_, Some(status)) => CompletionState::Failed(status),
        _ => bail!("the state `{}` is not complete, partial or `failed STATUS`", value.excerpt()),
    })
}

pub fn serialize_metadata(recording: &Recording) -> Vec<u8> {
    let mut metadata = recording.metadata.clone();
    let mut table = TableWriter::default();
    let mut write_row = |key: &str, value: &str| table.write_text(key).write_text(value).end_row();
    write_row("format", &FORMAT_VERSION.to_string());
    UNIT_NAMES.iter().filter(|(_, unit)| *unit == metadata.unit).for_each(|(name, _)| write_row("unit", name));
    match metadata.state {
        CompletionState::Complete => write_row("state", "complete"),
        CompletionState::Partial => write_row("state", "partial"),
        CompletionState::Failed(status) => write_row("state", &format!("failed {status}")),
    }
    metadata.instrumentation.iter().for_each(|mode| write_row("instrumentation", mode.name()));
    for (key, text) in text_fields_mut(&mut metadata) {
        text.iter().for_each(|text| write_row(key, text));
    }
    for (role, name) in EventRole::ALL.into_iter().zip(ROLE_NAMES) {
        if let Some(event) = &metadata.events[role as usize] {
            write_row(&format!("event.{name}"), &event.name);
            event.penalty.iter().for_each(|penalty| write_row(&format!("penalty.{name}"), &penalty.to_string()));
        }
    }
    metadata.core_type_counts.iter().for_each(|(core, count)| write_row(&format!("core.{core}"), &count.to_string()));
    for (name, value) in metadata.core_parameters.iter().flat_map(|parameters| parameters.to_entries()) {
        write_row(&format!("parameter.{name}"), &value);
    }
    metadata.extra_entries.iter().for_each(|(key, value)| write_row(key, value));
    table.finish()
}

/// Returns `old_text` with only its `picked` line replaced.
pub fn replace_selection(old_text: &str, selected_library: Option<&str>) -> Vec<u8> {
    let others =
        crate::text::iter_nonempty_lines(old_text).filter(|(_, line)| split_key_value(line.as_bytes()).0 != "picked");
    let mut table = TableWriter::default();
    selected_library.iter().for_each(|name| table.write_text("picked").write_text(name).end_row());
    others.flat_map(|(_, line)| line.bytes().chain(*b"\n")).chain(table.finish()).collect()
}
