//! slices.tsv, and timeline.tsv with the samples of each slice.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::samples::add_checked;
use super::table::{self, TableWriter, parse_code_address};
use crate::recording::{EventRole, Recording, SampleCounts, TimeSlice, Timeline, sort_and_merge_samples};

pub const SLICES_FILE_NAME: &str = "slices.tsv";
pub const SAMPLES_FILE_NAME: &str = "timeline.tsv";
const SLICE_COLUMNS: [&str; 6] = ["slice", "run", "wall_ns", "cpu_ns", "off_cpu_ns", "phase"];
const SAMPLE_COLUMNS: [&str; 7] = ["slice", "library", "address", "main", "mem", "fe", "br"];

pub fn read_timeline(directory: &Path, recording: &Recording) -> Result<Timeline> {
    let (mut timeline, mut total_ns) = (Timeline::default(), 0u64);
    table::read_columns(
        &directory.join(SLICES_FILE_NAME),
        SLICE_COLUMNS,
        |[id, run, wall_ns, cpu_ns, off_cpu_ns, phase]| {
            id.validate_id(timeline.slices.len())?;
            let run = run.parse_index(recording.runs.len(), "run")?;
            ensure!(run >= timeline.run_boundaries.len(), "the runs are out of order");
            timeline.run_boundaries.resize(run, timeline.slices.len());
            let (wall_ns, cpu_ns, off_cpu_ns) =
                (wall_ns.parse_count()?, cpu_ns.parse_count()?, off_cpu_ns.parse_count()?);
            total_ns = total_ns
                .checked_add(wall_ns.max(cpu_ns).max(off_cpu_ns))
                .context("the sum of the slice times overflows 64 bits")?;
            timeline.slices.push(TimeSlice {
                wall_ns,
                cpu_ns,
                off_cpu_ns,
                phase: phase.to_text().into(),
                samples: Vec::new(),
            });
            Ok(())
        },
    )?;
    let mut total = SampleCounts::default();
    table::read_columns(
        &directory.join(SAMPLES_FILE_NAME),
        SAMPLE_COLUMNS,
        |[slice, library, address, fields @ ..]| {
            let mut counts = SampleCounts::default();
            for (role, field) in EventRole::ALL.into_iter().zip(fields) {
                counts[role] = field.parse_count_or_zero()?;
                add_checked(&mut total[role], counts[role])?;
            }
            let slice = slice.parse_index(timeline.slices.len(), "slice")?;
            timeline.slices[slice]
                .samples
                .push((parse_code_address(library, address, recording.libraries.len())?, counts));
            Ok(())
        },
    )?;
    for slice in &mut timeline.slices {
        sort_and_merge_samples(&mut slice.samples);
        slice.samples.shrink_to_fit();
    }
    Ok(timeline)
}

pub fn serialize_slices(recording: &Recording) -> Vec<u8> {
    let mut table = TableWriter::new(&SLICE_COLUMNS);
    for (index, slice) in recording.timeline.slices.iter().enumerate() {
        table.write_index(index).write_index(recording.timeline.find_run_index(index));
        table
            .write_count(slice.wall_ns)
            .write_count(slice.cpu_ns)
            .write_count(slice.off_cpu_ns)
            .write_text(&slice.phase)
            .end_row();
    }
    table.finish()
}

pub fn serialize_samples(recording: &Recording) -> Vec<u8> {
    let slices = &recording.timeline.slices;
    let has_events = slices.iter().flat_map(|slice| &slice.samples).any(|(_, counts)| counts.0[1..] != [0; 3]);
    let role_count = if has_events { 4 } else { 1 };
    let mut table = TableWriter::new(&SAMPLE_COLUMNS[..3 + role_count]);
    for (index, slice) in slices.iter().enumerate() {
        for &(code_address, counts) in &slice.samples {
            counts.0[..role_count]
                .iter()
                .copied()
                .fold(table.write_index(index).write_code_address(code_address), TableWriter::write_count)
                .end_row();
        }
    }
    table.finish()
}
