//! `corewait diff`, and the report that `compare` shares with it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::show::flags::{FormatOptions, RowOptions, ScopeOptions};
use crate::attribution::attribute_samples;
use crate::budget::parse_percent;
use crate::diff::{self, DEFAULT_ALIGN_CELLS, Diff, GateResult, HeapDiff, InclusiveSelection, SIDE_LABELS, Side};
use crate::recording::{Recording, align_kernel_time};
use crate::render::diff::{data, format_estimate, format_signed_percent};
use crate::render::{self, output};
use crate::report::{Selection, StackProfile, build_no_match_error, resolve_heap_pattern, resolve_pattern};
use crate::storage::OutputKind;

/// The exit status of a breached gate.
pub const EXIT_BREACHED: u8 = 1;

/// Say whether B is faster than A, and which instructions account for it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corewait diff before after --fn parse --fail-over 5")]
pub struct Args {
    /// The recording before the change
    out_a: PathBuf,
    /// The recording after it
    out_b: PathBuf,
    /// Compare only the allocations of two `record --heap` recordings, and list more of their sites
    #[arg(long, conflicts_with_all = ["inclusive", "fail_over", "html"])]
    heap: bool,
    #[command(flatten)]
    report: DiffOptions,
}

// The flags that `diff` and `compare` share.
#[derive(clap::Args)]
pub struct DiffOptions {
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    pub scope: ScopeOptions,
    /// List each function's change with its callees, and the caller that it comes through, instead of instructions
    #[arg(long)]
    inclusive: bool,
    /// Exit 1 if B is significantly more than PERCENT slower than A, 0 if it is within that, and 2 if inconclusive
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_hyphen_values = true)]
    pub fail_over: Option<f64>,
    #[command(flatten)]
    format: FormatOptions,
    /// The maximum number of cells in an alignment table; larger functions use a linear-memory algorithm
    #[arg(long, env = "CW_ALIGN_CELLS", default_value_t = DEFAULT_ALIGN_CELLS, hide = true)]
    align_cells: u64,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let directories = [self.out_a, self.out_b];
        if self.heap { self.report.run_heap_diff(directories) } else { self.report.run_diff(directories) }
    }
}

impl DiffOptions {
    /// Fails if the file of `--html` must not be replaced.
    pub fn validate_output(&self) -> Result<()> {
        self.format.html.iter().try_for_each(|file| OutputKind::Page.validate_path(file))
    }

    pub fn run_diff(&self, directories: [PathBuf; 2]) -> Result<ExitCode> {
        let load = |directory| match self.fail_over {
            Some(_) => self.scope.load_whole_program(directory),
            None => self.scope.load_recording(directory, false),
        };
        let (a, b) = rayon::join(|| load(&directories[0]), || load(&directories[1]));
        let (mut a, mut b) = (a?, b?);
        align_kernel_time([&mut a, &mut b]);
        self.with_selection([&a, &b], |sides, is_filtered| {
            let diff = Diff::new(sides, is_filtered, self.align_cells)?;
            ensure!(
                diff.stacks.is_some() || !self.inclusive,
                "--inclusive needs call stacks in both recordings; record them again without --no-stacks"
            );
            let print_result = self.print_diff(&diff);
            match self.fail_over {
                Some(limit) => ignore_broken_pipe(print_result).and_then(|()| check_gate(&diff, limit)),
                None => print_result.map(|()| ExitCode::SUCCESS),
            }
        })
    }

    fn run_heap_diff(&self, directories: [PathBuf; 2]) -> Result<ExitCode> {
        let [a, b] = directories.map(|directory| self.scope.load_recording(&directory, false));
        let recordings = [&a?, &b?];
        let reports = diff::build_heap_reports(recordings)?;
        let pattern = self.rows.function.as_deref().map(|text| resolve_heap_pattern(text, &reports)).transpose()?;
        let (heap, top) = (HeapDiff::new(reports, pattern.as_ref()), self.rows.top);
        let caveats = diff::collect_caveats(recordings, SIDE_LABELS);
        output::write_stdout(|out| match (self.format.json, self.format.csv) {
            (true, _) => render::heap::write_diff_json(out, &render::heap::build_diff_json(&heap, top), &caveats),
            (_, true) => render::heap::write_diff_csv(out, &render::heap::build_diff_json(&heap, top), &caveats),
            _ => out.write_caveats(&caveats).and_then(|()| render::heap::write_diff(out, &heap, top)),
        })?;
        Ok(ExitCode::SUCCESS)
    }

    /// Calls `callback` with the selected part of both `recordings`, and whether `--fn` filtered them.
    pub fn with_selection<T>(
        &self,
        recordings: [&Recording; 2],
        callback: impl FnOnce([Side; 2], bool) -> Result<T>,
    ) -> Result<T> {
        // Sequential, because attribution determines the command's peak memory.
        let profiles = recordings.map(|recording| attribute_samples(recording, self.scope.max_skid));
        let profiles = profiles.each_ref();
        let Some(text) = &self.rows.function else {
            return callback(
                Side::from_profiles(profiles, &profiles.map(|profile| Selection::new(profile, None))),
                false,
            );
        };
        let pattern = resolve_pattern(text, &profiles);
        let selections = profiles.map(|profile| Selection::from_pattern(profile, &pattern));
        let has_stacks = recordings.iter().all(|recording| recording.sample_table.has_stacks());
        let inclusive = has_stacks
            .then(|| profiles.map(|profile| InclusiveSelection::new(profile, &StackProfile::new(profile), &pattern)));
        let mut all_selections =
            selections.iter().chain(inclusive.iter().flatten().map(|inclusive| &inclusive.selection));
        ensure!(all_selections.any(|selection| !selection.functions.is_empty()), build_no_match_error(text, &profiles));
        let sides = Side::from_profiles(profiles, &selections);
        callback(
            inclusive.as_ref().map_or(sides, |inclusive| [0, 1].map(|side| sides[side].with_callees(&inclusive[side]))),
            true,
        )
    }

    fn print_diff(&self, diff: &Diff) -> Result<()> {
        let top = self.rows.top;
        if let Some(file) = &self.format.html {
            super::show::browser::save_page(file, &render::page::render_diff(diff))?;
        }
        Ok(output::write_stdout(|out| match (self.format.json, self.format.csv) {
            (true, _) => data::write_json(out, diff, top),
            (_, true) if self.inclusive => data::write_inclusive_csv(out, diff, top),
            (_, true) => data::write_csv(out, diff, top),
            _ => render::diff::write_text(out, diff, top, self.inclusive),
        })?)
    }
}

/// Maps `EPIPE` to success, so that a gate's exit status survives a reader that exits early, such as `head`.
pub fn ignore_broken_pipe(print_result: Result<()>) -> Result<()> {
    print_result
        .or_else(|error| if super::is_broken_pipe(&error) { Ok(()) } else { Err(error) })
        .context("cannot print")
}

fn check_gate(diff: &Diff, limit: f64) -> Result<ExitCode> {
    let change_text = format_estimate(diff.unit, &diff.comparison.totals.primary);
    match diff.comparison.evaluate_gate(limit, SIDE_LABELS) {
        GateResult::Under => Ok(ExitCode::SUCCESS),
        GateResult::Over => {
            _ = writeln!(
                io::stderr(),
                "FAIL diff: {change_text} is over the limit of {}",
                format_signed_percent(limit)
            );
            Ok(ExitCode::from(EXIT_BREACHED))
        }
        GateResult::Unknown(reason) => {
            bail!("cannot check {change_text} against the limit of {}: {reason}", format_signed_percent(limit))
        }
    }
}
